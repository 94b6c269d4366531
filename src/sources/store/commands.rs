//! The runs of a store that wraps a command, one for each segment, and the jobs that they belong to.

use crate::audit::{Audit, Segment};
use crate::base::Label;
use crate::format::CommandOutcome;
use crate::report::{CommandRun, CommandState, JobState, JobView, command_ending};
use crate::rules::{Account, Jobs, Shortfall};

pub fn runs_and_jobs(audit: &Audit) -> (Vec<CommandRun>, Vec<JobView>) {
    let jobs = audit.jobs();
    let runs: Vec<_> = audit.timeline.segments.iter().map(|it| run(audit, &jobs, it)).collect();
    let mut views: Vec<JobView> = Vec::new();
    for (run, segment) in runs.iter().zip(&audit.timeline.segments) {
        let Some(name) = &run.job else { continue };
        let position = views.iter().position(|view| view.name == *name).unwrap_or_else(|| {
            views.push(JobView { name: name.clone(), ..JobView::default() });
            views.len() - 1
        });
        let shortfall = jobs.run(run.number).and_then(|it| it.shortfall);
        let view = &mut views[position];
        let is_running = run.state == CommandState::Running;
        view.state = if is_running { JobState::Running } else { JobState::after(shortfall) };
        view.runs.push(run.number);
        view.ending = run.ending.clone();
        view.reported_usd += &run.reported_usd;
        view.held_usd += &audit.timeline.held_calls(segment).map(|call| &call.reservation).sum();
    }
    (runs, views)
}

fn run(audit: &Audit, jobs: &Jobs, segment: &Segment) -> CommandRun {
    let (operator, account) = (segment.native_operator(), segment.account());
    let (outcome, judged) = (segment.command_outcome(), jobs.run(segment.number));
    let shortfall = judged.map_or(Some(Shortfall::Cut), |it| it.shortfall);
    let mut job = judged.and_then(|it| it.job);
    let (state, ending) = match outcome {
        Some(outcome) if shortfall.is_none() => {
            (CommandState::Complete, command_ending(outcome, None))
        }
        Some(outcome) => (CommandState::Incomplete, command_ending(outcome, shortfall)),
        None if audit.timeline.is_live(segment.number) => {
            job = job.or(judged.and_then(|it| Some(it.record.terms()?.name)));
            (CommandState::Running, "is still running".into())
        }
        None => (CommandState::Stopped, "was cut off when attestor stopped".into()),
    };
    let batches = &audit.timeline.batches;
    let calls = || segment.calls().iter().map(|call| batches.latest(segment.number, call));
    let (reported_usd, held_usd) = match account {
        Some(account) if batches.late.is_empty() => {
            (account.reported.clone(), account.held.clone())
        }
        _ => {
            let held = calls().filter(|call| call.is_unresolved()).map(|call| &call.reservation);
            (calls().filter_map(|call| call.cost.as_ref()).sum(), held.sum())
        }
    };
    let written = outcome.into_iter().flat_map(CommandOutcome::written);
    CommandRun {
        number: segment.number,
        job: job.as_ref().map(Label::to_string),
        ledger: segment.path(),
        command_sha256: segment.line(),
        started_at: operator.map(|it| it.started_at),
        state,
        ending,
        inputs: operator.map(|it| it.protocol.worker.files.clone()).unwrap_or_default(),
        results: written.map(|(path, digest)| (path.clone(), *digest)).collect(),
        made_calls: judged.is_some_and(|it| it.record.has_made_a_call()),
        exit_code: outcome.and_then(|it| it.exit_code),
        signal: outcome.and_then(|it| it.signal),
        interrupted: outcome.is_some_and(|it| it.interrupted),
        bought_calls: calls().filter(|call| !call.unbilled).count(),
        bought_replies: account.map_or(0, Account::usable_replies),
        batch_replies: batches.of_run(segment.number).answered,
        fetched_from: batches.of_run(segment.number).fetched_from.iter().copied().collect(),
        reported_usd,
        held_usd,
        replayed_calls: outcome.map(|it| it.replayed_calls),
        saved_usd: outcome.map(|it| it.saved_usd.clone()),
        refused_calls: outcome.map(|it| it.refused_calls),
    }
}
