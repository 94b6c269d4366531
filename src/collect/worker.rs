//! The worker: its identity, and one process of it for one slot.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Sender;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use tempfile::NamedTempFile;

use super::config::Config;
use super::message::Message;
use crate::exit::unable;
use crate::format::digest::{Digest, Digests};
use crate::format::json;
use crate::format::layout::FILE_BYTES_MAX;
use crate::format::operator::{Protocol, WorkerIdentity};
use crate::format::plan::SlotId;
use crate::format::slot::SlotKey;
use crate::store;

/// Leads the worker's process group, and kills it when its standard input closes. That happens
/// however the collector ends, SIGKILL included, and it reaches the worker's children too.
const WATCHDOG: [&str; 3] = ["/bin/sh", "-c", "read _; kill -s KILL 0"];

fn digest(name: &str, path: impl AsRef<std::path::Path>) -> Result<Digest> {
    let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    Ok(store::hash_file(name.to_owned(), file, Digests::Sha256)?.sha256)
}

/// Pins the collector, the prices, and the worker: its command, its program, each argument that
/// is a file, and the config's further files.
pub fn protocol(config: &Config, command: &[String]) -> Result<Protocol> {
    let name = command.first().context("no worker was given")?;
    let program = which::which(name)
        .ok()
        .and_then(|path| Utf8PathBuf::try_from(path).ok())
        .ok_or_else(|| {
            unable(
                format!("the worker's program, {name}, is not found or not executable"),
                "give the whole command after `--`, as in `-- python3 worker.py`",
            )
        })?;
    let arguments = command[1..]
        .iter()
        .filter(|word| Utf8Path::new(word).is_file())
        .map(|word| (word.clone(), word.into()));
    let files =
        [(name.clone(), program)].into_iter().chain(arguments).chain(config.pinned.iter().cloned());
    let files = files
        .map(|(name, path)| Ok((name, digest(path.as_str(), &path)?)))
        .collect::<Result<_>>()?;
    Ok(Protocol {
        collector_version: env!("CARGO_PKG_VERSION").into(),
        collector_sha256: digest("attestor's own program", std::env::current_exe()?)?,
        worker: WorkerIdentity { command_sha256: Digest::of(json::canonical(&command)), files },
        prices: config.prices.iter().map(|(model, price)| (model.clone(), price.rates())).collect(),
    })
}

pub struct Launcher<'a> {
    pub command: &'a [String],
    pub gateway: SocketAddr,
    pub keeper: Sender<Message>,
}

/// Dropping it kills the worker.
pub struct Process {
    watchdog: Child,
    stdout: File,
    _input: NamedTempFile,
}

impl Launcher<'_> {
    /// The keeper gets `Message::Exited` when the worker ends.
    pub fn launch(&self, slot: SlotId, key: SlotKey, token: &str, line: &str) -> Result<Process> {
        let mut input =
            tempfile::Builder::new().prefix("attestor-input-").suffix(".json").tempfile()?;
        writeln!(input, "{line}")?;
        let (stdout, input_path) = (tempfile::tempfile()?, input.path().to_owned());
        let mut watchdog = Command::new(WATCHDOG[0]);
        watchdog
            .args(&WATCHDOG[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        let process = Process { watchdog: watchdog.spawn()?, stdout, _input: input };

        let url = format!("http://{}/{token}", self.gateway);
        let mut worker = Command::new(&self.command[0]);
        worker.args(&self.command[1..]).stdin(Stdio::null()).stdout(process.stdout.try_clone()?);
        // Both providers' variables are always set, so that neither SDK goes round the gateway.
        worker
            .process_group(process.watchdog.id() as i32)
            .env("ATTESTOR_SLOT", key.json())
            .env("ATTESTOR_INPUT", input_path)
            .env("ATTESTOR_FORMATION_URL", format!("{url}/formation"))
            .env("OPENAI_BASE_URL", format!("{url}/answer/v1"))
            .env("ANTHROPIC_BASE_URL", format!("{url}/answer"))
            .envs(["NO_PROXY", "no_proxy"].map(|name| (name, without_proxy())));
        let (mut child, keeper) = (worker.spawn()?, self.keeper.clone());
        std::thread::Builder::new()
            .spawn(move || keeper.send(Message::Exited { slot, status: child.wait() }).is_ok())?;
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

impl Process {
    pub fn kill(&mut self) {
        // The watchdog has not been reaped, so its number still names this group and no other.
        let _ = rustix::process::kill_process_group(
            rustix::process::Pid::from_child(&self.watchdog),
            rustix::process::Signal::KILL,
        );
    }

    /// One byte more than a row may hold, at most.
    pub fn stdout(&mut self) -> std::io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stdout.rewind()?;
        Read::take(&self.stdout, FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let _ = self.watchdog.wait();
    }
}
