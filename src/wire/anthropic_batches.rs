//! Anthropic's batches. The lines are in the request that creates one, and all results come in one download.

use std::io::{BufReader, Read};
use std::ops::ControlFlow;

use http::StatusCode;
use serde::de::{DeserializeSeed, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::batch::{
    BATCH_BYTES_MAX, BatchFormat, BatchPhase, BatchStatus, CANCELLED, EXPIRED, LineResult,
    LineVisitor, NOT_RUN, OrderedLine, StandIn, error_body, wrapped,
};
use super::fields::{is_plain_id, word};
use super::lenient;
use crate::base::{Time, json, label};
use crate::format::{BatchApi, BatchOrder, CallId, ResultFiles};

const LINES_MAX: usize = 100_000;
const DAY_SECONDS: u32 = 24 * 60 * 60;
/// The one error that is about the line itself, and so is part of an eval's result.
const REJECTION: &str = "invalid_request_error";

pub struct AnthropicBatches;

/// Reads the request that creates a batch, or else its list of lines, and hands each line on as it comes.
struct OrderReader<'a> {
    visit: LineVisitor<'a>,
    /// Why the reading was broken off. `Ok` if the visitor wanted that.
    stop: Option<Result<(), String>>,
}

impl<'de> DeserializeSeed<'de> for &mut OrderReader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut OrderReader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of requests")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(name) = members.next_key::<String>()? {
            match &*name {
                "requests" => members.next_value_seed(&mut *self)?,
                _ => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        let mut number = 0;
        while let Some(row) = rows.next_element::<Box<RawValue>>()? {
            number += 1;
            let visited = read_line(number, &row).map(&mut *self.visit);
            if visited != Ok(ControlFlow::Continue(())) {
                self.stop = Some(visited.map(drop));
                return Err(A::Error::custom("broken off"));
            }
        }
        Ok(())
    }
}

fn read_line(number: usize, row: &RawValue) -> Result<OrderedLine<'_>, String> {
    let line: InputLine = serde_json::from_str(row.get())
        .map_err(|error| format!("line {number} is not valid: {}", json::content_free(&error)))?;
    // The provider would refuse it too, but may never be shown the line.
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if line.custom_id.len() > 64 || !line.custom_id.bytes().all(is_allowed) {
        return Err(format!(
            "the custom_id of line {number} is not 1 to 64 letters, digits, `_` or `-`"
        ));
    }
    Ok(OrderedLine {
        custom_id: line.custom_id,
        whole: row.get().as_bytes(),
        body: line.params.get().as_bytes(),
    })
}

#[derive(Deserialize)]
struct InputLine<'a> {
    custom_id: Box<str>,
    #[serde(borrow)]
    params: &'a RawValue,
}

#[derive(Deserialize)]
struct ResultRow<'a> {
    custom_id: String,
    #[serde(borrow)]
    result: RowResult<'a>,
}

#[derive(Deserialize)]
struct RowResult<'a> {
    r#type: String,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl BatchFormat for AnthropicBatches {
    fn collection(&self) -> &'static str {
        "/messages/batches"
    }

    fn limits(&self) -> (usize, usize) {
        (LINES_MAX, BATCH_BYTES_MAX)
    }

    fn has_lines_in_order(&self) -> bool {
        true
    }

    fn read_order(&self, _: &[u8]) -> Result<BatchOrder, String> {
        let endpoint = label("/v1/messages");
        Ok(BatchOrder {
            api: BatchApi::Anthropic,
            endpoint,
            input_file_id: None,
            completion_window: None,
        })
    }

    fn each_line(
        &self,
        _: &BatchOrder,
        text: &mut dyn Read,
        visit: LineVisitor,
    ) -> Result<(), String> {
        let mut reader = OrderReader { visit, stop: None };
        let mut source = serde_json::Deserializer::from_reader(BufReader::new(text));
        let read = source.deserialize_map(&mut reader).and_then(|()| source.end());
        reader.stop.unwrap_or(
            read.map_err(|error| format!("it is not valid: {}", json::content_free(&error))),
        )
    }

    fn joints(&self) -> [&'static str; 3] {
        [r#"{"requests":["#, ",", "]}"]
    }

    fn read_status(&self, reply: &Value) -> Option<BatchStatus> {
        let id = reply["id"].as_str().filter(|id| is_plain_id(id))?;
        Some(BatchStatus {
            id: id.into(),
            phase: match reply["processing_status"].as_str()? {
                "ended" => BatchPhase::Ended,
                "canceling" => BatchPhase::Cancelling,
                _ => BatchPhase::Open,
            },
            files: ResultFiles::default(),
            // Its `results_url` may name another host, which must not be sent the client's key.
            result_paths: vec![format!("{}/{id}/results", self.collection())],
            answered: reply["request_counts"]["succeeded"].as_u64(),
            absence: label(NOT_RUN),
        })
    }

    fn read_result(&self, row: &[u8]) -> Option<(String, LineResult)> {
        let ResultRow { custom_id, result } = serde_json::from_slice(row).ok()?;
        let reply = |status, body: &RawValue| LineResult::Reply {
            status,
            body: body.get().into(),
            request_id: None,
        };
        let result = match &*result.r#type {
            "succeeded" => reply(StatusCode::OK, result.message?),
            "expired" => LineResult::Unanswered(label(EXPIRED)),
            "canceled" => LineResult::Unanswered(label(CANCELLED)),
            // Only a line that succeeded is billed, whatever the error.
            "errored" => {
                match lenient::parse(result.error?.get().as_bytes())["error"]["type"].as_str() {
                    Some(REJECTION) => reply(StatusCode::BAD_REQUEST, result.error?),
                    kind => LineResult::Unanswered(word(kind.unwrap_or_default())),
                }
            }
            _ => return None,
        };
        Some((custom_id, result))
    }

    fn stand_in_id(&self, unique: &str) -> String {
        format!("msgbatch_attestor_{unique}")
    }

    fn describe(&self, batch: &StandIn, url: &str) -> Value {
        let counts = &batch.counts;
        let has_ended = counts.outstanding == 0;
        let once_ended = |lines: usize| if has_ended { lines } else { 0 };
        json!({
            "id": batch.id,
            "type": "message_batch",
            "processing_status": match (has_ended, batch.is_cancelled) {
                (true, _) => "ended",
                (false, true) => "canceling",
                (false, false) => "in_progress",
            },
            "request_counts": {
                "processing": counts.total() - once_ended(counts.total()),
                "succeeded": once_ended(counts.answered),
                "errored": once_ended(counts.errored),
                "canceled": once_ended(counts.cancelled),
                "expired": once_ended(counts.expired),
            },
            "created_at": batch.submitted_at,
            "expires_at": batch.submitted_at.plus_seconds(DAY_SECONDS),
            "ended_at": has_ended.then(Time::now),
            "cancel_initiated_at": batch.is_cancelled.then(Time::now),
            "archived_at": null,
            "results_url": has_ended.then(|| format!("{url}/results")),
        })
    }

    fn result_row(&self, custom_id: &str, _: CallId, result: &LineResult) -> Vec<u8> {
        let start = format!(r#"{{"custom_id": {}, "result": "#, Value::from(custom_id));
        let result = match result {
            LineResult::Reply { status, body, .. } => {
                let (kind, member) = if status.is_success() {
                    ("succeeded", "message")
                } else {
                    ("errored", "error")
                };
                return wrapped(&format!(r#"{start}{{"type": "{kind}", "{member}": "#), body, "}}");
            }
            LineResult::Unanswered(code) if **code == EXPIRED => json!({ "type": "expired" }),
            LineResult::Unanswered(code) if **code == CANCELLED => json!({ "type": "canceled" }),
            LineResult::Unanswered(code) => {
                let kind = if code.ends_with("_error") { code } else { "api_error" };
                json!({ "type": "errored", "error": error_body(kind) })
            }
        };
        format!("{start}{result}}}").into()
    }
}
