//! One slot: its proof, its story and its row.

use super::money;
use crate::base::Finding;
use crate::format::{Action, Disposition};
use crate::report::{
    Attribution, Basis, Episode, EpisodeKind, Explanation, Proof, RowView, UnfinishedSlot,
};
use crate::sources::inspect::evidence::Progress;
use crate::sources::inspect::judge::{CallStanding, CountedCall, Ruling, SampleStep, Slot, Task};

/// The rule that gave a ruling, and what can be done about it.
fn wording(ruling: Ruling) -> Option<(&'static str, &'static str)> {
    const SAFE: &str = "it sent nothing, so it is safe to run";
    Some(match ruling {
        Ruling::Finished => return None,
        Ruling::Waiting => ("it has no record, and the trace shows no call for it", SAFE),
        Ruling::Unfinished(Disposition::Unsent) => {
            ("it started, and neither its records nor the trace show a call", SAFE)
        }
        Ruling::Unfinished(Disposition::SentUnknown) => (
            "one of its calls has no known outcome",
            "look its calls up on the invoice; running it again may pay twice",
        ),
        Ruling::Unfinished(Disposition::Failed) => (
            "it has an error, and no call of unknown outcome",
            "read its error with `inspect view`; a new attempt repeats any paid call",
        ),
        Ruling::Unfinished(Disposition::AnswerLost) => (
            "its calls were answered, and it has no result",
            "running it again pays for those calls a second time",
        ),
        Ruling::Unfinished(_) => (
            "no call is recorded, and no trace proves that none was sent",
            "supply what the findings ask for, or check the invoice before you run it",
        ),
    })
}

fn step_fact(step: &SampleStep) -> Proof {
    let what = match (step.action, step.record.sample.progress) {
        (Action::Started, _) => "started",
        (_, Progress::Abandoned) => "was given an error by Inspect's recovery",
        (_, Progress::Failed) => "ended with an error",
        _ => "finished",
    };
    let when = step.at.map_or(String::new(), |at| format!(" at {at}"));
    Proof { path: step.record.witness.into(), line: None, fact: format!("the sample {what}{when}") }
}

fn call_fact(call: &CountedCall) -> Proof {
    let what = match (call.standing, call.cost()) {
        (CallStanding::Answered, Some(cost)) => {
            &format!("was answered, and cost ${}", cost.denoised())
        }
        (CallStanding::Refused, _) => "was turned away by the provider, which is free",
        (CallStanding::Replayed, _) => "was replayed by `attestor run`, at no cost",
        (CallStanding::Retried, _) => {
            "failed and was sent again by the provider's SDK, and may have been billed"
        }
        (CallStanding::Answered, None) => "was answered, by a model with no price",
        (CallStanding::Pending, _) => "is pending, so it may have been sent",
        (CallStanding::Error, _) => "failed or was cancelled, and may have been billed",
        (CallStanding::Unmetered, _) => "returned without its usage",
        (CallStanding::CostMissing, _) => "returned, and its cost was not recorded",
        (CallStanding::TraceOnly, _) => "is only in the trace, and may have been billed",
    };
    Proof {
        path: call.witness.into(),
        line: call.line,
        fact: format!("call {} {what}", call.index),
    }
}

fn steps<'a>(
    task: &'a Task,
    slot: &'a Slot,
) -> impl DoubleEndedIterator<Item = (u32, &'a SampleStep<'a>)> {
    slot.steps
        .iter()
        .filter_map(|index| Some((task.first_step + index, task.steps.get(*index as usize)?)))
}

/// What decides comes last.
fn proof(task: &Task, slot: &Slot, ruling: Ruling) -> Vec<Proof> {
    let state = steps(task, slot).next_back().map_or_else(
        || Proof {
            path: task.newest_log().into(),
            line: None,
            fact: "no log or buffer has a record of the sample".into(),
        },
        |(_, step)| step_fact(step),
    );
    let (answered, unknown): (Vec<_>, Vec<_>) =
        task.calls_of(slot).iter().partition(|call| !call.is_unknown());
    let mut proof = vec![state];
    match ruling {
        Ruling::Finished => (),
        Ruling::Unfinished(Disposition::NoRecord) => proof.extend(task.doubt.clone()),
        _ if ruling.is_safe_to_run() => proof.extend(task.evals.iter().map(|eval| Proof {
            path: eval.trace.path().into(),
            line: Some(eval.span.first_line),
            fact: "the run's trace starts here, and shows no call for the sample".into(),
        })),
        _ => proof.extend(answered.into_iter().chain(unknown).map(call_fact)),
    }
    proof
}

pub fn unfinished(task: &Task, slot: &Slot) -> Option<UnfinishedSlot> {
    let ruling = task.ruling(slot);
    let disposition = ruling.disposition()?;
    let started = steps(task, slot).rfind(|(_, step)| step.action == Action::Started);
    Some(UnfinishedSlot {
        key: slot.key,
        state: slot.state(),
        started_event: started.map(|(index, _)| index),
        disposition,
        running: task.evidence.running && slot.state() == Some(Action::Started),
        proof: proof(task, slot, ruling),
        next: wording(ruling)?.1.into(),
    })
}

fn story(task: &Task, slot: &Slot) -> Vec<Episode> {
    let steps: Vec<_> = steps(task, slot).map(|(_, step)| step).collect();
    let mut calls = task.calls_of(slot).iter().peekable();
    let told = |call| Episode { kind: EpisodeKind::Call, proof: call_fact(call) };
    let mut story = Vec::new();
    for (position, step) in steps.iter().enumerate() {
        // An end that has no time comes after all the calls before the next start.
        let until = step.at.or_else(|| steps.get(position + 1)?.at);
        let is_before = |call: &&CountedCall| match until {
            Some(_) => call.at < until,
            None => step.action != Action::Started,
        };
        story.extend(std::iter::from_fn(|| calls.next_if(is_before)).map(told));
        story.push(Episode { kind: EpisodeKind::Event, proof: step_fact(step) });
    }
    story.extend(calls.map(told));
    story
}

pub fn explain(task: &Task, slot: &Slot) -> Explanation {
    let ruling = task.ruling(slot);
    let general = |finding: &&Finding| finding.code != crate::base::codes::SLOT_UNFINISHED.name;
    Explanation {
        key: slot.key,
        state: slot.state(),
        disposition: ruling.disposition(),
        running: task.evidence.running && slot.state() == Some(Action::Started),
        rule: wording(ruling).map(|(rule, _)| rule.into()),
        proof: proof(task, slot, ruling),
        next: wording(ruling).map(|(_, next)| next.into()),
        story: story(task, slot),
        next_steps: Vec::new(),
        findings: task.findings.iter().filter(general).cloned().collect(),
    }
}

pub fn row(task: &Task, slot: &Slot) -> Option<RowView> {
    let row = slot.row()?;
    let in_row =
        |call: &&CountedCall| matches!(call.attribution, Attribution::Row | Attribution::Retry);
    let calls = || task.calls_of(slot).iter().filter(in_row);
    let ledger = calls().next().map(|call| call.witness);
    Some(RowView {
        key: slot.key,
        result_sha256: row.sample.sha256,
        path: row.witness.into(),
        basis: if row.buffered { Basis::Derived } else { Basis::Report },
        report: (!row.buffered).then(|| row.witness.into()),
        wall_seconds: row.sample.seconds,
        events: steps(task, slot).map(|(index, _)| index).collect(),
        bank_sha256: None,
        bank: None,
        replayed_calls: 0,
        fallback: None,
        ledger: ledger.map(Into::into),
        calls: calls().filter(|it| Some(it.witness) == ledger).map(|it| it.index).collect(),
        cost_usd: money::reported(calls()),
        protocol_sha256: None,
        // These name permits and amounts held, which Inspect does not have.
        earlier_attempts: Vec::new(),
    })
}
