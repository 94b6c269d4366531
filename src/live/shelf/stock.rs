//! Which replies go on a run's shelf, and in what order. It is pure.
//!
//! That follows from which runs *got* each reply. One that no run got is *undelivered*, and belongs to no job.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use super::ShelvedReply;
use super::lines::{LineOffer, LineShelf};
use crate::audit::Audit;
use crate::base::{Digest, Label};
use crate::format::{
    CallId, CommandOutcome, MissKind, ReplayChoice, ReplayTerms, ReplyKeyVersion, RunNote,
};
use crate::rules::{Batches, CommandLine, Jobs, JudgedRun, LineState, RunRecord};

/// Of the replies to one request, the least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// The run that is retraced got it, as its nth.
    Retraced(u32),
    /// Offline only: a run that the retraced one carried on got it. The newest run's come first, since a run
    /// that bought a reply again did so in place of an older one.
    CarriedOn(Reverse<u32>, u32),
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
    pub(super) broken_off: Vec<(CallId, u64)>,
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
    fn rank(&self, run: u32, position: u32, origin: CallId) -> Option<Rank> {
        let is_carried_on = self.offline.as_ref().is_some_and(|it| it.carried_on.contains(&run));
        self.runs.contains(&run).then_some(match self.retraced {
            Some(retraced) if retraced == run => Rank::Retraced(position),
            _ if is_carried_on => Rank::CarriedOn(Reverse(run), position),
            _ => Rank::Delivered(origin.segment, origin.call),
        })
    }
}

fn broken_off<'a>(run: &RunRecord<'a>) -> impl Iterator<Item = (CallId, u64)> + use<'a> {
    let segment = run.number;
    run.notes.iter().filter_map(move |note| match *note {
        RunNote::BrokeOff { call, bytes } => Some((CallId { segment, call }, bytes)),
        _ => None,
    })
}

/// Release 0.2.0 did not record which delivered replies a run replayed. It served its line's oldest first.
fn unrecorded_replays(runs: &[RunRecord], retraced: &RunRecord) -> Vec<CallId> {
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

/// What the store's runs have done with one reply.
#[derive(Clone, Copy)]
enum ReplyUse {
    Undelivered,
    /// Some run got it, and a run under this rule may not have it.
    Withheld,
    Offered(Rank),
}

/// By run, and then by the call's number. A map of a million would take four times the memory.
struct ReplyUses(HashMap<u32, Vec<ReplyUse>>);

impl ReplyUses {
    fn under(rule: &ShelfRule, runs: &[RunRecord]) -> Self {
        let unused = |run: &RunRecord| {
            (run.number, vec![ReplyUse::Undelivered; run.account.calls.len() + 1])
        };
        let mut uses: HashMap<_, _> = runs.iter().map(unused).collect();
        for run in runs {
            let is_retraced = rule.retraced == Some(run.number);
            let unrecorded = if is_retraced { unrecorded_replays(runs, run) } else { Vec::new() };
            for (position, origin) in (0..).zip(unrecorded.into_iter().chain(run.got())) {
                let Some(known) =
                    uses.get_mut(&origin.segment).and_then(|it| it.get_mut(origin.call as usize))
                else {
                    continue;
                };
                let earlier = if let ReplyUse::Offered(rank) = *known { Some(rank) } else { None };
                let best = earlier.into_iter().chain(rule.rank(run.number, position, origin)).min();
                *known = best.map_or(ReplyUse::Withheld, ReplyUse::Offered);
            }
        }
        Self(uses)
    }

    fn of(&self, origin: CallId) -> ReplyUse {
        let known = self.0.get(&origin.segment).and_then(|it| it.get(origin.call as usize));
        known.copied().unwrap_or(ReplyUse::Withheld)
    }
}

/// The replies, in no order, and the lines of batches that a run under this rule may serve.
pub fn offered(
    audit: &Audit,
    rule: &ShelfRule,
    terms: &ReplayTerms,
) -> (Vec<ShelvedReply>, LineShelf) {
    if rule.choice == ReplayChoice::None {
        return Default::default();
    }
    let runs = audit.run_records();
    let uses = ReplyUses::under(rule, &runs);
    let mut replies = offered_replies(&runs, rule, terms, &uses);
    let mut lines = offered_lines(&audit.timeline.batches.all, rule, &uses);
    if rule.offline.is_some() {
        let replies = replies.iter_mut().map(|it| (it.origin, it.key(), &mut it.rank));
        let lines = lines.iter_mut().map(|(call, key, rank)| (*call, *key, rank));
        mark_ambiguous(replies.chain(lines), &runs);
    }
    let mut line_shelf = LineShelf::default();
    line_shelf.put(lines.into_iter().map(|(call, key, rank)| LineOffer::new(call, key, rank)));
    (replies, line_shelf)
}

fn offered_replies(
    runs: &[RunRecord],
    rule: &ShelfRule,
    terms: &ReplayTerms,
    uses: &ReplyUses,
) -> Vec<ShelvedReply> {
    // Growing the list by doubling would, for a moment, need its memory twice.
    let mut replies = Vec::with_capacity(runs.iter().map(|run| run.account.replies.len()).sum());
    for &RunRecord { number: segment, account, outcome, .. } in runs {
        for (offset, entry) in account.placed_replies().filter(|(_, entry)| !entry.is_batch_line) {
            let (origin, reply) = (entry.origin(segment), entry.reply.clone());
            // A client that lived, and has the id, may mean to fetch the reply later.
            let is_awaited =
                reply.background && outcome.is_some_and(CommandOutcome::has_done_its_work);
            let rank = match uses.of(origin) {
                ReplyUse::Offered(rank) => Some(rank),
                ReplyUse::Undelivered if !rule.closed.contains(&segment) && !is_awaited => None,
                _ => continue,
            };
            let Some(call) = account.call(entry.call) else { continue };
            // Whoever raises the limit that cut a reply short wants a whole one.
            let limit = terms.default_output_tokens.get(call.names.model.as_str());
            let is_outgrown =
                reply.details.cut_at_tokens.is_some_and(|cut_at| limit != Some(&cut_at.into()));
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
    replies
}

fn offered_lines(
    batches: &Batches,
    rule: &ShelfRule,
    uses: &ReplyUses,
) -> Vec<(CallId, Digest, Rank)> {
    let usable = batches.lines().filter(|(_, line)| !matches!(line.state, LineState::Failed(..)));
    let ranked = usable.filter_map(|(call, line)| {
        let rank = match uses.of(call) {
            ReplyUse::Offered(rank) => rank,
            ReplyUse::Withheld => return None,
            // Someone means to fetch it by its id, so only a run that asks for everything may take it from them.
            ReplyUse::Undelivered
                if batches.list[line.holder].is_awaited && rule.choice != ReplayChoice::All =>
            {
                return None;
            }
            ReplyUse::Undelivered => Rank::Undelivered(call.segment, call.call),
        };
        Some((call, line.key, rank))
    });
    ranked.collect()
}

/// The store's replies to background calls, under each of their ids.
pub fn background_replies<'a>(
    audit: &'a Audit,
) -> impl Iterator<Item = (String, ShelvedReply)> + 'a {
    let accounts = audit.timeline.segments.iter().filter_map(|it| Some((it.number, it.account()?)));
    accounts.flat_map(|(segment, account)| {
        let entries = account.placed_replies().filter(|(_, entry)| entry.reply.background);
        let calls =
            entries.filter_map(|(offset, entry)| Some((offset, entry, account.call(entry.call)?)));
        calls.flat_map(move |(offset, entry, call)| {
            let cost = call.cost.clone().unwrap_or_default();
            let reply = ShelvedReply::undelivered(
                entry.origin(segment),
                None,
                entry.reply.clone(),
                offset,
                cost,
            );
            call.ids
                .iter()
                .flat_map(|ids| ids.split(' '))
                .map(move |id| (id.to_owned(), reply.clone()))
        })
    })
}

/// Other runs' replies to a request can stand in offline only if one run got them all.
fn mark_ambiguous<'a>(
    offers: impl Iterator<Item = (CallId, Digest, &'a mut Rank)>,
    runs: &[RunRecord],
) {
    let spare: Vec<_> = offers.filter(|(.., rank)| matches!(rank, Rank::Delivered(..))).collect();
    if spare.is_empty() {
        return;
    }
    let keys: HashMap<_, _> = spare.iter().map(|(origin, key, _)| (*origin, *key)).collect();
    let all = counted(keys.values().copied());
    let mut of_one_run = BTreeSet::new();
    for run in runs {
        let got = counted(run.got().iter().filter_map(|origin| keys.get(origin).copied()));
        of_one_run
            .extend(got.into_iter().filter(|(key, got)| all.get(key) == Some(got)).map(|it| it.0));
    }
    for (_, _, rank) in spare.into_iter().filter(|(_, key, _)| !of_one_run.contains(key)) {
        *rank = Rank::Ambiguous;
    }
}

fn counted(keys: impl Iterator<Item = Digest>) -> HashMap<Digest, usize> {
    let mut counts = HashMap::default();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}
