//! What banks can prove in a store whose ledger lines do not say what a call was for, and whose
//! rows may have formed from a parent run's bank.

use crate::audit::attempts::CallRef;
use crate::audit::charges::pair_off;
use crate::audit::timeline::Timeline;
use crate::base::Digest;
use crate::format::{BankName, Generation, SlotId, layout};
use crate::store::{BankFiles, Resaved, Stored};

/// Whether the bank that an attempt recorded accounts for each of its calls.
pub fn accounts_for_calls(files: &BankFiles, calls: &[CallRef]) -> bool {
    let Some(finished) = &files.finished else {
        return files
            .pending
            .as_ref()
            .is_some_and(|bank| bank.record.reserved as usize >= calls.len());
    };
    let costs = calls.iter().filter_map(|it| Some((it.call.cost.clone()?, ())));
    let (_, unpaired) = pair_off(finished.record.costs.clone(), costs.collect());
    finished.record.costs.len() == calls.len() && unpaired == 0
}

/// Whether a sibling of this slot recorded the bank with that digest, rather than the parent run.
pub fn was_recorded_here(timeline: &Timeline, slot: SlotId, bank: Digest) -> bool {
    let row_from_it =
        |slot: SlotId| timeline.rows[slot].filter(|row| row.record.bank == Some(bank));
    let is_imported = |slot| row_from_it(slot).is_some() && timeline.attempts.of(slot).is_empty();
    let recorded = |slot| row_from_it(slot).is_some_and(|row| row.record.replayed_calls == 0);
    !timeline.plan.family(slot).any(is_imported) && timeline.plan.family(slot).any(recorded)
}

/// The file under `--parents` that has the name of the scenario's bank, but not its digest.
pub fn misnamed_parent_bank<'e>(
    timeline: &Timeline<'e>,
    slot: SlotId,
) -> Option<&'e Stored<Option<Resaved>>> {
    let scenario = timeline.plan.scenarios[timeline.plan.scenario_of(slot)];
    let path = BankName { scenario, generation: Generation::First }.path();
    timeline.evidence.parents.as_ref()?.namesake(layout::file_name(&path))
}
