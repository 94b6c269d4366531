//! Whether a run leaves its job *finished*. That takes evidence, since many harnesses exit 0 after errors.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{RunRecord, finish_v1};
use crate::base::Digest;
use crate::format::{InspectLogs, MissKind, Resumption, RunNote};

/// The first thing that keeps a job from being finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    /// attestor has not seen the run to its end.
    Cut,
    /// The command failed, or was interrupted.
    Ending,
    /// A process that the command left behind was still making calls.
    LeftCalling,
    Refused,
    FailedLog,
    /// The run took up only a part of the work, and nothing shows that the rest was ever done.
    Partial,
    /// So many lines of its batches have no outcome yet.
    Outstanding(usize),
    /// So many requests went unanswered, and no retry made up for them.
    Unanswered(usize),
    /// So many went unanswered in the runs that this one carries on, and it skipped them.
    NeverAskedAgain(usize),
    NoAnswer,
    /// Nothing failed, but Inspect AI made calls and none of its logs could be read.
    Unconfirmed,
}

impl Shortfall {
    /// Whether the command may have taken the run for a success, and have left a result.
    pub fn looks_like_a_result(self) -> bool {
        matches!(self, Self::Unanswered(_) | Self::NeverAskedAgain(_) | Self::Unconfirmed)
    }
}

/// For each request, why each of its open tries was missed.
type Misses = HashMap<Digest, Vec<MissKind>>;

/// What a run that carries on inherits from the job's runs, back to the last that started afresh.
#[derive(Clone, Default)]
pub struct JobProgress {
    misses: Misses,
    has_answer: bool,
    lines_outstanding: usize,
    /// From the latest run that used Inspect AI.
    logs: Option<InspectLogs>,
    has_failed_log: bool,
    /// Whether each of Inspect's tasks has succeeded, and how many there must be.
    tasks: BTreeMap<String, bool>,
    least_tasks: usize,
    /// The latest run that was to try all the work stopped before its end.
    has_untried_work: bool,
}

impl JobProgress {
    /// Takes in the job's next run. `keys_got` gives the key of each reply that the run got. Returns what keeps the
    /// job from being finished now, and the requests that are unanswered.
    pub fn add(
        &mut self,
        run: &RunRecord,
        keys_got: impl FnOnce() -> Vec<Digest>,
    ) -> (Option<Shortfall>, Vec<(Digest, MissKind)>) {
        if !run.carries_on() {
            *self = Self::default();
        }
        let is_unmarked =
            |note: &RunNote| matches!(note, RunNote::AskedAgain { marked: false, .. });
        let notes = || run.notes.iter().chain(&run.batches.notes);
        let needs_keys = !self.misses.is_empty() || notes().any(is_unmarked);
        let mut keys_got = if needs_keys { keys_got() } else { Vec::new() };
        for key in &keys_got {
            self.misses.get_mut(key).and_then(Vec::pop);
        }
        let skipped = count(&self.misses);
        keys_got.sort_unstable();
        let has_repeats = keys_got.windows(2).any(|pair| pair[0] == pair[1]);
        let own = own_misses(notes(), has_repeats);
        let missed = count(&own);
        for (key, kinds) in own {
            self.misses.entry(key).or_default().extend(kinds);
        }
        self.misses.retain(|_, kinds| !kinds.is_empty());
        self.has_answer |= run.has_got_a_reply();
        self.lines_outstanding += run.batches.outstanding;
        self.note_coverage(run);

        let shortfall = self.shortfall(run, missed, skipped);
        let misses = self.misses.iter();
        let unanswered =
            misses.flat_map(|(key, kinds)| kinds.iter().map(|it| (*key, *it))).collect();
        if shortfall.is_none() {
            self.misses.clear();
        }
        (shortfall, unanswered)
    }

    /// Takes in which parts of the work the run shows to be done.
    fn note_coverage(&mut self, run: &RunRecord) {
        let resumes = run.terms().and_then(|terms| terms.resumes);
        if resumes != Some(Resumption::Failures) {
            self.has_untried_work = run.outcome.is_none_or(|it| !it.has_ended_well());
        }
        if resumes.is_none() {
            self.least_tasks = run.terms().and_then(|terms| terms.least_tasks).unwrap_or(0);
        }
        let Some(outcome) = run.outcome.filter(|it| it.inspect_logs.is_some()) else { return };
        // Only a line that resumes leaves some tasks as they were.
        if resumes.is_none() {
            self.tasks.clear();
        }
        self.tasks.extend(outcome.inspect_tasks.clone());
        (self.logs, self.has_failed_log) = (outcome.inspect_logs, outcome.has_failed_log);
    }

    fn is_partial(&self, run: &RunRecord) -> bool {
        let lacks_tasks = self.tasks.len() < self.least_tasks || self.tasks.values().any(|it| !it);
        let resumes = run.terms().is_some_and(|terms| terms.resumes.is_some());
        resumes && (self.has_untried_work || lacks_tasks)
    }

    /// As [`Self::add`], for a run of an earlier release.
    pub(super) fn add_earlier(&mut self, run: &RunRecord) -> Option<Shortfall> {
        self.has_answer |= run.has_got_a_reply();
        run.outcome.map_or(Some(Shortfall::Cut), |it| finish_v1::shortfall(it, run.account))
    }

    fn shortfall(&self, run: &RunRecord, missed: usize, skipped: usize) -> Option<Shortfall> {
        let Some(outcome) = run.outcome else { return Some(Shortfall::Cut) };
        // Inspect retries a failed call itself, and else gives its sample an error.
        let may_lack_answers = self.logs != Some(InspectLogs::Clean);
        let rules = [
            (!outcome.has_ended_well() && !outcome.left_calling, Shortfall::Ending),
            (outcome.left_calling, Shortfall::LeftCalling),
            (outcome.refused_calls > 0, Shortfall::Refused),
            (self.has_failed_log, Shortfall::FailedLog),
            (self.is_partial(run), Shortfall::Partial),
            (self.lines_outstanding > 0, Shortfall::Outstanding(self.lines_outstanding)),
            (!self.has_answer, Shortfall::NoAnswer),
            (may_lack_answers && missed > 0, Shortfall::Unanswered(missed + skipped)),
            (may_lack_answers && skipped > 0, Shortfall::NeverAskedAgain(skipped)),
            (self.logs == Some(InspectLogs::Missing), Shortfall::Unconfirmed),
        ];
        rules.into_iter().find(|(applies, _)| *applies).map(|(_, shortfall)| shortfall)
    }
}

fn count(misses: &Misses) -> usize {
    misses.values().map(Vec::len).sum()
}

/// A later equal request makes up for one miss. But where a run has the same request answered twice, it may be
/// another sample, and so counts only if its client marks it as a retry.
fn own_misses<'a>(notes: impl Iterator<Item = &'a RunNote>, has_repeats: bool) -> Misses {
    let mut misses = Misses::default();
    for note in notes {
        match note {
            RunNote::Missed { key, how } => misses.entry(*key).or_default().push(*how),
            RunNote::AskedAgain { marked: false, .. } if has_repeats => (),
            RunNote::AskedAgain { key, .. } => drop(misses.get_mut(key).and_then(Vec::pop)),
            RunNote::DiedAsking { key } => {
                let kinds = misses.entry(*key).or_default();
                if let Some(at) = kinds.iter().rposition(|kind| *kind == MissKind::Left) {
                    kinds.remove(at);
                }
            }
            RunNote::BrokeOff { .. } | RunNote::FreeReply { .. } => (),
        }
    }
    misses
}
