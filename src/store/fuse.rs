//! Lets a test kill a writer: after so many writes, one is torn, and none works again. It can
//! also cut the power, which harms whatever was appended and not synced.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;

use camino::Utf8Path;

thread_local! {
    /// Where the part of each file starts that is only in the page cache.
    static UNSYNCED: RefCell<BTreeMap<String, usize>> = RefCell::default();
}

pub fn note_write(path: &str, file: &fs::File) {
    let length = file.metadata().unwrap().len() as usize;
    UNSYNCED.with_borrow_mut(|files| _ = files.entry(path.to_owned()).or_insert(length));
}

pub fn note_sync(path: &str) {
    UNSYNCED.with_borrow_mut(|files| files.remove(path));
}

pub fn forget_writes() {
    UNSYNCED.take();
}

/// What was not synced may be missing from some point on, and any sector of it may read as zeros.
/// Returns the paths of those files.
pub fn cut_power(store: &Utf8Path, rng: &mut fastrand::Rng) -> Vec<String> {
    let files = UNSYNCED.take();
    for (path, start) in &files {
        let Ok(mut bytes) = fs::read(store.join(path)) else { continue };
        if rng.bool() {
            bytes.truncate(rng.usize(*start..=bytes.len()));
        }
        for (sector, bytes) in bytes.chunks_mut(512).enumerate().filter(|_| rng.bool()) {
            bytes.iter_mut().skip(start.saturating_sub(sector * 512)).for_each(|byte| *byte = 0);
        }
        fs::write(store.join(path), bytes).unwrap();
    }
    files.into_keys().collect()
}

#[derive(Default)]
pub struct Fuse {
    writes_left: Cell<Option<u32>>,
    /// How much of the fatal write reaches the disk, in percent.
    torn_share: Cell<Option<usize>>,
}

impl Fuse {
    pub fn arm(&self, writes: u32, torn_share: usize) {
        self.writes_left.set(Some(writes));
        self.torn_share.set(Some(torn_share));
    }

    pub fn disarm(&self) {
        self.writes_left.set(None);
    }

    pub fn burn(&self, tear: impl FnOnce(usize)) -> anyhow::Result<()> {
        if self.writes_left.get() == Some(0) {
            self.torn_share.take().map(tear);
            anyhow::bail!("killed");
        }
        self.writes_left.set(self.writes_left.get().map(|left| left - 1));
        Ok(())
    }
}
