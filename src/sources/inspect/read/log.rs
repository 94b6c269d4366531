//! An `.eval` log.

use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use camino::Utf8Path;

use super::records::{self, LogHeader};
use super::source::{SourceFile, bare_name};
use super::zip::{self, End};
use crate::base::json::content_free;
use crate::base::{Digests, Finding, count, unable};
use crate::sources::inspect::evidence::{EvalLog, LogEnding, Sample};
use crate::sources::inspect::{codes, names};
use crate::store::Stored;

#[derive(Default)]
struct Members {
    /// A retry starts from a copy of the earlier log, so only the last one is this run's.
    header: Option<LogHeader>,
    samples: Vec<Sample>,
    damage: Vec<String>,
}

impl Members {
    fn add(&mut self, name: &str, bytes: Option<&mut Vec<u8>>) {
        let decoded = match (name, bytes) {
            (_, None) => return self.damage.push(format!("{name} fails its checksum")),
            ("_journal/start.json" | "header.json", Some(bytes)) => {
                records::lenient(bytes, records::header).map(|header| self.header = Some(header))
            }
            (_, Some(bytes)) if name.starts_with("samples/") && name.ends_with(".json") => {
                records::sample(bytes, true).map(|sample| self.samples.push(sample))
            }
            _ => Ok(()),
        };
        if let Err(error) = decoded {
            self.damage.push(format!("{name} is malformed: {}", content_free(&error)));
        }
    }
}

pub fn read(
    path: &Utf8Path,
    name: &str,
    digests: Digests,
    findings: &mut Vec<Finding>,
) -> Result<Stored<EvalLog>> {
    let failed = || format!("cannot read {path}");
    let mut input = BufReader::with_capacity(1 << 16, SourceFile::open(path, digests)?);
    if !input.fill_buf().with_context(failed)?.starts_with(b"PK") {
        return Err(unable(
            format!("{path} is not an Inspect log: it is not a ZIP file"),
            "`inspect log convert --to eval` turns a JSON log into one",
        ));
    }
    let mut members = Members::default();
    let end = zip::read(&mut input, |name, bytes| members.add(name, bytes)).with_context(failed)?;
    let Members { header, samples, mut damage } = members;
    let Some(header) = header else {
        let why = damage.first().map_or("it has no intact _journal/start.json", String::as_str);
        return Err(unable(
            format!("{path} does not say which task it is the log of: {why}"),
            "check that it is the right file; if it is a copy, copy it again",
        ));
    };
    match end {
        End::Whole => (),
        End::Cut => {
            let intact = count(samples.len(), "intact sample");
            findings.push(codes::LOG_CUT.at(name, format!("it is cut short, after {intact}")));
        }
        End::Inconsistent => damage.push("its directory lists members that were not found".into()),
    }
    let recovered = header.recovered || path.as_str().ends_with(names::RECOVERED);
    let ending = match header.ended {
        false => LogEnding::None,
        true if recovered => LogEnding::Recovered,
        true => LogEnding::Own,
    };
    let record = EvalLog {
        name: bare_name(path).to_owned(),
        spec: header.spec,
        ending,
        tokens: header.tokens,
        whole: end == End::Whole && damage.is_empty(),
        samples,
    };
    findings.extend(damage.into_iter().map(|damage| codes::LOG_DAMAGED.at(name, damage)));
    Ok(Stored { file: input.into_inner().finish(name)?, record })
}
