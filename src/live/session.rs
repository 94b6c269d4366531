//! What the one writing thread listens to: a gateway, its children's ends, and signals.

use std::ffi::OsString;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use super::config::CallSettings;
use super::fence::{Carrier, proxy_variables, write_trust_files};
use super::processes::Reaper;
use super::scratch::Scratch;
use super::syscalls;
use crate::audit::Audit;
use crate::format::DirectAccess;
use crate::gateway::{Caller, Gateway, GatewayMessage, Mailbox, Secrets};

/// How long the thread sleeps when nothing happens.
const TICK: Duration = Duration::from_millis(100);
const ROUND_MAX: usize = 4096;
/// As many as a raised limit is worth. Some systems allow a billion, and programs loop over them all.
const DESCRIPTORS_WANTED: u64 = 65_536;

/// The limit on open files before attestor raised it for itself.
static INHERITED_FILE_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

/// How a child ended, or else why that is not known.
pub type ChildExit = Result<ExitStatus, String>;

pub enum SessionEvent {
    Gateway(GatewayMessage),
    /// attestor was sent this signal.
    Signal(Signal),
    /// With what the child printed, if that was kept.
    Exited(Caller, ChildExit, Vec<u8>),
}

pub struct Session {
    gateway: Gateway,
    secrets: Secrets,
    pub scratch: Scratch,
    trust_variables: Vec<(&'static str, OsString)>,
    pub reaper: Reaper,
    sender: Sender<SessionEvent>,
    inbox: Receiver<SessionEvent>,
}

fn mailbox(sender: Sender<SessionEvent>) -> Mailbox {
    Arc::new(move |message| drop(sender.send(SessionEvent::Gateway(message))))
}

impl Session {
    /// Starts the gateway, which may use this many `descriptors`. Open the segment only afterwards, so that a
    /// gateway which cannot start leaves none behind. From now on, the `signals` are events.
    pub fn start(
        settings: &CallSettings,
        audit: &Audit,
        descriptors: usize,
        signals: Vec<Signal>,
    ) -> Result<Self> {
        let (sender, inbox) = mpsc::channel();
        let secrets = Secrets::default();
        let gateway = Gateway::start(
            settings.for_gateway(audit)?,
            descriptors,
            secrets.clone(),
            mailbox(sender.clone()),
        )?;
        let fence = &settings.fence;
        let scratch = Scratch::create()
            .context("cannot make a temporary folder; check that TMPDIR names a folder")?;
        let trust_variables = write_trust_files(
            scratch.path(),
            &fence.surroundings,
            &fence.network,
            gateway.certificate(),
        )?;
        catch_signals(sender.clone(), signals).context("cannot catch Ctrl-C")?;
        Ok(Self {
            gateway,
            secrets,
            scratch,
            trust_variables,
            reaper: Reaper::adopt_orphans(),
            sender,
            inbox,
        })
    }

    pub fn mailbox(&self) -> Mailbox {
        mailbox(self.sender.clone())
    }

    /// Whether some request cannot reach the desk until others have been sent.
    pub fn is_crowded(&self) -> bool {
        self.gateway.is_crowded()
    }

    /// Gives a child that is about to start a secret, and the variables that lead it to the gateway. Returns what
    /// brings its other connections there, if anything does.
    pub fn lead_to_gateway(
        &self,
        caller: Caller,
        settings: &CallSettings,
        child: &mut Command,
    ) -> Result<Option<Carrier>> {
        let address = self.gateway.address;
        let secret = self.secrets.issue(caller)?;
        let url = format!("http://{address}/{secret}");
        child.envs(settings.upstreams.client_variables(&format!("{url}/answer")));
        if let Caller::Slot(_) = caller {
            child.env("ATTESTOR_FORMATION_URL", format!("{url}/formation"));
        }
        for (name, value) in proxy_variables(&format!("http://attestor:{secret}@{address}")) {
            match value {
                Some(value) => child.env(name, value),
                None => child.env_remove(name),
            };
        }
        child.envs(self.trust_variables.clone());
        syscalls::hand_down(child, *INHERITED_FILE_LIMIT);
        let is_carried = settings.fence.terms.direct == DirectAccess::Carried;
        Ok(is_carried.then(|| Carrier::start(self.gateway.direct_entrance(caller))).transpose()?)
    }

    /// What to call, from any thread, when the caller's process has ended.
    pub fn exit_reporter(&self, caller: Caller) -> impl FnOnce(ChildExit, Vec<u8>) + use<> {
        let sender = self.sender.clone();
        move |exit, printed| drop(sender.send(SessionEvent::Exited(caller, exit, printed)))
    }

    /// The events that have come, in order. With none, it waits for a moment.
    pub fn next_round(&self) -> Vec<SessionEvent> {
        self.round_from(self.inbox.recv_timeout(TICK).ok())
    }

    pub fn waiting_events(&self) -> Vec<SessionEvent> {
        self.round_from(None)
    }

    fn round_from(&self, first: Option<SessionEvent>) -> Vec<SessionEvent> {
        let mut round = Vec::new();
        for event in first.into_iter().chain(self.inbox.try_iter().take(ROUND_MAX)) {
            // A wrapped command's secret stays known, so that the desk learns of a process that it left calling.
            if let SessionEvent::Exited(caller @ Caller::Slot(_), ..) = event {
                self.secrets.revoke(caller);
            }
            // The calls behind a signal wait for the next round, so that none is sent before it is acted on.
            let ends_round = matches!(event, SessionEvent::Signal(_));
            round.push(event);
            if ends_round {
                break;
            }
        }
        round
    }
}

/// Those that end a program. A closed terminal stops a run in order too, but under `nohup` that stays ignored.
pub fn ending_signals() -> Vec<Signal> {
    let hangup = Some(Signal::HUP).filter(|signal| !syscalls::is_ignored(*signal));
    [Signal::INT, Signal::QUIT, Signal::TERM].into_iter().chain(hangup).collect()
}

fn catch_signals(sender: Sender<SessionEvent>, caught: Vec<Signal>) -> std::io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new(caught.into_iter().map(Signal::as_raw))?;
    std::thread::Builder::new().spawn(move || {
        let mut has_hung_up = false;
        for signal in signals.forever().filter_map(Signal::from_named_raw) {
            // A closed terminal sends its signal more than once, which is not a second Ctrl-C.
            if signal != Signal::HUP || !std::mem::replace(&mut has_hung_up, true) {
                let _ = sender.send(SessionEvent::Signal(signal));
            }
        }
    })?;
    Ok(())
}

/// Raises the limit on open files as far as is allowed, and returns it.
pub fn descriptor_limit() -> usize {
    let limit = *INHERITED_FILE_LIMIT;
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
