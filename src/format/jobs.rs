//! What a wrapped command's run records about its job, and about the requests that its ledger cannot show.

use serde::{Deserialize, Serialize};

use super::replies::ReplayChoice;
use crate::base::{Digest, Label, named};

/// What was decided about a run before its command started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobTerms {
    pub name: Label,
    /// Of the command line, without the options that change only a known harness's pace or display.
    pub line_sha256: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harness: Option<Label>,
    pub replay: ReplayChoice,
    /// The command may skip what the job's earlier runs did, or failed to do.
    pub carries_on: bool,
    /// Absent unless the line takes up another line's work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumes: Option<Resumption>,
    /// How many tasks an `inspect eval` line is seen to have. One that never started leaves no log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least_tasks: Option<usize>,
}

named! {
    /// What a line does with another line's work.
    Resumption {
        /// It does the rest of the evals that it names.
        Rest = "rest",
        /// It tries again what failed, and leaves out what was never tried.
        Failures = "failures",
    }
}

named! {
    /// Why a request went unanswered.
    MissKind {
        /// The provider failed, or turned the account away.
        Failed = "failed",
        /// Its client left before any content.
        Left = "left",
        Refused = "refused",
    }
}

/// A line of a run's notes, which are in the order of events. `key` is the one that the request's reply would be
/// kept under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case", deny_unknown_fields)]
pub enum RunNote {
    Missed {
        key: Digest,
        how: MissKind,
    },
    /// A request came that is equal to one which had been missed.
    AskedAgain {
        key: Digest,
        /// Its client said that it is a retry.
        marked: bool,
    },
    /// A client that had left did so because the command was dying.
    DiedAsking {
        key: Digest,
    },
    /// The client of this call left when it had been given only so many bytes of the reply.
    BrokeOff {
        call: u32,
        bytes: u64,
    },
    /// The reply to a free request on which later calls may depend, such as an upload's id.
    FreeReply {
        key: Digest,
        json: String,
    },
}

named! {
    /// What Inspect AI's logs show of a run, beside whether one of them failed.
    InspectLogs {
        /// Inspect made calls, and its logs could not be found or read.
        Missing = "missing",
        /// Some sample has an error, or the samples were not logged.
        SampleErrors = "sample-errors",
        Clean = "clean",
    }
}
