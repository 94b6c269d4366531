use std::ffi::OsString;

use anyhow::Result;
use camino::Utf8PathBuf;
use clap::Args;

use super::fence::FenceArgs;
use super::options::{dollars, one_of};
use crate::base::{Exit, Label, Money, label};
use crate::format::ReplayChoice;
use crate::live::run::{self, RunRequest};
use crate::render;
use crate::rules::JobWish;

/// Run any command under a spending cap, and reuse the replies that you paid for
///
/// The command runs unchanged, with attestor as its proxy. Every reply is kept in the store. If anything dies,
/// run the same line again: the replies that were paid for are served from the store, and only the rest are
/// bought.
///
/// It exits as the command did. It exits 125 if attestor refused to start the command, failed, or
/// refused one of its calls.
#[derive(Args)]
pub struct RunCommand {
    /// A new folder, or a store that `run` made
    store: Utf8PathBuf,
    /// The most that all of the store's runs together may spend; a higher one later is recorded as a raise
    #[arg(long, value_name = "USD", value_parser = above_zero)]
    allowance: Option<Money>,
    /// Also stay within this budget, which other stores share; `attestor budget` makes one
    ///
    /// The store remembers it. A new store with no --allowance takes the budget's amount.
    #[arg(long, value_name = "FILE")]
    budget: Option<Utf8PathBuf>,
    /// What you mean to spend: no call is sent once the store's spend and holds have reached this
    ///
    /// Calls in flight do not count, and they finish. With room under the allowance, no call has to wait. The store
    /// remembers the amount until a later run gives another.
    #[arg(long, value_name = "USD", value_parser = above_zero)]
    stop_at: Option<Money>,
    /// What to reserve for a call that has no bound of its own, as with the provider's web search
    #[arg(long, value_name = "USD", value_parser = above_zero)]
    max_call_usd: Option<Money>,
    /// The job that this run belongs to; without it, each command line is a job of its own
    #[arg(long, value_name = "NAME", value_parser = job_name)]
    job: Option<Label>,
    /// A price list in the shape of LiteLLM's; without it, that list is fetched
    #[arg(long, value_name = "FILE")]
    prices: Option<Utf8PathBuf>,
    /// A TOML file with upstreams, prices, limits, and text to ignore in prompts
    #[arg(long, value_name = "FILE")]
    config: Option<Utf8PathBuf>,
    /// If attestor itself was killed, record a recovery and go on
    #[arg(long)]
    resume: bool,
    /// Serve kept replies only; send no model call, and write nothing to the store
    #[arg(long)]
    offline: bool,
    /// Which kept replies to serve; without it attestor chooses, or stops and asks
    ///
    /// `undelivered` serves the replies that no command has seen. The others add to those: `unfinished` the
    /// replies that the job got since it last finished, `own` all that the job got, and `all` every job's.
    /// `none` serves nothing. With --offline the default is `all`.
    #[arg(long, value_name = "WHICH")]
    #[arg(value_parser = one_of(&[ReplayChoice::Unfinished, ReplayChoice::Undelivered, ReplayChoice::Own, ReplayChoice::All, ReplayChoice::None]))]
    replay: Option<ReplayChoice>,
    /// Bind what the command writes to this file or folder to the run (repeatable)
    ///
    /// Inspect AI's logs, and files on the command line that it writes, are bound without this. With --offline,
    /// name a result to get the replies of the run that wrote it.
    #[arg(long = "result", value_name = "PATH")]
    results: Vec<Utf8PathBuf>,
    /// The command, with its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    fence: FenceArgs,
}

fn above_zero(text: &str) -> Result<Money, &'static str> {
    let amount = dollars(text)?;
    if amount.is_positive() { Ok(amount) } else { Err("the amount must be above zero") }
}

fn job_name(text: &str) -> Result<Label, &'static str> {
    let name = text.trim();
    let is_plain = !name.starts_with('-') && !name.contains(char::is_control);
    match name.chars().count() {
        1..=100 if is_plain => Ok(label(name)),
        _ => Err("a job's name is one line of 1 to 100 characters, and does not start with a dash"),
    }
}

impl RunCommand {
    pub fn run(self) -> Result<Exit> {
        let request = RunRequest {
            store: self.store,
            allowance: self.allowance,
            budget: self.budget,
            stop_at: self.stop_at,
            max_call_usd: self.max_call_usd,
            prices: self.prices,
            config: self.config,
            resume: self.resume,
            wish: JobWish { job: self.job, replay: self.replay },
            results: self.results,
            fence: self.fence.into(),
            command: self.command,
        };
        let report = if self.offline { run::offline(&request)? } else { run::online(&request)? };
        render::wrapping::summary(&report).eprint();
        Ok(report.exit())
    }
}
