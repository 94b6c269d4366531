//! Modelled clients and a modelled provider around the real desk. attestor is killed at random writes,
//! the power is cut, and it is run again until the work is done. The provider keeps its own bill, against which the audit is
//! held after every death. The clients are a wrapped command, or the workers of `collect`.

mod batches;
mod jobs;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;

use super::collect::{RunningAttempt, SlotCalls};
use super::desk::Desk;
use super::meter::Meter;
use super::run::CommandCalls;
use super::shelf::{Shelf, ShelfRule};
use crate::base::{Digest, Money, Severity, Time, json, label};
use crate::format::{
    Action, CommandOutcome, CommandPlan, CommandPlanVersion, Disposition, ErrorClass, Failure,
    KeptReply, MissKind, SegmentSetup, SlotId, Stage, Usage,
};
use crate::gateway::{
    ArrivedCall, Caller, Clearance, GatewayMessage, Mailbox, PreparationMessage, Purchase,
    TurnDecision, TurnOutcome, WatchedTry, ask,
};
use crate::record::{AttemptEnding, LiveSegment};
use crate::recovery::{CheckedStore, RecoveryRequest, recover_with};
use crate::report::{RecoverOptions, Verdict};
use crate::rules::{Booking, CallEnding};
use crate::store::{Folder, Writer, fuse};
use crate::testing::{self, TestStore, cents};
use crate::wire::preparation::Usability;
use crate::wire::{OrRefusal, Refusal, ReplyText};

const SEEDS: u64 = 40;
const TROUBLED_ROUNDS: u32 = 6;
const SLOTS: usize = 6;
const ARMS: usize = 2;
const UNPROVED: [Disposition; 3] =
    [Disposition::Failed, Disposition::SentUnknown, Disposition::AnswerLost];
/// A command asks each three times, and must get three different replies.
const QUESTIONS: u8 = 8;
const CALLS: usize = QUESTIONS as usize * 3;
const CALLS_AT_ONCE: usize = 4;

#[derive(Default)]
struct Provider {
    rng: Rng,
    /// Whether calls fail and processes die.
    troubled: bool,
    /// The wrapped command is dead, so replies reach nobody.
    has_no_client: bool,
    bill: Money,
    calls_billed: usize,
    batches: Vec<batches::SoldBatch>,
    /// Each slot's attempts, and whether each had an answer billed.
    answers_billed: [Vec<bool>; SLOTS],
}

impl Provider {
    fn chance(&mut self, percent: u32) -> bool {
        self.troubled && self.rng.u32(..100) < percent
    }

    /// Few prices, so that calls often cost the same and cannot be told apart by that.
    fn take(&mut self, slot: Option<SlotId>, stage: Stage) -> Booking {
        let cost = self.rng.i64(1..4) * 25;
        let (refused, lost) = (self.chance(8), slot.is_some() && self.chance(6));
        if !refused && (!lost || self.rng.bool()) {
            (self.bill, self.calls_billed) = (&self.bill + &cents(cost), self.calls_billed + 1);
            if let Some(slot) = slot {
                *self.answers_billed[slot].last_mut().unwrap() |= stage == Stage::Answer;
            }
        }
        match (refused, lost) {
            (true, _) => Booking::Unbilled(CallEnding::default()),
            (_, true) => Booking::Uncertain(CallEnding::default()),
            _ => testing::answered(cost),
        }
    }
}

#[derive(Clone)]
struct Client {
    caller: Caller,
    mailbox: Mailbox,
    provider: Rc<RefCell<Provider>>,
}

impl Client {
    /// Returns the reply, which starts with its question. A call that is turned away is made again.
    async fn answer(&self, question: u8) -> OrRefusal<Vec<u8>> {
        let mut is_retry = false;
        loop {
            match self.call(Stage::Answer, question, is_retry).await? {
                Got::Reply(reply, _) => return Ok(reply),
                Got::TurnedAway => {
                    is_retry = true;
                    if self.caller == Caller::Command && !self.provider.borrow().has_no_client {
                        WatchedTry::new(&self.mailbox, Digest::of([question]))
                            .end(Some(MissKind::Failed));
                    }
                }
                Got::Lost => return Err(Refusal::ProviderFailed("lost".into())),
            }
        }
    }

    async fn prepare(&self, slot: SlotId, question: u8) -> OrRefusal<()> {
        loop {
            let request = |responder| {
                let request = PreparationMessage::Request(Digest::of([question]), responder);
                GatewayMessage::Preparation(slot, request)
            };
            let TurnDecision::Record(turn) = ask(&self.mailbox, request).await? else {
                return Ok(());
            };
            match self.call(Stage::Formation, question, false).await? {
                Got::Reply(_, usage) => {
                    let usability =
                        Usability::Text { text: ReplyText::default(), may_be_cut: false };
                    return turn.end(TurnOutcome::Answered(usage.unwrap(), usability)).await;
                }
                Got::TurnedAway => turn.end(TurnOutcome::Unbilled).await?,
                Got::Lost => {
                    turn.end(TurnOutcome::Unknown).await?;
                    return Err(Refusal::ProviderFailed("lost".into()));
                }
            }
        }
    }

    async fn call(&self, stage: Stage, question: u8, is_retry: bool) -> OrRefusal<Got> {
        let key = Digest::of([question]);
        let keeps_replies = self.caller == Caller::Command;
        let call = ArrivedCall {
            caller: self.caller,
            host: None,
            stage,
            model: label("m"),
            reply_keys: if keeps_replies { vec![key] } else { Vec::new() },
            purchase: Purchase::Priced(testing::reservation(stage, 100)),
            is_retry,
            is_inspects: false,
        };
        let mut reserved = match ask(&self.mailbox, |it| GatewayMessage::Admit(call, it)).await? {
            Clearance::Replay(frame) => return Ok(Got::Reply(frame.bytes, None)),
            Clearance::Send(reserved) => reserved,
            Clearance::FetchPriceList | Clearance::Withhold(_) => {
                panic!("the call was priced, and online")
            }
        };
        reserved.mark_sent();
        let mut booking = self.provider.borrow_mut().take(self.caller.slot(), stage);
        let [high, low] = (self.provider.borrow().calls_billed as u16).to_be_bytes();
        let reply = vec![question, high, low];
        let is_due = || self.provider.borrow_mut().rng.bool();
        std::future::poll_fn(|_| if is_due() { Poll::Ready(()) } else { Poll::Pending }).await;
        let got = match &booking {
            Booking::Answered(usage, _) => Got::Reply(reply.clone(), Some(usage.clone())),
            Booking::Unbilled(_) => Got::TurnedAway,
            Booking::Uncertain(_) => Got::Lost,
        };
        if matches!(got, Got::Reply(..)) && keeps_replies {
            let sha256 = Digest::of(&reply);
            let delivered = !self.provider.borrow().has_no_client;
            let kept = KeptReply { key, sha256, bytes: 3, delivered, ..KeptReply::default() };
            booking.ending_mut().reply = Some((kept, reply.as_slice().into()));
        }
        reserved.book(booking, None).await?;
        Ok(got)
    }

    /// A worker prepares with two calls, and answers with one.
    async fn work(self, slot: SlotId) -> OrRefusal<Vec<u8>> {
        self.prepare(slot, 0).await?;
        self.prepare(slot, 1).await?;
        let finish = |responder| {
            let finish = PreparationMessage::Finish(Digest::default(), responder);
            GatewayMessage::Preparation(slot, finish)
        };
        ask(&self.mailbox, finish).await?;
        self.answer(2).await
    }
}

enum Got {
    /// With its usage, if it was bought.
    Reply(Vec<u8>, Option<Usage>),
    TurnedAway,
    Lost,
}

type Task = Pin<Box<dyn Future<Output = OrRefusal<Vec<u8>>>>>;

/// The clients that are waiting on a desk.
struct Clients {
    inbox: mpsc::Receiver<GatewayMessage>,
    template: Client,
    tasks: Vec<(Caller, Task)>,
}

impl Clients {
    /// Moves every client on. Returns what those that ended got.
    fn advance(&mut self) -> Vec<(Caller, Option<Vec<u8>>)> {
        let mut ended = Vec::new();
        self.tasks.retain_mut(|(caller, task)| {
            let Poll::Ready(got) = task.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            else {
                return true;
            };
            ended.push((*caller, got.ok()));
            false
        });
        ended
    }
}

struct World {
    seed: u64,
    store: TestStore,
    provider: Rc<RefCell<Provider>>,
    originals: BTreeMap<String, Digest>,
    dispositions_seen: BTreeSet<Disposition>,
    decisions: u32,
    /// More would mean that a kept one was bought again.
    replies_max: usize,
    /// A retry of a failed line looks like another sample, so only a log can show that a harness made up for it.
    has_inspect_logs: bool,
}

impl World {
    fn new(seed: u64, store: TestStore) -> Self {
        // An earlier world on this thread may have left unsynced files.
        fuse::forget_writes();
        let provider = Provider { rng: Rng::with_seed(seed), ..Provider::default() };
        let (originals, dispositions_seen, decisions) = Default::default();
        Self {
            seed,
            store,
            provider: Rc::new(provider.into()),
            originals,
            dispositions_seen,
            decisions,
            replies_max: CALLS,
            has_inspect_logs: false,
        }
    }

    fn wrapping(seed: u64) -> Self {
        let plan = CommandPlan {
            version: CommandPlanVersion::V1,
            created_at: Time::now(),
            allowance_usd: cents(90_000),
            deadline_seconds: None,
        };
        Self::new(seed, TestStore::with_plan(&json::canonical(&plan)))
    }

    fn chance(&self, percent: u32) -> bool {
        self.provider.borrow_mut().chance(percent)
    }

    /// Runs one process, which dies within `writes` writes if trouble picks it.
    fn process<T>(
        &mut self,
        writes: u32,
        work: impl FnOnce(&Self, &CheckedStore, Writer) -> Result<T>,
    ) -> Option<T> {
        let writer = self.store.writer();
        if self.chance(75) {
            let rng = &mut self.provider.borrow_mut().rng;
            writer.fuse.arm(rng.u32(..writes), rng.usize(..=100));
        }
        let result = work(self, &CheckedStore::of(&self.store.load()), writer);
        self.check();
        if self.chance(40) {
            for path in
                fuse::cut_power(&self.store.paths.store, &mut self.provider.borrow_mut().rng)
            {
                self.originals.remove(&path);
            }
            self.check();
        }
        let seed = self.seed;
        result
            .inspect_err(|it| assert!(it.to_string().starts_with("killed"), "seed {seed}: {it:#}"))
            .ok()
    }

    fn desk(&self, audit: &CheckedStore, rule: &ShelfRule) -> (Desk, Clients) {
        let root = Folder::root(&self.store.paths.store).unwrap();
        let shelf = Shelf::stock(&audit.audit, root, rule, &Default::default());
        let (sender, inbox) = mpsc::channel();
        let mailbox: Mailbox = Arc::new(move |message| drop(sender.send(message)));
        let provider = self.provider.clone();
        let template = Client { caller: Caller::Command, mailbox: mailbox.clone(), provider };
        (
            Desk::new(shelf, Meter::new(None), mailbox),
            Clients { inbox, template, tasks: Vec::new() },
        )
    }

    /// Returns the replies that the command got. It may be killed too.
    fn run(&self, audit: &CheckedStore, writer: Writer) -> Result<Vec<Vec<u8>>> {
        let segment = LiveSegment::open(&audit.audit, writer, SegmentSetup::default(), None)?;
        let (desk, mut clients) = self.desk(audit, &ShelfRule::for_slots(&audit.audit, true));
        let mut calls = CommandCalls::new(desk, Some(segment));
        let mut questions: Vec<_> = (0..CALLS as u8).map(|call| call % QUESTIONS).collect();
        self.provider.borrow_mut().rng.shuffle(&mut questions);
        self.provider.borrow_mut().has_no_client = false;
        calls.desk.welcome(Caller::Command);
        let mut got = Vec::new();
        while !(clients.tasks.is_empty() && questions.is_empty()) {
            while clients.tasks.len() < CALLS_AT_ONCE
                && let Some(question) = questions.pop()
            {
                let client = clients.template.clone();
                let task = async move {
                    let reply = client.answer(question).await?;
                    assert_eq!(reply[0], question, "it is another question's reply");
                    Ok(reply)
                };
                clients.tasks.push((Caller::Command, Box::pin(task)));
            }
            got.extend(clients.advance().into_iter().filter_map(|(_, reply)| reply));
            clients.inbox.try_iter().for_each(|message| calls.handle(message));
            calls.commit(false);
            calls.desk.failure.take().map_or(Ok(()), Err)?;
            if self.chance(4) {
                self.provider.borrow_mut().has_no_client = true;
                calls.desk.dismiss(Caller::Command);
                questions.clear();
            }
        }
        let distinct = BTreeSet::from_iter(&got).len();
        assert_eq!(distinct, got.len(), "seed {}: a reply was served twice", self.seed);
        let mut segment = calls.segment.unwrap();
        segment.command = Some(CommandOutcome::default());
        segment.close(None, false).map(|_| got)
    }

    fn collect(&self, audit: &CheckedStore, writer: Writer) -> Result<()> {
        let segment = LiveSegment::open(&audit.audit, writer, SegmentSetup::default(), None)?;
        let (desk, mut clients) = self.desk(audit, &ShelfRule::for_slots(&audit.audit, true));
        let mut calls = SlotCalls::new(desk, segment);
        let failure = self.run_slots(&mut calls, &mut clients).err();
        let segment = calls.segment;
        // The disk was full rather than the process dead, so the segment can leave a note.
        if failure.is_some() && self.chance(20) {
            segment.journal.writer.fuse.disarm();
        }
        segment.close(failure, false).map(drop)
    }

    fn run_slots(&self, calls: &mut SlotCalls, clients: &mut Clients) -> Result<()> {
        loop {
            let SlotCalls { desk, segment, attempts, .. } = calls;
            let is_free = |slot: &SlotId| {
                segment.journal.may_start(*slot)
                    && attempts.keys().all(|it| it / ARMS != slot / ARMS)
            };
            if let Some(slot) = (0..SLOTS).find(is_free).filter(|_| attempts.len() < 2) {
                let bank = segment.journal.finished_bank(slot)?;
                segment.start(slot, 1, Time::now())?;
                self.provider.borrow_mut().answers_billed[slot].push(false);
                if self.chance(8) {
                    segment.end(slot, AttemptEnding::Released)?;
                    continue;
                }
                attempts.insert(slot, RunningAttempt::new(bank));
                desk.welcome(Caller::Slot(slot));
                let client = Client { caller: Caller::Slot(slot), ..clients.template.clone() };
                clients.tasks.push((client.caller, Box::pin(client.work(slot))));
            } else if attempts.is_empty() {
                return Ok(());
            }
            let ended = clients.advance();
            clients.inbox.try_iter().for_each(|message| calls.handle(message));
            calls.commit(false);
            calls.desk.failure.take().map_or(Ok(()), Err)?;
            for (caller, got) in ended {
                let SlotCalls { desk, segment, attempts, .. } = calls;
                desk.forget(caller);
                let slot = caller.slot().unwrap();
                let attempt = attempts.remove(&slot).unwrap();
                if got.is_some() {
                    let row = segment.row(slot, attempt.preparation.replayed())?.encode(&json!({}));
                    segment.complete(slot, &row)?;
                } else {
                    let stage = if attempt.preparation.is_over() {
                        Stage::Answer
                    } else {
                        Stage::Formation
                    };
                    let failure = Failure { stage, class: ErrorClass::Connection };
                    segment.end(slot, AttemptEnding::Failed(failure, None))?;
                }
            }
        }
    }

    /// Makes one decision, and repeats the command until it gets through.
    fn recover(&mut self) {
        self.decisions += 1;
        let resend_all = if self.chance(50) { Vec::new() } else { UNPROVED.into() };
        let instruction = Some(format!("decision {}", self.decisions));
        let options = RecoverOptions { instruction, resend_all, ..RecoverOptions::default() };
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
        let (evidence, provider) = (self.store.load(), self.provider.borrow());
        let (audit, seed) = (CheckedStore::of(&evidence), self.seed);
        assert!(audit.verdict().is_intact(), "seed {seed}: {:#?}", audit.findings);
        let accounts = || audit.timeline().segments.iter().filter_map(|segment| segment.account());
        let reported: Money = accounts().map(|it| &it.reported).sum();
        let (bill, exposure) = (&provider.bill, accounts().map(|it| it.exposure()).sum::<Money>());
        assert!(
            reported <= *bill && *bill <= exposure,
            "seed {seed}: {reported}, {bill}, {exposure}"
        );
        let kept: usize = accounts().map(|it| it.replies.len()).sum();
        assert!(kept <= self.replies_max, "seed {seed}: a reply that was kept was bought again");
        if audit.plan.wraps_command {
            let in_flight = accounts().flat_map(|it| &it.calls).filter(|it| it.is_unresolved());
            assert!(
                provider.calls_billed <= kept + in_flight.count(),
                "seed {seed}: a reply was lost"
            );
        }
        for slot in &audit.audit.unfinished {
            self.dispositions_seen.insert(slot.disposition);
            let billed = provider.answers_billed[slot.slot].last() == Some(&true);
            assert!(
                !(billed && slot.disposition.is_safe_to_rerun()),
                "seed {seed}: a billed answer is {}",
                slot.disposition
            );
        }
        for (slot, attempts) in
            provider.answers_billed.iter().enumerate().take(audit.plan.slots.len())
        {
            let resends = audit
                .timeline()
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
        let files: BTreeMap<_, _> = audit
            .timeline()
            .files
            .iter()
            .map(|file| (file.path.to_string(), file.sha256))
            .collect();
        assert!(
            self.originals.iter().all(|(path, digest)| files.get(path) == Some(digest)),
            "seed {seed}: an original changed"
        );
        self.originals = files;
    }

    /// The last round has no faults, and its owner resends everything. Returns what that round gave.
    fn live<T>(&mut self, work: fn(&Self, &CheckedStore, Writer) -> Result<T>) -> T {
        let rounds = (0..=TROUBLED_ROUNDS).map(|round| {
            self.provider.borrow_mut().troubled = round < TROUBLED_ROUNDS;
            self.recover();
            self.process(70, work)
        });
        rounds.collect::<Vec<_>>().pop().flatten().unwrap()
    }

    fn collected(seed: u64) -> Self {
        let mut world = Self::new(seed, TestStore::new(SLOTS / ARMS, ARMS));
        world.live(Self::collect);
        world
    }
}

#[test]
fn every_death_leaves_true_books_and_a_matrix_that_can_be_finished() {
    let mut seen = BTreeSet::new();
    for seed in 0..SEEDS {
        let mut world = World::collected(seed);
        let evidence = world.store.load();
        let audit = CheckedStore::of(&evidence);
        let state = (audit.verdict(), audit.timeline().history.done());
        assert_eq!(state, (Verdict::Sound, SLOTS), "seed {seed}: {:#?}", audit.findings);
        seen.append(&mut world.dispositions_seen);
    }
    // All that a native store can have, or the deaths were not varied enough to prove much.
    assert_eq!(seen.len(), 6, "{seen:?}");
}

#[test]
fn only_calls_in_flight_when_attestor_died_are_paid_for_twice() {
    let mut paid_twice = 0;
    for seed in 0..SEEDS {
        let mut world = World::wrapping(seed);
        let got = world.live(World::run);
        let billed = world.provider.borrow().calls_billed;
        let again = world.process(1, World::run).unwrap();
        assert_eq!(
            (got.len(), world.provider.borrow().calls_billed),
            (CALLS, billed),
            "seed {seed}"
        );
        assert_eq!(BTreeSet::from_iter(got), BTreeSet::from_iter(again), "seed {seed}");
        paid_twice += billed - CALLS;
    }
    assert!(paid_twice > 0, "the deaths were not varied enough to prove much");
}

#[test]
fn changing_or_removing_any_bound_file_gives_a_finding() {
    for seed in [1] {
        let mut world = World::collected(seed);
        // A last death and recovery bind all that came before.
        world.process(1, |_, audit, writer| {
            LiveSegment::open(&audit.audit, writer, SegmentSetup::default(), None).map(drop)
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
