//! [`Evidence`]: a whole store as it was read, and the one table of the kinds of record in it.
//!
//! To add a kind, give it a line in the table and a function of the same name in `read.rs`.
//! Loading, attesting, looking back and the lists in recoveries all follow from the table. Give the
//! line a `made in`, or else a case in `sources/store/added_since.rs`: without either, a new file
//! of that kind is reported as unexplained after an attestation.

use anyhow::Result;

use super::loader::Loader;
use super::read;
use super::records::{
    BankFiles, BanksByName, Budget, File, HoldsFiles, Ledger, Parents, RecoveryFolders, ReplyFile,
    SegmentFiles, SegmentLog, SetAside, Stored, holds_files,
};
use crate::base::{Digest, Money, Time};
use crate::format::layout::{HANDOVERS, REPLIES, SETTLEMENTS, *};
use crate::format::reference::{Approval, Deadline, ParentImport};
use crate::format::{
    BatchRecord, CallId, CleanupFailure, Dialect, Event, HoldSettlement, Irregularity, Manifest,
    Plan, Raise, ReachedHost, Row, RunNote, SegmentReport, Terminal, layout,
};
use crate::rules::{BankState, SettledHolds};

/// Each line is `field: Type, DIALECTS, in [places], listed from KIND`. A recovery of that kind, or
/// of a later one, lists the files. `, made in FIELD` names the field that dates a record by its
/// segment, and `, read with FIELD` gives the reader an earlier line's records.
macro_rules! record_table {
    ($($(#[$doc:meta])* $field:ident: $type:ty, $dialects:ident, in $places:expr,
        listed from $first:expr $(, made in $segment:ident)? $(, read with $earlier:ident)?;)*) => {
        #[derive(Clone, Default)]
        pub struct Evidence {
            pub plan: Plan,
            $($(#[$doc])* pub $field: $type,)*
            /// `None` without `--parents`.
            pub parents: Option<Parents>,
            pub set_aside: SetAside,
            /// A writer held the store while it was read.
            pub running: bool,
        }

        holds_files!(Evidence { set_aside $(, $field)* });

        impl Evidence {
            pub(super) fn read(plan: Plan, loader: &mut Loader) -> Result<Self> {
                let mut evidence = Self { plan, ..Self::default() };
                $(if $dialects.contains(&loader.dialect) {
                    evidence.$field = read::$field(loader $(, &evidence.$earlier)?)?;
                })*
                Ok(evidence)
            }

            /// The records that say which segment they belong to, with its number.
            pub fn dated_files(&self) -> impl Iterator<Item = (u32, &File)> {
                std::iter::empty()$($(.chain(self.$field.iter().map(|it| (it.record.$segment, &it.file))))?)*
            }
        }

        /// The first kind of recovery that lists this file or folder of the store's root.
        pub fn listed_from(place: &str) -> Option<RecoveryId> {
            $(if $places.contains(&place) {
                return Some($first);
            })*
            None
        }
    };
}

const BOTH: &[Dialect] = &[Dialect::Native, Dialect::Reference];
const NATIVE: &[Dialect] = &[Dialect::Native];
const REFERENCE: &[Dialect] = &[Dialect::Reference];
const BOUNDED: RecoveryId = RecoveryId::Bounded;
const COLLECTOR: RecoveryId = RecoveryId::Collector;
const GENERAL: RecoveryId = RecoveryId::General(0);

// In the order of reading, which is the reverse of the order in which a live writer fills the
// folders. So a record is never seen before the one that it relies on has been written.
record_table! {
    reports: Vec<Stored<SegmentReport>>, BOTH, in [REPORTS], listed from BOUNDED;
    /// The plan that each record names.
    unsealed: Vec<Stored<Digest>>, BOTH, in [UNSEALED], listed from COLLECTOR;
    recoveries: RecoveryFolders, BOTH, in [RECOVERIES], listed from GENERAL;
    /// By index. The index in the file equals the number in its name.
    events: Vec<Stored<Event>>, BOTH, in [EVENTS], listed from BOUNDED;
    /// Each hashes to its name.
    rows: Vec<Stored<Row>>, BOTH, in [RESULTS], listed from BOUNDED;
    banks: BanksByName, BOTH, in [BANKS], listed from BOUNDED;
    /// By segment and call.
    terminals: Vec<Stored<Terminal>>, BOTH, in [TERMINALS], listed from COLLECTOR, made in segment;
    cleanup_failures: Vec<Stored<CleanupFailure>>, BOTH, in [CLEANUP_FAILURES], listed from COLLECTOR;
    budget: Budget, BOTH, in [BUDGET, OPERATORS], listed from BOUNDED;
    replies: Vec<Stored<ReplyFile>>, NATIVE, in [REPLIES], listed from GENERAL, made in segment, read with budget;
    hosts: Vec<Stored<SegmentLog<ReachedHost>>>, NATIVE, in [HOSTS], listed from GENERAL, made in segment;
    handovers: Vec<Stored<SegmentLog<CallId>>>, NATIVE, in [HANDOVERS], listed from GENERAL, made in segment;
    notes: Vec<Stored<SegmentLog<RunNote>>>, NATIVE, in [NOTES], listed from GENERAL, made in segment;
    batches: Vec<Stored<SegmentLog<BatchRecord>>>, NATIVE, in [BATCHES], listed from GENERAL, made in segment;
    raises: Vec<Stored<Raise>>, NATIVE, in [RAISES], listed from GENERAL, made in first_segment;
    /// In order.
    settlements: Vec<Stored<HoldSettlement>>, BOTH, in [SETTLEMENTS], listed from GENERAL, made in first_segment;
    /// Approvals, and the diagnostics that they cite.
    failures: Vec<Stored<Option<Approval>>>, REFERENCE, in [FAILURES], listed from BOUNDED;
    parent_import: Option<Stored<ParentImport>>, REFERENCE, in [PARENT_IMPORT], listed from BOUNDED;
    deadline: Option<Stored<Deadline>>, REFERENCE, in [DEADLINE], listed from BOUNDED;
}

impl Evidence {
    pub fn event(&self, index: u32) -> Option<&Stored<Event>> {
        let direct = self
            .events
            .get((index as usize).checked_sub(1)?)
            .filter(|event| event.record.index == index);
        let searched = || self.events.binary_search_by_key(&index, |event| event.record.index).ok();
        direct.or_else(|| Some(&self.events[searched()?]))
    }

    /// The number of the last event.
    pub fn history_events(&self) -> u32 {
        self.events.last().map_or(0, |event| event.record.index)
    }

    /// The digest that event `events + 1` must name.
    pub fn history_head(&self, events: u32) -> Option<Digest> {
        if events == 0 { Some(self.plan.sha256) } else { self.event(events).map(Stored::sha256) }
    }

    pub fn segment(&self, number: u32) -> Option<&SegmentFiles> {
        self.budget.segments.get((number as usize).checked_sub(1)?)
    }

    pub fn ledger(&self, segment: u32) -> Option<&Stored<Ledger>> {
        self.segment(segment)?.ledger.as_ref()
    }

    /// A segment's ledger by its path, or a parent's by its name, if it was read.
    pub fn ledger_named(&self, name: &str) -> Option<&Stored<Ledger>> {
        let mut parents = self.parents.iter().flat_map(|parents| parents.ledgers.iter().flatten());
        layout::segment_of(name)
            .and_then(|number| self.ledger(number))
            .or_else(|| parents.find(|it| it.path() == name))
    }

    /// What the settlements made before a segment come to.
    pub fn holds_before(&self, segment: u32) -> SettledHolds {
        let made = self.settlements.iter().take_while(|it| it.record.first_segment <= segment);
        SettledHolds::after(made.map(|it| &it.record))
    }

    /// The kept replies that a segment served, in order.
    pub fn replayed_by(&self, segment: u32) -> &[CallId] {
        lines_of(&self.handovers, segment)
    }

    pub fn reached_by(&self, segment: u32) -> &[ReachedHost] {
        lines_of(&self.hosts, segment)
    }

    pub fn noted_by(&self, segment: u32) -> &[RunNote] {
        lines_of(&self.notes, segment)
    }

    pub fn batch_records_of(&self, segment: u32) -> &[BatchRecord] {
        lines_of(&self.batches, segment)
    }

    /// The files of replies, handovers, hosts, notes and batches, each with the segment that appends to it.
    pub fn side_files(&self) -> impl Iterator<Item = (u32, &str)> {
        (self.replies.iter().map(|it| (it.record.segment, it.path())))
            .chain(self.handovers.iter().map(|it| (it.record.segment, it.path())))
            .chain(self.hosts.iter().map(|it| (it.record.segment, it.path())))
            .chain(self.notes.iter().map(|it| (it.record.segment, it.path())))
            .chain(self.batches.iter().map(|it| (it.record.segment, it.path())))
    }

    pub fn last_segment(&self) -> u32 {
        self.budget.segments.len() as u32
    }

    pub fn terminal(&self, segment: u32, call: u32) -> Option<&Stored<Terminal>> {
        let found = self
            .terminals
            .binary_search_by_key(&(segment, call), |it| (it.record.segment, it.record.index));
        Some(&self.terminals[found.ok()?])
    }

    pub fn bank_state(&self, name: BankName) -> BankState {
        self.banks.get(&name).map_or(BankState::Absent, BankFiles::state)
    }

    /// With the owner's raises.
    pub fn allowance(&self) -> &Money {
        self.raises.last().map_or(&self.plan.allowance, |raise| &raise.record.allowance_usd)
    }

    pub fn expires_at(&self) -> Option<Time> {
        self.plan.expires_at.or(self.deadline.as_ref().map(|deadline| deadline.record.expires_at))
    }

    /// As a recovery's manifest claims. The recovery checks derive each such claim afresh.
    pub fn is_acknowledged(&self, kind: Irregularity, path: &str) -> bool {
        let mut all = self.manifests().flat_map(|(_, manifest)| manifest.record.acknowledged());
        all.any(|entry| entry.kind == kind && entry.path == path)
    }

    pub fn manifests(&self) -> impl Iterator<Item = (RecoveryId, &Stored<Manifest>)> {
        self.recoveries.iter().filter_map(|(id, files)| Some((*id, files.manifest.as_ref()?)))
    }
}

fn lines_of<T>(logs: &[Stored<SegmentLog<T>>], segment: u32) -> &[T] {
    let found = logs.binary_search_by_key(&segment, |log| log.record.segment);
    found.map_or(&[], |position| &logs[position].record.lines)
}
