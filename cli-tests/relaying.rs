//! Under `attestor run`, a command gets what it would have got alone, and attestor stays within its means.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::json;

use crate::scripted::*;
use crate::wrapped::*;

const CHAT: &str = "/answer/v1/chat/completions";

fn post_bytes(worker: &ScriptedWorker, headers: &str, body: &[u8]) -> PendingResponse {
    worker.send(CHAT, &format!("{headers}Content-Length: {}", body.len()), body)
}

#[test]
fn requests_that_are_compressed_or_that_only_python_would_write_pass_unchanged() {
    let setup = setup();
    let (run, worker) = start(&setup, PLAIN, "");
    let text = br#"{"model": "m", "max_tokens": 200, "x": [-Infinity, "cut \ud83d"]}"#;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text).unwrap();
    let reply = chat_completion("half", "stop").to_string().replace("half", r"\ud83d");
    for (header, body) in [
        ("", text.to_vec()),
        ("Content-Encoding: gzip\r\n", gzip.finish().unwrap()),
        ("Content-Encoding: zstd\r\n", zstd::encode_all(&text[..], 1).unwrap()),
    ] {
        let (call, at_provider) =
            (post_bytes(&worker, header, &body), setup.next_provider_request());
        assert!(
            at_provider.bytes == body && at_provider.head.contains(header.to_lowercase().trim())
        );
        at_provider.reply_with_bytes("", reply.as_bytes());
        assert_eq!(call.read_response().body, reply);
    }
    finish(run, &worker).exits(0);
    assert_eq!(setup.reported_and_held(), [3.0 * CALL_COST_USD, 0.0]);
}

#[test]
fn what_is_added_to_a_request_leaves_its_other_bytes_alone() {
    let setup = setup();
    setup.append_config("default_output_tokens = 50");
    let (_run, worker) = start(&setup, PLAIN, "");
    for (sent, arrives) in [
        (
            r#"{"stream": true, "model": "m" }"#,
            r#"{"stream": true, "model": "m" ,"stream_options":{"include_usage":true},"max_tokens":50}"#,
        ),
        (r#"{"max_tokens": null , "model": "m"}"#, r#"{"max_tokens": 50 , "model": "m"}"#),
    ] {
        let _call = post_bytes(&worker, "", sent.as_bytes());
        assert_eq!(setup.next_provider_request().bytes, arrives.as_bytes());
    }
}

#[test]
fn probes_and_free_requests_are_no_refusals() {
    let setup = setup();
    let mut command = command(&setup, &format!("{PLAIN} -- /bin/sh worker.sh"));
    command.env("ANTHROPIC_BASE_URL", setup.provider_url() + "/v1");
    let (run, worker) = (setup.start_command(command), setup.next_worker("command"));
    let websocket = worker.request("GET", "/answer/v1/responses", "Upgrade: websocket", b"");
    websocket.read_response().assert_status(426);
    let hello = || worker.request("HEAD", "/answer/ANTHROPIC_BASE_URL/v1/hello?a=%7e", "X: y", b"");
    let (call, at_provider) = (hello(), setup.next_provider_request());
    assert!(at_provider.head.starts_with("head /v1/hello?a=%7e "), "{}", at_provider.head);
    at_provider.reply_with_bytes("", b"");
    call.read_response().assert_status(200);
    assert!(!finish(run, &worker).exits(0).stderr.contains("no-calls"));

    let (run, worker) = start(&setup, "--offline", "");
    worker.request("GET", "/answer/v1/models", "X: y", b"").read_response().assert_status(404);
    assert!(!finish(run, &worker).exits(0).stderr.contains("no-calls"));
}

#[test]
fn blanks_pass_as_they_come_and_deliver_nothing() {
    let setup = setup();
    let (run, worker) = start(&setup, PLAIN, "");
    let (mut call, mut at_provider) =
        (worker.request_answer(&chat_request("slow")), setup.next_provider_request());
    at_provider.send("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n \t\n");
    call.read_until(" \t");
    call.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    call.read_to_end();
    at_provider.send(&chat_completion("late", "stop").to_string());
    drop(at_provider);
    wait_for("its settlement", || setup.store_contains(r#""delivered": false"#).then_some(()));
    assert_eq!(replay(&worker, "slow"), "late");
    finish(run, &worker).exits(0);
}

#[test]
fn a_long_reply_is_kept_and_served_in_blocks() {
    let long = (0..200_000).map(|number| number.to_string()).collect::<String>();
    let setup = with_replies(&[("long", &long)]);
    let (run, worker) = start(&setup, "--offline", "");
    assert!(replay(&worker, "long") == long);
    finish(run, &worker).exits(0);
}

#[test]
fn a_client_that_gives_up_waiting_for_room_is_a_refusal_unless_it_tries_again() {
    for (tries_again, exit) in [(false, 125), (true, 0)] {
        let setup = setup();
        let (run, worker) = start(&setup, "--allowance 0.015 --config run.toml", "");
        let (first, at_provider) =
            (worker.request_answer(&chat_request("first")), setup.next_provider_request());
        let starved = worker.request_answer(&chat_request("second"));
        let mut hopeless = chat_request("third");
        hopeless["max_tokens"] = 400.into();
        if !tries_again {
            worker.request_answer(&hopeless).read_response().assert_refusal(402, "allowance");
        }
        std::thread::sleep(std::time::Duration::from_millis(500));
        starved.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        starved.read_to_end();
        at_provider.reply(200, &chat_completion("answer", "stop"));
        first.read_response().assert_status(200);
        if tries_again {
            buy(&setup, &worker, "second", "answer");
        }
        let said = finish(run, &worker).exits(exit);
        if !tries_again {
            said.says("[calls-starved]")
                .says("--allowance 0.035 --stop-at 0.015")
                .says("with 2 calls refused");
        }
    }
}

#[test]
fn a_reply_that_cannot_be_written_is_reported_as_lost() {
    let setup = setup();
    let (run, worker) = start(&setup, PLAIN, "");
    setup.sandbox.write("store/replies", "a file where the folder belongs");
    let call = worker.request_answer(&chat_request("question"));
    call.answered_with(&setup, &chat_completion("answer", "stop")).assert_status(503);
    let said = finish(run, &worker).exits(125).says("[replies-lost]").says("1 reply that");
    assert!(!said.stderr.contains("To go on"), "{said}");
}

#[test]
fn strangers_are_refused_before_their_bodies_and_cannot_lock_the_command_out() {
    let setup = setup();
    let mut limited = std::process::Command::new("/bin/sh");
    let plain = command(&setup, &format!("{PLAIN} -- /bin/sh worker.sh"));
    limited
        .args(["-c", r#"ulimit -n 80; exec "$@""#, "sh"])
        .arg(plain.get_program())
        .args(plain.get_args());
    limited
        .env_clear()
        .envs(plain.get_envs().map(|(name, it)| (name, it.unwrap())))
        .current_dir(setup.sandbox.path(""));
    let (run, worker) = (setup.start_command(limited), setup.next_worker("command"));
    let connect = || TcpStream::connect(worker.address_and_secret().0).unwrap();
    let (mut stranger, mut answer) = (connect(), String::new());
    write!(stranger, "POST /guess{CHAT} HTTP/1.1\r\nContent-Length: 8000000\r\n\r\n").unwrap();
    stranger.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 404"), "{answer}");
    let _idle = [(); 30].map(|()| connect());
    buy(&setup, &worker, "question", "answer");
    finish(run, &worker).exits(0);
}

#[test]
fn large_requests_wait_for_memory_and_all_get_through() {
    let setup = setup();
    let (run, worker) = start(&setup, PLAIN, "");
    // They only say how long they are, and so hold the whole budget without any being sent.
    let hoarders =
        [(); 2].map(|()| worker.send(CHAT, &format!("Content-Length: {}", 40 << 20), ""));
    std::thread::sleep(std::time::Duration::from_millis(300));
    let call = worker.request_answer(&chat_request("question"));
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(setup.no_request_is_waiting());
    drop(hoarders);
    call.answered_with(&setup, &chat_completion("answer", "stop")).assert_status(200);
    finish(run, &worker).exits(0);
}

#[test]
fn ctrl_z_waits_for_the_calls_in_flight_and_other_signals_reach_the_command() {
    let setup = setup();
    let line = format!("{PLAIN} -- /bin/sh -c 'trap \"echo > got\" USR1; . ./worker.sh'");
    let (mut run, worker) =
        (setup.start_command(command(&setup, &line)), setup.next_worker("command"));
    run.send_signal(Signal::USR1);
    wait_for("the signal", || setup.sandbox.path("got").exists().then_some(()));
    let (call, at_provider) =
        (worker.request_answer(&chat_request("question")), setup.next_provider_request());
    run.send_signal(Signal::TSTP);
    run.wait_for_line("Ctrl-Z again");
    at_provider.reply(200, &chat_completion("answer", "stop"));
    assert_eq!(text(call.read_response()), "answer");
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", run.id())).unwrap();
    wait_for("the pause", || state().contains(") T ").then_some(()));
    run.send_signal(Signal::CONT);
    finish(run, &worker).exits(0);
    setup.sandbox.run("verify store --require-complete").exits(0);
}

#[test]
fn a_child_that_outlives_the_command_is_named() {
    let line = format!("{PLAIN} -- /bin/sh -c 'sleep 60 >/dev/null 2>&1 &'");
    run_once(&setup(), &line).exits(0).says("[processes-left]");
}

#[test]
fn what_agents_send_besides_text_is_bounded() {
    let setup = setup();
    let (run, worker) = start(&setup, PLAIN, "");
    let search = json!({ "type": "tool_search", "execution": "client" });
    let found = json!({ "type": "tool_search_output", "execution": "client", "tools": [] });
    for (edit, status) in [("clear_thinking_20251015", 429), ("compact_20260112", 400)] {
        let mut request =
            json!({ "model": "m", "max_tokens": 9, "tools": [search], "input": [found] });
        request["context_management"] = json!({ "edits": [{ "type": edit }] });
        let call = worker.request_answer(&request);
        if status == 429 {
            setup.next_provider_request().reply(429, &json!({}));
        }
        call.read_response().assert_status(status);
    }
    finish(run, &worker).exits(125).says("`context_management`");
}

#[test]
fn an_answer_makes_up_only_for_a_try_that_had_ended() {
    let setup = setup();
    let (run, worker) = start(&setup, PLAIN, "");
    let (first, at_provider) =
        (worker.request_answer(&chat_request("same")), setup.next_provider_request());
    buy(&setup, &worker, "same", "answer");
    at_provider.reply(500, &json!({}));
    first.read_response().assert_status(500);
    finish(run, &worker).exits(0);
    setup.sandbox.run("verify store --require-complete").exits(1);
}

#[test]
fn a_rejection_that_repeats_a_credential_from_the_body_is_not_kept() {
    let setup = setup();
    let (run, worker) = start(&setup, PLAIN, "");
    let mut request = chat_request("question");
    request["api_key"] = "a-long-secret".into();
    let call = worker.request_answer(&request);
    setup.next_provider_request().reply(422, &json!({ "detail": request }));
    call.read_response().assert_status(422);
    finish(run, &worker).exits(0);
    assert!(!setup.store_contains(r#""reply""#));
}

#[test]
fn a_stream_that_is_cut_after_its_end_is_kept() {
    let setup = setup();
    let (run, worker) = start(&setup, PLAIN, "");
    let mut request = chat_request("question");
    request["stream"] = true.into();
    let (call, mut at_provider) = (worker.request_answer(&request), setup.next_provider_request());
    let last = json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }], "usage": { "prompt_tokens": 1, "completion_tokens": 1 } });
    at_provider.send(&format!(
        "HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\ndata: {last}\n\ndata: [DONE]\n\n"
    ));
    drop(at_provider);
    call.read_to_end();
    finish(run, &worker).exits(0);
    setup.sandbox.run("verify store --require-complete").exits(0);
}
