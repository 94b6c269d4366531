//! What has been learned of a reply so far, in the same terms for every protocol.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::{is_identifier, is_plain_id, word};
use super::servers;
use super::usage::ReportedUsage;
use crate::base::{Digest, Label, label};
use crate::format::{TerminalFacts, Tokens};

pub const TEXT: &str = "text";
pub const REASONING: &str = "reasoning";
pub const END_TURN: &str = "end_turn";
pub const MAX_TOKENS: &str = "max_tokens";
pub const TOOL_USE: &str = "tool_use";
const PARTS_MAX: usize = 64;

/// What a reply says, without its reasoning and its continuation state. It is stored as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplyText {
    pub id: String,
    pub model: String,
    pub created: u64,
    pub texts: Vec<String>,
}

/// How far a reply has got, going by what it says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplyProgress {
    Generating,
    /// Every choice has stopped, so a client could take what has come for the whole reply. Usage may follow.
    Stopped,
    /// The provider has reported an error, and nothing more is due.
    Failed,
    /// The protocol's last event has come.
    Terminated,
}

#[derive(Default)]
pub struct Reading {
    /// The text is content, so it is gathered only for a caller that asks for it.
    keeps_text: bool,
    pub is_stream: bool,
    text: ReplyText,
    /// The first stop reason and the last. They differ if the provider contradicts itself.
    stop_reasons: Option<[Label; 2]>,
    /// How many choices have stopped, and how many were asked for.
    stops: u64,
    choices: u64,
    parts: Vec<Label>,
    pub(super) tool_calls: u32,
    /// Anthropic's running usage, whose later figures overwrite earlier ones.
    pub(super) usage_so_far: serde_json::Map<String, Value>,
    /// The web searches that the reply counts beside its usage.
    pub(super) searches: u64,
    /// Gemini gives no count, and lists what it searched for.
    pub(super) queries: BTreeSet<Digest>,
    /// The final usage.
    usage: Option<ReportedUsage>,
    /// The provider's error came with final usage, so the call's cost is known all the same.
    pub(super) failed_with_usage: bool,
    /// The reply's own id.
    pub id: Option<String>,
    pub served_model: Option<Label>,
    /// The levels of service that the reply names.
    pub tiers: Vec<Label>,
    pub terminated: bool,
    /// The reply says that the generation is still to come.
    pub(super) is_queued: bool,
    failure: Option<&'static str>,
    pub provider_code: Option<Label>,
    /// The reply is an error in JSON.
    pub(super) is_error: bool,
    /// The first event of the stream said that the provider is overloaded.
    pub(super) was_overloaded: bool,
}

impl Reading {
    pub fn new(keeps_text: bool, choices: u64) -> Self {
        Self { keeps_text, choices, ..Self::default() }
    }

    pub(super) fn identify(&mut self, reply: &Value, created: &str) {
        let identifier = |key: &str| reply[key].as_str().filter(|text| is_identifier(text));
        self.id = self.id.take().or_else(|| identifier("id").map(String::from));
        self.served_model = identifier("model").map(label).or(self.served_model);
        self.note_tiers(reply);
        if self.keeps_text && self.text.id.is_empty() {
            let text = |key: &str| reply[key].as_str().unwrap_or_default().to_owned();
            (self.text.id, self.text.model) = (text("id"), text("model"));
            self.text.created = reply[created].as_f64().unwrap_or(0.0) as u64;
        }
    }

    /// Providers name the tier in the reply itself or in its usage, and a stream's last word stands.
    pub(super) fn note_tiers(&mut self, reply: &Value) {
        let named = servers::TIER_MEMBERS
            .iter()
            .filter_map(|key| reply[key].as_str().or(reply["usage"][key].as_str()));
        let tiers: Vec<_> = named.filter(|tier| !tier.is_empty()).map(word).collect();
        if !tiers.is_empty() {
            self.tiers = tiers;
        }
    }

    /// For a protocol that names its levels of service in members of its own.
    pub(super) fn note_tier(&mut self, tier: Option<&str>) {
        let tier = tier.map(|tier| word(&tier.to_ascii_lowercase()));
        self.tiers.extend(tier.filter(|tier| !self.tiers.contains(tier)));
    }

    /// Ends every choice that has not ended.
    pub(super) fn stop_all(&mut self, reason: &str) {
        self.stop(reason);
        self.stops = self.stops.max(self.choices);
    }

    /// The tier that served the call, if it is not the standard one.
    pub fn special_tier(&self) -> Option<Label> {
        servers::combined_tier(
            self.tiers
                .iter()
                .copied()
                .filter(|tier| !servers::STANDARD_TIERS.contains(&tier.as_str())),
        )
    }

    /// Real counts stand against placeholders that follow them.
    pub(super) fn report_usage(&mut self, usage: ReportedUsage) {
        if usage != ReportedUsage::Missing {
            self.usage = Some(usage);
        }
    }

    /// What was reported so far was only a running count.
    pub(super) fn forget_usage(&mut self) {
        self.usage = None;
    }

    pub fn usage(&self) -> ReportedUsage {
        let said_something = !self.parts.is_empty() || self.tool_calls > 0;
        match self.usage.clone().unwrap_or(ReportedUsage::Missing) {
            ReportedUsage::Counted { tokens, own_charge }
                if tokens.output_tokens == 0 && said_something =>
            {
                own_charge.map_or(ReportedUsage::Contradictory, |charge| ReportedUsage::Charged {
                    tokens,
                    charge,
                })
            }
            usage => usage,
        }
    }

    pub fn tokens(&self) -> Option<Tokens> {
        self.usage().tokens()
    }

    /// Whether the reply got far enough for its usage to be the whole call's, however it then ended.
    pub fn has_final_usage(&self, was_cut: bool) -> bool {
        let ended_well = !self.has_failed() && (self.terminated || (self.stops > 0 && !was_cut));
        ended_well || self.failed_with_usage || self.has_stopped()
    }

    pub(super) fn stop(&mut self, reason: &str) {
        self.stops += 1;
        self.stop_reasons =
            Some([self.stop_reasons.map_or(word(reason), |[first, _]| first), word(reason)]);
    }

    /// Notes a kind of part. A run of one kind counts once.
    pub(super) fn part(&mut self, kind: &str) {
        let known = if self.parts.len() < PARTS_MAX {
            self.parts.last().into_iter().any(|last| **last == kind)
        } else {
            self.parts.contains(&word(kind))
        };
        if !known {
            self.parts.push(word(kind));
        }
    }

    pub(super) fn text(&mut self, text: &str, starts_part: bool) {
        self.part(TEXT);
        match self.text.texts.last_mut() {
            _ if !self.keeps_text => (),
            Some(last) if !starts_part => last.push_str(text),
            _ => self.text.texts.push(text.to_owned()),
        }
    }

    /// `error` is the provider's error object, of which only the code is kept.
    pub fn fail(&mut self, how: &'static str, error: &Value) {
        self.failure.get_or_insert(how);
        self.provider_code =
            self.provider_code.or(error["code"].as_str().or(error["type"].as_str()).map(word));
    }

    /// Some servers report a natural end for a reply that its limit cut off.
    pub(super) fn may_be_cut(&self, limit: Option<u64>) -> bool {
        self.stop_reasons.is_some_and(|[_, last]| *last == END_TURN)
            && self.tokens().zip(limit).is_some_and(|(tokens, limit)| tokens.output_tokens >= limit)
    }

    /// Whether an output limit of this many tokens ended the reply, or may have.
    pub fn has_reached(&self, limit: u64) -> bool {
        self.stop_reasons.is_some_and(|[_, last]| *last == MAX_TOKENS)
            || self.may_be_cut(Some(limit))
    }

    /// The id under which a background call goes on at the provider, if this reply has not shown its end.
    pub fn running_id(&self) -> Option<&str> {
        let was_cut = self.is_stream && !self.terminated && !self.has_failed();
        self.id.as_deref().filter(|id| (self.is_queued || was_cut) && is_plain_id(id))
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Whether usage that comes now is final, and no running count.
    pub(super) fn takes_final_usage(&self) -> bool {
        self.terminated || self.stop_reasons.is_some() || self.has_failed()
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.stops >= self.choices
    }

    pub fn progress(&self) -> ReplyProgress {
        if self.terminated {
            ReplyProgress::Terminated
        } else if self.has_failed() {
            ReplyProgress::Failed
        } else if self.has_stopped() {
            ReplyProgress::Stopped
        } else {
            ReplyProgress::Generating
        }
    }

    /// Why the generation failed, going by all of the reply that came.
    pub fn why_unfinished(&self) -> Option<&'static str> {
        let is_whole =
            self.stops > 0 || (self.terminated && self.usage.is_some() && !self.is_stream);
        self.failure.or((!is_whole).then_some("the reply ended before it was finished"))
    }

    pub fn facts(&self, retries: u32) -> TerminalFacts {
        TerminalFacts {
            stop_reason: self.stop_reasons.map(|[_, last]| last),
            turn_stop_reason: self.stop_reasons.map(|[first, _]| first),
            internal_retry_count: Some(retries),
            tool_calls: Some(self.tool_calls),
            assistant_parts: Some(self.parts.clone()),
            ..TerminalFacts::default()
        }
    }

    /// `None` if there is no stop reason, or if the provider gave two that differ.
    pub(super) fn sole_stop_reason(&self) -> Option<Label> {
        let [first, last] = self.stop_reasons?;
        (first == last).then_some(first)
    }

    /// Whether each part of the reply is of one of these kinds.
    pub(super) fn has_only(&self, kinds: &[&str]) -> bool {
        self.parts.iter().all(|part| kinds.contains(&part.as_str()))
    }

    /// Empty, unless the reading was made to keep it.
    pub fn kept_text(&self) -> &ReplyText {
        &self.text
    }
}
