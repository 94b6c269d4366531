//! Makes a recovery: take the locks, check the store, plan what to add, and only then add it.

use anyhow::{Result, bail};

use super::addition::{Addition, Content};
use super::checked::CheckedStore;
use super::outcome::{RecoveryPlan, RecoveryRefusal};
use super::plan;
use super::request::RecoveryRequest;
use crate::base::{Digests, Exit, Time, codes, json, progress_bar};
use crate::record::Journal;
use crate::report::{RecoveryOutcome, RecoveryReport};
use crate::store::{self, Durability, Locks, Writer};

pub fn recover(request: &RecoveryRequest) -> Result<(RecoveryReport, Exit)> {
    let (paths, dry_run) = (&request.paths, request.options.dry_run);
    let mut locks = Locks::existing(&paths.store)?;
    loop {
        let Some(held) = locks else {
            let busy = codes::STORE_BUSY.says("another process is still writing to the store");
            return Ok((RecoveryRefusal::from(busy).report(dry_run), Exit::Busy));
        };
        let evidence = store::load_locked(paths, Digests::Sha256)?;
        if held.were_overtaken() {
            drop(held);
            locks = Locks::existing(&paths.store)?;
            continue;
        }
        let checked = CheckedStore::of(&evidence);
        let plan = match plan::plan(&checked, request, Time::now()) {
            Ok(plan) => plan,
            Err(refusal) => {
                let exit = refusal.exit();
                return Ok((refusal.report(dry_run), exit));
            }
        };
        if !plan.additions.is_empty() && !dry_run && !held.are_all_held() {
            // A copy had lost its lock files. Only now is it right to create them, and then
            // someone else may have written since the audit.
            locks = held.all()?;
            continue;
        }
        if !dry_run {
            apply(&checked, Writer::new(held, Durability::Synced)?, &plan)?;
        }
        return Ok((plan.report(dry_run), Exit::Done));
    }
}

fn apply(checked: &CheckedStore, writer: Writer, plan: &RecoveryPlan) -> Result<()> {
    if plan.outcome == RecoveryOutcome::NothingToDo {
        return Ok(());
    }
    // What a killed process wrote may not have reached the disk. It must, before it is bound.
    let mut unsynced: Vec<_> = checked
        .timeline()
        .files
        .iter()
        .filter_map(|file| Some(file.path.rsplit_once('/')?.0))
        .collect();
    unsynced.dedup();
    unsynced.push("");
    let stopped = checked
        .timeline()
        .segments
        .iter()
        .filter(|segment| !segment.seal_holds)
        .filter_map(|segment| segment.ledger());
    unsynced.extend(stopped.map(|ledger| ledger.path()));
    unsynced.extend(checked.evidence.side_files().map(|(_, path)| path));
    let open = checked.timeline().attempts.all().iter().filter(|attempt| attempt.end.is_none());
    let banks: Vec<_> = open
        .map(|attempt| attempt.bank(checked.plan))
        .flat_map(|it| [it.path(), it.pending_path()])
        .collect();
    unsynced.extend(
        banks.iter().map(String::as_str).filter(|path| checked.timeline().file(path).is_some()),
    );
    writer.sync_existing(unsynced)?;
    write_additions(&mut Journal::resume(&checked.audit, writer), &plan.additions)
}

/// Adds files in order. Whatever was supplied must have been filled in.
pub fn write_additions(journal: &mut Journal, additions: &[Addition]) -> Result<()> {
    let bar = progress_bar("recovering", additions.len());
    for Addition { path, content } in additions {
        match content {
            Content::Bytes(bytes) => journal.writer.publish(path, bytes)?,
            Content::Report(report) => journal.writer.publish(path, &json::presorted(report))?,
            Content::Event(_, change) => _ = journal.append(change.clone(), Time::now())?,
            Content::Receipt(receipt) => journal.writer.publish(path, &receipt.at(journal.head))?,
            Content::Supplied(_) | Content::Transition(_) => bail!("{path} was not supplied"),
        }
        bar.inc(1);
    }
    Ok(())
}

/// Plans and applies a recovery through a writer that the simulation can make fail.
#[cfg(test)]
pub fn recover_with(
    checked: &CheckedStore,
    writer: Writer,
    request: &RecoveryRequest,
) -> Result<Option<RecoveryOutcome>> {
    let Ok(plan) = plan::plan(checked, request, Time::now()) else { return Ok(None) };
    apply(checked, writer, &plan)?;
    Ok(Some(plan.outcome))
}
