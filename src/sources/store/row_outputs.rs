//! Each finished slot's output, as `outputs` prints it.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::audit::Timeline;
use crate::base::{Money, json, label};
use crate::format::{Action, ProviderAttempt, Row, SlotId, SlotKey, Tokens, layout};
use crate::store::{self, Folder, Stored};

#[derive(Deserialize)]
struct RowContent {
    output: Option<Box<RawValue>>,
    /// The reference collector's name for it.
    answer: Option<Box<RawValue>>,
    provider_attempts: Vec<ProviderAttempt>,
    replayed_answers: Option<u32>,
}

#[derive(Serialize)]
pub struct RowLine {
    key: SlotKey,
    output: Option<Box<RawValue>>,
    /// Formed from a bank with a token-limit refusal. Null if the bank was not read.
    fallback: Option<bool>,
    /// What the row's own answered calls cost. A replayed preparation is no part of it.
    cost_usd: Money,
    /// The most that the attempt's calls of unknown outcome can have cost.
    held_usd: Money,
    calls: usize,
    input_tokens: u64,
    output_tokens: u64,
    /// Answer calls that an earlier attempt paid for. They are no part of the figures above.
    #[serde(skip_serializing_if = "Option::is_none")]
    replayed_answers: Option<u32>,
}

pub fn row_outputs<'a>(
    timeline: &'a Timeline,
    root: &'a Folder,
) -> impl Iterator<Item = Result<RowLine>> + 'a {
    let done = (0..timeline.rows.len())
        .filter(|slot| timeline.history.state(*slot).is_some_and(Action::is_done));
    done.filter_map(|slot| Some(line(timeline, root, slot, timeline.rows[slot]?)))
}

fn line(timeline: &Timeline, root: &Folder, slot: SlotId, row: &Stored<Row>) -> Result<RowLine> {
    let bytes = store::read_again(root, row.path(), row.sha256())?;
    let content: RowContent = json::decode_members(
        &bytes,
        &["output", "answer", "provider_attempts", "replayed_answers"],
    )?;
    let tokens = |side: fn(&Tokens) -> u64| {
        content
            .provider_attempts
            .iter()
            .map(|it| side(&it.usage.tokens))
            .fold(0, u64::saturating_add)
    };
    let calls =
        timeline.attempts.of(slot).last().into_iter().flat_map(|it| timeline.attempts.calls(it));
    let held = calls.filter(|it| {
        it.call.is_unresolved()
            && !timeline.holds.is_closed(label(&layout::ledger(it.segment)), it.call.index)
    });
    Ok(RowLine {
        key: row.record.slot,
        replayed_answers: content.replayed_answers,
        cost_usd: row.record.cost(),
        held_usd: held.map(|it| &it.call.reservation).sum(),
        calls: row.record.charges.len(),
        input_tokens: tokens(|it| it.input_tokens),
        output_tokens: tokens(|it| it.output_tokens),
        output: content.output.or(content.answer),
        fallback: timeline.is_fallback(slot),
    })
}
