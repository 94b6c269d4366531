//! The part of a config that is about the gateway, which `collect` and `run` share.

use std::sync::Arc;

use anyhow::{Context, Result};
use camino::Utf8Path;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::replay::KeyMaker;
use super::upstreams::Upstreams;
use crate::audit::Audit;
use crate::base::{Digests, json, unable};
use crate::format::{FILE_BYTES_MAX, ReplayTerms, SegmentProtocol, WorkerIdentity};
use crate::pricing::PriceBook;
use crate::store;

/// The config's `[replay]` table.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplayTable {
    #[serde(default)]
    ignore: Vec<String>,
}

impl ReplayTable {
    /// `Err` if a pattern is not a regular expression.
    pub fn terms(self, prices: &PriceBook) -> Result<ReplayTerms, String> {
        KeyMaker::new(&self.ignore, [].into_iter())?;
        Ok(ReplayTerms {
            ignore: self.ignore,
            default_output_tokens: prices.default_limits().collect(),
            ..ReplayTerms::default()
        })
    }
}

pub struct GatewaySettings {
    pub upstreams: Upstreams,
    pub prices: Arc<PriceBook>,
    /// `None` if replies are neither kept nor served.
    pub replay: Option<ReplayTerms>,
}

impl GatewaySettings {
    /// What a segment records about how it was run.
    pub fn protocol(&self, worker: WorkerIdentity) -> Result<SegmentProtocol> {
        let program = std::env::current_exe().and_then(std::fs::File::open);
        let program = program.context("cannot read attestor's own program")?;
        Ok(SegmentProtocol {
            collector_version: env!("CARGO_PKG_VERSION").into(),
            collector_sha256: store::hash_file("attestor".into(), program, Digests::Sha256)?.sha256,
            worker,
            prices: self.prices.recorded(),
            prices_file_sha256: self.prices.list_sha256(),
            upstreams: self.upstreams.recorded(),
            replay: self.replay.clone(),
        })
    }

    pub(super) fn key_maker(&self, audit: &Audit) -> Result<Option<KeyMaker>> {
        let operators = audit.segments.iter().filter_map(|segment| segment.native_operator());
        let earlier = operators.filter_map(|it| Some(&it.protocol.replay.as_ref()?.ignore[..]));
        let maker = self.replay.as_ref().map(|terms| KeyMaker::new(&terms.ignore, earlier));
        maker.transpose().map_err(anyhow::Error::msg)
    }
}

/// Reads a TOML file. `hint` says where its keys are described.
pub fn read_config<T: DeserializeOwned>(path: &Utf8Path, hint: &str) -> Result<T> {
    let bytes = store::read_supplied(path, FILE_BYTES_MAX)?;
    let text = json::saved_text(&bytes).with_context(|| format!("cannot read {path}"))?;
    toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        unable(format!("{path}:{}: {}", before.matches('\n').count() + 1, error.message()), hint)
    })
}
