//! A task once it has been judged.

use super::calls::CountedCall;
use super::evals::Eval;
use super::slots::{SampleStep, Slot};
use crate::base::{Finding, Money};
use crate::run::{Proof, Verdict};
use crate::sources::inspect::evidence::InspectEvidence;

/// One task: a run and its retries.
pub struct Task<'a> {
    pub evidence: &'a InspectEvidence,
    pub call_usd_max: Option<&'a Money>,
    /// Sample by sample.
    pub slots: Vec<Slot<'a>>,
    /// The starts and ends of all attempts, in the order of time.
    pub steps: Vec<SampleStep<'a>>,
    pub calls: Vec<CountedCall<'a>>,
    pub evals: Vec<Eval<'a>>,
    /// Why a slot with no call may have sent one all the same.
    pub doubt: Option<Proof>,
    /// No call can be missing from `calls`.
    pub complete: bool,
    pub safe_sample_ids: Vec<&'static str>,
    pub findings: Vec<Finding>,
}

impl<'a> Task<'a> {
    pub fn verdict(&self) -> Verdict {
        Verdict::of(&self.findings, self.evidence.running)
    }

    pub fn calls_of(&self, slot: &Slot) -> &[CountedCall<'a>] {
        &self.calls[slot.calls.clone()]
    }

    /// The witness to cite for a slot that has no record.
    pub fn newest_log(&self) -> &'a str {
        self.evidence.logs.last().map_or("", |log| log.path())
    }
}
