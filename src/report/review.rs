//! What passes every check, and still needs a person's eye.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::{Digest, json, named};
use crate::format::{BY_OPTION, SlotKey};

/// Enough that nobody can make two items with one id.
const ID_DIGITS: usize = 40;

#[derive(Clone, Serialize, JsonSchema)]
pub struct ReviewItem {
    /// A digest of the item's facts, not of its wording. It stays the same as the store grows.
    pub id: String,
    pub kind: ReviewKind,
    pub key: Option<SlotKey>,
    pub path: Option<String>,
    pub line: Option<u32>,
    pub detail: String,
    /// What the owner said, for an item that is a decision.
    pub owner_words: Option<String>,
    /// With `--review`: what a listed reviewer decided. Null if none has.
    pub decision: Option<ReviewDecision>,
    pub reviewer: Option<String>,
    /// The reviewer's note.
    pub note: Option<String>,
}

named! {
    /// Of two decisions on one item, the later one here stands.
    ReviewDecision {
        Accepted = "accepted",
        Rejected = "rejected",
    }
}

impl ReviewItem {
    /// `facts` are what a reviewer decides on, beside the kind, the slot and the path. Signed reviews
    /// name the id that they give, so an item's facts must never be put differently.
    pub fn new(
        kind: ReviewKind,
        key: Option<SlotKey>,
        path: impl Into<String>,
        facts: impl Serialize,
        detail: impl Into<String>,
    ) -> Self {
        let path = path.into();
        let mut id = Digest::of(json::canonical(&(kind, key, &path, facts))).to_string();
        id.truncate(ID_DIGITS);
        let (owner_words, decision, reviewer, note) = Default::default();
        Self {
            id,
            kind,
            key,
            path: Some(path),
            line: None,
            detail: detail.into(),
            owner_words,
            decision,
            reviewer,
            note,
        }
    }

    pub fn with_words(self, words: Option<impl Into<String>>) -> Self {
        match words.map(Into::into) {
            Some(words) if words.starts_with(BY_OPTION) => {
                Self { detail: format!("{} ({words})", self.detail), ..self }
            }
            owner_words => Self { owner_words, ..self },
        }
    }
}

named! {
    ReviewKind {
        Recovery = "recovery",
        /// A resend, a raised allowance or a changed worker.
        OwnerOverride = "owner-override",
        /// A run that bought again what an earlier one had got.
        Rerun = "rerun",
        Settlement = "settlement",
        UncertainCall = "uncertain-call",
        LeftoverCharge = "leftover-charge",
        DerivedRow = "derived-row",
        FallbackRow = "fallback-row",
        Unknown = "unknown",
    }
}

impl ReviewKind {
    /// What a reviewer is to decide about items of this kind.
    pub fn question(self) -> &'static str {
        match self {
            Self::Recovery => "Did the owner decide this, and do their words allow what was done?",
            Self::OwnerOverride => {
                "Was each change justified, and are the results still comparable?"
            }
            Self::Rerun => {
                "Was the eval run again for a good reason, and is every result reported?"
            }
            Self::Settlement => "Does the invoice or the usage report support each one?",
            Self::UncertainCall => {
                "The ledger does not say what these calls cost. Is that acceptable?"
            }
            Self::LeftoverCharge => {
                "These calls were paid for, and are in no result. Are you satisfied that no answer was discarded on purpose?"
            }
            Self::DerivedRow => {
                "These slots finished just before their run died. Are their events and ledger lines proof enough?"
            }
            Self::FallbackRow => {
                "Part of their work was refused or cut short. May they count as results?"
            }
            Self::Unknown => {
                "The evidence cannot show these things. Is the run acceptable all the same?"
            }
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Recovery => "Recoveries",
            Self::OwnerOverride => "Changes by the owner",
            Self::Rerun => "Reruns",
            Self::Settlement => "Settlements",
            Self::UncertainCall => "Calls of unknown outcome",
            Self::LeftoverCharge => "Paid calls with no result",
            Self::DerivedRow => "Results finished just before a crash",
            Self::FallbackRow => "Results made after a refused or cut call",
            Self::Unknown => "Gaps in the evidence",
        }
    }
}
