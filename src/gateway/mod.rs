//! The loopback server through which every paid call goes. It speaks HTTP, and knows nothing of
//! stores or processes. tokio runs here and nowhere else.
//!
//! The `door` lets in only the requests that have a secret, and `call` sees each through. `intake` routes
//! it, and has `wire` work out the most that it can cost. The gateway then asks its owner, by a `message`,
//! to reserve that. The `relay` sends the call once, and has it settled before the end of the reply
//! reaches the client. The owner is one synchronous thread, and may also answer with a `kept` reply.

mod body;
mod call;
mod client;
mod door;
mod intake;
mod kept;
mod message;
mod relay;
mod route;
mod socket;
#[cfg(test)]
mod tests;

pub use door::{Gateway, Secrets};
pub use intake::Intake;
#[cfg(test)]
pub use message::ask;
pub use message::{
    Admitted, Answer, ArrivedCall, CallRequest, Caller, Clearance, EndedCall, GatewayMessage,
    KeptFrame, Mailbox, Patience, ReservedCall,
};
pub use route::{ANTHROPIC, OPENAI, Upstream};
