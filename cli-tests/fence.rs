//! With nothing set up, every model call is seen and priced, and whatever was not seen is on record.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::internet::*;
use crate::scripted::*;

const GROQ: &str = "https://api.groq.com/openai/v1/chat/completions";
/// Nothing in its name suggests an API.
const CORP: &str = "https://judge.corp.test/v1/chat/completions";

fn entry(seller: &str, output: f64) -> Value {
    json!({ "litellm_provider": seller, "input_cost_per_token": 0, "output_cost_per_token": output, "max_output_tokens": 900 })
}

fn list() -> Value {
    let mut sonar = entry("perplexity", 5e-5);
    sonar["search_context_cost_per_query"] = json!({ "low": 0.005, "high": 0.012 });
    json!({ "m": entry("openai", 5e-5), "groq/m": entry("groq", 5e-5), "together_ai/m": entry("together_ai", 1e-4), "xai/m": entry("xai", 5e-5), "perplexity/m": sonar })
}

pub fn internet() -> Internet {
    Internet::new(|place| match place {
        _ if place.ends_with(".json") => json_reply(&list()),
        _ if place.starts_with("api.x.ai") => (403, "application/json", b"{}".into()),
        _ => json_reply(&chat_completion("answer", "stop")),
    })
}

fn ask(run: &Wrapped, url: &str) -> u16 {
    run.post(url, &chat_request("question")).0
}

pub fn hosts(net: &Internet) -> String {
    let report = net.setup.sandbox.json("reconcile store", 0);
    report["hosts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {} ", it["name"], it["treatment"]).replace('"', ""))
        .collect()
}

#[test]
fn each_provider_is_capped_at_its_own_price_and_replayed() {
    let (net, together) = (internet(), "https://api.together.xyz/v1/chat/completions");
    let run = net.start("--allowance 0.022");
    assert_eq!([GROQ, together, together].map(|url| ask(&run, url)), [200, 200, 402]);
    run.finish().exits(125);
    insta::assert_snapshot!(
        net.setup
            .sandbox
            .run("reconcile store")
            .stdout
            .split("\n\n")
            .filter(|it| it.contains("api."))
            .collect::<String>()
    );
    net.setup.sandbox.run("verify store").exits(0).says("the whole bill");
    let run = net.start("--offline");
    assert_eq!([GROQ, together, together].map(|url| ask(&run, url)), [200, 200, 400]);
    run.finish().exits(125);
    assert_eq!(net.places().len(), 3, "the list, and two calls");
}

#[test]
fn an_old_list_serves_only_if_no_new_one_can_be_had() {
    let net = Internet::new(|place| match place.ends_with(".json") {
        true => (404, "text/plain", Vec::new()),
        false => json_reply(&chat_completion("answer", "stop")),
    });
    let run = net.start("--allowance 1");
    assert_eq!(ask(&run, GROQ), 400);
    run.finish().exits(125).says("404").says("--prices");
    let copy = "cache/attestor/litellm-prices.json";
    net.setup.sandbox.write(copy, list().to_string());
    let file = std::fs::File::options().write(true).open(net.setup.sandbox.path(copy)).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(3 * 24 * 3600 + 60)).unwrap();
    let run = net.start("");
    assert_eq!(ask(&run, GROQ), 200);
    run.finish().exits(0).says("[prices-stale]").says("3 days");
}

#[test]
fn an_address_is_found_wherever_the_command_may_find_it() {
    for (file, text, options) in [
        (".env", "\u{feff}# mine\r\nexport OPENAI_API_BASE = \"https://judge.corp.test\"\r\n", ""),
        ("task.py", "client = OpenAI(base_url='https://JUDGE.corp.test')", ""),
        (".env.local", "OPENAI_BASE_URL=https://judge.corp.test", ""),
        ("other.txt", "", "--meter judge.corp.test"),
    ] {
        let net = internet();
        net.setup.sandbox.write(file, text);
        let run = net.start(&format!("--allowance 1 {options}"));
        assert!(
            !run.variables.keys().any(|it| it.ends_with("_BASE_URL") || it.ends_with("_API_BASE"))
        );
        assert_eq!(ask(&run, CORP), 200);
        run.finish().exits(0);
        // The store remembers it.
        net.setup.sandbox.write(file, "");
        let run = net.start("--replay none");
        assert_eq!(ask(&run, CORP), 200);
        run.finish().exits(0);
        assert_eq!(hosts(&net), "judge.corp.test metered ", "{file}");
    }
}

#[test]
fn a_dotenv_that_could_lead_round_the_cap_stops_the_start() {
    let net = internet();
    for (text, editor, cause) in [
        ("A=1\nJUDGE=https://llm.corp.test/a b\n", "", ".env:2 cannot be read"),
        ("# a\r\n# b\rJUDGE=https://llm.corp.test/a b\r", "", ".env:3 cannot be read"),
        ("https_proxy=http://127.0.0.1:3128\n", "vscode", "would replace attestor's proxy"),
    ] {
        net.setup.sandbox.write(".env", text);
        let mut command = net.command("--allowance 1");
        command.env("TERM_PROGRAM", editor);
        net.setup.start_command(command).wait_for_exit().exits(125).says(cause);
    }
}

#[test]
fn other_hosts_are_passed_unopened_and_put_on_record() {
    let net = internet();
    let (run, own) = (net.start("--allowance 1"), net.setup.sandbox.path("own.pem"));
    assert_eq!(
        run.send("GET https://data.corp.test/set", &Value::Null, own.to_str().unwrap()).unwrap().0,
        200
    );
    // A protocol in which the server speaks first.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = run.connect(&server.local_addr().unwrap().to_string(), None).unwrap();
    server.accept().unwrap().0.write_all(b"hello").unwrap();
    let mut greeting = String::new();
    client.read_to_string(&mut greeting).unwrap();
    assert_eq!((&*greeting, ask(&run, GROQ)), ("hello", 200));
    run.finish().exits(0).says("[hosts-passed]").says("data.corp.test");
    let gate = "verify store --max-exposure 1";
    net.setup.sandbox.run(gate).exits(1).says("add --pass data.corp.test --pass 127.0.0.1:");
    net.setup.sandbox.run(&format!("{gate} --pass data.corp.test")).exits(1);
    let cleared = format!("{gate} --pass HTTPS://Data.corp.test/ --pass localhost");
    let said = net.setup.sandbox.run(&cleared).exits(0).says("unseen");
    assert!(!said.stdout.contains("whole bill"), "{said}");
    net.setup.sandbox.run("review store").says("data.corp.test");
    net.setup.sandbox.edit("store/hosts/000001.jsonl", "data.corp", "date.corp");
    net.setup.sandbox.run("verify store").exits(1).says("hosts/000001.jsonl");
}

#[test]
fn what_cannot_be_metered_is_refused_until_the_user_takes_the_cap_off() {
    let net = internet();
    let (speech, own) =
        ("https://api.groq.com/openai/v1/audio/speech", net.setup.sandbox.path("own.pem"));
    let pinned = |run: &Wrapped| {
        run.send(&format!("POST {GROQ}"), &chat_request("a"), own.to_str().unwrap())
    };
    let run = net.start("--allowance 1");
    assert!(pinned(&run).is_err());
    assert_eq!(
        [speech, "https://api.groq.com/x/../openai/v1/chat/completions"].map(|url| ask(&run, url)),
        [404, 404]
    );
    run.finish().exits(125).says("would not talk").says("--unmetered api.groq.com");
    assert!(net.places().is_empty());
    let run = net.start("--unmetered api.groq.com");
    assert_eq!((pinned(&run).unwrap().0, ask(&run, speech)), (200, 200));
    run.finish().exits(0).says("[hosts-unmetered]");
    net.setup.sandbox.run("verify store --max-exposure 9").exits(1).says("Spent at least");
}

#[test]
fn a_provider_that_cannot_prove_its_name_gets_nothing() {
    let net = internet();
    let run = net.start("--allowance 1 --config run.toml");
    assert_eq!(ask(&run, "https://api.mistral.ai/v1/chat/completions"), 502);
    run.finish().says("certificate");
    assert!(net.places().is_empty());
}

#[test]
fn a_fee_or_a_billed_refusal_is_held() {
    let net = internet();
    let run = net.start("--allowance 1");
    let urls =
        ["https://api.x.ai/v1/chat/completions", "https://api.perplexity.ai/chat/completions"];
    assert_eq!(urls.map(|url| ask(&run, url)), [403, 200]);
    run.finish().exits(0);
    assert_eq!(net.setup.reported_and_held(), [0.0, 0.032]);
}

#[test]
fn a_server_nearby_is_free_only_when_the_user_says_so() {
    let net = internet();
    let (url, mut request) = (net.setup.provider_url(), chat_request("question"));
    request["model"] = "mine".into();
    let ask = |run: &Wrapped| run.post(&format!("{url}/v1/chat/completions"), &request).0;
    let run = net.start("--allowance 1");
    assert_eq!(ask(&run), 400);
    run.finish().exits(125).says("--free");
    // The tunnel was made before its bytes showed that it carried a call.
    assert!(net.setup.next_provider_request().head.is_empty());
    let run = net.start(&format!("--free {}", url.replace("127.0.0.1", "localhost")));
    let asked = std::thread::scope(|scope| {
        let address = run.proxy().0.to_owned();
        let (header, body) = (run.proxy().1, request.to_string());
        let text = format!(
            "POST {url}/v1/chat/completions HTTP/1.0\r\n{header}Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let client = scope.spawn(move || {
            let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
            stream.write_all(text.as_bytes()).unwrap();
            stream.read_to_string(&mut response).map(|_| response).unwrap()
        });
        net.setup.next_provider_request().reply(200, &chat_completion("answer", "stop"));
        client.join().unwrap()
    });
    assert!(asked.contains("answer"), "{asked}");
    run.finish().exits(0);
    assert_eq!(net.setup.reported_and_held(), [0.0, 0.0]);
    let run = net.start("--offline");
    assert_eq!(ask(&run), 200);
    run.finish().exits(0);
}

#[test]
fn ollamas_own_replies_are_kept() {
    let net = internet();
    let (url, lines) = (net.setup.provider_url(), "{\"done\":false}\n{\"done\":true}\n");
    let ask = |run: &Wrapped| run.post(&format!("{url}/api/chat"), &json!({ "model": "mine" })).1;
    net.setup.sandbox.write(".env", format!("OLLAMA_HOST={url}"));
    let run = net.start("--allowance 1");
    let mut call = run.connect(&url["http://".len()..], None).unwrap();
    write!(call, "POST /api/chat HTTP/1.0\r\nContent-Length: 16\r\n\r\n{{\"model\":\"mine\"}}")
        .unwrap();
    net.setup
        .next_provider_request()
        .send(&format!("HTTP/1.0 200 OK\r\nContent-Type: application/x-ndjson\r\n\r\n{lines}"));
    call.read_to_end(&mut Vec::new()).unwrap();
    run.finish().exits(0);
    let run = net.start("--offline");
    assert_eq!(ask(&run), lines.as_bytes());
    run.finish().exits(0);
}

#[test]
fn the_proxy_serves_no_stranger() {
    let net = internet();
    let run = net.start("--allowance 1");
    for line in ["CONNECT api.groq.com:443", "GET http://data.corp.test/"] {
        let (mut stream, mut response) =
            (TcpStream::connect(run.proxy().0).unwrap(), String::new());
        write!(stream, "{line} HTTP/1.1\r\nProxy-Authorization: Basic YTpi\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.1 407"), "{response}");
    }
    run.finish();
}

#[test]
fn a_host_that_is_known_or_said_to_sell_no_model_is_cleared() {
    let net = internet();
    let own = net.setup.sandbox.path("own.pem");
    let get = |run: &Wrapped, host: &str| {
        run.send(&format!("GET https://{host}/set"), &Value::Null, own.to_str().unwrap())
    };
    let run = net.start("--allowance 1");
    assert!(get(&run, "github.com").is_ok() && get(&run, "data.corp.test").is_ok());
    assert!(get(&run, "llm.corp.test").is_err());
    run.finish().exits(125).says("--pass llm.corp.test");
    net.setup.sandbox.run("verify store --max-exposure 1").exits(1);

    net.setup.sandbox.write("pass.toml", "pass = ['data.corp.test']");
    let run = net.start("--pass llm.corp.test --config pass.toml");
    assert!(get(&run, "llm.corp.test").is_ok());
    run.finish().exits(0);
    assert_eq!(hosts(&net), "data.corp.test passed github.com cleared llm.corp.test cleared ");
    net.setup.sandbox.run("verify store --max-exposure 1").exits(0);
    net.setup
        .sandbox
        .run("review store")
        .says("no model is called at llm.corp.test, data.corp.test");
}

#[test]
fn a_likely_host_is_passed_unless_it_got_a_model_call_and_nothing_that_may_hide_one() {
    let (net, call) = (internet(), "https://llm.corp.test/v1/chat/completions");
    let run = net.start("--allowance 1");
    assert_eq!([ask(&run, "https://llm.corp.test/key/info"), ask(&run, call)], [200, 200]);
    assert!(!run.finish().exits(0).stderr.contains("[hosts-passed]"));
    let run = net.start("--replay own");
    assert_eq!([ask(&run, "https://llm.corp.test/key/info"), ask(&run, call)], [200, 200]);
    assert_eq!(ask(&run, "https://llm.corp.test/v1/images/generations"), 404);
    run.finish().exits(125).says("--unmetered llm.corp.test");
    assert_eq!(hosts(&net), "llm.corp.test metered ");

    let run = net.start("--replay none");
    assert_eq!([ask(&run, call), ask(&run, "https://llm.corp.test/v2/generate")], [200, 200]);
    run.finish().exits(0).says("[hosts-passed]");
    assert_eq!(hosts(&net), "llm.corp.test passed ");
}

#[test]
fn a_closed_local_port_gives_no_status_and_leaves_no_record() {
    let net = internet();
    let run = net.start("--allowance 1 --config run.toml --meter localhost:1");
    assert!(run.send("GET http://127.0.0.1:1/health", &Value::Null, "").is_err());
    assert!(run.send("GET http://127.0.0.1:2/health", &Value::Null, "").is_err());
    let unpriced = json!({ "model": "mine", "messages": [] });
    assert_eq!(run.post("http://127.0.0.1:1/v1/chat/completions", &unpriced).0, 502);
    run.finish().exits(0);
    assert_eq!(hosts(&net), "");
}

#[test]
fn a_usage_report_covers_another_hosts_calls_only_on_the_owners_word() {
    let net = Internet::new(|place| match place.ends_with(".json") {
        true => json_reply(&list()),
        false => (500, "text/plain", Vec::new()),
    });
    let run = net.start("--allowance 1");
    assert_eq!(ask(&run, "https://llm.corp.test/v1/chat/completions"), 500);
    run.finish();
    let sandbox = &net.setup.sandbox;
    sandbox.write("usage.json", crate::settling::page([-1, 1], json!("m"), [100, 20], false));
    let settle = "settle store --instruction words --usage usage.json --lag 0";
    sandbox.run_harmless(settle).exits(1).says("--same-account llm.corp.test");
    sandbox.run_harmless(&format!("{settle} --same-account data.corp.test")).exits(1);
    sandbox.run(&format!("{settle} --same-account llm.corp.test")).exits(0);
}

#[test]
fn the_log_is_never_written_into_the_store() {
    let net = internet();
    net.start("--allowance 1").finish().exits(0);
    let run = "run store --log store/plan.json -- /bin/true";
    net.setup.sandbox.run_harmless(run).exits(125).says("into the store");
}
