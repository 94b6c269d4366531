//! Report values: what the commands answer, whatever the evidence was. Text, JSON, JUnit, HTML,
//! SQLite and the exit code all derive from these, so they cannot disagree.
//!
//! The doc comments become the descriptions in the JSON Schemas.

mod claims;
mod collection;
mod gates;
mod money;
mod slots;
mod verification;

pub use claims::*;
pub use collection::*;
pub use gates::Gates;
pub use money::*;
use schemars::JsonSchema;
use serde::Serialize;

use crate::base::{Code, Exit, Finding, Severity, named};
use crate::store::File;

pub use slots::*;
pub use verification::*;

/// Evidence that has been read and judged: a store, or the logs of an Inspect AI run.
pub trait Examined {
    fn reconciliation(&self) -> Reconciliation;
    /// `SlotsReport::all` is left empty.
    fn slots(&self) -> SlotsReport;
    /// Every planned slot, in the plan's order.
    fn matrix(&self) -> Vec<SlotView>;
    /// `slot` is a key as it was typed.
    fn explanation(&self, slot: &str) -> anyhow::Result<Explanation>;
    /// Without gates.
    fn verification(&self) -> Verification;
    fn calls(&self) -> Vec<CallView>;
    fn events(&self) -> Vec<EventView>;
    fn rows(&self) -> Vec<RowView>;
    /// Every file that was read, sorted by name.
    fn files(&self) -> Vec<&File>;
    /// Looks back to when there were only the files that `existed`. `None` for evidence that
    /// never grows.
    fn since(&self, _existed: &dyn Fn(&str) -> bool) -> Option<Since> {
        None
    }
}

named! {
    Verdict {
        /// Every check passed, and nothing is left to settle. No person has reviewed it.
        Sound = "sound",
        /// Intact, but something is left to settle.
        Open = "open",
        Damaged = "damaged",
        /// A writer holds it.
        Running = "running",
    }
}

impl Verdict {
    pub fn of(findings: &[Finding], running: bool) -> Self {
        match findings.iter().map(|finding| finding.severity).min() {
            _ if running => Self::Running,
            Some(Severity::Error) => Self::Damaged,
            Some(Severity::Open) => Self::Open,
            _ => Self::Sound,
        }
    }
}

/// The exit code of a command that only describes.
pub fn describing_exit(findings: &[Finding]) -> Exit {
    if findings.iter().any(Finding::is_error) { Exit::Failed } else { Exit::Done }
}

/// Something for the reader to do.
#[derive(Clone, Serialize, JsonSchema)]
pub struct NextStep {
    pub why: String,
    /// For a POSIX shell. Words in capitals are for the reader to replace.
    pub command: Option<String>,
}

impl NextStep {
    pub fn run(why: impl Into<String>, command: impl Into<String>) -> Self {
        Self { why: why.into(), command: Some(command.into()) }
    }

    pub fn note(why: impl Into<String>) -> Self {
        Self { why: why.into(), command: None }
    }
}

/// The result of a command whose answer is in files.
#[derive(Serialize, JsonSchema)]
pub struct Written {
    pub written: Vec<String>,
    /// Of the evidence that they are about.
    pub verdict: Option<Verdict>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct CodeList {
    pub codes: Vec<CodeView>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct CodeView {
    pub area: &'static str,
    #[serde(flatten)]
    pub code: &'static Code,
}
