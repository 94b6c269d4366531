//! Works out each native call's cost again. It is at least its recorded tokens and searches at its recorded rates.

use foldhash::HashMap;

use super::findings::Findings;
use super::segments::Segment;
use super::timeline::Timeline;
use crate::base::{Money, codes};
use crate::format::{CallTokens, Tokens, layout};
use crate::pricing::{Market, Price, Quirk};
use crate::rules::{Account, Call};

/// One is enough to show the damage, and a ledger can have millions.
const FAULTS_MAX: usize = 10;

pub fn check(timeline: &Timeline, found: &mut Findings) {
    for segment in &timeline.segments {
        let Some(account) = segment.account() else { continue };
        let mut prices = HashMap::default();
        let faults = account.calls.iter().filter_map(|call| {
            let fault = fault(timeline, segment, account, call, &mut prices)?;
            let late = timeline.batches.booked_late(segment.number, call);
            let (number, ended) = late.map_or((segment.number, call), |it| (it.segment, it.call));
            Some(codes::LEDGER_INVALID.at(layout::ledger(number), fault).line(ended.last_line))
        });
        found.extend(faults.take(FAULTS_MAX));
    }
}

/// `prices` are by the line that recorded their rates. There is none where the seller's own charge stands.
fn fault(
    timeline: &Timeline,
    segment: &Segment,
    account: &Account,
    call: &Call,
    prices: &mut HashMap<u32, Option<Price>>,
) -> Option<String> {
    // A line of a batch is booked at the rates of the run that reserved it.
    let ended = timeline.batches.latest(segment.number, call);
    let cost = ended.cost.as_ref().filter(|_| !ended.unbilled)?;
    let terminal = timeline.evidence.terminal(segment.number, call.index);
    let tokens = terminal.map_or(ended.tokens, |it| it.record.tokens);
    let Some((from, tokens)) = account.rates_of(call).zip(tokens) else {
        // Older releases recorded less, and a crash can lose a slot's terminal record.
        let is_due = call.names.host.is_some() && (call.slot.is_none() || tokens.is_some());
        return is_due.then(|| {
            format!("call {} has a cost, and no tokens or rates to show for it", call.index)
        });
    };
    let price = prices.entry(from.line).or_insert_with(|| {
        let market = call.names.host.map(|host| Market::of(&host, "")).unwrap_or_default();
        (!market.has(Quirk::StatesCharge)).then(|| Price::least(&from.rates))
    });
    let least = least_cost(price.as_ref()?, tokens, ended);
    (*cost < least).then(|| {
        format!(
            "call {} is booked at ${cost}, and its tokens cost ${least} at the recorded rates",
            call.index
        )
    })
}

fn least_cost(price: &Price, tokens: CallTokens, call: &Call) -> Money {
    let tokens = Tokens {
        input_tokens: tokens.input.into(),
        cached_input_tokens: tokens.cache_reads.into(),
        cache_write_input_tokens: tokens.cache_writes.into(),
        output_tokens: tokens.output.into(),
        searches: tokens.searches.into(),
        ..Tokens::default()
    };
    price.cost(&tokens, call.names.tier)
}
