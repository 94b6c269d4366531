//! What a config says about slots: the plan, and the scenarios that it names.

use anyhow::{Context, Result};
use camino::Utf8Path;
use serde_json::{Value, json};

use crate::base::{Digest, Digests, Hasher, Time, json, quoted, unable};
use crate::format::{Dialect, Limits, NativePlan, Plan};
use crate::live::config::ConfigFile;
use crate::{store, wire};

const SCENARIOS_BYTES_MAX: u64 = 1 << 30;
const WORKERS_MAX: usize = 256;

pub struct SlotPlan {
    /// The plan that a new store would get.
    pub bytes: Vec<u8>,
    pub plan: Plan,
    /// Each scenario's line.
    pub inputs: Vec<String>,
    pub workers: usize,
    pub max_failures: usize,
}

impl SlotPlan {
    pub fn of(file: &ConfigFile) -> Result<Self> {
        let scenarios: Vec<_> = match (&file.scenarios, &file.scenarios_file) {
            (Some(names), None) => names
                .iter()
                .map(|id| {
                    Scenario::new(id.clone(), json!({ "id": id }).to_string(), &json!({ "id": id }))
                })
                .collect(),
            (None, Some(name)) => read_scenarios(&file.beside(name))?,
            _ => return Err(file.invalid("give either scenarios or scenarios_file")),
        };
        if scenarios.is_empty() {
            let name = file.scenarios_file.as_ref();
            return Err(file.invalid(
                name.map_or("scenarios is empty".into(), |it| format!("{it} has no scenario")),
            ));
        }
        let allowance = file
            .allowance_usd
            .clone()
            .ok_or_else(|| file.invalid("missing field `allowance_usd`"))?;
        let mut inputs = Hasher::new(Digests::Sha256);
        scenarios.iter().for_each(|scenario| inputs.update(scenario.sha256.to_string().as_bytes()));
        let (names, lines) =
            scenarios.into_iter().map(|scenario| (scenario.id, scenario.line)).unzip();
        let bytes = json::canonical(&NativePlan {
            version: Dialect::Native,
            created_at: Time::now(),
            scenarios: names,
            arms: file.arms.clone().unwrap_or_else(|| vec!["default".into()]),
            inputs_sha256: inputs.finish().0,
            allowance_usd: allowance.0,
            limits: Limits {
                deadline_seconds: file.deadline_seconds.map(u32::from),
                slot_seconds: file.slot_seconds.map(u32::from),
                slot_cost_usd: file.slot_cost_usd.clone().map(|amount| amount.0),
            },
        });
        let workers = file.workers.map_or(1, usize::from);
        if workers > WORKERS_MAX {
            return Err(file.invalid(format!("workers is at most {WORKERS_MAX}")));
        }
        Ok(Self {
            plan: Plan::decode(&bytes).map_err(|reason| file.invalid(reason))?,
            bytes,
            inputs: lines,
            workers,
            max_failures: file.max_failures.map_or(3, usize::from),
        })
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
    let scenarios = (1..).zip(lines).map(|(position, (number, line)): (usize, (usize, _))| {
        let invalid = |reason: &dyn std::fmt::Display| {
            unable(
                format!("{path}:{number}: {reason}"),
                r#"each line is one JSON object; its "id" or "task_id", if it has one, is its own"#,
            )
        };
        // Python writes NaN for a missing number.
        let value: Value = json::decode(line.as_bytes())
            .or_else(|_| json::decode(&wire::mended(line.as_bytes())))
            .map_err(|reason| invalid(&reason))?;
        let members = value.as_object().ok_or_else(|| invalid(&"it is not a JSON object"))?;
        let id = match ["id", "task_id"]
            .iter()
            .find_map(|key| members.get(*key).filter(|it| !it.is_null()))
        {
            Some(Value::String(id)) if !id.starts_with('\0') => id.clone(),
            Some(Value::Number(id)) if !id.is_f64() => id.to_string(),
            Some(_) => return Err(invalid(&"its id is neither text nor a whole number")),
            // Blank lines are not counted, so that saving the file another way changes no id.
            None => position.to_string(),
        };
        match first_lines.insert(id.clone(), number) {
            Some(first) => Err(invalid(&format!("id {id} is already on line {first}"))),
            None => Ok(Scenario::new(id, line.to_owned(), &value)),
        }
    });
    scenarios.collect()
}
