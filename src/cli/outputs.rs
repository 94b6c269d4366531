use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::options::Output;
use super::target::StoreArgs;
use crate::audit::Audit;
use crate::base::{Exit, json, unable};
use crate::recovery::way_on;
use crate::render::{self, Page};
use crate::report::{Verdict, describing_exit};
use crate::sources::store::row_outputs;
use crate::store::Folder;

/// Print what the models said, with its cost, as JSON Lines
///
/// For a store that `run` made, each line is a kept reply. For any other, it is a finished slot's output. This is the
/// only command that shows content.
#[derive(Args)]
#[command(mut_arg("json", |arg| arg.help("Changes nothing: the output is always JSON Lines")))]
pub struct Outputs {
    #[command(flatten)]
    store: StoreArgs,
    /// Only the replies that this job bought or was given
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Only the reply to this call: its run and number, as in 2/17, or the provider's id
    #[arg(long, value_name = "CALL")]
    call: Option<String>,
    #[command(flatten)]
    _output: Output,
}

impl Outputs {
    pub fn run(self) -> Result<Exit> {
        self.store.check(|checked| {
            let root = Folder::root(&self.store.store)?;
            let printed = if checked.plan.wraps_command {
                self.print_replies(&checked.audit, &root)
            } else if self.job.is_some() || self.call.is_some() {
                return Err(unable(
                    "--job and --call are for a store that `attestor run` made",
                    "leave them out; each line has its slot's key",
                ));
            } else {
                print(row_outputs(checked.timeline(), &root))
            };
            let mut page = Page::default();
            if checked.verdict() == Verdict::Damaged {
                page.caveat(Verdict::Damaged, "outputs may be missing or wrong");
                page.side_findings(&checked.findings);
            }
            page.next(&way_on(checked, &self.store.paths()));
            page.eprint();
            printed.map(|()| describing_exit(&checked.findings))
        })
    }

    #[cfg(feature = "collect")]
    fn print_replies(&self, audit: &Audit, root: &Folder) -> Result<()> {
        let (job, call) = (self.job.as_deref().map(str::trim), self.call.as_deref().map(str::trim));
        print(crate::sources::store::kept_replies(audit, root, job, call)?)
    }

    #[cfg(not(feature = "collect"))]
    fn print_replies(&self, _: &Audit, _: &Folder) -> Result<()> {
        Err(unable(
            "this build of attestor cannot read the providers' replies",
            "use one that has the `run` command",
        ))
    }
}

/// It stops at the first line that cannot be made.
fn print(lines: impl Iterator<Item = Result<impl Serialize>>) -> Result<()> {
    let mut failure = Ok(());
    render::stdout(|out| {
        let mut lines = lines.map_while(|line| line.map_err(|error| failure = Err(error)).ok());
        lines.try_for_each(|line| out.write_all(&json::row(&line)))
    })?;
    failure
}
