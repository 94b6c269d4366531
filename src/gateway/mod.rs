//! The loopback server through which every paid call goes. It knows nothing of processes.
//!
//! `intake` routes a request and works out the most that it can cost. `server` asks its owner, by a
//! message, to reserve that. `relay` sends the call once, and has it settled before the end of the
//! reply reaches the client. The owner is one synchronous thread, which alone writes to the store.
//! The owner may also answer with a reply that was kept, which `replay/` finds.
//! tokio runs in this module and nowhere else.

mod charge;
pub mod codes;
mod intake;
mod message;
mod protocol;
mod refusal;
mod relay;
mod replay;
mod route;
mod server;
mod servers;
mod settings;
mod upstreams;

pub use message::{
    Admitted, Answer, ArrivedCall, CallRequest, Clearance, GatewayMessage, Mailbox, ReservedCall,
};

pub use protocol::Usability;
pub use refusal::HttpRefusal;
pub use replay::{KeptFrame, Lookup, ReplyClaim, Shelf, ShelfRule, ShelvedReply};
pub use server::{Gateway, descriptor_limit, new_token};
pub use settings::{GatewaySettings, ReplayTable, read_config};
pub use upstreams::{UpstreamTable, Upstreams};
