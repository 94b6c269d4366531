//! Files that Inspect AI itself wrote. What is expected here comes from the task that made them,
//! `testdata/inspect/quiz.py`, and from the bill that its mock model kept.

use std::fs;

use serde_json::{Value, json};

use crate::common::{Sandbox, Transcript, assert_finding, column};

/// What the task charges for each answer.
const CALL_COST_USD: f64 = 0.25;

pub fn killed_run() -> Sandbox {
    let sandbox = Sandbox::with("inspect/killed");
    let compressed = sandbox.find("*.db-wal.zst");
    let wal = zstd::decode_all(fs::File::open(sandbox.path(&compressed)).unwrap()).unwrap();
    sandbox.write(compressed.trim_end_matches(".zst"), wal);
    sandbox.remove(&compressed);
    sandbox
}

/// Runs a command on the log, and leaves it to find the buffer and the trace.
#[track_caller]
fn report(sandbox: &Sandbox, command: &str, exit: i32) -> Value {
    let line = format!("{command} {} --json", sandbox.find("logs/*.eval"));
    let output = sandbox.command(&line).env("XDG_DATA_HOME", "data").output().unwrap();
    serde_json::from_str(&Transcript::of(&line, output).exits(exit).stdout).unwrap()
}

/// Asserts that `reconcile` counts the calls on the mock model's bill, and no others.
#[track_caller]
fn assert_matches_bill(sandbox: &Sandbox, answered: usize, unanswered: usize) {
    let bill = sandbox.read("bill.txt");
    let billed = |word| bill.lines().filter(|line| line.starts_with(word)).count();
    assert_eq!([billed("answered"), billed("sent")], [answered, answered + unanswered]);

    let money = report(sandbox, "reconcile --max-call-usd 1", 0);
    assert_eq!([&money["calls_answered"], &money["calls_unknown"]], [answered, unanswered]);
    let usd = |key: &str| money[key].as_str().unwrap().parse::<f64>().unwrap();
    assert_eq!(usd("reported_usd"), answered as f64 * CALL_COST_USD);
    assert_eq!(usd("held_usd"), unanswered as f64);
}

/// Each unfinished sample and its disposition, sorted.
fn dispositions(slots: &Value) -> Vec<String> {
    let line = |slot: &Value| {
        format!("{} {}", slot["key"][0].as_str().unwrap(), slot["disposition"].as_str().unwrap())
    };
    let mut lines: Vec<_> = slots["unfinished"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn a_finished_run_is_sound_and_costs_what_its_model_billed() {
    let sandbox = Sandbox::with("inspect/finished");
    assert_matches_bill(&sandbox, 6, 0);
    let verified = report(&sandbox, "verify --require-complete", 0);
    assert_eq!((&verified["verdict"], &verified["findings"]), (&json!("sound"), &json!([])));
    let slots = report(&sandbox, "slots", 0);
    assert_eq!([&slots["slots"], &slots["rows_complete"]], [4, 4]);

    // A finished log has every call, so the totals do not depend on the trace.
    sandbox.remove("data/*/trace-*");
    assert_matches_bill(&sandbox, 6, 0);
}

#[test]
fn a_killed_run_has_every_billed_call_and_only_samples_that_sent_nothing_are_safe() {
    let sandbox = killed_run();
    let before = sandbox.files();
    assert_matches_bill(&sandbox, 5, 1);
    let slots = report(&sandbox, "slots", 0);
    assert_eq!([&slots["slots"], &slots["rows_complete"]], [7, 2]);
    assert_eq!(
        dispositions(&slots),
        ["answered answer-lost", "idle unsent", "in-flight sent-unknown", "raises failed"]
    );
    assert_eq!(slots["safe_sample_ids"], json!(["idle", "queued"]));
    assert_finding(&report(&sandbox, "verify", 3), "buffer-only-copy");
    assert!(before == sandbox.files(), "reading changed or created a file");
}

#[test]
fn without_its_trace_no_sample_of_a_killed_run_is_safe() {
    let sandbox = killed_run();
    sandbox.remove("data/*/trace-*");
    let slots = report(&sandbox, "slots", 0);
    assert_eq!(
        dispositions(&slots),
        [
            "answered answer-lost",
            "idle no-record",
            "in-flight sent-unknown",
            "queued no-record",
            "raises failed"
        ]
    );
    assert_eq!(slots["safe_sample_ids"], json!([]));
}

#[test]
fn without_its_buffer_the_trace_still_shows_every_call_of_a_killed_run() {
    let sandbox = killed_run();
    fs::remove_dir_all(sandbox.path("data/inspect_ai/samplebuffer")).unwrap();
    let money = report(&sandbox, "reconcile", 0);
    // The log has the three calls of `twice` and `raises`.
    assert_eq!(money["calls_answered"], 3);
    let mut unknown = column(&money["uncertain_calls"], "key");
    unknown.sort();
    assert_eq!(unknown, ["answered", "in-flight", "slow"].map(|id| json!([id, "1"]).to_string()));
    assert_eq!(report(&sandbox, "slots", 0)["safe_sample_ids"], json!(["idle", "queued"]));
}

#[test]
fn an_older_releases_retry_finishes_the_samples_that_its_buffer_left_running() {
    let sandbox = Sandbox::with("inspect/release-0.3.150");
    let run = |line: &str| {
        let output = sandbox.command(line).env("XDG_DATA_HOME", "data").output().unwrap();
        serde_json::from_str::<Value>(&Transcript::of(line, output).exits(0).stdout).unwrap()
    };
    let (money, bill) = (run("reconcile logs --json"), sandbox.read("bill.txt"));
    let billed = |word| bill.lines().filter(|line| line.starts_with(word)).count();
    let unanswered = billed("sent") - billed("answered");
    assert_eq!(
        [&money["calls_answered"], &money["calls_unknown"]],
        [billed("answered"), unanswered]
    );
    // This release's trace cannot be used, so nothing shows that there were no other calls.
    assert_eq!(money["calls_may_be_missing"], true);
    let slots = run("slots logs --json");
    assert_eq!([&slots["slots"], &slots["rows_complete"]], [3, 3]);
}
