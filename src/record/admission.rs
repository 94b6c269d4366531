//! Beginning a store, and admitting a segment to spend what is left of its allowance.

use anyhow::{Result, ensure};

use crate::audit::Audit;
use crate::base::{Digest, Money, json};
use crate::format::{Admission, Anchor, layout};
use crate::store::{Stored, Writer};

/// Begins a store. It is one from the moment that its plan is there.
pub fn create_store(writer: &Writer, plan: &[u8]) -> Result<()> {
    writer.folder(layout::EVENTS)?;
    writer.folder(layout::RESULTS)?;
    writer.publish(layout::PLAN, plan)
}

pub struct AdmittedSegment {
    pub number: u32,
    pub maximum: Money,
    pub admission_sha256: Digest,
}

/// Writes the next segment's admission, and before the first one the anchor.
pub fn admit_segment(audit: &Audit, writer: &Writer) -> Result<AdmittedSegment> {
    let (evidence, plan, number) = (audit.evidence, audit.plan, audit.timeline.now().ledgers + 1);
    // The reference collector, which the demo imitates, knows nothing of settlements.
    let booking = evidence.settlements.last().filter(|_| audit.timeline.is_native());
    let maximum = if booking.is_some() {
        audit.timeline.remaining()
    } else {
        audit.timeline.remaining_by_ledgers()
    };
    ensure!(maximum.is_positive(), "nothing is left of the allowance");
    ensure!(
        audit.timeline.segments.iter().all(|segment| segment.seal_holds),
        "an earlier ledger is not sealed"
    );
    let anchor_sha256 = match &evidence.budget.anchor {
        Some(anchor) => anchor.sha256(),
        None => {
            let anchor = json::canonical(&Anchor {
                plan_sha256: plan.sha256,
                allocation_usd: plan.allowance.clone(),
                parents: Vec::new(),
                prior_exposure_usd: plan.prior_exposure.clone(),
            });
            writer.publish(layout::ANCHOR, &anchor)?;
            Digest::of(anchor)
        }
    };
    let last = audit.timeline.segments.last().filter(|_| audit.timeline.is_native());
    let previous_admission_sha256 =
        last.and_then(|it| it.files.admission.as_ref()).map(Stored::sha256);
    let unlisted = previous_admission_sha256.map_or(0, |_| audit.timeline.segments.len() - 1);
    let previous = audit.timeline.segments[unlisted..]
        .iter()
        .map(|it| (layout::file_name(&it.path()).to_owned(), it.sha256()));
    let admission = json::canonical(&Admission {
        anchor_sha256,
        maximum_usd: maximum.clone(),
        previous: previous.collect(),
        previous_admission_sha256,
        raise_sha256: evidence.raises.last().map(Stored::sha256),
        settlement_sha256: booking.map(Stored::sha256),
    });
    writer.publish(&layout::admission(number), &admission)?;
    Ok(AdmittedSegment { number, maximum, admission_sha256: Digest::of(admission) })
}
