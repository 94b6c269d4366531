//! Which job a new run belongs to, and which kept replies it gets.

use std::collections::BTreeMap;

use super::finish::Shortfall;
use super::{EvalJob, Jobs, JudgedRun, RunRecord};
use crate::base::{Digest, Label, label};
use crate::format::{JobTerms, ReplayChoice, ReplayQuestion, Resumption};

const INSPECT: &str = "inspect";

/// What a command does with the work of the run before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    Unknown,
    /// It asks everything again, and should get its old replies.
    Afresh,
    /// It skips what it has done. It may ask for epoch 2 with the very request of epoch 1, so an old reply
    /// would be a sample counted twice.
    CarriesOn,
    /// The same, for work that another line began.
    Resumes,
}

pub struct CommandLine {
    /// Of all its words.
    pub whole_sha256: Digest,
    /// Of those that count, which leaves out a known harness's options for pace and display.
    pub sha256: Digest,
    /// A new job's name starts with this.
    pub program: String,
    pub harness: Option<Label>,
    pub restart: Restart,
    /// Both are as in [`JobTerms`].
    pub resumes: Option<Resumption>,
    pub least_tasks: Option<usize>,
    /// Those that it names, as they are now.
    pub files: BTreeMap<String, Digest>,
}

/// What the user has said with `--job` and `--replay`.
#[derive(Clone, Copy, Default)]
pub struct JobWish {
    pub job: Option<Label>,
    pub replay: Option<ReplayChoice>,
}

/// What only the user can know.
#[derive(Debug, PartialEq)]
pub enum JobQuestion {
    /// The line resumes some work, and it could be that of any of these.
    WhichJob(Vec<Label>),
    /// Is the job's result to be repeated, or are new samples wanted?
    Finished(Label),
    /// The same, unless the job is to be completed.
    LooksFinished(Label, Shortfall),
    /// Does the command start afresh, or carry on?
    Restart(Label),
}

#[derive(Debug)]
pub struct RunStart {
    pub terms: JobTerms,
    /// How the user says that this line restarts, for the store to remember.
    pub answer: Option<ReplayChoice>,
    /// The job is new, and the user has not asked for that. The line may be an unfinished job's, changed a little.
    pub may_be_a_slip: bool,
}

impl CommandLine {
    /// A line that runs no known harness, so that all of its words count.
    pub fn of_unknown(program: String, sha256: Digest, files: BTreeMap<String, Digest>) -> Self {
        Self {
            whole_sha256: sha256,
            sha256,
            program,
            harness: None,
            restart: Restart::Unknown,
            resumes: None,
            least_tasks: None,
            files,
        }
    }

    pub fn ran_in(&self, run: &RunRecord) -> bool {
        match run.terms() {
            Some(terms) => terms.line_sha256 == self.sha256,
            None => [self.sha256, self.whole_sha256].contains(&run.setup.worker.command_sha256),
        }
    }

    /// The files on the line that are not as they were when a run started. One that the run wrote is its output.
    pub fn files_changed_since(&self, run: &RunRecord) -> Vec<&str> {
        let is_output = |name| run.outcome.is_some_and(|it| it.written().any(|(it, _)| it == name));
        let differs = |name, now| run.setup.worker.files.get(name).is_some_and(|then| then != now);
        let changed =
            self.files.iter().filter(|(name, now)| differs(*name, *now) && !is_output(*name));
        changed.map(|(name, _)| name.as_str()).collect()
    }

    fn carries_on(&self) -> bool {
        matches!(self.restart, Restart::CarriesOn | Restart::Resumes)
    }
}

impl<'a> Jobs<'a> {
    pub fn start(&self, line: &CommandLine, wish: JobWish) -> Result<RunStart, JobQuestion> {
        let name = match wish.job {
            Some(name) => name,
            None => self.job_of(line)?,
        };
        let job = self.job(name);
        let replay = match wish.replay {
            Some(given) => given,
            None => self.replies_for(line, job)?,
        };
        let is_unfinished = job.is_some_and(|job| job.shortfall.is_some());
        let says_how_it_restarts = |given: &ReplayChoice| {
            is_unfinished && matches!(given, ReplayChoice::Unfinished | ReplayChoice::Undelivered)
        };
        Ok(RunStart {
            terms: JobTerms {
                name,
                line_sha256: line.sha256,
                harness: line.harness,
                replay,
                carries_on: line.carries_on()
                    || (is_unfinished && replay == ReplayChoice::Undelivered),
                resumes: line.resumes,
                least_tasks: line.least_tasks,
            },
            answer: wish.replay.filter(says_how_it_restarts),
            may_be_a_slip: job.is_none() && wish.job.is_none() && wish.replay.is_none(),
        })
    }

    /// The job of a run that names none.
    fn job_of(&self, line: &CommandLine) -> Result<Label, JobQuestion> {
        if line.restart == Restart::Resumes {
            let named_log =
                self.latest_writer(|_, digest| line.files.values().any(|it| it == digest));
            if let Some(job) = named_log.and_then(|run| run.job) {
                return Ok(job);
            }
            let unfinished = self.list.iter().filter(|job| job.shortfall.is_some());
            let of_harness = unfinished.filter(|job| self.may_be_of(job, line.harness));
            match of_harness.map(|job| job.name).collect::<Vec<_>>()[..] {
                [] => (),
                [job] => return Ok(job),
                ref several => return Err(JobQuestion::WhichJob(several.into())),
            }
        }
        let new_name = || label(&format!("{}-{}", line.program, &line.sha256.short()[..8]));
        Ok(self.latest_run_of(line).and_then(|run| run.job).unwrap_or_else(new_name))
    }

    /// The replies for a run that names none.
    fn replies_for(
        &self,
        line: &CommandLine,
        job: Option<&EvalJob>,
    ) -> Result<ReplayChoice, JobQuestion> {
        let Some(&EvalJob { name, shortfall, .. }) = job.filter(|_| !line.carries_on()) else {
            return Ok(ReplayChoice::Undelivered);
        };
        match shortfall {
            None if self.has_a_file_changed(line, name) => Ok(ReplayChoice::Undelivered),
            None => Err(JobQuestion::Finished(name)),
            Some(shortfall) if shortfall.looks_like_a_result() => {
                Err(JobQuestion::LooksFinished(name, shortfall))
            }
            Some(_) if line.restart == Restart::Afresh => Ok(ReplayChoice::Unfinished),
            Some(_) => {
                let has_used_replies =
                    self.unfinished_runs_of(name).any(|it| it.record.was_given_a_reply());
                // With none, both answers would serve the same replies.
                let needless = (!has_used_replies).then_some(ReplayChoice::Undelivered);
                self.remembered_answer(line).or(needless).ok_or(JobQuestion::Restart(name))
            }
        }
    }

    /// Earlier releases did not record a run's harness, and a script may run Inspect AI.
    fn may_be_of(&self, job: &EvalJob, harness: Option<Label>) -> bool {
        self.runs_of(job.name).any(|JudgedRun { record, .. }| {
            let ran_inspect = record.outcome.is_some_and(|it| it.inspect_logs.is_some());
            record.terms().is_none_or(|terms| terms.harness == harness)
                || (ran_inspect && harness == Some(label(INSPECT)))
        })
    }

    fn has_a_file_changed(&self, line: &CommandLine, job: Label) -> bool {
        let of_line = self.runs_of(job).find(|run| line.ran_in(&run.record));
        let latest = of_line.or(self.runs_of(job).next());
        latest.is_some_and(|run| !line.files_changed_since(&run.record).is_empty())
    }

    /// An answer lapses when a file on its line changes, since a script may have been given checkpoints.
    fn remembered_answer(&self, line: &CommandLine) -> Option<ReplayChoice> {
        let mut of_line = self.runs.iter().rev().filter(|run| line.ran_in(&run.record));
        let (run, answer) =
            of_line.find_map(|run| match run.record.setup.replay.as_ref()?.answered? {
                (ReplayQuestion::Restart, answer) => Some((run, answer)),
                (ReplayQuestion::Repeat, _) => None,
            })?;
        line.files_changed_since(&run.record).is_empty().then_some(answer)
    }

    fn latest_run_of(&self, line: &CommandLine) -> Option<&JudgedRun<'a>> {
        self.runs.iter().rfind(|run| run.job.is_some() && line.ran_in(&run.record))
    }

    /// The latest run that wrote a file which passes the test, by its name and its digest.
    pub fn latest_writer(
        &self,
        is_sought: impl Fn(&str, &Digest) -> bool,
    ) -> Option<&JudgedRun<'a>> {
        self.runs.iter().filter(|run| run.job.is_some()).rfind(|run| {
            run.record.outcome.is_some_and(|it| it.written().any(|(name, it)| is_sought(name, it)))
        })
    }

    /// The runs whose used replies a run may get under this choice, newest first.
    pub fn runs_to_serve(
        &self,
        line: &CommandLine,
        job: Label,
        choice: ReplayChoice,
    ) -> Vec<&JudgedRun<'a>> {
        // The one job of earlier releases may hold the runs of many evaluations.
        let is_own = |run: &&JudgedRun| run.record.terms().is_some() || line.ran_in(&run.record);
        match choice {
            ReplayChoice::All => self.runs.iter().rev().collect(),
            ReplayChoice::Own => self.runs_of(job).filter(is_own).collect(),
            ReplayChoice::Unfinished => self.unfinished_runs_of(job).collect(),
            ReplayChoice::Undelivered | ReplayChoice::None => Vec::new(),
        }
    }

    /// The run whose result an offline run is to give again: its job's latest. `None` for a new line.
    pub fn run_to_retrace(&self, line: &CommandLine, job: Option<Label>) -> Option<&JudgedRun<'a>> {
        let of_line = self.latest_run_of(line).filter(|run| job.is_none() || run.job == job);
        match of_line {
            Some(run) if run.record.terms().is_none() && run.shortfall.is_none() => Some(run),
            _ => self.runs_of(job.or(of_line.and_then(|run| run.job))?).next(),
        }
    }
}
