use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use clap::{ArgGroup, Args};

use super::options::{Output, dollars, words};
use super::target::StoreArgs;
use crate::base::{Exit, Money, Time, codes};
use crate::format::Embedded;
use crate::recovery::settle::{self, HandCost, NamedCalls, SettlePlan, SettleRequest};
use crate::report::{NextStep, SettleOutcome, SettleReport, SuggestedCommand};
use crate::sources::store::settlement_view;
use crate::store;

/// For all the files of one settlement together, which embeds them.
const EVIDENCE_BYTES_MAX: u64 = 256 << 20;

/// Record what calls of unknown outcome really cost, once you know
///
/// Take the cost from an invoice, or give a provider's usage report. It adds one file under settlements/,
/// and changes no ledger. Money that is no longer held can be spent again by `run` and `collect`.
#[derive(Args)]
#[command(group(ArgGroup::new("basis").required(true).args(["usage", "ledger", "status", "batch"])))]
pub struct Settle {
    #[command(flatten)]
    store: StoreArgs,
    /// The decision in your own words, which go on record
    #[arg(long, value_name = "TEXT", value_parser = words)]
    instruction: String,
    /// OpenAI's or Anthropic's usage report, grouped by model: one file for each page
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["call", "cost", "evidence", "replace"], help_heading = "By a usage report")]
    usage: Vec<Utf8PathBuf>,
    /// Refuse a report that was saved less than this long after the last held call
    #[arg(
        long,
        value_name = "MINUTES",
        default_value_t = 60,
        requires = "usage",
        help_heading = "By a usage report"
    )]
    lag: u32,
    /// Say that this host, such as a proxy, passed its calls on to the report's account (repeatable)
    #[arg(long, value_name = "HOST", requires = "usage", help_heading = "By a usage report")]
    same_account: Vec<String>,
    /// The held call's ledger, as `reconcile` names it
    #[arg(long, value_name = "NAME", requires_all = ["call", "cost"], help_heading = "By hand")]
    ledger: Option<String>,
    /// The call's number in that ledger
    #[arg(long, value_name = "N", help_heading = "By hand")]
    call: Option<u32>,
    /// Instead of one call, every held call that ended in this HTTP status
    #[arg(
        long,
        value_name = "N",
        requires = "cost",
        conflicts_with = "call",
        help_heading = "By hand"
    )]
    status: Option<u16>,
    /// Instead of one call, every outstanding line of this batch; their results are then never fetched
    #[arg(
        long,
        value_name = "ID",
        requires = "cost",
        conflicts_with = "call",
        help_heading = "By hand"
    )]
    batch: Option<String>,
    /// What it really cost, or each of them
    #[arg(long, value_name = "USD", value_parser = dollars, help_heading = "By hand")]
    cost: Option<Money>,
    /// A file that shows the cost, such as the invoice; a copy goes into the store
    #[arg(long, value_name = "FILE", help_heading = "By hand")]
    evidence: Option<Utf8PathBuf>,
    /// Supersede an earlier settlement of this call; both stay on record
    #[arg(long, help_heading = "By hand")]
    replace: bool,
    /// Check everything and say what would be settled, but write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

impl Settle {
    pub fn run(self) -> Result<Exit> {
        self.store.refuse_if_no_store()?;
        let mut report = SettleReport {
            outcome: SettleOutcome::Refused,
            dry_run: self.dry_run,
            added: Vec::new(),
            path: None,
            settlement: None,
            next: Vec::new(),
            findings: Vec::new(),
        };
        let exit = match settle::settle(&self.request()?, self.dry_run)? {
            None => {
                report
                    .findings
                    .push(codes::STORE_BUSY.says("another process is writing to the store"));
                Exit::Busy
            }
            Some(SettlePlan::Refuse(findings)) => {
                report.findings = findings;
                Exit::Failed
            }
            Some(SettlePlan::Repeat(path)) => {
                (report.outcome, report.path) = (SettleOutcome::Repeated, Some(path));
                Exit::Done
            }
            Some(SettlePlan::Add(path, settlement, warnings)) => {
                let totals = SuggestedCommand::OnStore("reconcile", self.store.paths());
                report
                    .next
                    .extend((!self.dry_run).then(|| NextStep::run("See the new totals:", totals)));
                report.settlement = Some(settlement_view(&path, &settlement));
                (report.outcome, report.findings) = (SettleOutcome::Recorded, warnings);
                (report.added, report.path) = (vec![path.clone()], Some(path));
                Exit::Done
            }
        };
        if exit == Exit::Done {
            self.output.print(&report)?
        } else {
            self.output.refuse(&report)?
        }
        Ok(exit)
    }

    fn request(&self) -> Result<SettleRequest> {
        let (mut evidence, mut room) = (Vec::new(), EVIDENCE_BYTES_MAX);
        for path in self.usage.iter().chain(&self.evidence) {
            let bytes = store::read_supplied(path, room)?;
            room -= bytes.len() as u64;
            evidence.push(Embedded(bytes));
        }
        let one = self
            .ledger
            .clone()
            .zip(self.call)
            .map(|(ledger, index)| NamedCalls::One { ledger, index });
        let many =
            self.status.map(NamedCalls::WithStatus).or(self.batch.clone().map(NamedCalls::OfBatch));
        let by_hand = one.or(many).zip(self.cost.clone());
        Ok(SettleRequest {
            paths: self.store.paths(),
            instruction: self.instruction.clone(),
            evidence,
            pages_saved_at: self.usage.iter().filter_map(|path| saved_at(path)).collect(),
            lag_minutes: self.lag,
            same_account: self.same_account.clone(),
            by_hand: by_hand.map(|(calls, cost)| HandCost {
                calls,
                cost,
                may_replace: self.replace,
            }),
        })
    }
}

fn saved_at(path: &Utf8Path) -> Option<Time> {
    let age = path.metadata().ok()?.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
    Time::from_microseconds(age.as_micros().try_into().ok()?)
}
