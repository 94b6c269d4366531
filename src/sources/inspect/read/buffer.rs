//! A sample buffer. SQLite sees only a private copy: however it opens the original, it either
//! rewrites a file or ignores the write-ahead log.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::{fs, io};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::records::SampleId;
use super::sample;
use super::source::{Names, SourceFile, bare_name};
use crate::base::{Digest, Digests, Finding, count};
use crate::format::SlotKey;
use crate::sources::inspect::evidence::{Buffer, ModelEvent, Progress, Sample};
use crate::sources::inspect::{codes, names};
use crate::store::{File, Stored};

const WAL: &str = "-wal";

/// The files beside a database that hold part of its content, each with its suffix.
pub fn sidecars(path: &Utf8Path) -> Vec<(&'static str, Utf8PathBuf)> {
    // SQLite keeps them beside the target of a link.
    let target = path.canonicalize_utf8().unwrap_or_else(|_| path.to_owned());
    let beside = |suffix| {
        let mut paths = [path, &target].into_iter().map(|db| format!("{db}{suffix}").into());
        Some((suffix, paths.find(|path: &Utf8PathBuf| path.exists())?))
    };
    [WAL, "-journal"].into_iter().filter_map(beside).collect()
}

pub fn read(
    path: &Utf8Path,
    names: &mut Names,
    digests: Digests,
    findings: &mut Vec<Finding>,
) -> Result<Stored<Buffer>> {
    // The buffer holds prompts and answers.
    let private = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir();
    let private = private.context("cannot make a folder for a copy of the buffer")?;
    let mut copy = |path: &Utf8Path, suffix: &str| -> Result<File> {
        let mut source = SourceFile::open(path, digests)?;
        fs::File::create(private.path().join(format!("db{suffix}")))
            .and_then(|mut copy| io::copy(&mut source, &mut copy))
            .with_context(|| format!("cannot copy {path} into {}", private.path().display()))?;
        source.finish(&names.claim(path))
    };
    let file = copy(path, "")?;
    let beside = sidecars(path);
    let sidecars = beside.iter().map(|(suffix, path)| copy(path, suffix)).collect::<Result<_>>()?;
    if beside.iter().all(|(suffix, path)| *suffix != WAL || is_empty(path)) {
        let message = "its -wal file is missing or empty, so its newest records may be missing";
        findings.push(codes::BUFFER_WAL_MISSING.at(&*file.path, message));
    }
    let mut rows = Rows::default();
    let damage = match Connection::open(private.path().join("db")).and_then(|db| rows.read(&db)) {
        // SQLite's own message can quote the file.
        Err(error) => Some(match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::NotADatabase) => "it is not an SQLite database".into(),
            _ => "it is corrupt, or it is not a sample buffer".into(),
        }),
        Ok(()) if rows.malformed > 0 => {
            Some(format!("{} cannot be decoded", count(rows.malformed, "row")))
        }
        Ok(()) => None,
    };
    findings.extend(damage.map(|damage| codes::BUFFER_DAMAGED.at(&*file.path, damage)));
    let log = names::of_buffer(bare_name(path)).map(|(log, _)| log.to_owned());
    Ok(Stored { file, record: Buffer { log, sidecars, samples: rows.samples() } })
}

fn is_empty(path: &Utf8Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() == 0)
}

#[derive(Default)]
struct Rows {
    samples: BTreeMap<SlotKey, Sample>,
    /// The last version of each call, by its slot and its id.
    calls: BTreeMap<(SlotKey, String), ModelEvent>,
    malformed: usize,
}

impl Rows {
    fn read(&mut self, db: &Connection) -> rusqlite::Result<()> {
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // A view in the place of a table could compute for ever.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
        // Until the first checkpoint, even the tables are only in the write-ahead log.
        if !db.prepare("SELECT 1 FROM sqlite_schema")?.exists([])? {
            return Ok(());
        }
        let mut samples = db.prepare("SELECT CAST(data AS BLOB) FROM samples")?;
        for data in samples.query_map([], |row| row.get::<_, Vec<u8>>(0))? {
            match sample::decode(&mut data?, false) {
                Ok(sample) => drop(self.samples.insert(sample.key, sample)),
                Err(_) => self.malformed += 1,
            }
        }
        let mut events = db.prepare(
            "SELECT sample_id, sample_epoch, event_id, CAST(data AS BLOB) FROM events ORDER BY id",
        )?;
        let mut rows = events.query([])?;
        while let Some(row) = rows.next()? {
            match sample::call(&mut row.get::<_, Vec<u8>>(3)?) {
                Ok(Some(call)) => {
                    let key = SampleId::Text(row.get(0)?).key(row.get(1)?);
                    self.calls.insert((key, row.get(2)?), call);
                }
                Ok(None) => (),
                Err(_) => self.malformed += 1,
            }
        }
        Ok(())
    }

    fn samples(mut self) -> Vec<Sample> {
        for ((key, _), call) in self.calls {
            self.samples.entry(key).or_insert_with(|| unlisted(key, &call)).calls.push(call);
        }
        self.samples.into_values().collect()
    }
}

/// A call was paid for even if its sample has no row.
fn unlisted(key: SlotKey, call: &ModelEvent) -> Sample {
    Sample {
        has_timed_out: false,
        key,
        uuid: None,
        started_at: call.at,
        completed_at: None,
        progress: Progress::Running,
        seconds: None,
        tokens: 0,
        sha256: Digest::default(),
        calls: Vec::new(),
        retries: 0,
        retried_calls: Vec::new(),
    }
}
