//! Claude on Vertex AI: Anthropic's Messages, with the model in the path.

use http::HeaderMap;
use serde_json::Value;

use super::demand::Demand;
use super::gemini::{self, Generate, Service};
use super::messages::Messages;
use super::protocol::{Endpoint, HttpFailure, Protocol};
use super::reading::Reading;
use super::usage::ReportedUsage;

pub struct VertexClaude;

impl Protocol for VertexClaude {
    fn provider(&self) -> &'static str {
        gemini::PROVIDER
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        match gemini::model_and_verb(path).filter(|_| path.contains("/publishers/anthropic/"))? {
            ("count-tokens", "rawPredict") => Some(Endpoint::Free),
            (model, "rawPredict" | "streamRawPredict") => {
                Some(Endpoint::Paid(Some(model.replace("%40", "@"))))
            }
            _ => None,
        }
    }

    fn demand(&self, body: &Value) -> Demand {
        Messages.demand(body)
    }

    fn add_envelope(&self, demand: &mut Demand, _: &str, headers: &HeaderMap) {
        gemini::add_vertex_tier(demand, headers);
    }

    fn counts_searches(&self) -> bool {
        true
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        Messages.read_whole(reply, reading)
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        Messages.read_event(event, reading)
    }

    fn usage(&self, reply: &Value) -> ReportedUsage {
        Messages.usage(reply)
    }

    fn is_unbilled(&self, failure: &HttpFailure) -> bool {
        Messages.is_unbilled(failure) || Generate(Service::Vertex).is_unbilled(failure)
    }
}
