//! Joins the witnesses of a task, and judges them. Nothing here does I/O.
//!
//! `slots` gathers each slot's attempts, `evals` picks the task's lines out of the traces, `calls`
//! counts each call once, `doubts` says what the witnesses may have missed, and `dispositions`
//! draws the conclusions.

mod calls;
mod dispositions;
mod doubts;
mod evals;
mod rerun;
mod slots;
mod task;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::codes;
use super::evidence::{InspectEvidence, LogEnding};
use crate::base::{Finding, Money, count, text_of};

pub use self::calls::{CallStanding, CountedCall};
pub use self::dispositions::Ruling;
pub use self::slots::{SampleStep, Slot};
pub use self::task::Task;

impl<'a> Task<'a> {
    pub fn of(evidence: &'a InspectEvidence, call_usd_max: Option<&'a Money>) -> Self {
        let mut findings = evidence.findings.clone();
        let evals = evals::of(evidence, &mut findings);
        let mut slots = slots::of(evidence, &evals);
        let steps = slots::steps(&mut slots);
        let (calls, untraced) = calls::count(&mut slots, &evals);
        let doubts = doubts::of(evidence, &evals, &calls, untraced);
        findings.extend(doubts.findings);
        let mut task = Self {
            evidence,
            call_usd_max,
            slots,
            steps,
            calls,
            evals,
            doubt: doubts.silence,
            complete: doubts.complete,
            safe_sample_ids: Vec::new(),
            findings: Vec::new(),
        };
        task.safe_sample_ids = rerun::safe_ids(&task, &mut findings);
        findings.extend(task.open_business());
        findings.extend(task.price_findings());
        findings.sort_by_key(|finding| (finding.severity, finding.code));
        Self { findings, ..task }
    }

    fn open_business(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Some(log) = self.evidence.logs.last().filter(|log| log.ending == LogEnding::None)
            && !self.evidence.running
        {
            findings.push(codes::LOG_UNENDED.at(log.path(), "it has no final status"));
        }
        for log in self.evidence.logs.iter().filter(|log| log.ending == LogEnding::Recovered) {
            let message = "Inspect's recovery wrote it, and gave every running sample an error";
            findings.push(codes::LOG_RECOVERED.at(log.path(), message));
        }
        for log in self.evidence.logs.iter().filter(|log| !log.spec.logs_samples) {
            let message = "it was written with --no-log-samples, so it has no results and no costs";
            findings.push(codes::LOG_WITHOUT_SAMPLES.at(log.path(), message));
        }
        let mut buffered = BTreeMap::<&str, usize>::new();
        for slot in &self.slots {
            if let Some(disposition) = self.ruling(slot).disposition() {
                let path = slot.current().map_or(self.newest_log(), |record| record.witness);
                let message = format!("{} is {disposition}", slot.key);
                findings.push(crate::base::codes::SLOT_UNFINISHED.at(path, message));
            }
            if let Some(row) = slot.row().filter(|row| row.buffered) {
                *buffered.entry(row.witness).or_default() += 1;
            }
        }
        findings.extend(buffered.into_iter().map(|(buffer, rows)| {
            let message = format!("it holds the only copy of {}", count(rows, "finished sample"));
            codes::BUFFER_ONLY_COPY.at(buffer, message)
        }));
        findings
    }

    fn price_findings(&self) -> Vec<Finding> {
        let mut unpriced = BTreeMap::<_, usize>::new();
        for call in self.calls.iter().filter(|it| it.is_answered() && it.cost().is_none()) {
            *unpriced.entry(call.model.map_or("", text_of)).or_default() += 1;
        }
        let costs = || self.calls.iter().filter_map(CountedCall::cost);
        let rest = match costs().count() {
            0 => String::new(),
            calls => {
                format!("; other models' {} cost ${}", count(calls, "call"), costs().sum::<Money>())
            }
        };
        let unpriced = unpriced.into_iter().map(|(model, calls)| {
            let calls = count(calls, "answered call");
            codes::PRICE_MISSING.says(format!("{model} has {calls} and no price{rest}"))
        });
        let dearest = costs().max().filter(|cost| self.call_usd_max.is_some_and(|max| *cost > max));
        let low = dearest.map(|cost| codes::CALL_BOUND_LOW.says(format!("one call cost ${cost}")));
        unpriced.chain(low).collect()
    }
}
