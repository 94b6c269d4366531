//! What real providers report and real clients send, and what the ledger makes of it.

use std::io::Write;

use serde_json::{Value, json};

use crate::scripted::*;

const ONE: &str = "scenarios = ['a']; allowance_usd = '10'";

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn reply_with_usage(more: Value) -> Value {
    let mut reply = chat_completion("answer", "stop");
    reply["usage"] = with(reply["usage"].take(), more);
    reply
}

/// One slot that makes one call. Returns the setup, and all that `collect` printed.
fn one_call(
    settings: &str,
    request: Value,
    reply: &Value,
    exit: i32,
) -> (CollectSetup, crate::common::Transcript) {
    let setup = CollectSetup::new(ONE);
    setup.append_config(settings);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let request = with(chat_request("question"), request);
    worker.request_answer(&request).answered_with(&setup, reply).assert_status(200);
    worker.run_and_exit("echo done");
    let transcript = run.wait_for_exit().exits(exit);
    (setup, transcript)
}

#[test]
fn a_call_is_booked_at_the_dearest_reading_of_its_reply() {
    let dearer = "[prices.dear]; input_per_mtok = 0; output_per_mtok = 100";
    let priority = "input_per_mtok_priority = 0; output_per_mtok_priority = 150";
    let dated = "[prices.m-2026-01-01]; input_per_mtok = 0; output_per_mtok = 100";
    let plain = chat_completion("answer", "stop");
    for (settings, reply, due) in [
        ("", reply_with_usage(json!({ "total_tokens": 200 })), 0.005),
        ("", reply_with_usage(json!({ "cost": 0.004 })), 0.004),
        ("", reply_with_usage(json!({ "cost": 0 })), CALL_COST_USD),
        (dearer, with(plain.clone(), json!({ "model": "dear" })), 0.002),
        (dated, with(plain.clone(), json!({ "model": "m-2026-01-01" })), CALL_COST_USD),
        (priority, with(plain, json!({ "service_tier": "priority" })), 0.003),
    ] {
        let (setup, _) = one_call(settings, json!({}), &reply, 0);
        assert_eq!(setup.reported_and_held(), [due, 0.0], "{reply}");
    }
}

#[test]
fn a_cost_that_the_reply_does_not_show_stays_held_with_all_its_ids() {
    let prediction = json!({ "prediction": {} });
    for (request, usage, why, held) in [
        (
            json!({}),
            json!({ "prompt_tokens": 0, "completion_tokens": 0 }),
            "no token counts",
            RESERVATION_USD,
        ),
        (json!({}), json!({ "total_tokens": 50 }), "contradict", RESERVATION_USD),
        (prediction, json!({}), "`prediction`", 0.5),
    ] {
        let (setup, printed) = one_call("max_call_usd = 0.5", request, &reply_with_usage(usage), 0);
        printed.says("[call-held]").says(why);
        assert_eq!(setup.reported_and_held(), [0.0, held]);
        let reconciled = setup.sandbox.run("reconcile store");
        reconciled
            .says("X-Client-Request-Id attestor-")
            .says("provider's id: req_1, c1")
            .says("answered by m");
    }
}

#[test]
fn a_tier_with_no_rates_draws_a_warning_and_goes_on_record() {
    let reply = with(chat_completion("answer", "stop"), json!({ "service_tier": "priority" }));
    let (setup, printed) = one_call("", json!({}), &reply, 0);
    printed.says("[tier-unpriced]").says("input_per_mtok_priority");
    assert!(setup.store_contains(r#""service_tier": "priority""#));
}

#[test]
fn an_overrun_names_its_cause_and_the_setting_that_prevents_it() {
    let (unlimited, verbose) = (json!({ "max_tokens": null }), json!({ "completion_tokens": 900 }));
    for (settings, request, usage, remedy) in [
        ("", json!({}), verbose.clone(), "ignores_output_limit"),
        ("max_output_tokens = 50", unlimited, verbose.clone(), "default_output_tokens"),
        ("", json!({}), json!({ "cost": 3 }), "really charged"),
    ] {
        let (setup, _) = one_call(settings, request, &reply_with_usage(usage), 3);
        setup.sandbox.run("verify store").exits(3).says(remedy);
    }
    one_call(
        "ignores_output_limit = true; max_output_tokens = 900",
        json!({}),
        &reply_with_usage(verbose),
        0,
    );
}

#[test]
fn our_id_is_on_disk_before_the_request_leaves_and_a_default_limit_is_sent() {
    let setup = CollectSetup::new(ONE);
    setup.append_config("default_output_tokens = 30");
    let (_run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let _call =
        worker.request_answer(&with(chat_request("question"), json!({ "max_tokens": null })));
    let at_provider = setup.next_provider_request();
    assert_eq!(at_provider.body["max_tokens"], 30);
    let sent = at_provider.head.lines().find_map(|line| line.strip_prefix("x-client-request-id: "));
    assert!(setup.sandbox.read("store/budget/000001.jsonl").to_lowercase().contains(sent.unwrap()));
    setup.sandbox.run("slots store").says("1 running, none unfinished");
    setup.sandbox.run("reconcile store").says("$0.0015 is held for 1 call still running");
}

#[test]
fn an_error_event_with_final_usage_is_settled_on_it() {
    let setup = CollectSetup::new(ONE);
    let (_run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let call = worker.request_answer(&with(chat_request("question"), json!({ "stream": true })));
    let mut at_provider = setup.next_provider_request();
    at_provider.begin_stream();
    at_provider
        .send_event(with(reply_with_usage(json!({})), json!({ "error": { "code": "failed" } })));
    drop(at_provider);
    assert!(call.read_to_end().contains("failed"));
    assert_eq!(setup.reported_and_held(), [CALL_COST_USD, 0.0]);
}

#[test]
fn a_compressed_reply_is_passed_on_and_read_if_it_can_be() {
    let setup = CollectSetup::new(ONE);
    let (_run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(chat_completion("answer", "stop").to_string().as_bytes()).unwrap();
    let packed = packer.finish().unwrap();
    for encoding in ["gzip", "br"] {
        let mut call = worker.request_answer(&chat_request("question"));
        setup
            .next_provider_request()
            .reply_with_bytes(&format!("Content-Encoding: {encoding}\r\n"), &packed);
        let mut got = Vec::new();
        std::io::Read::read_to_end(&mut call.0, &mut got).unwrap();
        assert!(got.ends_with(&packed));
    }
    assert_eq!(setup.reported_and_held(), [CALL_COST_USD, RESERVATION_USD]);
}

#[test]
fn each_variable_leads_through_the_gateway_to_its_own_upstream_alone() {
    let (setup, judge, azure) =
        (CollectSetup::new(ONE), CollectSetup::new(ONE), CollectSetup::new(ONE));
    setup.append_config(&format!(
        "[upstream.env]; JUDGE_URL = '{}/judge/v1?key=SECRET'",
        judge.provider_url()
    ));
    let mut command = setup.sandbox.command(&CollectSetup::command_line(""));
    command.env("AZURE_OPENAI_ENDPOINT", azure.provider_url());
    let (run, worker) = (setup.start_command(command), setup.next_worker("adefault"));
    let deployment = "/openai/deployments/m/chat/completions";
    for (path, upstream, arrives_at) in [
        (
            "JUDGE_URL/v1/chat/completions?a=1".into(),
            &judge,
            "/judge/v1/chat/completions?key=secret&a=1",
        ),
        (format!("AZURE_OPENAI_ENDPOINT{deployment}"), &azure, deployment),
        ("v1/chat/completions".into(), &setup, "/v1/chat/completions"),
    ] {
        let call = worker.post(&format!("/answer/{path}"), "", &chat_request("question"));
        let at_provider = upstream.next_provider_request();
        assert!(
            at_provider.head.starts_with(&format!("post {arrives_at} ")),
            "{}",
            at_provider.head
        );
        at_provider.reply(200, &chat_completion("answer", "stop"));
        call.read_response().assert_status(200);
    }
    let refused = |path: &str| worker.post(path, "", &chat_request("question")).read_response();
    refused("/answer/ANTHROPIC_BASE_URL/v1/messages").assert_refusal(400, "no upstream.anthropic");
    refused("/answer/JUDGE_URL/v1/../moderations").assert_refusal(404, "not passed on");
    worker.run_and_exit(
        "env | grep -c '^\\(JUDGE_URL\\|AZURE_OPENAI_ENDPOINT\\|OPENAI_API_BASE\\)=.*/answer/' >count",
    );
    run.wait_for_exit().exits(3);
    assert_eq!(setup.sandbox.read("count"), "3\n");
    setup.sandbox.run("reconcile store").says("3 answered calls");
    assert!(
        [&setup, &judge, &azure].iter().all(|it| it.no_request_is_waiting())
            && !setup.store_contains("SECRET")
    );
}

#[test]
fn a_free_endpoint_is_passed_on_only_for_a_live_attempt() {
    let setup = CollectSetup::new("scenarios = ['a', 'b']; allowance_usd = '1'");
    let (_run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let count =
        || worker.post("/answer/v1/responses/input_tokens", "", &json!({ "model": "unpriced" }));
    count().answered_with(&setup, &json!({ "input_tokens": 3 })).assert_status(200);
    assert_eq!(setup.sandbox.read("store/budget/000001.jsonl"), "");
    worker.run_and_exit("exit 1");
    let _next = setup.next_worker("bdefault");
    count().read_response().assert_refusal(404, "no running attempt");
}

#[test]
fn a_refusal_that_a_worker_swallows_is_shown_with_the_setting_that_it_lacked() {
    let setup = CollectSetup::new(ONE);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    let unpriced = with(chat_request("question"), json!({ "model": "gpt-4.1" }));
    worker.request_answer(&unpriced).read_response().assert_status(400);
    worker.answer_and_exit();
    run.wait_for_exit().exits(3).says(r#"output_per_mtok under [prices."gpt-4.1"]"#);
}

#[test]
fn a_price_or_an_upstream_that_changes_between_segments_is_for_review() {
    let setup = CollectSetup::new(
        "scenarios = ['a', 'b', 'c']; allowance_usd = '1'; prices_file = 'list.json'",
    );
    let config = setup.sandbox.read("run.toml").split("[prices.m]").next().unwrap().to_owned();
    for (name, price, path, changes) in
        [("a", 5e-5, "/v1", 0), ("b", 5e-5, "/v1", 0), ("c", 1e-5, "/other/v1", 2)]
    {
        let list =
            json!({ "m": { "input_cost_per_token": 0, "output_cost_per_token": price }, name: {} });
        setup.sandbox.write("list.json", list.to_string());
        setup.sandbox.write("run.toml", config.replace("/v1", path));
        let run = setup.start_collector("--limit 1");
        setup.next_worker(&format!("{name}default")).answer_and_exit();
        run.wait_for_exit();
        assert_eq!(
            setup.sandbox.json("verify store", 0)["review"].as_array().unwrap().len(),
            changes
        );
    }
    setup
        .sandbox
        .run("verify store --full")
        .says("output_per_mtok from $50 to $10")
        .says("upstream of OPENAI_BASE_URL changed");
}

#[test]
fn any_edit_of_a_terminal_record_is_damage() {
    let (setup, _) = one_call("", json!({}), &chat_completion("answer", "stop"), 0);
    let path = "store/provider-terminals/000001-000001.json";
    let original = setup.sandbox.read(path);
    for (old, new) in
        [(r#"tokens":20"#, r#"tokens":21"#), ("end_turn", "refusal"), ("{", r#"{"text":"x","#)]
    {
        setup.sandbox.write(path, original.replacen(old, new, 1));
        setup.sandbox.run("verify store").exits(1).says(&path["store/".len()..]);
    }
}

#[test]
fn a_model_that_answers_in_anothers_place_is_booked_at_its_listed_price_or_warned_of() {
    let entry = |price: f64| json!({ "input_cost_per_token": "0", "output_cost_per_token": price, "input_cost_per_request": "0" });
    let list = json!({ "listed": entry(5e-5), "listed-2024-05-13": entry(1e-4) });
    for (served, due, warned) in [
        ("listed-2024-05-13", 0.002, false),
        ("listed-2026-01-01", CALL_COST_USD, false),
        ("other", CALL_COST_USD, true),
    ] {
        let setup = CollectSetup::new(&format!("{ONE}; prices_file = 'list.json'"));
        setup.sandbox.write("list.json", list.to_string());
        let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
        let reply = with(chat_completion("answer", "stop"), json!({ "model": served }));
        worker
            .request_answer(&with(chat_request("question"), json!({ "model": "listed" })))
            .answered_with(&setup, &reply)
            .assert_status(200);
        worker.run_and_exit("echo done");
        assert_eq!(run.wait_for_exit().exits(0).stdout.contains("[served-model-unpriced]"), warned);
        assert_eq!(setup.reported_and_held(), [due, 0.0]);
    }
}

#[test]
fn nothing_of_anthropics_in_a_preparation_goes_to_openais_upstream() {
    let setup = CollectSetup::new(ONE);
    let (_run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    for (path, headers) in [
        ("oauth/token", ""),
        ("messages/count_tokens", ""),
        ("moderations", "Anthropic-Version: 1\r\n"),
    ] {
        let call = worker.post(&format!("/formation/v1/{path}"), headers, &json!({}));
        call.read_response().assert_refusal(400, "no upstream.anthropic");
    }
}

#[test]
fn a_lower_bound_in_dollars_is_for_review() {
    let setup = CollectSetup::new("scenarios = ['a', 'b']; allowance_usd = '1'");
    setup.append_config("max_call_usd = 0.9");
    for name in ["adefault", "bdefault"] {
        let run = setup.start_collector("--limit 1");
        setup.next_worker(name).answer_and_exit();
        run.wait_for_exit();
        setup.sandbox.write("run.toml", setup.sandbox.read("run.toml").replace("0.9", "0.1"));
    }
    setup.sandbox.run("verify store --full").says("max_call_usd from $0.9 to $0.1");
}
