use anyhow::Result;
use clap::Args;

use super::Output;
use super::target::Target;
use crate::exit::Exit;
use crate::format::digest::Digests;

/// Check everything, and give a verdict: sound (0), damaged (1), open (3) or running (4)
#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: Output,
}

impl Verify {
    pub fn run(self) -> Result<Exit> {
        let report =
            self.target.examine(Digests::Sha256, |examined| Ok(examined.verification()))?;
        self.output.print(&report)?;
        Ok(report.exit())
    }
}
