//! Exit codes, and errors that say what to do next.

use std::fmt;

/// The exit codes that scripts rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done,
    /// Damaged evidence, a failed condition or a refused request.
    Failed,
    /// Bad usage, or the job could not be done.
    Unable,
    /// Intact, but not settled.
    Unsettled,
    /// A writer holds the store.
    Busy,
    /// `collect` was stopped by Ctrl-C or SIGTERM.
    Interrupted,
    /// `run` refused to start its command, failed, or refused one of its calls.
    RunFailed,
    /// The status of the command that `run` wrapped.
    Command(u8),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::Unable => 2,
            Self::Unsettled => 3,
            Self::Busy => 4,
            Self::RunFailed => 125,
            Self::Interrupted => 130,
            Self::Command(status) => status,
        }
    }
}

/// A reason why the job could not be done. The hint is printed apart from the message.
#[derive(Debug)]
pub struct Unable {
    message: String,
    pub hint: String,
}

pub fn unable(message: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    Unable { message: message.into(), hint: hint.into() }.into()
}

impl fmt::Display for Unable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Unable {}
