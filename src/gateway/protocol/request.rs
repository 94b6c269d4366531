//! A client's request, and the two things that the gateway may add to it.

use std::collections::BTreeMap;

use axum::body::Bytes;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::kind::Protocol;
use crate::base::{Digest, json};
use crate::format::TEXT_CHARS_MAX;
use crate::gateway::refusal::HttpRefusal;
use crate::gateway::servers;

pub struct ProviderRequest {
    pub protocol: Protocol,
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
        protocol: Protocol,
        body: Bytes,
        deployment: Option<&str>,
    ) -> Result<Self, HttpRefusal> {
        let value: Value = json::decode(&body).map_err(invalid)?;
        let model = value["model"].as_str().or(deployment);
        let model = model.filter(|model| (1..=TEXT_CHARS_MAX).contains(&model.chars().count()));
        let model = model.ok_or_else(|| invalid("it names no model"))?.to_owned();
        let (stream, wants_usage) =
            (value["stream"] == true, value["stream_options"]["include_usage"] == true);
        let mut request =
            Self { protocol, model, stream, wants_usage, body, value, added_limit: None };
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
    fn set(&mut self, member: &str, value: &Value) -> Result<(), HttpRefusal> {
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
    pub fn limit_by_default(&mut self, tokens: u64, host: &str) -> Result<(), HttpRefusal> {
        let needs_newer_name =
            servers::HOSTS_WITH_COMPLETION_LIMIT.iter().any(|end| host.ends_with(end));
        let member = match self.protocol.limit_members().first() {
            Some(_) if self.protocol == Protocol::Chat && needs_newer_name => {
                "max_completion_tokens"
            }
            Some(member) => member,
            None => return Ok(()),
        };
        if self.limits().next().is_none() {
            self.set(member, &tokens.into())?;
            self.added_limit = Some(tokens);
        }
        Ok(())
    }

    fn limits(&self) -> impl Iterator<Item = &Value> {
        self.protocol
            .limit_members()
            .iter()
            .map(|name| &self.value[name])
            .filter(|it| !it.is_null())
    }

    /// The greatest limit that it sets. `None` too if one is no number of tokens, such as -1.
    pub fn output_limit(&self) -> Option<u64> {
        self.limits()
            .try_fold(self.added_limit, |most, limit| Some(most.max(Some(limit.as_u64()?))))?
    }

    /// How many replies it asks for to each prompt.
    pub fn choices(&self) -> Option<u64> {
        let mut given =
            ["n", "best_of"].iter().map(|name| &self.value[name]).filter(|it| !it.is_null());
        given.try_fold(1, |most, count| Some(count.as_u64()?.max(most)))
    }

    /// A bank keeps the text of one reply to a conversation, and nothing else.
    pub fn can_be_banked(&self) -> bool {
        !matches!(self.protocol, Protocol::Completions | Protocol::Embeddings)
            && self.choices() == Some(1)
    }

    /// What a bank knows the request by. Spacing and the order of keys do not matter.
    pub fn bank_key(&self) -> Digest {
        blake3::hash(&json::presorted(&(self.protocol.endpoint(), &self.value))).into()
    }
}
