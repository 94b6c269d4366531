//! A task once it has been judged.

use super::calls::CountedCall;
use super::evals::Eval;
use super::slots::{SampleStep, Slot};
use crate::base::Finding;
use crate::report::{Proof, Verdict};
use crate::sources::inspect::evidence::{Spec, TaskEvidence};

/// One task: a run and its retries.
pub struct Task<'a> {
    pub evidence: &'a TaskEvidence,
    /// What tells it from the other tasks that were read. Its keys start with that, if there are any.
    pub name: String,
    /// Sample by sample.
    pub slots: Vec<Slot<'a>>,
    /// The starts and ends of all attempts, in the order of time.
    pub steps: Vec<SampleStep<'a>>,
    /// The number of its first step among those of all tasks.
    pub first_step: u32,
    pub calls: Vec<CountedCall<'a>>,
    pub evals: Vec<Eval<'a>>,
    /// Why a slot with no call may have sent one all the same.
    pub doubt: Option<Proof>,
    /// Its ids are positions in a shuffle, so another run gives them to other questions.
    pub ids_are_shuffled: bool,
    /// No call can be missing from `calls`.
    pub complete: bool,
    pub safe_sample_ids: Vec<&'static str>,
    pub findings: Vec<Finding>,
}

impl<'a> Task<'a> {
    pub fn verdict(&self) -> Verdict {
        Verdict::of(&self.findings, self.evidence.running)
    }

    pub fn newest_spec(&self) -> Option<&'a Spec> {
        self.evidence.logs.last().map(|log| &log.record.spec)
    }

    /// How many slots a log planned without listing them, and no record shows.
    pub fn unlisted_slots(&self) -> usize {
        let Some(log) = self.evidence.logs.last().filter(|log| !log.record.succeeded) else {
            return 0;
        };
        let planned = log
            .record
            .spec
            .unlisted_samples
            .unwrap_or(0)
            .saturating_mul(log.record.spec.epochs as usize);
        planned.saturating_sub(self.slots.len())
    }

    pub fn calls_of(&self, slot: &Slot) -> &[CountedCall<'a>] {
        &self.calls[slot.calls.clone()]
    }

    /// The witness to cite for a slot that has no record.
    pub fn newest_log(&self) -> &'a str {
        self.evidence.logs.last().map_or("", |log| log.path())
    }
}
