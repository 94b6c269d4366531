//! Storing an export. Events and usage are added to; the other tables are replaced.

use anyhow::Result;
use foldhash::HashSet;
use rusqlite::types::ValueRef;
use rusqlite::{OptionalExtension, Statement, ToSql};

use super::connection::Editor;
use crate::base::{Code, Finding, Time, count};
use crate::profile::codes;
use crate::profile::export::{ExportFolder, file_name};
use crate::profile::facts::EventCounts;
use crate::profile::rows::{self, Event, TableRow};
use crate::profile::values::{EventId, HypothesisStatus, Id};

/// Reading a file stops at this many bad lines: by then the cause is a common one.
const FAULTS_PER_FILE_MAX: usize = 10;

#[derive(Default)]
struct Loaded {
    lines: u32,
    added: u32,
    /// Rows from earlier imports that this export repeats.
    repeated: HashSet<i64>,
}

impl Editor {
    /// If any of the findings is an error, the transaction must not be committed. `may_lift` takes the export's
    /// opt-outs as they are.
    pub fn ingest(
        &self,
        export: &ExportFolder,
        may_lift: bool,
    ) -> Result<(EventCounts, Vec<Finding>)> {
        let mut found = Vec::new();
        self.replace::<rows::Project>(export, &mut found)?;
        self.replace::<rows::WorkspaceMember>(export, &mut found)?;
        self.replace::<rows::ProjectMember>(export, &mut found)?;
        self.reader.connection.execute_batch(
            "CREATE TEMP TABLE earlier_opt_outs AS SELECT * FROM anamnese_opt_outs",
        )?;
        self.replace::<rows::OptOut>(export, &mut found)?;
        self.replace::<rows::Session>(export, &mut found)?;
        self.replace::<rows::ProposedAction>(export, &mut found)?;
        self.replace::<rows::Hypothesis>(export, &mut found)?;
        self.replace::<rows::QueueEntry>(export, &mut found)?;
        self.replace::<rows::Run>(export, &mut found)?;
        self.add::<rows::Usage>(export, &mut found, |_| ())?;

        let (mut newest, mut reaches) = (None, Time::START);
        let events = self.add(export, &mut found, |event: Event| {
            reaches = reaches.max(event.created_at);
            newest = newest.take().max(Some(event.id));
        })?;
        let distinct_events = events.added + u32::try_from(events.repeated.len())?;
        let counts = EventCounts {
            event_lines: events.lines,
            distinct_events,
            duplicate_lines: events.lines - distinct_events,
            events_added: events.added,
        };
        if !found.iter().any(Finding::is_error) {
            self.index_events()?;
            let older = self.older_export(newest)?;
            if !may_lift {
                found.extend(self.keep_opt_outs(older.is_some(), reaches)?);
            }
            found.extend(older);
            found.extend(self.decision_conflicts()?);
            found.extend(self.unknown_sessions()?);
            self.apply_decisions()?;
        }
        Ok((counts, found))
    }

    /// The index holds all that the gate reads, so it never visits rows scattered through the log.
    /// Sorting loaded events once, in small runs, is faster than keeping them sorted.
    pub(super) fn index_events(&self) -> Result<()> {
        Ok(self.reader.connection.execute_batch(
            "PRAGMA cache_size = -4096;
            PRAGMA threads = 2;
            CREATE INDEX IF NOT EXISTS events_by_session
                ON session_events (session_id, created_at, id, actor_kind, actor_id)",
        )?)
    }

    fn replace<R: TableRow>(&self, export: &ExportFolder, found: &mut Vec<Finding>) -> Result<()> {
        let had = self.reader.connection.execute(&format!("DELETE FROM {}", R::TABLE), ())?;
        let loaded = self.add::<R>(export, found, |_| ())?;
        if had > 0 && loaded.lines == 0 {
            let message = format!("is empty, where the database had {}", count(had, "row"));
            found.push(codes::TABLE_EMPTIED.at(file_name(R::TABLE), message));
        }
        Ok(())
    }

    fn add<R: TableRow>(
        &self,
        export: &ExportFolder,
        found: &mut Vec<Finding>,
        mut visit: impl FnMut(R),
    ) -> Result<Loaded> {
        let mut table = Table::of::<R>(self)?;
        let mut lines = export.lines::<R>()?;
        let mut loaded = Loaded::default();
        let found_before = found.len();
        while let Some((number, row)) = lines.next_row::<R>()? {
            let finding = |code: Code, message| code.at(file_name(R::TABLE), message).line(number);
            if found.len() - found_before == FAULTS_PER_FILE_MAX {
                found.push(finding(codes::CHECK_STOPPED, "not checked from here on".to_owned()));
                break;
            }
            loaded.lines += 1;
            let row = match row {
                Ok(row) => row,
                Err(message) => {
                    found.push(finding(codes::BAD_LINE, message));
                    continue;
                }
            };
            match table.store(&row.values())? {
                Stored::Added => loaded.added += 1,
                Stored::Duplicate => (),
                Stored::Known(rowid) => _ = loaded.repeated.insert(rowid),
                Stored::Differs(message) => found.push(finding(codes::CONFLICTING_ROW, message)),
            }
            visit(row);
        }
        Ok(loaded)
    }

    /// An export lifts an opt-out only if it shows that it knew of it: it is no older than the last one, has other
    /// opt-outs, and `reaches` past that one's time.
    fn keep_opt_outs(&self, is_older: bool, reaches: Time) -> Result<Option<Finding>> {
        let is_empty: bool = self.reader.one("SELECT count(*) = 0 FROM anamnese_opt_outs", ())?;
        let sql = "INSERT OR IGNORE INTO anamnese_opt_outs SELECT * FROM earlier_opt_outs WHERE ?1 OR opted_out_at > ?2";
        let kept = self.reader.connection.execute(sql, (is_older || is_empty, reaches))?;
        let message =
            format!("lacks {}, which the database has kept", count(kept, "earlier opt-out"));
        Ok((kept > 0).then(|| codes::OPT_OUTS_KEPT.at(file_name(rows::OptOut::TABLE), message)))
    }

    fn older_export(&self, newest: Option<EventId>) -> Result<Option<Finding>> {
        let sql = "SELECT id FROM session_events WHERE NOT local ORDER BY id DESC LIMIT 1";
        let stored: Option<EventId> = self.reader.one(sql, ()).optional()?;
        let behind = newest.zip(stored).filter(|(newest, stored)| newest < stored);
        Ok(behind.map(|(newest, stored)| {
            let message = format!("its last event is {newest}, but the database has {stored}");
            codes::OLDER_EXPORT.at(file_name(Event::TABLE), message)
        }))
    }

    fn decision_conflicts(&self) -> Result<Vec<Finding>> {
        let sql = "SELECT id, d.status, h.status
            FROM local_decisions d JOIN psychologist_hypotheses h ON h.id = d.hypothesis_id
            WHERE h.status NOT IN (?1, d.status) ORDER BY id";
        Ok(self.reader.all(sql, [HypothesisStatus::Proposed], |row| {
            let (id, here, there): (Id, String, String) = row.try_into()?;
            let message = format!("hypothesis {id} was {here} here, but {there} in the export");
            Ok(codes::DECISION_CONFLICT.at(file_name(rows::Hypothesis::TABLE), message))
        })?)
    }

    fn unknown_sessions(&self) -> Result<Option<Finding>> {
        let sql = "SELECT count(*), min(session_id)
            FROM (SELECT DISTINCT session_id FROM session_events)
            WHERE session_id NOT IN (SELECT id FROM sessions)";
        let (sessions, first): (u32, Option<Id>) =
            self.reader.connection.query_row(sql, (), |row| row.try_into())?;
        Ok(first.map(|first| {
            let sessions = count(sessions as usize, "session");
            let message = format!("lacks {sessions} that events belong to, starting with {first}");
            codes::UNKNOWN_SESSION.at(file_name(rows::Session::TABLE), message)
        }))
    }
}

enum Stored {
    Added,
    /// This export has the row twice.
    Duplicate,
    /// An earlier import stored the row, with this rowid.
    Known(i64),
    Differs(String),
}

/// A table being loaded, in which a repeated row counts once and a changed one is a fault.
struct Table<'db> {
    columns: Vec<&'static str>,
    key_first: &'static str,
    insert: Statement<'db>,
    /// Gives each stored column beside the new row's value for it.
    compare: Statement<'db>,
    /// Rows are never deleted from a table being loaded, so later rowids are this import's.
    rowid_before: i64,
}

impl<'db> Table<'db> {
    fn of<R: TableRow>(db: &'db Editor) -> Result<Self> {
        let table = R::TABLE;
        let columns: Vec<_> = R::COLUMNS.iter().map(|name| name.trim_start_matches("r#")).collect();
        let (names, marks) = (columns.join(", "), vec!["?"; columns.len()].join(", "));
        let insert =
            format!("INSERT INTO {table} ({names}) VALUES ({marks}) ON CONFLICT DO NOTHING");
        let (mut pairs, mut key) = (Vec::new(), Vec::new());
        for (column, number) in columns.iter().zip(1..) {
            pairs.push(format!("{column}, ?{number}"));
            key.extend(R::KEY.contains(column).then(|| format!("{column} = ?{number}")));
        }
        let (pairs, key) = (pairs.join(", "), key.join(" AND "));
        let compare = format!("SELECT {pairs}, rowid FROM {table} WHERE {key}");
        Ok(Self {
            columns,
            key_first: R::KEY[0],
            insert: db.reader.connection.prepare(&insert)?,
            compare: db.reader.connection.prepare(&compare)?,
            rowid_before: db
                .reader
                .one(&format!("SELECT coalesce(max(rowid), 0) FROM {table}"), ())?,
        })
    }

    fn store(&mut self, values: &[&dyn ToSql]) -> rusqlite::Result<Stored> {
        if self.insert.execute(values)? == 1 {
            return Ok(Stored::Added);
        }
        self.compare.query_row(values, |pairs| {
            let rowid: i64 = pairs.get(2 * values.len())?;
            let known = rowid <= self.rowid_before;
            let mut differing = Vec::new();
            for (at, &column) in self.columns.iter().enumerate() {
                if !same(column, pairs.get_ref(2 * at)?, pairs.get_ref(2 * at + 1)?) {
                    differing.push(column);
                }
            }
            if differing.is_empty() {
                return Ok(if known { Stored::Known(rowid) } else { Stored::Duplicate });
            }
            let other = if known { "the database" } else { "an earlier line" };
            let (name, id) = (self.key_first, pairs.get::<_, String>(self.key_first)?);
            let differing = differing.join(", ");
            Ok(Stored::Differs(format!("{other} has {name} {id} with a different {differing}")))
        })
    }
}

/// Payloads are compared as JSON, since exports may order their keys and space them differently.
fn same(column: &str, stored: ValueRef, new: ValueRef) -> bool {
    let json = |text: ValueRef| serde_json::from_str::<serde_json::Value>(text.as_str().ok()?).ok();
    stored == new || (column == "payload" && json(stored).is_some_and(|it| Some(it) == json(new)))
}
