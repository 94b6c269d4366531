//! Several evaluations in one store, with repeats, on harnesses of both kinds. They all ask the same questions, and
//! they and attestor are killed at random. Their user runs any line at any time, and answers attestor truthfully.

use super::*;
use crate::format::{InspectLogs, ReplayChoice, ReplayQuestion, ReplayTerms};
use crate::live::run::{BatchBooks, Rebuying};
use crate::rules::{CommandLine, JobQuestion, JobWish, Restart};

const JOB_SEEDS: u64 = 30;
const TROUBLED_RUNS: usize = 14;
pub const JOB_QUESTIONS: u8 = 3;
const EPOCHS: u8 = 2;
pub const SAMPLES: u8 = JOB_QUESTIONS * EPOCHS;

pub(super) struct Harness {
    line: CommandLine,
    /// Whether attestor knows that or not.
    keeps_checkpoints: bool,
    /// Whether its user ever wants a finished job run again.
    pub is_repeated: bool,
    /// The reply that it counts for each sample.
    pub counted: RefCell<BTreeMap<u8, Vec<u8>>>,
}

impl Harness {
    pub fn new(name: &str, restart: Restart, keeps_checkpoints: bool) -> Self {
        let unknown = CommandLine::of_unknown(name.into(), Digest::of(name), BTreeMap::new());
        let line = CommandLine { restart, ..unknown };
        Self {
            line,
            keeps_checkpoints,
            is_repeated: !keeps_checkpoints,
            counted: RefCell::default(),
        }
    }

    /// What its user picks from the lines that a question offers. `None` leaves the job as it is.
    fn answer(&self, question: &JobQuestion, wants_new_samples: bool) -> Option<ReplayChoice> {
        match question {
            JobQuestion::Finished(_) if !self.is_repeated => None,
            JobQuestion::Finished(_) if wants_new_samples => Some(ReplayChoice::None),
            JobQuestion::Finished(_) => Some(ReplayChoice::Own),
            _ if self.keeps_checkpoints => Some(ReplayChoice::Undelivered),
            _ => Some(ReplayChoice::Unfinished),
        }
    }
}

/// Has a harness ask for the samples that it lacks. Returns whether it died.
type Drive = fn(&World, &Harness, &mut CommandCalls, &mut Clients) -> Result<bool>;

impl World {
    /// Returns whether the run was stopped as a changed line.
    fn run_line(
        &self,
        checked: &CheckedStore,
        writer: Writer,
        harness: &Harness,
        mut wish: JobWish,
        drive: Drive,
    ) -> Result<bool> {
        let (audit, jobs) = (&checked.audit, checked.audit.jobs());
        if let Err(question) = jobs.start(&harness.line, wish) {
            let Some(choice) = harness.answer(&question, self.chance(50)) else { return Ok(false) };
            wish.replay = Some(choice);
        }
        let start = jobs.start(&harness.line, wish).unwrap();
        let answered = start.answer.map(|answer| (ReplayQuestion::Restart, answer));
        let replay = Some(ReplayTerms { answered, ..ReplayTerms::default() });
        let setup =
            SegmentSetup { job: Some(start.terms.clone()), replay, ..SegmentSetup::default() };
        let rule = ShelfRule::for_job(&jobs, &harness.line, start.terms.name, start.terms.replay);
        let (desk, mut clients) = self.desk(checked, &rule);
        let mut calls =
            CommandCalls::new(desk, Some(LiveSegment::open(audit, writer, setup, None)?));
        calls.open_batches(BatchBooks::of(audit));
        calls.rebuying = Rebuying::new(&jobs, &start, &calls.desk.shelf);

        if !harness.keeps_checkpoints {
            harness.counted.borrow_mut().clear();
        }
        let has_died = drive(self, harness, &mut calls, &mut clients)?;
        let mut segment = calls.segment.take().unwrap();
        let replayed_calls = calls.desk.tally.replayed;
        segment.command = Some(CommandOutcome {
            exit_code: Some(has_died.into()),
            replayed_calls,
            inspect_logs: self.has_inspect_logs.then_some(InspectLogs::Clean),
            ..Default::default()
        });
        segment.close(None, false).map(|_| calls.rebuying.slip().is_some())
    }

    fn make_calls(
        &self,
        harness: &Harness,
        calls: &mut CommandCalls,
        clients: &mut Clients,
    ) -> Result<bool> {
        let mut samples: Vec<_> =
            (0..SAMPLES).filter(|it| !harness.counted.borrow().contains_key(it)).collect();
        self.provider.borrow_mut().rng.shuffle(&mut samples);
        self.provider.borrow_mut().has_no_client = false;
        calls.desk.welcome(Caller::Command);
        let mut has_died = false;
        while !(clients.tasks.is_empty() && samples.is_empty()) {
            while clients.tasks.len() < 3
                && let Some(sample) = samples.pop()
            {
                let client = clients.template.clone();
                let task = async move {
                    Ok([vec![sample], client.answer(sample % JOB_QUESTIONS).await?].concat())
                };
                clients.tasks.push((Caller::Command, Box::pin(task)));
            }
            for got in
                clients.advance().into_iter().filter_map(|(_, got)| got).filter(|_| !has_died)
            {
                harness.counted.borrow_mut().insert(got[0], got[1..].into());
            }
            clients.inbox.try_iter().for_each(|message| calls.handle(message));
            calls.commit(false);
            calls.desk.failure.take().map_or(Ok(()), Err)?;
            if calls.rebuying.slip().is_some() {
                assert!(calls.segment.as_ref().unwrap().ledger.account().calls.is_empty());
                return Ok(true);
            }
            if !has_died && self.chance(12) {
                (has_died, self.provider.borrow_mut().has_no_client) = (true, true);
                calls.desk.dismiss(Caller::Command);
                calls.notes.note_death();
                samples.clear();
            }
        }
        Ok(has_died)
    }

    fn check_harnesses(&self, harnesses: &[Harness]) {
        let counted: Vec<_> =
            harnesses.iter().flat_map(|it| it.counted.borrow().clone().into_values()).collect();
        let seed = self.seed;
        assert_eq!(
            BTreeSet::from_iter(&counted).len(),
            counted.len(),
            "seed {seed}: a reply counts twice"
        );
    }
}

/// What the runs of one world came to.
#[derive(Default)]
pub struct Totals {
    pub slips: usize,
    pub replayed: usize,
}

impl World {
    /// Runs the harnesses at random amid trouble, and then each once more with none. Every job must then be finished.
    pub fn run_every_job(&mut self, harnesses: &[Harness], drive: Drive, totals: &mut Totals) {
        let seed = self.seed;
        self.replies_max = usize::MAX;
        let troubled: Vec<_> = (0..TROUBLED_RUNS)
            .map(|_| self.provider.borrow_mut().rng.usize(..harnesses.len()))
            .collect();
        for (round, at) in troubled.into_iter().chain(0..harnesses.len()).enumerate() {
            self.provider.borrow_mut().troubled = round < TROUBLED_RUNS;
            for replay in [None, Some(ReplayChoice::None)] {
                self.recover();
                let wish = JobWish { job: None, replay };
                let was_stopped = self.process(120, |world, checked, writer| {
                    world.run_line(checked, writer, &harnesses[at], wish, drive)
                });
                self.check_harnesses(harnesses);
                if was_stopped != Some(true) {
                    break;
                }
                totals.slips += 1;
            }
        }
        let evidence = self.store.load();
        let checked = CheckedStore::of(&evidence);
        let jobs = checked.audit.jobs();
        assert_eq!(jobs.list.len(), harnesses.len(), "seed {seed}");
        let shortfalls: Vec<_> = jobs.list.iter().filter_map(|job| job.shortfall).collect();
        assert_eq!(shortfalls, [], "seed {seed}: a job cannot be finished");
        let has_every_sample =
            |harness: &Harness| harness.counted.borrow().len() == usize::from(SAMPLES);
        assert!(
            harnesses.iter().all(has_every_sample),
            "seed {seed}: a finished job lacks a sample"
        );
        totals.replayed += jobs
            .runs
            .iter()
            .filter_map(|run| run.record.outcome)
            .map(|it| it.replayed_calls)
            .sum::<usize>();
    }
}

pub fn harnesses_of_each_kind() -> [Harness; 5] {
    [
        Harness::new("eval", Restart::Afresh, false),
        Harness::new("sweep", Restart::Afresh, false),
        Harness::new("set", Restart::CarriesOn, true),
        Harness::new("script", Restart::Unknown, false),
        Harness::new("saver", Restart::Unknown, true),
    ]
}

#[test]
fn no_reply_is_counted_twice_by_one_harness_or_by_two() {
    let mut totals = Totals::default();
    for seed in 0..JOB_SEEDS {
        World::wrapping(seed).run_every_job(
            &harnesses_of_each_kind(),
            World::make_calls,
            &mut totals,
        );
    }
    let Totals { slips, replayed } = totals;
    assert!(slips > 10 && replayed > 200, "{slips} and {replayed} are too few to prove much");
}
