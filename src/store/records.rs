//! Records as they were read, each with the file that it came from. Nothing is judged yet.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::base::{Digest, Finding};
use crate::format::reference::Transition;
use crate::format::{Admission, Anchor, Bank, BankName, Manifest, Operator, RecoveryId, Seal};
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

/// A segment's kept replies, as they compare with its ledger.
#[derive(Clone)]
pub struct ReplyFile {
    pub segment: u32,
    /// The first call whose reply is not the one that its settlement names.
    pub changed_call: Option<u32>,
}

/// A file to which a segment adds a line before it acts.
#[derive(Clone)]
pub struct SegmentLog<T> {
    pub segment: u32,
    pub lines: Vec<T>,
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
            (None, Some(pending)) => {
                BankState::Pending { started_event: pending.record.started_event }
            }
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
    pub rest: Vec<Stored<()>>,
}

impl RecoveryFiles {
    /// The protocol that the next segment is to run under.
    pub fn successor(&self) -> Option<Digest> {
        match &self.manifest.as_ref()?.record {
            Manifest::General(manifest) => manifest.successor_protocol_sha256,
            _ => Some(self.transition.as_ref()?.record.successor_protocol_sha256),
        }
    }
}

#[derive(Clone, Default)]
pub struct Budget {
    pub anchor: Option<Stored<Anchor>>,
    /// Segment 1 comes first.
    pub segments: Vec<SegmentFiles>,
}

pub type BanksByName = HashMap<BankName, BankFiles>;
pub type RecoveryFolders = BTreeMap<RecoveryId, RecoveryFiles>;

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

/// Something that holds records, so that its files can be listed and the newer ones forgotten.
pub trait HoldsFiles {
    fn files(&self) -> impl Iterator<Item = &File>;
    /// Drops each record whose file did not exist at some earlier time.
    fn keep(&mut self, existed: &dyn Fn(&str) -> bool);
}

impl<T> HoldsFiles for Vec<Stored<T>> {
    fn files(&self) -> impl Iterator<Item = &File> {
        self.iter().map(|stored| &stored.file)
    }

    fn keep(&mut self, existed: &dyn Fn(&str) -> bool) {
        self.retain(|stored| existed(stored.path()));
    }
}

impl<T> HoldsFiles for Option<Stored<T>> {
    fn files(&self) -> impl Iterator<Item = &File> {
        self.iter().map(|stored| &stored.file)
    }

    fn keep(&mut self, existed: &dyn Fn(&str) -> bool) {
        self.take_if(|stored| !existed(stored.path()));
    }
}

impl HoldsFiles for BanksByName {
    fn files(&self) -> impl Iterator<Item = &File> {
        self.values().flat_map(BankFiles::iter).map(|bank| &bank.file)
    }

    fn keep(&mut self, existed: &dyn Fn(&str) -> bool) {
        self.retain(|_, files| {
            files.finished.take_if(|bank| !existed(bank.path()));
            files.pending.take_if(|bank| !existed(bank.path()));
            files.state() != BankState::Absent
        });
    }
}

/// Implements [`HoldsFiles`] for a struct whose listed fields all do.
macro_rules! holds_files {
    ($name:ident { $($field:ident),* }) => {
        impl HoldsFiles for $name {
            fn files(&self) -> impl Iterator<Item = &File> {
                std::iter::empty()$(.chain(self.$field.files()))*
            }

            fn keep(&mut self, existed: &dyn Fn(&str) -> bool) {
                $(self.$field.keep(existed);)*
            }
        }
    };
}
pub(super) use holds_files;

holds_files!(SegmentFiles { admission, ledger, seal, operator });
holds_files!(RecoveryFiles { manifest, transition, owner, assessment, rest });
holds_files!(Budget { anchor, segments });

impl HoldsFiles for Vec<SegmentFiles> {
    fn files(&self) -> impl Iterator<Item = &File> {
        self.iter().flat_map(SegmentFiles::files)
    }

    fn keep(&mut self, existed: &dyn Fn(&str) -> bool) {
        self.iter_mut().for_each(|segment| segment.keep(existed));
        self.retain(|segment| segment.admission.is_some());
    }
}

impl HoldsFiles for RecoveryFolders {
    fn files(&self) -> impl Iterator<Item = &File> {
        self.values().flat_map(RecoveryFiles::files)
    }

    fn keep(&mut self, existed: &dyn Fn(&str) -> bool) {
        self.values_mut().for_each(|recovery| recovery.keep(existed));
        self.retain(|_, recovery| recovery.manifest.is_some());
    }
}

impl HoldsFiles for SetAside {
    fn files(&self) -> impl Iterator<Item = &File> {
        self.files.iter()
    }

    fn keep(&mut self, existed: &dyn Fn(&str) -> bool) {
        self.files.retain(|file| existed(&file.path));
    }
}
