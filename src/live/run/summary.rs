//! Closes a run's books, and says what it came to and what to do next.

use std::collections::BTreeSet;
use std::io::{IsTerminal, stderr};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use camino::{Utf8Path, Utf8PathBuf};

use super::calls::CommandCalls;
use super::command::{CommandEnd, CommandSession};
use super::files::WatchedFiles;
use super::request::RunRequest;
use super::verdict::judge;
use super::waiting::WaitReport;
use super::{codes, pilot, questions};
use crate::audit::{self, Audit};
use crate::base::{Finding, Money, Unable, count};
use crate::format::{CommandOutcome, Outcome, ReplayChoice, SegmentSetup, layout};
use crate::gateway::Caller;
use crate::live::config::CallSettings;
use crate::live::desk::CallTally;
use crate::live::fence;
use crate::live::share::RunShare;
use crate::record::StoreLost;
use crate::report::{NextStep, Purchases, RunSummary, SuggestedCommand};
use crate::rules::{Account, Call, JobProgress, JobWish, Restart, Shortfall, is_rejection};
use crate::sources::inspect::TaskPart;
use crate::wire::Refusal;

const SETUID_MAY_BE_THE_CAUSE: &str = "If it needs sudo or another setuid program: those cannot gain \
    privileges while attestor watches the command's connections. --no-fence lifts that.";
const SURPLUS: &str = "the job's runs got more replies to a request than the command asked for, and nothing shows which were counted";

/// How things stood when a run that may buy began.
pub struct RunOpening<'a> {
    pub balance: Purchases,
    pub files: &'a WatchedFiles,
    pub setup: SegmentSetup,
    pub progress: JobProgress,
    pub restart: Restart,
}

pub fn refused(findings: Vec<Finding>) -> RunSummary {
    RunSummary { findings, ..RunSummary::default() }
}

/// The store's figures before this run has bought anything.
pub fn opening_balance(audit: &Audit) -> Purchases {
    let held_calls = audit.timeline.segments.iter().flat_map(|it| audit.timeline.held_calls(it));
    Purchases {
        bought: (0, Money::ZERO),
        held: (held_calls.count(), audit.timeline.held()),
        fetched: (0, Money::ZERO),
        batches: Vec::new(),
        turned_away: 0,
        remaining: audit.timeline.remaining(),
        allowance: audit.evidence.allowance().clone(),
        budget: None,
    }
}

/// It goes by the ledger's first `lines`, since a failed write may have kept the rest from the disk.
fn closing_balance(before: &Purchases, account: &Account, lines: u32) -> Purchases {
    let reserved = account.calls.iter().filter(|call| call.reserved_line <= lines);
    let (held, booked): (Vec<_>, Vec<_>) =
        reserved.partition(|call| call.is_unresolved() || call.last_line > lines);
    let held_amount: Money = held.iter().map(|call| &call.reservation).sum();
    let spent: Money = booked.iter().filter_map(|call| call.cost.as_ref()).sum();
    let turned_away = booked.iter().filter(|call| call.unbilled).count();
    let late = account.late.iter().map(|late| &late.call);
    let closed: Vec<_> =
        late.filter(|call| call.last_line <= lines && !call.is_unresolved()).collect();
    let released: Money = closed.iter().map(|call| &call.reservation).sum();
    let fetched: Money = closed.iter().filter_map(|call| call.cost.as_ref()).sum();
    Purchases {
        held: (
            before.held.0 + held.len() - closed.len(),
            &(&before.held.1 + &held_amount) - &released,
        ),
        remaining: &(&before.remaining + &released) - &(&(&spent + &fetched) + &held_amount),
        bought: (booked.len() - turned_away, spent),
        fetched: (closed.iter().filter(|call| !call.unbilled).count(), fetched),
        batches: Vec::new(),
        turned_away,
        allowance: before.allowance.clone(),
        budget: None,
    }
}

/// `opening` is `None` for an offline run.
pub fn run_and_close(
    request: &RunRequest,
    settings: &CallSettings,
    mut session: CommandSession,
    opening: Option<RunOpening>,
) -> RunSummary {
    let mut end = session.run(request, settings);
    let CommandSession { mut calls, shown, choice, intended, allowance, .. } = session;
    let share = calls.desk.share.take();
    let (outcome, InspectFindings { timed_out, parts }) =
        outcome(settings, &mut end, &calls, opening.as_ref().map(|it| it.files));
    let given_up = calls.desk.queue.take_starved(Caller::Command);
    let waiting = WaitReport {
        waits: &calls.desk.queue.waits,
        intended: &intended,
        allowance: &allowance,
        budget: share.as_ref().map(|share| &share.terms),
    };
    let cut_short =
        if waiting.is_noticeable() { calls.notes.left_early().max(timed_out) } else { 0 };
    let starved = if end.was_cut_short() { 0 } else { given_up.max(cut_short) };
    let refusals: Vec<_> = refusals(&calls.desk.tally, &waiting).collect();
    let waiting = waiting.summary(starved);
    let refused_calls = calls.desk.tally.refused + starved;
    let outcome = CommandOutcome { replay: choice, refused_calls, ..outcome };
    let (job, shortfall) = judge(request, &outcome, &mut calls, opening.as_ref());
    let mut summary = RunSummary { job, shortfall, ..RunSummary::default() };
    let mut failure = calls.desk.failure.take();
    let slip = calls.rebuying.slip().zip(opening.as_ref().map(|it| it.restart));
    if let Some((mut segment, opening)) = calls.segment.take().zip(opening) {
        let account = segment.ledger.account();
        let on_disk = segment.ledger.lines_on_disk();
        let batches = calls.batches.open_batches(account);
        let left_of_budget = share.map(RunShare::leave).transpose();
        let stale = left_of_budget.as_ref().err();
        summary.findings.extend(stale.map(|cause| codes::SHARE_STALE.says(format!("{cause:#}"))));
        let budget = left_of_budget.ok().flatten();
        let books =
            Purchases { batches, budget, ..closing_balance(&opening.balance, account, on_disk) };
        summary.findings.extend(lost_replies(account, on_disk));
        summary.findings.extend(fence::unseen(segment.ledger.reached()));
        summary.findings.extend(audit::overrun_in(&layout::ledger(segment.number), account));
        if failure.is_none() {
            summary.next = next_steps(request, &outcome, shortfall, account, &opening);
        }
        // A run that carried on got only some of its samples' replies, and a held call has no known cost.
        let starts_afresh = opening.setup.job.as_ref().is_some_and(|job| !job.carries_on);
        if failure.is_none() && shortfall.is_none() && starts_afresh && !account.held.is_positive()
        {
            let cost = &books.bought.1 + &outcome.saved_usd;
            summary.next.splice(..0, pilot::advice(&parts, &cost, &books, &opening.setup, request));
        }
        summary.purchases = Some(books);
        segment.command = Some(outcome.clone());
        failure = segment.close(failure, end.was_cut_short()).err();
    }
    let failure = failure.map(|cause| {
        let code = if cause.is::<StoreLost>() { &codes::STORE_LOST } else { &codes::RUN_FAILED };
        code.says(format!("{cause:#}"))
    });
    if let Some((job, restart)) = slip {
        let (question, next) = questions::after_a_slip(job, request, restart);
        let findings = [question].into_iter().chain(failure).collect();
        return RunSummary { was_stopped: true, findings, next, ..RunSummary::default() };
    }

    let (findings, tally) = (&mut summary.findings, &calls.desk.tally);
    if shortfall.is_none() && !settings.is_offline {
        findings.extend(unwritten_results(request, &outcome));
    }
    findings.extend(failure);
    let is_idle = tally.requests == 0 && shortfall.is_some();
    findings.extend(
        unstarted(&end).or(is_idle.then(|| codes::NO_CALLS.says("no call reached the gateway"))),
    );
    findings.extend(calls.rebuying.summary());
    let is_unexplained =
        shortfall == Some(Shortfall::Ending) && calls.notes.all.is_empty() && !end.was_cut_short();
    if is_unexplained && end.status.is_ok() && settings.fence.stops_setuid {
        summary.next.push(NextStep::note(SETUID_MAY_BE_THE_CAUSE));
    }
    findings.extend(waiting);
    if calls.desk.shelf.has_guessed() {
        findings.push(codes::REPLIES_IN_SURPLUS.says(SURPLUS));
    }
    // A log still has the warnings, but on a terminal the command may have drawn over them.
    let shown = shown.into_iter().filter(|it| {
        stderr().is_terminal()
            && ![codes::BUYING_AGAIN.name, codes::CALLS_WAITING.name].contains(&it.code)
    });
    findings.extend(refusals.into_iter().chain(shown));
    RunSummary { outcome: Some(outcome), ..summary }
}

/// What Inspect's logs show, beside what goes on record.
#[derive(Default)]
struct InspectFindings {
    /// How many samples hit a limit on their time.
    timed_out: usize,
    /// It is empty unless every log has all of its samples, with no error.
    parts: Vec<TaskPart>,
}

/// What the command's end and its files show. An offline run watches no `files`.
fn outcome(
    settings: &CallSettings,
    end: &mut CommandEnd,
    calls: &CommandCalls,
    files: Option<&WatchedFiles>,
) -> (CommandOutcome, InspectFindings) {
    let mut found = InspectFindings::default();
    let surroundings = &settings.fence.surroundings;
    let status = end.status.as_ref().ok();
    let mut outcome = CommandOutcome {
        exit_code: status.and_then(ExitStatus::code),
        signal: status.and_then(ExitStatus::signal),
        interrupted: end.was_interrupted,
        replayed_calls: calls.desk.tally.replayed,
        saved_usd: calls.desk.tally.saved.clone(),
        ran_to_end: end.ran_to_end,
        changed_files: files.map(|it| it.named.changed()).unwrap_or_default(),
        results: files.map(|it| it.results.written()).unwrap_or_default(),
        ..CommandOutcome::default()
    };
    outcome.left_calling =
        outcome.has_ended_well() && end.may_have_leftovers && calls.has_late_client;
    if let Some(watch) = end.log_watch.take() {
        let logs =
            watch.finish(surroundings, &calls.models, outcome.written().map(|(path, _)| path));
        outcome.inspect_logs = logs.verdict(calls.has_inspect_called);
        outcome.has_failed_log = logs.newest.iter().any(|log| !log.succeeded);
        found.parts = logs
            .newest
            .iter()
            .map(|log| log.part.clone())
            .collect::<Option<_>>()
            .unwrap_or_default();
        for log in logs.newest {
            found.timed_out += log.timed_out_samples;
            outcome.inspect_tasks.insert(log.task_id, log.succeeded);
            if outcome.written().all(|(_, digest)| *digest != log.sha256) {
                outcome.results.insert(log.path.into_string(), log.sha256);
            }
        }
    }
    (outcome, found)
}

fn unwritten_results(request: &RunRequest, outcome: &CommandOutcome) -> Vec<Finding> {
    let has_result =
        |place: &Utf8PathBuf| outcome.results.keys().any(|it| Utf8Path::new(it).starts_with(place));
    let unwritten = request.results.iter().filter(|place| !has_result(place));
    let left = |place| codes::RESULT_UNWRITTEN.says(format!("the command left {place} as it was"));
    unwritten.map(left).collect()
}

fn lost_replies(account: &Account, lines_on_disk: u32) -> Option<Finding> {
    let is_lost = |call: &&Call| call.last_line > lines_on_disk && call.charge().is_some();
    let lost = account.calls.iter().filter(is_lost).count();
    let message = format!("{} that the provider gave could not be kept", count(lost, "reply"));
    (lost > 0).then(|| codes::REPLIES_LOST.says(message))
}

fn unstarted(end: &CommandEnd) -> Option<Finding> {
    let cause = end.status.as_ref().err()?;
    let hint =
        cause.downcast_ref::<Unable>().map_or("check that it runs without attestor", |it| &it.hint);
    Some(codes::RUN_FAILED.says(format!("the command could not be started: {cause:#}")).hint(hint))
}

/// One finding for each cause. An overrun and a failure of the store have findings of their own.
fn refusals(tally: &CallTally, room: &WaitReport) -> impl Iterator<Item = Finding> {
    tally.causes.iter().filter_map(|(refusal, calls)| {
        let code = match refusal.cause() {
            Refusal::Overrun | Refusal::Stopping => return None,
            Refusal::NotKept | Refusal::NeverAnswered => &codes::REPLY_NOT_KEPT,
            Refusal::Ambiguous => &codes::REPLIES_IN_SURPLUS,
            Refusal::PastDeadline => &codes::RUN_EXPIRED,
            Refusal::OverAllowance(_) | Refusal::BatchOverAllowance { .. } => {
                &codes::ALLOWANCE_SPENT
            }
            Refusal::OverBudget(_) => &codes::BUDGET_SPENT,
            Refusal::BudgetUnusable(_) => &codes::BUDGET_UNUSABLE,
            Refusal::StopReached(_) => &codes::STOP_REACHED,
            _ => &codes::REQUEST_REFUSED,
        };
        let finding = code.says(format!("{} refused: {refusal}", count(*calls, "call")));
        Some(match room.advice(refusal, *calls) {
            Some(advice) => finding.hint(advice),
            None => finding,
        })
    })
}

fn next_steps(
    request: &RunRequest,
    outcome: &CommandOutcome,
    shortfall: Option<Shortfall>,
    account: &Account,
    opening: &RunOpening,
) -> Vec<NextStep> {
    let mut steps = match shortfall {
        _ if account.overrun.is_some() => {
            vec![NextStep::note("Correct that setting, and run the same line with --resume.")]
        }
        // A refusal's own hint says how to go on.
        _ if outcome.refused_calls > 0 => Vec::new(),
        Some(shortfall) => way_to_finish(request, outcome, shortfall, account, opening),
        None => Vec::new(),
    };
    let held = || account.calls.iter().filter(|call| call.is_unresolved() && !call.is_batch_line);
    let calls = account.calls.iter().chain(account.late.iter().map(|late| &late.call));
    if calls.filter(|call| call.is_batch_line).any(|line| line.outcome == Outcome::Uncertain) {
        steps.push(NextStep::note(
            "Some lines of a batch may have been billed, and stay held. The provider's list of batches shows whether they ran; `attestor settle` records that.",
        ));
    }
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
        let verify = SuggestedCommand::OnStore("verify", request.paths());
        steps.push(NextStep::run("To check the evidence:", verify));
    }
    steps
}

fn way_to_finish(
    request: &RunRequest,
    outcome: &CommandOutcome,
    shortfall: Shortfall,
    account: &Account,
    opening: &RunOpening,
) -> Vec<NextStep> {
    let with_replay = |why: &str, choice| {
        NextStep::run(why, request.again(JobWish { replay: Some(choice), ..request.wish }, false))
    };
    let was_rejected =
        account.calls.iter().any(|call| call.http_status().is_some_and(is_rejection));
    let has_replayed =
        outcome.replayed_calls > 0 && !outcome.interrupted && outcome.signal.is_none();
    vec![match shortfall {
        Shortfall::Outstanding(_) => NextStep::note(
            "When the batch has ended, run the command that fetches its results under `attestor run`, on this store.",
        ),
        Shortfall::NoAnswer | Shortfall::Unanswered(_)
            if account.replies.iter().any(|it| it.reply.background && !it.reply.delivered) =>
        {
            NextStep::note(
                "The reply to a background call is kept, and the command has not fetched it. Run the command that does under `attestor run`, with this job's name after --job, and with --replay undelivered.",
            )
        }
        Shortfall::NoAnswer if account.calls.is_empty() => return Vec::new(),
        Shortfall::LeftCalling => {
            NextStep::note("Have the command wait for all that it starts, and run it again.")
        }
        Shortfall::Partial => NextStep::note(
            "To do the rest, run the job's first line again. It gets the replies that were paid for.",
        ),
        Shortfall::Unconfirmed => NextStep::note(
            "To confirm it, have Inspect write its log to this machine. Then run the line again with --result, naming that log's folder.",
        ),
        Shortfall::NeverAskedAgain(_) => NextStep::note(
            "The command skipped them. Have it ask them again, for instance by deleting its record of those tasks.",
        ),
        Shortfall::Unanswered(_) if opening.restart == Restart::Afresh => {
            with_replay("To ask again, and reuse the other replies:", ReplayChoice::Unfinished)
        }
        Shortfall::Unanswered(_) => NextStep::note(
            "To ask again, run the same line again, and choose one of the lines that attestor then offers.",
        ),
        // A provider may no longer accept the reasoning in an old reply when it is sent back.
        _ if has_replayed && was_rejected => with_replay(
            "The provider rejected a request that followed a kept reply. If it does so again, buy new replies:",
            ReplayChoice::None,
        ),
        _ if has_replayed && account.calls.is_empty() => with_replay(
            "It failed on kept replies alone. If one of them makes it fail, buy new ones:",
            ReplayChoice::None,
        ),
        _ if request.wish.replay == Some(ReplayChoice::None) => NextStep::note(
            "To go on without paying again, run the same line without --replay none.",
        ),
        _ if opening.restart == Restart::Unknown => NextStep::note(
            "To go on, run the same line again. attestor may then ask how the command restarts.",
        ),
        _ => NextStep::note("To go on, run the same line again."),
    }]
}
