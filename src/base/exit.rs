//! Exit codes, and errors that say what to do next.

use std::fmt;

/// The exit codes that scripts rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// Damaged evidence, a failed condition or a refused request.
    Failed = 1,
    /// Bad usage, or the job could not be done.
    Unable = 2,
    /// Intact, but not settled.
    Unsettled = 3,
    /// A writer holds the store.
    Busy = 4,
    /// `collect` was stopped by Ctrl-C or SIGTERM.
    Interrupted = 130,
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
