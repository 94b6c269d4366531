//! What the user is told when calls wait for room in the allowance. It is pure.
//!
//! Waiting slows an eval, and under a time limit it lowers the score. So it is announced, and a run whose result it may
//! have changed is *starved*.

use std::time::Duration;

use super::codes;
use crate::base::{Dollars, Finding, Money, count};
use crate::live::queue::Waits;

/// A shorter wait is not worth a word, and is lost among a provider's own delays.
const NOTICEABLE: Duration = Duration::from_secs(1);

pub struct WaitReport<'a> {
    pub waits: &'a Waits,
    /// What the user is taken to mean to spend: the `--stop-at`, or else the allowance.
    pub intended: &'a Money,
}

impl WaitReport<'_> {
    pub fn is_noticeable(&self) -> bool {
        self.waits.longest > NOTICEABLE
    }

    fn cause(&self) -> String {
        let Waits { reservation, at_once, .. } = self.waits;
        let each = Dollars::Rounded.at_most(reservation);
        format!("each reserves up to {each}, so the allowance has room for only {at_once} at once")
    }

    /// With these two numbers, all the calls fit even just before the stop.
    fn remedy(&self) -> String {
        let ceiling = Dollars::Rounded.at_most(&(self.intended + &self.waits.wanted));
        let [ceiling, intended] = [ceiling, Dollars::Exact.about(self.intended)];
        let options = format!("--allowance {ceiling} --stop-at {intended}").replace(['$', ','], "");
        format!("{options} lets all of them run, and stops buying at {intended}")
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
                "the command gave up on {}, so waiting may have changed its result; {}",
                count(starved, "call"),
                self.totals()
            )),
        };
        Some(finding.hint(self.remedy()))
    }
}
