//! What a run records about batches, beside its ledger.
//!
//! Each line of a batch is a call in some ledger. These records say which lines make up each batch that a client
//! knows, and hold all that a later run needs to fetch their results. They hold no request.

use serde::{Deserialize, Serialize};

use super::ledger::ChargeDoubt;
use super::replies::CallId;
use super::usage::RecordedRates;
use crate::base::{Digest, Label, Time, json, named, version};

version!(BatchVersion = "attestor-batch@1");

named! {
    /// Whose format a batch has. Other hosts imitate these two.
    BatchApi {
        OpenAi = "openai",
        Anthropic = "anthropic",
    }
}

/// A line of a run's file of batches. `id` is the one that the client has.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum BatchRecord {
    Submitted(Box<Submission>),
    /// This run has asked for an earlier run's batch by its id.
    Claimed {
        id: String,
    },
    /// The client has asked to cancel it.
    Cancelled {
        id: String,
    },
    /// The provider has ended the part that was bought for it.
    Ended {
        id: String,
        files: ResultFiles,
    },
    /// The client is about to learn that it has ended, or has asked for its results.
    Delivered {
        id: String,
    },
}

/// The ids of the files in which OpenAI's format puts a batch's results.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResultFiles {
    pub output: Option<String>,
    pub errors: Option<String>,
}

/// A batch as its client knows it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub version: BatchVersion,
    /// The provider's own if every line was bought for this batch, and otherwise one that attestor made.
    pub id: String,
    pub order: BatchOrder,
    pub submitted_at: Time,
    /// The client left before it could be given the id.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub client_left: bool,
    /// Absent if every line had been paid for before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purchase: Option<BatchPurchase>,
    /// In the client's order.
    pub lines: Vec<SubmittedLine>,
}

/// What a client says of a batch as a whole.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchOrder {
    pub api: BatchApi,
    /// The path to which each line would have gone as an ordinary call.
    pub endpoint: Label,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_file_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_window: Option<Label>,
}

/// The batch that the provider made of a submission's new lines.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchPurchase {
    /// The provider's.
    pub id: String,
    pub host: Label,
    /// Of the base URL, whose text may hold a credential.
    pub base_digest: Digest,
    /// Sixteen bits of a digest of the id and the credential. They tell a batch that is gone from one that another
    /// account cannot see, and are too few to find a credential by.
    pub account_mark: u16,
    pub terms: Vec<LineTerms>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SubmittedLine {
    pub custom_id: Box<str>,
    /// The call whose outcome is this line's result.
    pub call: CallId,
    /// Only if the call was bought for this batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bought: Option<BoughtLine>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BoughtLine {
    /// The one that its reply will be kept under.
    pub key: Digest,
    /// A position in [`BatchPurchase::terms`].
    pub terms: u32,
}

/// What was known of a line's price when it was reserved. The run that books it has neither its request nor,
/// perhaps, the same price list.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LineTerms {
    pub model: Label,
    /// Null if the server charges nothing.
    pub rates: Option<RecordedRates>,
    /// The owner set them, so they stand whichever model answers.
    pub are_owners_rates: bool,
    /// Only the owner's figure bounds the line.
    pub is_owners_bound: bool,
    /// The level of service that it asks for.
    pub tier: Option<Label>,
    /// A feature whose cost its tokens will not show.
    pub unpriced_feature: Option<String>,
    /// A tool whose fee its reply will not count.
    pub uncounted_tool: Option<Label>,
    pub bills_search_once: bool,
    pub doubt: Option<ChargeDoubt>,
    pub remarks: Vec<ChargeDoubt>,
}

impl BatchRecord {
    pub fn encode(&self) -> Vec<u8> {
        json::row(self)
    }
}

impl Submission {
    /// Whether the provider knows the batch by the client's id, and has all its lines.
    pub fn is_providers_own(&self) -> bool {
        self.purchase.as_ref().is_some_and(|purchase| purchase.id == self.id)
    }
}
