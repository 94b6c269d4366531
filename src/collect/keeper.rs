//! The one thread that writes. It starts slots, keeps time, and takes messages in turn.
//! Its rules for calls are in `calls.rs`, and those for ending an attempt in `attempt.rs`.

use std::collections::VecDeque;
use std::process::ExitStatus;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use indicatif::ProgressBar;
use tokio::sync::watch;

use super::attempt::Attempt;
use super::calls::Waiting;
use super::config::Config;
use super::identity::Watched;
use super::message::Message;
use super::preparation::Preparation;
use super::worker::{Launcher, WorkerProcess};
use crate::base::{Finding, Money, Time, progress};
use crate::format::{ErrorClass, SlotId};
use crate::record::LiveSegment;
use crate::render::{Page, Tone};
use crate::report::{SegmentTally, Stop};
use crate::rules::BankState;

const TICK: Duration = Duration::from_millis(100);
/// After Ctrl-C, how long a worker with nothing in flight gets to finish its preparation or leave.
const GRACE: Duration = Duration::from_secs(2);

pub struct Keeper<'a> {
    pub segment: LiveSegment,
    pub config: &'a Config,
    pub launcher: Launcher<'a>,
    /// The slots that are still to be started, in order.
    queue: VecDeque<SlotId>,
    starts_left: usize,
    pub attempts: HashMap<SlotId, Attempt>,
    /// Only those of running workers.
    pub tokens: HashMap<String, SlotId>,
    pub waiting: VecDeque<Waiting>,
    pub stop: Option<Stop>,
    /// The first write that failed. After it nothing more is sent, and nothing is sealed.
    pub storage_failure: Option<anyhow::Error>,
    pub tally: SegmentTally,
    pub warnings: Vec<Finding>,
    pub bar: ProgressBar,
    /// Reported and held in earlier segments, for the progress bar.
    earlier: [Money; 2],
}

impl<'a> Keeper<'a> {
    pub fn new(
        segment: LiveSegment,
        config: &'a Config,
        launcher: Launcher<'a>,
        limit: Option<usize>,
        earlier: [Money; 2],
    ) -> Self {
        let journal = &segment.journal;
        let bar = progress::bar("slots", journal.plan.slots.len())
            .with_position(journal.history.done() as u64);
        Self {
            queue: (0..journal.plan.slots.len()).filter(|slot| journal.may_start(*slot)).collect(),
            segment,
            config,
            launcher,
            starts_left: limit.unwrap_or(usize::MAX),
            attempts: HashMap::default(),
            tokens: HashMap::default(),
            waiting: VecDeque::new(),
            stop: None,
            storage_failure: None,
            tally: SegmentTally::default(),
            warnings: Vec::new(),
            bar,
            earlier,
        }
    }

    /// Runs until nothing is left to do. `Stop::Aborted` leaves the segment as a kill would.
    pub fn run(&mut self, messages: &Receiver<Message>) {
        while self.stop != Some(Stop::Aborted) {
            self.keep_time();
            self.admit_waiting();
            self.end_attempts();
            while let Some(slot) = self.next_slot() {
                self.guarded(|keeper| keeper.start(slot));
            }
            if self.attempts.is_empty() {
                break;
            }
            self.show_progress();
            match messages.recv_timeout(TICK) {
                Ok(Message::Admit { token, call, answer }) => {
                    self.ask_to_admit(&token, call, answer)
                }
                Ok(Message::Settle { call, settlement, usability, answer }) => {
                    self.settle(call, *settlement, usability, answer)
                }
                Ok(Message::Finish { token, state, answer }) => {
                    drop(answer.send(self.finish_preparation(&token, state)))
                }
                Ok(Message::Exited { slot, status }) => {
                    self.exited(slot, status.map_err(|error| error.to_string()))
                }
                Ok(Message::Warn(finding)) => self.warn(finding),
                Ok(Message::Interrupt) => self.interrupt(),
                Err(_) => (),
            }
        }
        self.attempts.clear();
        self.bar.finish_and_clear();
    }

    /// Runs a step that writes. If it fails, the run stops, and the first failure is the one kept.
    pub fn guarded<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        step(self).map_err(|error| _ = self.storage_failure.get_or_insert(error)).ok()
    }

    pub fn is_past_deadline(&self, now: Time) -> bool {
        self.segment.journal.plan.expires_at.is_some_and(|expires_at| now > expires_at)
    }

    pub fn stop_starting(&mut self, reason: Stop) {
        self.stop = self.stop.max(Some(reason));
    }

    pub fn warn(&mut self, finding: Finding) {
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

    fn show_progress(&self) {
        if !self.bar.is_hidden() {
            let (account, [reported, held]) = (&self.segment.account, &self.earlier);
            let (reported, held) = (reported + &account.reported, held + &account.held);
            self.bar.set_message(format!(
                "${reported} spent, ${held} held, {} failed",
                self.tally.failed
            ));
        }
    }

    fn interrupt(&mut self) {
        if self.stop == Some(Stop::Interrupted) {
            return self.stop_starting(Stop::Aborted);
        }
        self.stop_starting(Stop::Interrupted);
        self.say("stopping", "answers in flight are kept; press Ctrl-C again to stop at once, which needs a recovery");
    }

    /// A slot waits while a sibling may be recording the bank that it would replay.
    fn next_slot(&mut self) -> Option<SlotId> {
        let mut position = 0;
        while self.stop.is_none()
            && self.storage_failure.is_none()
            && self.attempts.len() < self.config.workers
        {
            let (journal, slot) = (&self.segment.journal, *self.queue.get(position)?);
            let family = journal.plan.family(slot);
            let may_record = |(live, attempt): (&SlotId, &Attempt)| {
                family.contains(live) && !attempt.preparation.is_over()
            };
            if journal.bank_state(slot) != BankState::Finished
                && self.attempts.iter().any(may_record)
            {
                position += 1;
            } else if !journal.may_start(slot) {
                self.queue.remove(position);
            } else if self.starts_left == 0 {
                self.stop_starting(Stop::Limit);
            } else {
                self.starts_left -= 1;
                return self.queue.remove(position);
            }
        }
        None
    }

    fn start(&mut self, slot: SlotId) -> Result<()> {
        let (plan, now) = (&self.segment.journal.plan, Time::now());
        let edited = self.launcher.watched.iter_mut().any(Watched::has_changed);
        if edited || self.is_past_deadline(now) {
            self.stop_starting(if edited { Stop::WorkerChanged } else { Stop::Deadline });
            return Ok(());
        }
        let (key, line) = (plan.slots[slot], &self.config.inputs[plan.scenario_of(slot)]);
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)
            .map_err(|error| anyhow::anyhow!("cannot make an attempt's URL: {error}"))?;
        let token = hex::encode(secret);
        let worker = (1..)
            .find(|number| self.attempts.values().all(|live| live.worker != *number))
            .unwrap_or(0);
        let preparation = Preparation::Untouched(self.segment.formed(slot)?);
        self.segment.start(slot, worker, now)?;
        let launched = self
            .launcher
            .launch(slot, key, &token, line)
            .map_err(|error| format!("could not be started: {error:#}"));
        let (process, exit) = launched
            .map_or_else(|reason| (None, Some(Err(reason))), |process| (Some(process), None));
        self.tokens.extend(exit.is_none().then_some((token, slot)));
        let attempt = Attempt {
            worker,
            process,
            began: Instant::now(),
            idle_since: Instant::now(),
            exit,
            preparation,
            in_flight: 0,
            abandon: watch::Sender::new(false),
            doomed: None,
            cut_short: false,
            refused_calls: 0,
            setback: None,
        };
        self.attempts.insert(slot, attempt);
        self.tally.started += 1;
        Ok(())
    }

    fn exited(&mut self, slot: SlotId, status: Result<ExitStatus, String>) {
        self.tokens.retain(|_, live| *live != slot);
        if let Some(attempt) = self.attempts.get_mut(&slot) {
            (attempt.exit, attempt.idle_since) = (Some(status), Instant::now());
            attempt.process.iter_mut().for_each(WorkerProcess::kill);
        }
    }

    fn keep_time(&mut self) {
        let limit = self.segment.journal.plan.limits.slot_seconds;
        for (slot, attempt) in &mut self.attempts {
            let idle = attempt.idle_since.elapsed();
            if attempt.exit.is_some() {
                attempt.abandon.send_if_modified(|abandoned| {
                    idle >= self.config.upstream.drain && !std::mem::replace(abandoned, true)
                });
                continue;
            }
            if let Some(seconds) =
                limit.filter(|seconds| attempt.began.elapsed().as_secs() >= u64::from(*seconds))
            {
                attempt.doomed.get_or_insert((
                    ErrorClass::Timeout,
                    format!("it passed its limit of {seconds} seconds"),
                ));
            } else if self.stop == Some(Stop::Interrupted)
                && attempt.in_flight == 0
                && idle > GRACE
                && self.segment.may_release(*slot)
            {
                attempt.cut_short = true;
            } else if self.storage_failure.is_none() {
                continue;
            }
            attempt.process.iter_mut().for_each(WorkerProcess::kill);
        }
    }
}
