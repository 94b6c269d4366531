//! Ties a log or a score file to the run that wrote it.

use std::collections::BTreeMap;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::commands::{CommandRun, CommandState};
use super::model::Dossier;
use super::verdict::Verdict;
use crate::base::{Digest, Money, count, unable};

#[derive(Serialize, JsonSchema)]
pub struct ResultCheck {
    pub path: String,
    pub sha256: Digest,
    /// The latest run that got a reply and wrote these bytes. Null if none did.
    pub run: Option<u32>,
    /// How many of the store's runs made a call.
    pub runs: usize,
    /// Whether that run finished.
    pub is_complete: bool,
    /// In a sentence.
    #[serde(skip)]
    pub detail: String,
}

impl ResultCheck {
    pub fn of(dossier: &Dossier, path: &str, sha256: Digest) -> Result<Self> {
        let Some(runs) = &dossier.progress.runs else {
            if dossier.verdict != Verdict::Damaged {
                return Err(unable(
                    "--result is for a store that `attestor run` made",
                    "bind other files with `attest --include`",
                ));
            }
            let detail = format!("the evidence is too damaged to show which run wrote {path}");
            return Ok(Self {
                path: path.into(),
                sha256,
                run: None,
                runs: 0,
                is_complete: false,
                detail,
            });
        };
        let wrote = |it: &&CommandRun| it.results.values().any(|digest| *digest == sha256);
        let got = |it: &CommandRun| it.bought_replies + it.replayed_calls.unwrap_or(0);
        let maker = runs.iter().filter(|it| got(it) + it.batch_replies > 0).rfind(wrote);
        let detail = match (maker, runs.iter().rfind(wrote)) {
            (Some(it), _) if it.batch_replies > 0 => format!(
                "{path} was written by run {} of {}, which got {} from batches and {}",
                it.number,
                runs.len(),
                count(it.batch_replies, "reply"),
                it.ending
            ),
            (Some(it), _) => format!(
                "{path} was written by run {} of {}, which got {} ({} bought and {} replayed) and {}",
                it.number,
                runs.len(),
                count(got(it), "reply"),
                it.bought_replies,
                it.replayed_calls.unwrap_or(0),
                it.ending
            ),
            (None, Some(it)) => {
                format!("{path} was written by run {}, which got no reply", it.number)
            }
            (None, None) => {
                format!("no run of this store wrote {path}, or it has been changed since")
            }
        };
        let is_complete = maker.is_some_and(|it| it.state == CommandState::Complete);
        let (run, runs) =
            (maker.map(|it| it.number), runs.iter().filter(|it| it.made_calls).count());
        Ok(Self { path: path.into(), sha256, run, runs, is_complete, detail })
    }
}

/// A log or a score file, and what went into it.
#[derive(Serialize, JsonSchema)]
pub struct ResultOrigin {
    pub path: String,
    pub sha256: Digest,
    /// Null if the run made no call.
    pub job: Option<String>,
    /// The run that wrote it.
    pub run: u32,
    /// Whether that run left its job finished.
    pub is_complete: bool,
    /// The files that its command line named, as they were at its start.
    pub inputs: BTreeMap<String, Digest>,
    /// The replies that the run got, with those of any runs that it carried on. Nothing shows which of them the
    /// command put in this file.
    pub calls: Vec<CallsOfRun>,
    /// What those cost, whichever run paid. A reply of unknown cost adds nothing.
    pub cost_usd: Money,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct CallsOfRun {
    /// The run that bought them.
    pub run: u32,
    pub count: usize,
    /// Their numbers in its ledger, as in `1-40,42`.
    pub numbers: String,
    pub cost_usd: Money,
    pub of_unknown_cost: usize,
}
