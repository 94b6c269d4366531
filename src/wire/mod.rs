//! The providers' protocols. It is pure: bytes in, facts out.
//!
//! Each protocol is one file that implements [`Protocol`], and one line in [`PROTOCOLS`]. The other
//! files hold what protocols share, in the order in which a call meets them: `request` parses, `bound`
//! works out the most that it can cost, `key` says which kept reply is its own, `framing` cuts the
//! reply into events, `reader` has the protocol read them, and `charge` says what to book.
//!
//! Providers add fields and values without notice, so their JSON is read as `Value`, and whatever
//! is not understood counts against a call being bounded, settled or banked.

mod bound;
mod charge;
mod chat;
mod demand;
mod embeddings;
mod fields;
mod framing;
mod key;
mod messages;
mod protocol;
mod reader;
mod reading;
mod refusal;
mod request;
mod responses;
pub mod servers;
#[cfg(test)]
mod tests;
mod usage;

pub use charge::{Break, CallTerms, Received};
pub use fields::is_identifier;
pub use framing::sse_event;
use http::Method;
pub use key::KeyMaker;
pub use protocol::{Endpoint, Protocol};
pub use reader::{Flow, ReplyReader};
pub use reading::{Reading, Reply, Usability};
pub use refusal::{HttpRefusal, OrRefusal};
pub use request::ProviderRequest;

/// Of two that know a path, the first is meant.
const PROTOCOLS: &[&dyn Protocol] = &[
    &chat::OpenAiText::Chat,
    &chat::OpenAiText::Completions,
    &responses::Responses,
    &messages::Messages,
    &embeddings::Embeddings,
];

/// What a request is. `None` if no protocol knows it.
pub fn endpoint_at(method: &Method, path: &str) -> Option<(&'static dyn Protocol, Endpoint)> {
    PROTOCOLS.iter().find_map(|protocol| Some((*protocol, protocol.endpoint(method, path)?)))
}
