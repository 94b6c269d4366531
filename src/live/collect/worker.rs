//! One process of the worker, for one slot.
//!
//! Both of its streams are pipes to the collector. So it cannot fill a disk, and it does not die when
//! whoever reads the collector's own output goes away.

use std::io::{self, PipeReader, Read, Write};
use std::process::{Command, Stdio};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Pid;
use tempfile::NamedTempFile;

use crate::format::SlotKey;
use crate::live::child::{ChildProcess, Placement};
use crate::live::fence::Carrier;
use crate::live::session::ChildExit;

pub const OUTPUT_BYTES_MAX: usize = 16 << 20;
/// Its two streams, the watchdog's pipe, the pipe that says when it has ended, its bank and its carrier.
const DESCRIPTORS_EACH: usize = 8;

/// Dropping it kills the worker.
pub struct WorkerProcess {
    child: ChildProcess,
    _input: NamedTempFile,
}

/// Lowers the number of workers to what half of the `descriptors` allow, and returns those left.
pub fn make_room(workers: &mut usize, descriptors: usize) -> usize {
    *workers = (*workers).min(descriptors / 2 / DESCRIPTORS_EACH).max(1);
    descriptors.saturating_sub(*workers * DESCRIPTORS_EACH)
}

impl WorkerProcess {
    /// `ended` gets what the worker printed: a little more than the limit, at most.
    pub fn start(
        mut command: Command,
        carrier: Option<Carrier>,
        (key, line): (SlotKey, &str),
        ended: impl FnOnce(ChildExit, Vec<u8>) + Send + 'static,
    ) -> Result<Self> {
        let mut input =
            tempfile::Builder::new().prefix("attestor-input-").suffix(".json").tempfile()?;
        writeln!(input, "{line}")?;
        let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
        let (exited, alive) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(stdout_end).stderr(stderr_end);
        command.env("ATTESTOR_SLOT", key.json()).env("ATTESTOR_INPUT", input.path());

        let reader =
            std::thread::Builder::new().spawn(move || read_streams(stdout, stderr, &exited))?;
        let child = ChildProcess::start(
            command,
            carrier,
            Placement::Apart { temporary: input.path() },
            move |exit| {
                drop(alive);
                match reader.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())) {
                    Ok(printed) => ended(exit.map_err(|error| error.to_string()), printed),
                    Err(error) => ended(
                        Err(format!("printed something that could not be read: {error}")),
                        Vec::new(),
                    ),
                }
            },
        )?;
        Ok(Self { child, _input: input })
    }

    pub fn own_processes(&self) -> [Pid; 2] {
        self.child.own_processes()
    }

    pub fn kill(&mut self) {
        self.child.kill_group();
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        self.kill();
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
