//! The two commands that write everything into one file.

use std::collections::BTreeMap;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use clap::Args;

use super::checks::Checks;
use super::options::Output;
use super::target::Target;
use crate::base::{Exit, OutFile, unable};
use crate::render::bill::Bill;
use crate::render::{html, sqlite};
use crate::report::{Dossier, NextStep, Verdict, Verification, Written};

#[derive(Args)]
struct Options {
    #[command(flatten)]
    target: Target,
    /// The new file
    #[arg(long, value_name = "FILE")]
    out: Utf8PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    checks: Checks,
}

impl Options {
    /// Damaged evidence is written out too, since that is when someone most needs to look at it.
    fn write(
        &self,
        write: impl FnOnce(&OutFile, &Dossier, &Verification) -> Result<()>,
    ) -> Result<Exit> {
        let out = OutFile::new(&self.out, &self.target.paths)?;
        let verification = self.target.examine(self.checks.files().digests(), |dossier| {
            let verification = self.verify(&self.target.paths[0], dossier)?;
            write(&out, dossier, &verification)?;
            Ok(verification)
        })?;
        self.report(vec![verification])
    }

    fn write_bill(&self) -> Result<Exit> {
        let mut verifications = Vec::new();
        OutFile::new(&self.out, &self.target.paths)?.fill(|_, file| {
            let (mut bill, mut names) = (Bill::begin(file)?, BTreeMap::new());
            self.target.examine_each(self.checks.files().digests(), |name, dossier| {
                let identity: Vec<_> = dossier.identity().iter().map(|file| file.sha256).collect();
                if let Some(twin) = names.insert(identity, name.to_owned()) {
                    return Err(unable(
                        format!("{twin} and {name} are one store, or copies of one, so calls would be billed twice"),
                        "name only the one that has all of its runs",
                    ));
                }
                let mut verification = self.verify(name, dossier)?;
                if self.target.paths.len() > 1 {
                    verification.findings.iter_mut().for_each(|it| it.message = format!("in {name}, {}", it.message));
                }
                let doubts = dossier.spending.blind_spots.iter();
                verification.next.extend(doubts.map(|it| NextStep::note(format!("The bill for {name} may differ: {}.", it.words(5)))));
                verifications.push(verification);
                bill.add(name.as_str(), dossier)
            })?;
            bill.finish()
        })?;
        self.report(verifications)
    }

    fn verify(&self, name: &Utf8Path, dossier: &Dossier) -> Result<Verification> {
        self.checks.files().verify(dossier, name, &self.checks.gates())
    }

    /// The worst of the verdicts stands for all.
    fn report(&self, verifications: Vec<Verification>) -> Result<Exit> {
        let exits = verifications.iter().map(|it| it.describing_exit(self.checks.asks_for_any()));
        let exit =
            exits.min_by_key(|exit| (*exit == Exit::Done, exit.code())).unwrap_or(Exit::Done);
        let verdicts = verifications.iter().map(|it| it.verdict);
        let verdict = verdicts.max_by_key(|it| (*it == Verdict::Damaged, *it != Verdict::Sound));
        let mut written = Written {
            written: vec![self.out.to_string()],
            verdict,
            next: Vec::new(),
            findings: Vec::new(),
        };
        for Verification { findings, gates, next, .. } in verifications {
            let failed_gates = gates.iter().filter(|gate| !gate.passed);
            let notes = failed_gates
                .map(|gate| NextStep::note(format!("FAILED {}: {}.", gate.name, gate.detail)));
            written.next.extend(notes.chain(next));
            written.findings.extend(findings);
        }
        self.output.print(&written)?;
        Ok(exit)
    }

    fn allow_cached_prices(&mut self) {
        self.target.options.may_use_cached_prices = !self.checks.asks_for_any();
    }
}

/// Write a bill as CSV, or all the calls, slots and findings as SQLite
///
/// If the name after --out ends in .csv, the file has a row for each call, and may cover several stores. Any other
/// name gives an SQLite database of one store.
#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    options: Options,
}

impl Export {
    pub fn run(mut self) -> Result<Exit> {
        self.options.allow_cached_prices();
        if self.options.out.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv")) {
            return self.options.write_bill();
        }
        self.options.write(|out, dossier, verification| {
            out.fill(|path, _| sqlite::write(path, dossier, verification))
        })
    }
}

/// Write the verdict, the spending and the slots as one HTML page
#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    options: Options,
}

impl Report {
    pub fn run(mut self) -> Result<Exit> {
        self.options.allow_cached_prices();
        let subject = self.options.target.paths[0].file_name().unwrap_or("store");
        self.options.write(|out, dossier, verification| {
            out.write(html::page(subject, dossier, verification)?.as_bytes())
        })
    }
}
