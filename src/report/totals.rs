//! The totals that `reconcile` and `verify` both give.

use schemars::JsonSchema;
use serde::Serialize;

use super::blind_spots::BlindSpot;
use super::model::Dossier;
use super::money::CallView;
use super::verdict::Verdict;
use crate::base::Money;

/// At the recorded prices, the true bill lies between reported + settled and that plus held.
#[derive(Serialize, JsonSchema)]
pub struct MoneyTotals {
    /// What settled calls cost. Null where the evidence has no prices.
    pub reported_usd: Option<Money>,
    /// The most that the calls of unknown outcome can have cost. Null where nothing bounds them.
    pub held_usd: Option<Money>,
    /// What the owner has since settled held calls at.
    pub settled_usd: Money,
    /// Reported + settled + held + `unread_parents_usd`.
    pub exposure_usd: Option<Money>,
    /// The anchor's figure for parent ledgers that were not supplied.
    pub unread_parents_usd: Option<Money>,
    pub calls_answered: usize,
    pub calls_unknown: usize,
    /// The part of `calls_unknown` that a live writer is still waiting for.
    #[serde(skip)]
    pub calls_in_flight: usize,
    /// The part of `calls_unknown` that are lines of batches, whose results are still to be fetched.
    pub lines_outstanding: usize,
    /// Reported and held are only lower bounds. A finding says why.
    pub calls_may_be_missing: bool,
    /// Why the bill may differ from these figures. With `unmetered-hosts` or `missing-rates`, they are lower bounds.
    pub blind_spots: Vec<BlindSpot>,
}

impl MoneyTotals {
    /// With no call counted yet. Each report has its own pass over the calls, and counts them there.
    pub(super) fn of(dossier: &Dossier) -> Self {
        let spending = &dossier.spending;
        Self {
            reported_usd: spending.reported().figure(),
            held_usd: spending.held().figure(),
            settled_usd: spending.settled.clone(),
            exposure_usd: spending.exposure().exact(),
            unread_parents_usd: spending.unread_parents.clone(),
            calls_answered: 0,
            calls_unknown: 0,
            calls_in_flight: 0,
            lines_outstanding: 0,
            calls_may_be_missing: spending.calls_may_be_missing,
            blind_spots: spending.blind_spots.clone(),
        }
    }

    pub(super) fn count(&mut self, call: &CallView) {
        self.calls_answered += usize::from(call.is_answered());
        self.calls_unknown += usize::from(call.is_held());
        self.calls_in_flight += usize::from(call.in_flight);
        self.lines_outstanding += usize::from(call.is_outstanding());
    }

    pub fn is_lower_bound(&self) -> bool {
        self.calls_may_be_missing || self.blind_spots.iter().any(BlindSpot::makes_lower_bound)
    }

    /// The most that the bill can be. Damaged or growing evidence bounds nothing.
    pub fn ceiling(&self, verdict: Verdict) -> Option<&Money> {
        self.exposure_usd.as_ref().filter(|_| verdict.is_intact() && !self.is_lower_bound())
    }

    /// Whether nothing was spent beyond what is reported and settled.
    pub fn is_whole_bill(&self) -> bool {
        let known = self.reported_usd.as_ref().map(|spent| spent + &self.settled_usd);
        known.is_some() && known == self.exposure_usd && self.blind_spots.is_empty()
    }
}
