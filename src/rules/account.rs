//! The accounting of one ledger: which lines may follow which, and what they add up to.
//!
//! A line of a batch may outlast the run that reserved it. Its outcome is then a *late* line in a later ledger, which
//! adds the cost to that ledger, and releases the hold that the sealed one still shows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use internment::Intern;

use crate::base::{Digest, Label, Money, Time};
use crate::format::{
    CallId, CallTokens, Charge, ChargeDoubt, KeptReply, LedgerLine, Outcome, RecordedRates,
    RequestOutline, Seal, SlotKey, Stage,
};

/// Where a call went, and what answered it. A store can have millions of calls, and only a few of these.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallNames {
    pub provider: Label,
    pub model: Label,
    /// The variable that names its upstream, unless it is the usual one.
    pub upstream: Option<Label>,
    pub host: Option<Label>,
    pub served_model: Option<Label>,
    pub tier: Option<Label>,
}

/// A reservation and what became of it.
#[derive(Clone)]
pub struct Call {
    pub index: u32,
    pub names: Intern<CallNames>,
    pub request: Digest,
    pub reservation: Money,
    pub slot: Option<SlotKey>,
    pub stage: Option<Stage>,
    pub reserved_at: Option<Time>,
    pub outcome: Outcome,
    pub cost: Option<Money>,
    pub unbilled: bool,
    pub is_batch_line: bool,
    pub reserved_line: u32,
    /// The reservation's line, until there is a settlement.
    pub last_line: u32,
    /// The last line of a call that is held, free or overrun, for its ids and its cause. An answered
    /// call's is not kept, because a store can have millions.
    pub details: Option<Box<LedgerLine>>,
    /// The digest that the settlement gives the call's terminal record.
    pub terminal: Option<Box<Digest>>,
    /// If the settlement has them.
    pub tokens: Option<CallTokens>,
    /// An answered call's ids at the provider, with spaces between them.
    pub ids: Option<Box<str>>,
    /// From its reservation to its last line, rounded up. Only native lines have times.
    pub seconds: u32,
}

impl Call {
    /// As the line has it, with no outcome yet.
    fn reserved_by(line: &LedgerLine, number: u32) -> Self {
        Self {
            index: line.index,
            names: Intern::new(CallNames {
                provider: line.provider,
                model: line.model,
                upstream: line.upstream,
                host: line.host,
                served_model: None,
                tier: None,
            }),
            request: line.request_sha256,
            reservation: line.reservation_usd.clone(),
            slot: line.slot,
            stage: line.stage,
            reserved_at: line.recorded_at,
            outcome: Outcome::Reserved,
            cost: None,
            unbilled: false,
            is_batch_line: line.batch_line,
            reserved_line: number,
            last_line: number,
            terminal: None,
            tokens: None,
            ids: None,
            seconds: 0,
            details: None,
        }
    }

    /// Whether both have the same reservation of the same request.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.names.provider, self.names.model, self.request)
            == (other.names.provider, other.names.model, other.request)
            && (self.slot, self.stage) == (other.slot, other.stage)
            && self.reservation == other.reservation
    }

    fn end_with(&mut self, line: LedgerLine, number: u32) {
        self.outcome = line.outcome;
        self.cost = line.actual_cost_usd.clone();
        self.unbilled = line.unbilled;
        self.last_line = number;
        self.terminal = line.terminal_sha256.map(Box::new);
        self.tokens = line.tokens.and_then(|tokens| tokens.totals());
        self.names = Intern::new(CallNames {
            served_model: line.served_model,
            tier: line.service_tier,
            ..*self.names
        });
        let span = self.reserved_at.zip(line.recorded_at);
        self.seconds = span.map_or(0, |(from, until)| from.seconds_until(until));
        if line.outcome == Outcome::Completed && !line.unbilled {
            let ids: Vec<_> =
                line.request_id.iter().chain(&line.provider_ids).map(String::as_str).collect();
            (self.ids, self.details) = ((!ids.is_empty()).then(|| ids.join(" ").into()), None);
        } else {
            self.details = Some(Box::new(line));
        }
    }

    pub fn is_unresolved(&self) -> bool {
        self.outcome.is_unresolved()
    }

    /// Only a call that failed has one.
    pub fn http_status(&self) -> Option<u16> {
        self.details.as_ref()?.http_status
    }

    pub fn charge(&self) -> Option<Charge> {
        let cost = self.cost.clone().filter(|_| !self.unbilled)?;
        Some(Charge {
            request: self.request,
            provider: self.names.provider,
            model: self.names.model,
            cost,
        })
    }

    /// A line that repeats the reservation, as every settlement must.
    pub fn line(&self, outcome: Outcome) -> LedgerLine {
        let amount = self.reservation.clone();
        let line = LedgerLine::reservation(
            self.index,
            self.names.provider,
            self.names.model,
            self.request,
            amount,
        );
        let client_request_id = self.details.as_ref().and_then(|it| it.client_request_id.clone());
        LedgerLine {
            outcome,
            slot: self.slot,
            stage: self.stage,
            client_request_id,
            upstream: self.names.upstream,
            ..line
        }
    }
}

/// Older releases recorded no host.
pub type ModelAtHost = (Label, Option<Label>);

/// The rates that a reservation recorded, which apply from its line on.
#[derive(Clone)]
pub struct RatesFrom {
    pub line: u32,
    pub rates: RecordedRates,
    /// The price list that some of them were taken from.
    pub list_sha256: Option<Digest>,
    /// They are those for the lines of a batch.
    pub are_batch_rates: bool,
}

/// The outcome of a line that an earlier segment reserved.
#[derive(Clone)]
pub struct LateOutcome {
    pub reserved_in: u32,
    /// It has the line's index there, and nothing that only a reservation records.
    pub call: Call,
}

impl LateOutcome {
    pub fn origin(&self) -> CallId {
        CallId { segment: self.reserved_in, call: self.call.index }
    }
}

/// A reply in a segment's file.
#[derive(Clone)]
pub struct ReplyEntry {
    pub call: u32,
    /// Set if it came with a late outcome.
    pub reserved_in: Option<u32>,
    pub is_batch_line: bool,
    /// A run's shelf shares it, since a second copy of a million would double their memory.
    pub reply: Arc<KeptReply>,
}

impl ReplyEntry {
    /// The call that bought it, given the segment whose file it is in.
    pub fn origin(&self, segment: u32) -> CallId {
        CallId { segment: self.reserved_in.unwrap_or(segment), call: self.call }
    }
}

#[derive(Clone, Default)]
pub struct Account {
    /// A bare ledger's is not known.
    pub maximum: Option<Money>,
    pub calls: Vec<Call>,
    pub late: Vec<LateOutcome>,
    /// With what the late outcomes cost.
    pub reported: Money,
    pub held: Money,
    /// The holds in earlier ledgers that the late outcomes have ended.
    pub released: Money,
    /// The line of the first overrun.
    pub overrun: Option<u32>,
    pub lines: u32,
    /// The rates of each model at each host. They change only where one host
    /// serves several regions.
    pub rates: BTreeMap<ModelAtHost, Vec<RatesFrom>>,
    /// Each with the model that was asked for.
    pub doubts: BTreeSet<(Label, ChargeDoubt)>,
    /// In the order of their frames in the segment's file.
    pub replies: Vec<ReplyEntry>,
    pub outlines: Vec<RequestOutline>,
}

impl Account {
    pub fn under(maximum: Option<Money>) -> Self {
        Self { maximum, ..Self::default() }
    }

    /// What the ledger adds to the store's exposure. With late outcomes that can be below zero.
    pub fn exposure(&self) -> Money {
        let own = &self.reported + &self.held;
        // With nothing to take off, the amount keeps its digits, which admissions hash.
        if self.late.is_empty() { own } else { &own - &self.released }
    }

    /// How many of its kept replies to ordinary calls are a model's, and no rejection.
    pub fn usable_replies(&self) -> usize {
        self.replies.iter().filter(|it| !it.is_batch_line && !it.reply.is_rejection()).count()
    }

    /// Each reply, with where its frames start in the segment's file.
    pub fn placed_replies(&self) -> impl Iterator<Item = (u64, &ReplyEntry)> {
        self.replies.iter().scan(0, |end, entry| {
            let start = *end;
            *end += u64::from(entry.reply.bytes);
            Some((start, entry))
        })
    }

    pub fn next_index(&self) -> u32 {
        self.calls.last().map_or(1, |call| call.index.saturating_add(1))
    }

    pub fn has_room_for(&self, amount: &Money) -> bool {
        self.maximum.as_ref().is_none_or(|maximum| &self.exposure() + amount <= *maximum)
    }

    pub fn position(&self, index: u32) -> Option<usize> {
        self.calls.binary_search_by_key(&index, |call| call.index).ok()
    }

    pub fn call(&self, index: u32) -> Option<&Call> {
        self.calls.get(self.position(index)?)
    }

    /// The rates under which a call was reserved.
    pub fn rates_of(&self, call: &Call) -> Option<&RatesFrom> {
        let all = self.rates.get(&(call.names.model, call.names.host))?;
        all[..all.partition_point(|from| from.line <= call.reserved_line)].last()
    }

    pub fn seal(&self, ledger: Digest) -> Seal {
        Seal {
            journal_sha256: ledger,
            reported_usd: self.reported.clone(),
            held_usd: self.held.clone(),
        }
    }

    /// Counts a line that could not be read, so that later ones keep their numbers.
    pub fn skip_line(&mut self) {
        self.lines += 1;
    }

    /// Accounts the next line. A reservation that breaks a rule is still held, if it can be told
    /// from the others: its call may have been sent all the same.
    pub fn apply(&mut self, line: LedgerLine) -> Result<(), &'static str> {
        self.lines += 1;
        match (line.outcome, line.reserved_in) {
            (Outcome::Reserved, None) => self.reserve(line),
            (Outcome::Reserved, Some(_)) => Err("a reservation cannot be a late outcome"),
            (_, None) => self.settle(line),
            (_, Some(reserved_in)) => self.settle_late(reserved_in, line),
        }
    }

    fn reserve(&mut self, mut line: LedgerLine) -> Result<(), &'static str> {
        if line.index < self.next_index() {
            return Err("a reservation repeats an index");
        }
        if !line.reservation_usd.is_positive() {
            return Err("a reservation must be above zero");
        }
        let verdict = if line.index > self.next_index() {
            Err("a reservation skips an index, so lines are missing before it")
        } else if line.actual_cost_usd.is_some() || line.unbilled {
            Err("a reservation cannot have a cost")
        } else if self.overrun.is_some() {
            Err("a reservation follows an overrun")
        } else if !self.has_room_for(&line.reservation_usd) {
            Err("a reservation passes the ledger's maximum")
        } else {
            Ok(())
        };
        self.held += &line.reservation_usd;
        if let Some(rates) = line.rates.take() {
            let from = RatesFrom {
                line: self.lines,
                rates,
                list_sha256: line.price_list_sha256,
                are_batch_rates: line.batch_line,
            };
            self.rates.entry((line.model, line.host)).or_default().push(from);
        }
        self.outlines.extend(line.outline.take());
        let call = Call::reserved_by(&line, self.lines);
        let details = line.client_request_id.is_some().then(|| Box::new(line));
        self.calls.push(Call { details, ..call });
        verdict
    }

    fn settle(&mut self, line: LedgerLine) -> Result<(), &'static str> {
        let position = self
            .position(line.index)
            .ok_or("a call's outcome is recorded, but not its reservation")?;
        let call = &self.calls[position];
        if call.outcome != Outcome::Reserved {
            return Err("a call's outcome is recorded twice");
        }
        if !call.is_same_as(&Call::reserved_by(&line, self.lines)) {
            return Err("a call's outcome does not match its reservation");
        }
        self.count_outcome(&line, call.is_batch_line)?;
        if line.actual_cost_usd.is_some() {
            self.held -= &line.reservation_usd;
        }
        self.calls[position].end_with(line, self.lines);
        Ok(())
    }

    /// Whether the earlier ledger has such a line is for the audit to check.
    fn settle_late(&mut self, reserved_in: u32, line: LedgerLine) -> Result<(), &'static str> {
        self.count_outcome(&line, true)?;
        if line.actual_cost_usd.is_some() {
            self.released += &line.reservation_usd;
        }
        let reserved = Call::reserved_by(&line, self.lines);
        let mut call = Call { is_batch_line: true, reserved_at: None, ..reserved };
        call.end_with(line, self.lines);
        self.late.push(LateOutcome { reserved_in, call });
        Ok(())
    }

    fn count_outcome(
        &mut self,
        line: &LedgerLine,
        is_batch_line: bool,
    ) -> Result<(), &'static str> {
        let fits = match (line.outcome, &line.actual_cost_usd) {
            (Outcome::Completed, Some(cost)) if line.unbilled => *cost == Money::ZERO,
            (Outcome::Completed, Some(cost)) => {
                !cost.is_negative() && *cost <= line.reservation_usd
            }
            (Outcome::Overrun, Some(cost)) => *cost > line.reservation_usd && !line.unbilled,
            (Outcome::Uncertain, None) => !line.unbilled,
            _ => false,
        };
        if !fits {
            return Err("a call's cost does not fit its outcome and its reservation");
        }
        if let Some(cost) = &line.actual_cost_usd {
            self.reported += cost;
        }
        if line.outcome == Outcome::Overrun {
            self.overrun.get_or_insert(self.lines);
        }
        self.doubts.extend(line.doubts.iter().map(|doubt| (line.model, *doubt)));
        let (call, reserved_in) = (line.index, line.reserved_in);
        self.replies.extend(line.reply.map(|reply| ReplyEntry {
            call,
            reserved_in,
            is_batch_line,
            reply: reply.into(),
        }));
        Ok(())
    }
}

/// What is left of an allowance after these segments, and so the next one's maximum.
pub fn remaining<'a>(allowance: &Money, segments: impl IntoIterator<Item = &'a Account>) -> Money {
    segments.into_iter().fold(allowance.clone(), |left, account| &left - &account.exposure())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::label;

    fn reservation(index: u32, cents: i64) -> LedgerLine {
        LedgerLine::reservation(
            index,
            label("p"),
            label("m"),
            Digest::of("same"),
            Money::new(cents, 2),
        )
    }

    fn settlement(index: u32, cents: i64, outcome: Outcome, cost: Option<i64>) -> LedgerLine {
        LedgerLine {
            outcome,
            actual_cost_usd: cost.map(|cost| Money::new(cost, 2)),
            ..reservation(index, cents)
        }
    }

    #[test]
    fn each_rule_refuses_its_line() {
        for (line, reason) in [
            (reservation(1, 10), "repeats an index"),
            (reservation(3, 10), "skips an index"),
            (reservation(2, 0), "above zero"),
            (reservation(2, 91), "passes the ledger's maximum"),
            (settlement(2, 10, Outcome::Completed, Some(1)), "not its reservation"),
            (settlement(1, 11, Outcome::Completed, Some(1)), "does not match"),
            (settlement(1, 10, Outcome::Completed, Some(11)), "does not fit"),
            (settlement(1, 10, Outcome::Completed, Some(-1)), "does not fit"),
            (settlement(1, 10, Outcome::Overrun, Some(10)), "does not fit"),
            (settlement(1, 10, Outcome::Uncertain, Some(0)), "does not fit"),
        ] {
            let mut account = Account::under(Some(Money::new(1, 0)));
            account.apply(reservation(1, 10)).unwrap();
            assert!(account.apply(line).unwrap_err().contains(reason), "{reason}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn totals_match_a_count_in_cents(calls in prop::collection::vec((1..500_i64, 0..=100_i64, 0..3_u8), 0..30)) {
            let mut account = Account::default();
            for (index, (cents, ..)) in (1..).zip(&calls) {
                account.apply(reservation(index, *cents)).unwrap();
            }
            let (mut reported, mut held) = (0, 0);
            for (position, &(cents, percent, fate)) in calls.iter().enumerate().rev() {
                let (index, cost) = (position as u32 + 1, cents * percent / 100);
                match fate {
                    0 => account.apply(settlement(index, cents, Outcome::Completed, Some(cost))).unwrap(),
                    1 => account.apply(settlement(index, cents, Outcome::Uncertain, None)).unwrap(),
                    _ => (),
                }
                if fate == 0 { reported += cost } else { held += cents }
            }
            prop_assert_eq!((account.reported, account.held), (Money::new(reported, 2), Money::new(held, 2)));
        }
    }
}
