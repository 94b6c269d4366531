//! The files around a command: those that its line names, its results, and the logs that Inspect AI writes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::{Digest, Label};
use crate::live::config::file_stamp;
use crate::live::surroundings::{Surroundings, mentions, with_inner_words};
use crate::sources::inspect::{self, WrittenLog};
use crate::store::file_digest;

/// A file's time is taken from a coarser clock than the one that a program reads.
const CLOCK_SLACK: Duration = Duration::from_millis(20);

/// What is looked at before a run, and again after it.
pub struct WatchedFiles {
    pub named: NamedFiles,
    pub results: ResultPaths,
}

pub struct NamedFiles {
    /// Each name that the line mentions, with its time and size if it is a file.
    stamps: BTreeMap<String, Option<(SystemTime, u64)>>,
    pub at_start: BTreeMap<String, Digest>,
}

impl NamedFiles {
    pub fn of(words: &[String]) -> Self {
        let stamps: BTreeMap<_, _> =
            mentions(words).into_iter().map(|it| (it.clone(), file_stamp(it.as_ref()))).collect();
        let files = stamps.iter().filter(|(_, stamp)| stamp.is_some());
        let at_start =
            files.filter_map(|(name, _)| Some((name.clone(), file_digest(name).ok()?))).collect();
        Self { stamps, at_start }
    }

    /// Those that were written since, as they are now.
    pub fn changed(&self) -> BTreeMap<String, Digest> {
        let touched = self.stamps.iter().filter(|(name, before)| {
            file_stamp(name.as_ref()).is_some_and(|now| Some(now) != **before)
        });
        let now = touched.filter_map(|(name, _)| Some((name.clone(), file_digest(name).ok()?)));
        now.filter(|(name, digest)| self.at_start.get(name) != Some(digest)).collect()
    }
}

/// The files and folders in which a run is expected to leave its results.
pub struct ResultPaths {
    paths: Vec<Utf8PathBuf>,
    at_start: BTreeMap<String, Digest>,
}

impl ResultPaths {
    /// Beside those that are `given`, lm-eval's `--output_path` and promptfoo's `outputPath` count.
    pub fn of(given: &[Utf8PathBuf], surroundings: &Surroundings) -> Self {
        let words =
            surroundings.words.iter().flat_map(|word| word.splitn(2, '=')).collect::<Vec<_>>();
        let on_line =
            words.windows(2).filter(|pair| pair[0] == "--output_path").map(|pair| pair[1]);
        let values = surroundings.texts.iter().flat_map(|text| text.split("outputPath").skip(1));
        // In YAML the value may be a list on the lines that follow.
        let in_config = values.flat_map(|rest| {
            let items = rest.lines().skip(1).map_while(|line| line.trim().strip_prefix("- "));
            rest.lines().take(1).chain(items).filter_map(|it| it.split('#').next())
        });
        let in_config = in_config
            .flat_map(|rest| rest.split([':', ',', ' ', '"', '\'', '[', ']']))
            .filter(|it| it.contains('.'));
        let paths = given.iter().cloned().chain(on_line.chain(in_config).map(Into::into)).collect();
        let mut places = Self { paths, at_start: BTreeMap::new() };
        places.at_start = places.written();
        places
    }

    /// A file that the run left as it was is no result.
    pub fn written(&self) -> BTreeMap<String, Digest> {
        let now = self.paths.iter().flat_map(|path| files_at(path));
        now.filter(|(name, digest)| self.at_start.get(name) != Some(digest)).collect()
    }
}

/// The file at a path, or those in the folder there, each with its digest.
pub fn files_at(path: &Utf8Path) -> impl Iterator<Item = (String, Digest)> + use<> {
    let files = walkdir::WalkDir::new(path).into_iter().flatten().filter(|it| it.path().is_file());
    files.filter_map(|it| Some((it.path().to_str()?.to_owned(), file_digest(it.path()).ok()?)))
}

/// Inspect AI takes a folder in a `.env` file as relative to that file.
pub fn log_folders(surroundings: &Surroundings) -> impl Iterator<Item = String> {
    const VARIABLE: &str = "INSPECT_LOG_DIR";
    let in_files = surroundings.in_files.iter().filter(|it| it.name == VARIABLE);
    let in_files =
        in_files.filter_map(|it| Some(it.file.parent()?.join(&it.value).to_str()?.to_owned()));
    surroundings.inherited.get(VARIABLE).cloned().into_iter().chain(in_files)
}

/// The latest log of each Inspect task that was run since then. A folder of logs is often shared, so only
/// those count whose model the run has called. `folders` are further places where Inspect may write.
pub fn inspect_logs(
    words: &[String],
    folders: impl Iterator<Item = String>,
    since: SystemTime,
    models: &BTreeSet<Label>,
) -> Vec<WrittenLog> {
    let words = with_inner_words(words);
    let named = words.windows(2).filter_map(|pair| match (&*pair[0], &*pair[1]) {
        ("--log-dir", folder) => Some(folder.to_owned()),
        (_, option) if option.starts_with("--log-dir=") => {
            option.split_once('=').map(|it| it.1.to_owned())
        }
        // A retry writes its log beside the one that it is given.
        (_, log) if log.ends_with(".eval") => {
            Some(Utf8Path::new(".").join(log).parent()?.to_string())
        }
        _ => None,
    });
    let folders: BTreeSet<Utf8PathBuf> =
        named.chain(folders).chain(["logs".into()]).map(Into::into).collect();
    let logs =
        folders.iter().flat_map(|folder| inspect::logs_written_since(folder, since - CLOCK_SLACK));
    let mut logs: Vec<_> = logs.collect();
    let is_ours = |log: &WrittenLog| models.iter().any(|model| log.model.ends_with(model.as_str()));
    // A task may call only its grader through the gateway, or name its model otherwise than its requests do.
    if logs.iter().any(is_ours) {
        logs.retain(is_ours);
    }
    // Beside a log that has ended, one that is still being written is another run's.
    if logs.iter().any(|log| log.has_ended) || !logs.iter().any(is_ours) {
        logs.retain(|log| log.has_ended);
    }
    logs.sort_by_key(|log| log.created);
    let latest: BTreeMap<_, _> = logs.into_iter().map(|log| (log.task_id.clone(), log)).collect();
    latest.into_values().collect()
}
