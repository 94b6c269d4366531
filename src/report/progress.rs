//! What `slots` and `provenance` answer: what finished, what did not, and how that is known.

use schemars::JsonSchema;
use serde::Serialize;

use super::commands::{CommandRun, JobView};
use super::model::Dossier;
use super::next::NextStep;
use super::results::ResultOrigin;
use super::slots::{RowView, SlotView, UnfinishedSlot};
use super::verdict::Verdict;
use crate::base::Finding;

#[derive(Serialize, JsonSchema)]
pub struct SlotsReport {
    pub verdict: Verdict,
    pub events: usize,
    pub slots: usize,
    pub rows_complete: usize,
    pub unfinished: Vec<UnfinishedSlot>,
    /// Every planned slot, with `--all`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    pub all: Vec<SlotView>,
    /// Inspect AI only: the samples whose every epoch is safe to run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub safe_sample_ids: Option<Vec<String>>,
    /// Only for a store that `attestor run` made, which has no slots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<Vec<CommandRun>>,
    /// Those that the runs belong to, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<Vec<JobView>>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

impl SlotsReport {
    pub fn of(dossier: &Dossier, list_all: bool) -> Self {
        let progress = &dossier.progress;
        Self {
            verdict: dossier.verdict,
            events: progress.events,
            slots: progress.slots,
            rows_complete: progress.rows_complete,
            unfinished: progress.unfinished.clone(),
            all: if list_all { dossier.records.slots() } else { Vec::new() },
            safe_sample_ids: progress.safe_sample_ids.clone(),
            runs: dossier.progress.runs.clone(),
            jobs: dossier.progress.runs.as_ref().map(|_| dossier.progress.jobs.clone()),
            next: dossier.next.after_slots.clone(),
            findings: dossier.findings.to_vec(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ProvenanceReport {
    pub verdict: Verdict,
    pub rows: Vec<RowView>,
    /// Only for a store that `attestor run` made, which has no rows. The oldest is first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub results: Option<Vec<ResultOrigin>>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}
