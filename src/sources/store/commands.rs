//! The runs of a store that wraps a command: one for each segment.

use crate::audit::{Audit, Segment};
use crate::base::Money;
use crate::report::{CommandRun, CommandState};

pub fn runs(audit: &Audit) -> Vec<CommandRun> {
    audit.segments.iter().map(|segment| run(audit, segment)).collect()
}

fn run(audit: &Audit, segment: &Segment) -> CommandRun {
    let (operator, account) = (segment.native_operator(), segment.account());
    let outcome = segment.command_outcome();
    CommandRun {
        number: segment.number,
        ledger: segment.path(),
        command_sha256: operator.map(|it| it.protocol.worker.command_sha256),
        started_at: operator.map(|it| it.started_at),
        state: match outcome {
            Some(outcome) if outcome.is_complete() => CommandState::Complete,
            Some(_) => CommandState::Incomplete,
            None if audit.is_live(segment.number) => CommandState::Running,
            None => CommandState::Stopped,
        },
        exit_code: outcome.and_then(|it| it.exit_code),
        signal: outcome.and_then(|it| it.signal),
        interrupted: outcome.is_some_and(|it| it.interrupted),
        bought_calls: segment.calls().iter().filter(|call| !call.unbilled).count(),
        reported_usd: account.map_or(Money::ZERO, |it| it.reported.clone()),
        held_usd: account.map_or(Money::ZERO, |it| it.held.clone()),
        replayed_calls: outcome.map(|it| it.replayed_calls),
        saved_usd: outcome.map(|it| it.saved_usd.clone()),
        refused_calls: outcome.map(|it| it.refused_calls),
    }
}
