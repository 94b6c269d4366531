use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use clap::Args;

use super::options::Output;
use crate::base::Exit;
use crate::demo::{DemoStage, Incident};
use crate::render::{self, Page, Tone};
use crate::report::{NextStep, SuggestedCommand, Written};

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

const INTRODUCTION: &str = "An invented evaluation has died part of the way through. Each step below runs one \
    command on its store, and shows the heart of what that prints. `attestor demo --full` shows it all.";

struct Step {
    question: &'static str,
    line: String,
    /// After its first line, the paragraphs are shown that have one of these in them.
    marks: &'static [&'static str],
}

impl Demo {
    pub fn run(self) -> Result<Exit> {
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
            walk(&generate(folder)?, self.output)?;
        } else {
            let scratch = tempfile::tempdir().context("cannot create a temporary folder")?;
            // Inside it, the commands that are shown have short paths.
            std::env::set_current_dir(&scratch).context("cannot enter the temporary folder")?;
            walk(&generate("".into())?, self.output)?;
            let mut page = Page::default();
            page.line("To keep such a store and try the commands yourself: attestor demo incident --stage stopped");
            page.print()?;
        }
        Ok(Exit::Done)
    }
}

fn steps(incident: &Incident) -> [Step; 5] {
    let on_store = |name| SuggestedCommand::OnStore(name, incident.paths.clone()).to_string();
    let recover = SuggestedCommand::Recover(incident.paths.clone(), incident.recover_options());
    [
        (
            "What was spent? Each run has a ledger of its calls, sealed if the run ended cleanly.",
            on_store("reconcile"),
            &["LEDGER"][..],
        ),
        (
            "Which slots (units of work) are unfinished, and are they safe to run again?",
            on_store("slots"),
            &["safe to run again"],
        ),
        (
            "Which results (rows) finished just before the crash, and what proves them?",
            on_store("provenance") + " --basis derived",
            &["EVENTS"],
        ),
        (
            "The owner of the money decides to go on, and that is recorded.",
            recover.to_string(),
            &["WHAT HAPPENED", "SEAL"],
        ),
        ("An auditor or a CI job checks it all.", on_store("verify"), &[]),
    ]
    .map(|(question, line, marks)| Step { question, line, marks })
}

fn walk(incident: &Incident, output: Output) -> Result<()> {
    let attestor = std::env::current_exe().context("cannot find attestor's own program")?;
    let mut page = Page::default();
    page.line(INTRODUCTION);
    for (number, Step { question, line, marks }) in (1..).zip(steps(incident)) {
        let line = if output.full { line + " --full" } else { line };
        page.blank();
        page.headline(Tone::Plain, &format!("{number}. {question}"));
        page.command(&format!("$ {line}"));
        std::mem::take(&mut page).print()?;
        let words = shlex::split(&line).unwrap_or_default();
        let done = Command::new(&attestor).args(&words[1..]).stderr(Stdio::inherit()).output()?;
        ensure!(done.status.success(), "`{line}` ended with {}", done.status);
        let printed = String::from_utf8_lossy(&done.stdout);
        let marked =
            printed.split("\n\n").skip(1).filter(|it| marks.iter().any(|mark| it.contains(mark)));
        let excerpt = printed.lines().take(1).chain(marked.flat_map(str::lines));
        let shown: Vec<_> = if output.full { printed.lines().collect() } else { excerpt.collect() };
        render::stdout(|out| writeln!(out, "{}\n", shown.join("\n")))?;
    }
    Ok(())
}
