//! Conditions that a CI job can put on the evidence. Limits are exact, and inclusive.

use anyhow::Result;

use super::commands::CommandState;
use super::model::{Run, RunProgress};
use super::money::Amount;
use super::verdict::Verdict;
use super::verification::Gate;
use crate::base::Dollars::Exact;
use crate::base::{Money, unable};

pub struct Gates {
    pub require_complete: bool,
    pub max_exposure: Option<Money>,
    pub max_held: Option<Money>,
}

impl Gates {
    /// `Err` if the evidence can neither pass nor fail a gate.
    pub fn judge(&self, run: &Run, verdict: Verdict) -> Result<Vec<Gate>> {
        let mut gates = Vec::new();
        if self.require_complete && run.spending.is_bare {
            return Err(unable(
                "--require-complete cannot be judged: bare ledgers have no plan",
                "leave it out; --max-exposure and --max-held work on them",
            ));
        }
        if self.require_complete {
            let (passed, detail) = completeness(&run.progress);
            gates.push(Gate { name: "--require-complete", passed, detail });
        }
        // The anchor has only the parents' sum, not how much of it is held.
        let spending = &run.spending;
        let held = if spending.unread_parents.is_some() {
            Amount::Unknown
        } else {
            spending.held_or_none_needed()
        };
        for (name, what, limit, amount) in [
            ("--max-exposure", "exposure", &self.max_exposure, spending.exposure()),
            ("--max-held", "held", &self.max_held, held),
        ] {
            let Some(limit) = limit else { continue };
            let against = |amount: &Money| {
                format!(
                    "{}, and the limit is {}",
                    Exact.about(&amount.denoised()),
                    Exact.about(limit)
                )
            };
            let spot = spending.blind_spots.iter().find(|spot| spot.makes_lower_bound());
            let (passed, state) = match (amount, spot) {
                (Amount::Exact(amount), Some(spot)) if amount <= *limit => {
                    (false, format!("not known, because {}", spot.words(3)))
                }
                (Amount::Exact(amount), _) => (amount <= *limit, against(&amount)),
                (Amount::AtLeast(amount), _) if amount > *limit => {
                    (false, format!("at least {}", against(&amount)))
                }
                _ if verdict == Verdict::Damaged => (false, "not known".into()),
                (Amount::AtLeast(_), _) => {
                    return Err(unable(
                        format!(
                            "{name} cannot be judged: calls may be missing, so the amount is only a lower bound"
                        ),
                        "run `attestor reconcile` on the same files; its findings say which evidence is missing",
                    ));
                }
                (Amount::Unknown, _) => {
                    return Err(unable(
                        format!("{name} cannot be judged: part of the amount is not known"),
                        "supply a store's parent ledgers with --parents DIR, or give Inspect AI logs --prices and --max-call-usd",
                    ));
                }
            };
            gates.push(Gate { name, passed, detail: format!("{what} is {state}") });
        }
        Ok(gates)
    }
}

fn completeness(progress: &RunProgress) -> (bool, String) {
    let RunProgress { rows_complete, slots, .. } = *progress;
    match progress.runs.as_deref() {
        None => (
            rows_complete == slots && slots > 0,
            format!("{rows_complete} of {slots} slots are done"),
        ),
        Some(runs) => match runs.iter().rfind(|run| run.made_calls) {
            None => (false, "no run has made a call".into()),
            Some(run) => (
                run.state == CommandState::Complete,
                format!(
                    "in run {}, the latest that made a call, the command {}",
                    run.number, run.ending
                ),
            ),
        },
    }
}
