//! Sees to it that buying a reply again is never silent. It is pure.
//!
//! It knows the replies that earlier runs got, and that this run is not offered. If the run's very first request has
//! one in an unfinished job, its line is probably that job's with a small change, and nothing is bought. Otherwise
//! the user is told at the first such call, and of the amount at the end.

use foldhash::{HashMap, HashSet};

use super::codes;
use crate::base::{Digest, Dollars, Finding, Label, Money, count};
use crate::format::{CallId, ReplayChoice};
use crate::live::shelf::Shelf;
use crate::rules::{Batch, Batches, Booking, Jobs, LineState, RunStart};

#[derive(Default)]
pub struct Rebuying {
    /// For each request, by the start of its key, how many of those replies have not been bought again yet.
    withheld: HashMap<u64, Withheld>,
    /// The requests that are lines of a batch which a run has left to be fetched, or has fetched for no job.
    in_other_batches: HashSet<u64>,
    /// The jobs, by their positions.
    jobs: Vec<JobBrief>,
    guard: Guard,
    /// A run that carries on, or was told to buy everything, is not warned.
    says_so: bool,
    has_warned: bool,
    calls: usize,
    cost: Money,
    /// Some reply that was bought again is another job's.
    needs_all: bool,
}

struct JobBrief {
    name: Label,
    is_own: bool,
    is_unfinished: bool,
}

struct Withheld {
    replies: u32,
    /// The job that matters most among those that got one: this run's own, or else an unfinished one.
    job: u32,
}

#[derive(Default)]
enum Guard {
    #[default]
    Off,
    AwaitsFirstRequest,
    /// By a request that this unfinished job has a reply to.
    Tripped(Label),
}

impl Rebuying {
    pub fn new(jobs: &Jobs, start: &RunStart, shelf: &Shelf) -> Self {
        let mut rebuying = Self::default();
        let says_so = !start.terms.carries_on && start.terms.replay != ReplayChoice::None;
        if !says_so && !start.may_be_a_slip {
            return rebuying;
        }
        if start.may_be_a_slip {
            rebuying.guard = Guard::AwaitsFirstRequest;
        }
        let mut briefs: Vec<_> = (jobs.list.iter().rev())
            .map(|job| JobBrief {
                name: job.name,
                is_own: job.name == start.terms.name,
                is_unfinished: job.shortfall.is_some(),
            })
            .collect();
        briefs.sort_by_key(|job| (!job.is_own, !job.is_unfinished));
        let mut offered: Vec<_> = shelf.delivered().collect();
        offered.sort_unstable();
        let mut withheld = Vec::<(CallId, u32)>::new();
        for (job, brief) in (0..).zip(&briefs) {
            let got = jobs.runs_of(brief.name).flat_map(|run| run.record.got());
            withheld
                .extend(got.filter(|it| offered.binary_search(it).is_err()).map(|it| (it, job)));
        }
        withheld.sort_unstable();
        withheld.dedup_by_key(|(origin, _)| *origin);
        for (origin, key) in jobs.answer_keys() {
            if let Ok(at) = withheld.binary_search_by_key(&origin, |(origin, _)| *origin) {
                let job = withheld[at].1;
                let known =
                    rebuying.withheld.entry(key.start()).or_insert(Withheld { replies: 0, job });
                (known.replies, known.job) = (known.replies + 1, known.job.min(job));
            }
        }
        Self { jobs: briefs, says_so, ..rebuying }
    }

    /// Such lines may be in no job's runs, and are as dear to a run that carries on as to any other.
    pub fn watch_batches(&mut self, batches: &Batches, start: &RunStart, shelf: &Shelf) {
        if matches!(start.terms.replay, ReplayChoice::None | ReplayChoice::All) {
            return;
        }
        let is_apart = |batch: &Batch| {
            !batch.delivered_in.contains(&batch.run)
                && (batch.is_awaited || !batch.delivered_in.is_empty())
        };
        let lines = batches.lines().map(|(_, line)| line).filter(|line| {
            is_apart(&batches.list[line.holder])
                && !matches!(line.state, LineState::Failed(..))
                && !shelf.lines.knows(&[line.key])
        });
        self.in_other_batches = lines.map(|line| line.key.start()).collect();
    }

    fn job_with(&self, keys: &[Digest]) -> Option<&JobBrief> {
        let withheld = keys.iter().filter_map(|key| self.withheld.get(&key.start()));
        self.jobs.get(withheld.filter(|it| it.replies > 0).map(|it| it.job).min()? as usize)
    }

    /// Whether the command is to be ended before it buys anything.
    pub fn stops(&mut self, keys: &[Digest]) -> bool {
        if let Guard::AwaitsFirstRequest = self.guard {
            let unfinished = self.job_with(keys).filter(|job| job.is_unfinished);
            self.guard = unfinished.map_or(Guard::Off, |job| Guard::Tripped(job.name));
        }
        self.slip().is_some()
    }

    /// The unfinished job that the run was taken for.
    pub fn slip(&self) -> Option<Label> {
        if let Guard::Tripped(job) = self.guard { Some(job) } else { None }
    }

    /// A request is to be bought. The warning is returned only once.
    pub fn note_asked(&mut self, keys: &[Digest]) -> Option<Finding> {
        if self.has_warned {
            return None;
        }
        let Some(job) = self.job_with(keys).filter(|_| self.says_so) else {
            self.has_warned = keys.iter().any(|key| self.in_other_batches.contains(&key.start()));
            let finding = || {
                codes::BUYING_AGAIN
                    .says("a request is being bought again that an earlier batch has already")
            };
            let hint = "if you want new samples, all is well; --replay all takes that batch's lines instead";
            return self.has_warned.then(|| finding().hint(hint));
        };
        let message =
            format!("a reply is being bought again that job {} has got already", job.name);
        let finding = codes::BUYING_AGAIN.says(message).hint(format!(
            "if you want new samples, all is well; to copy that job's instead, press Ctrl-C and add --replay {}",
            if job.is_own { ReplayChoice::Own } else { ReplayChoice::All }
        ));
        self.has_warned = true;
        Some(finding)
    }

    pub fn note_bought(&mut self, booking: &Booking) {
        let Some((reply, _)) = booking.ending().reply.as_ref().filter(|_| self.says_so) else {
            return;
        };
        let Some(withheld) = self.withheld.get_mut(&reply.key.start()).filter(|it| it.replies > 0)
        else {
            return;
        };
        withheld.replies -= 1;
        self.needs_all |= self.jobs.get(withheld.job as usize).is_some_and(|job| !job.is_own);
        self.calls += 1;
        self.cost += &booking.cost().unwrap_or_default();
    }

    pub fn summary(&self) -> Option<Finding> {
        let (replies, cost) = (count(self.calls, "reply"), Dollars::Rounded.about(&self.cost));
        let choice = if self.needs_all { ReplayChoice::All } else { ReplayChoice::Own };
        let message = format!("{replies} that earlier runs had got were bought again, for {cost}");
        let hint = format!(
            "that is right for new samples; --replay {choice} would have copied the old ones"
        );
        (self.calls > 0).then(|| codes::BOUGHT_AGAIN.says(message).hint(hint))
    }
}
