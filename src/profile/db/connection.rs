//! Opens the database, for reading or for one transaction, and explains what SQLite refuses.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Context, Result};
use camino::Utf8Path;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::base::unable;
use crate::report::SuggestedCommand;

const SCHEMA_VERSION: i32 = 1;
/// "ATPF", which tells this file from any other SQLite database.
const APPLICATION_ID: i32 = 0x4154_5046;
/// How long a command waits for another that holds the file.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Reader {
    pub(super) connection: Connection,
}

pub struct Editor {
    pub reader: Reader,
}

impl Reader {
    pub fn open(path: &Utf8Path, patience: Duration) -> Result<Self> {
        // An audit reads much the same pages for each round. The cache fills only as it is used.
        let begin = "PRAGMA query_only = ON; PRAGMA cache_size = -32768; BEGIN";
        let reader = Self::begin(path, false, patience, begin)?;
        reader.check_schema(path)?;
        Ok(reader)
    }

    fn begin(path: &Utf8Path, create: bool, patience: Duration, begin: &str) -> Result<Self> {
        if path.is_dir() {
            return Err(unable(format!("{path} is a folder"), "--db takes the name of a file"));
        }
        if !create && path.try_exists().is_ok_and(|exists| !exists) {
            return Err(nothing_imported(path));
        }
        // Readers ask for write access too, since only that can roll back a killed import.
        // SQLite falls back to reading when the file is protected.
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, create);
        // After "./", names such as ":memory:" are ordinary files.
        let connection = Connection::open_with_flags(Utf8Path::new(".").join(path), flags)?;
        connection.busy_timeout(patience)?;
        connection.execute_batch(begin)?;
        Ok(Self { connection })
    }

    fn is_blank(&self) -> Result<bool> {
        Ok(self.one("SELECT count(*) = 0 FROM sqlite_schema", ())?)
    }

    fn check_schema(&self, path: &Utf8Path) -> Result<()> {
        match (self.one("PRAGMA application_id", ())?, self.one("PRAGMA user_version", ())?) {
            (APPLICATION_ID, SCHEMA_VERSION) => Ok(()),
            (APPLICATION_ID, other) => Err(unable(
                format!("{path} has schema version {other}; this attestor reads {SCHEMA_VERSION}"),
                "use the attestor that wrote it, or a newer one",
            )),
            _ if self.is_blank()? => Err(nothing_imported(path)),
            _ => Err(foreign(path)),
        }
    }
}

impl Editor {
    pub fn open(path: &Utf8Path) -> Result<Self> {
        let reader = Reader::begin(path, false, PATIENCE, "BEGIN IMMEDIATE")?;
        reader.check_schema(path)?;
        Ok(Self { reader })
    }

    pub fn open_or_create(path: &Utf8Path) -> Result<Self> {
        // The cache, in KiB, holds the id index of a million events that arrive in any order.
        let begin = "PRAGMA cache_size = -65536; BEGIN IMMEDIATE";
        let reader = Reader::begin(path, true, PATIENCE, begin)?;
        if reader.is_blank()? {
            keep_private(path)?;
            reader.connection.execute_batch(include_str!("schema.sql"))?;
            reader.connection.pragma_update(None, "application_id", APPLICATION_ID)?;
            reader.connection.pragma_update(None, "user_version", SCHEMA_VERSION)?;
        }
        reader.check_schema(path)?;
        // An earlier release left it readable by all. Only its owner can change that.
        let _ = keep_private(path);
        Ok(Self { reader })
    }

    pub fn commit(self) -> Result<()> {
        Ok(self.reader.connection.execute_batch("COMMIT")?)
    }
}

/// It holds what is known of people. SQLite gives its journal the same mode.
fn keep_private(path: &Utf8Path) -> Result<()> {
    std::fs::set_permissions(path, Permissions::from_mode(0o600))
        .with_context(|| format!("cannot make {path} private"))
}

fn nothing_imported(path: &Utf8Path) -> anyhow::Error {
    let import = SuggestedCommand::ProfileImport { db: path.to_owned() };
    unable(format!("no profile database at {path}"), format!("make one with: {import}"))
}

fn foreign(path: &Utf8Path) -> anyhow::Error {
    let hint = "give --db a file made by `attestor profile import`, or import into a new name";
    unable(format!("{path} is not a profile database"), hint)
}

/// Adds the file's name and a next step to an error of SQLite's. Other errors pass through.
pub fn explained(path: &Utf8Path, error: anyhow::Error) -> anyhow::Error {
    let Some(cause) = error.downcast_ref::<rusqlite::Error>() else {
        return error;
    };
    let hint = match cause.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => return foreign(path),
        Some(ErrorCode::DatabaseBusy) => "another command holds it; try again when that has ended",
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            "check that its folder exists, and the permissions of both"
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            "check the free space on its disk and in the temporary folder, then try again"
        }
        _ => "keep it for its local decisions; restore a backup or import into a new file",
    };
    unable(format!("cannot use the database {path}: {cause}"), hint)
}
