//! Which replies go on a run's shelf, and in what order. It is pure.
//!
//! That follows from which runs *got* each reply. One that no run got is *undelivered*, and belongs to no job.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use super::ShelvedReply;
use crate::audit::Audit;
use crate::base::{Digest, Label};
use crate::format::{Handover, MissKind, ReplayChoice, ReplayTerms, ReplyKeyVersion, RunNote};
use crate::rules::{CommandLine, Jobs, JudgedRun, RunRecord};

/// Of the replies to one request, the least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// The run that is retraced got it, as its nth.
    Retraced(usize),
    /// Offline only: a run that the retraced one carried on got it. The newest run's come first, since a run
    /// that bought a reply again did so in place of an older one.
    CarriedOn(Reverse<u32>, usize),
    /// Offline only: other runs got the replies to this request, and none of them got all.
    Ambiguous,
    /// By segment and call.
    Delivered(u32, u32),
    Undelivered(u32, u32),
}

impl Rank {
    pub(super) fn is_of_retraced_work(self) -> bool {
        self < Self::Ambiguous
    }
}

/// Whose replies a shelf offers. Runs are named by their numbers.
#[derive(Clone, Default)]
pub struct ShelfRule {
    pub choice: ReplayChoice,
    /// The runs whose used replies it offers.
    runs: BTreeSet<u32>,
    /// The run whose result is to be repeated. What it got comes first, in its order.
    retraced: Option<u32>,
    /// The runs that finished their jobs. A time limit may have ended the sample of a reply that they left
    /// undelivered, so that is served no more.
    closed: BTreeSet<u32>,
    pub offline: Option<Retracing>,
}

/// What an offline run must know of the run that it retraces, beside its replies.
#[derive(Clone, Default)]
pub struct Retracing {
    carried_on: BTreeSet<u32>,
    pub(super) unanswered: Vec<(Digest, MissKind)>,
    /// With how many bytes its client had.
    pub(super) broken_off: Vec<(Handover, u64)>,
    pub(super) duration: Duration,
}

fn numbers<'a, 'e: 'a>(runs: impl IntoIterator<Item = &'a JudgedRun<'e>>) -> BTreeSet<u32> {
    runs.into_iter().map(|run| run.record.number).collect()
}

impl ShelfRule {
    /// For `collect`, whose slots get only their own replies in any case.
    pub fn for_slots(audit: &Audit, keeps_replies: bool) -> Self {
        let choice = if keeps_replies { ReplayChoice::All } else { ReplayChoice::None };
        let runs = audit.timeline.segments.iter().map(|segment| segment.number).collect();
        Self { choice, runs, ..Self::default() }
    }

    pub fn for_job(jobs: &Jobs, line: &CommandLine, job: Label, choice: ReplayChoice) -> Self {
        let served = jobs.runs_to_serve(line, job, choice);
        let latest = served.first().filter(|_| choice == ReplayChoice::Own);
        let has_closed = |run: &&JudgedRun| run.shortfall.is_none() && run.record.terms().is_some();
        Self {
            choice,
            retraced: latest.map(|run| run.record.number),
            runs: numbers(served),
            closed: numbers(jobs.runs.iter().filter(has_closed)),
            offline: None,
        }
    }

    /// Makes it the rule of an offline run, which is to give again the result of `retraced`, if there is one.
    pub fn offline(mut self, audit: &Audit, jobs: &Jobs, retraced: Option<&JudgedRun>) -> Self {
        let mut retracing = Retracing::default();
        if let Some(run) = retraced {
            let work: Vec<_> = jobs.carried_on_by(run).into_iter().chain([run]).collect();
            let reports =
                work.iter().filter_map(|it| audit.timeline.segment(it.record.number)?.report);
            let seconds = reports.map(|it| it.record.wall_seconds).fold(0.0, f64::max);
            retracing = Retracing {
                unanswered: run.unanswered.clone(),
                broken_off: work.iter().flat_map(|it| broken_off(&it.record)).collect(),
                duration: Duration::try_from_secs_f64(seconds).unwrap_or_default(),
                carried_on: numbers(work),
            };
        }
        self.retraced = retraced.map(|run| run.record.number);
        Self { offline: Some(retracing), ..self }
    }

    /// The rank of a reply that a run got as its nth, if it is to be offered for that.
    fn rank(&self, run: u32, position: usize, origin: Handover) -> Option<Rank> {
        let is_carried_on = self.offline.as_ref().is_some_and(|it| it.carried_on.contains(&run));
        self.runs.contains(&run).then_some(match self.retraced {
            Some(retraced) if retraced == run => Rank::Retraced(position),
            _ if is_carried_on => Rank::CarriedOn(Reverse(run), position),
            _ => Rank::Delivered(origin.segment, origin.call),
        })
    }
}

fn broken_off<'a>(run: &RunRecord<'a>) -> impl Iterator<Item = (Handover, u64)> + use<'a> {
    let segment = run.number;
    run.notes.iter().filter_map(move |note| match *note {
        RunNote::BrokeOff { call, bytes } => Some((Handover { segment, call }, bytes)),
        _ => None,
    })
}

/// Release 0.2.0 did not record which delivered replies a run replayed. It served its line's oldest first.
fn unrecorded_replays(runs: &[RunRecord], retraced: &RunRecord) -> Vec<Handover> {
    let is_that_old =
        retraced.setup.replay.as_ref().is_some_and(|it| it.keys == ReplyKeyVersion::V1);
    let choice =
        retraced.outcome.filter(|it| is_that_old && it.replayed_calls > 0).map(|it| it.replay);
    let line = |run: &RunRecord| run.setup.worker.command_sha256;
    let earlier = runs.iter().take_while(|run| run.number < retraced.number);
    let (own, others): (Vec<_>, Vec<_>) = earlier.partition(|run| line(run) == line(retraced));
    let served = match choice {
        Some(ReplayChoice::Own) => own,
        Some(ReplayChoice::All) => [own, others].concat(),
        _ => Vec::new(),
    };
    served.into_iter().flat_map(RunRecord::got).collect()
}

/// The replies that a run under this rule may serve, in no order.
pub fn offered(audit: &Audit, rule: &ShelfRule, terms: &ReplayTerms) -> Vec<ShelvedReply> {
    if rule.choice == ReplayChoice::None {
        return Vec::new();
    }
    let runs = audit.run_records();
    // Each reply that some run got, with its rank if this run may have it.
    let mut delivered = HashMap::<Handover, Option<Rank>>::default();
    for run in &runs {
        let is_retraced = rule.retraced == Some(run.number);
        let unrecorded = if is_retraced { unrecorded_replays(&runs, run) } else { Vec::new() };
        for (position, origin) in unrecorded.into_iter().chain(run.got()).enumerate() {
            let best = delivered.entry(origin).or_default();
            *best = best.iter().copied().chain(rule.rank(run.number, position, origin)).min();
        }
    }
    let mut replies = Vec::new();
    for RunRecord { number: segment, account, .. } in &runs {
        let mut end = 0;
        for &(index, reply) in &account.replies {
            let (origin, offset) = (Handover { segment: *segment, call: index }, end);
            end += u64::from(reply.bytes);
            let rank = match delivered.get(&origin) {
                Some(Some(rank)) => Some(*rank),
                None if !rule.closed.contains(segment) => None,
                _ => continue,
            };
            let Some(call) = account.call(index) else { continue };
            // Whoever raises the limit that cut a reply short wants a whole one.
            let limit = terms.default_output_tokens.get(call.model.as_str());
            let is_outgrown =
                reply.cut_at_tokens.is_some_and(|cut_at| limit != Some(&cut_at.into()));
            // A rejection costs nothing to get again, and its cause may have been mended.
            if is_outgrown || (reply.is_rejection() && rule.offline.is_none()) {
                continue;
            }
            let cost = call.cost.clone().unwrap_or_default();
            let mut shelved = ShelvedReply::undelivered(origin, call.slot, reply, offset, cost);
            if let Some(rank) = rank {
                (shelved.rank, shelved.is_undelivered) = (rank, false);
            }
            replies.push(shelved);
        }
    }
    if rule.offline.is_some() {
        mark_ambiguous(&mut replies, &runs);
    }
    replies
}

/// Other runs' replies to a request can stand in offline only if one run got them all.
fn mark_ambiguous(replies: &mut [ShelvedReply], runs: &[RunRecord]) {
    let is_spare = |reply: &ShelvedReply| matches!(reply.rank, Rank::Delivered(..));
    let keys: HashMap<_, _> =
        replies.iter().filter(|it| is_spare(it)).map(|it| (it.origin, it.key())).collect();
    if keys.is_empty() {
        return;
    }
    let all = counted(keys.values().copied());
    let mut of_one_run = BTreeSet::new();
    for run in runs {
        let got = counted(run.got().iter().filter_map(|origin| keys.get(origin).copied()));
        of_one_run
            .extend(got.into_iter().filter(|(key, got)| all.get(key) == Some(got)).map(|it| it.0));
    }
    for reply in replies.iter_mut().filter(|it| is_spare(it) && !of_one_run.contains(&it.key())) {
        reply.rank = Rank::Ambiguous;
    }
}

fn counted(keys: impl Iterator<Item = Digest>) -> HashMap<Digest, usize> {
    let mut counts = HashMap::default();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}
