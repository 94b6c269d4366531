//! What the user asked `run` to do.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Context, Result};
use camino::Utf8PathBuf;

use super::harness;
use crate::base::{Digest, Money};
use crate::live::child;
use crate::live::fence::FenceOptions;
use crate::report::SuggestedCommand;
use crate::rules::{CommandLine, JobWish};
use crate::store::StorePaths;

#[derive(Clone)]
pub struct RunRequest {
    pub store: Utf8PathBuf,
    pub allowance: Option<Money>,
    pub budget: Option<Utf8PathBuf>,
    pub stop_at: Option<Money>,
    pub max_call_usd: Option<Money>,
    pub prices: Option<Utf8PathBuf>,
    pub config: Option<Utf8PathBuf>,
    pub resume: bool,
    pub wish: JobWish,
    pub results: Vec<Utf8PathBuf>,
    pub fence: FenceOptions,
    pub command: Vec<OsString>,
}

impl RunRequest {
    pub fn paths(&self) -> StorePaths {
        StorePaths::without_parents(&self.store)
    }

    /// Fails before any store is made if there is no such program.
    pub fn find_program(&self) -> Result<()> {
        let program = self.command.first().context("no command was given")?;
        child::find_program(program, "command", "inspect eval task.py").map(drop)
    }

    pub fn words(&self) -> Vec<String> {
        self.command.iter().map(|word| word.to_string_lossy().into_owned()).collect()
    }

    /// This request with another `--job` and `--replay`. The command is spelled out only if none of its words could be a
    /// credential or a prompt.
    pub fn again(&self, wish: JobWish, resume: bool) -> SuggestedCommand {
        let valued = [
            ("--allowance", self.allowance.as_ref().map(Money::to_string)),
            ("--budget", self.budget.as_ref().map(Utf8PathBuf::to_string)),
            ("--stop-at", self.stop_at.as_ref().map(Money::to_string)),
            ("--max-call-usd", self.max_call_usd.as_ref().map(Money::to_string)),
            ("--prices", self.prices.as_ref().map(Utf8PathBuf::to_string)),
            ("--config", self.config.as_ref().map(Utf8PathBuf::to_string)),
            ("--job", wish.job.map(|name| name.to_string())),
            ("--replay", wish.replay.map(|choice| choice.to_string())),
        ];
        let valued = valued.into_iter().filter(|(_, value)| value.is_some());
        let results = self.results.iter().map(|path| ("--result", Some(path.to_string())));
        let options = valued
            .chain(results)
            .chain(self.fence.as_options())
            .chain(resume.then_some(("--resume", None)))
            .collect();
        let command = Some(self.words()).filter(|words| words.iter().all(|word| is_harmless(word)));
        SuggestedCommand::Run { store: self.store.clone(), options, command }
    }

    /// `None` if its command has no `--limit`.
    pub fn without_limit(&self) -> Option<Self> {
        let words = self.words();
        let at = words.iter().position(|word| word == "--limit" || word.starts_with("--limit="))?;
        let end = if words[at] == "--limit" { at + 2 } else { at + 1 };
        let command = [&self.command[..at], self.command.get(end..)?].concat();
        Some(Self { command, ..self.clone() })
    }

    /// Only its digests are stored, because a command line may hold a credential.
    pub fn line(&self, files: BTreeMap<String, Digest>) -> CommandLine {
        let whole = Digest::of(self.command.join("\0".as_ref()).as_encoded_bytes());
        let read = |name: &str| std::fs::read_to_string(name).ok();
        let least_tasks = harness::least_inspect_tasks(&self.words(), read);
        CommandLine { least_tasks, ..harness::command_line(&self.words(), whole, files) }
    }
}

fn is_harmless(word: &str) -> bool {
    let lower = word.to_ascii_lowercase().replace("tokens", "");
    let names_secret = ["key", "token", "secret", "pass", "auth", "bearer", "://"]
        .iter()
        .any(|it| lower.contains(it));
    let is_opaque = |part: &str| part.len() >= 20 || part == "sk";
    let is_plain = word.bytes().all(|it| it.is_ascii_alphanumeric() || b"_./:=@,+-".contains(&it));
    is_plain && !names_secret && !word.split(|it: char| !it.is_ascii_alphanumeric()).any(is_opaque)
}
