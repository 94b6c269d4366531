//! Reads a store's totals quickly, and checks nothing.
//!
//! A run leaves a [`StatusNote`] of how far its ledger had got, so only the lines after that are read. A note is no
//! evidence, and may be missing or torn. The ledger is then read from its start, unless its seal has the totals.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result, anyhow};
use camino::Utf8Path;
use rustix::fs::{Mode, OFlags};

use super::folder::Folder;
use super::lock;
use super::read::LIST_BYTES_MAX;
use crate::base::{Malformed, Money, json, unable};
use crate::format::{
    HoldSettlement, LINE_BYTES_MAX, LedgerLine, NativeOperator, Plan, Raise, Seal, SegmentSetup,
    layout,
};
use crate::rules::{LedgerTally, StatusNote};

pub struct StoreGlance {
    pub is_held: bool,
    pub allowance: Money,
    /// One for each run. Only the last has its counts.
    pub runs: Vec<StatusNote>,
    /// Whether the last run left a note.
    pub has_note: bool,
    pub is_last_sealed: bool,
    pub last_setup: Option<SegmentSetup>,
    pub settlements: Vec<HoldSettlement>,
}

/// Only the run that is going may call it, so the notes of earlier runs never change.
pub fn write_status_note(root: &Folder, segment: u32, note: &StatusNote) -> std::io::Result<()> {
    let (path, staged) = (layout::status(segment), layout::status(segment) + ".new");
    let _ = rustix::fs::mkdirat(&root.handle, layout::STATUS, Mode::RWXU);
    let flags =
        OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::openat(&root.handle, &staged, flags, Mode::RUSR | Mode::WUSR)?;
    std::fs::File::from(file).write_all(&json::row(note))?;
    Ok(rustix::fs::renameat(&root.handle, &staged, &root.handle, &path)?)
}

pub fn glance(store: &Utf8Path, plan: &Plan) -> Result<StoreGlance> {
    let root = Folder::root(store).with_context(|| format!("cannot open {store}"))?;
    let has = |path: String| store.join(path).exists();
    let is_held = lock::is_held(store);
    let last = (1..).take_while(|run| has(layout::ledger(*run))).last().unwrap_or(0);
    let read = || {
        let mut runs = Vec::new();
        let mut has_note = false;
        for run in 1..=last {
            let note = document(&root, &layout::status(run), |it| json::decode::<StatusNote>(it))
                .ok()
                .flatten();
            has_note = note.is_some();
            // A seal does not say which earlier holds its ledger has ended.
            let seal_will_do = !has_note && run < last && !has(layout::batches(run));
            let seal = seal_will_do
                .then(|| document(&root, &layout::seal(run), |it| json::decode::<Seal>(it)));
            runs.push(match seal.transpose()?.flatten() {
                Some(Seal { reported_usd, held_usd, .. }) => StatusNote {
                    ledger: LedgerTally { reported_usd, held_usd, ..LedgerTally::default() },
                    ..StatusNote::default()
                },
                None => caught_up(&root, &layout::ledger(run), note.unwrap_or_default())?,
            });
        }
        let raise = numbered(&root, layout::raise, |it| json::decode::<Raise>(it))?.pop();
        let operator =
            document(&root, &layout::operator(last), |it| json::decode::<NativeOperator>(it))
                .ok()
                .flatten();
        anyhow::Ok(StoreGlance {
            is_held,
            allowance: raise.map_or(plan.allowance.clone(), |raise| raise.allowance_usd),
            runs,
            has_note,
            is_last_sealed: has(layout::seal(last)),
            last_setup: operator.map(|operator| operator.protocol),
            settlements: numbered(&root, layout::settlement, HoldSettlement::decode)?,
        })
    };
    read().map_err(|cause| {
        unable(
            format!("{store} cannot be added up: {cause:#}"),
            "`attestor verify` says what is wrong with it",
        )
    })
}

type Decode<T> = fn(&[u8]) -> Result<T, Malformed>;

fn document<T>(root: &Folder, path: &str, decode: Decode<T>) -> Result<Option<T>> {
    let mut buffer = Vec::new();
    let bytes = root.read(path, LIST_BYTES_MAX, &mut buffer)?;
    bytes.map(decode).transpose().map_err(|reason| anyhow!("{path}: {reason}"))
}

fn numbered<T>(root: &Folder, path: fn(u32) -> String, decode: Decode<T>) -> Result<Vec<T>> {
    (1..).map_while(|number| document(root, &path(number), decode).transpose()).collect()
}

/// The note, with the ledger's later lines added.
fn caught_up(root: &Folder, path: &str, mut note: StatusNote) -> Result<StatusNote> {
    let (mut file, size) = root.open(path, u64::MAX)?.with_context(|| format!("{path} is gone"))?;
    anyhow::ensure!(note.ledger.bytes <= size, "{path} is shorter than it was");
    file.seek(SeekFrom::Start(note.ledger.bytes))?;
    let (mut file, mut line) = (BufReader::new(file), Vec::new());
    while file.by_ref().take(LINE_BYTES_MAX as u64).read_until(b'\n', &mut line)? > 0 {
        match LedgerLine::decode(&line) {
            Ok(decoded) => note.ledger.add(&decoded, line.len()),
            // It was being written, so nothing was done on the strength of it.
            Err(_) if json::is_torn(&line) || line.contains(&0) => break,
            Err(reason) => return Err(anyhow!("a line of {path} cannot be read: {reason}")),
        }
        line.clear();
    }
    Ok(note)
}
