//! Inspect's JSON, reduced to what accounting needs. Prompts and answers are skipped unread.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

use crate::base::{Digest, Money, Time, label};
use crate::format::SlotKey;
use crate::sources::inspect::evidence::{
    ModelEvent, ModelReply, ModelUsage, Progress, Sample, Spec,
};
use crate::sources::inspect::names;

type Decoded<T> = serde_json::Result<T>;

/// Inspect writes `NaN` and `Infinity`, which are not JSON. They are rare, so they are looked for
/// only when decoding fails.
pub fn lenient<T>(bytes: &mut [u8], mut decode: impl FnMut(&[u8]) -> Decoded<T>) -> Decoded<T> {
    decode(bytes).or_else(|error| if blank_non_finite(bytes) { decode(bytes) } else { Err(error) })
}

/// Overwrites each `NaN` and `Infinity` with `[]`, which fits in its place and is never taken for a number.
fn blank_non_finite(bytes: &mut [u8]) -> bool {
    let (mut at, mut quoted, mut found) = (0, false, false);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'\\' if quoted => at += 1,
            b'"' => quoted = !quoted,
            b'N' | b'I' | b'-' if !quoted => {
                let words = ["NaN", "Infinity", "-Infinity"].map(str::as_bytes);
                if let Some(word) = words.iter().find(|word| bytes[at..].starts_with(word)) {
                    bytes[at..at + word.len()].fill(b' ');
                    bytes[at..at + 2].copy_from_slice(b"[]");
                    found = true;
                }
            }
            _ => (),
        }
        at += 1;
    }
    found
}

/// A member that other kinds of record, or other versions of Inspect, give another type.
/// Like any `Option`, it may also be absent.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub struct Loose<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl Loose<'_> {
    pub fn get<T: DeserializeOwned>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }

    fn is(self, json: &str) -> bool {
        self.0.is_some_and(|raw| raw.get() == json)
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a sample id is not a whole number or text")]
pub enum SampleId {
    Number(i64),
    Large(u64),
    Text(String),
}

impl SampleId {
    fn text(self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Large(number) => number.to_string(),
            Self::Text(text) => text,
        }
    }

    pub fn key(self, epoch: u32) -> SlotKey {
        SlotKey::new([self.text(), epoch.to_string()])
    }
}

/// `_journal/start.json` or `header.json`.
pub struct LogHeader {
    pub spec: Spec,
    pub ended: bool,
    pub recovered: bool,
    pub tokens: u64,
}

#[derive(Deserialize)]
struct HeaderFile {
    eval: SpecFile,
    status: Option<String>,
    stats: Option<Stats>,
    error: Option<ErrorFile>,
}

#[derive(Deserialize)]
struct SpecFile {
    task: String,
    task_id: String,
    task_file: Option<String>,
    model: String,
    created: String,
    dataset: Dataset,
    config: Config,
}

#[derive(Deserialize)]
struct Dataset {
    sample_ids: Option<Vec<SampleId>>,
}

#[derive(Deserialize)]
struct Config {
    epochs: Option<u32>,
    log_samples: Option<bool>,
}

#[derive(Deserialize)]
struct Stats {
    #[serde(default)]
    model_usage: Totals,
}

#[derive(Deserialize)]
struct ErrorFile {
    message: String,
}

#[derive(Default, Deserialize)]
struct Totals(BTreeMap<String, Total>);

#[derive(Deserialize)]
struct Total {
    #[serde(default)]
    total_tokens: u64,
}

impl Totals {
    fn tokens(&self) -> u64 {
        self.0.values().fold(0, |sum, total| sum.saturating_add(total.total_tokens))
    }
}

pub fn header(bytes: &[u8]) -> Decoded<LogHeader> {
    let HeaderFile { eval, status, stats, error } = serde_json::from_slice(bytes)?;
    if eval.task_id.is_empty() {
        return Err(serde::de::Error::missing_field("task_id"));
    }
    let spec = Spec {
        created: serde_json::from_value(eval.created.as_str().into())?,
        stamp: names::stamp(&eval.created),
        task: eval.task,
        task_id: eval.task_id,
        task_file: eval.task_file,
        model: eval.model,
        sample_ids: eval.dataset.sample_ids.into_iter().flatten().map(SampleId::text).collect(),
        epochs: eval.config.epochs.unwrap_or(1),
        logs_samples: eval.config.log_samples.unwrap_or(true),
    };
    Ok(LogHeader {
        spec,
        ended: status.is_some_and(|status| status != "started"),
        recovered: error.is_some_and(|it| it.message.starts_with("Eval recovered from crash")),
        tokens: stats.map_or(0, |stats| stats.model_usage.tokens()),
    })
}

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
    #[serde(default)]
    model_usage: Totals,
    #[serde(default, borrow)]
    events: Vec<Event<'a>>,
    #[serde(borrow)]
    error_retries: Option<Vec<Retry<'a>>>,
    retries: Option<usize>,
}

#[derive(Deserialize)]
struct Retry<'a> {
    #[serde(borrow)]
    events: Option<Vec<Event<'a>>>,
}

/// A log holds only samples that ended, and older logs give them no times.
pub fn sample(bytes: &mut [u8], in_log: bool) -> Decoded<Sample> {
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
        for events in retries.iter().filter_map(|retry| retry.events.as_ref()) {
            add_calls(events, &mut retried_calls)?;
        }
        Ok(Sample {
            key: file.id.key(file.epoch),
            uuid: file.uuid,
            started_at: file.started_at,
            completed_at: file.completed_at,
            progress,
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
    total_cost: Loose<'a>,
}

#[derive(Deserialize)]
struct RequestId {
    id: String,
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
        let request_ids = self.request_ids.get::<Vec<RequestId>>();
        // Older events have no uuid.
        let unnamed = || format!("{}#{position}", self.timestamp.0.map_or("", RawValue::get));
        Ok(Some(ModelEvent {
            id: self.uuid.get().unwrap_or_else(unnamed),
            at: self.timestamp.get(),
            model: label(&self.model.get::<String>().unwrap_or_default()),
            request_id: request_ids.and_then(|mut ids| ids.pop()).map(|request| request.id),
            reply,
        }))
    }
}

impl From<UsageFile<'_>> for ModelUsage {
    fn from(file: UsageFile) -> Self {
        let cached = [file.input_tokens_cache_read, file.input_tokens_cache_write];
        // The digits are taken as Inspect wrote them, and never pass through a float.
        let cost = file.total_cost.0.and_then(|raw| raw.get().parse::<Money>().ok());
        Self {
            input: cached.into_iter().flatten().fold(file.input_tokens, u64::saturating_add),
            output: file.output_tokens,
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
        sample(&mut bytes, true).unwrap()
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
            [ModelReply::Pending, ModelReply::Error, ModelReply::Used(ModelUsage { input: 3, .. })]
        ));
    }

    #[test]
    fn deep_nesting_is_skipped_or_refused_without_recursion() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert!(decoded(&format!(r#""store": {deep}"#)).calls.is_empty());
        assert!(call(&mut r#"{"events": ["#.repeat(100_000).into_bytes()).is_err());
    }
}
