//! Which paths name logs.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::time::SystemTime;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use walkdir::{DirEntry, WalkDir};

use super::{json_log, log, machine, trace};
use crate::base::{Digest, Digests, Time};
use crate::format::layout;
use crate::sources::inspect::evidence::{EvalLog, LogEnding, ModelEvent, Progress, Sample, Spec};
use crate::sources::inspect::names;

/// A JSON log has its `eval` within this many bytes, even with sorted keys and an error before it.
const START_BYTES: u64 = 1 << 16;

pub fn is_log(path: &Utf8Path) -> bool {
    match path.extension().map(str::to_ascii_lowercase).as_deref() {
        Some("eval") => !path.is_dir(),
        // An empty or cut file with a log's name must be reported, not passed over.
        Some("json") if path.file_name().is_some_and(names::has_stamp) => !path.is_dir(),
        Some("json") if path.is_file() => {
            let mut start = Vec::new();
            let read =
                fs::File::open(path).and_then(|it| it.take(START_BYTES).read_to_end(&mut start));
            read.is_ok() && json_log::starts_like_one(&start)
        }
        _ => false,
    }
}

/// Every file under a folder, as Inspect lists logs. Hidden folders hold its shared buffers.
fn files_under(folder: &Utf8Path) -> impl Iterator<Item = Result<Utf8PathBuf>> {
    let is_hidden = |entry: &DirEntry| {
        entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries = WalkDir::new(folder).follow_links(true).into_iter();
    entries.filter_entry(move |entry| !is_hidden(entry)).map(|entry| {
        let path = match entry {
            Ok(entry) => entry.into_path(),
            // A link that leads in a circle, or nowhere, hides no other file.
            Err(error) => {
                match error.path().filter(|path| error.loop_ancestor().is_some() || !path.exists())
                {
                    Some(link) => link.to_owned(),
                    None => return Err(error.into()),
                }
            }
        };
        Ok(Utf8PathBuf::try_from(path)?)
    })
}

pub fn is_log_folder(path: &Utf8Path) -> bool {
    path.is_dir()
        && !path.join(layout::PLAN).exists()
        && files_under(path).flatten().any(|file| is_log(&file))
}

/// The logs that these paths name, with each folder replaced by the logs under it.
pub fn logs(paths: &[Utf8PathBuf]) -> Result<Vec<Utf8PathBuf>> {
    let (folders, mut logs): (Vec<_>, Vec<_>) =
        paths.iter().cloned().partition(|path| path.is_dir());
    for folder in folders {
        for file in files_under(&folder) {
            let file = file.with_context(|| format!("cannot list all of {folder}"))?;
            logs.extend(Some(file).filter(|file| is_log(file)));
        }
    }
    Ok(logs)
}

/// What a log says of how its eval went.
pub struct WrittenLog {
    pub path: Utf8PathBuf,
    pub sha256: Digest,
    /// The same in a retry's log.
    pub task_id: String,
    /// To the second.
    pub created: Time,
    pub modified: Option<SystemTime>,
    pub model: String,
    pub has_ended: bool,
    pub succeeded: bool,
    /// It has all of its samples, and none of them has an error.
    pub shows_no_error: bool,
    pub timed_out_samples: usize,
    /// `None` unless it shows no error, and each of its samples made a call.
    pub part: Option<TaskPart>,
}

/// How much of its task a log has.
#[derive(Clone)]
pub struct TaskPart {
    /// How many the whole task has.
    pub samples: usize,
    /// The input and the output of each one that ran, over all of its epochs.
    pub tokens: Vec<[u64; 2]>,
}

fn tokens_by_sample(samples: &[Sample]) -> Vec<[u64; 2]> {
    let mut by_id = BTreeMap::<_, [u64; 2]>::new();
    for sample in samples {
        let [input, output] = by_id.entry(sample.key.scenario()).or_default();
        for usage in sample.calls.iter().filter_map(ModelEvent::usage) {
            *input = input.saturating_add(usage.tokens.input_tokens);
            *output = output.saturating_add(usage.tokens.output_tokens);
        }
    }
    by_id.into_values().collect()
}

fn modified(path: &Utf8Path) -> Option<SystemTime> {
    path.metadata().and_then(|it| it.modified()).ok()
}

/// The log at a path, or those in the folder there, if they were written at this time or later. Those that cannot
/// be read are left out.
pub fn logs_written_since(path: &Utf8Path, since: SystemTime) -> Vec<WrittenLog> {
    let read = |path: Utf8PathBuf| {
        let (stored, _) = log::read(&path, path.as_str(), Digests::Sha256).ok()?;
        let EvalLog { spec, ending, succeeded, whole, samples, .. } = stored.record;
        let Spec { task_id, created, model, logs_samples, limited_from, .. } = spec;
        let is_clean = samples.iter().all(|sample| sample.progress == Progress::Finished);
        let shows_no_error = is_clean && whole && logs_samples;
        let tokens = tokens_by_sample(&samples);
        // A sample that Inspect's own cache answered has no calls, and would pull an estimate down.
        let is_telling = shows_no_error && samples.iter().all(|it| !it.calls.is_empty());
        let size = is_telling.then(|| limited_from.unwrap_or(0).max(tokens.len()));
        Some(WrittenLog {
            part: size.map(|samples| TaskPart { samples, tokens }),
            modified: modified(&path),
            path,
            sha256: stored.file.sha256,
            task_id,
            created,
            model,
            has_ended: ending != LogEnding::None,
            succeeded,
            shows_no_error,
            timed_out_samples: samples.iter().filter(|it| it.has_timed_out).count(),
        })
    };
    let new = files_under(path).flatten().filter(|path| modified(path) >= Some(since));
    new.filter(|path| is_log(path)).filter_map(read).collect()
}

/// The logs that this machine's traces of that time or later speak of, with the id of each trace's process. A
/// trace that is `named` has none.
pub fn logs_in_traces(
    named: Option<&Utf8Path>,
    since: SystemTime,
) -> Vec<(Option<i32>, Vec<String>)> {
    let usual = machine::traces().into_iter().filter_map(|path| {
        let process = names::of_trace(path.file_name()?.trim_end_matches(".gz"))?;
        Some((Some(process), path))
    });
    let named = named.into_iter().flat_map(|path| [path.into(), format!("{path}.gz").into()]);
    let new = usual
        .chain(named.map(|path| (None, path)))
        .filter(|(_, path)| modified(path) >= Some(since));
    let local =
        |location: String| location.strip_prefix("file://").map(String::from).unwrap_or(location);
    new.filter_map(|(process, path)| {
        let locations = trace::read(&path, Digests::Sha256).ok()?.record.locations;
        Some((process, locations.into_iter().map(local).collect()))
    })
    .collect()
}
