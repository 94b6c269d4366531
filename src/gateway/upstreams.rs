//! The upstreams of a run: one for each variable through which a client may find a provider.
//!
//! The client gets the gateway's address in each of those variables, and the address names the
//! variable. So a request, and the key in it, goes only to the upstream that the client chose.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use reqwest::Url;
use serde::Deserialize;

use super::servers::{self, ANTHROPIC, OPENAI};
use crate::base::Digest;

/// The config's `[upstream]` table.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UpstreamTable {
    pub openai: Option<String>,
    pub anthropic: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    idle_seconds: Option<NonZeroU32>,
    drain_seconds: Option<u32>,
}

pub struct Upstreams {
    /// Base URLs as an SDK takes them, by variable.
    pub(super) bases: BTreeMap<String, Url>,
    /// How long a provider may be silent.
    pub idle: Duration,
    /// How long a call is still waited for once its client has gone.
    pub drain: Duration,
}

impl Upstreams {
    /// `inherited` is attestor's own environment. Each base URL in it becomes an upstream too,
    /// because a client that used it as it is would go round the gateway.
    pub fn new(
        table: &UpstreamTable,
        inherited: impl Iterator<Item = (String, String)>,
    ) -> Result<Self, String> {
        let mut bases = BTreeMap::new();
        let mut add = |variable: &str, text: &str, origin: String| {
            let url =
                Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let url = url.ok_or(format!("{origin} is not an http:// or https:// URL"))?;
            Ok::<_, String>(bases.insert(variable.to_owned(), url))
        };
        for (variable, text) in inherited {
            let is_configured = [OPENAI, ANTHROPIC].contains(&variable.as_str())
                || table.env.contains_key(&variable);
            if servers::is_base_url_variable(&variable) && !is_configured && !text.trim().is_empty()
            {
                let fix = |problem| {
                    format!(
                        "{problem}, so calls could go round the gateway; unset it, or correct it"
                    )
                };
                add(&variable, &text, format!("the environment's {variable}")).map_err(fix)?;
            }
        }
        for (variable, key, text) in
            [(OPENAI, "openai", &table.openai), (ANTHROPIC, "anthropic", &table.anthropic)]
        {
            text.iter()
                .try_for_each(|text| add(variable, text, format!("upstream.{key}")).map(drop))?;
        }
        for (variable, text) in &table.env {
            let is_name = variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if !is_name
                || !variable.starts_with(|first: char| first.is_ascii_uppercase())
                || variable.starts_with("ATTESTOR_")
            {
                return Err(format!(
                    "upstream.env.{variable} does not name a variable such as JUDGE_BASE_URL"
                ));
            }
            if add(variable, text, format!("upstream.env.{variable}"))?.is_some() {
                return Err(format!(
                    "upstream.env.{variable} names an upstream that [upstream] has already"
                ));
            }
        }
        // Anthropic's base URL is given without the version, though people often add it.
        if let Some(url) = bases.get_mut(ANTHROPIC) {
            let path = url.path().trim_end_matches('/').trim_end_matches("/v1").to_owned();
            url.set_path(&path);
        }
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        Ok(Self {
            bases,
            idle: seconds(table.idle_seconds.map_or(600, u32::from)),
            drain: seconds(table.drain_seconds.unwrap_or(30)),
        })
    }

    /// How the gateway's address for a variable ends. Clients expect the version where their own
    /// base URL has one.
    pub(super) fn version_of(&self, variable: &str) -> &'static str {
        let has_version = self
            .bases
            .get(variable)
            .is_some_and(|url| url.path().trim_end_matches('/').ends_with("/v1"));
        if has_version || variable == OPENAI { "/v1" } else { "" }
    }

    /// The variables to give a client, for a gateway at `url`. The usual ones are set even if they
    /// have no upstream, so that an SDK is refused rather than go to its provider.
    pub fn client_variables(&self, url: &str) -> BTreeMap<&str, String> {
        let own =
            self.bases.keys().map(String::as_str).chain([OPENAI, ANTHROPIC]).map(|it| (it, it));
        let routes = servers::OTHER_NAMES.into_iter().chain(own);
        let address = |route| match route {
            OPENAI => format!("{url}/v1"),
            _ => format!("{url}/{route}{}", self.version_of(route)),
        };
        routes.map(|(variable, route)| (variable, address(route))).collect()
    }

    /// A URL's user, path and query may hold a credential, so only its origin is spelled out.
    pub fn recorded(&self) -> BTreeMap<String, String> {
        let record = |url: &Url| match (
            url.origin().ascii_serialization(),
            url.path().trim_end_matches('/'),
        ) {
            (origin, path @ ("" | "/v1")) => origin + path,
            (origin, path) => format!("{origin}/... (path {})", Digest::of(path).short()),
        };
        self.bases.iter().map(|(variable, url)| (variable.clone(), record(url))).collect()
    }
}
