//! What attestor must know about a protocol.

use http::Method;
use serde_json::Value;

use super::demand::Demand;
use super::reading::{Reading, Reply};
use super::usage::ReportedUsage;
use crate::format::Tokens;

pub enum Endpoint {
    Free,
    /// With the model, if the path names one.
    Paid(Option<String>),
}

pub trait Protocol: Sync {
    /// Whose protocol it is, as a ledger records it.
    fn provider(&self) -> &'static str;

    /// What a request is, if it is one of this protocol's.
    fn endpoint(&self, method: &Method, path: &str) -> Option<Endpoint>;

    /// What a request asks for, from which the most that it can cost follows.
    fn demand(&self, body: &Value) -> Demand;

    /// Reads a reply that was not streamed.
    fn read_whole(&self, reply: &Value, reading: &mut Reading);

    /// Reads one event of a stream.
    fn read_event(&self, event: &Value, reading: &mut Reading);

    /// What a reply, or an error, says that the call used.
    fn usage(&self, reply: &Value) -> ReportedUsage;

    /// Whether a request that got this status was turned away before any work was done.
    fn is_free_status(&self, status: u16, is_azure: bool) -> bool {
        crate::rules::is_free_status(status, is_azure, false)
    }

    /// The member in which to add an output limit for this host. `None` if there can be none.
    fn limit_member(&self, _host: &str) -> Option<&'static str> {
        None
    }

    /// Whether its streams are unnamed chunks that end in `[DONE]`, and have usage only if asked for it.
    fn streams_chunks(&self) -> bool {
        false
    }

    /// `None` if a preparation cannot use it.
    fn bankable(&self) -> Option<&dyn Bankable> {
        None
    }
}

/// A protocol whose replies can be rebuilt from their text, which is all that a bank keeps.
pub trait Bankable {
    /// It is part of a bank's keys, and so can never change.
    fn name(&self) -> &'static str;

    /// The reply whole, and as the events of a stream.
    fn render(&self, reply: &Reply, tokens: &Tokens, wants_usage: bool) -> (Value, Vec<Value>);
}

/// For OpenAI's and Anthropic's paths, which servers put under many things, such as a version or
/// Azure's deployment. `paid` and `free` are how the paths of the `POST` endpoints end.
pub fn endpoint_by_ending(
    method: &Method,
    path: &str,
    paid: &str,
    free: &[&str],
) -> Option<Endpoint> {
    let ends_with = |ending: &str| {
        path.strip_suffix(ending).is_some_and(|start| start.is_empty() || start.ends_with('/'))
    };
    // A name after `models` may have slashes. A colon would start one of Gemini's actions.
    let lists_models = || path.split('/').any(|part| part == "models") && !path.contains(':');
    let deployment = path.split('/').skip_while(|part| *part != "deployments").nth(1);
    match *method {
        Method::GET if lists_models() => Some(Endpoint::Free),
        Method::POST if free.iter().any(|ending| ends_with(ending)) => Some(Endpoint::Free),
        Method::POST if ends_with(paid) => Some(Endpoint::Paid(deployment.map(String::from))),
        _ => None,
    }
}
