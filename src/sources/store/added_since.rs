//! Which files the recoveries and segments after some moment account for.

use foldhash::HashSet;

use crate::format::{Action, Moment, layout};
use crate::recovery::CheckedStore;
use crate::store::Stored;

fn paths<'a, T: 'a>(
    records: impl IntoIterator<Item = &'a Stored<T>>,
) -> impl Iterator<Item = String> {
    records.into_iter().map(|stored| stored.path().to_owned())
}

pub fn files(checked: &CheckedStore, moment: Moment) -> HashSet<String> {
    let evidence = checked.evidence;
    let mut files: HashSet<_> =
        checked.recoveries.list.iter().flat_map(|recovery| recovery.adds.clone()).collect();
    for segment in checked.timeline().segments.iter().skip(moment.ledgers as usize) {
        files.extend(
            [layout::admission, layout::ledger, layout::seal, layout::operator]
                .map(|path| path(segment.number)),
        );
        let on_its_digest = evidence.reports.iter().filter(|report| {
            segment.report_in_doubt && report.record.ledger_sha256 == segment.sha256()
        });
        files.extend(paths(segment.report.into_iter().chain(on_its_digest)));
    }
    let dated = evidence.dated_files().filter(|(segment, _)| *segment > moment.ledgers);
    files.extend(dated.map(|(_, file)| file.path.to_string()));
    for attempt in checked
        .timeline()
        .attempts
        .all()
        .iter()
        .filter(|attempt| attempt.segment > Some(moment.ledgers))
    {
        files.extend(
            [attempt.started]
                .into_iter()
                .chain(attempt.end.map(|end| end.event))
                .map(layout::event),
        );
        files.extend(paths(checked.timeline().row_of(attempt)));
        if checked.timeline().own_bank(attempt).is_some() {
            files.extend([
                attempt.bank(checked.plan).path(),
                attempt.bank(checked.plan).pending_path(),
            ]);
        }
    }
    let continued = checked.timeline().now().ledgers > moment.ledgers;
    if continued {
        files.extend(paths(&evidence.unsealed).chain(paths(&evidence.cleanup_failures)));
    }
    if moment.ledgers == 0 {
        files.extend([layout::ANCHOR, layout::DEADLINE, layout::PARENT_IMPORT].map(String::from));
    }
    if !checked.timeline().is_native() {
        files.extend(reference_preparations(checked, moment));
        // The reference collector seals an unsealed predecessor when it opens a segment.
        files.extend(continued.then(|| layout::seal(moment.ledgers)));
    }
    files
}

/// What the reference collector adds before a segment: imports, approvals and replacements.
fn reference_preparations(checked: &CheckedStore, moment: Moment) -> Vec<String> {
    let (evidence, mut files) = (checked.evidence, Vec::new());
    for event in &evidence.events {
        match event.record.change.action {
            Action::Importing | Action::Imported if moment.ledgers == 0 => {
                files.extend(
                    event.record.change.result.map(|row| layout::row(event.record.change.key, row)),
                );
            }
            Action::ParentFailed => files.extend(
                event
                    .record
                    .change
                    .source
                    .as_deref()
                    .map(|it| layout::addressed(layout::FAILURES, *it)),
            ),
            Action::Replacement => (),
            _ => continue,
        }
        files.push(event.path().to_owned());
    }
    let approvals = evidence.failures.iter().filter_map(|file| file.record.as_ref());
    files.extend(
        approvals.map(|approval| layout::addressed(layout::FAILURES, approval.diagnostic_sha256)),
    );
    files
}
