//! Runs the command, from its start to its last call in flight.
//!
//! It stays in attestor's process group, as under `time` or `env`, so it keeps the terminal, and Ctrl-C
//! and Ctrl-Z reach it directly. A small shell, the *witness*, does nothing in the same group. If a
//! signal ends the witness too, the whole group got that signal. If not, only attestor did, and passes
//! it on. So the command gets each signal once.

use std::collections::BTreeSet;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Signal, getpid, kill_process};

use super::drift::PromptDrift;
use super::request::RunRequest;
use super::{codes, harness};
use crate::audit::Audit;
use crate::base::{Finding, Label, count};
use crate::format::ReplayChoice;
use crate::gateway::{ArrivedCall, Caller};
use crate::live::child::{ChildProcess, Placement, shell};
use crate::live::config::CallSettings;
use crate::live::desk::DeskUser;
use crate::live::session::{Happening, Session, descriptor_limit};
use crate::live::shelf::{Lookup, Shelf, ShelfRule};
use crate::record::LiveSegment;
use crate::render::{Tone, say};
use crate::store::Folder;
use crate::wire::OrRefusal;

/// The command's calls belong to no slot.
const COMMAND: Caller = None;
const WITNESS: &str = "trap 'exit 1' QUIT; read _; exit 0";
/// How long the witness is given to die.
const WITNESS_DELAY: Duration = Duration::from_millis(50);
/// A signal this soon after the command's end is the one that ended it.
const SIGNAL_GRACE: Duration = Duration::from_secs(1);
const LEFTOVER_GRACE: Duration = Duration::from_millis(300);
const WARNINGS_MAX: usize = 20;

/// After Ctrl-Z, attestor stops only once the calls in flight have ended. Their replies then wait in the
/// command's sockets, as they would have without it.
#[derive(Clone, Copy, PartialEq)]
enum Pause {
    None,
    Soon,
    Now,
}

#[derive(Default)]
pub struct CommandCalls {
    /// `None` for an offline run.
    pub segment: Option<LiveSegment>,
    pub drift: PromptDrift,
    /// Those that it has asked for.
    pub models: BTreeSet<Label>,
}

impl DeskUser for CommandCalls {
    fn segment(&mut self) -> Option<&mut LiveSegment> {
        self.segment.as_mut()
    }

    fn looked_up(
        &mut self,
        _: Caller,
        call: &ArrivedCall,
        lookup: &Lookup,
    ) -> OrRefusal<Option<Finding>> {
        let reservation = call.request.as_ref().ok().map(|request| &request.reservation);
        self.models.extend(reservation.map(|it| it.model));
        Ok(self.drift.note(lookup, reservation.and_then(|it| it.outline.as_ref())))
    }
}

pub struct CommandSession {
    pub session: Session<CommandCalls>,
    /// The warnings that were shown while the command ran.
    pub shown: Vec<Finding>,
    /// attestor got a signal while it ran.
    pub was_interrupted: bool,
    pub choice: ReplayChoice,
}

pub fn session(
    request: &RunRequest,
    settings: &CallSettings,
    audit: &Audit,
    rule: &ShelfRule,
    segment: impl FnOnce() -> Result<Option<LiveSegment>>,
) -> Result<CommandSession> {
    let terms = settings.replay.clone().unwrap_or_default();
    let shelf = Shelf::stock(audit, Folder::root(&request.store)?, rule, &terms);
    // An offline run buys nothing.
    let drift = PromptDrift::new(audit, if rule.is_offline { 0 } else { shelf.delivered() });
    let calls = || Ok(CommandCalls { segment: segment()?, drift, models: BTreeSet::new() });
    let further = [Signal::TSTP, Signal::USR1, Signal::USR2];
    let session = Session::start(settings, audit, shelf, descriptor_limit(), &further, calls)?;
    Ok(CommandSession { session, shown: Vec::new(), was_interrupted: false, choice: rule.choice })
}

impl CommandSession {
    /// `Err` if the command could not be started.
    pub fn run(&mut self, request: &RunRequest, settings: &CallSettings) -> Result<ExitStatus> {
        let (program, arguments) = request.command.split_first().context("no command was given")?;
        let mut command = Command::new(program);
        self.session.welcome(COMMAND, settings, command.args(arguments))?;
        self.show_warnings();
        // A harness that answers some requests from its own cache would be given their replies for others.
        let empty =
            (self.session.desk.shelf.delivered() > 0).then(tempfile::tempdir).transpose()?;
        for folder in empty.iter().map(|folder| folder.path().as_os_str()) {
            command.envs(
                harness::empty_caches()
                    .map(|(name, value)| (name, value.map_or(folder, AsRef::as_ref))),
            );
        }
        let (mut witness, report) = (shell(WITNESS).spawn()?, self.session.exit_reporter(COMMAND));
        let mut child =
            ChildProcess::start(command, &settings.fence.spawner, Placement::Terminal, |exit| {
                report(exit.map_err(|error| error.to_string()), Vec::new())
            })?;
        let (mut ending, mut was_signalled_alone, mut pause) = (None, false, Pause::None);
        let ending = loop {
            for happening in self.turn() {
                match happening {
                    Happening::Exited(_, exit, _) => ending = Some(exit),
                    Happening::Signal(Signal::TSTP) => pause = self.begin_pause(pause, &child),
                    Happening::Signal(signal) => {
                        let ends_it = !matches!(signal, Signal::USR1 | Signal::USR2);
                        self.was_interrupted |= ends_it;
                        std::thread::sleep(WITNESS_DELAY);
                        if let Ok(Some(_)) = witness.try_wait() {
                            let _ = shell(WITNESS).spawn().map(|next| witness = next);
                        } else {
                            was_signalled_alone |= ends_it;
                            child.signal(signal);
                        }
                    }
                }
            }
            if let Some(ending) = ending {
                break ending;
            }
            if pause == Pause::Now
                || (pause == Pause::Soon && self.session.desk.meter.in_flight(COMMAND) == 0)
            {
                pause = Pause::None;
                // The end of the last reply is still on its way to the command's socket.
                std::thread::sleep(WITNESS_DELAY);
                let _ = kill_process(getpid(), Signal::STOP);
                child.signal(Signal::CONT);
            }
        };
        // The command may have ended on a signal before attestor heard of it. Waiting ends the witness,
        // which Ctrl-Z may have stopped.

        let _ = kill_process(rustix::process::Pid::from_child(&witness), Signal::CONT);
        self.was_interrupted |= witness.wait().is_ok_and(|status| !status.success());
        self.drain(settings.upstreams.drain);
        // What the command has left running is its own business, unless attestor itself was told to end.
        child.ends_leftovers = was_signalled_alone;
        let is_orderly = !self.was_interrupted && ending.as_ref().is_ok_and(ExitStatus::success);
        // A helper that ends with its parent needs a moment to notice.
        let are_left = |wait| {
            std::thread::sleep(wait);
            child.leftovers() > 0
        };
        if is_orderly && are_left(Duration::ZERO) && are_left(LEFTOVER_GRACE) {
            let message = "the command has ended, and a process that it started is still running";
            self.session.desk.warnings.push(codes::PROCESSES_LEFT.says(message));
            self.show_warnings();
        }

        ending.map_err(|cause| anyhow!(cause))
    }

    fn begin_pause(&self, pause: Pause, child: &ChildProcess) -> Pause {
        child.signal(Signal::TSTP);
        let in_flight = self.session.desk.meter.in_flight(COMMAND);
        if pause != Pause::None || in_flight == 0 {
            return Pause::Now;
        }
        let calls = count(in_flight, "call");
        say(
            Tone::Plain,
            &format!(
                "waiting for {calls} in flight; Ctrl-Z again pauses at once, and may lose them"
            ),
        );
        Pause::Soon
    }

    fn turn(&mut self) -> Vec<Happening> {
        let happenings = self.session.turn();
        self.show_warnings();
        happenings
    }

    fn drain(&mut self, patience: Duration) {
        let (began, mut has_told) = (Instant::now(), false);
        while self.session.desk.meter.in_flight(COMMAND) > 0 {
            let is_signalled = !self.turn().is_empty();
            let (is_slow, in_flight) =
                (began.elapsed() > SIGNAL_GRACE, self.session.desk.meter.in_flight(COMMAND));
            if (is_slow && is_signalled) || began.elapsed() > patience {
                self.session.desk.abandon(COMMAND);
            } else if is_slow && !has_told && in_flight > 0 {
                has_told = true;
                let calls = count(in_flight, "call");
                let text = format!(
                    "waiting for {calls} in flight, to keep what was paid for; Ctrl-C gives up"
                );
                say(Tone::Plain, &text);
            }
        }
    }

    fn show_warnings(&mut self) {
        for finding in std::mem::take(&mut self.session.desk.warnings) {
            if self.shown.len() < WARNINGS_MAX && !self.shown.contains(&finding) {
                let Finding { code, message, hint, .. } = &finding;
                say(Tone::Caution, &format!("warning [{code}] {message}; {hint}"));
                self.shown.push(finding);
            }
        }
    }
}
