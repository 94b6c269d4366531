//! What a run has made: its outputs and its banks.

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::options::Output;
use super::target::StoreArgs;
use crate::base::{Exit, json};
use crate::format::{Action, SlotKey};
use crate::render::{self, Page};
use crate::report::describing_exit;
use crate::run::Verdict;
use crate::sources::store::banks_report;
use crate::store;

/// Print each finished slot's key and output, as JSON Lines
///
/// This is the one command that shows content.
#[derive(Args)]
#[command(mut_arg("json", |arg| arg.help("Changes nothing: the output is always JSON Lines")))]
pub struct Outputs {
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    _output: Output,
}

#[derive(Deserialize)]
struct RowContent {
    output: Option<Box<RawValue>>,
    /// The reference collector's name for it.
    answer: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Line {
    key: SlotKey,
    output: Option<Box<RawValue>>,
    /// Formed from a bank with a token-limit refusal. Null if the bank was not read.
    fallback: Option<bool>,
}

impl Outputs {
    pub fn run(self) -> Result<Exit> {
        self.store.check(|checked| {
            let done = (0..checked.rows.len())
                .filter(|slot| checked.history.state(*slot).is_some_and(Action::is_done));
            let mut lines =
                done.filter_map(|slot| Some((slot, checked.rows[slot]?))).map(|(slot, row)| {
                    let bytes = store::read_again(&self.store.store, row.path(), row.sha256())?;
                    let content: RowContent = json::decode_members(&bytes, &["output", "answer"])?;
                    anyhow::Ok(json::row(&Line {
                        key: row.slot,
                        output: content.output.or(content.answer),
                        fallback: checked.is_fallback(slot),
                    }))
                });
            let mut failure = Ok(());
            render::stdout(|out| {
                lines
                    .by_ref()
                    .map_while(|line| line.map_err(|error| failure = Err(error)).ok())
                    .try_for_each(|line| out.write_all(&line))
            })?;
            if checked.verdict() == Verdict::Damaged {
                let mut page = Page::default();
                page.caveat(Verdict::Damaged, "outputs may be missing or wrong");
                page.side_findings(&checked.findings);
                page.eprint();
            }
            failure.map(|()| describing_exit(&checked.findings))
        })
    }
}

/// List the banks: version, calls, refusals, and the rows that use each
#[derive(Args)]
pub struct Banks {
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    output: Output,
}

impl Banks {
    pub fn run(self) -> Result<Exit> {
        let report = self.store.check(|checked| Ok(banks_report(checked)))?;
        self.output.print(&report)?;
        Ok(describing_exit(&report.findings))
    }
}
