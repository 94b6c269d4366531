//! The loopback server through which every paid call goes. It knows nothing of processes.
//!
//! `intake` routes a request and works out the most that it can cost. `server` asks its owner, by a
//! message, to reserve that. `relay` sends the call once, and has it settled before the end of the
//! reply reaches the client. The owner is one synchronous thread, which alone writes to the store.
//! tokio runs in this module and nowhere else.

mod charge;
pub mod codes;
mod intake;
mod message;

mod protocol;
mod refusal;
mod relay;
mod route;
mod server;
mod servers;
mod upstreams;

pub use message::{
    Admitted, Answer, CallRequest, Clearance, GatewayMessage, Mailbox, ReservedCall,
};

pub use protocol::Usability;
pub use refusal::HttpRefusal;
pub use server::{Gateway, descriptor_limit};
pub use upstreams::{UpstreamTable, Upstreams};
