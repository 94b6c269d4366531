//! `run --offline`: gives a command what one of the store's runs got, and sends no model call.

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::command::CommandSession;
use super::files::{self, NamedFiles};
use super::free_replies::FreeReplies;
use super::request::RunRequest;
use super::{codes, start, summary};
use crate::base::{Digest, Digests, Finding, unable};
use crate::format::ReplayChoice;
use crate::live::config::CallSettings;
use crate::live::fence::Fence;
use crate::live::open;
use crate::live::shelf::ShelfRule;
use crate::live::surroundings::Surroundings;
use crate::live::upstreams::Upstreams;
use crate::recovery::CheckedStore;
use crate::report::RunSummary;
use crate::rules::{CommandLine, Jobs, JudgedRun};
use crate::store;

/// It has the upstreams and masks of the run that it retraces. It reads no config, and needs no right to write.
pub fn offline(request: &RunRequest) -> Result<RunSummary> {
    request.find_program()?;
    let evidence = store::load(&request.paths(), Digests::Sha256)?;
    let checked = CheckedStore::of(&evidence);
    if evidence.running {
        return Ok(summary::refused(vec![open::busy()]));
    }
    if let Err(findings) = start::check_store(&checked) {
        return Ok(summary::refused(findings));
    }
    let (audit, jobs) = (&checked.audit, checked.audit.jobs());
    if let Some(name) = request.wish.job.filter(|name| jobs.job(*name).is_none()) {
        return Err(unable(
            format!("the store has no job {name}"),
            "`attestor reconcile` lists its jobs",
        ));
    }
    let line = request.line(NamedFiles::of(&request.words()).at_start);
    let writer = writer_of_results(&jobs, &request.results)?;
    let retraced = writer.or(jobs.run_to_retrace(&line, request.wish.job));
    let changed = retraced.and_then(|run| changed_files(&line, run));
    if let Some(changed) = changed.as_ref().filter(|_| writer.is_some()) {
        return Ok(summary::refused(vec![codes::INPUTS_DIFFER.says(changed)]));
    }

    let latest = jobs.runs.iter().rfind(|run| run.job.is_some()).or(jobs.runs.last());
    let setup = retraced.or(latest).map(|run| run.record.setup.clone()).unwrap_or_default();
    // Whatever may be paid for is opened, so that nothing is sent there.
    let mut options = request.fence.clone();
    options.meter.append(&mut options.unmetered);
    let upstreams = Upstreams::offline(&setup, audit);
    let surroundings = Surroundings::of(&request.words())?;
    let settings = CallSettings {
        fence: Fence::new(&options, &upstreams, surroundings, &request.store)?,
        is_offline: true,
        upstreams,
        prices: Default::default(),
        replay: setup.replay,
    };
    let (job, choice) =
        (retraced.and_then(|run| run.job), request.wish.replay.unwrap_or(ReplayChoice::All));
    let rule = ShelfRule::for_job(&jobs, &line, job.unwrap_or_default(), choice)
        .offline(audit, &jobs, retraced);
    let mut session = CommandSession::start(request, &settings, audit, &rule, || Ok(None))?;
    session.calls.free_replies = FreeReplies::of(&jobs, retraced.map(|run| run.record.number));
    let warning: Option<Finding> = changed.map(|changed| codes::INPUTS_CHANGED.says(changed));
    session.calls.desk.warnings.extend(warning);
    drop(jobs);
    drop(checked);
    drop(evidence);
    Ok(summary::run_and_close(request, &settings, session, None))
}

/// In a sentence, if any file on the line is not the one that the run had.
fn changed_files(line: &CommandLine, run: &JudgedRun) -> Option<String> {
    let names = line.files_changed_since(&run.record);
    let verb = if names.len() == 1 { "is" } else { "are" };
    (!names.is_empty())
        .then(|| format!("{} {verb} not as in run {}", names.join(" and "), run.record.number))
}

/// The run that `--result` names. A path with nothing at it is accepted only where some run left a result, as in
/// the operator's own line.
fn writer_of_results<'a, 'e>(
    jobs: &'a Jobs<'e>,
    paths: &[Utf8PathBuf],
) -> Result<Option<&'a JudgedRun<'e>>> {
    let mut writer = None;
    for path in paths {
        let digests: Vec<_> = files::files_at(path).map(|(_, digest)| digest).collect();
        let is_named = |name: &str, digest: &Digest| match digests.is_empty() {
            true => Utf8Path::new(name).starts_with(path),
            false => digests.contains(digest),
        };
        let found = jobs.latest_writer(is_named).ok_or_else(|| {
            unable(
                format!("no run of this store wrote {path}, which --result names"),
                "check the path, or leave --result out to get the replies of this line's latest run",
            )
        })?;
        writer = writer.or((!digests.is_empty()).then_some(found));
    }
    Ok(writer)
}
