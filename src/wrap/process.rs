//! The command's process. It stays in attestor's process group, as under `time` or `env`, so it keeps
//! the terminal, and Ctrl-C and Ctrl-Z reach it directly.
//!
//! Two small shells stand beside it:
//! - The *watchdog* waits for the end of a pipe from attestor. That comes however attestor ends,
//!   SIGKILL included. Unless it was dismissed first, it then kills the command and all that the
//!   command started.
//! - The *witness* does nothing, in the same group. If a signal ends it too, the whole group got
//!   that signal. If not, only attestor did, and passes it on. So the command gets each signal once.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use crate::base::unable;

/// It marks the command's processes, including those that leave their parent.
const MARK: &str = "ATTESTOR_RUN_ID";

/// `$0` is the mark. The first line that it reads is the command's id, and a second says that this id
/// is no longer the command's. Each process is stopped before its children are listed, so it cannot add one.
const WATCHDOG: &str = r#"
trap '' HUP INT TERM; read command; if read _; then command=; read _; fi
children() { grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status | cut -d/ -f3; [ -d /proc/self ] || pgrep -P "$1"; }
end() { kill -s STOP "$1" || return; for child in $(children "$1"); do end "$child"; done; kill -s KILL "$1"; }
for process in $command $(grep -lsF "$0" /proc/[0-9]*/environ | cut -d/ -f3); do end "$process"; done"#;

/// How long the witness is given to die.
const WITNESS_DELAY: Duration = Duration::from_millis(50);

pub struct CommandProcess {
    command: Child,
    watchdog: Child,
    witness: Child,
    /// A signal was passed on, and so has reached the command alone.
    was_signalled_alone: bool,
}

/// Fails before any store is made if there is no such program.
pub fn check_program(command: &[OsString]) -> Result<()> {
    let program = command.first().context("no command was given")?;
    which::which(program).map(drop).map_err(|_| {
        unable(
            format!("the command's program, {}, is not found or not executable", program.display()),
            "give the whole command after `--`, as in `-- inspect eval task.py`",
        )
    })
}

fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    shell
}

fn start_witness() -> std::io::Result<Child> {
    shell("read _").spawn()
}

fn dismiss(helper: &mut Child) {
    let _ = helper.kill().and_then(|()| helper.wait());
}

impl CommandProcess {
    pub fn start(words: &[OsString], variables: BTreeMap<&str, OsString>) -> Result<Self> {
        let (program, arguments) = words.split_first().context("no command was given")?;
        let id = ulid::Ulid::generate().to_string();
        let watchdog = shell(WATCHDOG).arg(format!("{MARK}={id}")).process_group(0).spawn()?;
        let witness = start_witness()?;
        let command =
            Command::new(program).args(arguments).envs(variables).env(MARK, id).spawn()?;
        if let Some(mut pipe) = watchdog.stdin.as_ref() {
            pipe.write_all(format!("{}\n", command.id()).as_bytes())?;
        }
        Ok(Self { command, watchdog, witness, was_signalled_alone: false })
    }

    /// How the command ended, if it has.
    pub fn status(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.command.try_wait().context("cannot wait for the command")?;
        if let Some(mut pipe) = status.and(self.watchdog.stdin.as_ref()) {
            let _ = pipe.write_all(b"ended\n");
        }
        Ok(status)
    }

    /// What the command has left running is its own business, unless attestor itself was told to end.
    pub fn finish(mut self) {
        dismiss(&mut self.witness);
        if self.was_signalled_alone {
            // Waiting closes its pipe.
            let _ = self.watchdog.wait();
        } else {
            dismiss(&mut self.watchdog);
        }
    }

    /// Makes sure that a signal which attestor got has reached the command too.
    pub fn pass_on(&mut self, signal: Signal) {
        std::thread::sleep(WITNESS_DELAY);
        if let Ok(Some(_)) = self.witness.try_wait() {
            let _ = start_witness().map(|witness| self.witness = witness);
        } else {
            self.was_signalled_alone = true;
            // The command has not been waited for, so its id cannot be another process's yet.
            let _ = kill_process(Pid::from_child(&self.command), signal);
        }
    }
}
