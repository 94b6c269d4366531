//! Checks the hash chain, and replays the events through the state machine.

use super::findings::Findings;
use crate::base::codes;
use crate::format::layout;
use crate::rules::History;
use crate::store::Evidence;

pub fn replay(evidence: &Evidence, found: &mut Findings) -> History {
    let plan = &evidence.plan;
    let mut history = History::new(plan);
    let mut before = (0, plan.sha256, layout::PLAN);
    for event in &evidence.events {
        let (previous_index, previous_sha256, previous_path) = before;
        before = (event.record.index, event.sha256(), event.path());
        if event.record.index > previous_index + 1 {
            let why = format!(
                "the history goes from event {previous_index} to event {}",
                event.record.index
            );
            found.missing(&layout::event(previous_index + 1), why);
        } else if event.record.previous != previous_sha256 {
            // The link cannot say which of its ends was changed, so both are named.
            let forward = format!("its digest is not the one that {} names", event.path());
            found.add(codes::CHAIN_BROKEN.at(previous_path, forward));
            let backward = format!("it does not record the digest of {previous_path}");
            found.add(codes::CHAIN_BROKEN.at(event.path(), backward));
        }
        if evidence
            .event(previous_index)
            .is_some_and(|it| it.record.recorded_at > event.record.recorded_at)
        {
            found.add(
                codes::EVENT_BACKDATED
                    .at(event.path(), format!("it is dated before {previous_path}")),
            );
        }
        let change = &event.record.change;
        let Some(slot) = plan.id(change.key) else {
            found.add(
                codes::EVENT_ILLEGAL.at(event.path(), format!("{} is not in the plan", change.key)),
            );
            continue;
        };
        let bank = evidence.bank_state(history.bank(plan, slot));
        if let Err(reason) = history.check(plan, slot, event.record.index, change, bank) {
            found.add(codes::EVENT_ILLEGAL.at(event.path(), format!("{}: {reason}", change.key)));
        }
        history.record(plan, slot, event.record.index, change, bank);
    }
    history
}
