//! The manifest of a recovery of any kind, and what can be asked of it without knowing which.

use super::binding::Binding;
use super::general::{Acknowledgement, GeneralManifest};
use super::layout::RecoveryId;
use super::reference::{BoundedManifest, CollectorManifest, RepairManifest};
use crate::base::{Digest, Malformed, json};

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

    /// The protocol that a recovery in a reference format replaces.
    pub fn predecessor(&self) -> Option<Digest> {
        match self {
            Self::Bounded(manifest) => Some(manifest.predecessor_protocol_sha256),
            Self::Repair(manifest) => Some(manifest.predecessor_protocol_sha256),
            Self::Collector(manifest) => Some(manifest.predecessor_protocol_sha256),
            Self::General(_) => None,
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

/// A moment in a store's life: how many events and ledgers it had. Files are written once, so the
/// evidence of that moment can still be judged, which is how a recovery is derived afresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub events: u32,
    pub ledgers: u32,
}

impl Moment {
    /// The moment at which a recovery was made.
    pub fn of(manifest: &Manifest) -> Self {
        Self { events: manifest.binding().history_events, ledgers: manifest.last_ledger() }
    }
}
