use std::rc::Rc;

use super::*;
use crate::base::{Digest, Time, label};
use crate::format::Disposition::{AnswerLost, Failed, NoRecord, SentUnknown, Unsent};
use crate::format::{SlotKey, Tokens};
use crate::pricing::PriceList;
use crate::report::{InspectFiles, Reconciliation};
use crate::sources::inspect::evidence::Progress::{self, Abandoned, Finished, Running};
use crate::sources::inspect::evidence::{
    Buffer, EvalLog, HttpResponse, ModelEvent, ModelReply, ModelUsage, Sample, Sent, Spec, Trace,
    TracedEval,
};
use crate::sources::inspect::report;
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
    ModelEvent {
        id,
        at,
        model: label("acme/small"),
        reply,
        retries: 0,
        responses: Vec::new(),
        max_tokens: None,
        choices: 1,
    }
}

fn used(second: u32, cost: Option<&str>) -> ModelEvent {
    let cost = cost.map(|cost| cost.parse().unwrap());
    let tokens = Tokens { input_tokens: 2, output_tokens: 1, ..Tokens::default() };
    call(second, ModelReply::Used(ModelUsage { tokens, total: 3, cost }))
}

fn paid(second: u32) -> ModelEvent {
    used(second, Some("0.1"))
}

fn sample(slot: &str, second: u32, progress: Progress, calls: Vec<ModelEvent>) -> Sample {
    Sample {
        has_timed_out: false,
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
        limited_from: None,
        has_long_caches: false,
        task: "quiz".into(),
        task_id: "ID".into(),
        task_file: None,
        in_eval_set: false,
        shuffled: false,
        unlisted_samples: None,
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
        location: name.clone().into(),
        succeeded: false,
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
fn trace(second: u32, sends: &[(&str, u32)]) -> Rc<Stored<Trace>> {
    let sends = (10..).zip(sends).map(|(line, &(slot, second))| Sent {
        line,
        at: at(second),
        task: Some(label("quiz")),
        key: Some(key(slot)),
        model: None,
        ended: true,
    });
    let trace = Trace {
        locations: Vec::new(),
        outside_evals: Default::default(),
        evals: vec![span("quiz", second, 1)],
        writes: vec![(format!("{second}_ID.eval"), 5)],
        sends: sends.collect(),
        lines: 99,
        flaw: None,
    };
    Rc::new(stored(&format!("trace-{second}.log"), trace))
}

fn first_trace(evidence: &mut TaskEvidence) -> &mut Trace {
    &mut Rc::get_mut(&mut evidence.traces[0]).unwrap().record
}

fn judged(evidence: &TaskEvidence) -> Task<'_> {
    Task::of(evidence, &GivenPrices::default())
}

fn reconciled(evidence: &TaskEvidence, prices: &GivenPrices) -> Reconciliation {
    let judged = JudgedTasks::of(std::slice::from_ref(evidence), prices, Vec::new());
    Reconciliation::of(&report::of(&judged, &[], &InspectFiles::default()))
}

fn crash(buffered: Vec<Sample>, sends: &[(&str, u32)]) -> TaskEvidence {
    let buffer = Buffer { log: Some("0_ID.eval".into()), sidecars: Vec::new(), samples: buffered };
    TaskEvidence {
        logs: vec![log(0, Vec::new())],
        buffers: vec![stored("db", buffer)],
        traces: vec![trace(0, sends)],
        ..TaskEvidence::default()
    }
}

/// `a` has paid for a call, `b` has started, and `c` has not.
fn plain_crash() -> TaskEvidence {
    let samples = vec![sample("a/1", 1, Running, vec![paid(2)]), sample("b/1", 1, Running, vec![])];
    crash(samples, &[("a/1", 2)])
}

fn rulings(evidence: &TaskEvidence) -> Vec<Ruling> {
    let task = judged(evidence);
    task.slots.iter().map(|slot| task.ruling(slot)).collect()
}

/// Reported, answered and unknown.
fn bill(evidence: &TaskEvidence) -> (Option<String>, usize, usize) {
    let money = reconciled(evidence, &GivenPrices::default());
    let in_ledgers = money.ledgers.iter().map(|ledger| ledger.calls).sum::<usize>();
    assert_eq!(in_ledgers, money.totals.calls_answered + money.totals.calls_unknown);
    (
        money.totals.reported_usd.map(|usd| usd.to_string()),
        money.totals.calls_answered,
        money.totals.calls_unknown,
    )
}

fn usd(text: &str) -> Option<String> {
    Some(text.into())
}

#[test]
fn a_whole_trace_proves_silence() {
    let expected = [Ruling::Unfinished(AnswerLost), Ruling::Unfinished(Unsent), Ruling::Waiting];
    assert_eq!(rulings(&plain_crash()), expected);
    assert_eq!(judged(&plain_crash()).safe_sample_ids, ["b", "c"]);
}

#[test]
fn any_doubt_about_the_trace_voids_its_silence() {
    type Change = fn(&mut TaskEvidence);
    let doubts: [(&str, Change); 11] = [
        ("missing", |it| it.traces.clear()),
        ("another task's", |it| first_trace(it).writes[0].0 = "0_OTHER.eval".into()),
        ("another run's", |it| it.traces[0] = trace(50, &[])),
        ("torn", |it| first_trace(it).flaw = Some(11)),
        ("cut before a call", |it| first_trace(it).sends.clear()),
        ("cut before an answer", |it| first_trace(it).sends[0].ended = false),
        ("shared", |it| first_trace(it).evals.push(span("other", 0, 2))),
        ("a call with no sample", |it| {
            it.traces[0] = trace(0, &[("a/1", 2), ("b/1", 3)]);
            first_trace(it).sends[1].key = None;
        }),
        ("an unread run", |it| it.other_logs.extend([("9_ID.eval".to_owned(), None)])),
        ("an untraced retry", |it| it.logs.push(log(50, Vec::new()))),
        ("alive", |it| it.findings.push(codes::RUN_ALIVE.at("db", "alive"))),
    ];
    for (doubt, change) in doubts {
        let mut evidence = plain_crash();
        change(&mut evidence);
        assert_eq!(rulings(&evidence)[1..], [Ruling::Unfinished(NoRecord); 2], "{doubt}");
        assert!(judged(&evidence).safe_sample_ids.is_empty(), "{doubt}");
    }
}

#[test]
fn a_retry_read_alone_proves_nothing_about_the_run_before() {
    let logs = vec![log(50, vec![sample("a/1", 1, Finished, vec![paid(2)])])];
    let evidence = TaskEvidence { logs, traces: vec![trace(50, &[])], ..TaskEvidence::default() };
    assert_eq!(rulings(&evidence)[1], Ruling::Unfinished(NoRecord));
    assert!(!judged(&evidence).complete);
}

#[test]
fn a_pending_call_without_a_line_may_mean_that_the_trace_was_cut() {
    let pending = |slot, second| sample(slot, 1, Running, vec![call(second, ModelReply::Pending)]);
    for samples in [vec![pending("a/1", 2)], vec![pending("a/1", 2), pending("b/1", 3)]] {
        assert_eq!(rulings(&crash(samples, &[]))[2], Ruling::Unfinished(NoRecord));
    }
}

#[test]
fn lines_beyond_the_recorded_calls_are_calls_and_are_cited() {
    let again = sample("a/1", 4, Running, vec![paid(5)]);
    let evidence = crash(vec![again], &[("a/1", 2), ("b/1", 3), ("a/1", 5)]);
    assert_eq!(bill(&evidence), (usd("0.1"), 1, 2));
    assert_eq!(rulings(&evidence)[..2], [Ruling::Unfinished(SentUnknown); 2]);
    let unknown = reconciled(&evidence, &GivenPrices::default()).uncertain_calls;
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
    assert_eq!(judged(&evidence).slots[0].attempts.len(), 2);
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
        first_trace(&mut evidence).evals.push(span(task, 0, 2));
        first_trace(&mut evidence).sends[1].task = Some(label(task));
        (bill(&evidence).2, judged(&evidence).complete)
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
    assert_eq!(judged(&evidence).safe_sample_ids, ["b c", "8", "other:a"]);
}

fn sent(event: ModelEvent, retries: u32, statuses: &[u16]) -> ModelEvent {
    let response = |status: &u16| HttpResponse { request_id: None, status: Some(*status) };
    ModelEvent { retries, responses: statuses.iter().map(response).collect(), ..event }
}

#[test]
fn each_send_of_an_event_is_unknown_unless_it_was_answered_or_turned_away() {
    let (failed, pending) = (|| call(2, ModelReply::Error), || call(2, ModelReply::Pending));
    let azure = ModelEvent { model: label("openai/azure/small"), ..failed() };
    for (case, event, unknown) in [
        ("two timeouts", sent(paid(2), 2, &[504, 504, 200]), 2),
        ("retries with no ids", sent(paid(2), 2, &[]), 2),
        ("a rate limit and a lost reply", sent(paid(2), 2, &[429, 200]), 1),
        ("a paused turn", sent(paid(2), 0, &[200, 200]), 0),
        ("a bad key", sent(failed(), 0, &[401]), 0),
        ("only rate limits", sent(failed(), 2, &[429; 3]), 0),
        ("cancelled after a rate limit", sent(failed(), 1, &[429]), 1),
        ("a broken stream", sent(failed(), 0, &[200]), 1),
        ("a refusal after a paused turn", sent(failed(), 0, &[200, 429]), 1),
        ("Azure's content filter", sent(azure, 0, &[400]), 1),
        ("waiting after a rate limit", sent(pending(), 0, &[429]), 1),
        ("pending after a timeout", sent(pending(), 1, &[504]), 2),
    ] {
        let evidence = crash(vec![sample("a/1", 1, Running, vec![event])], &[("a/1", 2)]);
        let money = reconciled(&evidence, &GivenPrices::default());
        assert_eq!(money.totals.calls_unknown, unknown, "{case}");
        assert_eq!(rulings(&evidence)[0] == Ruling::Unfinished(SentUnknown), unknown > 0, "{case}");
    }
}

#[test]
fn a_retry_without_the_cost_config_has_answered_calls() {
    let mut evidence = plain_crash();
    evidence.logs.push(log(50, vec![sample("b/1", 51, Finished, vec![used(52, None)])]));
    assert_eq!(bill(&evidence), (None, 2, 0));
}

#[test]
fn a_price_list_prices_what_inspect_did_not_and_bounds_known_requests() {
    let list = br#"{"acme/small": {"input_cost_per_token": 1, "output_cost_per_token": 10,
        "cache_read_input_token_cost": 0.5, "max_input_tokens": 1000, "max_output_tokens": 50},
        "other/acme/large": {"input_cost_per_token": 1, "output_cost_per_token": 1}}"#;
    let prices = GivenPrices::new(None, Some(PriceList::decode(list).unwrap()));
    let mut cached = used(2, None);
    if let ModelReply::Used(usage) = &mut cached.reply {
        usage.tokens.cached_input_tokens = 2;
    }
    let limited = ModelEvent { max_tokens: Some(5), choices: 2, ..call(2, ModelReply::Pending) };
    let unlisted = ModelEvent { model: label("acme/large"), ..used(2, None) };
    for (event, reported, held) in [
        (paid(2), Some(0.1), Some(0.0)),
        (used(2, None), Some(12.0), Some(0.0)),
        (cached, Some(11.0), Some(0.0)),
        (sent(used(2, None), 1, &[]), Some(12.0), Some(502.0)),
        (call(2, ModelReply::Pending), Some(0.0), Some(1500.0)),
        (limited, Some(0.0), Some(1100.0)),
        (unlisted, None, Some(0.0)),
    ] {
        let evidence = crash(vec![sample("a/1", 1, Running, vec![event])], &[("a/1", 2)]);
        let money = reconciled(&evidence, &prices);
        let figures =
            [money.totals.reported_usd, money.totals.held_usd].map(|usd| Some(usd?.approximate()));
        assert_eq!(figures, [reported, held]);
    }
    assert_eq!(reconciled(&crash(Vec::new(), &[("a/1", 2)]), &prices).totals.held_usd, None);
}

#[test]
fn ids_that_were_given_after_a_shuffle_are_never_safe() {
    for (ids, safe) in
        [(["1", "2", "10"], 0), (["q1", "q2", "q3"], 0), (["2", "1", "3"], 3), (["x", "y", "z"], 3)]
    {
        let mut evidence = crash(Vec::new(), &[]);
        evidence.logs[0].record.spec.sample_ids = ids.map(Into::into).into();
        evidence.logs[0].record.spec.shuffled = true;
        assert_eq!(judged(&evidence).safe_sample_ids.len(), safe, "{ids:?}");
    }
}

#[test]
fn tokens_in_the_header_that_no_witness_shows_void_the_trace() {
    let outcome = |sends: &[(&str, u32)], last_line| {
        let mut evidence = crash(Vec::new(), sends);
        (evidence.logs[0].record.tokens, evidence.logs[0].record.ending) = (300, LogEnding::Own);
        first_trace(&mut evidence).evals[0].last_line = last_line;
        (rulings(&evidence)[2], judged(&evidence).complete)
    };
    assert_eq!(outcome(&[], Some(99)), (Ruling::Unfinished(NoRecord), false));
    assert_eq!(outcome(&[("a/1", 2)], None), (Ruling::Unfinished(NoRecord), false));
    assert_eq!(outcome(&[("a/1", 2)], Some(99)), (Ruling::Waiting, true));
}
