//! The demo's files, and access to its store.

use std::fs;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};

use super::invented::Invented;
use crate::base::{Digest, Digests};
use crate::recovery::CheckedStore;
use crate::report::RecoverOptions;
use crate::store::{self, Durability, StorePaths, Writer};

pub struct Incident {
    pub paths: StorePaths,
    pub owner: Utf8PathBuf,
    pub assessment: Utf8PathBuf,
    pub successor: Digest,
    /// The size of a native store. `None` means a store in the reference collector's format.
    pub(super) scenarios: Option<usize>,
    pub(super) invented: Invented,
}

impl Incident {
    pub fn is_reference(&self) -> bool {
        self.scenarios.is_none()
    }

    pub fn recover_options(&self) -> RecoverOptions {
        RecoverOptions {
            owner: Some(self.owner.clone()),
            assessment: Some(self.assessment.clone()),
            successor: self.is_reference().then_some(self.successor),
            ..RecoverOptions::default()
        }
    }

    pub(super) fn writer(&self) -> Result<Writer> {
        Writer::open(&self.paths.store, Durability::Unsynced)?
            .context("another process holds the demo's store")
    }

    /// Locks and checks the store, as every process that takes it over must.
    pub(super) fn with_store<T>(
        &self,
        work: impl FnOnce(&CheckedStore, Writer) -> Result<T>,
    ) -> Result<T> {
        let writer = self.writer()?;
        let evidence = store::load_locked(&self.paths, Digests::Sha256)?;
        work(&CheckedStore::of(&evidence), writer)
    }
}

pub fn save(path: &Utf8Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(path, bytes))
        .with_context(|| format!("cannot write {path}"))
}

/// The reference collector accepts the same words, and no others, for its last two recoveries.
pub const OWNER_WORDS: &str = "Run the unfinished slots again. Keep every row, and add no money.";
