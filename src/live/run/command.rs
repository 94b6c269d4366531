//! Runs the command, from its start to its last call in flight.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::process::Signal;

use super::batches::BatchBooks;
use super::calls::CommandCalls;
use super::inspect_logs::LogWatch;
use super::progress::ProgressDisplay;
use super::request::RunRequest;
use super::signals::{SignalPasser, is_interrupt, signals_to_catch};
use super::waiting::WaitReport;
use super::{codes, harness};
use crate::audit::Audit;
use crate::base::{Finding, Money, count, unable};
use crate::format::ReplayChoice;
use crate::gateway::Caller;
use crate::live::child::{ChildProcess, Placement};
use crate::live::config::CallSettings;
use crate::live::desk::Desk;
use crate::live::meter::Meter;
use crate::live::session::{ChildExit, Session, SessionEvent, descriptor_limit};
use crate::live::share::RunShare;
use crate::live::shelf::{Shelf, ShelfRule};
use crate::record::LiveSegment;
use crate::render::{Tone, say};
use crate::store::Folder;

/// A signal this soon after the command's end is the one that ended it.
const SIGNAL_GRACE: Duration = Duration::from_secs(1);
/// A helper that ends with its parent needs a moment to notice.
const LEFTOVER_GRACE: Duration = Duration::from_millis(300);
/// How long the reply to a try is still waited for, if a retry has made up for that try.
const SUPERSEDED_GRACE: Duration = Duration::from_secs(3);
/// How long a command that attestor ends is given to put its terminal in order.
const STOP_GRACE: Duration = Duration::from_secs(2);
const WARNINGS_MAX: usize = 20;

pub struct CommandSession {
    session: Session,
    pub calls: CommandCalls,
    pub progress: ProgressDisplay,
    /// The warnings that were shown while the command ran.
    pub shown: Vec<Finding>,
    pub choice: ReplayChoice,
    /// Both are as in [`WaitReport`].
    pub intended: Money,
    pub allowance: Money,
    has_announced_waiting: bool,
}

pub struct CommandEnd {
    /// `Err` if the command could not be started.
    pub status: Result<ExitStatus>,
    /// Its status is not 0, and is one by which a known harness says that it ran to its end.
    pub ran_to_end: bool,
    /// attestor got a signal that ends a program.
    pub was_interrupted: bool,
    /// A process that it started was still running when it ended, or this system cannot tell.
    pub may_have_leftovers: bool,
    pub log_watch: Option<LogWatch>,
}

impl CommandEnd {
    pub fn was_cut_short(&self) -> bool {
        // A shell, and Python, exit with 130 after Ctrl-C.
        let was_signalled =
            |status: &ExitStatus| status.signal().is_some() || status.code() > Some(128);
        self.was_interrupted || self.status.as_ref().is_ok_and(was_signalled)
    }
}

/// What one round of events held beside calls.
#[derive(Default)]
struct ProcessNews {
    signal: Option<Signal>,
    exit: Option<ChildExit>,
}

impl CommandSession {
    /// `open_segment` is called last, once nothing else can fail.
    pub fn start(
        request: &RunRequest,
        settings: &CallSettings,
        audit: &Audit,
        rule: &ShelfRule,
        open_segment: impl FnOnce() -> Result<Option<LiveSegment>>,
    ) -> Result<Self> {
        let terms = settings.replay.clone().unwrap_or_default();
        let shelf = Shelf::stock(audit, Folder::root(&request.store)?, rule, &terms);
        let session = Session::start(settings, audit, descriptor_limit(), signals_to_catch())?;
        let mut desk = Desk::new(shelf, Meter::new(None), session.mailbox());
        desk.warnings.extend(settings.fence.warnings());
        let mut calls = CommandCalls::new(desk, open_segment()?);
        calls.open_batches(BatchBooks::of(audit));
        Ok(Self {
            session,
            calls,
            progress: ProgressDisplay::default(),
            shown: Vec::new(),
            choice: rule.choice,
            intended: Money::ZERO,
            allowance: audit.evidence.allowance().clone(),
            has_announced_waiting: false,
        })
    }

    pub fn run(&mut self, request: &RunRequest, settings: &CallSettings) -> CommandEnd {
        self.try_to_run(request, settings).unwrap_or_else(|cause| CommandEnd {
            status: Err(cause),
            ran_to_end: false,
            was_interrupted: false,
            may_have_leftovers: false,
            log_watch: None,
        })
    }

    fn try_to_run(&mut self, request: &RunRequest, settings: &CallSettings) -> Result<CommandEnd> {
        let (program, arguments) = request.command.split_first().context("no command was given")?;
        let mut command = Command::new(program);
        command.args(arguments);
        self.calls.desk.welcome(Caller::Command);
        let carrier = self.session.lead_to_gateway(Caller::Command, settings, &mut command)?;
        self.show_warnings();
        self.empty_harness_caches(&mut command)?;
        if let Some(trouble) = self.calls.desk.share.as_ref().and_then(RunShare::trouble) {
            self.calls.desk.share = None;
            return Err(unable(trouble, codes::BUDGET_UNUSABLE.hint));
        }
        self.progress.update(&self.calls);

        let (mut signals, log_watch) = (SignalPasser::start()?, LogWatch::start()?);
        let report = self.session.exit_reporter(Caller::Command);
        let mut child = ChildProcess::start(command, carrier, Placement::Terminal, |exit| {
            report(exit.map_err(|error| error.to_string()), Vec::new())
        })?;
        let status = self.wait_for_exit(&child, &mut signals).map_err(|cause| anyhow!(cause));
        signals.finish();
        let may_have_leftovers = !cfg!(target_os = "linux") || child.has_leftovers();
        let was_interrupted = signals.was_interrupted;
        let exit_code = status.as_ref().ok().and_then(ExitStatus::code);
        let variable = |name: &str| settings.fence.surroundings.variable(name).map(String::from);
        let ran_to_end =
            exit_code.is_some() && exit_code == harness::end_status(&request.words(), variable);
        let end = CommandEnd {
            status,
            ran_to_end,
            was_interrupted,
            may_have_leftovers,
            log_watch: Some(log_watch),
        };
        let has_succeeded = (exit_code == Some(0) || ran_to_end) && !was_interrupted;
        if !has_succeeded {
            self.calls.notes.note_death();
        }
        // A batch that was held back would otherwise be waited for.
        if self.calls.rebuying.slip().is_some() {
            self.calls.desk.abandon(Caller::Command);
        }
        self.drain(settings.upstreams.drain, was_interrupted);

        // What the command has left running is its own business, unless it was attestor that ended the command.
        child.ends_leftovers =
            signals.was_interrupted_alone || self.calls.rebuying.slip().is_some();
        if has_succeeded && !child.ends_leftovers {
            self.watch_leftovers(&child);
        }
        self.calls.note_unfetched();
        // The last clients' leaving may not have been heard of yet.
        self.take_waiting();
        self.progress.update(&self.calls);
        Ok(end)
    }

    fn wait_for_exit(&mut self, child: &ChildProcess, signals: &mut SignalPasser) -> ChildExit {
        let mut stopped_at = None;
        loop {
            let news = self.take_round();
            if let Some(signal) = news.signal {
                if is_interrupt(signal) {
                    self.calls.notes.note_death();
                }
                signals.receive(signal, child, self.in_flight());
            }
            if let Some(exit) = news.exit {
                return exit;
            }
            match stopped_at {
                None if self.calls.rebuying.slip().is_some() => {
                    child.interrupt_with_descendants();
                    stopped_at = Some(Instant::now());
                }
                Some(at) if at.elapsed() > STOP_GRACE => child.signal(Signal::KILL),
                _ => (),
            }
            self.session.reaper.reap(|| [&child.own_processes()[..], &[signals.canary()]].concat());
            signals.pause_if_due(child, self.in_flight());
        }
    }

    /// A harness that answers some requests from its own cache would be given their replies for others. So if
    /// this run may replay, or is to buy new samples, those caches are pointed at an empty folder.
    fn empty_harness_caches(&self, command: &mut Command) -> Result<()> {
        let may_replay = self.calls.desk.shelf.delivered().next().is_some();
        if !may_replay && self.choice != ReplayChoice::None {
            return Ok(());
        }
        let folder = self.session.scratch.path().join("cache");
        std::fs::create_dir(&folder)?;
        for (name, value) in harness::EMPTY_CACHES {
            match value {
                Some(value) => command.env(name, value),
                None => command.env(name, &folder),
            };
        }
        Ok(())
    }

    fn in_flight(&self) -> usize {
        self.calls.in_flight()
    }

    /// Deals with the calls that have come, and commits them. With none, it waits for a moment.
    fn take_round(&mut self) -> ProcessNews {
        self.take(self.session.next_round())
    }

    fn take_waiting(&mut self) {
        self.take(self.session.waiting_events());
    }

    fn take(&mut self, events: Vec<SessionEvent>) -> ProcessNews {
        let mut news = ProcessNews::default();
        for event in events {
            match event {
                SessionEvent::Gateway(message) => self.calls.handle(message),
                SessionEvent::Signal(signal) => news.signal = Some(signal),
                SessionEvent::Exited(caller, exit, _) => {
                    self.calls.desk.dismiss(caller);
                    news.exit = Some(exit);
                }
            }
        }
        self.calls.commit(self.session.is_crowded());
        self.progress.update_if_due(&self.calls);
        let desk = &mut self.calls.desk;
        let waiting = WaitReport {
            waits: &desk.queue.waits,
            intended: &self.intended,
            allowance: &self.allowance,
            budget: desk.share.as_ref().map(|share| &share.terms),
        };
        if !self.has_announced_waiting
            && let Some(finding) = waiting.announcement()
        {
            self.has_announced_waiting = true;
            desk.warnings.push(finding);
        }
        self.show_warnings();
        news
    }

    /// Waits for the calls that were in flight when the command ended, for `limit` at most. Their replies are paid
    /// for, so it takes the run's second interrupt to give them up.
    fn drain(&mut self, limit: Duration, mut was_interrupted: bool) {
        let began = Instant::now();
        let mut has_told = false;
        while self.in_flight() > 0 {
            let is_interrupted = self.take_round().signal.is_some_and(is_interrupt);
            let is_slow = began.elapsed() > SIGNAL_GRACE;
            let are_superseded = self.calls.notes.superseded() == self.in_flight();
            let limit = if are_superseded { limit.min(SUPERSEDED_GRACE) } else { limit };
            if (is_slow && is_interrupted && was_interrupted) || began.elapsed() > limit {
                self.calls.desk.abandon(Caller::Command);
            } else if is_slow && (is_interrupted || !has_told) && self.in_flight() > 0 {
                has_told = true;
                let calls = count(self.in_flight(), "call");
                let keys =
                    if was_interrupted || is_interrupted { "Ctrl-C again" } else { "Ctrl-C twice" };
                let text = format!(
                    "waiting for {calls} in flight, to keep what was paid for; {keys} gives up"
                );
                say(Tone::Plain, &text);
            }
            was_interrupted |= is_interrupted;
        }
    }

    /// Gives the processes that the command left a moment to end, or to show that they are still calling.
    fn watch_leftovers(&mut self, child: &ChildProcess) {
        let began = Instant::now();
        while child.has_leftovers() {
            if began.elapsed() > LEFTOVER_GRACE {
                let message =
                    "the command has ended, and a process that it started is still running";
                return self.calls.desk.warnings.push(codes::PROCESSES_LEFT.says(message));
            }
            self.take_round();
        }
    }

    fn show_warnings(&mut self) {
        for finding in std::mem::take(&mut self.calls.desk.warnings) {
            if self.shown.len() < WARNINGS_MAX && !self.shown.contains(&finding) {
                let Finding { code, message, hint, .. } = &finding;
                say(Tone::Caution, &format!("warning [{code}] {message}; {hint}"));
                self.shown.push(finding);
            }
        }
    }
}
