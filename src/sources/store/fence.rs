//! What a store's runs reached, and what attestor could not see of it.

use std::collections::{BTreeMap, BTreeSet};

use crate::audit::{Audit, Segment};
use crate::format::{ChargeDoubt, FenceTerms, HostPattern, HostTreatment, ReachedHost, layout};
use crate::report::BlindSpotKind::{
    BelowList, ClearedHosts, MissingRates, NoFence, OldList, UnknownZone,
};
use crate::report::{BlindSpot, ReviewItem, ReviewKind, Unvouched, unseen_hosts};

fn terms<'a>(segment: &Segment<'a>) -> Option<&'a FenceTerms> {
    segment.native_operator()?.protocol.fence.as_ref()
}

fn reached<'a>(
    audit: &Audit<'a>,
    segment: &Segment,
) -> impl Iterator<Item = ReachedHost> + use<'a> {
    ReachedHost::of_run(audit.evidence.reached_by(segment.number))
}

fn named_with_pass<'a>(segments: &'a [Segment]) -> impl Iterator<Item = &'a String> {
    segments.iter().filter_map(|segment| terms(segment)?.pass.as_ref()).flatten()
}

/// Each with its least watched treatment in any run.
pub fn hosts(audit: &Audit) -> Vec<ReachedHost> {
    let runs = audit.evidence.hosts.iter().map(|log| ReachedHost::of_run(&log.record.lines));
    let most_watched_first: BTreeSet<_> = runs.flatten().collect();
    let by_name: BTreeMap<_, _> = most_watched_first.into_iter().map(|it| (it.name, it)).collect();
    by_name.into_values().collect()
}

fn spots_beside_hosts<'a>(segments: &'a [Segment]) -> impl Iterator<Item = BlindSpot> + 'a {
    let models = |applies: fn(ChargeDoubt) -> bool| {
        let doubts = segments.iter().filter_map(Segment::account).flat_map(|it| &it.doubts);
        doubts.filter(move |(_, doubt)| applies(*doubt)).map(|(model, _)| model)
    };
    let unfenced = segments.iter().filter(|it| terms(it).is_some_and(|it| !it.direct.is_fenced()));
    let spots = [
        BlindSpot::of(MissingRates, models(ChargeDoubt::may_be_low)),
        BlindSpot::of(NoFence, unfenced.map(|segment| segment.number)),
        BlindSpot::of(UnknownZone, models(|doubt| doubt == ChargeDoubt::UnknownZone)),
        BlindSpot::of(BelowList, models(|doubt| matches!(doubt, ChargeDoubt::BelowList(_)))),
        BlindSpot::of(OldList, models(|doubt| doubt == ChargeDoubt::OldList)),
    ];
    spots.into_iter().flatten()
}

pub fn blind_spots(audit: &Audit) -> Vec<BlindSpot> {
    let segments = &audit.timeline.segments;
    let cleared = BlindSpot::of(ClearedHosts, named_with_pass(segments));
    unseen_hosts(&hosts(audit)).chain(cleared).chain(spots_beside_hosts(segments)).collect()
}

pub fn unvouched(audit: &Audit) -> Unvouched {
    let segments = &audit.timeline.segments;
    let cleared: BTreeSet<_> =
        named_with_pass(segments).filter_map(|it| HostPattern::parse(it)).collect();
    let mut unvouched = Unvouched::default();
    for segment in segments {
        let Some(terms) = terms(segment).filter(|terms| terms.pass.is_some()) else { continue };
        let passed = reached(audit, segment).filter(|it| it.treatment == HostTreatment::Passed);
        let is_cleared = |name: &str| cleared.iter().any(|it| it.fits_recorded(name));
        unvouched.hosts.extend(passed.map(|it| it.name).filter(|name| !is_cleared(name)));
        if !terms.direct.is_fenced() {
            unvouched.unfenced_runs.push(segment.number);
        }
    }
    unvouched
}

/// A host is listed for the first run that reached it so, or that named it with `--pass`.
pub fn review_items(audit: &Audit) -> Vec<ReviewItem> {
    let (mut items, mut known, mut known_cleared) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for segment in &audit.timeline.segments {
        let alone = std::slice::from_ref(segment);
        let new: Vec<_> = reached(audit, segment).filter(|host| known.insert(*host)).collect();
        let of_hosts = unseen_hosts(&new).map(|spot| (layout::hosts(segment.number), spot));
        let newly_cleared = named_with_pass(alone).filter(|name| known_cleared.insert(*name));
        let cleared = BlindSpot::of(ClearedHosts, newly_cleared);
        let others = spots_beside_hosts(alone).chain(cleared).map(|it| (segment.path(), it));
        items.extend(of_hosts.chain(others).map(|(path, spot)| {
            let words = spot.words(usize::MAX);
            ReviewItem::new(ReviewKind::Unknown, None, path, ("unseen", &spot), words)
        }));
    }
    items
}
