//! The settings of a run, from its options and its optional TOML file.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;

use super::request::WrapRequest;
use crate::base::{Digests, Money, Time, json, unable};
use crate::format::{CommandPlan, CommandPlanVersion, WorkerIdentity};
use crate::gateway::{GatewaySettings, ReplayTable, UpstreamTable, Upstreams, read_config};
use crate::pricing::{ConfigAmount, PriceBook, PriceTable};
use crate::store;

const KEYS: &str = "docs/wrapping.md lists the config's keys";
/// A reply that is waited for is kept, and a reasoning model can take minutes.
const DRAIN_SECONDS: u32 = 600;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigFile {
    allowance_usd: Option<ConfigAmount>,
    deadline_seconds: Option<NonZeroU32>,
    pin: Vec<Utf8PathBuf>,
    upstream: UpstreamTable,
    prices_file: Option<Utf8PathBuf>,
    prices: BTreeMap<String, PriceTable>,
    keep_replies: Option<bool>,
    replay: ReplayTable,
}

pub struct WrapConfig {
    pub allowance: Option<Money>,
    pub deadline_seconds: Option<u32>,
    pub command: WorkerIdentity,
    pub gateway: GatewaySettings,
}

impl WrapConfig {
    /// An option comes before the file's key of the same meaning.
    pub fn read(request: &WrapRequest) -> Result<Self> {
        let path = request.config.as_deref();
        let file: ConfigFile =
            path.map(|path| read_config(path, KEYS)).transpose()?.unwrap_or_default();
        let invalid = |reason: String| {
            unable(path.map_or(reason.clone(), |path| format!("{path}: {reason}")), KEYS)
        };
        let beside = |name: &Utf8Path| {
            path.and_then(Utf8Path::parent).map_or(name.into(), |it| it.join(name))
        };
        if file.keep_replies == Some(false) {
            return Err(invalid(
                "`run` always keeps replies, so keep_replies cannot be false".into(),
            ));
        }
        let list_path = request.prices.clone().or(file.prices_file.as_deref().map(beside));
        let list = list_path.as_deref().map(store::read_price_list).transpose()?;
        let prices = PriceBook::new(file.prices, list).map_err(invalid)?;
        let mut upstream = file.upstream.with_defaults();
        upstream.drain_seconds.get_or_insert(DRAIN_SECONDS);
        let mut command =
            WorkerIdentity { command_sha256: request.command_sha256(), files: BTreeMap::new() };
        for name in file.pin {
            let source = std::fs::File::open(beside(&name))
                .with_context(|| format!("cannot read {name}"))?;
            let pinned = store::hash_file(name.to_string(), source, Digests::Sha256)?;
            command.files.insert(name.into(), pinned.sha256);
        }
        Ok(Self {
            allowance: request.allowance.clone().or(file.allowance_usd.map(|amount| amount.0)),
            deadline_seconds: file.deadline_seconds.map(u32::from),
            command,
            gateway: GatewaySettings {
                upstreams: Upstreams::new(&upstream).map_err(invalid)?,
                replay: Some(file.replay.terms(&prices).map_err(invalid)?),
                prices: prices.into(),
            },
        })
    }

    /// The plan of a new store.
    pub fn plan(&self) -> Result<Vec<u8>> {
        let allowance_usd = self.allowance.clone().filter(Money::is_positive).ok_or_else(|| {
            unable(
                "a new store needs an allowance above zero",
                "say how many dollars it may spend, as in --allowance 20",
            )
        })?;
        Ok(json::canonical(&CommandPlan {
            version: CommandPlanVersion::V1,
            created_at: Time::now(),
            allowance_usd,
            deadline_seconds: self.deadline_seconds,
        }))
    }
}
