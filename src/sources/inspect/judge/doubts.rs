//! What the witnesses may have missed.
//!
//! Inspect deletes a failed attempt's records before it tries again, and syncs nothing, so the
//! lack of a call in a log or a buffer does not prove that none was sent. Only the traces can prove
//! that, and only if every run of the task has a trace that is whole, is shared with no other eval,
//! and shows every call that the other witnesses do.

use super::calls::{CallStanding, CountedCall, Untraced};
use super::evals::Eval;
use crate::base::{Finding, count};
use crate::report::Proof;
use crate::sources::inspect::codes;
use crate::sources::inspect::evidence::{EvalLog, LogEnding, Sample, TaskEvidence};
use crate::store::Stored;

pub struct Doubts {
    /// The first reason why a slot with no recorded call may still have sent one.
    pub silence: Option<Proof>,
    /// No call can have gone uncounted.
    pub complete: bool,
    pub findings: Vec<Finding>,
}

pub fn of(
    evidence: &TaskEvidence,
    evals: &[Eval],
    calls: &[CountedCall],
    untraced: Untraced,
) -> Doubts {
    // Reasons why the traces may lack a call of the runs that were named, or of an earlier one.
    let mut gaps = missing_traces(evidence, evals);
    gaps.extend(evals.iter().filter_map(cut));
    gaps.extend(evals.iter().filter_map(|eval| ends_early(evidence, eval)));
    gaps.extend(evals.iter().filter_map(ambiguous));
    let mut findings = unread_runs(evidence);
    if gaps.is_empty() && findings.is_empty() {
        gaps.extend(lacking(evals, untraced).or_else(|| lacking_tokens(evidence, evals, calls)));
    }
    let gap = match findings.first() {
        None => record_gap(evidence, calls).filter(|_| !gaps.is_empty()),
        // Nothing can be done about a deleted log, so the totals' shortfall leaves nothing open.
        Some(run) if run.code == codes::LOG_DELETED.name => None,
        Some(_) => evidence.logs.last().map(|log| {
            codes::TOTAL_INCOMPLETE
                .at(log.path(), "the calls of the task's other runs are not all in it")
        }),
    };
    let complete = gap.is_none() && findings.is_empty() && !evidence.running;
    findings.extend(gaps);
    findings.extend(evals.iter().filter_map(shared));
    let unsafe_picture =
        evidence.findings.iter().filter(|it| it.is_error() || it.code == codes::RUN_ALIVE.name);
    let silence = unsafe_picture.chain(&findings).next().map(|finding| {
        let fact = format!("no call is recorded, but one may have been made: {}", finding.message);
        Proof::new(finding.path.clone().unwrap_or_default(), finding.line, fact)
    });
    findings.extend(missing_buffers(evidence));

    findings.extend(gap);
    findings.dedup();
    Doubts { silence, complete, findings }
}

/// The last log of each run: a crashed log and its recovered copy are one run.
fn runs(evidence: &TaskEvidence) -> impl Iterator<Item = &Stored<EvalLog>> {
    evidence
        .logs
        .chunk_by(|a, b| a.record.spec.stamp == b.record.spec.stamp)
        .filter_map(<[_]>::last)
}

/// The task's runs whose logs were not read. Those that can still be named come first.
fn unread_runs(evidence: &TaskEvidence) -> Vec<Finding> {
    let Some(first) = evidence.logs.first() else { return Vec::new() };
    let finding = |path: &str, what: &str, lies_beside: bool| match first.record.spec.in_eval_set
        && !lies_beside
    {
        true => {
            codes::LOG_DELETED.at(path, format!("{what}, whose log `inspect eval-set` has deleted"))
        }
        false => codes::LOG_NOT_GIVEN.at(path, format!("{what}, whose log was not named")),
    };
    let others = evidence.other_logs.iter();
    let mut findings: Vec<_> = others
        .map(|(name, beside)| finding(name, "this is another run of the task", beside.is_some()))
        .collect();
    findings.sort_by_key(|finding| finding.code == codes::LOG_DELETED.name);
    // A retry copies the samples of the run before it, but not all that the run sent.
    let is_older = |sample: &Sample| {
        let first_call = sample.retried_calls.iter().chain(&sample.calls).find_map(|call| call.at);
        sample.started_at.into_iter().chain(first_call).any(|at| at < first.record.spec.created)
    };
    if findings.is_empty() && first.record.samples.iter().any(is_older) {
        findings.push(finding(first.path(), "it retries an earlier run", false));
    }
    findings
}

fn missing_traces(evidence: &TaskEvidence, evals: &[Eval]) -> Vec<Finding> {
    let untraced =
        runs(evidence).filter(|log| evals.iter().all(|eval| !log.record.run_wrote(eval.log)));
    let message = "no usable trace of its run was found";
    untraced.map(|log| codes::TRACE_MISSING.at(log.path(), message)).collect()
}

fn missing_buffers(evidence: &TaskEvidence) -> impl Iterator<Item = Finding> {
    let has_buffer = |log: &EvalLog| {
        evidence
            .buffers
            .iter()
            .any(|it| it.record.log.as_ref().is_none_or(|name| log.run_wrote(name)))
    };
    let crashed = runs(evidence)
        .filter(move |log| log.record.ending == LogEnding::None && !has_buffer(&log.record));
    let message = "no sample buffer was found, so samples since its last write have no record";
    crashed.map(move |log| codes::BUFFER_MISSING.at(log.path(), message))
}

fn cut(eval: &Eval) -> Option<Finding> {
    let message = "this line is cut short or damaged, or a line before it is missing";
    Some(codes::TRACE_INCOMPLETE.at(eval.trace.path(), message).line(eval.trace.record.flaw?))
}

fn ends_early(evidence: &TaskEvidence, eval: &Eval) -> Option<Finding> {
    let has_ended = runs(evidence)
        .any(|log| log.record.run_wrote(eval.log) && log.record.ending == LogEnding::Own);
    let is_cut = has_ended && eval.span.last_line.is_none() && eval.trace.record.flaw.is_none();
    is_cut.then(|| {
        codes::TRACE_INCOMPLETE.at(eval.trace.path(), "it stops before the end of its run")
    })
}

fn ambiguous(eval: &Eval) -> Option<Finding> {
    let calls = count(eval.ambiguous, "call");
    let message = format!("{calls} in it may be of an eval that ran beside this one");
    (eval.ambiguous > 0).then(|| codes::TRACE_SHARED.at(eval.trace.path(), message))
}

fn shared(eval: &Eval) -> Option<Finding> {
    let finding = |message: String| codes::TRACE_SHARED.at(eval.trace.path(), message);
    match eval.trace.record.evals.len() {
        _ if eval.ambiguous > 0 => None,
        1 => {
            let send = eval.sends.iter().find(|send| send.key.is_none())?;
            Some(finding("this call names no sample, so it may be any".into()).line(send.line))
        }
        evals => Some(finding(format!("its process ran {evals} evals"))),
    }
}

/// A trace that was cut between two lines looks whole.
fn lacking(evals: &[Eval], untraced: Untraced) -> Option<Finding> {
    // A kill can fall between the record of a call and its line, but nothing tells that from a cut.
    if untraced.ended + untraced.pending == 0 {
        return None;
    }
    let calls = count(untraced.ended + untraced.pending, "recorded call");
    let message = format!("it lacks the lines of {calls}, so it may lack others");
    Some(codes::TRACE_INCOMPLETE.at(evals.last()?.trace.path(), message))
}

fn recorded_tokens(calls: &[CountedCall]) -> u64 {
    calls.iter().filter_map(|call| call.usage).fold(0, |sum, usage| sum.saturating_add(usage.total))
}

/// Tokens that a header counts, and no record has, must be those of calls that only a trace shows.
/// The trace must then have such calls.
fn lacking_tokens(
    evidence: &TaskEvidence,
    evals: &[Eval],
    calls: &[CountedCall],
) -> Option<Finding> {
    let recorded = recorded_tokens(calls);
    let log = evidence.logs.iter().find(|log| log.record.tokens > recorded)?;
    let eval = evals.iter().find(|eval| log.record.run_wrote(eval.log))?;

    let shows_more = calls.iter().any(|call| call.standing == CallStanding::TraceOnly);
    let message = "it does not account for the tokens in the log's header";
    (!shows_more).then(|| codes::TRACE_INCOMPLETE.at(eval.trace.path(), message))
}

/// Why the logs and buffers alone may lack a call.
fn record_gap(evidence: &TaskEvidence, calls: &[CountedCall]) -> Option<Finding> {
    let tokens = recorded_tokens(calls);
    evidence.logs.iter().find_map(|log| {
        let why = match log.record.ending {
            LogEnding::None | LogEnding::Recovered => "its run did not end".into(),
            _ if !log.record.whole => "part of it cannot be read".into(),
            _ if log.record.tokens > tokens => {
                format!("its calls hold {tokens} of its {} tokens", log.record.tokens)
            }
            _ if log.record.samples.iter().any(|sample| sample.retries > 0) => {
                "Inspect keeps only the last call of an attempt that it retried".into()
            }

            LogEnding::Own => return None,
        };
        let message = format!("{why}, and no trace accounts for every call");
        Some(codes::TOTAL_INCOMPLETE.at(log.path(), message))
    })
}
