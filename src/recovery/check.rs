//! Checks the stored recoveries, oldest first. For each one, the rules of its version say which files
//! it should have added. Those are compared with the disk, and any that are still to come make it
//! an interrupted recovery. Each is judged with only the recoveries before it in view.

use super::addition::{Addition, Content, event_count};
use super::reference::{collector, earlier};
use super::stored::{CheckedRecovery, Expected, Recoveries, StoredRecovery};
use super::{binding, general_v1};
use crate::audit::reference::protocol_after;
use crate::audit::{Audit, Findings};
use crate::base::{Digest, codes, count, json};
use crate::format::{Action, GeneralVersion, Manifest, Moment, RecoveryId, layout};
use crate::store::HoldsFiles;

pub fn all<'e>(audit: &Audit<'e>, found: &mut Findings) -> Recoveries<'e> {
    let mut recoveries = Recoveries::default();
    for (&id, files) in &audit.evidence.recoveries {
        let Some(manifest) = &files.manifest else {
            found.missing(
                &id.path(layout::MANIFEST),
                "the recovery's other files exist, and this one is always written first",
            );
            continue;
        };
        let stored = StoredRecovery { id, moment: Moment::of(&manifest.record), manifest, files };
        recoveries.list.push(check_one(audit, &recoveries, stored, found));
    }
    check_coverage(audit, &recoveries, found);
    recoveries
}

fn check_one<'e>(
    audit: &Audit,
    before: &Recoveries,
    stored: StoredRecovery<'e>,
    found: &mut Findings,
) -> CheckedRecovery<'e> {
    check_order(audit, before, &stored, found);
    binding::check(audit, before, &stored, found);
    let mut faults = Vec::new();
    let Expected { additions, mut derived } = match &stored.manifest.record {
        Manifest::Bounded(manifest) => earlier::bounded(audit, &stored, manifest, &mut faults),
        Manifest::Repair(manifest) => earlier::repair(audit, &stored, manifest, &mut faults),
        Manifest::Collector(manifest) => collector::expected(audit, &stored, manifest, &mut faults),
        Manifest::General(manifest) => match manifest.version {
            GeneralVersion::V1 => {
                general_v1::expected(audit, before, &stored, manifest, &mut faults)
            }
        },
    };
    let path = stored.manifest.path();
    found.extend(faults.into_iter().map(|fault| codes::RECOVERY_INVALID.at(path, fault)));
    let adds = additions.iter().map(|addition| addition.path.clone()).collect();
    let unwritten = check_written(audit, &stored, additions, found);
    derived
        .retain(|report| audit.timeline.file(&stored.id.derived_report(report.segment)).is_some());
    CheckedRecovery { stored, adds, unwritten, derived }
}

/// Looks for what only a recovery can account for, and none does.
fn check_coverage(audit: &Audit, recoveries: &Recoveries, found: &mut Findings) {
    let added: foldhash::HashSet<_> =
        recoveries.list.iter().flat_map(|it| &it.adds).map(String::as_str).collect();
    for event in &audit.evidence.events {
        let sourced = event.record.change.source.is_some()
            && event.record.change.action != Action::ParentFailed;
        if sourced && !added.contains(event.path()) {
            found.add(codes::EVENT_ILLEGAL.at(event.path(), "no recovery accounts for this event"));
        }
    }
    for attempt in audit.timeline.attempts.all().iter().filter(|it| !recoveries.is_reported(it)) {
        if let Some(end) = attempt.end.filter(|end| end.action.is_done()) {
            let message = format!(
                "{} finished, but its run died before reporting it",
                audit.plan.slots[attempt.slot]
            );
            found.add(codes::ROW_UNREPORTED.at(layout::event(end.event), message));
        }
    }
    if let Some(general) =
        recoveries.list.iter().find(|it| it.stored.id.is_general() && !audit.timeline.is_native())
    {
        let message =
            "the reference collector cannot reopen this store, and `collect` does not continue it";
        found.add(codes::COLLECTOR_CANNOT_REOPEN.at(general.stored.manifest.path(), message));
    }
}

fn check_order(
    audit: &Audit,
    before: &Recoveries,
    recovery: &StoredRecovery,
    found: &mut Findings,
) {
    let required = match recovery.id {
        RecoveryId::Bounded | RecoveryId::General(1) => None,
        RecoveryId::Repair => Some(RecoveryId::Bounded),
        RecoveryId::Collector => Some(RecoveryId::Repair),
        RecoveryId::General(number) => Some(RecoveryId::General(number - 1)),
    };
    if let Some(id) = required.filter(|id| !audit.evidence.recoveries.contains_key(id)) {
        found.missing(&id.path(layout::MANIFEST), format!("{} follows it", recovery.id.folder()));
    }
    let (moment, now) = (recovery.moment, audit.timeline.now());
    let ordered = moment.ledgers <= now.ledgers
        && before.list.last().is_none_or(|it| {
            it.stored.moment.events <= moment.events && it.stored.moment.ledgers <= moment.ledgers
        });
    let path = recovery.manifest.path();
    let (events, ledgers) =
        (count(moment.events as usize, "event"), count(moment.ledgers as usize, "ledger"));
    let message =
        format!("it claims {events} and {ledgers}, but the store never had that combination");
    found.require(ordered, &codes::RECOVERY_INVALID, path, &message);
    let Some(predecessor) = recovery.manifest.record.predecessor() else { return };
    let follows = protocol_after(audit.evidence, |id, _| id < recovery.id) == Some(predecessor);
    let message = "the protocol that it claims to replace is not the one that was in force";
    found.require(follows, &codes::PROTOCOL_MISMATCH, path, message);
}

/// Compares the disk with what is expected, and returns what an interrupted recovery has left to
/// write. Its files must be a prefix of the write order, and nothing may have happened since.
fn check_written(
    audit: &Audit,
    recovery: &StoredRecovery,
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
        .rposition(|addition| audit.timeline.file(&addition.path).is_some())
        .map_or(0, |at| at + 1);
    let overtaken = audit.timeline.now().ledgers > recovery.moment.ledgers
        || audit.evidence.recoveries.keys().any(|other| *other > recovery.id)
        || audit.timeline.now().events
            > recovery.moment.events.saturating_add(event_count(&additions));
    let unwritten = if overtaken { Vec::new() } else { additions.split_off(written) };
    for Addition { path, content } in &additions {
        let Some(file) = audit.timeline.file(path) else {
            found.missing(path, format!("the recovery in {source} wrote it"));
            continue;
        };
        let as_expected = match content {
            Content::Bytes(bytes) => Digest::of(bytes) == file.sha256,
            Content::Report(report) => json::presorted_sha256(report) == file.sha256,
            Content::Supplied(digest) => *digest == file.sha256,
            Content::Receipt(receipt) => {
                let head = audit.evidence.history_head(receipt.history_events);
                let holds = head.is_some_and(|head| Digest::of(receipt.at(head)) == file.sha256);
                if !holds {
                    let message =
                        format!("this file, the recovery's last event or {path} was changed");
                    found.add(codes::RECOVERY_INVALID.at(source, message));
                }
                holds
            }
            Content::Event(index, change) => {
                audit.evidence.event(*index).is_some_and(|event| event.record.change == *change)
            }
            Content::Transition(template) => recovery.files.successor().is_some_and(|successor| {
                successor != template.predecessor_protocol_sha256
                    && Digest::of(template.to(successor)) == file.sha256
            }),
        };
        if !as_expected {
            found.changed(path, format!("it does not match {source} and the evidence"));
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
