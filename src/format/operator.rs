//! A segment's operator record, in either dialect. It says who ran the segment, and how.

use super::native::NativeOperator;
use super::plan::{Dialect, NOT_CANONICAL};
use super::reference::ReferenceOperator;
use crate::base::json::require;
use crate::base::{Digest, Malformed, json};

#[derive(Clone)]
pub enum Operator {
    Reference(Box<ReferenceOperator>),
    Native(Box<NativeOperator>),
}

impl Operator {
    pub fn decode(bytes: &[u8], dialect: Dialect) -> Result<Self, Malformed> {
        // Nothing binds the newest one, so its encoding is all that can show an edit.
        require(
            json::canonical(&json::decode::<serde_json::Value>(bytes)?) == bytes,
            NOT_CANONICAL,
        )?;
        match dialect {
            Dialect::Reference => json::decode(bytes).map(Self::Reference),
            Dialect::Native => json::decode(bytes).map(Self::Native),
        }
    }

    pub fn plan_and_admission(&self) -> (Digest, Digest) {
        match self {
            Self::Reference(record) => (record.plan_sha256, record.budget_admission_sha256),
            Self::Native(record) => (record.plan_sha256, record.budget_admission_sha256),
        }
    }

    pub fn protocol(&self) -> Digest {
        match self {
            Self::Reference(record) => record.protocol_sha256,
            Self::Native(record) => record.protocol_sha256,
        }
    }

    pub fn native(&self) -> Option<&NativeOperator> {
        match self {
            Self::Reference(_) => None,
            Self::Native(record) => Some(record),
        }
    }
}
