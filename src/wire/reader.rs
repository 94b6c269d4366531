//! Reads a reply: its framing cuts it up, and its protocol reads each frame. What all protocols do
//! alike, such as reporting an error, is read here.

use serde_json::Value;

use super::fields::is_usage_chunk;
use super::framing::{Frame, Framing, Sse, Whole};
use super::protocol::Protocol;
use super::reading::Reading;

/// What to do with a streamed event.
#[derive(Debug, PartialEq)]
pub enum Flow {
    Pass,
    /// It shows that the reply is over, so it waits until the settlement is on disk.
    Hold,
    /// Chat's usage chunk, which a worker gets only if it asked for it.
    Usage,
}

pub struct ReplyReader {
    protocol: &'static dyn Protocol,
    framing: Box<dyn Framing>,
    is_stream: bool,
}

impl ReplyReader {
    pub fn new(protocol: &'static dyn Protocol, is_stream: bool) -> Self {
        let framing: Box<dyn Framing> =
            if is_stream { Box::<Sse>::default() } else { Box::<Whole>::default() };
        Self { protocol, framing, is_stream }
    }

    /// Reads the frames that this chunk completes, and returns the bytes of each.
    pub fn push(&mut self, chunk: &[u8], reading: &mut Reading) -> Vec<(Vec<u8>, Flow)> {
        self.framing.push(chunk).into_iter().map(|frame| self.read(frame, reading)).collect()
    }

    /// The reply has ended, and was not cut.
    pub fn finish(&mut self, reading: &mut Reading) -> Option<(Vec<u8>, Flow)> {
        self.framing.finish().map(|frame| self.read(frame, reading))
    }

    pub fn pending(&self) -> usize {
        self.framing.pending()
    }

    fn read(&self, frame: Frame, reading: &mut Reading) -> (Vec<u8>, Flow) {
        let flow = match frame.data {
            Some(data) if self.is_stream => self.read_event(&data, reading),
            Some(data) => self.read_whole(&data, reading),
            None => Flow::Pass,
        };
        (frame.bytes, flow)
    }

    fn read_whole(&self, body: &[u8], reading: &mut Reading) -> Flow {
        match serde_json::from_slice::<Value>(body) {
            Ok(reply) if reply["error"].is_object() => {
                self.read_error("the reply is an error", &reply, reading)
            }
            Ok(reply) if reply.is_object() => {
                self.protocol.read_whole(&reply, reading);
                reading.terminated = true;
            }
            _ => reading.fail("the reply is not a JSON object", &Value::Null),
        }
        Flow::Hold
    }

    fn read_event(&self, data: &[u8], reading: &mut Reading) -> Flow {
        let event = serde_json::from_slice::<Value>(data).unwrap_or_default();
        let (done, streams_chunks) = (data == b"[DONE]", self.protocol.streams_chunks());
        // Some servers end the other protocols with Chat's marker as well.
        if event["type"] == "ping" || (done && !streams_chunks) {
            return if reading.has_ended() { Flow::Hold } else { Flow::Pass };
        }
        if reading.terminated {
            reading.fail("an event followed the terminal event", &Value::Null);
        } else if done {
            reading.terminated = true;
        } else if !event.is_object() {
            reading.fail("an event is not a JSON object", &Value::Null);
        } else if event["type"] == "error" || !event["error"].is_null() {
            self.read_error("the stream reported an error", &event, reading);
        } else {
            self.protocol.read_event(&event, reading);
        }
        match reading.has_ended() {
            _ if streams_chunks && is_usage_chunk(&event) => Flow::Usage,
            true => Flow::Hold,
            false => Flow::Pass,
        }
    }

    fn read_error(&self, how: &'static str, reply: &Value, reading: &mut Reading) {
        let usage = self.protocol.usage(reply);
        reading.failed_with_usage = !reading.has_failed() && usage.tokens().is_some();
        reading.report_usage(usage);
        reading.identify(reply, "created");
        reading.fail(how, if reply["error"].is_object() { &reply["error"] } else { reply });
    }
}
