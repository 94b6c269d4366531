//! OpenAI's batches, which Azure, Groq and proxies imitate. The lines are in a file that was uploaded before, and the
//! results come in two further files.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

use http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::batch::{
    BatchFormat, BatchPhase, BatchStatus, CANCELLED, EXPIRED, LineResult, LineVisitor, NO_REPLY,
    NOT_RUN, OrderedLine, ResultPart, StandIn, wrapped,
};
use super::fields::{is_identifier, is_plain_id, word};
use super::{form, lenient};
use crate::base::{Time, json, label};
use crate::format::{BatchApi, BatchOrder, CallId, REPLAY_ID_PREFIX, ResultFiles};

const LINES_MAX: usize = 50_000;
const INPUT_FILE_BYTES_MAX: usize = 200 << 20;
const PURPOSE: &str = "batch";
/// How the ids of a stand-in's files start. Each ends with the batch's id.
const STAND_IN_FILES: [(&str, ResultPart); 2] = [
    ("file-attestor-output-", ResultPart::Answered),
    ("file-attestor-errors-", ResultPart::Failed),
];
const DAY_SECONDS: i64 = 24 * 60 * 60;

pub struct OpenAiBatches;

#[derive(Deserialize)]
struct InputLine<'a> {
    custom_id: Box<str>,
    #[serde(borrow)]
    url: Option<Cow<'a, str>>,
    #[serde(borrow)]
    body: &'a RawValue,
}

#[derive(Deserialize)]
struct ResultRow<'a> {
    custom_id: String,
    #[serde(borrow)]
    response: Option<RowResponse<'a>>,
    #[serde(default)]
    error: Value,
}

#[derive(Deserialize)]
struct RowResponse<'a> {
    status_code: u16,
    request_id: Option<String>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

impl BatchFormat for OpenAiBatches {
    fn collection(&self) -> &'static str {
        "/batches"
    }

    fn limits(&self) -> (usize, usize) {
        (LINES_MAX, INPUT_FILE_BYTES_MAX)
    }

    fn has_lines_in_order(&self) -> bool {
        false
    }

    fn read_order(&self, body: &[u8]) -> Result<BatchOrder, String> {
        let order: Value = json::decode(body).map_err(|reason| reason.to_string())?;
        let text = |name: &str| order[name].as_str().filter(|it| is_identifier(it));
        let file = order["input_file_id"].as_str().filter(|id| is_plain_id(id));
        Ok(BatchOrder {
            api: BatchApi::OpenAi,
            input_file_id: Some(file.ok_or("it has no input_file_id")?.into()),
            endpoint: label(text("endpoint").ok_or("it names no endpoint")?),
            completion_window: text("completion_window").map(word),
        })
    }

    fn each_line(
        &self,
        order: &BatchOrder,
        text: &mut dyn Read,
        visit: LineVisitor,
    ) -> Result<(), String> {
        let unversioned = |path: &str| path.trim_start_matches("/v1").to_owned();
        for (number, row) in (1..).zip(BufReader::new(text).split(b'\n')) {
            let row = row.map_err(|error| error.to_string())?;
            let whole = row.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&row).trim_ascii();
            if whole.is_empty() {
                continue;
            }
            let line: InputLine = serde_json::from_slice(whole).map_err(|error| {
                format!("line {number} is not valid: {}", json::content_free(&error))
            })?;
            // A server that went by the line's own address could sell something else than was priced.
            if line.url.is_some_and(|url| unversioned(&url) != unversioned(&order.endpoint)) {
                return Err(format!("the url of line {number} is not the batch's endpoint"));
            }
            if visit(OrderedLine {
                custom_id: line.custom_id,
                whole,
                body: line.body.get().as_bytes(),
            })
            .is_break()
            {
                break;
            }
        }
        Ok(())
    }

    fn joints(&self) -> [&'static str; 3] {
        ["", "\n", "\n"]
    }

    fn read_status(&self, reply: &Value) -> Option<BatchStatus> {
        let id = |name: &str| reply[name].as_str().filter(|id| is_plain_id(id)).map(String::from);
        let status = reply["status"].as_str()?.to_ascii_lowercase();
        let (phase, absence) = match &*status {
            "completed" => (BatchPhase::Ended, NOT_RUN),
            "failed" => {
                (BatchPhase::Ended, reply["errors"]["data"][0]["code"].as_str().unwrap_or(NOT_RUN))
            }
            "expired" => (BatchPhase::Ended, EXPIRED),
            "cancelled" | "canceled" => (BatchPhase::Ended, CANCELLED),
            "cancelling" | "canceling" => (BatchPhase::Cancelling, NOT_RUN),
            _ => (BatchPhase::Open, NOT_RUN),
        };
        let files = ResultFiles { output: id("output_file_id"), errors: id("error_file_id") };
        let result_paths =
            files.output.iter().chain(&files.errors).map(|id| content_path(id)).collect();
        let has_odd_file = ["output_file_id", "error_file_id"]
            .iter()
            .any(|it| reply[it].as_str().is_some_and(|text| !text.is_empty()) && id(it).is_none());
        // A batch that completed has a result for every line, so with no file the results are somewhere else.
        let lacks_files = status == "completed" && files.output.is_none() && files.errors.is_none();
        // One that failed never started.
        let counted =
            reply["request_counts"]["completed"].as_u64().or((status == "failed").then_some(0));
        let answered = counted.filter(|_| !has_odd_file && !lacks_files);
        Some(BatchStatus {
            id: id("id")?,
            phase,
            files,
            result_paths,
            answered,
            absence: word(absence),
        })
    }

    fn read_result(&self, row: &[u8]) -> Option<(String, LineResult)> {
        let row: ResultRow = serde_json::from_slice(row).ok()?;
        let result = match row.response {
            Some(RowResponse { status_code, request_id, body }) => LineResult::Reply {
                status: StatusCode::from_u16(status_code).ok()?,
                body: body.map_or("null", RawValue::get).into(),
                request_id,
            },
            None => LineResult::Unanswered(word(row.error["code"].as_str().unwrap_or(NOT_RUN))),
        };
        Some((row.custom_id, result))
    }

    fn stand_in_id(&self, unique: &str) -> String {
        format!("batch_attestor_{unique}")
    }

    fn describe(&self, batch: &StandIn, _: &str) -> Value {
        let counts = &batch.counts;
        let has_ended = counts.outstanding == 0;
        let status = match (has_ended, batch.is_cancelled) {
            (false, false) => "in_progress",
            (false, true) => "cancelling",
            (true, true) => "cancelled",
            (true, false) if counts.expired > 0 => "expired",
            (true, false) => "completed",
        };
        let [output, errors] = STAND_IN_FILES.map(|(start, _)| format!("{start}{}", batch.id));
        let created_at = seconds(batch.submitted_at);
        let mut view = json!({
            "id": batch.id,
            "object": "batch",
            "endpoint": batch.order.endpoint,
            "input_file_id": batch.order.input_file_id,
            "completion_window": batch.order.completion_window,
            "status": status,
            "errors": null,
            "output_file_id": (has_ended && counts.answered > 0).then_some(output),
            "error_file_id": (has_ended && counts.failed() > 0).then_some(errors),
            "created_at": created_at,
            "in_progress_at": created_at,
            "expires_at": created_at + DAY_SECONDS,
            "request_counts": { "total": counts.total(), "completed": counts.answered, "failed": counts.failed() },
            "metadata": null,
        });
        if has_ended {
            view[format!("{status}_at")] = seconds(Time::now()).into();
        }
        view
    }

    fn result_row(&self, custom_id: &str, call: CallId, result: &LineResult) -> Vec<u8> {
        let id = format!("{REPLAY_ID_PREFIX}{}-{}", call.segment, call.call);
        let start = format!(r#"{{"id": "batch_req_{id}", "custom_id": {}"#, Value::from(custom_id));
        match result {
            LineResult::Reply { status, body, .. } => {
                let status = status.as_u16();
                let before = format!(
                    r#"{start}, "response": {{"status_code": {status}, "request_id": "{id}", "body": "#
                );
                wrapped(&before, body, r#"}, "error": null}"#)
            }
            LineResult::Unanswered(code) => {
                let error = json!({ "code": code, "message": NO_REPLY });
                format!(r#"{start}, "response": null, "error": {error}}}"#).into()
            }
        }
    }
}

fn seconds(time: Time) -> i64 {
    time.microseconds() / 1_000_000
}

pub fn content_path(file_id: &str) -> String {
    format!("/files/{file_id}/content")
}

/// The batch, and the part of its results, if the file is a stand-in's.
pub fn stand_in_file(file_id: &str) -> Option<(&str, ResultPart)> {
    STAND_IN_FILES.iter().find_map(|(start, part)| Some((file_id.strip_prefix(start)?, *part)))
}

/// Where the file is in an upload's body, if it is the input of a batch.
pub fn uploaded_input(content_type: &str, body: &[u8]) -> Option<Range<usize>> {
    let field = |name| form::field(content_type, body, name);
    field("purpose")
        .filter(|it| body[it.clone()] == *PURPOSE.as_bytes())
        .and_then(|_| field("file"))
}

/// The content type of an upload of a batch's input, and what comes before and after the file in its body.
pub fn upload_form(boundary: &str) -> (String, [String; 2]) {
    let part = |name| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
    let before = format!(
        "{}\r\n\r\n{PURPOSE}\r\n{}; filename=\"new-lines.jsonl\"\r\nContent-Type: application/octet-stream\r\n\r\n",
        part("purpose"),
        part("file")
    );
    (
        format!("multipart/form-data; boundary={boundary}"),
        [before, format!("\r\n--{boundary}--\r\n")],
    )
}

/// The id in a reply that describes a file.
pub fn file_id_in(reply: &[u8]) -> Option<String> {
    lenient::parse(reply)["id"].as_str().filter(|id| is_plain_id(id)).map(String::from)
}

/// What the provider would say of a file that only attestor has.
pub fn describe_file(id: &str, purpose: &str, bytes: usize) -> Value {
    json!({
        "id": id,
        "object": "file",
        "bytes": bytes,
        "created_at": seconds(Time::now()),
        "filename": format!("{id}.jsonl"),
        "purpose": purpose,
        "status": "processed",
    })
}

/// The client's order, for another file.
pub fn order_for_file(order: &[u8], file_id: &str) -> Vec<u8> {
    let mut order = lenient::parse(order);
    if let Some(members) = order.as_object_mut() {
        members.insert("input_file_id".into(), file_id.into());
    }
    order.to_string().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::batch::format_of;

    #[test]
    fn a_count_of_answers_stands_only_if_the_results_can_be_held_against_it() {
        let none = json!({ "completed": 0 });
        let cases = [
            (
                json!({ "status": "completed", "output_file_id": "file-1", "request_counts": { "completed": 2 } }),
                Some(2),
            ),
            (json!({ "status": "expired", "request_counts": none }), Some(0)),
            (json!({ "status": "failed" }), Some(0)),
            (json!({ "status": "completed", "output_file_id": "file-1" }), None),
            (json!({ "status": "cancelled" }), None),
            (json!({ "status": "completed", "request_counts": none }), None),
            (
                json!({ "status": "expired", "output_file_id": "s3://out", "request_counts": none }),
                None,
            ),
        ];
        for (mut reply, answered) in cases {
            reply["id"] = "batch".into();
            let status = format_of(crate::format::BatchApi::OpenAi).read_status(&reply).unwrap();
            assert_eq!(status.answered, answered, "{reply}");
        }
    }
}
