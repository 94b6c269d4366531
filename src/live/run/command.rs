//! Runs the command, from its start to its last call in flight.
//!
//! It stays in attestor's process group, as under `time` or `env`, so it keeps the terminal, and Ctrl-C
//! and Ctrl-Z reach it directly. A small shell, the *witness*, does nothing in the same group. If a
//! signal ends the witness too, the whole group got that signal. If not, only attestor did, and passes
//! it on. So the command gets each signal once.

use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::doubts::ReplayDoubts;
use super::request::RunRequest;
use crate::audit::Audit;
use crate::base::{Digest, Finding, count};
use crate::gateway::Caller;
use crate::live::child::{ChildProcess, Placement, shell};
use crate::live::config::CallSettings;
use crate::live::desk::DeskUser;
use crate::live::session::{Happening, Session, descriptor_limit};
use crate::live::shelf::{Lookup, ReplyClaim, Shelf, ShelfRule};
use crate::record::LiveSegment;
use crate::render::{Tone, say};
use crate::store::Folder;
use crate::wire::OrRefusal;

/// The command's calls belong to no slot.
const COMMAND: Caller = None;
const WITNESS: &str = "read _; exit 0";
/// How long the witness is given to die.
const WITNESS_DELAY: Duration = Duration::from_millis(50);
/// A signal this soon after the command's end is the one that ended it.
const SIGNAL_GRACE: Duration = Duration::from_secs(1);
const WARNINGS_MAX: usize = 20;

#[derive(Default)]
pub struct CommandCalls {
    /// `None` for an offline run.
    pub segment: Option<LiveSegment>,
    pub doubts: ReplayDoubts,
}

impl DeskUser for CommandCalls {
    fn segment(&mut self) -> Option<&mut LiveSegment> {
        self.segment.as_mut()
    }

    fn looked_up(&mut self, _: Caller, key: Digest, lookup: &Lookup) -> OrRefusal<Option<Finding>> {
        Ok(self.doubts.note(key, lookup))
    }
}

pub struct CommandSession {
    pub session: Session<CommandCalls>,
    /// The warnings that were shown while the command ran.
    pub shown: Vec<Finding>,
    /// attestor got a signal while it ran.
    pub was_interrupted: bool,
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
    // An offline run starts afresh, and buys nothing.
    let own = if rule.retraced.is_some() { 0 } else { shelf.unused(ReplyClaim::Own) };
    let doubts = ReplayDoubts::new(&request.command, own);
    let calls = || Ok(CommandCalls { segment: segment()?, doubts });
    let session = Session::start(settings, audit, shelf, descriptor_limit(), calls)?;
    Ok(CommandSession { session, shown: Vec::new(), was_interrupted: false })
}

impl CommandSession {
    /// `Err` if the command could not be started.
    pub fn run(&mut self, request: &RunRequest, settings: &CallSettings) -> Result<ExitStatus> {
        let desk = &mut self.session.desk;
        desk.warnings.extend(desk.user.doubts.at_start());
        self.show_warnings();
        let (program, arguments) = request.command.split_first().context("no command was given")?;
        let mut command = Command::new(program);
        command.args(arguments).envs(self.session.welcome(COMMAND, settings)?);
        let (mut witness, report) = (shell(WITNESS).spawn()?, self.session.exit_reporter(COMMAND));
        let mut child = ChildProcess::start(command, Placement::Terminal, |exit| {
            report(exit.map_err(|error| error.to_string()), Vec::new())
        })?;
        let (mut ending, mut was_signalled_alone) = (None, false);
        let ending = loop {
            for happening in self.turn() {
                match happening {
                    Happening::Exited(_, exit, _) => ending = Some(exit),
                    Happening::Signal(signal) => {
                        self.was_interrupted = true;
                        std::thread::sleep(WITNESS_DELAY);
                        if let Ok(Some(_)) = witness.try_wait() {
                            let _ = shell(WITNESS).spawn().map(|next| witness = next);
                        } else {
                            was_signalled_alone = true;
                            child.signal(signal);
                        }
                    }
                }
            }
            if let Some(ending) = ending {
                break ending;
            }
        };
        // The command may have ended on a signal before attestor heard of it. Waiting ends the witness.
        self.was_interrupted |= witness.wait().is_ok_and(|status| !status.success());
        self.drain(settings.upstreams.drain);
        // What the command has left running is its own business, unless attestor itself was told to end.
        child.ends_leftovers = was_signalled_alone;

        ending.map_err(|cause| anyhow!(cause))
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
