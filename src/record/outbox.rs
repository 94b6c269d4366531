//! What the meter has still to put on disk.
//!
//! A sync takes as long for a hundred lines as for one, so records are gathered here and written
//! together. The order of a commit is what makes a crash safe: a reply is on disk before the
//! settlement that names it, and a settlement before its terminal record.

use std::collections::BTreeMap;
use std::mem::take;
use std::rc::Rc;

use anyhow::Result;

use crate::base::Digest;
use crate::format::layout;
use crate::store::{Log, Writer};

/// A file that is created when there is first something to add to it.
struct LazyLog {
    path: String,
    log: Option<Log>,
    waiting: Vec<u8>,
}

impl LazyLog {
    fn new(path: String) -> Self {
        Self { path, log: None, waiting: Vec::new() }
    }

    fn commit(&mut self, writer: &Writer) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let log = match &mut self.log {
            Some(log) => log,
            None => self.log.insert(writer.create_log(&self.path)?),
        };
        writer.append(log, &take(&mut self.waiting))
    }
}

pub struct Outbox {
    writer: Rc<Writer>,
    handovers: LazyLog,
    replies: LazyLog,
    ledger: LazyLog,
    /// Each one's path and bytes.
    terminals: Vec<(String, Vec<u8>)>,
    /// After a failed commit the files' ends are unknown, so nothing more is added or sealed.
    has_failed: bool,
}

impl Outbox {
    /// Creates the segment's empty ledger.
    pub fn open(writer: Rc<Writer>, segment: u32) -> Result<Self> {
        let mut ledger = LazyLog::new(layout::ledger(segment));
        ledger.log = Some(writer.create_log(&ledger.path)?);
        Ok(Self {
            writer,
            handovers: LazyLog::new(layout::handovers(segment)),
            replies: LazyLog::new(layout::replies(segment)),
            ledger,
            terminals: Vec::new(),
            has_failed: false,
        })
    }

    pub fn add_handover(&mut self, line: &[u8]) {
        self.handovers.waiting.extend_from_slice(line);
    }

    pub fn add_reply(&mut self, frame: &[u8]) {
        self.replies.waiting.extend_from_slice(frame);
    }

    pub fn add_line(&mut self, line: &[u8]) {
        self.ledger.waiting.extend_from_slice(line);
    }

    pub fn add_terminal(&mut self, path: String, bytes: Vec<u8>) {
        self.terminals.push((path, bytes));
    }

    pub fn commit(&mut self) -> Result<()> {
        anyhow::ensure!(!self.has_failed, "an earlier write to the store failed");
        self.has_failed = true;
        for log in [&mut self.handovers, &mut self.replies, &mut self.ledger] {
            log.commit(&self.writer)?;
        }
        for (path, bytes) in take(&mut self.terminals) {
            self.writer.publish(&path, &bytes)?;
        }
        self.has_failed = false;
        Ok(())
    }

    /// Commits, and returns the digests of the ledger and of the other files that were made.
    pub fn digests(&mut self) -> Result<(Digest, BTreeMap<String, Digest>)> {
        self.commit()?;
        let mut digests = BTreeMap::new();
        for file in [&self.handovers, &self.replies, &self.ledger] {
            if let Some(log) = &file.log {
                digests.insert(file.path.clone(), log.sha256()?);
            }
        }
        Ok((digests.remove(&self.ledger.path).unwrap_or_default(), digests))
    }
}
