//! The one word for the state of some evidence, and the one place where it is judged.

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
        if running {
            return Self::Running;
        }
        match findings.iter().map(|finding| finding.severity).min() {
            Some(Severity::Error) => Self::Damaged,
            Some(Severity::Open) => Self::Open,
            _ => Self::Sound,
        }
    }

    /// Nothing is wrong with the evidence, and it holds still, so it can be signed and added to.
    pub fn is_intact(self) -> bool {
        matches!(self, Self::Sound | Self::Open)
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

/// The exit code of a command that only describes. It fails on damage, even while a writer is at work.
pub fn describing_exit(findings: &[Finding]) -> Exit {
    match Verdict::of(findings, false) {
        Verdict::Damaged => Exit::Failed,
        _ => Exit::Done,
    }
}
