//! The run's TOML file, and the scenarios that it names.

use crate::gateway::{GatewaySettings, ReplayTable, read_config};
use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::{Digest, Digests, Hasher, Money, Time, json, quoted, unable};
use crate::format::{Dialect, Limits, NativePlan, Plan};
use crate::gateway::{UpstreamTable, Upstreams};
use crate::pricing::{ConfigAmount, PriceBook, PriceTable};
use crate::store;

const SCENARIOS_BYTES_MAX: u64 = 1 << 30;
const WORKERS_MAX: usize = 256;
const KEYS: &str = "docs/collecting.md lists the config's keys";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    scenarios: Option<Vec<String>>,
    scenarios_file: Option<Utf8PathBuf>,
    arms: Option<Vec<String>>,
    allowance_usd: ConfigAmount,
    workers: Option<NonZeroUsize>,
    max_failures: Option<NonZeroUsize>,
    deadline_seconds: Option<NonZeroU32>,
    slot_seconds: Option<NonZeroU32>,
    slot_cost_usd: Option<ConfigAmount>,
    #[serde(default)]
    pin: Vec<Utf8PathBuf>,
    upstream: UpstreamTable,
    prices_file: Option<Utf8PathBuf>,
    #[serde(default)]
    prices: BTreeMap<String, PriceTable>,
    #[serde(default)]
    keep_replies: bool,
    #[serde(default)]
    replay: ReplayTable,
}

pub struct Config {
    /// The plan that a new store would get.
    pub plan_bytes: Vec<u8>,
    pub plan: Plan,
    /// Each scenario's line.
    pub inputs: Vec<String>,
    pub workers: usize,
    pub max_failures: usize,
    /// As written in the config, and where each is from here.
    pub pinned: Vec<(String, Utf8PathBuf)>,
    pub gateway: GatewaySettings,
}

impl Config {
    pub fn read(path: &Utf8Path) -> Result<Self> {
        let file: ConfigFile = read_config(path, KEYS)?;
        let invalid = |reason: &dyn std::fmt::Display| unable(format!("{path}: {reason}"), KEYS);
        let beside = |file: &Utf8Path| path.parent().unwrap_or(path).join(file);
        let scenarios: Vec<_> = match (&file.scenarios, &file.scenarios_file) {
            (Some(names), None) => names
                .iter()
                .map(|id| {
                    Scenario::new(id.clone(), json!({ "id": id }).to_string(), &json!({ "id": id }))
                })
                .collect(),
            (None, Some(name)) => read_scenarios(&beside(name))?,
            _ => return Err(invalid(&"give either scenarios or scenarios_file")),
        };
        if scenarios.is_empty() {
            return Err(invalid(
                &file
                    .scenarios_file
                    .map_or("scenarios is empty".into(), |name| format!("{name} has no scenario")),
            ));
        }
        let mut inputs = Hasher::new(Digests::Sha256);
        scenarios.iter().for_each(|scenario| inputs.update(scenario.sha256.to_string().as_bytes()));
        let (names, lines) =
            scenarios.into_iter().map(|scenario| (scenario.id, scenario.line)).unzip();
        let plan_bytes = json::canonical(&NativePlan {
            version: Dialect::Native,
            created_at: Time::now(),
            scenarios: names,
            arms: file.arms.unwrap_or_else(|| vec!["default".into()]),
            inputs_sha256: inputs.finish().0,
            allowance_usd: file.allowance_usd.0,
            limits: Limits {
                deadline_seconds: file.deadline_seconds.map(u32::from),
                slot_seconds: file.slot_seconds.map(u32::from),
                slot_cost_usd: file.slot_cost_usd.map(|amount| amount.0),
            },
        });
        let workers = file.workers.map_or(1, usize::from);
        if workers > WORKERS_MAX {
            return Err(invalid(&format!("workers is at most {WORKERS_MAX}")));
        }
        if file.prices.is_empty() && file.prices_file.is_none() {
            return Err(invalid(
                &"no model has a price, so every call would be refused; add prices_file, or [prices.MODEL]",
            ));
        }
        let upstream = &file.upstream;
        if upstream.openai.is_none() && upstream.anthropic.is_none() && upstream.env.is_empty() {
            return Err(invalid(&"[upstream] needs openai, anthropic or env; there is no default"));
        }

        let list = file
            .prices_file
            .as_deref()
            .map(|name| store::read_price_list(&beside(name)))
            .transpose()?;
        let prices = PriceBook::new(file.prices, list).map_err(|reason| invalid(&reason))?;
        let replay = file.replay.terms(&prices).map_err(|reason| invalid(&reason))?;
        let gateway = GatewaySettings {
            upstreams: Upstreams::new(upstream).map_err(|reason| invalid(&reason))?,
            prices: prices.into(),
            replay: file.keep_replies.then_some(replay),
        };
        Ok(Self {
            plan: Plan::decode(&plan_bytes).map_err(|reason| invalid(&reason))?,
            plan_bytes,
            inputs: lines,
            workers,
            max_failures: file.max_failures.map_or(3, usize::from),
            pinned: file.pin.iter().map(|name| (name.to_string(), beside(name))).collect(),
            gateway,
        })
    }

    pub fn allowance(&self) -> &Money {
        &self.plan.allowance
    }
}

struct Scenario {
    id: String,
    line: String,
    /// Of its meaning rather than its bytes, so that saving the file another way changes nothing.
    sha256: Digest,
}

impl Scenario {
    fn new(id: String, line: String, value: &Value) -> Self {
        Self { id, line, sha256: Digest::of(json::presorted(value)) }
    }
}

fn read_scenarios(path: &Utf8Path) -> Result<Vec<Scenario>> {
    let bytes = store::read_supplied(path, SCENARIOS_BYTES_MAX)?;
    let text = json::saved_text(&bytes).with_context(|| format!("cannot read {path}"))?;
    if text.trim_start().starts_with('[') {
        return Err(unable(
            format!("{path} is a JSON array, and must be JSON Lines: one object on each line"),
            format!("convert it with: jq -c '.[]' {}", quoted(path.as_str())),
        ));
    }
    let mut first_lines = foldhash::HashMap::default();
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
    let scenarios = lines.map(|(number, line): (usize, _)| {
        let invalid = |reason: &dyn std::fmt::Display| {
            unable(
                format!("{path}:{number}: {reason}"),
                r#"each line is one JSON object with its own "id""#,
            )
        };
        let value: Value = json::decode(line.as_bytes()).map_err(|reason| invalid(&reason))?;
        let id = match &value["id"] {
            Value::String(id) => id.clone(),
            Value::Number(id) if !id.is_f64() => id.to_string(),
            _ => return Err(invalid(&r#"it has no "id" that is text or a whole number"#)),
        };
        match first_lines.insert(id.clone(), number) {
            Some(first) => Err(invalid(&format!("id {id} is already on line {first}"))),
            None => Ok(Scenario::new(id, line.to_owned(), &value)),
        }
    });
    scenarios.collect()
}
