//! A modelled collector and provider, killed at random writes over several segments and
//! recoveries. The provider keeps its own bill, against which the audit is held after every death.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;

use crate::base::{Digest, Money, Severity, Time};
use crate::format::{
    Action, BankCall, Disposition, ErrorClass, Failure, RequestKey, SegmentProtocol, SlotId, Stage,
};
use crate::record::{AttemptEnding, CallEnding, LiveSegment, Settlement};
use crate::recovery::{CheckedStore, RecoveryRequest, recover_with};
use crate::rules::BankState;
use crate::run::{RecoverOptions, Verdict};
use crate::store::Writer;
use crate::testing::{self, TestStore};

const SEEDS: u64 = 30;
const SLOTS: usize = 6;
const ARMS: usize = 2;
const TROUBLED_ROUNDS: u32 = 6;
const UNPROVED: [Disposition; 3] =
    [Disposition::Failed, Disposition::SentUnknown, Disposition::AnswerLost];

/// A live attempt: the calls that it has still to make, last first, and the one in flight.
struct Worker {
    slot: SlotId,
    script: Vec<Stage>,
    in_flight: Option<(u32, Stage, Settlement)>,
}

struct World {
    seed: u64,
    rng: Rng,
    store: TestStore,
    /// Whether calls fail and processes die.
    troubled: bool,
    bill: Money,
    /// Each slot's attempts, and whether each had an answer billed.
    answers_billed: Vec<Vec<bool>>,
    originals: BTreeMap<String, Digest>,
    dispositions_seen: BTreeSet<Disposition>,
    decisions: u32,
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            seed,
            rng: Rng::with_seed(seed),
            store: TestStore::new(SLOTS / ARMS, ARMS),
            troubled: true,
            bill: Money::ZERO,
            answers_billed: vec![Vec::new(); SLOTS],
            originals: BTreeMap::new(),
            dispositions_seen: BTreeSet::new(),
            decisions: 0,
        }
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.troubled && self.rng.u32(..100) < percent
    }

    /// Runs one process, which dies within `writes` writes if trouble picks it.
    fn process<T>(
        &mut self,
        writes: u32,
        work: impl FnOnce(&mut Self, &CheckedStore, Writer) -> Result<T>,
    ) -> Option<T> {
        let writer = self.store.writer();
        if self.chance(75) {
            writer.fuse.arm(self.rng.u32(..writes), self.rng.usize(..=100));
        }
        let evidence = self.store.load();
        let result = work(self, &CheckedStore::of(&evidence), writer);
        self.check();
        result
            .inspect_err(|error| {
                assert!(error.to_string().starts_with("killed"), "seed {}: {error:#}", self.seed)
            })
            .ok()
    }

    fn collect(&mut self, audit: &CheckedStore, writer: Writer) -> Result<()> {
        let mut segment = LiveSegment::open(audit, writer, SegmentProtocol::default(), None)?;
        match self.run_slots(&mut segment) {
            Ok(()) => segment.close(false).map(drop),
            // The disk was full rather than the process dead, so the segment can leave a note.
            Err(error) if self.chance(20) => {
                segment.journal.writer.fuse.disarm();
                Err(segment.abandon(error, false))
            }
            Err(error) => Err(error),
        }
    }

    fn run_slots(&mut self, segment: &mut LiveSegment) -> Result<()> {
        let mut workers: Vec<Worker> = Vec::new();
        loop {
            let free = |slot: &SlotId| {
                segment.journal.may_start(*slot)
                    && workers.iter().all(|it| it.slot / ARMS != slot / ARMS)
            };
            if let Some(slot) = (0..SLOTS).find(free).filter(|_| workers.len() < 2) {
                segment.start(slot, 1, Time::now())?;
                self.answers_billed[slot].push(false);
                let mut script = vec![Stage::Answer];
                if segment.journal.bank_state(slot) != BankState::Finished {
                    script.extend([Stage::Formation; 2]);
                }
                workers.push(Worker { slot, script, in_flight: None });
            } else if workers.is_empty() {
                return Ok(());
            } else {
                let turn = self.rng.usize(..workers.len());
                if !self.step(segment, &mut workers[turn])? {
                    workers.swap_remove(turn);
                }
            }
        }
    }

    /// Says whether the attempt goes on.
    fn step(&mut self, segment: &mut LiveSegment, worker: &mut Worker) -> Result<bool> {
        let slot = worker.slot;
        if let Some((index, stage, settlement)) = worker.in_flight.take() {
            let usage = match &settlement {
                Settlement::Answered(usage, _) => Some(usage.clone()),
                _ => None,
            };
            let failed = matches!(settlement, Settlement::Uncertain(_));
            segment.settle(slot, index, settlement)?;
            match usage {
                Some(usage) if stage == Stage::Formation => {
                    segment.record(
                        slot,
                        BankCall::new(
                            RequestKey::Blake3(Digest::default()),
                            usage,
                            Some(json!([])),
                        ),
                    )?;
                    if worker.script.len() == 1 {
                        segment.finish_bank(slot, Digest::default())?;
                    }
                }
                Some(_) => (),
                None if failed => segment.end(
                    slot,
                    AttemptEnding::Failed(Failure { stage, class: ErrorClass::Connection }, None),
                )?,
                None => worker.script.push(stage),
            }
            return Ok(!failed);
        }
        if self.chance(4) && segment.may_release(slot) {
            return segment.end(slot, AttemptEnding::Released).map(|()| false);
        }
        let Some(stage) = worker.script.pop() else {
            let recorded =
                segment.billable_calls(slot).any(|call| call.stage == Some(Stage::Formation));
            let replayed = segment.journal.finished_bank(slot)?.filter(|_| !recorded);
            let row = segment.row(slot, replayed.as_ref())?.encode(&json!({}));
            return segment.complete(slot, &row).map(|()| false);
        };
        let index = segment.reserve(slot, testing::reservation(stage, 100))?;
        worker.in_flight = Some((index, stage, self.provider(slot, stage)));
        Ok(true)
    }

    /// Few prices, so that calls often cost the same and cannot be told apart by that.
    fn provider(&mut self, slot: SlotId, stage: Stage) -> Settlement {
        let cost = self.rng.i64(1..4) * 25;
        let (refused, lost) = (self.chance(8), self.chance(6));
        if !refused && (!lost || self.rng.bool()) {
            self.bill = &self.bill + &testing::cents(cost);
            *self.answers_billed[slot].last_mut().unwrap() |= stage == Stage::Answer;
        }

        match (refused, lost) {
            (true, _) => Settlement::Unbilled(CallEnding::default()),
            (_, true) => Settlement::Uncertain(CallEnding::default()),
            _ => testing::answered(cost),
        }
    }

    /// Makes one decision, and repeats the command until it gets through.
    fn recover(&mut self) {
        self.decisions += 1;
        let resend = if self.chance(50) { Vec::new() } else { UNPROVED.into() };
        let instruction = Some(format!("decision {}", self.decisions));
        let options =
            RecoverOptions { instruction, resend_all: resend, ..RecoverOptions::default() };
        let request = RecoveryRequest::read(self.store.paths.clone(), options).unwrap();
        let outcome = loop {
            if let Some(outcome) =
                self.process(12, |_, audit, writer| recover_with(audit, writer, &request))
            {
                break outcome;
            }
        };
        assert!(outcome.is_some(), "seed {}: the recovery was refused", self.seed);
    }

    /// What must hold whenever no process runs.
    fn check(&mut self) {
        let evidence = self.store.load();
        let (audit, seed) = (CheckedStore::of(&evidence), self.seed);
        assert!(audit.verdict() <= Verdict::Open, "seed {seed}: {:#?}", audit.findings);
        let accounts = || audit.segments.iter().filter_map(|segment| segment.account());
        let (reported, exposure): (Money, Money) =
            (accounts().map(|it| &it.reported).sum(), accounts().map(|it| it.exposure()).sum());
        assert!(
            reported <= self.bill && self.bill <= exposure,
            "seed {seed}: {reported} <= {} <= {exposure}",
            self.bill
        );
        for slot in &audit.unfinished {
            self.dispositions_seen.insert(slot.disposition);
            let billed = self.answers_billed[slot.slot].last() == Some(&true);
            assert!(
                !(billed && slot.disposition.is_safe_to_rerun()),
                "seed {seed}: a billed answer is {}",
                slot.disposition
            );
        }
        for (slot, attempts) in self.answers_billed.iter().enumerate() {
            let resends = audit
                .history
                .steps(slot)
                .iter()
                .filter(|step| step.action == Action::OwnerResend)
                .count();
            let billed = attempts.iter().filter(|billed| **billed).count();
            assert!(
                billed <= 1 + resends,
                "seed {seed}: an answer was paid for again without the owner"
            );
        }
        let files: BTreeMap<_, _> =
            audit.files.iter().map(|file| (file.path.to_string(), file.sha256)).collect();
        assert!(
            self.originals.iter().all(|(path, digest)| files.get(path) == Some(digest)),
            "seed {seed}: an original changed"
        );
        self.originals = files;
    }

    fn live_a_life(seed: u64) -> Self {
        let mut world = Self::new(seed);
        for round in 0..=TROUBLED_ROUNDS {
            // The last round has no faults, and its owner resends everything.
            world.troubled = round < TROUBLED_ROUNDS;
            world.recover();
            world.process(45, Self::collect);
        }
        world
    }
}

#[test]
fn every_death_leaves_true_books_and_a_matrix_that_can_be_finished() {
    let mut seen = BTreeSet::new();
    for seed in 0..SEEDS {
        let mut world = World::live_a_life(seed);
        let evidence = world.store.load();
        let audit = CheckedStore::of(&evidence);
        assert_eq!(
            (audit.verdict(), audit.history.done()),
            (Verdict::Sound, SLOTS),
            "seed {seed}: {:#?}",
            audit.findings
        );
        seen.append(&mut world.dispositions_seen);
    }
    // All that a native store can have, or the deaths were not varied enough to prove much.
    assert_eq!(seen.len(), 6, "{seen:?}");
}

#[test]
fn changing_or_removing_any_bound_file_gives_a_finding() {
    for seed in [1] {
        let mut world = World::live_a_life(seed);
        // A last death and recovery bind all that came before.
        world.process(1, |_, audit, writer| {
            LiveSegment::open(audit, writer, SegmentProtocol::default(), None).map(drop)
        });
        world.recover();
        let findings = || {
            let findings = CheckedStore::of(&world.store.load()).findings;
            findings
                .into_iter()
                .filter(|finding| finding.severity <= Severity::Open)
                .collect::<Vec<_>>()
        };
        assert_eq!(findings(), []);
        for name in world.originals.keys() {
            let (path, bytes) = (
                world.store.paths.store.join(name),
                fs::read(world.store.paths.store.join(name)).unwrap(),
            );
            // A space leaves the JSON as it was, so only a digest can notice.
            fs::write(&path, [b" ", &bytes[..]].concat()).unwrap();
            let named = findings()
                .iter()
                .any(|finding| finding.is_error() && finding.path.as_ref() == Some(name));
            assert!(named, "seed {seed}: changing {name} gives {:#?}", findings());
            fs::remove_file(&path).unwrap();
            assert!(!findings().is_empty(), "seed {seed}: removing {name} goes unnoticed");
            fs::write(&path, bytes).unwrap();
        }
    }
}
