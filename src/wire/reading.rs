//! What has been learned of a reply so far, in the same terms for every protocol.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::{is_identifier, word};
use super::servers;
use super::usage::ReportedUsage;
use crate::base::{Label, label};
use crate::format::{TerminalFacts, Tokens};

pub const TEXT: &str = "text";
pub const REASONING: &str = "reasoning";
pub const END_TURN: &str = "end_turn";
pub const MAX_TOKENS: &str = "max_tokens";
pub const TOOL_USE: &str = "tool_use";
const PARTS_MAX: usize = 64;

/// All that a bank keeps of a reply: no reasoning, and no continuation state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub id: String,
    pub model: String,
    pub created: u64,
    pub texts: Vec<String>,
}

/// What a bank can make of a reply.
#[derive(Debug, PartialEq)]
pub enum Usability {
    Reply {
        reply: Reply,
        /// It used its whole output limit, yet is marked as complete.
        may_be_cut: bool,
    },
    /// With the number of tries that the worker's SDK had made before.
    TokenLimit {
        retries: u32,
    },
    /// The worker had stopped waiting for it, so it is no part of what the worker formed.
    Undelivered,
    Unusable(String),
}

#[derive(Default)]
pub struct Reading {
    /// Only a preparation's text is kept.
    keeps_text: bool,
    pub(super) is_stream: bool,
    reply: Reply,
    /// The first stop reason and the last. They differ if the provider contradicts itself.
    stop_reasons: Option<[Label; 2]>,
    /// How many choices have stopped, and how many were asked for.
    stops: u64,
    choices: u64,
    parts: Vec<Label>,
    pub(super) tool_calls: u32,
    /// Anthropic's running usage, whose later figures overwrite earlier ones.
    pub(super) usage_so_far: serde_json::Map<String, Value>,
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
        if self.keeps_text && self.reply.id.is_empty() {
            let text = |key: &str| reply[key].as_str().unwrap_or_default().to_owned();
            (self.reply.id, self.reply.model) = (text("id"), text("model"));
            self.reply.created = reply[created].as_f64().unwrap_or(0.0) as u64;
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
            ReportedUsage::Counted { tokens, .. }
                if tokens.output_tokens == 0 && said_something =>
            {
                ReportedUsage::Contradictory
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
        match self.reply.texts.last_mut() {
            _ if !self.keeps_text => (),
            Some(last) if !starts_part => last.push_str(text),
            _ => self.reply.texts.push(text.to_owned()),
        }
    }

    /// `error` is the provider's error object, of which only the code is kept.
    pub fn fail(&mut self, how: &'static str, error: &Value) {
        self.failure.get_or_insert(how);
        self.provider_code =
            self.provider_code.or(error["code"].as_str().or(error["type"].as_str()).map(word));
    }

    /// Some servers report a natural end for a reply that its limit cut off.
    fn may_be_cut(&self, limit: Option<u64>) -> bool {
        self.stop_reasons.is_some_and(|[_, last]| *last == END_TURN)
            && self.tokens().zip(limit).is_some_and(|(tokens, limit)| tokens.output_tokens >= limit)
    }

    /// Whether an output limit of this many tokens ended the reply, or may have.
    pub fn has_reached(&self, limit: u64) -> bool {
        self.stop_reasons.is_some_and(|[_, last]| *last == MAX_TOKENS)
            || self.may_be_cut(Some(limit))
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Whether usage that comes now is final, and no running count.
    pub(super) fn takes_final_usage(&self) -> bool {
        self.terminated || self.stop_reasons.is_some() || self.has_failed()
    }

    /// Whether every choice has stopped, so that a client could take what has come for the whole reply.
    pub fn has_stopped(&self) -> bool {
        self.stops >= self.choices
    }

    /// Whether nothing more is due.
    pub fn is_over(&self) -> bool {
        self.terminated || self.has_failed()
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

    pub fn usability(&self, retries: u32, limit: Option<u64>) -> Usability {
        let only = |kinds: &[&str]| self.parts.iter().all(|part| kinds.contains(&part.as_str()));
        let reason = self
            .stop_reasons
            .filter(|[first, last]| first == last)
            .map(|[reason, _]| reason.as_ref().as_str());
        let flaw = match reason {
            _ if self.why_unfinished().is_some() => "did not end properly",
            _ if self.tokens().is_none() => "has no usage",
            _ if self.tool_calls > 0 => "calls a tool",
            Some(END_TURN | "stop_sequence") if only(&[TEXT, REASONING]) => {
                return Usability::Reply {
                    reply: self.reply.clone(),
                    may_be_cut: self.may_be_cut(limit),
                };
            }
            Some(MAX_TOKENS) if only(&[TEXT]) => return Usability::TokenLimit { retries },
            Some(END_TURN | "stop_sequence" | MAX_TOKENS) => "has parts other than text",
            Some(other) => &format!("stopped with {other}"),
            None => "has no one stop reason",
        };
        Usability::Unusable(format!(
            "a reply in the preparation {flaw}, so it cannot be kept for the scenario's other slots"
        ))
    }
}
