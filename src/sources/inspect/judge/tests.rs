use super::*;
use crate::base::{Digest, Time, label};
use crate::format::Disposition::{AnswerLost, Failed, NoRecord, SentUnknown, Unsent};
use crate::format::SlotKey;
use crate::report::Reconciliation;
use crate::run::RunRecords;
use crate::sources::inspect::evidence::Progress::{self, Abandoned, Finished, Running};
use crate::sources::inspect::evidence::{
    Buffer, EvalLog, ModelEvent, ModelReply, ModelUsage, Sample, Sent, Spec, Trace, TracedEval,
};
use crate::sources::inspect::run;
use crate::store::{File, Stored};

fn at(second: u32) -> Time {
    serde_json::from_str::<Time>(r#""2026-03-01T10:00:00Z""#).unwrap().plus_seconds(second)
}

fn key(slot: &str) -> SlotKey {
    SlotKey::new(slot.split('/'))
}

fn stored<T>(name: &str, record: T) -> Stored<T> {
    Stored { file: File { path: name.into(), sha256: Digest::default(), blake3: None }, record }
}

/// Its time is also its id.
fn call(second: u32, reply: ModelReply) -> ModelEvent {
    let (id, at) = (second.to_string(), Some(at(second)));
    ModelEvent { id, at, model: label("acme/small"), request_id: None, reply }
}

fn used(second: u32, cost: Option<&str>) -> ModelEvent {
    let cost = cost.map(|cost| cost.parse().unwrap());
    call(second, ModelReply::Used(ModelUsage { input: 2, output: 1, total: 3, cost }))
}

fn paid(second: u32) -> ModelEvent {
    used(second, Some("0.1"))
}

fn sample(slot: &str, second: u32, progress: Progress, calls: Vec<ModelEvent>) -> Sample {
    Sample {
        key: key(slot),
        uuid: None,
        started_at: Some(at(second)),
        completed_at: None,
        progress,
        seconds: None,
        tokens: 0,
        sha256: Digest::default(),
        calls,
        retries: 0,
        retried_calls: Vec::new(),
    }
}

fn log(second: u32, samples: Vec<Sample>) -> Stored<EvalLog> {
    let spec = Spec {
        task: "quiz".into(),
        task_id: "ID".into(),
        task_file: None,
        model: "acme/small".into(),
        created: at(second),
        stamp: format!("{second}_"),
        sample_ids: ["a", "b", "c"].map(Into::into).into(),
        epochs: 1,
        logs_samples: true,
    };
    let name = format!("{second}_ID.eval");
    let log = EvalLog {
        name: name.clone(),
        spec,
        ending: LogEnding::None,
        tokens: 0,
        whole: true,
        samples,
    };
    stored(&name, log)
}

fn span(task: &str, second: u32, first_line: u32) -> TracedEval {
    let (id, title) = (format!("{second}:{first_line}"), format!("task: {task} (acme/small)"));
    TracedEval { id, title, at: at(second), first_line, last_line: None }
}

/// The trace of `log(second, ..)`. Its calls start at line 10.
fn trace(second: u32, sends: &[(&str, u32)]) -> Stored<Trace> {
    let sends = (10..).zip(sends).map(|(line, &(slot, second))| Sent {
        line,
        at: at(second),
        task: Some(label("quiz")),
        key: Some(key(slot)),
        model: None,
        ended: true,
    });
    let trace = Trace {
        evals: vec![span("quiz", second, 1)],
        writes: vec![(format!("{second}_ID.eval"), 5)],
        sends: sends.collect(),
        lines: 99,
        flaw: None,
    };
    stored(&format!("trace-{second}.log"), trace)
}

fn crash(buffered: Vec<Sample>, sends: &[(&str, u32)]) -> InspectEvidence {
    let buffer = Buffer { log: Some("0_ID.eval".into()), sidecars: Vec::new(), samples: buffered };
    InspectEvidence {
        logs: vec![log(0, Vec::new())],
        buffers: vec![stored("db", buffer)],
        traces: vec![trace(0, sends)],
        ..InspectEvidence::default()
    }
}

/// `a` has paid for a call, `b` has started, and `c` has not.
fn plain_crash() -> InspectEvidence {
    let samples = vec![sample("a/1", 1, Running, vec![paid(2)]), sample("b/1", 1, Running, vec![])];
    crash(samples, &[("a/1", 2)])
}

fn rulings(evidence: &InspectEvidence) -> Vec<Ruling> {
    let task = Task::of(evidence, None);
    task.slots.iter().map(|slot| task.ruling(slot)).collect()
}

/// Reported, answered and unknown.
fn bill(evidence: &InspectEvidence) -> (Option<String>, usize, usize) {
    let money = Reconciliation::of(&run::of(&Task::of(evidence, None), &[]));
    let in_ledgers = money.ledgers.iter().map(|ledger| ledger.calls).sum::<usize>();
    assert_eq!(in_ledgers, money.calls_answered + money.calls_unknown);
    (money.reported_usd.map(|usd| usd.to_string()), money.calls_answered, money.calls_unknown)
}

fn usd(text: &str) -> Option<String> {
    Some(text.into())
}

#[test]
fn a_whole_trace_proves_silence() {
    let expected = [Ruling::Unfinished(AnswerLost), Ruling::Unfinished(Unsent), Ruling::Waiting];
    assert_eq!(rulings(&plain_crash()), expected);
    assert_eq!(Task::of(&plain_crash(), None).safe_sample_ids, ["b", "c"]);
}

#[test]
fn any_doubt_about_the_trace_voids_its_silence() {
    type Change = fn(&mut InspectEvidence);
    let doubts: [(&str, Change); 11] = [
        ("missing", |it| it.traces.clear()),
        ("another task's", |it| it.traces[0].record.writes[0].0 = "0_OTHER.eval".into()),
        ("another run's", |it| it.traces[0] = trace(50, &[])),
        ("torn", |it| it.traces[0].record.flaw = Some(11)),
        ("cut before a call", |it| it.traces[0].record.sends.clear()),
        ("cut before an answer", |it| it.traces[0].record.sends[0].ended = false),
        ("shared", |it| it.traces[0].record.evals.push(span("other", 0, 2))),
        ("a call with no sample", |it| {
            it.traces[0] = trace(0, &[("a/1", 2), ("b/1", 3)]);
            it.traces[0].record.sends[1].key = None;
        }),
        ("an unread run", |it| it.other_logs.extend(["9_ID.eval".to_owned()])),
        ("an untraced retry", |it| it.logs.push(log(50, Vec::new()))),
        ("alive", |it| it.findings.push(codes::RUN_ALIVE.at("db", "alive"))),
    ];
    for (doubt, change) in doubts {
        let mut evidence = plain_crash();
        change(&mut evidence);
        assert_eq!(rulings(&evidence)[1..], [Ruling::Unfinished(NoRecord); 2], "{doubt}");
        assert!(Task::of(&evidence, None).safe_sample_ids.is_empty(), "{doubt}");
    }
}

#[test]
fn a_retry_read_alone_proves_nothing_about_the_run_before() {
    let logs = vec![log(50, vec![sample("a/1", 1, Finished, vec![paid(2)])])];
    let evidence =
        InspectEvidence { logs, traces: vec![trace(50, &[])], ..InspectEvidence::default() };
    assert_eq!(rulings(&evidence)[1], Ruling::Unfinished(NoRecord));
    assert!(!Task::of(&evidence, None).complete);
}

#[test]
fn a_kill_explains_one_pending_call_without_a_line_and_no_more() {
    let pending = |slot, second| sample(slot, 1, Running, vec![call(second, ModelReply::Pending)]);
    assert_eq!(rulings(&crash(vec![pending("a/1", 2)], &[]))[2], Ruling::Waiting);
    let two = crash(vec![pending("a/1", 2), pending("b/1", 3)], &[]);
    assert_eq!(rulings(&two)[2], Ruling::Unfinished(NoRecord));
}

#[test]
fn lines_beyond_the_recorded_calls_are_calls_and_are_cited() {
    let again = sample("a/1", 4, Running, vec![paid(5)]);
    let evidence = crash(vec![again], &[("a/1", 2), ("b/1", 3), ("a/1", 5)]);
    assert_eq!(bill(&evidence), (usd("0.1"), 1, 2));
    assert_eq!(rulings(&evidence)[..2], [Ruling::Unfinished(SentUnknown); 2]);
    let unknown = Reconciliation::of(&run::of(&Task::of(&evidence, None), &[])).uncertain_calls;
    assert_eq!(unknown.iter().map(|call| call.line).collect::<Vec<_>>(), [Some(10), Some(11)]);
}

#[test]
fn a_later_runs_calls_do_not_hide_an_earlier_runs_lines() {
    let mut evidence = crash(Vec::new(), &[("a/1", 2)]);
    evidence.logs.push(log(50, vec![sample("a/1", 51, Finished, vec![paid(52)])]));
    assert_eq!(bill(&evidence), (usd("0.1"), 1, 1));
}

#[test]
fn copies_of_a_call_and_of_a_trace_count_once() {
    let mut evidence = plain_crash();
    let stale = sample("a/1", 1, Abandoned, vec![call(2, ModelReply::Pending)]);
    let done =
        Sample { retried_calls: vec![paid(2)], ..sample("a/1", 51, Finished, vec![paid(52)]) };
    evidence.logs.push(log(50, vec![stale, done]));
    evidence.traces.extend([trace(0, &[("a/1", 2)]), trace(50, &[("a/1", 52)])]);
    assert_eq!(bill(&evidence), (usd("0.2"), 2, 0));
    assert_eq!(rulings(&evidence)[0], Ruling::Finished);
    assert_eq!(Task::of(&evidence, None).slots()[0].attempts, 2);
}

#[test]
fn the_buffer_overrules_an_error_that_recovery_made_up() {
    let mut evidence = plain_crash();
    evidence.logs[0].record.samples.push(sample("b/1", 1, Abandoned, vec![]));
    assert_eq!(rulings(&evidence)[1], Ruling::Unfinished(Unsent));
    evidence.buffers[0].record.samples.pop();
    assert_eq!(rulings(&evidence)[1], Ruling::Unfinished(Failed));
}

#[test]
fn an_unknown_call_outranks_an_error() {
    let failed = |slot, call| sample(slot, 1, Progress::Failed, vec![call]);
    let samples = vec![failed("a/1", call(2, ModelReply::Error)), failed("b/1", paid(3))];
    let evidence = crash(samples, &[("a/1", 2), ("b/1", 3)]);
    assert_eq!(rulings(&evidence)[..2], [SentUnknown, Failed].map(Ruling::Unfinished));
}

#[test]
fn only_lines_that_are_certainly_the_tasks_own_are_counted() {
    let beside = |task| {
        let mut evidence = crash(Vec::new(), &[("a/1", 2), ("b/1", 3)]);
        evidence.traces[0].record.evals.push(span(task, 0, 2));
        evidence.traces[0].record.sends[1].task = Some(label(task));
        (bill(&evidence).2, Task::of(&evidence, None).complete)
    };
    assert_eq!(beside("quiz two"), (1, true));
    assert_eq!(beside("quiz"), (0, false));
}

#[test]
fn a_missing_cost_is_an_unknown_call_only_under_a_priced_model() {
    let bill_of = |calls| bill(&crash(vec![sample("a/1", 1, Running, calls)], &[]));
    assert_eq!(bill_of(vec![used(2, None), used(3, None)]), (None, 2, 0));
    assert_eq!(bill_of(vec![paid(2), used(3, None)]), (usd("0.1"), 1, 1));
    let grader = ModelEvent { model: label("acme/grader"), ..used(3, None) };
    assert_eq!(bill_of(vec![paid(2), grader]), (None, 2, 0));
}

#[test]
fn an_id_is_safe_only_if_every_epoch_is_and_inspect_takes_it_literally() {
    let mut evidence = crash(vec![sample("a/2", 1, Finished, vec![paid(2)])], &[("a/2", 2)]);
    let ids = ["a", "b c", "7", "007", "8", "x,y", "a*", " b", "Quiz:a", "other:a"];
    evidence.logs[0].record.spec.sample_ids = ids.map(Into::into).into();
    evidence.logs[0].record.spec.epochs = 2;
    assert_eq!(Task::of(&evidence, None).safe_sample_ids, ["b c", "8", "other:a"]);
}
