//! `attestor run`, around a command that does only what a test tells it.

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::json;

use crate::common::{Sandbox, column};
use crate::scripted::*;
use crate::wrapped::*;

#[test]
fn equal_requests_stay_separate_samples_and_only_the_rest_is_bought() {
    let setup = with_replies(&[("same", "first"), ("same", "second")]);
    let (run, worker) = start(&setup, LINE, "");
    assert_eq!([replay(&worker, "same"), replay(&worker, "same")], ["first", "second"]);
    buy(&setup, &worker, "same", "third");
    worker.run_and_exit("echo its own output; exit 7");
    assert_snapshot!(run.wait_for_exit().exits(7));
    assert_snapshot!("reconcile_of_runs", setup.sandbox.run("reconcile store").exits(0));
    assert_snapshot!(
        "verify_of_runs",
        setup.sandbox.run("verify store --require-complete").exits(1)
    );
    assert!(
        !setup.store_contains("SECRET") && !setup.sandbox.path("store/provider-terminals").exists()
    );
}

#[test]
fn a_stream_is_replayed_byte_for_byte_and_an_error_not_at_all() {
    let (setup, mut request, mut bodies) = (setup(), chat_request("question"), Vec::new());
    request["stream"] = true.into();
    for is_first in [true, false] {
        let (run, worker) = start(&setup, LINE, "");
        let call = worker.request_answer(&request);
        if is_first {
            let mut at_provider = setup.next_provider_request();
            at_provider.begin_stream();
            at_provider.send_event(r#"{ "choices":  [{"delta": {"content": "\u00e9"}}]}"#);
            at_provider
                .send_event(json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }] }));
            at_provider.send_event("[DONE]");
        }
        bodies.push(call.read_response().assert_status(200).body);
        let failing = worker.request_answer(&chat_request("fails"));
        setup.next_provider_request().reply(429, &json!({}));
        failing.read_response().assert_status(429);
        finish(run, &worker).exits(0).says("1 call at the provider, at no cost");
    }
    // It had no token counts, so it is held, and kept all the same.
    assert!(bodies[0] == bodies[1] && bodies[0].ends_with("[DONE]\n\n"), "{bodies:?}");
    assert_eq!(setup.reported_and_held(), [0.0, RESERVATION_USD]);
}

#[test]
fn another_command_gets_an_undelivered_reply_once_and_no_delivered_one() {
    let setup = setup();
    let (mut run, worker) = start(&setup, LINE, "");
    buy(&setup, &worker, "same", "delivered");
    let (call, at_provider) =
        (worker.request_answer(&chat_request("same")), setup.next_provider_request());
    drop(call);
    worker.run_and_exit("kill -s KILL $$");

    run.wait_for_line("attestor: waiting for 1 call in flight");
    at_provider.reply(200, &chat_completion("drained", "stop"));
    run.wait_for_exit().exits(137).says("run the same line again");

    let (run, worker) = start(&setup, LINE, "retry");
    assert_eq!(replay(&worker, "same"), "drained");
    buy(&setup, &worker, "same", "third");
    finish(run, &worker).exits(0);
    let (run, worker) = start(&setup, &format!("{PLAIN} --replay undelivered"), "retry");
    buy(&setup, &worker, "same", "fourth");
    finish(run, &worker).exits(0);
    // The reply that was handed over is no longer the first command's.
    let (run, worker) = start(&setup, LINE, "");
    assert_eq!(replay(&worker, "same"), "delivered");
    buy(&setup, &worker, "same", "fifth");
    finish(run, &worker).exits(0);
    // Files are read in their order on disk, which a copy may reverse.
    let names = ["000002", "000004"].map(|name| format!("store/handovers/{name}.jsonl"));
    let texts = names.clone().map(|name| setup.sandbox.read(&name));
    let inode = |name: &String| {
        std::os::unix::fs::MetadataExt::ino(&std::fs::metadata(setup.sandbox.path(name)).unwrap())
    };
    if inode(&names[0]) < inode(&names[1]) {
        for (from, to) in [(&*names[0], "spare"), (&names[1], &names[0]), ("spare", &names[1])] {
            std::fs::rename(setup.sandbox.path(from), setup.sandbox.path(to)).unwrap();
        }
        names.iter().zip(texts).for_each(|(name, text)| setup.sandbox.write(name, text));
    }
    let (run, worker) = start(&setup, "--offline", "retry");
    assert_eq!(replay(&worker, "same"), "fourth");
    worker.request_answer(&chat_request("same")).read_response().assert_status(400);
    finish(run, &worker).exits(125).says("[replies-in-surplus]");
    setup.sandbox.run("verify store").exits(0);
}

#[test]
fn changing_prompts_are_pointed_out_early_and_can_be_masked() {
    let setup = with_replies(&[("at 1", "one")]);
    let (mut run, worker) = start(&setup, LINE, "");
    buy(&setup, &worker, "at 2", "two");
    run.wait_for_line("warning [prompts-changed]");
    finish(run, &worker);
    setup.append_config(r"[replay]; ignore = ['at \d+']");
    let (run, worker) = start(&setup, LINE, "");
    assert_eq!(replay(&worker, "at 1"), "one");
    buy(&setup, &worker, "at 3", "three");
    finish(run, &worker);
    for options in [LINE, "--offline"] {
        let (run, worker) = start(&setup, options, "");
        assert_eq!(replay(&worker, "at 4"), "three");
        finish(run, &worker).exits(0);
    }
    setup.sandbox.run("verify store --full").says(r"replay.ignore became [at \d+]");
}

#[test]
fn a_reply_of_another_upstream_or_cut_by_an_older_limit_is_not_served() {
    let (setup, mut request) = (setup(), chat_request("question"));
    request["max_tokens"].take();
    let config = setup.sandbox.read("run.toml");
    let elsewhere = format!("[upstream]\nopenai = '{}/other/v1'", setup.provider_url());
    for (limit, more, stop) in [
        (20, "", Some("length")),
        (20, "", None),
        (90, "", Some("stop")),
        (99, "", None),
        (99, &*elsewhere, Some("stop")),
    ] {
        setup.sandbox.write("run.toml", format!("{config}default_output_tokens = {limit}\n{more}"));
        let (run, worker) = start(&setup, LINE, "");
        let call = worker.request_answer(&request);
        stop.inspect(|stop| {
            setup.next_provider_request().reply(200, &chat_completion("answer", stop))
        });
        assert_eq!(call.read_response().head.contains("x-attestor-replayed"), stop.is_none());
        finish(run, &worker).exits(0);
    }
}

#[test]
fn a_killed_attestor_takes_every_child_along_and_needs_resume() {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    buy(&setup, &worker, "kept", "kept");
    let _lost = (worker.request_answer(&chat_request("lost")), setup.next_provider_request());
    // One child leaves its parent, and one drops its environment.
    let children = "(ATTESTOR_SLOT=orphan sh worker.sh &); env -i PATH=$PATH ATTESTOR_SLOT=bare ATTESTOR_INPUT=input OPENAI_BASE_URL=x sh worker.sh";
    worker.tell(children);
    let children = ["orphan", "bare"].map(|name| setup.next_worker(name));
    run_once(&setup, "-- true").exits(125).says("[store-busy]");
    run.send_signal(Signal::KILL);
    children.iter().chain([&worker]).for_each(ScriptedWorker::wait_until_gone);

    assert_snapshot!(run_once(&setup, "-- true").exits(125));
    setup.sandbox.run("verify store").exits(3).says("was cut off when attestor stopped");
    setup.sandbox.append("store/budget/000001.jsonl", "{\"torn");
    let (run, worker) = start(&setup, &format!("{LINE} --resume"), "");
    assert_eq!(replay(&worker, "kept"), "kept");
    buy(&setup, &worker, "lost", "again");
    finish(run, &worker)
        .exits(0)
        .says("recorded a recovery")
        .says("$0.01, for 1 call of unknown cost");
    assert_eq!(setup.sandbox.json("verify store --require-complete", 0)["recoveries"], 1);
}

#[test]
fn the_command_gets_each_signal_once_whoever_it_was_sent_to() {
    use std::os::unix::process::CommandExt;
    let setup = setup();
    let mut command =
        command(&setup, &format!("{LINE} -- /bin/sh -c 'trap \"echo >> got\" INT; . ./worker.sh'"));
    command.process_group(0);
    let (run, worker) = (setup.start_command(command), setup.next_worker("command"));
    setup.sandbox.write("got", "");
    run.send_signal(Signal::INT);
    wait_for("the first signal", || (setup.sandbox.read("got").len() == 1).then_some(()));
    run.send_signal_to_group(Signal::INT);
    wait_for("the second signal", || (setup.sandbox.read("got").len() == 2).then_some(()));
    buy(&setup, &worker, "it goes on", "answer");
    buy(&setup, &worker, "and on", "answer");
    run.send_signal(Signal::TERM);
    run.wait_for_exit().exits(143);
    assert_eq!(setup.sandbox.read("got").len(), 2);
}

#[test]
fn refusals_are_reported_once_for_each_cause_and_a_raise_goes_on() {
    let setup = setup();
    setup.sandbox.write(
        "list.json",
        r#"{"unused": {"input_cost_per_token": 1, "output_cost_per_token": 1}}"#,
    );
    let (run, worker) =
        start(&setup, "--allowance 0.0105 --config run.toml --prices list.json", "");
    buy(&setup, &worker, "first", "answer");
    for question in ["second", "a longer third"] {
        worker
            .request_answer(&chat_request(question))
            .read_response()
            .assert_refusal(402, "allowance");
        worker
            .request_answer(&json!({ "model": "other" }))
            .read_response()
            .assert_refusal(400, "no price");
    }
    insta::with_settings!({ filters => vec![(r"127\.0\.0\.1:\d+", "[provider]")] }, {
        assert_snapshot!(finish(run, &worker).exits(125));
    });
    setup.sandbox.run("verify store --require-complete").exits(1).says("with 4 calls refused");
    // A kept reply needs no price.
    let (run, worker) = start(&setup, "--allowance 2 --replay own", "");
    assert_eq!(replay(&worker, "first"), "answer");
    finish(run, &worker).exits(0).says("raising the allowance");
    setup.sandbox.run("verify store --require-complete --full").exits(0).says("raised to $2");
    run_once(&setup, "--allowance 1 -- true").exits(125).says("[allowance-lowered]");
}

#[test]
fn a_request_that_its_client_gave_up_sending_is_no_refusal() {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    let call = worker.send("/answer/v1/responses", "Content-Length: 100", "{");
    call.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    call.read_to_end();
    finish(run, &worker).exits(0);
}

#[test]
fn an_overrun_stops_the_spending_until_the_owner_resumes() {
    let (setup, mut reply) = (setup(), chat_completion("long", "stop"));
    reply["usage"]["completion_tokens"] = 900.into();
    let (run, worker) = start(&setup, LINE, "");
    worker.request_answer(&chat_request("first")).answered_with(&setup, &reply).assert_status(200);
    worker.request_answer(&chat_request("second")).read_response().assert_status(402);
    finish(run, &worker).exits(125).says("ignores_output_limit").says("--resume");
    run_once(&setup, "-- true").exits(125).says("[resume-needed]");
    run_once(&setup, "--resume --replay none -- true").exits(0).says("[no-calls]");
}

#[test]
fn a_changed_reply_is_damage_and_is_never_served() {
    let setup = with_replies(&[("a", "first"), ("b", "second")]);
    let path = "store/replies/000001.zst";
    let original = setup.sandbox.files()[path].clone();
    let mut flipped = original.clone();
    flipped[20] ^= 1;
    for harmed in [&flipped, &original[..original.len() - 1], &[&original[..], b"x"].concat()] {
        setup.sandbox.write(path, harmed);
        setup.sandbox.run("verify store").exits(1).says("[file-changed] replies/000001.zst");
        for options in [LINE, "--offline"] {
            run_once(&setup, &format!("{options} -- true")).exits(125).says("[store-damaged]");
        }
    }
    setup.sandbox.remove(path);
    setup.sandbox.run("verify store").exits(1).says("[file-missing] replies/000001.zst");
    setup.sandbox.write(path, &original);
    let (run, worker) = start(&setup, "--offline", "");
    setup.sandbox.write(path, flipped);
    worker.request_answer(&chat_request("a")).read_response().assert_status(503);
    finish(run, &worker).exits(125).says("[run-failed]");
}

#[test]
fn what_cannot_be_run_exits_125_and_creates_nothing() {
    let setup = setup();
    setup.sandbox.write("slots.toml", "workers = 2");
    setup.sandbox.write("pattern.toml", "replay.ignore = ['(']");
    for (line, said) in [
        ("-- true", "needs an allowance"),
        ("--allowance 0 -- true", "above zero"),
        ("--allowance 1 true", "unexpected argument"),
        ("--allowance 1 -- no-such-program", "not found"),
        ("--allowance 1 --config slots.toml -- true", "`workers` is a key of `collect`"),
        ("--allowance 1 --config pattern.toml -- true", "unclosed group"),
        ("--offline -- true", "not a store"),
    ] {
        run_once(&setup, line).exits(125).says(said);
        assert!(!setup.sandbox.path("store").exists(), "{line}");
    }
    Sandbox::with("native-1")
        .run("run store -- /bin/true")
        .exits(125)
        .says("[not-a-command-store]");
}

#[test]
fn a_deadline_is_fixed_with_the_store_and_ends_its_spending() {
    let setup = setup();
    let prices = setup.sandbox.read("run.toml");
    setup.sandbox.write("run.toml", format!("deadline_seconds = 3\n{prices}"));
    let (run, worker) = start(&setup, LINE, "");
    std::thread::sleep(std::time::Duration::from_secs(3));
    worker.request_answer(&chat_request("late")).read_response().assert_refusal(403, "deadline");
    finish(run, &worker).exits(125).says("[run-expired]");
    run_once(&setup, "-- true").exits(125).says("[run-expired]");
    let endless = with_replies(&[]);
    endless.sandbox.write("later.toml", "deadline_seconds = 999");
    run_once(&endless, "--config later.toml -- true").exits(125).says("[deadline-changed]");
}

#[test]
fn every_report_works_on_a_store_of_runs_and_an_attestation_outlives_a_further_run() {
    let setup = with_replies(&[("a", "first")]);
    let sandbox = &setup.sandbox;
    sandbox.run("attest store --out signed.json").exits(0);
    let before = sandbox.files();
    let (run, worker) = start(&setup, "--offline", "");
    worker.request_answer(&chat_request("new")).read_response().assert_refusal(400, "--offline");
    finish(run, &worker).exits(125).says("[reply-not-kept]");
    assert!(sandbox.files() == before && setup.no_request_is_waiting());
    let (run, worker) = start(&setup, LINE, "");
    assert_eq!(replay(&worker, "a"), "first");
    buy(&setup, &worker, "b", "second");
    finish(run, &worker).exits(0);
    let verified =
        sandbox.json("verify store --attestation signed.json --allow-later --require-complete", 0);
    assert_eq!(column(&verified["runs"], "replayed_calls"), ["0", "1"]);
    sandbox.run("slots store").exits(0).says("2 runs");
    sandbox.run("report store --out page.html").exits(0);
    assert!(
        !sandbox
            .read("page.html")
            .split("</style>")
            .last()
            .unwrap()
            .to_lowercase()
            .contains("slot")
    );
    sandbox.run("export store --out run.sqlite").exits(0);
    let db = rusqlite::Connection::open(sandbox.path("run.sqlite")).unwrap();
    let tokens =
        "SELECT sum(output_tokens) FROM calls JOIN runs USING (ledger) WHERE state = 'complete'";
    assert_eq!(db.query_row(tokens, [], |row| row.get(0)), Ok(40));
}

#[test]
fn a_resent_slot_pays_only_for_the_calls_that_were_never_answered() {
    let setup =
        CollectSetup::new("scenarios = ['a', 'b']; allowance_usd = '1'; keep_replies = true");
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    buy(&setup, &worker, "first", "kept");
    run.send_signal(Signal::KILL);
    worker.wait_until_gone();
    setup.sandbox.run("slots store").says("answer-lost").says("pays only for new requests");
    setup.sandbox.run("recover store --instruction again --resend a/default").exits(0);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    assert_eq!(replay(&worker, "first"), "kept");
    worker.run_and_exit("echo done");
    let other = setup.next_worker("bdefault");
    buy(&setup, &other, "first", "its own");
    assert!(!finish(run, &other).exits(0).stdout.contains("row-without-answer"));
    setup.sandbox.run("verify store --require-complete").exits(0);
    setup.sandbox.run("outputs store").says(r#""replayed_answers": 1"#);
    assert_eq!(setup.reported_and_held(), [2.0 * CALL_COST_USD, 0.0]);
}

#[test]
fn a_stored_store_of_runs_opens_whole_and_its_replies_are_still_found() {
    let setup = setup();
    Sandbox::with("command-1")
        .files()
        .iter()
        .for_each(|(path, bytes)| setup.sandbox.write(path, bytes));
    assert_snapshot!(setup.sandbox.run("verify store --require-complete").exits(0));
    let (run, worker) = start(&setup, "--offline", "");
    for (question, answer) in
        [("first at 7", "reply 1"), ("[BEGIN TASK (0123abcd)]", "reply 3"), ("last", "reply 4")]
    {
        let request = json!({ "model": "smol", "max_tokens": 50, "temperature": 0.5, "messages": [question, null, true] });
        assert_eq!(text(worker.request_answer(&request).read_response()), answer);
    }
    finish(run, &worker).exits(0);
}

#[test]
fn a_stored_store_with_results_and_a_review_passes_its_gates_and_replays() {
    let setup = setup();
    for (path, bytes) in Sandbox::with("command-2").files() {
        setup.sandbox.write(&path, bytes);
    }
    let gates = "--require-complete --max-held 0 --result scores.json \
        --attestation statement.json --signers operator.signers \
        --review review.json --reviewers reviewer.signers";
    let verified = setup.sandbox.run(&format!("verify store {gates}"));
    verified.exits(0).says("3 accepted").says("traffic to data.example");
    let (run, worker) = start(&setup, "--offline", "");
    for (question, answer) in [("first", "reply 1"), ("second", "reply 2")] {
        let messages = json!([{ "role": "user", "content": question }]);
        let request = json!({ "model": "smol", "max_tokens": 50, "messages": messages });
        assert_eq!(text(worker.request_answer(&request).read_response()), answer);
    }
    finish(run, &worker).exits(0);
}

#[test]
fn an_offline_run_gets_the_replies_of_the_run_that_finished_the_work() {
    for (first_exit, options, arguments, expected) in
        [(0, "--replay none", "", "new"), (1, "--replay none", "", "new"), (0, "", "other", "old")]
    {
        let setup = setup();
        let (run, worker) = start(&setup, LINE, "");
        buy(&setup, &worker, "question", "old");
        worker.run_and_exit(&format!("exit {first_exit}"));
        run.wait_for_exit();
        let (run, worker) = start(&setup, &format!("{PLAIN} {options}"), arguments);
        buy(&setup, &worker, "question", "new");
        finish(run, &worker);
        let (run, worker) = start(&setup, "--offline", "");
        assert_eq!(replay(&worker, "question"), expected);
        assert!(!finish(run, &worker).exits(0).stderr.contains("warning"));
    }
}

#[test]
fn a_client_that_timed_out_and_asks_again_gets_the_reply_that_it_left() {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    buy(&setup, &worker, "first", "in time");
    let (call, at_provider) =
        (worker.request_answer(&chat_request("slow")), setup.next_provider_request());
    call.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    // The gateway closes the connection once it has seen that its client has gone.
    call.read_to_end();
    at_provider.reply(200, &chat_completion("late", "stop"));
    wait_for("its settlement", || setup.store_contains(r#""delivered": false"#).then_some(()));
    assert_eq!(replay(&worker, "slow"), "late");
    finish(run, &worker).exits(0);
    setup.sandbox.run("verify store").exits(0);
}

#[test]
fn a_signal_to_attestor_alone_ends_the_commands_children_and_goes_on_record() {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    worker.tell("trap 'exit 0' TERM; ATTESTOR_SLOT=child sh worker.sh & wait");
    let child = setup.next_worker("child");
    run.send_signal(Signal::TERM);
    run.wait_for_exit()
        .exits(0)
        .says("was interrupted, and exited 0")
        .says("run the same line again");
    child.wait_until_gone();
    setup.sandbox.run("verify store").says("was interrupted");
}

#[test]
fn the_guide_shows_the_summary_of_a_resumed_run() {
    let (setup, options) = (setup(), "--allowance 20 --config run.toml --replay unfinished");
    let (run, worker) = start(&setup, options, "");
    ["one", "two"].iter().for_each(|question| buy(&setup, &worker, question, "answer"));
    worker.run_and_exit("exit 1");
    run.wait_for_exit().exits(1);
    let (run, worker) = start(&setup, options, "");
    assert_eq!([replay(&worker, "one"), replay(&worker, "two")], ["answer"; 2]);
    buy(&setup, &worker, "three", "answer");
    let summary = finish(run, &worker).stderr;
    crate::guides::assert_shown("docs/wrapping.md", &summary);
    crate::guides::assert_shown("README.md", &summary);
}

#[test]
fn a_store_of_many_runs_binds_its_ledgers_in_a_chain() {
    let setup = setup();
    (0..12).for_each(|_| drop(run_once(&setup, &format!("{LINE} -- true")).exits(0)));
    let size =
        |run: u32| setup.sandbox.read(&format!("store/budget/{run:06}.admission.json")).len();
    assert_eq!(size(2), size(12));
    setup.sandbox.run("verify store").exits(0);
    let path = "store/budget/000005.admission.json";
    setup.sandbox.edit(path, "000004.jsonl", "000003.jsonl");
    setup.sandbox.run("verify store").exits(1).says("budget/000006.admission.json");
}

#[test]
fn zeros_in_the_last_batch_are_a_crash_and_earlier_ones_are_damage() {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    ["a", "b", "c"].iter().for_each(|question| buy(&setup, &worker, question, "answer"));
    run.send_signal(Signal::KILL);
    worker.wait_until_gone();
    let path = "store/budget/000001.jsonl";
    let original = setup.sandbox.read(path).into_bytes();
    let last = original[..original.len() - 1].iter().rposition(|byte| *byte == b'\n').unwrap() + 1;
    for (zeros, exit) in
        [(last..(last + 1).next_multiple_of(512), 3), (512..1024, 1), (last + 9..last + 10, 1)]
    {
        let mut harmed = original.clone();
        harmed[zeros].fill(0);
        setup.sandbox.write(path, harmed);
        setup.sandbox.run("verify store").exits(exit);
    }
}

#[test]
fn zeros_before_reservations_that_were_sent_are_damage() {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    let _in_flight = ["a", "b", "c", "d"]
        .map(|it| (worker.request_answer(&chat_request(it)), setup.next_provider_request()));
    run.send_signal(Signal::KILL);
    worker.wait_until_gone();
    let mut ledger = setup.sandbox.read("store/budget/000001.jsonl").into_bytes();
    ledger[..512].fill(0);
    setup.sandbox.write("store/budget/000001.jsonl", ledger);
    setup.sandbox.run("verify store").exits(1);
}

#[test]
fn holds_are_settled_by_their_status() {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    for status in [500, 504, 500] {
        let call = worker.request_answer(&chat_request("question"));
        setup.next_provider_request().reply(status, &json!({}));
        call.read_response().assert_status(status);
    }
    finish(run, &worker).exits(0).says("attestor settle store --status 500 --cost 0");
    let settle = |more: &str| setup.sandbox.run(&format!("settle store --instruction free {more}"));
    settle("--status 500 --cost 0").exits(0).says("2 calls that ended in HTTP 500");
    assert_eq!(setup.reported_and_held(), [0.0, RESERVATION_USD]);
    let before = setup.sandbox.files();
    settle("--status 500 --cost 0").exits(0);
    settle("--status 500 --cost 1").exits(1).says("--replace");
    settle("--status 502 --cost 0").exits(1).says("no held call");
    assert!(setup.sandbox.files() == before);
    settle("--status 500 --cost 0.002 --replace").exits(0);
    assert_eq!(setup.sandbox.json("verify store", 0)["settled_usd"], "0.004");
}
