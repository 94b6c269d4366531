//! A client's request, and the two things that the gateway may add to it.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::demand::{Demand, OutputLimit};
use super::framing::sse_event;
use super::protocol::Protocol;
use super::reading::Reply;
use super::refusal::{HttpRefusal, OrRefusal};
use crate::base::{Digest, json};
use crate::format::{TEXT_CHARS_MAX, Tokens};

pub struct ProviderRequest {
    pub protocol: &'static dyn Protocol,
    pub demand: Demand,
    pub model: String,
    pub stream: bool,
    /// The client itself asked for a stream's usage chunk.
    pub wants_usage: bool,
    /// What is sent upstream.
    pub body: Bytes,
    /// The body as the client sent it.
    pub value: Value,
    /// The output limit that the gateway has added.
    pub added_limit: Option<u64>,
}

fn invalid(reason: impl std::fmt::Display) -> HttpRefusal {
    HttpRefusal::bad_request("invalid_request", format!("the request cannot be read: {reason}"))
}

impl ProviderRequest {
    /// `deployment` stands in for the model in a request to Azure, which need name none.
    pub fn parse(
        protocol: &'static dyn Protocol,
        body: Bytes,
        deployment: Option<&str>,
    ) -> OrRefusal<Self> {
        let value: Value = json::decode(&body).map_err(invalid)?;
        let model = value["model"].as_str().or(deployment);
        let model = model.filter(|model| (1..=TEXT_CHARS_MAX).contains(&model.chars().count()));
        let model = model.ok_or_else(|| invalid("it names no model"))?.to_owned();
        let (stream, wants_usage) =
            (value["stream"] == true, value["stream_options"]["include_usage"] == true);
        let mut request = Self {
            protocol,
            demand: protocol.demand(&value),
            model,
            stream,
            wants_usage,
            body,
            value,
            added_limit: None,
        };
        if protocol.streams_chunks() && stream && !wants_usage {
            // Such a stream has no usage unless it is asked for.
            let mut options =
                request.value["stream_options"].as_object().cloned().unwrap_or_default();
            options.insert("include_usage".into(), true.into());
            request.set("stream_options", &options.into())?;
        }
        Ok(request)
    }

    /// The other members keep their bytes, since the order of a schema's properties matters to a model.
    fn set(&mut self, member: &str, value: &Value) -> OrRefusal<()> {
        let changed = || {
            let mut members: BTreeMap<String, &RawValue> = serde_json::from_slice(&self.body)?;
            let value = to_raw_value(value)?;
            members.insert(member.into(), &value);
            serde_json::to_vec(&members)
        };
        self.body = changed().map_err(|error| invalid(json::content_free(&error)))?.into();
        Ok(())
    }

    /// Adds this output limit, if the request sets none. `host` is the upstream's.
    pub fn limit_by_default(&mut self, tokens: u64, host: &str) -> OrRefusal<()> {
        if let Some(member) = self.protocol.limit_member(host)
            && self.demand.output_limit == OutputLimit::Unset
        {
            self.set(member, &tokens.into())?;
            (self.added_limit, self.demand.output_limit) =
                (Some(tokens), OutputLimit::Tokens(tokens));
        }
        Ok(())
    }

    /// What a bank knows the request by. Spacing and the order of keys do not matter. `Err` if a bank,
    /// which keeps the text of one reply to a conversation, cannot keep its reply.
    pub fn bank_key(&self) -> OrRefusal<Digest> {
        let bankable = self.protocol.bankable().filter(|_| self.demand.choices == Some(1));
        let message = "a preparation can keep only one reply to a conversation: no embeddings, plain completions or several choices";
        let name =
            bankable.ok_or_else(|| HttpRefusal::bad_request("cannot_be_banked", message))?.name();
        Ok(blake3::hash(&json::presorted(&(name, &self.value))).into())
    }

    /// A banked reply, as the body that this request asks for.
    pub fn render(&self, reply: &Reply, tokens: &Tokens) -> String {
        let rendered =
            self.protocol.bankable().map(|it| it.render(reply, tokens, self.wants_usage));
        let (whole, events) = rendered.unwrap_or_default();
        if !self.stream {
            return whole.to_string();
        }
        let events = events.iter().map(|it| sse_event(it["type"].as_str(), &it.to_string()));
        events.chain(self.protocol.streams_chunks().then(|| sse_event(None, "[DONE]"))).collect()
    }
}
