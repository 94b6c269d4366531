//! Several evaluations in one store, with repeats, on harnesses of both kinds. They all ask the same questions, and
//! they and attestor are killed at random. Their user runs any line at any time, and answers attestor truthfully.

use super::*;
use crate::format::{ReplayChoice, ReplayQuestion, ReplayTerms};
use crate::live::run::Rebuying;
use crate::rules::{CommandLine, JobQuestion, JobWish, Restart};

const JOB_SEEDS: u64 = 30;
const TROUBLED_RUNS: usize = 14;
const JOB_QUESTIONS: u8 = 3;
const EPOCHS: u8 = 2;
const SAMPLES: u8 = JOB_QUESTIONS * EPOCHS;

struct Harness {
    line: CommandLine,
    /// Whether attestor knows that or not.
    keeps_checkpoints: bool,
    /// The reply that it counts for each sample.
    counted: RefCell<BTreeMap<u8, Vec<u8>>>,
}

impl Harness {
    fn new(name: &str, restart: Restart, keeps_checkpoints: bool) -> Self {
        let unknown = CommandLine::of_unknown(name.into(), Digest::of(name), BTreeMap::new());
        let line = CommandLine { restart, ..unknown };
        Self { line, keeps_checkpoints, counted: RefCell::default() }
    }

    /// What its user picks from the lines that a question offers. `None` leaves the job as it is.
    fn answer(&self, question: &JobQuestion, wants_new_samples: bool) -> Option<ReplayChoice> {
        match question {
            JobQuestion::Finished(_) if self.keeps_checkpoints => None,
            JobQuestion::Finished(_) if wants_new_samples => Some(ReplayChoice::None),
            JobQuestion::Finished(_) => Some(ReplayChoice::Own),
            _ if self.keeps_checkpoints => Some(ReplayChoice::Undelivered),
            _ => Some(ReplayChoice::Unfinished),
        }
    }
}

impl World {
    /// Returns whether the run was stopped as a changed line.
    fn run_line(
        &self,
        checked: &CheckedStore,
        writer: Writer,
        harness: &Harness,
        mut wish: JobWish,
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
        calls.rebuying = Rebuying::new(&jobs, &start, &calls.desk.shelf);

        if !harness.keeps_checkpoints {
            harness.counted.borrow_mut().clear();
        }
        let has_died = self.drive(harness, &mut calls, &mut clients)?;
        let mut segment = calls.segment.take().unwrap();
        let replayed_calls = calls.desk.tally.replayed;
        segment.command = Some(CommandOutcome {
            exit_code: Some(has_died.into()),
            replayed_calls,
            ..Default::default()
        });
        segment.close(None, false).map(|_| calls.rebuying.slip().is_some())
    }

    /// Has the harness ask for the samples that it lacks. Returns whether it died.
    fn drive(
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

#[test]
fn no_reply_is_counted_twice_by_one_harness_or_by_two() {
    let (mut slips, mut replayed) = (0, 0);
    for seed in 0..JOB_SEEDS {
        let harnesses = [
            Harness::new("eval", Restart::Afresh, false),
            Harness::new("sweep", Restart::Afresh, false),
            Harness::new("set", Restart::CarriesOn, true),
            Harness::new("script", Restart::Unknown, false),
            Harness::new("saver", Restart::Unknown, true),
        ];
        let mut world = World::wrapping(seed);
        world.replies_max = usize::MAX;
        let troubled: Vec<_> = (0..TROUBLED_RUNS)
            .map(|_| world.provider.borrow_mut().rng.usize(..harnesses.len()))
            .collect();
        for (round, at) in troubled.into_iter().chain(0..harnesses.len()).enumerate() {
            world.provider.borrow_mut().troubled = round < TROUBLED_RUNS;
            for replay in [None, Some(ReplayChoice::None)] {
                world.recover();
                let wish = JobWish { job: None, replay };
                let was_stopped = world.process(120, |world, checked, writer| {
                    world.run_line(checked, writer, &harnesses[at], wish)
                });
                world.check_harnesses(&harnesses);
                if was_stopped != Some(true) {
                    break;
                }
                slips += 1;
            }
        }

        let evidence = world.store.load();
        let checked = CheckedStore::of(&evidence);
        let jobs = checked.audit.jobs();
        assert_eq!(jobs.list.len(), harnesses.len(), "seed {seed}");
        assert!(
            jobs.list.iter().all(|job| job.shortfall.is_none()),
            "seed {seed}: a job cannot be finished"
        );
        let has_every_sample =
            |harness: &Harness| harness.counted.borrow().len() == usize::from(SAMPLES);
        assert!(
            harnesses.iter().all(has_every_sample),
            "seed {seed}: a finished job lacks a sample"
        );
        replayed += jobs.runs.iter().map(|run| run.record.replayed.len()).sum::<usize>();
    }
    assert!(slips > 10 && replayed > 300, "{slips} and {replayed} are too few to prove much");
}
