//! A client's request, and the two things that the gateway may add to its body.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use http::HeaderMap;
use serde_json::Value;
use serde_json::value::RawValue;

use super::demand::{Demand, OutputLimit};
use super::protocol::Protocol;
use super::refusal::{OrRefusal, Refusal};
use super::{encoding, lenient, servers};
use crate::base::json;
use crate::format::TEXT_CHARS_MAX;
use crate::pricing::Market;

/// What must be remembered of a request once it has been sent. None of it is content.
#[derive(Clone)]
pub struct RequestFacts {
    pub protocol: &'static dyn Protocol,
    pub demand: Demand,
    pub model: String,
    pub stream: bool,
    /// The provider is to answer at once with an id, by which the reply can be fetched when it is ready.
    pub is_background: bool,
    /// The client itself asked for a stream's usage chunk.
    pub(super) wants_usage: bool,
    /// The gateway has asked for it instead.
    pub added_usage: bool,
    /// The output limit that the gateway has added.
    pub added_limit: Option<u64>,
}

pub struct ProviderRequest {
    pub facts: RequestFacts,
    /// With any compression undone, and with the gateway's additions.
    pub body: Bytes,
    /// What the client sent.
    pub value: Value,
    /// The client's text as strict JSON, and whether that took any change.
    pub(super) strict: (Bytes, bool),
}

fn invalid(reason: impl std::fmt::Display) -> Refusal {
    Refusal::Unreadable(reason.to_string())
}

impl ProviderRequest {
    /// `model_in_path` stands in for the model in a request that names none.
    pub fn parse(
        protocol: &'static dyn Protocol,
        headers: &HeaderMap,
        body: Bytes,
        model_in_path: Option<&str>,
    ) -> OrRefusal<Self> {
        let body = encoding::decoded(headers, &body).map_err(invalid)?.map_or(body, Bytes::from);
        let strict = match lenient::mended(&body) {
            Cow::Borrowed(_) => (body.clone(), false),
            Cow::Owned(mended) => (mended.into(), true),
        };
        let value: Value = json::decode(&strict.0).map_err(invalid)?;
        let model = value["model"].as_str().or(model_in_path);
        let model = model.filter(|model| (1..=TEXT_CHARS_MAX).contains(&model.chars().count()));
        let mut demand = protocol.demand(&value);
        protocol.add_envelope(&mut demand, model.unwrap_or_default(), headers);
        let (beta, tokens) = servers::LONG_WINDOW;
        let betas = headers.get_all("anthropic-beta").iter().map(|it| it.as_bytes());
        let is_sized_by_window = demand.unseen.is_some() || demand.images > 0;
        if is_sized_by_window
            && betas.chain([&body[..]]).any(|it| memchr::memmem::find(it, beta).is_some())
        {
            demand.window = tokens;
        }
        let facts = RequestFacts {
            protocol,
            demand,
            model: model.ok_or_else(|| invalid("it names no model"))?.to_owned(),
            stream: value["stream"] == true,
            is_background: value["background"] == true,
            wants_usage: value["stream_options"]["include_usage"] == true,
            added_usage: false,
            added_limit: None,
        };
        Ok(Self { facts, body, value, strict })
    }

    /// The client's body as releases up to 0.2.0 read it, for the keys that they stored. They rounded long
    /// integers, and refused what else needs mending. Call it before anything is added.
    pub(super) fn value_as_first_read(&self) -> Cow<'_, Value> {
        let first = self.strict.1.then(|| serde_json::from_slice(&self.body).ok()).flatten();
        first.map_or(Cow::Borrowed(&self.value), Cow::Owned)
    }

    /// Adds what a request lacks in this market: a request for a stream's usage, and this output limit.
    pub(super) fn complete(&mut self, market: Market, default_limit: Option<u64>) {
        let RequestFacts { protocol, stream, wants_usage, .. } = self.facts;
        if protocol.streams_chunks()
            && stream
            && !wants_usage
            && !market.reports_usage_unasked(&self.facts.model)
        {
            let mut options = self.value["stream_options"].as_object().cloned().unwrap_or_default();
            options.insert("include_usage".into(), true.into());
            self.facts.added_usage = self.set("stream_options", &options.into()).is_some();
        }
        if let Some((member, tokens)) = protocol.limit_member(market).zip(default_limit)
            && self.facts.demand.output_limit == OutputLimit::Unset
            && self.set(member, &tokens.into()).is_some()
        {
            self.facts.added_limit = Some(tokens);
            self.facts.demand.output_limit = OutputLimit::Tokens(tokens);
        }
    }

    /// Every other byte stays as it is. `None` if the member cannot be found among them.
    fn set(&mut self, member: &str, value: &Value) -> Option<()> {
        let (start, end, text) = if self.value.get(member).is_some() {
            let members: BTreeMap<String, &RawValue> = serde_json::from_slice(&self.body).ok()?;
            let old = members.get(member)?.get();
            let start = old.as_ptr().addr() - self.body.as_ptr().addr();
            (start, start + old.len(), value.to_string())
        } else {
            let end = memchr::memrchr(b'}', &self.body)?;
            let comma = if self.value.as_object()?.is_empty() { "" } else { "," };
            (end, end, format!("{comma}\"{member}\":{value}"))
        };
        self.body = [&self.body[..start], text.as_bytes(), &self.body[end..]].concat().into();
        Some(())
    }
}

impl RequestFacts {
    /// For a reply whose request is no longer known.
    pub fn of_earlier_request(protocol: &'static dyn Protocol, model: &str) -> Self {
        Self {
            protocol,
            demand: Demand::default(),
            model: model.into(),
            stream: false,
            is_background: false,
            wants_usage: false,
            added_usage: false,
            added_limit: None,
        }
    }

    /// Whether the gateway has changed the body.
    pub fn has_additions(&self) -> bool {
        self.added_usage || self.added_limit.is_some()
    }
}
