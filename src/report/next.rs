//! What to do next, as a value. Every command that attestor suggests is spelled out here, and
//! nowhere else, so that quoting and the names of options have one home.

use std::fmt;

use camino::Utf8PathBuf;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::base::{Digest, quoted};
use crate::format::{Disposition, SlotKey};
use crate::store::StorePaths;

/// Something for the reader to do.
#[derive(Clone, Serialize, JsonSchema)]
pub struct NextStep {
    pub why: String,
    /// For a POSIX shell. Words in capitals are for the reader to replace.
    #[schemars(with = "Option<String>")]
    pub command: Option<SuggestedCommand>,
}

impl NextStep {
    pub fn run(why: impl Into<String>, command: SuggestedCommand) -> Self {
        Self { why: why.into(), command: Some(command) }
    }

    pub fn note(why: impl Into<String>) -> Self {
        Self { why: why.into(), command: None }
    }
}

#[derive(Clone)]
pub enum SuggestedCommand {
    /// An attestor command that needs only the store, such as `verify`.
    OnStore(&'static str, StorePaths),
    VerifyInFull(StorePaths),
    /// Drafts the assessment into a file.
    Assess(StorePaths),
    Recover(StorePaths, RecoverOptions),
    /// With placeholders for the three inputs that the format needs.
    RecoverInReferenceFormat(StorePaths),
    Collect {
        store: Utf8PathBuf,
        config: Utf8PathBuf,
        approvals: Approvals,
        /// `None` if it must not be shown.
        worker: Option<Vec<String>>,
    },
    SettleByHand {
        paths: StorePaths,
        ledger: String,
        call: u32,
        cost: String,
        instruction: String,
    },
    /// At no cost, and with a placeholder for the owner's words.
    SettleByStatus(StorePaths, u16),
    /// With placeholders for the cost and the owner's words.
    SettleBatch(StorePaths, String),
    /// With placeholders for the report and the owner's words.
    SettleByUsage(StorePaths),
    Run {
        store: Utf8PathBuf,
        /// Each option's name, and its value if it has one.
        options: Vec<(&'static str, Option<String>)>,
        /// `None` if it must not be shown.
        command: Option<Vec<String>>,
    },
    ProfileImport {
        db: Utf8PathBuf,
    },
    SlotsOfInspect(InspectFiles),
    CopyIntoNewFolder {
        files: Vec<Utf8PathBuf>,
        folder: String,
    },
    InspectRetry {
        log: Utf8PathBuf,
        folder: Utf8PathBuf,
    },
    /// With a placeholder for the rest of the line, which no log records.
    InspectEvalSet {
        folder: Utf8PathBuf,
    },
}

/// The options of `recover` that say what to record.
#[derive(Clone, Default)]
pub struct RecoverOptions {
    pub general: bool,
    pub owner: Option<Utf8PathBuf>,
    /// The owner's words, which only the general format takes in place of a file.
    pub instruction: Option<String>,
    pub resend: Vec<SlotKey>,
    pub resend_all: Vec<Disposition>,
    pub assessment: Option<Utf8PathBuf>,
    pub successor: Option<Digest>,
    /// A line that was only a trial is suggested as one.
    pub dry_run: bool,
}

impl RecoverOptions {
    /// With the owner's words left for the reader to fill in.
    pub fn with_placeholder() -> Self {
        Self { instruction: Some("TEXT".into()), ..Self::default() }
    }
}

/// What someone must approve before a store can be continued.
#[derive(Clone, Copy, Default)]
pub struct Approvals {
    pub changed_worker: bool,
    pub raised_allowance: bool,
}

/// The files and folders of Inspect AI that the user named. Where no buffer or no trace is named,
/// Inspect's own folders are searched.
#[derive(Clone, Default)]
pub struct InspectFiles {
    pub logs: Vec<Utf8PathBuf>,
    pub buffers: Vec<Utf8PathBuf>,
    pub traces: Vec<Utf8PathBuf>,
    pub prices: Option<Utf8PathBuf>,
}

/// A shell command that is being put together.
struct ShellLine(String);

impl ShellLine {
    fn attestor(name: &str, paths: &StorePaths) -> Self {
        Self(format!("attestor {name}"))
            .words([operand(paths.store.as_str())])
            .option("--parents", &paths.parents)
    }

    /// Adds text of our own, which the shell is meant to interpret.
    fn raw(self, text: &str) -> Self {
        Self(format!("{} {text}", self.0))
    }

    fn words(self, words: impl IntoIterator<Item = impl ToString>) -> Self {
        words.into_iter().fold(self, |line, word| line.raw(&quoted(&word.to_string())))
    }

    /// Gives the option once for each value, and so not at all for `None`.
    fn option(self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        values.into_iter().map(|value| value.to_string()).fold(self, |line, value| {
            match value.starts_with('-') {
                // As a word of its own, it would be taken for another option.
                true => line.raw(&format!("{name}={}", quoted(&value))),
                false => line.raw(name).words([value]),
            }
        })
    }
}

/// A path that no program takes for an option.
fn operand(path: &str) -> String {
    if path.starts_with('-') { format!("./{path}") } else { path.to_owned() }
}

impl fmt::Display for SuggestedCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = |text: &str| ShellLine(text.to_owned());
        let line = match self {
            Self::OnStore(name, paths) => ShellLine::attestor(name, paths),
            Self::VerifyInFull(paths) => ShellLine::attestor("verify", paths).raw("--full"),
            Self::Assess(paths) => ShellLine::attestor("assess", paths).raw("> assessment.json"),
            Self::Recover(paths, options) => ShellLine::attestor("recover", paths)
                .words(options.general.then_some("--general"))
                .option("--owner", &options.owner)
                .option("--instruction", &options.instruction)
                .option("--resend", options.resend.iter().map(|key| key.typed()))
                .option("--resend-all", &options.resend_all)
                .option("--assessment", &options.assessment)
                .option("--successor", options.successor)
                .words(options.dry_run.then_some("--dry-run")),
            Self::RecoverInReferenceFormat(paths) => ShellLine::attestor("recover", paths)
                .raw("--owner owner.json --assessment assessment.json --successor PROTOCOL_FILE"),
            Self::Collect { store, config, approvals, worker } => program("attestor collect")
                .words([operand(store.as_str())])
                .option("--config", [config])
                .option("--changed", approvals.changed_worker.then_some("REASON"))
                .option("--raise-allowance", approvals.raised_allowance.then_some("INSTRUCTION"))
                .raw("--")
                .words(worker.as_ref().unwrap_or(&vec!["WORKER...".into()])),
            Self::SettleByHand { paths, ledger, call, cost, instruction } => {
                ShellLine::attestor("settle", paths)
                    .option("--ledger", [ledger])
                    .option("--call", [call])
                    .option("--cost", [cost])
                    .option("--instruction", [instruction])
            }
            Self::SettleByStatus(paths, status) => ShellLine::attestor("settle", paths)
                .option("--status", [status])
                .raw("--cost 0 --instruction TEXT"),
            Self::SettleBatch(paths, id) => ShellLine::attestor("settle", paths)
                .option("--batch", [id])
                .raw("--cost USD --instruction TEXT"),
            Self::SettleByUsage(paths) => {
                ShellLine::attestor("settle", paths).raw("--usage REPORT --instruction TEXT")
            }
            Self::Run { store, options, command } => {
                let start = program("attestor run").words([operand(store.as_str())]);
                let line = options.iter().fold(start, |line, (name, value)| match value {
                    Some(value) => line.option(name, [value]),
                    None => line.raw(name),
                });
                line.raw("--").words(command.as_ref().unwrap_or(&vec!["COMMAND...".into()]))
            }
            Self::ProfileImport { db } => {
                program("attestor profile import EXPORT_DIR").option("--db", [db])
            }
            Self::SlotsOfInspect(files) => program("attestor slots")
                .words(files.logs.iter().map(|log| operand(log.as_str())))
                .option("--buffer", &files.buffers)
                .option("--trace", &files.traces)
                .option("--prices", &files.prices),
            Self::CopyIntoNewFolder { files, folder } => program("mkdir")
                .words([folder])
                .raw("&& cp -p")
                .words(files.iter().map(|file| operand(file.as_str())))
                .words([folder]),
            Self::InspectRetry { log, folder } => program("inspect eval-retry")
                .words([operand(log.as_str())])
                .option("--log-dir", [folder]),
            Self::InspectEvalSet { folder } => program("inspect eval-set ARGUMENTS...")
                .option("--log-dir", [folder])
                .raw("--no-retry-cleanup"),
        };
        f.write_str(&line.0)
    }
}

impl Serialize for SuggestedCommand {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
