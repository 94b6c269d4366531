//! `attestor run`: runs one command, unchanged, behind the gateway, and keeps its replies.
//!
//! The store has the meter, ledgers, seals and recoveries of `collect`, and no slots. Each run of a
//! command is one segment. `session` runs the `process` and the loop of the one thread that writes.
//! Under it the `dispatcher` decides what becomes of each call.

mod admission;
pub mod codes;
mod config;
mod dispatcher;
mod doubts;
mod process;
mod request;
mod session;
#[cfg(test)]
mod simulation;
mod summary;
mod tally;

use crate::audit::{Audit, Segment};
use crate::format::{CommandOutcome, ReplayChoice, SegmentProtocol};
use crate::gateway::ShelfRule;
pub use request::WrapRequest;

use anyhow::Result;

use self::admission::FirstStep;
use self::config::WrapConfig;
use self::session::Session;
use crate::base::codes::STORE_BUSY;
use crate::base::{Digests, Exit, Time};
use crate::gateway::{GatewaySettings, Upstreams};
use crate::record::{LiveSegment, lock_or_create, raise_allowance};
use crate::recovery::{self, CheckedStore, RecoveryRequest};
use crate::render::Tone;
use crate::report::{Purchases, WrapReport};
use crate::run::RecoverOptions;
use crate::store::{self, Durability, Locks, Writer};

fn busy() -> WrapReport {
    summary::refused(vec![STORE_BUSY.says("another process is writing to the store")])
}

pub fn online(request: &WrapRequest) -> Result<WrapReport> {
    let config = WrapConfig::read(request)?;
    process::check_program(&request.command)?;
    let mut locks = lock_or_create(&request.store, || config.plan())?;
    // Each step that adds to the store is followed by a fresh look at it.
    loop {
        let Some(held) = locks else { return Ok(busy()) };
        let evidence = store::load_locked(&request.paths(), Digests::Sha256)?;
        let checked = CheckedStore::of(&evidence);
        locks = match admission::decide(&checked, &config, request.resume, Time::now()) {
            Err(findings) => return Ok(summary::refused(findings)),
            // A copy had lost its lock files, so someone else may have written since the audit.
            _ if !held.are_all_held() => held.all()?,
            Ok(FirstStep::Recover) => {
                let decision = resuming_decision(request, &checked)?;
                drop((checked, held));
                drop(evidence);
                let (report, exit) = recovery::recover(&decision, false)?;
                if exit != Exit::Done || report.added.is_empty() {
                    return Ok(summary::refused(report.findings));
                }
                session::say(
                    Tone::Plain,
                    &format!(
                        "recorded a recovery in {}",
                        request.store.join(report.recovery.unwrap_or_default())
                    ),
                );
                Locks::existing(&request.store)?
            }
            Ok(FirstStep::Raise(allowance)) => {
                let words = format!("attestor run was given an allowance of {allowance}");
                session::say(
                    Tone::Plain,
                    &format!(
                        "raising the allowance from ${} to ${allowance}",
                        evidence.allowance()
                    ),
                );
                let writer = Writer::new(held, Durability::Synced)?;
                raise_allowance(&checked, &writer, allowance, words)?;
                Some(writer.into_locks())
            }
            Ok(FirstStep::Start) => {
                let protocol = config.gateway.protocol(config.command.clone())?;
                let mut session =
                    Session::open(request, &config.gateway, &checked, &request.shelf_rule())?;
                let writer = Writer::new(held, Durability::Synced)?;
                session.dispatcher.segment =
                    Some(LiveSegment::open(&checked, writer, protocol, None)?);
                let before = summary::opening_balance(&checked);
                // A long run has no use for all that was read.
                drop(checked);
                drop(evidence);
                return Ok(run(request, session, &config.gateway, Some(before)));
            }
        };
    }
}

/// `--resume` as an owner's decision. A recovery that was interrupted has its own already.
fn resuming_decision(request: &WrapRequest, checked: &CheckedStore) -> Result<RecoveryRequest> {
    let words = format!("attestor run was given --resume after run {}", checked.now().ledgers);
    let instruction = checked.recoveries.interrupted().is_none().then_some(words);
    RecoveryRequest::read(
        request.paths(),
        RecoverOptions { instruction, ..RecoverOptions::default() },
    )
}

/// Serves kept replies, with the upstreams and masks of an earlier run. It reads no
/// config, and needs no right to write.
pub fn offline(request: &WrapRequest) -> Result<WrapReport> {
    process::check_program(&request.command)?;
    let evidence = store::load(&request.paths(), Digests::Sha256)?;
    let checked = CheckedStore::of(&evidence);
    if evidence.running {
        return Ok(busy());
    }
    if let Err(findings) = admission::check_store(&checked) {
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
    let settings = GatewaySettings {
        upstreams: Upstreams::offline(latest.upstreams),
        prices: Default::default(),
        replay: latest.replay,
    };
    let session = Session::open(request, &settings, &checked, &rule)?;
    drop(checked);
    drop(evidence);
    Ok(run(request, session, &settings, None))
}

/// The run whose result an offline run is to give again: the command's own latest if that was
/// complete, and otherwise the store's latest, which may have finished its work.
fn run_to_retrace<'a, 'e>(
    audit: &'a Audit<'e>,
    request: &WrapRequest,
) -> Option<(&'a Segment<'e>, &'e SegmentProtocol)> {
    let runs =
        || audit.segments.iter().filter_map(|it| Some((it, &it.native_operator()?.protocol)));
    let own =
        runs().rfind(|(_, protocol)| protocol.worker.command_sha256 == request.command_sha256());
    let is_whole = |outcome: &CommandOutcome| outcome.is_complete() && !outcome.interrupted;
    own.filter(|(segment, _)| segment.command_outcome().is_some_and(is_whole))
        .or(runs().next_back())
}

fn run(
    request: &WrapRequest,
    mut session: Session,
    settings: &GatewaySettings,
    before: Option<Purchases>,
) -> WrapReport {
    let ending = session.run(request, settings);
    let warnings = session.warnings_to_repeat();
    let mut report = summary::close(request, session.dispatcher, ending, before);
    report.findings.extend(warnings);
    report
}
