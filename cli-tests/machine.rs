//! `collect` on an untidy machine: pipes, limits, moved folders and unusual names.

use std::process::Command;

use rustix::process::Signal;

use crate::scripted::*;

const ONE: &str = "scenarios = ['a']; allowance_usd = '1'";

fn answer(setup: &CollectSetup, worker: &ScriptedWorker) {
    let call = worker.request_answer(&chat_request("question"));
    call.answered_with(setup, &chat_completion("answer", "stop")).assert_status(200);
}

#[test]
fn output_is_kept_whole_or_its_fault_is_named() {
    for (script, exit, said, output) in [
        ("echo one; echo two > /dev/stdout", 0, "Complete", r#""one\ntwo""#),
        ("(sleep 100 &); echo note >&2; echo 7", 0, "note", ": 7,"),
        ("printf 'caf\\351'", 0, "[output-not-utf8]", r"caf\ufffd"),
        ("echo loading; echo '{\"a\": 1}'", 0, "[output-not-json]", "loading"),
        ("yes", 3, "printed more than the limit", ""),
    ] {
        let setup = CollectSetup::new(ONE);
        let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
        answer(&setup, &worker);
        worker.run_and_exit(script);
        run.wait_for_exit().exits(exit).says(said);
        setup.sandbox.run("outputs store").exits(0).says(output);
    }
}

#[test]
fn a_worker_finishes_although_nobody_reads_the_collectors_output() {
    let setup = CollectSetup::new("scenarios = ['a', 'b']; allowance_usd = '1'");
    let (mut run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    answer(&setup, &worker);
    run.press_ctrl_c();
    run.close_output();
    worker.run_and_exit("echo note >&2 && echo done");
    run.wait_for_exit().exits(130);
    setup.sandbox.run("outputs store").says("done");
}

#[test]
fn a_worker_that_leaves_its_process_group_still_dies_with_the_collector() {
    let setup = CollectSetup::new(ONE);
    let line =
        CollectSetup::command_line("").replace("/bin/sh", "/usr/bin/env timeout 100 /bin/sh");
    let (run, worker) =
        (setup.start_command(setup.sandbox.command(&line)), setup.next_worker("adefault"));
    run.send_signal(Signal::KILL);
    worker.wait_until_gone();
}

#[test]
fn a_hangup_stops_the_run_in_order_although_its_output_is_a_pipe() {
    let setup = CollectSetup::new(ONE);
    let (run, worker) = (setup.start_collector(""), setup.next_worker("adefault"));
    answer(&setup, &worker);
    run.send_signal(Signal::HUP);
    answer(&setup, &worker);
    worker.run_and_exit("echo done");
    run.wait_for_exit();
    setup.sandbox.run("verify store --require-complete").exits(0);
}

fn start_with_few_descriptors(setup: &CollectSetup) -> RunningCollector {
    let collect = setup.sandbox.command(&CollectSetup::command_line(""));
    let mut limited = Command::new("/bin/sh");
    limited
        .args(["-c", r#"ulimit -n 64; exec "$@""#, "sh"])
        .arg(collect.get_program())
        .args(collect.get_args());
    limited.env_clear().current_dir(setup.sandbox.path(""));
    setup.start_command(limited)
}

#[test]
fn calls_that_wait_for_kept_room_never_block_the_gateway_for_good() {
    let setup = CollectSetup::new("scenarios = ['a', 'b']; allowance_usd = '0.015'; workers = 2");
    let _run = start_with_few_descriptors(&setup);
    answer(&setup, &setup.next_worker("adefault"));
    let other = setup.next_worker("bdefault");
    let _calls: Vec<_> = (0..20).map(|_| other.request_answer(&chat_request("question"))).collect();
    assert_eq!(setup.next_provider_request().body["model"], "m");
}

#[test]
fn calls_wait_their_turn_under_a_low_limit_on_open_files() {
    let setup = CollectSetup::new(ONE);
    let (run, worker) = (start_with_few_descriptors(&setup), setup.next_worker("adefault"));
    let calls: Vec<_> = (0..80).map(|_| worker.request_answer(&chat_request("question"))).collect();
    for _ in &calls {
        setup.next_provider_request().reply(200, &chat_completion("answer", "stop"));
    }
    assert!(calls.into_iter().all(|call| call.read_response().status == 200));
    worker.run_and_exit("echo done");
    run.wait_for_exit().exits(0);
    assert_eq!(setup.reported_and_held(), [0.08, 0.0]);
}

#[test]
fn a_store_that_is_moved_during_a_run_stays_in_one_piece() {
    let setup = CollectSetup::new("scenarios = ['a']; arms = ['1', '2']; allowance_usd = '1'");
    let (run, worker) = (setup.start_collector(""), setup.next_worker("a1"));
    std::fs::rename(setup.sandbox.path("store"), setup.sandbox.path("moved")).unwrap();
    worker.finish_preparation("state").assert_status(200);
    worker.answer_and_exit();
    let sibling = setup.next_worker("a2");
    sibling.finish_preparation("state").assert_status(200);
    sibling.answer_and_exit();
    run.wait_for_exit().exits(0).says("[store-moved]");
    setup.sandbox.run("verify moved --require-complete").exits(0);
    assert!(!setup.sandbox.path("store").exists());
}

#[test]
fn a_link_to_an_empty_folder_is_a_new_store_and_a_gitkeep_is_no_damage() {
    let setup = CollectSetup::new(ONE);
    std::fs::create_dir(setup.sandbox.path("elsewhere")).unwrap();
    std::os::unix::fs::symlink("elsewhere", setup.sandbox.path("store")).unwrap();
    let run = setup.start_collector("");
    setup.next_worker("adefault").answer_and_exit();
    run.wait_for_exit().exits(0);
    setup.sandbox.write("store/events/.gitkeep", "");
    setup.sandbox.run("verify store").exits(0).says("[file-litter]");
}

#[test]
fn the_suggested_resend_runs_whatever_a_scenario_is_called() {
    for (scenario, name) in
        [("-1", "1default"), (r"a\tb", "atbdefault"), ("a/b c's", "abcsdefault")]
    {
        let setup =
            CollectSetup::new(&format!("scenarios = [\"{scenario}\"]; allowance_usd = '1'"));
        let run = setup.start_collector("");
        setup.next_worker(name).run_and_exit("exit 7");
        run.wait_for_exit().exits(3);
        setup.sandbox.run("slots store").says("exit status: 7");
        let suggested =
            setup.sandbox.json("slots store", 0)["next"][0]["command"].as_str().unwrap().to_owned();
        assert!(!suggested.contains(char::is_control), "{suggested}");
        let suggested = suggested.replace("TEXT", "Again.");
        setup.sandbox.run(suggested.strip_prefix("attestor ").unwrap()).exits(0);
        assert!(setup.unfinished_slots().is_empty());
    }
}

#[test]
fn a_config_mistake_is_told_with_its_fix() {
    for (settings, tables, fix) in [
        (ONE, "[prices.gpt-4.1]; input_per_mtok = 1", r#"[prices."gpt-4.1"]"#),
        ("scenarios_file = 'list.json'; allowance_usd = 1", "", "jq -c"),
        ("scenarios = ['a']; workers = '2'", "", "a whole number of 1 or more"),
        ("scenarios = ['a']; deadline_seconds = 1.5", "", "a whole number"),
        ("scenarios\u{a0}= ['a']", "", "no-break space"),
        ("scenarios = [“a”]", "", "curly quote"),
        (
            "scenarios = ['a']; allowance_usd = 1; prices_file = 'list.json'",
            "",
            "one entry for each model",
        ),
    ] {
        let setup = CollectSetup::new(settings);
        setup.append_config(tables);
        setup.sandbox.write("list.json", "[\n{\"id\": 1}\n]");
        setup.start_collector("").wait_for_exit().exits(2).says(fix);
    }
}

#[test]
fn a_worker_can_start_a_session_of_its_own() {
    let setup = CollectSetup::new("scenarios = ['a']; allowance_usd = '1'");
    let line = "collect store --config run.toml -- setsid sh -c 'sleep 0.2; echo 7'";
    setup.start_command(setup.sandbox.command(line)).wait_for_exit().exits(0);
    setup.sandbox.run("outputs store").says(r#""output": 7"#);
}
