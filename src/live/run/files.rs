//! The files around a command: those that its line names, and its results.

use std::collections::BTreeMap;
use std::time::SystemTime;

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::Digest;
use crate::live::config::file_stamp;
use crate::live::surroundings::{Surroundings, mentions};
use crate::store::file_digest;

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
