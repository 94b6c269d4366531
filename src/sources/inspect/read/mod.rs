//! Finds and reads the witnesses, and sorts them by task. Each file is read and hashed once.

mod buffer;
mod find;
mod header;
mod json_log;
mod log;
mod machine;
mod records;
mod sample;
mod source;
mod trace;
mod zip;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::Result;
use camino::Utf8PathBuf;
use rayon::prelude::*;

pub use self::find::{
    TaskPart, WrittenLog, is_log, is_log_folder, logs_in_traces, logs_written_since,
};
use self::machine::{Process, Pulse};
use self::source::{Names, SourceFile, bare_name};
use super::evidence::{Buffer, InspectEvidence, LogEnding, TaskEvidence, Trace, TracedEval};
use super::{codes, names};
use crate::base::{Digests, unable};
use crate::report::InspectFiles;
use crate::store::Stored;

/// Samples times epochs, over all the logs.
const SLOTS_MAX: u64 = 2_000_000;

pub fn load(named: &InspectFiles, digests: Digests) -> Result<InspectEvidence> {
    let mut loader =
        Loader { evidence: InspectEvidence::default(), names: Names::default(), digests };
    loader.logs(&named.logs)?;
    // The trace comes last, so that on a live run it shows every call that the others do.
    loader.buffers(&named.buffers)?;
    loader.traces(&named.traces)?;
    // The totals depend on the price list, so an attestation must cover it.
    if let Some(path) = &named.prices {
        let file = SourceFile::open(path, digests)?.finish(&loader.names.claim(path))?;
        loader.evidence.files.push(file);
    }
    loader.evidence.files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(loader.evidence)
}

/// Each file once, in an order that does not depend on the command line's.
fn distinct(paths: &[Utf8PathBuf]) -> Vec<Utf8PathBuf> {
    let (mut paths, mut seen) = (paths.to_vec(), BTreeSet::new());
    paths.sort_by(|a, b| (bare_name(a), a).cmp(&(bare_name(b), b)));
    paths.retain(|path| seen.insert(path.canonicalize_utf8().unwrap_or_else(|_| path.clone())));
    paths
}

struct Loader {
    evidence: InspectEvidence,
    names: Names,
    digests: Digests,
}

impl Loader {
    fn logs(&mut self, named: &[Utf8PathBuf]) -> Result<()> {
        let paths = distinct(&find::logs(named)?);
        let names: Vec<_> = paths.iter().map(|path| self.names.claim(path)).collect();
        let digests = self.digests;
        let logs = paths.par_iter().zip(&names).map(|(path, name)| log::read(path, name, digests));
        let mut tasks = BTreeMap::<String, TaskEvidence>::new();
        let logs: Vec<_> = logs.collect();
        let (has_readable, mut unreadable) = (logs.iter().any(Result::is_ok), Vec::new());
        for (read, path) in logs.into_iter().zip(&paths) {
            // One bad file in a folder is damage, and does not hide what the others show.
            let (log, findings) = match read {
                Err(error) if has_readable && !named.contains(path) => {
                    unreadable
                        .push(codes::LOG_UNREADABLE.at(bare_name(path), format!("{error:#}")));
                    continue;
                }
                read => read?,
            };
            self.evidence.files.push(log.file.clone());
            let task = tasks.entry(log.record.spec.task_id.clone()).or_default();
            task.logs.push(log);
            task.findings.extend(findings);
        }
        let mut tasks: Vec<_> = tasks.into_values().collect();
        let planned = tasks.iter().map(planned_slots).fold(0, u64::saturating_add);
        if planned > SLOTS_MAX {
            return Err(unable(
                format!("the logs plan {planned} samples, counting each epoch"),
                format!("samples times epochs can be at most {SLOTS_MAX}"),
            ));
        }
        let folders: BTreeSet<_> = paths.iter().filter_map(|path| path.parent()).collect();
        let mut unread: Vec<_> = folders.into_iter().flat_map(machine::entries).collect();
        let read_names: BTreeSet<_> = paths.iter().map(|path| bare_name(path)).collect();
        unread.retain(|path| !read_names.contains(bare_name(path)));
        for task in &mut tasks {
            task.logs
                .sort_by_key(|log| (log.record.spec.created, log.record.ending != LogEnding::None));
            // It may be a log of any task.
            task.findings.extend(unreadable.iter().cloned());
            for path in &unread {
                let name = bare_name(path);
                if is_of_task(task, name) && is_log(path) && !notice(task, name) {
                    task.other_logs.insert(name.to_owned(), Some(path.clone()));
                }
            }
        }
        tasks.sort_by_key(|task| task.logs.first().map(|log| log.record.spec.created));
        self.evidence.tasks = tasks;
        Ok(())
    }

    fn buffers(&mut self, named: &[Utf8PathBuf]) -> Result<()> {
        let mut paths = named.to_vec();
        if named.is_empty() {
            paths = machine::buffers();
            paths.retain(|path| {
                let Some((log, _)) = names::of_buffer(bare_name(path)) else { return false };
                self.evidence.tasks.iter_mut().any(|task| notice(task, log))
            });
        }
        for path in distinct(&paths) {
            let pid = names::of_buffer(bare_name(&path)).map(|(_, pid)| pid);
            let sidecars = buffer::sidecars(&path).into_iter().map(|(_, path)| path);
            let pulse = Pulse::take(pid, [path.clone()].into_iter().chain(sidecars));
            let mut findings = Vec::new();
            let buffer = buffer::read(&path, &mut self.names, self.digests, &mut findings)?;
            self.evidence
                .files
                .extend(buffer.record.sidecars.iter().chain([&buffer.file]).cloned());
            let task = owner(&mut self.evidence.tasks, &buffer)?;
            task.findings.extend(findings);
            watch(task, buffer.path(), &pulse, true);
            // Inspect recovers no buffer for a JSON log.
            let newest =
                task.logs.iter().rev().find(|log| log.record.ending != LogEnding::Recovered);
            if newest.is_some_and(|log| {
                !log.record.is_json() && machine::is_buffer_in_place(&path, &log.record.location)
            }) {
                task.buffers_for_retry.push(buffer.path().to_owned());
            }
            task.buffers.push(buffer);
        }
        Ok(())
    }

    fn traces(&mut self, named: &[Utf8PathBuf]) -> Result<()> {
        let searching = named.is_empty();
        for path in if searching { machine::traces() } else { distinct(named) } {
            let pulse = Pulse::take(names::of_trace(bare_name(&path)), [path.clone()]);
            let mut trace = match trace::read(&path, self.digests) {
                // Most traces are other runs', and the lack of this run's is reported.
                Err(_) if searching => continue,
                trace => trace?,
            };
            let mut shown_tasks = Vec::new();
            for task in &mut self.evidence.tasks {
                let named_runs =
                    trace.record.writes.iter().filter(|(log, _)| notice(task, log)).count();
                let any_run = trace.record.writes.iter().any(|(log, _)| is_of_task(task, log));
                if named_runs > 0 || (any_run && !searching) {
                    shown_tasks.push(task);
                }
            }
            if searching && shown_tasks.is_empty() {
                continue;
            }
            trace.file.path = self.names.claim(&path).into();
            self.evidence.files.push(trace.file.clone());
            if shown_tasks.is_empty() {
                let message = "it does not show any of these logs being written by a run";
                self.evidence.findings.push(codes::TRACE_FOREIGN.at(trace.path(), message));
            }
            let trace = Rc::new(trace);
            for task in shown_tasks {
                let may_run = may_be_running(task, &trace.record);
                watch(task, trace.path(), &pulse, may_run);
                task.traces.push(Rc::clone(&trace));
            }
        }
        Ok(())
    }
}

fn planned_slots(task: &TaskEvidence) -> u64 {
    let ids: BTreeSet<_> = task.logs.iter().flat_map(|log| &log.record.spec.sample_ids).collect();
    let epochs = task.logs.iter().map(|log| log.record.spec.epochs).max().unwrap_or_default();
    (ids.len() as u64).saturating_mul(epochs.into())
}

/// Whether a log of this name is of a run that was named. Notes any other run of the task.
fn notice(task: &mut TaskEvidence, name: &str) -> bool {
    let given = task.logs.iter().any(|log| log.record.run_wrote(name));
    if !given && is_of_task(task, name) {
        task.other_logs.entry(name.to_owned()).or_default();
    }
    given
}

fn is_of_task(task: &TaskEvidence, name: &str) -> bool {
    task.logs.iter().any(|log| log.record.run_wrote(name) || log.record.spec.task_wrote(name))
}

/// The task whose buffer this is. That of any other is refused, or its calls would be added.
fn owner<'a>(
    tasks: &'a mut [TaskEvidence],
    buffer: &Stored<Buffer>,
) -> Result<&'a mut TaskEvidence> {
    let owner = match (&buffer.record.log, tasks) {
        (Some(log), tasks) => tasks.iter_mut().find(|task| is_of_task(task, log)),
        (None, [only]) => Some(only).filter(|task| has_only_samples_of(&buffer.record, task)),
        (None, _) => None,
    };
    let hint = "a log's buffer is named LOG.eval.PID.db; leave out --buffer to have it found";
    let task = owner
        .ok_or_else(|| unable(format!("{} is the buffer of another run", buffer.path()), hint))?;
    if let Some(log) = &buffer.record.log {
        notice(task, log);
    } else {
        let message =
            "its name matches none of the logs, so attestor assumes that it belongs to them";
        task.findings.push(codes::BUFFER_UNLINKED.at(buffer.path(), message));
    }
    Ok(task)
}

fn has_only_samples_of(buffer: &Buffer, task: &TaskEvidence) -> bool {
    let ids: BTreeSet<_> = task.logs.iter().flat_map(|log| &log.record.spec.sample_ids).collect();
    let began = task.logs.first().map(|log| log.record.spec.created);
    buffer.samples.iter().all(|sample| {
        ids.contains(&sample.key.scenario().to_owned())
            && (sample.started_at.is_none() || sample.started_at >= began)
    })
}

/// A process that has ended this task may live on, to run others.
fn may_be_running(task: &TaskEvidence, trace: &Trace) -> bool {
    let unended_logs = || task.logs.iter().filter(|log| log.record.ending != LogEnding::Own);
    let in_open_eval = |line: u32| {
        let is_open = |eval: &TracedEval| eval.last_line.is_none() && eval.covers(line);
        trace.evals.iter().any(is_open)
    };
    let mut writes = trace.writes.iter();
    writes.any(|(name, line)| {
        unended_logs().any(|log| log.record.run_wrote(name)) && in_open_eval(*line)
    })
}

/// Records whether a witness is still being written, and whether Inspect will delete it.
fn watch(task: &mut TaskEvidence, name: &str, pulse: &Pulse, may_run: bool) {
    let alive = match pulse.process {
        _ if !may_run || task.running => None,
        Some((pid, Process::Alive)) => Some(format!("its process, {pid}, is alive")),
        _ if pulse.changed() => Some("it changed while it was read".into()),
        Some((pid, Process::Stranger)) => {
            let message = format!("process {pid} is alive, and has no file of Inspect's open");
            if task.findings.iter().all(|finding| finding.message != message) {
                task.findings.push(codes::PID_REUSED.at(name, message));
            }
            None
        }
        _ => None,
    };
    task.running |= alive.is_some();
    task.findings.extend(alive.map(|message| codes::RUN_ALIVE.at(name, message)));
    task.perishable.extend(pulse.paths().filter(|path| machine::is_perishable(path)).cloned());
}
