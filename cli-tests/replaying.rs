//! Which kept replies `run` serves when it is not told, and when a run counts as finished.

use std::os::unix::fs::PermissionsExt;

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::common::Transcript;
use crate::scripted::*;
use crate::wrapped::*;

/// Starts the scripted worker as this line, whose program may have a harness's name.
pub fn start_as<'a>(
    setup: &'a CollectSetup,
    options: &str,
    line: &str,
) -> (RunningCollector, ScriptedWorker<'a>) {
    let program = line.split(' ').next().unwrap();
    if !setup.sandbox.path(program).exists() {
        setup.sandbox.write(program, "#!/bin/sh\n. ./worker.sh\n");
        std::fs::set_permissions(setup.sandbox.path(program), PermissionsExt::from_mode(0o755))
            .unwrap();
    }
    let run = setup.start_command(command(setup, &format!("{PLAIN} {options} -- {line}")));
    (run, setup.next_worker("command"))
}

/// One run that asks one question and exits so. It must get `answer`, which is bought if it starts with `+`.
#[track_caller]
pub fn ask(setup: &CollectSetup, options: &str, line: &str, answer: &str, exit: i32) -> Transcript {
    let (run, worker) = start_as(setup, options, line);
    match answer.strip_prefix('+') {
        Some(answer) => buy(setup, &worker, "question", answer),
        None => assert_eq!(replay(&worker, "question"), answer),
    }
    worker.run_and_exit(&format!(
        "echo \"${{INSPECT_CACHE_DIR:+empty}} $PROMPTFOO_CACHE_ENABLED\"; exit {exit}"
    ));
    run.wait_for_exit().exits(exit)
}

fn is_complete(setup: &CollectSetup) -> bool {
    setup.sandbox.run("verify store --require-complete").code == Some(0)
}

#[test]
fn an_unknown_command_is_asked_once_how_it_restarts_and_always_before_a_repeat() {
    let (setup, line) = (setup(), "./mine --limit 5");
    let refused = || run_once(&setup, &format!("{PLAIN} -- {line}")).exits(125);
    ask(&setup, "", line, "+first", 9);
    let restart = refused();
    assert!(!setup.sandbox.path("store/budget/000002.jsonl").exists());
    ask(&setup, "--replay unfinished", line, "first", 9).says("It failed on kept replies alone");
    ask(&setup, "", line, "first", 0);
    assert_snapshot!(format!("{restart}\n\n{}", refused()));
    ask(&setup, "--replay own", line, "first", 0);
    refused();
    ask(&setup, "--replay none", line, "+second", 0);
    refused();
    ask(&setup, "--replay none", line, "+third", 0);
    ask(&setup, "--replay own", line, "third", 0);
    ask(&setup, "--offline", line, "third", 0);
}

#[test]
fn a_line_that_may_hold_a_credential_is_not_repeated() {
    let setup = setup();
    ask(&setup, "--job a", "./mine", "+first", 9);
    for words in ["--api-key hunter2", "sk-hunter2", "'a hunter2 prompt'", "hunter2hunter2hunter2"]
    {
        let said =
            run_once(&setup, &format!("{PLAIN} --job a -- ./mine {words}")).says("-- COMMAND...");
        assert!(!said.stderr.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_known_harness_gets_its_old_replies_only_if_it_starts_afresh() {
    let setup = setup();
    assert_eq!(ask(&setup, "", "./inspect eval a", "+first", 9).stdout.trim(), "");
    let said = ask(&setup, "", "./inspect eval a --max-connections 2", "first", 9);
    assert_eq!(said.stdout.trim(), "empty false");
    assert_eq!(ask(&setup, "--job set", "./inspect eval-set a", "+second", 9).stdout.trim(), "");
    ask(&setup, "", "./inspect eval-set a", "+third", 0);
    ask(&setup, "", "./inspect eval-set a", "+fourth", 0);
    // Only the runs since the last one that finished count.
    ask(&setup, "--job last", "./promptfoo eval", "+fifth", 9);
    ask(&setup, "", "./promptfoo eval", "fifth", 100);
    setup.sandbox.run("verify store --require-complete --job last").exits(0);
}

#[test]
fn a_line_whose_named_files_have_changed_is_new_work_unless_it_wrote_them_itself() {
    let (setup, line) = (setup(), "./mine task.py@one --out=score.txt");
    setup.sandbox.write("task.py", "one");
    setup.sandbox.write("score.txt", "old");
    let (run, worker) = start_as(&setup, "", line);
    buy(&setup, &worker, "question", "first");
    worker.run_and_exit("echo new > score.txt");
    run.wait_for_exit().exits(0);
    run_once(&setup, &format!("{PLAIN} -- {line}")).exits(125).says("[replay-undecided]");
    setup.sandbox.write("task.py", "two");
    ask(&setup, "", line, "+second", 0);
}

#[test]
fn a_stream_that_was_begun_is_delivered() {
    let (setup, mut request) = (setup(), chat_request("question"));
    request["stream"] = true.into();
    let (run, worker) = start(&setup, PLAIN, "");
    for (count, text) in (1..).zip(["one", "two"]) {
        let (mut call, mut at_provider) =
            (worker.request_answer(&request), setup.next_provider_request());
        at_provider.begin_stream();
        at_provider.send_event(json!({ "choices": [{ "delta": { "content": text } }] }));
        call.read_until(text);
        call.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        call.read_to_end();
        at_provider.send_event(chat_completion("", "stop"));
        drop(at_provider);
        let settled =
            || setup.sandbox.read("store/budget/000001.jsonl").matches("completed").count();
        wait_for("its settlement", || (settled() == count).then_some(()));
    }
    finish(run, &worker).exits(0);
}

#[test]
fn a_run_is_finished_only_if_each_requests_last_try_was_answered() {
    let failed = chat_completion("", "error");
    let (good, nothing) = (chat_completion("answer", "stop"), json!({}));
    let cases: [(&[(u16, &Value)], bool); 6] = [
        (&[(500, &nothing), (200, &good)], true),
        (&[(400, &nothing)], true),
        (&[(200, &good), (401, &nothing)], false),
        (&[(200, &failed)], false),
        (&[(200, &json!({ "error": { "code": 502 } }))], false),
        (&[(200, &failed), (200, &good)], true),
    ];
    for (tries, is_finished) in cases {
        let setup = setup();
        let (run, worker) = start(&setup, PLAIN, "");
        buy(&setup, &worker, "another", "answer");
        for (status, reply) in tries {
            let call = worker.request_answer(&chat_request("question"));
            setup.next_provider_request().reply(*status, reply);
            assert_eq!(call.read_response().assert_status(*status).body, reply.to_string());
        }
        let said = finish(run, &worker).exits(0);
        // A run that makes no call changes nothing.
        run_once(&setup, "--replay none -- true").exits(0);
        assert_eq!(
            [is_complete(&setup), !said.stderr.contains("got no answer")],
            [is_finished; 2],
            "{tries:?}"
        );
    }
}

#[test]
fn a_rejection_is_served_only_offline_and_never_with_the_credential() {
    let setup = setup();
    let rejections = [("long", "too long"), ("odd", "SECRET-OF-MINE is not allowed")];
    for _ in 0..2 {
        let (run, worker) = start(&setup, LINE, "");
        for (question, message) in rejections {
            let call = worker.request_answer(&chat_request(question));
            setup.next_provider_request().reply(422, &json!({ "error": message }));
            call.read_response().assert_status(422);
        }
        finish(run, &worker).exits(0);
    }
    let (run, worker) = start(&setup, "--offline", "");
    let again = |question| worker.request_answer(&chat_request(question)).read_response();
    assert!(again("long").assert_status(422).body.contains("too long"));
    again("odd").assert_refusal(400, "no kept reply");
    finish(run, &worker).exits(125);
}

#[test]
fn an_inspect_log_that_did_not_succeed_leaves_the_run_unfinished() {
    for (status, model, is_finished) in
        [("success", "m", true), ("error", "m", false), ("error", "other", true)]
    {
        let setup = setup();
        let (run, worker) = start_as(&setup, "", "./inspect eval a --log-dir out");
        buy(&setup, &worker, "question", "answer");
        for (task, status, model) in [("first", "success", "m"), ("second", status, model)] {
            let eval = json!({
                "task": task, "task_id": task, "model": format!("openai/{model}"),
                "created": "2026-01-01T00:00:00Z", "dataset": {}, "config": {},
            });
            let log = format!(r#"{{"version": 2, "status": "{status}", "eval": {eval}}}"#);
            setup.sandbox.write(&format!("out/2026-01-01T00-00-00+00-00_{task}_{task}.json"), log);
        }
        let said = finish(run, &worker).exits(0);
        assert_eq!(
            [is_complete(&setup), !said.stderr.contains("Inspect's log")],
            [is_finished; 2],
            "{said}"
        );
    }
}

#[test]
fn the_member_that_keeps_changing_is_named() {
    let setup = setup();
    let said = ["a1", "b2"].map(|id| {
        let (run, worker) = start(&setup, LINE, "");
        let mut request = chat_request("question");
        request["messages"][0]["id"] = id.into();
        worker.request_answer(&request).answered_with(&setup, &chat_completion("answer", "stop"));
        finish(run, &worker).exits(0)
    });
    let [_, second] = said;
    second.says("requests differ in `messages[].id`;").says("replay.ignore");
}
