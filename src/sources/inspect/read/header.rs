//! What a log says about its run as a whole.

use serde::Deserialize;

use super::records::{Decoded, SampleId, UsageTotals};
use crate::base::Time;
use crate::sources::inspect::evidence::Spec;
use crate::sources::inspect::names;

/// `_journal/start.json`, `header.json`, or all of a JSON log but its samples.
pub struct LogHeader {
    pub spec: Spec,
    pub ended: bool,
    pub succeeded: bool,
    pub recovered: bool,
    pub tokens: u64,
}

#[derive(Deserialize)]
struct HeaderFile {
    eval: SpecFile,
    status: Option<String>,
    stats: Option<Stats>,
    error: Option<ErrorFile>,
}

#[derive(Deserialize)]
struct SpecFile {
    task: String,
    task_id: String,
    task_file: Option<String>,
    eval_set_id: Option<String>,
    model: String,
    created: String,
    dataset: Dataset,
    config: Config,
    #[serde(default)]
    model_args: serde_json::Value,
}

#[derive(Deserialize)]
struct Dataset {
    samples: Option<usize>,
    sample_ids: Option<Vec<SampleId>>,
    shuffled: Option<bool>,
}

#[derive(Deserialize)]
struct Config {
    epochs: Option<u32>,
    log_samples: Option<bool>,
    limit: Option<SampleLimit>,
    sample_id: Option<serde_json::Value>,
}

/// `--limit 10` or `--limit 10-20`.
#[derive(Deserialize)]
#[serde(untagged)]
enum SampleLimit {
    First(usize),
    Range(usize, usize),
}

impl SpecFile {
    /// How many samples the run was to have, worked out from the dataset's size.
    fn planned_samples(&self) -> Option<usize> {
        if let Some(chosen) = &self.config.sample_id {
            return Some(chosen.as_array().map_or(1, Vec::len));
        }
        let size = self.dataset.samples?;
        Some(match self.config.limit {
            None => size,
            Some(SampleLimit::First(limit)) => size.min(limit),
            Some(SampleLimit::Range(start, end)) => size.min(end).saturating_sub(start),
        })
    }

    /// Versions of 2024 give no time zone. Their times only put runs in order, so any zone will do.
    fn created(&self) -> Decoded<Time> {
        let in_utc = || format!("{}Z", self.created).parse();
        let time = self.created.parse().or_else(|_| in_utc());
        time.map_err(|_| serde::de::Error::custom("`created` is not a time"))
    }
}

#[derive(Deserialize)]
struct Stats {
    #[serde(default)]
    model_usage: UsageTotals,
}

#[derive(Deserialize)]
struct ErrorFile {
    message: String,
}

pub fn decode(bytes: &[u8]) -> Decoded<LogHeader> {
    let HeaderFile { eval, status, stats, error } = serde_json::from_slice(bytes)?;
    if eval.task_id.is_empty() {
        return Err(serde::de::Error::missing_field("task_id"));
    }
    let spec = Spec {
        created: eval.created()?,
        unlisted_samples: eval.planned_samples().filter(|_| eval.dataset.sample_ids.is_none()),
        limited_from: eval.dataset.samples.filter(|_| eval.config.limit.is_some()),
        shuffled: eval.dataset.shuffled.unwrap_or(false),
        in_eval_set: eval.eval_set_id.is_some(),
        stamp: names::stamp(&eval.created),
        has_long_caches: eval.model_args["cache_ttl"] == "1h",
        task: eval.task,
        task_id: eval.task_id,
        task_file: eval.task_file,
        model: eval.model,
        sample_ids: eval.dataset.sample_ids.into_iter().flatten().map(SampleId::text).collect(),
        epochs: eval.config.epochs.unwrap_or(1),
        logs_samples: eval.config.log_samples.unwrap_or(true),
    };
    Ok(LogHeader {
        spec,
        succeeded: status.as_deref() == Some("success"),
        ended: status.is_some_and(|status| status != "started"),
        recovered: error.is_some_and(|it| it.message.starts_with("Eval recovered from crash")),
        tokens: stats.map_or(0, |stats| stats.model_usage.tokens()),
    })
}
