//! Commands that describe attestor itself, all generated from its own definitions.

use anyhow::{Context, Result};
use camino::Utf8PathBuf;
use clap::Args;
use clap::builder::PossibleValuesParser;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::json;

use super::options::Output;
use crate::base::{Exit, json};
use crate::format::Assessment;
use crate::render::View;
use crate::report::Explanation;
use crate::{attest, profile, render, report};

type Generator = fn() -> schemars::Schema;

const SCHEMAS: &[(&str, Generator)] = &[
    ("reconcile", report_schema::<report::Reconciliation>),
    ("slots", report_schema::<report::SlotsReport>),
    ("explain", report_schema::<Explanation>),
    ("provenance", report_schema::<report::ProvenanceReport>),
    ("recover", report_schema::<report::RecoveryReport>),
    ("settle", report_schema::<report::SettleReport>),
    ("review", report_schema::<report::ReviewReport>),
    ("review-statement", file_schema::<attest::review::ReviewStatement>),
    ("verify", report_schema::<report::Verification>),
    ("collect", report_schema::<report::CollectReport>),
    ("status", report_schema::<report::StatusReport>),
    ("budget", report_schema::<report::BudgetReport>),
    ("banks", report_schema::<report::BanksReport>),
    ("codes", report_schema::<report::CodeList>),
    ("written", report_schema::<report::Written>),
    ("profile-facts", report_schema::<profile::facts::FactsReport>),
    ("profile-gate", report_schema::<profile::gate::GateReport>),
    ("profile-decision", report_schema::<profile::decide::DecisionReport>),
    ("profile-context", report_schema::<profile::context::ContextReport>),
    ("profile-audit", report_schema::<profile::audit::AuditReport>),
    ("profile-refusal", report_schema::<profile::refusal::ProfileRefusal>),
    ("assessment", file_schema::<Assessment>),
    ("attestation", file_schema::<attest::Statement>),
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
            ("collect", crate::live::collect::codes::ALL),
            #[cfg(feature = "collect")]
            ("collect", crate::live::codes::ALL),
            #[cfg(feature = "collect")]
            ("run", crate::live::run::codes::ALL),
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

/// The schema of a report, with its `schema` key.
fn report_schema<V: View + JsonSchema>() -> schemars::Schema {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let mut schema = generator.into_root_schema_for::<V>();
    let members = schema.ensure_object();
    members.insert("title".into(), V::SCHEMA.into());
    members.entry("properties").or_insert(json!({}))["schema"] = json!({ "const": V::SCHEMA });
    if let Some(required) = members.entry("required").or_insert(json!([])).as_array_mut() {
        required.insert(0, "schema".into());
    }
    schema
}

/// The schema of a file that attestor also reads.
fn file_schema<T: JsonSchema>() -> schemars::Schema {
    schemars::schema_for!(T)
}
