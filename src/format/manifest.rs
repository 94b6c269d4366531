//! The manifests of the four kinds of recovery, and the protocol transitions of the first three.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use super::decision::Disposition;
use super::event::{Action, Stage};
use super::layout::RecoveryId;
use super::slot::SlotKey;
use crate::base::{Digest, Malformed, json, json_text, named};

/// Original files by path.
pub type Artifacts = BTreeMap<String, Digest>;

/// What every manifest binds.
pub struct Binding<'a> {
    pub plan: Digest,
    pub history_events: u32,
    pub history: Digest,
    pub artifacts: &'a Artifacts,
}

/// Adds the members that all manifests share. `flatten` cannot refuse unknown fields.
macro_rules! manifest {
    ($name:ident, $version:ident = $text:literal, { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        named! { $version { V1 = $text, } }

        #[derive(Clone, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            pub version: $version,
            pub plan_sha256: Digest,
            pub history_events: u32,
            pub history_sha256: Digest,
            pub assessment_sha256: Digest,
            pub artifacts: Artifacts,
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $name {
            pub fn binding(&self) -> Binding<'_> {
                Binding {
                    plan: self.plan_sha256,
                    history_events: self.history_events,
                    history: self.history_sha256,
                    artifacts: &self.artifacts,
                }
            }
        }
    };
}

manifest!(BoundedManifest, BoundedVersion = "recall-bounded-recovery@1", {
    predecessor_protocol_sha256: Digest,
    parent_archive_sha256: Digest,
    owner_authorization_sha256: Digest,
    claims: [Claim; 2],
});

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    pub key: SlotKey,
    pub stage: Stage,
    pub failed_event: u32,
    pub failed_event_sha256: Digest,
    pub ledger_file: String,
    pub report_file: String,
    pub bank_file: Option<String>,
}

manifest!(RepairManifest, RepairVersion = "recall-formation-deadline-repair@1", {
    predecessor_protocol_sha256: Digest,
    owner_sha256: Digest,
    completed_rows: usize,
    key: SlotKey,
    failed_event: u32,
    ledger_file: String,
    report_file: String,
    bank_file: String,
    original_source_sha256: Digest,
    repaired_source_sha256: Digest,
});

impl RepairManifest {
    pub fn sources(&self) -> [Digest; 2] {
        [self.original_source_sha256, self.repaired_source_sha256]
    }
}

manifest!(CollectorManifest, CollectorVersion = "recall-collector-recovery@1", {
    predecessor_protocol_sha256: Digest,
    owner_sha256: Digest,
    completed_rows: usize,
    segment_first_event: u32,
    formation_key: SlotKey,
    formation_started: u32,
    reader_key: SlotKey,
    reader_started: u32,
    ledger_file: String,
    bank_file: String,
});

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

#[derive(Clone)]
pub enum Manifest {
    Bounded(BoundedManifest),
    Repair(RepairManifest),
    Collector(CollectorManifest),
    General(GeneralManifest),
}

impl Manifest {
    pub fn decode(bytes: &[u8], id: RecoveryId) -> Result<Self, Malformed> {
        match id {
            RecoveryId::Bounded => json::decode(bytes).map(Self::Bounded),
            RecoveryId::Repair => json::decode(bytes).map(Self::Repair),
            RecoveryId::Collector => json::decode(bytes).map(Self::Collector),
            RecoveryId::General(_) => json::decode(bytes).map(Self::General),
        }
    }

    pub fn binding(&self) -> Binding<'_> {
        match self {
            Self::Bounded(manifest) => manifest.binding(),
            Self::Repair(manifest) => manifest.binding(),
            Self::Collector(manifest) => manifest.binding(),
            Self::General(manifest) => manifest.binding(),
        }
    }

    /// The digests of the owner's file and of the assessment.
    pub fn supplied(&self) -> [Digest; 2] {
        match self {
            Self::Bounded(manifest) => {
                [manifest.owner_authorization_sha256, manifest.assessment_sha256]
            }
            Self::Repair(manifest) => [manifest.owner_sha256, manifest.assessment_sha256],
            Self::Collector(manifest) => [manifest.owner_sha256, manifest.assessment_sha256],
            Self::General(manifest) => [manifest.owner_sha256, manifest.assessment_sha256],
        }
    }

    /// The number of the last segment before the recovery.
    pub fn last_ledger(&self) -> u32 {
        if let Self::General(manifest) = self {
            return manifest.ledgers;
        }
        let listed = self.binding().artifacts.keys();
        listed.filter_map(|path| super::layout::segment_of(path)).max().unwrap_or(0)
    }

    /// Whether it names this ledger without listing its seal among the originals.
    pub fn derives_seal(&self, segment: u32) -> bool {
        let names = |path: &str| super::layout::segment_of(path) == Some(segment);
        match self {
            Self::Bounded(_) | Self::Repair(_) => false,
            Self::Collector(manifest) => {
                names(&manifest.ledger_file)
                    && !manifest.artifacts.contains_key(&super::layout::seal(segment))
            }
            Self::General(manifest) => manifest
                .segments
                .iter()
                .any(|entry| entry.derives_seal && names(&entry.ledger_file)),
        }
    }

    pub fn acknowledged(&self) -> &[Acknowledgement] {
        match self {
            Self::General(manifest) => &manifest.acknowledged,
            _ => &[],
        }
    }
}

named! {
    TransitionVersion {
        Bounded = "recall-checkpoint-protocol-transition@1",
        Repair = "recall-formation-protocol-transition@1",
        Collector = "recall-collector-transition@1",
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Transition {
    pub version: TransitionVersion,
    pub manifest_sha256: Digest,
    pub predecessor_protocol_sha256: Digest,
    pub successor_protocol_sha256: Digest,
    pub deadline_sha256: Digest,
    pub first_segment: u32,
}

impl Transition {
    /// The bytes of this transition, to the given successor.
    pub fn to(&self, successor: Digest) -> Vec<u8> {
        json::canonical(&Self { successor_protocol_sha256: successor, ..self.clone() })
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
