//! An invented provider and worker. Seeded, so every demo has the same figures.

use anyhow::Result;
use fastrand::Rng;
use serde::Serialize;
use serde_json::{Value, json};

use crate::base::{Digest, Money, Time, label, progress};
use crate::format::reference::ExecutionRepair;
use crate::format::{BankCall, RequestKey, SlotId, Stage, TerminalFacts, Tokens, Usage};
use crate::record::{FinishedBank, LiveSegment, Reservation, Settlement};

pub const PREPARATION_CALLS: usize = 3;
const OUTPUT_LIMIT: u64 = 4096;
const WORDS: [&str; 8] =
    ["ferry", "lantern", "quarry", "ledger", "meadow", "compass", "anvil", "harbour"];
/// What one [`TraceStep`] adds to a row, near enough.
const STEP_BYTES: usize = 290;

pub fn scenario(number: usize) -> String {
    format!("case-{:03}", number + 1)
}

pub struct Invented {
    rng: Rng,
    row_bytes: usize,
}

/// A real row is mostly a trace: nested, with many small fields.
#[derive(Serialize)]
pub struct Measurement {
    output: &'static str,
    trace: Vec<TraceStep>,
}

#[derive(Serialize)]
struct TraceStep {
    step: usize,
    kind: &'static str,
    elapsed_ms: f64,
    cached: bool,
    parent: Option<usize>,
    candidates: [Candidate; 2],
}

#[derive(Serialize)]
struct Candidate {
    id: String,
    rank: u8,
    score: f64,
    terms: [&'static str; 2],
    kept: bool,
}

impl Invented {
    pub fn new(row_bytes: usize) -> Self {
        Self { rng: Rng::with_seed(215), row_bytes }
    }

    fn word(&mut self) -> &'static str {
        WORDS[self.rng.usize(..WORDS.len())]
    }

    pub fn reservation(&mut self, stage: Stage) -> Reservation {
        let request = Digest::of(self.rng.u64(..).to_le_bytes());
        Reservation {
            stage,
            provider: label("demo"),
            model: label("invented-1"),
            request,
            amount: Money::new(26_240, 5),
        }
    }

    /// Priced at $5 in and $25 out for a million tokens.
    pub fn usage(&mut self, cut: bool) -> Usage {
        let (input, output) =
            (self.rng.u64(300..3000), if cut { OUTPUT_LIMIT } else { self.rng.u64(20..400) });
        Usage {
            tokens: Tokens { input_tokens: input, output_tokens: output, ..Tokens::default() },
            cost: Money::new((input * 5 + output * 25) as i64, 6),
            cost_source: Some(label("invented")),
            provider: Some(label("demo")),
            model: Some(label("invented-1")),
        }
    }

    pub fn bank_call(&mut self, request: Digest, usage: Usage, cut: bool) -> BankCall<Value> {
        let reply =
            json!([{ "kind": "assistant", "content": [{ "kind": "text", "text": self.word() }] }]);
        BankCall::new(RequestKey::Sha256(request), usage, (!cut).then_some(reply))
    }

    /// `taken` is roughly how much of the row its evidence takes.
    pub fn measurement(&mut self, taken: usize) -> Measurement {
        let steps = self.row_bytes.saturating_sub(taken) / STEP_BYTES;
        Measurement { output: self.word(), trace: (0..steps).map(|step| self.step(step)).collect() }
    }

    fn step(&mut self, step: usize) -> TraceStep {
        let candidates = [1, 2].map(|rank| Candidate {
            id: format!("m-{:06x}", self.rng.u32(..1 << 24)),
            rank,
            score: f64::from(self.rng.u32(..10_000)) / 1e4,
            terms: [self.word(), self.word()],
            kept: self.rng.bool(),
        });
        let elapsed_ms = f64::from(self.rng.u32(..900_000)) / 1e3;
        TraceStep {
            step,
            kind: self.word(),
            elapsed_ms,
            cached: self.rng.bool(),
            parent: step.checked_sub(1),
            candidates,
        }
    }

    /// Makes one answered call, and returns what a bank would keep of it.
    pub fn call(
        &mut self,
        segment: &mut LiveSegment,
        slot: SlotId,
        stage: Stage,
        cut: bool,
    ) -> Result<BankCall<Value>> {
        let (reservation, usage) = (self.reservation(stage), self.usage(cut));
        let index = segment.reserve(slot, reservation.clone())?;
        let stop_reason = Some(label(if cut { "max_tokens" } else { "end_turn" }));
        let facts = TerminalFacts {
            stop_reason,
            turn_stop_reason: stop_reason,
            internal_retry_count: Some(0),
            tool_calls: Some(0),
            assistant_parts: Some(vec![label("text")]),
            ..TerminalFacts::default()
        };
        segment.settle(slot, index, Settlement::Answered(usage.clone(), facts))?;
        Ok(self.bank_call(reservation.request, usage, cut))
    }

    /// Starts a slot and records all of its preparation but the last call.
    pub fn begin_preparing(&mut self, segment: &mut LiveSegment, slot: SlotId) -> Result<()> {
        segment.start(slot, 1, Time::now())?;
        for _ in 1..PREPARATION_CALLS {
            let call = self.call(segment, slot, Stage::Formation, false)?;
            segment.record(slot, call)?;
        }
        Ok(())
    }

    /// The preparation that dies: its last call is paid for and cut short, and never recorded.
    pub fn die_preparing(&mut self, segment: &mut LiveSegment, slot: SlotId) -> Result<()> {
        self.begin_preparing(segment, slot)?;
        self.call(segment, slot, Stage::Formation, true).map(drop)
    }

    /// Runs a slot to its row. A preparation that had died before is cut short again, and now
    /// leaves a refusal in its bank.
    pub fn run(
        &mut self,
        segment: &mut LiveSegment,
        slot: SlotId,
        inherited: Option<&FinishedBank>,
        mark: Option<ExecutionRepair>,
    ) -> Result<()> {
        let own = segment.formed(slot)?;
        let replayed = inherited.or(own.as_ref());
        if replayed.is_some() {
            segment.start(slot, 2, Time::now())?;
        } else {
            let cut = !segment.journal.history.steps(slot).is_empty();
            self.begin_preparing(segment, slot)?;
            let call = self.call(segment, slot, Stage::Formation, cut)?;
            segment.record(slot, call)?;
            segment.finish_bank(slot, Digest::of(self.rng.u64(..).to_le_bytes()))?;
        }
        self.call(segment, slot, Stage::Answer, false)?;
        let evidence = segment.row(slot, replayed, mark.clone(), &json!({}))?.len();
        let row = segment.row(slot, replayed, mark, &self.measurement(evidence))?;
        segment.complete(slot, &row)
    }

    /// Runs each of these slots that may start.
    pub fn run_all(
        &mut self,
        segment: &mut LiveSegment,
        slots: std::ops::Range<SlotId>,
        mark: Option<&ExecutionRepair>,
    ) -> Result<()> {
        let bar = progress::bar("generating", slots.len());
        for slot in slots {
            if segment.journal.may_start(slot) {
                self.run(segment, slot, None, mark.cloned())?;
            }
            bar.inc(1);
        }
        Ok(())
    }
}
