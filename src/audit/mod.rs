//! Judges [`Evidence`]. It is pure, and damage is a result: every check runs, and each fault
//! becomes a finding. [`Audit::of`] lists the passes in order, and is the place to start reading.

mod attempts;
mod banks;
mod charges;
pub mod claims;
mod dispositions;
mod events;
mod findings;
mod operators;
mod parents;
pub mod recoveries;
mod rows;
mod segments;
pub mod views;

use rayon::slice::ParallelSliceMut;

use self::attempts::Attempts;
use self::charges::Attributions;
use self::findings::Findings;
use self::recoveries::Recovery;
use crate::base::{Finding, Money};
use crate::format::{Dialect, Manifest, Plan, Row};
use crate::report::Verdict;
use crate::rules::{History, account};
use crate::store::{Evidence, File, HoldsFiles, Stored};

pub use self::attempts::Attempt;
pub use self::dispositions::Unfinished;
pub use self::segments::Segment;

/// A moment in a store's life: how many events and ledgers it had. Files are written once, so the
/// evidence of that moment can still be judged, which is how a recovery is derived afresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub events: u32,
    pub ledgers: u32,
}

impl Moment {
    /// The moment at which a recovery was made.
    pub fn of(manifest: &Manifest) -> Self {
        Self { events: manifest.binding().history_events, ledgers: manifest.last_ledger() }
    }
}

pub struct Audit<'e> {
    pub evidence: &'e Evidence,
    pub plan: &'e Plan,
    /// By path.
    pub files: Vec<&'e File>,
    pub history: History,
    /// Segment 1 comes first.
    pub segments: Vec<Segment<'e>>,
    pub attempts: Attempts<'e>,
    /// The row on disk of each slot that is done or may have one.
    pub rows: Vec<Option<&'e Stored<Row>>>,
    attributions: Attributions,
    pub recoveries: Vec<Recovery<'e>>,
    /// In the order in which the slots stopped.
    pub unfinished: Vec<Unfinished>,
    pub findings: Vec<Finding>,
}

impl<'e> Audit<'e> {
    pub fn of(evidence: &'e Evidence) -> Self {
        let found = &mut Findings::new(evidence);
        let mut files = Vec::with_capacity(evidence.files().count());
        files.extend(evidence.files());
        files.par_sort_unstable_by(|a, b| a.path.cmp(&b.path));
        let history = events::replay(evidence, found);
        let segments = segments::open(evidence, found);
        let attempts = Attempts::place(evidence, &history, &segments, found);
        let rows = rows::find(evidence, &history, found);
        let mut audit = Self {
            evidence,
            plan: &evidence.plan,
            files,
            history,
            segments,
            attempts,
            rows,
            attributions: Attributions::default(),
            recoveries: Vec::new(),
            unfinished: Vec::new(),
            findings: Vec::new(),
        };
        rows::check(&audit, found);
        banks::check(&audit, found);
        charges::cross_examine(&mut audit, found);
        parents::check(&mut audit, found);
        // Dispositions rely on which ledgers the witnesses have left valid.
        dispositions::check_releases(&audit, found);
        recoveries::check(&mut audit, found);
        operators::check(&audit, found);
        audit.unfinished = audit.unfinished_at(audit.now());
        findings::add_open_business(&audit, found);
        audit.findings = found.finish();
        audit
    }

    pub fn verdict(&self) -> Verdict {
        // Findings are sorted worst first, and this is asked once for each unfinished slot.
        Verdict::of(self.findings.get(..1).unwrap_or_default(), self.evidence.running)
    }

    pub fn now(&self) -> Moment {
        Moment { events: self.evidence.history_events(), ledgers: self.evidence.last_segment() }
    }

    pub fn is_native(&self) -> bool {
        self.plan.dialect == Dialect::Native
    }

    pub fn file(&self, path: &str) -> Option<&'e File> {
        self.files.binary_search_by(|file| (*file.path).cmp(path)).ok().map(|at| self.files[at])
    }

    pub fn segment(&self, number: u32) -> Option<&Segment<'e>> {
        self.segments.get((number as usize).checked_sub(1)?)
    }

    pub fn remaining(&self) -> Money {
        account::remaining(
            self.evidence.allowance(),
            self.segments.iter().filter_map(Segment::account),
        )
    }
}
