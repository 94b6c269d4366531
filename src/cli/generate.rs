//! Commands that describe attestor itself, all generated from its own definitions.

use anyhow::{Context, Result};
use camino::Utf8PathBuf;
use clap::Args;
use clap::builder::PossibleValuesParser;

use super::options::Output;
use crate::base::{Exit, json};
use crate::format::Assessment;
use crate::render::{self, schema};
use crate::run::Explanation;
use crate::{attest, profile, report};

type Generator = fn() -> schemars::Schema;

const SCHEMAS: &[(&str, Generator)] = &[
    ("reconcile", schema::of::<report::Reconciliation>),
    ("slots", schema::of::<report::SlotsReport>),
    ("explain", schema::of::<Explanation>),
    ("provenance", schema::of::<report::ProvenanceReport>),
    ("recover", schema::of::<report::RecoveryReport>),
    ("settle", schema::of::<report::SettleReport>),
    ("review", schema::of::<report::ReviewReport>),
    ("review-statement", schema::of_file::<attest::review::ReviewStatement>),
    ("verify", schema::of::<report::Verification>),
    ("collect", schema::of::<report::CollectReport>),
    ("banks", schema::of::<report::BanksReport>),
    ("codes", schema::of::<report::CodeList>),
    ("written", schema::of::<report::Written>),
    ("profile-facts", schema::of::<profile::facts::FactsReport>),
    ("profile-gate", schema::of::<profile::gate::GateReport>),
    ("profile-decision", schema::of::<profile::decide::DecisionReport>),
    ("profile-context", schema::of::<profile::context::ContextReport>),
    ("profile-audit", schema::of::<profile::audit::AuditReport>),
    ("profile-refusal", schema::of::<profile::refusal::ProfileRefusal>),
    ("assessment", schema::of_file::<Assessment>),
    ("attestation", schema::of_file::<attest::Statement>),
];

/// List every finding code, with its severity and meaning
#[derive(Args)]
pub struct Codes {
    #[command(flatten)]
    output: Output,
}

impl Codes {
    pub fn run(self) -> Result<Exit> {
        let areas = [
            ("store", crate::base::codes::ALL),
            #[cfg(feature = "collect")]
            ("collect", crate::collect::codes::ALL),
            #[cfg(feature = "collect")]
            ("collect", crate::gateway::codes::ALL),
            #[cfg(feature = "collect")]
            ("run", crate::wrap::codes::ALL),
            ("inspect", crate::sources::inspect::codes::ALL),
            ("profile", profile::codes::ALL),
        ];
        let codes = areas.into_iter().flat_map(|(area, codes)| {
            codes.iter().map(move |code| report::CodeView { area, code })
        });
        self.output.print(&report::CodeList { codes: codes.collect(), findings: Vec::new() })?;
        Ok(Exit::Done)
    }
}

/// Print the JSON Schema of a command's --json output
#[derive(Args)]
pub struct Schema {
    /// Which one, such as `verify`; without it, the names are listed
    #[arg(value_parser = PossibleValuesParser::new(SCHEMAS.iter().map(|(name, _)| name)))]
    name: Option<String>,
}

impl Schema {
    pub fn run(self) -> Result<Exit> {
        render::stdout(|out| {
            match SCHEMAS.iter().find(|(name, _)| Some(*name) == self.name.as_deref()) {
                Some((_, schema)) => out.write_all(&json::pretty(&schema())),
                None => SCHEMAS.iter().try_for_each(|(name, _)| writeln!(out, "{name}")),
            }
        })?;
        Ok(Exit::Done)
    }
}

/// Print a shell's completion script
#[derive(Args)]
pub struct Completions {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut attestor: clap::Command) -> Result<Exit> {
        // The generator panics if a write fails, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut attestor, "attestor", &mut script);
        render::stdout(|out| out.write_all(&script))?;
        Ok(Exit::Done)
    }
}

/// Print the man page
#[derive(Args)]
pub struct Man {
    /// Write it, and one page for each command, into this folder instead
    #[arg(long, value_name = "DIR")]
    dir: Option<Utf8PathBuf>,
}

impl Man {
    pub fn run(self, attestor: clap::Command) -> Result<Exit> {
        match self.dir {
            Some(dir) => std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(attestor, &dir))
                .with_context(|| format!("cannot write the man pages into {dir}"))?,
            None => render::stdout(|out| clap_mangen::Man::new(attestor).render(out))?,
        }
        Ok(Exit::Done)
    }
}
