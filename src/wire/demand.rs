//! What a request asks for, in the same terms for every protocol.
//!
//! OpenAI's and Anthropic's protocols, and the servers that imitate them, borrow one another's members.
//! So [`Demand::of_conversation`] looks for all of them, and each protocol adds what is its own.

use serde_json::Value;

use super::fields::{at, is_set, items, word};
use super::servers;
use crate::base::{Label, label};
use crate::pricing::RateKind;

/// For the chat template around each prompt.
pub const TEMPLATE_TOKENS: u64 = 256;
/// For the instructions that a provider adds for tools or a schema, and again for each tool that it defines.
pub const TOOL_TOKENS: u64 = 1024;
/// For a whole set of tools that a provider defines, such as a browser's.
pub const TOOLSET_TOKENS: u64 = 8 * TOOL_TOKENS;
/// The most that OpenAI counts for one image.
const IMAGE_TOKENS: u64 = 48_200;

/// Kinds of input that hold nothing but what the request shows. Their own parts are looked at in turn.
const VISIBLE_KINDS: [&str; 12] = [
    "input_text",
    "message",
    "output_text",
    "reasoning_text",
    "redacted_thinking",
    "refusal",
    "search_result",
    "summary_text",
    "text",
    "thinking",
    "tool_result",
    "tool_use",
];
/// The calls of tools that the client runs. The result of each has `_output` after that name.
const CLIENT_CALLS: [&str; 6] = [
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "function_call",
    "local_shell_call",
    "shell_call",
];
const IMAGE_KINDS: [&str; 4] = ["computer_screenshot", "image", "image_url", "input_image"];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum OutputLimit {
    #[default]
    Unset,
    Tokens(u64),
    /// It is set to something that is no number of tokens, such as -1.
    Unlimited,
    /// The model writes nothing, as for embeddings.
    NoOutput,
}

#[derive(Clone, Default)]
pub struct Demand {
    /// For one reply to one prompt.
    pub output_limit: OutputLimit,
    /// How many replies it asks for to each prompt. `None` if that is no whole number.
    pub choices: Option<u64>,
    pub prompts: u64,
    /// What the provider adds to the input: a template, and instructions for tools.
    pub added_tokens: u64,
    pub images: u64,
    /// The most that the provider counts for one image.
    pub image_tokens: u64,
    /// The bytes of images and files that are in the request, and are not text.
    pub inline_bytes: u64,
    /// The first input that only the model's window bounds.
    pub unseen: Option<String>,
    /// The window that it asks for, if that may be above the model's usual one.
    pub window: u64,
    /// The first thing whose cost the reply's tokens will not show.
    pub feature: Option<String>,
    /// The tools that the provider is to run. Each use reads the input again, so no count of tokens bounds them.
    pub provider_tools: Vec<Label>,
    /// The levels of service that it asks for, other than the standard one, each with its member.
    pub tiers: Vec<(&'static str, Label)>,
    /// The dearer kinds of input that it may have.
    pub dearer_inputs: Vec<RateKind>,
}

impl OutputLimit {
    /// The greatest of the limits that are set.
    pub fn of<'a>(members: impl IntoIterator<Item = &'a Value>) -> Self {
        let set = members.into_iter().filter(|limit| !limit.is_null());
        set.fold(Self::Unset, |most, limit| match (most, limit.as_u64()) {
            (Self::Unset, Some(tokens)) => Self::Tokens(tokens),
            (Self::Tokens(most), Some(tokens)) => Self::Tokens(most.max(tokens)),
            _ => Self::Unlimited,
        })
    }

    pub fn tokens(self) -> Option<u64> {
        if let Self::Tokens(tokens) = self { Some(tokens) } else { None }
    }
}

/// How many prompts a member holds that may be one or a list. A list of numbers is one, as tokens.
pub fn prompts_in(member: &Value) -> u64 {
    items(member).filter(|prompt| !prompt.is_number()).count().max(1) as u64
}

impl Demand {
    /// `limits` are the members with which the protocol limits its output. `text` is the member that
    /// holds its plain prompts, if it has one.
    pub fn of_conversation(body: &Value, limits: &[&str], text: Option<&str>) -> Self {
        let formats = [
            "/response_format",
            "/text/format",
            "/output_format",
            "/output_config/format",
            "/tools",
            "/functions",
        ];
        let has_preamble = formats.iter().any(|pointer| at(body, pointer).is_some_and(is_set));
        let tools = tools(body);
        let kinds = |test: fn(&Value) -> bool| {
            tools
                .iter()
                .filter(move |tool| !test(tool))
                .map(|tool| tool["type"].as_str().unwrap_or("untyped"))
        };
        let tokens_for =
            |kind: &str| if kind.contains("toolset") { TOOLSET_TOKENS } else { TOOL_TOKENS };
        let definitions: u64 = kinds(is_clients_own).map(tokens_for).sum();
        let by_member = servers::TOOL_MEMBERS.into_iter().filter(|member| is_set(&body[member]));
        let prompts = text.map_or(1, |member| prompts_in(&body[member]));
        let mut choices =
            ["n", "best_of"].iter().map(|name| &body[name]).filter(|it| !it.is_null());
        let stored =
            ["previous_response_id", "conversation"].into_iter().find(|it| is_set(&body[it]));
        let tiers = servers::TIER_MEMBERS.into_iter().filter_map(|member| {
            Some((
                member,
                word(body[member].as_str().filter(|tier| servers::is_dearer_tier(tier))?),
            ))
        });
        let lifetimes = [("1h", RateKind::CacheWrite1h), ("12h", RateKind::CacheWrite12h)];
        let dearer_inputs =
            lifetimes.into_iter().filter(|(lifetime, _)| asks_for_cache(body, lifetime));
        let mut demand = Self {
            // `n_predict` is llama.cpp's, and overrides the others.
            output_limit: OutputLimit::of(limits.iter().chain(&["n_predict"]).map(|it| &body[it])),
            choices: choices.try_fold(1, |most, count| Some(count.as_u64()?.max(most))),
            prompts,
            added_tokens: TEMPLATE_TOKENS * prompts
                + TOOL_TOKENS * u64::from(has_preamble)
                + definitions,
            provider_tools: kinds(is_run_by_client).chain(by_member).map(word).collect(),
            image_tokens: IMAGE_TOKENS,
            unseen: stored.map(|member| format!("`{member}`")),
            feature: unpriced_feature(body, text),
            tiers: tiers.collect(),
            dearer_inputs: dearer_inputs.map(|(_, kind)| kind).collect(),
            ..Self::default()
        };
        for member in ["messages", "input", "system", "instructions"] {
            demand.add(&body[member]);
        }
        demand
    }

    /// A request whose protocol has nothing in common with OpenAI's.
    pub fn of_one_prompt(output_limit: OutputLimit, has_tools: bool) -> Self {
        let added_tokens = TEMPLATE_TOKENS + TOOL_TOKENS * u64::from(has_tools);
        Self { output_limit, choices: Some(1), prompts: 1, added_tokens, ..Self::default() }
    }

    pub fn add_tier(&mut self, member: &'static str, tier: Option<&str>) {
        let tier = tier.map(str::to_ascii_lowercase).filter(|tier| servers::is_dearer_tier(tier));
        let tier =
            tier.map(|tier| word(&tier)).filter(|tier| self.tiers.iter().all(|(_, it)| it != tier));
        self.tiers.extend(tier.map(|tier| (member, tier)));
    }

    /// Notes each member, at any depth, that has one of these names and holds or points to a file.
    pub fn add_media(&mut self, input: &Value, names: &[&str]) {
        match input {
            Value::Array(parts) => parts.iter().for_each(|part| self.add_media(part, names)),
            Value::Object(members) => {
                for (name, member) in members {
                    if names.contains(&&**name) && member.is_object() {
                        self.inline_bytes += longest_text(member);
                        let is_image =
                            |it: &Value| it.as_str().is_some_and(|kind| kind.starts_with("image/"));
                        self.images += u64::from(
                            name == "image"
                                || is_image(&member["mimeType"])
                                || is_image(&member["mime_type"]),
                        );
                        self.add_unseen(format!("`{name}`"));
                    } else {
                        self.add_media(member, names);
                    }
                }
            }
            _ => (),
        }
    }

    /// A file may be sound, which costs more than text.
    pub fn add_unseen(&mut self, what: String) {
        if self.unseen.is_none() {
            self.unseen = Some(what);
        }
        if !self.dearer_inputs.contains(&RateKind::AudioInput) {
            self.dearer_inputs.push(RateKind::AudioInput);
        }
    }

    fn add(&mut self, input: &Value) {
        match input {
            Value::Array(parts) => parts.iter().for_each(|part| self.add(part)),
            Value::Object(_) => self.add_part(input),
            _ => (),
        }
    }

    fn add_part(&mut self, part: &Value) {
        let kind = part["type"].as_str().unwrap_or_default();
        let is_visible = match kind {
            "" => part["role"].is_string(),
            "tool_search_call" | "tool_search_output" => part["execution"] == "client",
            "reasoning" => is_set(&part["encrypted_content"]) || is_set(&part["content"]),
            "document" => part["source"]["type"] == "text" || part["source"]["type"] == "content",
            _ => {
                VISIBLE_KINDS.contains(&kind)
                    || CLIENT_CALLS.contains(&kind.trim_end_matches("_output"))
            }
        };
        if is_set(&part["audio"]) || kind.contains("audio") || kind.contains("video") {
            self.feature.get_or_insert_with(|| "audio or video".into());
        } else if is_visible {
            [&part["content"], &part["output"], &part["source"]["content"]]
                .into_iter()
                .for_each(|it| self.add(it));
        } else if IMAGE_KINDS.contains(&kind) {
            self.images += 1;
            self.inline_bytes += longest_text(part);
        } else {
            self.inline_bytes += longest_text(part);
            let kind = if kind.is_empty() { label("item_reference") } else { word(kind) };
            self.add_unseen(format!("input of type `{kind}`"));
        }
    }
}

/// The size of a part's payload, whichever member holds it.
fn longest_text(value: &Value) -> u64 {
    match value {
        Value::String(text) => text.len() as u64,
        Value::Object(members) => members.values().map(longest_text).max().unwrap_or(0),
        _ => 0,
    }
}

/// Whether any part of the request asks for a cache with this lifetime.
pub fn asks_for_cache(value: &Value, lifetime: &str) -> bool {
    match value {
        Value::Array(parts) => parts.iter().any(|part| asks_for_cache(part, lifetime)),
        Value::Object(members) => {
            value["ttl"] == lifetime || members.values().any(|it| asks_for_cache(it, lifetime))
        }
        _ => false,
    }
}

/// Every tool in the request, those in a namespace, among its input or added by a message included.
fn tools(within: &Value) -> Vec<&Value> {
    let inner = |tool| {
        if Value::get(tool, "type").is_some_and(|kind| kind == "namespace") {
            tools(tool)
        } else {
            vec![tool]
        }
    };
    let blocks = items(&within["messages"]).flat_map(|message| items(&message["content"]));
    let added = blocks.filter(|block| block["type"] == "tool_addition").map(|block| &block["tool"]);
    // A reference is to a tool that the request already has.
    let added = added.filter(|tool| tool["type"] != "tool_reference");
    let added = added.map(|tool| tool.get("definition").unwrap_or(tool));
    let in_input = items(&within["input"]).flat_map(tools);
    items(&within["tools"]).chain(added).flat_map(inner).chain(in_input).collect()
}

fn is_clients_own(tool: &Value) -> bool {
    match tool["type"].as_str() {
        Some(kind) => matches!(kind, "function" | "custom"),
        // Proxies pass Gemini's own tools, such as `{"googleSearch": {}}`, through Chat.
        None => {
            ["name", "function"].iter().any(|it| is_set(&tool[it]))
                || tool.as_object().is_none_or(|it| it.is_empty())
        }
    }
}

fn is_run_by_client(tool: &Value) -> bool {
    let kind = tool["type"].as_str().unwrap_or_default();
    is_clients_own(tool)
        || servers::CLIENT_TOOLS.iter().any(|start| kind.starts_with(start))
        || (kind == "tool_search" && tool["execution"] == "client")
        || (kind == "shell" && tool["environment"]["type"] == "local")
}

/// Edits that only clear thinking or the results of tools add no input.
fn only_clears(member: &str, value: &Value) -> bool {
    let clears = |edit: &Value| edit["type"].as_str().is_some_and(|it| it.starts_with("clear_"));
    member == "context_management" && value.is_object() && items(&value["edits"]).all(clears)
}

fn unpriced_feature(body: &Value, text: Option<&str>) -> Option<String> {
    let mut members = servers::UNBOUNDED_MEMBERS.into_iter().filter(|member| Some(*member) != text);
    if let Some(member) =
        members.find(|member| is_set(&body[member]) && !only_clears(member, &body[member]))
    {
        return Some(format!("`{member}`"));
    }
    let mode = &body["reasoning"]["mode"];
    let features = [
        (is_set(mode) && mode != "standard", "`reasoning.mode`"),
        (items(&body["modalities"]).any(|kind| kind != "text"), "output other than text"),
    ];
    features.into_iter().find(|(is_used, _)| *is_used).map(|(_, feature)| feature.to_owned())
}
