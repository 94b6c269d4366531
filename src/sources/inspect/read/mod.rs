//! Finds and reads the witnesses of one task. Each file is read and hashed once.

mod buffer;
mod log;
mod machine;
mod records;
mod source;
mod trace;
mod zip;

use std::collections::BTreeSet;
use std::time::SystemTime;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use self::machine::Process;
use self::source::{Names, bare_name};
use super::evidence::{Buffer, InspectEvidence, LogEnding, TracedEval};
use super::{codes, names};
use crate::base::{Digests, unable};
use crate::run::InspectFiles;
use crate::store::Stored;

/// Samples times epochs, over all the logs.
const SLOTS_MAX: u64 = 2_000_000;

pub fn load(named: &InspectFiles, digests: Digests) -> Result<InspectEvidence> {
    let evidence = InspectEvidence { named: named.clone(), ..InspectEvidence::default() };
    let mut loader = Loader { evidence, names: Names::default(), digests, pids: BTreeSet::new() };
    loader.logs(&named.logs)?;
    // The trace comes last, so that on a live run it shows every call that the others do.
    loader.buffers(&named.buffers)?;
    loader.traces(&named.traces)?;
    Ok(loader.evidence)
}

/// Each file once, in an order that does not depend on the command line's.
fn distinct(paths: &[Utf8PathBuf]) -> Vec<Utf8PathBuf> {
    let (mut paths, mut seen) = (paths.to_vec(), BTreeSet::new());
    paths.sort_by(|a, b| (bare_name(a), a).cmp(&(bare_name(b), b)));
    paths.retain(|path| seen.insert(path.canonicalize_utf8().unwrap_or_else(|_| path.clone())));
    paths
}

/// Signs of life, taken before a witness is read: a run that stops meanwhile was still read live.
struct Pulse {
    process: Option<(i32, Process)>,
    files: Vec<(Utf8PathBuf, Option<(u64, SystemTime)>)>,
}

impl Pulse {
    fn take(pid: Option<i32>, paths: impl IntoIterator<Item = Utf8PathBuf>) -> Self {
        let files = paths.into_iter().map(|path| (path.clone(), Self::version(&path))).collect();
        Self { process: pid.map(|pid| (pid, machine::process(pid))), files }
    }

    fn version(path: &Utf8Path) -> Option<(u64, SystemTime)> {
        let file = path.metadata().ok()?;
        Some((file.len(), file.modified().ok()?))
    }

    /// This also shows a writer in another container, or on another machine.
    fn changed(&self) -> bool {
        self.files.iter().any(|(path, before)| Self::version(path) != *before)
    }
}

struct Loader {
    evidence: InspectEvidence,
    names: Names,
    digests: Digests,
    /// The processes that already have a finding for a reused id.
    pids: BTreeSet<i32>,
}

impl Loader {
    fn logs(&mut self, paths: &[Utf8PathBuf]) -> Result<()> {
        let InspectEvidence { logs, findings, .. } = &mut self.evidence;
        for path in distinct(paths) {
            let log = log::read(&path, &self.names.claim(&path), self.digests, findings)?;
            if let Some(first) = logs.first().filter(|it| it.spec.task_id != log.spec.task_id) {
                return Err(unable(
                    format!("{} and {} are logs of different tasks", first.path(), log.path()),
                    "name the logs of one task; a run and its retries have one id in their names",
                ));
            }
            logs.push(log);
        }
        logs.sort_by_key(|log| (log.spec.created, log.ending != LogEnding::None));
        let ids: BTreeSet<_> = logs.iter().flat_map(|log| &log.spec.sample_ids).collect();
        let epochs = logs.iter().map(|log| log.spec.epochs).max().unwrap_or_default();
        if (ids.len() as u64).saturating_mul(epochs.into()) > SLOTS_MAX {
            return Err(unable(
                format!("the task plans {} samples of {epochs} epochs", ids.len()),
                format!("samples times epochs can be at most {SLOTS_MAX}"),
            ));
        }
        let folders: BTreeSet<_> = paths.iter().filter_map(|path| path.parent()).collect();
        for sibling in folders.into_iter().flat_map(machine::entries) {
            self.notice(bare_name(&sibling));
        }
        Ok(())
    }

    /// Whether a log of this name is of a run that was named. Notes any other run of the task.
    fn notice(&mut self, name: &str) -> bool {
        let given = self.evidence.logs.iter().any(|log| log.run_wrote(name));
        if !given && self.is_of_task(name) {
            self.evidence.other_logs.insert(name.to_owned());
        }
        given
    }

    fn is_of_task(&self, name: &str) -> bool {
        self.evidence.logs.iter().any(|log| log.run_wrote(name) || log.spec.task_wrote(name))
    }

    fn buffers(&mut self, named: &[Utf8PathBuf]) -> Result<()> {
        let mut paths = named.to_vec();
        if named.is_empty() {
            paths = machine::buffers();
            paths.retain(|it| names::of_buffer(bare_name(it)).is_some_and(|it| self.notice(it.0)));
        }
        for path in distinct(&paths) {
            let pid = names::of_buffer(bare_name(&path)).map(|(_, pid)| pid);
            let sidecars = buffer::sidecars(&path).into_iter().map(|(_, path)| path);
            let pulse = Pulse::take(pid, [path.clone()].into_iter().chain(sidecars));
            let findings = &mut self.evidence.findings;
            let buffer = buffer::read(&path, &mut self.names, self.digests, findings)?;
            self.link(&buffer)?;
            self.watch(buffer.path(), pulse, true);
            self.evidence.buffers.push(buffer);
        }
        Ok(())
    }

    /// Refuses the buffer of another task, whose calls would be added to this one's.
    fn link(&mut self, buffer: &Stored<Buffer>) -> Result<()> {
        let fits = match &buffer.log {
            Some(log) => self.notice(log) || self.is_of_task(log),
            None => {
                let message = "its name is not that of any log's buffer; it was read on trust";
                self.evidence.findings.push(codes::BUFFER_UNLINKED.at(buffer.path(), message));
                let logs = &self.evidence.logs;
                let ids: BTreeSet<_> = logs.iter().flat_map(|log| &log.spec.sample_ids).collect();
                let began = logs.first().map(|log| log.spec.created);
                buffer.samples.iter().all(|sample| {
                    ids.contains(&sample.key.scenario().to_owned())
                        && (sample.started_at.is_none() || sample.started_at >= began)
                })
            }
        };
        if fits {
            return Ok(());
        }
        let hint = "a log's buffer is named LOG.eval.PID.db; leave out --buffer to have it found";
        Err(unable(format!("{} is the buffer of another run", buffer.path()), hint))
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
            let writes: Vec<_> = trace.writes.iter().filter(|it| self.notice(&it.0)).collect();
            if searching && writes.is_empty() {
                continue;
            }
            // A process that has ended this eval may live on, to run others.
            let mut open_evals = trace.evals.iter().filter(|eval| eval.last_line.is_none());
            let unended = self.evidence.logs.iter().any(|log| {
                log.ending != LogEnding::Own && writes.iter().any(|(name, _)| log.run_wrote(name))
            });
            let wrote_a_log = |eval: &TracedEval| writes.iter().any(|(_, line)| eval.covers(*line));
            let may_run = unended && open_evals.any(wrote_a_log);
            trace.file.path = self.names.claim(&path).into();
            self.watch(trace.path(), pulse, may_run);
            self.evidence.traces.push(trace);
        }
        Ok(())
    }

    /// Records whether a witness is still being written, and whether Inspect will delete it.
    fn watch(&mut self, name: &str, pulse: Pulse, may_run: bool) {
        let evidence = &mut self.evidence;
        let alive = match pulse.process {
            _ if !may_run || evidence.running => None,
            Some((pid, Process::Alive)) => Some(format!("its process, {pid}, is alive")),
            _ if pulse.changed() => Some("it changed while it was read".into()),
            Some((pid, Process::Stranger)) if self.pids.insert(pid) => {
                let message = format!("process {pid} is alive, and has no file of Inspect's open");
                evidence.findings.push(codes::PID_REUSED.at(name, message));
                None
            }
            _ => None,
        };
        evidence.running |= alive.is_some();
        evidence.findings.extend(alive.map(|message| codes::RUN_ALIVE.at(name, message)));
        let paths = pulse.files.into_iter().map(|(path, _)| path);
        evidence.perishable.extend(paths.filter(|path| machine::is_perishable(path)));
    }
}
