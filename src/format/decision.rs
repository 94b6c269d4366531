//! What people supply to a recovery: the owner's decision and the operator's assessment.
//! Both may hold further members, and both are stored exactly as supplied.

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::slot::SlotKey;
use crate::base::{Money, named};

named! {
    /// What the evidence proves about an unfinished slot.
    Disposition {
        /// Its last event is a recorded failure.
        Failed = "failed",
        /// Its import from the parent run was cut short.
        ImportInterrupted = "import-interrupted",
        /// Its row is on disk, without the event that completes it.
        ResultRetained = "result-retained",
        /// A call may have been sent, and its outcome is not known.
        SentUnknown = "sent-unknown",
        /// No answer was sent, and no preparation is left half done.
        Unsent = "unsent",
        /// It stopped during its preparation, before any answer.
        PreparationFailed = "preparation-failed",
        /// An answer may have been paid for, and there is no row.
        AnswerLost = "answer-lost",
        /// Inspect AI only: nothing is recorded, and that silence proves nothing.
        NoRecord = "no-record",
    }
}

impl Disposition {
    /// Running the slot again cannot pay twice for an answer.
    pub fn is_safe_to_rerun(self) -> bool {
        matches!(self, Self::Unsent | Self::PreparationFailed)
    }

    /// Only the owner can have the slot run again.
    pub fn needs_owner(self) -> bool {
        matches!(self, Self::Failed | Self::SentUnknown | Self::AnswerLost)
    }
}

/// How the stored instruction starts where an option of `run` stands for it, and the owner said nothing.
pub const BY_OPTION: &str = "attestor run was given";

/// Whether these words are what a suggested command or a guide has in the place of someone's own.
pub fn is_placeholder(words: &str) -> bool {
    let bare = words.trim_matches(|it: char| it.is_whitespace() || "<>[]{}'\".…".contains(it));
    let is_known = |placeholder: &&str| bare.eq_ignore_ascii_case(placeholder);
    ["TEXT", "REASON", "INSTRUCTION", "your reason"].iter().any(is_known)
        || (bare.is_empty() && !words.trim().is_empty())
}

/// People write an amount with or without its quotes.
fn optional_amount<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Money>, D::Error> {
    match Value::deserialize(from)? {
        Value::Number(number) => number.to_string().parse().map(Some).map_err(D::Error::custom),
        other => Option::deserialize(other).map_err(D::Error::custom),
    }
}

fn amount<'de, D: Deserializer<'de>>(from: D) -> Result<Money, D::Error> {
    optional_amount(from)?.ok_or_else(|| D::Error::custom("it is null, and must be an amount"))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OwnerDecision {
    pub exact_owner_instruction: String,
    #[serde(deserialize_with = "amount")]
    pub new_allocation_usd: Money,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resend: Vec<SlotKey>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resend_all: Vec<Disposition>,
}

/// The operator's claims about a stopped process. A null or absent key claims nothing.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Assessment {
    pub original_process_gone: Option<bool>,
    pub paid_work_active: Option<bool>,
    pub completed_observations: Option<usize>,
    pub provider_calls_in_new_segment: Option<usize>,
    pub all_new_calls_have_completed_cost_records: Option<bool>,
    pub original_terminal_response_retained: Option<bool>,
    #[serde(default, deserialize_with = "optional_amount")]
    pub new_allocation_usd: Option<Money>,
    #[serde(default, deserialize_with = "crate::base::json::object_only")]
    pub other_incomplete_reader: Option<ReaderClaims>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct ReaderClaims {
    pub model_call_count: Option<usize>,
    pub actual_runtime_failure_class: Option<String>,
}
