//! The runs of a wrapped command, which such a store has in place of slots.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::money::OpenBatch;
use super::next::NextStep;
use crate::base::{Digest, Exit, Finding, Label, Money, Time, count, named};
use crate::format::CommandOutcome;
use crate::rules::Shortfall;

#[derive(Clone, Serialize, JsonSchema)]
pub struct CommandRun {
    pub number: u32,
    /// Null for a run that counts for nothing, because it made no call.
    pub job: Option<String>,
    pub ledger: String,
    /// Runs of the same command line have the same digest.
    pub command_sha256: Option<Digest>,
    pub started_at: Option<Time>,
    pub state: CommandState,
    pub exit_code: Option<i32>,
    /// The signal that ended the command.
    pub signal: Option<i32>,
    /// attestor got Ctrl-C, or the like, while it ran.
    pub interrupted: bool,
    /// The calls that were sent, less those known to be free.
    pub bought_calls: usize,
    /// Those of them that gave a reply which the command could use.
    pub bought_replies: usize,
    /// The replies that it was given as the results of batches, or left to be fetched later.
    pub batch_replies: usize,
    /// The earlier runs whose batches it fetched.
    pub fetched_from: Vec<u32>,
    /// With the lines of its batches, whichever run booked them.
    pub reported_usd: Money,
    pub held_usd: Money,
    /// This and the next two are null unless attestor saw the run to its end.
    pub replayed_calls: Option<usize>,
    /// What the replayed calls had cost.
    pub saved_usd: Option<Money>,
    pub refused_calls: Option<usize>,
    /// A replayed or refused call counts too.
    pub made_calls: bool,
    /// The files that its command line named, as they were at its start.
    pub inputs: BTreeMap<String, Digest>,
    /// The logs and score files that it wrote.
    pub results: BTreeMap<String, Digest>,
    /// How it ended, as words that follow "the command".
    pub ending: String,
}

named! {
    CommandState {
        /// It left its job finished.
        Complete = "complete",
        Incomplete = "incomplete",
        /// attestor itself stopped before it could record how the command ended.
        Stopped = "stopped",
        Running = "running",
    }
}

/// One evaluation, however many runs it took.
#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct JobView {
    pub name: String,
    pub state: JobState,
    pub reported_usd: Money,
    /// Before any usage report lowered it.
    pub held_usd: Money,
    /// Their numbers.
    pub runs: Vec<u32>,
    /// How the latest of them ended, as words that follow "the command".
    pub ending: String,
}

named! {
    #[derive(Default)]
    JobState {
        Finished = "finished",
        #[default]
        Unfinished = "unfinished",
        /// Inspect AI ran, and no log shows how that went.
        Unconfirmed = "unconfirmed",
        Running = "running",
    }
}

impl JobState {
    /// Once a run has ended with this shortfall.
    pub fn after(shortfall: Option<Shortfall>) -> Self {
        match shortfall {
            None => Self::Finished,
            Some(Shortfall::Unconfirmed) => Self::Unconfirmed,
            Some(_) => Self::Unfinished,
        }
    }
}

/// Words that follow "the command".
pub fn command_ending(outcome: &CommandOutcome, shortfall: Option<Shortfall>) -> String {
    let exit = match (outcome.exit_code, outcome.signal) {
        (Some(code), _) if outcome.interrupted => format!("was interrupted, and exited {code}"),
        (Some(code), _) => format!("exited {code}"),
        (_, Some(signal)) => format!("was ended by signal {signal}"),
        _ => "could not be started".into(),
    };
    match (outcome.refused_calls, shortfall) {
        (refused @ 1.., _) => format!("{exit}, with {} refused", count(refused, "call")),
        (_, Some(Shortfall::FailedLog)) => {
            format!("{exit}, but Inspect's log says that the eval did not succeed")
        }
        (_, Some(Shortfall::Unanswered(requests))) => {
            format!("{exit}, but {} got no answer", count(requests, "request"))
        }
        (_, Some(Shortfall::NeverAskedAgain(requests))) => format!(
            "{exit}, but never asked again {} that had gone unanswered",
            count(requests, "request")
        ),
        (_, Some(Shortfall::Outstanding(lines))) => {
            format!("{exit}, with {} of a batch still to come", count(lines, "line"))
        }
        (_, Some(Shortfall::Partial)) => format!("{exit}, but took up only a part of the work"),
        (_, Some(Shortfall::LeftCalling)) => {
            format!("{exit}, but left a process behind that was still making calls")
        }
        (_, Some(Shortfall::Unconfirmed)) => {
            format!("{exit}, but no log of Inspect's shows how its eval went")
        }
        (_, Some(Shortfall::NoAnswer)) => format!("{exit}, with no call answered"),
        _ => exit,
    }
}

#[derive(Default)]
pub struct RunSummary {
    /// `None` if attestor refused to start the command, or stopped it.
    pub outcome: Option<CommandOutcome>,
    /// It was ended at its first request, before anything was bought.
    pub was_stopped: bool,
    /// `None` for an offline run.
    pub job: Option<Label>,
    pub shortfall: Option<Shortfall>,
    /// `None` if nothing could be bought.
    pub purchases: Option<Purchases>,
    pub findings: Vec<Finding>,
    pub next: Vec<NextStep>,
}

pub struct Purchases {
    /// This run's answered calls, and their cost.
    pub bought: (usize, Money),
    /// The whole store's calls of unknown outcome, and what is held for them.
    pub held: (usize, Money),
    /// The lines of earlier runs' batches that this run found answered, and their cost.
    pub fetched: (usize, Money),
    pub batches: Vec<OpenBatch>,
    /// This run's calls that the provider turned away for free.
    pub turned_away: usize,
    pub remaining: Money,
    pub allowance: Money,
    /// What is left of the store's budget, and its amount.
    pub budget: Option<(Money, Money)>,
}

impl RunSummary {
    pub fn exit(&self) -> Exit {
        let has_failed = self.findings.iter().any(Finding::is_error);
        let outcome = self.outcome.as_ref().filter(|it| it.refused_calls == 0 && !has_failed);
        let status = outcome.and_then(|it| it.exit_code.or(it.signal.map(|signal| 128 + signal)));
        status.map_or(Exit::RunFailed, |status| Exit::Command(status as u8))
    }
}
