//! The loopback server through which every paid call goes. It knows nothing of processes.
//!
//! `server` reads a request and works out the most that it can cost. It then asks its owner, by a
//! message, to reserve that. `relay` sends the call once, and has it settled before the end of the
//! reply reaches the client. The owner is one synchronous thread, which alone writes to the store.
//! tokio runs in this module and nowhere else.

pub mod codes;
mod message;
mod price;
mod protocol;
mod refusal;
mod relay;
mod route;
mod server;

pub use message::{
    Admitted, Answer, CallRequest, Clearance, GatewayMessage, Mailbox, ReservedCall,
};
pub use price::{ConfigAmount, Price};
pub use protocol::Usability;
pub use refusal::HttpRefusal;
pub use route::Upstream;
pub use server::Gateway;
