//! The gateway: what a worker gets and what the evidence gets, call by call.

use serde_json::{Value, json};

use crate::common::column;
use crate::puppets::*;

const ONE: &str = "scenarios = ['a']; allowance_usd = '1'";
const PAIR: &str = "scenarios = ['a']; arms = ['1', '2']; allowance_usd = '1'";

fn with(mut body: Value, key: &str, value: Value) -> Value {
    body[key] = value;
    body
}

fn delta(text: &str) -> Value {
    json!({ "choices": [{ "delta": { "content": text } }], "usage": { "prompt_tokens": 100, "completion_tokens": 1 } })
}

fn end_stream(incoming: &mut Incoming) {
    incoming.event(json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }] }));
    incoming.event(
        json!({ "choices": [], "usage": { "prompt_tokens": 100, "completion_tokens": 20 } }),
    );
    incoming.event("[DONE]");
}

/// A streamed answer whose first text has reached the worker.
fn streaming(stage: &Stage, worker: &Worker) -> (Pending, Incoming) {
    let mut call = worker.ask(&with(request("question"), "stream", json!(true)));
    let mut incoming = stage.incoming();
    incoming.begin_stream();
    incoming.event(delta("live"));
    call.read_until("live");
    (call, incoming)
}

#[test]
fn text_streams_live_and_the_terminal_event_waits_for_the_settlement() {
    let stage = Stage::new(ONE);
    let (run, worker) = (stage.collect(""), stage.worker("adefault"));
    let (mut call, mut incoming) = streaming(&stage, &worker);
    assert!(
        incoming.head.contains("bearer secret")
            && incoming.body["stream_options"]["include_usage"] == true
    );
    assert_eq!(stage.money(), [0.0, RESERVATION]);
    end_stream(&mut incoming);
    drop(incoming);
    call.read_until("finish_reason");
    assert!(stage.sandbox.read("store/budget/000001.jsonl").contains("completed"));
    assert_eq!(call.rest().trim(), "data: [DONE]", "the worker did not ask for the usage chunk");
    worker.leave("echo '{\"z\": 12345678901234567890123,\n\"a\": \"é\"}'");
    run.end().exits(0);
    assert!(!stage.store_holds("SECRET") && !stage.store_holds("live"));
    let line = r#"{"key": ["a", "default"], "output": {"z": 12345678901234567890123, "a": "\u00e9"}, "fallback": false}"#;
    assert_eq!(stage.sandbox.run("outputs store").stdout.trim(), line);
}

#[test]
fn a_stream_that_is_cut_or_runs_on_fails_and_holds_its_whole_reservation() {
    let stage = Stage::new(ONE);
    let (run, worker) = (stage.collect(""), stage.worker("adefault"));
    let endings: [fn(&mut Incoming); 3] = [
        |_| (),
        |incoming| {
            incoming.event(json!({ "error": { "message": "SECRET", "code": "overloaded" } }))
        },
        |incoming| {
            end_stream(incoming);
            incoming.event(delta("more"));
        },
    ];
    for ending in endings {
        let (call, mut incoming) = streaming(&stage, &worker);
        ending(&mut incoming);
        drop(incoming);
        let rest = call.rest();
        assert!(rest.contains("\"error\"") && !rest.contains("[DONE]"), "{rest}");
    }
    worker.leave("exit 1");
    run.end().exits(3);
    assert_eq!(stage.money(), [0.0, 0.03]);
    assert!(!stage.store_holds("SECRET"));
}

#[test]
fn a_worker_that_leaves_is_still_settled_and_its_url_dies() {
    let stage = Stage::new(PAIR);
    let (run, worker) = (stage.collect(""), stage.worker("a1"));
    let (call, mut incoming) = streaming(&stage, &worker);
    drop(call);
    worker.leave("exit 1");
    end_stream(&mut incoming);
    drop(incoming);
    let sibling = stage.worker("a2");
    worker.ask(&request("late")).response().refuses(404, "no_such_attempt");
    sibling.answer_and_leave();
    run.end().exits(3);
    assert_eq!(stage.money(), [2.0 * PRICE, 0.0]);
}

#[test]
fn every_send_that_timed_out_is_its_own_hold_and_names_its_slot() {
    let stage = Stage::new(ONE);
    stage.sandbox.edit("run.toml", "drain_seconds = 30", "drain_seconds = 0");
    let (run, worker) = (stage.collect(""), stage.worker("adefault"));
    let unanswered = [0, 1, 2].map(|retry| {
        let _given_up = worker.post(
            "/answer/v1/chat/completions",
            &format!("X-Stainless-Retry-Count: {retry}\r\n"),
            &request("same"),
        );
        stage.incoming()
    });
    worker.leave("exit 1");
    run.end().exits(3);
    drop(unanswered);
    let calls = &stage.sandbox.json("reconcile store", 0)["uncertain_calls"];
    assert_eq!(column(calls, "key"), [r#"["a","default"]"#; 3]);
    assert!(
        stage
            .sandbox
            .read("store/provider-terminals/000001-000003.json")
            .contains(r#""internal_retry_count":2"#)
    );
}

#[test]
fn a_status_that_is_free_costs_nothing_and_any_other_failure_is_held() {
    let stage = Stage::new(ONE);
    let (run, worker) = (stage.collect(""), stage.worker("adefault"));
    let no_usage = with(completion("answer", "stop"), "usage", Value::Null);
    for (status, body, seen, held) in [
        (429, json!({}), 429, 0.0),
        (401, json!({}), 401, 0.0),
        (500, json!({}), 500, 0.01),
        (307, json!({}), 502, 0.02),
        (200, no_usage, 200, 0.03),
    ] {
        let call = worker.ask(&request("question"));
        stage.incoming().reply(status, &body);
        assert!(call.response().is(seen).head.contains("retry-after: 7") || seen == 502);
        assert_eq!(stage.money(), [0.0, held], "{status}");
    }
    worker.answer_and_leave();
    run.end().exits(0);
    stage.sandbox.run("reconcile store").says("HTTP 500").says("request id req_1");
}

#[test]
fn a_request_that_never_connected_costs_nothing() {
    let stage = Stage::new(ONE);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    stage.sandbox.edit(
        "run.toml",
        "[upstream]",
        &format!("[upstream]\nanthropic = 'http://{closed}'"),
    );
    let (run, worker) = (stage.collect(""), stage.worker("adefault"));
    worker.post("/answer/v1/messages", "", &request("question")).response().is(502);
    worker.leave("exit 1");
    run.end().exits(3).says("slot-failed");
    assert_eq!(stage.money(), [0.0, 0.0]);
}

#[test]
fn what_cannot_be_metered_is_refused_before_it_is_sent() {
    let stage = Stage::new(ONE);
    let (run, worker) = (stage.collect(""), stage.worker("adefault"));
    worker
        .ask(&with(request("q"), "model", json!("other")))
        .response()
        .refuses(400, "model other has no price");
    worker
        .ask(&with(request("q"), "max_tokens", Value::Null))
        .response()
        .refuses(400, "has no max_output_tokens");
    worker.post("/answer/v1/batches", "", &json!({})).response().refuses(404, "unmetered_endpoint");
    worker
        .post("/answer/v1/messages", "", &request("q"))
        .response()
        .refuses(400, "no upstream.anthropic");
    worker.leave("echo guessed");
    run.end().exits(0).says("call-refused").says("row-without-answer");
    assert!(stage.provider_is_idle());
}

#[test]
fn of_32_calls_that_race_for_room_for_3_exactly_3_are_admitted() {
    let stage = Stage::new("scenarios = ['a']; allowance_usd = '0.035'");
    let (run, worker) = (stage.collect(""), stage.worker("adefault"));
    let calls: Vec<_> = (0..32).map(|_| worker.ask(&request("race"))).collect();
    let admitted = [(); 3].map(|()| stage.incoming());
    assert_eq!(stage.money(), [0.0, 0.03]);
    admitted.into_iter().for_each(|incoming| incoming.reply(500, &json!({})));
    assert_eq!(
        calls.into_iter().map(Pending::response).filter(|response| response.status == 402).count(),
        29
    );
    worker.leave("exit 1");
    run.end().exits(3).says("allowance");
    assert!(stage.provider_is_idle());
}

#[test]
fn a_call_waits_for_the_room_that_one_in_flight_will_free() {
    let stage = Stage::new("scenarios = ['a']; allowance_usd = '0.015'");
    let (run, worker) = (stage.collect(""), stage.worker("adefault"));
    let calls = [(); 2].map(|()| worker.ask(&request("same")));
    let mut written = completion("answer", "length");
    written["usage"]["prompt_tokens_details"] = json!({ "cache_write_tokens": 50 });
    (0..2).for_each(|_| stage.incoming().reply(200, &written));
    calls.into_iter().for_each(|call| drop(call.response().is(200)));
    worker.leave("echo done");
    run.end().exits(0).says("cache-unpriced");
    assert_eq!(stage.money(), [2.0 * PRICE, 0.0]);
}

#[test]
fn a_sibling_replays_the_same_bytes_and_the_same_refusal_for_free() {
    let stage = Stage::new(PAIR);
    let (run, recorder) = (stage.collect(""), stage.worker("a1"));
    let limited = recorder.prepare("one");
    stage.incoming().reply(429, &json!({}));
    limited.response().is(429);
    let mut thoughtful = completion("notes", "stop");
    thoughtful["choices"][0]["message"]["reasoning_content"] = json!("SECRET");
    let first = recorder.prepare("one").answered(&stage, &thoughtful).is(200).body;
    let second =
        recorder.prepare("two").answered(&stage, &completion("SECRET", "length")).is(422).body;
    recorder.finish("state").is(200);
    recorder.answer_and_leave();

    let replayer = stage.worker("a2");
    assert_eq!(
        [
            replayer.prepare("one").response().is(200).body,
            replayer.prepare("two").response().is(422).body
        ],
        [first, second]
    );
    replayer.finish("state").is(200);
    replayer.answer_and_leave();
    run.end().exits(0);
    assert_eq!((stage.bill.get(), stage.money()), (5, [4.0 * PRICE, 0.0]));
    assert!(!stage.store_holds("SECRET"));
    assert_eq!(column(&stage.sandbox.json("provenance store", 0)["rows"], "fallback"), ["true"; 2]);
    insta::assert_snapshot!(stage.sandbox.run("banks store"));
}

#[test]
fn a_replay_that_differs_fails_its_slot_whatever_the_worker_makes_of_it() {
    let stage = Stage::new(
        "scenarios = ['a']; arms = ['1', '2', '3', '4', '5']; allowance_usd = '1'; max_failures = 9",
    );
    let (run, recorder) = (stage.collect(""), stage.worker("a1"));
    recorder.prepare("one").answered(&stage, &completion("notes", "stop"));
    recorder.finish("state").is(200);
    recorder.answer_and_leave();
    type Stray = fn(&Worker) -> Response;
    let strays: [(&str, Stray); 4] = [
        ("request 1 of the preparation is not the one", |worker| {
            worker.prepare("other").response()
        }),
        ("ended after 0 of the bank's 1", |worker| worker.finish("state")),
        ("state that was formed", |worker| {
            [worker.prepare("one").response(), worker.finish("other")].into_iter().last().unwrap()
        }),
        ("before the preparation's /finish", |worker| {
            [worker.prepare("one").response(), worker.ask(&request("q")).response()]
                .into_iter()
                .last()
                .unwrap()
        }),
    ];
    for (arm, (reason, stray)) in (2..).zip(strays) {
        let worker = stage.worker(&format!("a{arm}"));
        stray(&worker).refuses(409, reason);
        worker.ask(&request("anyway")).response().refuses(409, "the slot has failed");
        worker.leave("echo fine");
    }
    run.end().exits(3);
    assert_eq!((stage.unfinished(), stage.bill.get()), (vec!["a failed".to_owned(); 4], 2));
}

#[test]
fn a_recording_with_a_gap_is_never_finished_and_its_siblings_wait() {
    for (status, reply, seen) in
        [(500, json!({}), 500), (429, json!({}), 429), (200, completion("", "content_filter"), 409)]
    {
        let stage = Stage::new(PAIR);
        let (run, worker) = (stage.collect(""), stage.worker("a1"));
        let call = worker.prepare("one");
        stage.incoming().reply(status, &reply);
        call.response().is(seen);
        worker.finish("fallback").is(409);
        worker.leave("echo fine");
        run.end().exits(3).says("This run started 1 slot");
        assert_eq!(column(&stage.sandbox.json("banks store", 0)["banks"], "state"), ["pending"]);
    }
}

#[test]
fn a_bank_holds_only_what_reached_the_worker_and_a_free_try_is_no_retry() {
    let stage = Stage::new(PAIR);
    let (run, worker) = (stage.collect(""), stage.worker("a1"));
    let (given_up, slow) = (worker.prepare("one"), stage.incoming());
    given_up.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(given_up.rest(), "", "the gateway has seen the worker leave");
    slow.reply(200, &completion("late", "stop"));
    let mut full = completion("notes", "stop");
    full["usage"]["completion_tokens"] = json!(200);
    worker.prepare("one").answered(&stage, &full).is(200);

    let retry = |text| {
        worker.post(
            "/formation/v1/chat/completions",
            "X-Stainless-Retry-Count: 1\r\n",
            &request(text),
        )
    };
    let limited = worker.prepare("two");
    stage.incoming().reply(429, &json!({}));
    limited.response().is(429);
    retry("two").answered(&stage, &completion("half", "length")).is(422);
    retry("three").answered(&stage, &completion("half", "length")).refuses(409, "on a retry");
    worker.leave("exit 1");
    run.end().exits(3).says("reply-may-be-cut");
    assert_eq!(column(&stage.sandbox.json("banks store", 0)["banks"], "calls"), ["2"]);
    assert!(!stage.store_holds("late"));
}

#[test]
fn siblings_without_a_preparation_run_side_by_side() {
    let stage = Stage::new(&format!("{PAIR}; workers = 2"));
    let (run, first) = (stage.collect(""), stage.worker("a1"));
    let (call, incoming) = (first.ask(&request("question")), stage.incoming());
    stage.worker("a2").answer_and_leave();
    incoming.reply(200, &completion("answer", "stop"));
    call.response().is(200);
    first.leave("echo done");
    run.end().exits(0);
}
