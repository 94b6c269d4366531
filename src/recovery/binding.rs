//! Which originals a manifest binds, and that they are still there, unchanged.
//!
//! A reference manifest lists every file. A general one lists only what nothing else binds: its
//! history's digest covers the events, those cover the rows that they name, and an earlier general
//! manifest, itself listed, covers what it lists.

use super::stored::{Recoveries, StoredRecovery};
use crate::audit::{Attempt, Audit, Findings};
use crate::base::codes;
use crate::format::{Artifacts, Irregularity, Moment, RecoveryId, layout};
use crate::store::{File, HoldsFiles, listed_from};

/// Whether a recovery of this kind inventories the folder that `path` is in.
pub fn inventories(id: RecoveryId, path: &str) -> bool {
    let place = path.split_once('/').map_or(path, |(folder, _)| folder);
    let is_earlier_recovery = |earlier: &RecoveryId| *earlier < id && earlier.folder() == place;
    path == layout::PLAN
        || listed_from(place).is_some_and(|first| first <= id)
        || RecoveryId::REFERENCE.iter().any(is_earlier_recovery)
}

/// The rows that no event had named at the moment.
fn retained_rows<'e>(audit: &Audit<'e>, moment: Moment) -> impl Iterator<Item = &'e File> {
    let is_open = move |attempt: &&Attempt| attempt.end.is_none_or(|end| end.event > moment.events);
    let open = audit.timeline.attempts_until(moment).filter(is_open);
    open.filter_map(|attempt| Some(&audit.timeline.row_of(attempt)?.file))
}

/// What a new recovery must list.
pub fn artifacts_now(audit: &Audit, before: &Recoveries, id: RecoveryId) -> Artifacts {
    let general = id.is_general();
    let chained =
        |path: &str| matches!(path.split_once('/'), Some((layout::EVENTS | layout::RESULTS, _)));
    let files = audit.timeline.files.iter().copied().filter(|file| {
        inventories(id, &file.path)
            && !(general && (chained(&file.path) || before.lists(&file.path)))
    });
    files
        .chain(retained_rows(audit, audit.timeline.now()))
        .map(|file| (file.path.to_string(), file.sha256))
        .collect()
}

pub fn check(audit: &Audit, before: &Recoveries, recovery: &StoredRecovery, found: &mut Findings) {
    let (source, binding) = (recovery.manifest.path(), recovery.manifest.record.binding());
    let mut require =
        |holds, message: &str| found.require(holds, &codes::RECOVERY_INVALID, source, message);
    require(binding.plan == audit.plan.sha256, "it names another plan");
    if !recovery.id.is_general() {
        let events = binding.artifacts.keys().filter(|path| path.starts_with("events/")).count();
        let message = "it does not list exactly the events of its history";
        require(events == binding.history_events as usize, message);
    }
    found.bound_history(binding.history_events, binding.history, source);
    for (path, digest) in binding.artifacts {
        match audit.timeline.file(path) {
            None => found.missing(path, format!("{source} lists it")),
            Some(file) if file.sha256 != *digest => {
                found.changed(path, format!("{source} lists it with another digest"))
            }
            Some(_) => (),
        }
    }
    for file in originals(audit, recovery).filter(|file| inventories(recovery.id, &file.path)) {
        if !binding.artifacts.contains_key(&*file.path) && !before.lists(&file.path) {
            let message = format!("it is older than {source}, which should list it and does not");
            found.add(codes::RECOVERY_INVALID.at(&*file.path, message));
        }
    }
}

/// The files that provably existed before the recovery, and that it therefore had to list.
fn originals<'a, 'e>(
    audit: &'a Audit<'e>,
    recovery: &'a StoredRecovery,
) -> impl Iterator<Item = &'e File> + 'a {
    let (evidence, moment, manifest) = (audit.evidence, recovery.moment, recovery.manifest);
    let roots = [layout::PLAN, layout::PARENT_IMPORT, layout::DEADLINE, layout::ANCHOR];
    let segments =
        audit.timeline.segments.iter().take(moment.ledgers as usize).flat_map(move |segment| {
            let number = segment.number;
            let added = manifest
                .record
                .acknowledged()
                .iter()
                .any(|it| it.kind == Irregularity::NoLedger && it.path == segment.path());
            // A reference report on an empty ledger may really be about a later one.
            let report = segment.report.filter(|_| {
                audit.timeline.is_native() || segment.account().is_some_and(|it| it.lines > 0)
            });
            let sealed_before = !manifest.record.derives_seal(number)
                || report.is_some()
                || number < moment.ledgers;
            let paths = [
                Some(layout::admission(number)),
                Some(layout::operator(number)),
                (!added).then(|| segment.path()),
                sealed_before.then(|| layout::seal(number)),
            ];
            paths
                .into_iter()
                .flatten()
                .filter_map(|path| audit.timeline.file(&path))
                .chain(report.map(|report| &report.file))
        });
    let banks = audit
        .timeline
        .attempts_until(moment)
        .filter_map(|attempt| audit.timeline.own_bank(attempt))
        .flat_map(|files| files.iter().map(|bank| &bank.file));
    let itemised = !recovery.id.is_general();
    let events = evidence
        .events
        .iter()
        .take_while(move |event| itemised && event.record.index <= moment.events);
    let rows = events.clone().filter(|event| event.record.change.action.is_done());
    let dated = evidence.dated_files().filter(move |(segment, _)| *segment <= moment.ledgers);
    (roots.into_iter().filter_map(|path| audit.timeline.file(path)))
        .chain(segments)
        .chain(banks)
        .chain(events.map(|event| &event.file))
        .chain(rows.filter_map(|event| {
            Some(&audit.timeline.rows[audit.plan.id(event.record.change.key)?]?.file)
        }))
        .chain(retained_rows(audit, moment))
        .chain(dated.map(|(_, file)| file))
        .chain(evidence.recoveries.range(..recovery.id).flat_map(|(_, files)| files.files()))
}
