//! A process that attestor starts: the wrapped command, or a worker.
//!
//! A child must never outlive attestor, or it would go on with a dead gateway and nobody to keep its
//! work. So a small shell, the *watchdog*, is started first. It waits for the end of a pipe from
//! attestor, which comes however attestor ends, SIGKILL included. Unless it was dismissed first, it
//! then kills the child and every descendant that it can find.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;

use anyhow::Result;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};

use super::fence::Carrier;
use super::processes;
use crate::base::unable;

/// It marks the child's processes, including those that leave their parent.
const MARK: &str = "ATTESTOR_RUN_ID";

/// `$0` is the mark, and `$1` a temporary file. The line that it reads is the child's id. Each process
/// is stopped before its children are listed, so it cannot add one.
const WATCHDOG: &str = r#"
trap '' HUP INT QUIT TERM; read child; read _; [ -z "$1" ] || rm -f -- "$1"
children() { grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status | cut -d/ -f3; [ -d /proc/self ] || pgrep -P "$1"; }
end() { kill -s STOP "$1" || return; for next in $(children "$1"); do end "$next"; done; kill -s KILL -- "-$1" "$1"; }
for process in $child $(grep -lsF "$0" /proc/[0-9]*/environ | cut -d/ -f3); do end "$process"; done
kill -s KILL -- "-$child"; kill -s KILL 0"#;

#[derive(Clone, Copy)]
pub enum Placement<'a> {
    /// In attestor's process group, and so with its terminal.
    Terminal,
    /// In the watchdog's group, which it does not lead, so it may still call `setsid`. The file is
    /// removed if attestor dies.
    Apart { temporary: &'a Path },
}

/// It is not reaped until this is dropped, so until then its id cannot be another process's.
pub struct ChildProcess {
    child: Child,
    watchdog: Child,
    /// Whether dropping this has the watchdog end what the child has left running.
    pub ends_leftovers: bool,
}

/// Where the program is. `role` and `example` are for the message if there is none.
pub fn find_program(name: &OsStr, role: &str, example: &str) -> Result<PathBuf> {
    which::which(name).map_err(|_| {
        unable(
            format!("the {role}'s program, {}, is not found or not executable", name.display()),
            format!("give the whole command after `--`, as in `-- {example}`"),
        )
    })
}

/// A shell that reads from a pipe of ours, and prints nothing.
pub fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    shell
}

impl ChildProcess {
    /// The child is started and waited for by a thread of its own, which calls `ended`. A carrier's filter covers
    /// that thread for good.
    pub fn start(
        mut command: Command,
        carrier: Option<Carrier>,
        placement: Placement,
        ended: impl FnOnce(io::Result<ExitStatus>) + Send + 'static,
    ) -> Result<Self> {
        let id = ulid::Ulid::generate().to_string();
        let mark = format!("{MARK}={id}");
        let temporary = match placement {
            Placement::Terminal => None,
            Placement::Apart { temporary } => Some(temporary),
        };
        let mut watchdog = shell(WATCHDOG).arg(&mark).args(temporary).process_group(0).spawn()?;
        if temporary.is_some() {
            command.process_group(Pid::from_child(&watchdog).as_raw_pid());
        }
        command.env(MARK, id);
        let (report_start, started) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let covered = carrier.map_or(Ok(()), Carrier::cover_this_thread);
            let child = covered.and_then(|()| command.spawn());
            // It holds the child's ends of any pipes.
            drop(command);
            let id = child.as_ref().ok().map(Pid::from_child);
            if let (Ok(()), Some(id)) = (report_start.send(child), id) {
                ended(wait_unreaped(id));
            }
        })?;
        let child = started.recv()?.inspect_err(|_| drop(watchdog.wait()))?;
        let process = Self { child, watchdog, ends_leftovers: true };
        if let Some(mut pipe) = process.watchdog.stdin.as_ref() {
            pipe.write_all(format!("{}\n", process.child.id()).as_bytes())?;
        }
        Ok(process)
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The processes that this will wait for itself.
    pub fn own_processes(&self) -> [Pid; 2] {
        [self.id(), Pid::from_child(&self.watchdog)]
    }

    /// Whether any other process that descends from attestor is still running. Only Linux can tell.
    pub fn has_leftovers(&self) -> bool {
        let descendants = processes::descendants();
        descendants.iter().any(|it| !it.has_ended && !self.own_processes().contains(&it.id))
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(self.id(), signal);
    }

    /// As Ctrl-C would.
    pub fn interrupt_with_descendants(&self) {
        self.signal(Signal::INT);
        let mut family = vec![self.id()];
        for process in processes::descendants() {
            if family.contains(&process.parent) {
                family.push(process.id);
                let _ = kill_process(process.id, Signal::INT);
            }
        }
    }

    /// Kills a child that stands apart, and the group of its own that one such as `timeout` leaves for.
    pub fn kill_group(&mut self) {
        for group in self.own_processes() {
            let _ = kill_process_group(group, Signal::KILL);
        }
        self.ends_leftovers = false;
    }
}

fn wait_unreaped(id: Pid) -> io::Result<ExitStatus> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let status = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(id), options))?;
    let raw =
        status.and_then(|it| it.exit_status().map(|code| code << 8).or(it.terminating_signal()));
    raw.map(ExitStatus::from_raw).ok_or(io::ErrorKind::Other.into())
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        if !self.ends_leftovers {
            let _ = self.watchdog.kill();
        }
        // Waiting closes the watchdog's pipe.
        let _ = (self.watchdog.wait(), self.child.wait());
    }
}
