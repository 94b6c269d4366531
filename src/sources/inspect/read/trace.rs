//! A trace log: JSON lines, gzipped once the process has exited.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result};
use camino::Utf8Path;
use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use super::records::{self, Loose, SampleId};
use super::source::{SourceFile, bare_name};
use crate::base::{Digests, Label, Time, label, unable};
use crate::sources::inspect::evidence::{Sent, Trace, TracedEval};
use crate::sources::inspect::names;
use crate::store::Stored;

const LINE_BYTES_MAX: u64 = 64 << 20;
const TRACE_BYTES_MAX: u64 = 16 << 30;
const EVALS_MAX: usize = 10_000;

pub fn read(path: &Utf8Path, digests: Digests) -> Result<Stored<Trace>> {
    let failed = || format!("cannot read {path}");
    let mut input = BufReader::with_capacity(1 << 16, SourceFile::open(path, digests)?);
    let record = match input.fill_buf().with_context(failed)?.starts_with(b"\x1f\x8b") {
        true => parse(BufReader::new(flate2::bufread::MultiGzDecoder::new(&mut input))),
        false => parse(&mut input),
    };
    let record = record.with_context(failed)?;
    Ok(Stored { file: input.into_inner().finish(bare_name(path))?, record })
}

/// Any library can log to the trace, with members of any type.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Line<'a> {
    timestamp: Time,
    action: Loose<'a>,
    event: Loose<'a>,
    trace_id: Loose<'a>,
    detail: Loose<'a>,
    task: Loose<'a>,
    sample_id: Loose<'a>,
    epoch: Loose<'a>,
}

fn model(detail: &str) -> Option<Label> {
    let rest = detail.strip_prefix("generate (").or_else(|| detail.strip_prefix("compact ("))?;
    rest.strip_suffix(')').map(label)
}

#[derive(Default)]
struct Parser {
    trace: Trace,
    /// The positions of the sends and the evals that have not ended, by their ids.
    sends: HashMap<String, usize>,
    evals: HashMap<String, usize>,
    written: HashSet<String>,
}

impl Parser {
    /// Takes in the line that `trace.lines` numbers. If it cannot be decoded, nothing changes.
    fn add(&mut self, bytes: &[u8]) -> serde_json::Result<()> {
        let line: Line = serde_json::from_slice(bytes)?;
        let text = |member: Loose| member.get::<String>().unwrap_or_default();
        let (id, at) = (text(line.trace_id), line.timestamp);
        let (number, trace) = (self.trace.lines, &mut self.trace);
        match (text(line.action).as_str(), text(line.event) == "enter") {
            ("Run Task", true) => {
                self.evals.insert(id.clone(), trace.evals.len());
                let title = text(line.detail);
                trace.evals.push(TracedEval { id, title, at, first_line: number, last_line: None });
            }
            ("Run Task", false) => match self.evals.remove(&id) {
                Some(eval) => trace.evals[eval].last_line = Some(number),
                None => self.flawed(),
            },
            ("Model", true) => {
                self.sends.insert(id, trace.sends.len());
                let slot = line.sample_id.get::<SampleId>().zip(line.epoch.get());
                let key = slot.map(|(id, epoch)| id.key(epoch));
                let (task, model) = (line.task.get(), model(&text(line.detail)));
                trace.sends.push(Sent { line: number, at, task, key, model, ended: false });
            }
            ("Model", false) => match self.sends.remove(&id) {
                Some(send) => trace.sends[send].ended = true,
                None => self.flawed(),
            },
            // Recovery and scoring also write logs. Only a write during an eval shows a run.
            ("Log Write" | "Log Conditional Write", true) if !self.evals.is_empty() => {
                let detail = text(line.detail);
                if let Some(name) = names::of_write(&detail)
                    && !names::is_recovered(name)
                    && self.written.insert(name.to_owned())
                {
                    trace.writes.push((name.to_owned(), number));
                    trace.locations.extend(names::location_of_write(&detail).map(String::from));
                }
            }
            _ => (),
        }
        Ok(())
    }

    fn flawed(&mut self) {
        self.trace.flaw.get_or_insert(self.trace.lines);
    }
}

fn parse(input: impl BufRead) -> Result<Trace> {
    let (mut parser, mut bytes) = (Parser::default(), Vec::new());
    let mut input = input.take(TRACE_BYTES_MAX);
    loop {
        bytes.clear();
        let read = input.by_ref().take(LINE_BYTES_MAX).read_until(b'\n', &mut bytes);
        if matches!(read, Ok(0)) {
            return Ok(parser.trace);
        }
        let number = parser.trace.lines.saturating_add(1);
        parser.trace.lines = number;
        if bytes.len() as u64 == LINE_BYTES_MAX
            || input.limit() == 0
            || parser.trace.evals.len() > EVALS_MAX
        {
            return Err(past_a_limit(number));
        }
        if records::lenient(&mut bytes, |bytes| parser.add(bytes)).is_err() {
            parser.flawed();
        }
        match read {
            Err(error) if !is_bad_gzip(&error) => return Err(error.into()),
            Ok(_) if bytes.ends_with(b"\n") => (),
            _ => {
                parser.flawed();
                return Ok(parser.trace);
            }
        }
    }
}

fn is_bad_gzip(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof)
}

fn past_a_limit(line: u32) -> anyhow::Error {
    let (gib, mib) = (TRACE_BYTES_MAX >> 30, LINE_BYTES_MAX >> 20);
    let hint = format!("a trace has at most {gib} GiB, {mib} MiB in a line, and {EVALS_MAX} evals");
    unable(format!("line {line} is past a limit"), hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(action: &str, event: &str, detail: &str) -> String {
        let line = serde_json::json!({"timestamp": "2026-03-01T10:00:00+01:00", "action": action,
            "event": event, "trace_id": action, "detail": detail, "sample_id": 4, "epoch": 2});
        format!("{line}\n")
    }

    #[test]
    fn only_a_write_during_an_eval_links_a_log() {
        let write = |name| line("Log Write", "enter", name);
        let lines = [
            write("/logs/scored.eval"),
            line("Run Task", "enter", ""),
            write("/logs/a-recovered.eval"),
            write("/logs/b.eval"),
            write("/logs/b.eval"),
        ];
        assert_eq!(parse(lines.concat().as_bytes()).unwrap().writes, [("b.eval".into(), 4)]);
    }

    #[test]
    fn the_first_flaw_is_kept_and_later_calls_still_count() {
        let (enter, cancel) =
            (line("Model", "enter", "generate (a/b)"), line("Model", "cancel", ""));
        for (text, flaw) in [
            (format!("{enter}{cancel}"), None),
            (format!("\0\0\0\n{enter}{cancel}"), Some(1)),
            (format!("{cancel}{enter}{cancel}"), Some(1)),
            (format!("{enter}{}", cancel.trim_end()), Some(2)),
        ] {
            let trace = parse(text.as_bytes()).unwrap();
            let [sent] = &trace.sends[..] else { panic!("{text}") };
            assert_eq!((trace.flaw, sent.ended), (flaw, true), "{text}");
            assert_eq!(
                (sent.key.unwrap().to_string(), sent.model),
                ("4/2".into(), Some(label("a/b")))
            );
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = parse(BufReader::new(io::repeat(b' '))).err().unwrap();
        assert_eq!(error.to_string(), "line 1 is past a limit");
    }
}
