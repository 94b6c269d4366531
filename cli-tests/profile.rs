//! `attestor profile`, on the export that `testdata/profile/README.md` describes.

use std::fs;

use insta::assert_snapshot;
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::common::{Sandbox, Transcript};

const A: &str = "aaaaaaaa-0000-4000-8000-000000000001";
const B: &str = "bbbbbbbb-0000-4000-8000-000000000001";
const OWNER: &str = "11111111-0000-4000-8000-000000000001";
const HELPER: &str = "22222222-0000-4000-8000-000000000001";
const OPTED_OUT: &str = "33333333-0000-4000-8000-000000000001";
const SESSION_OF_B: &str = "55555555-0000-4000-8000-000000000003";
const IMPORT: &str = "profile import export --db p.db";
const AUDIT: &str = "profile audit --db p.db";
/// Project A has subjects at the first, and only an opted-out user's activity at the second.
const BUSY: &str = "2026-10-05T12:00:00Z";
const IDLE: &str = "2026-10-06T11:00:00Z";
const LATER: &str = "2026-10-08T00:00:00Z";

fn imported() -> Sandbox {
    let sandbox = Sandbox::with("profile");
    sandbox.run(IMPORT).exits(0);
    sandbox
}

fn gate(project: &str, at: &str, flags: &str) -> String {
    format!("profile gate --db p.db --project {project} --at {at} {flags}").trim_end().to_owned()
}

fn context(user: &str) -> String {
    format!("profile context --db p.db --project {A} --user {user}")
}

fn hypothesis(number: u8) -> String {
    format!("dddddddd-0000-4000-8000-{number:012}")
}

fn decide(action: &str, project: &str, number: u8, user: &str) -> String {
    let hypothesis = hypothesis(number);
    format!(
        "profile {action} --db p.db --project {project} --hypothesis {hypothesis} --user {user}"
    )
}

fn transcripts(sandbox: &Sandbox, lines: &[&str]) -> String {
    lines.iter().map(|line| sandbox.run(line).to_string()).collect::<Vec<_>>().join("\n\n")
}

fn edit(sandbox: &Sandbox, table: &str, change: impl FnOnce(String) -> String) {
    let path = format!("export/{table}.jsonl");
    sandbox.write(&path, change(sandbox.read(&path)));
}

fn add(sandbox: &Sandbox, table: &str, row: &Value) {
    edit(sandbox, table, |rows| format!("{rows}{row}\n"));
}

/// A message in project B, later than the fixture's events and with a greater id.
fn message(number: u8, actor: &str) -> Value {
    json!({
        "id": format!("01N{number:023}"), "session_id": SESSION_OF_B, "seq": 2 + number,
        "type": "chat.message", "actor_kind": "user", "actor_id": actor, "payload": {},
        "created_at": "2026-10-07T10:00:00Z",
    })
}

fn local_events(sandbox: &Sandbox) -> Vec<Value> {
    let lines = sandbox.run("profile events --db p.db").exits(0).stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

fn database(sandbox: &Sandbox) -> Vec<u8> {
    fs::read(sandbox.path("p.db")).unwrap()
}

/// Hides the ids and times of events made by the test.
fn with_new_events(check: impl FnOnce()) {
    let filters = vec![
        (r"\b[0-7][0-9A-Z]{25}\b", "[ULID]"),
        (r#""created_at": ?"[^"]+""#, r#""created_at": "[TIME]""#),
    ];
    insta::with_settings!({filters => filters}, { check() });
}

#[test]
fn import_is_idempotent() {
    let lines = [IMPORT, IMPORT, &format!("{IMPORT} --json")];
    assert_snapshot!(transcripts(&Sandbox::with("profile"), &lines));
}

#[test]
fn rebuild_needs_only_the_events() {
    let sandbox = Sandbox::with("profile");
    let first = sandbox.json(IMPORT, 0);
    let damage = "UPDATE facts SET hipotese = 'edited'; DELETE FROM psychologist_hypotheses";
    Connection::open(sandbox.path("p.db")).unwrap().execute_batch(damage).unwrap();
    assert_eq!(sandbox.json("profile rebuild --db p.db", 0)["facts"], first["facts"]);
    sandbox.run(&context(OWNER)).says("Compares figures in tables.");
}

#[test]
fn gate_outcomes() {
    assert_snapshot!(transcripts(
        &imported(),
        &[
            &gate(A, BUSY, ""),
            &gate(A, BUSY, "--membership legacy"),
            &gate(A, IDLE, ""),
            &gate(B, LATER, ""),
            &gate(B, BUSY, ""),
            &gate(OWNER, BUSY, ""),
            &gate(A, IDLE, "--json"),
        ]
    ));
}

#[test]
fn only_a_manual_round_without_a_subject_leaves_an_event() {
    let sandbox = imported();
    let before = database(&sandbox);
    sandbox.run(&gate(A, IDLE, "")).exits(3);
    sandbox.run(&gate(A, BUSY, "--manual")).exits(0);
    sandbox.run(&gate(B, LATER, "--manual")).exits(3);
    assert!(database(&sandbox) == before);
    let lines = [&gate(A, IDLE, "--manual"), "profile events --db p.db"];
    with_new_events(|| assert_snapshot!("manual_skip", transcripts(&sandbox, &lines)));
    assert_eq!(sandbox.json(AUDIT, 0)["totals"]["unpaid_rounds"], 2);
}

#[test]
fn gate_honours_the_environment() {
    let sandbox = imported();
    let with = |name: &str, value: &str, line: String| {
        Transcript::of(&line, sandbox.command(&line).env(name, value).output().unwrap())
    };
    with("ANAMNESE_ENABLED", "false", gate(A, IDLE, "--manual")).exits(3).says("(disabled)");
    assert!(local_events(&sandbox).is_empty());
    with("START_ANAMNESE", "1", gate(A, BUSY, "")).exits(3).says("START_ANAMNESE is set");
    with("START_ANAMNESE", "false", gate(A, BUSY, "--manual")).exits(0);
    with("ANAMNESE_MIN_EVENTS", "3", gate(B, LATER, "")).exits(0);
    with("ANAMNESE_MIN_EVENTS", "3", gate(B, LATER, "--min-events 4")).exits(3);
    with("ANAMNESE_MAX_PROMPT_EVENTS", "2", gate(A, BUSY, "")).exits(3).says("(0 shown)");
    with("ANAMNESE_INITIAL_WINDOW_DAYS", "1", gate(A, BUSY, "")).says("3 events");
}

#[test]
fn the_window_holds_its_start_and_not_its_end() {
    let sandbox = imported();
    let events = |at| sandbox.json(&gate(B, at, ""), 3)["window_events"].clone();
    assert_eq!(events("2026-10-07T09:01:00Z"), 0);
    assert_eq!(events("2026-10-07T06:01:00.000001-03:00"), 1);
    assert_eq!(events("2026-11-06T09:01:00Z"), 2);
    assert_eq!(events("2026-11-06T09:01:00.000001Z"), 1);
}

#[test]
fn only_the_newest_events_make_subjects_and_ids_break_ties() {
    let sandbox = Sandbox::with("profile");
    add(&sandbox, "session_events", &message(2, OPTED_OUT));
    add(&sandbox, "session_events", &message(1, OWNER));
    sandbox.run(IMPORT).exits(0);
    let report = sandbox.json(&gate(B, LATER, "--max-prompt-events 6 --min-events 5"), 0);
    // The helper's decision is older than the window, but project B has had no run.
    assert_eq!(report["subjects"], json!([HELPER, OPTED_OUT]));
    assert_eq!((&report["window_events"], &report["shown_events"]), (&json!(4), &json!(1)));
}

#[test]
fn contexts() {
    let owner = context(OWNER);
    assert_snapshot!(transcripts(
        &imported(),
        &[
            &owner,
            &format!("{owner} --json"),
            &format!("{owner} --system-message"),
            &format!("{owner} --system-message --agent context-manager"),
            &context(HELPER),
            &context(OPTED_OUT),
        ]
    ));
}

#[test]
fn an_opt_out_hides_facts_and_outlasts_an_export_that_may_not_know_of_it() {
    let other =
        json!({ "project_id": A, "user_id": HELPER, "opted_out_at": "2020-01-01T00:00:00Z" });
    for (opt_outs, is_older) in [(String::new(), false), (other.to_string(), true)] {
        let sandbox = imported();
        sandbox.write("export/anamnese_opt_outs.jsonl", opt_outs);
        if is_older {
            sandbox.write("export/session_events.jsonl", "");
        }
        let said = sandbox.run(&format!("{IMPORT} --json")).says("profile-opt-outs-kept");
        assert!(!said.stdout.contains(OPTED_OUT), "{said}");
        assert_eq!(sandbox.json(&context(OPTED_OUT), 0)["text"], Value::Null);
        sandbox.run(&format!("{IMPORT} --lift-opt-outs")).exits(0);
        assert_eq!(sandbox.json(&context(OPTED_OUT), 0)["hypothesis_ids"], json!([hypothesis(5)]));
        let mode = std::os::unix::fs::MetadataExt::mode(
            &sandbox.path(&sandbox.find("*.db")).metadata().unwrap(),
        );
        assert_eq!(mode & 0o077, 0);
    }
}

#[test]
fn a_context_keeps_the_five_newest_and_stays_text() {
    let sandbox = Sandbox::with("profile");
    for number in 1..=6 {
        let mut event = message(number, OWNER);
        event["type"] = json!("psychologist.hypothesis_accepted");
        // All in one millisecond, so the event id decides and the microseconds do not.
        event["created_at"] = json!(format!("2026-10-07T10:00:00.000{}Z", 9 - number));
        event["payload"] = json!({
            "hypothesisId": hypothesis(10 + number), "projectId": A, "sujeito": OWNER,
            "agenteAlvo": "\u{1b}[2J", "hipotese": "long ".repeat(60), "sugestao": "text ".repeat(60),
            "fatoDoPerfil": true,
        });
        add(&sandbox, "session_events", &event);
    }
    sandbox.run(IMPORT).exits(0);
    let report = sandbox.json(&context(OWNER), 0);
    assert_eq!(report["hypothesis_ids"], json!([16, 15, 14, 13, 12].map(hypothesis)));
    let shown = sandbox.run(&context(OWNER)).says("5 of 8 facts").says(r"[\u{1b}[2J]");
    shown.says("Cut: 10 fields at 240 characters. Cut: the whole text at 2000 characters.");
}

#[test]
fn a_turn_goes_on_while_the_database_is_locked() {
    let sandbox = imported();
    let holder = Connection::open(sandbox.path("p.db")).unwrap();
    holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let turn = sandbox.run(&format!("{} --system-message", context(OWNER))).exits(0);
    assert_eq!(turn.says("database is locked").stdout, "");
}

#[test]
fn audits() {
    let lines =
        [AUDIT, &format!("{AUDIT} --cutover 2026-09-01T00:00:00Z"), &format!("{AUDIT} --json")];
    assert_snapshot!(transcripts(&imported(), &lines));
}

#[test]
fn an_audit_says_what_it_could_not_place() {
    let sandbox = Sandbox::with("profile");
    edit(&sandbox, "sessions", |rows| rows.split_once('\n').unwrap().1.to_owned());
    edit(&sandbox, "token_usage", |rows| rows.replace("T12:00:0", "T12:00:1"));
    sandbox.run(IMPORT).exits(0).says("[profile-unknown-session]");
    assert_snapshot!(sandbox.run(AUDIT));
}

#[test]
fn decisions() {
    let sandbox = imported();
    let lines = [
        &decide("accept", A, 6, OWNER),
        &format!("{} --json", decide("accept", A, 7, HELPER)),
        &decide("dismiss", B, 8, OWNER),
        "profile events --db p.db",
    ];
    with_new_events(|| assert_snapshot!("decisions", transcripts(&sandbox, &lines)));
    let facts = &sandbox.json(&context(OWNER), 0)["hypothesis_ids"];
    assert!(facts.as_array().unwrap().contains(&json!(hypothesis(6))));
    assert_eq!(facts.as_array().unwrap().len(), 3);
}

#[test]
fn refusals_write_nothing() {
    let sandbox = imported();
    let before = database(&sandbox);
    let lines: [&str; 3] = [
        &decide("accept", B, 8, HELPER),
        &decide("dismiss", B, 6, OWNER),
        &format!("{} --json", decide("dismiss", A, 2, OWNER)),
    ];
    assert_snapshot!(transcripts(&sandbox, &lines));
    assert!(database(&sandbox) == before);
}

#[test]
fn of_racing_decisions_one_wins() {
    let sandbox = imported();
    let codes = std::thread::scope(|scope| {
        let race = |_| scope.spawn(|| sandbox.run(&decide("accept", A, 6, OWNER)).code);
        let mut codes = [(); 4].map(race).map(|racer| racer.join().unwrap());
        codes.sort();
        codes
    });
    assert_eq!(codes, [0, 1, 1, 1].map(Some));
    assert_eq!(local_events(&sandbox).len(), 2);
}

#[test]
fn a_later_export_adds_events_replaces_tables_and_keeps_local_decisions() {
    let sandbox = imported();
    sandbox.run(&decide("accept", A, 6, OWNER)).exits(0);
    let end = "2999-01-01T00:00:00Z";
    sandbox.write("export/session_events.jsonl", format!("{}\n", message(1, OWNER)));
    sandbox.write("export/token_usage.jsonl", "");
    sandbox.write("export/anamnese_opt_outs.jsonl", "");
    let report = sandbox.json(&format!("{IMPORT} --lift-opt-outs"), 0);
    assert_eq!((&report["events_added"], &report["fact_count"]), (&json!(1), &json!(4)));
    assert_eq!(each(&report["findings"], "code"), json!(["profile-table-emptied"]));
    assert_eq!(sandbox.json(AUDIT, 0)["totals"]["paid"]["cost_micros"], 5050);
    assert_eq!(sandbox.json(&gate(A, IDLE, ""), 0)["subjects"], json!([OPTED_OUT]));
    assert_eq!(sandbox.json(&gate(A, end, ""), 0)["queued"], 5);
    assert_eq!(sandbox.json(&decide("dismiss", A, 6, OWNER), 1)["error"], "already_decided");
    assert_eq!(sandbox.json(&decide("dismiss", A, 7, OWNER), 0)["events"][0]["seq"], 12);

    // The source takes in the local events, consumes the acceptance and overrules the dismissal.
    local_events(&sandbox).iter().for_each(|event| add(&sandbox, "session_events", event));
    let consumed = json!({
        "project_id": A, "hypothesis_id": hypothesis(6), "status": "consumed",
        "created_at": BUSY, "consumed_at": LATER,
    });
    add(&sandbox, "anamnese_queue", &consumed);
    edit(&sandbox, "psychologist_hypotheses", |rows| rows.replace("proposed", "accepted"));
    let report = sandbox.json(IMPORT, 0);
    assert_eq!(report["events_added"], 0);
    assert_eq!(each(&report["findings"], "code"), json!(["profile-decision-conflict"]));
    assert_eq!(sandbox.json(&gate(A, end, ""), 0)["queued"], 4);
}

#[test]
fn going_back_to_an_older_export_draws_a_warning() {
    let sandbox = imported();
    edit(&sandbox, "session_events", |rows| rows.lines().next().unwrap().to_owned());
    sandbox.run(IMPORT).exits(0).says("[profile-older-export]");
}

#[test]
fn exports_as_users_save_them_read_the_same() {
    let answers = |sandbox: &Sandbox| {
        [sandbox.json(IMPORT, 0), sandbox.json(AUDIT, 0), sandbox.json(&gate(A, BUSY, ""), 0)]
    };
    let expected = answers(&Sandbox::with("profile"));
    let savers: [fn(String) -> Vec<u8>; 5] = [
        |rows| format!("\u{feff}\r\n{}", rows.replace('\n', "\r\n \r\n")).into(),
        |rows| format!("\u{feff}{rows}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |rows| rows.lines().rev().collect::<Vec<_>>().join("\n").into(),
        |rows| rows.replace("aaaaaaaa", "AAAAAAAA").replace("dddddddd", "DDDDDDDD").into(),
        |rows| {
            rows.replace("-05T12:00:00+00:00", "-05 09:00:00.0-03").replace("+00:00", "Z").into()
        },
    ];
    for save in savers {
        let sandbox = Sandbox::with("profile");
        for file in fs::read_dir(sandbox.path("export")).unwrap().map(|it| it.unwrap().path()) {
            fs::write(&file, save(fs::read_to_string(&file).unwrap())).unwrap();
        }
        assert_eq!(answers(&sandbox), expected);
    }
}

#[test]
fn bad_lines_are_named_and_change_nothing() {
    let sandbox = imported();
    let before = database(&sandbox);
    edit(&sandbox, "workspace_members", |rows| rows.replace("maintainer", "admin"));
    edit(&sandbox, "sessions", |rows| format!("\n{}", rows.replacen("+00:00", "", 1)));
    edit(&sandbox, "token_usage", |rows| rows.replace("1350", "135"));
    add(&sandbox, "session_events", &message(1, OWNER));
    add(&sandbox, "session_events", &message(1, HELPER));
    edit(&sandbox, "session_events", |rows| rows + r#"{"id": "01N"#);
    assert_snapshot!(sandbox.run(IMPORT));
    assert!(database(&sandbox) == before);

    let report = sandbox.json("profile import export --db new.db", 1);
    assert_eq!(report["error"], "bad_export");
    assert_eq!(each(&report["findings"], "line"), json!([2, 2, 16, 17]));
    sandbox.run("profile rebuild --db new.db").exits(2).says("no profile database");
}

#[test]
fn a_repeated_event_counts_once_however_it_is_spelled() {
    let sandbox = Sandbox::with("profile");
    // Parsing sorts the payload's keys.
    edit(&sandbox, "session_events", |rows| {
        let again = rows.lines().map(|row| serde_json::from_str::<Value>(row).unwrap().to_string());
        rows.clone() + &again.collect::<Vec<_>>().join("\n").replace("+00:00", "Z")
    });
    for _ in 0..2 {
        let report = sandbox.json(IMPORT, 0);
        let counts = ["event_lines", "distinct_events", "duplicate_lines"].map(|key| &report[key]);
        assert_eq!(counts, [28, 14, 14]);
    }
}

#[test]
fn a_malformed_acceptance_fails_the_import_but_not_the_other_facts() {
    let sandbox = Sandbox::with("profile");
    edit(&sandbox, "session_events", |rows| rows.replace(r#""sugestao":"Keep lines short.","#, ""));
    assert_snapshot!(sandbox.run(IMPORT));
    assert_eq!(sandbox.json("profile rebuild --db p.db", 1)["failures"], 1);
    assert_eq!(sandbox.json(&context(OWNER), 0)["total"], 1);
}

#[test]
fn an_acceptance_that_claims_no_fact_and_gives_no_reason_draws_a_warning() {
    let sandbox = Sandbox::with("profile");
    edit(&sandbox, "session_events", |rows| {
        rows.replacen(r#""fatoDoPerfil":true"#, r#""fatoDoPerfil":false"#, 1)
    });
    let report = sandbox.json(IMPORT, 0);
    assert_eq!(each(&report["findings"], "code"), json!(["profile-unexplained-acceptance"]));
    assert_eq!(sandbox.json(&context(OWNER), 0)["hypothesis_ids"], json!([hypothesis(3)]));
}

#[test]
fn an_export_that_cannot_be_read_makes_no_database() {
    let sandbox = Sandbox::with("profile");
    sandbox.write("export/projects.jsonl", "[".repeat(101));
    sandbox.run(IMPORT).exits(2).says("projects.jsonl:1: the line nests over 100 levels deep");
    sandbox.write("export/projects.jsonl", "x".repeat((16 << 20) + 1));
    sandbox.run(IMPORT).exits(2).says("projects.jsonl:1: the line is over 16 MiB");
    sandbox.write("export/projects.jsonl", b"{\"id\": \"caf\xe9\"}\n".repeat(50));
    let bad = sandbox.run(IMPORT).exits(1).says("projects.jsonl:1: not UTF-8 text at byte 12");
    bad.says("projects.jsonl:11: not checked from here on");
    fs::remove_file(sandbox.path("export/anamnese_opt_outs.jsonl")).unwrap();
    sandbox.run(IMPORT).exits(2).says("lacks anamnese_opt_outs.jsonl");
    sandbox.run("profile rebuild --db p.db").exits(2).says("no profile database");
}

#[test]
fn only_import_creates_a_database() {
    let sandbox = Sandbox::empty();
    for line in [
        &gate(A, IDLE, "--manual"),
        &decide("accept", A, 6, OWNER),
        AUDIT,
        "profile rebuild --db p.db",
        "profile events --db p.db",
    ] {
        sandbox.run(line).exits(2).says("no profile database at p.db");
    }
    let owner = context(OWNER);
    assert_snapshot!(transcripts(&sandbox, &[&owner, &format!("{owner} --json")]));
    assert!(!sandbox.path("p.db").exists());
}

#[test]
fn other_files_and_later_schemas_are_left_alone() {
    let sandbox = imported();
    let refused = |sql: &str, why: &str| {
        Connection::open(sandbox.path("p.db")).unwrap().execute_batch(sql).unwrap();
        let before = database(&sandbox);
        sandbox.run(IMPORT).exits(2).says(why);
        sandbox.run(&context(OWNER)).exits(0).says(why);
        assert!(database(&sandbox) == before);
    };
    refused("PRAGMA user_version = 2", "p.db has schema version 2");
    refused("PRAGMA application_id = 0", "p.db is not a profile database");
    sandbox.write("p.db", "Some notes.");
    sandbox.run(IMPORT).exits(2).says("p.db is not a profile database");
    assert_eq!(sandbox.read("p.db"), "Some notes.");
}

#[test]
fn a_database_of_schema_1_still_works() {
    let sandbox = Sandbox::with("profile");
    fs::rename(sandbox.path("schema-1.db"), sandbox.path("p.db")).unwrap();
    assert_eq!(sandbox.json(&context(OWNER), 0)["total"], 3);
    assert_eq!(each(&json!(local_events(&sandbox)), "seq"), json!([10, 11, 12]));
    sandbox.run(&gate(A, BUSY, "")).exits(0);
    assert_eq!(sandbox.json(IMPORT, 0)["events_added"], 0);
    assert_eq!(sandbox.json(&decide("accept", A, 7, OWNER), 1)["error"], "already_decided");
    sandbox.run(&decide("accept", B, 8, OWNER)).exits(0).says("it is now a fact");
}

#[test]
fn a_failing_first_import_does_not_disturb_a_good_one_beside_it() {
    let sandbox = Sandbox::with("profile");
    for (path, bytes) in sandbox.files().iter().filter(|(path, _)| path.starts_with("export/")) {
        sandbox.write(&path.replace("export/", "bad/"), bytes);
    }
    sandbox.append("bad/session_events.jsonl", "{}\n");
    for round in 0..20 {
        let import = |folder| sandbox.run(&format!("profile import {folder} --db {round}.db"));
        std::thread::scope(|scope| {
            scope.spawn(|| import("bad").exits(1));
            import("export").exits(0);
        });
        sandbox.run(&format!("profile rebuild --db {round}.db")).exits(0);
    }
}
