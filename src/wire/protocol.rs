//! What attestor must know about a protocol.

use http::HeaderMap;
use serde_json::Value;

use super::demand::Demand;
use super::framing::{Framing, Sse};
use super::reading::Reading;
use super::usage::ReportedUsage;
use crate::pricing::Market;
use crate::rules::is_free_status;

pub enum Endpoint {
    Free,
    /// With the model, if the path names one.
    Paid(Option<String>),
}

/// A reply whose status is no success.
pub struct HttpFailure {
    pub status: u16,
    pub is_azure: bool,
    /// Its body is an error in JSON, as a provider writes one. A proxy on the way writes text or a page.
    pub is_providers_own: bool,
}

impl HttpFailure {
    pub fn is_usually_unbilled(&self, is_anthropic: bool) -> bool {
        is_free_status(self.status, self.is_azure, is_anthropic)
            || (self.status == 503 && self.is_providers_own)
    }
}

pub trait Protocol: Sync {
    /// Whose protocol it is, as a ledger records it.
    fn provider(&self) -> &'static str;

    /// What a `POST` to this path is, if it is one of this protocol's.
    fn endpoint(&self, path: &str) -> Option<Endpoint>;

    /// What a request asks for, from which the most that it can cost follows.
    fn demand(&self, body: &Value) -> Demand;

    /// Adds what a request asks for outside its body.
    fn add_envelope(&self, _demand: &mut Demand, _model: &str, _headers: &HeaderMap) {}

    /// How a stream of this content type is cut into events. `None` if it is no stream.
    fn stream_framing(&self, content_type: &[u8]) -> Option<Box<dyn Framing>> {
        content_type.starts_with(b"text/event-stream").then(|| Box::<Sse>::default() as _)
    }

    /// Reads the headers of a successful reply, before its body.
    fn read_headers(&self, _headers: &HeaderMap, _reading: &mut Reading) {}

    /// Reads a reply that was not streamed.
    fn read_whole(&self, reply: &Value, reading: &mut Reading);

    /// Reads one event of a stream.
    fn read_event(&self, event: &Value, reading: &mut Reading);

    /// What a reply, or an error, says that the call used.
    fn usage(&self, reply: &Value) -> ReportedUsage;

    /// Whether the request was turned away before any work was done.
    fn is_unbilled(&self, failure: &HttpFailure) -> bool {
        failure.is_usually_unbilled(false)
    }

    /// The member in which to add an output limit in this market. `None` if there can be none.
    fn limit_member(&self, _: Market) -> Option<&'static str> {
        None
    }

    /// Whether its replies say how many web searches the provider ran.
    fn counts_searches(&self) -> bool {
        false
    }

    /// Whether its streams are unnamed chunks that end in `[DONE]`, and have usage only if asked for it.
    fn streams_chunks(&self) -> bool {
        false
    }

    /// Which of the three common formats for a conversation it is, if any.
    fn conversation_format(&self) -> Option<ConversationFormat> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConversationFormat {
    Chat,
    Responses,
    Messages,
}

/// For OpenAI's and Anthropic's paths, which servers put under many things, such as a version or
/// Azure's deployment. `paid` and `free` are how the paths of the `POST` endpoints end.
pub fn endpoint_by_ending(path: &str, paid: &str, free: &[&str]) -> Option<Endpoint> {
    let ends_with = |ending: &str| {
        path.strip_suffix(ending).is_some_and(|start| start.is_empty() || start.ends_with('/'))
    };
    let deployment = path.split('/').skip_while(|part| *part != "deployments").nth(1);
    match free.iter().any(|ending| ends_with(ending)) {
        true => Some(Endpoint::Free),
        false => ends_with(paid).then(|| Endpoint::Paid(deployment.map(String::from))),
    }
}
