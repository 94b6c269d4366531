//! The audit's passes, in order. Each returns a value that the next ones take, so none can run
//! before what it relies on:
//!
//! ```text
//! events -> history -+
//! ledgers -> segments -> attempts -> timeline -> charges -> trust -> dispositions
//! ```

use rayon::slice::ParallelSliceMut;

use super::attempts::Attempts;
use super::batches::StoredBatches;
use super::dispositions::{self, Unfinished};
use super::findings::Findings;
use super::reference::parents::{self, ImportedCalls};
use super::timeline::Timeline;
use super::trust::LedgerTrust;
use super::{admissions, banks, charges, events, native, reference, rows, segments};
use crate::base::codes;
use crate::format::{Dialect, Moment, Plan, layout};
use crate::report::Attribution;
use crate::rules::disposition::{self, DispositionRule};
use crate::store::{Evidence, HoldsFiles};

pub struct Audit<'e> {
    pub evidence: &'e Evidence,
    pub plan: &'e Plan,
    /// The store's records, put in order.
    pub timeline: Timeline<'e>,
    trust: LedgerTrust,
    /// What each call paid for, by segment and position.
    pub attributions: Vec<Vec<Attribution>>,
    pub imported: ImportedCalls,
    /// In the order in which the slots stopped.
    pub unfinished: Vec<Unfinished>,
}

impl<'e> Audit<'e> {
    pub fn of(evidence: &'e Evidence, found: &mut Findings) -> Self {
        let mut files = Vec::with_capacity(evidence.files().count());
        files.extend(evidence.files());
        files.par_sort_unstable_by(|a, b| a.path.cmp(&b.path));
        let history = events::replay(evidence, found);
        let segments = segments::open(evidence, found);
        admissions::check(evidence, &segments, found);
        let attempts = Attempts::place(evidence, &history, &segments, found);
        let rows = rows::find(evidence, &history, found);
        let plan = &evidence.plan;
        let holds = evidence.holds_before(u32::MAX);
        let batches = StoredBatches::join(evidence, &segments, &holds, found);
        let timeline =
            Timeline { evidence, plan, files, history, segments, attempts, rows, holds, batches };

        rows::check(&timeline, found);
        banks::check(&timeline, found);
        super::settlements::check(&timeline, found);
        match plan.dialect {
            Dialect::Native => native::check(&timeline, found),
            Dialect::Reference => reference::check(&timeline, found),
        }
        // Either dialect's anchor can name parent ledgers, though only the reference collector's does.
        let imported = parents::check(&timeline, found);

        let (attributions, shortfalls) = charges::attribute(&timeline, found);
        let trust = LedgerTrust::judge(&timeline, &shortfalls, found);
        dispositions::check_releases(&timeline, &trust, found);
        let unfinished = dispositions::at(&timeline, &trust, timeline.now(), disposition::CURRENT);
        for slot in &unfinished {
            let message = format!("{} is {}", plan.slots[slot.slot], slot.disposition);
            found.add(codes::SLOT_UNFINISHED.at(layout::event(slot.step.event), message));
        }
        Self { evidence, plan, timeline, trust, attributions, imported, unfinished }
    }

    /// The slots that were unfinished at an earlier moment, as `rule` judges them.
    pub fn unfinished_at(&self, moment: Moment, rule: DispositionRule) -> Vec<Unfinished> {
        dispositions::at(&self.timeline, &self.trust, moment, rule)
    }
}
