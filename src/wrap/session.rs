//! The loop of the one thread that writes, from the command's start to the last call in flight.

use super::codes;
use crate::format::ReplayChoice;
use crate::gateway::ShelfRule;
use std::io::IsTerminal;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::dispatcher::CommandDispatcher;
use super::doubts::ReplayDoubts;
use super::process::CommandProcess;
use super::request::WrapRequest;
use crate::audit::Audit;
use crate::base::{Finding, count};
use crate::gateway::{
    Gateway, GatewayMessage, GatewaySettings, Mailbox, ReplyClaim, Shelf, descriptor_limit,
    new_token,
};
use crate::render::{Page, Tone};
use crate::store::Folder;

/// How often the command is checked for having ended.
const TICK: Duration = Duration::from_millis(10);
const BATCH_MAX: usize = 4096;
/// A signal this soon after the command's end is the one that ended it.
const SIGNAL_GRACE: Duration = Duration::from_secs(1);
const WARNINGS_MAX: usize = 20;

pub struct Session {
    pub dispatcher: CommandDispatcher,
    gateway: Gateway,
    inbox: Receiver<GatewayMessage>,
    /// The warnings that were shown while the command ran.
    shown: Vec<Finding>,
}

impl Session {
    /// Starts the gateway. The dispatcher has no segment yet, and so can only serve kept replies.
    pub fn open(
        request: &WrapRequest,
        settings: &GatewaySettings,
        audit: &Audit,
        rule: &ShelfRule,
    ) -> Result<Self> {
        let (sender, inbox) = mpsc::channel();
        let mailbox: Mailbox = Arc::new(move |message| sender.send(message).is_ok());
        let gateway = Gateway::start(settings, audit, descriptor_limit(), &mailbox)?;
        let (root, terms) =
            (Folder::root(&request.store)?, settings.replay.clone().unwrap_or_default());
        let shelf = Shelf::stock(audit, root, rule, &terms);
        // An offline run starts afresh, and buys nothing.
        let own = if rule.retraced.is_some() { 0 } else { shelf.unused(ReplyClaim::Own) };
        let doubts = ReplayDoubts::new(&request.command, own);
        let mut dispatcher = CommandDispatcher::new(new_token()?, None, shelf, doubts, mailbox);
        dispatcher.offers_undelivered = rule.choice != ReplayChoice::None;
        Ok(Self { dispatcher, gateway, inbox, shown: Vec::new() })
    }

    /// Runs the command, and then waits for its calls in flight.
    pub fn run(&mut self, request: &WrapRequest, settings: &GatewaySettings) -> Result<ExitStatus> {
        self.show_warnings();
        let token = self.dispatcher.token.clone().unwrap_or_default();
        let url = format!("http://{}/{token}/answer", self.gateway.address);
        let mut process =
            CommandProcess::start(&request.command, settings.upstreams.client_variables(&url))?;
        let status = loop {
            for signal in self.take_batch() {
                self.dispatcher.tally.was_interrupted = true;
                process.pass_on(signal);
            }
            if let Some(status) = process.status()? {
                break status;
            }
        };
        self.drain(settings.upstreams.drain);
        process.finish();
        Ok(status)
    }

    /// Deals with the messages that have come, and returns the signals among them.
    fn take_batch(&mut self) -> Vec<rustix::process::Signal> {
        let (first, mut signals) = (self.inbox.recv_timeout(TICK).ok(), Vec::new());
        for message in first.into_iter().chain(self.inbox.try_iter().take(BATCH_MAX)) {
            match message {
                GatewayMessage::Interrupt(signal) => signals.push(signal),
                message => self.dispatcher.handle(message),
            }
        }
        self.dispatcher.commit();
        self.show_warnings();
        signals
    }

    fn drain(&mut self, patience: Duration) {
        self.dispatcher.token = None;
        let (began, mut has_told) = (Instant::now(), false);
        while self.dispatcher.in_flight > 0 {
            let is_signalled = !self.take_batch().is_empty();
            let is_slow = began.elapsed() > SIGNAL_GRACE;
            if (is_slow && is_signalled) || began.elapsed() > patience {
                self.dispatcher.abandon.send_replace(true);
            } else if is_slow && !has_told && self.dispatcher.in_flight > 0 {
                has_told = true;
                let calls = count(self.dispatcher.in_flight, "call");
                say(
                    Tone::Plain,
                    &format!(
                        "waiting for {calls} in flight, to keep what was paid for; Ctrl-C gives up"
                    ),
                );
            }
        }
    }

    fn show_warnings(&mut self) {
        for finding in std::mem::take(&mut self.dispatcher.warnings) {
            if self.shown.len() < WARNINGS_MAX && !self.shown.contains(&finding) {
                say(
                    Tone::Caution,
                    &format!("warning [{}] {}; {}", finding.code, finding.message, finding.hint),
                );
                self.shown.push(finding);
            }
        }
    }

    /// The warnings to show again at the end. A log still has them, but on a terminal the command
    /// may have drawn over them. Whether it resumed is judged afresh at the end.
    pub fn warnings_to_repeat(&self) -> Vec<Finding> {
        let is_repeated = |finding: &&Finding| {
            std::io::stderr().is_terminal() && finding.code != codes::MAY_HAVE_RESUMED.name
        };
        self.shown.iter().filter(is_repeated).cloned().collect()
    }
}

pub fn say(tone: Tone, text: &str) {
    let mut page = Page::default();
    page.labelled(tone, "attestor", text);
    page.eprint();
}
