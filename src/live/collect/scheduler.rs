//! Starts a worker for each slot, keeps time, and ends attempts.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use indicatif::ProgressBar;

use super::attempt::{Cause, RunningAttempt, Standing};
use super::calls::SlotCalls;
use super::identity::PinnedFile;
use super::start::CollectSetup;
use super::worker::{OUTPUT_BYTES_MAX, WorkerProcess};
use super::{codes, output};
use crate::base::{Dollars, Finding, Time, count, label, progress_bar};
use crate::format::{ErrorClass, Failure, SlotId, Stage};
use crate::gateway::Caller;
use crate::live::session::{ChildExit, Session, SessionEvent};
use crate::record::AttemptEnding;
use crate::render::{Page, Tone};
use crate::report::{SegmentTally, Stop, StoreTotals};
use crate::rules::{BankState, Call};

/// After Ctrl-C, how long a worker with nothing in flight gets to finish its preparation or leave.
const GRACE: Duration = Duration::from_secs(2);

const PROGRESS_GAP_MIN: Duration = Duration::from_secs(15);
const PROGRESS_GAP_MAX: Duration = Duration::from_secs(120);

struct Worker {
    /// The lowest that was free, counted from 1.
    number: u32,
    began: Instant,
    /// `None` if it could not be started.
    process: Option<WorkerProcess>,
    exit: Option<ChildExit>,
    printed: Vec<u8>,
}

impl Worker {
    /// With all that it has left running.
    fn kill(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill();
        }
    }
}

pub struct Scheduler<'a> {
    session: Session,
    pub calls: SlotCalls,
    setup: &'a CollectSetup<'a>,
    pinned_files: Vec<PinnedFile>,
    /// The slots that are still to be started, in order.
    queue: VecDeque<SlotId>,
    starts_left: usize,
    workers: HashMap<SlotId, Worker>,
    pub tally: SegmentTally,
    pub warnings: Vec<Finding>,
    bar: ProgressBar,
    /// The store before this segment, for the progress bar.
    earlier: StoreTotals,
    began: Instant,
    /// Counted from `began`.
    next_progress_line: Duration,
}

impl<'a> Scheduler<'a> {
    pub fn new(
        session: Session,
        calls: SlotCalls,
        setup: &'a CollectSetup,
        earlier: StoreTotals,
    ) -> Self {
        let journal = &calls.segment.journal;
        Self {
            queue: (0..earlier.slots).filter(|slot| journal.may_start(*slot)).collect(),
            session,
            calls,
            setup,
            pinned_files: setup.pinned_files.clone(),
            starts_left: setup.request.limit.unwrap_or(usize::MAX),
            workers: HashMap::default(),
            tally: SegmentTally::default(),
            warnings: Vec::new(),
            bar: progress_bar("slots", earlier.slots).with_position(earlier.rows_complete as u64),
            earlier,
            began: Instant::now(),
            next_progress_line: PROGRESS_GAP_MIN,
        }
    }

    /// Runs until nothing is left to do. `Stop::Aborted` leaves the segment as a kill would.
    pub fn run(&mut self) {
        while self.calls.stop != Some(Stop::Aborted) {
            self.keep_time();
            let stepped = self.end_attempts().and_then(|()| self.start_attempts());
            let _ = self.calls.desk.note_failure(stepped);
            if self.workers.is_empty() {
                break;
            }
            self.show_progress();
            let processes = self.workers.values().filter_map(|worker| worker.process.as_ref());
            self.session.reaper.reap(|| processes.flat_map(WorkerProcess::own_processes).collect());
            for event in self.session.next_round() {
                match event {
                    SessionEvent::Gateway(message) => self.calls.handle(message),
                    SessionEvent::Exited(caller, exit, printed) => {
                        self.exited(caller, exit, printed)
                    }
                    SessionEvent::Signal(_) => self.interrupt(),
                }
            }
            self.calls.commit(self.session.is_crowded());
            for finding in std::mem::take(&mut self.calls.desk.warnings) {
                self.warn(finding);
            }
        }
        self.workers.clear();
        self.bar.finish_and_clear();
    }

    fn interrupt(&mut self) {
        if self.calls.stop >= Some(Stop::Interrupted) {
            return self.calls.stop_starting(Stop::Aborted);
        }
        self.calls.stop_starting(Stop::Interrupted);
        self.say("stopping", "answers in flight are kept; press Ctrl-C again to stop at once, which needs a recovery");
    }

    fn warn(&mut self, finding: Finding) {
        if !self.warnings.iter().rev().take(100).any(|known| *known == finding) {
            self.say("warning", &finding.message);
            self.warnings.push(finding);
        }
    }

    fn say(&self, label: &str, text: &str) {
        let mut page = Page::default();
        page.labelled(Tone::Caution, label, text);
        self.bar.suspend(|| page.eprint());
    }

    /// A terminal has a bar. A log gets a line now and then, and ever more seldom.
    fn show_progress(&mut self) {
        let is_due = self.began.elapsed() >= self.next_progress_line;
        if self.bar.is_hidden() && !is_due {
            return;
        }
        let account = self.calls.segment.ledger.account();
        let reported =
            &(&self.earlier.reported_usd + &self.earlier.settled_usd) + &account.reported;
        let (held, failed) = (&self.earlier.held_usd + &account.held, self.tally.failed);
        let (spent, held) = (Dollars::Rounded.about(&reported), Dollars::Rounded.at_most(&held));
        let state = format!("{spent} spent, {held} held, {failed} failed");
        if !self.bar.is_hidden() {
            return self.bar.set_message(state);
        }
        self.say(
            "progress",
            &format!(
                "{} of {} done, {state}",
                self.bar.position(),
                count(self.earlier.slots, "slot")
            ),
        );
        self.next_progress_line += self.next_progress_line.min(PROGRESS_GAP_MAX);
    }

    /// A slot waits while a sibling may be recording the bank that it would replay.
    fn start_attempts(&mut self) -> Result<()> {
        let mut position = 0;
        while let Some(&slot) = self.queue.get(position)
            && self.calls.stop.is_none()
            && self.calls.desk.failure.is_none()
            && self.workers.len() < self.setup.slots.workers
        {
            let journal = &self.calls.segment.journal;
            let family = journal.plan.family(slot);
            let may_record = |(live, attempt): (&SlotId, &RunningAttempt)| {
                family.contains(live) && !attempt.preparation.is_over()
            };
            if journal.bank_state(slot) != BankState::Finished
                && self.calls.attempts.iter().any(may_record)
            {
                position += 1;
            } else if !journal.may_start(slot) {
                self.queue.remove(position);
            } else if self.starts_left == 0 {
                self.calls.stop_starting(Stop::Limit);
            } else {
                self.starts_left -= 1;
                self.queue.remove(position);
                self.start(slot)?;
            }
        }
        Ok(())
    }

    fn start(&mut self, slot: SlotId) -> Result<()> {
        let (edited, now) =
            (self.pinned_files.iter_mut().any(PinnedFile::has_changed), Time::now());
        if edited || self.calls.segment.is_past_deadline(now) {
            self.calls.stop_starting(if edited { Stop::WorkerChanged } else { Stop::Deadline });
            return Ok(());
        }
        let (words, settings) = (&self.setup.request.worker, &self.setup.settings);
        let mut command = std::process::Command::new(&words[0]);
        let caller = Caller::Slot(slot);
        self.calls.desk.welcome(caller);
        let carrier = self.session.lead_to_gateway(caller, settings, command.args(&words[1..]))?;
        let ended = self.session.exit_reporter(caller);
        let is_free = |number: &u32| self.workers.values().all(|worker| worker.number != *number);
        let number = (1..).find(is_free).unwrap_or(0);
        let segment = &mut self.calls.segment;
        let bank = segment.journal.finished_bank(slot)?;
        segment.start(slot, number, now)?;
        let input =
            (segment.key(slot), &*self.setup.slots.inputs[segment.journal.plan.scenario_of(slot)]);
        let (process, exit) = match WorkerProcess::start(command, carrier, input, ended) {
            Ok(process) => (Some(process), None),
            Err(error) => (None, Some(Err(format!("could not be started: {error:#}")))),
        };
        self.calls.attempts.insert(slot, RunningAttempt::new(bank));
        self.workers.insert(
            slot,
            Worker { number, began: Instant::now(), process, exit, printed: Vec::new() },
        );
        self.tally.started += 1;
        Ok(())
    }

    fn exited(&mut self, caller: Caller, exit: ChildExit, printed: Vec<u8>) {
        self.calls.desk.dismiss(caller);
        let Caller::Slot(slot) = caller else { return };
        if let Some(attempt) = self.calls.attempts.get_mut(&slot) {
            attempt.idle_since = Instant::now();
        }
        if let Some(worker) = self.workers.get_mut(&slot) {
            worker.exit = Some(exit);
            worker.printed = printed;
            worker.kill();
        }
    }

    /// Kills the workers whose time is up, and stops waiting for the calls of those long gone.
    fn keep_time(&mut self) {
        let SlotCalls { desk, segment, attempts, stop } = &mut self.calls;
        let limit = segment.journal.plan.limits.slot_seconds;
        for (&slot, worker) in &mut self.workers {
            let Some(attempt) = attempts.get_mut(&slot) else { continue };
            let idle = attempt.idle_since.elapsed();
            if worker.exit.is_some() {
                if idle >= self.setup.settings.upstreams.drain {
                    desk.abandon(Caller::Slot(slot));
                }
                continue;
            }
            let seconds = worker.began.elapsed().as_secs();
            let may_release = *stop == Some(Stop::Interrupted) && segment.may_release(slot);
            if let Some(limit) = limit.filter(|limit| seconds >= u64::from(*limit)) {
                let reason = format!("it passed its limit of {limit} seconds");
                attempt.mark_failing(ErrorClass::Timeout, reason);
                worker.kill();
            } else if may_release && idle > GRACE {
                attempt.cut_short();
                worker.kill();
            } else if desk.failure.is_some() {
                worker.kill();
            }
        }
    }

    /// An attempt ends when its worker has, and its last call is booked.
    fn end_attempts(&mut self) -> Result<()> {
        let is_over = |slot: &SlotId, worker: &mut Worker| {
            worker.exit.is_some() && !self.calls.has_call_in_flight(*slot)
        };
        for (slot, worker) in self.workers.extract_if(is_over).collect::<Vec<_>>() {
            let starved = self.calls.desk.forget(Caller::Slot(slot));
            if let Some(mut attempt) = self.calls.attempts.remove(&slot)
                && self.calls.desk.failure.is_none()
            {
                attempt.note_starved(starved);
                self.end(slot, &attempt, worker)?;
            }
        }
        Ok(())
    }

    fn end(&mut self, slot: SlotId, attempt: &RunningAttempt, worker: Worker) -> Result<()> {
        let segment = &mut self.calls.segment;
        if attempt.standing == Standing::CutShort && segment.may_release(slot) {
            self.tally.released += 1;
            return segment.end(slot, AttemptEnding::Released);
        }
        if worker.printed.len() > OUTPUT_BYTES_MAX {
            let reason = "its worker printed more than the limit of 16 MiB".into();
            return self.fail(slot, attempt, Cause { class: ErrorClass::Value, reason });
        }
        if let Some(cause) = worker.exit.and_then(|exit| attempt.failure(&exit)) {
            return self.fail(slot, attempt, cause);
        }
        let (row, doubt) = output::row(
            &segment.row(slot, attempt.preparation.replayed())?,
            attempt,
            &worker.printed,
        );
        let key = segment.key(slot);
        let is_settled_answer =
            |call: &Call| call.stage == Some(Stage::Answer) && call.cost.is_some();
        if attempt.replayed_answers == 0 && !segment.billable_calls(slot).any(is_settled_answer) {
            let finding = codes::ROW_WITHOUT_ANSWER
                .says(format!("{key} gave a result without an answered call"));
            let held = "its answer calls are held; if they failed, the worker ignored the error";
            let finding =
                if segment.has_sent_an_answer(slot) { finding.hint(held) } else { finding };
            self.warn(finding);
        }
        if let Some(finding) = doubt {
            self.warn(finding);
        }
        self.tally.completed += 1;
        self.bar.inc(1);
        self.calls.segment.complete(slot, &row)
    }

    fn fail(
        &mut self,
        slot: SlotId,
        attempt: &RunningAttempt,
        Cause { class, reason }: Cause,
    ) -> Result<()> {
        let key = self.calls.segment.key(slot);
        self.warn(codes::SLOT_FAILED.says(format!("{key} failed: {reason}")));
        self.tally.failed += 1;
        if self.tally.failed >= self.setup.slots.max_failures {
            self.calls.stop_starting(Stop::Failures);
        }
        let stage =
            if attempt.preparation.is_under_way() { Stage::Formation } else { Stage::Answer };
        let ending = AttemptEnding::Failed(Failure { stage, class }, Some(label(&reason)));
        self.calls.segment.end(slot, ending)
    }
}
