//! Adds files to a store. Nothing here can replace or truncate one.
//!
//! A file is published whole or not at all: it is staged in the root, synced, moved to a name that
//! must be free, and its folder is synced before the next file is begun. So after any crash,
//! power loss included, the files on disk are a prefix of those that were asked for.
//!
//! Every path is taken from the store's open folder, so a store that is moved stays in one piece.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek, Write};

use anyhow::{Context, Result};
use camino::Utf8Path;
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::folder::Folder;
use super::lock::Locks;
use crate::base::{Digest, Digests, Hasher};
use crate::format::{BankName, layout};

/// The files of one batch are open together, and count against the limit on open files.
const STAGED_FILES_MAX: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Synced,
    /// For generated stores, in which no money is at stake.
    Unsynced,
}

pub struct Writer {
    locks: Locks,
    root: Folder,
    durability: Durability,
    #[cfg(test)]
    pub fuse: super::fuse::Fuse,
}

/// A file that grows, such as a ledger.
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

    /// To read it from its start. That works even if it has been deleted.
    pub fn rewound(&self) -> io::Result<&File> {
        (&self.file).rewind().map(|()| &self.file)
    }
}

impl Writer {
    pub fn new(locks: Locks, durability: Durability) -> Result<Self> {
        let root =
            Folder::root(&locks.store).with_context(|| format!("cannot open {}", locks.store))?;
        Ok(Self {
            locks,
            root,
            durability,
            #[cfg(test)]
            fuse: Default::default(),
        })
    }

    /// Takes the locks of a store, creating its folder if need be. `None` if a writer holds them.
    pub fn open(store: &Utf8Path, durability: Durability) -> Result<Option<Self>> {
        let locks = Locks::existing(store)?.map(Locks::all).transpose()?.flatten();
        locks.map(|locks| Self::new(locks, durability)).transpose()
    }

    pub fn into_locks(self) -> Locks {
        self.locks
    }

    pub fn root(&self) -> &Folder {
        &self.root
    }

    /// Creates a folder and its missing ancestors, each made durable in its own parent.
    pub fn folder(&self, path: &str) -> Result<()> {
        if path.is_empty() || self.has(path) {
            return Ok(());
        }
        self.folder(parent(path))?;
        let created = fs::mkdirat(&self.root.handle, path, Mode::RWXU).map_err(io::Error::from);
        created
            .and_then(|()| self.sync(parent(path)))
            .with_context(|| format!("cannot create {path}"))
    }

    /// Makes durable what a killed process left in the page cache, before anything relies on it.
    pub fn sync_existing<'a>(&self, paths: impl IntoIterator<Item = &'a str>) -> Result<()> {
        paths
            .into_iter()
            .try_for_each(|path| self.sync(path).with_context(|| format!("cannot sync ./{path}")))
    }

    pub fn publish(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.publish_all(&[(path, bytes)])
    }

    /// Each file appears whole or not at all, and they share the waiting for the disk.
    pub fn publish_all(&self, files: &[(&str, &[u8])]) -> Result<()> {
        for batch in files.chunks(STAGED_FILES_MAX) {
            batch.iter().try_for_each(|(path, _)| self.prepare(path))?;
            let names: Vec<_> = batch
                .iter()
                .map(|_| format!("{}{}", layout::STAGING_PREFIX, ulid::Ulid::generate()))
                .collect();
            let discard =
                |name: &String| _ = fs::unlinkat(&self.root.handle, name, AtFlags::empty());
            self.stage_and_move(batch, &names).inspect_err(|_| names.iter().for_each(discard))?;
        }
        Ok(())
    }

    fn stage_and_move(&self, files: &[(&str, &[u8])], staging: &[String]) -> Result<()> {
        let failed = |path: &str| format!("cannot write {path}");
        if self.durability == Durability::Unsynced {
            return files.iter().try_for_each(|(path, bytes)| {
                let written = self.create_new(path).and_then(|mut file| file.write_all(bytes));
                written.with_context(|| failed(path))
            });
        }
        let stage = |name: &str, bytes: &[u8]| {
            let mut file = self.create_new(name)?;
            file.write_all(bytes)?;
            // This starts the write at once, so that the first sync below commits all the files.
            #[cfg(target_os = "linux")]
            if files.len() > 1 {
                let _ = fs::fadvise(&file, 0, None, fs::Advice::DontNeed);
            }
            io::Result::Ok(file)
        };
        let mut staged = Vec::with_capacity(files.len());
        for ((path, bytes), name) in files.iter().zip(staging) {
            staged.push((*path, name, stage(name, bytes).with_context(|| failed(path))?));
        }
        for (path, _, file) in &staged {
            file.sync_all().with_context(|| failed(path))?;
        }
        for (path, name, _) in &staged {
            self.move_to_free_name(name, path).with_context(|| failed(path))?;
        }
        self.sync_existing(BTreeSet::from_iter(files.iter().map(|(path, _)| parent(path))))
    }

    pub fn create_log(&self, path: &str) -> Result<Log> {
        self.prepare(path)?;
        let create = || {
            let file = self.create_new(path)?;
            self.synced(|| file.sync_all())?;
            self.sync(parent(path))?;
            io::Result::Ok(file)
        };
        let file = create().with_context(|| format!("cannot create {path}"))?;
        Ok(Log { path: path.to_owned(), file, hasher: Hasher::new(Digests::Sha256), broken: false })
    }

    /// Whether another folder now has the store's path. A store that was only moved is still whole.
    pub fn is_supplanted(&self) -> bool {
        let both = fs::stat(self.locks.store.as_str()).ok().zip(fs::fstat(&self.root.handle).ok());
        both.is_some_and(|(named, open)| !is_same_file(&named, &open))
    }

    pub fn has(&self, path: &str) -> bool {
        fs::statat(&self.root.handle, path, AtFlags::empty()).is_ok()
    }

    /// Whether the log's path still leads to the open file, and that still has the `length` that was written.
    pub fn is_in_place(&self, log: &Log, length: u64) -> bool {
        let named = fs::statat(&self.root.handle, &*log.path, AtFlags::empty());
        named.ok().zip(fs::fstat(&log.file).ok()).is_some_and(|(named, open)| {
            is_same_file(&named, &open) && (log.broken || u64::try_from(open.st_size) == Ok(length))
        })
    }

    /// A new folder beside the store, for files that the store has lost.
    pub fn rescue_folder(&self) -> io::Result<std::path::PathBuf> {
        let store = &self.locks.store;
        let prefix = format!("{}-rescued-", store.file_name().unwrap_or("store"));
        let beside = store.parent().filter(|it| !it.as_str().is_empty()).unwrap_or(".".into());
        let folder = tempfile::Builder::new().prefix(&prefix).tempdir_in(beside)?.keep();
        Ok(folder.components().collect())
    }

    /// The bytes, and all before them, are on disk when this returns.
    pub fn append(&self, log: &mut Log, bytes: &[u8]) -> Result<()> {
        self.append_unsynced(log, bytes)?;
        log.broken = true;
        #[cfg(test)]
        self.fuse.burn(|_| ())?;
        self.synced(|| log.file.sync_data())
            .with_context(|| format!("cannot sync {}", log.path))?;
        #[cfg(test)]
        super::fuse::note_sync(&log.path);
        log.broken = false;
        Ok(())
    }

    /// The bytes outlast a kill, and perhaps not a power loss.
    pub fn append_unsynced(&self, log: &mut Log, bytes: &[u8]) -> Result<()> {
        log.sha256()?;
        log.broken = true;
        #[cfg(test)]
        {
            super::fuse::note_write(&log.path, &log.file);
            self.fuse
                .burn(|share| drop(log.file.write_all(&bytes[..bytes.len() * share / 100])))?;
        }
        log.file.write_all(bytes).with_context(|| format!("cannot append to {}", log.path))?;
        log.hasher.update(bytes);
        log.broken = false;
        Ok(())
    }

    /// The one removal that the format knows: a pending bank gives way to its finished bank.
    pub fn finish_bank(&self, name: BankName, bytes: &[u8]) -> Result<()> {
        self.publish(&name.path(), bytes)?;
        let pending = name.pending_path();
        self.prepare(&pending)?;
        let removed =
            fs::unlinkat(&self.root.handle, &pending, AtFlags::empty()).map_err(io::Error::from);
        removed
            .and_then(|()| self.sync(parent(&pending)))
            .with_context(|| format!("cannot remove {pending}"))
    }

    /// Makes sure that the file's folder exists.
    fn prepare(&self, path: &str) -> Result<()> {
        #[cfg(test)]
        self.fuse.burn(|_| ())?;
        self.folder(parent(path))
    }

    fn create_new(&self, path: &str) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::APPEND | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(&self.root.handle, path, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    fn move_to_free_name(&self, from: &str, to: &str) -> io::Result<()> {
        let root = &self.root.handle;
        match fs::renameat_with(root, from, root, to, RenameFlags::NOREPLACE) {
            // Some file systems, NFS among them, cannot rename in this way. A link fails as surely.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                fs::linkat(root, from, root, to, AtFlags::empty())?;
                Ok(fs::unlinkat(root, from, AtFlags::empty())?)
            }
            renamed => Ok(renamed?),
        }
    }

    /// Syncs a file or a folder. The empty path is the root.
    fn sync(&self, path: &str) -> io::Result<()> {
        #[cfg(test)]
        super::fuse::note_sync(path);
        let (path, flags) =
            (if path.is_empty() { "." } else { path }, OFlags::RDONLY | OFlags::CLOEXEC);
        self.synced(|| {
            File::from(fs::openat(&self.root.handle, path, flags, Mode::empty())?).sync_all()
        })
    }

    fn synced(&self, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if self.durability == Durability::Synced { sync() } else { Ok(()) }
    }
}

fn is_same_file(one: &fs::Stat, other: &fs::Stat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}
