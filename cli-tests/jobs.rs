//! A store holds several jobs. Each is judged by its own runs, and none gets another's replies by accident.

use insta::assert_snapshot;
use serde_json::json;

use crate::common::{Sandbox, column};
use crate::replaying::{ask, start_as};
use crate::scripted::*;
use crate::wrapped::*;

fn states(setup: &CollectSetup) -> Vec<String> {
    column(&setup.sandbox.json("reconcile store", 0)["jobs"], "state")
}

#[test]
fn each_job_of_a_sweep_has_its_own_replies_and_its_own_verdict() {
    let setup = setup();
    ask(&setup, "--job small", "./promptfoo eval small", "+first", 0);
    let said = ask(&setup, "--job large", "./promptfoo eval large", "+second", 9);
    said.says("[buying-again]").says("[bought-again]").says("--replay all");
    assert_eq!(states(&setup), ["finished", "unfinished"]);
    setup.sandbox.run("verify store --require-complete --job small").exits(0);
    setup.sandbox.run("verify store --require-complete").exits(1).says("large");

    ask(&setup, "", "./promptfoo eval large", "second", 0);
    setup.sandbox.run("verify store --require-complete").exits(0);
    ask(&setup, "--offline", "./promptfoo eval small", "first", 0);
    ask(&setup, "--offline --job large", "./promptfoo eval small", "second", 0);
}

#[test]
fn a_line_that_has_slipped_is_stopped_before_it_pays_again() {
    let setup = setup();
    ask(&setup, "--job mine", "./promptfoo eval a", "+first", 9);
    let (run, worker) = start_as(&setup, "", "./promptfoo eval ./a");
    let _call = worker.request_answer(&chat_request("question"));
    assert_snapshot!(run.wait_for_exit().exits(125));
    assert!(setup.no_request_is_waiting());
    ask(&setup, "--job mine", "./promptfoo eval ./a", "first", 0);
}

#[test]
fn offline_a_changed_file_is_named_and_stops_the_check_of_a_result() {
    let (setup, line) = (setup(), "./mine task.py");
    setup.sandbox.write("task.py", "one");
    let (run, worker) = start_as(&setup, "--result score.txt", line);
    buy(&setup, &worker, "question", "first");
    worker.run_and_exit("echo 1 > score.txt");
    run.wait_for_exit().exits(0);
    setup.sandbox.write("task.py", "two");
    let checking = run_once(&setup, &format!("--offline --result score.txt -- {line}"));
    checking.exits(125).says("[inputs-differ] task.py is not as in run 1");
    ask(&setup, "--offline", line, "first", 0).says("[inputs-changed]");
}

#[test]
fn offline_does_not_guess_which_of_two_runs_gave_a_sample() {
    let (setup, line) = (setup(), "./promptfoo eval --resume");
    ask(&setup, "--job mine", "./promptfoo eval", "+first", 9);
    ask(&setup, "--job mine", line, "+second", 9);
    let (run, worker) = start_as(&setup, "--job mine", line);
    buy(&setup, &worker, "another", "third");
    finish(run, &worker).exits(0);
    let (run, worker) = start_as(&setup, "--offline --job mine", "./promptfoo eval");
    worker.request_answer(&chat_request("question")).read_response();
    finish(run, &worker).exits(125).says("[replies-in-surplus]");
}

#[test]
fn passing_a_known_provider_draws_a_warning() {
    let said = run_once(&setup(), &format!("{PLAIN} --pass api.groq.com -- true"));
    said.exits(0).says("[provider-cleared] api.groq.com");
}

#[test]
fn a_line_that_retries_failures_does_not_finish_a_job_that_stopped_early() {
    for (first_exit, state) in [(9, "unfinished"), (100, "finished")] {
        let setup = setup();
        ask(&setup, "--job a", "./promptfoo eval", "+first", first_exit);
        ask(&setup, "--job a", "./promptfoo eval --retry-errors", "+second", 0);
        assert_eq!(states(&setup), [state]);
    }
}

#[test]
fn a_retry_finishes_a_job_only_if_every_task_has_succeeded() {
    let (one, two) = ("@task\ndef a(): ...\n", "@task\ndef a(): ...\n@task()\ndef b(): ...\n");
    for (source, first_logs, state) in [
        (one, &[("a", "error")][..], "finished"),
        (two, &[("a", "error")], "unfinished"),
        (two, &[("a", "error"), ("b", "error")], "unfinished"),
        (two, &[("a", "error"), ("b", "success")], "finished"),
    ] {
        let setup = setup();
        setup.sandbox.write("tasks.py", source);
        for (line, logs) in [("eval tasks.py", first_logs), ("eval-retry", &[("a", "success")])] {
            let (run, worker) = start_as(&setup, "--job a", &format!("./inspect {line}"));
            buy(&setup, &worker, line, "answer");
            std::fs::remove_dir_all(setup.sandbox.path("logs")).ok();
            for (task, status) in logs {
                let eval = json!({
                    "task": task, "task_id": task, "model": "openai/m",
                    "created": "2026-01-01T00:00:00Z", "dataset": {}, "config": {},
                });
                let log = format!(r#"{{"version": 2, "status": "{status}", "eval": {eval}}}"#);
                setup
                    .sandbox
                    .write(&format!("logs/2026-01-01T00-00-00+00-00_{task}_{task}.json"), log);
            }
            finish(run, &worker).exits(0);
        }
        assert_eq!(states(&setup), [state], "{first_logs:?}");
    }
}

#[test]
fn new_samples_do_not_come_from_a_harnesss_own_cache() {
    assert_eq!(ask(&setup(), "--replay none", "./mine", "+first", 0).stdout.trim(), "empty false");
}

#[test]
fn a_stored_store_of_jobs_passes_its_gates_and_replays() {
    let setup = setup();
    for (path, bytes) in Sandbox::with("command-3").files() {
        setup.sandbox.write(&path, bytes);
    }
    assert_snapshot!(
        setup.sandbox.run("verify store --require-complete --max-exposure 0.02").exits(0)
    );
    let (run, worker) = start(&setup, "--offline --job quiz", "");
    for (question, answer) in [("first", "reply 1"), ("second", "reply 3")] {
        let messages = json!([{ "role": "user", "content": question }]);
        let request = json!({ "model": "smol", "max_tokens": 50, "messages": messages });
        assert_eq!(text(worker.request_answer(&request).read_response()), answer);
    }
    finish(run, &worker).exits(0);
}
