//! Adds files to a store. Nothing here can replace or truncate one.
//!
//! A file is published whole or not at all: it is staged in the root, synced, moved to a name that
//! must be free, and its folder is synced before the next file is begun. So after any crash,
//! power loss included, the files on disk are a prefix of those that were asked for.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};

use super::folder::{create_folders, sync};
use super::lock::Locks;
use crate::base::{Digest, Digests, Hasher};
use crate::format::{BankName, layout};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Synced,
    /// For generated stores, in which no money is at stake.
    Unsynced,
}

pub struct Writer {
    locks: Locks,
    durability: Durability,
    #[cfg(test)]
    pub fuse: super::fuse::Fuse,
}

/// A ledger or a pending bank, which grows a line at a time.
pub struct Log {
    path: String,
    file: File,
    hasher: Hasher,
    /// After a failed write the file's end is unknown, so nothing more may be appended or sealed.
    broken: bool,
}

impl Log {
    pub fn sha256(&self) -> Result<Digest> {
        anyhow::ensure!(!self.broken, "an earlier write to {} failed", self.path);
        Ok(self.hasher.clone().finish().0)
    }
}

fn create_new(path: &Utf8Path) -> io::Result<File> {
    OpenOptions::new().append(true).create_new(true).mode(0o600).open(path)
}

impl Writer {
    pub fn new(locks: Locks, durability: Durability) -> Self {
        Self {
            locks,
            durability,
            #[cfg(test)]
            fuse: Default::default(),
        }
    }

    /// Takes the locks of a store, creating its folder if need be. `None` if a writer holds them.
    pub fn open(store: &Utf8Path, durability: Durability) -> Result<Option<Self>> {
        let locks = Locks::existing(store)?.map(Locks::all).transpose()?.flatten();
        Ok(locks.map(|locks| Self::new(locks, durability)))
    }

    pub fn into_locks(self) -> Locks {
        self.locks
    }

    pub fn store(&self) -> &Utf8Path {
        &self.locks.store
    }

    pub fn folder(&self, path: &str) -> Result<()> {
        create_folders(&self.store().join(path))
    }

    /// Makes durable what a killed process left in the page cache, before anything relies on it.
    pub fn sync_existing<'a>(&self, paths: impl IntoIterator<Item = &'a str>) -> Result<()> {
        paths.into_iter().try_for_each(|path| {
            self.synced(|| sync(&self.store().join(path)))
                .with_context(|| format!("cannot sync ./{path}"))
        })
    }

    pub fn publish(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let (target, folder) = self.prepare(path)?;
        let write = || {
            if self.durability == Durability::Unsynced {
                return create_new(&target)?.write_all(bytes);
            }
            let mut staged = tempfile::Builder::new()
                .prefix(layout::STAGING_PREFIX)
                .tempfile_in(self.store())?;
            staged.write_all(bytes)?;
            staged.as_file().sync_all()?;
            staged.persist_noclobber(&target)?;
            sync(&folder)
        };
        write().with_context(|| format!("cannot write {path}"))
    }

    pub fn create_log(&self, path: &str) -> Result<Log> {
        let (target, folder) = self.prepare(path)?;
        let create = || {
            let file = create_new(&target)?;
            self.synced(|| file.sync_all().and_then(|()| sync(&folder)))?;
            io::Result::Ok(file)
        };
        let file = create().with_context(|| format!("cannot create {path}"))?;
        Ok(Log { path: path.to_owned(), file, hasher: Hasher::new(Digests::Sha256), broken: false })
    }

    /// The line is on disk when this returns.
    pub fn append(&self, log: &mut Log, line: &[u8]) -> Result<()> {
        log.sha256()?;
        log.broken = true;
        #[cfg(test)]
        self.fuse.burn(|share| drop(log.file.write_all(&line[..line.len() * share / 100])))?;
        (log.file.write_all(line).and_then(|()| self.synced(|| log.file.sync_data())))
            .with_context(|| format!("cannot append to {}", log.path))?;
        log.hasher.update(line);
        log.broken = false;
        Ok(())
    }

    /// The one removal that the format knows: a pending bank gives way to its finished bank.
    pub fn finish_bank(&self, name: BankName, bytes: &[u8]) -> Result<()> {
        self.publish(&name.path(), bytes)?;
        let (pending, folder) = self.prepare(&name.pending_path())?;
        (fs::remove_file(pending).and_then(|()| self.synced(|| sync(&folder))))
            .with_context(|| format!("cannot remove {}", name.pending_path()))
    }

    /// The file's full path, and its folder, which now exists.
    fn prepare(&self, path: &str) -> Result<(Utf8PathBuf, Utf8PathBuf)> {
        #[cfg(test)]
        self.fuse.burn(|_| ())?;
        let target = self.store().join(path);
        let folder = target.parent().unwrap_or(self.store()).to_owned();
        create_folders(&folder)?;
        Ok((target, folder))
    }

    fn synced(&self, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if self.durability == Durability::Synced { sync() } else { Ok(()) }
    }
}
