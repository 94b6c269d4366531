//! Sees to it that the command gets each signal once.
//!
//! The command stays in attestor's process group, as under `time` or `env`, so it keeps the terminal, and Ctrl-C
//! and Ctrl-Z reach it directly. But a signal may also be sent to attestor alone, and nothing in the signal says
//! which it was. So a small shell, the *canary*, does nothing in the same group. If a signal ends the canary
//! too, the whole group got it. If not, only attestor did, and passes it on.

use std::io;
use std::process::Child;
use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::base::count;
use crate::live::child::{ChildProcess, shell};
use crate::live::session::ending_signals;
use crate::live::syscalls::is_ignored;
use crate::render::{Tone, say};

/// Beside those that end a program, `run` catches these.
const FURTHER_SIGNALS: [Signal; 3] = [Signal::TSTP, Signal::USR1, Signal::USR2];

const CANARY: &str = "trap 'exit 1' QUIT; read _; exit 0";
/// How long the canary is given to die.
const CANARY_DELAY: Duration = Duration::from_millis(50);
/// How long the end of a reply is given to reach the command's socket.
const DELIVERY_DELAY: Duration = Duration::from_millis(50);

/// After Ctrl-Z, attestor stops only once the calls in flight have ended. Their replies then wait in the
/// command's sockets, as they would have without it.
#[derive(Clone, Copy, PartialEq)]
enum Pause {
    None,
    AfterCalls,
    Now,
}

pub struct SignalPasser {
    canary: Child,
    pause: Pause,
    /// attestor got a signal that ends a program.
    pub was_interrupted: bool,
    /// It got one that the rest of its group did not.
    pub was_interrupted_alone: bool,
}

/// A signal that attestor was started to ignore is left so, and the command inherits that.
pub fn signals_to_catch() -> Vec<Signal> {
    ending_signals().into_iter().chain(FURTHER_SIGNALS).filter(|it| !is_ignored(*it)).collect()
}

/// Whether the signal is meant to end a program.
pub fn is_interrupt(signal: Signal) -> bool {
    !FURTHER_SIGNALS.contains(&signal)
}

impl SignalPasser {
    pub fn start() -> io::Result<Self> {
        Ok(Self {
            canary: shell(CANARY).spawn()?,
            pause: Pause::None,
            was_interrupted: false,
            was_interrupted_alone: false,
        })
    }

    pub fn canary(&self) -> Pid {
        Pid::from_child(&self.canary)
    }

    pub fn receive(&mut self, signal: Signal, command: &ChildProcess, calls_in_flight: usize) {
        if signal == Signal::TSTP {
            command.signal(signal);
            return self.begin_pause(calls_in_flight);
        }
        self.was_interrupted |= is_interrupt(signal);
        std::thread::sleep(CANARY_DELAY);
        let has_reached_group = matches!(self.canary.try_wait(), Ok(Some(_)));
        if !has_reached_group {
            self.was_interrupted_alone |= is_interrupt(signal);
            command.signal(signal);
        } else if let Ok(next) = shell(CANARY).spawn() {
            self.canary = next;
        }
    }

    fn begin_pause(&mut self, calls_in_flight: usize) {
        if self.pause != Pause::None || calls_in_flight == 0 {
            self.pause = Pause::Now;
            return;
        }
        self.pause = Pause::AfterCalls;
        let calls = count(calls_in_flight, "call");
        let text = format!(
            "waiting for {calls} in flight; Ctrl-Z again pauses at once, and may lose them"
        );
        say(Tone::Plain, &text);
    }

    /// Stops attestor if a pause is due, and returns when the user lets it go on.
    pub fn pause_if_due(&mut self, command: &ChildProcess, calls_in_flight: usize) {
        let is_due = match self.pause {
            Pause::None => false,
            Pause::AfterCalls => calls_in_flight == 0,
            Pause::Now => true,
        };
        if is_due {
            self.pause = Pause::None;
            std::thread::sleep(DELIVERY_DELAY);
            let _ = kill_process(getpid(), Signal::STOP);
            command.signal(Signal::CONT);
        }
    }

    /// The command has ended, perhaps on a signal that attestor has not heard of yet. The canary knows.
    pub fn finish(&mut self) {
        // Ctrl-Z may have stopped it. Waiting closes its pipe, which ends it.
        let _ = kill_process(self.canary(), Signal::CONT);
        self.was_interrupted |= self.canary.wait().is_ok_and(|status| !status.success());
    }
}
