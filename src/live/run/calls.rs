//! What `run` does before and after the desk: it notes the tries that went unanswered, and watches for calls that
//! the user may not mean to pay for.

use std::collections::BTreeSet;

use super::drift::PromptDrift;
use super::free_replies::FreeReplies;
use super::notes::NoteTaker;
use super::rebuying::Rebuying;
use crate::base::{Digest, Label};
use crate::format::{MissKind, RunNote};
use crate::gateway::{
    ArrivedCall, Caller, Clearance, EndedCall, GatewayMessage, Purchase, Responder,
};
use crate::live::desk::{Desk, Reception};
use crate::record::LiveSegment;

pub struct CommandCalls {
    pub desk: Desk,
    /// `None` for an offline run.
    pub segment: Option<LiveSegment>,
    pub notes: NoteTaker,
    pub drift: PromptDrift,
    pub rebuying: Rebuying,
    pub free_replies: FreeReplies,
    /// The models of the calls that were replayed, or were to be bought.
    pub models: BTreeSet<Label>,
    /// The key of each reply that was replayed.
    pub replayed_keys: Vec<Digest>,
    pub has_inspect_called: bool,
    /// Some process of the command's still asked, or still waited for a reply, when the command had ended.
    pub has_late_client: bool,
    /// The calls of a command that is being ended. They get no answer, since it might record a refusal as a result.
    held_back: Vec<Responder<Clearance>>,
}

impl CommandCalls {
    pub fn new(desk: Desk, segment: Option<LiveSegment>) -> Self {
        Self {
            desk,
            segment,
            notes: NoteTaker::default(),
            drift: PromptDrift::default(),
            rebuying: Rebuying::default(),
            free_replies: FreeReplies::default(),
            models: BTreeSet::new(),
            replayed_keys: Vec::new(),
            has_inspect_called: false,
            has_late_client: false,
            held_back: Vec::new(),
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
            GatewayMessage::StalePrices(why) => self.desk.note_stale_prices(why),
            // Only a slot's worker prepares.
            GatewayMessage::Preparation(..) => (),
        }
    }

    /// Ends a batch of messages. `is_crowded` is for [`Desk::reserve_waiting`].
    pub fn commit(&mut self, is_crowded: bool) {
        if let Some(segment) = &mut self.segment {
            self.notes.take_new().iter().for_each(|note| segment.ledger.note(note));
            self.desk.reserve_waiting(segment, is_crowded);
        }
        self.desk.commit(self.segment.as_mut());
    }

    fn receive(&mut self, call: ArrivedCall, responder: Responder<Clearance>) {
        if self.rebuying.stops(&call.reply_keys) {
            return self.held_back.push(responder);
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
        let had_client = self.notes.ended(ended.index);
        self.has_late_client |= had_client && !self.desk.is_here(Caller::Command);
        self.rebuying.note_bought(&ended.booking);
        // An offline run reserves nothing, and so has nothing to book.
        if let Some(segment) = &mut self.segment {
            self.desk.book(segment, ended, responder);
        }
    }
}
