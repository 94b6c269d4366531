//! The reports as one SQLite file. `export.sql` documents the tables.

use std::fmt::Display;
use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use crate::base::Money;
use crate::format::SlotKey;
use crate::report::{Reconciliation, Verification};
use crate::run::{Run, RunCall};

const TABLES: &str = include_str!("export.sql");
const INDEXES: &str =
    "CREATE INDEX calls_by_slot ON calls (slot); CREATE INDEX events_by_slot ON events (slot);
    CREATE INDEX slots_by_slot ON slots (slot); CREATE INDEX rows_by_slot ON rows (slot);";

fn text(value: impl Display) -> Value {
    Value::Text(value.to_string())
}

fn maybe(value: Option<impl Display>) -> Value {
    value.map_or(Value::Null, text)
}

fn number(value: impl TryInto<i64>) -> Value {
    value.try_into().map_or(Value::Null, Value::Integer)
}

fn insert<const N: usize>(
    db: &Connection,
    table: &str,
    rows: impl IntoIterator<Item = [Value; N]>,
) -> Result<()> {
    let mut statement =
        db.prepare(&format!("INSERT INTO {table} VALUES ({})", ["?"; N].join(", ")))?;
    rows.into_iter().try_for_each(|row| Ok(statement.execute(params_from_iter(row)).map(drop)?))
}

pub fn write(path: &Path, run: &Run, verification: &Verification) -> Result<()> {
    let db = Connection::open(path)?;
    // The file is a temporary one until it is whole, so SQLite need not guard it.
    db.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA user_version = 1; BEGIN;",
    )?;
    db.execute_batch(TABLES)?;
    money(&db, run, verification)?;
    work(&db, run)?;
    let findings = verification.findings.iter();
    insert(
        &db,
        "findings",
        findings.map(|it| {
            [
                text(it.code),
                text(it.severity.word()),
                maybe(it.path.as_ref()),
                it.line.into(),
                text(&it.message),
                text(&it.hint),
            ]
        }),
    )?;
    let review = verification.review.iter();
    insert(
        &db,
        "review",
        review.map(|it| {
            [
                text(it.kind),
                maybe(it.key),
                maybe(it.path.as_ref()),
                it.line.into(),
                text(&it.detail),
            ]
        }),
    )?;
    db.execute_batch(INDEXES)?;
    db.execute_batch("COMMIT")?;
    Ok(db.close().map_err(|(_, error)| error)?)
}

fn money(db: &Connection, run: &Run, verification: &Verification) -> Result<()> {
    let it = Reconciliation::of(run);
    let [reported, held, exposure, allowance, remaining] =
        [it.reported_usd, it.held_usd, it.exposure_usd, it.allowance_usd, it.remaining_usd]
            .map(maybe);
    insert(
        db,
        "summary",
        [[
            text(it.verdict),
            reported,
            held,
            exposure,
            allowance,
            remaining,
            maybe(verification.history_sha256),
        ]],
    )?;
    insert(
        db,
        "ledgers",
        (1..).zip(it.ledgers).map(|(position, it)| {
            [
                number(position),
                text(it.name),
                text(it.sha256),
                number(it.calls),
                maybe(it.reported_usd),
                maybe(it.held_usd),
                text(it.seal),
            ]
        }),
    )?;

    let calls: Vec<_> = run.records.calls().collect();
    let totals = totals_by_slot(&calls);
    insert(
        db,
        "slots",
        (1..).zip(run.records.slots()).map(|(position, it)| {
            let [reported, held] =
                totals.get(&it.key).cloned().unwrap_or([const { Some(Money::ZERO) }; 2]).map(maybe);
            let (key, scenario) = (text(it.key.json()), text(it.key.scenario()));
            [
                number(position),
                text(it.key),
                key,
                scenario,
                maybe(it.state),
                number(it.attempts),
                maybe(it.disposition),
                reported,
                held,
            ]
        }),
    )?;
    insert(
        db,
        "calls",
        calls.into_iter().map(|it| {
            [
                text(it.ledger),
                number(it.index),
                it.line.into(),
                maybe(it.key),
                maybe(it.stage),
                maybe(it.provider),
                maybe(it.model),
                maybe(it.request_sha256),
                maybe(it.request_id),
                maybe(it.not_before),
                text(it.outcome),
                maybe(it.reservation_usd),
                maybe(it.cost_usd),
                it.unbilled.into(),
                maybe(it.error_class),
                it.http_status.into(),
                it.input_tokens.map_or(Value::Null, number),
                it.output_tokens.map_or(Value::Null, number),
                text(it.attribution),
            ]
        }),
    )
}

/// Reported and held. SQL cannot add decimal text exactly, so the commonest sum is made here.
fn totals_by_slot(calls: &[RunCall]) -> HashMap<SlotKey, [Option<Money>; 2]> {
    let mut totals = HashMap::default();
    for (key, call) in calls.iter().filter_map(|call| Some((call.key?, call))) {
        let [reported, held] = totals.entry(key).or_insert([const { Some(Money::ZERO) }; 2]);
        let (total, amount) = if call.outcome.is_unresolved() {
            (held, &call.reservation_usd)
        } else {
            (reported, &call.cost_usd)
        };
        *total = total.as_ref().zip(amount.as_ref()).map(|(total, amount)| total + amount);
    }
    totals
}

fn work(db: &Connection, run: &Run) -> Result<()> {
    insert(
        db,
        "events",
        run.records.events().into_iter().map(|it| {
            [
                number(it.index),
                text(it.key),
                text(it.action),
                maybe(it.recorded_at),
                maybe(it.error_class),
                maybe(it.sha256),
                maybe(it.source_sha256),
            ]
        }),
    )?;
    let unfinished = run.progress.unfinished.clone();
    let proofs =
        unfinished.iter().flat_map(|slot| slot.proof.iter().map(|proof| (slot.key, proof)));
    insert(
        db,
        "proofs",
        proofs.map(|(key, it)| [text(key), text(&it.path), it.line.into(), text(&it.fact)]),
    )?;
    insert(
        db,
        "rows",
        run.records.rows().into_iter().map(|it| {
            [
                text(it.key),
                text(it.result_sha256),
                text(it.path),
                text(it.basis),
                maybe(it.report),
                it.wall_seconds.into(),
                maybe(it.bank_sha256),
                it.fallback.into(),
                maybe(it.ledger),
                maybe(it.cost_usd),
                maybe(it.protocol_sha256),
                number(it.earlier_attempts.len()),
            ]
        }),
    )
}
