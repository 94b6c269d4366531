//! Closes a run's books, and says what it came to and what to do next.

use std::collections::BTreeSet;
use std::io::{IsTerminal, stderr};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::SystemTime;

use camino::{Utf8Path, Utf8PathBuf};

use super::command::CommandSession;
use super::files::{self, WatchedFiles};
use super::request::RunRequest;
use super::{codes, harness};
use crate::audit::{self, Audit};
use crate::base::{Dollars, Finding, Money, count};
use crate::format::{CommandOutcome, ReplayChoice, layout};
use crate::gateway::Caller;
use crate::live::config::CallSettings;
use crate::live::desk::{CallTally, Desk};
use crate::live::fence;
use crate::report::{NextStep, Purchases, RunSummary, SuggestedCommand};
use crate::rules::{Account, Call, Shortfall};
use crate::wire::Refusal;

const SETUID_MAY_BE_THE_CAUSE: &str = "If it needs sudo or another setuid program: those cannot gain \
    privileges while attestor watches the command's connections. --no-fence lifts that.";
const SURPLUS: &str =
    "several runs bought replies to the same request, and nothing shows which of them were counted";

pub fn refused(findings: Vec<Finding>) -> RunSummary {
    RunSummary { outcome: None, shortfall: None, purchases: None, findings, next: Vec::new() }
}

/// The store's figures before this run has bought anything.
pub fn opening_balance(audit: &Audit) -> Purchases {
    Purchases {
        bought: (0, Money::ZERO),
        held: (
            audit.timeline.segments.iter().flat_map(|it| audit.timeline.held_calls(it)).count(),
            audit.timeline.held(),
        ),
        turned_away: 0,
        remaining: audit.timeline.remaining(),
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
    before: Option<(Purchases, &WatchedFiles)>,
) -> RunSummary {
    let (began, words) = (SystemTime::now(), request.words());
    let ending = command.run(request, settings);
    let CommandSession { calls, shown, was_interrupted, choice, .. } = command;
    let Desk { shelf, tally, mut queue, mut failure, .. } = calls.desk;
    let status = ending.as_ref().ok();
    let (exit_code, signal) =
        (status.and_then(ExitStatus::code), status.and_then(ExitStatus::signal));
    // A shell, and Python, exit with 130 after Ctrl-C.
    let was_cut_short = was_interrupted || signal.is_some() || exit_code > Some(128);
    let starved = if was_cut_short { 0 } else { queue.take_starved(Caller::Command) };
    let logs = files::inspect_logs(
        &words,
        files::log_folders(&settings.fence.surroundings),
        began,
        &calls.models,
    );
    let end_status = harness::recognise(&words).and_then(|harness| harness.end_status);
    let outcome = CommandOutcome {
        exit_code,
        signal,
        interrupted: was_interrupted,
        replay: choice,
        replayed_calls: tally.replayed,
        saved_usd: tally.saved.clone(),
        refused_calls: tally.refused + starved,
        ran_to_end: end_status.is_some() && end_status == exit_code,
        has_failed_log: logs.iter().any(|log| !log.succeeded),
        changed_files: before.as_ref().map(|(_, files)| files.named.changed()).unwrap_or_default(),
        results: (before.iter().flat_map(|(_, files)| files.results.written()))
            .chain(logs.iter().map(|log| (log.path.to_string(), log.sha256)))
            .collect(),
        may_have_resumed: false,
    };
    let account = calls.segment.as_ref().map(|segment| segment.ledger.account());
    let mut summary = refused(Vec::new());
    summary.shortfall = Shortfall::of(&outcome, account);
    let has_failed_call =
        summary.shortfall.is_some() && account.is_some_and(Shortfall::has_unanswered_request);
    summary.purchases = before.zip(account).map(|((before, _), it)| closing_balance(before, it));
    if let Some(mut segment) = calls.segment {
        let account = segment.ledger.account();
        summary.findings.extend(fence::unseen(segment.ledger.reached()));
        summary.findings.extend(audit::overrun_in(&layout::ledger(segment.number), account));
        if failure.is_none() {
            summary.next = next_steps(request, &outcome, summary.shortfall, account);
        }
        segment.command = Some(outcome.clone());
        failure = segment.close(failure, was_cut_short).err();
    }
    let findings = &mut summary.findings;
    if summary.shortfall.is_none() && !settings.is_offline {
        findings.extend(unwritten_results(request, &outcome));
    }
    findings.extend(failure.map(|cause| codes::RUN_FAILED.says(format!("{cause:#}"))));
    findings.extend(lost_replies(&tally).into_iter().chain(idle_command(&ending, &tally)));
    let is_unexplained = summary.shortfall.is_some()
        && outcome.refused_calls == 0
        && !has_failed_call
        && !was_cut_short
        && ending.is_ok();
    if is_unexplained && exit_code != Some(0) && settings.fence.stops_setuid {
        summary.next.push(NextStep::note(SETUID_MAY_BE_THE_CAUSE));
    }
    if let Some(purchases) = summary.purchases.as_ref().filter(|_| starved > 0) {
        findings.push(starvation(starved, &(&purchases.allowance + &queue.shortage)));
    }
    if shelf.has_guessed() {
        findings.push(codes::REPLIES_IN_SURPLUS.says(SURPLUS));
    }
    // A log still has the warnings, but on a terminal the command may have drawn over them.
    findings.extend(refusals(&tally).chain(shown.into_iter().filter(|_| stderr().is_terminal())));
    RunSummary { outcome: Some(outcome), ..summary }
}

fn unwritten_results(request: &RunRequest, outcome: &CommandOutcome) -> Vec<Finding> {
    let has_result =
        |place: &Utf8PathBuf| outcome.results.keys().any(|it| Utf8Path::new(it).starts_with(place));
    let unwritten = request.results.iter().filter(|place| !has_result(place));
    let left = |place| codes::RESULT_UNWRITTEN.says(format!("the command left {place} as it was"));
    unwritten.map(left).collect()
}

fn lost_replies(tally: &CallTally) -> Option<Finding> {
    let replies = count(tally.unrecorded, "reply");
    let message = format!("{replies} that the provider gave could not be kept");
    (tally.unrecorded > 0).then(|| codes::REPLIES_LOST.says(message))
}

/// The command did not start, or made no call.
fn idle_command(ending: &anyhow::Result<ExitStatus>, tally: &CallTally) -> Option<Finding> {
    match ending {
        Err(cause) => Some(
            codes::RUN_FAILED
                .says(format!("the command could not be started: {cause:#}"))
                .hint("check that it runs without attestor"),
        ),
        Ok(_) => (tally.requests == 0).then(|| codes::NO_CALLS.says("no call reached the gateway")),
    }
}

fn starvation(calls: usize, allowance_needed: &Money) -> Finding {
    let (calls, needed) = (count(calls, "call"), Dollars::Rounded.at_most(allowance_needed));
    codes::CALLS_STARVED.says(format!(
        "the command gave up on {calls} that waited for room; \
         an allowance of {needed} would have let all that waited start at once"
    ))
}

/// One finding for each cause. An overrun and a failure of the store have findings of their own.
fn refusals(tally: &CallTally) -> impl Iterator<Item = Finding> {
    tally.causes.iter().filter_map(|(refusal, calls)| {
        let code = match refusal {
            Refusal::Overrun | Refusal::Stopping => return None,
            Refusal::NotKept => &codes::REPLY_NOT_KEPT,
            Refusal::PastDeadline => &codes::RUN_EXPIRED,
            Refusal::OverAllowance(_) => &codes::ALLOWANCE_SPENT,
            _ => &codes::REQUEST_REFUSED,
        };
        Some(code.says(format!("{} refused: {refusal}", count(*calls, "call"))))
    })
}

fn next_steps(
    request: &RunRequest,
    outcome: &CommandOutcome,
    shortfall: Option<Shortfall>,
    account: &Account,
) -> Vec<NextStep> {
    let mut steps = Vec::new();
    match shortfall {
        _ if account.overrun.is_some() => {
            steps.push(NextStep::note("Correct that setting, and run the same line with --resume."))
        }
        // A refusal's own hint says how to go on.
        _ if outcome.refused_calls > 0 => (),
        None | Some(Shortfall::NoAnswer | Shortfall::Refused) => (),
        Some(_)
            if outcome.replayed_calls > 0 && account.calls.is_empty() && !outcome.interrupted =>
        {
            steps.push(NextStep::run(
                "It failed on kept replies alone. If one of them makes it fail, buy new ones:",
                request.with_replay(ReplayChoice::Undelivered, false),
            ))
        }
        Some(_) if request.replay == Some(ReplayChoice::None) => steps.push(NextStep::note(
            "To go on without paying again, run the same line without --replay none.",
        )),
        Some(_) => steps.push(NextStep::note("To go on, run the same line again.")),
    }
    let held = || account.calls.iter().filter(|call| call.is_unresolved());
    let server_error = |call: &Call| call.http_status().filter(|status| *status >= 500);
    for status in held().filter_map(server_error).collect::<BTreeSet<_>>() {
        let why = format!("If the provider does not bill an HTTP {status}, free those holds:");
        steps.push(NextStep::run(why, SuggestedCommand::SettleByStatus(request.paths(), status)));
    }
    if held().any(|call| server_error(call).is_none()) {
        let why = "Calls that were cut off or gave no usage were probably billed. The provider's usage report can lower their holds:";
        steps.push(NextStep::run(why, SuggestedCommand::SettleByUsage(request.paths())));
    }
    if shortfall.is_none() && steps.is_empty() {
        steps.push(NextStep::run(
            "To check the evidence:",
            SuggestedCommand::OnStore("verify", request.paths()),
        ));
    }
    steps
}
