//! How each of the reference collector's recoveries begins, up to its change of protocol.

use crate::base::Digest;
use crate::format::reference::{Transition, TransitionVersion};
use crate::format::{Manifest, RecoveryId, layout};
use crate::recovery::addition::{Addition, Content};
use crate::store::{Evidence, Stored};

/// The first four files of a recovery in a reference folder, with any others before the transition.
pub fn opening_files(
    evidence: &Evidence,
    id: RecoveryId,
    manifest: &Manifest,
    sha256: Digest,
) -> Vec<Addition> {
    let [owner, assessment] = manifest.supplied();
    let mut supplied =
        vec![(layout::MANIFEST, sha256), (layout::OWNER, owner), (layout::ASSESSMENT, assessment)];
    let version = match manifest {
        Manifest::Bounded(_) => TransitionVersion::Bounded,
        Manifest::Repair(repair) => {
            supplied.extend(layout::SOURCES.into_iter().zip(repair.sources()));
            TransitionVersion::Repair
        }
        Manifest::Collector(_) => TransitionVersion::Collector,
        Manifest::General(_) => return Vec::new(),
    };
    let predecessor = manifest.predecessor().unwrap_or_default();
    let transition = Transition {
        version,
        manifest_sha256: sha256,
        predecessor_protocol_sha256: predecessor,
        successor_protocol_sha256: predecessor,
        deadline_sha256: evidence.deadline.as_ref().map(Stored::sha256).unwrap_or_default(),
        first_segment: manifest.last_ledger() + 1,
    };
    let files = supplied
        .into_iter()
        .map(|(name, digest)| Addition::new(id.path(name), Content::Supplied(digest)));
    files
        .chain([Addition::new(id.path(layout::TRANSITION), Content::Transition(transition))])
        .collect()
}
