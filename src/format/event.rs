//! `events/NNNNNN.json`: one step in one slot's life, chained to the step before by its digest.

use serde::{Deserialize, Serialize};

use super::slot::SlotKey;
use crate::base::json::{self, require};
use crate::base::{Digest, Malformed, Time, named};

named! {
    Action {
        Importing = "importing",
        Imported = "imported",
        Started = "started",
        Completed = "completed",
        Failed = "failed",
        ParentFailed = "parent_failed",
        Replacement = "replacement",
        BoundedReplacement = "bounded_replacement",
        FormationRepair = "formation_repair",
        CollectorRepair = "collector_repair",
        /// A general recovery proved that no answer was sent.
        ProvedRetry = "proved_retry",
        /// The owner decided to run the slot again, although that is not proved safe.
        OwnerResend = "owner_resend",
        /// An orderly stop ended the attempt before any answer was sent.
        Released = "released",
    }
}

impl Action {
    /// A permit allows one new attempt.
    pub fn is_permit(self) -> bool {
        !self.is_done() && !self.is_unfinished()
    }

    pub fn is_done(self) -> bool {
        matches!(self, Self::Completed | Self::Imported)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::ParentFailed)
    }

    pub fn is_unfinished(self) -> bool {
        self.is_failure() || matches!(self, Self::Started | Self::Importing)
    }
}

named! {
    #[derive(Default)]
    Stage {
        /// The preparation, whose replies go into the scenario's bank.
        Formation = "formation",
        #[default]
        Answer = "answer",
    }
}

impl Stage {
    /// What messages call it.
    pub fn noun(self) -> &'static str {
        if self == Self::Formation { "preparation" } else { self.word() }
    }
}

named! {
    ErrorClass {
        Cancelled = "CancelledError",
        Timeout = "TimeoutError",
        ModelProtocol = "ModelProtocolError",
        BudgetExceeded = "BudgetExceededError",
        Connection = "ConnectionError",
        Runtime = "RuntimeError",
        Value = "ValueError",
        Other = "OtherError",
    }
}

impl ErrorClass {
    pub fn is_interrupt(self) -> bool {
        matches!(self, Self::Cancelled | Self::Timeout)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub stage: Stage,
    pub class: ErrorClass,
}

/// What an event says, apart from its place in the chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: SlotKey,
    pub action: Action,
    pub result: Option<Digest>,
    pub failure: Option<Failure>,
    // Few events have these two, and a store may have millions of events.
    pub ledger: Option<Box<Digest>>,
    /// The manifest or approval on whose authority the event was added.
    pub source: Option<Box<Digest>>,
}

impl Change {
    pub fn new(key: SlotKey, action: Action) -> Self {
        Self { key, action, result: None, failure: None, ledger: None, source: None }
    }

    pub fn result(self, row: Digest) -> Self {
        Self { result: Some(row), ..self }
    }

    pub fn failure(self, failure: Failure) -> Self {
        Self { failure: Some(failure), ..self }
    }

    pub fn ledger(self, ledger: Digest) -> Self {
        Self { ledger: Some(Box::new(ledger)), ..self }
    }

    pub fn source(self, source: Digest) -> Self {
        Self { source: Some(Box::new(source)), ..self }
    }

    fn has_the_fields_of_its_action(&self) -> bool {
        use Action::*;
        let sourced = match self.action {
            Importing | Imported | Started | Failed | Replacement | Released => {
                self.source.is_none()
            }
            // A recovery that completes a retained row names itself.
            Completed => true,
            _ => self.source.is_some(),
        };
        sourced
            && self.result.is_some() == matches!(self.action, Importing | Imported | Completed)
            && self.failure.is_some() == self.action.is_failure()
            && self.ledger.is_some() == matches!(self.action, Failed | ParentFailed | Released)
    }
}

#[derive(Clone)]
pub struct Event {
    pub index: u32,
    pub previous: Digest,
    pub recorded_at: Time,
    pub change: Change,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct EventFile {
    index: u32,
    previous_sha256: Digest,
    recorded_at: Time,
    key: SlotKey,
    action: Action,
    result_sha256: Option<Digest>,
    stage: Option<Stage>,
    error_class: Option<ErrorClass>,
    ledger_sha256: Option<Digest>,
    source_sha256: Option<Digest>,
}

impl Event {
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let file: EventFile = json::decode(bytes)?;
        let change = Change {
            key: file.key,
            action: file.action,
            result: file.result_sha256,
            failure: file
                .stage
                .zip(file.error_class)
                .map(|(stage, class)| Failure { stage, class }),
            ledger: file.ledger_sha256.map(Box::new),
            source: file.source_sha256.map(Box::new),
        };
        require(
            change.has_the_fields_of_its_action()
                && file.stage.is_some() == file.error_class.is_some(),
            "the fields that are set are not those of its action",
        )?;
        Ok(Self {
            index: file.index,
            previous: file.previous_sha256,
            recorded_at: file.recorded_at,
            change,
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let change = &self.change;
        json::ordered(&EventFile {
            index: self.index,
            previous_sha256: self.previous,
            recorded_at: self.recorded_at,
            key: change.key,
            action: change.action,
            result_sha256: change.result,
            stage: change.failure.map(|failure| failure.stage),
            error_class: change.failure.map(|failure| failure.class),
            ledger_sha256: change.ledger.as_deref().copied(),
            source_sha256: change.source.as_deref().copied(),
        })
    }
}
