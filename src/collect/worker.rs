//! One process of the worker, for one slot.
//!
//! A worker must never outlive the collector, or it would go on with nobody to keep its output. So
//! a small shell, the watchdog, is started first, in a process group of its own, and the worker is
//! started into that group. The watchdog waits for the end of a pipe from the collector, which comes
//! however the collector ends, SIGKILL included. Then it kills the group.
//!
//! Both of the worker's streams are pipes to the collector. So it cannot fill a disk, and it does not
//! die when whoever reads the collector's own output goes away.

use std::io::{self, PipeReader, Read, Write};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Sender;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::NamedTempFile;

use super::attempt::WorkerExit;
use super::identity::Watched;
use crate::format::{SlotId, SlotKey};
use crate::gateway::{GatewayMessage, Upstreams};

pub const OUTPUT_BYTES_MAX: usize = 16 << 20;
/// Its two streams, the watchdog's pipe, the pipe that says when it has ended, and its bank.
const DESCRIPTORS_EACH: usize = 7;

/// A worker such as `timeout` leaves for a group of its own, so the watchdog is told its id as
/// well. In case the collector dies before it can tell, the worker is also sought by its
/// environment. `$0` is the worker's input file.
const WATCHDOG: &str = r#"
trap '' HUP INT TERM; read worker; read _; rm -f -- "$0"
worker=${worker:-$(grep -lsF "ATTESTOR_INPUT=$0" /proc/[0-9]*/environ | cut -d/ -f3)}
for id in $worker; do kill -s KILL -- "-$id"; done; kill -s KILL 0"#;

/// What the scheduler hears from other threads.
pub enum Notice {
    Gateway(GatewayMessage),
    /// With what the worker printed: a little more than the limit, at most.
    Exited(SlotId, WorkerExit, Vec<u8>),
}

pub struct Launcher<'a> {
    pub command: &'a [String],
    pub watched: Vec<Watched>,
    pub gateway: SocketAddr,
    pub upstreams: &'a Upstreams,
    pub scheduler: Sender<Notice>,
}

/// Dropping it kills the worker.
pub struct WorkerProcess {
    watchdog: Child,
    /// The groups that the worker may be in, until they have been killed.
    groups: Vec<Pid>,
    _input: NamedTempFile,
}

/// Lowers the number of workers to what half of the `descriptors` allow, and returns those left.
pub fn make_room(workers: &mut usize, descriptors: usize) -> usize {
    *workers = (*workers).min(descriptors / 2 / DESCRIPTORS_EACH).max(1);
    descriptors.saturating_sub(*workers * DESCRIPTORS_EACH)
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
        let input_path = input.path().to_owned();
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .arg(&input_path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group = Pid::from_child(&watchdog);
        let mut process = WorkerProcess { watchdog, groups: vec![group], _input: input };

        let url = format!("http://{}/{token}", self.gateway);
        let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
        let (ended, alive) = io::pipe()?;
        let mut child = Command::new(&self.command[0])
            .args(&self.command[1..])
            .stdin(Stdio::null())
            .stdout(stdout_end)
            .stderr(stderr_end)
            .process_group(group.as_raw_pid())
            .env("ATTESTOR_SLOT", key.json())
            .env("ATTESTOR_INPUT", input_path)
            .env("ATTESTOR_FORMATION_URL", format!("{url}/formation"))
            .envs(self.upstreams.client_variables(&format!("{url}/answer")))
            .spawn()?;
        process.groups.push(Pid::from_child(&child));
        if let Some(mut pipe) = process.watchdog.stdin.as_ref() {
            pipe.write_all(format!("{}\n", child.id()).as_bytes())?;
        }
        let reader =
            std::thread::Builder::new().spawn(move || read_streams(stdout, stderr, &ended))?;
        let scheduler = self.scheduler.clone();
        std::thread::Builder::new().spawn(move || {
            let exit = child.wait().map_err(|error| error.to_string());
            drop(alive);
            let (exit, printed) =
                match reader.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())) {
                    Ok(printed) => (exit, printed),
                    Err(error) => (
                        Err(format!("printed something that could not be read: {error}")),
                        Vec::new(),
                    ),
                };
            scheduler.send(Notice::Exited(slot, exit, printed)).is_ok()
        })?;
        Ok(process)
    }
}

/// Keeps standard output and passes standard error on, until `ended` closes. The worker's children
/// may hold the pipes open for longer, so their end is not waited for.
fn read_streams(stdout: PipeReader, stderr: PipeReader, ended: &PipeReader) -> io::Result<Vec<u8>> {
    let (mut printed, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    let mut streams = [Some(stdout), Some(stderr)];
    // What was in the pipes when the worker ended is at most this many reads.
    let mut reads_left = 64;
    while reads_left > 0 {
        let watched = streams.iter().map(|stream| stream.as_ref().unwrap_or(ended)).chain([ended]);
        let mut polled: Vec<_> = watched.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        let ready: Vec<_> = polled.iter().map(|pipe| !pipe.revents().is_empty()).collect();
        let mut has_read = false;
        for (position, stream) in streams.iter_mut().enumerate().filter(|(at, _)| ready[*at]) {
            let Some(pipe) = stream else { continue };
            let length = pipe.read(&mut buffer)?;
            has_read = true;
            match position {
                0 => printed.extend_from_slice(&buffer[..length]),
                // Nobody may be reading any more, and that must not stop the worker.
                _ => drop(io::stderr().write_all(&buffer[..length])),
            }
            // Closing the pipe ends a worker that prints without end.
            if length == 0 || (position == 0 && printed.len() > OUTPUT_BYTES_MAX) {
                *stream = None;
            }
        }
        if ready[2] {
            reads_left = if has_read { reads_left - 1 } else { 0 };
        }
    }
    Ok(printed)
}

impl WorkerProcess {
    pub fn kill(&mut self) {
        // Only once: later a number may name another group.
        for group in self.groups.drain(..) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        self.kill();
        let _ = self.watchdog.wait();
    }
}
