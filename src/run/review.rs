//! What passes every check, and still needs a person's eye.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::named;
use crate::format::SlotKey;

#[derive(Clone, Serialize, JsonSchema)]
pub struct ReviewItem {
    pub kind: ReviewKind,
    pub key: Option<SlotKey>,
    pub path: Option<String>,
    pub line: Option<u32>,
    pub detail: String,
}

impl ReviewItem {
    pub fn new(
        kind: ReviewKind,
        key: Option<SlotKey>,
        path: impl Into<String>,
        detail: impl Into<String>,
    ) -> Self {
        Self { kind, key, path: Some(path.into()), line: None, detail: detail.into() }
    }
}

named! {
    ReviewKind {
        Recovery = "recovery",
        /// A resend, a raised allowance or a changed worker.
        OwnerOverride = "owner-override",
        UncertainCall = "uncertain-call",
        LeftoverCharge = "leftover-charge",
        DerivedRow = "derived-row",
        FallbackRow = "fallback-row",
        Unknown = "unknown",
    }
}

impl ReviewKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Recovery => "Recoveries",
            Self::OwnerOverride => "Owner overrides",
            Self::UncertainCall => "Uncertain calls",
            Self::LeftoverCharge => "Leftover charges",
            Self::DerivedRow => "Derived rows",
            Self::FallbackRow => "Rows formed by a fallback",
            Self::Unknown => "What remains unknown",
        }
    }
}
