//! `attestor run`: runs one command, unchanged, behind the gateway, and keeps its replies.
//!
//! The store has the ledgers, seals and recoveries of `collect`, and no slots. Each run of a command
//! is one segment.

mod calls;
mod choice;
pub mod codes;
mod command;
mod drift;
mod files;
mod harness;
mod request;
mod signals;
mod start;
mod summary;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
pub use request::RunRequest;

#[cfg(test)]
pub use self::calls::CommandCalls;
use self::command::CommandSession;
#[cfg(test)]
pub use self::drift::PromptDrift;
use self::start::RunSetup;
use crate::audit::{Audit, Segment};
use crate::base::{Digest, Digests, unable};
use crate::format::ReplayChoice;
use crate::live::config::CallSettings;
use crate::live::fence::Fence;
use crate::live::open;
use crate::live::open::Opened;
use crate::live::shelf::ShelfRule;
use crate::live::surroundings::Surroundings;
use crate::live::upstreams::Upstreams;
use crate::recovery::CheckedStore;
use crate::report::RunSummary;
use crate::store;

pub fn online(request: &RunRequest) -> Result<RunSummary> {
    let setup = RunSetup::read(request)?;
    request.find_program()?;
    let decide = |checked: &CheckedStore| start::first_step(checked, &setup);
    let start = |checked: &CheckedStore, writer| setup.start(checked, writer);
    Ok(match open::open(&request.paths(), || setup.plan(), decide, start)? {
        Opened::Started((session, before)) => {
            summary::run_and_close(request, &setup.settings, session, Some((before, &setup.files)))
        }
        Opened::Stopped(summary) => *summary,
        Opened::RecoveryRefused(findings) => summary::refused(findings),
        Opened::Busy => summary::refused(vec![open::busy()]),
    })
}

/// The run that an offline run's `--result` names. A path with nothing at it is accepted only where some run left
/// a result, as in the operator's own line.
fn writer_of_results<'a, 'e>(
    audit: &'a Audit<'e>,
    paths: &[Utf8PathBuf],
) -> Result<Option<&'a Segment<'e>>> {
    let mut writer = None;
    for path in paths {
        let digests: Vec<_> = files::files_at(path).map(|(_, digest)| digest).collect();
        let is_named = |name: &str, digest: &Digest| match digests.is_empty() {
            true => Utf8Path::new(name).starts_with(path),
            false => digests.contains(digest),
        };
        let found = choice::writer_of(audit, is_named).ok_or_else(|| {
            unable(
                format!("no run of this store wrote {path}, which --result names"),
                "check the path, or leave --result out to get the replies of this line's latest run",
            )
        })?;
        writer = writer.or((!digests.is_empty()).then_some(found));
    }
    Ok(writer)
}

/// Serves kept replies, with the upstreams and masks of an earlier run. It reads no config, and needs no
/// right to write.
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
    let line = request.command_sha256();
    let writer = writer_of_results(&checked.audit, &request.results)?;
    let retraced = writer.or(choice::to_retrace(&checked.audit, line));
    let protocol = retraced
        .and_then(|it| it.native_operator())
        .map(|it| it.protocol.clone())
        .unwrap_or_default();
    let choice = request.replay.unwrap_or(ReplayChoice::All);
    let rule = ShelfRule { choice, line, is_offline: true, retraced: retraced.map(|it| it.number) };
    // Whatever may have been paid for is opened, so that nothing is sent there.
    let mut options = request.fence.clone();
    options.meter.append(&mut options.unmetered);
    let upstreams = Upstreams::offline(&protocol, &checked.audit);
    let surroundings = Surroundings::of(&request.words())?;
    let settings = CallSettings {
        fence: Fence::new(&options, &upstreams, surroundings, &request.store)?,
        is_offline: true,
        upstreams,
        prices: Default::default(),
        replay: protocol.replay,
    };
    let session = CommandSession::start(request, &settings, &checked.audit, &rule, || Ok(None))?;
    drop(checked);
    drop(evidence);
    Ok(summary::run_and_close(request, &settings, session, None))
}
