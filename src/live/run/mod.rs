//! `attestor run`: runs one command, unchanged, behind the gateway, and keeps its replies.
//!
//! The store has the ledgers, seals and recoveries of `collect`, and no slots. Each run of a command
//! is one segment.

pub mod codes;
mod command;
mod doubts;
mod request;
mod start;
mod summary;

use anyhow::Result;
pub use request::RunRequest;

#[cfg(test)]
pub use self::command::CommandCalls;
use self::start::RunJob;
use crate::audit::{Audit, Segment};
use crate::base::Digests;
use crate::format::{CommandOutcome, ReplayChoice, SegmentProtocol};
use crate::live::config::CallSettings;
use crate::live::open;
use crate::live::open::Opened;
use crate::live::shelf::ShelfRule;
use crate::live::upstreams::Upstreams;
use crate::recovery::CheckedStore;
use crate::report::RunSummary;
use crate::store;

pub fn online(request: &RunRequest) -> Result<RunSummary> {
    let job = RunJob::read(request)?;
    request.find_program()?;
    let decide = |checked: &CheckedStore| start::first_step(checked, &job);
    let start = |checked: &CheckedStore, writer| job.start(checked, writer);
    Ok(match open::open(&request.paths(), || job.plan(), decide, start)? {
        Opened::Started((session, before)) => {
            summary::run_and_close(request, &job.settings, session, Some(before))
        }
        Opened::Stopped(findings) | Opened::RecoveryRefused(findings) => summary::refused(findings),
        Opened::Busy => summary::refused(vec![open::busy()]),
    })
}

/// Serves kept replies, with the upstreams and masks of an earlier run. It reads no
/// config, and needs no right to write.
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
    let retraced = run_to_retrace(&checked, request);
    let latest = retraced.map(|(_, protocol)| protocol.clone()).unwrap_or_default();
    let rule = match retraced.filter(|_| request.replay == ReplayChoice::All) {
        Some((segment, protocol)) => ShelfRule {
            command: Some(protocol.worker.command_sha256),
            choice: segment.command_outcome().map_or(ReplayChoice::Own, |outcome| outcome.replay),
            retraced: Some(segment.number),
        },
        None => request.shelf_rule(),
    };
    let settings = CallSettings {
        upstreams: Upstreams::offline(latest.upstreams),
        prices: Default::default(),
        replay: latest.replay,
    };
    let session = command::session(request, &settings, &checked, &rule, || Ok(None))?;
    drop(checked);
    drop(evidence);
    Ok(summary::run_and_close(request, &settings, session, None))
}

/// The run whose result an offline run is to give again: the command's own latest if that was
/// complete, and otherwise the store's latest, which may have finished its work.
fn run_to_retrace<'a, 'e>(
    audit: &'a Audit<'e>,
    request: &RunRequest,
) -> Option<(&'a Segment<'e>, &'e SegmentProtocol)> {
    let runs =
        || audit.segments.iter().filter_map(|it| Some((it, &it.native_operator()?.protocol)));
    let own =
        runs().rfind(|(_, protocol)| protocol.worker.command_sha256 == request.command_sha256());
    let is_whole = |outcome: &CommandOutcome| outcome.is_complete() && !outcome.interrupted;
    own.filter(|(segment, _)| segment.command_outcome().is_some_and(is_whole))
        .or(runs().next_back())
}
