use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use clap::Args;

use super::options::Output;
use crate::base::{Digests, Exit};
use crate::demo::{DemoStage, Incident};
use crate::recovery::CheckedStore;
use crate::render::{Page, Tone};
use crate::report::{NextStep, RunCall, RunRecords, SuggestedCommand, Written};
use crate::store;

/// Invent a run that has died, and walk through its recovery
///
/// Makes DIR/store, DIR/parents and DIR/inputs. Every call and reply in them is invented.
#[derive(Args)]
pub struct Demo {
    /// Where to keep the files [default: a temporary folder, or ./attestor-demo with --stage]
    dir: Option<Utf8PathBuf>,
    /// Make a store as `collect` would, with this many scenarios of four slots; without it, the store is
    /// the reference collector's
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=250_000))]
    scenarios: Option<u32>,
    /// The size of each slot's result, in KiB
    #[arg(long, value_name = "K", default_value_t = 64, value_parser = clap::value_parser!(u32).range(..=8192))]
    row_kib: u32,
    /// Only make the files, up to this stage
    #[arg(long)]
    stage: Option<DemoStage>,
    #[command(flatten)]
    output: Output,
}

const INTRODUCTION: &str = "A paid evaluation has died part of the way through. Its plan is a list of \
    slots, each one question under one setting. What it did is recorded in the folder `store`. \
    Every call and reply here is invented.";

const ON_THE_COLLECTOR: &str = "This store is from the reference collector, the Python program that came before \
    attestor, so it is the hardest case. A store that attestor made needs no --parents, and only \
    `recover --instruction` in place of steps 4 and 5. See docs/recovering.md for that.";

/// Runs attestor with these words as its command line.
type Runner = fn(Vec<String>) -> Result<Exit>;

impl Demo {
    pub fn run(self, attestor: Runner) -> Result<Exit> {
        let generate = |folder: &Utf8Path| {
            Incident::stopped(folder, self.scenarios.map(|n| n as usize), self.row_kib as usize)
        };
        if let Some(stage) = self.stage.or(self.output.json.then_some(DemoStage::Recovered)) {
            let folder = self.dir.clone().unwrap_or_else(|| "attestor-demo".into());
            let mut incident = generate(&folder)?;
            incident.advance_to(stage)?;
            let verify = NextStep::run(
                "Start with:",
                SuggestedCommand::OnStore("verify", incident.paths.clone()),
            );
            let written =
                ["store", "parents", "inputs"].map(|name| folder.join(name).into_string()).into();
            self.output.print(&Written {
                written,
                verdict: None,
                next: vec![verify],
                findings: Vec::new(),
            })?;
        } else if let Some(folder) = &self.dir {
            walk(&generate(folder)?, attestor, self.output)?;
        } else {
            let scratch = tempfile::tempdir().context("cannot create a temporary folder")?;
            // Inside it, the commands that are shown have short paths.
            std::env::set_current_dir(&scratch).context("cannot enter the temporary folder")?;
            walk(&generate("".into())?, attestor, self.output)?;
            let mut page = Page::default();
            page.rule();
            page.line(
                "These files were temporary. To keep an incident and try the commands yourself:",
            );
            page.command("attestor demo incident --stage stopped");
            page.print()?;
        }
        Ok(Exit::Done)
    }
}

fn walk(incident: &Incident, attestor: Runner, output: Output) -> Result<()> {
    let on_store = |name| SuggestedCommand::OnStore(name, incident.paths.clone()).to_string();
    let recover = SuggestedCommand::Recover(incident.paths.clone(), incident.recover_options());
    let mut steps = vec![
        (
            "What did the run spend? A ledger lists its calls, and is sealed when a run ends cleanly.",
            on_store("reconcile"),
        ),
        ("Which slots are unfinished, and which are safe to run again?", on_store("slots")),
        (
            "Some slots finished just before the run died. What proves their results (rows)?",
            on_store("provenance") + " --basis derived",
        ),
        (
            "The operator drafts an account of the stop. The demo has a finished copy in inputs/.",
            on_store("assess"),
        ),
        (
            "The owner, who answers for the money, decides to go on. That is recorded as a recovery.",
            recover.to_string(),
        ),
    ];
    if let Some(call) = last_held_call(incident)? {
        let (ledger, instruction) =
            (call.ledger.to_owned(), "The invoice shows this call at four cents.".into());
        let settle = SuggestedCommand::SettleByHand {
            paths: incident.paths.clone(),
            ledger,
            call: call.index,
            cost: "0.04".into(),
            instruction,
        };
        steps
            .push(("The invoice has come, and the owner settles a held call.", settle.to_string()));
    }
    steps.push(("An auditor or a CI job checks it all.", on_store("verify")));
    let mut introduction = Page::default();
    introduction.line(INTRODUCTION);
    if incident.recover_options().successor.is_some() {
        introduction.blank();
        introduction.line(ON_THE_COLLECTOR);
    }
    introduction.print()?;
    for (number, (question, line)) in (1..).zip(steps) {
        let line = if output.full { line + " --full" } else { line };
        let mut page = Page::default();
        page.rule();
        page.headline(Tone::Plain, &format!("{number}. {question}"));
        page.command(&format!("$ {line}"));
        page.blank();
        page.print()?;
        let exit = attestor(shlex::split(&line).unwrap_or_default())?;
        ensure!(exit == Exit::Done, "`{line}` exited with {}", exit.code());
    }
    Ok(())
}

fn last_held_call(incident: &Incident) -> Result<Option<RunCall>> {
    let evidence = store::load(&incident.paths, Digests::Sha256)?;
    Ok(CheckedStore::of(&evidence).calls().filter(RunCall::is_held).last())
}
