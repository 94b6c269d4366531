//! The command line. Each command's file takes its arguments, makes one call, and prints.

mod assess;
mod attest;
mod banks;
mod checks;
#[cfg(feature = "collect")]
mod collect;
mod demo;
mod describe;
mod export;
#[cfg(feature = "collect")]
mod fence;
mod generate;
mod groups;
mod junit;
mod options;
mod outputs;
mod profile;
mod recover;
mod review;
#[cfg(feature = "collect")]
mod run;
mod settle;
mod status;
mod target;
mod verify;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::base::Exit;
use crate::render;

const EXIT_CODES: &str = "\
Exit codes:
  0  done
  1  the evidence is damaged, a gate failed, or attestor refused to do what you asked
  2  bad usage, or the job could not be done
  3  the evidence is intact, but something is left to do
  4  another process is writing to the store
130  `collect` was interrupted

`run` exits as its command did, or with 125";

/// Cap, resume and audit long, paid LLM evaluations
///
/// When an evaluation dies, attestor says what it spent, what finished, and what is safe to run again.
/// A "store" is the folder that holds one evaluation's evidence. To see it work: attestor demo
#[derive(Parser)]
#[command(name = "attestor", version, after_help = EXIT_CODES, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Reconcile(describe::Reconcile),
    Slots(describe::Slots),
    Explain(describe::Explain),
    Provenance(describe::Provenance),
    Assess(assess::Assess),
    Recover(recover::Recover),
    Settle(settle::Settle),
    Verify(verify::Verify),
    Attest(attest::Attest),
    Review(review::Review),
    Export(export::Export),
    Report(export::Report),
    #[cfg(feature = "collect")]
    Run(run::RunCommand),
    #[cfg(feature = "collect")]
    Collect(collect::Collect),
    Status(status::Status),
    Budget(status::BudgetCommand),
    Outputs(outputs::Outputs),
    Banks(banks::Banks),
    /// Derive profile facts from an event log, and stop needless paid rounds
    Profile(profile::ProfileArgs),
    Demo(demo::Demo),
    Codes(generate::Codes),
    Schema(generate::Schema),
    Completions(generate::Completions),
    Man(generate::Man),
}

pub fn main() -> Exit {
    // `run` passes its command's status on, so its own failures must not look like the command's.
    let is_command = |name: &str| std::env::args_os().nth(1).is_some_and(|typed| typed == name);
    let unable = if is_command("run") { Exit::RunFailed } else { Exit::Unable };
    let matches = groups::with_grouped_help(Cli::command()).try_get_matches();
    match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli.run().inspect_err(render::failure).unwrap_or(unable),
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() && std::env::args_os().any(|word| word == "verify") {
                junit::note_usage_error(&usage);
            }
            if usage.use_stderr() { unable } else { Exit::Done }
        }
    }
}

impl Cli {
    fn run(self) -> Result<Exit> {
        match self.command {
            Command::Reconcile(command) => command.run(),
            Command::Slots(command) => command.run(),
            Command::Explain(command) => command.run(),
            Command::Provenance(command) => command.run(),
            Command::Assess(command) => command.run(),
            Command::Recover(command) => command.run(),
            Command::Settle(command) => command.run(),
            Command::Review(command) => command.run(),
            Command::Verify(command) => command.run(),
            Command::Attest(command) => command.run(),
            Command::Export(command) => command.run(),
            Command::Report(command) => command.run(),
            #[cfg(feature = "collect")]
            Command::Run(command) => command.run(),
            #[cfg(feature = "collect")]
            Command::Collect(command) => command.run(),
            Command::Status(command) => command.run(),
            Command::Budget(command) => command.run(),
            Command::Outputs(command) => command.run(),
            Command::Banks(command) => command.run(),
            Command::Profile(arguments) => profile::run(arguments),
            Command::Demo(command) => command.run(),
            Command::Codes(command) => command.run(),
            Command::Schema(command) => command.run(),
            Command::Completions(command) => command.run(Self::command()),
            Command::Man(command) => command.run(Self::command()),
        }
    }
}
