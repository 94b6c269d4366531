//! Attestations, gates, and the exported views.

use insta::assert_snapshot;
use serde_json::{Value, json};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use crate::common::{Sandbox, Transcript, assert_finding, column};
use crate::incident::*;

const CHECK: &str =
    "verify store --parents parents --attestation statement.json --signers allowed_signers";

fn attested() -> Sandbox {
    stopped().and("attestation-1")
}

/// Writes the key `key`, and makes it the only allowed signer.
fn new_signer(sandbox: &Sandbox, passphrase: Option<&str>) {
    let mut key = PrivateKey::from(Ed25519Keypair::from_seed(&[7; 32]));
    sandbox.write(
        "allowed_signers",
        format!("\u{feff}# ours\r\n\r\nsecond {}\r\n", key.public_key().to_openssh().unwrap()),
    );
    if let Some(passphrase) = passphrase {
        let kdf = ssh_key::Kdf::Bcrypt { salt: vec![1; 16], rounds: 1 };
        key = key.encrypt_with(ssh_key::Cipher::Aes256Ctr, kdf, 1, passphrase).unwrap();
    }
    // As it may look after it was pasted.
    sandbox.write("key", key.to_openssh(LineEnding::LF).unwrap().replace('\n', " \r\n  "));
}

#[test]
fn a_stored_attestation_holds_before_and_after_either_recovery() {
    attested().run(CHECK).exits(3).says("signed by operator, matches");
    for recovery in ["collector-recovery", "general-recovery-1"] {
        let sandbox = attested().and(recovery);
        sandbox.run(CHECK).exits(1).says("--allow-later");
        let check = &sandbox.json(&format!("{CHECK} --allow-later"), 0)["attestation"];
        assert_eq!([&check["holds"], &check["signer"]], [&json!(true), &json!("operator")]);
        sandbox.run("verify store --attestation statement.json").exits(2).says("--signers");
        sandbox.remove("statement.json.sig");
        sandbox
            .run("verify store --attestation statement.json --allow-later")
            .exits(0)
            .says("signature was not checked");
    }
}

#[test]
fn one_run_names_a_changed_a_removed_and_an_added_file() {
    let sandbox = attested();
    // None of these would show without the attestation.
    sandbox.edit("store/operator-segments/000003.json", "scratch_3a", "scratch_3c");
    sandbox.remove("store/events/000041.json");
    sandbox.write("store/notes.txt", "x");
    sandbox.run("verify store").exits(3);
    let findings = &sandbox.json(CHECK, 1)["findings"];
    let named: Vec<_> = column(findings, "code")
        .into_iter()
        .zip(column(findings, "path"))
        .take(4)
        .map(|(code, path)| format!("{code} {path}"))
        .collect();
    let expected = [
        "attested-changed operator-segments/000003.json",
        "attested-missing events/000041.json",
        "file-unexplained notes.txt",
        "history-rolled-back null",
    ];
    assert_eq!(named, expected);
}

#[test]
fn a_seal_that_no_recovery_wrote_is_unexplained() {
    let (sandbox, seal) = (attested(), "store/budget/000003.sealed.json");
    sandbox.write(seal, recovered().read(seal));
    assert_finding(&sandbox.json(CHECK, 1), "file-unexplained");
}

#[test]
fn a_stripped_foreign_or_outgrown_signature_fails() {
    let harmed = |harm: &dyn Fn(&Sandbox)| {
        let sandbox = attested();
        harm(&sandbox);
        sandbox.run(CHECK).exits(1)
    };
    harmed(&|it| drop(it.remove("statement.json.sig"))).says("signature-missing");
    harmed(&|it| drop(it.edit("statement.json", "{", "["))).says("signature-invalid");
    harmed(&|it| new_signer(it, None))
        .says("signature-invalid")
        .says("is not one that allowed_signers allows");
    harmed(&|it| drop(it.edit("statement.json", "\n", "\r\n")))
        .says("signature-invalid")
        .says("CRLF");
}

#[test]
fn claims_are_recomputed_also_after_the_store_has_moved_on() {
    for sandbox in [attested(), attested().and("collector-recovery")] {
        sandbox.remove("statement.json.sig");
        let honest = sandbox.read("statement.json");
        for (claim, lie) in [
            ("\"preparation-failed\"", "\"unsent\""),
            ("\"0.029195\"", "null"),
            ("\"2.720880\"", "\"1\""),
            ("smoke/", "other/"),
            ("\"held_usd\":\"1.57440\"", "\"held_usd\":\"0\""),
            ("\"rows_complete\":14", "\"rows_complete\":15"),
        ] {
            sandbox.write("statement.json", &honest);
            sandbox.edit("statement.json", claim, lie);
            for store in [STORE, "store"] {
                assert_finding(
                    &sandbox.json(&format!("verify {store} --attestation statement.json"), 1),
                    "claim-false",
                );
            }
        }
    }
}

#[test]
fn a_locked_key_signs_and_outside_files_are_bound() {
    let sandbox = stopped();
    new_signer(&sandbox, Some("open sesame"));
    sandbox.write("dumps/a.sql", "rows");
    let line = "attest store --out statement.json --key key --include dumps";
    sandbox.run_harmless(line).exits(2).says("passphrase of key is missing or wrong");
    Transcript::of(
        line,
        sandbox.command(line).env("ATTESTOR_KEY_PASSPHRASE", "open sesame").output().unwrap(),
    )
    .exits(0);
    let statement: Value = serde_json::from_str(&sandbox.read("statement.json")).unwrap();
    let digest = json!({ "sha256": sha256("rows"), "blake3": blake3::hash(b"rows").to_string() });
    assert_eq!(
        statement["subject"].as_array().unwrap().last().unwrap(),
        &json!({ "name": "../dumps/a.sql", "digest": digest })
    );
    sandbox.run(CHECK).exits(3).says("signed by second");
    sandbox.write("dumps/a.sql", "other rows");
    sandbox.run(CHECK).exits(1).says("[attested-changed] ../dumps/a.sql");
    sandbox.write("moved.sql", "rows");
    sandbox.run(&format!("{CHECK} --include moved.sql")).exits(1);
    sandbox.remove("dumps/a.sql");
    sandbox.run(CHECK).exits(1).says("[attested-missing] ../dumps/a.sql");
    sandbox.run(&format!("{CHECK} --include moved.sql")).exits(3);
}

#[test]
fn one_included_file_never_stands_in_for_another() {
    let harms: [fn(&Sandbox); 3] = [
        |it| it.write("dumps/a", "other"),
        |it| drop(it.remove("dumps/a")),
        |it| {
            [("dumps/a", "other"), ("dumps/c", "same")]
                .into_iter()
                .for_each(|(path, text)| it.write(path, text))
        },
    ];
    for harm in harms {
        let sandbox = stopped();
        [("dumps/a", "same"), ("dumps/b", "same"), ("dumps/c", "other")]
            .into_iter()
            .for_each(|(path, text)| sandbox.write(path, text));
        sandbox.run("attest store --out statement.json --include dumps").exits(0);
        harm(&sandbox);
        sandbox.run("verify store --attestation statement.json --include dumps").exits(1);
    }
}

#[test]
fn gates_are_exact_and_each_failure_is_one_in_junit() {
    let sandbox = recovered();
    let verify = |gates: &str| sandbox.run(&format!("verify {STORE} {gates}"));
    verify("--max-exposure 2.72088 --max-held 1.5744").exits(0);
    verify("--max-exposure 2.7208799999999999999999").exits(1);
    sandbox.run("verify store --max-exposure 2.72088").exits(0);
    sandbox.run("verify store --max-held 9").exits(2).says("--parents");
    sandbox.write("junit.xml", "from the last run");
    verify("--require-complete --max-held 1.57439 --max-exposure 3 --junit junit.xml")
        .exits(1)
        .says("2 gates did not pass");
    assert_snapshot!(sandbox.read("junit.xml"));
}

#[test]
fn no_output_replaces_a_file_or_enters_the_evidence() {
    let sandbox = attested();
    std::os::unix::fs::symlink("store/events", sandbox.path("link")).unwrap();
    for command in ["attest", "export", "report"] {
        for out in ["statement.json", "store/new", "link/new", "nowhere/new"] {
            sandbox.run_harmless(&format!("{command} {STORE} --out {out}")).exits(2);
        }
    }
    for junit in [
        "store/junit.xml",
        "parents/smoke/provider-costs.jsonl",
        &sandbox.find("parents/banks/*"),
        "statement.json",
        "link",
    ] {
        sandbox.run_harmless(&format!("{CHECK} --junit {junit}")).exits(2);
    }
    sandbox.remove("store/results/*");
    sandbox.run_harmless("attest store --out new.json").exits(1);
}

#[test]
fn the_export_has_every_record_with_exact_money() {
    let sandbox = stopped();
    sandbox.run(&format!("export {STORE} --out run.sqlite")).exits(0);
    let db = rusqlite::Connection::open(sandbox.path("run.sqlite")).unwrap();
    let count = |table: &str| {
        db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    assert_eq!(
        ["ledgers", "calls", "events", "slots", "rows", "findings"].map(count),
        [11, 90, 41, 1600, 14, 9]
    );
    let held = db.query_row("SELECT held_usd FROM slots WHERE slot = ?", [PREPARER], |row| {
        row.get::<_, String>(0)
    });
    assert_eq!(held.unwrap(), "0.52480");
}

#[test]
fn the_page_shows_damage_and_keeps_evidence_as_text() {
    let sandbox = stopped();
    sandbox.write("store/events/<img src=x>\u{202e}", "x");
    sandbox.run(&format!("report {STORE} --out page.html")).exits(1);
    let page = sandbox.read("page.html");
    for shown in [
        "Damaged: 1 fault found.",
        PREPARER,
        "1.146480",
        "Results finished just before a crash (5)",
        r"&#60;img src=x&#62;\u{202e}",
    ] {
        assert!(page.contains(shown), "{shown}");
    }
    let answer = sandbox.run("outputs store").stdout.split('"').nth(13).unwrap().to_owned();
    assert!(
        ["<img", "<script", "://", &format!("\"{answer}\"")]
            .iter()
            .all(|absent| !page.contains(absent))
    );
}

#[test]
fn the_page_has_one_figure_for_each_total_and_shows_code_as_code() {
    let sandbox = stopped();
    sandbox.run(&format!("report {STORE} --out page.html")).exits(0);
    let (page, money) = (sandbox.read("page.html"), sandbox.json(&format!("reconcile {STORE}"), 0));
    for (name, key) in
        [("Spent", "reported_usd"), ("Held", "held_usd"), ("Exposure", "exposure_usd")]
    {
        let figure = format!("{name} <strong title=\"${}\">", money[key].as_str().unwrap());
        assert_eq!(page.matches(&figure).count(), 1, "{figure}");
    }
    assert!(page.contains("<code>attestor recover</code>") && !page.contains('`'));
}

#[test]
fn completions_and_the_man_page_know_the_commands() {
    let sandbox = Sandbox::empty();
    sandbox.run("completions zsh").exits(0).says("--resend-all");
    sandbox.run("man").exits(0).says(".TH attestor").says("reconcile");
    sandbox.run("man --dir man1").exits(0);
    assert!(sandbox.read("man1/attestor-recover.1").contains("successor"));
}
