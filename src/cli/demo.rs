use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use clap::{Args, Parser};

use super::{Cli, Output, target};
use crate::base::{Exit, quoted};
use crate::demo::{self, DemoStage};
use crate::render::Page;
use crate::report::{NextStep, Written};

/// Generate an incident, and walk through the real commands on it
///
/// Makes DIR/store, DIR/parents and DIR/inputs. Every call and reply in them is invented.
#[derive(Args)]
pub struct Demo {
    /// Where to keep the files [default: a temporary folder, or ./attestor-demo with --stage]
    dir: Option<Utf8PathBuf>,
    /// Make a native store with this many scenarios of four arms, not the reference incident
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=250_000))]
    scenarios: Option<u32>,
    /// The size of a row
    #[arg(long, value_name = "K", default_value_t = 64, value_parser = clap::value_parser!(u32).range(..=8192))]
    row_kib: u32,
    /// Only make the files, up to this stage
    #[arg(long)]
    stage: Option<DemoStage>,
    #[command(flatten)]
    output: Output,
}

impl Demo {
    pub fn run(self) -> Result<Exit> {
        let generate = |folder: &Utf8Path| {
            demo::Demo::stopped(folder, self.scenarios.map(|n| n as usize), self.row_kib as usize)
        };
        if let Some(stage) = self.stage.or(self.output.json.then_some(DemoStage::Recovered)) {
            let folder = self.dir.clone().unwrap_or_else(|| "attestor-demo".into());
            let mut demo = generate(&folder)?;
            demo.advance_to(stage)?;
            let verify = NextStep::run(
                "Start with:",
                format!("attestor verify {}", target::arguments(&demo.source)),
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
            walk(&generate(folder)?)?;
        } else {
            let scratch = tempfile::tempdir().context("cannot create a temporary folder")?;
            // Inside it, the commands that are shown have short paths.
            std::env::set_current_dir(&scratch).context("cannot enter the temporary folder")?;
            walk(&generate("".into())?)?;
            let mut page = Page::default();
            page.heading(
                "These files were temporary. To keep an incident and try the commands yourself:",
            );
            page.command("attestor demo incident --stage stopped");
            page.print()?;
        }
        Ok(Exit::Done)
    }
}

fn walk(demo: &demo::Demo) -> Result<()> {
    let mut inputs = format!(
        "--owner {} --assessment {}",
        quoted(demo.owner.as_str()),
        quoted(demo.assessment.as_str())
    );
    if demo.is_reference() {
        inputs += &format!(" --successor {}", demo.successor);
    }
    let steps = [
        ("A paid evaluation has died. What did it spend?", "reconcile", ""),
        ("Which slots are unfinished, and which are safe to run again?", "slots", ""),
        (
            "Some rows were finished, but no report covers them. What vouches for them?",
            "provenance",
            "--basis derived",
        ),
        ("The operator drafts an assessment. The demo has filled in its own copy.", "assess", ""),
        ("With the owner's decision, the recovery is recorded.", "recover", &inputs),
        ("An auditor or a CI job checks it all.", "verify", ""),
    ];
    for (number, (question, command, options)) in (1..).zip(steps) {
        let line = format!("attestor {command} {} {options}", target::arguments(&demo.source));
        let mut page = Page::default();
        page.step(number, question);
        page.command(&format!("$ {}", line.trim_end()));
        page.blank();
        page.print()?;
        let exit = Cli::try_parse_from(shlex::split(&line).unwrap_or_default())?.run()?;
        ensure!(exit == Exit::Done, "`attestor {command}` exited with {}", exit as u8);
    }
    Ok(())
}
