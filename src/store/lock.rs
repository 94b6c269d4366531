//! The store's three `flock` locks, which attestor shares with the reference collector.

use std::fs::{self, File, TryLockError};
use std::io;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{Mode, OFlags};

use super::folder::create_folders;
use crate::format::layout::{self, LOCKS};

/// A reader's probe holds a lock for an instant, which must not turn a writer away.
const TRIES: u32 = 5;
const PAUSE: Duration = Duration::from_millis(20);

fn open(store: &Utf8Path, name: &str, create: OFlags) -> io::Result<File> {
    let path = store.join(name);
    // Anything but a regular file is damage, which the audit reports.
    if fs::symlink_metadata(&path).is_ok_and(|metadata| !metadata.is_file()) {
        return Err(io::ErrorKind::NotFound.into());
    }
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK | create;
    Ok(rustix::fs::open(path.as_std_path(), flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Whether a writer holds the store. It creates nothing.
pub fn is_held(store: &Utf8Path) -> bool {
    let mut files = LOCKS.iter().filter_map(|name| open(store, name, OFlags::empty()).ok());
    files.any(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The right to add to a store. It ends when this is dropped, or the process dies.
pub struct Locks {
    pub(super) store: Utf8PathBuf,
    held: [Option<File>; 3],
}

impl Locks {
    /// Takes the locks whose files exist, so that a request which is then refused has written
    /// nothing. `None` if a writer holds one.
    pub fn existing(store: &Utf8Path) -> Result<Option<Self>> {
        Self { store: store.to_owned(), held: Default::default() }.take(OFlags::empty())
    }

    pub fn are_all_held(&self) -> bool {
        self.held.iter().all(Option::is_some)
    }

    /// Whether a lock file that was missing has appeared since, so that a writer may have been at work.
    pub fn were_overtaken(&self) -> bool {
        let mut missing = LOCKS.iter().zip(&self.held).filter(|(_, held)| held.is_none());
        missing.any(|(name, _)| open(&self.store, name, OFlags::empty()).is_ok())
    }

    /// Creates and takes the rest. What was read before may be out of date.
    pub fn all(self) -> Result<Option<Self>> {
        if !self.are_all_held() {
            create_folders(&self.store.join(layout::BUDGET))?;
        }
        self.take(OFlags::CREATE)
    }

    fn take(mut self, create: OFlags) -> Result<Option<Self>> {
        for (name, held) in LOCKS.iter().zip(&mut self.held).filter(|(_, held)| held.is_none()) {
            let failed = || format!("cannot lock {}", self.store.join(name));
            let absent = [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory];
            let file = match open(&self.store, name, create) {
                Err(error) if create.is_empty() && absent.contains(&error.kind()) => continue,
                opened => opened.with_context(failed)?,
            };
            for tries in 1.. {
                match file.try_lock() {
                    Ok(()) => break,
                    Err(TryLockError::WouldBlock) if tries < TRIES => sleep(PAUSE),
                    Err(TryLockError::WouldBlock) => return Ok(None),
                    Err(TryLockError::Error(error)) => return Err(error).with_context(failed),
                }
            }
            *held = Some(file);
        }
        Ok(Some(self))
    }
}
