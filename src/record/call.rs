//! What the meter is told about a call before and after it is sent, and the records that follow.

use crate::format::KeptReply;
use std::sync::Arc;

use crate::base::{Digest, Label, Money, label};
use crate::format::{
    LedgerLine, Outcome, OverrunCause, Stage, TerminalEvent, TerminalFacts, Usage,
};
use crate::pricing::Price;
use crate::rules::Call;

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
    pub price: Option<Arc<Price>>,
}

#[derive(Clone)]
pub enum Settlement {
    Answered(Usage, CallEnding),
    /// It never connected, or was turned away at no cost.
    Unbilled(CallEnding),
    /// It may have been billed, so its reservation stays held.
    Uncertain(CallEnding),
}

/// Whatever is known of how a call ended.
#[derive(Clone, Default)]
pub struct CallEnding {
    /// `usage` is filled in from the settlement.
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
    /// The reply to keep, with its frame.
    pub reply: Option<(KeptReply, Arc<[u8]>)>,
}

impl CallEnding {
    pub fn failed(mut self, class: &str, kind: &str) -> Self {
        (self.facts.error_class, self.facts.failure_kind) = (Some(label(class)), Some(label(kind)));
        self
    }
}

impl Settlement {
    pub fn ending_mut(&mut self) -> &mut CallEnding {
        let (Self::Answered(_, ending) | Self::Unbilled(ending) | Self::Uncertain(ending)) = self;
        ending
    }
    /// The ledger line, and what the terminal record says.
    pub(super) fn into_records(self, call: &Call) -> (LedgerLine, TerminalEvent, TerminalFacts) {
        let unbilled = matches!(self, Self::Unbilled(_));
        let (outcome, usage, ending) = match self {
            Self::Answered(usage, ending) if usage.cost > call.reservation => {
                (Outcome::Overrun, Some(usage), ending)
            }
            Self::Answered(usage, ending) => (Outcome::Completed, Some(usage), ending),
            Self::Unbilled(ending) => (Outcome::Completed, None, ending),
            Self::Uncertain(ending) => (Outcome::Uncertain, None, ending),
        };
        let line = LedgerLine {
            actual_cost_usd: usage
                .as_ref()
                .map(|it| it.cost.clone())
                .or(unbilled.then_some(Money::ZERO)),
            unbilled,
            request_id: ending.request_id,
            provider_ids: ending.other_ids,
            served_model: ending.served_model,
            service_tier: ending.service_tier,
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
