//! Google's own protocol, on the Gemini API and on Vertex AI.
//!
//! The model is in the path. A stream has no event that ends it: it is whole once every candidate has a
//! `finishReason`, and only the counts that come with or after that are final.

use http::HeaderMap;
use serde_json::Value;

use super::demand::{Demand, OutputLimit, TEMPLATE_TOKENS, TOOLSET_TOKENS};
use super::fields::{header, is_identifier, is_set, items, snake_case};
use super::protocol::{Endpoint, HttpFailure, Protocol};
use super::reading::{END_TURN, MAX_TOKENS, REASONING, Reading, TEXT};
use super::usage::{BadCounts, ReportedUsage, count_at};
use crate::base::{Digest, Label, label};
use crate::format::Tokens;

pub const PROVIDER: &str = "google";
/// Nothing promises that the limit is kept to the token.
const LIMIT_MARGIN_TOKENS: u64 = 32;
/// The one tool of Google's that the client runs.
const COMPUTER: &str = "computer_use";
const MEDIA: [&str; 4] = ["inlineData", "inline_data", "fileData", "file_data"];
/// They bring fees, another model, or repeated reads. Each is a member of a request or of its settings.
const UNBOUNDED_MEMBERS: [&str; 3] = ["modelArmorConfig", "routingConfig", "mediaProcessing"];

#[derive(PartialEq)]
pub enum Service {
    GeminiApi,
    Vertex,
}

pub struct Generate(pub Service);

/// `embedContent`, `batchEmbedContents`, and Vertex's `predict` for a model that embeds.
pub struct Embed;

/// The model and the verb of a path that ends in `models/MODEL:VERB`.
pub fn model_and_verb(path: &str) -> Option<(&str, &str)> {
    let (start, last) = path.rsplit_once('/')?;
    last.rsplit_once(':').filter(|_| start.ends_with("/models"))
}

/// Requests spell their members in either way, and may mix them.
fn spellings<'a>(object: &'a Value, name: &str) -> [&'a Value; 2] {
    [&object[name], &object[snake_case(name)]]
}

fn member<'a>(object: &'a Value, name: &str) -> &'a Value {
    let [camel, snake] = spellings(object, name);
    if camel.is_null() { snake } else { camel }
}

/// Where a list is due, one item may stand alone.
fn one_or_more(value: &Value) -> impl Iterator<Item = &Value> {
    items(value).chain(Some(value).filter(|it| !it.is_array() && !it.is_null()))
}

/// A number may be written as text.
fn number(value: &Value) -> Value {
    let whole = value.as_f64().filter(|it| it.fract() == 0.0 && *it >= 0.0).map(|it| it as u64);
    whole.or_else(|| value.as_str()?.parse().ok()).map_or(value.clone(), Value::from)
}

/// The names of the request's tools, other than its own functions.
fn googles_tools(body: &Value) -> impl Iterator<Item = Label> {
    let tools = one_or_more(&body["tools"]).filter_map(Value::as_object).flatten();
    let own =
        tools.filter(|(name, tool)| is_set(tool) && snake_case(name) != "function_declarations");
    own.map(|(name, _)| label(if name.len() <= 48 && is_identifier(name) { name } else { "other" }))
}

fn unpriced_feature(body: &Value, settings: &Value) -> Option<String> {
    let parts = one_or_more(&body["contents"]).flat_map(|content| one_or_more(&content["parts"]));
    let places: Vec<_> = [body, settings].into_iter().chain(parts).collect();
    let used =
        UNBOUNDED_MEMBERS.into_iter().find(|name| places.iter().any(|it| is_set(member(it, name))));
    let mut modalities =
        one_or_more(member(settings, "responseModalities")).filter_map(Value::as_str);
    let makes_media = modalities.any(|kind| !kind.eq_ignore_ascii_case("text"));
    used.or(makes_media.then_some("responseModalities")).map(|name| format!("`{name}`"))
}

pub fn add_vertex_tier(demand: &mut Demand, headers: &HeaderMap) {
    const HEADER: &str = "x-vertex-ai-llm-shared-request-type";
    demand.add_tier(HEADER, header(headers, HEADER));
}

impl Protocol for Generate {
    fn provider(&self) -> &'static str {
        PROVIDER
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        let is_on_vertex = path.contains("/publishers/");
        match model_and_verb(path).filter(|_| is_on_vertex == (self.0 == Service::Vertex))? {
            (model, "generateContent" | "streamGenerateContent") => {
                Some(Endpoint::Paid(Some(model.into())))
            }
            (_, "countTokens" | "computeTokens") => Some(Endpoint::Free),
            _ => None,
        }
    }

    fn demand(&self, body: &Value) -> Demand {
        let settings = member(body, "generationConfig");
        let limit = match OutputLimit::of(&spellings(settings, "maxOutputTokens").map(number)) {
            // To Google, a zero is a member that is not set.
            OutputLimit::Tokens(0) => OutputLimit::Unset,
            OutputLimit::Tokens(tokens) => {
                OutputLimit::Tokens(tokens.saturating_add(LIMIT_MARGIN_TOKENS))
            }
            other => other,
        };
        let has_schema =
            ["responseSchema", "responseJsonSchema"].iter().any(|it| is_set(member(settings, it)));
        let candidates = member(settings, "candidateCount");
        let mut demand = Demand {
            choices: if candidates.is_null() {
                Some(1)
            } else {
                number(candidates).as_u64().map(|it| it.max(1))
            },
            feature: unpriced_feature(body, settings),
            provider_tools: googles_tools(body)
                .filter(|name| snake_case(name) != COMPUTER)
                .collect(),
            ..Demand::of_one_prompt(limit, has_schema || is_set(&body["tools"]))
        };
        if googles_tools(body).any(|name| snake_case(&name) == COMPUTER) {
            demand.added_tokens += TOOLSET_TOKENS;
        }
        demand.add_media(body, &MEDIA);
        for name in ["cachedContent", "continuationToken"] {
            if is_set(member(body, name)) || is_set(member(settings, name)) {
                demand.add_unseen(format!("`{name}`"));
            }
        }
        demand.add_tier("serviceTier", member(body, "serviceTier").as_str().map(tier_name));
        demand
    }

    fn add_envelope(&self, demand: &mut Demand, _: &str, headers: &HeaderMap) {
        add_vertex_tier(demand, headers);
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        // A reply may have fewer candidates than were asked for, and is whole all the same.
        self.read_event(reply, reading);
        reading.report_usage(self.usage(reply));
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        let name = |key: &str| event[key].as_str().filter(|text| is_identifier(text));
        reading.id = reading.id.take().or(name("responseId").map(String::from));
        let served = name("modelVersion").map(|it| label(it.trim_start_matches("models/")));
        reading.served_model = served.or(reading.served_model);
        for candidate in items(&event["candidates"]) {
            for part in items(&candidate["content"]["parts"]) {
                reading.tool_calls += u32::from(part["functionCall"].is_object());
                if part["text"].as_str().is_some_and(|text| !text.is_empty()) {
                    reading.part(if part["thought"] == true { REASONING } else { TEXT });
                }
            }
            let queries = items(&candidate["groundingMetadata"]["webSearchQueries"])
                .filter_map(Value::as_str);
            reading.queries.extend(queries.filter(|query| !query.is_empty()).map(Digest::of));
            match candidate["finishReason"].as_str() {
                Some("STOP") => reading.stop(END_TURN),
                Some("MAX_TOKENS") => reading.stop(MAX_TOKENS),
                Some("" | "FINISH_REASON_UNSPECIFIED") | None => (),
                Some(other) => reading.stop(&other.to_ascii_lowercase()),
            }
        }
        if event["promptFeedback"]["blockReason"].is_string() {
            reading.stop_all("prompt_blocked");
        }
        let usage = &event["usageMetadata"];
        ["serviceTier", "trafficType"]
            .iter()
            .for_each(|it| reading.note_tier(usage[it].as_str().map(tier_name)));
        if reading.has_stopped() {
            reading.report_usage(self.usage(event));
        }
    }

    fn usage(&self, reply: &Value) -> ReportedUsage {
        ReportedUsage::of(&Value::Null, tokens(&reply["usageMetadata"]))
    }

    fn counts_searches(&self) -> bool {
        true
    }

    fn is_unbilled(&self, failure: &HttpFailure) -> bool {
        let is_free = self.0 == Service::Vertex || failure.status == 500;
        failure.is_usually_unbilled(false) || (is_free && failure.is_providers_own)
    }
}

/// `ON_DEMAND_PRIORITY` and `SERVICE_TIER_PRIORITY` are `PRIORITY`.
fn tier_name(name: &str) -> &str {
    match name.trim_start_matches("SERVICE_TIER_").trim_start_matches("ON_DEMAND_") {
        "unspecified" | "UNSPECIFIED" | "TRAFFIC_TYPE_UNSPECIFIED" => "standard",
        name => name,
    }
}

/// A count of zero is left out. Cached tokens are inside the prompt's, and tool use and thoughts are beside.
fn tokens(usage: &Value) -> Result<Option<Tokens>, BadCounts> {
    let count = |name: &str| Ok(count_at(usage, &format!("/{name}TokenCount"))?.unwrap_or(0));
    let audio = |list: &str| {
        let mut counts = items(&usage[list]).filter(|it| it["modality"] == "AUDIO");
        counts.try_fold(0, |sum: u64, it| {
            Ok(sum.saturating_add(count_at(it, "/tokenCount")?.unwrap_or(0)))
        })
    };
    let (input, thoughts) = (count("prompt")? + count("toolUsePrompt")?, count("thoughts")?);
    let output = (count("candidates")? + thoughts).max(count("total")?.saturating_sub(input));
    Ok(Some(Tokens {
        input_tokens: input,
        // Cached sound has no rate of its own here, so it is priced as fresh sound.
        cached_input_tokens: count("cachedContent")?.saturating_sub(audio("cacheTokensDetails")?),
        audio_input_tokens: audio("promptTokensDetails")?,
        output_tokens: output,
        reasoning_tokens: Some(thoughts),
        ..Tokens::default()
    }))
}

impl Protocol for Embed {
    fn provider(&self) -> &'static str {
        PROVIDER
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        let (model, verb) = model_and_verb(path)?;
        let embeds = matches!(verb, "embedContent" | "batchEmbedContents")
            || (verb == "predict" && model.contains("embedding"));
        embeds.then(|| Endpoint::Paid(Some(model.into())))
    }

    fn demand(&self, body: &Value) -> Demand {
        let mut demand = Demand::of_one_prompt(OutputLimit::NoOutput, false);
        let texts = items(&body["requests"]).chain(items(&body["instances"])).count() as u64;
        demand.added_tokens += texts * TEMPLATE_TOKENS / 8;
        demand.add_media(body, &[&MEDIA[..], &["image", "video"]].concat());
        // Each text has a window of its own, and media have prices of their own.
        demand.feature = demand.unseen.take();
        demand
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        reading.stop(END_TURN);
        reading.report_usage(self.usage(reply));
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        self.read_whole(event, reading)
    }

    fn usage(&self, reply: &Value) -> ReportedUsage {
        let of_predictions = || {
            let counts = items(&reply["predictions"])
                .map(|it| count_at(it, "/embeddings/statistics/token_count"));
            let counts: Option<Vec<_>> = counts.collect::<Result<_, _>>()?;
            Ok(counts.map(|it| Tokens {
                input_tokens: it.into_iter().fold(0, u64::saturating_add),
                ..Tokens::default()
            }))
        };
        let tokens = if reply["predictions"].is_array() {
            of_predictions()
        } else {
            tokens(&reply["usageMetadata"])
        };
        ReportedUsage::of(&Value::Null, tokens)
    }
}
