//! `recover`, in both formats.

use std::fs::{self, File};
use std::process::Stdio;

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::common::{Sandbox, assert_finding, column};
use crate::incident::*;

const GENERAL: &str =
    r#"recover store --parents parents --general --instruction "Close the books.""#;

/// With the inputs for the recovery that this line makes.
fn ready_for(line: &str) -> Sandbox {
    if line == GENERAL { stopped() } else { stopped().and("accepted-words") }
}

fn reference() -> String {
    format!("recover store --parents parents {INPUTS}")
}

fn added(report: &Value) -> Vec<String> {
    report["added"]
        .as_array()
        .unwrap()
        .iter()
        .map(|path| format!("store/{}", path.as_str().unwrap()))
        .collect()
}

#[test]
fn each_format_writes_the_bytes_of_its_stored_fixture() {
    for (line, fixture) in
        [(reference(), "collector-recovery-accepted"), (GENERAL.into(), "general-recovery-1")]
    {
        let (sandbox, stored) = (ready_for(&line), ready_for(&line).and(fixture));
        stored.run(&format!("verify {STORE}")).exits(0);
        sandbox.run_harmless(&format!("{line} --dry-run")).exits(0).says("would be added");
        assert_snapshot!(fixture, sandbox.run(&line));
        let (written, stored) = (sandbox.files(), stored.files());
        assert!(written.keys().eq(stored.keys()));
        // Only the new events have the clock in them, and the receipt their digest.
        let clocked = ["events/000042", "events/000043", "receipt"];
        for (path, bytes) in
            written.iter().filter(|(path, _)| !clocked.iter().any(|it| path.contains(it)))
        {
            assert!(*bytes == stored[path], "{path} differs");
        }
        let ledgers = &sandbox.json("reconcile store", 0)["ledgers"];
        assert_eq!(column(ledgers, "seal"), ["original", "original", "derived"]);
        sandbox.run_harmless(&line).exits(0).says("Already recovered");
    }
}

#[test]
fn a_recovery_stopped_after_any_file_is_open_and_is_finished_by_running_it_again() {
    for line in [reference(), GENERAL.into()] {
        let whole = ready_for(&line);
        let order = added(&whole.json(&line, 0));
        for written in 1..order.len() {
            let sandbox = ready_for(&line);
            order[..written].iter().for_each(|path| sandbox.write(path, whole.read(path)));
            sandbox.write("store/.attestor-left", "half a file");
            assert_finding(&sandbox.json("verify store", 3), "recovery-interrupted");
            sandbox
                .run_harmless("recover store --parents parents --general --instruction Other")
                .exits(1)
                .says("recovery-unfinished");
            assert_eq!(added(&sandbox.json(&line, 0)), order[written..]);
            sandbox.run("verify store").exits(0);
        }
    }
}

#[test]
fn a_general_manifest_alone_is_enough_and_any_other_gap_is_damage() {
    let (sandbox, whole) = (stopped(), stopped().and("general-recovery-1"));
    let manifest = "store/recoveries/000001/manifest.json";
    sandbox.write(manifest, whole.read(manifest));
    sandbox.run("recover store --parents parents").exits(0).says("Finished");
    sandbox.remove("store/budget/000003.sealed.json");
    assert_finding(&sandbox.json("verify store", 1), "file-missing");
}

#[test]
fn concurrent_recoveries_give_one_result() {
    let sandbox = stopped();
    let racers: Vec<_> = (0..6)
        .map(|_| {
            sandbox.command(GENERAL).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        })
        .collect();
    let codes: Vec<_> =
        racers.into_iter().map(|mut racer| racer.wait().unwrap().code().unwrap()).collect();
    assert!(codes.contains(&0) && codes.iter().all(|code| [0, 4].contains(code)), "{codes:?}");
    let report = sandbox.json("verify store", 0);
    assert_eq!((&report["events"], &report["recoveries"]), (&json!(43), &json!(3)));
}

#[test]
fn a_live_writer_means_running_and_never_damage() {
    let sandbox = stopped();
    sandbox.remove("store/events/000041.json");
    reader_calls(&sandbox, &[]);
    let lock = File::create(sandbox.path("store/.collector-lock")).unwrap();
    lock.lock().unwrap();
    let report = sandbox.json("verify store", 4);
    assert_eq!(report["verdict"], "running");
    assert_finding(&report, "store-running");
    sandbox.run("slots store").exits(0).says("wait, because the run is still going");
    assert_finding(&sandbox.json(&reference(), 4), "store-busy");
    sandbox.run_harmless("attest store --out statement.json").exits(4);
}

#[test]
fn each_refusal_writes_nothing_and_says_what_would_work() {
    let refusal = |change: &dyn Fn(&Sandbox), line: &str| {
        let sandbox = stopped();
        change(&sandbox);
        let transcript = sandbox.run_harmless(line).to_string();
        assert!(!sandbox.path("store/.lock").exists());
        transcript
    };
    let draft = |it: &Sandbox| it.write("inputs/assessment.json", it.run("assess store").stdout);
    let transcripts = [
        refusal(&|_| (), "recover store --parents parents"),
        refusal(&|_| (), "recover store --parents parents --instruction Go"),
        refusal(&|it| reader_calls(it, &[]), &reference()),
        refusal(&draft, &reference()),
        refusal(
            &|it| drop(it.edit("inputs/assessment.json", "14", "15")),
            &format!("{} --general", reference()),
        ),
        refusal(
            &|it| drop(it.edit("inputs/assessment.json", "gone\": true", "gone\": false")),
            &reference(),
        ),
        refusal(&|it| drop(it.edit("inputs/owner.json", "\"0\"", "\"5\"")), &reference()),
        refusal(&|it| drop(it.edit("inputs/owner.json", "exact_", "")), &reference()),
        refusal(&|it| it.write("store/events/.pending-x", "{"), &reference()),
        refusal(
            &|_| (),
            &reference().replace(&sha256("demo protocol 4"), &sha256("demo protocol 3")),
        ),
        refusal(&|_| (), &format!("{GENERAL} --resend {READER}")),
    ];
    assert_snapshot!(transcripts.join("\n\n"));
}

#[test]
fn files_saved_on_windows_work_and_are_bound_as_supplied() {
    let sandbox = stopped().and("accepted-words");
    let owner =
        format!("\u{feff}{}", sandbox.read("inputs/owner.json").replace('\n', "\r\n")).into_bytes();
    let assessment: Vec<_> = format!("\u{feff}{}", sandbox.read("inputs/assessment.json"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    sandbox.write("inputs/owner.json", &owner);
    sandbox.write("inputs/assessment.json", &assessment);
    let successor = sha256("demo protocol 4");
    sandbox.run(&reference().replace(&successor, &successor.to_uppercase())).exits(0);
    let files = sandbox.files();
    assert!(
        files["store/collector-recovery/owner.json"] == owner
            && files["store/collector-recovery/assessment.json"] == assessment
    );
    sandbox.run("verify store").exits(0);
    assert_finding(
        &sandbox.json(&reference().replace(&successor, &sha256("other")), 0),
        "successor-ignored",
    );
}

#[test]
fn an_unproved_slot_stays_until_the_owner_names_it_and_its_hold_stays_for_good() {
    let sandbox = stopped();
    reader_calls(&sandbox, &[]);
    let held = sandbox.json("reconcile store", 0)["held_usd"].clone();
    sandbox.run(GENERAL).exits(0);
    assert_eq!(dispositions(&sandbox, 0), ["sent-unknown"]);
    sandbox
        .run_harmless("recover store --parents parents --general --instruction Again")
        .exits(0)
        .says("Nothing to recover")
        .says("deadline passed");
    sandbox
        .run(&format!(
            "recover store --parents parents --general --instruction Again --resend {READER}"
        ))
        .exits(0);
    assert!(
        column(&sandbox.json("verify store", 0)["review"], "kind")
            .contains(&"owner-override".into())
    );
    assert_eq!(sandbox.json("reconcile store", 0)["held_usd"], held);
}

/// Puts a store in a state, after which a general recovery must leave it with this exit code.
#[track_caller]
fn recovers(sandbox: Sandbox, code: &str, change: impl FnOnce(&Sandbox), exit: i32) {
    change(&sandbox);
    assert_finding(&sandbox.json("verify store", 3), code);
    let before = sandbox.files();
    sandbox.run(GENERAL).exits(0);
    let after = sandbox.files();
    assert!(before.iter().all(|(path, bytes)| after[path] == *bytes), "an original changed");
    let left = column(&sandbox.json("verify store", exit)["findings"], "severity");
    assert_eq!(left.iter().filter(|severity| *severity == "open").count(), usize::from(exit == 3));
}

fn admit_a_fourth_segment(sandbox: &Sandbox) {
    admit(sandbox, 4);
}

fn next_record(
    sandbox: &Sandbox,
    path: fn(u32) -> String,
    segment: u32,
    change: impl FnOnce(&mut Value),
) {
    let mut record: Value = serde_json::from_str(&sandbox.read(&path(segment - 1))).unwrap();
    change(&mut record);
    sandbox.write(&path(segment), format!("{record}\n"));
}

fn admit(sandbox: &Sandbox, segment: u32) {
    next_record(
        sandbox,
        |number| format!("store/budget/00000{number}.admission.json"),
        segment,
        |admission| {
            let ledger = format!("00000{}.jsonl", segment - 1);
            admission["previous"][&ledger] =
                json!(sha256(sandbox.read(&format!("store/budget/{ledger}"))));
            admission["maximum_usd"] = sandbox.json("reconcile store", 0)["remaining_usd"].clone();
        },
    );
}

/// A segment of the reference collector's that makes no call, and is sealed.
fn empty_segment(sandbox: &Sandbox, segment: u32) {
    admit(sandbox, segment);
    sandbox.write(&format!("store/budget/00000{segment}.jsonl"), "");
    next_record(
        sandbox,
        |number| format!("store/operator-segments/00000{number}.json"),
        segment,
        |record| {
            let used = [&record["forbidden_databases"], &record["databases"]]
                .map(|list| list.as_array().unwrap().clone());
            record["forbidden_databases"] = used.concat().into();
            record["databases"] = json!([format!("{segment}a"), format!("{segment}b")]);
            record["protocol_sha256"] = json!(sha256("demo protocol 4"));
            record["budget_admission_sha256"] =
                json!(sha256(sandbox.read(&format!("store/budget/00000{segment}.admission.json"))));
        },
    );
    let seal = json!({ "held_usd": "0", "journal_sha256": sha256(""), "reported_usd": "0" });
    sandbox.write(&format!("store/budget/00000{segment}.sealed.json"), format!("{seal}\n"));
}

/// Reports on the empty ledger, with this one attempt at the reader.
fn report_on_reader(sandbox: &Sandbox, attempt: Value) {
    let mut report: Value =
        serde_json::from_str(&sandbox.read(&sandbox.find("store/segments/*"))).unwrap();
    let mut record = report["attempts"][0].as_object().unwrap().clone();
    record.extend(attempt.as_object().unwrap().clone());
    record["key"] = key(READER);
    (report["attempts"], report["ledger_sha256"]) = (json!([record]), json!(sha256("")));
    sandbox
        .write(&format!("store/segments/{}.json", sha256(report.to_string())), report.to_string());
}

#[test]
fn a_report_on_one_of_two_empty_ledgers_condemns_neither() {
    let sandbox = recovered();
    empty_segment(&sandbox, 4);
    sandbox.run("attest store --out statement.json").exits(0);
    empty_segment(&sandbox, 5);
    report_on_reader(
        &sandbox,
        json!({ "state": "failed", "stage": "answer", "error_class": "ValueError" }),
    );
    sandbox.run("verify store --attestation statement.json --allow-later").exits(0);
}

#[test]
fn a_row_that_a_report_says_was_kept_must_be_there() {
    let sandbox = recovered();
    empty_segment(&sandbox, 4);
    add_event(&sandbox, READER, json!({ "action": "started" }));
    report_on_reader(
        &sandbox,
        json!({ "state": "retained_unvalidated", "result_sha256": sha256("row") }),
    );
    sandbox.run("verify store").exits(1).says("says that it was kept");
}

#[test]
fn an_interrupted_reference_recovery_has_its_own_refusals() {
    let (sandbox, manifest) = (stopped(), "store/collector-recovery/manifest.json");
    sandbox.write(manifest, recovered().read(manifest));
    sandbox.run_harmless("recover store --parents parents").exits(2).says("needs the inputs");
    sandbox.write("store/budget/.DS_Store", "x");
    sandbox.run_harmless(&reference()).exits(1).says("stray-blocks");
}

#[test]
fn every_ordinary_stop_can_be_recovered() {
    recovers(stopped(), "ledger-torn", |it| it.append(LEDGER, r#"{"index": 12, "mo"#), 0);
    recovers(stopped(), "ledger-overrun", |it| reader_calls(it, &[("overrun", Some("0.7"))]), 3);
    recovers(stopped(), "row-unreported", |it| drop(retain_last_row(it)), 0);
    let torn_bank = |it: &Sandbox| {
        it.write(
            &it.find("*.deadline-repair.*").replace(".pending.jsonl", ""),
            r#"{"version":"pai"#,
        )
    };
    recovers(stopped(), "bank-torn", torn_bank, 0);
    let seal = "store/budget/000003.sealed.json";
    recovers(stopped(), "seal-unconfirmed", |it| it.write(seal, recovered().read(seal)), 0);
    recovers(recovered(), "segment-unopened", admit_a_fourth_segment, 0);
    let empty_ledger = |it: &Sandbox| {
        admit_a_fourth_segment(it);
        it.write("store/budget/000004.jsonl", "");
    };
    recovers(recovered(), "ledger-unsealed", empty_ledger, 0);
    let note = json!({ "version": "recall-checkpoint-cleanup-failure@1", "ledger_file": "budget/000003.jsonl", "cleanup_error_classes": [] }).to_string();
    recovers(
        stopped(),
        "segment-trouble",
        |it| it.write(&format!("store/cleanup-failures/{}.json", sha256(&note)), &note),
        0,
    );
}

#[test]
fn a_decision_is_consumed_once_a_successor_has_stopped() {
    let sandbox = recovered();
    admit_a_fourth_segment(&sandbox);
    sandbox
        .run_harmless(&reference())
        .exits(1)
        .says("decision-consumed")
        .says("--general --instruction TEXT");
}

#[test]
fn a_finished_store_needs_nothing() {
    recovered()
        .run_harmless("recover store --parents parents --instruction Anything")
        .exits(0)
        .says("Nothing to recover");
}

#[test]
fn a_write_that_fails_loses_nothing() {
    let sandbox = stopped();
    // With no room for a file of any size, the first write fails as on a full disk.
    let full =
        format!("trap '' XFSZ; ulimit -f 0; exec '{}' {GENERAL}", env!("CARGO_BIN_EXE_attestor"));
    let before = sandbox.files();
    let output = std::process::Command::new("sh")
        .args(["-c", &full])
        .current_dir(sandbox.path(""))
        .output()
        .unwrap();
    assert!(output.status.code() == Some(2) && before == sandbox.files(), "{output:?}");
    sandbox.run(GENERAL).exits(0);
    assert!(fs::read_dir(sandbox.path("store/recoveries")).unwrap().count() == 1);
}
