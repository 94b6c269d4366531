//! Each kind of damage gets its own code, on the file concerned.

use std::fs;

use insta::assert_snapshot;
use rustix::fs::{CWD, FileType, Mode};
use serde_json::json;

use crate::common::{Sandbox, assert_finding, column};
use crate::incident::*;

/// Harms a store, and returns the path that a finding must name.
type Harm = fn(&Sandbox) -> String;

fn put(sandbox: &Sandbox, path: &str, text: &str) -> String {
    sandbox.write(path, text);
    path.into()
}

fn forge_last_row(sandbox: &Sandbox, from: &str, to: &str) -> String {
    forge(sandbox, &retain_last_row(sandbox), from, to)
}

fn terminal(sandbox: &Sandbox, segment: u32) -> String {
    let record = json!({
        "version": "recall-provider-terminal@1", "ledger_file": format!("budget/00000{segment}.jsonl"), "index": 77,
        "request_sha256": sha256("lost"), "slot": key(READER), "event": "failed",
    });
    put(
        sandbox,
        &format!("store/provider-terminals/00000{segment}-000077.json"),
        &record.to_string(),
    )
}

const HARM: &[(&str, Harm)] = &[
    ("file-missing", |it| it.remove("store/events/000035.json")),
    ("file-missing", |it| it.remove("store/plan.json")),
    ("file-missing", |it| it.remove("store/results/*")),
    ("file-missing", |it| it.remove("store/budget/000001.sealed.json")),
    ("file-missing", |it| it.remove(LEDGER)),
    ("file-missing", |it| it.remove("store/operator-segments/000003.json")),
    ("file-missing", |it| it.remove("store/formation-repair/transition.json")),
    ("file-missing", |it| it.remove("store/banks/*.replacement.json.pending.jsonl")),
    ("file-malformed", |it| put(it, "store/events/000041.json", "")),
    ("file-malformed", |it| {
        it.edit("store/events/000041.json", r#"{"index""#, r#"{"stage":null,"index""#)
    }),
    ("file-malformed", |it| {
        it.edit("store/events/000041.json", r#""stage":null"#, r#""stage":"answer""#)
    }),
    ("file-malformed", |it| it.edit("store/budget/000003.admission.json", ",", ", ")),
    ("file-malformed", |it| {
        let event: serde_json::Value =
            serde_json::from_str(&it.read("store/events/000041.json")).unwrap();
        let values = json!([
            41,
            event["previous_sha256"],
            event["recorded_at"],
            event["key"],
            "started",
            null,
            null,
            null,
            null,
            null
        ]);
        put(it, "store/events/000041.json", &values.to_string())
    }),
    ("file-changed", |it| it.edit("store/results/*", "invented-1", "invented-2")),
    ("file-changed", |it| it.edit("store/recovery/owner.json", "both", "all")),
    ("file-changed", |it| {
        it.edit(&format!("store/banks/{}.json", sha256("case-005")), "text\":\"", "text\":\"x")
    }),
    ("file-changed", |it| it.edit("parents/banks/*", "text\":\"", "text\":\"x")),
    ("file-unexpected", |it| put(it, "store/events/notes.txt", "x")),
    ("file-unexpected", |it| put(it, "store/formation-repair/extra.json", "{}")),
    ("file-unexpected", |it| {
        put(it, &format!("store/banks/{}.json.pending.jsonl", sha256("case-099")), "")
    }),
    ("file-irregular", |it| {
        let path = it.remove("store/results/*");
        std::os::unix::fs::symlink("/dev/zero", it.path(&path)).unwrap();
        path
    }),
    ("file-irregular", |it| {
        rustix::fs::mknodat(CWD, it.path("store/.lock"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        "store/.lock".into()
    }),
    ("record-mismatch", |it| it.edit("store/deadline.json", "604800", "604801")),
    ("chain-broken", |it| it.edit("store/events/000035.json", "2026-", "2025-")),
    ("event-illegal", |it| {
        add_event(it, READER, json!({ "action": "started" }));
        "store/events/000042.json".into()
    }),
    ("event-illegal", |it| {
        add_event(
            it,
            READER,
            json!({ "action": "proved_retry", "source_sha256": sha256("no manifest") }),
        );
        "store/events/000042.json".into()
    }),
    ("ledger-invalid", |it| it.edit(LEDGER, "\n", "\n\n")),
    ("ledger-invalid", |it| {
        // A whole reservation whose line end is corrupt was no torn write: it may have been sent.
        reader_calls(it, &[]);
        put(it, LEDGER, &(it.read(LEDGER).trim_end().to_owned() + "\u{b}"))
    }),
    ("ledger-lacks-call", |it| put(it, LEDGER, "")),
    ("ledger-lacks-call", |it| {
        terminal(it, 3).replace("provider-terminals/000003-000077.json", "budget/000003.jsonl")
    }),
    ("witness-unmatched", |it| terminal(it, 2)),
    ("ledger-repeated", |it| put(it, LEDGER, &it.read("store/budget/000002.jsonl"))),
    ("charge-unmatched", |it| {
        reader_calls(it, &[]);
        roll_back(it, 40);
        LEDGER.into()
    }),
    ("seal-mismatch", |it| it.edit("store/budget/000002.sealed.json", "0.26240", "0.2624")),
    ("admission-mismatch", |it| it.edit("store/budget/000003.admission.json", "\"59.", "\"99.")),
    ("parent-missing", |it| it.edit("parents/smoke/*", "\n", "\r\n").replace("parents/", "")),
    ("row-invalid", |it| {
        forge_last_row(it, "\"actual_cost_usd\": \"0", "\"actual_cost_usd\": \"1")
    }),
    ("row-invalid", |it| forge_last_row(it, "execution_repair", "execution_note")),
    ("row-outside-deadline", |it| {
        forge_last_row(it, "\"observed_at\": \"2026", "\"observed_at\": \"2027")
    }),
    ("report-mismatch", |it| {
        forge(it, "store/segments/*", "\"state\":\"completed\"", "\"state\":\"failed\"")
    }),
    ("database-reused", |it| {
        it.edit("store/operator-segments/000003.json", "scratch_3a", "scratch_1a")
    }),
    ("protocol-mismatch", |it| {
        it.edit("store/operator-segments/000003.json", &sha256("demo protocol 3"), &sha256("other"))
    }),
    ("recovery-invalid", |it| {
        it.edit(
            "store/formation-repair/manifest.json",
            "\"completed_rows\":9",
            "\"completed_rows\":8",
        )
    }),
];

#[test]
fn each_harm_is_named_with_its_code_and_refuses_recovery() {
    for (code, harm) in HARM {
        let sandbox = stopped();
        let path = harm(&sandbox);
        let report = sandbox.json(&format!("verify {STORE}"), 1);
        let wanted = (code.to_string(), path.trim_start_matches("store/").to_owned());
        let mut found = column(&report["findings"], "code")
            .into_iter()
            .zip(column(&report["findings"], "path"));
        assert!(found.any(|found| found == wanted), "no {wanted:?} in {:#}", report["findings"]);
        sandbox
            .run_harmless(&format!("recover {STORE} --general --instruction Go"))
            .exits(1)
            .says("store-damaged");
    }
}

#[test]
fn one_run_reports_every_fault() {
    let sandbox = recovered();
    sandbox.edit("store/collector-recovery/reconciled-segment.json", "null", "1.5");
    sandbox.remove("store/segments/*");
    sandbox.write("store/results/extra.json", "{}");
    assert_snapshot!(sandbox.run(&format!("verify {STORE}")));
}

#[test]
fn a_manifests_word_is_not_taken() {
    let sandbox = stopped();
    reader_calls(&sandbox, &[]);
    sandbox.run("recover store --parents parents --general --instruction Go").exits(0);
    // As if the recovery had been stopped after its first file, so that nothing else binds it.
    for path in sandbox
        .files()
        .into_keys()
        .filter(|path| path.contains("recoveries/") && !path.ends_with("manifest.json"))
    {
        fs::remove_file(sandbox.path(&path)).unwrap();
    }
    roll_back(&sandbox, 41);
    sandbox.remove("store/budget/000003.sealed.json");
    sandbox.run("verify store").exits(3);
    sandbox.edit("store/recoveries/*/manifest.json", "sent-unknown", "unsent");
    sandbox.edit("store/recoveries/*/manifest.json", "leave", "permit");
    sandbox.run("verify store").exits(1).says("dispositions do not match the evidence");
}

#[test]
fn crlf_conversion_is_named_as_the_cause() {
    for only in ["store/", "store/results/", "store/budget/000001.jsonl"] {
        let sandbox = recovered();
        for (path, bytes) in sandbox.files().into_iter().filter(|(path, _)| path.starts_with(only))
        {
            sandbox.write(&path, String::from_utf8(bytes).unwrap().replace('\n', "\r\n"));
        }
        let first = &sandbox.json("verify store", 1)["findings"][0];
        assert!(
            first["code"] == "file-resaved" && first["message"].as_str().unwrap().contains("CRLF"),
            "{first}"
        );
    }
}

#[test]
fn litter_and_strays_are_only_warnings() {
    let sandbox = recovered();
    for path in [
        "store/events/.DS_Store",
        "store/results/Thumbs.db",
        "store/budget/.pending-1",
        "store/notes/today.txt",
    ] {
        sandbox.write(path, "x");
    }
    let report = sandbox.json("verify store", 0);
    ["file-litter", "file-temporary", "file-foreign"]
        .into_iter()
        .for_each(|code| assert_finding(&report, code));
}

#[test]
fn a_file_past_a_limit_is_refused_by_name() {
    let sandbox = stopped();
    fs::File::options()
        .write(true)
        .open(sandbox.path("store/events/000007.json"))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    sandbox.run("verify store").exits(2).says("events/000007.json is larger than 16 MiB");
    sandbox.write("store/events/000007.json", "[".repeat(100_000));
    sandbox
        .run("verify store")
        .exits(2)
        .says("events/000007.json: JSON is nested more than 100 levels");
}

#[test]
fn damaged_evidence_puts_no_ceiling_on_the_bill() {
    let sandbox = crate::incident::recovered();
    sandbox.run("verify store").exits(0).says("the bill is at most").says("for earlier runs");
    sandbox.remove("store/results/*");
    for command in ["verify", "reconcile"] {
        let transcript = sandbox.run(&format!("{command} store")).exits(1);
        assert!(!transcript.stdout.contains("At the recorded prices"), "{transcript}");
    }
}
