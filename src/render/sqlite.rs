//! The reports as one SQLite file. `export.sql` documents the tables.

use std::fmt::Display;
use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use crate::base::{Digest, Money, Severity, Time};
use crate::format::{Action, Disposition, HostTreatment, Outcome, SlotKey, Stage};
use crate::report::{
    Attribution, Basis, CommandState, Dossier, Reconciliation, ReviewDecision, ReviewKind,
    SealState, Verdict, Verification,
};

const TABLES: &str = include_str!("export.sql");
const INDEXES: &str =
    "CREATE INDEX calls_by_slot ON calls (slot); CREATE INDEX events_by_slot ON events (slot);
    CREATE INDEX slots_by_slot ON slots (slot); CREATE INDEX rows_by_slot ON rows (slot);";

/// A value as the export stores it. Money is text, so that no digit is lost.
trait Cell {
    fn value(&self) -> Value;
}

macro_rules! cells {
    ($convert:expr, $($type:ty),*) => {
        $(impl Cell for $type {
            fn value(&self) -> Value {
                $convert(self)
            }
        })*
    };
}

fn text(value: &impl Display) -> Value {
    Value::Text(value.to_string())
}

fn integer(value: &(impl TryInto<i64> + Copy)) -> Value {
    (*value).try_into().map_or(Value::Null, Value::Integer)
}

cells!(text, &str, String, Digest, Time, SlotKey, Severity, Verdict, SealState, ReviewKind);
cells!(text, Action, Stage, Outcome, Disposition, Attribution, Basis, CommandState);
cells!(text, HostTreatment, ReviewDecision);
cells!(|amount: &Money| Value::Text(amount.stored()), Money);
cells!(integer, bool, i32, u16, u32, u64, usize);
cells!(|seconds: &f64| Value::Real(*seconds), f64);

impl<T: Cell> Cell for Option<T> {
    fn value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::value)
    }
}

/// Adds a row with these values to a table.
macro_rules! insert {
    ($db:expr, $table:literal: $($cell:expr),*) => {{
        let values = [$($cell.value()),*];
        let sql = format!("INSERT INTO {} VALUES ({})", $table, vec!["?"; values.len()].join(", "));
        $db.prepare_cached(&sql)?.execute(params_from_iter(values))?;
    }};
}

pub fn write(path: &Path, dossier: &Dossier, verification: &Verification) -> Result<()> {
    let db = Connection::open(path)?;
    // The file is a temporary one until it is whole, so SQLite need not guard it.
    db.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA user_version = 1; BEGIN;",
    )?;
    db.execute_batch(TABLES)?;
    money(&db, dossier, verification)?;
    work(&db, dossier)?;
    for it in &verification.findings {
        insert!(db, "findings": it.code, it.severity, it.path, it.line, it.message, it.hint);
    }
    for it in &verification.review {
        insert!(db, "review": it.kind, it.key, it.path, it.line, it.detail, it.id, it.owner_words,
            it.decision, it.reviewer);
    }
    for it in &verification.gates {
        insert!(db, "gates": it.name, it.passed, it.detail);
    }
    db.execute_batch(INDEXES)?;
    db.execute_batch("COMMIT")?;
    Ok(db.close().map_err(|(_, error)| error)?)
}

fn money(db: &Connection, dossier: &Dossier, verification: &Verification) -> Result<()> {
    let spending = &dossier.spending;
    insert!(db, "summary": dossier.verdict, spending.reported().figure(), spending.held().figure(),
        spending.exposure().exact(), spending.allowance, spending.remaining,
        dossier.progress.history_sha256, spending.settled, dossier.evidence_sha256(),
        verification.attestation.as_ref().and_then(|it| it.signer.clone()),
        super::money::blind_spots(&verification.totals), Time::now());
    for it in Reconciliation::of(dossier).by_model {
        insert!(db, "models": it.name, it.calls_answered, it.calls_unknown, it.reported_usd,
            it.held_usd);
    }
    for it in &spending.rates {
        for (run, (name, rate)) in
            it.runs.iter().flat_map(|run| it.rates.iter().map(move |rate| (run, rate)))
        {
            insert!(db, "rates": run, it.model, it.host, name, rate, it.set_by_operator.contains(name),
                it.price_list_sha256, it.batch);
        }
    }
    for it in &spending.batches {
        insert!(db, "batches": it.id, it.provider_id, it.host, it.lines_outstanding, it.held_usd, it.run);
    }
    for it in &spending.hosts {
        insert!(db, "hosts": it.name.as_str(), it.treatment);
    }
    for it in &spending.settlements {
        insert!(db, "settlements": it.path, it.recorded_at, it.by_hand, it.owner_words, it.detail);
    }
    for (position, it) in (1_u32..).zip(&spending.ledgers) {
        insert!(db, "ledgers": position, it.name, it.sha256, it.calls, it.reported_usd, it.held_usd,
            it.seal, it.released_usd);
    }
    for it in dossier.records.calls() {
        insert!(db, "calls": it.ledger, it.index, it.line, it.key, it.stage, it.provider, it.model,
            it.request_sha256, it.ids().next().cloned(), it.not_before, it.outcome, it.reservation_usd,
            it.cost_usd, it.unbilled, it.error_class, it.http_status, it.input_tokens,
            it.output_tokens, it.attribution, it.client_request_id,
            it.ids().skip(1).cloned().reduce(|all, id| all + " " + &id), it.served_model,
            it.upstream, it.settlement, it.settled_usd, it.host, it.batch, it.booked_in);
    }
    Ok(())
}

fn work(db: &Connection, dossier: &Dossier) -> Result<()> {
    for it in &dossier.progress.jobs {
        insert!(db, "jobs": it.name, it.state.word(), it.reported_usd, it.held_usd);
    }
    for it in dossier.progress.runs.iter().flatten() {
        insert!(db, "runs": it.number, it.ledger, it.command_sha256, it.started_at, it.state,
            it.exit_code, it.signal, it.bought_calls, it.replayed_calls, it.saved_usd,
            it.refused_calls, it.job);
        for (path, sha256) in &it.inputs {
            insert!(db, "inputs": it.number, path, sha256);
        }
        for (path, sha256) in &it.results {
            insert!(db, "results": it.number, path, sha256);
        }
    }
    let mut totals = totals_by_slot(dossier);
    for (position, it) in (1_u32..).zip(dossier.records.slots()) {
        let [reported, held] = totals.remove(&it.key).unwrap_or(NOTHING);
        insert!(db, "slots": position, it.key, it.key.json(), it.key.scenario(), it.state,
            it.attempts, it.disposition, reported, held);
    }
    for it in dossier.records.events() {
        insert!(db, "events": it.index, it.key, it.action, it.recorded_at, it.error_class,
            it.sha256, it.source_sha256);
    }
    for slot in &dossier.progress.unfinished {
        for it in &slot.proof {
            insert!(db, "proofs": slot.key, it.path, it.line, it.fact);
        }
    }
    for it in dossier.records.rows() {
        insert!(db, "rows": it.key, it.result_sha256, it.path, it.basis, it.report, it.wall_seconds,
            it.bank_sha256, it.fallback, it.ledger, it.cost_usd, it.protocol_sha256,
            it.earlier_attempts.len());
    }
    Ok(())
}

const NOTHING: [Option<Money>; 2] = [const { Some(Money::ZERO) }; 2];

/// Reported and held. SQL cannot add decimal text exactly, so the commonest sum is made here.
fn totals_by_slot(dossier: &Dossier) -> HashMap<SlotKey, [Option<Money>; 2]> {
    let mut totals = HashMap::default();
    for (key, call) in dossier.records.calls().filter_map(|call| Some((call.key?, call))) {
        let [reported, held] = totals.entry(key).or_insert(NOTHING);
        if call.settled_usd.is_some() {
            continue;
        }
        let (total, amount) = if call.outcome.is_unresolved() {
            (held, &call.reservation_usd)
        } else {
            (reported, &call.cost_usd)
        };
        *total = total.as_ref().zip(amount.as_ref()).map(|(total, amount)| total + amount);
    }
    totals
}
