//! The gateway: what a worker gets and what the evidence gets, call by call.

use serde_json::{Value, json};

use crate::common::column;
use crate::scripted::*;

const ONE: &str = "scenarios = ['a']; allowance_usd = '1'";
const PAIR: &str = "scenarios = ['a']; arms = ['1', '2']; allowance_usd = '1'";

fn with(mut body: Value, key: &str, value: Value) -> Value {
    body[key] = value;
    body
}

fn delta(text: &str) -> Value {
    json!({ "choices": [{ "delta": { "content": text } }], "usage": { "prompt_tokens": 100, "completion_tokens": 1 } })
}

fn end_stream(at_provider: &mut ProviderRequest) {
    at_provider.send_event(json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }] }));
    at_provider.send_event(
        json!({ "choices": [], "usage": { "prompt_tokens": 100, "completion_tokens": 20 } }),
    );
    at_provider.send_event("[DONE]");
}

/// A streamed answer whose first text has reached the worker.
fn streaming(setup: &CollectSetup, worker: &ScriptedWorker) -> (PendingResponse, ProviderRequest) {
    let mut call = worker.request_answer(&with(chat_request("question"), "stream", json!(true)));
    let mut at_provider = setup.next_provider_request();
    at_provider.begin_stream();
    at_provider.send_event(delta("live"));
    call.read_until("live");
    (call, at_provider)
}

#[test]
fn text_streams_live_and_the_terminal_event_waits_for_the_settlement() {
    let setup = CollectSetup::new(ONE);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let (mut call, mut at_provider) = streaming(&setup, &worker);
    assert!(
        at_provider.head.contains("bearer secret")
            && at_provider.body["stream_options"]["include_usage"] == true
    );
    assert_eq!(setup.reported_and_held(), [0.0, RESERVATION_USD]);
    end_stream(&mut at_provider);
    drop(at_provider);
    call.read_until("finish_reason");
    assert!(setup.sandbox.read("store/budget/000001.jsonl").contains("completed"));
    assert_eq!(
        call.read_to_end().trim(),
        "data: [DONE]",
        "the worker did not ask for the usage chunk"
    );
    worker.run_and_exit("echo '{\"z\": 12345678901234567890123,\n\"a\": \"é\"}'");
    run.wait_for_exit().exits(0);
    assert!(!setup.store_contains("SECRET") && !setup.store_contains("live"));
    let line = r#"{"key": ["a", "default"], "output": {"z": 12345678901234567890123, "a": "\u00e9"}, "fallback": false, "cost_usd": "0.001000", "held_usd": "0", "calls": 1, "input_tokens": 100, "output_tokens": 20}"#;
    assert_eq!(setup.sandbox.run("outputs store").stdout.trim(), line);
}

#[test]
fn a_stream_is_passed_on_however_it_ends_and_held_unless_its_usage_is_final() {
    let setup = CollectSetup::new(ONE);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let error = json!({ "error": { "message": "SECRET", "code": "overloaded" } });
    for (is_whole, last) in [(false, delta("more")), (false, error), (true, delta("more"))] {
        let (call, mut at_provider) = streaming(&setup, &worker);
        if is_whole {
            end_stream(&mut at_provider);
        }
        at_provider.send_event(&last);
        drop(at_provider);
        assert!(call.read_to_end().ends_with(&format!("data: {last}\n\n")));
    }
    worker.run_and_exit("exit 1");
    run.wait_for_exit().exits(3);
    assert_eq!(setup.reported_and_held(), [CALL_COST_USD, 0.02]);
    assert!(!setup.store_contains("SECRET"));
}

#[test]
fn a_worker_that_leaves_is_still_settled_and_its_url_dies() {
    let setup = CollectSetup::new(PAIR);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("a1"));
    let (call, mut at_provider) = streaming(&setup, &worker);
    drop(call);
    worker.run_and_exit("exit 1");
    end_stream(&mut at_provider);
    drop(at_provider);
    let sibling = setup.next_worker("a2");
    worker
        .request_answer(&chat_request("late"))
        .read_response()
        .assert_refusal(404, "no_such_attempt");
    sibling.answer_and_exit();
    run.wait_for_exit().exits(3);
    assert_eq!(setup.reported_and_held(), [2.0 * CALL_COST_USD, 0.0]);
}

#[test]
fn every_send_that_timed_out_is_its_own_hold_and_names_its_slot() {
    let setup = CollectSetup::new(ONE);
    setup.sandbox.edit("run.toml", "drain_seconds = 30", "drain_seconds = 0");
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let unanswered = [0, 1, 2].map(|retry| {
        let _given_up = worker.post(
            "/answer/v1/chat/completions",
            &format!("X-Stainless-Retry-Count: {retry}\r\n"),
            &chat_request("same"),
        );
        setup.next_provider_request()
    });
    worker.run_and_exit("exit 1");
    run.wait_for_exit().exits(3);
    drop(unanswered);
    let calls = &setup.sandbox.json("reconcile store", 0)["uncertain_calls"];
    assert_eq!(column(calls, "key"), [r#"["a","default"]"#; 3]);
    assert!(
        setup
            .sandbox
            .read("store/provider-terminals/000001-000003.json")
            .contains(r#""internal_retry_count":2"#)
    );
}

#[test]
fn a_status_that_is_free_costs_nothing_and_any_other_failure_is_held() {
    let setup = CollectSetup::new(ONE);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let no_usage = with(chat_completion("answer", "stop"), "usage", Value::Null);
    for (status, body, seen, held) in [
        (429, json!({}), 429, 0.0),
        (401, json!({}), 401, 0.0),
        (503, json!({ "error": { "message": "busy" } }), 503, 0.0),
        (503, json!("no healthy upstream"), 503, 0.01),
        (307, json!({}), 502, 0.02),
        (200, no_usage, 200, 0.03),
    ] {
        let call = worker.request_answer(&chat_request("question"));
        setup.next_provider_request().reply(status, &body);
        assert!(
            call.read_response().assert_status(seen).head.contains("retry-after: 7") || seen == 502
        );
        assert_eq!(setup.reported_and_held(), [0.0, held], "{status}");
    }
    worker.answer_and_exit();
    run.wait_for_exit().exits(0);
    setup.sandbox.run("reconcile store").says("HTTP 503").says("the provider's id: req_1");
}

#[test]
fn a_request_that_never_connected_costs_nothing() {
    let setup = CollectSetup::new(ONE);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    setup.sandbox.edit(
        "run.toml",
        "[upstream]",
        &format!("[upstream]\nanthropic = 'http://{closed}'"),
    );
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    worker
        .post("/answer/ANTHROPIC_BASE_URL/v1/messages", "", &chat_request("question"))
        .read_response()
        .assert_status(502);
    worker.run_and_exit("exit 1");
    run.wait_for_exit().exits(3).says("slot-failed").says("[provider-unreachable]");
    assert_eq!(setup.reported_and_held(), [0.0, 0.0]);
}

#[test]
fn what_cannot_be_metered_is_refused_before_it_is_sent() {
    let setup = CollectSetup::new(ONE);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    worker
        .request_answer(&with(chat_request("q"), "model", json!("other")))
        .read_response()
        .assert_refusal(400, "model other has no price");
    worker
        .request_answer(&with(chat_request("q"), "max_tokens", Value::Null))
        .read_response()
        .assert_refusal(400, "set max_output_tokens");
    worker
        .post("/answer/v1/batches", "", &json!({}))
        .read_response()
        .assert_refusal(404, "unmetered_endpoint");
    worker
        .post("/answer/ANTHROPIC_BASE_URL/v1/messages", "", &chat_request("q"))
        .read_response()
        .assert_refusal(400, "no upstream.anthropic");
    worker.run_and_exit("echo guessed");
    run.wait_for_exit().exits(3).says("call-refused").says("its output is no result");
    assert!(setup.no_request_is_waiting());
}

#[test]
fn of_32_calls_that_race_for_room_for_3_exactly_3_are_admitted() {
    let setup = CollectSetup::new("scenarios = ['a']; allowance_usd = '0.035'");
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let calls: Vec<_> = (0..32).map(|_| worker.request_answer(&chat_request("race"))).collect();
    let admitted = [(); 3].map(|()| setup.next_provider_request());
    assert_eq!(setup.reported_and_held(), [0.0, 0.03]);
    admitted.into_iter().for_each(|at_provider| at_provider.reply(500, &json!({})));
    assert_eq!(
        calls
            .into_iter()
            .map(PendingResponse::read_response)
            .filter(|response| response.status == 402)
            .count(),
        29
    );
    worker.run_and_exit("exit 1");
    run.wait_for_exit().exits(3).says("allowance");
    assert!(setup.no_request_is_waiting());
}

#[test]
fn a_call_waits_for_the_room_that_one_in_flight_will_free() {
    let setup = CollectSetup::new("scenarios = ['a']; allowance_usd = '0.015'");
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let calls = [(); 2].map(|()| worker.request_answer(&chat_request("same")));
    let mut written = chat_completion("answer", "length");
    written["usage"]["prompt_tokens_details"] = json!({ "cache_write_tokens": 50 });
    (0..2).for_each(|_| setup.next_provider_request().reply(200, &written));
    calls.into_iter().for_each(|call| drop(call.read_response().assert_status(200)));
    worker.run_and_exit("echo done");
    run.wait_for_exit().exits(0).says("cache-unpriced");
    assert_eq!(setup.reported_and_held(), [2.0 * CALL_COST_USD, 0.0]);
}

#[test]
fn a_sibling_replays_the_same_bytes_and_the_same_refusal_for_free() {
    let setup = CollectSetup::new(PAIR);
    let (run, recorder) = (setup.start_collector(""), setup.next_worker("a1"));
    let limited = recorder.request_preparation("one");
    setup.next_provider_request().reply(429, &json!({}));
    limited.read_response().assert_status(429);
    let mut thoughtful = chat_completion("notes", "stop");
    thoughtful["choices"][0]["message"]["reasoning_content"] = json!("SECRET");
    let first = recorder
        .request_preparation("one")
        .answered_with(&setup, &thoughtful)
        .assert_status(200)
        .body;
    let second = recorder
        .request_preparation("two")
        .answered_with(&setup, &chat_completion("SECRET", "length"))
        .assert_status(422)
        .body;
    recorder.finish_preparation("state").assert_status(200);
    recorder.answer_and_exit();

    let replayer = setup.next_worker("a2");
    assert_eq!(
        [
            replayer.request_preparation("one").read_response().assert_status(200).body,
            replayer.request_preparation("two").read_response().assert_status(422).body
        ],
        [first, second]
    );
    replayer.finish_preparation("state").assert_status(200);
    replayer.answer_and_exit();
    run.wait_for_exit().exits(0);
    assert_eq!(
        (setup.requests_received.get(), setup.reported_and_held()),
        (5, [4.0 * CALL_COST_USD, 0.0])
    );
    assert!(!setup.store_contains("SECRET"));
    assert_eq!(column(&setup.sandbox.json("provenance store", 0)["rows"], "fallback"), ["true"; 2]);
    // A bank is named by its digest, which covers the times of its calls.
    insta::with_settings!({filters => vec![(r"[0-9a-f]{6}\n", "[digest]\n")]}, {
        insta::assert_snapshot!(setup.sandbox.run("banks store"));
    });
}

#[test]
fn a_replay_that_differs_fails_its_slot_whatever_the_worker_makes_of_it() {
    let setup = CollectSetup::new(
        "scenarios = ['a']; arms = ['1', '2', '3', '4', '5']; allowance_usd = '1'; max_failures = 9",
    );
    let (run, recorder) = (setup.start_collector(""), setup.next_worker("a1"));
    recorder.request_preparation("one").answered_with(&setup, &chat_completion("notes", "stop"));
    recorder.finish_preparation("state").assert_status(200);
    recorder.answer_and_exit();
    type Stray = fn(&ScriptedWorker) -> GatewayResponse;
    let strays: [(&str, Stray); 4] = [
        ("request 1 of the preparation is not the one", |worker| {
            worker.request_preparation("other").read_response()
        }),
        ("ended after 0 of the bank's 1", |worker| worker.finish_preparation("state")),
        ("state_sha256 given to /finish differs", |worker| {
            [worker.request_preparation("one").read_response(), worker.finish_preparation("other")]
                .into_iter()
                .last()
                .unwrap()
        }),
        ("before the preparation's /finish", |worker| {
            [
                worker.request_preparation("one").read_response(),
                worker.request_answer(&chat_request("q")).read_response(),
            ]
            .into_iter()
            .last()
            .unwrap()
        }),
    ];
    for (arm, (reason, stray)) in (2..).zip(strays) {
        let worker = setup.next_worker(&format!("a{arm}"));
        stray(&worker).assert_refusal(409, reason);
        worker
            .request_answer(&chat_request("anyway"))
            .read_response()
            .assert_refusal(409, "the slot has failed");
        worker.run_and_exit("echo fine");
    }
    run.wait_for_exit().exits(3);
    assert_eq!(
        (setup.unfinished_slots(), setup.requests_received.get()),
        (vec!["a failed".to_owned(); 4], 2)
    );
}

#[test]
fn a_recording_with_a_gap_is_never_finished_and_its_siblings_wait() {
    for (status, reply, seen) in [
        (500, json!({}), 500),
        (429, json!({}), 429),
        (200, chat_completion("", "content_filter"), 409),
    ] {
        let setup = CollectSetup::new(PAIR);
        let (run, worker) = (setup.start_collector(""), setup.next_worker("a1"));
        let call = worker.request_preparation("one");
        setup.next_provider_request().reply(status, &reply);
        call.read_response().assert_status(seen);
        worker.finish_preparation("fallback").assert_status(409);
        worker.run_and_exit("echo fine");
        run.wait_for_exit().exits(3).says("This run started 1 slot");
        assert_eq!(column(&setup.sandbox.json("banks store", 0)["banks"], "state"), ["pending"]);
    }
}

#[test]
fn a_bank_holds_only_what_reached_the_worker_and_a_free_try_is_no_retry() {
    let setup = CollectSetup::new(PAIR);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("a1"));
    let (given_up, slow) = (worker.request_preparation("one"), setup.next_provider_request());
    given_up.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(given_up.read_to_end(), "", "the gateway has seen the worker leave");
    slow.reply(200, &chat_completion("late", "stop"));
    let mut full = chat_completion("notes", "stop");
    full["usage"]["completion_tokens"] = json!(200);
    worker.request_preparation("one").answered_with(&setup, &full).assert_status(200);

    let retry = |text| {
        worker.post(
            "/formation/v1/chat/completions",
            "X-Stainless-Retry-Count: 1\r\n",
            &chat_request(text),
        )
    };
    let limited = worker.request_preparation("two");
    setup.next_provider_request().reply(429, &json!({}));
    limited.read_response().assert_status(429);
    retry("two").answered_with(&setup, &chat_completion("half", "length")).assert_status(422);
    retry("three")
        .answered_with(&setup, &chat_completion("half", "length"))
        .assert_refusal(409, "on a retry");
    worker.run_and_exit("exit 1");
    run.wait_for_exit().exits(3).says("reply-may-be-cut");
    assert_eq!(column(&setup.sandbox.json("banks store", 0)["banks"], "calls"), ["2"]);
    assert!(!setup.store_contains("late"));
}

#[test]
fn siblings_without_a_preparation_run_side_by_side() {
    let setup = CollectSetup::new(&format!("{PAIR}; workers = 2"));
    let (run, first) = (setup.start_collector(""), setup.next_worker("a1"));
    let (call, at_provider) =
        (first.request_answer(&chat_request("question")), setup.next_provider_request());
    setup.next_worker("a2").answer_and_exit();
    at_provider.reply(200, &chat_completion("answer", "stop"));
    call.read_response().assert_status(200);
    first.run_and_exit("echo done");
    run.wait_for_exit().exits(0);
}
