//! Counts each call once.
//!
//! Logs and buffers repeat a call under one id. A trace has ids of its own, so its lines are paired
//! with a slot's recorded calls by time, and each line that is left over is one more call.

use foldhash::{HashMap, HashSet};

use super::evals::Eval;
use super::prices::GivenPrices;
use super::sends;
use super::slots::Slot;
use crate::base::{Label, Money, Time};
use crate::format::{REPLAY_ID_PREFIX, SlotKey};
use crate::report::Attribution;
use crate::sources::inspect::evidence::{
    HttpResponse, ModelEvent, ModelReply, ModelUsage, Sent, TaskEvidence,
};

pub struct CountedCall<'a> {
    pub key: Option<SlotKey>,
    /// The one witness that it is counted in.
    pub witness: &'a str,
    pub index: u32,
    pub line: Option<u32>,
    pub at: Option<Time>,
    pub model: Option<Label>,
    pub response: Option<&'a HttpResponse>,
    pub standing: CallStanding,
    pub usage: Option<&'a ModelUsage>,
    /// As Inspect recorded it, or else by the price list.
    pub cost: Option<Money>,
    /// The most that it can have cost, if its outcome is unknown and anything bounds it.
    pub bound: Option<Money>,
    pub attribution: Attribution,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallStanding {
    Answered,
    Pending,
    Error,
    Unmetered,
    /// Inspect records the usage first, and the cost in a later version.
    CostMissing,
    TraceOnly,
    /// It failed, and the provider's SDK sent it again.
    Retried,
    /// The provider turned it away, which is free.
    Refused,
    /// `attestor run` served it from its store, so the log's cost was not paid again.
    Replayed,
}

impl CountedCall<'_> {
    pub fn is_answered(&self) -> bool {
        self.standing == CallStanding::Answered
    }

    pub fn is_unknown(&self) -> bool {
        !matches!(
            self.standing,
            CallStanding::Answered | CallStanding::Refused | CallStanding::Replayed
        )
    }

    pub fn cost(&self) -> Option<&Money> {
        self.cost.as_ref()
    }

    pub fn is_priced_by_list(&self) -> bool {
        self.cost.is_some() && self.usage.is_some_and(|usage| usage.cost.is_none())
    }
}

/// Recorded calls that no trace shows in full.
#[derive(Clone, Copy, Default)]
pub struct Untraced {
    pub pending: usize,
    pub ended: usize,
}

/// All calls, slot by slot, and then those that name no slot.
pub fn count<'a>(
    evidence: &TaskEvidence,
    prices: &GivenPrices,
    slots: &mut [Slot<'a>],
    evals: &[Eval<'a>],
) -> (Vec<CountedCall<'a>>, Untraced) {
    let counter = CallCounter::of(evidence, prices);
    let traced: Vec<_> = evals.iter().map(Traced::of).collect();
    let (mut calls, mut untraced) = (Vec::new(), Untraced::default());
    for slot in slots {
        let first = calls.len();
        let recorded = recorded(slot);
        let in_row = slot.row().into_iter().flat_map(|row| &row.sample.calls);
        let in_row: HashSet<_> = in_row.map(|call| &call.id).collect();
        for &(witness, call) in &recorded {
            calls.extend(counter.calls(slot.key, witness, call, in_row.contains(&call.id)));
        }
        let mut unpaired: Vec<_> = recorded.iter().map(|(_, call)| *call).collect();
        for eval in &traced {
            let left = eval.pair(slot.key, &mut unpaired, &mut untraced);
            calls.extend(left.into_iter().map(|send| counter.trace_only(eval.witness, send)));
        }
        untraced.add(&unpaired);
        calls[first..].sort_by_key(|call| call.at);
        slot.calls = first..calls.len();
    }
    for eval in &traced {
        calls.extend(eval.of_slot(None).iter().map(|send| counter.trace_only(eval.witness, send)));
    }

    (calls, untraced)
}

impl Untraced {
    fn add(&mut self, calls: &[&ModelEvent]) {
        let pending = calls.iter().filter(|call| matches!(call.reply, ModelReply::Pending)).count();
        self.pending += pending;
        self.ended += calls.len() - pending;
    }
}

/// The version of each call that says most, and the first witness that has it. In order of time.
fn recorded<'a>(slot: &Slot<'a>) -> Vec<(&'a str, &'a ModelEvent)> {
    let worth = |call: &ModelEvent| match &call.reply {
        ModelReply::Pending => 0,
        ModelReply::Error | ModelReply::Unmetered => 1,
        ModelReply::Used(ModelUsage { cost: None, .. }) => 2,
        ModelReply::Used(_) => 3,
    };
    let (mut calls, mut positions) = (Vec::<(&str, &ModelEvent)>::new(), HashMap::default());
    for record in &slot.records {
        for call in record.sample.retried_calls.iter().chain(&record.sample.calls) {
            let position = *positions.entry(&call.id).or_insert(calls.len());
            match calls.get_mut(position) {
                Some(known) if worth(call) > worth(known.1) => *known = (record.witness, call),
                Some(_) => (),
                None => calls.push((record.witness, call)),
            }
        }
    }
    calls.sort_by_key(|(_, call)| call.at);
    calls
}

/// Turns records into counted calls.
struct CallCounter<'e> {
    evidence: &'e TaskEvidence,
    prices: &'e GivenPrices,
    /// The models that Inspect had prices for, in each run. A retry does not inherit them.
    priced: HashSet<(usize, Label)>,
}

impl<'e> CallCounter<'e> {
    fn of(evidence: &'e TaskEvidence, prices: &'e GivenPrices) -> Self {
        let mut counter = Self { evidence, prices, priced: HashSet::default() };
        let events = evidence
            .records()
            .flat_map(|it| it.sample.calls.iter().chain(&it.sample.retried_calls));
        let with_cost =
            events.filter(|event| event.usage().is_some_and(|usage| usage.cost.is_some()));
        counter.priced = with_cost.map(|event| counter.run_and_model(event)).collect();
        counter
    }

    fn run_and_model(&self, event: &ModelEvent) -> (usize, Label) {
        (
            self.evidence.logs.partition_point(|log| Some(log.record.spec.created) <= event.at),
            event.model,
        )
    }

    /// Each request of the event that may have been billed, or else the last one.
    fn calls<'a>(
        &self,
        key: SlotKey,
        witness: &'a str,
        event: &'a ModelEvent,
        in_row: bool,
    ) -> Vec<CountedCall<'a>> {
        let failed = sends::of(event);
        let cost = event
            .usage()
            .and_then(|usage| usage.cost.clone().or_else(|| self.prices.cost(event.model, usage)));
        let id = failed.last.and_then(|response| response.request_id.as_ref());
        let is_replay = id.is_some_and(|id| id.starts_with(REPLAY_ID_PREFIX));
        let standing = match &event.reply {
            _ if failed.all_free => CallStanding::Refused,
            ModelReply::Used(_) if is_replay => CallStanding::Replayed,
            ModelReply::Pending => CallStanding::Pending,
            ModelReply::Error => CallStanding::Error,
            ModelReply::Unmetered => CallStanding::Unmetered,
            ModelReply::Used(_)
                if cost.is_none() && self.priced.contains(&self.run_and_model(event)) =>
            {
                CallStanding::CostMissing
            }
            ModelReply::Used(_) => CallStanding::Answered,
        };
        let call = |standing, response| CountedCall {
            key: Some(key),
            witness,
            index: 0,
            line: None,
            at: event.at,
            model: Some(event.model),
            response,
            standing,
            usage: None,
            cost: (standing == CallStanding::Refused).then_some(Money::ZERO),
            bound: match standing {
                CallStanding::Answered | CallStanding::Refused | CallStanding::Replayed => None,
                _ => self.prices.bound(event),
            },
            attribution: match standing {
                _ if !in_row => Attribution::Interrupted,
                CallStanding::Error | CallStanding::Retried | CallStanding::Refused => {
                    Attribution::Retry
                }
                _ => Attribution::Row,
            },
        };
        let mut calls: Vec<_> =
            failed.earlier.iter().map(|response| call(CallStanding::Retried, *response)).collect();
        calls.push(match standing {
            CallStanding::Refused => call(standing, event.responses.last()),
            CallStanding::Replayed => CountedCall {
                usage: event.usage(),
                cost: Some(Money::ZERO),
                ..call(standing, failed.last)
            },
            _ => CountedCall { usage: event.usage(), cost, ..call(standing, failed.last) },
        });
        calls
    }

    /// Its request is not known, so the price list cannot bound it.
    fn trace_only<'a>(&self, witness: &'a str, send: &Sent) -> CountedCall<'a> {
        CountedCall {
            key: send.key,
            witness,
            index: 0,
            line: Some(send.line),
            at: Some(send.at),
            model: send.model,
            response: None,
            standing: CallStanding::TraceOnly,
            usage: None,
            cost: None,
            bound: self.prices.call_usd_max.clone(),
            attribution: Attribution::Unmatched,
        }
    }
}

/// One eval's lines, by slot.
struct Traced<'a> {
    witness: &'a str,
    /// A call is recorded before it is traced, so one recorded outside these times is not here.
    times: std::ops::RangeInclusive<Time>,
    sends: HashMap<Option<SlotKey>, Vec<&'a Sent>>,
}

impl<'a> Traced<'a> {
    fn of(eval: &Eval<'a>) -> Self {
        let mut sends = HashMap::<_, Vec<_>>::default();
        eval.sends.iter().for_each(|send| sends.entry(send.key).or_default().push(*send));
        let last = eval.sends.iter().map(|send| send.at).max().unwrap_or(eval.span.at);
        Self { witness: eval.trace.path(), times: eval.span.at..=last, sends }
    }

    fn of_slot(&self, key: Option<SlotKey>) -> &[&'a Sent] {
        self.sends.get(&key).map_or(&[], Vec::as_slice)
    }

    /// Takes this eval's calls out of `calls`, and returns the lines beyond them.
    fn pair(
        &self,
        key: SlotKey,
        calls: &mut Vec<&ModelEvent>,
        untraced: &mut Untraced,
    ) -> Vec<&'a Sent> {
        let sends = self.of_slot(Some(key));
        let within = |call: &mut &ModelEvent| call.at.is_none_or(|at| self.times.contains(&at));
        let own: Vec<_> = calls.extract_if(.., within).collect();
        // Each call takes the first free line that is no older than itself.
        let (mut paired, mut left) = (0, Vec::new());
        for &send in sends {
            match own.get(paired) {
                Some(call) if call.at <= Some(send.at) => paired += 1,
                _ => left.push(send),
            }
        }
        // If a clock was set back, only the numbers can be compared.
        let by_number = left.len().min(own.len() - paired);
        left.truncate(left.len() - by_number);
        let (paired, unpaired) = own.split_at(paired + by_number);
        untraced.add(unpaired);
        // A line ends before its call is recorded as answered.
        let answered = paired.iter().filter(|call| call.usage().is_some()).count();
        untraced.ended += answered.saturating_sub(sends.iter().filter(|it| it.ended).count());
        left
    }
}
