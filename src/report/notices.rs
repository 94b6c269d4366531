//! The reports of commands that have little to say.

use schemars::JsonSchema;
use serde::Serialize;

use super::next::NextStep;
use super::verdict::Verdict;
use crate::base::{Code, Finding};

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
