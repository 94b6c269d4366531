//! A log, as an `.eval` file or as JSON.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use camino::Utf8Path;

use super::header::{self, LogHeader};
use super::source::{SourceFile, bare_name};
use super::zip::{self, End};
use super::{json_log, records, sample};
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
        let Some(bytes) = bytes else {
            return self.damage.push(format!("{name} fails its checksum"));
        };
        if matches!(name, "_journal/start.json" | "header.json") {
            self.add_header(name, bytes);
        } else if name.starts_with("samples/") && name.ends_with(".json") {
            self.add_sample(name, bytes);
        }
    }

    fn add_header(&mut self, name: &str, bytes: &mut [u8]) {
        match records::lenient(bytes, header::decode) {
            Ok(header) => self.header = Some(header),
            Err(error) => self.malformed(name, &error),
        }
    }

    fn add_sample(&mut self, name: &str, bytes: &mut [u8]) {
        match sample::decode(bytes, true) {
            Ok(sample) => self.samples.push(sample),
            Err(error) => self.malformed(name, &error),
        }
    }

    fn malformed(&mut self, name: &str, error: &serde_json::Error) {
        self.damage.push(format!("{name} is malformed: {}", content_free(error)));
    }

    fn read_json(&mut self, input: impl BufRead) -> Result<End> {
        let mut position = 0;
        let (mut header, end) = json_log::read(input, |bytes| {
            position += 1;
            self.add_sample(&format!("sample {position} of the list"), bytes);
        })?;
        self.add_header("its header", &mut header);
        Ok(end)
    }
}

pub fn read(
    path: &Utf8Path,
    name: &str,
    digests: Digests,
) -> Result<(Stored<EvalLog>, Vec<Finding>)> {
    let failed = || format!("cannot read {path}");
    let mut input = BufReader::with_capacity(1 << 16, SourceFile::open(path, digests)?);
    let mut members = Members::default();
    let start = input.fill_buf().with_context(failed)?;
    let end = if start.starts_with(b"PK") {
        zip::read(&mut input, |name, bytes| members.add(name, bytes))
    } else if json_log::starts_like_one(start) {
        members.read_json(&mut input)
    } else {
        return Err(unable(
            format!("{path} is not an Inspect log: it is neither a ZIP file nor a JSON log"),
            "check that it is the right file; if it is a copy, copy it again",
        ));
    };
    let end = end.with_context(failed)?;
    let Members { header, samples, mut damage } = members;
    let Some(header) = header else {
        let why = damage.first().map_or("it has no intact _journal/start.json", String::as_str);
        return Err(unable(
            format!("{path} does not say which task it is the log of: {why}"),
            "check that it is the right file; if it is a copy, copy it again",
        ));
    };
    let mut findings = Vec::new();
    match end {
        End::Whole => (),
        End::Cut => {
            let intact = count(samples.len(), "intact sample");
            findings.push(codes::LOG_CUT.at(name, format!("it is cut short, after {intact}")));
        }
        End::Inconsistent => damage.push("its directory lists members that were not found".into()),
    }
    let ending = match header.ended {
        false => LogEnding::None,
        true if header.recovered || names::is_recovered(path.as_str()) => LogEnding::Recovered,
        true => LogEnding::Own,
    };
    let mut record = EvalLog {
        name: bare_name(path).to_owned(),
        location: path.to_owned(),
        spec: header.spec,
        ending,
        succeeded: header.succeeded,
        tokens: header.tokens,
        whole: end == End::Whole && damage.is_empty(),
        samples,
    };
    adopt_the_samples_ids(&mut record);
    findings.extend(damage.into_iter().map(|damage| codes::LOG_DAMAGED.at(name, damage)));
    Ok((Stored { file: input.into_inner().finish(name)?, record }, findings))
}

/// R's vitals numbers the samples in the header, whatever their own ids are. If a run succeeded with
/// as many samples as it planned, those are the planned ones.
fn adopt_the_samples_ids(log: &mut EvalLog) {
    let mut seen = BTreeSet::new();
    let ids = log.samples.iter().map(|sample| sample.key.scenario());
    let ids: Vec<_> = ids.filter(|id| seen.insert(*id)).collect();
    let planned = &mut log.spec.sample_ids;
    let differ = planned.iter().any(|id| !seen.contains(id.as_str()));
    if log.succeeded && differ && ids.len() == planned.len() {
        *planned = ids.into_iter().map(Into::into).collect();
    }
}
