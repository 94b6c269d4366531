//! The upstreams of a run: one for each variable through which a client may find a provider.
//!
//! The client gets the gateway's address in each of those variables, and the address names the
//! variable. So a request, and the key in it, goes only to the upstream that the client chose. A variable that
//! was unset stays so unless the config names its upstream, because a program may have an address of its own to
//! fall back on.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use crate::audit::Audit;
use crate::base::Digest;
use crate::format::{HostPattern, PROXY_VARIABLE, SegmentSetup};
use crate::gateway::{ANTHROPIC, OPENAI, Upstream};
use crate::wire::AddressDigest;

/// Variables from which some SDK or harness takes a base URL are one of these prefixes, then `_`,
/// then one of the endings below.
const VARIABLE_PREFIXES: [&str; 34] = [
    "ANTHROPIC",
    "ANTHROPIC_AWS",
    "ANTHROPIC_BEDROCK",
    "ANTHROPIC_BEDROCK_MANTLE",
    "ANTHROPIC_FOUNDRY",
    "ANTHROPIC_GOOGLE_CLOUD",
    "ANTHROPIC_VERTEX",
    "AWS_BEDROCK",
    "AZURE",
    "AZUREAI",
    "AZUREAI_ANTHROPIC",
    "AZUREAI_OPENAI",
    "AZURE_AI",
    "AZURE_OPENAI",
    "BEDROCK",
    "CEREBRAS",
    "DEEPINFRA",
    "DEEPSEEK",
    "FIREWORKS",
    "GEMINI",
    "GOOGLE",
    "GOOGLE_GEMINI",
    "GOOGLE_VERTEX",
    "GROK",
    "GROQ",
    "LITELLM_PROXY",
    "MISTRAL",
    "OPENAI",
    "OPENAI_LIKE",
    "OPENROUTER",
    "PERPLEXITY",
    "SAMBANOVA",
    "TOGETHER",
    "XAI",
];
const VARIABLE_ENDINGS: [&str; 6] =
    ["API_BASE", "API_BASE_URL", "API_HOST", "API_URL", "BASE_URL", "ENDPOINT"];

/// Where the official SDKs go when their variable is unset.
const SDK_DEFAULTS: [&str; 2] = ["https://api.openai.com/v1", "https://api.anthropic.com"];
/// Some libraries read only the first name, and go to the provider itself if it is not set.
const OTHER_NAMES: [(&str, &str); 3] = [
    ("OPENAI_API_BASE", OPENAI),
    ("ANTHROPIC_API_BASE", ANTHROPIC),
    ("ANTHROPIC_API_URL", ANTHROPIC),
];

/// A request to AWS is signed for its host, so it must come through the proxy, with its address as it is.
fn is_redirected(name: &str) -> bool {
    is_provider_variable(name) && !name.contains("BEDROCK") && !name.contains("AWS")
}

pub fn is_provider_variable(name: &str) -> bool {
    if name == "AWS_ENDPOINT_URL_BEDROCK_RUNTIME" || name == "INSPECT_EVAL_MODEL_BASE_URL" {
        return true;
    }
    let prefix = |ending: &&str| name.strip_suffix(ending)?.strip_suffix('_');
    VARIABLE_ENDINGS.iter().filter_map(prefix).any(|prefix| VARIABLE_PREFIXES.contains(&prefix))
}

/// Longer than any known harness waits itself. Inspect AI waits 1,800 seconds.
const IDLE_SECONDS: u32 = 3600;

/// The config's `[upstream]` table.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UpstreamTable {
    pub openai: Option<String>,
    pub anthropic: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    idle_seconds: Option<NonZeroU32>,
    pub drain_seconds: Option<u32>,
}

impl UpstreamTable {
    fn names(&self, variable: &str) -> bool {
        self.env.contains_key(variable)
            || (variable == OPENAI && self.openai.is_some())
            || (variable == ANTHROPIC && self.anthropic.is_some())
    }
}

/// Each variable leads to its own upstream. A library that reads only another name for it goes where it would
/// have gone alone, unless the upstream `is_for_all` of its names.
fn redirections<'a>(
    variables: impl Iterator<Item = &'a String>,
    is_for_all: impl Fn(&str) -> bool,
) -> BTreeMap<String, String> {
    let other_names = OTHER_NAMES.into_iter().filter(|(_, variable)| is_for_all(variable));
    let all = other_names.chain(variables.map(|variable| (variable.as_str(), variable.as_str())));
    all.map(|(name, variable)| (name.into(), variable.into())).collect()
}

pub fn host_of(url: &Url) -> Option<HostPattern> {
    Some(HostPattern { port: url.port_or_known_default(), ..HostPattern::parse(url.host_str()?)? })
}

/// A URL's user, path and query may hold a credential, so its name spells out only its origin.
fn name_of(base: &Url) -> String {
    let (origin, path) = (base.origin().ascii_serialization(), base.path().trim_end_matches('/'));
    let version = if path.ends_with("/v1") { "/v1" } else { "" };
    match path == version {
        true => origin + version,
        false => format!("{origin}/(path {}){version}", Digest::of(path).short()),
    }
}

fn address_digest_of(base: &Url) -> AddressDigest {
    let address_digest = AddressDigest::of(&base.origin().ascii_serialization()).join(base.path());
    address_digest.with_query(base.query().unwrap_or_default())
}

fn upstream(
    variable: String,
    name: String,
    address_digest: AddressDigest,
    base: Option<Url>,
) -> (String, Upstream) {
    // Clients expect the version where their own base URL has one.
    let version = if name.ends_with("/v1") || variable == OPENAI { "/v1" } else { "" };
    (variable, Upstream { base, name, address_digest, version })
}

pub struct Upstreams {
    pub by_variable: BTreeMap<String, Upstream>,
    /// Each variable that gets the gateway's address, with the variable whose upstream that leads to.
    redirected: BTreeMap<String, String>,
    /// How long a provider may be silent.
    pub idle: Duration,
    /// How long a call is still waited for once its client has gone.
    pub drain: Duration,
}

impl Upstreams {
    /// Each base URL in attestor's own environment becomes an upstream too, because a client that
    /// used it as it is would go round the gateway.
    pub fn new(table: &UpstreamTable) -> Result<Self, String> {
        let inherited = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let mut bases = BTreeMap::new();
        let mut add = |variable: &str, text: &str, origin: String| {
            let url =
                Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let url = url.ok_or(format!("{origin} is not an http:// or https:// URL"))?;
            Ok::<_, String>(bases.insert(variable.to_owned(), url))
        };
        for (variable, text) in inherited {
            let is_configured = table.names(&variable);
            // promptfoo takes a bare host, and reaches it through the proxy.
            let is_bare_host = variable.ends_with("_API_HOST") && !text.contains("://");
            if is_redirected(&variable)
                && !is_configured
                && !is_bare_host
                && !text.trim().is_empty()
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
        // The config's base URL for Anthropic is given without the version, though people often add it.
        if let Some(url) = bases.get_mut(ANTHROPIC).filter(|_| table.names(ANTHROPIC)) {
            let path = url.path().trim_end_matches('/').trim_end_matches("/v1").to_owned();
            url.set_path(&path);
        }
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        Ok(Self {
            redirected: redirections(bases.keys(), |variable| table.names(variable)),
            by_variable: bases
                .into_iter()
                .map(|(it, base)| {
                    upstream(it, name_of(&base), address_digest_of(&base), Some(base))
                })
                .collect(),
            idle: seconds(table.idle_seconds.map_or(IDLE_SECONDS, u32::from)),
            drain: seconds(table.drain_seconds.unwrap_or(30)),
        })
    }

    /// The upstreams that a segment recorded, to which nothing can be sent. The base URLs in attestor's
    /// own environment lead to the gateway as well, and no further.
    pub fn offline(protocol: &SegmentSetup, audit: &Audit) -> Self {
        let is_inherited =
            |variable: &str| std::env::var_os(variable).is_some_and(|it| !it.is_empty());
        // Earlier releases recorded an SDK's default even where they left its variable unset.
        let was_set = |variable: &str, name: &str| {
            let provider = if variable == ANTHROPIC { "anthropic" } else { "openai" };
            let mut calls = audit.timeline.segments.iter().flat_map(|segment| segment.calls());
            !SDK_DEFAULTS.contains(&name)
                || calls.any(|it| {
                    *it.names.provider == provider
                        && it.names.upstream.is_none_or(|it| *it != PROXY_VARIABLE)
                })
        };
        let mut recorded = protocol.upstreams.clone();
        recorded.retain(|variable, name| is_inherited(variable) || was_set(variable, name));
        let is_for_all = |variable: &str| {
            recorded.get(variable).is_some_and(|it| !SDK_DEFAULTS.contains(&&**it))
        };
        let mut redirected = redirections(recorded.keys(), is_for_all);
        let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let is_other_name = |name: &str| OTHER_NAMES.iter().any(|(other, _)| *other == name);
        for variable in
            inherited.filter(|it| is_redirected(it) && is_inherited(it) && !is_other_name(it))
        {
            redirected.insert(variable.clone(), variable.clone());
            recorded.entry(variable).or_default();
        }

        let without_base = |(variable, name): (String, String)| {
            let place = protocol.replay.as_ref().and_then(|it| it.places.get(&variable).copied());
            upstream(variable, name, place.map(AddressDigest).unwrap_or_default(), None)
        };
        Self {
            by_variable: recorded.into_iter().map(without_base).collect(),
            redirected,
            idle: Duration::from_secs(IDLE_SECONDS.into()),
            drain: Duration::ZERO,
        }
    }

    /// The client then finds its variables as attestor did.
    pub fn leave_variables_alone(&mut self) {
        self.redirected.clear();
    }

    /// The base URLs to give a client, for a gateway at `url`.
    pub fn client_variables(&self, url: &str) -> impl Iterator<Item = (&String, String)> {
        let address = move |variable: &str| match self.by_variable.get(variable) {
            _ if variable == OPENAI => format!("{url}/v1"),
            upstream => format!("{url}/{variable}{}", upstream.map_or("", |it| it.version)),
        };
        self.redirected.iter().map(move |(name, variable)| (name, address(variable)))
    }

    pub fn hosts(&self) -> impl Iterator<Item = HostPattern> {
        self.by_variable.values().filter_map(|it| host_of(it.base.as_ref()?))
    }

    pub fn address_digests(&self) -> BTreeMap<String, Digest> {
        self.by_variable
            .iter()
            .map(|(variable, it)| (variable.clone(), it.address_digest.0))
            .collect()
    }

    /// Each variable's upstream, by its name.
    pub fn recorded(&self) -> BTreeMap<String, String> {
        self.by_variable.iter().map(|(variable, it)| (variable.clone(), it.name.clone())).collect()
    }
}
