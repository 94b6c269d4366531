//! Decides what becomes of each of the command's calls: it gets a kept reply, is sent, waits for
//! money, or is refused. It knows nothing of processes.
//!
//! Messages are taken in batches. Each is acted on in memory, and its answer is held back. Then
//! [`CommandDispatcher::commit`] puts the whole batch on disk and releases the answers. While it
//! waits for the disk the next batch gathers, so the more calls there are, the more share a sync.

use crate::base::Money;
use crate::format::Handover;
use crate::gateway::ShelvedReply;
use std::collections::VecDeque;

use anyhow::Result;
use tokio::sync::watch;

use super::doubts::ReplayDoubts;
use super::tally::CallTally;
use crate::base::{Finding, Time};
use crate::gateway::{
    Admitted, Answer, ArrivedCall, Clearance, GatewayMessage, HttpRefusal, KeptFrame, Lookup,
    Mailbox, ReplyClaim, ReservedCall, Shelf,
};
use crate::record::{LiveSegment, Reservation, Room, Settlement};

/// An answer that must wait for the next commit.
enum HeldAnswer {
    Send(u32, Answer<Clearance>),
    Serve(KeptFrame, Answer<Clearance>),
    Settled(Answer<()>),
}

pub struct CommandDispatcher {
    /// The secret in the command's URL. `None` once the command has ended.
    pub token: Option<String>,
    /// `None` for an offline run.
    pub segment: Option<LiveSegment>,
    pub shelf: Shelf,
    /// The length of this segment's replies, those of this batch included.
    reply_bytes: u64,
    /// This batch's replies whose clients had left. A client that timed out may ask again.
    undelivered: Vec<ShelvedReply>,
    /// Whether those are offered again within this run.
    pub offers_undelivered: bool,
    pub doubts: ReplayDoubts,
    pub tally: CallTally,
    mailbox: Mailbox,
    /// In the order of arrival.
    waiting: VecDeque<(Reservation, Answer<Clearance>)>,
    held_answers: Vec<HeldAnswer>,
    pub in_flight: usize,
    /// Set to true to stop waiting for the calls in flight.
    pub abandon: watch::Sender<bool>,
    /// Warnings that have not been shown yet.
    pub warnings: Vec<Finding>,
    /// The first read or write of the store that failed. After it nothing is sent or served.
    pub failure: Option<anyhow::Error>,
}

impl CommandDispatcher {
    pub fn new(
        token: String,
        segment: Option<LiveSegment>,
        shelf: Shelf,
        doubts: ReplayDoubts,
        mailbox: Mailbox,
    ) -> Self {
        Self {
            token: Some(token),
            segment,
            shelf,
            reply_bytes: 0,
            undelivered: Vec::new(),
            offers_undelivered: true,
            warnings: doubts.at_start().into_iter().collect(),
            doubts,
            tally: CallTally::default(),
            mailbox,
            waiting: VecDeque::new(),
            held_answers: Vec::new(),
            in_flight: 0,
            abandon: watch::Sender::new(false),
            failure: None,
        }
    }

    pub fn handle(&mut self, message: GatewayMessage) {
        match message {
            GatewayMessage::Admit { token, call, answer } => match self.let_in(&token) {
                Ok(()) => self.receive(call, answer),
                Err(refusal) => drop(answer.send(Err(refusal))),
            },
            GatewayMessage::Settle { call, settlement, answer, .. } => {
                self.settle(call.index, *settlement);
                self.held_answers.extend(answer.map(HeldAnswer::Settled));
            }
            GatewayMessage::Check { token, answer } => drop(answer.send(self.let_in(&token))),
            GatewayMessage::Finish { answer, .. } => {
                drop(answer.send(Err(HttpRefusal::no_attempt())))
            }
            GatewayMessage::Warn(finding) => self.warnings.push(finding),
            GatewayMessage::Interrupt(_) => (),
        }
    }

    fn let_in(&mut self, token: &str) -> Result<(), HttpRefusal> {
        if self.token.as_deref() != Some(token) {
            return Err(HttpRefusal::no_attempt());
        }
        self.tally.requests += 1;
        if self.failure.is_some() {
            Err(self.tally.refuse(HttpRefusal::stopping()))
        } else {
            Ok(())
        }
    }

    fn receive(&mut self, call: ArrivedCall, answer: Answer<Clearance>) {
        // Nobody would read the reply, and a kept one is served only once.
        if answer.is_closed() {
            return;
        }
        let lookup = self.shelf.take(&call.reply_keys, None);
        let may_be_bought = matches!(lookup, Lookup::Found(_)) || call.request.is_ok();
        if let Some(key) = call.reply_keys.first().filter(|_| may_be_bought) {
            self.warnings.extend(self.doubts.note(*key, &lookup));
        }
        match (lookup, call.request) {
            (Lookup::Found(reply), _) => {
                let read = self.shelf.read(&reply);
                let Some(frame) = self.attempt(read) else {
                    return drop(answer.send(Err(self.tally.refuse(HttpRefusal::stopping()))));
                };
                self.tally.replay(&reply.cost);
                match self.segment.as_mut().filter(|_| reply.claim == ReplyClaim::Undelivered) {
                    Some(segment) => {
                        segment.meter.hand_over(reply.origin);
                        self.held_answers.push(HeldAnswer::Serve(frame, answer));
                    }
                    None => drop(answer.send(Ok(Clearance::Kept(frame)))),
                }
            }
            (_, Ok(request)) => self.waiting.push_back((request.reservation, answer)),
            (_, Err(refusal)) => drop(answer.send(Err(self.tally.refuse(refusal)))),
        }
    }

    fn settle(&mut self, index: u32, mut settlement: Settlement) {
        if let Some((reply, _)) = settlement.ending_mut().reply
            && let Some(segment) = &self.segment
        {
            if !reply.delivered && self.offers_undelivered && self.token.is_some() {
                let origin = Handover { segment: segment.number, call: index };
                let cost = if let Settlement::Answered(usage, _) = &settlement {
                    usage.cost.clone()
                } else {
                    Money::ZERO
                };
                self.undelivered.push(ShelvedReply::undelivered(
                    origin,
                    reply,
                    self.reply_bytes,
                    cost,
                ));
            }
            self.reply_bytes += u64::from(reply.bytes);
        }
        self.in_flight = self.in_flight.saturating_sub(1);
        let settled = self.segment.as_mut().map(|segment| segment.meter.settle(index, settlement));
        self.attempt(settled.transpose());
    }

    /// Notes the failure of a step that reads or writes the store.
    fn attempt<T>(&mut self, step: Result<T>) -> Option<T> {
        step.map_err(|error| _ = self.failure.get_or_insert(error)).ok()
    }

    /// Reserves the waiting calls that now fit, puts the batch on disk, and releases its answers.
    pub fn commit(&mut self) {
        while let Some((reservation, answer)) = self.waiting.pop_front() {
            if answer.is_closed() || self.token.is_none() {
                continue;
            }
            match self.reserve(&reservation) {
                Ok(Some(index)) => self.held_answers.push(HeldAnswer::Send(index, answer)),
                // Later calls wait behind it, or small ones could keep a large one out for good.
                Ok(None) => {
                    self.waiting.push_front((reservation, answer));
                    break;
                }
                Err(refusal) => drop(answer.send(Err(self.tally.refuse(refusal)))),
            }
        }
        let committed = self.segment.as_mut().map(|segment| segment.meter.commit());
        let is_on_disk = self.attempt(committed.transpose()).is_some();
        self.undelivered.drain(..).for_each(|reply| self.shelf.add(reply));
        for held in std::mem::take(&mut self.held_answers) {
            match held {
                HeldAnswer::Settled(answer) => {
                    drop(answer.send(is_on_disk.then_some(()).ok_or_else(HttpRefusal::stopping)))
                }
                HeldAnswer::Send(_, answer) | HeldAnswer::Serve(_, answer) if !is_on_disk => {
                    let _ = answer.send(Err(self.tally.refuse(HttpRefusal::stopping())));
                }
                HeldAnswer::Serve(frame, answer) => drop(answer.send(Ok(Clearance::Kept(frame)))),
                HeldAnswer::Send(index, answer) => {
                    self.in_flight += 1;
                    let call = Admitted { index, bank_key: None };
                    // If the client has just left, the reserved call is dropped, and settles at zero.
                    let reserved =
                        ReservedCall::new(call, self.mailbox.clone(), self.abandon.subscribe());
                    let _ = answer.send(Ok(Clearance::Send(reserved)));
                }
            }
        }
    }

    /// Returns the call's index, or `None` if it must wait for calls in flight to settle.
    fn reserve(&mut self, call: &Reservation) -> Result<Option<u32>, HttpRefusal> {
        let segment = self.segment.as_mut().filter(|_| self.failure.is_none());
        let segment = segment.ok_or_else(HttpRefusal::stopping)?;
        if segment.journal.plan.expires_at.is_some_and(|expires_at| Time::now() > expires_at) {
            return Err(HttpRefusal::expired());
        }
        match segment.meter.room_for(None, &call.amount) {
            Room::Now => {
                let reserved = segment.meter.reserve(None, call.clone());
                self.attempt(reserved).map(Some).ok_or_else(HttpRefusal::stopping)
            }
            Room::Later => Ok(None),
            Room::Overrun => Err(HttpRefusal::overrun()),
            Room::OverAllowance | Room::OverSlotLimit(_) => {
                Err(HttpRefusal::over_allowance(&call.amount))
            }
        }
    }
}
