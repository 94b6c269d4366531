//! What `run` does before and after the desk: it notes the tries that went unanswered, and watches for calls that
//! the user may not mean to pay for.

use std::collections::{BTreeSet, HashMap};

use super::batches::{BatchBooks, BatchDesk};
use super::drift::PromptDrift;
use super::free_replies::FreeReplies;
use super::notes::NoteTaker;
use super::rebuying::Rebuying;
use crate::base::{Digest, Label};
use crate::format::{CallId, MissKind, RunNote};
use crate::gateway::{
    ArrivedCall, BatchMessage, Caller, Clearance, EndedCall, GatewayMessage, MissedTry, Purchase,
    Responder,
};
use crate::live::desk::{Desk, Reception};
use crate::record::LiveSegment;

pub struct CommandCalls {
    pub desk: Desk,
    /// `None` for an offline run.
    pub segment: Option<LiveSegment>,
    pub batches: BatchBooks,
    pub notes: NoteTaker,
    pub drift: PromptDrift,
    pub rebuying: Rebuying,
    pub free_replies: FreeReplies,
    /// The models of the calls that were replayed, or were to be bought.
    pub models: BTreeSet<Label>,
    /// The key of each reply that was replayed.
    pub replayed_keys: Vec<Digest>,
    /// The background calls whose replies were served by their ids.
    pub fetched_by_id: Vec<CallId>,
    pub has_inspect_called: bool,
    /// Some process of the command's still asked, or still waited for a reply, when the command had ended.
    pub has_late_client: bool,
    /// The calls of a command that is being ended. They get no answer, since it might record a refusal as a result.
    held_back: Vec<GatewayMessage>,
    /// The key of each background call whose reply is ready, and whose client has not come for it, by its index.
    unfetched: HashMap<u32, Digest>,
}

impl CommandCalls {
    pub fn new(desk: Desk, segment: Option<LiveSegment>) -> Self {
        Self {
            desk,
            segment,
            batches: BatchBooks::default(),
            notes: NoteTaker::default(),
            drift: PromptDrift::default(),
            rebuying: Rebuying::default(),
            free_replies: FreeReplies::default(),
            models: BTreeSet::new(),
            replayed_keys: Vec::new(),
            fetched_by_id: Vec::new(),
            has_inspect_called: false,
            has_late_client: false,
            held_back: Vec::new(),
            unfetched: HashMap::new(),
        }
    }

    pub fn handle(&mut self, message: GatewayMessage) {
        match message {
            GatewayMessage::Admit(call, responder) => self.receive(call, responder),
            GatewayMessage::Book(ended, responder) => self.book(*ended, responder),
            GatewayMessage::Missed(_) if self.rebuying.slip().is_some() => (),
            GatewayMessage::Missed(missed) => self.notes.missed(missed),
            GatewayMessage::Refuse(caller, refusal, responder) => {
                // It was not read far enough to have a key, so no later answer makes up for it.
                if self.desk.is_here(caller) {
                    self.notes
                        .add(RunNote::Missed { key: Digest::default(), how: MissKind::Refused });
                }
                self.desk.note_refusal(caller, refusal, responder);
            }
            GatewayMessage::Forward(caller, host, responder) => {
                self.desk.allow_forwarding(self.segment.as_mut(), caller, host, responder);
            }
            GatewayMessage::KeepFreeReply(key, json) => {
                self.notes.add(RunNote::FreeReply { key, json })
            }
            GatewayMessage::FindFreeReply(key, responder) => {
                responder.send(Ok(self.free_replies.take(key)))
            }
            GatewayMessage::FetchById(id, responder) => {
                let Some(reply) = self.desk.fetch_by_id(self.segment.as_mut(), &id, responder)
                else {
                    return;
                };
                if self
                    .segment
                    .as_ref()
                    .is_some_and(|segment| segment.number == reply.origin.segment)
                {
                    self.unfetched.remove(&reply.origin.call);
                }
                self.replayed_keys.push(reply.key());
                self.fetched_by_id.push(reply.origin);
            }
            GatewayMessage::Batch(message) => self.receive_about_batch(message),
            GatewayMessage::StalePrices(why) => self.desk.note_stale_prices(why),
            // Only a slot's worker prepares.
            GatewayMessage::Preparation(..) => (),
        }
    }

    /// Ends a round of messages. `is_crowded` is for [`Desk::reserve_waiting`].
    pub fn commit(&mut self, is_crowded: bool) {
        self.batch_desk().advance_drafts();
        if let Some(segment) = &mut self.segment {
            self.notes.take_new().iter().for_each(|note| segment.ledger.note(note));
            self.desk.reserve_waiting(segment, is_crowded);
        }
        self.desk.commit(self.segment.as_mut());
    }

    /// Takes over the store's batches. Call it before the command starts.
    pub fn open_batches(&mut self, books: BatchBooks) {
        self.desk.meter.outstanding = books.held_earlier();
        self.batches = books;
    }

    /// How many calls, and errands about batches, the run must wait for before it ends.
    pub fn in_flight(&self) -> usize {
        self.desk.meter.in_flight(Caller::Command) + self.batches.errands()
    }

    /// The command has ended, so the background calls whose replies it never fetched went unanswered.
    pub fn note_unfetched(&mut self) {
        for (_, key) in self.unfetched.drain() {
            self.notes.missed(MissedTry::of(key, MissKind::Left));
        }
    }

    fn batch_desk(&mut self) -> BatchDesk<'_> {
        let Self { batches: books, desk, segment, notes, drift, rebuying, .. } = self;
        BatchDesk { books, desk, segment: segment.as_mut(), notes, drift, rebuying }
    }

    fn receive_about_batch(&mut self, message: BatchMessage) {
        if let BatchMessage::Submit(_, batch, _) = &message {
            // Which line comes first is an accident of timing, so they all count as the run's first request.
            let keys: Vec<_> =
                batch.lines.iter().flat_map(|line| line.reply_keys.iter().copied()).collect();
            if self.rebuying.stops(&keys) {
                return self.held_back.push(GatewayMessage::Batch(message));
            }
            self.models.extend(batch.terms.iter().map(|(terms, _)| terms.model));
        }
        self.batch_desk().handle(message);
    }

    fn receive(&mut self, call: ArrivedCall, responder: Responder<Clearance>) {
        if self.rebuying.stops(&call.reply_keys) {
            return self.held_back.push(GatewayMessage::Admit(call, responder));
        }
        if !self.desk.is_here(Caller::Command) && !responder.has_client_left() {
            self.has_late_client = true;
        }
        self.has_inspect_called |= call.is_inspects;
        let (model, is_retry, keys) = (call.model, call.is_retry, call.reply_keys.clone());
        let outline = match &call.purchase {
            Purchase::Priced(reservation) => reservation.outline.clone(),
            Purchase::AwaitsPriceList | Purchase::Impossible(_) => None,
        };
        let reception = self.desk.receive(self.segment.as_mut(), call, responder);
        if let Some(key) = keys.first().filter(|_| !matches!(reception, Reception::Undecided)) {
            self.notes.asked(*key, is_retry);
        }
        match reception {
            Reception::Replayed { key, was_undelivered } => {
                self.replayed_keys.push(key);
                if !was_undelivered {
                    self.drift.note_served();
                }
            }
            Reception::Queued { is_repeat } => {
                self.desk.warnings.extend(self.rebuying.note_asked(&keys));
                if !is_repeat {
                    self.desk.warnings.extend(self.drift.note_unknown(outline.as_ref()));
                }
            }
            Reception::Refused(_) | Reception::Undecided => return,
        }
        self.models.insert(model);
    }

    fn book(&mut self, ended: EndedCall, responder: Option<Responder<()>>) {
        let had_client = self.notes.ended(ended.index) && ended.awaited.is_none();
        match ended.awaited {
            Some(key) if ended.booking.ending().reply.is_some() => {
                self.unfetched.insert(ended.index, key);
            }
            Some(key) => self.notes.missed(MissedTry::of(key, MissKind::Failed)),
            None => (),
        }
        self.has_late_client |= had_client && !self.desk.is_here(Caller::Command);
        self.rebuying.note_bought(&ended.booking);
        // An offline run reserves nothing, and so has nothing to book.
        if let Some(segment) = &mut self.segment {
            self.desk.book(segment, ended, responder);
        }
    }
}
