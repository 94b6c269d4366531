//! One slot's events, calls, banks and terminal facts, in order.

use super::rows;
use crate::audit::{Attempt, describe_failure};
use crate::base::count;
use crate::format::{Bank, Disposition, Event, SlotId, layout};
use crate::recovery::{CheckedStore, slot_advice};
use crate::report::{Episode, EpisodeKind, Explanation, Proof};
use crate::rules::Call;
use crate::store::Stored;

fn episode(kind: EpisodeKind, path: impl Into<String>, line: Option<u32>, fact: String) -> Episode {
    Episode { kind, proof: Proof::new(path, line, fact) }
}

pub fn explain(checked: &CheckedStore, slot: SlotId) -> Explanation {
    let mut story = Vec::new();
    for step in checked.timeline().history.steps(slot) {
        if step.action.is_done() {
            story.extend(row(checked, slot));
        }
        story.extend(checked.evidence.event(step.event).map(|it| event(checked, it)));
        for attempt in checked.timeline().attempts.of(slot) {
            if attempt.started == step.event {
                tell_attempt(checked, attempt, &mut story);
            }
            if attempt.end.map_or(attempt.started, |end| end.event) == step.event {
                story.extend(report(checked, attempt));
            }
        }
    }
    let unfinished = checked.audit.unfinished.iter().find(|unfinished| unfinished.slot == slot);
    let disposition = unfinished.map(|unfinished| unfinished.disposition);
    Explanation {
        key: checked.plan.slots[slot],
        state: checked.timeline().history.state(slot),
        disposition,
        running: checked.timeline().is_running(slot),
        rule: disposition.map(|disposition| rule(disposition).to_owned()),
        proof: unfinished.map_or(Vec::new(), |unfinished| unfinished.proof.clone()),
        next: unfinished.map(|it| slot_advice(&checked.audit, checked.verdict(), it).to_owned()),
        story,
        next_steps: Vec::new(),
        findings: checked.findings.clone(),
    }
}

fn rule(disposition: Disposition) -> &'static str {
    match disposition {
        Disposition::Failed => "its last event is a recorded failure",
        Disposition::ImportInterrupted => "its last event is `importing`",
        Disposition::ResultRetained => {
            "its result is on disk, but the run died before it marked the slot as done"
        }
        Disposition::SentUnknown => {
            "one of its calls has no known outcome, or a ledger that could list its calls may be incomplete"
        }
        Disposition::Unsent => {
            "it made no call, or only the calls of a preparation that it finished"
        }
        Disposition::PreparationFailed => {
            "all its calls have a known cost, and all went into a preparation that never finished"
        }
        Disposition::AnswerLost | Disposition::NoRecord => {
            "an answer may have been paid for, and there is no result"
        }
    }
}

fn event(checked: &CheckedStore, event: &Stored<Event>) -> Episode {
    let change = &event.record.change;
    let mut fact = format!("`{}` at {}", change.action, event.record.recorded_at);
    if let Some(failure) = change.failure {
        let attempt = checked
            .plan
            .id(change.key)
            .and_then(|slot| checked.timeline().attempts.at(slot, event.record.index));
        fact += &format!(", {}", describe_failure(failure, attempt));
    }
    if let Some(recovery) = checked
        .recoveries
        .list
        .iter()
        .find(|it| change.source.as_deref() == Some(&it.stored.manifest.sha256()))
    {
        fact += &format!(", by {}", recovery.stored.manifest.path());
    }
    episode(EpisodeKind::Event, event.path(), None, fact)
}

fn call(ledger: &str, call: &Call) -> Episode {
    let stage = call.stage.map_or(String::new(), |stage| format!(" ({})", stage.noun()));
    let failure = call.details.iter().flat_map(|line| {
        [
            line.error_class.map(|class| class.to_string()),
            line.http_status.map(|status| format!("HTTP {status}")),
        ]
    });
    let detail: String = failure.flatten().map(|detail| format!(", {detail}")).collect();
    let fate = match &call.cost {
        _ if call.unbilled => "unbilled".to_owned(),
        Some(cost) => format!("{} at ${cost}", call.outcome),
        None => format!("{}, holding ${}", call.outcome, call.reservation),
    };
    let fact = format!(
        "call {}{stage} to {}/{}: {fate}{detail}",
        call.index, call.names.provider, call.names.model
    );
    episode(EpisodeKind::Call, ledger, Some(call.last_line), fact)
}

fn bank(verb: &str, bank: &Stored<Bank>) -> Episode {
    let state = bank
        .record
        .version
        .map_or("unfinished bank".into(), |version| format!("version {version} bank"));
    let (calls, refusals) =
        (count(bank.record.costs.len(), "call"), count(bank.record.refusals as usize, "refusal"));
    episode(
        EpisodeKind::Bank,
        bank.path(),
        None,
        format!("{verb} this {state}: {calls}, {refusals}"),
    )
}

fn tell_attempt(checked: &CheckedStore, attempt: &Attempt, story: &mut Vec<Episode>) {
    let own = checked.timeline().own_bank(attempt);
    let replayed = checked.timeline().finished_bank(attempt.bank(checked.plan)).or_else(|| {
        checked.timeline().row_of(attempt).and(checked.timeline().bank_of(attempt.slot))
    });
    story.extend(replayed.filter(|_| own.is_none()).map(|it| bank("replayed", it)));
    for it in checked.timeline().attempts.calls(attempt) {
        story.push(call(&layout::ledger(it.segment), it.call));
        if let Some(terminal) = checked.evidence.terminal(it.segment, it.call.index) {
            let tokens = terminal
                .record
                .tokens
                .map(|it| format!(", {} tokens in and {} out", it.input, it.output));
            let fact = format!("{}{}", terminal.record.ending, tokens.unwrap_or_default());
            story.push(episode(EpisodeKind::Terminal, terminal.path(), None, fact));
        }
    }
    story.extend(own.into_iter().flat_map(|files| files.iter()).map(|it| bank("recorded", it)));
    if let Some(pending) =
        own.filter(|files| files.finished.is_none()).and_then(|files| files.pending.as_ref())
    {
        let paid: Vec<_> = checked
            .timeline()
            .attempts
            .calls(attempt)
            .filter(|it| it.call.charge().is_some())
            .collect();
        for it in paid.iter().skip(pending.record.costs.len()) {
            let fact =
                format!("call {} was paid for, and its reply is not in the bank", it.call.index);
            story.push(episode(EpisodeKind::Bank, pending.path(), None, fact));
        }
    }
    if attempt.end.is_none() {
        story.extend(row(checked, attempt.slot));
    }
}

fn row(checked: &CheckedStore, slot: SlotId) -> Vec<Episode> {
    let Some(row) = checked.timeline().rows[slot] else { return Vec::new() };
    let mut fact = format!(
        "{} of its own for ${}, and {} replayed",
        count(row.record.charges.len(), "call"),
        row.record.cost(),
        row.record.replayed_calls
    );
    if let Some((ledger, _)) = rows::imported_calls(checked, slot) {
        fact += &format!("; paid for in {ledger}");
    }
    vec![episode(EpisodeKind::Row, row.path(), None, fact)]
}

fn report(checked: &CheckedStore, attempt: &Attempt) -> Option<Episode> {
    let fact = match attempt.record.filter(|_| checked.recoveries.reporter_of(attempt).is_none()) {
        Some(record) => {
            format!(
                "its segment report lists it as {} after {:.1} s",
                record.state, record.wall_seconds
            )
        }
        None => {
            "a segment report that a recovery derived lists it; its timing is missing".to_owned()
        }
    };
    Some(episode(EpisodeKind::Report, rows::report(checked, attempt)?, None, fact))
}
