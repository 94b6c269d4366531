//! A modelled command and provider around the real dispatcher. Both the command and attestor are
//! killed at random, and the same command is run again until it finishes. The provider keeps its own
//! bill, against which the store is held after every run.

use crate::gateway::ShelfRule;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::dispatcher::CommandDispatcher;
use super::doubts::ReplayDoubts;
use super::request::WrapRequest;
use super::{resuming_decision, summary};
use crate::base::{Digest, Money, Time, json};
use crate::format::{
    CommandPlan, CommandPlanVersion, KeptReply, ReplayChoice, SegmentProtocol, Stage,
};
use crate::gateway::{
    ArrivedCall, CallRequest, Clearance, GatewayMessage, HttpRefusal, Mailbox, ReservedCall, Shelf,
};
use crate::record::LiveSegment;
use crate::recovery::{CheckedStore, recover_with};
use crate::run::Verdict;
use crate::store::Folder;
use crate::testing::{self, TestStore, cents};

const SEEDS: u64 = 40;
const TROUBLED_RUNS: u32 = 6;
/// Each is asked three times, and must get three different replies.
const QUESTIONS: u8 = 8;
const CALLS: usize = QUESTIONS as usize * 3;
const CALLS_AT_ONCE: usize = 4;
const ALLOWANCE_CENTS: i64 = 4000;

/// A request that the command is waiting on.
enum Open {
    Asked(u8, oneshot::Receiver<Result<Clearance, HttpRefusal>>),
    /// With the reply that the provider has billed, and its cost.
    Sent(u8, ReservedCall, Vec<u8>, i64),
}

struct World {
    rng: Rng,
    store: TestStore,
    request: WrapRequest,
    bill: Money,
    calls_billed: usize,
    /// Calls that were billed, and not settled on disk when attestor died.
    calls_lost: usize,
    command_kills: u32,
}

impl World {
    fn new(seed: u64) -> Self {
        let plan = CommandPlan {
            version: CommandPlanVersion::V1,
            created_at: Time::now(),
            allowance_usd: cents(ALLOWANCE_CENTS),
            deadline_seconds: None,
        };
        let store = TestStore::with_plan(&json::canonical(&plan));
        let request = WrapRequest {
            store: store.paths.store.clone(),
            allowance: None,
            prices: None,
            config: None,
            resume: true,
            replay: ReplayChoice::Own,
            command: Vec::new(),
        };
        Self {
            rng: Rng::with_seed(seed),
            store,
            request,
            bill: Money::ZERO,
            calls_billed: 0,
            calls_lost: 0,
            command_kills: 0,
        }
    }

    fn resume(&self) {
        let evidence = self.store.load();
        let checked = CheckedStore::of(&evidence);
        let decision = resuming_decision(&self.request, &checked).unwrap();
        recover_with(&checked, self.store.writer(), &decision).unwrap();
    }

    /// Returns the replies that the command got.
    fn run(&mut self, is_troubled: bool) -> Vec<(u8, Vec<u8>)> {
        let (evidence, writer) = (self.store.load(), self.store.writer());
        let checked = CheckedStore::of(&evidence);
        if is_troubled && self.rng.bool() {
            writer.fuse.arm(self.rng.u32(..30), self.rng.usize(..=100));
        }
        let Ok(segment) = LiveSegment::open(&checked, writer, SegmentProtocol::default(), None)
        else {
            return Vec::new();
        };
        let root = Folder::root(&self.request.store).unwrap();
        let shelf = Shelf::stock(
            &checked,
            root,
            &ShelfRule { command: None, choice: ReplayChoice::Own, retraced: None },
            &Default::default(),
        );
        let inbox = Arc::new(Mutex::new(Vec::new()));
        let sender = inbox.clone();
        let mailbox: Mailbox = Arc::new(move |message| {
            sender.lock().unwrap().push(message);
            true
        });
        let doubts = ReplayDoubts::new(&[], shelf.unused(crate::gateway::ReplyClaim::Own));
        let mut dispatcher =
            CommandDispatcher::new(String::new(), Some(segment), shelf, doubts, mailbox);

        let mut questions: Vec<_> = (0..CALLS as u8).map(|call| call % QUESTIONS).collect();
        self.rng.shuffle(&mut questions);
        let (mut open, mut got) = (Vec::new(), Vec::new());
        while !(open.is_empty() && questions.is_empty()) {
            while open.len() < CALLS_AT_ONCE
                && let Some(question) = questions.pop()
            {
                open.push(ask(&mut dispatcher, question));
            }
            let is_alive = dispatcher.token.is_some();
            let mut settling = 0;
            open = open
                .into_iter()
                .filter_map(|call| self.step(call, is_alive, &mut got, &mut settling))
                .collect();
            let messages = std::mem::take(&mut *inbox.lock().unwrap());
            messages.into_iter().for_each(|message| dispatcher.handle(message));
            dispatcher.commit();
            if dispatcher.failure.is_some() {
                self.calls_lost +=
                    settling + open.iter().filter(|call| matches!(call, Open::Sent(..))).count();
                return got;
            }
            if is_troubled && is_alive && self.rng.u32(..8) == 0 {
                self.command_kills += 1;
                dispatcher.token = None;
                questions.clear();
            }
        }
        summary::close(&self.request, dispatcher, Ok(Default::default()), None);
        got
    }

    /// Moves one request on. Returns it unless it is over.
    fn step(
        &mut self,
        call: Open,
        is_alive: bool,
        got: &mut Vec<(u8, Vec<u8>)>,
        settling: &mut usize,
    ) -> Option<Open> {
        match call {
            Open::Asked(question, mut answer) => match answer.try_recv() {
                Err(_) => is_alive.then_some(Open::Asked(question, answer)),
                Ok(Ok(Clearance::Kept(frame))) => {
                    got.push((question, frame.bytes));
                    None
                }
                Ok(Ok(Clearance::Send(mut reserved))) => {
                    let cost = self.rng.i64(1..=50);
                    reserved.sent = true;
                    self.bill = &self.bill + &cents(cost);
                    self.calls_billed += 1;
                    Some(Open::Sent(
                        question,
                        reserved,
                        vec![question, self.calls_billed as u8],
                        cost,
                    ))
                }
                Ok(_) => panic!("a call was refused"),
            },
            Open::Sent(..) if self.rng.bool() => Some(call),
            Open::Sent(question, reserved, reply, cost) => {
                let kept = KeptReply {
                    key: Digest::of([question]),
                    sha256: Digest::of(&reply),
                    bytes: reply.len() as u32,
                    streamed: false,
                    delivered: is_alive,
                    cut_at_tokens: None,
                };
                let mut settlement = testing::answered(cost);
                settlement.ending_mut().reply = Some((kept, reply.as_slice().into()));
                // One poll sends the message.
                reserved.settle(settlement, None).now_or_never();
                *settling += 1;
                got.push((question, reply));
                None
            }
        }
    }

    fn check(&self, seed: u64) {
        let evidence = self.store.load();
        let checked = CheckedStore::of(&evidence);
        assert!(checked.verdict() <= Verdict::Open, "seed {seed}: {:#?}", checked.findings);
        let accounts = || checked.segments.iter().filter_map(|segment| segment.account());
        let reported: Money = accounts().map(|it| &it.reported).sum();
        let exposure: Money = accounts().map(|it| it.exposure()).sum();
        assert!(
            reported <= self.bill && self.bill <= exposure && exposure <= cents(ALLOWANCE_CENTS),
            "seed {seed}"
        );
        assert!(
            self.calls_billed <= CALLS + self.calls_lost,
            "seed {seed}: a reply was bought twice"
        );
    }
}

fn ask(dispatcher: &mut CommandDispatcher, question: u8) -> Open {
    let (answer, answered) = oneshot::channel();
    let request =
        Ok(CallRequest { reservation: testing::reservation(Stage::Answer, 50), bank_key: None });
    let call = ArrivedCall { reply_keys: vec![Digest::of([question])], request };
    dispatcher.handle(GatewayMessage::Admit { token: String::new(), call, answer });
    Open::Asked(question, answered)
}

#[test]
fn only_calls_in_flight_when_attestor_died_are_paid_for_twice() {
    let (mut paid_twice, mut command_kills) = (0, 0);
    for seed in 0..SEEDS {
        let (mut world, mut got) = (World::new(seed), Vec::new());
        for run in 0..=TROUBLED_RUNS {
            world.resume();
            got = world.run(run < TROUBLED_RUNS);
            world.check(seed);
            assert!(got.iter().all(|(question, reply)| reply[0] == *question), "seed {seed}");
            assert_eq!(
                BTreeSet::from_iter(&got).len(),
                got.len(),
                "seed {seed}: a reply was served twice"
            );
        }
        let billed = world.calls_billed;
        let again = world.run(false);
        assert_eq!((got.len(), world.calls_billed), (CALLS, billed), "seed {seed}");
        assert_eq!(BTreeSet::from_iter(got), BTreeSet::from_iter(again), "seed {seed}");
        paid_twice += billed - CALLS;
        command_kills += world.command_kills;
    }
    assert!(paid_twice > 0 && command_kills > 0, "the deaths were not varied enough to prove much");
}
