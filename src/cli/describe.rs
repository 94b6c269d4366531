//! The commands that only describe: they exit 1 on damage, and 0 otherwise.

use anyhow::Result;
use camino::Utf8PathBuf;
use clap::Args;

use super::options::{Output, one_of};
use super::target::{SourceOptions, StoreArgs, Target, is_bare, refuse_misnamed};
use crate::base::{Digests, Exit, unable};
use crate::recovery::way_on;
use crate::report::{
    Basis, Dossier, DossierLists, ProvenanceReport, Reconciliation, SlotsReport, describing_exit,
};
use crate::sources::store::result_origins;

/// Add up what was spent, and the most that the bill can be
///
/// A call whose outcome is unknown may have been billed, so the most that it can have cost is "held".
/// Each such call is listed with what you need to look it up on an invoice.
#[derive(Args)]
pub struct Reconcile {
    /// A store, ledger files, or Inspect AI logs or a folder of them
    #[arg(value_name = "STORE", required = true)]
    paths: Vec<Utf8PathBuf>,
    #[command(flatten)]
    options: SourceOptions,
    #[command(flatten)]
    output: Output,
}

impl Reconcile {
    pub fn run(mut self) -> Result<Exit> {
        self.options.may_use_cached_prices = true;
        if is_bare(&self.paths) {
            refuse_misnamed(&self.paths)?;
        }
        let read = |dossier: &Dossier| Ok(Reconciliation::of(dossier));
        let report = match is_bare(&self.paths) {
            // Here they keep the names that were given.
            true => self.options.examine_bare(&self.paths, None, Digests::Sha256, read)?,
            false => self.options.examine(&self.paths, Digests::Sha256, read)?,
        };
        self.output.print(&report)?;
        Ok(describing_exit(&report.findings))
    }
}

/// Show what finished, and which unfinished work is safe to run again
///
/// A slot is one unit of planned work, such as one question under one setting. Each unfinished slot
/// is listed with the evidence of what happened to it.
#[derive(Args)]
pub struct Slots {
    #[command(flatten)]
    target: Target,
    /// Also list every planned slot
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    output: Output,
}

impl Slots {
    pub fn run(self) -> Result<Exit> {
        if is_bare(&self.target.paths) {
            refuse_misnamed(&self.target.paths)?;
            return Err(unable(
                "that is not a store: bare ledgers have no slots",
                "name the folder that holds plan.json, or use `attestor reconcile`",
            ));
        }
        let report = self
            .target
            .examine(Digests::Sha256, |dossier| Ok(SlotsReport::of(dossier, self.all)))?;
        self.output.print(&report)?;
        Ok(describing_exit(&report.findings))
    }
}

/// Show everything that happened to one slot, in order
#[derive(Args)]
#[command(override_usage = "attestor explain [OPTIONS] <STORE>... <SLOT>")]
pub struct Explain {
    /// A store or Inspect AI logs, and then the slot's key: its parts joined by `/`, or a JSON list
    // One list, because clap lets no option stand between a list and a later argument.
    #[arg(value_name = "STORE> <SLOT", required = true)]
    words: Vec<Utf8PathBuf>,
    #[command(flatten)]
    options: SourceOptions,
    #[command(flatten)]
    output: Output,
}

impl Explain {
    pub fn run(self) -> Result<Exit> {
        let Some((slot, paths)) = self.words.split_last().filter(|(_, paths)| !paths.is_empty())
        else {
            return Err(unable(
                "no slot is named",
                "give its key after the store; `attestor slots --all` lists every slot",
            ));
        };
        let report = self
            .options
            .examine(paths, Digests::Sha256, |dossier| dossier.explain(slot.as_str()))?;
        self.output.print(&report)?;
        Ok(describing_exit(&report.findings))
    }
}

/// Show which run and which calls produced each result
#[derive(Args)]
pub struct Provenance {
    #[command(flatten)]
    store: StoreArgs,
    /// Show only the results that were imported, are in a segment report, or were derived after a crash
    #[arg(long, value_parser = one_of(&[Basis::Import, Basis::Report, Basis::Derived]))]
    basis: Option<Basis>,
    #[command(flatten)]
    output: Output,
}

impl Provenance {
    pub fn run(self) -> Result<Exit> {
        let mut report = self.store.check(|checked| {
            Ok(ProvenanceReport {
                verdict: checked.verdict(),
                rows: checked.rows(),
                results: checked.plan.wraps_command.then(|| result_origins(&checked.audit)),
                next: way_on(checked, &self.store.paths()),
                findings: checked.findings.clone(),
            })
        })?;
        report.rows.retain(|row| self.basis.is_none_or(|basis| row.basis == basis));
        self.output.print(&report)?;
        Ok(describing_exit(&report.findings))
    }
}
