//! Batches and background calls, against a provider whose every reply the test scripts.

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::{Sandbox, assert_finding, column};
use crate::scripted::*;
use crate::wrapped::{self, finish, start};

const OPENAI: &str = "/answer/v1";
const ANTHROPIC: &str = "/answer/ANTHROPIC_BASE_URL/v1/messages/batches";
const LINE: &str = "--allowance 1 --config run.toml";
const AFRESH: &str = "--allowance 1 --config run.toml --replay unfinished";

/// A line reserves $0.005, and costs $0.0005.
fn setup() -> CollectSetup {
    let setup = wrapped::setup();
    setup.append_config("output_per_mtok_batches = 25");
    setup
}

fn body_of(response: GatewayResponse) -> Value {
    serde_json::from_str(&response.assert_status(200).body).unwrap()
}

fn get(worker: &ScriptedWorker, path: &str) -> PendingResponse {
    worker.request("GET", path, "Content-Length: 0", b"")
}

/// The provider's next request, which must start like this.
#[track_caller]
fn expect(setup: &CollectSetup, start: &str) -> ProviderRequest {
    let request = setup.next_provider_request();
    assert!(request.head.starts_with(start), "{}", request.head);
    request
}

/// Each word is a question, and with `prefix` before it a line's `custom_id`.
fn submit(worker: &ScriptedWorker, prefix: &str, questions: &str) -> PendingResponse {
    let line = |question| json!({ "custom_id": format!("{prefix}{question}"), "params": chat_request(question) });
    worker.post(
        ANTHROPIC,
        "",
        &json!({ "requests": questions.split(' ').map(line).collect::<Vec<_>>() }),
    )
}

fn described(id: &str, status: &str) -> Value {
    json!({ "id": id, "processing_status": status })
}

fn succeeded(custom_id: &str) -> Value {
    let usage = json!({ "input_tokens": 100, "output_tokens": 20, "service_tier": "batch" });
    let content = json!([{ "type": "text", "text": format!("for {custom_id}") }]);
    let message =
        json!({ "id": "msg", "content": content, "stop_reason": "end_turn", "usage": usage });
    json!({ "custom_id": custom_id, "result": { "type": "succeeded", "message": message } })
}

fn rows(rows: &[Value]) -> Vec<u8> {
    rows.iter().map(|row| format!("{row}\n")).collect::<String>().into()
}

/// Answers a poll, and the download that follows it.
fn end_batch(setup: &CollectSetup, id: &str, results: &[Value]) {
    expect(setup, &format!("get /v1/messages/batches/{id} ")).reply(200, &described(id, "ended"));
    expect(setup, &format!("get /v1/messages/batches/{id}/results"))
        .reply_with_bytes("", &rows(results));
}

/// A store whose one run submitted `a b` as the batch `one`, and then exited with this status.
fn with_open_batch(status: i32) -> CollectSetup {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    submit(&worker, "", "a b")
        .answered_with(&setup, &described("one", "in_progress"))
        .assert_status(200);
    worker.run_and_exit(&format!("exit {status}"));
    let summary = run.wait_for_exit().exits(status).says("2 lines outstanding, $0.01 held");
    crate::guides::assert_shown("docs/batches.md", &summary.stderr);
    setup
}

#[test]
fn a_rerun_buys_only_the_new_lines_and_sees_one_batch() {
    let setup = with_open_batch(1);
    let (run, worker) = start(&setup, LINE, "");
    let submitted = submit(&worker, "new-", "b c a");
    // attestor looks at the old batch when it first sees the key, and again before it matches the new one.
    for _ in 0..2 {
        expect(&setup, "get /v1/messages/batches/one ")
            .reply(200, &described("one", "in_progress"));
    }
    let create = expect(&setup, "post /v1/messages/batches ");
    assert_eq!(column(&create.body["requests"], "custom_id"), ["new-c"]);
    create.reply(200, &described("two", "in_progress"));
    let id = body_of(submitted.read_response())["id"].as_str().unwrap().to_owned();

    let polled = get(&worker, &format!("{ANTHROPIC}/{id}"));
    for _ in 0..4 {
        let request = setup.next_provider_request();
        match request
            .head
            .clone()
            .split(' ')
            .nth(1)
            .unwrap()
            .trim_start_matches("/v1/messages/batches/")
        {
            "one/results" => request.reply_with_bytes("", &rows(&[succeeded("b"), succeeded("a")])),
            "two/results" => request.reply_with_bytes("", &rows(&[succeeded("new-c")])),
            batch => request.reply(200, &described(batch, "ended")),
        }
    }
    assert_eq!(body_of(polled.read_response())["request_counts"]["succeeded"], 3);
    let results = get(&worker, &format!("{ANTHROPIC}/{id}/results")).read_response().body;
    let pair = |row: Value| {
        format!("{} {}", row["custom_id"], row["result"]["message"]["content"][0]["text"])
    };
    let pairs: Vec<_> =
        results.lines().map(|row| pair(serde_json::from_str(row).unwrap())).collect();
    assert_eq!(pairs, [r#""new-b" "for b""#, r#""new-c" "for new-c""#, r#""new-a" "for a""#]);

    // The old batch's client must not get those lines too.
    get(&worker, &format!("{ANTHROPIC}/one"))
        .read_response()
        .assert_refusal(409, "would count them twice");
    finish(run, &worker).exits(125).says("2 lines of earlier batches, which cost $0.001");
    assert_eq!(setup.reported_and_held(), [0.0015, 0.0]);
    setup.sandbox.run("verify store").exits(0);
    assert!(!setup.store_contains("SECRET"));
}

/// Polls `one` in a run of another line, and has the provider answer as `provide` says.
fn fetch(setup: &CollectSetup, provide: impl Fn(ProviderRequest)) -> u16 {
    let (run, worker) = start(setup, LINE, "fetch");
    let polled = std::thread::scope(|scope| {
        let pending = get(&worker, &format!("{ANTHROPIC}/one"));
        let reading = scope.spawn(|| pending.read_response().status);
        wait_for("the poll's answer", || {
            setup.waiting_provider_request().map(&provide);
            reading.is_finished().then_some(())
        });
        reading.join().unwrap()
    });
    worker.run_and_exit("exit 0");
    wait_for("the run to end", || {
        setup.waiting_provider_request().map(&provide);
        (setup.sandbox.run("verify store").code != Some(4)).then_some(())
    });
    run.wait_for_exit().exits(0);
    polled
}

/// The batch has ended with this count of replies, and its results come with this status.
fn ended_with(answered: u32, status: u16, results: Vec<u8>) -> impl Fn(ProviderRequest) {
    move |request| match request.head.contains("/results") {
        true if status == 200 => request.reply_with_bytes("", &results),
        true => request.reply(status, &json!({})),
        false => {
            let counts = json!({ "succeeded": answered });
            request.reply(
                200,
                &json!({ "id": "one", "processing_status": "ended", "request_counts": counts }),
            );
        }
    }
}

#[test]
fn a_line_is_free_only_if_whole_results_show_that_it_never_ran() {
    let expired = json!({ "custom_id": "b", "result": { "type": "expired" } });
    let only_a = rows(&[succeeded("a")]);
    let cases = [
        (1, 200, rows(&[succeeded("a"), expired]), [0.0005, 0.0], 0),
        (1, 200, only_a.clone(), [0.0005, 0.0], 0),
        (1, 200, rows(&[succeeded("a"), succeeded("a")]), [0.0005, 0.0], 0),
        (2, 200, only_a.clone(), [0.0005, 0.005], 0),
        (1, 200, [&only_a[..], b"{\"custom_id\": \"b\", \"res"].concat(), [0.0005, 0.005], 0),
        (2, 404, Vec::new(), [0.0, 0.01], 0),
        (2, 500, Vec::new(), [0.0, 0.01], 2),
    ];
    for (answered, status, results, books, outstanding) in cases {
        let setup = with_open_batch(0);
        assert_eq!(fetch(&setup, ended_with(answered, status, results)), 200);
        assert_eq!(setup.reported_and_held(), books, "{answered} {status}");
        assert_eq!(setup.sandbox.json("reconcile store", 0)["lines_outstanding"], outstanding);
        setup.sandbox.run("verify store --require-complete").exits(1);
    }
}

#[test]
fn a_batch_is_gone_only_if_the_key_that_bought_it_cannot_find_it() {
    let setup = with_open_batch(0);
    let gone = |request: ProviderRequest| request.reply(404, &json!({}));
    let (run, worker) = start(&setup, LINE, "fetch");
    let polled =
        worker.request("GET", &format!("{ANTHROPIC}/one"), "x-api-key: ANOTHER-ACCOUNT", b"");
    // One is the client's own poll, and one attestor's.
    (0..2).for_each(|_| gone(setup.next_provider_request()));
    polled.read_response().assert_status(404);
    finish(run, &worker).exits(0).says("2 lines outstanding");

    assert_eq!(fetch(&setup, gone), 404);
    assert_eq!(setup.reported_and_held(), [0.0, 0.01]);
    setup.sandbox.run("verify store").exits(0);
}

#[test]
fn one_not_found_does_not_lose_a_batch() {
    let (setup, denials) = (with_open_batch(0), std::cell::Cell::new(0));
    let ended = ended_with(2, 200, rows(&[succeeded("a"), succeeded("b")]));
    fetch(&setup, |request| match denials.replace(denials.get() + 1) {
        0 | 1 => request.reply(404, &json!({})),
        _ => ended(request),
    });
    assert_eq!(setup.reported_and_held(), [0.001, 0.0]);
}

#[test]
fn lines_that_someone_means_to_fetch_are_not_bought_again_in_silence() {
    for (status, options, bought) in [(0, "", true), (1, "", true), (1, "--replay all", false)] {
        let setup = with_open_batch(status);
        fetch(&setup, |request| request.reply(200, &described("one", "in_progress")));
        let (run, worker) = start(&setup, &format!("{LINE} {options}"), "");
        let submitted = submit(&worker, "", "a b");
        let mut was_bought = false;
        std::thread::scope(|scope| {
            let reading = scope.spawn(|| submitted.read_response().assert_status(200));
            wait_for("the batch's id", || {
                if let Some(request) = setup.waiting_provider_request() {
                    let is_create = request.head.starts_with("post");
                    was_bought |= is_create;
                    request.reply(
                        200,
                        &described(if is_create { "two" } else { "one" }, "in_progress"),
                    );
                }
                reading.is_finished().then_some(())
            });
        });
        let said = finish(run, &worker).stderr;
        assert_eq!([was_bought, said.contains("[buying-again]")], [bought; 2], "{said}");
    }
}

#[test]
fn an_open_batch_shows_everywhere_and_can_be_settled_by_hand() {
    let setup = with_open_batch(0);
    let sandbox = &setup.sandbox;
    assert_finding(&sandbox.json("verify store", 3), "batch-outstanding");
    assert_eq!(sandbox.json("review store", 0)["items"].as_array().unwrap().len(), 1);
    sandbox
        .run("reconcile store")
        .exits(0)
        .says("held for 2 lines of open batches")
        .says("--batch one --cost USD");
    sandbox.run("report store --out page.html").exits(0);
    assert!(sandbox.read("page.html").contains("2 lines outstanding"));
    sandbox.run("export store --out run.sqlite").exits(0);
    let db = rusqlite::Connection::open(sandbox.path("run.sqlite")).unwrap();
    let query = "SELECT count(*) FROM calls JOIN batches ON batch = id WHERE lines_outstanding = 2";
    assert_eq!(db.query_row(query, [], |row| row.get::<_, i64>(0)).unwrap(), 2);

    let settle = "settle store --cost 0.001 --instruction 'The invoice shows it.' --batch";
    sandbox.run_harmless(&format!("{settle} other")).exits(1).says("no batch with the id other");
    sandbox.run(&format!("{settle} one")).exits(0).says("2 outstanding lines of batch one");
    sandbox.run_harmless(&format!("{settle} one")).exits(0);
    assert_eq!(sandbox.json("verify store", 0)["exposure_usd"], "0.002000");
    // What is settled is not booked again.
    assert_eq!(fetch(&setup, ended_with(2, 200, rows(&[succeeded("a"), succeeded("b")]))), 200);
    assert_eq!(sandbox.json("verify store", 0)["exposure_usd"], "0.002000");
}

#[test]
fn a_batch_that_cannot_be_sent_whole_buys_nothing() {
    let setup = setup();
    let (run, worker) = start(&setup, "--allowance 0.012 --config run.toml", "");
    let line = |id: &str, params: Value| json!({ "custom_id": id, "params": params });
    let good = line("a", chat_request("a"));
    let unfit = [
        (json!([]), "it has no lines"),
        (json!([good, good]), "line 2 has the custom_id of an earlier line"),
        (json!([good, line("a b", chat_request("b"))]), "the custom_id of line 2"),
        (json!([good, { "custom_id": "b", "SECRET": 1 }]), "line 2 is not valid"),
        (
            json!([good, line("b", json!({}))]),
            "line 2: the request cannot be read: it names no model",
        ),
        (
            json!([
                good,
                line(
                    "b",
                    json!({ "model": "m", "max_tokens": 9, "tools": [{ "type": "web_search_20250305" }] })
                )
            ]),
            "line 2: the cost of a request to m cannot be bounded",
        ),
        (
            (0..=100_000)
                .map(|id| line(&id.to_string(), json!({ "model": "m", "max_tokens": 1 })))
                .collect(),
            "above the limit of 100000 lines",
        ),
    ];
    for (requests, reason) in unfit {
        worker
            .post(ANTHROPIC, "", &json!({ "requests": requests }))
            .read_response()
            .assert_refusal(400, reason);
    }
    submit(&worker, "", "a b c").read_response().assert_refusal(402, "3 new lines");
    let summary = finish(run, &worker).exits(125).says("this batch needs --allowance 0.015");
    assert!(setup.no_request_is_waiting() && !summary.stderr.contains("SECRET"));
    assert_eq!(setup.reported_and_held(), [0.0, 0.0]);
}

#[test]
fn outstanding_lines_do_not_count_towards_the_stop() {
    let setup = setup();
    let (run, worker) = start(&setup, &format!("{LINE} --stop-at 0.0005"), "");
    submit(&worker, "", "a b")
        .answered_with(&setup, &described("one", "in_progress"))
        .assert_status(200);
    submit(&worker, "", "c")
        .answered_with(&setup, &described("two", "in_progress"))
        .assert_status(200);
    let polled = get(&worker, &format!("{ANTHROPIC}/two"));
    end_batch(&setup, "two", &[succeeded("c")]);
    polled.read_response().assert_status(200);
    submit(&worker, "", "d").read_response().assert_refusal(402, "--stop-at");
    finish(run, &worker).exits(125);
}

#[test]
fn a_kill_during_the_create_leaves_ordinary_holds() {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    let (_pending, _create) = (submit(&worker, "", "a b"), setup.next_provider_request());
    run.send_signal(Signal::KILL);
    worker.run_and_exit("exit 0");
    run.wait_for_exit();
    let report = setup.sandbox.json("reconcile store", 0);
    assert_eq!((&report["calls_unknown"], &report["batches"]), (&json!(2), &json!([])));
    assert_eq!(setup.reported_and_held(), [0.0, 0.01]);
}

fn upload(worker: &ScriptedWorker, lines: &str) -> PendingResponse {
    let part = |name| format!("--x\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
    let form = format!("{}{lines}\r\n{}batch\r\n--x--\r\n", part("file"), part("purpose"));
    let headers =
        format!("Content-Type: multipart/form-data; boundary=x\r\nContent-Length: {}", form.len());
    worker.send(&format!("{OPENAI}/files"), &headers, form)
}

#[test]
fn a_file_as_an_editor_saves_it_has_the_same_lines() {
    let setup = setup();
    let line = |question| json!({ "custom_id": question, "url": "/v1/chat/completions", "body": chat_request(question) });
    let order = |file| json!({ "input_file_id": file, "endpoint": "/v1/chat/completions", "metadata": { "a": "SECRET" } });
    let create =
        |worker: &ScriptedWorker, file| worker.post(&format!("{OPENAI}/batches"), "", &order(file));
    let (run, worker) = start(&setup, LINE, "");
    upload(&worker, &format!("{}\n", line("a"))).answered_with(&setup, &json!({ "id": "first" }));
    let created = create(&worker, "first");
    let open = |id| json!({ "id": id, "status": "in_progress" });
    expect(&setup, "post /v1/batches").reply(200, &open("one"));
    created.read_response().assert_status(200);
    let polled = get(&worker, &format!("{OPENAI}/batches/one"));
    expect(&setup, "get /v1/batches/one")
        .reply(200, &json!({ "id": "one", "status": "completed", "output_file_id": "out" }));
    let result = json!({ "custom_id": "a", "response": { "status_code": 200, "body": chat_completion("A", "stop") } });
    expect(&setup, "get /v1/files/out/content").reply_with_bytes("", &rows(&[result]));
    polled.read_response().assert_status(200);
    worker.run_and_exit("exit 1");
    run.wait_for_exit();

    // This file was uploaded elsewhere, and so is read back.
    let (run, worker) = start(&setup, AFRESH, "");
    let created = create(&worker, "second");
    let saved = format!("\u{feff}{}\r\n\r\n{}", line("a"), line("b"));
    expect(&setup, "get /v1/files/second/content").reply_with_bytes("", saved.as_bytes());
    let rest = expect(&setup, "post /v1/files");
    let form = String::from_utf8_lossy(&rest.bytes).into_owned();
    assert!(
        form.contains(&format!("\r\n\r\n{}\n\r\n--", line("b"))) && !form.contains("a SECRET"),
        "{form}"
    );
    rest.reply(200, &json!({ "id": "rest" }));
    let purchase = expect(&setup, "post /v1/batches");
    assert_eq!(purchase.body, order("rest"));
    purchase.reply(200, &open("two"));
    let batch = body_of(created.read_response());
    assert_eq!(
        (&batch["input_file_id"], &batch["metadata"]["a"]),
        (&json!("second"), &json!("SECRET"))
    );
    finish(run, &worker).exits(0).says("with 1 line of a batch still to come").says("(there two)");
    assert!(!setup.store_contains("SECRET"));
}

fn background(worker: &ScriptedWorker) -> PendingResponse {
    let request =
        json!({ "model": "m", "input": "SECRET", "max_output_tokens": 200, "background": true });
    worker.post(&format!("{OPENAI}/responses"), "", &request)
}

fn response(id: &str, status: &str) -> Value {
    let usage =
        (status == "completed").then(|| json!({ "input_tokens": 100, "output_tokens": 20 }));
    json!({ "id": id, "status": status, "output": [], "usage": usage })
}

#[test]
fn a_background_reply_waits_for_the_client_that_has_its_id() {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    background(&worker).answered_with(&setup, &response("first", "queued")).assert_status(200);
    expect(&setup, "get /v1/responses/first").reply(200, &response("first", "completed"));
    wait_for("the booking", || (setup.reported_and_held() == [CALL_COST_USD, 0.0]).then_some(()));
    // An equal request is another sample, and the first reply comes from the store as the client's own.
    background(&worker).answered_with(&setup, &response("second", "queued")).assert_status(200);
    expect(&setup, "get /v1/responses/second").reply(200, &response("second", "completed"));
    let first = get(&worker, &format!("{OPENAI}/responses/first")).read_response();
    assert!(!first.head.contains("replay") && first.body.contains("completed"), "{}", first.head);
    finish(run, &worker).exits(0).says("1 request got no answer");
    assert_eq!(setup.reported_and_held(), [2.0 * CALL_COST_USD, 0.0]);
}

#[test]
fn a_background_stream_that_is_cut_is_booked_by_polling() {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    let pending = background(&worker);
    let mut stream = setup.next_provider_request();
    stream.begin_stream();
    stream
        .send_event(json!({ "type": "response.created", "response": response("first", "queued") }));
    drop((stream, pending));
    expect(&setup, "get /v1/responses/first").reply(200, &response("first", "completed"));
    finish(run, &worker);
    assert_eq!(setup.reported_and_held(), [CALL_COST_USD, 0.0]);
}

#[test]
fn a_stored_store_of_batches_is_checked_line_by_line() {
    assert_snapshot!(Sandbox::with("command-4").run("reconcile store").exits(0));
    Sandbox::with("command-4").run("verify store").exits(3);
    let harms = [
        ("store/batches/000001.jsonl", r#""call": 2}"#, r#""call": 1}"#, "the same call twice"),
        (
            "store/batches/000002.jsonl",
            r#"{"segment": 1, "call": 1}"#,
            r#"{"segment": 1, "call": 9}"#,
            "no batch bought",
        ),
        (
            "store/budget/000002.jsonl",
            r#""reserved_in": 1"#,
            r#""reserved_in": 2"#,
            "no line of an earlier batch",
        ),
        (
            "store/budget/000002.jsonl",
            r#""actual_cost_usd": "0.0"#,
            r#""actual_cost_usd": "0.00"#,
            "at the recorded rates",
        ),
    ];
    for (path, from, to, fault) in harms {
        let sandbox = Sandbox::with("command-4");
        sandbox.edit(path, from, to);
        sandbox.run("verify store --full").exits(1).says(fault);
    }
    let (sandbox, ledger) = (Sandbox::with("command-4"), "store/budget/000002.jsonl");
    let late =
        sandbox.read(ledger).lines().find(|line| line.contains("reserved_in")).unwrap().to_owned();
    sandbox.append(ledger, &(late + "\n"));
    sandbox
        .run("verify store --full")
        .exits(1)
        .says("batch-invalid")
        .says("which is booked already");
}
