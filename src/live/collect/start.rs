//! Whether a store may be continued with this config and this worker.

use anyhow::Result;

use super::CollectRequest;
use super::calls::SlotCalls;
use super::identity::{self, PinnedFile};
use super::plan::SlotPlan;
use super::{codes, summary, worker};
use crate::base::Time;
use crate::format::{Plan, WorkerIdentity};
use crate::live::config::{CallSettings, ConfigFile};
use crate::live::desk::Desk;
use crate::live::meter::Meter;
use crate::live::open::{self, FirstStep};
use crate::live::session::{Session, descriptor_limit, ending_signals};
use crate::live::shelf::{Shelf, ShelfRule};
use crate::record::LiveSegment;
use crate::recovery::{CheckedStore, next_steps};
use crate::report::{Approvals, CollectReport, NextStep, Stop, StoreTotals};
use crate::store::{Folder, Writer};

/// A request, with what its config adds.
pub struct CollectSetup<'a> {
    pub request: &'a CollectRequest,
    pub slots: SlotPlan,
    pub settings: CallSettings,
    worker: WorkerIdentity,
    pub pinned_files: Vec<PinnedFile>,
    /// Those that the workers leave for the gateway.
    descriptors: usize,
}

impl<'a> CollectSetup<'a> {
    pub fn read(request: &'a CollectRequest) -> Result<Self> {
        let file = ConfigFile::read(Some(&request.config), "docs/config.md")?;
        let mut slots = SlotPlan::of(&file)?;
        let settings = file.call_settings(None, &request.fence, &request.worker, &request.store)?;
        let (worker, pinned_files) = identity::pin(&file, &request.worker)?;
        let descriptors = worker::make_room(&mut slots.workers, descriptor_limit());
        Ok(Self { request, slots, settings, worker, pinned_files, descriptors })
    }

    /// Also returns the store's totals before the run.
    pub fn start(
        &self,
        checked: &CheckedStore,
        writer: Writer,
    ) -> Result<(Session, SlotCalls, StoreTotals)> {
        let changed = worker_change(checked, &self.worker).and(self.request.changed.clone());
        let protocol = self.settings.protocol(self.worker.clone())?;
        let rule = ShelfRule::for_slots(&checked.audit, protocol.replay.is_some());
        let terms = protocol.replay.clone().unwrap_or_default();
        let shelf = Shelf::stock(&checked.audit, Folder::root(&self.request.store)?, &rule, &terms);
        let session =
            Session::start(&self.settings, &checked.audit, self.descriptors, ending_signals())?;
        let meter = Meter::new(checked.plan.limits.slot_cost_usd.clone());
        let mut desk = Desk::new(shelf, meter, session.mailbox());
        desk.warnings.extend(self.settings.fence.warnings());
        let segment = LiveSegment::open(&checked.audit, writer, protocol, changed)?;
        Ok((session, SlotCalls::new(desk, segment), summary::totals(checked)))
    }
}

pub fn first_step(
    checked: &CheckedStore,
    setup: &CollectSetup,
) -> Result<FirstStep, Box<CollectReport>> {
    let CollectSetup { request, worker, .. } = setup;
    let refuse_with = |findings, next| Err(summary::refused(checked, findings, next).into());
    let refuse = |finding| refuse_with(vec![finding], Vec::new());
    // No slot can be started, so no segment is opened.
    let idle =
        |stop| Err(summary::of(request, checked, stop, Default::default(), Vec::new()).into());
    if let Some(findings) = checked.damage("nothing is collected into a damaged store") {
        return refuse_with(findings, Vec::new());
    }
    if !checked.timeline().is_native() {
        return refuse(codes::NOT_NATIVE.says("this store was made by the reference collector"));
    }
    if checked.plan.wraps_command {
        let finding =
            codes::PLAN_CHANGED.says("this store was made by `attestor run`, and has no slots");
        return refuse(
            finding.hint("continue it with `attestor run`, or collect into a new store"),
        );
    }
    if open::needs_recovery(checked) {
        let finding = codes::RECOVERY_NEEDED.says("the last run did not end cleanly");
        return refuse_with(vec![finding], next_steps(checked, &request.paths()));
    }
    if let Some(difference) = difference(checked.plan, &setup.slots.plan) {
        return refuse(codes::PLAN_CHANGED.says(format!(
            "the config's {difference} differ from those that the store was made with"
        )));
    }
    let startable = |slot| {
        checked.timeline().history.may_start(
            checked.plan,
            slot,
            checked.evidence.bank_state(checked.timeline().history.bank(checked.plan, slot)),
        )
    };
    if !(0..checked.plan.slots.len()).any(startable) {
        return idle(None);
    }
    if let Some(expired) = checked.passed_deadline(Time::now()) {
        return refuse(
            codes::DEADLINE_OVER.says(format!("the run's deadline passed at {expired}")),
        );
    }

    let (mut findings, mut approvals) = (Vec::new(), Approvals::default());
    let change = worker_change(checked, worker);
    if let Some(change) = change.as_ref().filter(|_| request.changed.is_none()) {
        findings.push(
            codes::WORKER_CHANGED
                .says(format!("the worker has changed since the last run: {change}")),
        );
        approvals.changed_worker = true;
    }
    let (wanted, allowed) = (&setup.slots.plan.allowance, checked.evidence.allowance());
    if wanted < allowed || (wanted > allowed && request.raise.is_none()) {
        findings.push(
            codes::ALLOWANCE_CHANGED
                .says(format!("the config allows ${wanted}, and the store ${allowed}")),
        );
        approvals.raised_allowance = true;
    }
    if !findings.is_empty() {
        let next = (wanted >= allowed)
            .then(|| NextStep::run("If that is intended:", request.command(approvals)));
        return refuse_with(findings, next.into_iter().collect());
    }
    match &request.raise {
        Some(instruction) if wanted > allowed => {
            Ok(FirstStep::Raise(wanted.clone(), instruction.clone()))
        }
        _ if !checked.timeline().remaining().is_positive() => idle(Some(Stop::Allowance)),
        _ => Ok(FirstStep::Start),
    }
}

fn difference(stored: &Plan, wanted: &Plan) -> Option<&'static str> {
    let parts = [
        (stored.slots == wanted.slots, "scenarios and arms"),
        (stored.inputs_sha256 == wanted.inputs_sha256, "scenario inputs"),
        (stored.limits == wanted.limits, "deadline and per-slot limits"),
    ];
    parts.into_iter().find(|(same, _)| !same).map(|(_, name)| name)
}

/// How the worker differs from the last segment's.
fn worker_change(checked: &CheckedStore, worker: &WorkerIdentity) -> Option<String> {
    let last = &checked
        .timeline()
        .segments
        .iter()
        .rev()
        .find_map(|it| it.native_operator())?
        .protocol
        .worker;
    let mut names = worker.files.keys().chain(last.files.keys());
    match names.find(|name| worker.files.get(*name) != last.files.get(*name)) {
        _ if last.command_sha256 != worker.command_sha256 => Some("its command differs".into()),
        file => file.map(|file| format!("{file} differs")),
    }
}
