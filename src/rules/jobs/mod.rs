//! A *job* is one evaluation, however many runs it takes. These are all of its rules, and they are pure.
//! `docs/jobs.md` has them as tables.
//!
//! - [`Jobs`] sorts a store's runs into jobs, and has `finish` judge each run by the job's earlier ones.
//! - `start` says which job a new run belongs to and which replies it gets, or else what to ask the user.
//!
//! A harness that starts afresh and one that carries on send the very same requests. Nothing that happens during a
//! run can tell them apart, so all of this is decided before the command starts.

mod finish;
mod finish_v1;
#[cfg(feature = "collect")]
mod start;
#[cfg(feature = "collect")]
#[cfg(test)]
mod tests;

use std::cell::OnceCell;

pub use finish::{JobProgress, Shortfall};
use foldhash::HashMap;
#[cfg(feature = "collect")]
pub use start::{CommandLine, JobQuestion, JobWish, Restart, RunStart};

use super::account::Account;
use super::batches::RunBatches;
use crate::base::{Digest, Label, label};
use crate::format::{CallId, CommandOutcome, JobTerms, MissKind, RunNote, SegmentSetup};

/// The runs that releases before 0.4.0 recorded are one job.
const EARLIER_RUNS: &str = "earlier-runs";

/// All that the store has on one run.
#[derive(Clone, Copy)]
pub struct RunRecord<'a> {
    pub number: u32,
    pub setup: &'a SegmentSetup,
    /// `None` if attestor did not see the run to its end.
    pub outcome: Option<&'a CommandOutcome>,
    pub account: &'a Account,
    pub replayed: &'a [CallId],
    pub notes: &'a [RunNote],
    pub batches: &'a RunBatches,
}

impl<'a> RunRecord<'a> {
    pub fn terms(&self) -> Option<&'a JobTerms> {
        self.setup.job.as_ref()
    }

    fn job_name(&self) -> Label {
        self.terms().map_or(label(EARLIER_RUNS), |terms| terms.name)
    }

    fn carries_on(&self) -> bool {
        self.terms().is_some_and(|terms| terms.carries_on)
    }

    /// A call that was replayed or refused counts too.
    pub fn has_made_a_call(&self) -> bool {
        let counted = self.outcome.map_or(0, |it| it.replayed_calls + it.refused_calls);
        counted > 0
            || !self.account.calls.is_empty()
            || !self.replayed.is_empty()
            || self.batches.has_submitted
    }

    /// The replies that it *got*: those that it replayed, those that it bought and delivered, and its batches' lines.
    pub fn got(&self) -> Vec<CallId> {
        let delivered = self.account.replies.iter().filter(|entry| entry.reply.delivered);
        let mut bought: Vec<_> = delivered.map(|entry| entry.origin(self.number)).collect();
        bought.sort_unstable();
        [self.replayed, &bought, &self.batches.got].concat()
    }

    /// Whether it got any reply of a model's.
    fn has_got_a_reply(&self) -> bool {
        self.was_given_a_reply() || self.batches.answered > 0
    }

    /// The same, but without the lines that it left to be fetched later.
    fn was_given_a_reply(&self) -> bool {
        let mut bought = self.account.replies.iter().map(|entry| &entry.reply);
        // That count also has the old lines that a batch took, which may be still to come.
        let has_replayed =
            self.outcome.is_some_and(|it| it.replayed_calls > 0) && !self.batches.has_submitted;
        !self.replayed.is_empty()
            || has_replayed
            || self.batches.given > 0
            || bought.any(|reply| reply.delivered && !reply.is_rejection())
    }
}

pub struct JudgedRun<'a> {
    pub record: RunRecord<'a>,
    /// `None` for a run that is ignored, because it made no call.
    pub job: Option<Label>,
    /// `None` if it left its job finished.
    pub shortfall: Option<Shortfall>,
    /// The requests that it, and the runs that it carries on, left without an answer.
    pub unanswered: Vec<(Digest, MissKind)>,
}

pub struct EvalJob {
    pub name: Label,
    /// That of its latest run.
    pub shortfall: Option<Shortfall>,
    pub progress: JobProgress,
}

pub struct Jobs<'a> {
    /// Both are oldest first.
    pub runs: Vec<JudgedRun<'a>>,
    pub list: Vec<EvalJob>,
}

impl<'a> Jobs<'a> {
    pub fn of(records: &[RunRecord<'a>]) -> Self {
        // Few runs need this, and a store can have millions of replies.
        let keys = OnceCell::<HashMap<CallId, Digest>>::new();
        let keys_got = |run: &RunRecord| {
            let keys =
                keys.get_or_init(|| records.iter().flat_map(|it| reply_keys(it, true)).collect());
            run.got().iter().filter_map(|origin| keys.get(origin).copied()).collect()
        };
        let mut jobs = Self { runs: Vec::new(), list: Vec::new() };
        for record in records {
            let name = record.job_name();
            let position = jobs.list.iter().position(|job| job.name == name);
            let mut progress =
                position.map(|at| jobs.list[at].progress.clone()).unwrap_or_default();
            let (shortfall, unanswered) = match record.terms() {
                Some(_) => progress.add(record, || keys_got(record)),
                None => (progress.add_earlier(record), Vec::new()),
            };
            // A run that carries on may have nothing left to ask, and still finish its job.
            let has_nothing_to_ask = position.is_some()
                && record.carries_on()
                && record.outcome.is_some_and(CommandOutcome::has_ended_well);
            let counts = record.has_made_a_call() || has_nothing_to_ask;
            let job = EvalJob { name, shortfall, progress };
            match position {
                _ if !counts => (),
                Some(at) => jobs.list[at] = job,
                None => jobs.list.push(job),
            }
            let job = counts.then_some(name);
            jobs.runs.push(JudgedRun { record: *record, job, shortfall, unanswered });
        }
        jobs
    }

    pub fn job(&self, name: Label) -> Option<&EvalJob> {
        self.list.iter().find(|job| job.name == name)
    }

    pub fn run(&self, number: u32) -> Option<&JudgedRun<'a>> {
        self.runs.get(self.runs.binary_search_by_key(&number, |run| run.record.number).ok()?)
    }

    /// The key of each reply that is a model's, and no rejection.
    pub fn answer_keys(&self) -> impl Iterator<Item = (CallId, Digest)> {
        self.runs.iter().flat_map(|run| reply_keys(&run.record, false))
    }

    /// Newest first.
    pub fn runs_of(&self, job: Label) -> impl Iterator<Item = &JudgedRun<'a>> {
        self.runs.iter().rev().filter(move |run| run.job == Some(job))
    }

    /// The job's runs since it last finished, newest first.
    pub fn unfinished_runs_of(&self, job: Label) -> impl Iterator<Item = &JudgedRun<'a>> {
        self.runs_of(job).take_while(|run| run.shortfall.is_some())
    }

    /// The earlier runs whose work a run built on, newest first. Nothing shows that for those of earlier releases,
    /// so there it is all of them.
    pub fn carried_on_by(&self, run: &JudgedRun<'a>) -> Vec<&JudgedRun<'a>> {
        let builds_on_earlier = |run: &JudgedRun| run.record.terms().is_none_or(|it| it.carries_on);
        let before = self.runs_of(run.record.job_name());
        let mut goes_back = builds_on_earlier(run);
        before
            .filter(|it| it.record.number < run.record.number)
            .take_while(|it| std::mem::replace(&mut goes_back, builds_on_earlier(it)))
            .collect()
    }
}

fn reply_keys<'a>(
    run: &RunRecord<'a>,
    with_rejections: bool,
) -> impl Iterator<Item = (CallId, Digest)> + use<'a> {
    let segment = run.number;
    let replies =
        run.account.replies.iter().filter(move |it| with_rejections || !it.reply.is_rejection());
    replies.map(move |entry| (entry.origin(segment), entry.reply.key))
}
