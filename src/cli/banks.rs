use anyhow::Result;
use clap::Args;

use super::options::Output;
use super::target::StoreArgs;
use crate::base::Exit;
use crate::report::describing_exit;
use crate::sources::store::banks_report;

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
