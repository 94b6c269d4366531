//! The two commands that show spending as it goes on.

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use anyhow::Result;
use camino::Utf8PathBuf;
use clap::Args;

use super::options::{Output, dollars};
use super::target::refuse_misnamed;
use crate::base::{Exit, Money, codes, json, quoted, unable};
use crate::format::{Dialect, Plan};
use crate::render;
use crate::report::{BudgetReport, StatusReport};
use crate::store::{self, BUDGET_PATIENCE};

const WATCH_GAP: Duration = Duration::from_millis(500);
/// A locked budget is no reason to keep the store's own figures waiting.
const BRIEF_WAIT: Duration = Duration::from_millis(500);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// Show what is spent, in flight, waiting and left, right now
///
/// It is quick, because it checks no evidence. `attestor verify` does that.
#[derive(Args)]
pub struct Status {
    /// The folder that holds plan.json
    store: Utf8PathBuf,
    /// Show it again whenever it changes, until no run is going
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
}

impl Status {
    pub fn run(self) -> Result<Exit> {
        refuse_misnamed(std::slice::from_ref(&self.store))?;
        let plan = store::load_plan(&self.store)?;
        let mut shown = Vec::new();
        loop {
            let report = self.look(&plan)?;
            let figures = json::row(&report);
            if figures != shown {
                if self.watch && !self.output.json && stdout().is_terminal() {
                    render::stdout(|out| out.write_all(CLEAR_SCREEN.as_bytes()))?;
                }
                self.output.print(&report)?;
                shown = figures;
            }
            if !self.watch || !report.running {
                return Ok(Exit::Done);
            }
            std::thread::sleep(WATCH_GAP);
        }
    }

    fn look(&self, plan: &Plan) -> Result<StatusReport> {
        let glance = store::glance(&self.store, plan)?;
        let mut report = StatusReport::of(&glance, plan.dialect == Dialect::Native);
        if let Some(terms) = glance.last_setup.and_then(|setup| setup.budget) {
            match store::read_budget(&terms.path, BRIEF_WAIT) {
                Ok(budget) => report.budget_remaining_usd = Some(budget.remaining()),
                Err(cause) => report.findings.push(codes::BUDGET_UNREAD.says(format!("{cause:#}"))),
            }
        }
        Ok(report)
    }
}

/// Make, change or show a budget that several runs share
///
/// Give the file to any number of runs on this machine, with `attestor run --budget FILE`. Together they never
/// spend more than its amount.
#[derive(Args)]
pub struct BudgetCommand {
    /// The budget's file, such as team.budget
    file: Utf8PathBuf,
    /// Make the budget with this amount, or set it to that, up or down
    #[arg(long, value_name = "USD", value_parser = dollars)]
    allowance: Option<Money>,
    #[command(flatten)]
    output: Output,
}

impl BudgetCommand {
    pub fn run(self) -> Result<Exit> {
        let file = &self.file;
        if file.symlink_metadata().is_err() {
            let hint =
                format!("to make one: attestor budget {} --allowance USD", quoted(file.as_str()));
            let amount = self
                .allowance
                .clone()
                .ok_or_else(|| unable(format!("there is no budget {file}"), hint))?;
            store::create_budget(file, amount)?;
        }
        let budget = match self.allowance {
            Some(amount) => store::update_budget(file, BUDGET_PATIENCE, |budget| {
                budget.allowance_usd = amount;
                Ok(budget.clone())
            }),
            None => store::read_budget(file, BUDGET_PATIENCE),
        };
        let hint = "it was left as it is; each store has its own books, and enters them in a new budget at its next run with --budget";
        let budget = budget.map_err(|cause| unable(format!("{cause:#}"), hint))?;
        self.output.print(&BudgetReport::of(&budget, store::is_held))?;
        Ok(Exit::Done)
    }
}
