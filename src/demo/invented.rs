//! An invented provider and worker. Seeded, so every demo has the same figures.

use fastrand::Rng;
use serde::Serialize;
use serde_json::Value;

use crate::base::{Digest, Money, json, label};
use crate::format::{BankCall, RequestKey, RowFile, Stage, Tokens, Usage};
use crate::rules::Reservation;

pub const PREPARATION_CALLS: usize = 3;
const PROVIDER: &str = "demo";
const MODEL: &str = "invented-1";
const OUTPUT_LIMIT: u64 = 4096;
const WORDS: [&str; 8] =
    ["ferry", "lantern", "quarry", "ledger", "meadow", "compass", "anvil", "harbour"];
/// What one [`TraceStep`] adds to a row, near enough.
const STEP_BYTES: usize = 290;

pub fn scenario(number: usize) -> String {
    format!("case-{:03}", number + 1)
}

/// A call that is answered.
pub struct InventedCall {
    pub reservation: Reservation,
    pub usage: Usage,
    pub cut: bool,
    /// What a bank keeps of it.
    pub banked: BankCall<Value>,
}

pub struct Invented {
    rng: Rng,
    row_bytes: usize,
}

/// A real row is mostly a trace: nested, with many small fields.
#[derive(Serialize)]
struct Measurement {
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
        Reservation {
            stage,
            provider: label(PROVIDER),
            model: label(MODEL),
            request: self.digest(),
            amount: Money::new(26_240, 5),
            ..Reservation::default()
        }
    }

    /// Priced at $5 in and $25 out for a million tokens.
    pub fn usage(&mut self, cut: bool) -> Usage {
        let input = self.rng.u64(300..3000);
        let output = if cut { OUTPUT_LIMIT } else { self.rng.u64(20..400) };
        Usage {
            tokens: Tokens { input_tokens: input, output_tokens: output, ..Tokens::default() },
            cost: Money::new((input * 5 + output * 25) as i64, 6),
            cost_source: Some(label("invented")),
            provider: Some(label(PROVIDER)),
            model: Some(label(MODEL)),
        }
    }

    pub fn bank_call(&mut self, request: Digest, usage: Usage, cut: bool) -> BankCall<Value> {
        let reply = serde_json::json!([{ "kind": "assistant", "content": [{ "kind": "text", "text": self.word() }] }]);
        BankCall::new(RequestKey::Sha256(request), usage, (!cut).then_some(reply))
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
        let (kind, cached) = (self.word(), self.rng.bool());
        TraceStep { step, kind, elapsed_ms, cached, parent: step.checked_sub(1), candidates }
    }

    /// `cut` makes it reach its token limit.
    pub fn call(&mut self, stage: Stage, cut: bool) -> InventedCall {
        let (reservation, usage) = (self.reservation(stage), self.usage(cut));
        let banked = self.bank_call(reservation.request, usage.clone(), cut);
        InventedCall { reservation, usage, cut, banked }
    }

    /// A whole preparation. `cut` makes its last call reach the token limit.
    pub fn preparation(&mut self, cut: bool) -> Vec<InventedCall> {
        (1..=PREPARATION_CALLS)
            .map(|number| self.call(Stage::Formation, cut && number == PREPARATION_CALLS))
            .collect()
    }

    pub fn digest(&mut self) -> Digest {
        Digest::of(self.rng.u64(..).to_le_bytes())
    }

    /// The bytes of a row with this evidence, filled up to the size of a row.
    pub fn row(&mut self, evidence: &RowFile) -> Vec<u8> {
        let steps = self.row_bytes.saturating_sub(json::row(evidence).len()) / STEP_BYTES;
        evidence.encode(&Measurement {
            output: self.word(),
            trace: (0..steps).map(|step| self.step(step)).collect(),
        })
    }
}
