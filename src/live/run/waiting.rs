//! What the user is told when calls wait for room in the allowance. It is pure.
//!
//! Waiting slows an eval, and under a time limit it lowers the score. So it is announced, and a run whose result it may
//! have changed is *starved*.

use std::time::Duration;

use super::codes;
use crate::base::{Dollars, Finding, Money, count, quoted};
use crate::format::BudgetTerms;
use crate::live::queue::Waits;
use crate::wire::Refusal;

/// Less waiting than this, in all, is not worth a word, and is lost among a provider's own delays.
const NOTICEABLE: Duration = Duration::from_secs(1);

/// Advice makes room for at most so many refused calls at once. Any more would only wait.
const USUAL_AT_ONCE: usize = 20;

pub struct WaitReport<'a> {
    pub waits: &'a Waits,
    /// What the user is taken to mean to spend: the `--stop-at`, or else the allowance.
    pub intended: &'a Money,
    pub allowance: &'a Money,
    pub budget: Option<&'a BudgetTerms>,
}

impl WaitReport<'_> {
    pub fn is_noticeable(&self) -> bool {
        self.waits.in_all > NOTICEABLE
    }

    fn cause(&self) -> String {
        let Waits { reservation, at_once, .. } = self.waits;
        let each = Dollars::Rounded.at_most(reservation);
        match self.budget {
            Some(_) => format!(
                "each reserves up to {each}, and beside what the budget's other stores have reserved there is room for only {at_once} at once"
            ),
            None => format!(
                "each reserves up to {each}, so the allowance has room for only {at_once} at once"
            ),
        }
    }

    /// With these two numbers, calls that reserve so much together fit even just before the stop.
    fn options_for(&self, reserved: &Money) -> String {
        let ceiling = Dollars::Rounded.at_most(&(self.intended + reserved.max(&self.waits.wanted)));
        let intended = Dollars::Exact.about(self.intended);
        format!("--allowance {ceiling} --stop-at {intended}").replace(['$', ','], "")
    }

    /// Whichever of the two has run short, more room in the allowance alone may not help.
    fn budget_remedy(&self, lacking: &Money) -> Option<String> {
        let (budget, lacking) =
            (quoted(self.budget?.path.as_str()), Dollars::Rounded.at_most(lacking));
        Some(format!(
            "these calls need {lacking} free at once, in the budget and in any --allowance of the store's own; raise the budget with `attestor budget {budget} --allowance USD`, and run the line again if a call was refused"
        ))
    }

    fn remedy(&self) -> String {
        if let Some(remedy) = self.budget_remedy(&self.waits.wanted) {
            return remedy;
        }
        let (options, intended) =
            (self.options_for(&Money::ZERO), Dollars::Exact.about(self.intended));
        format!(
            "{options} lets as many calls as have come so far run at once, and stops buying at {intended}"
        )
    }

    /// The options that admit the calls which were refused for want of room, or of a bound.
    pub fn advice(&self, refusal: &Refusal, calls: usize) -> Option<String> {
        let together = |each: &Money| each.times(&Money::new(calls.min(USUAL_AT_ONCE) as i64, 0));
        let intended = Dollars::Exact.about(self.intended);
        let follows_budget = self.budget.is_some_and(|it| it.sets_allowance);
        match refusal.cause() {
            Refusal::OverBudget(each) => self.budget_remedy(&together(each)),
            Refusal::OverAllowance(each) if follows_budget => self.budget_remedy(&together(each)),
            Refusal::BatchOverAllowance { amount, .. } if follows_budget => {
                self.budget_remedy(amount)
            }
            Refusal::BatchOverAllowance { lacking, .. } => {
                let needed =
                    Dollars::Rounded.at_most(&(self.allowance + lacking)).replace(['$', ','], "");
                Some(format!(
                    "this batch needs --allowance {needed}, and any further ones need more; each line reserves its output limit, so a lower limit helps too"
                ))
            }
            Refusal::OverAllowance(each) => Some(format!(
                "{} lets the job spend all of the {intended}; to spend more, raise both",
                self.options_for(&together(each))
            )),
            Refusal::Unbounded { suggested: Some(each), .. } => Some(format!(
                "--max-call-usd {each} {} admits them, and stops buying at {intended}",
                self.options_for(&together(each))
            )),
            _ => None,
        }
    }

    fn totals(&self) -> String {
        let (calls, seconds) = (count(self.waits.calls, "call"), self.waits.longest.as_secs_f64());
        format!("{calls} waited for room, for up to {seconds:.1} s: {}", self.cause())
    }

    pub fn announcement(&self) -> Option<Finding> {
        let message = || format!("calls are waiting for room: {}", self.cause());
        self.is_noticeable().then(|| codes::CALLS_WAITING.says(message()).hint(self.remedy()))
    }

    /// `starved` is how many calls or samples the waiting may have cut short.
    pub fn summary(&self, starved: usize) -> Option<Finding> {
        let finding = match starved {
            0 if !self.is_noticeable() => return None,
            0 => codes::CALLS_WAITING.says(self.totals()),
            _ => codes::CALLS_STARVED.says(format!(
                "the command gave up on {starved} of its calls or samples, so waiting may have changed its result; {}",
                self.totals()
            )),
        };
        Some(finding.hint(self.remedy()))
    }
}
