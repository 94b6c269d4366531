//! The loop of the one thread that writes: a gateway, its desk, and what else the thread hears of.

use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use super::config::CallSettings;
use super::desk::{Desk, DeskUser};
use super::fence::{TrustFiles, proxy_variables};
use super::shelf::Shelf;
use crate::audit::Audit;
use crate::gateway::{Caller, Gateway, GatewayMessage, Mailbox, Secrets};

/// How long the thread sleeps when nothing happens.
const TICK: Duration = Duration::from_millis(100);
const BATCH_MAX: usize = 4096;
/// As many as a raised limit is worth. Some systems allow a billion, and programs loop over them all.
const DESCRIPTORS_WANTED: u64 = 65_536;

/// How a child ended, or else why that is not known.
pub type ChildExit = Result<ExitStatus, String>;

/// What the desk leaves to its user.
pub enum Happening {
    /// attestor was sent this signal.
    Signal(Signal),
    /// With what the child printed, if that was kept.
    Exited(Caller, ChildExit, Vec<u8>),
}

#[expect(clippy::large_enum_variant, reason = "half of all messages are the large one")]
enum Notice {
    Gateway(GatewayMessage),
    Other(Happening),
}

pub struct Session<U> {
    pub desk: Desk<U>,
    gateway: Gateway,
    secrets: Secrets,
    trust: TrustFiles,
    sender: Sender<Notice>,
    inbox: Receiver<Notice>,
}

impl<U: DeskUser> Session<U> {
    /// Starts the gateway, which may use this many `descriptors`. Only then is the `user` made, so
    /// that a gateway which cannot start leaves no segment behind. From now on, the signals that
    /// end a program are messages, and so are the `further_signals`.
    pub fn start(
        settings: &CallSettings,
        audit: &Audit,
        shelf: Shelf,
        descriptors: usize,
        further_signals: &[Signal],
        user: impl FnOnce() -> Result<U>,
    ) -> Result<Self> {
        let ((sender, inbox), secrets) = (mpsc::channel(), Secrets::default());
        let to_desk = sender.clone();
        let mailbox: Mailbox =
            Arc::new(move |message| drop(to_desk.send(Notice::Gateway(message))));
        let gateway = Gateway::start(
            settings.for_gateway(audit)?,
            descriptors,
            secrets.clone(),
            mailbox.clone(),
        )?;
        let fence = &settings.fence;
        let trust = TrustFiles::write(&fence.surroundings, &fence.network, gateway.certificate())?;
        catch_signals(sender.clone(), further_signals).context("cannot catch Ctrl-C")?;
        let mut desk = Desk::new(user()?, shelf, mailbox);
        desk.warnings.extend(fence.warning());
        Ok(Self { desk, gateway, secrets, trust, sender, inbox })
    }

    /// Lets a child call, and leads it to the gateway.
    pub fn welcome(
        &mut self,
        caller: Caller,
        settings: &CallSettings,
        child: &mut Command,
    ) -> Result<()> {
        self.desk.welcome(caller);
        let (address, secret) = (self.gateway.address, self.secrets.issue(caller)?);
        let url = format!("http://{address}/{secret}");
        child.envs(
            settings
                .upstreams
                .client_variables(&format!("{url}/answer"), &settings.fence.surroundings),
        );
        child.envs(caller.map(|_| ("ATTESTOR_FORMATION_URL", format!("{url}/formation"))));
        for (name, value) in proxy_variables(&format!("http://attestor:{secret}@{address}")) {
            match value {
                Some(value) => child.env(name, value),
                None => child.env_remove(name),
            };
        }
        child.envs(self.trust.variables.clone());
        Ok(())
    }

    /// What to call, from any thread, when the caller's process has ended.
    pub fn exit_reporter(&self, caller: Caller) -> impl FnOnce(ChildExit, Vec<u8>) + use<U> {
        let sender = self.sender.clone();
        move |exit, printed| {
            drop(sender.send(Notice::Other(Happening::Exited(caller, exit, printed))))
        }
    }

    /// Has the desk deal with the messages that have come, and returns the others.
    pub fn turn(&mut self) -> Vec<Happening> {
        let (first, mut others) = (self.inbox.recv_timeout(TICK).ok(), Vec::new());
        for notice in first.into_iter().chain(self.inbox.try_iter().take(BATCH_MAX)) {
            match notice {
                Notice::Gateway(message) => self.desk.handle(message),
                Notice::Other(happening @ Happening::Exited(caller, ..)) => {
                    self.secrets.revoke(caller);
                    self.desk.dismiss(caller);
                    others.push(happening);
                }
                // The calls behind a signal are not admitted until the desk's user has seen it.
                Notice::Other(signal) => {
                    others.push(signal);
                    break;
                }
            }
        }
        self.desk.commit(self.gateway.is_crowded());
        others
    }
}

fn catch_signals(sender: Sender<Notice>, further: &[Signal]) -> std::io::Result<()> {
    // A closed terminal stops the run in order too. Under `nohup` its signal must stay ignored.
    let hangup = (!is_hangup_ignored()).then_some(Signal::HUP);
    let caught = [Signal::INT, Signal::QUIT, Signal::TERM]
        .into_iter()
        .chain(hangup)
        .chain(further.iter().copied());
    let mut signals = signal_hook::iterator::Signals::new(caught.map(Signal::as_raw))?;
    std::thread::Builder::new().spawn(move || {
        let mut has_hung_up = false;
        for signal in signals.forever().filter_map(Signal::from_named_raw) {
            // A closed terminal sends its signal more than once, which is not a second Ctrl-C.
            if signal != Signal::HUP || !std::mem::replace(&mut has_hung_up, true) {
                let _ = sender.send(Notice::Other(Happening::Signal(signal)));
            }
        }
    })?;
    Ok(())
}

/// A child inherits that, so a shell that survives its own hangup shows it.
fn is_hangup_ignored() -> bool {
    let probe = Command::new("/bin/sh").args(["-c", "kill -s HUP $$"]).status();
    probe.is_ok_and(|status| status.success())
}

/// Raises the limit on open files as far as is allowed, and returns it.
pub fn descriptor_limit() -> usize {
    let limit = getrlimit(Resource::Nofile);
    // macOS refuses more than 10,240, whatever its hard limit says.
    for wanted in [DESCRIPTORS_WANTED, 10_240] {
        let wanted = limit.maximum.map_or(wanted, |maximum| maximum.min(wanted));
        let is_enough = limit.current.is_none_or(|current| current >= wanted);
        if is_enough
            || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).is_ok()
        {
            break;
        }
    }
    getrlimit(Resource::Nofile).current.unwrap_or(DESCRIPTORS_WANTED).min(DESCRIPTORS_WANTED)
        as usize
}
