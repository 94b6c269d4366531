//! Where each record lives in a store. Paths are relative and use `/`.

use super::slot::SlotKey;
use crate::base::Digest;

/// The limit for a file, unless its kind has one of its own.
pub const FILE_BYTES_MAX: u64 = 16 << 20;

pub const PLAN: &str = "plan.json";
pub const PARENT_IMPORT: &str = "parent-import.json";
pub const DEADLINE: &str = "deadline.json";
pub const ANCHOR: &str = "budget/anchor.json";

pub const EVENTS: &str = "events";
pub const RESULTS: &str = "results";
pub const BANKS: &str = "banks";
pub const BUDGET: &str = "budget";
pub const TERMINALS: &str = "provider-terminals";
pub const REPORTS: &str = "segments";
pub const UNSEALED: &str = "unsealed-segments";
pub const CLEANUP_FAILURES: &str = "cleanup-failures";
pub const OPERATORS: &str = "operator-segments";
pub const FAILURES: &str = "failures";
pub const RAISES: &str = "allowance-raises";
pub const RECOVERIES: &str = "recoveries";
pub const SETTLEMENTS: &str = "settlements";
pub const REPLIES: &str = "replies";
pub const HANDOVERS: &str = "handovers";
pub const HOSTS: &str = "hosts";
pub const NOTES: &str = "notes";
pub const BATCHES: &str = "batches";

/// Notes for `status`, which are no evidence.
pub const STATUS: &str = ".status";
/// In the order in which writers take them.
pub const LOCKS: [&str; 3] = [".lock", "budget/.lock", ".collector-lock"];
/// attestor stages files in the root, because a stray file in a folder stops the reference collector.
pub const STAGING_PREFIX: &str = ".attestor-";
pub const FOREIGN_STAGING_PREFIX: &str = ".pending-";

pub const MANIFEST: &str = "manifest.json";
pub const OWNER: &str = "owner.json";
pub const ASSESSMENT: &str = "assessment.json";
pub const TRANSITION: &str = "transition.json";
pub const RECONCILED: &str = "reconciled-segment.json";
pub const RECEIPT: &str = "receipt.json";
pub const SOURCES: [&str; 2] = ["original-source.py", "repaired-source.py"];

pub fn event(index: u32) -> String {
    format!("{EVENTS}/{index:06}.json")
}

pub fn ledger(segment: u32) -> String {
    format!("{BUDGET}/{segment:06}.jsonl")
}

pub fn admission(segment: u32) -> String {
    format!("{BUDGET}/{segment:06}.admission.json")
}

pub fn seal(segment: u32) -> String {
    format!("{BUDGET}/{segment:06}.sealed.json")
}

pub fn operator(segment: u32) -> String {
    format!("{OPERATORS}/{segment:06}.json")
}

pub fn raise(number: u32) -> String {
    format!("{RAISES}/{number:06}.json")
}

pub fn settlement(number: u32) -> String {
    format!("{SETTLEMENTS}/{number:06}.json")
}

pub fn replies(segment: u32) -> String {
    format!("{REPLIES}/{segment:06}.zst")
}

pub fn handovers(segment: u32) -> String {
    format!("{HANDOVERS}/{segment:06}.jsonl")
}

pub fn hosts(segment: u32) -> String {
    format!("{HOSTS}/{segment:06}.jsonl")
}

pub fn notes(segment: u32) -> String {
    format!("{NOTES}/{segment:06}.jsonl")
}

pub fn batches(segment: u32) -> String {
    format!("{BATCHES}/{segment:06}.jsonl")
}

pub fn status(segment: u32) -> String {
    format!("{STATUS}/{segment:06}.json")
}

pub fn terminal(segment: u32, call: u32) -> String {
    format!("{TERMINALS}/{segment:06}-{call:06}.json")
}

pub fn row(key: SlotKey, row: Digest) -> String {
    format!("{RESULTS}/{}-{row}.json", key.digest())
}

/// The path of a file that is named after its own digest.
pub fn addressed(folder: &str, file: Digest) -> String {
    format!("{folder}/{file}.json")
}

/// Reads `NNNNNN` followed by `suffix`.
pub fn numbered(name: &str, suffix: &str) -> Option<u32> {
    let digits = name.strip_suffix(suffix)?;
    let padded = digits.len() == 6 || (digits.len() == 7 && !digits.starts_with('0'));
    let plain = padded && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|number| plain && *number > 0)
}

/// The segment whose ledger is at `path`.
pub fn segment_of(path: &str) -> Option<u32> {
    numbered(path.strip_prefix(BUDGET)?.strip_prefix('/')?, ".jsonl")
}

/// The slot's and the file's digests in a row's name.
pub fn row_name(name: &str) -> Option<(Digest, Digest)> {
    let (slot, file) = name.strip_suffix(".json")?.split_once('-')?;
    Digest::stored(slot).ok().zip(Digest::stored(file).ok())
}

pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// What file managers leave in folders that they have shown.
pub fn is_litter(name: &str) -> bool {
    let known = [".DS_Store", "Thumbs.db", "desktop.ini", ".directory", ".localized", "Icon\r"];
    name.starts_with("._")
        || name.ends_with(":Zone.Identifier")
        || known.iter().any(|litter| name.eq_ignore_ascii_case(litter))
}

/// Which recovery, in the order in which a store can have them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecoveryId {
    Bounded,
    Repair,
    Collector,
    General(u32),
}

impl RecoveryId {
    pub const REFERENCE: [Self; 3] = [Self::Bounded, Self::Repair, Self::Collector];

    pub fn is_general(self) -> bool {
        matches!(self, Self::General(_))
    }

    pub fn folder(self) -> String {
        match self {
            Self::Bounded => "recovery".into(),
            Self::Repair => "formation-repair".into(),
            Self::Collector => "collector-recovery".into(),
            Self::General(number) => format!("{RECOVERIES}/{number:06}"),
        }
    }

    pub fn path(self, name: &str) -> String {
        format!("{}/{name}", self.folder())
    }

    pub fn derived_report(self, segment: u32) -> String {
        match self {
            Self::General(_) => self.path(&format!("segment-{segment:06}.json")),
            _ => self.path(RECONCILED),
        }
    }
}

/// Which of a scenario's banks. A later generation takes the place of an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Generation {
    #[default]
    First,
    Replacement,
    FinalReplacement,
    DeadlineRepair,
    TerminalRepair,
    /// Opened by the permit event with this index.
    Permit(u32),
}

const GENERATIONS: [(Generation, &str); 5] = [
    (Generation::First, ".json"),
    (Generation::Replacement, ".replacement.json"),
    (Generation::FinalReplacement, ".final-replacement.json"),
    (Generation::DeadlineRepair, ".deadline-repair.json"),
    (Generation::TerminalRepair, ".terminal-repair.json"),
];
const PENDING: &str = ".pending.jsonl";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BankName {
    pub scenario: Digest,
    pub generation: Generation,
}

impl BankName {
    /// Also says whether the name is the pending file's.
    pub fn parse(name: &str) -> Option<(Self, bool)> {
        let finished = name.strip_suffix(PENDING);
        let (scenario, suffix) = finished.unwrap_or(name).split_at_checked(64)?;
        let generation = match GENERATIONS.iter().find(|(_, known)| *known == suffix) {
            Some((generation, _)) => *generation,
            None => Generation::Permit(numbered(suffix.strip_prefix(".permit-")?, ".json")?),
        };
        Some((Self { scenario: Digest::stored(scenario).ok()?, generation }, finished.is_some()))
    }

    pub fn path(self) -> String {
        let Self { scenario, generation } = self;
        if let Generation::Permit(event) = generation {
            return format!("{BANKS}/{scenario}.permit-{event:06}.json");
        }
        let suffix = GENERATIONS.iter().find(|(known, _)| *known == generation);
        format!("{BANKS}/{scenario}{}", suffix.map_or("", |(_, suffix)| suffix))
    }

    pub fn pending_path(self) -> String {
        self.path() + PENDING
    }
}
