//! Joins the witnesses of each task, and judges them. Nothing here does I/O.
//!
//! `slots` gathers each slot's attempts, `evals` picks the task's lines out of the traces, `calls`
//! counts each call once, `doubts` says what the witnesses may have missed, and `dispositions`
//! draws the conclusions.

mod calls;
mod dispositions;
mod doubts;
mod evals;
mod prices;
mod rerun;
mod sends;
mod slots;
mod task;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use foldhash::HashMap;

pub use self::calls::{CallStanding, CountedCall};
pub use self::dispositions::Ruling;
pub use self::prices::GivenPrices;
pub use self::slots::{SampleStep, Slot};
pub use self::task::Task;
use super::codes;
use super::evidence::{LogEnding, TaskEvidence};
use crate::base::{Finding, count, text_of};
use crate::format::SlotKey;
use crate::report::Verdict;

/// All the tasks that were read.
pub struct JudgedTasks<'a> {
    pub tasks: Vec<Task<'a>>,
    pub prices: &'a GivenPrices,
    pub findings: Vec<Finding>,
}

impl<'a> JudgedTasks<'a> {
    pub fn of(
        evidence: &'a [TaskEvidence],
        prices: &'a GivenPrices,
        mut findings: Vec<Finding>,
    ) -> Self {
        let mut tasks: Vec<_> = evidence.iter().map(|task| Task::of(task, prices)).collect();
        if tasks.len() > 1 {
            tell_apart(&mut tasks);
        }
        drop_disproved_bounds(&mut tasks, prices);
        // Tasks can share a trace, so calls are numbered in each witness over all of them.
        let (mut calls_in, mut steps) = (HashMap::<&str, u32>::default(), 0_u32);
        for task in &mut tasks {
            for call in &mut task.calls {
                let count = calls_in.entry(call.witness).or_default();
                call.index = *count;
                *count += 1;
            }
            task.first_step = steps;
            steps = steps.saturating_add(task.steps.len() as u32);
            task.findings.extend(task.open_business());
            task.findings.sort_by_key(|finding| (finding.severity, finding.code));
            findings.extend(task.findings.iter().cloned());
        }
        let mut judged = Self { tasks, prices, findings: Vec::new() };
        findings.extend(judged.price_findings());
        findings.sort_by_key(|finding| (finding.severity, finding.code));
        // Tasks that share a trace each find the same things in it.
        let mut seen = foldhash::HashSet::default();
        findings.retain(|it| seen.insert((it.code, it.path.clone(), it.line, it.message.clone())));
        judged.findings = findings;
        judged
    }

    pub fn calls(&self) -> impl Iterator<Item = &CountedCall<'a>> {
        self.tasks.iter().flat_map(|task| &task.calls)
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::of(&self.findings, self.tasks.iter().any(|task| task.evidence.running))
    }

    fn price_findings(&self) -> Vec<Finding> {
        let answered = || self.calls().filter(|call| call.is_answered());
        let mut unpriced = BTreeMap::<_, usize>::new();
        for call in answered().filter(|call| call.cost().is_none()) {
            *unpriced.entry(call.model.map_or("", text_of)).or_default() += 1;
        }
        let lack =
            if self.prices.list.is_some() { "no entry in the price list" } else { "no price" };
        let unpriced = unpriced.into_iter().map(|(model, calls)| {
            codes::PRICE_MISSING
                .says(format!("{model} has {} and {lack}", count(calls, "answered call")))
        });
        let mut findings: Vec<_> = unpriced.collect();
        let by_list = answered().filter(|call| call.is_priced_by_list()).count();
        if by_list > 0 {
            let message =
                format!("the cost of {} comes from the price list", count(by_list, "call"));
            findings.push(codes::PRICED_AFTERWARDS.says(message));
        }
        if let Some(dearest) = answered().filter_map(CountedCall::cost).max()
            && self.prices.call_usd_max.as_ref().is_some_and(|bound| dearest > bound)
        {
            findings
                .push(codes::CALL_BOUND_LOW.says(format!("one call cost ${}", dearest.denoised())));
        }
        findings
    }
}

/// `--max-call-usd` is no bound for a model that has been seen to cost more.
fn drop_disproved_bounds(tasks: &mut [Task], prices: &GivenPrices) {
    let Some(given) = &prices.call_usd_max else { return };
    let calls = tasks.iter().flat_map(|task| &task.calls);
    let dearer: foldhash::HashSet<_> =
        calls.filter(|call| call.cost() > Some(given)).map(|call| call.model).collect();
    for call in tasks.iter_mut().flat_map(|task| &mut task.calls) {
        let may_be_dearer =
            dearer.contains(&call.model) || (call.model.is_none() && !dearer.is_empty());
        call.bound.take_if(|bound| may_be_dearer && bound == given);
    }
}

/// Gives each task a name of its own, and puts that before its keys.
fn tell_apart(tasks: &mut [Task]) {
    let mut namesakes = HashMap::<String, usize>::default();
    for task in &*tasks {
        *namesakes.entry(task.name.clone()).or_default() += 1;
    }
    for task in tasks {
        if let Some(spec) = task.newest_spec().filter(|_| namesakes[&task.name] > 1) {
            task.name = format!("{}_{}", spec.task, spec.task_id);
        }
        let slots = task.slots.iter_mut().map(|slot| &mut slot.key);
        let steps = task.steps.iter_mut().map(|step| &mut step.key);
        let calls = task.calls.iter_mut().filter_map(|call| call.key.as_mut());
        for key in slots.chain(steps).chain(calls) {
            let mut parts = Vec::from_iter(key.parts());
            parts.insert(0, &task.name);
            *key = SlotKey::new(parts);
        }
        // An id alone does not say which task it is of.
        task.safe_sample_ids.clear();
    }
}

impl<'a> Task<'a> {
    fn of(evidence: &'a TaskEvidence, prices: &GivenPrices) -> Self {
        let mut findings = evidence.findings.clone();
        let evals = evals::of(evidence, &mut findings);
        let mut slots = slots::of(evidence, &evals);
        let steps = slots::steps(&mut slots);
        let (calls, untraced) = calls::count(evidence, prices, &mut slots, &evals);
        let doubts = doubts::of(evidence, &evals, &calls, untraced);
        findings.extend(doubts.findings);
        let uncounted = [codes::TRACE_OUTSIDE.name, codes::LOG_UNREADABLE.name];
        let complete = doubts.complete && findings.iter().all(|it| !uncounted.contains(&it.code));
        let mut task = Self {
            evidence,
            name: evidence.logs.last().map(|log| log.record.spec.task.clone()).unwrap_or_default(),
            slots,
            steps,
            first_step: 0,
            calls,
            evals,
            doubt: doubts.silence,
            ids_are_shuffled: evidence
                .logs
                .iter()
                .any(|log| rerun::are_positions_in_a_shuffle(&log.record.spec)),
            complete,
            safe_sample_ids: Vec::new(),
            findings: Vec::new(),
        };
        let replays =
            task.calls.iter().filter(|call| call.standing == CallStanding::Replayed).count();
        if replays > 0 {
            let message = format!(
                "`attestor run` replayed {} from its store, so this run did not pay for them",
                count(replays, "call")
            );
            findings.push(codes::CALLS_REPLAYED.at(task.newest_log(), message));
        }
        task.safe_sample_ids = rerun::safe_ids(&task, &mut findings);
        // Inspect deletes old traces and merges -wal files, and a finished task with every call needs neither.
        if task.is_finished() && task.complete {
            let moot = [codes::TRACE_MISSING.name, codes::BUFFER_WAL_MISSING.name];
            findings.retain(|finding| !moot.contains(&finding.code));
        }
        Self { findings, ..task }
    }

    /// Whether the newest log is the complete one.
    pub fn is_finished(&self) -> bool {
        let has_every_row = || self.slots.iter().all(|slot| slot.row().is_some());
        self.evidence.logs.last().is_some_and(|log| {
            log.record.succeeded && (!log.record.spec.logs_samples || has_every_row())
        })
    }

    fn open_business(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Some(log) =
            self.evidence.logs.last().filter(|log| log.record.ending == LogEnding::None)
            && !self.evidence.running
        {
            findings.push(codes::LOG_UNENDED.at(log.path(), "it has no final status"));
        }
        let waiting = self.slots.iter().filter(|slot| self.ruling(slot) == Ruling::Waiting).count();
        let never_run = waiting.saturating_add(self.unlisted_slots());
        if let Some(log) = self
            .evidence
            .logs
            .last()
            .filter(|log| log.record.ending != LogEnding::None && !log.record.succeeded)
            && never_run > 0
        {
            let message =
                format!("its run stopped with no record of {}", count(never_run, "planned sample"));
            findings.push(codes::LOG_STOPPED_EARLY.at(log.path(), message));
        }
        if self.ids_are_shuffled && !self.is_finished() {
            let message = "its samples were numbered after a shuffle, so another run gives each id to another question";
            findings.push(codes::IDS_SHUFFLED.at(self.newest_log(), message));
        }
        for log in self.evidence.logs.iter().filter(|log| log.record.ending == LogEnding::Recovered)
        {
            let message = "Inspect's recovery wrote it, and gave every running sample an error";
            findings.push(codes::LOG_RECOVERED.at(log.path(), message));
        }
        for log in self.evidence.logs.iter().filter(|log| !log.record.spec.logs_samples) {
            let message = "it was written with --no-log-samples, so it has no results and no costs";
            findings.push(codes::LOG_WITHOUT_SAMPLES.at(log.path(), message));
        }
        let mut buffered = BTreeMap::<&str, usize>::new();
        for slot in &self.slots {
            if let Some(disposition) = self.ruling(slot).disposition() {
                let path = slot.current().map_or(self.newest_log(), |record| record.witness);
                let message = format!("{} is {disposition}", slot.key);
                findings.push(crate::base::codes::SLOT_UNFINISHED.at(path, message));
            }
            if let Some(row) = slot.row().filter(|row| row.buffered) {
                *buffered.entry(row.witness).or_default() += 1;
            }
        }
        findings.extend(buffered.into_iter().map(|(buffer, rows)| {
            let message = format!("it holds the only copy of {}", count(rows, "finished sample"));
            codes::BUFFER_ONLY_COPY.at(buffer, message)
        }));
        findings
    }
}
