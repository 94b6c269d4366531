//! A live segment's ledger, with its kept replies and terminal records.
//!
//! Reservations and settlements count at once, and reach the disk at the next commit. Nothing may be
//! sent or delivered before that.
//!
//! A sync takes as long for a hundred lines as for one, so records are gathered here and written
//! together. The order of a commit is what makes a crash safe: a reply is on disk before the
//! booking that names it, and a booking before its terminal record.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Write};
use std::mem::take;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use crate::base::{Digest, Label, Money, Time, json};
use crate::format::{
    CallId, LedgerLine, Outcome, ReachedHost, RunNote, SlotKey, TerminalFile, TerminalVersion,
    layout,
};
use crate::pricing::Price;
use crate::rules::{Account, Booking, Call, LedgerTally, Reservation};
use crate::store::{Log, Writer};

/// The file at this path, which the run relies on, is no longer the store's.
#[derive(Debug)]
pub struct StoreLost(String);

impl std::fmt::Display for StoreLost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the store's {} was deleted or replaced during the run", self.0)
    }
}

impl std::error::Error for StoreLost {}

/// A file that is created when there is first something to add to it.
struct LazyLog {
    path: String,
    log: Option<Log>,
    written: u64,
    waiting: Vec<u8>,
    /// Something was added that must outlast a power loss.
    needs_sync: bool,
}

impl LazyLog {
    fn new(path: String) -> Self {
        Self { path, log: None, written: 0, waiting: Vec::new(), needs_sync: false }
    }

    fn add(&mut self, bytes: &[u8], needs_sync: bool) {
        self.waiting.extend_from_slice(bytes);
        self.needs_sync |= needs_sync;
    }

    fn commit(&mut self, writer: &Writer) -> Result<()> {
        if self.waiting.is_empty() && !self.needs_sync {
            return Ok(());
        }
        let log = match &mut self.log {
            Some(log) => log,
            None => self.log.insert(writer.create_log(&self.path)?),
        };
        let append =
            if take(&mut self.needs_sync) { Writer::append } else { Writer::append_unsynced };
        self.written += self.waiting.len() as u64;
        append(writer, log, &take(&mut self.waiting))
    }

    /// Writes all that was added to it under the same path in another folder.
    fn copy_to(&self, folder: &Path) -> io::Result<()> {
        if self.log.is_none() && self.waiting.is_empty() {
            return Ok(());
        }
        let path = folder.join(&self.path);
        std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
        let mut copy = std::fs::File::create_new(path)?;
        if let Some(log) = &self.log {
            io::copy(&mut log.rewound()?, &mut copy)?;
        }
        copy.write_all(&self.waiting)?;
        copy.sync_all()
    }
}

pub struct LiveLedger {
    segment: u32,
    account: Account,
    tally: LedgerTally,

    writer: Rc<Writer>,
    /// The one that was last recorded for each model and host, and whether that was for a batch.
    prices: BTreeMap<(Label, Option<Label>), (Arc<Price>, bool)>,
    reached: BTreeSet<ReachedHost>,
    hosts: LazyLog,
    notes: LazyLog,
    handovers: LazyLog,
    replies: LazyLog,
    ledger: LazyLog,
    batches: LazyLog,
    /// Each one's path and bytes.
    terminals: Vec<(String, Vec<u8>)>,
    /// After a failed commit the files' ends are unknown, so nothing more is added or sealed.
    has_failed: bool,
}

impl LiveLedger {
    /// Creates the segment's empty ledger.
    pub fn open(writer: Rc<Writer>, segment: u32, maximum: Money) -> Result<Self> {
        let mut ledger = LazyLog::new(layout::ledger(segment));
        ledger.log = Some(writer.create_log(&ledger.path)?);
        Ok(Self {
            writer,
            segment,
            account: Account::under(Some(maximum)),

            tally: LedgerTally::default(),
            prices: BTreeMap::new(),
            reached: BTreeSet::new(),
            hosts: LazyLog::new(layout::hosts(segment)),
            notes: LazyLog::new(layout::notes(segment)),
            handovers: LazyLog::new(layout::handovers(segment)),
            replies: LazyLog::new(layout::replies(segment)),
            ledger,
            batches: LazyLog::new(layout::batches(segment)),
            terminals: Vec::new(),
            has_failed: false,
        })
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    /// `None` unless all of the ledger's lines are on disk.
    pub fn committed_tally(&self) -> Option<&LedgerTally> {
        (!self.has_failed && self.tally.bytes == self.ledger.written).then_some(&self.tally)
    }

    /// Where the next kept reply will start in its file.
    pub fn reply_bytes(&self) -> u64 {
        self.replies.written + self.replies.waiting.len() as u64
    }

    /// Returns the call's index. The accounting refuses a call that does not fit.
    pub fn reserve(&mut self, slot: Option<SlotKey>, call: Reservation) -> Result<u32> {
        let index = self.account.next_index();
        let host = call.host.inspect(|host| self.reach(*host)).map(|host| host.name);
        let price = call.price.filter(|price| {
            let before =
                self.prices.insert((call.model, host), (price.clone(), call.is_batch_line));
            before.is_none_or(|(before, was_batch_line)| {
                was_batch_line != call.is_batch_line
                    || (!Arc::ptr_eq(&before, price) && before.table != price.table)
            })
        });
        self.append(LedgerLine {
            slot,
            stage: Some(call.stage),
            client_request_id: call.client_request_id,
            upstream: call.upstream,
            outline: call.outline,
            batch_line: call.is_batch_line,
            host,
            rates: price.as_ref().map(|price| price.recorded()),
            price_list_sha256: price.and_then(|price| price.table.list_sha256),
            ..LedgerLine::reservation(index, call.provider, call.model, call.request, call.amount)
        })?;
        Ok(index)
    }

    pub fn book(&mut self, index: u32, booking: Booking) -> Result<()> {
        let call = self.account.call(index).filter(|call| call.outcome == Outcome::Reserved);
        let call = call.context("the call is not in flight")?.clone();
        self.enter_outcome(&call, None, booking)
    }

    /// Books a line of a batch that an earlier segment reserved.
    pub fn book_late(&mut self, reserved_in: u32, call: &Call, booking: Booking) -> Result<()> {
        self.enter_outcome(call, Some(reserved_in), booking)
    }

    fn enter_outcome(
        &mut self,
        call: &Call,
        reserved_in: Option<u32>,
        mut booking: Booking,
    ) -> Result<()> {
        let (index, slot, request_sha256) = (call.index, call.slot, call.request);
        let reply = booking.ending_mut().reply.take();
        let (mut line, event, facts) = booking.into_records(call);
        line.reserved_in = reserved_in;
        if let Some((reply, frame)) = reply {
            self.replies.add(&frame, true);
            line.reply = Some(reply);
        }
        let Some(slot) = slot else {
            // A command can make millions of calls, which is too many for a file each.
            let tokens = facts.usage.map(|usage| usage.tokens);
            return self.append(LedgerLine { tokens, stop_reason: facts.stop_reason, ..line });
        };
        let terminal = json::canonical(&TerminalFile {
            version: TerminalVersion::V1,
            ledger_file: self.ledger.path.clone(),
            index,
            request_sha256,
            slot,
            event,
            facts,
            other_keys: BTreeMap::new(),
        });
        self.append(LedgerLine { terminal_sha256: Some(Digest::of(&terminal)), ..line })?;
        self.terminals.push((layout::terminal(self.segment, index), terminal));
        Ok(())
    }

    /// Notes that a kept reply is about to be served. Only an undelivered one must be on disk first: were
    /// that note lost, the reply could be counted twice. Without another, it would only be bought again.
    pub fn hand_over(&mut self, handover: CallId, was_undelivered: bool) {
        self.handovers.add(&json::canonical(&handover), was_undelivered);
    }

    /// Notes that something is about to be sent to the host.
    pub fn reach(&mut self, host: ReachedHost) {
        if self.reached.insert(host) {
            self.hosts.add(&json::canonical(&host), true);
        }
    }

    pub fn note(&mut self, note: &RunNote) {
        self.notes.add(&json::canonical(note), true);
    }

    /// Adds an encoded `BatchRecord`.
    pub fn note_batch(&mut self, record: Vec<u8>) {
        self.batches.add(&record, true);
    }

    pub fn reached(&self) -> impl Iterator<Item = ReachedHost> {
        self.reached.iter().copied()
    }

    fn append(&mut self, line: LedgerLine) -> Result<()> {
        let batch_start = (!self.ledger.waiting.is_empty()).then_some(self.ledger.written);
        let line = LedgerLine { recorded_at: Some(Time::now()), batch_start, ..line };
        let bytes = line.encode();
        self.tally.add(&line, bytes.len());
        self.account.apply(line).map_err(|rule| anyhow!(rule))?;
        self.ledger.add(&bytes, true);
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        anyhow::ensure!(!self.has_failed, "an earlier write to the store failed");
        self.has_failed = true;
        for log in [
            &mut self.hosts,
            &mut self.notes,
            &mut self.handovers,
            &mut self.replies,
            &mut self.ledger,
            &mut self.batches,
        ] {
            log.commit(&self.writer)?;
        }
        let terminals = take(&mut self.terminals);
        self.writer.publish_all(
            &terminals.iter().map(|(path, bytes)| (&**path, &**bytes)).collect::<Vec<_>>(),
        )?;
        self.has_failed = false;
        Ok(())
    }

    fn logs(&self) -> [&LazyLog; 6] {
        [&self.batches, &self.hosts, &self.notes, &self.handovers, &self.replies, &self.ledger]
    }

    /// A write to a file that has been deleted succeeds, so only this shows that the books are going nowhere.
    pub fn check_in_place(&self) -> Result<()> {
        let is_lost = |file: &&LazyLog| {
            file.log.as_ref().is_some_and(|log| !self.writer.is_in_place(log, file.written))
        };
        let lost = self.logs().into_iter().rfind(is_lost).map(|file| &*file.path);
        let lost = lost.or((!self.writer.has(layout::PLAN)).then_some(layout::PLAN));
        let lost = lost.or(self.writer.is_supplanted().then_some("folder"));
        lost.map_or(Ok(()), |path| Err(StoreLost(path.into()).into()))
    }

    /// Copies the open files to a new folder, and returns that.
    pub fn rescue(&self) -> io::Result<PathBuf> {
        let folder = self.writer.rescue_folder()?;
        self.logs().iter().try_for_each(|file| file.copy_to(&folder))?;
        Ok(folder)
    }

    /// How many of the ledger's lines have been written whole.
    pub fn lines_on_disk(&self) -> u32 {
        let log = self.ledger.log.as_ref().filter(|_| self.has_failed);
        let Some(Ok(file)) = log.map(Log::rewound) else { return self.account.lines };
        let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
        lines.take_while(|line| LedgerLine::decode(line).is_ok()).count() as u32
    }

    /// Writes the seal. Returns the digests of the ledger and of the other files that were made.
    pub fn seal(&mut self) -> Result<(Digest, BTreeMap<String, Digest>)> {
        self.handovers.needs_sync =
            self.handovers.log.is_some() || !self.handovers.waiting.is_empty();
        self.commit()?;
        let mut digests = BTreeMap::new();
        for file in self.logs() {
            if let Some(log) = &file.log {
                digests.insert(file.path.clone(), log.sha256()?);
            }
        }
        let ledger = digests.remove(&self.ledger.path).unwrap_or_default();
        let seal = json::canonical(&self.account.seal(ledger));
        self.writer.publish(&layout::seal(self.segment), &seal)?;
        Ok((ledger, digests))
    }
}
