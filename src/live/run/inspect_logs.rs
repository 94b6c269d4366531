//! Finds the logs that Inspect AI wrote during a run, since it exits 0 whatever became of its evals.
//!
//! A script can put them anywhere, but each Inspect process leaves a trace file that is named for its process id and
//! says where. So the ids of the command's processes are gathered while it runs. Inspect keeps only its ten newest
//! traces, and only Linux shows those ids, so the usual folders are searched as well.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::Label;
use crate::format::InspectLogs;
use crate::live::processes;
use crate::live::surroundings::Surroundings;
use crate::sources::inspect::{self, WrittenLog};

/// A file's time is taken from a coarser clock than the one that a program reads.
const CLOCK_SLACK: Duration = Duration::from_millis(20);
/// Inspect takes longer than this to start.
const LOOK_GAP: Duration = Duration::from_millis(400);
/// On a machine with very many processes, the looks are spread out so that they take at most this part of the time.
const LOOK_SHARE: u32 = 50;

pub struct LogWatch {
    since: SystemTime,
    /// Dropping it ends the thread.
    keeps_looking: Sender<()>,
    process_ids: JoinHandle<BTreeSet<i32>>,
}

pub struct FoundLogs {
    /// The newest of each task.
    pub newest: Vec<WrittenLog>,
    /// Some log went to a bucket or the like, which attestor cannot read.
    has_remote_log: bool,
}

impl LogWatch {
    /// Call it just before the command starts.
    pub fn start() -> std::io::Result<Self> {
        let (keeps_looking, stop) = mpsc::channel();
        let look = move || {
            let (mut ids, mut gap) = (BTreeSet::new(), LOOK_GAP);
            while stop.recv_timeout(gap) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                ids.extend(processes::descendants().iter().map(|it| it.id.as_raw_pid()));
                gap = LOOK_GAP.max(LOOK_SHARE * began.elapsed());
            }
            ids
        };
        let process_ids = std::thread::Builder::new().spawn(look)?;
        Ok(Self { since: SystemTime::now() - CLOCK_SLACK, keeps_looking, process_ids })
    }

    /// `models` are those that the run called, and `results` the files that it is known to have written.
    pub fn finish<'a>(
        self,
        surroundings: &Surroundings,
        models: &BTreeSet<Label>,
        results: impl Iterator<Item = &'a String>,
    ) -> FoundLogs {
        drop(self.keeps_looking);
        let ids = self.process_ids.join().unwrap_or_default();
        let (mut own, mut foreign) = (BTreeSet::new(), BTreeSet::new());
        let named_trace = surroundings.variable("INSPECT_TRACE_FILE").map(Utf8Path::new);
        for (process, locations) in inspect::logs_in_traces(named_trace, self.since) {
            match process {
                Some(id) if !ids.contains(&id) && !ids.is_empty() => foreign.extend(locations),
                Some(id) if !ids.contains(&id) => (),
                _ => own.extend(locations),
            }
        }
        let has_remote_log = own.iter().any(|location| location.contains("://"));
        let certain = own.iter().map(Utf8PathBuf::from).chain(results.map(Into::into));
        let certain = certain.flat_map(|path| inspect::logs_written_since(&path, self.since));

        let name_of = |location: &str| location.rsplit('/').next().map(String::from);
        let foreign: BTreeSet<_> = foreign.iter().filter_map(|it| name_of(it)).collect();
        let folders = usual_folders(surroundings);
        let mut nearby: Vec<_> =
            folders.iter().flat_map(|it| inspect::logs_written_since(it, self.since)).collect();
        nearby.retain(|log| name_of(log.path.as_str()).is_none_or(|name| !foreign.contains(&name)));

        // Of two paths to one log, the last is kept, and that is the shorter.
        let mut logs: Vec<_> = certain.chain(likely_own(nearby, models)).collect();
        logs.sort_by_key(|log| (log.created, log.modified));
        let newest: BTreeMap<_, _> =
            logs.into_iter().map(|log| (log.task_id.clone(), log)).collect();
        FoundLogs { newest: newest.into_values().collect(), has_remote_log }
    }
}

impl FoundLogs {
    /// `None` if nothing shows that Inspect ran.
    pub fn verdict(&self, has_inspect_called: bool) -> Option<InspectLogs> {
        if self.has_remote_log || self.newest.is_empty() {
            return (self.has_remote_log || has_inspect_called).then_some(InspectLogs::Missing);
        }
        let is_clean = self.newest.iter().all(|log| log.shows_no_error);
        Some(if is_clean { InspectLogs::Clean } else { InspectLogs::SampleErrors })
    }
}

fn usual_folders(surroundings: &Surroundings) -> BTreeSet<Utf8PathBuf> {
    const VARIABLE: &str = "INSPECT_LOG_DIR";
    let named = surroundings.words.windows(2).filter_map(|pair| match (&*pair[0], &*pair[1]) {
        ("--log-dir", folder) => Some(folder.into()),
        // A retry writes its log beside the one that it is given.
        (_, log) if log.ends_with(".eval") => Some(Utf8Path::new(".").join(log).parent()?.into()),
        (_, option) => option.strip_prefix("--log-dir=").map(Into::into),
    });
    // Inspect takes a folder in a `.env` file as relative to that file.
    let in_files = surroundings.in_files.iter().filter(|it| it.name == VARIABLE);
    let in_files = in_files.filter_map(|it| it.file.parent()?.join(&it.value).try_into().ok());
    let inherited = surroundings.inherited.get(VARIABLE).map(Into::into);
    named.chain(inherited).chain(in_files).chain(["logs".into()]).collect()
}

/// A folder of logs is often shared, so of its new logs only those count whose model the run has called.
fn likely_own(mut logs: Vec<WrittenLog>, models: &BTreeSet<Label>) -> Vec<WrittenLog> {
    let is_ours = |log: &WrittenLog| models.iter().any(|model| log.model.ends_with(model.as_str()));
    // A task may call only its grader through the gateway, or name its model otherwise than its requests do.
    if logs.iter().any(is_ours) {
        logs.retain(is_ours);
    }
    // Beside a log that has ended, one that is still being written is another run's.
    if logs.iter().any(|log| log.has_ended) || !logs.iter().any(is_ours) {
        logs.retain(|log| log.has_ended);
    }
    logs
}
