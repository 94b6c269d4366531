//! Invented runs against a provider that keeps its own books, with other traffic on the key.

use std::collections::BTreeMap;
use std::io::Write;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::base::{Digest, Money, Time, json, label};
use crate::format::{
    CommandPlan, CommandPlanVersion, Embedded, LedgerLine, Outcome, Stage, Tokens,
};
use crate::recovery::settle::{SettlePlan, SettleRequest, settle};
use crate::recovery::{CheckedStore, RecoveryRequest};
use crate::report::RecoverOptions;
use crate::testing::TestStore;

const SEEDS: u64 = 150;
/// In seconds, a whole number of hours after 1970.
const START: i64 = 1_700_002_800;
const RUN_SECONDS: i64 = 3000;
const HOUR: i64 = 3600;

fn at(seconds: i64) -> Time {
    Time::from_microseconds(seconds * 1_000_000).unwrap()
}

fn tokens(rng: &mut Rng) -> Tokens {
    let [fresh, reads, writes] = [rng.u64(1..500), rng.u64(..2) * 300, rng.u64(..2) * 200];
    Tokens {
        input_tokens: fresh + reads + writes,
        cached_input_tokens: reads,
        cache_write_input_tokens: writes,
        output_tokens: rng.u64(..100),
        ..Tokens::default()
    }
}

fn rates() -> BTreeMap<String, Money> {
    let rates = [("input", 4), ("cache_read", 1), ("cache_write", 5), ("output", 20)];
    BTreeMap::from(rates.map(|(kind, rate)| (format!("{kind}_per_mtok"), Money::new(rate, 0))))
}

/// At $4 for a million in, $1 read, $5 written and $20 out.
fn cost(it: &Tokens) -> Money {
    let input =
        4 * it.fresh_input().unwrap() + it.cached_input_tokens + 5 * it.cache_write_input_tokens;
    Money::millionths((input + 20 * it.output_tokens).into())
}

#[derive(Default)]
struct History {
    lines: Vec<LedgerLine>,
    /// What the provider counted, and when.
    counted: Vec<(i64, Tokens)>,
    bill: Money,
}

fn invent(rng: &mut Rng, provider: &str, has_other_traffic: bool) -> History {
    let mut history = History::default();

    let mut starts: Vec<_> =
        (0..rng.usize(2..40)).map(|_| START + rng.i64(0..RUN_SECONDS)).collect();
    starts.sort();
    for (index, sent) in (1..).zip(starts) {
        let (ended, tokens) = (sent + rng.i64(0..150), tokens(rng));
        let reservation = LedgerLine {
            stage: Some(Stage::Answer),
            recorded_at: Some(at(sent)),
            ..LedgerLine::reservation(
                index,
                label(provider),
                label("m"),
                Digest::default(),
                Money::new(1, 0),
            )
        };
        history.lines.push(LedgerLine { rates: Some(rates()), ..reservation.clone() });
        let ending = LedgerLine { recorded_at: Some(at(ended)), ..reservation };
        // The provider may go on with a lost call for minutes. Its clock is a little off.
        let (is_billed, last_moment) = match rng.u8(..10) {
            0 => (rng.bool(), ended + 1500),
            1 => {
                history.lines.push(LedgerLine { outcome: Outcome::Uncertain, ..ending });
                (rng.bool(), ended + 500)
            }
            _ => {
                let (actual_cost_usd, served_model) =
                    (Some(cost(&tokens)), Some(label("m-2026-01-01")));
                history.lines.push(LedgerLine {
                    outcome: Outcome::Completed,
                    actual_cost_usd,
                    served_model,
                    tokens: Some(tokens),
                    ..ending
                });
                (true, ended)
            }
        };
        if is_billed {
            history.counted.push((rng.i64(sent..=last_moment) + rng.i64(-30..30), tokens));
            history.bill += &cost(&tokens);
        }
    }
    let others = if has_other_traffic { rng.usize(1..20) } else { 0 };
    history.counted.extend((0..others).map(|_| (START + rng.i64(-HOUR..2 * HOUR), tokens(rng))));
    history
}

fn report(counted: &[(i64, Tokens)], provider: &str, width: i64) -> Value {
    let row = |it: &Tokens| match provider {
        "openai" => {
            json!({ "input_tokens": it.input_tokens, "input_cached_tokens": it.cached_input_tokens })
        }
        _ => json!({
            "uncached_input_tokens": it.fresh_input(),
            "cache_read_input_tokens": it.cached_input_tokens,
            "cache_creation": { "ephemeral_5m_input_tokens": it.cache_write_input_tokens },
        }),
    };
    let bucket = |from: i64| {
        let within = counted.iter().filter(|(time, _)| (from..from + width).contains(time));
        let mut results = Vec::new();
        for (_, tokens) in within {
            let mut row = row(tokens);
            (row["model"], row["output_tokens"]) =
                ("m-2026-01-01".into(), tokens.output_tokens.into());
            results.push(row);
        }
        match provider {
            "openai" => json!({ "start_time": from, "end_time": from + width, "results": results }),
            _ => {
                json!({ "starting_at": at(from), "ending_at": at(from + width), "results": results })
            }
        }
    };
    let buckets: Vec<_> =
        (START - HOUR..START + 3 * HOUR).step_by(width as usize).map(bucket).collect();
    json!({ "data": buckets, "has_more": false })
}

fn recovered_store(lines: &[LedgerLine]) -> TestStore {
    let plan = CommandPlan {
        version: CommandPlanVersion::V1,
        created_at: at(START),
        allowance_usd: Money::new(100, 0),
        deadline_seconds: None,
    };
    let store = TestStore::with_plan(&json::canonical(&plan));
    drop(store.open_segment());
    let mut ledger = std::fs::File::options()
        .append(true)
        .open(store.paths.store.join("budget/000001.jsonl"))
        .unwrap();
    lines.iter().for_each(|line| ledger.write_all(&line.encode()).unwrap());
    let options = RecoverOptions { instruction: Some("Go on".into()), ..RecoverOptions::default() };
    let request = RecoveryRequest::read(store.paths.clone(), options).unwrap();
    crate::recovery::recover_with(&CheckedStore::of(&store.load()), store.writer(), &request)
        .unwrap();
    store
}

fn settles(store: &TestStore, page: &Value) -> bool {
    let request = SettleRequest {
        same_account: Vec::new(),
        paths: store.paths.clone(),
        instruction: "words".into(),
        evidence: vec![Embedded(page.to_string().into())],
        pages_saved_at: Vec::new(),
        lag_minutes: 0,
        by_hand: None,
    };
    matches!(settle(&request, false).unwrap(), Some(SettlePlan::Add(..)))
}

#[test]
fn a_report_that_the_ledger_contradicts_lowers_nothing() {
    let used = Tokens { input_tokens: 10, output_tokens: 500, ..Tokens::default() };
    let few = Tokens { input_tokens: 1, ..Tokens::default() };
    let (early, late) = (START, START + 2000);
    let dearer = cost(&used).times(&Money::new(10, 0));
    for (case, booked, status, counted, is_proof) in [
        ("an honest report", cost(&used), 500, vec![(early, used)], true),
        ("another key's report", cost(&used), 500, vec![(early, few)], false),
        ("a stream that began", cost(&used), 200, vec![(early, used)], false),
        ("a stream that was counted", cost(&used), 200, vec![(early, used), (late, used)], true),
        ("a dearer model answers", dearer, 500, vec![(early, used), (late, used)], false),
    ] {
        let reserved = |index, sent| LedgerLine {
            stage: Some(Stage::Answer),
            recorded_at: Some(at(sent)),
            ..LedgerLine::reservation(
                index,
                label("openai"),
                label("m"),
                Digest::default(),
                Money::new(1, 0),
            )
        };
        let store = recovered_store(&[
            LedgerLine { rates: Some(rates()), ..reserved(1, early) },
            LedgerLine {
                outcome: Outcome::Completed,
                actual_cost_usd: Some(booked),
                served_model: Some(label("m-2026-01-01")),
                tokens: Some(used),
                ..reserved(1, early)
            },
            reserved(2, late),
            LedgerLine {
                outcome: Outcome::Uncertain,
                http_status: Some(status),
                ..reserved(2, late)
            },
        ]);
        assert_eq!(settles(&store, &report(&counted, "openai", 60)), is_proof, "{case}");
    }
}

#[test]
fn no_settlement_by_a_report_takes_the_exposure_below_the_bill() {
    let (mut lowered, mut exact) = (0, 0);
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (provider, has_other_traffic) =
            (if rng.bool() { "openai" } else { "anthropic" }, rng.bool());
        let history = invent(&mut rng, provider, has_other_traffic);
        let store = recovered_store(&history.lines);
        let page = report(&history.counted, provider, [60, 300, HOUR][rng.usize(..3)]);
        let is_settled = settles(&store, &page);

        let evidence = store.load();
        let checked = CheckedStore::of(&evidence);
        assert_eq!(checked.findings, [], "seed {seed}");
        let exposure = evidence.allowance() - &checked.timeline().remaining();
        assert!(
            exposure >= history.bill,
            "seed {seed}: {exposure} against a bill of {}",
            history.bill
        );
        lowered += usize::from(is_settled);
        exact += usize::from(is_settled && exposure == history.bill);
    }
    assert!(
        lowered > 100 && exact > 25,
        "only {lowered} were lowered, and {exact} to the bill itself"
    );
}
