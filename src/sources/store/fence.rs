//! What a store's runs reached, and what attestor could not see of it.

use std::collections::{BTreeMap, BTreeSet};

use crate::audit::{Audit, Segment};
use crate::format::{ChargeDoubt, DirectAccess, ReachedHost, layout};
use crate::report::BlindSpotKind::{MissingRates, NoFence, UnknownZone};
use crate::report::{BlindSpot, ReviewItem, ReviewKind, unseen_hosts};

/// Each with its least watched treatment in any run.
pub fn hosts(audit: &Audit) -> Vec<ReachedHost> {
    let all: BTreeSet<_> = audit.evidence.hosts.iter().flat_map(|log| &log.record.lines).collect();
    all.into_iter()
        .map(|host| (host.name, *host))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

fn spots_beside_hosts<'a>(segments: &'a [Segment]) -> impl Iterator<Item = BlindSpot> + 'a {
    let models = |applies: fn(ChargeDoubt) -> bool| {
        let doubts = segments.iter().filter_map(Segment::account).flat_map(|it| &it.doubts);
        doubts.filter(move |(_, doubt)| applies(*doubt)).map(|(model, _)| model)
    };
    let unfenced = segments.iter().filter(|segment| {
        let fence = segment.native_operator().and_then(|it| it.protocol.fence.as_ref());
        fence.is_some_and(|fence| fence.direct != DirectAccess::Denied)
    });
    let spots = [
        BlindSpot::of(MissingRates, models(ChargeDoubt::may_be_low)),
        BlindSpot::of(NoFence, unfenced.map(|segment| segment.number)),
        BlindSpot::of(UnknownZone, models(|doubt| doubt == ChargeDoubt::UnknownZone)),
    ];
    spots.into_iter().flatten()
}

pub fn blind_spots(audit: &Audit) -> Vec<BlindSpot> {
    unseen_hosts(&hosts(audit)).chain(spots_beside_hosts(&audit.timeline.segments)).collect()
}

/// A host is listed for the first run that reached it so.
pub fn review_items(audit: &Audit) -> Vec<ReviewItem> {
    let (mut items, mut known) = (Vec::new(), BTreeSet::new());
    for segment in &audit.timeline.segments {
        let reached = audit.evidence.reached_by(segment.number).iter().copied();
        let new: Vec<_> = reached.filter(|host| known.insert(*host)).collect();
        let of_hosts = unseen_hosts(&new).map(|spot| (layout::hosts(segment.number), spot));
        let others =
            spots_beside_hosts(std::slice::from_ref(segment)).map(|it| (segment.path(), it));
        items.extend(of_hosts.chain(others).map(|(path, spot)| {
            ReviewItem::new(
                ReviewKind::Unknown,
                None,
                path,
                ("unseen", &spot),
                spot.words(usize::MAX),
            )
        }));
    }
    items
}
