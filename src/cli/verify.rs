use anyhow::Result;
use camino::Utf8PathBuf;
use clap::Args;

use super::checks::Checks;
use super::junit::JunitFile;
use super::options::Output;
use super::target::Target;
use crate::base::Exit;

/// Check the evidence, and give a verdict: sound, open, damaged or running
///
/// It finds every fault at once, says what could not be checked, and counts what a person should still
/// review. "Open" means that the evidence is intact, but something is left to do, such as a recovery.
/// It exits 0 if sound, 3 if open, 1 if damaged or a gate fails, and 4 if running.
#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    checks: Checks,
    /// Also write the verdict and the gates as JUnit XML, replacing FILE
    ///
    /// If the check cannot be made, FILE says so as a failure.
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
            self.junit.as_deref().map(|path| JunitFile::claim(path, &inputs)).transpose()?;
        let checked = self.target.examine(files.digests(), |dossier| {
            let report = files.verify(dossier, &self.target.paths[0], &self.checks.gates())?;
            if let Some(junit) = &junit {
                junit.write(&report, dossier)?;
            }
            Ok(report)
        });
        if let (Err(error), Some(junit)) = (&checked, &junit) {
            // The error is what the user needs to see, and the file already says that the check did not end.
            let _ = junit.write_unchecked(&format!("{error:#}"));
        }
        let report = checked?;
        self.output.print(&report)?;
        Ok(report.exit())
    }
}
