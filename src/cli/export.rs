//! The two commands that write everything into one file.

use anyhow::Result;
use camino::Utf8PathBuf;
use clap::Args;

use super::checks::Checks;
use super::options::Output;
use super::target::Target;
use crate::base::{Exit, OutFile};
use crate::render::{html, sqlite};
use crate::report::{Dossier, NextStep, Verification, Written};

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
        let files = self.checks.files();
        let verification = self.target.examine(files.digests(), |dossier| {
            let verification =
                files.verify(dossier, &self.target.paths[0], &self.checks.gates())?;
            write(&out, dossier, &verification)?;
            Ok(verification)
        })?;
        let exit = verification.describing_exit(self.checks.asks_for_any());
        let Verification { verdict, findings, gates, next, .. } = verification;
        let failed_gates = gates.iter().filter(|gate| !gate.passed);
        let notes = failed_gates
            .map(|gate| NextStep::note(format!("FAILED {}: {}.", gate.name, gate.detail)));
        self.output.print(&Written {
            written: vec![self.out.to_string()],
            verdict: Some(verdict),
            next: notes.chain(next).collect(),
            findings,
        })?;
        Ok(exit)
    }
}

/// Write the calls, slots and findings into one SQLite file
#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    options: Options,
}

impl Export {
    pub fn run(self) -> Result<Exit> {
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
    pub fn run(self) -> Result<Exit> {
        let subject = self.options.target.paths[0].file_name().unwrap_or("store");
        self.options.write(|out, dossier, verification| {
            out.write(html::page(subject, dossier, verification)?.as_bytes())
        })
    }
}
