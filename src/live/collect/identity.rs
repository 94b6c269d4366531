//! What the worker is: its command and its files.

use std::time::SystemTime;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};

use crate::base::{Digest, json};
use crate::format::WorkerIdentity;
use crate::live::child::find_program;
use crate::live::config::{ConfigFile, file_stamp};
use crate::store::file_digest;

/// A file that must not change while the segment runs.
#[derive(Clone)]
pub struct PinnedFile {
    path: Utf8PathBuf,
    stamp: Option<(SystemTime, u64)>,
    sha256: Digest,
}

impl PinnedFile {
    pub fn has_changed(&mut self) -> bool {
        let stamp = file_stamp(&self.path);
        std::mem::replace(&mut self.stamp, stamp) != stamp
            && file_digest(&self.path).ok() != Some(self.sha256)
    }
}

/// The worker is its command, its program, each argument that is a file, and the config's `pin`.
pub fn pin(config: &ConfigFile, command: &[String]) -> Result<(WorkerIdentity, Vec<PinnedFile>)> {
    let name = command.first().context("no worker was given")?;
    let program = find_program(name.as_ref(), "worker", "python3 worker.py")?.try_into()?;
    let mut arguments = command[1..]
        .iter()
        .filter(|word| Utf8Path::new(word).is_file())
        .map(|word| (word.clone(), Utf8PathBuf::from(word)));
    let (mut worker, mut pinned_files) = (
        WorkerIdentity {
            command_sha256: Digest::of(json::canonical(&command)),
            ..Default::default()
        },
        Vec::new(),
    );
    // Of the arguments only the first is watched, as the script. A later one may be a log.
    for (name, path) in
        [(name.clone(), program)].into_iter().chain(arguments.next()).chain(config.pinned())
    {
        let (stamp, sha256) = (file_stamp(&path), file_digest(&path)?);
        worker.files.insert(name, sha256);
        pinned_files.push(PinnedFile { path, stamp, sha256 });
    }
    for (name, path) in arguments {
        worker.files.insert(name, file_digest(path)?);
    }
    Ok((worker, pinned_files))
}
