//! Closes a run's books, and says what it came to and what to do next.

use std::io::{IsTerminal, stderr};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::codes;
use super::command::{CommandCalls, CommandSession};
use super::request::RunRequest;
use crate::audit::{self, Audit};
use crate::base::{Finding, Money, count};
use crate::format::{CommandOutcome, ReplayChoice, layout};
use crate::live::config::CallSettings;
use crate::live::desk::Desk;
use crate::live::tally::{CallTally, lacks_money};
use crate::report::{NextStep, Purchases, RunSummary, SuggestedCommand};
use crate::rules::Account;
use crate::wire::HttpRefusal;

pub fn refused(findings: Vec<Finding>) -> RunSummary {
    RunSummary { outcome: None, purchases: None, findings, next: Vec::new() }
}

/// The store's figures before this run has bought anything.
pub fn opening_balance(audit: &Audit) -> Purchases {
    Purchases {
        bought: (0, Money::ZERO),
        held: (audit.segments.iter().flat_map(|it| audit.held_calls(it)).count(), audit.held()),
        turned_away: 0,
        remaining: audit.remaining(),
        allowance: audit.evidence.allowance().clone(),
    }
}

fn unresolved(account: &Account) -> usize {
    account.calls.iter().filter(|call| call.is_unresolved()).count()
}

fn closing_balance(before: Purchases, account: &Account) -> Purchases {
    let answered = account.calls.iter().filter(|call| call.charge().is_some()).count();
    Purchases {
        bought: (answered, account.reported.clone()),
        held: (before.held.0 + unresolved(account), &before.held.1 + &account.held),
        turned_away: account.calls.iter().filter(|call| call.unbilled).count(),
        remaining: &before.remaining - &account.exposure(),
        allowance: before.allowance,
    }
}

/// `before` is `None` for an offline run.
pub fn run_and_close(
    request: &RunRequest,
    settings: &CallSettings,
    mut command: CommandSession,
    before: Option<Purchases>,
) -> RunSummary {
    let ending = command.run(request, settings);
    let CommandSession { session, shown: mut warnings, was_interrupted } = command;
    // A log still has the warnings, but on a terminal the command may have drawn over them.
    warnings.retain(|it| stderr().is_terminal() && it.code != codes::MAY_HAVE_RESUMED.name);
    let Desk { user: CommandCalls { segment, doubts }, shelf, tally, mut failure, .. } =
        session.desk;
    let (status, mut findings) = (ending.as_ref().ok(), Vec::new());
    let signal = status.and_then(ExitStatus::signal);
    // A shell, and Python, exit with 130 after Ctrl-C.
    let was_cut_short =
        was_interrupted || signal.is_some() || status.and_then(ExitStatus::code) > Some(128);
    let resumed = doubts.at_end(was_cut_short);
    let outcome = CommandOutcome {
        exit_code: status.and_then(ExitStatus::code),
        signal,
        interrupted: was_interrupted,
        replay: request.replay,
        replayed_calls: tally.replayed,
        saved_usd: tally.saved.clone(),
        refused_calls: tally.refused,
        may_have_resumed: resumed.is_some(),
    };
    let mut purchases = None;
    if let Some(mut segment) = segment {
        let account = segment.ledger.account();
        purchases = before.map(|before| closing_balance(before, account));
        findings.extend(audit::overrun_in(&layout::ledger(segment.number), account));
        segment.command = Some(outcome.clone());
        failure = segment.close(failure, was_cut_short).err();
    }
    let has_overrun = !findings.is_empty();
    findings.extend(failure.map(|cause| codes::RUN_FAILED.says(format!("{cause:#}"))));
    match &ending {
        Err(cause) => findings.push(
            codes::RUN_FAILED
                .says(format!("the command could not be started: {cause:#}"))
                .hint("check that it runs without attestor"),
        ),
        Ok(_) if tally.requests == 0 => {
            findings.push(codes::NO_CALLS.says("no call reached the gateway"))
        }
        Ok(_) => (),
    }
    if shelf.has_guessed() {
        findings.push(codes::REPLIES_IN_SURPLUS.says("several runs bought replies to the same request, and nothing shows which of them were counted"));
    }
    findings.extend(refusals(&tally).chain(resumed).chain(warnings));
    let next =
        purchases.as_ref().map_or(Vec::new(), |it| next_steps(request, &outcome, it, has_overrun));
    RunSummary { outcome: Some(outcome), purchases, findings, next }
}

/// One finding for each cause. An overrun and a failure of the store have findings of their own.
fn refusals(tally: &CallTally) -> impl Iterator<Item = Finding> {
    tally.causes.iter().filter_map(|(refusal, calls)| {
        let code = match refusal {
            it if [HttpRefusal::overrun(), HttpRefusal::stopping()].contains(it) => {
                return None;
            }
            it if *it == HttpRefusal::offline() => &codes::REPLY_NOT_KEPT,
            it if *it == HttpRefusal::expired() => &codes::RUN_EXPIRED,
            it if lacks_money(it) => &codes::ALLOWANCE_SPENT,
            _ => &codes::REQUEST_REFUSED,
        };
        Some(code.says(format!("{} refused: {}", count(*calls, "call"), refusal.message)))
    })
}

/// The command line is not repeated, because it may hold a credential.
fn next_steps(
    request: &RunRequest,
    outcome: &CommandOutcome,
    purchases: &Purchases,
    has_overrun: bool,
) -> Vec<NextStep> {
    let mut steps = Vec::new();
    if has_overrun {
        steps.push(NextStep::note("Correct that setting, and run the same line with --resume."));
    } else if (outcome.exit_code != Some(0) || outcome.interrupted) && outcome.refused_calls == 0 {
        steps.push(NextStep::note(match request.replay {
            ReplayChoice::Own | ReplayChoice::All => "To go on, run the same line again. Replies that were paid for are not bought again.",
            ReplayChoice::Undelivered => "To go on, run the same line again.",
            ReplayChoice::None => "With --replay none, the same line would buy every reply again.",
        }));
    }
    let on_store = |name| SuggestedCommand::OnStore(name, request.paths());
    if purchases.held.0 > 0 {
        steps.push(NextStep::run(
            "To look up the held calls on your invoice:",
            on_store("reconcile"),
        ));
    } else if outcome.is_complete() && steps.is_empty() {
        steps.push(NextStep::run("To check the evidence:", on_store("verify")));
    }
    steps
}
