//! Stands in for `carrier.rs` on the systems that cannot tell attestor of a child's connections.

use std::io;

use crate::gateway::DirectEntrance;

pub enum Carrier {}

impl Carrier {
    pub fn try_out() -> Result<bool, String> {
        Err("it takes Linux".into())
    }

    pub fn start(_: DirectEntrance) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn cover_this_thread(self) -> io::Result<()> {
        match self {}
    }
}
