//! The runs of a store that wraps a command: one for each segment.

use crate::audit::{Audit, Segment};
use crate::base::Money;
use crate::format::CommandOutcome;
use crate::report::{CommandRun, CommandState, command_ending};
use crate::rules::{Account, Shortfall};

pub fn runs(audit: &Audit) -> Vec<CommandRun> {
    audit.timeline.segments.iter().map(|segment| run(audit, segment)).collect()
}

fn run(audit: &Audit, segment: &Segment) -> CommandRun {
    let (operator, account) = (segment.native_operator(), segment.account());
    let outcome = segment.command_outcome();
    let shortfall = outcome.and_then(|outcome| Shortfall::of(outcome, account));
    let (state, ending) = match outcome {
        Some(outcome) if shortfall.is_none() => {
            (CommandState::Complete, command_ending(outcome, None))
        }
        Some(outcome) => (CommandState::Incomplete, command_ending(outcome, shortfall)),
        None if audit.timeline.is_live(segment.number) => {
            (CommandState::Running, "is still running".into())
        }
        None => (CommandState::Stopped, "was cut off when attestor stopped".into()),
    };
    CommandRun {
        number: segment.number,
        ledger: segment.path(),
        command_sha256: segment.line(),
        started_at: operator.map(|it| it.started_at),
        state,
        ending,
        inputs: operator.map(|it| it.protocol.worker.files.clone()).unwrap_or_default(),
        results: outcome
            .into_iter()
            .flat_map(CommandOutcome::written)
            .map(|(path, it)| (path.clone(), *it))
            .collect(),
        made_calls: segment.has_made_a_call(audit.evidence),
        exit_code: outcome.and_then(|it| it.exit_code),
        signal: outcome.and_then(|it| it.signal),
        interrupted: outcome.is_some_and(|it| it.interrupted),
        bought_calls: segment.calls().iter().filter(|call| !call.unbilled).count(),
        bought_replies: account.map_or(0, Account::usable_replies),
        reported_usd: account.map_or(Money::ZERO, |it| it.reported.clone()),
        held_usd: account.map_or(Money::ZERO, |it| it.held.clone()),
        replayed_calls: outcome.map(|it| it.replayed_calls),
        saved_usd: outcome.map(|it| it.saved_usd.clone()),
        refused_calls: outcome.map(|it| it.refused_calls),
    }
}
