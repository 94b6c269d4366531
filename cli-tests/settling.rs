//! Settling a native store's holds by a provider's usage report, and spending what that frees.

use serde_json::{Value, json};

use crate::common::Sandbox;
use crate::scripted::*;

const HOUR: i64 = 3600;

/// A store with one answered call of 100 and 20 tokens, and one held call to each model.
fn with_holds(models: &[&str]) -> CollectSetup {
    let setup = CollectSetup::new("scenarios = ['a', 'b']; allowance_usd = '0.025'");
    setup.append_config("[prices.other]; input_per_mtok = 0; output_per_mtok = 50");
    let (run, worker) = (setup.start_collector("--limit 1"), setup.next_worker("adefault"));
    for model in models {
        let mut request = chat_request("held");
        request["model"] = json!(model);
        let call = worker.request_answer(&request);
        setup.next_provider_request().reply(500, &json!({}));
        call.read_response();
    }
    worker
        .request_answer(&json!({ "model": "m", "max_tokens": 20 }))
        .answered_with(&setup, &chat_completion("answer", "stop"));
    worker.run_and_exit("echo done");
    run.wait_for_exit().exits(3);
    setup
}

/// One page with one bucket, which runs over these hours from now.
pub fn page(hours: [i64; 2], model: Value, [input, output]: [u32; 2], has_more: bool) -> String {
    let [from, until] = hours.map(|hour| jiff::Timestamp::now().as_second() + hour * HOUR);
    let row = json!({ "model": model, "input_tokens": input, "output_tokens": output });
    json!({ "data": [{ "start_time": from, "end_time": until, "results": [row] }], "has_more": has_more }).to_string()
}

const SETTLE: &str = "settle store --instruction words --usage usage.json --lag 0";

#[test]
fn a_report_lowers_a_ceiling_and_a_better_one_frees_money_that_is_then_spent() {
    let setup = with_holds(&["m", "other"]);
    let sandbox = &setup.sandbox;
    sandbox.write("usage.json", page([-1, 1], json!("m"), [200, 60], false));
    sandbox.run_harmless(&SETTLE.replace(" --lag 0", "")).exits(1).says("[report-may-lag]");
    let file = std::fs::File::options().write(true).open(sandbox.path("usage.json")).unwrap();
    let now = std::time::SystemTime::now();
    file.set_modified(now + std::time::Duration::from_secs(2 * HOUR as u64)).unwrap();
    sandbox.run_harmless(SETTLE).exits(1).says("in the future");
    file.set_modified(now).unwrap();
    let said = sandbox.run(SETTLE).exits(0).says("1 held call to m cost at most $0.002");
    said.says("[holds-unproved] for other").says("[report-of-other-upstream]");
    assert_eq!(setup.reported_and_held(), [CALL_COST_USD, 0.012]);
    sandbox.run_harmless(SETTLE).exits(0).says("Already settled");
    sandbox.write(
        "usage.json",
        format!("\u{feff}{}\r\n", page([-1, 1], json!("m"), [100, 20], false)),
    );
    sandbox.run(SETTLE).exits(0).says("cost nothing");
    sandbox
        .run("settle store --instruction words --ledger budget/000001.jsonl --call 2 --cost 0.001")
        .exits(0);

    let (run, worker) = (setup.start_collector(""), setup.next_worker("bdefault"));
    worker.answer_and_exit();
    run.wait_for_exit().exits(0).says("$0.003 is spent").says("$0.022 is left");
    sandbox.run("verify store --require-complete --max-held 0").exits(0);
    sandbox.remove("store/settlements/000003.json");
    sandbox.run("verify store").exits(1).says("does not refer to the latest settlement");
}

#[test]
fn a_report_that_proves_nothing_is_refused_with_the_reason() {
    let setup = with_holds(&["m"]);
    let whole = page([-1, 1], json!("m"), [100, 20], false);
    let pages = |hours: [[i64; 2]; 2]| {
        let mut both: Value =
            serde_json::from_str(&page(hours[0], json!("m"), [100, 20], false)).unwrap();
        let second: Value =
            serde_json::from_str(&page(hours[1], json!("m"), [0, 0], false)).unwrap();
        both["data"].as_array_mut().unwrap().push(second["data"][0].clone());
        both.to_string()
    };
    for (report, why) in [
        (page([-1, 1], json!("m"), [100, 19], false), "less of m than was answered"),
        (page([-1, 1], json!("m"), [100, 9000], false), "other traffic"),
        (page([-2, 0], json!("m"), [100, 20], false), "must cover"),
        (page([1, 2], json!("m"), [100, 20], false), "must cover"),
        (page([-1, 1], json!("m"), [100, 20], true), "further pages"),
        (page([-1, 1], json!("m-2026-01-01"), [100, 20], false), "no row under that name"),
        (page([-1, 1], Value::Null, [100, 20], false), "grouped by model"),
        (pages([[-1, 1], [2, 3]]), "a page is missing"),
        (pages([[-1, 1], [0, 3]]), "twice"),
        (whole.replace("output_tokens", "other"), "is not a page"),
        (r#"{"data": [], "has_more": false}"#.into(), "covers no time"),
    ] {
        setup.sandbox.write("usage.json", report);
        setup.sandbox.run_harmless(SETTLE).exits(1).says(why);
    }
}

#[test]
fn a_decision_is_consumed_by_a_second_overrun_however_its_file_is_spaced() {
    let setup = CollectSetup::new("scenarios = ['a', 'b', 'c']; allowance_usd = '1'");
    let mut reply = chat_completion("long", "stop");
    reply["usage"]["completion_tokens"] = 900.into();
    for (name, exit) in [("adefault", 0), ("bdefault", 1)] {
        let (run, worker) = (setup.start_collector(""), setup.next_worker(name));
        worker.request_answer(&chat_request("question")).answered_with(&setup, &reply);
        worker.run_and_exit("echo done");
        run.wait_for_exit();
        setup.sandbox.run("recover store --instruction 'Go on.'").exits(exit);
    }
    setup
        .sandbox
        .write("owner.json", r#"{"new_allocation_usd":"0","exact_owner_instruction":"Go on."}"#);
    setup
        .sandbox
        .run_harmless("recover store --owner owner.json")
        .exits(1)
        .says("[decision-consumed]");
}

#[test]
fn a_stored_settlement_by_a_report_is_still_derived_the_same() {
    let sandbox = Sandbox::with("command-1").and("settlement-by-usage-1");
    sandbox.run("verify store --max-held 0.0002 --full").exits(0).says("by a usage report");
}
