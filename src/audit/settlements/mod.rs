//! Settlements of holds. Each stored one is derived afresh, from the ledgers of its time and the
//! bytes that it embeds, by the same functions that make a new one.

mod by_usage_v1;
mod metered;
#[cfg(test)]
mod tests;

pub use by_usage_v1::{UsageProof, prove};

use super::findings::Findings;
use super::timeline::Timeline;
use crate::base::{codes, label};
use crate::format::{CallId, HeldCall, HoldSettlement, SettlementBasis, layout};
use crate::rules::{Call, SettledHolds};

pub fn check(timeline: &Timeline, found: &mut Findings) {
    let (mut previous, mut first_segment) = (timeline.plan.sha256, 1);
    let mut before = SettledHolds::default();
    for (number, stored) in (1..).zip(&timeline.evidence.settlements) {
        if stored.path() != layout::settlement(number) {
            found.missing(&layout::settlement(number), "a later settlement exists");
        }
        let follows = stored.record.previous_sha256 == previous
            && (first_segment..=timeline.evidence.last_segment() + 1)
                .contains(&stored.record.first_segment);
        let fault = if follows {
            fault(timeline, &stored.record, &before)
        } else {
            Some("it does not follow from the plan and the settlements before it".into())
        };
        found.extend(fault.map(|fault| codes::SETTLEMENT_INVALID.at(stored.path(), fault)));
        before.apply(&stored.record.basis);
        (previous, first_segment) = (stored.sha256(), stored.record.first_segment);
    }
}

fn fault(
    timeline: &Timeline,
    settlement: &HoldSettlement,
    before: &SettledHolds,
) -> Option<String> {
    let holds = match &settlement.basis {
        SettlementBasis::ByHand { cost_usd, .. }
        | SettlementBasis::ByStatus { cost_usd, .. }
        | SettlementBasis::ByBatch { cost_usd, .. }
            if cost_usd.is_negative() =>
        {
            false
        }
        SettlementBasis::ByHand { call, .. } => match was_held(timeline, settlement, call, None) {
            Ok(holds) => holds,
            Err(reason) => return Some(reason),
        },
        SettlementBasis::ByStatus { status, calls, .. } => {
            calls.iter().all(|call| was_held(timeline, settlement, call, Some(*status)) == Ok(true))
        }
        SettlementBasis::ByBatch { id, calls, .. } => calls.iter().all(|call| {
            was_held(timeline, settlement, call, None) == Ok(true) && is_line_of(timeline, id, call)
        }),
        SettlementBasis::ByUsage(groups) => {
            let segments = settlement.first_segment - 1;
            match prove(
                timeline,
                &settlement.evidence_base64,
                segments,
                settlement.recorded_at,
                before,
            ) {
                Ok(proof) => proof.groups == *groups,
                Err(reason) => return Some(reason),
            }
        }
    };
    (!holds).then(|| "its calls and amounts do not match the evidence".into())
}

fn was_held(
    timeline: &Timeline,
    settlement: &HoldSettlement,
    call: &HeldCall,
    status: Option<u16>,
) -> Result<bool, String> {
    if is_in_unread_parent(timeline, call) {
        return Ok(true);
    }
    let ended_in = || latest_call(timeline, &call.ledger, call.index)?.http_status();
    Ok(held_call(timeline, &call.ledger, call.index)? == *call
        && layout::segment_of(&call.ledger) < Some(settlement.first_segment)
        && status.is_none_or(|status| ended_in() == Some(status)))
}

fn is_line_of(timeline: &Timeline, batch: &str, call: &HeldCall) -> bool {
    let batches = &timeline.batches.all;
    let id = layout::segment_of(&call.ledger).map(|segment| CallId { segment, call: call.index });
    let buyer = id.and_then(|id| batches.line(id)).map(|line| line.buyer);
    buyer.is_some() && buyer == batches.find(batch)
}

/// The call of that name, with its late outcome if it has one.
pub fn latest_call<'e>(timeline: &Timeline<'e>, ledger: &str, index: u32) -> Option<&'e Call> {
    let call = timeline.evidence.ledger_named(ledger)?.record.account.call(index)?;
    Some(layout::segment_of(ledger).map_or(call, |segment| timeline.batches.latest(segment, call)))
}

/// Such a settlement lowers nothing, and a note says that the parents were not checked.
fn is_in_unread_parent(timeline: &Timeline, call: &HeldCall) -> bool {
    let mut parents =
        timeline.evidence.budget.anchor.iter().flat_map(|anchor| &anchor.record.parents);
    timeline.evidence.ledger_named(&call.ledger).is_none()
        && parents.any(|parent| parent.name == *call.ledger && parent.sha256 == call.ledger_sha256)
}

/// The call of that name, or why it cannot be settled.
pub fn held_call(timeline: &Timeline, name: &str, index: u32) -> Result<HeldCall, String> {
    let ledger = timeline
        .evidence
        .ledger_named(name)
        .ok_or(format!("no ledger that was read is called {name}"))?;
    let segment = layout::segment_of(name).and_then(|number| timeline.segment(number));
    if segment.is_some_and(|segment| !segment.seal_holds) {
        return Err(format!("{name} is not sealed; record a recovery first"));
    }
    match latest_call(timeline, name, index) {
        Some(call) if call.is_unresolved() => Ok(HeldCall {
            ledger: label(name),
            ledger_sha256: ledger.sha256(),
            index,
            reservation_usd: call.reservation.clone(),
        }),
        Some(_) => Err(format!("call {index} of {name} is not held: a ledger has its cost")),
        None => Err(format!("{name} has no call {index}")),
    }
}
