//! Inspect AI runs, from files in the shapes that Inspect leaves.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::PathBuf;

use insta::assert_snapshot;
use rusqlite::config::DbConfig;
use serde_json::{Value, json};

use crate::common::{Sandbox, Transcript, assert_finding, column};

const LOG: &str = "2026-03-01T10-00-00-00-00_quiz_T4sk.eval";
const RETRY: &str = "2026-03-01T10-00-30-00-00_quiz_T4sk.eval";
/// No process can have this id.
const BUFFER: &str = "2026-03-01T10-00-00-00-00_quiz_T4sk.eval.9999999.db";
const TRACE: &str = "trace-9999999.log";
/// Stands for every prompt, answer and error message.
const CONTENT: &str = "confidential";

fn time(second: u32) -> String {
    format!("2026-03-01T10:00:{second:02}+00:00")
}

fn start(second: u32) -> Value {
    let ids = ["done", "broke", "buffered", "hung", "idle", "paid", "requeued", "not yet"];
    json!({"eval": {"task": "quiz", "task_id": "T4sk", "task_file": "quiz.py",
        "model": "acme/small", "created": time(second), "dataset": {"sample_ids": ids},
        "config": {}}})
}

fn pending(second: u32) -> Value {
    json!({"event": "model", "uuid": format!("call{second}"), "timestamp": time(second),
        "model": "acme/small", "input": CONTENT, "pending": true, "output": {}})
}

fn answered(second: u32) -> Value {
    let usage = json!({"input_tokens": 90, "output_tokens": 10, "total_cost": 0.1});
    with(pending(second), json!({"pending": null, "output": {"text": CONTENT, "usage": usage}}))
}

fn with(mut record: Value, more: Value) -> Value {
    record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    record
}

fn running(id: &str, second: u32) -> Value {
    json!({"id": id, "epoch": 1, "input": CONTENT, "started_at": time(second)})
}

fn ended(id: &str, second: u32, events: &[Value]) -> Value {
    with(running(id, second), json!({"completed_at": time(second + 2), "events": events}))
}

fn member(sample: Value) -> (String, Value) {
    (format!("samples/{}_epoch_1.json", sample["id"].as_str().unwrap()), sample)
}

fn zip(members: &[(String, Value)]) -> Vec<u8> {
    let (mut file, mut directory) = (Vec::new(), Vec::new());
    let long = |number: usize| (number as u32).to_le_bytes();
    for (name, record) in members {
        let text = record.to_string().into_bytes();
        let packed = zstd::encode_all(&text[..], 3).unwrap();
        let fields = [
            &[63, 0, 0, 0, 93, 0, 0, 0, 33, 0][..],
            &crc32fast::hash(&text).to_le_bytes(),
            &long(packed.len()),
            &long(text.len()),
            &long(name.len()),
        ]
        .concat();
        let (name, offset) = (name.as_bytes(), long(file.len()));
        directory.extend([&b"PK\x01\x02\x3f\0"[..], &fields, &[0; 10], &offset, name].concat());
        file.extend([&b"PK\x03\x04"[..], &fields, name, &packed].concat());
    }
    let (entries, size, offset) = (members.len() as u8, long(directory.len()), long(file.len()));
    let end = [&b"PK\x05\x06\0\0\0\0"[..], &[entries, 0, entries, 0], &size, &offset, &[0, 0]];
    [file, directory, end.concat()].concat()
}

fn crashed_members() -> Vec<(String, Value)> {
    let broke = with(ended("broke", 2, &[answered(3)]), json!({"error": {"message": CONTENT}}));
    let done = ended("done", 1, &[answered(2)]);
    vec![("_journal/start.json".into(), start(0)), member(done), member(broke)]
}

/// Leaves every row in the write-ahead log, as a kill does.
fn write_buffer(path: PathBuf) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let db = rusqlite::Connection::open(path).unwrap();
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    db.execute_batch(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE samples (id TEXT, epoch, data);
         CREATE TABLE events (id INTEGER PRIMARY KEY, event_id, sample_id, sample_epoch, data);",
    )
    .unwrap();
    for (sample, events) in [
        (ended("buffered", 3, &[]), vec![pending(4), answered(4)]),
        (running("hung", 4), vec![pending(5)]),
        (running("idle", 5), vec![json!({"event": "info", "uuid": "note", "data": CONTENT})]),
        (running("paid", 5), vec![pending(6), answered(6)]),
    ] {
        let id = sample["id"].as_str();
        db.execute("INSERT INTO samples VALUES (?, 1, ?)", (id, sample.to_string())).unwrap();
        for event in events {
            let row = (event["uuid"].as_str(), id, event.to_string());
            db.execute("INSERT INTO events VALUES (NULL, ?, ?, 1, ?)", row).unwrap();
        }
    }
}

/// Every call returns, except that of `hung`.
fn trace(log: &str, second: u32, calls: &[(&str, u32)]) -> String {
    let line = |action: &str, detail: &str, second| {
        json!({"timestamp": time(second), "action": action, "event": "enter", "detail": detail,
            "trace_id": format!("{action}{second}")})
    };
    let mut lines = vec![
        line("Run Task", "task: quiz (acme/small)", second),
        line("Log Write", &format!("/logs/{log}"), second),
    ];
    for &(id, second) in calls {
        let slot = json!({"task": "quiz", "sample_id": id, "epoch": 1});
        let enter = with(line("Model", "generate (acme/small)", second), slot);
        lines.push(enter.clone());
        lines.extend((id != "hung").then(|| with(enter, json!({"event": "exit"}))));
    }
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn crashed() -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.write(LOG, zip(&crashed_members()));
    write_buffer(sandbox.path(&buffer_path()));
    let calls =
        [("done", 2), ("broke", 3), ("buffered", 4), ("hung", 5), ("paid", 6), ("requeued", 7)];
    sandbox.write(&trace_path(), trace(LOG, 0, &calls));
    sandbox.write("data/inspect_ai/traces/trace-1.log", trace("other.eval", 0, &[("idle", 6)]));
    sandbox
}

fn buffer_path() -> String {
    format!("data/inspect_ai/samplebuffer/5e/{BUFFER}")
}

fn trace_path() -> String {
    format!("data/inspect_ai/traces/{TRACE}")
}

/// Runs where Inspect's data folder can be found.
fn run(sandbox: &Sandbox, line: &str) -> Transcript {
    let output = sandbox.command(line).env("XDG_DATA_HOME", "data").output().unwrap();
    let transcript = Transcript::of(line, output);
    assert!(!transcript.to_string().contains(CONTENT), "{transcript}");
    transcript
}

/// Runs `line --json` where Inspect's data folder can be found. It must exit with `code`.
#[track_caller]
fn json_report(sandbox: &Sandbox, line: &str, code: i32) -> Value {
    serde_json::from_str(&run(sandbox, &format!("{line} --json")).exits(code).stdout).unwrap()
}

/// The money, the dispositions and the warnings, in brief.
fn summary(sandbox: &Sandbox, arguments: &str) -> String {
    let [money, slots] = ["reconcile", "slots"].map(|command| {
        let output = run(sandbox, &format!("{command} {arguments} --json")).stdout;
        serde_json::from_str::<Value>(&output).unwrap()
    });
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let unfinished = slots["unfinished"].as_array().unwrap().iter();
    let unfinished = unfinished.map(|it| text(&it["key"][0]) + "=" + &text(&it["disposition"]));
    let codes = money["findings"].as_array().unwrap().iter().map(|finding| text(&finding["code"]));
    format!(
        "{}: ${} for {} calls, {} unknown; safe: {}\n{}\n{}",
        text(&money["verdict"]),
        text(&money["reported_usd"]),
        money["calls_answered"],
        money["calls_unknown"],
        slots["safe_sample_ids"],
        unfinished.collect::<Vec<_>>().join(", "),
        codes.filter(|code| code != "slot-unfinished").collect::<Vec<_>>().join(", "),
    )
}

fn contents(sandbox: &Sandbox) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let entries = walkdir::WalkDir::new(sandbox.path("")).into_iter().map(Result::unwrap);
    entries.map(|entry| (entry.path().to_owned(), fs::read(entry.path()).ok())).collect()
}

#[test]
fn a_crash_is_reported_and_nothing_changes() {
    let sandbox = crashed();
    let before = contents(&sandbox);
    for (name, line) in [
        ("reconcile", format!("reconcile {LOG} --max-call-usd 0.25")),
        ("slots", format!("slots {LOG} --all")),
        ("explain", format!("explain {LOG} paid/1")),
        ("verify", format!("verify {LOG}")),
    ] {
        assert_snapshot!(name, run(&sandbox, &line));
    }
    assert!(before == contents(&sandbox), "reading changed or created a file");
    let money = sandbox.json(&format!("reconcile {LOG}"), 0);
    assert_eq!((&money["held_usd"], &money["exposure_usd"]), (&Value::Null, &Value::Null));
}

#[test]
fn the_printed_copy_gives_the_same_reports() {
    let sandbox = crashed();
    let report = |line: &str| serde_json::from_str::<Value>(&run(&sandbox, line).stdout).unwrap();
    let before = report(&format!("reconcile {LOG} --json"));
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", before["next"][0]["command"].as_str().unwrap()]);
    assert!(shell.current_dir(sandbox.path("")).status().unwrap().success());
    fs::remove_dir_all(sandbox.path("data")).unwrap();
    let folder = "evidence-2026-03-01T10-00-00-00-00_T4sk";
    let copies = format!("--buffer {folder}/{BUFFER} --trace {folder}/{TRACE}");
    let after = report(&format!("reconcile {LOG} {copies} --json"));
    assert_eq!((&after["ledgers"], &after["findings"]), (&before["ledgers"], &before["findings"]));
}

#[test]
fn each_missing_or_damaged_witness_is_named() {
    fn cut(sandbox: &Sandbox, path: &str, bytes: usize) {
        let file = fs::read(sandbox.path(path)).unwrap();
        sandbox.write(path, &file[..file.len() - bytes]);
    }
    type Harm = fn(&Sandbox);
    let harms: [(&str, Harm); 8] = [
        ("no trace", |it| fs::remove_file(it.path(&trace_path())).unwrap()),
        ("torn trace", |it| cut(it, &trace_path(), 9)),
        ("no buffer", |it| fs::remove_file(it.path(&buffer_path())).unwrap()),
        ("no WAL", |it| fs::remove_file(it.path(&(buffer_path() + "-wal"))).unwrap()),
        ("only the log", |it| fs::remove_dir_all(it.path("data")).unwrap()),
        ("log cut in its directory", |it| cut(it, LOG, 30)),
        ("log cut in a sample", |it| cut(it, LOG, 300)),
        ("malformed sample", |it| {
            let mut members = crashed_members();
            members[1].1["epoch"] = CONTENT.into();
            it.write(LOG, zip(&members));
        }),
    ];
    let summaries = harms.map(|(name, harm)| {
        let sandbox = crashed();
        harm(&sandbox);
        format!("# {name}\n{}\n", summary(&sandbox, LOG))
    });
    assert_snapshot!(summaries.join("\n"));
}

#[test]
fn a_damaged_buffer_leaves_no_sample_safe() {
    let sandbox = crashed();
    sandbox.remove("*.db-wal");
    sandbox.write(&buffer_path(), CONTENT.repeat(100));
    let slots = json_report(&sandbox, &format!("slots {LOG}"), 1);
    assert_finding(&slots, "buffer-damaged");
    assert_eq!(slots["safe_sample_ids"], json!([]));
}

#[test]
fn a_renamed_buffer_is_read_with_a_warning() {
    let sandbox = crashed();
    write_buffer(sandbox.path("copy.db"));
    let money = json_report(&sandbox, &format!("reconcile {LOG} --buffer copy.db"), 0);
    assert_finding(&money, "buffer-unlinked");
    // The log has two answered calls, and the buffer has the other two.
    assert_eq!(money["calls_answered"], 4);
}

#[test]
fn the_trace_of_another_task_proves_nothing() {
    let line = format!("slots {LOG} --trace data/inspect_ai/traces/trace-1.log");
    let slots = json_report(&crashed(), &line, 0);
    assert_finding(&slots, "trace-foreign");
    assert_eq!(slots["safe_sample_ids"], json!([]));
}

/// A line of a trace, for a call that was made outside any sample.
fn call_without_a_sample(second: u32) -> String {
    let line = json!({"timestamp": time(second), "action": "Model", "event": "enter",
        "detail": "generate (acme/small)", "trace_id": "no sample"});
    format!("{line}\n")
}

#[test]
fn a_traced_call_that_names_no_sample_leaves_no_sample_safe() {
    let sandbox = crashed();
    sandbox.append(&trace_path(), &call_without_a_sample(8));
    let slots = json_report(&sandbox, &format!("slots {LOG}"), 0);
    assert_finding(&slots, "trace-shared");
    assert_eq!(slots["safe_sample_ids"], json!([]));
}

#[test]
fn a_call_before_the_eval_is_named_and_is_in_no_total() {
    let sandbox = crashed();
    sandbox.write(&trace_path(), call_without_a_sample(0) + &sandbox.read(&trace_path()));
    let money = json_report(&sandbox, &format!("reconcile {LOG}"), 0);
    assert_finding(&money, "trace-outside");
    assert_eq!([&money["calls_answered"], &money["calls_unknown"]], [4, 2]);
}

#[test]
fn a_model_without_a_price_has_its_calls_counted_and_no_cost() {
    let (sandbox, mut call) = (Sandbox::empty(), answered(2));
    call["output"]["usage"]["total_cost"] = Value::Null;
    let members = [("_journal/start.json".into(), start(0)), member(ended("done", 1, &[call]))];
    sandbox.write(LOG, zip(&members));
    let money = json_report(&sandbox, &format!("reconcile {LOG}"), 0);
    assert_finding(&money, "price-missing");
    assert_eq!((&money["calls_answered"], &money["reported_usd"]), (&json!(1), &Value::Null));
}

#[test]
fn a_bound_below_the_cost_of_an_answered_call_draws_a_warning() {
    let sandbox = crashed();
    for (bound, warns) in [("0.09", true), ("0.1", false)] {
        let money = json_report(&sandbox, &format!("reconcile {LOG} --max-call-usd {bound}"), 0);
        let codes = column(&money["findings"], "code");
        assert_eq!(codes.contains(&"call-bound-low".into()), warns, "{bound}");
    }
}

#[test]
fn an_id_that_inspect_would_misread_is_not_offered() {
    let (sandbox, mut members) = (crashed(), crashed_members());
    let ids = members[0].1["eval"]["dataset"]["sample_ids"].as_array_mut().unwrap();
    ids.push("done,paid".into());
    sandbox.write(LOG, zip(&members));
    let slots = json_report(&sandbox, &format!("slots {LOG}"), 0);
    assert_finding(&slots, "id-unselectable");
    assert_eq!(slots["safe_sample_ids"], json!(["idle", "not yet"]));
}

#[test]
fn a_run_that_logged_no_samples_has_only_unknown_calls() {
    let (sandbox, mut header) = (Sandbox::empty(), start(0));
    header["eval"]["config"]["log_samples"] = false.into();
    sandbox.write(LOG, zip(&[("_journal/start.json".into(), header)]));
    sandbox.write(&trace_path(), trace(LOG, 0, &[("done", 2)]));
    let money = json_report(&sandbox, &format!("reconcile {LOG}"), 0);
    assert_finding(&money, "log-without-samples");
    assert_eq!([&money["calls_answered"], &money["calls_unknown"]], [0, 1]);
}

#[test]
fn a_log_that_inspects_recovery_wrote_has_a_derived_seal() {
    let (sandbox, mut members) = (Sandbox::empty(), crashed_members());
    let ending = json!({"status": "error", "error": {"message": "Eval recovered from crash"}});
    members.push(("header.json".into(), with(start(0), ending)));
    sandbox.write(LOG, zip(&members));
    let money = json_report(&sandbox, &format!("reconcile {LOG}"), 0);
    assert_finding(&money, "log-recovered");
    assert_eq!(column(&money["ledgers"], "seal"), ["derived"]);
}

#[test]
fn a_lower_bound_is_not_passed_off_as_the_bill() {
    let line = format!("reconcile {LOG} --max-call-usd 1");
    let transcript =
        crashed().run(&line).exits(0).says("Calls may be missing. Spent at least $0.20");
    assert!(!transcript.stdout.contains("Exposure"), "{transcript}");
}

#[test]
fn a_retry_is_totalled_with_the_run_before_it() {
    let sandbox = crashed();
    let again = ended("broke", 31, &[answered(32)]);
    let again = with(again, json!({"error_retries": [{"events": [answered(3)]}]}));
    let mut members = crashed_members();
    members.push(("header.json".into(), with(start(0), json!({"status": "error"}))));
    members.extend([("_journal/start.json".into(), start(30)), member(again)]);
    sandbox.write(RETRY, zip(&members));
    let (text, mut packed) = (trace(RETRY, 30, &[("broke", 32)]), Vec::new());
    let mut gzip = flate2::read::GzEncoder::new(text.as_bytes(), flate2::Compression::fast());
    gzip.read_to_end(&mut packed).unwrap();
    sandbox.write("data/inspect_ai/traces/trace-2.log.gz", packed);
    sandbox.write(&format!("copy/{LOG}"), fs::read(sandbox.path(LOG)).unwrap());
    let both = summary(&sandbox, &format!("{LOG} {RETRY}"));
    assert_eq!(summary(&sandbox, &format!("{RETRY} copy/{LOG} {LOG} ./{LOG}")), both);
    let [first, retry] = [LOG, RETRY].map(|log| summary(&sandbox, log));
    assert_snapshot!(format!("# both\n{both}\n\n# the first\n{first}\n\n# the retry\n{retry}"));
}

#[test]
fn a_live_run_has_no_verdict_and_no_safe_sample() {
    let sandbox = crashed();
    let name = format!("trace-{}.log", std::process::id());
    fs::rename(sandbox.path(&trace_path()), sandbox.path(&name)).unwrap();
    let arguments = format!("{LOG} --trace {name}");
    if cfg!(target_os = "linux") {
        run(&sandbox, &format!("verify {arguments}")).exits(3).says("[pid-reused]");
    }
    let _held = fs::File::open(sandbox.path(&name)).unwrap();
    run(&sandbox, &format!("verify {arguments}")).exits(4).says("[run-alive]");
    assert!(summary(&sandbox, &arguments).contains("safe: []"));
}

#[test]
fn what_cannot_be_done_is_explained() {
    let sandbox = crashed();
    let started = |eval: Value| {
        zip(&[("_journal/start.json".into(), json!({"eval": with(start(0)["eval"].take(), eval)}))])
    };

    sandbox.write("vast.eval", started(json!({"config": {"epochs": 4_000_000_000_u32}})));
    sandbox.write("text.eval", CONTENT);
    sandbox.write("headless.eval", zip(&crashed_members()[1..]));
    write_buffer(sandbox.path("other.eval.9999999.db"));
    let lines = [
        format!("recover {LOG}"),
        format!("assess {LOG}"),
        format!("provenance {LOG}"),
        format!("slots {LOG} --buffer other.eval.9999999.db"),
        format!("slots {LOG} --trace data"),
        format!("slots {LOG} --parents data"),
        format!("reconcile {LOG} {}", trace_path()),
        format!("reconcile {LOG} --max-call-usd=-1"),
        "slots vast.eval".into(),
        "slots text.eval".into(),
        "slots headless.eval".into(),
        "slots data --buffer a.db".into(),
        format!("reconcile {} --max-call-usd 1", trace_path()),
    ];
    assert_snapshot!(lines.map(|line| run(&sandbox, &line).to_string()).join("\n\n"));
    let refusal = sandbox.json(&format!("recover {LOG}"), 1);
    assert_eq!((&refusal["outcome"], &refusal["added"]), (&json!("refused"), &json!([])));
}

#[test]
fn a_crash_is_attested_exported_and_reported_like_a_store() {
    let sandbox = crashed();
    run(&sandbox, &format!("attest {LOG} --max-call-usd 0.25 --out statement.json")).exits(0);
    let verify = format!("verify {LOG} --attestation statement.json");
    run(&sandbox, &verify).exits(3).says("matches, and covers all the evidence");

    run(&sandbox, &format!("export {LOG} --out run.sqlite")).exits(0);
    let db = rusqlite::Connection::open(sandbox.path("run.sqlite")).unwrap();
    let count = |table: &str| {
        db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    let slots: Value =
        serde_json::from_str(&run(&sandbox, &format!("slots {LOG} --json")).stdout).unwrap();
    assert_eq!(
        json!(["slots", "rows", "events"].map(count)),
        json!([slots["slots"], slots["rows_complete"], slots["events"]])
    );

    run(&sandbox, &format!("report {LOG} --out page.html")).exits(0);
    assert!(
        sandbox.read("page.html").contains("paid/1")
            && !sandbox.read("page.html").contains(CONTENT)
    );

    sandbox.append(&trace_path(), "\n");
    run(&sandbox, &verify).exits(1).says(&format!("[attested-changed] {TRACE}"));
}

/// A run that succeeded with one answered call in each of its samples, as a JSON log.
fn finished(eval: Value, ids: &[&str]) -> Value {
    let samples: Vec<_> = (40..).zip(ids).map(|(at, id)| ended(id, at, &[answered(at)])).collect();
    let eval = with(with(start(40)["eval"].take(), json!({"dataset": {"sample_ids": ids}})), eval);
    json!({"version": 2, "status": "success", "eval": eval, "samples": samples})
}

#[test]
fn a_folder_is_one_answer_by_task_and_by_model() {
    let sandbox = crashed();
    sandbox.write(&format!("logs/{LOG}"), fs::read(sandbox.path(LOG)).unwrap());
    let mut riddles = finished(json!({"task": "riddles", "task_id": "R1"}), &["done", "two"]);
    riddles["samples"][1]["events"][0]["model"] = "acme/judge".into();
    riddles["samples"][1]["events"][0]["output"]["usage"]["total_cost"] = Value::Null;
    sandbox.write("logs/deeper/riddles.json", format!("\u{feff}{riddles:#}").replace('\n', "\r\n"));
    sandbox.write("logs/copy.json", riddles.to_string());
    sandbox.write("logs/logs.json", json!({"riddles.json": riddles}).to_string());
    let judge =
        json!({"acme/judge": {"input_cost_per_token": 0.01, "output_cost_per_token": 0.01}});
    sandbox.write("prices.json", judge.to_string());
    let lines =
        ["reconcile logs --prices prices.json --max-call-usd 2", "explain logs riddles/two/1"];
    assert_snapshot!(lines.map(|line| run(&sandbox, line).to_string()).join("\n\n"));

    for command in [
        "export logs --out run.sqlite",
        "report logs --out page.html",
        "attest logs --prices prices.json --out statement.json",
    ] {
        run(&sandbox, command).exits(0);
    }
    let verify = "verify logs --attestation statement.json --prices prices.json";
    run(&sandbox, verify).exits(3).says("covers all the evidence");
    sandbox.write("cache/attestor/litellm-prices.json", judge.to_string());
    let spent = |line: &str| {
        serde_json::from_str::<Value>(&run(&sandbox, line).stdout).unwrap()["reported_usd"].clone()
    };
    assert_eq!(spent("reconcile logs --json"), spent("reconcile logs --json --prices prices.json"));
    run(&sandbox, "export logs --out bill.csv").says("[prices-cached]").says("litellm-prices.json");
    // Another machine must be able to repeat a check.
    assert_ne!(spent("verify logs --json"), spent("reconcile logs --json"));
    sandbox.append("prices.json", " ");
    run(&sandbox, verify).exits(1).says("[attested-changed] prices.json");
}

#[test]
fn logs_of_other_versions_and_other_writers_are_read_whole() {
    let sandbox = Sandbox::empty();
    let numbered = finished(json!({"dataset": {"sample_ids": [1, 2]}}), &["a", "b"]);
    sandbox.write("vitals.json", numbered.to_string());
    let mut old = finished(
        json!({"created": "2024-08-01T10:00:00", "dataset": {"samples": 9}, "config": {"limit": 2}}),
        &[],
    );
    let sample = |id: u32| json!({"id": id, "epoch": 1, "transcript": {"events": [answered(id)]}});
    old["samples"] = json!([sample(1), sample(2)]);
    sandbox.write("old.json", old.to_string());
    for log in ["vitals.json", "old.json"] {
        let gates = "--require-complete --max-exposure 0.2 --max-held 0";
        run(&sandbox, &format!("verify {log} {gates}")).exits(0).says("2 of 2 slots");
    }
    old["status"] = "error".into();
    old["eval"]["config"] = json!({});
    sandbox.write("old.json", old.to_string());
    run(&sandbox, "verify old.json --require-complete")
        .exits(1)
        .says("2 of 9")
        .says("[log-stopped-early]");
}

#[test]
fn an_older_name_with_a_plus_still_finds_its_witnesses() {
    let (sandbox, older) = (crashed(), |name: &str| name.replace("-00-00_", "+00-00_"));
    let expected = summary(&sandbox, LOG);
    sandbox.write(&trace_path(), older(&sandbox.read(&trace_path())));
    for name in [LOG.to_owned(), buffer_path(), buffer_path() + "-wal"] {
        fs::rename(sandbox.path(&name), sandbox.path(&older(&name))).unwrap();
    }
    assert_eq!(summary(&sandbox, &older(LOG)), expected);
}

#[test]
fn no_gate_passes_without_the_log_of_an_earlier_run() {
    for (eval, code, exit) in
        [(json!({}), "log-not-given", 3), (json!({"eval_set_id": "S"}), "log-deleted", 0)]
    {
        let (sandbox, mut retry) = (Sandbox::empty(), finished(eval, &["a"]));
        retry["samples"][0]["started_at"] = time(1).into();
        sandbox.write("retry.json", retry.to_string());
        assert_finding(&json_report(&sandbox, "verify retry.json", exit), code);
        for gate in ["--max-held 0", "--max-exposure 99"] {
            run(&sandbox, &format!("verify retry.json --max-call-usd 1 {gate}"))
                .exits(2)
                .says("lower bound");
        }
    }
}

#[test]
fn the_advice_fits_how_the_task_was_run() {
    let advice = |eval: Value| {
        let (sandbox, mut members) = (crashed(), crashed_members());
        members[0].1["eval"] = with(start(0)["eval"].take(), eval);
        sandbox.write(LOG, zip(&members));
        run(&sandbox, &format!("slots {LOG}"))
    };
    advice(json!({"eval_set_id": "S"}))
        .says("inspect eval-set ARGUMENTS... --log-dir . --no-retry-cleanup");
    advice(json!({"task_file": null})).says("Call eval_retry()");
    let shuffled = advice(json!({"dataset": {"sample_ids": [1, 2], "shuffled": true}}));
    shuffled.says("[ids-shuffled]").says("pays again for 4 answered calls ($0.40)");

    let sandbox = crashed();
    sandbox.write(RETRY, zip(&[("_journal/start.json".into(), start(30))]));
    let commands = column(&json_report(&sandbox, &format!("slots {LOG}"), 0)["next"], "command");
    assert_eq!(commands[1..], [format!("attestor slots {LOG} ./{RETRY}")]);
}

#[test]
fn float_noise_is_in_json_and_not_in_text() {
    let (sandbox, mut log) = (Sandbox::empty(), finished(json!({}), &["a"]));
    log["samples"][0]["events"][0]["output"]["usage"]["total_cost"] = (0.1 + 0.2).into();
    sandbox.write("log.json", log.to_string());
    assert_eq!(
        json_report(&sandbox, "reconcile log.json", 0)["reported_usd"],
        "0.30000000000000004"
    );
    for line in ["reconcile log.json", "verify log.json", "explain log.json a/1"] {
        let transcript = run(&sandbox, line).says("$0.3");
        assert!(!transcript.stdout.contains("0.300"), "{transcript}");
    }
}

#[test]
fn a_retry_keeps_buffered_samples_only_where_inspect_would_find_them() {
    use sha2::Digest;
    let sandbox = crashed();
    let advice = |log: &str| run(&sandbox, &format!("slots {log}"));
    advice(LOG).says("It runs 7 samples").says("were where Inspect wrote them");

    let folder = format!("file://{}", sandbox.path("").canonicalize().unwrap().display());
    let buffers = sandbox.path("data/inspect_ai/samplebuffer");
    let in_place = buffers.join(hex::encode(sha2::Sha256::digest(folder)));
    fs::rename(buffers.join("5e"), &in_place).unwrap();
    advice(LOG).says("It runs 6 samples");

    let as_json = |name: &str| name.replace(".eval", ".json");
    fs::remove_file(sandbox.path(LOG)).unwrap();
    sandbox.write(
        &as_json(LOG),
        with(start(0), json!({"samples": [ended("done", 1, &[answered(2)])]})).to_string(),
    );
    for name in [BUFFER.to_owned(), format!("{BUFFER}-wal")] {
        fs::rename(in_place.join(&name), in_place.join(as_json(&name))).unwrap();
    }
    advice(&as_json(LOG)).says("It runs 7 samples");
}

#[test]
fn no_gate_passes_where_the_evidence_shows_that_the_total_is_too_low() {
    let gate = |sandbox: &Sandbox, bound| {
        run(sandbox, &format!("verify {LOG} --max-call-usd {bound} --max-exposure 99"))
    };
    let sandbox = crashed();
    gate(&sandbox, "0.1").exits(3).says("passed --max-exposure");
    gate(&sandbox, "0.09").exits(2).says("cannot be judged");
    sandbox.write(&trace_path(), call_without_a_sample(0) + &sandbox.read(&trace_path()));
    gate(&sandbox, "0.1").exits(2).says("lower bound");
}

#[test]
fn no_log_in_a_folder_is_passed_over() {
    let sandbox = Sandbox::empty();
    sandbox.write("logs/a.json", finished(json!({}), &["a"]).to_string());
    run(&sandbox, "attest logs --out statement.json").exits(0);
    sandbox.write("elsewhere/b.JSON", finished(json!({"task_id": "B"}), &["b"]).to_string());
    for (target, link) in
        [("../elsewhere", "logs/linked"), (".", "logs/circle"), ("gone", "logs/latest")]
    {
        std::os::unix::fs::symlink(target, sandbox.path(link)).unwrap();
    }
    assert_eq!(json_report(&sandbox, "reconcile logs", 0)["calls_answered"], 2);
    let attested = json_report(&sandbox, "verify logs --attestation statement.json", 1);
    assert_eq!(column(&attested["findings"], "code")[0], "file-unexplained");

    for name in [RETRY.to_owned(), RETRY.replace(".eval", ".json")] {
        sandbox.write(&format!("logs/{name}"), "");
        let money = json_report(&sandbox, "reconcile logs", 1);
        assert_finding(&money, "log-unreadable");
        assert_eq!([&money["calls_answered"], &money["exposure_usd"]], [&json!(2), &Value::Null]);
        sandbox.remove(&format!("logs/{name}"));
    }
}

#[test]
fn a_call_that_attestor_replayed_was_not_paid_for_again() {
    let ids = json!({ "request_ids": [{ "id": "attestor-replay-1-7", "status": 200 }] });
    let sample = ended("a", 1, &[answered(2), with(answered(3), ids)]);
    let (sandbox, mut members) = (Sandbox::empty(), crashed_members());
    members.splice(1.., [member(sample)]);
    sandbox.write("one.eval", zip(&members));
    let report = json_report(&sandbox, "reconcile one.eval", 0);
    assert_finding(&report, "calls-replayed");
    assert_eq!((&report["calls_answered"], &report["calls_unknown"]), (&json!(1), &json!(0)));
}
