//! The one word for the state of some evidence.

use crate::base::{Exit, Finding, Severity, named};

named! {
    Verdict {
        /// Every check passed, and nothing is open. No person has reviewed it.
        Sound = "sound",
        /// Intact, but something is left to deal with.
        Open = "open",
        Damaged = "damaged",
        /// A writer holds it.
        Running = "running",
    }
}

impl Verdict {
    pub fn of(findings: &[Finding], running: bool) -> Self {
        match findings.iter().map(|finding| finding.severity).min() {
            _ if running => Self::Running,
            Some(Severity::Error) => Self::Damaged,
            Some(Severity::Open) => Self::Open,
            _ => Self::Sound,
        }
    }

    pub fn exit(self) -> Exit {
        match self {
            Self::Sound => Exit::Done,
            Self::Open => Exit::Unsettled,
            Self::Damaged => Exit::Failed,
            Self::Running => Exit::Busy,
        }
    }
}
