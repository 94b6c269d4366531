//! The cap is a true bound, it never slows a run in silence, and its refusals' advice works as it is given.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::internet::*;
use crate::scripted::*;
use crate::wrapped::*;

/// The options that a message suggests, from this one on.
fn suggested(said: &str, first: &str, words: usize) -> String {
    let mut rest = said.split_whitespace().skip_while(|word| *word != first);
    rest.by_ref().take(words).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_stop_lets_calls_in_flight_finish_and_is_remembered() {
    let setup = setup();
    let (run, worker) = start(&setup, &format!("{PLAIN} --stop-at 0.0015"), "");
    let calls = ["a", "b", "c"]
        .map(|text| (worker.request_answer(&chat_request(text)), setup.next_provider_request()));
    for (call, at_provider) in calls {
        at_provider.reply(200, &chat_completion("answer", "stop"));
        call.read_response().assert_status(200);
    }
    worker.request_answer(&chat_request("d")).read_response().assert_refusal(402, "--stop-at");
    assert_snapshot!(finish(run, &worker).exits(125));

    let (run, worker) = start(&setup, LINE, "");
    assert_eq!(replay(&worker, "a"), "answer");
    worker.request_answer(&chat_request("d")).read_response().assert_refusal(402, "--stop-at");
    finish(run, &worker).exits(125);
    let (run, worker) = start(&setup, &format!("{LINE} --stop-at 0.5"), "");
    buy(&setup, &worker, "d", "answer");
    finish(run, &worker).exits(0);
}

#[test]
fn waiting_is_announced_with_the_numbers_that_end_it() {
    for (limit, exit) in [("token", 0), ("working", 125), ("time", 125)] {
        let setup = setup();
        let (mut run, worker) = start(&setup, "--allowance 0.015 --config run.toml", "");
        let (first, at_provider) =
            (worker.request_answer(&chat_request("a")), setup.next_provider_request());
        let second = worker.request_answer(&chat_request("b"));
        run.wait_for_line("[calls-waiting]");
        at_provider.reply(200, &chat_completion("answer", "stop"));
        first.read_response().assert_status(200);
        second.answered_with(&setup, &chat_completion("answer", "stop")).assert_status(200);
        let eval = json!({
            "task": "t", "task_id": "t", "model": "openai/m",
            "created": "2026-01-01T00:00:00Z", "dataset": {}, "config": {},
        });
        let sample = json!({ "id": 1, "epoch": 1, "limit": { "type": limit, "limit": 1 } });
        let log = format!(
            r#"{{"version": 2, "status": "success", "eval": {eval}, "samples": [{sample}]}}"#
        );
        setup.sandbox.write("logs/2026-01-01T00-00-00+00-00_t_t.json", log);
        let said = finish(run, &worker).exits(exit).says("1 call waited");

        let options = suggested(&said.stderr, "--allowance", 4);
        let (run, worker) =
            start(&setup, &format!("{options} --config run.toml --replay none"), "");
        let both = ["a", "b"].map(|text| {
            (worker.request_answer(&chat_request(text)), setup.next_provider_request())
        });
        for (call, at_provider) in both {
            at_provider.reply(200, &chat_completion("answer", "stop"));
            call.read_response().assert_status(200);
        }
        finish(run, &worker).exits(0);
    }
}

fn prices() -> Value {
    let entry = |seller: &str, unit: &str| {
        json!({
            "litellm_provider": seller, "input_cost_per_token": 1e-6, "output_cost_per_token": 1e-5, "max_output_tokens": 900,
            "search_context_cost_per_query": { "search_context_size_low": 0.03 }, "web_search_billing_unit": unit,
        })
    };
    let grok = json!({ "litellm_provider": "xai", "input_cost_per_token": 1e-6, "output_cost_per_token": 1e-5 });
    json!({
        "gpt": entry("openai", ""), "claude": entry("anthropic", ""), "xai/grok": grok,
        "gemini/old": entry("gemini", "per_prompt"), "gemini/new": entry("gemini", "per_query"),
    })
}

/// Its tokens cost $0.01, and it made two searches.
fn searched(place: &str) -> Value {
    let mut usage = json!({ "input_tokens": 9000, "output_tokens": 100 });
    if place.contains("anthropic") {
        usage["server_tool_use"] = json!({ "web_search_requests": 2 });
        return json!({ "type": "message", "stop_reason": "end_turn", "content": [], "usage": usage });
    }
    if place.contains("googleapis") {
        let candidate = json!({ "finishReason": "STOP", "groundingMetadata": { "webSearchQueries": ["a", "", "b", "a"] } });
        return json!({ "candidates": [candidate], "usageMetadata": { "promptTokenCount": 9000, "candidatesTokenCount": 100 } });
    }
    if place.contains("/chat/") {
        let usage = json!({ "prompt_tokens": 9000, "completion_tokens": 100 });
        return json!({ "choices": [{ "finish_reason": "stop" }], "usage": usage });
    }
    if place.contains("x.ai") {
        usage["cost_in_usd_ticks"] = 200_000_000.into();
    }
    let item = |action| json!({ "type": "web_search_call", "action": { "type": action } });
    json!({ "status": "completed", "output": (["search", "open_page", "search"].map(item)), "usage": usage })
}

#[test]
fn a_providers_tool_is_admitted_as_advised_and_booked_with_its_fees() {
    let with_tool =
        |model, kind| json!({ "model": model, "max_tokens": 100, "tools": [{ "type": kind }] });
    let grounded = json!({ "tools": [{ "googleSearch": {} }] });
    let (gemini, openai) =
        ("generativelanguage.googleapis.com/v1beta/models", "api.openai.com/v1/responses");
    for (place, request, cost, gate) in [
        (openai.into(), with_tool("gpt", "web_search"), 0.03, 0),
        (openai.into(), with_tool("gpt", "code_interpreter"), 0.03, 1),
        ("api.openai.com/v1/chat/completions".into(), with_tool("gpt", "web_search"), 0.01, 1),
        (
            "api.anthropic.com/v1/messages".into(),
            with_tool("claude", "web_search_20250305"),
            0.03,
            0,
        ),
        ("api.x.ai/v1/responses".into(), with_tool("grok", "x_search"), 0.02, 0),
        (format!("{gemini}/old:generateContent"), grounded.clone(), 0.04, 0),
        (format!("{gemini}/new:generateContent"), grounded, 0.07, 0),
    ] {
        let net = Internet::new(|place| {
            json_reply(&if place.ends_with(".json") { prices() } else { searched(place) })
        });
        let (run, url) = (net.start("--allowance 0.5"), format!("https://{place}"));
        assert_eq!(run.post(&url, &request).0, 400);
        let advice = suggested(
            run.finish().exits(125).stderr.rsplit("hint:").next().unwrap(),
            "--max-call-usd",
            6,
        );
        let run = net.start(&advice);
        assert_eq!(run.post(&url, &request).0, 200);
        let said = run.finish().exits(0);
        assert_eq!(said.stderr.contains("[fee-unknown]"), gate == 1, "{said}");
        assert_eq!(net.setup.reported_and_held(), [cost, 0.0], "{place}");
        net.setup.sandbox.run("verify store --max-exposure 1").exits(gate);
    }
}

#[test]
fn verify_works_out_the_fees_again() {
    let net = Internet::new(|place| {
        json_reply(&if place.ends_with(".json") { prices() } else { searched(place) })
    });
    let run = net.start("--allowance 5 --max-call-usd 1");
    run.post(
        "https://api.openai.com/v1/responses",
        &json!({ "model": "gpt", "tools": [{ "type": "web_search" }] }),
    );
    run.finish().exits(0);
    net.setup.sandbox.run("export store --out all.db").exits(0);
    let db = rusqlite::Connection::open(net.setup.sandbox.path("all.db")).unwrap();
    let fee = db.query_row("SELECT usd FROM rates WHERE name = 'search_fee_usd'", [], |row| {
        row.get::<_, String>(0)
    });
    assert_eq!(fee.unwrap().parse(), Ok(0.01));
    net.setup.sandbox.edit("store/budget/000001.jsonl", r#""searches": 2"#, r#""searches": 3"#);
    net.setup.sandbox.run("verify store").exits(1).says("$0.04");
}

#[test]
fn openrouters_dearest_endpoint_is_reserved_or_else_ten_times_its_list() {
    // The request allows 200 tokens, which the list prices at $0.0002.
    for (has_endpoints, too_little, enough) in
        [(true, "0.0059", "0.0061"), (false, "0.0019", "0.0021")]
    {
        let net = Internet::new(move |place| {
            let pricing =
                |output| json!({ "pricing": { "prompt": "0", "completion": output }, "id": "m" });
            match place.rsplit('/').next() {
                Some("models") => json_reply(&json!({ "data": [pricing("0.000001")] })),
                Some("endpoints") if has_endpoints => json_reply(
                    &json!({ "data": { "endpoints": (["0.000001", "0.00003"].map(pricing)) } }),
                ),
                Some("endpoints") => (404, "text/plain", Vec::new()),
                _ => json_reply(&chat_completion("answer", "stop")),
            }
        });
        for (allowance, status) in [(too_little, 402), (enough, 200)] {
            let run = net.start(&format!("--allowance {allowance}"));
            assert_eq!(
                run.post("https://openrouter.ai/api/v1/chat/completions", &chat_request("a")).0,
                status
            );
            run.finish();
        }
    }
}

#[test]
fn one_models_table_leaves_the_others_to_the_list_and_is_compared_with_it() {
    let net = Internet::new(|place| {
        json_reply(&if place.ends_with(".json") { prices() } else { searched("anthropic") })
    });
    net.setup
        .sandbox
        .write("own.toml", "[prices.claude]\ninput_per_mtok = 1\noutput_per_mtok = 4\n");
    let ask = |run: &Wrapped, model| {
        let request = json!({ "model": model, "max_tokens": 90_000, "max_output_tokens": 90_000 });
        let place = if model == "gpt" {
            "api.openai.com/v1/responses"
        } else {
            "api.anthropic.com/v1/messages"
        };
        run.post(&format!("https://{place}"), &request).0
    };
    let run = net.start("--allowance 5 --config own.toml");
    assert_eq!((ask(&run, "claude"), net.places().len()), (200, 1));
    assert_eq!((ask(&run, "gpt"), net.places().len()), (200, 3));
    run.finish();
    let run = net.start("--config own.toml --replay none");
    assert_eq!(ask(&run, "claude"), 200);
    run.finish().says("[price-below-list] output_per_mtok");
    net.setup.sandbox.run("review store").says("the owner priced claude below the price list");
}

#[test]
fn starting_a_conversation_is_free_at_openai() {
    let net = Internet::new(|_| json_reply(&json!({ "id": "conv_1" })));
    let run = net.start("--allowance 1");
    assert_eq!(run.post("https://api.openai.com/v1/conversations", &json!({})).0, 200);
    run.finish().exits(0);
}

#[test]
fn a_paid_call_is_metered_whatever_its_deployment_is_called() {
    let net = Internet::new(|_| json_reply(&chat_completion("answer", "stop")));
    let run = net.start("--allowance 0.001 --config run.toml");
    let url = "https://api.openai.com/openai/deployments/conversations/chat/completions";
    assert_eq!(run.post(url, &chat_request("a")).0, 402);
    run.finish().exits(125);
}

#[test]
fn a_run_whose_files_are_lost_copies_them_and_fails() {
    let ledger = "store/budget/000001.jsonl";
    for harm in [
        "rm -r store".into(),
        format!("cp {ledger} copy; mv -f copy {ledger}"),
        "rm store/replies/*".to_owned(),
        "mv store old; cp -r old store".into(),
    ] {
        let setup = setup();
        let (run, worker) = start(&setup, PLAIN, "");
        buy(&setup, &worker, "question", "answer");
        let written = setup.sandbox.read(ledger);
        worker.run_and_exit(&harm);
        run.wait_for_exit().exits(125).says("[store-lost]").says("store-rescued-");
        assert_eq!(setup.sandbox.read(&setup.sandbox.find("store-rescued-*/budget/*")), written);
        setup.sandbox.find("store-rescued-*/replies/*");
        let copy = setup.sandbox.find("store-rescued-*/budget/*");
        setup.sandbox.run(&format!("reconcile {copy}")).says("$0.001");
    }
}
