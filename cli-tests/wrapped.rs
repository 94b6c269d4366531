//! Starts `attestor run` around a command that does only what a test tells it.

use serde_json::Value;

use crate::common::Transcript;
use crate::scripted::*;

/// With no choice of replies.
pub const PLAIN: &str = "--allowance 1 --config run.toml";
pub const LINE: &str = "--allowance 1 --config run.toml --replay own";

pub fn setup() -> CollectSetup {
    let setup = CollectSetup::new("");
    setup.sandbox.write("run.toml", "[prices.m]\ninput_per_mtok = 0\noutput_per_mtok = 50\n");
    setup.sandbox.write("input", "none");
    setup
}

pub fn command(setup: &CollectSetup, line: &str) -> std::process::Command {
    let mut command = setup.sandbox.command(&format!("run store {line}"));
    command
        .env("OPENAI_BASE_URL", setup.provider_url() + "/v1")
        .env("ANTHROPIC_BASE_URL", setup.provider_url())
        .env("HTTPS_PROXY", setup.provider_url());
    command.env("ATTESTOR_SLOT", "command").env("ATTESTOR_INPUT", "input");
    command
}

/// `arguments` make it another command.
pub fn start<'a>(
    setup: &'a CollectSetup,
    options: &str,
    arguments: &str,
) -> (RunningCollector, ScriptedWorker<'a>) {
    let run =
        setup.start_command(command(setup, &format!("{options} -- /bin/sh worker.sh {arguments}")));
    (run, setup.next_worker("command"))
}

pub fn run_once(setup: &CollectSetup, line: &str) -> Transcript {
    setup.start_command(command(setup, line)).wait_for_exit()
}

pub fn text(response: GatewayResponse) -> String {
    let reply: Value = serde_json::from_str(&response.assert_status(200).body).unwrap();
    reply["choices"][0]["message"]["content"].as_str().unwrap().to_owned()
}

/// The question reaches the provider, which gives this answer.
#[track_caller]
pub fn buy(setup: &CollectSetup, worker: &ScriptedWorker, question: &str, answer: &str) {
    let call = worker.request_answer(&chat_request(question));
    assert_eq!(text(call.answered_with(setup, &chat_completion(answer, "stop"))), answer);
}

/// The provider is never answered for, so this returns only if the reply was kept.
pub fn replay(worker: &ScriptedWorker, question: &str) -> String {
    text(worker.request_answer(&chat_request(question)).read_response())
}

pub fn finish(run: RunningCollector, worker: &ScriptedWorker) -> Transcript {
    worker.run_and_exit("exit 0");
    run.wait_for_exit()
}

/// A store whose one run bought these questions and answers.
pub fn with_replies(pairs: &[(&str, &str)]) -> CollectSetup {
    let setup = setup();
    let (run, worker) = start(&setup, LINE, "");
    pairs.iter().for_each(|(question, answer)| buy(&setup, &worker, question, answer));
    finish(run, &worker).exits(0);
    setup
}
