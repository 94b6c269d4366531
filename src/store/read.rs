//! How each kind of record in the table of `evidence.rs` is read: its name, its limit, its decoder.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::ledger;
use super::loader::{Loader, Reject, claim};
use super::records::{
    BanksByName, Budget, File, RecoveryFiles, RecoveryFolders, ReplyFile, SegmentFiles, SegmentLog,
    Stored,
};
use crate::base::json::{self, require};
use crate::base::{Digest, Malformed, codes};
use crate::format::reference::{Approval, Deadline, ParentImport};
use crate::format::{
    Bank, BankName, BatchRecord, CallId, CleanupFailure, Dialect, Event, FILE_BYTES_MAX,
    HoldSettlement, Manifest, Operator, Raise, ReachedHost, RecoveryId, Row, RunNote,
    SegmentReport, Terminal, Unsealed, bank, budget, layout,
};

/// For the records that grow with the matrix: a plan, a native report, a general manifest.
pub const LIST_BYTES_MAX: u64 = 1 << 30;

/// A segment number this far past the count of files is a stray file, not a run of missing ones.
const SEGMENT_GAP_MAX: usize = 100;

fn number(file: &File) -> Result<u32, Reject> {
    layout::numbered(layout::file_name(&file.path), ".json").ok_or(Reject::Name)
}

fn check_address(file: &File) -> Result<(), Reject> {
    let stem = layout::file_name(&file.path).strip_suffix(".json").ok_or(Reject::Name)?;
    let named = Digest::stored(stem).map_err(|_| Reject::Name)?;
    if named == file.sha256 { Ok(()) } else { Err(Reject::Digest) }
}

/// Decodes a file that is named after its own digest.
fn addressed<T: DeserializeOwned>(file: &File, bytes: &[u8]) -> Result<T, Reject> {
    check_address(file)?;
    Ok(json::decode(bytes)?)
}

/// A native report lists every attempt, and a native row every call.
fn list_bytes_max(loader: &Loader) -> u64 {
    if loader.dialect == Dialect::Native { LIST_BYTES_MAX } else { FILE_BYTES_MAX }
}

pub fn reports(loader: &mut Loader) -> Result<Vec<Stored<SegmentReport>>> {
    loader.flat(layout::REPORTS, list_bytes_max(loader), addressed)
}

pub fn unsealed(loader: &mut Loader) -> Result<Vec<Stored<Digest>>> {
    loader.flat(layout::UNSEALED, list_bytes_max(loader), |file, bytes| {
        Ok(addressed::<Unsealed>(file, bytes)?.plan_sha256)
    })
}

pub fn cleanup_failures(loader: &mut Loader) -> Result<Vec<Stored<CleanupFailure>>> {
    loader.flat(layout::CLEANUP_FAILURES, FILE_BYTES_MAX, addressed)
}

pub fn raises(loader: &mut Loader) -> Result<Vec<Stored<Raise>>> {
    let mut raises: Vec<Stored<Raise>> =
        loader.flat(layout::RAISES, FILE_BYTES_MAX, |file, bytes| {
            number(file)?;
            Ok(budget::decode(bytes)?)
        })?;
    raises.sort_by(|a, b| a.path().cmp(b.path()));
    Ok(raises)
}

pub fn settlements(loader: &mut Loader) -> Result<Vec<Stored<HoldSettlement>>> {
    let mut settlements = loader.flat(layout::SETTLEMENTS, LIST_BYTES_MAX, |file, bytes| {
        number(file)?;
        Ok(HoldSettlement::decode(bytes)?)
    })?;
    settlements.sort_by(|a, b| a.path().cmp(b.path()));
    Ok(settlements)
}

pub fn failures(loader: &mut Loader) -> Result<Vec<Stored<Option<Approval>>>> {
    loader.flat(layout::FAILURES, FILE_BYTES_MAX, |file, bytes| {
        check_address(file)?;
        Ok(json::decode_saved(bytes).ok())
    })
}

pub fn parent_import(loader: &mut Loader) -> Result<Option<Stored<ParentImport>>> {
    loader.in_root(layout::PARENT_IMPORT, FILE_BYTES_MAX, |bytes| json::decode(bytes))
}

pub fn deadline(loader: &mut Loader) -> Result<Option<Stored<Deadline>>> {
    loader.in_root(layout::DEADLINE, FILE_BYTES_MAX, |bytes| json::decode(bytes))
}

pub fn events(loader: &mut Loader) -> Result<Vec<Stored<Event>>> {
    let mut events = loader.flat(layout::EVENTS, FILE_BYTES_MAX, |file, bytes| {
        let (number, event) = (number(file)?, Event::decode(bytes)?);
        require(event.index == number, "its index is not the number in its name")?;
        Ok(event)
    })?;
    events.sort_unstable_by_key(|event| event.record.index);
    Ok(events)
}

pub fn rows(loader: &mut Loader) -> Result<Vec<Stored<Row>>> {
    loader.flat(layout::RESULTS, list_bytes_max(loader), |file, bytes| {
        let (slot, named) = layout::row_name(layout::file_name(&file.path)).ok_or(Reject::Name)?;
        let row = Row::decode(bytes);
        if named != file.sha256 && !matches!(row, Err(Malformed::TooDeep)) {
            return Err(Reject::Digest);
        }
        let row = row?;
        require(row.slot.digest() == slot, "it is not a row of the slot in its name")?;
        Ok(row)
    })
}

pub fn terminals(loader: &mut Loader) -> Result<Vec<Stored<Terminal>>> {
    let mut terminals = loader.flat(layout::TERMINALS, FILE_BYTES_MAX, |file, bytes| {
        let terminal = Terminal::decode(bytes)?;
        let named = *file.path == layout::terminal(terminal.segment, terminal.index);
        require(named, "it is not about the call in its name")?;
        Ok(terminal)
    })?;
    terminals.sort_unstable_by_key(|terminal| (terminal.record.segment, terminal.record.index));
    Ok(terminals)
}

pub fn banks(loader: &mut Loader) -> Result<BanksByName> {
    let mut by_name = BanksByName::default();
    let mut banks = loader.flat(layout::BANKS, bank::BYTES_MAX, |file, bytes| {
        let (name, pending) = BankName::parse(layout::file_name(&file.path)).ok_or(Reject::Name)?;
        match if pending { Bank::decode_pending(bytes) } else { Bank::decode_finished(bytes) } {
            Err(Malformed::Syntax(reason)) if json::is_torn(bytes) => Ok((name, Err(reason))),
            bank => Ok((name, Ok(bank?))),
        }
    })?;
    banks.sort_unstable_by(|a, b| a.path().cmp(b.path()));
    // A pending file sorts after its finished bank, and is needed to judge a torn one.
    while let Some(Stored { file, record: (name, bank) }) = banks.pop() {
        let files = by_name.entry(name).or_default();
        match bank {
            Ok(record) if record.version.is_some() => {
                files.finished = Some(Box::new(Stored { file, record }))
            }
            Ok(record) => files.pending = Some(Box::new(Stored { file, record })),
            Err(_) if files.pending.is_some() => {
                files.torn = true;
                loader.set_aside.files.push(file);
            }
            Err(reason) => loader.reject(file, Malformed::Syntax(reason).into())?,
        }
    }
    Ok(by_name)
}

pub fn budget(loader: &mut Loader) -> Result<Budget> {
    let (dialect, mut anchor) = (loader.dialect, None);
    let operators = loader.flat(layout::OPERATORS, FILE_BYTES_MAX, |file, bytes| {
        Ok((number(file)?, Operator::decode(bytes, dialect)?))
    })?;
    let mut budget = loader.open(layout::BUDGET)?;
    let files = budget.as_ref().map_or(0, |(_, names)| names.len());
    let number_max = (files + operators.len() + SEGMENT_GAP_MAX) as u32;
    let mut segments = BTreeMap::<u32, SegmentFiles>::new();
    for Stored { file, record: (number, record) } in operators {
        if number <= number_max {
            segments.entry(number).or_default().operator = Some(Stored { file, record });
        } else {
            loader.reject(file, Reject::Name)?;
        }
    }
    if let Some((folder, names)) = &mut budget {
        anchor = loader.one(folder, names, layout::file_name(layout::ANCHOR), budget::decode)?;
        let suffixes = [".admission.json", ".jsonl", ".sealed.json"];
        let numbers = names
            .iter()
            .filter_map(|name| suffixes.iter().find_map(|end| layout::numbered(name, end)));
        for number in numbers.filter(|number| *number <= number_max) {
            segments.entry(number).or_default();
        }
        for (number, segment) in &mut segments {
            let [admission, ledger, seal] = suffixes.map(|suffix| format!("{number:06}{suffix}"));
            segment.admission = loader.one(folder, names, &admission, budget::decode)?;
            segment.seal = loader.one(folder, names, &seal, budget::decode)?;
            let bytes_max = if dialect == Dialect::Native { u64::MAX } else { FILE_BYTES_MAX };
            if claim(names, &ledger).is_some()
                && let Some(file) = folder.open(&ledger, bytes_max)?
            {
                let maximum = segment
                    .admission
                    .as_ref()
                    .map(|admission| admission.record.maximum_usd.clone());
                let path = folder.path(&ledger);
                segment.ledger =
                    Some(ledger::read(path, file, maximum, loader.digests, &mut loader.set_aside)?);
            }
        }
        loader.unexpected(folder, names)?;
    }
    let last = segments.last_key_value().map_or(0, |(number, _)| *number);
    let segments = (1..=last).map(|number| segments.remove(&number).unwrap_or_default()).collect();
    Ok(Budget { anchor, segments })
}

pub fn replies(loader: &mut Loader, budget: &Budget) -> Result<Vec<Stored<ReplyFile>>> {
    super::replies::check_all(loader, budget)
}

fn segment_logs<T: DeserializeOwned + Send>(
    loader: &mut Loader,
    folder: &str,
) -> Result<Vec<Stored<SegmentLog<T>>>> {
    let mut logs = loader.flat(folder, LIST_BYTES_MAX, |file, bytes| {
        let segment =
            layout::numbered(layout::file_name(&file.path), ".jsonl").ok_or(Reject::Name)?;
        // A line that was cut short was never acted on, and nor was any from the first that a power loss hit.
        let lines = bytes
            .split_inclusive(|byte| *byte == b'\n')
            .take_while(|line| !json::is_torn(line) && !line.contains(&0));
        Ok(SegmentLog { segment, lines: lines.map(json::decode).collect::<Result<_, _>>()? })
    })?;
    logs.sort_unstable_by_key(|log| log.record.segment);
    Ok(logs)
}

pub fn handovers(loader: &mut Loader) -> Result<Vec<Stored<SegmentLog<CallId>>>> {
    segment_logs(loader, layout::HANDOVERS)
}

pub fn hosts(loader: &mut Loader) -> Result<Vec<Stored<SegmentLog<ReachedHost>>>> {
    segment_logs(loader, layout::HOSTS)
}

pub fn notes(loader: &mut Loader) -> Result<Vec<Stored<SegmentLog<RunNote>>>> {
    segment_logs(loader, layout::NOTES)
}

pub fn batches(loader: &mut Loader) -> Result<Vec<Stored<SegmentLog<BatchRecord>>>> {
    segment_logs(loader, layout::BATCHES)
}

pub fn recoveries(loader: &mut Loader) -> Result<RecoveryFolders> {
    let native = loader.dialect == Dialect::Native;
    let mut folders = Vec::new();
    for id in RecoveryId::REFERENCE.into_iter().filter(|_| !native) {
        folders.extend(loader.open(&id.folder())?.map(|(folder, names)| (id, folder, names)));
    }
    if claim(&mut loader.top.folders, layout::RECOVERIES).is_some() {
        let parent = loader.root.folder(layout::RECOVERIES)?;
        let listing = parent.list(&mut loader.set_aside)?;
        loader.unexpected(&parent, &listing.files)?;
        for name in listing.folders {
            let Some(number) = layout::numbered(&name, "") else {
                loader.unusable(
                    &codes::FILE_UNEXPECTED,
                    &parent.path(&name),
                    "it is not a numbered recovery",
                );
                continue;
            };
            let folder = parent.folder(&name)?;
            let names = loader.files(&folder)?;
            folders.push((RecoveryId::General(number), folder, names));
        }
    }
    let mut recoveries = BTreeMap::new();
    // A recovery that was stopped before its first file has left nothing to account for.
    for (id, folder, mut names) in folders.into_iter().filter(|(.., names)| !names.is_empty()) {
        let general = id.is_general();
        let list_bytes_max = if general { LIST_BYTES_MAX } else { FILE_BYTES_MAX };
        let manifest = claim(&mut names, layout::MANIFEST);
        let decode = |_: &File, bytes: &[u8]| Ok(Manifest::decode(bytes, id)?);
        let supplied = |bytes: &[u8]| Ok(bytes.to_vec());
        let files = RecoveryFiles {
            manifest: loader.records(&folder, manifest.as_slice(), list_bytes_max, decode)?.pop(),
            transition: loader
                .one(&folder, &mut names, layout::TRANSITION, |bytes| json::decode(bytes))?,
            owner: loader.one(&folder, &mut names, layout::OWNER, supplied)?,
            assessment: loader.one(&folder, &mut names, layout::ASSESSMENT, supplied)?,
            rest: loader.records(&folder, &names, list_bytes_max, |_, _| Ok(()))?,
        };
        recoveries.insert(id, files);
    }
    Ok(recoveries)
}
