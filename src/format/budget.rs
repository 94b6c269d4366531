//! The documents around the ledgers: the anchor, admissions and seals.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::plan::NOT_CANONICAL;
use crate::base::json::{self, require};
use crate::base::{Digest, Malformed, Money};

/// Decodes a document that has exactly one valid encoding.
pub fn decode<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    let document = json::decode(bytes)?;
    require(json::canonical(&document) == bytes, NOT_CANONICAL)?;
    Ok(document)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Anchor {
    pub plan_sha256: Digest,
    pub allocation_usd: Money,
    pub parents: Vec<ParentLedger>,
    pub prior_exposure_usd: Money,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ParentLedger {
    pub name: String,
    pub sha256: Digest,
    pub maximum: Money,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Admission {
    pub anchor_sha256: Digest,
    pub maximum_usd: Money,
    /// Every earlier ledger, by file name. Beside `previous_admission_sha256`, only the last.
    pub previous: BTreeMap<String, Digest>,
    /// The admission before this one, which binds the other ledgers in turn. Listing them all would
    /// make a store grow with the square of its runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_admission_sha256: Option<Digest>,
    /// The latest raise of the allowance, in a native store that has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raise_sha256: Option<Digest>,
    /// The latest settlement, in a native store that has one. The maximum counts it and all before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settlement_sha256: Option<Digest>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Seal {
    pub journal_sha256: Digest,
    pub reported_usd: Money,
    pub held_usd: Money,
}
