//! Amazon Bedrock: Converse, which is one shape for all models, and `invoke`, whose body is the model's own.
//!
//! The model is in the path. A stream is in AWS's binary framing, whose frames are turned into JSON here, so
//! that the reader treats them like any other event.

use aws_smithy_eventstream::frame::read_message_from;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use serde_json::{Value, json};

use super::demand::{Demand, OutputLimit, asks_for_cache};
use super::fields::{header, is_set, items, snake_case};
use super::framing::{FrameReader, Framing};
use super::lenient;
use super::messages::Messages;
use super::protocol::{Endpoint, HttpFailure, Protocol};
use super::reading::{END_TURN, REASONING, Reading, TEXT};
use super::usage::{BadCounts, ReportedUsage, count_at};
use crate::format::Tokens;
use crate::pricing::RateKind;
use crate::rules::is_free_status;

const PROVIDER: &str = "bedrock";
const MEDIA: [&str; 5] = ["image", "document", "video", "audio", "s3Location"];
/// With these, a model's own fields may override Converse's limit.
const OWN_LIMITS: [&str; 5] = [
    "/max_tokens",
    "/max_completion_tokens",
    "/max_gen_len",
    "/maxTokens",
    "/inferenceConfig/max_new_tokens",
];
/// An embedding's text is in one of these, by the model's maker.
const EMBEDDED_TEXTS: [&str; 2] = ["inputText", "texts"];
const TIER_HEADERS: [&str; 2] =
    ["x-amzn-bedrock-service-tier", "x-amzn-bedrock-performanceconfig-latency"];
/// A guardrail's fees are in no count, and an account can force one. As a tier with no rates, it makes the cost a
/// lower bound.
const GUARDRAIL: &str = "guardrail";
const UNKNOWN_BODY: &str = "`invoke` for a model that is neither Claude nor embeds text";

pub struct Converse;

pub struct Invoke;

/// For a path that ends in `model/ID/VERB`.
fn endpoint(path: &str, verbs: [&str; 2]) -> Option<Endpoint> {
    let (id, verb) = path.split_once("/model/")?.1.rsplit_once('/')?;
    let id = percent_encoding::percent_decode_str(id).decode_utf8().ok()?;
    // The other kinds of ARN hide their model.
    let named =
        [":foundation-model/", ":inference-profile/"].iter().find_map(|it| id.split_once(it));
    match verb {
        "count-tokens" => Some(Endpoint::Free),
        _ => verbs
            .contains(&verb)
            .then(|| Endpoint::Paid(Some(named.map_or(&*id, |it| it.1).into()))),
    }
}

fn event_stream(content_type: &[u8]) -> Option<Box<dyn Framing>> {
    content_type
        .starts_with(b"application/vnd.amazon.eventstream")
        .then(|| Box::<EventStream>::default() as _)
}

impl Protocol for Converse {
    fn provider(&self) -> &'static str {
        PROVIDER
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        endpoint(path, ["converse", "converse-stream"])
    }

    fn demand(&self, body: &Value) -> Demand {
        let (limit, own_fields) =
            (&body["inferenceConfig"]["maxTokens"], &body["additionalModelRequestFields"]);
        let own_limits =
            OWN_LIMITS.iter().filter_map(|it| own_fields.pointer(it)).filter(|_| !limit.is_null());
        let has_tools = is_set(&body["toolConfig"])
            || is_set(&body["outputConfig"])
            || is_set(&own_fields["tools"]);
        let mut demand =
            Demand::of_one_prompt(OutputLimit::of(own_limits.chain([limit])), has_tools);
        let runs_tool = items(&body["toolConfig"]["tools"]).any(|tool| is_set(&tool["systemTool"]));
        let features = [
            (is_set(&body["guardrailConfig"]), "`guardrailConfig`"),
            (runs_tool, "a `systemTool`"),
        ];
        let feature =
            features.into_iter().find(|(is_used, _)| *is_used).map(|(_, it)| it.to_owned());
        let own = Demand::of_conversation(own_fields, &[], None);
        (demand.feature, demand.tiers) = (feature.or(own.feature), own.tiers);
        demand.added_tokens = demand.added_tokens.max(own.added_tokens);
        [&body["messages"], &body["system"]]
            .into_iter()
            .for_each(|it| demand.add_media(it, &MEDIA));
        demand.dearer_inputs.extend(asks_for_cache(body, "1h").then_some(RateKind::CacheWrite1h));
        demand.add_tier("serviceTier", body["serviceTier"]["type"].as_str());
        demand.add_tier("performanceConfig", body["performanceConfig"]["latency"].as_str());
        demand
    }

    fn add_envelope(&self, demand: &mut Demand, model: &str, _: &HeaderMap) {
        if model.contains(":prompt/") {
            demand.add_unseen("a stored prompt".into());
        }
    }

    fn stream_framing(&self, content_type: &[u8]) -> Option<Box<dyn Framing>> {
        event_stream(content_type)
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        items(&reply["output"]["message"]["content"]).for_each(|block| read_block(block, reading));
        read_stop(reply, reading);
        read_metadata(reply, reading);
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        read_block(&event["contentBlockStart"]["start"], reading);
        // A tool's input comes in many deltas, and its call was counted at its start.
        Some(&event["contentBlockDelta"]["delta"])
            .filter(|it| it["toolUse"].is_null())
            .inspect(|it| read_block(it, reading));
        read_stop(&event["messageStop"], reading);
        if event["metadata"].is_object() {
            read_metadata(&event["metadata"], reading);
            reading.terminated = reading.has_stopped();
        }
    }

    fn usage(&self, reply: &Value) -> ReportedUsage {
        ReportedUsage::of(&Value::Null, tokens(&reply["usage"]))
    }

    fn is_unbilled(&self, failure: &HttpFailure) -> bool {
        is_free_status(failure.status, false, false)
    }
}

fn read_block(block: &Value, reading: &mut Reading) {
    reading.tool_calls += u32::from(block["toolUse"].is_object());
    if block["text"].as_str().is_some_and(|text| !text.is_empty()) {
        reading.part(TEXT);
    } else if block["reasoningContent"].is_object() {
        reading.part(REASONING);
    }
}

fn read_stop(holder: &Value, reading: &mut Reading) {
    if let Some(reason) = holder["stopReason"].as_str() {
        reading.stop(reason);
        reading.note_tier((reason == "guardrail_intervened").then_some(GUARDRAIL));
    }
}

fn read_metadata(holder: &Value, reading: &mut Reading) {
    reading.note_tier(holder["serviceTier"]["type"].as_str());
    reading.note_tier(holder["performanceConfig"]["latency"].as_str());
    reading.note_tier(holder["trace"][GUARDRAIL].is_object().then_some(GUARDRAIL));
    reading.report_usage(Converse.usage(holder));
}

/// Cache reads and writes are beside the input, and each has two names.
fn tokens(usage: &Value) -> Result<Option<Tokens>, BadCounts> {
    let Some((fresh, output)) =
        count_at(usage, "/inputTokens")?.zip(count_at(usage, "/outputTokens")?)
    else {
        return Ok(None);
    };
    let cached = |kind: &str| {
        let count = |ending| count_at(usage, &format!("/cache{kind}InputToken{ending}"));
        Ok(count("s")?.max(count("Count")?).unwrap_or(0))
    };
    let mut for_an_hour = items(&usage["cacheDetails"]).filter(|it| it["ttl"] == "1h");
    let hour = for_an_hour.try_fold(0, |sum: u64, it| {
        Ok((sum + count_at(it, "/inputTokens")?.unwrap_or(0)).min(1 << 50))
    })?;
    let (read, written) = (cached("Read")?, cached("Write")?.max(hour));
    let input_tokens = fresh + read + written;
    Ok(Some(Tokens {
        input_tokens,
        cached_input_tokens: read,
        cache_write_input_tokens: written - hour,
        cache_write_1h_input_tokens: hour,
        output_tokens: output
            .max(count_at(usage, "/totalTokens")?.unwrap_or(0).saturating_sub(input_tokens)),
        ..Tokens::default()
    }))
}

impl Protocol for Invoke {
    fn provider(&self) -> &'static str {
        PROVIDER
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        endpoint(path, ["invoke", "invoke-with-response-stream"])
    }

    fn demand(&self, body: &Value) -> Demand {
        if is_set(&body["anthropic_version"]) {
            return Messages.demand(body);
        }
        let has_media = ["inputImage", "images", "inputs"].iter().any(|it| is_set(&body[it]));
        if EMBEDDED_TEXTS.iter().any(|it| is_set(&body[it])) && !has_media {
            let mut demand = Demand::of_one_prompt(OutputLimit::NoOutput, false);
            demand.added_tokens += 16 * items(&body["texts"]).count() as u64;
            return demand;
        }
        Demand {
            feature: Some(UNKNOWN_BODY.into()),
            ..Demand::of_one_prompt(OutputLimit::Unset, false)
        }
    }

    fn add_envelope(&self, demand: &mut Demand, model: &str, headers: &HeaderMap) {
        // Titan's text models take `inputText` too.
        if demand.output_limit == OutputLimit::NoOutput && !model.contains("embed") {
            demand.feature = Some(UNKNOWN_BODY.into());
        }
        if headers.contains_key("x-amzn-bedrock-guardrailidentifier") {
            demand.feature = Some("a guardrail".into());
        }
        TIER_HEADERS.into_iter().for_each(|name| demand.add_tier(name, header(headers, name)));
    }

    fn stream_framing(&self, content_type: &[u8]) -> Option<Box<dyn Framing>> {
        event_stream(content_type)
    }

    /// Only these have an embedding's count. A message's own counts replace them.
    fn read_headers(&self, headers: &HeaderMap, reading: &mut Reading) {
        TIER_HEADERS.into_iter().for_each(|name| reading.note_tier(header(headers, name)));
        let count = |side| {
            header(headers, &format!("x-amzn-bedrock-{side}-token-count"))?.parse::<u64>().ok()
        };
        if !reading.is_stream {
            let counts = json!({ "inputTokens": count("input"), "outputTokens": count("output").unwrap_or(0) });
            reading.report_usage(ReportedUsage::of(&Value::Null, tokens(&counts)));
        }
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        match reply["type"] == "message" {
            true => keeping_tiers(reply, reading, |reading| Messages.read_whole(reply, reading)),
            false => reading.stop(END_TURN),
        }
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        keeping_tiers(event, reading, |reading| Messages.read_event(event, reading));
        // Any model's last event has these.
        if event["amazon-bedrock-invocationMetrics"].is_object() && event["type"].is_null() {
            reading.stop(END_TURN);
        }
    }

    fn usage(&self, reply: &Value) -> ReportedUsage {
        Messages.usage(reply)
    }

    fn is_unbilled(&self, failure: &HttpFailure) -> bool {
        Converse.is_unbilled(failure)
    }
}

/// A message names Anthropic's tier, which must not replace the one that Bedrock bills.
fn keeping_tiers(message: &Value, reading: &mut Reading, read: impl FnOnce(&mut Reading)) {
    let before = reading.tiers.clone();
    read(reading);
    before.iter().for_each(|tier| reading.note_tier(Some(tier)));
    reading.note_tier(message["amazon-bedrock-guardrailAction"].is_string().then_some(GUARDRAIL));
}

#[derive(Default)]
struct EventStream {
    buffer: Vec<u8>,
    /// After a frame that is damaged, nothing shows where the next begins.
    is_lost: bool,
}

/// A frame as JSON: a chunk's own bytes, an event under its name, or an error.
fn event_of(frame: &[u8]) -> Option<Vec<u8>> {
    let message = read_message_from(frame).ok()?;
    let text = |name: &str| {
        let header = message.headers().iter().find(|header| header.name().as_str() == name)?;
        Some(header.value().as_string().ok()?.as_str())
    };
    let payload = lenient::parse(message.payload());
    let event = match (text(":message-type")?, text(":event-type")) {
        ("event", Some("chunk")) => return BASE64_STANDARD.decode(payload["bytes"].as_str()?).ok(),
        ("event", name) => json!({ name?: payload }),
        _ => {
            json!({ "error": { "type": text(":exception-type").or(text(":error-code")).map(snake_case) } })
        }
    };
    Some(event.to_string().into())
}

impl Framing for EventStream {
    fn push(&mut self, piece: &[u8], read: FrameReader) {
        if self.is_lost {
            return;
        }
        self.buffer.extend_from_slice(piece);
        let mut rest = &self.buffer[..];
        while let Some(length) = rest.first_chunk().map(|it| u32::from_be_bytes(*it) as usize)
            && let Some((frame, after)) = rest.split_at_checked(length)
        {
            let Some(event) = event_of(frame) else {
                self.is_lost = true;
                return read(br#"{"error": {"type": "damaged_frame"}}"#);
            };
            read(&event);
            rest = after;
        }
        self.buffer.drain(..self.buffer.len() - rest.len());
    }

    /// A frame that was cut short carries nothing.
    fn finish(&mut self, _: FrameReader) {}

    fn pending(&self) -> usize {
        self.buffer.len()
    }
}
