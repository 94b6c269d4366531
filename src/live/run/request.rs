//! What the user asked `run` to do.

use std::ffi::OsString;

use anyhow::{Context, Result};
use camino::Utf8PathBuf;

use crate::base::{Digest, Money};
use crate::format::ReplayChoice;
use crate::live::child;
use crate::live::shelf::ShelfRule;
use crate::store::StorePaths;

pub struct RunRequest {
    pub store: Utf8PathBuf,
    pub allowance: Option<Money>,
    pub prices: Option<Utf8PathBuf>,
    pub config: Option<Utf8PathBuf>,
    pub resume: bool,
    pub replay: ReplayChoice,
    pub command: Vec<OsString>,
}

impl RunRequest {
    pub fn paths(&self) -> StorePaths {
        StorePaths::without_parents(&self.store)
    }

    /// Fails before any store is made if there is no such program.
    pub fn find_program(&self) -> Result<()> {
        let program = self.command.first().context("no command was given")?;
        child::find_program(program, "command", "inspect eval task.py").map(drop)
    }

    pub fn shelf_rule(&self) -> ShelfRule {
        ShelfRule { command: Some(self.command_sha256()), choice: self.replay, retraced: None }
    }

    /// Only this digest is stored, because a command line may hold a credential.
    pub fn command_sha256(&self) -> Digest {
        Digest::of(self.command.join("\0".as_ref()).as_encoded_bytes())
    }
}
