//! Kept replies, and what a wrapped command's run records about them.
//!
//! A segment's file of replies is nothing but Zstandard frames, one for each reply, in the order of
//! their settlements. The ledger says what each frame is, so a reply counts only once its
//! settlement is on disk.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::{Digest, Money, named, version};

/// The most that a reply can be, before it is compressed.
pub const REPLY_BYTES_MAX: usize = 1 << 30;

/// What a settlement says about its call's frame.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeptReply {
    /// What a later request must come to, to be given this reply.
    pub key: Digest,
    /// Of the frame.
    pub sha256: Digest,
    /// The frame's length.
    pub bytes: u32,
    pub streamed: bool,
    /// The client was still waiting when the reply ended.
    pub delivered: bool,
    /// The output limit that the gateway added, if the reply reached it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_at_tokens: Option<u32>,
}

/// An undelivered reply that a later run has served. From then on it counts as that command's own.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Handover {
    pub segment: u32,
    pub call: u32,
}

version!(ReplyKeyVersion = "attestor-reply-key@1");

/// What decided, in one segment, whether a request matches a kept reply.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplayTerms {
    /// How keys are made, which includes the text that is always masked.
    pub keys: ReplyKeyVersion,
    /// Regular expressions for further text to mask.
    pub ignore: Vec<String>,
    /// The limit that was added to requests without one, by model.
    pub default_output_tokens: BTreeMap<String, u64>,
}

impl Default for ReplayTerms {
    fn default() -> Self {
        Self {
            keys: ReplyKeyVersion::V1,
            ignore: Vec::new(),
            default_output_tokens: BTreeMap::new(),
        }
    }
}

named! {
    /// Which kept replies a run may serve.
    #[derive(Default)]
ReplayChoice {
        /// Those that the same command got before, and those that no command got.
        Own = "own",
        All = "all",
        Undelivered = "undelivered",
        #[default]
        None = "none",
    }
}

/// How a wrapped command's run went, as its report says.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandOutcome {
    /// Null if a signal ended the command, or it could not be started.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// attestor got Ctrl-C, or the like, while it ran. Some harnesses exit 0 after that.
    #[serde(default)]
    pub interrupted: bool,
    pub replay: ReplayChoice,
    pub replayed_calls: usize,
    /// What the replayed calls had cost.
    pub saved_usd: Money,
    pub refused_calls: usize,
    /// The command may have skipped work that it had done, and so been given a reply twice.
    pub may_have_resumed: bool,
}

impl CommandOutcome {
    pub fn is_complete(&self) -> bool {
        self.exit_code == Some(0) && self.refused_calls == 0
    }
}
