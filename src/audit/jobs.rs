//! A wrapped command's runs, as the rules for jobs take them.

use super::passes::Audit;
use super::segments::Segment;
use crate::rules::{Jobs, RunRecord};

impl<'e> Audit<'e> {
    pub fn jobs(&self) -> Jobs<'_> {
        Jobs::of(&self.run_records())
    }

    pub fn run_records(&self) -> Vec<RunRecord<'_>> {
        // A segment that lacks either file was stopped before its command could start.
        let record = |segment: &Segment<'e>| {
            Some(RunRecord {
                number: segment.number,
                setup: &segment.native_operator()?.protocol,
                outcome: segment.command_outcome(),
                account: segment.account()?,
                replayed: self.evidence.replayed_by(segment.number),
                notes: self.evidence.noted_by(segment.number),
                batches: self.timeline.batches.of_run(segment.number),
            })
        };
        self.timeline.segments.iter().filter_map(record).collect()
    }
}
