//! Decides what becomes of each batch, as the desk does for each call. It writes through the same ledger, and its
//! responses wait for the same commit.
//!
//! [`Batches`] has the store's batches and the state of each line. Every record goes through it on its way to the
//! disk, so this run cannot store what `verify` would refuse.
//!
//! - `draft` takes a new batch from its arrival to its id.
//! - `outcomes` books the results that the gateway has fetched.
//! - `visits` answers a client that asks about a batch by its id.

mod draft;
mod outcomes;
mod visits;

use foldhash::{HashMap, HashSet};

use self::draft::Draft;
use super::drift::PromptDrift;
use super::notes::NoteTaker;
use super::rebuying::Rebuying;
use crate::audit::Audit;
use crate::base::Money;
use crate::format::{BatchRecord, CallId};
use crate::gateway::{BatchMessage, Caller, Errand};
use crate::live::desk::Desk;
use crate::record::LiveSegment;
use crate::report::OpenBatch;
use crate::rules::{Account, Batches, Call};
use crate::wire::{OrRefusal, Refusal};

#[derive(Default)]
pub struct BatchBooks {
    batches: Batches,
    /// The outstanding lines that earlier runs reserved.
    reserved_earlier: HashMap<CallId, Call>,
    /// The positions of the batches whose ids this run's command has.
    own: HashSet<usize>,
    /// The earlier lines that this run has given to a batch, or is about to.
    taken: HashSet<CallId>,
    /// The outstanding lines that take the place of new ones. What that saves is known once they are booked.
    reused: HashSet<CallId>,
    errands_begun: u64,
    errands: HashSet<u64>,
    /// By their errands.
    drafts: HashMap<u64, Draft>,
    /// This run has written some record about a batch.
    pub has_written: bool,
}

/// The batches' books, with all of the run that a message about them may touch.
pub struct BatchDesk<'a> {
    pub books: &'a mut BatchBooks,
    pub desk: &'a mut Desk,
    /// `None` for an offline run.
    pub segment: Option<&'a mut LiveSegment>,
    pub notes: &'a mut NoteTaker,
    pub drift: &'a mut PromptDrift,
    pub rebuying: &'a mut Rebuying,
}

impl BatchBooks {
    pub fn of(audit: &Audit) -> Self {
        let batches = audit.timeline.batches.all.clone();
        let outstanding = batches.lines().filter(|(_, line)| line.state.is_outstanding());
        let reserved = |(id, _): (CallId, _)| {
            Some((id, audit.evidence.ledger(id.segment)?.record.account.call(id.call)?.clone()))
        };
        Self {
            reserved_earlier: outstanding.filter_map(reserved).collect(),
            batches,
            ..Self::default()
        }
    }

    /// What earlier runs hold for lines that are still outstanding.
    pub fn held_earlier(&self) -> Money {
        self.reserved_earlier.values().map(|call| &call.reservation).sum()
    }

    /// How many errands the run must still wait for.
    pub fn errands(&self) -> usize {
        self.errands.len()
            + self.drafts.keys().filter(|errand| !self.errands.contains(errand)).count()
    }

    /// The reservation of an outstanding line. `own` is this run's account.
    fn reservation<'a>(&'a self, id: CallId, own: &'a Account) -> Option<&'a Call> {
        self.batches.line(id).filter(|line| line.state.is_outstanding())?;
        self.reserved_earlier.get(&id).or_else(|| own.call(id.call))
    }

    pub fn open_batches(&self, own: &Account) -> Vec<OpenBatch> {
        let open = self.batches.list.iter().filter_map(|batch| {
            let calls = batch.bought_calls().filter_map(|id| self.reservation(id, own));
            OpenBatch::of(batch, || calls.map(|call| &call.reservation).sum())
        });
        open.collect()
    }
}

impl BatchDesk<'_> {
    pub fn handle(&mut self, message: BatchMessage) {
        match message {
            BatchMessage::Begin(responder) => responder.send(self.begin_errand()),
            BatchMessage::Submit(errand, batch, responder) => {
                self.submit(errand, *batch, responder)
            }
            BatchMessage::Accept(errand, created, has_client_left, responder) => {
                let accepted = self.accept(errand, created, has_client_left);
                self.desk.respond_after_commit(accepted, responder);
            }
            BatchMessage::GiveUp(errand, booking, responder) => {
                self.give_up(errand, *booking, responder)
            }
            BatchMessage::End(errand, has_sent_batch) => self.end_errand(errand, has_sent_batch),
            BatchMessage::Continue => (),
            BatchMessage::Unfetched(base, with_own, responder) => {
                responder.send(Ok(self.unfetched(base, with_own)))
            }
            BatchMessage::Ended(id, files, responder) => {
                let lines = self.note_ended(id, files);
                self.desk.respond_after_commit(lines, responder);
            }
            BatchMessage::Book(bookings, responder) => {
                let booked =
                    bookings.into_iter().try_for_each(|(call, booking)| self.book(call, booking));
                self.desk.respond_after_commit(booked, responder);
            }
            BatchMessage::Claim(name, host, responder) => match self.claim(&name, host) {
                Ok(known) => self.desk.respond_after_commit(Ok(known), responder),
                Err(refusal @ (Refusal::BatchTaken(_) | Refusal::NotKept)) => {
                    self.desk.turn_away(refusal, responder)
                }
                Err(refusal) => responder.send(Err(refusal)),
            },
            // Nobody would learn that the batch has ended.
            BatchMessage::Look(_, responder) if responder.has_client_left() => (),
            BatchMessage::Deliver(_, responder) if responder.has_client_left() => (),
            BatchMessage::Look(id, responder) => {
                let state = self.look(id);
                self.desk.respond_after_commit(state, responder);
            }
            BatchMessage::Deliver(id, responder) => {
                let delivered = self.deliver(id);
                self.desk.respond_after_commit(delivered, responder);
            }
            BatchMessage::Cancel(id, responder) => {
                let purchases = self.cancel(id);
                self.desk.respond_after_commit(purchases, responder);
            }
            BatchMessage::Results(id, part, from, responder) => {
                responder.send(self.results(&id, part, from))
            }
        }
    }

    fn begin_errand(&mut self) -> OrRefusal<Errand> {
        self.desk.may_call(Caller::Command)?;
        self.books.errands_begun += 1;
        let number = self.books.errands_begun;
        self.books.errands.insert(number);
        Ok(Errand::new(number, self.desk.mailbox.clone(), self.desk.drain_of(Caller::Command)))
    }

    /// An offline run has no number, and its records stay in memory.
    fn run_number(&self) -> u32 {
        self.segment.as_ref().map_or(u32::MAX, |segment| segment.number)
    }

    fn position(&self, id: &str) -> OrRefusal<usize> {
        self.books.batches.find(id).ok_or(Refusal::Stopping)
    }

    fn record(&mut self, record: BatchRecord) -> OrRefusal<()> {
        let bytes = record.encode();
        let applied = self.books.batches.apply(self.run_number(), record);
        self.desk.note_failure(applied.map_err(anyhow::Error::msg))?;
        if let Some(segment) = &mut self.segment {
            segment.ledger.note_batch(bytes);
            self.books.has_written = true;
        }
        Ok(())
    }
}
