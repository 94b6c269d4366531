//! Kept replies, and what a wrapped command's run records about them.
//!
//! A segment's file of replies is nothing but Zstandard frames, one or more for each reply, in the
//! order of their settlements. The ledger says which are whose, so a reply counts only once its
//! settlement is on disk.

use std::collections::BTreeMap;

use internment::Intern;
use serde::{Deserialize, Serialize};

use super::jobs::InspectLogs;
use crate::base::{Digest, Label, Money, named};

/// The most that a reply can be, before it is compressed.
pub const REPLY_BYTES_MAX: usize = 1 << 30;

/// What a settlement says about its call's frame.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(from = "KeptReplyFile", into = "KeptReplyFile")]
pub struct KeptReply {
    /// What a later request must come to, to be given this reply.
    pub key: Digest,
    /// Of the frame.
    pub sha256: Digest,
    /// The frame's length.
    pub bytes: u32,
    pub streamed: bool,
    /// Some of its content was passed on, so the client may have used it.
    pub delivered: bool,
    /// It answers a background call, so a client may ask for it by its id.
    pub background: bool,
    pub details: Intern<ReplyDetails>,
}

/// What few replies have, or many have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReplyDetails {
    /// The output limit that the gateway added, if the reply reached it.
    pub cut_at_tokens: Option<u32>,
    /// Only a rejection of the request has one.
    pub status: Option<u16>,
    /// Unless it is the usual one for a reply that is, or is not, streamed.
    pub content_type: Option<Label>,
    pub content_encoding: Option<Label>,
    /// Further headers that an SDK reads, as lines of `name: value`.
    pub headers: Option<Label>,
}

/// A ledger has both in one object. serde's `flatten` would let unknown keys pass.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct KeptReplyFile {
    key: Digest,
    sha256: Digest,
    bytes: u32,
    streamed: bool,
    delivered: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    background: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cut_at_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_encoding: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<Label>,
}

impl From<KeptReplyFile> for KeptReply {
    fn from(file: KeptReplyFile) -> Self {
        let KeptReplyFile { key, sha256, bytes, streamed, delivered, background, .. } = file;
        let KeptReplyFile {
            cut_at_tokens, status, content_type, content_encoding, headers, ..
        } = file;
        let details =
            ReplyDetails { cut_at_tokens, status, content_type, content_encoding, headers };
        Self { key, sha256, bytes, streamed, delivered, background, details: details.into() }
    }
}

impl From<KeptReply> for KeptReplyFile {
    fn from(reply: KeptReply) -> Self {
        let KeptReply { key, sha256, bytes, streamed, delivered, background, details } = reply;
        let ReplyDetails { cut_at_tokens, status, content_type, content_encoding, headers } =
            *details;
        Self {
            key,
            sha256,
            bytes,
            streamed,
            delivered,
            background,
            cut_at_tokens,
            status,
            content_type,
            content_encoding,
            headers,
        }
    }
}

impl KeptReply {
    /// The provider found fault with the request, and no model answered.
    pub fn is_rejection(&self) -> bool {
        self.details.status.is_some()
    }
}

/// A short digest of each member of a request, such as `messages[].id`. The first few calls of a run
/// record one, so that a later run can say which member keeps changing.
pub type RequestOutline = BTreeMap<String, u32>;

/// Names a call among all of a store's. A run's file of handovers has one for each kept reply that it served, but
/// release 0.2.0 recorded only those that had been undelivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallId {
    pub segment: u32,
    pub call: u32,
}

/// A replay carries this, and its segment and call, where a provider would put its id for the request.
pub const REPLAY_ID_PREFIX: &str = "attestor-replay-";

named! {
    ReplyKeyVersion {
        V1 = "attestor-reply-key@1",
        V2 = "attestor-reply-key@2",
    }
}

/// What decided, in one segment, whether a request matches a kept reply.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplayTerms {
    /// How keys are made, which includes the text that is always masked.
    pub keys: ReplyKeyVersion,
    /// Regular expressions for further text to mask.
    pub ignore: Vec<String>,
    /// Further headers that change an answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
    /// What the key of a request starts from, for each variable's upstream. It stands in for a base URL,
    /// which may hold a credential.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub places: BTreeMap<String, Digest>,
    /// The question that `--replay` answered, if one was due. It is not asked again for this line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answered: Option<(ReplayQuestion, ReplayChoice)>,
    /// The limit that was added to requests without one, by model.
    pub default_output_tokens: BTreeMap<String, u64>,
}

impl Default for ReplayTerms {
    fn default() -> Self {
        Self {
            keys: ReplyKeyVersion::V2,
            headers: Vec::new(),
            places: BTreeMap::new(),
            answered: None,
            ignore: Vec::new(),
            default_output_tokens: BTreeMap::new(),
        }
    }
}

named! {
    /// Which kept replies a run may serve.
    #[derive(Default)]
ReplayChoice {
        /// Those that the job got before, and those that no command got.
        Own = "own",
        /// Those that the job's runs got since it last finished, and those that no command got.
        Unfinished = "unfinished",
        All = "all",
        Undelivered = "undelivered",
        #[default]
        None = "none",
    }
}

named! {
    /// What attestor cannot know before a command starts.
    ReplayQuestion {
        /// Is a finished result to be repeated? Only release 0.3.0 remembered an answer to this.
        Repeat = "repeat",
        /// The latest run did not finish. Does the command start afresh, or carry on?
        Restart = "restart",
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
    /// The exit code is one by which a known harness says that it ran to its end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ran_to_end: bool,
    /// Inspect AI wrote a log whose status is not `success`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_failed_log: bool,
    /// Absent if nothing shows that Inspect ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspect_logs: Option<InspectLogs>,
    /// Whether the newest log of each of Inspect's tasks says `success`, by the task's id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inspect_tasks: BTreeMap<String, bool>,
    /// A process that the command left behind was still making calls.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_calling: bool,
    /// The files named on the command line that the run changed, as it left them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub changed_files: BTreeMap<String, Digest>,
    /// The other logs and score files that it wrote.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub results: BTreeMap<String, Digest>,
    /// Only release 0.2.0 guessed this: the command may have been given a reply that it had counted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_have_resumed: bool,
}

impl CommandOutcome {
    /// Whether the command came to its end by itself, and with all that it started.
    pub fn has_ended_well(&self) -> bool {
        (self.exit_code == Some(0) || self.ran_to_end) && !self.interrupted && !self.left_calling
    }

    /// Whether nothing shows that the command was stopped short, by itself or by attestor.
    pub fn has_done_its_work(&self) -> bool {
        self.has_ended_well() && self.refused_calls == 0 && !self.has_failed_log
    }

    /// Every file that the run is known to have written, with its digest.
    pub fn written(&self) -> impl Iterator<Item = (&String, &Digest)> {
        self.changed_files.iter().chain(&self.results)
    }
}
