//! The loopback server through which every paid call goes. It speaks HTTP, and knows nothing of
//! stores or processes. tokio runs here and nowhere else.
//!
//! Start at `call.rs`, which sees one request through. `docs/architecture.md` lists the types that a call
//! passes through.
//!
//! 1. The `door` lets in only the requests that have a secret. They come by a base URL, or through the
//!    gateway as a proxy. A `direct` connection needs none, since attestor saw who made it. The `tunnel` of
//!    either is opened with the run's `authority` if `hosts` says so.
//! 2. `routing` says whether a request is a model call. Any other is passed on by `forward`.
//! 3. `intake` has `wire` work out the call's keys, and the most that it can cost.
//! 4. A `message` asks the desk, which is one synchronous thread outside the gateway, what to do. It may
//!    answer with a `kept` reply, or reserve the call.
//! 5. The `relay` sends a reserved call once, and has it booked before the end of the reply reaches the
//!    client. The `pacer` tells it when to pass on what has come.
//!
//! `preparation` wraps those steps for the calls that the slots of `collect` share. `background` goes on
//! where a provider answers with an id, and `batches/` does all of this for the lines of a batch.

mod authority;
mod background;
mod batches;
mod body;
mod call;
mod client;
mod direct;
mod door;
mod forward;
mod free_replies;
mod hosts;
mod intake;
mod kept;
mod known_hosts;
mod link;
mod log;
mod message;
mod opening;
mod pacer;
mod preparation;
mod price_lists;
mod rations;
mod relay;
mod rendezvous;
mod response;
mod routing;
mod socket;
#[cfg(test)]
mod tests;
mod tls;
mod tries;
mod tunnel;
mod upstream;

pub use batches::{
    ArrivedBatch, ArrivedLine, BatchMessage, BatchName, CreatedBatch, Errand, KnownBatch,
    OpenPurchase, OutstandingLine, OutstandingLines, ResultPage, StoredResult,
};
pub use client::Network;
pub use direct::{DirectEntrance, DirectFate};
pub use door::{Gateway, GatewaySettings, Secrets};
pub use hosts::{HostRule, HostRules, PortOwner};
pub use intake::Intake;
pub use log::TrafficLog;
#[cfg(test)]
pub use message::ask;
pub use message::{
    ArrivedCall, Caller, Clearance, DrainCancel, EndedCall, GatewayMessage, KeptFrame, Mailbox,
    Purchase, ReservedCall, Responder, Stall,
};
pub use preparation::{PreparationMessage, RecordingTurn, TurnDecision, TurnOutcome};
pub use rendezvous::Rendezvous;
pub use routing::{PortOwners, Router};
pub use tries::MissedTry;
#[cfg(test)]
pub use tries::WatchedTry;
pub use upstream::{ANTHROPIC, OPENAI, Upstream};
