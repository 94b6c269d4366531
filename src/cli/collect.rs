use anyhow::Result;
use camino::Utf8PathBuf;
use clap::Args;

use super::fence::FenceArgs;
use super::options::{Output, words};
use crate::base::Exit;
use crate::live::collect::{self, CollectRequest};
use crate::report::CollectOutcome;

/// Run your script once for each question, under a spending cap
///
/// It creates the store, or continues it. Your script, the worker, runs once for each slot: one question
/// under one setting. It finds its slot in ATTESTOR_SLOT, and its question in the file that ATTESTOR_INPUT
/// names. Its calls go through attestor, which is its proxy. What it prints becomes
/// the slot's output.
#[derive(Args)]
pub struct Collect {
    /// A new folder, or a store that `collect` made
    store: Utf8PathBuf,
    /// The run's TOML file: scenarios, arms and allowance
    #[arg(long, value_name = "FILE")]
    config: Utf8PathBuf,
    /// Start at most this many slots
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
    /// Go on although the worker's command or files have changed, and record why
    #[arg(long, value_name = "REASON", value_parser = words)]
    changed: Option<String>,
    /// Accept the config's higher allowance_usd, and record the owner's words
    #[arg(long, value_name = "INSTRUCTION", value_parser = words)]
    raise_allowance: Option<String>,
    #[command(flatten)]
    output: Output,
    /// The worker's command
    #[arg(last = true, required = true)]
    worker: Vec<String>,
    #[command(flatten)]
    fence: FenceArgs,
}

impl Collect {
    pub fn run(self) -> Result<Exit> {
        let Self { store, config, limit, changed, raise_allowance: raise, output, worker, fence } =
            self;
        let report = collect::collect(&CollectRequest {
            store,
            config,
            worker,
            limit: limit.map(usize::from),
            changed,
            raise,
            fence: fence.into(),
        })?;
        match report.outcome {
            CollectOutcome::Refused | CollectOutcome::Busy => output.refuse(&report)?,
            // Ctrl-C may have ended whatever was reading, and the exit code still says what happened.
            _ if report.exit() == Exit::Interrupted => drop(output.print(&report)),
            _ => output.print(&report)?,
        }
        Ok(report.exit())
    }
}
