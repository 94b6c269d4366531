//! The witnesses as they were read. Nothing is judged yet, and no content is kept.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use camino::Utf8PathBuf;

use crate::base::{Digest, Finding, Label, Money, Time};
use crate::format::{SlotKey, Tokens};
use crate::store::{File, Stored};

/// Everything that was read for one command.
#[derive(Default)]
pub struct InspectEvidence {
    /// Oldest first.
    pub tasks: Vec<TaskEvidence>,
    /// Every file, once, in the order of the names.
    pub files: Vec<File>,
    /// About files that belong to no task.
    pub findings: Vec<Finding>,
}

/// The witnesses of one task: a run and its retries.
#[derive(Default)]
pub struct TaskEvidence {
    /// Oldest first.
    pub logs: Vec<Stored<EvalLog>>,
    pub buffers: Vec<Stored<Buffer>>,
    /// One process can run many tasks, which then share its trace.
    pub traces: Vec<Rc<Stored<Trace>>>,
    /// The logs that other runs of the task wrote, and that were not read: each one's name, and its
    /// path if it lies beside a log that was.
    pub other_logs: BTreeMap<String, Option<Utf8PathBuf>>,
    /// The buffers and traces that lie where Inspect will delete them.
    pub perishable: Vec<Utf8PathBuf>,
    /// The names of the buffers that Inspect's retry would find, and take finished samples from.
    pub buffers_for_retry: Vec<String>,
    pub running: bool,
    pub findings: Vec<Finding>,
}

impl TaskEvidence {
    /// Every record of a sample: the logs' in the order written, then the buffers'.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let logs = self.logs.iter().map(|log| (log.path(), false, Some(log), &log.record.samples));
        let buffers = self.buffers.iter().map(|buffer| {
            let is_its_log = |log: &&Stored<EvalLog>| {
                buffer.record.log.as_ref().is_some_and(|name| log.record.run_wrote(name))
            };
            (buffer.path(), true, self.logs.iter().find(is_its_log), &buffer.record.samples)
        });
        logs.chain(buffers).flat_map(|(witness, buffered, log, samples)| {
            let run_created = log.map(|log| log.record.spec.created);
            samples.iter().map(move |sample| Record { witness, buffered, run_created, sample })
        })
    }
}

/// One run of a task, as its log describes it.
pub struct Spec {
    pub task: String,
    /// Retries keep it.
    pub task_id: String,
    pub task_file: Option<String>,
    /// `inspect eval-set` ran it.
    pub in_eval_set: bool,
    pub model: String,
    /// To the second.
    pub created: Time,
    /// How the names of the run's files start.
    pub stamp: String,
    pub sample_ids: Vec<String>,
    /// How many samples it was to run, for a log that does not list their ids.
    pub unlisted_samples: Option<usize>,
    /// The size of the dataset, if `--limit` chose a part of it.
    pub limited_from: Option<usize>,
    pub shuffled: bool,
    /// Its model was told to cache prompts for an hour.
    pub has_long_caches: bool,
    pub epochs: u32,
    /// False under `--no-log-samples`.
    pub logs_samples: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogEnding {
    /// It crashed, or it is still running.
    None,
    /// The run wrote its own final status.
    Own,
    /// Inspect's recovery wrote one after a crash.
    Recovered,
}

pub struct EvalLog {
    /// The file's name, which `Stored::path` changes if two clash.
    pub name: String,
    /// As the user would type it.
    pub location: Utf8PathBuf,
    pub spec: Spec,
    pub ending: LogEnding,
    /// Its final status is `success`.
    pub succeeded: bool,
    /// The total in its final header.
    pub tokens: u64,
    /// Every member could be read.
    pub whole: bool,
    pub samples: Vec<Sample>,
}

pub struct Buffer {
    /// The name of the log that it was kept for, unless it was renamed.
    pub log: Option<String>,
    /// Its `-wal` and `-journal` files.
    pub sidecars: Vec<File>,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Running,
    /// It has an error and no end time: Inspect's recovery gives one to every running sample.
    Abandoned,
    Failed,
    Finished,
}

/// One attempt at a slot, as one witness recorded it.
pub struct Sample {
    pub key: SlotKey,
    pub uuid: Option<String>,
    pub started_at: Option<Time>,
    pub completed_at: Option<Time>,
    pub progress: Progress,
    /// A limit on its time, or on its working time, ended it.
    pub has_timed_out: bool,
    pub seconds: Option<f64>,
    /// Its own total, which its calls should add up to.
    pub tokens: u64,
    pub sha256: Digest,
    pub calls: Vec<ModelEvent>,
    /// How often it failed and was queued again.
    pub retries: usize,
    /// The last call of each such failure. Inspect drops the earlier ones.
    pub retried_calls: Vec<ModelEvent>,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub witness: &'a str,
    pub buffered: bool,
    /// When the run that wrote the witness began. A renamed buffer does not say.
    pub run_created: Option<Time>,
    pub sample: &'a Sample,
}

/// One version of a model event. A cache hit is not a call.
pub struct ModelEvent {
    /// The same in every version and every witness.
    pub id: String,
    pub at: Option<Time>,
    pub model: Label,
    pub reply: ModelReply,
    /// How often the provider's SDK sent the request again, inside this one event.
    pub retries: u32,
    /// The responses that are known of, in order. A send that timed out has none.
    pub responses: Vec<HttpResponse>,
    /// The request's own limit on each choice's output.
    pub max_tokens: Option<u64>,
    pub choices: u64,
}

pub struct HttpResponse {
    pub request_id: Option<String>,
    pub status: Option<u16>,
}

pub enum ModelReply {
    Pending,
    Error,
    /// It returned, and reported no usage.
    Unmetered,
    Used(ModelUsage),
}

pub struct ModelUsage {
    pub tokens: Tokens,
    /// As Inspect adds it up, to compare with its other totals.
    pub total: u64,
    pub cost: Option<Money>,
}

impl ModelEvent {
    pub fn usage(&self) -> Option<&ModelUsage> {
        match &self.reply {
            ModelReply::Used(usage) => Some(usage),
            _ => None,
        }
    }
}

/// What one process did.
#[derive(Default)]
pub struct Trace {
    pub evals: Vec<TracedEval>,
    /// The first time that each log was written during an eval: its name, and the line.
    pub writes: Vec<(String, u32)>,
    /// The path or URL of each of those logs.
    pub locations: Vec<String>,
    pub sends: Vec<Sent>,
    pub lines: u32,
    /// The first line that is cut or is not a record.
    pub flaw: Option<u32>,
    /// Worked out once, because hundreds of tasks can share a trace.
    pub outside_evals: OnceCell<Vec<u32>>,
}

impl Trace {
    /// The lines of the calls that belong to no eval, such as those with which a task builds its dataset.
    pub fn lines_outside_evals(&self) -> &[u32] {
        self.outside_evals.get_or_init(|| {
            let lines = self.sends.iter().map(|send| send.line);
            lines.filter(|line| !self.evals.iter().any(|eval| eval.covers(*line))).collect()
        })
    }
}

pub struct TracedEval {
    pub id: String,
    /// `task: NAME (MODEL)`.
    pub title: String,
    pub at: Time,
    pub first_line: u32,
    pub last_line: Option<u32>,
}

impl TracedEval {
    pub fn covers(&self, line: u32) -> bool {
        self.first_line < line && self.last_line.is_none_or(|last| line < last)
    }
}

/// A model call, which Inspect traces before it sends it.
pub struct Sent {
    pub line: u32,
    pub at: Time,
    pub task: Option<Label>,
    pub key: Option<SlotKey>,
    pub model: Option<Label>,
    /// A later line shows that it returned or failed.
    pub ended: bool,
}
