//! An operator's slip is caught before it is on record, and no check that was not made looks like a pass.

use serde_json::{Value, json};

use crate::common::{Sandbox, column};

const RECOVER: &str =
    "recover store --parents parents --owner inputs/owner.json --assessment inputs/assessment.json";

/// The reference collector's incident, with its parents and its inputs.
fn incident() -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.run("demo . --stage stopped --row-kib 1").exits(0);
    sandbox
}

/// A small store of attestor's own, at this stage.
fn native(stage: &str) -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.run(&format!("demo . --scenarios 8 --stage {stage}")).exits(0);
    sandbox
}

fn with_member(text: &str, key: &str, value: Value) -> String {
    let mut file: Value = serde_json::from_str(text).unwrap();
    file[key] = value;
    file.to_string()
}

#[test]
fn a_recovery_in_the_reference_format_checks_all_that_it_binds() {
    let sandbox = incident();
    let digest = "ab".repeat(32);
    let line = format!("{RECOVER} --successor {digest}");

    let without_parents = line.replace(" --parents parents", "");
    sandbox.run_harmless(&without_parents).exits(1).says("[parents-needed]").says("PARENTS_DIR");
    sandbox.run_harmless(&format!("{without_parents} --dry-run")).exits(1).says("--dry-run");
    for command in ["slots", "verify"] {
        let report = sandbox.run(&format!("{command} store --json")).stdout;
        let report: Value = serde_json::from_str(&report).unwrap();
        let suggested = column(&report["next"], "command");
        let recoveries: Vec<_> = suggested.iter().filter(|it| it.contains(" recover ")).collect();
        assert!(!recoveries.is_empty() && recoveries.iter().all(|it| it.contains("--parents")));
    }
    sandbox.run("verify store").says("parent");
    sandbox.run_harmless("review store --accept-all --out review.json").exits(2).says("--parents");

    for (file, key, value, said) in [
        ("assessment", "completed_observation", json!(99), "`completed_observations`"),
        ("assessment", "Paid-Work-Active", json!(true), "`paid_work_active`"),
        ("assessment", "model_call_count", json!(3), "other_incomplete_reader.model_call_count"),
        ("assessment", "other_incomplete_reader.model_call_count", json!(3), "write it as"),
        ("assessment", "exact_owner_instruction", json!("Go on."), "no assessment"),
        ("owner", "resend-all", json!(["failed"]), "`resend_all`"),
        ("owner", "new_allocation_usd", json!(0), "with its quotes"),
    ] {
        let path = format!("inputs/{file}.json");
        let original = sandbox.read(&path);
        sandbox.write(&path, with_member(&original, key, value));
        sandbox.run_harmless(&line).exits(1).says(said);
        sandbox.write(&path, original);
    }

    let by_file = format!("{RECOVER} --successor successor.txt --dry-run");
    let upper = digest.to_uppercase();
    for held in [
        digest.clone(),
        format!("\u{feff}{upper}\r\n"),
        format!("{digest}  next.json\n"),
        format!("# The next protocol\nSHA256 (next.json) = {digest}\n"),
    ] {
        sandbox.write("successor.txt", held);
        assert_eq!(sandbox.json(&by_file, 0)["successor_sha256"], digest);
    }
    let mistyped = digest.replacen('a', "o", 1);
    for (held, said) in [(&digest[1..], "64 hex"), (&mistyped, "64 hex"), ("\n", "empty")] {
        sandbox.write("successor.txt", held);
        sandbox.run(&by_file).exits(2).says(said);
    }

    let owner = with_member(&sandbox.read("inputs/owner.json"), "ticket", json!("OPS-7"));
    sandbox.write("inputs/owner.json", owner);
    sandbox.run(&line).exits(0).says("[keys-unchecked]").says("`ticket`").says(&digest);
}

#[test]
fn a_placeholder_is_nobodys_words_and_an_amount_needs_no_quotes() {
    let sandbox = native("stopped");
    for words in ["TEXT", "<text>", "...", "INSTRUCTION"] {
        let recover = format!("recover store --instruction '{words}'");
        sandbox.run_harmless(&recover).exits(1).says("placeholder");
        let settle = format!("settle store --status 500 --cost 0 --instruction '{words}'");
        sandbox.run_harmless(&settle).exits(2).says("placeholder");
    }
    sandbox
        .write("owner.json", r#"{"exact_owner_instruction": "Go on.", "new_allocation_usd": 0}"#);
    sandbox.run("recover store --owner owner.json").exits(0).says("attestor collect store");
    sandbox.run("verify store").exits(0);
    let misspelt = with_member(&sandbox.read("owner.json"), "resend-all", json!(["failed"]));
    sandbox.write("owner.json", misspelt);
    sandbox.run_harmless("recover store --owner owner.json").exits(1).says("[key-misspelt]");
    sandbox.write("claims.json", r#"{"completed_observations": 99}"#);
    sandbox.run_harmless("recover store --assessment claims.json").says("[keys-unchecked]");
}

#[test]
fn a_store_is_not_passed_over_for_the_log_beside_it_nor_its_damage_for_a_gate() {
    let sandbox = Sandbox::with("command-1");
    let log = Sandbox::with("inspect/finished");
    sandbox.write("published.eval", &log.files()[&log.find("logs/*.eval")]);
    sandbox.run("verify . --require-complete").exits(2).says("above the store");
    sandbox.write("score.csv", "accuracy,1.0\n");
    sandbox.append("store/plan.json", " ");
    sandbox.run("verify store --result score.csv").exits(1).says("Damaged").says("plan.json");
}

#[test]
fn each_command_ends_with_the_next_step() {
    let commands = [
        "reconcile store",
        "slots store",
        "verify store",
        "provenance store",
        "banks store",
        "explain store case-001/dense",
    ];
    let last_lines = |sandbox: &Sandbox, line: &str| {
        let printed = sandbox.run(&format!("{line} --full")).stdout;
        printed.rsplit("\n\n").next().unwrap().to_owned()
    };
    let (dead, recovered, damaged) = (native("stopped"), native("recovered"), native("stopped"));
    damaged.append(&damaged.find("store/events/*"), " ");
    for line in commands {
        let step = last_lines(&dead, line);
        assert!(step.contains("attestor recover") || step.contains("died"), "{line}: {step}");
        assert!(last_lines(&recovered, line).contains("attestor collect store"), "{line}");
        assert!(last_lines(&damaged, line).contains("docs/recovering.md"), "{line}");
    }
}

#[test]
fn something_that_is_no_store_is_called_what_it_is() {
    let sandbox = native("complete");
    sandbox.run("attest store --out statement.json").exits(0);
    sandbox.write("statement.json.sig", "-----BEGIN SSH SIGNATURE-----\n");
    sandbox.write("bank.json", sandbox.read(&sandbox.find("store/banks/*")));
    sandbox.write("store.tar.gz", b"\x1f\x8b\x08");
    sandbox.write("score.csv", "accuracy,1.0\n");
    std::fs::create_dir(sandbox.path("links")).unwrap();
    for name in ["plan.json", "budget", "events"] {
        let link = sandbox.path(&format!("links/{name}"));
        std::os::unix::fs::symlink(format!("../store/{name}"), link).unwrap();
    }
    for (path, said) in [
        ("store/plan.json", "is one file of the store store hint: name the store itself: attestor"),
        ("store/budget", "is a folder of the store store"),
        (".", "with 2 stores in it"),
        ("statement.json", "--attestation"),
        ("statement.json.sig", "is a signature"),
        ("bank.json", "is a bank"),
        ("store.tar.gz", "is an archive"),
        ("score.csv", "is not a store, a ledger or"),
        ("links", "cp -rL links"),
    ] {
        for command in ["verify", "reconcile", "slots", "provenance", "recover"] {
            sandbox.run(&format!("{command} {path}")).exits(2).says(said);
        }
    }
    sandbox.run("verify store/budget/000001.jsonl").exits(0);
}

#[test]
fn no_ending_of_verify_leaves_a_passing_junit_file() {
    let sandbox = native("complete");
    for (broken, why) in [
        ("missing", "missing is not a store"),
        ("store --attestation missing.json", "missing.json"),
        ("store --max-exposur 5", "--max-exposur"),
        ("store --max-held lots", "lots"),
        (".", "ci/reports/junit.xml"),
        ("store --parents . --max-exposur 5", "--max-exposur"),
    ] {
        sandbox.run("verify store --junit ci/reports/junit.xml").exits(0);
        assert!(!sandbox.read("ci/reports/junit.xml").contains("<failure"));
        sandbox.run(&format!("verify {broken} --junit=ci/reports/junit.xml")).exits(2);
        let written = sandbox.read("ci/reports/junit.xml");
        assert!(written.contains("<failure") && written.contains(why), "{written}");
    }
    for options in ["", "--no-such-gate"] {
        sandbox.run(&format!("verify store {options} --junit store/new/junit.xml")).exits(2);
        assert!(!sandbox.path("store/new").exists());
    }
}

#[test]
fn a_failed_gate_fails_every_command_that_takes_it_and_none_passes_on_damage() {
    let sandbox = native("recovered");
    for command in ["report", "export"] {
        let line = format!("{command} store --max-exposure 100 --out {command}");
        sandbox.run(&format!("{line}-passed")).exits(0);
        sandbox.run(&format!("{line}-failed --require-complete")).exits(1).says("FAILED");
        assert!(sandbox.path(&format!("{command}-failed")).exists());
    }
    sandbox.append(&sandbox.find("store/events/*"), " ");
    assert_eq!(sandbox.json("verify store --max-exposure 100", 1)["gates"][0]["passed"], false);
}
