//! The loopback server through which every paid call goes. It speaks HTTP, and knows nothing of
//! stores or processes. tokio runs here and nowhere else.
//!
//! The `door` lets in only the requests that have a secret. They come by a base URL, or through the gateway as
//! a proxy, where a `tunnel` is opened with the run's `authority` if `hosts` says so. `call` sees each request
//! through. `routing` says whether it is a model call; if not, it takes the `passage`. `intake` has `wire` work
//! out the most that a call can cost, and the gateway asks its owner, by a `message`, to reserve that. The
//! `relay` sends the call once, and has it settled before the end of the reply reaches the client. The owner
//! is one synchronous thread, and may also answer with a `kept` reply.

mod authority;
mod body;
mod call;
mod client;
mod door;
mod hosts;
mod intake;
mod kept;
mod message;
mod passage;
mod price_lists;
mod relay;
mod routing;
mod socket;
#[cfg(test)]
mod tests;
mod tunnel;
mod upstream;

pub use client::Network;
pub use door::{Gateway, GatewaySettings, Secrets};
pub use hosts::{HostPattern, HostRule, HostRules};
pub use intake::Intake;
#[cfg(test)]
pub use message::ask;
pub use message::{
    Admitted, Answer, ArrivedCall, CallRequest, Caller, Clearance, EndedCall, GatewayMessage,
    KeptFrame, Mailbox, Patience, ReservedCall,
};
pub use routing::Router;
pub use upstream::{ANTHROPIC, OPENAI, Upstream};
