//! A budget's file. It is an SQLite database, for SQLite's locks and its commits that outlast a crash, and holds one
//! document.
//!
//! Each use opens it anew, so a file that was deleted or replaced is noticed. It has no write-ahead log, so the one
//! file is the whole budget, and can be moved.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::base::{Digest, Money, OutFile, json};
use crate::format::{SharedBudget, SharedBudgetVersion};

/// How long the file may stay locked before that counts as a failure.
pub const BUDGET_PATIENCE: Duration = Duration::from_secs(10);

pub fn create_budget(path: &Utf8Path, allowance_usd: Money) -> Result<()> {
    let budget =
        SharedBudget { version: SharedBudgetVersion::V1, allowance_usd, shares: Vec::new() };
    OutFile::new(path, &[])?.fill(|staged, _| {
        let connection = Connection::open(staged)?;
        connection.execute_batch(
            "CREATE TABLE budget (document TEXT, sha256 TEXT); INSERT INTO budget VALUES ('', '')",
        )?;
        write(&connection, &budget)
    })
}

pub fn read_budget(path: &Utf8Path, patience: Duration) -> Result<SharedBudget> {
    explained(path, open(path, patience, "BEGIN").and_then(|connection| read(&connection)))
}

/// Nobody else reads or writes the budget during `change`. What that does to it is on disk when this returns.
pub fn update_budget<T>(
    path: &Utf8Path,
    patience: Duration,
    change: impl FnOnce(&mut SharedBudget) -> Result<T>,
) -> Result<T> {
    let update = || {
        let connection = open(path, patience, "PRAGMA synchronous = EXTRA; BEGIN IMMEDIATE")?;
        let before = read(&connection)?;
        let mut budget = before.clone();
        let answer = change(&mut budget)?;
        if budget != before {
            write(&connection, &budget)?;
            connection.execute_batch("COMMIT")?;
        }
        Ok(answer)
    };
    explained(path, update())
}

/// Whether a use failed only because another process had the file.
pub fn was_budget_locked(error: &anyhow::Error) -> bool {
    error.is::<Locked>()
}

#[derive(Debug)]
struct Locked;

impl std::fmt::Display for Locked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("another process keeps it locked")
    }
}

impl std::error::Error for Locked {}

fn explained<T>(path: &Utf8Path, result: Result<T>) -> Result<T> {
    let in_plain_words = |error: anyhow::Error| match error.downcast_ref::<rusqlite::Error>() {
        Some(cause) if cause.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Locked.into(),
        Some(cause) if cause.sqlite_error_code() == Some(ErrorCode::ReadOnly) => {
            anyhow::anyhow!("you may not write to it, or to its folder")
        }
        Some(cause) => anyhow::anyhow!("SQLite says \"{cause}\""),
        None => error,
    };
    result.map_err(in_plain_words).with_context(|| format!("the budget {path} cannot be used"))
}

fn open(path: &Utf8Path, patience: Duration, begin: &str) -> Result<Connection> {
    ensure!(!path.is_dir(), "it is a folder");
    ensure!(path.is_file(), "there is no such file");
    // Readers ask for write access too, since only that can roll back the update of a store that was killed.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(Utf8Path::new(".").join(path), flags)?;
    connection.busy_timeout(patience)?;
    connection.execute_batch(begin)?;
    Ok(connection)
}

fn read(connection: &Connection) -> Result<SharedBudget> {
    ensure!(connection.table_exists(None, "budget")?, "it is empty, or is no budget");
    let (document, sha256): (String, String) =
        connection.query_row("SELECT document, sha256 FROM budget", (), |row| row.try_into())?;
    // SQLite does not notice a changed digit.
    ensure!(Digest::of(&document).to_string() == sha256, "it is damaged");
    serde_json::from_str(&document).context("another version of attestor wrote it")
}

fn write(connection: &Connection, budget: &SharedBudget) -> Result<()> {
    let document = String::from_utf8(json::row(budget))?;
    connection.execute(
        "UPDATE budget SET document = ?, sha256 = ?",
        (&document, Digest::of(&document).to_string()),
    )?;
    Ok(())
}
