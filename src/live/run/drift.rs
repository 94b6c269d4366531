//! Notices early that a run's prompts differ from those of the run before, so that its kept replies go
//! unused. It is pure.

use std::collections::BTreeSet;

use super::codes;
use crate::audit::Audit;
use crate::base::{Finding, count};
use crate::format::RequestOutline;

/// So many unknown requests, with most replies still unused, are not just another order.
const UNKNOWN_REQUESTS_MAX: usize = 10;
const EARLIER_OUTLINES_MAX: usize = 256;

#[derive(Default)]
pub struct PromptDrift {
    /// The delivered replies on the shelf, and how many of them were served.
    expected: usize,
    served: usize,
    unknown_requests: usize,
    earlier: Vec<RequestOutline>,
    /// The fewest members in which an unknown request differed from an earlier one.
    nearest: Option<BTreeSet<String>>,
}

impl PromptDrift {
    pub fn new(audit: &Audit, expected: usize) -> Self {
        let outlines = audit
            .timeline
            .segments
            .iter()
            .rev()
            .filter_map(|it| it.account())
            .flat_map(|it| &it.outlines);
        Self {
            expected,
            earlier: outlines.take(EARLIER_OUTLINES_MAX).cloned().collect(),
            ..Self::default()
        }
    }

    /// A request got a reply that an earlier run had got.
    pub fn note_served(&mut self) {
        self.served += 1;
    }

    /// A request is to be bought, and no kept reply ever matched it. The warning is returned only once.
    pub fn note_unknown(&mut self, outline: Option<&RequestOutline>) -> Option<Finding> {
        self.unknown_requests += 1;
        if let Some(now) = outline {
            let differences = self.earlier.iter().map(|then| {
                let members = now.keys().chain(then.keys());
                members.filter(|it| now.get(*it) != then.get(*it)).cloned().collect::<BTreeSet<_>>()
            });
            self.nearest = differences.chain(self.nearest.take()).min_by_key(BTreeSet::len);
        }
        let is_due = self.unknown_requests == self.expected.min(UNKNOWN_REQUESTS_MAX);
        (is_due && self.served * 2 <= self.expected).then(|| self.warning())
    }

    fn warning(&self) -> Finding {
        let (new, unused) = (count(self.unknown_requests, "new call"), self.expected - self.served);
        let mut message = format!(
            "{new} so far, while {unused} of the {} kept for this run are unused",
            count(self.expected, "reply")
        );
        match &self.nearest {
            Some(members) if members.is_empty() => {
                message += "; the requests differ in their address or a header";
            }
            Some(members) => {
                let members: Vec<_> = members.iter().map(|it| format!("`{it}`")).collect();
                message +=
                    &format!("; the most alike requests differ in {}", members.join(" and "));
            }
            None => (),
        }
        codes::PROMPTS_CHANGED.says(message)
    }
}
