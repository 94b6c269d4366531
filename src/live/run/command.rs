//! Runs the command, from its start to its last call in flight.

use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::process::Signal;
use tempfile::TempDir;

use super::calls::CommandCalls;
use super::drift::PromptDrift;
use super::request::RunRequest;
use super::signals::{SignalPasser, signals_to_catch};
use super::{codes, harness};
use crate::audit::Audit;
use crate::base::{Finding, count};
use crate::format::ReplayChoice;
use crate::gateway::Caller;
use crate::live::child::{ChildProcess, Placement};
use crate::live::config::CallSettings;
use crate::live::desk::Desk;
use crate::live::meter::Meter;
use crate::live::session::{ChildExit, Session, SessionEvent, descriptor_limit};
use crate::live::shelf::{Shelf, ShelfRule};
use crate::record::LiveSegment;
use crate::render::{Tone, say};
use crate::store::Folder;

/// A signal this soon after the command's end is the one that ended it.
const SIGNAL_GRACE: Duration = Duration::from_secs(1);
/// A helper that ends with its parent needs a moment to notice.
const LEFTOVER_GRACE: Duration = Duration::from_millis(300);
const WARNINGS_MAX: usize = 20;

pub struct CommandSession {
    session: Session,
    pub calls: CommandCalls,
    /// The warnings that were shown while the command ran.
    pub shown: Vec<Finding>,
    /// attestor got a signal while it ran.
    pub was_interrupted: bool,
    pub choice: ReplayChoice,
}

/// What one batch of events held beside calls.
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
        // An offline run buys nothing, so nothing can be bought in place of a kept reply.
        let drift = PromptDrift::new(audit, if rule.is_offline { 0 } else { shelf.delivered() });
        let session = Session::start(settings, audit, descriptor_limit(), signals_to_catch())?;
        let mut desk = Desk::new(shelf, Meter::new(None), session.mailbox());
        desk.warnings.extend(settings.fence.warning());
        Ok(Self {
            session,
            calls: CommandCalls::new(desk, open_segment()?, drift),
            shown: Vec::new(),
            was_interrupted: false,
            choice: rule.choice,
        })
    }

    /// `Err` if the command could not be started.
    pub fn run(&mut self, request: &RunRequest, settings: &CallSettings) -> Result<ExitStatus> {
        let (program, arguments) = request.command.split_first().context("no command was given")?;
        let mut command = Command::new(program);
        command.args(arguments);
        self.calls.desk.welcome(Caller::Command);
        let carrier = self.session.lead_to_gateway(Caller::Command, settings, &mut command)?;
        self.show_warnings();
        let _empty_cache = self.empty_harness_caches(&mut command)?;

        let mut signals = SignalPasser::start()?;
        let report = self.session.exit_reporter(Caller::Command);
        let mut child = ChildProcess::start(command, carrier, Placement::Terminal, |exit| {
            report(exit.map_err(|error| error.to_string()), Vec::new())
        })?;
        let exit = loop {
            let news = self.take_batch();
            if let Some(signal) = news.signal {
                signals.receive(signal, &child, self.in_flight());
            }
            if let Some(exit) = news.exit {
                break exit;
            }
            self.session.reaper.reap(|| [&child.own_processes()[..], &[signals.canary()]].concat());
            signals.pause_if_due(&child, self.in_flight());
        };
        signals.finish();
        self.was_interrupted = signals.was_interrupted;
        self.drain(settings.upstreams.drain);

        // What the command has left running is its own business, unless attestor itself was told to end.
        child.ends_leftovers = signals.was_interrupted_alone;
        if !self.was_interrupted && exit.as_ref().is_ok_and(ExitStatus::success) {
            self.warn_of_leftovers(&child);
        }
        exit.map_err(|cause| anyhow!(cause))
    }

    /// A harness that answers some requests from its own cache would be given their replies for others. So if
    /// this run may replay, those caches are pointed at an empty folder, which is returned.
    fn empty_harness_caches(&self, command: &mut Command) -> Result<Option<TempDir>> {
        if self.calls.desk.shelf.delivered() == 0 {
            return Ok(None);
        }
        let folder = tempfile::tempdir()?;
        for (name, value) in harness::empty_caches() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env(name, folder.path()),
            };
        }
        Ok(Some(folder))
    }

    fn in_flight(&self) -> usize {
        self.calls.desk.meter.in_flight(Caller::Command)
    }

    /// Deals with the calls that have come, and commits them.
    fn take_batch(&mut self) -> ProcessNews {
        let mut news = ProcessNews::default();
        for event in self.session.next_batch() {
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
        self.show_warnings();
        news
    }

    /// Waits for the calls that were in flight when the command ended, for `limit` at most.
    fn drain(&mut self, limit: Duration) {
        let began = Instant::now();
        let mut has_told = false;
        while self.in_flight() > 0 {
            let is_signalled = self.take_batch().signal.is_some();
            let is_slow = began.elapsed() > SIGNAL_GRACE;
            if (is_slow && is_signalled) || began.elapsed() > limit {
                self.calls.desk.abandon(Caller::Command);
            } else if is_slow && !has_told && self.in_flight() > 0 {
                has_told = true;
                let calls = count(self.in_flight(), "call");
                let text = format!(
                    "waiting for {calls} in flight, to keep what was paid for; Ctrl-C gives up"
                );
                say(Tone::Plain, &text);
            }
        }
    }

    fn warn_of_leftovers(&mut self, child: &ChildProcess) {
        if !child.has_leftovers() {
            return;
        }
        std::thread::sleep(LEFTOVER_GRACE);
        if child.has_leftovers() {
            let message = "the command has ended, and a process that it started is still running";
            self.calls.desk.warnings.push(codes::PROCESSES_LEFT.says(message));
            self.show_warnings();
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
