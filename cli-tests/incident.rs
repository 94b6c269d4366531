//! The stopped store of `testdata/reference`, and ways to make it stop differently.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::Sandbox;

pub const STORE: &str = "store --parents parents";
pub const LEDGER: &str = "store/budget/000003.jsonl";
/// The slot whose preparation failed, and the one that had sent nothing.
pub const PREPARER: &str = "case-002/automatic/formation/sparse";
pub const READER: &str = "case-005/deliberate/formation/sparse";
pub const INPUTS: &str = "--owner inputs/owner.json --assessment inputs/assessment.json \
    --successor 6aff1e8e2608bf854edb3778294d9f37e6f7e26f39fdef06f09090c9b6c47687";

pub fn stopped() -> Sandbox {
    Sandbox::with("reference")
}

pub fn recovered() -> Sandbox {
    stopped().and("collector-recovery")
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn key(slot: &str) -> Value {
    slot.split('/').collect()
}

/// Adds a twelfth call to the open ledger, for the reader: its reservation, then each outcome.
pub fn reader_calls(sandbox: &Sandbox, outcomes: &[(&str, Option<&str>)]) {
    for (outcome, cost) in [("reserved", None)].iter().chain(outcomes) {
        let mut line = json!({
            "index": 12, "provider": "demo", "model": "invented-1", "request_sha256": sha256("twelfth"),
            "reservation_usd": "0.5", "slot": key(READER), "outcome": outcome,
        });
        cost.iter().for_each(|cost| line["actual_cost_usd"] = json!(cost));
        sandbox.append(LEDGER, &format!("{line}\n"));
    }
}

/// Takes the history back to its first `events` events.
pub fn roll_back(sandbox: &Sandbox, events: usize) {
    for path in sandbox.files().keys().filter(|path| path.starts_with("store/events/")).skip(events)
    {
        std::fs::remove_file(sandbox.path(path)).unwrap();
    }
}

/// Adds an event with these members, properly chained.
pub fn add_event(sandbox: &Sandbox, slot: &str, mut event: Value) {
    let events: Vec<_> =
        sandbox.files().into_iter().filter(|(path, _)| path.starts_with("store/events/")).collect();
    event["index"] = json!(events.len() + 1);
    event["previous_sha256"] = json!(sha256(&events.last().unwrap().1));
    event["recorded_at"] = json!("2026-03-01T00:00:00Z");
    event["key"] = key(slot);
    sandbox.write(&format!("store/events/{:06}.json", events.len() + 1), format!("{event}\n"));
}

/// Changes a file that is named after its digest, and gives it its new name.
pub fn forge(sandbox: &Sandbox, path: &str, from: &str, to: &str) -> String {
    let (old, path) = (sandbox.read(&sandbox.find(path)), sandbox.edit(path, from, to));
    let renamed = path.replace(&sha256(old), &sha256(sandbox.read(&path)));
    std::fs::rename(sandbox.path(&path), sandbox.path(&renamed)).unwrap();
    renamed
}

/// The stop came between the last row and its event, so that slot is `result-retained`.
pub fn retain_last_row(sandbox: &Sandbox) -> String {
    let event: Value = serde_json::from_str(&sandbox.read("store/events/000040.json")).unwrap();
    roll_back(sandbox, 39);
    sandbox.find(&format!("store/results/*-{}.json", event["result_sha256"].as_str().unwrap()))
}

pub fn dispositions(sandbox: &Sandbox, exit: i32) -> Vec<String> {
    crate::common::column(
        &sandbox.json(&format!("slots {STORE}"), exit)["unfinished"],
        "disposition",
    )
}
