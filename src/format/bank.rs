//! Banks: a scenario's recorded preparation, which its other slots replay.
//!
//! The audit keeps only what a bank says about money. The replies are read by `collect` alone.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::usage::{self, Usage};
use crate::base::json::{self, require};
use crate::base::{Digest, Label, Malformed, Money, label, named};

pub const BYTES_MAX: u64 = 8 << 20;
pub const CALLS_MAX: usize = 128;

named! {
    /// Version 1 banks have no version field.
    BankVersion {
        Reference = "paired-formation-bank@2",
        Native = "attestor-formation-bank@2",
    }
}

named! {
    RefusalKind {
        TokenLimit = "token_limit_refusal",
    }
}

named! {
    PendingState {
        Recording = "recording",
        Reserved = "reserved",
    }
}

/// A finished bank whose replies are of type `M`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BankFile<M> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<BankVersion>,
    pub identity: Digest,
    /// In a native bank, the attempt that recorded it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_event: Option<u32>,
    pub state_sha256: Digest,
    pub calls: Vec<BankCall<M>>,
}

impl<M> BankFile<M> {
    pub fn usages(&self) -> Vec<Usage> {
        self.calls.iter().filter_map(BankCall::usage).cloned().collect()
    }
}

/// A completion, or a refusal, which keeps no text.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BankCall<M> {
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<RefusalKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_blake3: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion: Option<Completion<M>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stop_reason: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    internal_retry_count: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Completion<M> {
    pub turn: Turn<M>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Turn<M> {
    pub assistant_messages: M,
    pub usage: Usage,
}

/// How a bank names a request.
#[derive(Clone, Copy)]
pub enum RequestKey {
    Sha256(Digest),
    Blake3(Digest),
}

impl<M> BankCall<M> {
    /// A completion if there is a reply, and otherwise a refusal at the token limit.
    pub fn new(request: RequestKey, usage: Usage, reply: Option<M>) -> Self {
        let (request_sha256, request_blake3) = match request {
            RequestKey::Sha256(digest) => (Some(digest), None),
            RequestKey::Blake3(digest) => (None, Some(digest)),
        };
        let refused = reply.is_none();
        Self {
            kind: refused.then_some(RefusalKind::TokenLimit),
            request_sha256,
            request_blake3,
            stop_reason: refused.then(|| label("max_tokens")),
            internal_retry_count: refused.then_some(0),
            usage: refused.then(|| usage.clone()),
            completion: reply
                .map(|assistant_messages| Completion { turn: Turn { assistant_messages, usage } }),
        }
    }

    pub fn usage(&self) -> Option<&Usage> {
        self.completion.as_ref().map(|completion| &completion.turn.usage).or(self.usage.as_ref())
    }

    fn checked_usage(&self) -> Result<&Usage, Malformed> {
        let refusal = self.kind.is_some()
            && self.stop_reason.is_some_and(|reason| *reason == "max_tokens")
            && self.internal_retry_count == Some(0);
        let sound = self.request_sha256.is_some() != self.request_blake3.is_some()
            && if self.completion.is_some() {
                self.kind.is_none() && self.usage.is_none()
            } else {
                refusal
            };
        self.usage().filter(|usage| sound && !usage.cost.is_negative()).ok_or_else(|| {
            Malformed::Content("a call is neither a completion nor a token-limit refusal".into())
        })
    }
}

/// The first line of a pending bank.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PendingHeader {
    pub identity: Digest,
    pub state: PendingState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_event: Option<u32>,
}

/// The reference collector's line before each call.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reserved {
    pub request_sha256: Digest,
    pub state: PendingState,
}

/// What a finished or a pending bank shows.
#[derive(Clone, Default)]
pub struct Bank {
    /// A pending bank has none.
    pub version: Option<u8>,
    pub started_event: Option<u32>,
    /// Of the recorded calls, in order.
    pub costs: Vec<Money>,
    pub refusals: u32,
    pub usage_fingerprint: u64,
    /// The `reserved` lines of a pending bank.
    pub reserved: u32,
    /// The whole lines of a pending bank.
    pub lines: u32,
}

impl Bank {
    pub fn decode_finished(bytes: &[u8]) -> Result<Self, Malformed> {
        let file: BankFile<IgnoredAny> = json::decode(bytes)?;
        let version = Some(if file.version.is_some() { 2 } else { 1 });
        let bank = Self { version, started_event: file.started_event, ..Self::of(&file.calls)? };
        require(bank.refusals == 0 || file.version.is_some(), "a version 1 bank has a refusal")?;
        Ok(bank)
    }

    /// A torn last line shows nothing, and is no fault.
    pub fn decode_pending(bytes: &[u8]) -> Result<Self, Malformed> {
        let (mut started_event, mut calls, mut reserved, mut lines) = (None, Vec::new(), 0, 0);
        let mut offset = 0;
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            let decoded = if lines == 0 {
                json::decode::<PendingHeader>(line)
                    .map(|header| started_event = header.started_event)
            } else if json::decode::<Reserved>(line).is_ok() {
                reserved += 1;
                Ok(())
            } else {
                json::decode::<BankCall<IgnoredAny>>(line).map(|call| calls.push(call))
            };
            match decoded {
                Ok(()) => (lines, offset) = (lines + 1, offset + line.len()),
                Err(Malformed::Syntax(_)) if json::is_torn(line) => break,
                // Each line is synced by itself, so a power loss can hit only the last.
                Err(_)
                    if offset + line.len() == bytes.len()
                        && json::has_lost_sector(line, offset as u64) =>
                {
                    break;
                }
                Err(Malformed::TooDeep) => return Err(Malformed::TooDeep),
                Err(reason) => {
                    return Err(Malformed::Content(format!("line {}: {reason}", lines + 1)));
                }
            }
        }
        Ok(Self { started_event, reserved, lines, ..Self::of(&calls)? })
    }

    fn of(calls: &[BankCall<IgnoredAny>]) -> Result<Self, Malformed> {
        require(calls.len() <= CALLS_MAX, "a bank has at most 128 calls")?;
        let usages = calls.iter().map(BankCall::checked_usage).collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            costs: usages.iter().map(|usage| usage.cost.clone()).collect(),
            refusals: calls.iter().filter(|call| call.kind.is_some()).count() as u32,
            usage_fingerprint: usage::fingerprint(usages),
            ..Self::default()
        })
    }
}
