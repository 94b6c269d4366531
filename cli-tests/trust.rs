//! A check that passes with no further option means what an auditor takes it to mean.

use rustix::process::Signal;

use crate::common::{Sandbox, column};
use crate::scripted::*;
use crate::wrapped::*;

/// One finished run that buys an answer, and writes it to `out/score`.
fn score(setup: &CollectSetup, options: &str, answer: &str) {
    let (run, worker) = start(setup, &format!("{PLAIN} --result out {options}"), "");
    buy(setup, &worker, "question", answer);
    setup.sandbox.write("out/score", answer);
    finish(run, &worker).exits(0);
}

#[test]
fn a_score_leads_to_the_run_that_made_it_and_to_its_replies() {
    let setup = setup();
    setup.sandbox.write("out/old", "left as it was");
    for (options, answer) in [("", "bad"), ("--replay none", "good"), ("--replay none", "worse")] {
        score(&setup, options, answer);
    }
    setup.sandbox.write("published", "good");
    setup
        .sandbox
        .run("verify store --result published")
        .exits(0)
        .says("run 2 of 3")
        .says("Reruns: 2");
    let (run, worker) = start(&setup, "--offline --result published", "");
    assert_eq!(replay(&worker, "question"), "good");
    finish(run, &worker).exits(0);
    setup.sandbox.write("folder/copy", "bad");
    let (run, worker) = start(&setup, "--offline --result folder", "");
    assert_eq!(replay(&worker, "question"), "bad");
    finish(run, &worker).exits(0);
    setup.sandbox.write("published", "best");
    for name in ["published", "mistyped"] {
        let line = format!("--offline --result {name} -- true");
        run_once(&setup, &line).exits(125).says("no run of this store");
    }
    for file in ["published", "out/old"] {
        setup
            .sandbox
            .run(&format!("verify store --result {file}"))
            .exits(1)
            .says("no run of this store wrote");
    }
    run_once(&setup, "--result made -- /bin/sh -c 'echo 100 >made'").exits(0);
    setup.sandbox.run("verify store --result made").exits(1).says("got no reply");
    let (run, worker) = start(&setup, &format!("{LINE} --result out"), "");
    replay(&worker, "question");
    finish(run, &worker).exits(0).says("[result-unwritten]");
}

#[test]
fn going_on_after_a_crash_is_no_rerun_but_turning_its_replies_down_is() {
    for (choice, reruns) in [("undelivered", 0), ("none", 1)] {
        let setup = setup();
        let (run, worker) = start(&setup, PLAIN, "");
        buy(&setup, &worker, "question", "bad");
        worker.run_and_exit("exit 1");
        run.wait_for_exit().exits(1);
        score(&setup, &format!("--replay {choice}"), "good");
        let kinds = column(&setup.sandbox.json("review store", 0)["items"], "kind");
        assert_eq!(kinds.iter().filter(|kind| *kind == "rerun").count(), reruns);
    }
}

#[test]
fn taking_over_every_reply_of_a_run_that_left_a_partial_result_is_no_rerun() {
    let setup = setup();
    let (run, worker) = start(&setup, &format!("{PLAIN} --result out"), "");
    buy(&setup, &worker, "question", "first");
    worker.run_and_exit("echo partial >out; exit 1");
    run.wait_for_exit().exits(1);
    let (run, worker) = start(&setup, &format!("{PLAIN} --result out --replay unfinished"), "");
    assert_eq!(replay(&worker, "question"), "first");
    buy(&setup, &worker, "question", "second");
    setup.sandbox.write("out", "whole");
    finish(run, &worker).exits(0);
    let said = setup.sandbox.run("verify store --result out").says("1 bought and 1 replayed");
    assert!(!said.stdout.contains("Reruns"), "{said}");
}

#[test]
fn going_on_after_the_allowance_ran_out_is_no_rerun() {
    let setup = setup();
    let (run, worker) = start(&setup, "--allowance 0.0105 --config run.toml --result out", "");
    buy(&setup, &worker, "question", "first");
    worker.request_answer(&chat_request("more")).read_response().assert_refusal(402, "allowance");
    setup.sandbox.write("out", "partial");
    finish(run, &worker).exits(125);
    let (run, worker) = start(&setup, "--allowance 1 --config run.toml --replay undelivered", "");
    buy(&setup, &worker, "question", "second epoch");
    finish(run, &worker).exits(0);
    let kinds = column(&setup.sandbox.json("review store", 0)["items"], "kind");
    assert!(kinds.iter().all(|kind| kind != "rerun"), "{kinds:?}");
}

#[test]
fn a_result_of_a_run_that_failed_is_neither_complete_nor_hidden_by_the_next() {
    let setup = setup();
    let (run, worker) = start(&setup, &format!("{PLAIN} --result first"), "");
    buy(&setup, &worker, "question", "bad");
    worker.run_and_exit("echo bad >first; exit 1");
    run.wait_for_exit().exits(1);
    score(&setup, "--replay undelivered", "good");
    setup
        .sandbox
        .run("verify store --require-complete --result first")
        .exits(1)
        .says("did not finish")
        .says("Reruns: 1");
}

#[test]
fn an_option_is_not_quoted_as_the_owners_words() {
    let setup = setup();
    let (run, worker) = start(&setup, PLAIN, "");
    run.send_signal(Signal::KILL);
    worker.wait_until_gone();
    drop(run);
    run_once(&setup, "--resume --allowance 5 -- true").exits(0);
    let said = setup.sandbox.run("review store").says("given --resume").says("given an allowance");
    assert!(!said.stdout.contains("owner said"), "{said}");
}

#[test]
fn a_cost_must_follow_from_its_tokens_and_rates() {
    let setup = setup();
    let (run, worker) = start(&setup, PLAIN, "");
    buy(&setup, &worker, "question", "answer");
    run.send_signal(Signal::KILL);
    worker.wait_until_gone();
    let path = "store/budget/000001.jsonl";
    let ledger = setup.sandbox.read(path);
    setup.sandbox.run("verify store").exits(3);
    let without = |key: &str| {
        let lines =
            ledger.lines().map(|line| serde_json::from_str::<serde_json::Map<_, _>>(line).unwrap());
        lines
            .map(|mut line| (line.remove(key), serde_json::Value::from(line).to_string() + "\n").1)
            .collect()
    };
    for edited in [
        ledger.replace(r#""actual_cost_usd": "0.001"#, r#""actual_cost_usd": "0.000"#),
        without("rates"),
        without("tokens"),
    ] {
        setup.sandbox.write(path, edited);
        setup.sandbox.run("verify store").exits(1).says("[ledger-invalid]");
    }
}

#[test]
fn the_page_and_the_export_stand_alone() {
    let setup = setup();
    score(&setup, "", "good");
    setup.sandbox.run("report store --out page.html").exits(0);
    setup.sandbox.run("export store --out run.sqlite").exits(0);
    let db = rusqlite::Connection::open(setup.sandbox.path("run.sqlite")).unwrap();
    let page = setup.sandbox.read("page.html");
    for query in [
        "SELECT evidence_sha256 FROM summary",
        "SELECT substr(not_before, 1, 16) FROM calls",
        "SELECT request_id FROM calls",
        "SELECT host FROM calls",
        "SELECT sha256 FROM results",
        "SELECT '<td>' || name FROM models",
    ] {
        let text: String = db.query_row(query, [], |row| row.get(0)).unwrap();
        assert!(page.contains(&text), "{query}: {text}");
    }
}

#[test]
fn a_file_of_the_wrong_kind_is_named_as_such() {
    let sandbox = Sandbox::empty();
    sandbox.write("store.zip", b"PK\x03\x04rest");
    sandbox.run("verify store.zip").exits(2).says("unpack it");
    sandbox.write("run.toml", "allowance_usd = 1\nscenarios = [\n  12,\n]\n");
    sandbox
        .run("collect store --config run.toml -- true")
        .exits(2)
        .says(r#"`scenarios` takes text, so write "12""#);
    sandbox.write("owner.json", r#"{"exact_owner_instruction": 7, "new_allocation_usd": 0}"#);
    sandbox
        .run("recover store --owner owner.json")
        .exits(2)
        .says("`exact_owner_instruction` is a number");
}
