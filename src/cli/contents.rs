//! What a run has made: its outputs and its banks.

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::options::Output;
use super::target::StoreArgs;
use crate::base::{Exit, Money, json, label};
use crate::format::{Action, ProviderAttempt, SlotKey, Tokens, layout};
use crate::recovery::way_on;
use crate::render::{self, Page};
use crate::report::{Verdict, describing_exit};
use crate::sources::store::banks_report;
use crate::store::{self, Folder};

/// Print each finished slot's output, cost and tokens, as JSON Lines
///
/// This is the only command that shows what a model said.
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
    provider_attempts: Vec<ProviderAttempt>,
    replayed_answers: Option<u32>,
}

#[derive(Serialize)]
struct Line {
    key: SlotKey,
    output: Option<Box<RawValue>>,
    /// Formed from a bank with a token-limit refusal. Null if the bank was not read.
    fallback: Option<bool>,
    /// What the row's own answered calls cost. A replayed preparation is no part of it.
    cost_usd: Money,
    /// The most that the attempt's calls of unknown outcome can have cost.
    held_usd: Money,
    calls: usize,
    input_tokens: u64,
    output_tokens: u64,
    /// Answer calls that an earlier attempt paid for. They are no part of the figures above.
    #[serde(skip_serializing_if = "Option::is_none")]
    replayed_answers: Option<u32>,
}

impl Outputs {
    pub fn run(self) -> Result<Exit> {
        self.store.check(|checked| {
            let root = Folder::root(&self.store.store)?;
            let done = (0..checked.timeline().rows.len()).filter(|slot| {
                checked.timeline().history.state(*slot).is_some_and(Action::is_done)
            });
            let mut lines = done
                .filter_map(|slot| Some((slot, checked.timeline().rows[slot]?)))
                .map(|(slot, row)| {
                    let bytes = store::read_again(&root, row.path(), row.sha256())?;
                    let content: RowContent = json::decode_members(
                        &bytes,
                        &["output", "answer", "provider_attempts", "replayed_answers"],
                    )?;
                    let tokens = |side: fn(&Tokens) -> u64| {
                        content
                            .provider_attempts
                            .iter()
                            .map(|it| side(&it.usage.tokens))
                            .fold(0, u64::saturating_add)
                    };
                    let calls = checked
                        .timeline()
                        .attempts
                        .of(slot)
                        .last()
                        .into_iter()
                        .flat_map(|it| checked.timeline().attempts.calls(it));
                    let held = calls
                        .filter(|it| {
                            it.call.is_unresolved()
                                && !checked
                                    .timeline()
                                    .holds
                                    .is_closed(label(&layout::ledger(it.segment)), it.call.index)
                        })
                        .map(|it| &it.call.reservation);
                    anyhow::Ok(json::row(&Line {
                        key: row.record.slot,
                        replayed_answers: content.replayed_answers,
                        cost_usd: row.record.cost(),
                        held_usd: held.sum(),
                        calls: row.record.charges.len(),
                        input_tokens: tokens(|it| it.input_tokens),
                        output_tokens: tokens(|it| it.output_tokens),
                        output: content.output.or(content.answer),
                        fallback: checked.timeline().is_fallback(slot),
                    }))
                });
            let mut failure = Ok(());
            render::stdout(|out| {
                lines
                    .by_ref()
                    .map_while(|line| line.map_err(|error| failure = Err(error)).ok())
                    .try_for_each(|line| out.write_all(&line))
            })?;
            let mut page = Page::default();
            if checked.verdict() == Verdict::Damaged {
                page.caveat(Verdict::Damaged, "outputs may be missing or wrong");
                page.side_findings(&checked.findings);
            }
            page.next(&way_on(checked, &self.store.paths()));
            page.eprint();
            failure.map(|()| describing_exit(&checked.findings))
        })
    }
}

/// List the banks: the recorded replies that a scenario's slots share
#[derive(Args)]
pub struct Banks {
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    output: Output,
}

impl Banks {
    pub fn run(self) -> Result<Exit> {
        let report = self.store.check(|checked| Ok(banks_report(checked, &self.store.paths())))?;
        self.output.print(&report)?;
        Ok(describing_exit(&report.findings))
    }
}
