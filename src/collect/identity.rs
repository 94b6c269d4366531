//! What a segment pins: the collector, the prices and the worker.

use std::fs::{self, File};
use std::time::SystemTime;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};

use super::config::Config;
use crate::base::{Digest, Digests, json, unable};
use crate::format::{SegmentProtocol, WorkerIdentity};
use crate::store;

fn digest(path: impl AsRef<std::path::Path>) -> Result<Digest> {
    let name = path.as_ref().display().to_string();
    let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    Ok(store::hash_file(name, file, Digests::Sha256)?.sha256)
}

fn stamp(path: &Utf8Path) -> Option<(SystemTime, u64)> {
    fs::metadata(path).and_then(|metadata| Ok((metadata.modified()?, metadata.len()))).ok()
}

/// A file that must not change while the segment runs.
pub struct Watched {
    path: Utf8PathBuf,
    stamp: Option<(SystemTime, u64)>,
    sha256: Digest,
}

impl Watched {
    pub fn has_changed(&mut self) -> bool {
        let stamp = stamp(&self.path);
        std::mem::replace(&mut self.stamp, stamp) != stamp
            && digest(&self.path).ok() != Some(self.sha256)
    }
}

/// The worker is its command, its program, each argument that is a file, and the config's `pin`.
pub fn pin(config: &Config, command: &[String]) -> Result<(SegmentProtocol, Vec<Watched>)> {
    let name = command.first().context("no worker was given")?;
    let program = which::which(name)
        .ok()
        .and_then(|path| Utf8PathBuf::try_from(path).ok())
        .ok_or_else(|| {
            unable(
                format!("the worker's program, {name}, is not found or not executable"),
                "give the whole command after `--`, as in `-- python3 worker.py`",
            )
        })?;
    let mut arguments = command[1..]
        .iter()
        .filter(|word| Utf8Path::new(word).is_file())
        .map(|word| (word.clone(), Utf8PathBuf::from(word)));
    let (mut worker, mut watched) = (
        WorkerIdentity {
            command_sha256: Digest::of(json::canonical(&command)),
            ..Default::default()
        },
        Vec::new(),
    );
    // Of the arguments only the first is watched, as the script. A later one may be a log.
    for (name, path) in [(name.clone(), program)]
        .into_iter()
        .chain(arguments.next())
        .chain(config.pinned.iter().cloned())
    {
        let (stamp, sha256) = (stamp(&path), digest(&path)?);
        worker.files.insert(name, sha256);
        watched.push(Watched { path, stamp, sha256 });
    }
    for (name, path) in arguments {
        worker.files.insert(name, digest(path)?);
    }
    Ok((config.gateway.protocol(worker)?, watched))
}
