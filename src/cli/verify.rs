use std::io::Read;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use clap::Args;

use super::checks::Checks;
use super::options::{Output, dollars};
use super::target::Target;
use crate::base::{Digests, Exit, Money, OutFile, unable};
use crate::render::junit;
use crate::report::{Dossier, Gates};
use crate::store;

/// Check the evidence, and give a verdict: sound, open, damaged or running
///
/// It finds every fault at once, says what could not be checked, and counts what a person should still
/// review. "Open" means that the evidence is intact, but something is left to do, such as a recovery.
///  It exits 0 if sound, 3 if open, 1 if damaged or a gate fails, and 4 if running.
#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    checks: Checks,
    /// Fail unless every planned slot is done, or the latest `run` that made a call finished
    ///
    /// With --result, the run that wrote the file must have finished too.
    #[arg(long, help_heading = "Gates")]
    require_complete: bool,
    /// Fail if the bill can be above this many dollars
    #[arg(long, value_name = "USD", value_parser = dollars, help_heading = "Gates")]
    max_exposure: Option<Money>,
    /// Fail if more than this many dollars are held
    #[arg(long, value_name = "USD", value_parser = dollars, help_heading = "Gates")]
    max_held: Option<Money>,
    /// Also write the verdict and the gates as JUnit XML, replacing FILE
    #[arg(long, value_name = "FILE", help_heading = "Gates")]
    junit: Option<Utf8PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Verify {
    pub fn run(self) -> Result<Exit> {
        let files = self.checks.files();
        let inputs = [self.target.paths.clone(), files.paths()].concat();
        let junit =
            self.junit.as_deref().map(|path| OutFile::replacing(path, &inputs)).transpose()?;

        let gates = Gates {
            require_complete: self.require_complete,
            max_exposure: self.max_exposure.clone(),
            max_held: self.max_held.clone(),
            later_evidence: self.checks.later_evidence(),
        };
        let report = self.target.examine(files.digests(), |dossier| {
            let report = files.verify(dossier, &self.target.paths[0], &gates)?;
            if let Some(junit) = &junit {
                spare_evidence(junit.path(), dossier)?;
                junit.write(junit::document(&report).as_bytes())?;
            }
            Ok(report)
        })?;
        self.output.print(&report)?;
        Ok(report.exit())
    }
}

/// Evidence also lies outside the paths that were named: parent ledgers, a log's witnesses, reviews.
/// What was read is known by its digest, and the rest by being JSON or a signature.
fn spare_evidence(path: &Utf8Path, dossier: &Dossier) -> Result<()> {
    let Ok(file) = std::fs::File::open(path) else { return Ok(()) };
    let mut start = Vec::new();
    (&file).take(16).read_to_end(&mut start)?;
    if start.is_empty() {
        return Ok(());
    }
    let whole = std::fs::File::open(path)?;
    let digest = store::hash_file(path.to_string(), whole, Digests::Sha256)?.sha256;
    let was_read = dossier.files.iter().any(|file| file.sha256 == digest);
    if was_read || start.starts_with(b"{") || start.starts_with(b"-----BEGIN") {
        Err(unable(format!("{path} may be part of the evidence"), "give --junit another name"))
    } else {
        Ok(())
    }
}
