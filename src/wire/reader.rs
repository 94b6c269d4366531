//! Reads a copy of a reply: its framing cuts it up, and its protocol reads each frame. What all protocols
//! do alike, such as reporting an error, is read here. It gives no bytes back, so whatever it makes of a
//! reply cannot change what the client gets.

use http::{HeaderMap, StatusCode, header};
use serde_json::Value;

use super::encoding::{DECODED_BYTES_MAX, Decoder};
use super::framing::{Framing, Sse, Whole};
use super::lenient;
use super::protocol::Protocol;
use super::reading::Reading;
use super::request::RequestFacts;

/// What providers call being overloaded, in an event.
const OVERLOADS: [&str; 3] =
    ["overloaded_error", "server_is_overloaded", "service_unavailable_error"];

/// Above this size, it is worth a pass over a reply to parse less of it.
const LARGE_BYTES: usize = 256 << 10;

pub struct ReplyReader {
    decoder: Option<Decoder>,
    framing: Box<dyn Framing>,
    meaning: Meaning,
    /// Why the rest of the reply cannot be read.
    pub unreadable: Option<String>,
}

struct Meaning {
    protocol: &'static dyn Protocol,
    reading: Reading,
    /// The events so far, without those that only keep the connection alive.
    events: usize,
}

impl ReplyReader {
    pub fn new(
        request: &RequestFacts,
        status: StatusCode,
        headers: &HeaderMap,
        keeps_text: bool,
    ) -> Self {
        let kind =
            headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        let stream = match kind {
            _ if !status.is_success() => None,
            Some(kind) => request.protocol.stream_framing(&kind),
            None => request.stream.then(|| Box::<Sse>::default() as _),
        };
        let demand = &request.demand;
        let mut reading = Reading::new(
            keeps_text,
            demand.choices.unwrap_or(1).saturating_mul(demand.prompts).max(1),
        );
        reading.is_stream = stream.is_some();
        if status.is_success() {
            request.protocol.read_headers(headers, &mut reading);
        }
        let decoder = Decoder::of(headers);
        Self {
            unreadable: decoder.as_ref().err().map(ToString::to_string),
            decoder: decoder.ok().flatten(),
            framing: stream.unwrap_or_else(|| Box::<Whole>::default()),
            meaning: Meaning { protocol: request.protocol, reading, events: 0 },
        }
    }

    pub fn push(&mut self, piece: &[u8]) {
        if self.unreadable.is_some() {
            return;
        }
        match self.decoder.as_mut().map(|decoder| decoder.push(piece)).transpose() {
            Ok(decoded) => self
                .framing
                .push(decoded.as_deref().unwrap_or(piece), &mut |data| self.meaning.read(data)),
            Err(cause) => self.unreadable = Some(cause.to_string()),
        }
        if self.framing.pending() > DECODED_BYTES_MAX {
            self.unreadable = Some("it is above the limit of 64 MiB".into());
            self.framing = Box::<Whole>::default();
        }
    }

    pub fn reading(&self) -> &Reading {
        &self.meaning.reading
    }

    pub fn is_stream(&self) -> bool {
        self.meaning.reading.is_stream
    }

    /// Whether anything has come that a client could use.
    pub fn has_content(&self) -> bool {
        self.meaning.events > 0 || self.framing.pending() > 0 || self.unreadable.is_some()
    }

    /// Nothing more will come, however the reply ended.
    pub fn finish(mut self) -> Reading {
        if self.unreadable.is_none() {
            self.framing.finish(&mut |data| self.meaning.read(data));
        }
        self.meaning.reading
    }
}

impl Meaning {
    fn read(&mut self, data: &[u8]) {
        let lighter = (data.len() > LARGE_BYTES).then(|| lenient::without_number_lists(data));
        match lenient::parse(lighter.as_deref().unwrap_or(data)) {
            // A stream may come as one list of its events.
            Value::Array(events) if !self.reading.is_stream && !events.is_empty() => {
                events.iter().for_each(|event| self.read_value(event, true))
            }
            // Some servers end the other protocols with Chat's marker as well.
            _ if self.reading.is_stream && data == b"[DONE]" => self.reading.terminated = true,
            value => self.read_value(&value, self.reading.is_stream),
        }
    }

    fn read_value(&mut self, value: &Value, is_event: bool) {
        let reading = &mut self.reading;
        if reading.terminated || value["type"] == "ping" {
            return;
        }
        self.events += 1;
        let is_error = value["type"] == "error" || value["object"] == "error";
        if is_error || value["error"].is_object() || value["error"].is_string() {
            return self.read_error(value);
        }
        match (is_event, value.is_object()) {
            (true, true) => self.protocol.read_event(value, reading),
            (true, false) => (),
            (false, true) => {
                self.protocol.read_whole(value, reading);
                reading.terminated = true;
            }
            (false, false) => reading.fail("the reply is not a JSON object", &Value::Null),
        }
    }

    fn read_error(&mut self, reply: &Value) {
        let (usage, reading) = (self.protocol.usage(reply), &mut self.reading);
        let error = if reply["error"].is_object() { &reply["error"] } else { reply };
        let says_overloaded = |key: &str| OVERLOADS.iter().any(|word| error[key] == *word);
        reading.is_error = true;
        reading.was_overloaded = reading.is_stream
            && self.events == 1
            && ["type", "code"].into_iter().any(says_overloaded);
        reading.failed_with_usage |= usage.tokens().is_some();
        reading.report_usage(usage);
        reading.identify(reply, "created");
        reading.fail("the provider reported an error", error);
    }
}
