//! The providers' protocols. It is pure: bytes in, facts out.
//!
//! Each protocol is one file that implements [`Protocol`], and one line in [`PROTOCOLS`]. The other
//! files hold what protocols share, in the order in which a call meets them: `request` parses, `key`
//! says which kept reply is its own, `bound` works out the most that it can cost, `framing` cuts the
//! reply into events, `reader` has the protocol read them, and `charge` says what to book. A call that
//! gets no further has a `refusal`. `preparation` is for `collect` alone.
//!
//! Each format of batches is one file that implements `batch::BatchFormat`. `line` bounds and books their lines.
//!
//! Providers add fields and values without notice, so their JSON is read as `Value`, and whatever
//! is not understood counts against a call being bounded or booked at a cost.

mod anthropic_batches;
pub mod batch;
mod bedrock;
mod bound;
mod charge;
mod chat;
mod conversations;
mod credentials;
mod demand;
mod embeddings;
mod encoding;
mod fields;
mod form;
mod framing;
mod gemini;
mod key;
mod lenient;
mod line;
mod messages;
mod ollama;
pub mod openai_batches;
pub mod preparation;
mod protocol;
mod reader;
mod reading;
mod refusal;
mod request;
mod responses;
pub mod servers;
mod transcript;
mod usage;
mod vertex_claude;

pub use charge::{Break, CallTerms, PriceContext, Received};
pub use credentials::{Credentials, account_mark, is_credential};
pub use encoding::{Decoder, decoded};
pub use fields::is_identifier;
pub use framing::UsageFilter;
use http::Method;
pub use key::{AddressDigest, KeyMaker, RequestAddress, free_request_key};
pub use lenient::{mended, parse};
pub use line::{LineBooker, bound_line, lost_line, unanswered_line};
pub use protocol::Protocol;
pub use reader::ReplyReader;
pub use reading::{ReplyProgress, ReplyText};
pub use refusal::{OrRefusal, Refusal};
pub use request::{ProviderRequest, RequestFacts};
pub use responses::{is_queued, response_id_in};
pub use transcript::Transcript;

use self::protocol::Endpoint;

/// Of two that know a path, the first is meant.
const PROTOCOLS: &[&dyn Protocol] = &[
    &chat::OpenAiText::Chat,
    &chat::OpenAiText::Completions,
    &responses::Responses,
    &messages::Messages,
    &embeddings::Embeddings,
    &gemini::Generate(gemini::Service::GeminiApi),
    &gemini::Generate(gemini::Service::Vertex),
    &gemini::Embed,
    &vertex_claude::VertexClaude,
    &bedrock::Converse,
    &bedrock::Invoke,
    &conversations::Conversations,
];

/// Their paths are those of many other applications too.
const LOCAL_PROTOCOLS: &[&dyn Protocol] = &[&ollama::Ollama];

pub enum RequestKind {
    Free,
    /// With the model, if the path names one.
    Paid(&'static dyn Protocol, Option<String>),
    /// It may cost something, and no protocol knows it.
    Unknown,
}

/// What a kept reply says. `body` is as its client got it.
pub fn transcript(reply: &crate::format::KeptReply, body: &[u8]) -> anyhow::Result<Transcript> {
    Transcript::of(reply, body, |kind| {
        PROTOCOLS.iter().chain(LOCAL_PROTOCOLS).find_map(|it| it.stream_framing(kind))
    })
}

/// The protocol of the lines of a batch with this endpoint.
pub fn protocol_at(endpoint: &str) -> Option<&'static dyn Protocol> {
    match kind_of(&Method::POST, endpoint, false) {
        RequestKind::Paid(protocol, _) => Some(protocol),
        RequestKind::Free | RequestKind::Unknown => None,
    }
}

/// `is_local_server` says that the host is known to serve models, and no other application.
pub fn kind_of(method: &Method, path: &str, is_local_server: bool) -> RequestKind {
    let path = path.trim_end_matches('/');
    let mut protocols = PROTOCOLS.iter().chain(LOCAL_PROTOCOLS.iter().filter(|_| is_local_server));
    match (method, protocols.find_map(|it| Some((*it, it.endpoint(path)?)))) {
        (&Method::GET | &Method::HEAD | &Method::OPTIONS | &Method::DELETE, _) => RequestKind::Free,
        (&Method::POST, Some((_, Endpoint::Free))) => RequestKind::Free,
        (&Method::POST, Some((protocol, Endpoint::Paid(model)))) => {
            RequestKind::Paid(protocol, model)
        }
        (&Method::POST, _) if servers::FREE_ENDINGS.iter().any(|it| path.ends_with(it)) => {
            RequestKind::Free
        }
        _ => RequestKind::Unknown,
    }
}
