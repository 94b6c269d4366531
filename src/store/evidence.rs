//! A store as it was read: every file's digest, and the decoded records. Nothing is judged yet.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use foldhash::HashMap;

use crate::base::{Digest, Finding};
use crate::format::{
    Admission, Anchor, Approval, Bank, BankName, CleanupFailure, Deadline, Event, Manifest,
    Operator, ParentImport, Plan, Raise, RecoveryId, Row, Seal, SegmentReport, Terminal,
    Transition,
};
use crate::rules::{Account, BankState};

#[derive(Clone)]
pub struct File {
    pub path: Box<str>,
    pub sha256: Digest,
    pub blake3: Option<Box<Digest>>,
}

/// A record and the file that it came from.
#[derive(Clone)]
pub struct Stored<T> {
    pub file: File,
    pub record: T,
}

impl<T> Stored<T> {
    pub fn path(&self) -> &str {
        &self.file.path
    }

    pub fn sha256(&self) -> Digest {
        self.file.sha256
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.record
    }
}

#[derive(Clone)]
pub struct Ledger {
    pub account: Account,
    /// Every whole line could be read, and kept the rules.
    pub lawful: bool,
    /// The length of a last line that was cut short.
    pub torn_bytes: Option<usize>,
}

#[derive(Clone, Default)]
pub struct SegmentFiles {
    pub admission: Option<Stored<Admission>>,
    pub ledger: Option<Stored<Ledger>>,
    pub seal: Option<Stored<Seal>>,
    pub operator: Option<Stored<Operator>>,
}

/// The files at one bank path.
#[derive(Clone, Default)]
pub struct BankFiles {
    pub finished: Option<Box<Stored<Bank>>>,
    pub pending: Option<Box<Stored<Bank>>>,
    /// A finished bank that was cut short while its pending file still stood.
    pub torn: bool,
}

impl BankFiles {
    pub fn state(&self) -> BankState {
        match (&self.finished, &self.pending) {
            (Some(_), _) => BankState::Finished,
            (None, Some(pending)) => BankState::Pending { started_event: pending.started_event },
            (None, None) => BankState::Absent,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stored<Bank>> {
        self.finished.iter().chain(&self.pending).map(Box::as_ref)
    }
}

#[derive(Clone, Default)]
pub struct RecoveryFiles {
    pub manifest: Option<Stored<Manifest>>,
    pub transition: Option<Stored<Transition>>,
    pub owner: Option<Stored<Vec<u8>>>,
    pub assessment: Option<Stored<Vec<u8>>>,
    /// Derived reports and source files, which are checked by digest alone.
    pub rest: Vec<File>,
}

impl RecoveryFiles {
    pub fn files(&self) -> impl Iterator<Item = &File> {
        let supplied = files(self.owner.iter().chain(&self.assessment));
        files(&self.manifest).chain(files(&self.transition)).chain(supplied).chain(&self.rest)
    }
}

/// What was found under `--parents`.
#[derive(Clone, Default)]
pub struct Parents {
    /// In the anchor's order, and under its names.
    pub ledgers: Vec<Option<Stored<Ledger>>>,
    pub banks: HashMap<Digest, Stored<Bank>>,
    /// The other files, which may explain why one that was sought is not there.
    pub rest: Vec<Stored<Option<Resaved>>>,
}

impl Parents {
    /// A file that has the name of one that was sought, but not its digest.
    pub fn namesake(&self, name: &str) -> Option<&Stored<Option<Resaved>>> {
        self.rest.iter().find(|file| camino::Utf8Path::new(file.path()).ends_with(name))
    }
}

/// A mark that an editor or a transfer leaves on a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resaved {
    CrLf,
    ByteOrderMark,
}

impl Resaved {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if bytes.starts_with("\u{feff}".as_bytes()) {
            Some(Self::ByteOrderMark)
        } else {
            bytes.ends_with(b"\r\n").then_some(Self::CrLf)
        }
    }

    pub fn mark(self) -> &'static str {
        match self {
            Self::CrLf => "CRLF line endings",
            Self::ByteOrderMark => "a byte-order mark",
        }
    }
}

/// What the loader could not take as a record.
#[derive(Clone, Default)]
pub struct SetAside {
    pub findings: Vec<Finding>,
    /// Files that were hashed but not decoded.
    pub files: Vec<File>,
    /// Paths that exist but are of no use. Each has its finding, so no check calls it missing.
    pub unusable: BTreeSet<String>,
    pub resaved: BTreeMap<String, Resaved>,
    /// Litter and temporaries. They are no evidence, but they can stop the reference collector.
    pub strays: Vec<String>,
}

#[derive(Clone)]
pub struct Evidence {
    pub plan: Plan,
    /// By index. The index in the file equals the number in its name.
    pub events: Vec<Stored<Event>>,
    /// Each hashes to its name.
    pub rows: Vec<Stored<Row>>,
    pub banks: HashMap<BankName, BankFiles>,
    /// By segment and call.
    pub terminals: Vec<Stored<Terminal>>,
    pub reports: Vec<Stored<SegmentReport>>,
    /// Each record's plan.
    pub unsealed: Vec<Stored<Digest>>,
    pub cleanup_failures: Vec<Stored<CleanupFailure>>,
    /// Approvals, and the diagnostics that they cite.
    pub failures: Vec<Stored<Option<Approval>>>,
    pub parent_import: Option<Stored<ParentImport>>,
    pub deadline: Option<Stored<Deadline>>,
    pub anchor: Option<Stored<Anchor>>,
    pub raises: Vec<Stored<Raise>>,
    /// Segment 1 comes first.
    pub segments: Vec<SegmentFiles>,
    pub recoveries: BTreeMap<RecoveryId, RecoveryFiles>,
    /// `None` without `--parents`.
    pub parents: Option<Parents>,
    pub set_aside: SetAside,
    /// A writer held the store while it was read.
    pub running: bool,
}

fn files<'a, T: 'a>(
    records: impl IntoIterator<Item = &'a Stored<T>>,
) -> impl Iterator<Item = &'a File> {
    records.into_iter().map(|stored| &stored.file)
}

impl Evidence {
    pub fn of(plan: Plan) -> Self {
        Self {
            plan,
            events: Vec::new(),
            rows: Vec::new(),
            banks: HashMap::default(),
            terminals: Vec::new(),
            reports: Vec::new(),
            unsealed: Vec::new(),
            cleanup_failures: Vec::new(),
            failures: Vec::new(),
            parent_import: None,
            deadline: None,
            anchor: None,
            raises: Vec::new(),
            segments: Vec::new(),
            recoveries: BTreeMap::new(),
            parents: None,
            set_aside: SetAside::default(),
            running: false,
        }
    }

    /// Every file in the store that was hashed, in no particular order.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        let segments = self.segments.iter().flat_map(|segment| {
            let budget =
                files(&segment.admission).chain(files(&segment.ledger)).chain(files(&segment.seal));
            budget.chain(files(&segment.operator))
        });
        (self.set_aside.files.iter())
            .chain(files(&self.events))
            .chain(files(&self.rows))
            .chain(files(self.banks.values().flat_map(BankFiles::iter)))
            .chain(files(&self.terminals))
            .chain(files(&self.reports))
            .chain(files(&self.unsealed))
            .chain(files(&self.cleanup_failures))
            .chain(files(&self.failures))
            .chain(files(&self.parent_import))
            .chain(files(&self.deadline))
            .chain(files(&self.anchor))
            .chain(files(&self.raises))
            .chain(segments)
            .chain(self.recoveries.values().flat_map(RecoveryFiles::files))
    }

    /// The store as it was when it had only the files that `existed`.
    pub fn restricted(&self, existed: &dyn Fn(&str) -> bool) -> Self {
        let mut then = self.clone();
        macro_rules! keep {
            (each: $($list:expr),*) => { $($list.retain(|it| existed(it.path()));)* };
            ($($option:expr),*) => {{ $($option.take_if(|it| !existed(it.path()));)* }};
        }
        keep!(each: then.events, then.rows, then.terminals, then.reports, then.unsealed);
        keep!(each: then.cleanup_failures, then.failures, then.raises);
        keep!(then.parent_import, then.deadline, then.anchor);
        then.set_aside.files.retain(|file| existed(&file.path));
        then.banks.retain(|_, files| {
            keep!(files.finished, files.pending);
            files.state() != BankState::Absent
        });
        then.segments.retain_mut(|files| {
            keep!(files.admission, files.ledger, files.seal, files.operator);
            files.admission.is_some()
        });
        then.recoveries.retain(|_, files| {
            keep!(files.manifest, files.transition, files.owner, files.assessment);
            files.rest.retain(|file| existed(&file.path));
            files.manifest.is_some()
        });
        then
    }

    pub fn event(&self, index: u32) -> Option<&Stored<Event>> {
        let direct =
            self.events.get((index as usize).checked_sub(1)?).filter(|event| event.index == index);
        let searched = || self.events.binary_search_by_key(&index, |event| event.index).ok();
        direct.or_else(|| Some(&self.events[searched()?]))
    }

    /// The number of the last event.
    pub fn history_events(&self) -> u32 {
        self.events.last().map_or(0, |event| event.index)
    }

    /// The digest that event `events + 1` must name.
    pub fn history_head(&self, events: u32) -> Option<Digest> {
        if events == 0 { Some(self.plan.sha256) } else { self.event(events).map(Stored::sha256) }
    }

    pub fn segment(&self, number: u32) -> Option<&SegmentFiles> {
        self.segments.get((number as usize).checked_sub(1)?)
    }

    pub fn ledger(&self, segment: u32) -> Option<&Stored<Ledger>> {
        self.segment(segment)?.ledger.as_ref()
    }

    pub fn last_segment(&self) -> u32 {
        self.segments.len() as u32
    }

    pub fn terminal(&self, segment: u32, call: u32) -> Option<&Stored<Terminal>> {
        let found =
            self.terminals.binary_search_by_key(&(segment, call), |it| (it.segment, it.index));
        Some(&self.terminals[found.ok()?])
    }

    pub fn bank_state(&self, name: BankName) -> BankState {
        self.banks.get(&name).map_or(BankState::Absent, BankFiles::state)
    }

    pub fn manifests(&self) -> impl Iterator<Item = (RecoveryId, &Stored<Manifest>)> {
        self.recoveries.iter().filter_map(|(id, files)| Some((*id, files.manifest.as_ref()?)))
    }
}
