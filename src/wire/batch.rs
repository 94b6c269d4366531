//! What attestor must know about a provider's format for batches, in the same terms for each.
//!
//! A batch's text can be 256 MB. It is read as a stream, and only one line is parsed at a time.

use std::io::Read;
use std::ops::ControlFlow;

use foldhash::HashSet;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::anthropic_batches::AnthropicBatches;
use super::encoding::DECODED_BYTES_MAX;
use super::openai_batches::OpenAiBatches;
use crate::base::{Label, Time};
use crate::format::{BatchApi, BatchOrder, CallId, ResultFiles};

/// The largest batch that either provider takes.
pub const BATCH_BYTES_MAX: usize = 256 << 20;
const CUSTOM_ID_BYTES_MAX: usize = 512;

/// Why a line never ran, in the words of OpenAI's format.
pub const EXPIRED: &str = "batch_expired";
pub const CANCELLED: &str = "batch_cancelled";
/// The provider's results do not mention the line, or its batch failed as a whole.
pub const NOT_RUN: &str = "batch_failed";
pub(super) const NO_REPLY: &str =
    "attestor: the provider gave this line no reply that could be kept";

pub trait BatchFormat: Sync {
    /// The path of its batches, under a base URL that ends in the version.
    fn collection(&self) -> &'static str;

    /// The most lines and bytes that its provider takes.
    fn limits(&self) -> (usize, usize);

    /// Whether the lines are in the request that creates a batch. Otherwise that names a file of them.
    fn has_lines_in_order(&self) -> bool;

    /// Reads a request to create a batch, unless it has the lines. `Err` says why it is none.
    fn read_order(&self, body: &[u8]) -> Result<BatchOrder, String>;

    /// Goes through the text that has the lines. `Err` says why it is not valid.
    fn each_line(
        &self,
        order: &BatchOrder,
        text: &mut dyn Read,
        visit: LineVisitor,
    ) -> Result<(), String>;

    /// What comes before the lines in such a text, between them, and after them.
    fn joints(&self) -> [&'static str; 3];

    /// Reads the provider's description of a batch.
    fn read_status(&self, reply: &Value) -> Option<BatchStatus>;

    /// Reads a row of a batch's results, and gives its `custom_id` too.
    fn read_result(&self, row: &[u8]) -> Option<(String, LineResult)>;

    /// An id for a batch that attestor stands in for.
    fn stand_in_id(&self, unique: &str) -> String;

    /// What the provider would say of such a batch. `url` is the batch's, as its client reaches it.
    fn describe(&self, batch: &StandIn, url: &str) -> Value;

    /// The row that the provider would give for a line of it. It has no line break.
    fn result_row(&self, custom_id: &str, call: CallId, result: &LineResult) -> Vec<u8>;
}

pub fn format_of(api: BatchApi) -> &'static dyn BatchFormat {
    match api {
        BatchApi::OpenAi => &OpenAiBatches,
        BatchApi::Anthropic => &AnthropicBatches,
    }
}

pub struct OrderedLine<'a> {
    pub custom_id: Box<str>,
    pub whole: &'a [u8],
    /// The request that it would have been as an ordinary call.
    pub body: &'a [u8],
}

/// It is given each line in turn, until it breaks off.
pub type LineVisitor<'a> = &'a mut dyn FnMut(OrderedLine) -> ControlFlow<()>;

#[derive(Clone, Copy, PartialEq)]
pub enum BatchPhase {
    Open,
    Cancelling,
    Ended,
}

pub struct BatchStatus {
    pub id: String,
    pub phase: BatchPhase,
    pub files: ResultFiles,
    /// Where its results are, under the base URL.
    pub result_paths: Vec<String>,
    /// How many of its lines the provider says that it answered. `None` if it does not say, or not so that they can
    /// all be fetched.
    pub answered: Option<u64>,
    /// Why a line that the results do not mention never ran.
    pub absence: Label,
}

pub enum LineResult {
    /// What the line would have got as an ordinary call.
    Reply { status: StatusCode, body: Vec<u8>, request_id: Option<String> },
    /// The provider says that no model answered it, with this word.
    Unanswered(Label),
}

/// A batch whose lines are in several of the provider's, or in the store.
pub struct StandIn {
    pub id: String,
    pub order: BatchOrder,
    pub submitted_at: Time,
    pub is_cancelled: bool,
    pub counts: LineCounts,
}

#[derive(Default)]
pub struct LineCounts {
    pub outstanding: usize,
    pub answered: usize,
    pub errored: usize,
    pub expired: usize,
    pub cancelled: usize,
}

impl LineCounts {
    pub fn failed(&self) -> usize {
        self.errored + self.expired + self.cancelled
    }

    pub fn total(&self) -> usize {
        self.outstanding + self.answered + self.failed()
    }
}

/// Which lines one download of results has.
#[derive(Clone, Copy, PartialEq)]
pub enum ResultPart {
    All,
    Answered,
    Failed,
}

/// A request that is about a batch, going by its method and its path.
pub struct BatchRequest {
    pub api: BatchApi,
    /// How much of the path is the base URL's.
    pub base_length: usize,
    pub action: BatchAction,
}

pub enum BatchAction {
    Create,
    /// Each has the batch's id.
    Poll(String),
    Cancel(String),
    Results(String),
    Delete(String),
    /// Each has a file's id. The file may hold a batch's results.
    FileContent(String),
    FileFacts(String),
    DeleteFile(String),
}

impl BatchRequest {
    pub fn of(method: &Method, path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        let collections = [
            (BatchApi::Anthropic, AnthropicBatches.collection()),
            (BatchApi::OpenAi, OpenAiBatches.collection()),
            (BatchApi::OpenAi, "/files"),
        ];
        collections.into_iter().find_map(|(api, collection)| {
            let (base, rest) = path.rsplit_once(collection)?;
            let parts: Vec<_> = rest.split('/').collect();
            let action = match (method.as_str(), collection == "/files", &parts[..]) {
                ("POST", false, [""]) => BatchAction::Create,
                ("GET", false, ["", id]) => BatchAction::Poll(id.to_string()),
                ("POST", false, ["", id, "cancel"]) => BatchAction::Cancel(id.to_string()),
                ("GET", false, ["", id, "results"]) => BatchAction::Results(id.to_string()),
                ("DELETE", false, ["", id]) => BatchAction::Delete(id.to_string()),
                ("GET", true, ["", id, "content"]) => BatchAction::FileContent(id.to_string()),
                ("GET", true, ["", id]) => BatchAction::FileFacts(id.to_string()),
                ("DELETE", true, ["", id]) => BatchAction::DeleteFile(id.to_string()),
                _ => return None,
            };
            Some(Self { api, base_length: base.len(), action })
        })
    }
}

/// As [`BatchFormat::each_line`], and also checks what the formats have in common.
pub fn each_checked_line(
    order: &BatchOrder,
    text: &mut dyn Read,
    visit: LineVisitor,
) -> Result<(), String> {
    let format = format_of(order.api);
    let (lines_max, _) = format.limits();
    let (mut seen, mut fault) = (HashSet::default(), None);
    format.each_line(order, text, &mut |line| {
        let number = seen.len() + 1;
        fault = if number > lines_max {
            Some(format!("it is above the limit of {lines_max} lines; split it"))
        } else if !(1..=CUSTOM_ID_BYTES_MAX).contains(&line.custom_id.len()) {
            Some(format!(
                "the custom_id of line {number} must have 1 to {CUSTOM_ID_BYTES_MAX} bytes"
            ))
        } else if line.body.len() > DECODED_BYTES_MAX {
            Some(format!("line {number} is above the limit of 64 MiB"))
        } else if !seen.insert(line.custom_id.clone()) {
            Some(format!("line {number} has the custom_id of an earlier line"))
        } else {
            return visit(line);
        };
        ControlFlow::Break(())
    })?;
    fault.or(seen.is_empty().then(|| "it has no lines".into())).map_or(Ok(()), Err)
}

/// Takes the place of an error of the provider's that was not kept. Both formats' clients can read it.
pub fn error_body(code: &str) -> Value {
    json!({ "type": "error", "error": { "type": code, "code": code, "message": NO_REPLY } })
}

pub fn too_large(bytes_max: usize) -> String {
    format!("it is above the limit of {} MB; split it", bytes_max >> 20)
}

pub(super) fn wrapped(before: &str, text: &[u8], after: &str) -> Vec<u8> {
    [before.as_bytes(), text, after.as_bytes()].concat()
}
