//! Reads a whole store into [`Evidence`]. Each file is read and hashed once, on all cores.
//!
//! Folders are read in the reverse of the order in which a live writer fills them, so that a
//! record is never seen before the one that it relies on has been written.

use std::collections::BTreeMap;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::evidence::{Evidence, File, RecoveryFiles, SegmentFiles, SetAside, Stored};
use super::folder::{self, Folder, Listing};
use super::loader::{Loader, Reject, claim};
use super::{ledger, lock, parents};
use crate::base::json::{self, require};
use crate::base::{Digest, Digests, Malformed, codes, progress, unable};
use crate::format::layout::{self, FILE_BYTES_MAX};
use crate::format::{
    Bank, BankName, Dialect, Event, Manifest, Operator, Plan, RecoveryId, Row, Terminal, Unsealed,
    bank, budget,
};

/// For the records that grow with the matrix: a plan, a native report, a general manifest.
const LIST_BYTES_MAX: u64 = 1 << 30;
/// A segment number this far past the count of files is a stray file, not a run of missing ones.
const SEGMENT_GAP_MAX: usize = 100;
const FOREIGN_DEPTH_MAX: usize = 32;

/// Where the evidence is.
#[derive(Clone)]
pub struct StorePaths {
    pub store: Utf8PathBuf,
    pub parents: Vec<Utf8PathBuf>,
}

/// Reads a store that a writer may be holding.
pub fn load(source: &StorePaths, digests: Digests) -> Result<Evidence> {
    let held = lock::is_held(&source.store);
    let mut evidence = load_locked(source, digests)?;
    // A writer that came and went meanwhile has left an event that was not read.
    let next = layout::event(evidence.history_events().saturating_add(1));
    let overtaken = !evidence.plan.slots.is_empty()
        && !evidence.set_aside.unusable.contains(&next)
        && !evidence.set_aside.unusable.contains(layout::EVENTS)
        && source.store.join(next).exists();
    evidence.running = held || overtaken || lock::is_held(&source.store);
    Ok(evidence)
}

/// Reads a store whose locks the caller holds.
pub fn load_locked(source: &StorePaths, digests: Digests) -> Result<Evidence> {
    let root = Folder::root(&source.store).map_err(|error| not_a_store(&source.store, error))?;
    let mut set_aside = SetAside::default();
    let top = root.list(&mut set_aside)?;
    let has_plan = top.files.iter().any(|name| &**name == layout::PLAN);
    if !has_plan && !source.store.join(layout::event(1)).exists() {
        return Err(not_a_store(&source.store, "it has no plan.json"));
    }
    let mut loader =
        Loader { root: &root, top, digests, set_aside, bar: progress::bar("reading", 0) };
    let mut evidence = match loader.plan()? {
        Some(plan) => loader.store(plan)?,
        None => Evidence::of(Plan::blank()),
    };
    if !source.parents.is_empty() {
        evidence.parents =
            Some(parents::find(&source.parents, &evidence, digests, &mut loader.set_aside)?);
    }
    evidence.set_aside = loader.set_aside;
    Ok(evidence)
}

/// Reads only the plan, which never changes.
pub fn load_plan(store: &Utf8Path) -> Result<Plan> {
    let mut buffer = Vec::new();
    let root = Folder::root(store).map_err(|error| not_a_store(store, error))?;
    let bytes = root.read(layout::PLAN, LIST_BYTES_MAX, &mut buffer)?;
    let bytes = bytes.ok_or_else(|| not_a_store(store, "it has no plan.json"))?;
    Plan::decode(bytes).map_err(|reason| not_a_store(store, format!("plan.json: {reason}")))
}

fn not_a_store(path: &Utf8Path, why: impl std::fmt::Display) -> anyhow::Error {
    unable(format!("{path} is not a store: {why}"), "name the folder that holds plan.json")
}

/// Reads a file once more for its content, which the audit does not keep.
pub fn read_again(store: &Utf8Path, path: &str, sha256: Digest) -> Result<Vec<u8>> {
    let bytes = folder::read_supplied(&store.join(path), FILE_BYTES_MAX)?;
    anyhow::ensure!(Digest::of(&bytes) == sha256, "{path} changed after it was checked");
    Ok(bytes)
}

fn number(file: &File) -> Result<u32, Reject> {
    layout::numbered(layout::file_name(&file.path), ".json").ok_or(Reject::Name)
}

fn is_addressed(file: &File) -> Result<(), Reject> {
    let stem = layout::file_name(&file.path).strip_suffix(".json").ok_or(Reject::Name)?;
    let named = Digest::stored(stem).map_err(|_| Reject::Name)?;
    if named == file.sha256 { Ok(()) } else { Err(Reject::Digest) }
}

impl Loader<'_> {
    fn plan(&mut self) -> Result<Option<Plan>> {
        let name = claim(&mut self.top.files, layout::PLAN);
        let decode = |_: &File, bytes: &[u8]| Ok(Plan::decode(bytes)?);
        let Some(plan) = self.records(self.root, name.as_slice(), LIST_BYTES_MAX, decode)?.pop()
        else {
            if !self.set_aside.unusable.contains(layout::PLAN) {
                self.set_aside.findings.push(
                    codes::FILE_MISSING.at(layout::PLAN, "the store has events, but no plan"),
                );
            }
            let note = codes::NOT_CHECKED
                .says("nothing else was checked, because the plan cannot be read");
            self.set_aside.findings.push(
                note.hint("restore plan.json; if its version is a newer one, upgrade attestor"),
            );
            return Ok(None);
        };
        self.set_aside.files.push(plan.file);
        Ok(Some(plan.record))
    }

    fn store(&mut self, plan: Plan) -> Result<Evidence> {
        let native = plan.dialect == Dialect::Native;
        let mut evidence = Evidence::of(plan);
        // First, while memory is still empty: these few files can be large.
        let report_bytes_max = if native { LIST_BYTES_MAX } else { FILE_BYTES_MAX };
        evidence.reports = self.flat(layout::REPORTS, report_bytes_max, |file, bytes| {
            is_addressed(file)?;
            Ok(json::decode(bytes)?)
        })?;
        evidence.unsealed = self.flat(layout::UNSEALED, report_bytes_max, |file, bytes| {
            is_addressed(file)?;
            Ok(json::decode::<Unsealed>(bytes)?.plan_sha256)
        })?;
        evidence.recoveries = self.recoveries(native)?;
        self.slots(&mut evidence)?;
        evidence.cleanup_failures =
            self.flat(layout::CLEANUP_FAILURES, FILE_BYTES_MAX, |file, bytes| {
                is_addressed(file)?;
                Ok(json::decode(bytes)?)
            })?;
        self.budget(&mut evidence)?;
        if native {
            evidence.raises = self.flat(layout::RAISES, FILE_BYTES_MAX, |file, bytes| {
                number(file)?;
                Ok(budget::decode(bytes)?)
            })?;
            evidence.raises.sort_by(|a, b| a.path().cmp(b.path()));
        } else {
            evidence.failures = self.flat(layout::FAILURES, FILE_BYTES_MAX, |file, bytes| {
                is_addressed(file)?;
                Ok(json::decode_saved(bytes).ok())
            })?;
            let mut top = std::mem::take(&mut self.top.files);
            evidence.parent_import =
                self.one(self.root, &mut top, layout::PARENT_IMPORT, |bytes| json::decode(bytes))?;
            evidence.deadline =
                self.one(self.root, &mut top, layout::DEADLINE, |bytes| json::decode(bytes))?;
            self.top.files = top;
        }
        let rest = std::mem::take(&mut self.top);
        self.foreign(self.root, rest, 0)?;
        Ok(evidence)
    }

    /// The records that each slot adds.
    fn slots(&mut self, evidence: &mut Evidence) -> Result<()> {
        evidence.events = self.flat(layout::EVENTS, FILE_BYTES_MAX, |file, bytes| {
            let (number, event) = (number(file)?, Event::decode(bytes)?);
            require(event.index == number, "its index is not the number in its name")?;
            Ok(event)
        })?;
        evidence.events.sort_unstable_by_key(|event| event.index);
        evidence.rows = self.flat(layout::RESULTS, FILE_BYTES_MAX, |file, bytes| {
            let (slot, named) =
                layout::row_name(layout::file_name(&file.path)).ok_or(Reject::Name)?;
            let row = Row::decode(bytes);
            if named != file.sha256 && !matches!(row, Err(Malformed::TooDeep)) {
                return Err(Reject::Digest);
            }
            let row = row?;
            require(row.slot.digest() == slot, "it is not a row of the slot in its name")?;
            Ok(row)
        })?;
        self.banks(evidence)?;
        evidence.terminals = self.flat(layout::TERMINALS, FILE_BYTES_MAX, |file, bytes| {
            let terminal = Terminal::decode(bytes)?;
            let named = *file.path == layout::terminal(terminal.segment, terminal.index);
            require(named, "it is not about the call in its name")?;
            Ok(terminal)
        })?;
        evidence.terminals.sort_unstable_by_key(|terminal| (terminal.segment, terminal.index));
        Ok(())
    }

    fn banks(&mut self, evidence: &mut Evidence) -> Result<()> {
        let mut banks = self.flat(layout::BANKS, bank::BYTES_MAX, |file, bytes| {
            let (name, pending) =
                BankName::parse(layout::file_name(&file.path)).ok_or(Reject::Name)?;
            match if pending { Bank::decode_pending(bytes) } else { Bank::decode_finished(bytes) } {
                Err(Malformed::Syntax(reason)) if json::is_torn(bytes) => Ok((name, Err(reason))),
                bank => Ok((name, Ok(bank?))),
            }
        })?;
        banks.sort_unstable_by(|a, b| a.path().cmp(b.path()));
        // A pending file sorts after its finished bank, and is needed to judge a torn one.
        while let Some(Stored { file, record: (name, bank) }) = banks.pop() {
            let files = evidence.banks.entry(name).or_default();
            match bank {
                Ok(record) if record.version.is_some() => {
                    files.finished = Some(Box::new(Stored { file, record }))
                }
                Ok(record) => files.pending = Some(Box::new(Stored { file, record })),
                Err(_) if files.pending.is_some() => {
                    files.torn = true;
                    self.set_aside.files.push(file);
                }
                Err(reason) => self.reject(file, Malformed::Syntax(reason).into())?,
            }
        }
        Ok(())
    }

    fn budget(&mut self, evidence: &mut Evidence) -> Result<()> {
        let dialect = evidence.plan.dialect;
        let operators = self.flat(layout::OPERATORS, FILE_BYTES_MAX, |file, bytes| {
            Ok((number(file)?, Operator::decode(bytes, dialect)?))
        })?;
        let mut budget = self.open(layout::BUDGET)?;
        let files = budget.as_ref().map_or(0, |(_, names)| names.len());
        let number_max = (files + operators.len() + SEGMENT_GAP_MAX) as u32;
        let mut segments = BTreeMap::<u32, SegmentFiles>::new();
        for Stored { file, record: (number, record) } in operators {
            if number <= number_max {
                segments.entry(number).or_default().operator = Some(Stored { file, record });
            } else {
                self.reject(file, Reject::Name)?;
            }
        }
        if let Some((folder, names)) = &mut budget {
            evidence.anchor =
                self.one(folder, names, layout::file_name(layout::ANCHOR), budget::decode)?;
            let suffixes = [".admission.json", ".jsonl", ".sealed.json"];
            let numbers = names
                .iter()
                .filter_map(|name| suffixes.iter().find_map(|end| layout::numbered(name, end)));
            for number in numbers.filter(|number| *number <= number_max) {
                segments.entry(number).or_default();
            }
            for (number, segment) in &mut segments {
                let [admission, ledger, seal] =
                    suffixes.map(|suffix| format!("{number:06}{suffix}"));
                segment.admission = self.one(folder, names, &admission, budget::decode)?;
                segment.seal = self.one(folder, names, &seal, budget::decode)?;
                let bytes_max = if dialect == Dialect::Native { u64::MAX } else { FILE_BYTES_MAX };
                if claim(names, &ledger).is_some()
                    && let Some(file) = folder.open(&ledger, bytes_max)?
                {
                    let maximum =
                        segment.admission.as_ref().map(|admission| admission.maximum_usd.clone());
                    let path = folder.path(&ledger);
                    segment.ledger =
                        Some(ledger::read(path, file, maximum, self.digests, &mut self.set_aside)?);
                }
            }
            self.unexpected(folder, names)?;
        }
        let last = segments.last_key_value().map_or(0, |(number, _)| *number);
        evidence.segments =
            (1..=last).map(|number| segments.remove(&number).unwrap_or_default()).collect();
        Ok(())
    }

    fn recoveries(&mut self, native: bool) -> Result<BTreeMap<RecoveryId, RecoveryFiles>> {
        let mut folders = Vec::new();
        for id in RecoveryId::REFERENCE.into_iter().filter(|_| !native) {
            folders.extend(self.open(&id.folder())?.map(|(folder, names)| (id, folder, names)));
        }
        if claim(&mut self.top.folders, layout::RECOVERIES).is_some() {
            let parent = self.root.folder(layout::RECOVERIES)?;
            let listing = parent.list(&mut self.set_aside)?;
            self.unexpected(&parent, &listing.files)?;
            for name in listing.folders {
                let Some(number) = layout::numbered(&name, "") else {
                    self.unusable(
                        &codes::FILE_UNEXPECTED,
                        &parent.path(&name),
                        "it is not a numbered recovery",
                    );
                    continue;
                };
                let folder = parent.folder(&name)?;
                let names = self.files(&folder)?;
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
                manifest: self.records(&folder, manifest.as_slice(), list_bytes_max, decode)?.pop(),
                transition: self
                    .one(&folder, &mut names, layout::TRANSITION, |bytes| json::decode(bytes))?,
                owner: self.one(&folder, &mut names, layout::OWNER, supplied)?,
                assessment: self.one(&folder, &mut names, layout::ASSESSMENT, supplied)?,
                rest: (self.records(&folder, &names, list_bytes_max, |_, _| Ok(()))?.into_iter())
                    .map(|stored| stored.file)
                    .collect(),
            };
            recoveries.insert(id, files);
        }
        Ok(recoveries)
    }

    /// Hashes what the format does not know, so that an attestation covers it too.
    fn foreign(&mut self, folder: &Folder, listing: Listing, depth: usize) -> Result<()> {
        let names = listing
            .files
            .iter()
            .map(AsRef::as_ref)
            .chain(listing.folders.iter().map(String::as_str));
        for name in names.filter(|_| depth == 0) {
            let unread =
                name.starts_with('.') && listing.folders.iter().any(|folder| folder == name);
            let message = if unread {
                "it is some tool's folder, and was not looked into"
            } else {
                "it is no part of a store"
            };
            self.set_aside.findings.push(codes::FILE_FOREIGN.at(name, message));
        }
        for name in &listing.files {
            if let Some((file, _)) = folder.open(name, u64::MAX)? {
                self.set_aside.files.push(folder::hash_file(
                    folder.path(name),
                    file,
                    self.digests,
                )?);
            }
        }
        // A dot folder is some tool's, such as Git's, and changes on its own.
        for name in listing.folders.iter().filter(|name| !name.starts_with('.')) {
            anyhow::ensure!(
                depth < FOREIGN_DEPTH_MAX,
                "{} is more than 32 folders deep",
                folder.path(name)
            );
            let inner = folder.folder(name)?;
            let listing = inner.list(&mut self.set_aside)?;
            self.foreign(&inner, listing, depth + 1)?;
        }
        Ok(())
    }
}
