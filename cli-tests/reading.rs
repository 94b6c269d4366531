//! The commands that describe a store.

use std::process::Stdio;

use insta::assert_snapshot;
use serde_json::json;

use crate::common::{Sandbox, Transcript, assert_finding, column};
use crate::incident::*;

#[test]
fn each_report_leads_with_its_answer_and_changes_nothing() {
    let sandbox = stopped();
    let explain = format!("explain {STORE} {PREPARER}");
    for name in ["reconcile", "slots", "explain", "provenance", "banks", "assess", "verify"] {
        let line = if name == "explain" { explain.clone() } else { format!("{name} {STORE}") };
        let transcript = sandbox.run_harmless(&line);
        assert!(
            transcript
                .stdout
                .lines()
                .all(|line| line.chars().count() <= 100 && !line.contains('\u{1b}'))
        );
        assert_snapshot!(name, transcript);
    }
    assert!(!sandbox.path("store/.lock").exists(), "reading created a lock file");
}

#[test]
fn json_keys_are_those_that_scripts_rely_on() {
    let sandbox = stopped();
    for command in
        ["reconcile store", "slots store", "provenance store --basis derived", "verify store"]
    {
        let name = command.split(' ').next().unwrap();
        assert_snapshot!(format!("{name}_json"), sandbox.run(&format!("{command} --json")));
    }
}

#[test]
fn totals_cover_every_segment_and_parent_exactly() {
    let sandbox = stopped();
    let [with, without] =
        [STORE, "store"].map(|store| sandbox.json(&format!("reconcile {store}"), 0));
    let micros = |text: &str| (text.parse::<f64>().unwrap() * 1e6).round() as u64;
    let sum: u64 = column(&with["ledgers"], "reported_usd").iter().map(|text| micros(text)).sum();
    assert_eq!(
        (column(&with["ledgers"], "name").len(), micros(with["reported_usd"].as_str().unwrap())),
        (11, sum)
    );
    assert_eq!(column(&without["ledgers"], "seal"), ["original", "original", "unsealed"]);
    assert_eq!(with["exposure_usd"], without["exposure_usd"]);
    assert_finding(&without, "not-checked");
    assert_finding(&with, "outside-store");
}

#[test]
fn missing_timings_stay_missing_after_a_recovery() {
    let rows = &recovered().json("provenance store --basis derived", 0)["rows"];
    assert_eq!(column(rows, "wall_seconds"), ["null"; 5]);
    assert_eq!(column(rows, "report"), ["collector-recovery/reconciled-segment.json"; 5]);
}

#[test]
fn each_disposition_follows_from_its_evidence() {
    let after = |change: &dyn Fn(&Sandbox)| {
        let sandbox = stopped();
        change(&sandbox);
        dispositions(&sandbox, 0).pop().unwrap()
    };
    assert_eq!(dispositions(&stopped(), 0), ["preparation-failed", "unsent"]);
    assert_eq!(after(&|it| reader_calls(it, &[])), "sent-unknown");
    assert_eq!(after(&|it| reader_calls(it, &[("uncertain", None)])), "sent-unknown");
    assert_eq!(after(&|it| reader_calls(it, &[("completed", Some("0.1"))])), "answer-lost");
    assert_eq!(after(&|it| drop(retain_last_row(it))), "result-retained");
    let importing = json!({ "action": "importing", "result_sha256": sha256("row") });
    assert_eq!(
        after(&|it| add_event(it, "case-009/automatic/formation/sparse", importing.clone())),
        "import-interrupted"
    );
    let failed = |it: &Sandbox| {
        it.write(
            "store/budget/000003.sealed.json",
            recovered().read("store/budget/000003.sealed.json"),
        );
        let ledger = sha256(it.read(LEDGER));
        add_event(
            it,
            READER,
            json!({ "action": "failed", "stage": "answer", "error_class": "ValueError", "ledger_sha256": ledger }),
        );
    };
    assert_eq!(after(&failed), "failed");
}

#[test]
fn a_call_that_names_no_slot_could_be_anyones() {
    let sandbox = stopped();
    reader_calls(&sandbox, &[]);
    sandbox.edit(LEDGER, &format!(r#","slot":{}"#, key(READER)), "");
    assert_eq!(dispositions(&sandbox, 0), ["sent-unknown"; 2]);
    assert_finding(&sandbox.json("verify store", 3), "call-without-slot");
}

#[test]
fn a_ledger_that_lost_a_rows_charge_proves_nothing_unsent() {
    let sandbox = stopped();
    let lines: Vec<_> = sandbox.read(LEDGER).lines().map(|line| format!("{line}\n")).collect();
    sandbox.write(LEDGER, lines[..lines.len() - 2].concat());
    assert_eq!(dispositions(&sandbox, 1), ["sent-unknown"; 2]);
    sandbox.run("slots store").says("do not run it again").says("ledger-lacks-call");
}

#[test]
fn a_ledger_cut_at_any_byte_has_its_whole_lines_accounted() {
    let sandbox = stopped();
    let ledger = sandbox.read(LEDGER);
    let ends: Vec<_> = ledger.match_indices('\n').map(|(at, _)| at).take(2).collect();
    let names: Vec<_> = (0..=ends[1]).map(|length| format!("cut/{length}")).collect();
    names.iter().enumerate().for_each(|(length, name)| sandbox.write(name, &ledger[..length]));
    let report = sandbox.json(&format!("reconcile {}", names.join(" ")), 0);
    for (length, ledger) in report["ledgers"].as_array().unwrap().iter().enumerate() {
        let (held, whole) = match length {
            _ if length < ends[0] => ("0", 0),
            _ if length < ends[1] => ("0.26240", ends[0] + 1),
            _ => ("0.00000", length),
        };
        let torn = Some(length.saturating_sub(whole)).filter(|torn| *torn > 0);
        assert_eq!(
            (&ledger["held_usd"], &ledger["torn_bytes"]),
            (&json!(held), &json!(torn)),
            "cut at {length}"
        );
    }
}

#[test]
fn bare_ledgers_take_numbers_and_keep_equal_requests_apart() {
    let sandbox = Sandbox::empty();
    let line = |index: u32, rest: &str| {
        let request = sha256("the same prompt");
        format!(
            r#"{{"index":{index},"provider":"p","model":"m\u001b[2J","request_sha256":"{request}","reservation_usd":1.50,"slot":["s{index}"],{rest}}}"#
        )
    };
    let (reserved, paid) =
        (r#""outcome":"reserved""#, r#""outcome":"completed","actual_cost_usd":1e-7"#);
    sandbox.write(
        "old.jsonl",
        [line(1, reserved), line(2, reserved), line(2, paid), line(1, paid), line(3, reserved)]
            .join("\r\n"),
    );
    assert_snapshot!(sandbox.run("reconcile old.jsonl"));
    assert_finding(&sandbox.json("reconcile old.jsonl ./old.jsonl", 1), "ledger-repeated");
}

#[test]
fn what_is_not_a_store_or_a_slot_is_explained() {
    let sandbox = stopped();
    let lines = [
        "verify parents",
        "slots nowhere",
        "verify store --parents nowhere",
        "explain store case-002",
        "demo .",
    ];
    assert_snapshot!(
        lines.map(|line| sandbox.run_harmless(line).exits(2).to_string()).join("\n\n")
    );
}

#[test]
fn a_store_may_lie_under_a_symlinked_folder() {
    let sandbox = recovered();
    std::os::unix::fs::symlink(sandbox.path("store"), sandbox.path("link")).unwrap();
    sandbox.run("verify link").exits(0);
}

#[test]
fn a_closed_pipe_ends_output_quietly() {
    let (sandbox, (reader, writer)) = (stopped(), std::io::pipe().unwrap());
    drop(reader);
    for line in
        ["slots store --all", "slots store --all --json", "outputs store", "completions bash"]
    {
        let output = sandbox
            .command(line)
            .stdout(Stdio::from(writer.try_clone().unwrap()))
            .output()
            .unwrap();
        let stderr = Transcript::of(line, output).exits(0).stderr;
        assert!(!stderr.contains("error") && !stderr.contains("pipe"), "{stderr}");
    }
}

#[test]
fn the_demo_has_the_incidents_figures_and_can_be_finished() {
    let sandbox = Sandbox::empty();
    let walk = sandbox.run("demo walk --row-kib 0").exits(0);
    walk.says("418 of 1600 slots done").says("5 rows: 5 derived").says("derived").says("Sound:");
    for (folder, size) in [("reference", ""), ("one", "--scenarios 1"), ("nine", "--scenarios 9")] {
        sandbox.run(&format!("demo {folder} {size} --row-kib 1 --stage complete")).exits(0);
        sandbox
            .run(&format!("verify {folder}/store --parents {folder}/parents --require-complete"))
            .exits(0);
    }
}

#[test]
fn every_report_fits_a_screen_and_full_shows_the_rest() {
    let sandbox = Sandbox::empty();
    sandbox.run("demo . --stage stopped --row-kib 2").exits(0);
    for command in ["reconcile", "slots", "provenance", "verify", "banks"] {
        let [brief, full] = ["", "--full"]
            .map(|flag| sandbox.run(&format!("{command} store --parents parents {flag}")).stdout);
        assert!(brief.lines().count() <= 45 && brief.contains("Add --full"), "{brief}");
        assert!(
            full.len() > brief.len() && !full.contains("Add --full") && !full.contains("... and"),
            "{full}"
        );
    }
    sandbox.run("reconcile store --parents parents --full").says("Spent $10.72116 ");
    // A person signs what it shows.
    assert!(!sandbox.run("review store --parents parents").stdout.contains("... and"));
}
