//! Checks recoveries. A manifest's word is never taken: each is derived afresh from the evidence
//! of its [`Moment`], by the same functions with which `recover` plans a new one.
//!
//! This file does what all four kinds share. Each kind's own file knows its version.

mod binding;
pub mod collector;
pub mod earlier;
pub mod general;

pub use self::binding::{artifacts_now, inventories};
use super::attempts::Attempt;
use super::findings::Findings;
use super::segments::Segment;
use super::{Audit, Moment};
use crate::base::{Digest, codes, json};
use crate::format::reference::{Transition, TransitionVersion};
use crate::format::{
    Action, Change, DerivedAttempt, DerivedReport, DerivedState, DerivedVersion, Manifest, Receipt,
    RecoveryId, layout,
};
use crate::store::{HoldsFiles, RecoveryFiles, Stored};

pub struct Recovery<'e> {
    pub id: RecoveryId,
    pub moment: Moment,
    pub manifest: &'e Stored<Manifest>,
    pub files: &'e RecoveryFiles,
    /// What an interrupted recovery has still to write, in order.
    pub unwritten: Vec<Addition>,
    /// The paths of all that it adds.
    pub adds: Vec<String>,
}

impl Recovery<'_> {
    pub fn successor(&self) -> Option<Digest> {
        match &self.manifest.record {
            Manifest::General(manifest) => manifest.successor_protocol_sha256,
            _ => self
                .files
                .transition
                .as_ref()
                .map(|transition| transition.successor_protocol_sha256),
        }
    }
}

/// One file that a recovery adds.
#[derive(Clone)]
pub struct Addition {
    pub path: String,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Bytes(Vec<u8>),
    /// A file that a person supplied, or a manifest that is already there: only its digest is known.
    Supplied(Digest),
    /// All but the successor is known.
    Transition(Transition),
    /// All but the time and the link is known.
    Event(u32, Change),
    /// All but the digest of the last event is known.
    Receipt(Receipt),
}

impl Addition {
    fn new(path: String, content: Content) -> Self {
        Self { path, content }
    }

    /// The events that follow a cut.
    pub fn events(
        moment: Moment,
        changes: impl IntoIterator<Item = Change>,
    ) -> impl Iterator<Item = Self> {
        let numbered = changes.into_iter().zip(u64::from(moment.events) + 1..);
        numbered.map(|(change, index)| {
            Self::new(layout::event(index as u32), Content::Event(index as u32, change))
        })
    }
}

/// A report in a segment's place, and the attempts that it lists, by their `started` events.
pub struct Derived {
    pub segment: u32,
    pub bytes: Vec<u8>,
    started: Vec<u32>,
}

impl Derived {
    fn of(
        audit: &Audit,
        id: RecoveryId,
        moment: Moment,
        segment: &Segment,
        mut attempts: Vec<&Attempt>,
    ) -> Self {
        attempts.sort_by_key(|attempt| attempt.started);
        let entry = |attempt: &&Attempt| {
            let end = attempt.end.filter(|end| end.event <= moment.events);
            let result_sha256 = audit.row_of(attempt).map(Stored::sha256);
            let state = match end.map(|end| end.action) {
                Some(Action::Completed) => DerivedState::Completed,
                Some(Action::Failed) => DerivedState::Failed,
                Some(Action::Released) => DerivedState::Released,
                None if result_sha256.is_some() => DerivedState::Retained,
                _ => DerivedState::Unresolved,
            };
            let completed = end.filter(|_| state == DerivedState::Completed);
            DerivedAttempt {
                key: audit.plan.slots[attempt.slot],
                state,
                started_event: attempt.started,
                wall_seconds: (),
                completed_event: completed.map(|end| end.event),
                // The event's word, so that a lost row does not also discredit the report.
                result_sha256: completed
                    .and_then(|end| audit.evidence.event(end.event)?.change.result)
                    .or(result_sha256),
            }
        };
        let general = id.is_general();
        let report = DerivedReport {
            version: if general { DerivedVersion::General } else { DerivedVersion::Reference },
            derived_from_durable_events: true,
            plan_sha256: audit.plan.sha256,
            measurement_identity_sha256: audit.plan.identity,
            ledger_file: general.then(|| segment.path()),
            ledger_sha256: segment.sha256(),
            attempts: attempts.iter().map(entry).collect(),
        };
        let started = attempts.iter().map(|attempt| attempt.started).collect();
        Self { segment: segment.number, bytes: json::canonical(&report), started }
    }
}

/// What a kind's checker expects on disk: the files in write order, and the derived reports.
#[derive(Default)]
struct Expected {
    additions: Vec<Addition>,
    derived: Vec<Derived>,
}

impl Audit<'_> {
    /// The reference collector's protocol after the recoveries that `came_before` picks.
    pub fn protocol_before(&self, came_before: impl Fn(&Recovery) -> bool) -> Option<Digest> {
        let latest = self
            .recoveries
            .iter()
            .filter(|it| came_before(it))
            .filter_map(Recovery::successor)
            .next_back();
        latest.or(self.evidence.deadline.as_ref().map(|deadline| deadline.protocol_sha256))
    }

    /// The first four files of a recovery in a reference folder, with any others before the transition.
    pub fn reference_preamble(
        &self,
        id: RecoveryId,
        manifest: &Manifest,
        sha256: Digest,
    ) -> Vec<Addition> {
        let [owner, assessment] = manifest.supplied();
        let mut supplied = vec![
            (layout::MANIFEST, sha256),
            (layout::OWNER, owner),
            (layout::ASSESSMENT, assessment),
        ];
        let (version, predecessor) = match manifest {
            Manifest::Bounded(it) => (TransitionVersion::Bounded, it.predecessor_protocol_sha256),
            Manifest::Repair(it) => {
                supplied.extend(layout::SOURCES.into_iter().zip(it.sources()));
                (TransitionVersion::Repair, it.predecessor_protocol_sha256)
            }
            Manifest::Collector(it) => {
                (TransitionVersion::Collector, it.predecessor_protocol_sha256)
            }
            Manifest::General(_) => return Vec::new(),
        };
        let transition = Transition {
            version,
            manifest_sha256: sha256,
            predecessor_protocol_sha256: predecessor,
            successor_protocol_sha256: predecessor,
            deadline_sha256: self
                .evidence
                .deadline
                .as_ref()
                .map(Stored::sha256)
                .unwrap_or_default(),
            first_segment: manifest.last_ledger() + 1,
        };
        let files = supplied
            .into_iter()
            .map(|(name, digest)| Addition::new(id.path(name), Content::Supplied(digest)));
        files
            .chain([Addition::new(id.path(layout::TRANSITION), Content::Transition(transition))])
            .collect()
    }
}

pub fn check<'e>(audit: &mut Audit<'e>, found: &mut Findings) {
    let mut granted = foldhash::HashSet::default();
    for (&id, files) in &audit.evidence.recoveries {
        let Some(manifest) = &files.manifest else {
            found
                .missing(&id.path(layout::MANIFEST), "it is the first file that a recovery writes");
            continue;
        };
        let mut recovery = Recovery {
            id,
            moment: Moment::of(manifest),
            manifest,
            files,
            unwritten: Vec::new(),
            adds: Vec::new(),
        };
        check_order(audit, &recovery, found);
        binding::check(audit, &recovery, found);
        let mut faults = Vec::new();
        let expected = match &manifest.record {
            Manifest::Bounded(bounded) => earlier::bounded(audit, &recovery, bounded, &mut faults),
            Manifest::Repair(repair) => earlier::repair(audit, &recovery, repair, &mut faults),
            Manifest::Collector(stored) => {
                collector::expected(audit, &recovery, stored, &mut faults)
            }
            Manifest::General(stored) => general::expected(audit, &recovery, stored, &mut faults),
        };
        for fault in faults {
            found.add(codes::RECOVERY_INVALID.at(manifest.path(), fault));
        }
        granted.extend(expected.additions.iter().filter_map(|addition| match addition.content {
            Content::Event(index, _) => Some(index),
            _ => None,
        }));
        recovery.adds = expected.additions.iter().map(|addition| addition.path.clone()).collect();
        recovery.unwritten = check_written(audit, &recovery, expected.additions, found);
        for derived in expected.derived {
            if audit.file(&id.derived_report(derived.segment)).is_some() {
                cover(audit, id, &derived);
            }
        }
        audit.recoveries.push(recovery);
    }
    for event in &audit.evidence.events {
        let sourced = event.change.source.is_some() && event.change.action != Action::ParentFailed;
        if sourced && !granted.contains(&event.index) {
            found.add(codes::EVENT_ILLEGAL.at(event.path(), "no recovery grants this event"));
        }
    }
    if let Some(general) =
        audit.recoveries.iter().find(|it| it.id.is_general() && !audit.is_native())
    {
        let message =
            "the reference collector cannot reopen this store, and `collect` does not continue it";
        found.add(codes::COLLECTOR_CANNOT_REOPEN.at(general.manifest.path(), message));
    }
}

fn cover(audit: &mut Audit, id: RecoveryId, derived: &Derived) {
    audit.segments[derived.segment as usize - 1].derived_by = Some(id);
    for attempt in audit.attempts.all_mut() {
        if attempt.segment == Some(derived.segment)
            && derived.started.binary_search(&attempt.started).is_ok()
        {
            attempt.derived_by = Some(id);
        }
    }
}

fn check_order(audit: &Audit, recovery: &Recovery, found: &mut Findings) {
    let required = match recovery.id {
        RecoveryId::Bounded | RecoveryId::General(1) => None,
        RecoveryId::Repair => Some(RecoveryId::Bounded),
        RecoveryId::Collector => Some(RecoveryId::Repair),
        RecoveryId::General(number) => Some(RecoveryId::General(number - 1)),
    };
    if let Some(id) = required.filter(|id| !audit.evidence.recoveries.contains_key(id)) {
        found.missing(&id.path(layout::MANIFEST), format!("{} follows it", recovery.id.folder()));
    }
    let (moment, now) = (recovery.moment, audit.now());
    let ordered = moment.ledgers <= now.ledgers
        && audit.recoveries.last().is_none_or(|it| {
            it.moment.events <= moment.events && it.moment.ledgers <= moment.ledgers
        });
    let path = recovery.manifest.path();
    found.require(
        ordered,
        &codes::RECOVERY_INVALID,
        path,
        "its place in the store's life is not one that there was",
    );
    let predecessor = match &recovery.manifest.record {
        Manifest::Bounded(it) => it.predecessor_protocol_sha256,
        Manifest::Repair(it) => it.predecessor_protocol_sha256,
        Manifest::Collector(it) => it.predecessor_protocol_sha256,
        Manifest::General(_) => return,
    };
    let follows = audit.protocol_before(|_| true) == Some(predecessor);
    found.require(
        follows,
        &codes::PROTOCOL_MISMATCH,
        path,
        "its predecessor is not the protocol that was in force",
    );
}

/// Compares the disk with what is expected, and returns what an interrupted recovery has left to
/// write. Its files must be a prefix of the write order, and nothing may have happened since.
fn check_written(
    audit: &Audit,
    recovery: &Recovery,
    mut additions: Vec<Addition>,
    found: &mut Findings,
) -> Vec<Addition> {
    let source = recovery.manifest.path();
    for file in
        recovery.files.files().filter(|file| !additions.iter().any(|it| it.path == *file.path))
    {
        // Only the first folder allows other files.
        let code = if recovery.id == RecoveryId::Bounded {
            &codes::FILE_FOREIGN
        } else {
            &codes::FILE_UNEXPECTED
        };
        found.add(code.at(&*file.path, format!("{source} does not account for it")));
    }
    let written = additions
        .iter()
        .rposition(|addition| audit.file(&addition.path).is_some())
        .map_or(0, |at| at + 1);
    let overtaken = audit.now().ledgers > recovery.moment.ledgers
        || audit.evidence.recoveries.keys().any(|other| *other > recovery.id)
        || audit.now().events > recovery.moment.events.saturating_add(event_count(&additions));
    let unwritten = if overtaken { Vec::new() } else { additions.split_off(written) };
    for Addition { path, content } in &additions {
        let Some(file) = audit.file(path) else {
            found.missing(path, format!("the recovery in {source} wrote it"));
            continue;
        };
        let as_expected = match content {
            Content::Bytes(bytes) => Digest::of(bytes) == file.sha256,
            Content::Supplied(digest) => *digest == file.sha256,
            Content::Receipt(receipt) => {
                let head = audit.evidence.history_head(receipt.history_events);
                let holds = head.is_some_and(|head| Digest::of(receipt.at(head)) == file.sha256);
                if !holds {
                    let message = format!("either it, its last event or {path} was changed");
                    found.add(codes::RECOVERY_INVALID.at(source, message));
                }
                holds
            }
            Content::Event(index, change) => {
                audit.evidence.event(*index).is_some_and(|event| event.change == *change)
            }
            Content::Transition(template) => recovery.successor().is_some_and(|successor| {
                successor != template.predecessor_protocol_sha256
                    && Digest::of(template.to(successor)) == file.sha256
            }),
        };
        if !as_expected {
            found.changed(path, format!("it is not what {source} and the evidence give"));
        }
    }
    if let Some(next) = unwritten.first() {
        found.add(
            codes::RECOVERY_INTERRUPTED
                .at(source, format!("it was stopped before it wrote {}", next.path)),
        );
    }
    unwritten
}

pub(super) fn event_count(additions: &[Addition]) -> u32 {
    additions.iter().filter(|addition| matches!(addition.content, Content::Event(..))).count()
        as u32
}
