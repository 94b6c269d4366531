//! Several stores under one budget.

use insta::assert_snapshot;
use rustix::process::Signal;

use crate::common::{Sandbox, dollars};
use crate::scripted::*;
use crate::wrapped::*;

const DRAW: &str = "--budget team.budget --config run.toml --replay none";

fn with_budget(amount: &str) -> CollectSetup {
    let setup = setup();
    setup.sandbox.run(&format!("budget team.budget --allowance {amount}")).exits(0);
    setup
}

fn start_store<'a>(
    setup: &'a CollectSetup,
    store: &str,
    options: &str,
) -> (RunningCollector, ScriptedWorker<'a>) {
    let mut command = setup.sandbox.command(&format!("run {store} {options} -- /bin/sh worker.sh"));
    command.env("OPENAI_BASE_URL", setup.provider_url() + "/v1");
    command.env("ATTESTOR_SLOT", store).env("ATTESTOR_INPUT", "input");
    (setup.start_command(command), setup.next_worker(store))
}

fn entered(setup: &CollectSetup) -> f64 {
    dollars(&setup.sandbox.json("budget team.budget", 0)["exposure_usd"])
}

fn spend(setup: &CollectSetup, store: &str, options: &str, calls: usize) {
    let (run, worker) = start_store(setup, store, options);
    (0..calls).for_each(|_| buy(setup, &worker, "question", "answer"));
    finish(run, &worker).exits(0);
}

#[test]
fn a_call_waits_for_another_stores_and_is_refused_once_nothing_can_come_back() {
    let setup = with_budget("0.0115");
    let (first, one) = start_store(&setup, "a", &format!("{DRAW} --job first"));
    let (mut second, other) = start_store(&setup, "b", &format!("{DRAW} --job second"));
    let (call, at_provider) =
        (one.request_answer(&chat_request("a")), setup.next_provider_request());
    let waiting = other.request_answer(&chat_request("b"));
    second.wait_for_line("[calls-waiting]");
    assert!(setup.no_request_is_waiting());
    at_provider.reply(200, &chat_completion("answer", "stop"));
    call.read_response().assert_status(200);
    waiting.answered_with(&setup, &chat_completion("answer", "stop")).assert_status(200);
    one.request_answer(&chat_request("c"))
        .read_response()
        .assert_refusal(402, "the budget cannot cover");
    finish(second, &other).exits(0);
    finish(first, &one)
        .exits(125)
        .says("[budget-spent]")
        .says("left $0.0095 of the $0.0115 budget");
    assert_eq!(entered(&setup), 0.002);
}

/// Each store is killed and resumed at random, with calls in flight, until the budget has no room for another.
#[test]
fn stores_that_are_killed_at_random_never_pass_their_budget_and_use_nearly_all_of_it() {
    const BUDGET: f64 = 0.4;
    let (setup, mut random) = (with_budget("0.4"), fastrand::Rng::with_seed(33));
    let stores = ["a", "b", "c"];
    let resume = |store| start_store(&setup, store, &format!("{DRAW} --resume"));
    let exposure = || -> f64 {
        let of =
            |store| dollars(&setup.sandbox.json(&format!("reconcile {store}"), 0)["exposure_usd"]);
        stores.map(of).iter().sum()
    };
    let answer_what_came = || {
        while let Some(request) = setup.waiting_provider_request() {
            request.reply(200, &chat_completion("answer", "stop"));
        }
    };
    let (mut runs, mut calls) = (Vec::from(stores.map(resume)), Vec::new());
    for _ in 0..9 {
        for _ in 0..random.usize(5..25) {
            calls.push(runs[random.usize(..3)].1.request_answer(&chat_request("question")));
            std::thread::sleep(std::time::Duration::from_micros(random.u64(..5000)));
            answer_what_came();
        }
        let at = random.usize(..3);
        let (run, _) = runs.remove(at);
        run.send_signal(Signal::KILL);
        run.wait_for_exit();
        let share = setup.sandbox.json("budget team.budget", 0);
        let mut shares = share["stores"].as_array().unwrap().iter();
        let share = shares
            .find(|it| it["path"].as_str().unwrap().ends_with(&format!("/{}", stores[at])))
            .unwrap();
        let books = setup.sandbox.json(&format!("reconcile {}", stores[at]), 0);
        assert!(
            dollars(&share["exposure_usd"]) >= dollars(&books["exposure_usd"]),
            "{share} for {books}"
        );
        assert!(entered(&setup) <= BUDGET);
        runs.insert(at, resume(stores[at]));
    }
    std::thread::scope(|scope| {
        let last_calls: Vec<_> =
            (0..400).map(|at| runs[at % 3].1.request_answer(&chat_request("question"))).collect();
        let reader =
            scope.spawn(|| last_calls.into_iter().for_each(|call| drop(call.read_response())));
        wait_for("the last answers", || {
            answer_what_came();
            reader.is_finished().then_some(())
        });
    });
    for (run, worker) in runs {
        worker.run_and_exit("exit 0");
        run.wait_for_exit();
    }
    let billed = setup.requests_received.get() as f64 * CALL_COST_USD;
    assert!(billed <= exposure() + 1e-9 && (entered(&setup) - exposure()).abs() < 1e-9);
    assert!((BUDGET - RESERVATION_USD - 1e-9..=BUDGET).contains(&exposure()), "{}", exposure());
}

#[test]
fn a_moved_store_keeps_its_one_share_and_an_older_copy_does_not_lower_it() {
    let setup = with_budget("1");
    spend(&setup, "a", DRAW, 1);
    let copied = std::process::Command::new("cp")
        .args(["-r", "a", "old"])
        .current_dir(setup.sandbox.path(""))
        .status();
    assert!(copied.unwrap().success());
    std::fs::rename(setup.sandbox.path("a"), setup.sandbox.path("moved")).unwrap();
    spend(&setup, "moved", "--config run.toml --replay none", 2);
    assert_eq!(entered(&setup), 0.003);
    spend(&setup, "old", DRAW, 1);
    assert_eq!(entered(&setup), 0.005);
}

#[test]
fn only_an_allowance_that_came_from_the_budget_rises_with_it() {
    let setup = with_budget("1");
    spend(&setup, "own", &format!("{DRAW} --allowance 0.5"), 1);
    spend(&setup, "taken", DRAW, 1);
    setup.sandbox.run("budget team.budget --allowance 2").exits(0);
    for (store, allowance) in [("own", "0.5"), ("taken", "2")] {
        spend(&setup, store, DRAW, 1);
        assert_eq!(setup.sandbox.json(&format!("status {store}"), 0)["allowance_usd"], allowance);
        // Whatever is said of a cap names the one that binds.
        let status = setup.sandbox.run(&format!("status {store}")).stdout;
        assert_eq!(status.contains("allowance"), store == "own", "{status}");
        let (run, worker) = start_store(&setup, store, DRAW);
        let mut dear = chat_request("a");
        dear["max_tokens"] = 100_000.into();
        worker.request_answer(&dear).read_response().assert_status(402);
        finish(run, &worker).says(if store == "own" { "--stop-at" } else { "raise the budget" });
    }
}

#[test]
fn a_budget_that_is_gone_damaged_or_replaced_stops_the_buying_and_loses_nothing() {
    let spoil: [fn(&Sandbox); 4] = [
        |sandbox| drop(sandbox.remove("team.budget")),
        |sandbox| sandbox.write("team.budget", ""),
        |sandbox| {
            let file = rusqlite::Connection::open(sandbox.path("team.budget")).unwrap();
            file.execute_batch(r#"UPDATE budget SET document = replace(document, '"1"', '"9"')"#)
                .unwrap();
        },
        |sandbox| {
            sandbox.remove("team.budget");
            sandbox.run("budget team.budget --allowance 1").exits(0);
        },
    ];
    for (case, spoil) in spoil.into_iter().enumerate() {
        let setup = with_budget("1");
        let (run, worker) = start_store(&setup, "store", DRAW);
        let (call, at_provider) =
            (worker.request_answer(&chat_request("a")), setup.next_provider_request());
        spoil(&setup.sandbox);
        let mut dear = chat_request("b");
        dear["max_tokens"] = 2000.into();
        worker
            .request_answer(&dear)
            .read_response()
            .assert_refusal(402, "team.budget cannot be used");
        at_provider.reply(200, &chat_completion("answer", "stop"));
        call.read_response().assert_status(200);
        finish(run, &worker).exits(125).says("[budget-unusable]").says("[share-stale]");
        assert_eq!(setup.reported_and_held(), [CALL_COST_USD, 0.0]);
        if case < 3 {
            setup
                .sandbox
                .run_harmless("run store --config run.toml --replay none -- /bin/true")
                .exits(125)
                .says("[budget-unusable]");
            setup.sandbox.run("status store").exits(0).says("[budget-unread]");
            setup.sandbox.run_harmless("budget team.budget").exits(2);
        }
    }
}

#[test]
fn a_call_waits_while_the_budget_is_locked() {
    let setup = with_budget("1");
    let (mut run, worker) = start_store(&setup, "store", DRAW);
    let lock = rusqlite::Connection::open(setup.sandbox.path("team.budget")).unwrap();
    lock.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let call = worker.request_answer(&chat_request("a"));
    run.wait_for_line("[calls-waiting]");
    assert!(setup.no_request_is_waiting());
    drop(lock);
    call.answered_with(&setup, &chat_completion("answer", "stop")).assert_status(200);
    worker
        .request_answer(&chat_request("b"))
        .answered_with(&setup, &chat_completion("answer", "stop"));
    let lock = rusqlite::Connection::open(setup.sandbox.path("team.budget")).unwrap();
    lock.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
    lock.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let mut dear = chat_request("c");
    dear["max_tokens"] = 2000.into();
    worker.request_answer(&dear).read_response().assert_refusal(402, "keeps it locked");
    drop(lock);
    finish(run, &worker).exits(125);
}

#[test]
fn a_batch_must_fit_the_budget_too() {
    let setup = with_budget("0.015");
    let (run, worker) = start(&setup, &format!("{DRAW} --allowance 1"), "");
    let line = |id| serde_json::json!({ "custom_id": id, "params": chat_request("a") });
    let batch = serde_json::json!({ "requests": [line("a"), line("b")] });
    worker
        .post("/answer/ANTHROPIC_BASE_URL/v1/messages/batches", "", &batch)
        .read_response()
        .assert_refusal(402, "the budget cannot cover");
    finish(run, &worker).exits(125);
}

#[test]
fn a_stored_budget_opens_and_no_other_file_is_taken_for_one() {
    let sandbox = Sandbox::with("budget-1");
    sandbox.run("verify store").exits(0);
    sandbox.write("notes.txt", "not a budget");
    let lines = [
        "budget team.budget",
        "budget team.budget --allowance 0.001",
        "budget notes.txt --allowance 5",
        "budget missing",
    ];
    assert_snapshot!(lines.map(|line| sandbox.run(line).to_string()).join("\n\n"));
    assert_eq!(sandbox.read("notes.txt"), "not a budget");
}
