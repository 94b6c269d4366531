//! What the books are told about a call before and after it is sent, and the records that follow.

use std::sync::Arc;

use super::account::Call;
use crate::base::{Digest, Label, Money, label};
use crate::format::{
    ChargeDoubt, KeptReply, LedgerLine, Outcome, OverrunCause, ReachedHost, RequestOutline, Stage,
    TerminalEvent, TerminalFacts, Usage,
};
use crate::pricing::Price;

#[derive(Clone, Default)]
pub struct Reservation {
    pub stage: Stage,
    pub provider: Label,
    pub model: Label,
    pub request: Digest,
    /// The most that the call can cost.
    pub amount: Money,
    pub client_request_id: Option<String>,
    /// The variable that names the upstream, unless it is the protocol's usual one.
    pub upstream: Option<Label>,
    pub host: Option<ReachedHost>,
    pub price: Option<Arc<Price>>,
    pub outline: Option<RequestOutline>,
    pub is_batch_line: bool,
}

/// What a call comes to in the books, once it has ended. The owner may later *settle* one that is uncertain.
#[derive(Clone)]
pub enum Booking {
    Answered(Usage, CallEnding),
    /// It never connected, or was turned away at no cost.
    Unbilled(CallEnding),
    /// It may have been billed, so its reservation stays held.
    Uncertain(CallEnding),
}

/// Whatever is known of how a call ended.
#[derive(Clone, Default)]
pub struct CallEnding {
    /// `usage` is filled in from the booking.
    pub facts: TerminalFacts,
    pub http_status: Option<u16>,
    pub provider_code: Option<Label>,
    /// The id in the provider's usual header.
    pub request_id: Option<String>,
    pub other_ids: Vec<String>,
    pub served_model: Option<Label>,
    pub service_tier: Option<Label>,
    /// What to blame if it turns out to have cost more than its reservation.
    pub overrun_cause: Option<OverrunCause>,
    pub doubts: Vec<ChargeDoubt>,
    /// The reply to keep, with its frame.
    pub reply: Option<(KeptReply, Arc<[u8]>)>,
}

impl CallEnding {
    pub fn failed(mut self, class: &str, kind: &str) -> Self {
        (self.facts.error_class, self.facts.failure_kind) = (Some(label(class)), Some(label(kind)));
        self
    }
}

impl Booking {
    pub fn ending(&self) -> &CallEnding {
        let (Self::Answered(_, ending) | Self::Unbilled(ending) | Self::Uncertain(ending)) = self;
        ending
    }

    /// `None` if it is not known.
    pub fn cost(&self) -> Option<Money> {
        match self {
            Self::Answered(usage, _) => Some(usage.cost.clone()),
            Self::Unbilled(_) => Some(Money::ZERO),
            Self::Uncertain(_) => None,
        }
    }

    pub fn ending_mut(&mut self) -> &mut CallEnding {
        let (Self::Answered(_, ending) | Self::Unbilled(ending) | Self::Uncertain(ending)) = self;
        ending
    }

    /// The ledger line, and what the terminal record says.
    pub fn into_records(self, call: &Call) -> (LedgerLine, TerminalEvent, TerminalFacts) {
        let (unbilled, actual_cost_usd) = (matches!(self, Self::Unbilled(_)), self.cost());
        let (outcome, usage, ending) = match self {
            Self::Answered(usage, ending) if usage.cost > call.reservation => {
                (Outcome::Overrun, Some(usage), ending)
            }
            Self::Answered(usage, ending) => (Outcome::Completed, Some(usage), ending),
            Self::Unbilled(ending) => (Outcome::Completed, None, ending),
            Self::Uncertain(ending) => (Outcome::Uncertain, None, ending),
        };
        let line = LedgerLine {
            actual_cost_usd,
            unbilled,
            request_id: ending.request_id,
            provider_ids: ending.other_ids,
            served_model: ending.served_model,
            service_tier: ending.service_tier,
            doubts: ending.doubts,
            overrun_cause: ending.overrun_cause.filter(|_| outcome == Outcome::Overrun),
            ..call.line(outcome)
        };
        if let Some(usage) = usage {
            let usage = Some(Usage { provider: None, model: None, ..usage });
            return (line, TerminalEvent::Completed, TerminalFacts { usage, ..ending.facts });
        }
        let line = LedgerLine {
            error_class: ending.facts.error_class,
            failure_kind: ending.facts.failure_kind,
            http_status: ending.http_status,
            provider_code: ending.provider_code,
            ..line
        };
        (line, TerminalEvent::Failed, ending.facts)
    }
}

/// Whether a request that got this status was turned away before any work was done.
///
/// Azure bills a 400 from its content filter or its input limit. 529 is Anthropic's "overloaded",
/// and could mean anything from another server.
pub fn is_free_status(status: u16, is_azure: bool, is_anthropic: bool) -> bool {
    match status {
        400 => !is_azure,
        401..=404 | 413 | 422 | 429 => true,
        529 => is_anthropic,
        _ => false,
    }
}

/// Whether the provider found fault with the request itself. That is part of an eval's result, and
/// trying again would not help.
pub fn is_rejection(status: u16) -> bool {
    matches!(status, 400 | 413 | 422)
}

/// The error class of a call that was given up, before or after it was sent.
pub const CANCELLED: &str = "CancelledError";
