//! What `run` does before and after the desk: it watches which models the command calls, and whether its
//! prompts are those of the run before.

use std::collections::BTreeSet;

use super::drift::PromptDrift;
use crate::base::Label;
use crate::gateway::{ArrivedCall, Clearance, GatewayMessage, Purchase, Responder};
use crate::live::desk::{Desk, Reception};
use crate::record::LiveSegment;

pub struct CommandCalls {
    pub desk: Desk,
    /// `None` for an offline run.
    pub segment: Option<LiveSegment>,
    drift: PromptDrift,
    /// The models of the calls that were replayed, or were to be bought.
    pub models: BTreeSet<Label>,
}

impl CommandCalls {
    pub fn new(desk: Desk, segment: Option<LiveSegment>, drift: PromptDrift) -> Self {
        Self { desk, segment, drift, models: BTreeSet::new() }
    }

    pub fn handle(&mut self, message: GatewayMessage) {
        match message {
            GatewayMessage::Admit(call, responder) => self.receive(call, responder),
            GatewayMessage::Book(ended, responder) => {
                // An offline run reserves nothing, and so has nothing to book.
                if let Some(segment) = &mut self.segment {
                    self.desk.book(segment, *ended, responder);
                }
            }
            GatewayMessage::Refuse(caller, refusal, responder) => {
                self.desk.note_refusal(caller, refusal, responder);
            }
            GatewayMessage::Forward(caller, host, responder) => {
                self.desk.allow_forwarding(self.segment.as_mut(), caller, host, responder);
            }
            GatewayMessage::StalePrices(why) => self.desk.note_stale_prices(why),
            // Only a slot's worker prepares.
            GatewayMessage::Preparation(..) => (),
        }
    }

    /// Ends a batch of messages. `is_crowded` is for [`Desk::reserve_waiting`].
    pub fn commit(&mut self, is_crowded: bool) {
        if let Some(segment) = &mut self.segment {
            self.desk.reserve_waiting(segment, is_crowded);
        }
        self.desk.commit(self.segment.as_mut());
    }

    fn receive(&mut self, call: ArrivedCall, responder: Responder<Clearance>) {
        let model = call.model;
        let outline = match &call.purchase {
            Purchase::Priced(reservation) => reservation.outline.clone(),
            Purchase::AwaitsPriceList | Purchase::Impossible(_) => None,
        };
        match self.desk.receive(self.segment.as_mut(), call, responder) {
            Reception::Replayed { was_undelivered: false } => self.drift.note_served(),
            Reception::Queued { is_repeat: false } => {
                self.desk.warnings.extend(self.drift.note_unknown(outline.as_ref()));
            }
            Reception::Replayed { .. } | Reception::Queued { .. } => (),
            Reception::Refused(_) | Reception::Undecided => return,
        }
        self.models.insert(model);
    }
}
