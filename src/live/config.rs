//! The TOML file that `run` and `collect` share, and the settings that it comes to.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;

use super::fence::{Fence, FenceOptions, port_owners};
use super::surroundings::Surroundings;
use super::upstreams::{UpstreamTable, Upstreams};
use crate::audit::Audit;
use crate::base::{Money, expected_value, json, unable};
use crate::format::{FILE_BYTES_MAX, ReplayTerms, SegmentSetup, WorkerIdentity};
use crate::gateway::{GatewaySettings, Intake, Router};
use crate::pricing::{ConfigAmount, PriceBook, PriceTable};
use crate::store;
use crate::wire::KeyMaker;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    pub allowance_usd: Option<ConfigAmount>,
    pub deadline_seconds: Option<NonZeroU32>,
    pin: Vec<Utf8PathBuf>,
    pub upstream: UpstreamTable,
    pub prices_file: Option<Utf8PathBuf>,
    pub prices: BTreeMap<String, PriceTable>,
    pub keep_replies: Option<bool>,
    replay: ReplayTable,
    meter: Vec<String>,
    free: Vec<String>,
    pass: Vec<String>,
    unmetered: Vec<String>,
    no_fence: bool,
    // Only `collect` has the rest.
    pub scenarios: Option<Vec<String>>,
    pub scenarios_file: Option<Utf8PathBuf>,
    pub arms: Option<Vec<String>>,
    pub workers: Option<NonZeroUsize>,
    pub max_failures: Option<NonZeroUsize>,
    pub slot_seconds: Option<NonZeroU32>,
    pub slot_cost_usd: Option<ConfigAmount>,
    /// From `run`'s command line.
    #[serde(skip)]
    pub max_call_usd: Option<Money>,
    /// `None` if no file was given.
    #[serde(skip)]
    path: Option<Utf8PathBuf>,
    /// Where the user finds its keys described.
    #[serde(skip)]
    guide: &'static str,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ReplayTable {
    ignore: Vec<String>,
    headers: Vec<String>,
}

/// How calls are routed, priced and replayed.
pub struct CallSettings {
    pub upstreams: Upstreams,
    pub fence: Fence,
    pub prices: Arc<PriceBook>,
    /// `None` if replies are neither kept nor served.
    pub replay: Option<ReplayTerms>,
    pub is_offline: bool,
}

/// The line of a mistake in a config's text, and what is wrong there.
fn mistake(text: &str, error: &toml::de::Error) -> (usize, String) {
    let span = error.span().unwrap_or_default();
    let before = text.get(..span.start).unwrap_or_default();
    let number = before.matches('\n').count() + 1;
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let key = before.rsplit_once('=').and_then(|(start, _)| start.lines().last()).map(str::trim);
    let value = text.get(span).filter(|it| it.parse::<f64>().is_ok());
    let said = error.message();
    let message = match (key.zip(value), said.rsplit_once(", expected ")) {
        (Some((key, value)), Some((_, "a string"))) => {
            format!("`{key}` takes text, so write \"{value}\" with its quotes")
        }
        (_, Some((found, expected)))
            if found.starts_with("invalid type") || found.starts_with("invalid value") =>
        {
            format!("{found}, expected {}", expected_value(expected))
        }
        _ if line.contains(['\u{a0}', '“', '”', '‘', '’']) => {
            format!("{said}; the line has a no-break space or a curly quote, so type it again")
        }
        _ => said.into(),
    };
    (number, message)
}

impl ConfigFile {
    pub fn read(path: Option<&Utf8Path>, guide: &'static str) -> Result<Self> {
        let Some(path) = path else { return Ok(Self { guide, ..Self::default() }) };
        let bytes = store::read_supplied(path, FILE_BYTES_MAX)?;
        let text = json::saved_text(&bytes).with_context(|| format!("cannot read {path}"))?;
        let file = toml::from_str(&text).map_err(|error| {
            let (line, message) = mistake(&text, &error);
            unable(format!("{path}:{line}: {message}"), keys_hint(guide))
        })?;
        Ok(Self { path: Some(path.into()), guide, ..file })
    }

    pub fn invalid(&self, reason: impl std::fmt::Display) -> anyhow::Error {
        let place = self.path.as_ref().map_or(String::new(), |path| format!("{path}: "));
        unable(format!("{place}{reason}"), keys_hint(self.guide))
    }

    /// Where a file is that the config names.
    pub fn beside(&self, name: &Utf8Path) -> Utf8PathBuf {
        self.path.as_deref().and_then(Utf8Path::parent).map_or(name.into(), |it| it.join(name))
    }

    /// The first key that it has of those about slots.
    pub fn slot_key(&self) -> Option<&'static str> {
        let keys = [
            ("scenarios", self.scenarios.is_some()),
            ("scenarios_file", self.scenarios_file.is_some()),
            ("arms", self.arms.is_some()),
            ("workers", self.workers.is_some()),
            ("max_failures", self.max_failures.is_some()),
            ("slot_seconds", self.slot_seconds.is_some()),
            ("slot_cost_usd", self.slot_cost_usd.is_some()),
        ];
        keys.into_iter().find(|(_, is_set)| *is_set).map(|(key, _)| key)
    }

    /// The pinned files: each as it is written in the config, and where it is from here.
    pub fn pinned(&self) -> impl Iterator<Item = (String, Utf8PathBuf)> {
        self.pin.iter().map(|name| (name.to_string(), self.beside(name)))
    }

    /// `list` is a price list that comes before the config's own. `words` are the child's command line.
    pub fn call_settings(
        &self,
        list: Option<Utf8PathBuf>,
        options: &FenceOptions,
        words: &[String],
        store: &Utf8Path,
    ) -> Result<CallSettings> {
        let list = list.or(self.prices_file.as_deref().map(|name| self.beside(name)));
        let list = list.as_deref().map(store::read_price_list).transpose()?;
        let has_own_rates = self.prices.values().any(|table| !table.rates.is_empty());
        let cached = (list.is_none() && has_own_rates)
            .then(crate::pricing::cached_prices)
            .flatten()
            .map(|it| it.list);
        let mut prices =
            PriceBook::new(self.prices.clone(), list).map_err(|it| self.invalid(it))?;
        (prices.cached, prices.max_call_usd) = (cached, self.max_call_usd.clone());
        let upstreams = Upstreams::new(&self.upstream).map_err(|it| self.invalid(it))?;
        let replay = ReplayTerms {
            ignore: self.replay.ignore.clone(),
            headers: self
                .replay
                .headers
                .iter()
                .map(|name| name.trim().to_ascii_lowercase())
                .collect(),
            places: upstreams.address_digests(),
            default_output_tokens: prices.default_limits().collect(),
            ..ReplayTerms::default()
        };
        KeyMaker::new(&replay, [].into_iter()).map_err(|it| self.invalid(it))?;
        let options = FenceOptions {
            meter: [&options.meter[..], &self.meter].concat(),
            free: [&options.free[..], &self.free].concat(),
            pass: [&options.pass[..], &self.pass].concat(),
            log: options.log.clone(),
            unmetered: [&options.unmetered[..], &self.unmetered].concat(),
            no_fence: options.no_fence || self.no_fence,
        };
        Ok(CallSettings {
            fence: Fence::new(&options, &upstreams, Surroundings::of(words)?, store)?,
            is_offline: false,
            upstreams,
            prices: prices.into(),
            replay: (self.keep_replies == Some(true)).then_some(replay),
        })
    }
}

fn keys_hint(guide: &str) -> String {
    format!("{guide} lists the config's keys")
}

/// When a regular file was last written, and its size.
pub fn file_stamp(path: &Utf8Path) -> Option<(std::time::SystemTime, u64)> {
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
    Some((metadata.modified().ok()?, metadata.len()))
}

impl CallSettings {
    /// What a segment records about how it was run.
    pub fn protocol(&self, worker: WorkerIdentity) -> Result<SegmentSetup> {
        let program = std::env::current_exe().context("cannot find attestor's own program")?;
        Ok(SegmentSetup {
            collector_version: env!("CARGO_PKG_VERSION").into(),
            collector_sha256: store::file_digest(program)?,
            worker,
            prices: self.prices.recorded(),
            prices_file_sha256: self.prices.list_sha256(),
            upstreams: self.upstreams.recorded(),
            replay: self.replay.clone(),
            fence: Some(self.fence.terms.clone()),
            job: None,
            stop_at_usd: None,
            budget: None,
        })
    }

    pub fn for_gateway(&self, audit: &Audit) -> Result<GatewaySettings> {
        let operators =
            audit.timeline.segments.iter().filter_map(|segment| segment.native_operator());
        let earlier = operators.filter_map(|it| it.protocol.replay.as_ref());
        let maker = self.replay.as_ref().map(|terms| KeyMaker::new(terms, earlier));
        let maker = maker.transpose().map_err(anyhow::Error::msg)?;
        let open_batches = audit.timeline.batches.all.list.iter().filter(|it| it.outstanding > 0);
        Ok(GatewaySettings {
            router: Router {
                upstreams: self.upstreams.by_variable.clone(),
                hosts: self.fence.hosts_for(audit, self.is_offline),
                port_owners: port_owners(),
                is_offline: self.is_offline,
            },
            intake: Intake::new(self.prices.clone(), maker),
            network: self.fence.network.clone(),
            idle: self.upstreams.idle,
            log: self.fence.log.clone(),
            unfetched_bases: open_batches
                .filter_map(|it| Some(it.submission.purchase.as_ref()?.base_digest))
                .collect(),
        })
    }
}
