//! Closing the books of a reference store: settling by hand, reviews, and what a signature covers.

use insta::assert_snapshot;
use serde_json::Value;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use crate::common::{Sandbox, assert_finding, column};
use crate::incident::*;

const SIGNED: &str = "--attestation statement.json --signers operator.signers --allow-later";

/// Has the store attested by a new key.
fn attest(sandbox: &Sandbox, store: &str) {
    new_key(sandbox, "operator", 1);
    sandbox.run(&format!("attest {store} --out statement.json --key operator")).exits(0);
}

/// Writes the key `name`, and `name.signers`, which allows it.
fn new_key(sandbox: &Sandbox, name: &str, seed: u8) {
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&[seed; 32]));
    sandbox.write(
        &format!("{name}.signers"),
        format!("{name} {}", key.public_key().to_openssh().unwrap()),
    );
    sandbox.write(name, key.to_openssh(LineEnding::LF).unwrap().as_bytes());
}

fn ids(sandbox: &Sandbox) -> Vec<String> {
    column(&sandbox.json(&format!("review {STORE}"), 0)["items"], "id")
}

/// The options that name the first held call, which is a parent's.
fn first_hold(sandbox: &Sandbox) -> String {
    let call = &sandbox.json(&format!("reconcile {STORE}"), 0)["uncertain_calls"][0];
    format!(
        "--ledger {} --call {} --instruction 'It is on the invoice.'",
        call["ledger"], call["index"]
    )
}

#[test]
fn a_hold_is_settled_once_and_corrected_only_on_purpose() {
    let sandbox = recovered();
    let hold = first_hold(&sandbox);
    let settle = |options: &str| format!("settle {STORE} {hold} {options}");
    sandbox.write("invoice.pdf", [0, 159, 146, 150]);
    sandbox.run_harmless(&settle("--cost 0.01 --dry-run")).exits(0).says("Dry run");
    assert_snapshot!(sandbox.run(&settle("--cost 0.01 --evidence invoice.pdf")).exits(0));
    sandbox.run_harmless(&settle("--cost '$0.010'")).exits(0).says("Already settled");
    sandbox
        .run_harmless(&settle("--cost 0"))
        .exits(1)
        .says("[settlement-refused]")
        .says("--replace");
    sandbox.run(&settle("--cost 9 --replace")).exits(0).says("[cost-above-hold]");
    assert_snapshot!(
        "reconcile_after_settling",
        sandbox.run(&format!("reconcile {STORE}")).exits(0)
    );
    // Without the parents their holds stay, and only what a cost has above its hold is added.
    let exposure = |line: &str| {
        sandbox.json(line, 0)["exposure_usd"].as_str().unwrap().parse::<f64>().unwrap()
    };
    assert_eq!(exposure("verify store"), exposure(&format!("verify {STORE}")));
    sandbox.run_harmless(&format!("settle store {hold} --cost 1")).exits(1).says("--parents");
}

#[test]
fn only_a_held_call_in_a_sealed_ledger_can_be_settled() {
    let sandbox = stopped();
    reader_calls(&sandbox, &[("uncertain", None)]);
    let settle =
        |call: &str| format!("settle {STORE} --ledger {call} --cost 0 --instruction words");
    sandbox.run("reconcile store").says("uncertain, with no cause recorded");
    for (call, why) in [
        ("budget/000003.jsonl --call 12", "is not sealed"),
        ("budget/000002.jsonl --call 1", "is not held"),
        ("budget/000002.jsonl --call 999", "has no call 999"),
        ("nowhere --call 1", "no ledger"),
    ] {
        sandbox.run_harmless(&settle(call)).exits(1).says(why);
    }
    sandbox.run(&format!("recover {STORE} --general --instruction words")).exits(0);
    sandbox.run(&settle("budget/000003.jsonl --call 12")).exits(0);
    sandbox.run("reconcile store").exits(0).says("held for 2 calls");
    sandbox.run(&format!("slots {STORE}")).says("sent-unknown");
}

#[test]
fn an_edited_or_missing_settlement_is_damage() {
    let settled = || recovered().and("settlement-1");
    settled().run(&format!("verify {STORE}")).exits(0);
    let edited = settled();
    edited.edit("store/settlements/000002.json", r#""cost_usd":"0.02""#, r#""cost_usd":"0.00""#);
    assert_finding(&edited.json(&format!("verify {STORE}"), 1), "file-malformed");
    let forged = settled();
    let path = forged.edit(
        "store/settlements/000002.json",
        r#""reservation_usd":""#,
        r#""reservation_usd":"9"#,
    );
    let mut file: Value = serde_json::from_str(&forged.read(&path)).unwrap();
    file["settlement_sha256"] = sha256(format!("{}\n", file["settlement"])).into();
    forged.write(&path, format!("{file}\n"));
    assert_finding(&forged.json(&format!("verify {STORE}"), 1), "settlement-invalid");
    let gap = settled();
    gap.remove("store/settlements/000001.json");
    assert_finding(&gap.json(&format!("verify {STORE}"), 1), "file-missing");
}

#[test]
fn a_signature_says_what_it_does_not_cover() {
    let sandbox = stopped().and("attestation-1");
    let verify = format!("verify {STORE} --attestation statement.json --signers allowed_signers");
    sandbox.run(&format!("{verify} --require-attested")).exits(3).says("covers all the evidence");
    let sandbox = sandbox.and("collector-recovery").and("settlement-1");
    sandbox.run(&verify).exits(1).says("FAILED --attestation");
    sandbox
        .run(&format!("{verify} --allow-later"))
        .exits(0)
        .says("covers only part")
        .says("2 settlements");
    sandbox.run(&format!("{verify} --require-attested")).exits(1).says("FAILED --require-attested");
    sandbox.run(&format!("attest {STORE} --out later.json")).exits(0);
    for parents in ["", "--parents parents"] {
        sandbox
            .run(&format!("verify store {parents} --attestation later.json --require-attested"))
            .exits(0);
    }
    sandbox.edit("later.json", r#""settled_usd":""#, r#""settled_usd":"1"#);
    assert_finding(
        &sandbox.json(&format!("verify {STORE} --attestation later.json"), 1),
        "claim-false",
    );
}

#[test]
fn a_review_covers_the_items_of_its_time_and_no_later_one() {
    let sandbox = stopped().and("accepted-words");
    attest(&sandbox, STORE);
    new_key(&sandbox, "reviewer", 2);
    let sign = |name: &str, decisions: &str| {
        sandbox.run(&format!("review {STORE} {decisions} --out {name}")).exits(0)
    };
    let gate = |reviews: &str| {
        sandbox.run(&format!(
            "verify {STORE} {SIGNED} --reviewers reviewer.signers --review {reviews}"
        ))
    };
    let early = ids(&sandbox);
    sign("first", "--accept-all --key reviewer");
    gate("first").exits(3).says("passed --review");
    sandbox.run(&format!("recover {STORE} {INPUTS}")).exits(0);
    let new: Vec<_> = ids(&sandbox).into_iter().filter(|id| !early.contains(id)).collect();
    gate("first").exits(1).says("no review covers").says("1 not reviewed");
    sign("second", &format!("--accept {} --key reviewer", &new[0][..8].to_uppercase()));
    gate("first second").exits(0);
    sign("no", &format!("--reject {} --note 'Not justified.' --key reviewer", new[0]));
    gate("first no second").exits(1).says("rejected by reviewer: Not justified.");
    sandbox.edit("no", "rejected", "accepted");
    gate("first second no").exits(1).says("the signature of no fails");
    sign("unsigned", "--accept-all");
    gate("unsigned").exits(1).says("is not signed");
    sign("own", "--accept-all --key operator");
    gate("own").exits(1).says("is not one that reviewer.signers allows");
    sandbox.append("reviewer.signers", &format!("\n{}", sandbox.read("operator.signers")));
    gate("own").exits(1).says("nobody can review their own run");
    sandbox
        .run(&format!("verify store {SIGNED} --reviewers reviewer.signers --review first"))
        .exits(2)
        .says("--parents");
    sandbox
        .run(&format!("verify {STORE} --reviewers reviewer.signers --review first"))
        .exits(2)
        .says("not the operator");
    sandbox.run_harmless(&format!("review {STORE} --accept 0123456789 --out none")).exits(2);

    let page = format!(
        "report {STORE} --out page.html {SIGNED} --reviewers reviewer.signers --review first"
    );
    sandbox.run(&page).exits(1);
    let page = sandbox.read("page.html");
    assert!(
        ["covers only part", "accepted by reviewer", "<strong>not reviewed"]
            .iter()
            .all(|it| page.contains(it))
    );
}

#[test]
fn a_first_version_review_keeps_its_decisions_and_covers_no_evidence() {
    let sandbox = recovered().and("settlement-1").and("review-1");
    assert_snapshot!("review_of_a_settled_store", sandbox.run(&format!("review {STORE}")).exits(0));
    attest(&sandbox, STORE);
    let gate = format!("{SIGNED} --reviewers reviewers --review review.json");
    sandbox
        .run(&format!("verify {STORE} {gate}"))
        .exits(1)
        .says("no review covers")
        .says("0 not reviewed");
    new_key(&sandbox, "second", 2);
    sandbox.append("reviewers", &format!("\n{}", sandbox.read("second.signers")));
    sandbox
        .run(&format!("review {STORE} --accept {} --key second --out new", ids(&sandbox)[0]))
        .exits(0);
    assert_snapshot!(
        "verify_of_a_reviewed_store",
        sandbox.run(&format!("verify {STORE} {gate} new")).exits(0)
    );
    let other = Sandbox::with("native-2").and("review-1");
    attest(&other, "store");
    other.run(&format!("verify store {gate}")).exits(1).says("a review of another run");
}

#[test]
fn bare_ledgers_can_be_gated_attested_and_moved() {
    let sandbox = Sandbox::empty();
    sandbox.write("run/provider-costs.jsonl", stopped().read("store/budget/000002.jsonl"));
    assert_snapshot!(sandbox.run("verify run --max-exposure 0.001").exits(1));
    sandbox.run("verify run --require-complete").exits(2).says("no plan");
    for command in ["attest", "export", "report"] {
        sandbox.run(&format!("{command} run/provider-costs.jsonl --out {command}")).exits(0);
    }
    std::fs::rename(sandbox.path("run"), sandbox.path("moved")).unwrap();
    sandbox.run("verify moved --attestation attest --require-attested --max-exposure 99").exits(0);
    let ledger = sandbox.read("moved/provider-costs.jsonl");
    sandbox.write(
        "moved/provider-costs.jsonl",
        ledger.split_inclusive('\n').take(2).collect::<String>(),
    );
    assert_finding(&sandbox.json("verify moved --attestation attest", 1), "attested-changed");
}

#[test]
fn a_reference_recovery_says_what_it_could_not_check_or_change() {
    let sandbox = stopped();
    let words = "Give the preparation more time.";
    sandbox.run("slots store").says(words).says("deadline has passed");
    sandbox
        .run_harmless(&format!("recover store --parents parents {INPUTS}"))
        .exits(1)
        .says("[words-differ]");
    let sandbox = sandbox.and("accepted-words");
    sandbox.write("protocol.json", "demo protocol 4");
    let digest = sha256("demo protocol 4");
    sandbox
        .run(&format!("recover store --parents parents {INPUTS}").replace(&digest, "protocol.json"))
        .exits(0)
        .says(&digest);
    assert!(sandbox.files().values().any(|bytes| String::from_utf8_lossy(bytes).contains(&digest)));
    let sandbox = recovered();
    sandbox.append("inputs/owner.json", "\r\n\n");
    sandbox.run_harmless(&format!("recover {STORE} {INPUTS}")).exits(0).says("Already recovered");
    sandbox.edit("inputs/owner.json", "Run", "Do run");
    sandbox.run_harmless(&format!("recover {STORE} {INPUTS}")).exits(0).says("[recovery-stands]");
}

#[test]
fn an_edit_that_no_digest_binds_is_still_contradicted() {
    let terminal = "store/provider-terminals/000004-000002.json";
    for (from, to, code) in [
        (r#""output_tokens":"#, r#""output_tokens":1"#, "record-mismatch"),
        (r#""event""#, r#""a":"content","event""#, "file-malformed"),
    ] {
        let sandbox = Sandbox::with("native-1");
        sandbox.edit(terminal, from, to);
        assert_finding(&sandbox.json("verify store", 1), code);
    }
    let sandbox = stopped();
    sandbox.edit("store/operator-segments/000003.json", "\n", "\n ");
    assert_finding(&sandbox.json(&format!("verify {STORE}"), 1), "file-malformed");
    let sandbox = stopped();
    let newest =
        sandbox.files().into_keys().rfind(|path| path.starts_with("store/events/")).unwrap();
    sandbox.edit(&newest, r#""recorded_at":"2"#, r#""recorded_at":"1"#);
    sandbox.run(&format!("verify {STORE}")).says("[event-backdated]");
}

#[test]
#[ignore = "needs ssh-keygen"]
fn signatures_get_the_answer_that_ssh_keygen_gives() {
    let sandbox = recovered();
    sandbox.run(&format!("attest {STORE} --out statement")).exits(0);
    let shell = |script: &str| {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-ec", script]).current_dir(sandbox.path("")).output().unwrap().status.success()
    };
    assert!(shell(
        "ssh-keygen -qN '' -t ecdsa -b 521 -f key; ssh-keygen -qN '' -t ed25519 -f ca; ssh-keygen -qs ca -I id -n me key.pub"
    ));
    for (signer, start, public, is_allowed) in [
        ("key", "me", "key", true),
        ("key", "me valid-after=\"20200101UTC\"", "key", true),
        ("key", "bad line\nme", "key", true),
        ("key", "!me", "key", false),
        ("key", "me cert-authority", "ca", false),
        ("key-cert.pub", "m* cert-authority", "ca", true),
        ("key-cert.pub", "other cert-authority", "ca", false),
        ("key-cert.pub", "me", "key", false),
    ] {
        sandbox.write("allowed", format!("{start} {}", sandbox.read(&format!("{public}.pub"))));
        assert!(shell(&format!(
            "rm -f statement.sig; ssh-keygen -Y sign -n attestor -f {signer} statement"
        )));
        let theirs =
            shell("ssh-keygen -Y verify -f allowed -I me -n attestor -s statement.sig < statement");
        let ours =
            sandbox.run(&format!("verify {STORE} --attestation statement --signers allowed"));
        assert_eq!(
            [theirs, ours.code == Some(0)],
            [is_allowed; 2],
            "{signer} under {start}: {ours}"
        );
    }
}

#[test]
fn deleting_a_reviewed_settlement_fails_the_review() {
    let sandbox = stopped().and("collector-recovery").and("settlement-1");
    new_key(&sandbox, "reviewer", 2);
    sandbox.run(&format!("review {STORE} --accept-all --key reviewer --out review")).exits(0);
    let gate = format!("verify {STORE} {SIGNED} --review review --reviewers reviewer.signers");
    sandbox.remove("store/settlements/000002.json");
    attest(&sandbox, STORE);
    sandbox.run(&gate).exits(1).says("reviewed settlements/000002.json");
    for signed in ["review", "review.sig"] {
        sandbox.run_harmless(&format!("verify {STORE} --junit {signed}")).exits(2);
    }
}

#[test]
fn an_invoice_can_be_attached_to_a_cost_that_was_settled_without_one() {
    let sandbox = recovered();
    let settle = format!(
        "settle {STORE} --instruction words --ledger budget/000001.jsonl --call 3 --cost 0.04"
    );
    sandbox.run(&settle).exits(0);
    sandbox.write("invoice", "four cents");
    let again = format!("{settle} --evidence invoice --replace");
    sandbox.run(&again).exits(0).says("settlements/000002.json");
    sandbox.run_harmless(&again).exits(0).says("Already settled");
}
