//! What an attestation says about its evidence. It is stored, so it is only ever added to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::money::{ParentName, SealState};
use super::verdict::Verdict;
use crate::base::{Digest, Money};
use crate::format::{Disposition, SlotKey};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Claims {
    pub verdict: Verdict,
    pub events: usize,
    pub history_sha256: Option<Digest>,
    pub slots: usize,
    pub rows_complete: usize,
    /// As the anchor names them.
    pub parents: Vec<ParentName>,
    /// Parents first, if they were read.
    pub ledgers: Vec<LedgerClaim>,
    pub reported_usd: Option<Money>,
    pub held_usd: Option<Money>,
    pub exposure_usd: Option<Money>,
    pub unfinished: Vec<SlotClaim>,
    /// With settlements: what they settled calls at, and by how much they lowered the ledgers' holds.
    /// `held_usd` and `exposure_usd` count both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled_usd: Option<Money>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released_usd: Option<Money>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct LedgerClaim {
    pub name: String,
    pub sha256: Digest,
    pub calls: usize,
    pub reported_usd: Option<Money>,
    pub held_usd: Option<Money>,
    pub seal: SealState,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlotClaim {
    pub key: SlotKey,
    pub disposition: Disposition,
}

/// A look back at an earlier state of the evidence.
pub struct LookBack {
    /// What the earlier files give by themselves.
    pub claims: Claims,
    /// The files of the valid recoveries and segments that came after.
    pub explained: foldhash::HashSet<String>,
}

impl Claims {
    /// The same claims, with the totals that the ledgers give by themselves.
    pub fn without_settlements(&self) -> Self {
        let mut claims = self.clone();
        if let (Some(settled), Some(released)) =
            (claims.settled_usd.take(), claims.released_usd.take())
        {
            claims.held_usd = claims.held_usd.map(|held| &held + &released);
            claims.exposure_usd =
                claims.exposure_usd.map(|exposure| &(&exposure + &released) - &settled);
        }
        claims
    }
}
