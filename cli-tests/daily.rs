//! What an engineer looks at during and after a run: its status, its bill, its replies and its results.

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::{Sandbox, column, dollars};
use crate::guides::assert_shown;
use crate::scripted::*;
use crate::wrapped::*;

fn bill(sandbox: &Sandbox, stores: &str) -> Vec<std::collections::BTreeMap<String, String>> {
    sandbox.run(&format!("export {stores} --out bill.CSV")).exits(0);
    let text = sandbox.read("bill.CSV");
    sandbox.remove("bill.CSV");
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// `status` and the bill reach their figures by other ways than the audit does.
fn assert_agree_with_reconcile(sandbox: &Sandbox) {
    let (books, status) = (sandbox.json("reconcile store", 0), sandbox.json("status store", 0));
    for key in ["reported_usd", "held_usd", "settled_usd", "remaining_usd"] {
        assert_eq!(dollars(&status[key]), dollars(&books[key]), "{key}");
    }
    let rows = bill(sandbox, "store");
    let sum = |key: &str| rows.iter().map(|row| row[key].parse().unwrap_or(0.0)).sum::<f64>();
    assert!(
        (sum("cost_usd") - dollars(&books["reported_usd"]) - dollars(&books["settled_usd"])).abs()
            < 1e-9
    );
    assert!((sum("held_usd") - dollars(&books["held_usd"])).abs() < 1e-9);
}

#[test]
fn status_and_the_bill_agree_with_reconcile_on_every_stored_format() {
    for fixture in
        ["command-1", "command-2", "command-3", "command-4", "native-1", "native-2", "budget-1"]
    {
        let sandbox = Sandbox::with(fixture);
        assert_agree_with_reconcile(&sandbox);
    }
    assert_agree_with_reconcile(&crate::incident::recovered());
}

#[test]
fn status_follows_a_run_and_counts_what_a_kill_left_in_flight_as_held() {
    let setup = setup();
    let (run, worker) = start(&setup, "--allowance 0.015 --config run.toml --job main", "");
    buy(&setup, &worker, "a", "answer");
    let _calls =
        [worker.request_answer(&chat_request("b")), worker.request_answer(&chat_request("c"))];
    let _in_flight = setup.next_provider_request();
    wait_for("the note", || {
        (setup.sandbox.json("status store", 0)["calls"]["waiting"] == 1).then_some(())
    });
    let live = setup.sandbox.run("status store").exits(0);
    assert_shown("docs/spending.md", &live.stdout);
    let mut watcher = setup.sandbox.command("status store --watch");
    let mut watcher = watcher.stdout(std::process::Stdio::null()).spawn().unwrap();
    run.send_signal(Signal::KILL);
    run.wait_for_exit();
    assert!(watcher.wait().unwrap().success());
    assert_snapshot!(format!("{live}\n\n{}", setup.sandbox.run_harmless("status store")));
    assert_agree_with_reconcile(&setup.sandbox);
    // A power loss can tear the note, which is never synced.
    setup.sandbox.write("store/.status/000001.json", "{\"led");
    assert_agree_with_reconcile(&setup.sandbox);
    assert_eq!(setup.sandbox.json("status store", 0)["calls"]["replayed"], Value::Null);
}

#[test]
fn the_next_run_clears_the_temporary_files_of_a_killed_one_and_no_others() {
    let setup = setup();
    let folders = || setup.sandbox.files().into_keys().filter(|it| it.ends_with("/in-use")).count();
    let (run, _) = start(&setup, LINE, "");
    run.send_signal(Signal::KILL);
    run.wait_for_exit();
    assert_eq!(folders(), 1);
    let (run, worker) = start(&setup, &format!("{LINE} --resume"), "");
    run_once(&setup, &format!("{LINE} -- /bin/true")).exits(125).says("the same --budget");
    let other = setup.sandbox.command("run other --allowance 1 --config run.toml -- /bin/true");
    setup.start_command(other).wait_for_exit().exits(0);
    assert_eq!(folders(), 1);
    finish(run, &worker);
    assert_eq!(folders(), 0);
}

#[test]
fn a_bill_keeps_text_as_text_and_bills_no_store_twice() {
    let setup = setup();
    let (run, worker) = start(&setup, &format!("{PLAIN} --job '=1+1;\"é\",x'"), "");
    buy(&setup, &worker, "a", "answer");
    finish(run, &worker).exits(0);
    let rows = bill(&setup.sandbox, "store");
    assert_eq!(
        [&rows[0]["job"], &rows[0]["cost_usd"], &rows[0]["provider_id"]],
        ["'=1+1;\"é\",x", "0.001000", "req_1"]
    );
    assert!(rows[0]["time"].starts_with(&rows[0]["date"]));
    setup.sandbox.run_harmless("export store ./store --out bill.csv").exits(2).says("billed twice");
}

#[test]
fn replies_and_results_name_the_job_that_paid_and_the_one_that_used_them() {
    let setup = setup();
    let (run, worker) = start(&setup, &format!("{PLAIN} --job pilot"), "");
    buy(&setup, &worker, "a", "first");
    buy(&setup, &worker, "b", "unused");
    finish(run, &worker).exits(0);
    let (run, worker) =
        start(&setup, &format!("{PLAIN} --job main --replay all --result score"), "");
    replay(&worker, "a");
    buy(&setup, &worker, "c", "second\nline");
    worker.run_and_exit("echo 1 > score");
    run.wait_for_exit().exits(0);
    let lines = [
        "outputs store --job main",
        "outputs store --call 1/2",
        "outputs store --call 3/1",
        "provenance store",
        "reconcile store",
    ];
    let said = lines.map(|line| setup.sandbox.run(line));
    assert_shown("docs/spending.md", &said[0].stdout);
    // Each machine has its own shell.
    insta::with_settings!({ filters => [(r" +input /bin/sh.*\n", "")] }, {
        assert_snapshot!(said.map(|it| it.to_string()).join("\n\n"));
    });
    assert_eq!(
        column(&setup.sandbox.json("provenance store", 0)["results"], "cost_usd"),
        ["0.002000"]
    );
}

#[test]
fn a_pilot_is_scaled_up_unless_it_has_too_few_samples() {
    let pilot = |samples: u64, cap: &str| {
        let setup = setup();
        setup.sandbox.run("budget team.budget --allowance 0.05").exits(0);
        let (run, worker) =
            start(&setup, &format!("{cap} --config run.toml"), &format!("--limit {samples}"));
        let samples: Vec<_> = (0..samples).map(|id| {
            buy(&setup, &worker, &id.to_string(), "answer");
            let usage = json!({ "input_tokens": 100 + 10 * id, "output_tokens": 20 });
            let call = json!({ "event": "model", "uuid": id.to_string(), "model": "openai/m", "output": { "usage": usage } });
            json!({ "id": id, "epoch": 1, "events": [call] })
        }).collect();
        let eval = json!({
            "task": "t", "task_id": "t", "model": "openai/m", "created": "2026-01-01T00:00:00Z",
            "dataset": { "samples": 500 }, "config": { "limit": samples.len() },
        });
        let log = format!(
            r#"{{"version": 2, "status": "success", "eval": {eval}, "samples": {}}}"#,
            json!(samples)
        );
        setup.sandbox.write("logs/2026-01-01T00-00-00+00-00_t_t.json", log);
        (finish(run, &worker).exits(0), setup)
    };
    let (on_budget, _) = pilot(5, "--budget team.budget");
    on_budget.says("The budget may be $0.54 short").says("run store --budget team.budget --config");
    pilot(4, "--allowance 0.05").0.says("That was 4 of 500 samples, which is too few");
    let (said, setup) = pilot(5, "--allowance 0.05");
    let said = said.says("all would cost $0.41 to $0.59");
    let line =
        said.stderr.split_once("attestor run store").unwrap().1.split("\n\n").next().unwrap();
    let run = setup.start_command(command(&setup, &line.replace("\\\n", "")));
    let worker = setup.next_worker("command");
    assert_eq!(replay(&worker, "0"), "answer");
    buy(&setup, &worker, "5", "answer");
    finish(run, &worker).exits(0);
}
