//! attestor's own recovery format, which a store of either dialect can have.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use super::binding::manifest;
use super::decision::Disposition;
use super::event::Action;
use super::slot::SlotKey;
use crate::base::{Digest, json, json_text, named};

manifest!(GeneralManifest, GeneralVersion = "attestor-recovery@1", {
    number: u32,
    /// How many segments had been admitted.
    ledgers: u32,
    owner_sha256: Digest,
    owner_base64: Embedded,
    assessment_base64: Embedded,
    successor_protocol_sha256: Option<Digest>,
    slots: Vec<SlotEntry>,
    segments: Vec<SegmentEntry>,
    acknowledged: Vec<Acknowledgement>,
});

/// A supplied file's exact bytes.
#[derive(Clone)]
pub struct Embedded(pub Vec<u8>);

impl std::fmt::Display for Embedded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(&self.0))
    }
}

json_text!(Embedded, |text| BASE64_STANDARD.decode(text).map(Embedded), "base64 text");

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SlotEntry {
    pub key: SlotKey,
    pub state: Action,
    /// The slot's last event.
    pub event: u32,
    pub disposition: Disposition,
    pub treatment: Treatment,
}

named! {
    /// What a recovery does about an unfinished slot.
    Treatment {
        /// Permit one new attempt, which is proved safe.
        Permit = "permit",
        /// Complete the retained row.
        Complete = "complete",
        /// Permit one new attempt on the owner's decision, without proof.
        Resend = "resend",
        Leave = "leave",
    }
}

/// A segment that gets a derived report.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SegmentEntry {
    pub ledger_file: String,
    pub ledger_sha256: Digest,
    pub report_sha256: Digest,
    pub derives_seal: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acknowledgement {
    pub kind: Irregularity,
    pub path: String,
}

named! {
    /// What an ordinary crash can leave, and a recovery can only put on record.
    Irregularity {
        TornTail = "torn-tail",
        Overrun = "overrun",
        TornBank = "torn-bank",
        /// The ledger was never created. The recovery adds an empty one.
        NoLedger = "no-ledger",
        NoOperatorSegment = "no-operator-segment",
    }
}

/// The last file of a general recovery. Without it nothing would bind the newest manifest and
/// event, and a removed seal would pass for an interruption.
#[derive(Clone, Serialize)]
pub struct Receipt {
    pub manifest_sha256: Digest,
    /// With the recovery's own events.
    pub history_events: u32,
    pub history_sha256: Digest,
}

impl Receipt {
    /// The bytes of this receipt, for a history that ends in `head`.
    pub fn at(&self, head: Digest) -> Vec<u8> {
        json::canonical(&Self { history_sha256: head, ..self.clone() })
    }
}
