//! Reading an export: a JSON Lines file for each table, streamed so that its size does not matter.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

use super::rows::{TABLES, TableRow};
use crate::base::{json, unable};

const LINE_BYTES_MAX: usize = 16 << 20;

pub struct ExportFolder {
    folder: Utf8PathBuf,
}

pub fn file_name(table: &str) -> String {
    format!("{table}.jsonl")
}

impl ExportFolder {
    /// Every file must be there: an absent one read as empty would, say, drop all opt-outs.
    pub fn open(folder: &Utf8Path) -> Result<Self> {
        if !folder.is_dir() {
            let hint = "give the folder that holds session_events.jsonl and the other tables";
            return Err(unable(format!("no export folder at {folder}"), hint));
        }
        let names = TABLES.iter().map(|table| file_name(table));
        let absent: Vec<_> = names.filter(|name| !folder.join(name).is_file()).collect();
        if !absent.is_empty() {
            return Err(unable(
                format!("the export in {folder} lacks {}", absent.join(", ")),
                "export every table as docs/profiles.md shows; an empty table is an empty file",
            ));
        }
        Ok(Self { folder: folder.to_owned() })
    }

    pub fn lines<R: TableRow>(&self) -> Result<Lines> {
        let path = self.folder.join(file_name(R::TABLE));
        let file = File::open(&path).with_context(|| format!("cannot open {path}"))?;
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let reader = BufReader::with_capacity(1 << 16, Box::new(text) as Box<dyn Read>);
        Ok(Lines { path, reader, line: Vec::new(), number: 0 })
    }
}

pub struct Lines {
    path: Utf8PathBuf,
    reader: BufReader<Box<dyn Read>>,
    line: Vec<u8>,
    number: u32,
}

impl Lines {
    /// The next line that is not blank: its number, and its row or what is wrong with it.
    pub fn next_row<R: TableRow>(&mut self) -> Result<Option<(u32, Result<R, String>)>> {
        loop {
            self.line.clear();
            let mut bounded = self.reader.by_ref().take(LINE_BYTES_MAX as u64 + 1);
            let read = bounded.read_until(b'\n', &mut self.line);
            if read.with_context(|| format!("cannot read {}", self.path))? == 0 {
                return Ok(None);
            }
            self.number = self.number.saturating_add(1);
            if self.line.len() > LINE_BYTES_MAX {
                return Err(self.past_limit(&format!("is over {} MiB", LINE_BYTES_MAX >> 20)));
            }
            if json::is_too_deep(&self.line) {
                return Err(self.past_limit(&format!("nests over {} levels deep", json::DEPTH_MAX)));
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(Some((self.number, parse(self.line.trim_ascii_end()))));
            }
        }
    }

    fn past_limit(&self, how: &str) -> anyhow::Error {
        let hint = "each line must be one row within that limit; the database is unchanged";
        unable(format!("{}:{}: the line {how}", self.path, self.number), hint)
    }
}

fn parse<R: DeserializeOwned>(line: &[u8]) -> Result<R, String> {
    let text = str::from_utf8(line)
        .map_err(|error| format!("not UTF-8 text at byte {}", error.valid_up_to() + 1))?;
    // Serde would also fill a row from an array, by position.
    if !text.trim_ascii_start().starts_with('{') {
        return Err("not a JSON object; each line must be one row".to_owned());
    }
    serde_json::from_str(text).map_err(|error| explained::<R>(text, &error))
}

/// Parses the line again to learn the field at fault, which is too slow to track on good lines.
fn explained<R: DeserializeOwned>(text: &str, error: &serde_json::Error) -> String {
    if error.is_eof() {
        return "the line ends in the middle of a row".to_owned();
    }
    // The field's name takes the place of "a value".
    let cause = json::content_free(error).trim_start_matches("a value is ").to_owned();
    if error.is_syntax() && text.contains("}\r") {
        return "rows end in a bare CR; save the file with LF or CRLF line endings".to_owned();
    }
    if error.is_syntax() {
        return format!("not valid JSON at column {}: {cause}", error.column());
    }
    match serde_path_to_error::deserialize::<_, R>(&mut serde_json::Deserializer::from_str(text)) {
        Err(traced) if traced.path().iter().len() > 0 => format!("{}: {cause}", traced.path()),
        _ => cause,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::rows::{Event, Project, QueueEntry};

    const ID: &str = "00000000-0000-4000-8000-000000000001";

    fn fault<R: TableRow>(line: &str) -> String {
        parse::<R>(line.as_bytes()).err().unwrap()
    }

    #[test]
    fn a_fault_names_its_field() {
        assert_eq!(fault::<Event>(r#"{"session_id": "7"}"#), "session_id: not a UUID");
        assert_eq!(fault::<Event>(r#"{"payload": "{}"}"#), "payload: not an object");
        assert_eq!(fault::<Event>(r#"{"seq": 1, "seq": 2}"#), "duplicate field `seq`");
        assert_eq!(fault::<Event>(r#"{"seq": 1, "ty"#), "the line ends in the middle of a row");
        let row = format!(r#"{{"id": "{ID}", "workspace_id": "{ID}"}}"#);
        assert!(fault::<Project>(&format!("{row}\r{row}")).starts_with("rows end in a bare CR"));
        assert!(fault::<Event>("[1, 2]").starts_with("not a JSON object"));
    }

    #[test]
    fn a_fault_never_repeats_a_value() {
        for key in ["id", "session_id", "seq", "actor_kind", "payload", "created_at"] {
            for value in
                [r#""a secret, expected secret at line 1""#, r#"["secret"]"#, r#"{"secret": 1}"#]
            {
                let fault = fault::<Event>(&format!(r#"{{"{key}": {value}}}"#));
                assert!(!fault.contains("secret"), "{fault}");
            }
        }
    }

    #[test]
    fn a_nullable_column_must_still_be_exported() {
        let start = format!(
            r#"{{"project_id": "{ID}", "hypothesis_id": "{ID}", "status": "consumed",
                "created_at": "2026-10-02T09:00:00Z""#
        );
        assert_eq!(fault::<QueueEntry>(&format!("{start}}}")), "missing field `consumed_at`");
        let whole = format!(r#"{start}, "consumed_at": null, "unknown": [1]}}"#);
        assert_eq!(parse::<QueueEntry>(whole.as_bytes()).unwrap().consumed_at, None);
    }
}
