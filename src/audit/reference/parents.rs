//! What the store took over from the run before it: ledgers, imported rows and a failure.

use std::collections::BTreeMap;

use crate::audit::findings::Findings;
use crate::audit::timeline::Timeline;
use crate::base::{Money, codes, count};
use crate::format::{Action, Anchor, Charge, Event, SlotId, layout};
use crate::store::{Parents, Stored};

/// For each imported slot, the parent ledger (by position in the anchor) and its calls there.
pub type ImportedCalls = foldhash::HashMap<SlotId, (usize, Vec<u32>)>;

pub fn check(timeline: &Timeline, found: &mut Findings) -> ImportedCalls {
    let mut imported = ImportedCalls::default();
    let evidence = timeline.evidence;
    check_import(timeline, found);
    for event in
        evidence.events.iter().filter(|event| event.record.change.action == Action::ParentFailed)
    {
        check_approval(timeline, event, found);
    }
    let Some(anchor) =
        evidence.budget.anchor.as_ref().filter(|anchor| !anchor.record.parents.is_empty())
    else {
        return imported;
    };
    match &evidence.parents {
        Some(parents) => {
            if check_ledgers(anchor, parents, found) {
                imported = match_imported_charges(timeline, parents, found);
            }
        }
        None => found.add(codes::NOT_CHECKED.says(format!(
            "{} were not read; the store's own record of their total is used for the exposure, unchecked",
            count(anchor.record.parents.len(), "parent ledger"),
        ))),
    }
    let note = "the parent run's archive, the protocol files and the scratch databases were not checked: they lie outside the store";
    found.add(codes::OUTSIDE_STORE.says(note));
    imported
}

/// Says whether all were found.
fn check_ledgers(anchor: &Stored<Anchor>, parents: &Parents, found: &mut Findings) -> bool {
    let mut names = foldhash::HashSet::default();
    for (parent, ledger) in anchor.record.parents.iter().zip(&parents.ledgers) {
        let message = "two parents share a name";
        found.require(names.insert(&parent.name), &codes::RECORD_MISMATCH, anchor.path(), message);
        let Some(ledger) = ledger else {
            let clue =
                parents.namesake(&parent.name).map_or(String::new(), |file| match file.record {
                    Some(mark) => format!(
                        "; {} has its name, and {} that it probably did not have",
                        file.path(),
                        mark.mark()
                    ),
                    None => format!("; {} has its name, but other bytes", file.path()),
                });
            let message = format!("no file under --parents has the digest {}{clue}", parent.sha256);
            found.add(codes::PARENT_MISSING.at(&parent.name, message));
            continue;
        };
        let whole = ledger.record.account.overrun.is_none() && ledger.record.torn_bytes.is_none();
        let message = "a parent ledger is overrun or cut short";
        found.require(whole, &codes::LEDGER_INVALID, ledger.path(), message);
    }
    let all: Option<Vec<_>> = parents
        .ledgers
        .iter()
        .map(|ledger| Some(ledger.as_ref()?.record.account.exposure()))
        .collect();
    let Some(exposure) = all.map(|all| all.iter().sum::<Money>()) else { return false };
    let message = format!(
        "it records {} for the parent runs, but their ledgers add up to {exposure}",
        anchor.record.prior_exposure_usd
    );
    found.require(
        exposure == anchor.record.prior_exposure_usd,
        &codes::RECORD_MISMATCH,
        anchor.path(),
        &message,
    );
    true
}

/// One parent ledger must cover the charges of all imported rows. Replayed usage is no charge.
fn match_imported_charges(
    timeline: &Timeline,
    parents: &Parents,
    found: &mut Findings,
) -> ImportedCalls {
    let imported = |slot: &usize| timeline.history.state(*slot) == Some(Action::Imported);
    let rows: Vec<_> = (0..timeline.rows.len())
        .filter(imported)
        .filter_map(|slot| Some((slot, timeline.rows[slot]?)))
        .collect();
    let matches = parents.ledgers.iter().flatten().enumerate().map(|(position, ledger)| {
        let mut unclaimed = BTreeMap::<Charge, Vec<u32>>::new();
        for call in ledger.record.account.calls.iter().rev() {
            if let Some(charge) = call.charge() {
                unclaimed.entry(charge).or_default().push(call.index);
            }
        }
        let (mut paired, mut short) = (Vec::new(), Vec::new());
        for (slot, row) in &rows {
            let calls: Vec<_> = row
                .record
                .charges
                .iter()
                .filter_map(|charge| unclaimed.get_mut(charge)?.pop())
                .collect();
            short.extend((calls.len() < row.record.charges.len()).then_some(row.path()));
            paired.push((*slot, (position, calls)));
        }
        (ledger, paired, short)
    });
    let Some((ledger, paired, short)) = matches.min_by_key(|(.., short)| short.len()) else {
        return ImportedCalls::default();
    };
    for row in short {
        found.add(
            codes::WITNESS_UNMATCHED
                .at(row, format!("it shows a call that {} lacks", ledger.path())),
        );
    }
    paired.into_iter().collect()
}

fn check_import(timeline: &Timeline, found: &mut Findings) {
    let (evidence, plan) = (timeline.evidence, timeline.plan);
    let imports =
        || evidence.events.iter().filter(|event| event.record.change.action == Action::Imported);
    let Some(import) = &evidence.parent_import else {
        if !evidence.budget.segments.is_empty() && imports().next().is_some() {
            found.missing(layout::PARENT_IMPORT, "rows were imported");
        }
        return;
    };
    let mut require = |holds, message: &str| {
        found.require(holds, &codes::RECORD_MISMATCH, import.path(), message)
    };
    let named = (
        import.record.plan_sha256,
        import.record.measurement_identity_sha256,
        Some(import.record.parent_archive_sha256),
    );
    let message = "it does not name this plan and its parent";
    require(named == (plan.sha256, plan.identity, plan.parent_archive), message);
    let listed: foldhash::HashMap<_, _> =
        import.record.rows.iter().map(|row| (row.slot, row.raw_sha256)).collect();
    let message = "it miscounts its rows";
    require([listed.len(), import.record.rows.len()] == [import.record.selected_rows; 2], message);
    for event in imports()
        .filter(|event| listed.get(&event.record.change.key) != event.record.change.result.as_ref())
    {
        require(false, &format!("it does not list the row that {} imported", event.path()));
    }
    let message = "it lists rows that were not imported";
    require(evidence.budget.segments.is_empty() || imports().count() >= listed.len(), message);
}

fn check_approval(timeline: &Timeline, event: &Stored<Event>, found: &mut Findings) {
    let (evidence, change) = (timeline.evidence, &event.record.change);
    let path =
        layout::addressed(layout::FAILURES, change.source.as_deref().copied().unwrap_or_default());
    let Some(file) = evidence.failures.iter().find(|file| file.path() == path) else {
        return found.missing(&path, format!("{} names it", event.path()));
    };
    let Some(approval) = &file.record else {
        return found
            .add(codes::FILE_MALFORMED.at(path, "it is not a parent preparation approval"));
    };
    let matches = approval.scenario_id == change.key.scenario()
        && Some(approval.parent_archive_sha256) == timeline.plan.parent_archive
        && change.ledger.as_deref() == Some(&approval.ledger_sha256)
        && change.failure.is_some_and(|failure| failure.class == approval.error_class)
        && evidence.budget.anchor.as_ref().is_none_or(|it| {
            it.record.parents.iter().any(|it| it.sha256 == approval.ledger_sha256)
        });
    let message = "it is not about the failure that names it";
    found.require(matches, &codes::RECORD_MISMATCH, &path, message);
    let mut ledgers = evidence.parents.iter().flat_map(|parents| parents.ledgers.iter().flatten());
    if let Some(ledger) = ledgers.find(|ledger| ledger.sha256() == approval.ledger_sha256) {
        let unresolved = ledger
            .record
            .account
            .calls
            .iter()
            .filter(|call| call.is_unresolved())
            .map(|call| call.index);
        let only = unresolved.eq([approval.call_index]);
        let message = "its call is not the parent ledger's only unresolved one";
        found.require(only, &codes::RECORD_MISMATCH, &path, message);
    }
    // The diagnostic is written between the failure and its replacement.
    let replaced = timeline.plan.id(change.key).is_some_and(|slot| {
        timeline.history.steps(slot).iter().any(|step| step.action == Action::Replacement)
    });
    let diagnostic = layout::addressed(layout::FAILURES, approval.diagnostic_sha256);
    if replaced && timeline.file(&diagnostic).is_none() {
        found.missing(&diagnostic, format!("{path} names it"));
    }
}
