//! The verdict on a run that is ending, which is the same that the store will give on it.

use anyhow::Result;

use super::calls::CommandCalls;
use super::request::RunRequest;
use super::summary::RunOpening;
use crate::base::{Digests, Label};
use crate::format::{CommandOutcome, JobTerms};
use crate::recovery::CheckedStore;
use crate::rules::{Jobs, RunRecord, Shortfall};
use crate::store;

/// The run's job, unless it counts for none, and what keeps that from being finished.
type RunVerdict = (Option<Label>, Option<Shortfall>);

/// `opening` is `None` for an offline run.
pub fn judge(
    request: &RunRequest,
    outcome: &CommandOutcome,
    calls: &mut CommandCalls,
    opening: Option<&RunOpening>,
) -> RunVerdict {
    // The lines that this run has booked change how earlier runs count, so what it knew of those is out of date.
    if calls.batches.has_written && calls.desk.failure.is_none() {
        let verdict = from_store(request, outcome, calls);
        if let Ok(Some(verdict)) = calls.desk.note_failure(verdict) {
            return verdict;
        }
    }
    from_memory(outcome, calls, opening)
}

fn from_store(
    request: &RunRequest,
    outcome: &CommandOutcome,
    calls: &CommandCalls,
) -> Result<Option<RunVerdict>> {
    let Some(segment) = &calls.segment else { return Ok(None) };
    let evidence =
        store::load_open(segment.journal.writer.root(), &request.paths(), Digests::Sha256)?;
    let checked = CheckedStore::of(&evidence);
    let (all, own) = (&checked.timeline().batches.all, evidence.batch_records_of(segment.number));
    let batches = all.of_run(segment.number, own, outcome.has_done_its_work());
    let mut runs = checked.audit.run_records();
    if let Some(run) = runs.last_mut() {
        (run.outcome, run.batches) = (Some(outcome), &batches);
    }
    Ok(Jobs::of(&runs).run(segment.number).map(|run| (run.job, run.shortfall)))
}

fn from_memory(
    outcome: &CommandOutcome,
    calls: &CommandCalls,
    opening: Option<&RunOpening>,
) -> RunVerdict {
    let (no_setup, no_account, no_batches) = Default::default();
    let account = calls.segment.as_ref().map_or(&no_account, |segment| segment.ledger.account());
    let setup = opening.map_or(&no_setup, |it| &it.setup);
    let run = RunRecord {
        number: 0,
        setup,
        outcome: Some(outcome),
        account,
        replayed: &calls.fetched_by_id,
        notes: &calls.notes.all,
        batches: &no_batches,
    };
    let keys_got = || {
        let replies = account.replies.iter().map(|entry| &entry.reply);
        let delivered = replies.filter(|reply| reply.delivered).map(|reply| reply.key);
        delivered.chain(calls.replayed_keys.iter().copied()).collect()
    };
    let (shortfall, _) =
        opening.map(|it| it.progress.clone()).unwrap_or_default().add(&run, keys_got);
    let counts = |terms: &&JobTerms| terms.carries_on || calls.desk.tally.requests > 0;
    (setup.job.as_ref().filter(counts).map(|terms| terms.name), shortfall)
}
