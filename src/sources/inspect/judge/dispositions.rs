//! What the evidence proves about each slot.

use super::slots::Slot;
use super::task::Task;
use crate::format::Disposition;
use crate::sources::inspect::evidence::Progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Finished,
    /// It has no record, and the traces prove that it sent nothing.
    Waiting,
    Unfinished(Disposition),
}

impl Ruling {
    pub fn disposition(self) -> Option<Disposition> {
        match self {
            Self::Unfinished(disposition) => Some(disposition),
            Self::Finished | Self::Waiting => None,
        }
    }

    pub fn is_safe_to_run(self) -> bool {
        self == Self::Waiting || self.disposition().is_some_and(Disposition::is_safe_to_rerun)
    }
}

impl Task<'_> {
    /// The first match wins. The calls of earlier attempts count too: they were paid for.
    pub fn ruling(&self, slot: &Slot) -> Ruling {
        let calls = self.calls_of(slot);
        let used_tokens = || slot.records.iter().any(|record| record.sample.tokens > 0);
        Ruling::Unfinished(match slot.current().map(|record| record.sample.progress) {
            Some(Progress::Finished) => return Ruling::Finished,
            _ if calls.iter().any(|call| call.is_unknown()) => Disposition::SentUnknown,
            Some(Progress::Failed | Progress::Abandoned) => Disposition::Failed,
            _ if calls.iter().any(|call| call.is_answered()) || used_tokens() => {
                Disposition::AnswerLost
            }
            _ if self.doubt.is_some() => Disposition::NoRecord,
            Some(Progress::Running) => Disposition::Unsent,
            None => return Ruling::Waiting,
        })
    }
}
