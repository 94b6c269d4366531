//! Terminal facts: how a call ended, without a word of what was said.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::layout;
use super::slot::SlotKey;
use super::usage::{CallTokens, Usage};
use crate::base::json::{self, require};
use crate::base::{Digest, Label, Malformed, Money, named, text_of, version};

version!(TerminalVersion = "recall-provider-terminal@1");

named! {
    TerminalEvent {
        Completed = "completed",
        Failed = "failed",
    }
}

/// What the provider's last event said.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TerminalFacts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_stop_reason: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub internal_retry_count: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assistant_parts: Option<Vec<Label>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_class: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_kind: Option<Label>,
}

#[derive(Serialize, Deserialize)]
pub struct TerminalFile {
    pub version: TerminalVersion,
    pub ledger_file: String,
    pub index: u32,
    pub request_sha256: Digest,
    pub slot: SlotKey,
    pub event: TerminalEvent,
    #[serde(flatten)]
    pub facts: TerminalFacts,
    /// The format has no other keys, since any could hold content.
    #[serde(flatten, skip_serializing)]
    pub other_keys: BTreeMap<String, IgnoredAny>,
}

/// What the audit keeps of a terminal record.
#[derive(Clone)]
pub struct Terminal {
    pub segment: u32,
    pub index: u32,
    pub request: Digest,
    pub slot: SlotKey,
    pub event: TerminalEvent,
    pub cost: Option<Money>,
    /// The rest, as one phrase. Few calls end in a way of their own, so it is held once.
    pub ending: Label,
    pub tokens: Option<CallTokens>,
}

impl Terminal {
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let TerminalFile {
            ledger_file, index, request_sha256, slot, event, facts, other_keys, ..
        } = json::decode(bytes)?;
        require(other_keys.is_empty(), "it has a key that a terminal record never has")?;
        let segment = layout::segment_of(&ledger_file);
        require(segment.is_some(), "ledger_file is not the path of a ledger")?;
        let word = |text: Option<Label>| text.map_or("unknown", text_of);
        let ending = match event {
            TerminalEvent::Failed => {
                format!("failed with {} ({})", word(facts.error_class), word(facts.failure_kind))
            }
            TerminalEvent::Completed => {
                let parts: Vec<_> =
                    facts.assistant_parts.iter().flatten().map(|part| part.as_str()).collect();
                let number =
                    |count: Option<u32>| count.map_or("unknown".into(), |count| count.to_string());
                format!(
                    "stop reason {}, parts [{}], tool calls {}, retries {}",
                    word(facts.stop_reason),
                    parts.join(", "),
                    number(facts.tool_calls),
                    number(facts.internal_retry_count),
                )
            }
        };
        Ok(Self {
            segment: segment.unwrap_or_default(),
            index,
            request: request_sha256,
            slot,
            event,
            tokens: facts.usage.as_ref().and_then(|usage| usage.tokens.totals()),
            cost: facts.usage.map(|usage| usage.cost),
            ending: Label::new(ending),
        })
    }
}
