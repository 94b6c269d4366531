//! `attestor profile`: arguments in, a report and an exit code out.

use anyhow::Result;
use camino::Utf8PathBuf;
use clap::{Args, Subcommand};
use serde::Serialize;

use super::options::Output;
use crate::base::{Exit, Time};
use crate::profile::decide::{DecisionAction, DecisionRequest};
use crate::profile::facts::FactsReport;
use crate::profile::gate::{GateOutcome, Origin, Question, Settings};
use crate::profile::jobs;
use crate::profile::members::Membership;
use crate::profile::values::Id;
use crate::render::{self, Page, Tone, View};

#[derive(Args)]
pub struct ProfileArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Store an export and derive its facts
    ///
    /// Events and usage are added to those stored; the other tables are replaced. Local decisions
    /// are kept. A bad line exits 1 and leaves the database as it was.
    Import {
        /// The folder with a JSON Lines file for each table
        export_dir: Utf8PathBuf,
        /// Drop the opt-outs that the export lacks, even if it is older or has none at all
        #[arg(long)]
        lift_opt_outs: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Derive the facts again from the stored events alone
    Rebuild(Common),
    /// Exit 0 if a paid round should run, and 3 if not
    ///
    /// A round needs a subject: a member who has not opted out and has an interaction of their own.
    /// Setting ANAMNESE_ENABLED to anything but "true" turns all rounds off; START_ANAMNESE does
    /// the same for rounds without --manual.
    Gate(GateArgs),
    /// Accept a hypothesis; it becomes a fact if it is about the user who accepts it
    Accept(DecisionArgs),
    /// Record that a hypothesis was turned down
    Dismiss(DecisionArgs),
    /// Show the text that carries an author's five newest facts into a turn
    ///
    /// If the database cannot be read, this warns, prints no facts and still exits 0.
    Context(ContextArgs),
    /// Show which past rounds ran without a subject, and what they cost
    Audit(AuditArgs),
    /// Print the events appended by accept, dismiss and gate --manual, as JSON Lines
    Events(Common),
}

#[derive(Args)]
struct Common {
    /// The profile database, which only import creates
    #[arg(long, value_name = "FILE")]
    db: Utf8PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
struct GateArgs {
    /// The project that the round is for
    #[arg(long, value_name = "ID")]
    project: Id,
    /// Judge at this RFC 3339 time instead of now
    #[arg(long, value_name = "TIME")]
    at: Option<Time>,
    /// Who counts as a member
    #[arg(long, value_name = "RULE", default_value = "effective")]
    membership: Membership,
    /// A person asked for the round: record a skip event if it has no subject
    #[arg(long)]
    manual: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct DecisionArgs {
    /// The project that the hypothesis belongs to
    #[arg(long, value_name = "ID")]
    project: Id,
    /// The hypothesis to decide
    #[arg(long, value_name = "ID")]
    hypothesis: Id,
    /// Who decides: a developer of the project, or above
    #[arg(long, value_name = "ID")]
    user: Id,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct ContextArgs {
    /// The project of the conversation
    #[arg(long, value_name = "ID")]
    project: Id,
    /// The author of the message
    #[arg(long, value_name = "ID")]
    user: Id,
    /// The agent that takes the turn; context-manager gets no text
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Print only {"role": "system", "content": TEXT} on one line, or nothing if there is no text
    #[arg(long, conflicts_with = "json")]
    system_message: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct AuditArgs {
    /// When effective membership replaced the legacy rule
    #[arg(long, value_name = "TIME", default_value = "2026-10-01T00:00:00Z")]
    cutover: Time,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: ProfileArgs) -> Result<Exit> {
    match args.command {
        Command::Import { export_dir, lift_opt_outs, common } => {
            match jobs::import(&common.db, &export_dir, lift_opt_outs)? {
                Ok(report) => facts(&report, &common),
                Err(refusal) => common.print(&refusal, Exit::Failed),
            }
        }
        Command::Rebuild(common) => facts(&jobs::rebuild(&common.db)?, &common),
        Command::Gate(args) => gate(args),
        Command::Accept(args) => decide(DecisionAction::Accept, args),
        Command::Dismiss(args) => decide(DecisionAction::Dismiss, args),
        Command::Context(args) => context(&args),
        Command::Audit(AuditArgs { cutover, settings, common }) => {
            common.print(&jobs::audit(&common.db, cutover, settings)?, Exit::Done)
        }
        Command::Events(common) => json_lines(jobs::local_events(&common.db)?),
    }
}

impl Common {
    /// Prints the report, and passes on the exit code that goes with it.
    fn print(&self, report: &impl View, exit: Exit) -> Result<Exit> {
        self.output.print(report).map(|()| exit)
    }
}

fn facts(report: &FactsReport, common: &Common) -> Result<Exit> {
    common.print(report, if report.failures == 0 { Exit::Done } else { Exit::Failed })
}

fn gate(args: GateArgs) -> Result<Exit> {
    let question = Question {
        project_id: args.project,
        at: args.at.unwrap_or_else(Time::now),
        membership: args.membership,
        origin: if args.manual { Origin::Manual } else { Origin::Tick },
        settings: args.settings,
    };
    let report = jobs::gate(&args.common.db, question)?;
    let exit = if report.outcome == GateOutcome::Run { Exit::Done } else { Exit::Unsettled };
    args.common.print(&report, exit)
}

fn decide(action: DecisionAction, args: DecisionArgs) -> Result<Exit> {
    let request = DecisionRequest {
        action,
        project_id: args.project,
        hypothesis_id: args.hypothesis,
        user_id: args.user,
        at: Time::now(),
    };
    match jobs::decide(&args.common.db, &request)? {
        Ok(report) => args.common.print(&report, Exit::Done),
        Err(refusal) => args.common.print(&refusal, Exit::Failed),
    }
}

fn context(args: &ContextArgs) -> Result<Exit> {
    let report = jobs::context(&args.common.db, &args.project, &args.user, args.agent.as_deref());
    // Standard output may be on its way into a prompt, where nobody would see a warning.
    let mut warnings = Page::default();
    for finding in &report.findings {
        let message = format!("[{}] {}", finding.code, finding.message);
        warnings.labelled(Tone::Caution, finding.severity.word(), &message);
        warnings.labelled(Tone::Plain, "hint", &finding.hint);
    }
    warnings.eprint();
    if args.system_message {
        return json_lines(report.system_message());
    }
    args.common.print(&report, Exit::Done)
}

fn json_lines(records: impl IntoIterator<Item: Serialize>) -> Result<Exit> {
    render::stdout(|out| {
        records.into_iter().try_for_each(|record| {
            serde_json::to_writer(&mut *out, &record)?;
            writeln!(out)
        })
    })?;
    Ok(Exit::Done)
}
