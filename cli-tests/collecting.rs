//! A run's life: stopping, crashing, and going on.

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::json;

use crate::common::{Sandbox, assert_finding, column};
use crate::puppets::*;

const TWO: &str = "scenarios = ['a', 'b']; allowance_usd = '1'";

#[test]
fn a_crash_needs_a_recovery_and_only_the_owner_resends_an_unknown_call() {
    let stage = Stage::new("scenarios = ['a', 'b', 'c']; allowance_usd = '1'");
    let (sandbox, run) = (&stage.sandbox, stage.collect(""));
    stage.worker("adefault").answer_and_leave();
    let worker = stage.worker("bdefault");
    let _in_flight = (worker.ask(&request("question")), stage.incoming());
    sandbox.run("verify store").exits(4);
    sandbox.run(&Stage::line("")).exits(4);
    run.signal(Signal::KILL);
    run.end();
    worker.wait_until_gone();
    stage.wait_until_tidy();
    let mut story = vec![sandbox.run_harmless(&Stage::line("")).exits(1).says("recovery-needed")];
    story.push(sandbox.run("recover store --instruction 'Carry on.'").exits(0));

    // The successor is killed before its first row, and no finished slot becomes sendable.
    let run = stage.collect("");
    stage.worker("cdefault");
    run.signal(Signal::KILL);
    run.end();
    stage.wait_until_tidy();
    assert_eq!(stage.unfinished(), ["b sent-unknown", "c unsent"]);
    sandbox
        .run_harmless("recover store --instruction 'Carry on.'")
        .exits(1)
        .says("decision-consumed");
    sandbox.run("recover store --instruction 'Carry on again.'").exits(0);
    let run = stage.collect("");
    stage.worker("cdefault").answer_and_leave();
    story.push(run.end().exits(3));

    sandbox.run("attest store --out before.json").exits(0);
    sandbox.run("recover store --instruction 'Pay again.' --resend b/default").exits(0);
    let run = stage.collect("");
    stage.worker("bdefault").answer_and_leave();
    story.push(run.end().exits(0));
    assert_eq!((stage.bill.get(), stage.money()), (4, [3.0 * PRICE, RESERVATION]));
    sandbox.run("verify store --require-complete --attestation before.json").exits(0);
    sandbox.run("provenance store").says("b/default had an earlier attempt").says("owner_resend");
    sandbox.run_harmless(&Stage::line("")).exits(0);
    assert_snapshot!(story.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n\n"));
}

#[test]
fn ctrl_c_keeps_the_answer_in_flight_and_releases_what_had_sent_none() {
    let stage = Stage::new("scenarios = ['a', 'b', 'c', 'd']; allowance_usd = '1'; workers = 3");
    let mut run = stage.collect("");
    let [answering, preparing, idle] =
        ["adefault", "bdefault", "cdefault"].map(|name| stage.worker(name));
    preparing.prepare("one").answered(&stage, &completion("notes", "stop")).is(200);
    let (call, incoming) = (answering.ask(&request("question")), stage.incoming());
    run.interrupt();
    idle.wait_until_gone();
    incoming.reply(200, &completion("answer", "stop"));
    call.response().is(200);
    answering.leave("echo kept");
    assert_snapshot!(run.end().exits(130));
    stage.sandbox.run("verify store").exits(0);

    let run = stage.collect("--limit 1");
    let worker = stage.worker("bdefault");
    worker.prepare("one").answered(&stage, &completion("new notes", "stop"));
    worker.finish("state").is(200);
    worker.answer_and_leave();
    run.end().exits(3).says("Stopped at --limit");
    assert_eq!(
        column(&stage.sandbox.json("banks store", 0)["banks"], "state"),
        ["pending", "finished"]
    );
}

#[test]
fn a_second_ctrl_c_stops_at_once_and_holds_what_was_in_flight() {
    let stage = Stage::new(TWO);
    let (mut run, worker) = (stage.collect(""), stage.worker("adefault"));
    let _in_flight = (worker.ask(&request("question")), stage.incoming());
    run.interrupt();
    run.signal(Signal::INT);
    run.end().exits(130).says("Stopped at once");
    worker.wait_until_gone();
    assert_eq!(
        (stage.unfinished(), stage.money()),
        (vec!["a sent-unknown".into()], [0.0, RESERVATION])
    );
}

#[test]
fn running_out_of_allowance_releases_the_slot_until_the_owner_raises_it() {
    let stage = Stage::new("scenarios = ['a', 'b']; allowance_usd = '0.0105'");
    let (sandbox, run) = (&stage.sandbox, stage.collect(""));
    stage.worker("adefault").answer_and_leave();
    let worker = stage.worker("bdefault");
    worker.ask(&request("question")).response().refuses(402, "allowance_exhausted");
    worker.leave("echo 'no answer, so no row'");
    let stopped = run.end().exits(3);
    sandbox.edit("run.toml", "0.0105", "2");
    let refused = sandbox.run_harmless(&Stage::line("")).exits(1).says("allowance-changed");
    assert_snapshot!(format!("{stopped}\n\n{refused}"));
    let run = stage.collect("--raise-allowance 'Two dollars.'");
    stage.worker("bdefault").answer_and_leave();
    run.end().exits(0);
    sandbox.run("verify store").exits(0).says("the allowance was raised to $2");
    sandbox.edit("store/allowance-raises/000001.json", "Two", "Ten");
    assert_finding(&sandbox.json("verify store", 1), "admission-mismatch");
}

#[test]
fn a_worker_that_was_fixed_half_way_needs_a_reason_and_old_rows_keep_their_protocol() {
    let stage = Stage::new("scenarios = ['a', 'b', 'c']; allowance_usd = '1'; max_failures = 1");
    let (sandbox, run) = (&stage.sandbox, stage.collect(""));
    stage.worker("adefault").answer_and_leave();
    stage.worker("bdefault").leave("exit 7");
    run.end().exits(3).says("too many slots failed").says("exit status: 7");
    sandbox.append("worker.sh", "# fixed\n");
    sandbox.run("recover store --instruction Fixed. --resend-all failed").exits(0);
    sandbox
        .run_harmless(&Stage::line(""))
        .exits(1)
        .says("worker-changed")
        .says("worker.sh differs");
    let run = stage.collect("--changed 'A typo.'");
    ["bdefault", "cdefault"].into_iter().for_each(|name| stage.worker(name).answer_and_leave());
    run.end().exits(0);
    let protocols = column(&sandbox.json("provenance store", 0)["rows"], "protocol_sha256");
    assert!(protocols[0] != protocols[1] && protocols[1] == protocols[2]);
    sandbox.run("verify store").exits(0).says("the worker changed: A typo.");
}

#[test]
fn a_slot_has_its_limits_and_the_run_its_deadline() {
    let stage = Stage::new("scenarios = ['a', 'b']; allowance_usd = '1'; slot_cost_usd = '0.0105'");
    let (run, worker) = (stage.collect("--limit 1"), stage.worker("adefault"));
    worker.ask(&request("one")).answered(&stage, &completion("answer", "stop")).is(200);
    worker.ask(&request("two")).response().refuses(402, "slot's limit");
    worker.leave("exit 1");
    run.end().exits(3);
    stage.sandbox.edit("run.toml", "0.0105", "5");
    stage.sandbox.run_harmless(&Stage::line("")).exits(1).says("plan-changed");

    let stage = Stage::new(
        "scenarios = ['a', 'b']; allowance_usd = '1'; slot_seconds = 3; deadline_seconds = 3",
    );
    stage.collect("").end().exits(3).says("deadline");
    stage.sandbox.run_harmless(&Stage::line("")).exits(1).says("deadline-over");
}

#[test]
fn an_overrun_stops_the_run_until_it_is_on_record() {
    let stage = Stage::new(TWO);
    let (run, worker) = (stage.collect(""), stage.worker("adefault"));
    let mut long = completion("answer", "stop");
    long["usage"]["completion_tokens"] = json!(1000);
    worker.ask(&request("question")).answered(&stage, &long).is(200);
    worker.leave("echo paid");
    run.end().exits(3).says("cost more than its reservation");
    stage.sandbox.run_harmless(&Stage::line("")).exits(1);
    stage.sandbox.run("recover store --instruction Noted.").exits(0);
    let run = stage.collect("");
    stage.worker("bdefault").answer_and_leave();
    run.end().exits(0);
}

#[test]
fn a_seal_that_cannot_be_written_leaves_the_facts_and_grants_nothing() {
    let stage = Stage::new(TWO);
    let (run, worker) = (stage.collect("--limit 1"), stage.worker("adefault"));
    let obstacle = stage.sandbox.path("store/budget/000001.sealed.json");
    std::fs::create_dir(&obstacle).unwrap();
    worker.leave("exit 1");
    run.end().exits(2).says("cannot write budget/000001.sealed.json");
    std::fs::remove_dir(obstacle).unwrap();
    assert!(
        stage
            .sandbox
            .read(&stage.sandbox.find("store/unsealed-segments/*"))
            .contains(r#""state":"failed""#)
    );
    assert_eq!(stage.unfinished(), ["a unsent"]);
    stage.sandbox.run_harmless(&Stage::line("")).exits(1);
    stage.sandbox.run("recover store --instruction Go.").exits(0);
    stage.sandbox.run("verify store").exits(0);
}

#[test]
fn a_scenarios_file_reads_the_same_however_it_was_saved() {
    let stage = Stage::new("scenarios_file = 'items.jsonl'; allowance_usd = 1");
    stage.sandbox.write("items.jsonl", "{\"id\": 1, \"q\": \"x\"}\n{\"id\": \"b\"}\n");
    let (run, worker) = (stage.collect("--limit 1"), stage.worker("1default"));
    assert_eq!(worker.input, r#"{"id": 1, "q": "x"}"#);
    worker.answer_and_leave();
    run.end().exits(3);
    stage.sandbox.write("items.jsonl", "{\"id\": 1, \"q\": \"y\"}\n{\"id\": \"b\"}\n");
    stage.sandbox.run(&Stage::line("")).exits(1).says("scenario inputs");
    stage.sandbox.write("items.jsonl", "\u{feff}{\"q\":\"x\",\"id\":1}\r\n\r\n{\"id\": \"b\"}");
    let run = stage.collect("");
    stage.worker("bdefault").answer_and_leave();
    run.end().exits(0);
}

#[test]
fn a_bad_config_or_worker_creates_nothing() {
    let refusal = |settings: &str, line: &str| {
        let stage = Stage::new(settings);
        stage.sandbox.write("twice.jsonl", "{\"id\": \"a\"}\n{\"id\": \"a\"}\n");
        let transcript = stage.sandbox.run_harmless(line).exits(2);
        assert!(!stage.sandbox.path("store").exists());
        transcript.stderr
    };
    let line = &Stage::line("");
    let messages = [
        refusal("scenarios = ['a']; allowance_usd = '$5'", line),
        refusal("scenarios = ['a']; allowance_usd = 5; worker = 2", line),
        refusal("scenarios = ['a', 'a']; allowance_usd = 5", line),
        refusal("scenarios_file = 'twice.jsonl'; allowance_usd = 5", line),
        refusal(TWO, &line.replace("/bin/sh", "no-such-program")),
        refusal(TWO, &line.replace("store", ".")),
    ];
    assert_snapshot!(messages.concat());
}

#[test]
fn a_reference_collectors_store_is_not_continued() {
    let (stage, reference) = (Stage::new(TWO), crate::incident::recovered());
    let line = Stage::line("").replacen("store", reference.path("store").to_str().unwrap(), 1);
    stage.sandbox.run(&line).exits(1).says("not-native");
}

#[test]
fn a_stored_native_store_opens_whole() {
    let sandbox = Sandbox::with("native-1");
    assert_snapshot!(sandbox.run("verify store --require-complete").exits(0));
    assert_eq!(sandbox.run("outputs store").stdout.lines().count(), 6);
    // Nothing but a later record binds a release, so it is proved afresh.
    sandbox.edit("store/budget/000002.jsonl", "formation", "answer");
    sandbox.edit("store/budget/000002.jsonl", "formation", "answer");
    sandbox.run("verify store").exits(1).says("was released, but the evidence makes it");
}

#[test]
fn a_row_that_was_made_after_a_refusal_stays_on_the_review_list() {
    let stage = Stage::new("scenarios = ['a']; allowance_usd = '0.0105'");
    let (run, worker) = (stage.collect(""), stage.worker("adefault"));
    worker.ask(&request("one")).answered(&stage, &completion("answer", "stop")).is(200);
    worker.ask(&request("two")).response().is(402);
    worker.leave("echo partial");
    run.end().exits(0).says("row-after-refusal");
    stage.sandbox.run("verify store").exits(0).says("its worker was refused 1 call");
}

#[test]
fn no_slot_starts_under_a_script_that_was_edited_meanwhile() {
    let stage = Stage::new(TWO);
    let (run, worker) = (stage.collect(""), stage.worker("adefault"));
    stage.sandbox.append("worker.sh", "# edited\n");
    worker.answer_and_leave();
    run.end().exits(3).says("the worker was edited").says("--changed REASON");
}

#[test]
fn a_worker_in_a_process_group_of_its_own_dies_with_the_collector_too() {
    let stage = Stage::new(TWO);
    let mut command =
        stage.sandbox.command(&Stage::line("").replace("/bin/sh", "timeout 100 /bin/sh"));
    let mut run =
        command.env("PATH", "/usr/bin:/bin").env("TMPDIR", stage.sandbox.path("")).spawn().unwrap();
    let worker = stage.worker("adefault");
    run.kill().and_then(|()| run.wait()).unwrap();
    worker.wait_until_gone();
    stage.wait_until_tidy();
}
