//! One process of the worker, for one slot.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Sender;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::NamedTempFile;

use super::attempt::WorkerExit;
use super::identity::Watched;
use crate::format::{FILE_BYTES_MAX, SlotId, SlotKey};
use crate::gateway::GatewayMessage;

/// Reads the worker's process group, and kills it when its own standard input closes. That happens
/// however the collector ends, SIGKILL included. `$0` is the worker's input file.
const WATCHDOG: [&str; 3] =
    ["/bin/sh", "-c", r#"read group && { read _; kill -s KILL -- "-$group"; }; rm -f -- "$0""#];

/// What the scheduler hears from other threads.
pub enum Notice {
    Gateway(GatewayMessage),
    Exited(SlotId, WorkerExit),
}

pub struct Launcher<'a> {
    pub command: &'a [String],
    pub watched: Vec<Watched>,
    pub gateway: SocketAddr,
    pub scheduler: Sender<Notice>,
}

/// Dropping it kills the worker.
pub struct WorkerProcess {
    watchdog: Child,
    /// Until it has been killed.
    group: Option<Pid>,
    stdout: File,
    _input: NamedTempFile,
}

impl Launcher<'_> {
    /// The scheduler gets `Notice::Exited` when the worker ends.
    pub fn launch(
        &self,
        slot: SlotId,
        key: SlotKey,
        token: &str,
        line: &str,
    ) -> Result<WorkerProcess> {
        let mut input =
            tempfile::Builder::new().prefix("attestor-input-").suffix(".json").tempfile()?;
        writeln!(input, "{line}")?;
        let (stdout, input_path) = (tempfile::tempfile()?, input.path().to_owned());
        let mut watchdog = Command::new(WATCHDOG[0]);
        watchdog
            .args(&WATCHDOG[1..])
            .arg(&input_path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        let mut process =
            WorkerProcess { watchdog: watchdog.spawn()?, group: None, stdout, _input: input };

        let url = format!("http://{}/{token}", self.gateway);
        let mut worker = Command::new(&self.command[0]);
        worker.args(&self.command[1..]).stdin(Stdio::null()).stdout(process.stdout.try_clone()?);
        // Both providers' variables are always set, so that neither SDK goes round the gateway.
        worker
            .process_group(0)
            .env("ATTESTOR_SLOT", key.json())
            .env("ATTESTOR_INPUT", input_path)
            .env("ATTESTOR_FORMATION_URL", format!("{url}/formation"))
            .env("OPENAI_BASE_URL", format!("{url}/answer/v1"))
            .env("ANTHROPIC_BASE_URL", format!("{url}/answer"))
            .envs(["NO_PROXY", "no_proxy"].map(|name| (name, without_proxy())));
        let (mut child, scheduler) = (worker.spawn()?, self.scheduler.clone());
        process.group = Some(Pid::from_child(&child));
        let told = process
            .watchdog
            .stdin
            .as_ref()
            .map(|mut stdin| stdin.write_all(format!("{}\n", child.id()).as_bytes()));
        told.transpose()?;
        std::thread::Builder::new().spawn(move || {
            let exit = child.wait().map_err(|error| error.to_string());
            scheduler.send(Notice::Exited(slot, exit)).is_ok()
        })?;
        Ok(process)
    }
}

fn without_proxy() -> OsString {
    match ["no_proxy", "NO_PROXY"]
        .iter()
        .filter_map(std::env::var_os)
        .find(|hosts| !hosts.is_empty())
    {
        Some(hosts) if hosts == "*" => hosts,
        Some(hosts) => [hosts, "127.0.0.1".into()].join(",".as_ref()),
        None => "127.0.0.1".into(),
    }
}

impl WorkerProcess {
    pub fn kill(&mut self) {
        // Only once: later the number may name another group.
        let _ = self.group.take().map(|group| kill_process_group(group, Signal::KILL));
    }

    /// One byte more than a row may hold, at most.
    pub fn stdout(mut self) -> std::io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stdout.rewind()?;
        Read::take(&self.stdout, FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        self.kill();
        let _ = self.watchdog.kill().and_then(|()| self.watchdog.wait());
    }
}
