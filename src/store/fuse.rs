//! Lets a test kill a writer: after so many writes, one is torn, and none works again.

use std::cell::Cell;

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
