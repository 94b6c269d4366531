//! A run's life: stopping, crashing, and going on.

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::json;

use crate::common::{Sandbox, assert_finding, column};
use crate::scripted::*;

const TWO: &str = "scenarios = ['a', 'b']; allowance_usd = '1'";

#[test]
fn a_crash_needs_a_recovery_and_only_the_owner_resends_an_unknown_call() {
    let setup = CollectSetup::new("scenarios = ['a', 'b', 'c']; allowance_usd = '1'");
    let (sandbox, run) = (&setup.sandbox, setup.start_collector(""));
    setup.next_worker("adefault").answer_and_exit();
    let worker = setup.next_worker("bdefault");
    let _in_flight =
        (worker.request_answer(&chat_request("question")), setup.next_provider_request());
    sandbox.run("verify store").exits(4);
    sandbox.run(&CollectSetup::command_line("")).exits(4);
    run.send_signal(Signal::KILL);
    run.wait_for_exit();
    worker.wait_until_gone();
    setup.wait_until_inputs_are_removed();
    let mut story = vec![
        sandbox.run_harmless(&CollectSetup::command_line("")).exits(1).says("recovery-needed"),
    ];
    story.push(sandbox.run("recover store --instruction 'Carry on.'").exits(0));

    // The successor is killed before its first row, and no finished slot becomes sendable.
    let run = setup.start_collector("");
    setup.next_worker("cdefault");
    run.send_signal(Signal::KILL);
    run.wait_for_exit();
    setup.wait_until_inputs_are_removed();
    assert_eq!(setup.unfinished_slots(), ["b sent-unknown", "c unsent"]);
    sandbox
        .run_harmless("recover store --instruction 'Carry on.'")
        .exits(1)
        .says("decision-consumed");
    sandbox.run("recover store --instruction 'Carry on again.'").exits(0);
    let run = setup.start_collector("");
    setup.next_worker("cdefault").answer_and_exit();
    story.push(run.wait_for_exit().exits(3));

    sandbox.run("attest store --out before.json").exits(0);
    sandbox.run("recover store --instruction 'Pay again.' --resend b/default").exits(0);
    let run = setup.start_collector("");
    setup.next_worker("bdefault").answer_and_exit();
    let complete = run.wait_for_exit().exits(0);
    crate::guides::assert_shown("docs/collecting.md", &complete.stdout);
    story.push(complete);
    assert_eq!(
        (setup.requests_received.get(), setup.reported_and_held()),
        (4, [3.0 * CALL_COST_USD, RESERVATION_USD])
    );
    sandbox.run("verify store --require-complete --attestation before.json --allow-later").exits(0);
    sandbox.run("provenance store").says("b/default had an earlier attempt").says("owner_resend");
    sandbox.run_harmless(&CollectSetup::command_line("")).exits(0);
    assert_snapshot!(story.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n\n"));
}

#[test]
fn ctrl_c_keeps_the_answer_in_flight_and_releases_what_had_sent_none() {
    let setup =
        CollectSetup::new("scenarios = ['a', 'b', 'c', 'd']; allowance_usd = '1'; workers = 3");
    let mut run = setup.start_collector("");
    let [answering, preparing, idle] =
        ["adefault", "bdefault", "cdefault"].map(|name| setup.next_worker(name));
    preparing
        .request_preparation("one")
        .answered_with(&setup, &chat_completion("notes", "stop"))
        .assert_status(200);
    let (call, at_provider) =
        (answering.request_answer(&chat_request("question")), setup.next_provider_request());
    run.press_ctrl_c();
    idle.wait_until_gone();
    at_provider.reply(200, &chat_completion("answer", "stop"));
    call.read_response().assert_status(200);
    answering.run_and_exit("echo kept");
    assert_snapshot!(run.wait_for_exit().exits(130));
    setup.sandbox.run("verify store").exits(0);

    let run = setup.start_collector("--limit 1");
    let worker = setup.next_worker("bdefault");
    worker.request_preparation("one").answered_with(&setup, &chat_completion("new notes", "stop"));
    worker.finish_preparation("state").assert_status(200);
    worker.answer_and_exit();
    run.wait_for_exit().exits(3).says("Stopped at --limit");
    assert_eq!(
        column(&setup.sandbox.json("banks store", 0)["banks"], "state"),
        ["pending", "finished"]
    );
}

#[test]
fn a_second_ctrl_c_stops_at_once_and_holds_what_was_in_flight() {
    let setup = CollectSetup::new(TWO);
    let (mut run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let _in_flight =
        (worker.request_answer(&chat_request("question")), setup.next_provider_request());
    run.press_ctrl_c();
    run.send_signal(Signal::INT);
    run.wait_for_exit().exits(130).says("Stopped at once");
    worker.wait_until_gone();
    assert_eq!(
        (setup.unfinished_slots(), setup.reported_and_held()),
        (vec!["a sent-unknown".into()], [0.0, RESERVATION_USD])
    );
}

#[test]
fn running_out_of_allowance_releases_the_slot_until_the_owner_raises_it() {
    let setup = CollectSetup::new("scenarios = ['a', 'b']; allowance_usd = '0.0105'");
    let (sandbox, run) = (&setup.sandbox, setup.start_collector(""));
    setup.next_worker("adefault").answer_and_exit();
    let worker = setup.next_worker("bdefault");
    worker
        .request_answer(&chat_request("question"))
        .read_response()
        .assert_refusal(402, "allowance_exhausted");
    worker.run_and_exit("echo 'no answer, so no row'");
    let stopped = run.wait_for_exit().exits(3);
    sandbox.edit("run.toml", "0.0105", "2");
    let refused =
        sandbox.run_harmless(&CollectSetup::command_line("")).exits(1).says("allowance-changed");
    assert_snapshot!(format!("{stopped}\n\n{refused}"));
    let run = setup.start_collector("--raise-allowance 'Two dollars.'");
    setup.next_worker("bdefault").answer_and_exit();
    run.wait_for_exit().exits(0);
    sandbox.run("verify store --full").exits(0).says("the allowance was raised to $2");
    sandbox.edit("store/allowance-raises/000001.json", "Two", "Ten");
    assert_finding(&sandbox.json("verify store", 1), "admission-mismatch");
}

#[test]
fn a_worker_that_was_fixed_half_way_needs_a_reason_and_old_rows_keep_their_protocol() {
    let setup =
        CollectSetup::new("scenarios = ['a', 'b', 'c']; allowance_usd = '1'; max_failures = 1");
    let (sandbox, run) = (&setup.sandbox, setup.start_collector(""));
    setup.next_worker("adefault").answer_and_exit();
    setup.next_worker("bdefault").run_and_exit("exit 7");
    run.wait_for_exit().exits(3).says("too many slots failed").says("exit status: 7");
    sandbox.append("worker.sh", "# fixed\n");
    sandbox.run("recover store --instruction Fixed. --resend-all failed").exits(0);
    sandbox
        .run_harmless(&CollectSetup::command_line(""))
        .exits(1)
        .says("worker-changed")
        .says("worker.sh differs");
    let run = setup.start_collector("--changed 'A typo.'");
    ["bdefault", "cdefault"].into_iter().for_each(|name| setup.next_worker(name).answer_and_exit());
    run.wait_for_exit().exits(0);
    let protocols = column(&sandbox.json("provenance store", 0)["rows"], "protocol_sha256");
    assert!(protocols[0] != protocols[1] && protocols[1] == protocols[2]);
    sandbox.run("verify store --full").exits(0).says("the worker changed: A typo.");
}

#[test]
fn a_slot_has_its_limits_and_the_run_its_deadline() {
    let setup =
        CollectSetup::new("scenarios = ['a', 'b']; allowance_usd = '1'; slot_cost_usd = '0.0105'");
    let (run, worker) = (setup.start_collector("--limit 1"), setup.next_worker("adefault"));
    worker
        .request_answer(&chat_request("one"))
        .answered_with(&setup, &chat_completion("answer", "stop"))
        .assert_status(200);
    worker.request_answer(&chat_request("two")).read_response().assert_refusal(402, "slot's limit");
    worker.run_and_exit("exit 1");
    run.wait_for_exit().exits(3);
    setup.sandbox.edit("run.toml", "0.0105", "5");
    setup.sandbox.run_harmless(&CollectSetup::command_line("")).exits(1).says("plan-changed");

    let setup = CollectSetup::new(
        "scenarios = ['a', 'b']; allowance_usd = '1'; slot_seconds = 3; deadline_seconds = 3",
    );
    setup.start_collector("").wait_for_exit().exits(3).says("deadline");
    setup.sandbox.run_harmless(&CollectSetup::command_line("")).exits(1).says("deadline-over");
}

#[test]
fn an_overrun_stops_the_run_until_it_is_on_record() {
    let setup = CollectSetup::new(TWO);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let mut long = chat_completion("answer", "stop");
    long["usage"]["completion_tokens"] = json!(1000);
    worker
        .request_answer(&chat_request("question"))
        .answered_with(&setup, &long)
        .assert_status(200);
    worker.run_and_exit("echo paid");
    run.wait_for_exit().exits(3).says("cost more than its reservation");
    setup.sandbox.run_harmless(&CollectSetup::command_line("")).exits(1);
    setup.sandbox.run("recover store --instruction Noted.").exits(0);
    let run = setup.start_collector("");
    setup.next_worker("bdefault").answer_and_exit();
    run.wait_for_exit().exits(0);
}

#[test]
fn a_seal_that_cannot_be_written_leaves_the_facts_and_grants_nothing() {
    let setup = CollectSetup::new(TWO);
    let (run, worker) = (setup.start_collector("--limit 1"), setup.next_worker("adefault"));
    let obstacle = setup.sandbox.path("store/budget/000001.sealed.json");
    std::fs::create_dir(&obstacle).unwrap();
    worker.run_and_exit("exit 1");
    run.wait_for_exit().exits(2).says("cannot write budget/000001.sealed.json");
    std::fs::remove_dir(obstacle).unwrap();
    assert!(
        setup
            .sandbox
            .read(&setup.sandbox.find("store/unsealed-segments/*"))
            .contains(r#""state":"failed""#)
    );
    assert_eq!(setup.unfinished_slots(), ["a unsent"]);
    setup.sandbox.run_harmless(&CollectSetup::command_line("")).exits(1);
    setup.sandbox.run("recover store --instruction Go.").exits(0);
    setup.sandbox.run("verify store").exits(0);
}

#[test]
fn a_scenarios_file_reads_the_same_however_it_was_saved() {
    let setup = CollectSetup::new("scenarios_file = 'items.jsonl'; allowance_usd = 1");
    setup.sandbox.write("items.jsonl", "{\"id\": 1, \"q\": \"x\"}\n{\"id\": \"b\"}\n");
    let (run, worker) = (setup.start_collector("--limit 1"), setup.next_worker("1default"));
    assert_eq!(worker.input, r#"{"id": 1, "q": "x"}"#);
    worker.answer_and_exit();
    run.wait_for_exit().exits(3);
    setup.sandbox.write("items.jsonl", "{\"id\": 1, \"q\": \"y\"}\n{\"id\": \"b\"}\n");
    setup.sandbox.run(&CollectSetup::command_line("")).exits(1).says("scenario inputs");
    setup.sandbox.write("items.jsonl", "\u{feff}{\"q\":\"x\",\"id\":1}\r\n\r\n{\"id\": \"b\"}");
    let run = setup.start_collector("");
    setup.next_worker("bdefault").answer_and_exit();
    run.wait_for_exit().exits(0);
}

#[test]
fn a_bad_config_or_worker_creates_nothing() {
    let refusal = |settings: &str, line: &str| {
        let setup = CollectSetup::new(settings);
        setup.sandbox.write("twice.jsonl", "{\"id\": \"a\"}\n{\"id\": \"a\"}\n");
        let transcript = setup.sandbox.run_harmless(line).exits(2);
        assert!(!setup.sandbox.path("store").exists());
        transcript.stderr
    };
    let line = &CollectSetup::command_line("");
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
    let (setup, reference) = (CollectSetup::new(TWO), crate::incident::recovered());
    let line = CollectSetup::command_line("").replacen(
        "store",
        reference.path("store").to_str().unwrap(),
        1,
    );
    setup.sandbox.run(&line).exits(1).says("not-native");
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
fn a_stored_store_whose_ledgers_have_ids_and_rates_opens_whole() {
    let sandbox = Sandbox::with("native-2");
    assert_snapshot!(sandbox.run("reconcile store").exits(0));
    sandbox.run("verify store --require-complete").exits(0);
    sandbox.run("outputs store").says(r#""input_tokens": 100"#);
}

#[test]
fn a_worker_that_goes_on_after_a_refusal_gets_no_row() {
    let setup = CollectSetup::new("scenarios = ['a']; allowance_usd = '0.0105'");
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    worker
        .request_answer(&chat_request("one"))
        .answered_with(&setup, &chat_completion("answer", "stop"))
        .assert_status(200);
    worker.request_answer(&chat_request("two")).read_response().assert_status(402);
    worker.run_and_exit("echo partial");
    run.wait_for_exit().exits(3).says("its output is no result");
    assert_eq!(setup.sandbox.run("outputs store").stdout, "");
}

#[test]
fn a_scenario_is_known_by_its_id_its_task_id_or_its_position() {
    let setup = CollectSetup::new("scenarios_file = 'list.jsonl'; allowance_usd = '1'");
    let lines = "{\"id\": 7}\n{\"task_id\": \"b\", \"weight\": NaN}\n\n{\"question\": \"c\"}\n";
    setup.sandbox.write("list.jsonl", lines);
    let line = "collect store --config run.toml -- /bin/sh -c 'cat $ATTESTOR_INPUT'";
    setup.start_command(setup.sandbox.command(line)).wait_for_exit().exits(0);
    let outputs = setup.sandbox.run("outputs store").says("NaN");
    for key in ["7", "b", "3"] {
        assert!(outputs.stdout.contains(&format!(r#"["{key}", "default"]"#)), "{outputs}");
    }
}

#[test]
fn no_slot_starts_under_a_script_that_was_edited_meanwhile() {
    let setup = CollectSetup::new(TWO);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    setup.sandbox.append("worker.sh", "# edited\n");
    worker.answer_and_exit();
    run.wait_for_exit().exits(3).says("the worker was edited").says("--changed REASON");
}

#[test]
fn a_worker_in_a_process_group_of_its_own_dies_with_the_collector_too() {
    let setup = CollectSetup::new(TWO);
    let mut command = setup
        .sandbox
        .command(&CollectSetup::command_line("").replace("/bin/sh", "timeout 100 /bin/sh"));
    let mut run =
        command.env("PATH", "/usr/bin:/bin").env("TMPDIR", setup.sandbox.path("")).spawn().unwrap();
    let worker = setup.next_worker("adefault");
    run.kill().and_then(|()| run.wait()).unwrap();
    worker.wait_until_gone();
    setup.wait_until_inputs_are_removed();
}
