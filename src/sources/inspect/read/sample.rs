//! A sample and its model events, reduced to what accounting needs. Prompts and answers are skipped.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::records::{Decoded, Loose, SampleId, UsageTotals, lenient};
use crate::base::{Digest, Money, Time, label};
use crate::format::Tokens;
use crate::sources::inspect::evidence::{
    HttpResponse, ModelEvent, ModelReply, ModelUsage, Progress, Sample,
};

/// No SDK retries this often, and each retry becomes a call in the reports.
const RETRIES_MAX: u32 = 1000;

/// A log's sample, or a buffer's summary of one.
#[derive(Deserialize)]
struct SampleFile<'a> {
    id: SampleId,
    epoch: u32,
    uuid: Option<String>,
    started_at: Option<Time>,
    completed_at: Option<Time>,
    #[serde(default, borrow)]
    total_time: Loose<'a>,
    error: Option<IgnoredAny>,
    #[serde(default, borrow)]
    limit: Loose<'a>,
    #[serde(default)]
    model_usage: UsageTotals,
    #[serde(default, borrow)]
    events: Vec<Event<'a>>,
    /// Where versions of 2024 keep the events.
    #[serde(borrow)]
    transcript: Option<EventList<'a>>,
    #[serde(borrow)]
    error_retries: Option<Vec<EventList<'a>>>,
    retries: Option<usize>,
}

#[derive(Deserialize)]
struct LimitHit {
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct EventList<'a> {
    #[serde(borrow)]
    events: Option<Vec<Event<'a>>>,
}

/// A log holds only samples that ended, and older logs give them no times.
pub fn decode(bytes: &mut [u8], in_log: bool) -> Decoded<Sample> {
    let sha256 = Digest::of(&*bytes);
    lenient(bytes, |bytes| {
        let file: SampleFile = serde_json::from_slice(bytes)?;
        let progress = match (file.error, file.completed_at) {
            (_, None) if !in_log => Progress::Running,
            (Some(_), None) if file.started_at.is_some() => Progress::Abandoned,
            (Some(_), _) => Progress::Failed,
            (None, _) => Progress::Finished,
        };
        let retries = file.error_retries.unwrap_or_default();
        let (mut calls, mut retried_calls) = (Vec::new(), Vec::new());
        add_calls(&file.events, &mut calls)?;
        add_calls(&file.transcript.and_then(|it| it.events).unwrap_or_default(), &mut calls)?;
        for events in retries.iter().filter_map(|retry| retry.events.as_ref()) {
            add_calls(events, &mut retried_calls)?;
        }
        Ok(Sample {
            key: file.id.key(file.epoch),
            uuid: file.uuid,
            started_at: file.started_at,
            completed_at: file.completed_at,
            progress,
            has_timed_out: file
                .limit
                .get::<LimitHit>()
                .is_some_and(|it| ["time", "working"].contains(&&*it.kind)),
            seconds: file.total_time.get(),
            tokens: file.model_usage.tokens(),
            sha256,
            calls,
            retries: file.retries.unwrap_or(retries.len()),
            retried_calls,
        })
    })
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    event: Loose<'a>,
    uuid: Loose<'a>,
    timestamp: Loose<'a>,
    model: Loose<'a>,
    pending: Loose<'a>,
    cache: Loose<'a>,
    error: Loose<'a>,
    output: Loose<'a>,
    request_ids: Loose<'a>,
    retries: Loose<'a>,
    config: Loose<'a>,
    /// Older logs nest the events of a tool or a subtask.
    events: Option<Vec<Event<'a>>>,
}

#[derive(Deserialize)]
struct Output<'a> {
    #[serde(borrow)]
    usage: Option<UsageFile<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct UsageFile<'a> {
    input_tokens: u64,
    output_tokens: u64,
    total_tokens: u64,
    input_tokens_cache_read: Option<u64>,
    input_tokens_cache_write: Option<u64>,
    reasoning_tokens: Option<u64>,
    total_cost: Loose<'a>,
}

#[derive(Deserialize)]
struct RequestId {
    id: String,
    header: Option<String>,
    status: Option<u16>,
}

#[derive(Default, Deserialize)]
struct GenerateConfig {
    max_tokens: Option<u64>,
    num_choices: Option<u64>,
}

fn add_calls(events: &[Event], calls: &mut Vec<ModelEvent>) -> Decoded<()> {
    for event in events {
        calls.extend(event.call(calls.len())?);
        add_calls(event.events.as_deref().unwrap_or_default(), calls)?;
    }
    Ok(())
}

/// One row of a buffer's events, if it is a call.
pub fn call(bytes: &mut [u8]) -> Decoded<Option<ModelEvent>> {
    lenient(bytes, |bytes| serde_json::from_slice::<Event>(bytes)?.call(0))
}

impl Event<'_> {
    fn call(&self, position: usize) -> Decoded<Option<ModelEvent>> {
        if !self.event.is(r#""model""#) || self.cache.is(r#""read""#) {
            return Ok(None);
        }
        let output = self.output.0.map(|raw| serde_json::from_str::<Output>(raw.get()));
        let reply = match output.transpose()?.and_then(|output| output.usage) {
            // A pending event's output is a placeholder, or the part of a stream that has come.
            _ if self.pending.is("true") => ModelReply::Pending,
            Some(usage) => ModelReply::Used(usage.into()),
            None if self.error.0.is_some() => ModelReply::Error,
            None => ModelReply::Unmetered,
        };
        let config: GenerateConfig = self.config.get().unwrap_or_default();
        let retries = self.retries.get().unwrap_or(0);
        if retries > RETRIES_MAX {
            return Err(serde::de::Error::custom(format!("a call has over {RETRIES_MAX} retries")));
        }
        // Older events have no uuid.
        let unnamed = || format!("{}#{position}", self.timestamp.0.map_or("", RawValue::get));
        Ok(Some(ModelEvent {
            id: self.uuid.get().unwrap_or_else(unnamed),
            at: self.timestamp.get(),
            model: label(&self.model.get::<String>().unwrap_or_default()),
            reply,
            retries,
            responses: self.responses(),
            max_tokens: config.max_tokens,
            choices: config.num_choices.unwrap_or(1),
        }))
    }

    /// One response can have an id under each of several headers.
    fn responses(&self) -> Vec<HttpResponse> {
        let (mut responses, mut headers) = (Vec::<HttpResponse>::new(), BTreeSet::new());
        for RequestId { id, header, status } in self.request_ids.get::<Vec<_>>().unwrap_or_default()
        {
            let same_status = responses.last().is_some_and(|last| last.status == status);
            if !same_status || headers.contains(&header) {
                headers.clear();
                responses.push(HttpResponse { request_id: Some(id), status });
            }
            headers.insert(header);
        }
        if responses.is_empty()
            && let Some(status) = self.error.get::<String>().as_deref().and_then(status_in)
        {
            responses.push(HttpResponse { request_id: None, status: Some(status) });
        }
        responses
    }
}

/// The status at the start of an error of OpenAI's or Anthropic's SDK, bare or in its Python `repr`.
/// Further on it could be text that the error quotes.
fn status_in(error: &str) -> Option<u16> {
    let (before, rest) = error.split_once("Error code: ")?;
    let class = before.trim_end_matches(['(', '"', '\'']);
    let is_start = class.chars().all(|letter| letter.is_ascii_alphabetic());
    rest.split_once(' ')?.0.parse().ok().filter(|_| is_start)
}

impl From<UsageFile<'_>> for ModelUsage {
    fn from(file: UsageFile) -> Self {
        let read = file.input_tokens_cache_read.unwrap_or(0);
        let written = file.input_tokens_cache_write.unwrap_or(0);
        let cached = read.saturating_add(written);
        let with_cached = file.input_tokens.saturating_add(cached);
        // Older versions count cached tokens in `input_tokens` too. Their total then has no room
        // for them a second time.
        let no_room =
            (1..with_cached.saturating_add(file.output_tokens)).contains(&file.total_tokens);
        let input =
            if no_room && cached <= file.input_tokens { file.input_tokens } else { with_cached };
        // The digits are taken as Inspect wrote them, and never pass through a float.
        let cost = file.total_cost.0.and_then(|raw| raw.get().parse::<Money>().ok());
        Self {
            tokens: Tokens {
                input_tokens: input,
                cached_input_tokens: read,
                cache_write_input_tokens: written,
                // Some providers leave reasoning out of the output, and have it only in the total.
                output_tokens: file.output_tokens.max(file.total_tokens.saturating_sub(input)),
                reasoning_tokens: file.reasoning_tokens,
                ..Tokens::default()
            },
            total: file.total_tokens,
            cost: cost.filter(|cost| !cost.is_negative()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(members: &str) -> Sample {
        let mut bytes = format!(r#"{{"id": "a", "epoch": 2, {members}}}"#).into_bytes();
        decode(&mut bytes, true).unwrap()
    }

    fn cost(text: &str) -> Option<String> {
        let usage = format!(r#"{{"usage": {{"total_cost": {text}}}}}"#);
        let sample = decoded(&format!(r#""events": [{{"event": "model", "output": {usage}}}]"#));
        sample.calls[0].usage().unwrap().cost.as_ref().map(Money::to_string)
    }

    #[test]
    fn a_cost_keeps_its_digits_and_nonsense_is_no_cost() {
        assert_eq!(cost("0.30000000000000004").unwrap(), "0.30000000000000004");
        assert_eq!(cost("1.5e-05").unwrap(), "0.000015");
        for text in ["NaN", "-Infinity", "-1", "null", r#""1""#] {
            assert_eq!(cost(text), None, "{text}");
        }
    }

    #[test]
    fn non_finite_numbers_pass_and_text_is_left_alone() {
        let sample = decoded(r#""uuid": "\" NaN", "scores": [NaN, Infinity], "input": "\ud800""#);
        assert_eq!(sample.uuid.unwrap(), "\" NaN");
    }

    #[test]
    fn only_model_events_that_miss_the_cache_are_calls() {
        let sample = decoded(
            r#""events": [
                {"event": "model", "cache": "read", "output": {"usage": {}}},
                {"event": "model", "pending": true, "output": {"usage": {}}},
                {"event": "tool", "output": 3, "error": {}, "events": [
                    {"event": "model", "error": "refused"}]},
                {"event": "model", "cache": "write", "error": "late", "output": {"usage":
                    {"input_tokens": 1, "input_tokens_cache_read": 2}}}]"#,
        );
        let replies: Vec<_> = sample.calls.iter().map(|call| &call.reply).collect();
        assert!(matches!(
            replies[..],
            [
                ModelReply::Pending,
                ModelReply::Error,
                ModelReply::Used(ModelUsage { tokens: Tokens { input_tokens: 3, .. }, .. })
            ]
        ));
    }

    #[test]
    fn cached_and_reasoning_tokens_count_once_in_every_version() {
        for (input, output, total, counted) in [
            (600, 100, 1100, (1000, 100)),
            (1000, 100, 1100, (1000, 100)),
            (300, 100, 400, (700, 100)),
            (600, 100, 1150, (1000, 150)),
        ] {
            let usage = serde_json::json!({"input_tokens": input, "output_tokens": output,
                "total_tokens": total, "input_tokens_cache_read": 400});
            let sample = decoded(&format!(
                r#""events": [{{"event": "model", "output": {{"usage": {usage}}}}}]"#
            ));
            let tokens = &sample.calls[0].usage().unwrap().tokens;
            assert_eq!((tokens.input_tokens, tokens.output_tokens), counted, "{usage}");
        }
    }

    #[test]
    fn each_response_is_one_whatever_its_headers() {
        let statuses = |members: &str| {
            let sample = decoded(&format!(r#""events": [{{"event": "model", {members}}}]"#));
            sample.calls[0].responses.iter().filter_map(|it| it.status).collect::<Vec<_>>()
        };
        let ids = [("a", 429), ("b", 429), ("a", 429), ("b", 429), ("b", 504)].map(
            |(header, status)| serde_json::json!({"id": "x", "header": header, "status": status}),
        );
        assert_eq!(
            statuses(&format!(r#""request_ids": {}"#, serde_json::json!(ids))),
            [429, 429, 504]
        );
        assert_eq!(statuses(r#""error": "AuthenticationError('Error code: 401 - no')""#), [401]);
        assert!(
            statuses(r#""error": "Timeout('the prompt says Error code: 401 - no')""#).is_empty()
        );
    }

    #[test]
    fn deep_nesting_is_skipped_or_refused_without_recursion() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert!(decoded(&format!(r#""store": {deep}"#)).calls.is_empty());
        assert!(call(&mut r#"{"events": ["#.repeat(100_000).into_bytes()).is_err());
    }
}
