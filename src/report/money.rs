//! Ledgers, calls and amounts, as any source of evidence gives them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{Digest, Dollars, Money, Time, count, named};
use crate::format::{Outcome, RecordedRates, SlotKey, Stage};
use crate::rules::Batch;

/// A total, and how far the evidence pins it down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Amount {
    Exact(Money),
    /// The true amount may be higher, by any sum.
    AtLeast(Money),
    Unknown,
}

impl Amount {
    /// The figure, whether or not it is only a lower bound.
    pub fn figure(self) -> Option<Money> {
        match self {
            Self::Exact(figure) | Self::AtLeast(figure) => Some(figure),
            Self::Unknown => None,
        }
    }

    pub fn exact(self) -> Option<Money> {
        if let Self::Exact(figure) = self { Some(figure) } else { None }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ParentName {
    pub name: String,
    pub sha256: Digest,
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct TokenTotals {
    /// All input, the cached part included.
    pub input: u64,
    /// The part of the input that was read from the provider's cache.
    pub cached_input: u64,
    pub output: u64,
}

/// The calls of one task, model or host.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Subtotal {
    pub name: String,
    pub calls_answered: usize,
    pub calls_unknown: usize,
    pub reported_usd: Option<Money>,
    pub held_usd: Option<Money>,
    /// Null unless every answered call has its counts.
    pub tokens: Option<TokenTotals>,
}

impl Subtotal {
    pub fn new(name: &str) -> Self {
        let zero = Some(Money::ZERO);
        let tokens = Some(TokenTotals::default());
        Self {
            name: name.into(),
            calls_answered: 0,
            calls_unknown: 0,
            reported_usd: zero.clone(),
            held_usd: zero,
            tokens,
        }
    }

    pub fn has_tokens(&self) -> bool {
        self.tokens.is_some()
    }

    pub fn add(&mut self, call: &CallView) {
        let sum = |a: &Option<Money>, b: &Option<Money>| Some(a.as_ref()? + b.as_ref()?);
        if call.is_held() {
            self.calls_unknown += 1;
            self.held_usd = sum(&self.held_usd, &call.reservation_usd);
        } else if call.is_answered() {
            self.calls_answered += 1;
            self.reported_usd = sum(&self.reported_usd, &call.cost_usd);
            self.tokens = self.tokens.and_then(|so_far| {
                Some(TokenTotals {
                    input: so_far.input.saturating_add(call.input_tokens?),
                    cached_input: so_far.cached_input.saturating_add(call.cached_input_tokens?),
                    output: so_far.output.saturating_add(call.output_tokens?),
                })
            });
        }
    }
}

/// Subtotals that are being added up, by name.
#[derive(Default)]
pub struct Subtotals(BTreeMap<&'static str, Subtotal>);

impl Subtotals {
    pub fn add(&mut self, name: Option<&'static str>, call: &CallView) {
        if let Some(name) = name {
            self.0.entry(name).or_insert_with(|| Subtotal::new(name)).add(call);
        }
    }

    pub fn into_list(self) -> Vec<Subtotal> {
        self.0.into_values().collect()
    }
}

/// The rates at which some runs booked one model at one host.
#[derive(Clone, Serialize, JsonSchema)]
pub struct RatesView {
    pub model: String,
    pub host: Option<String>,
    /// They are those for the lines of a batch.
    pub batch: bool,
    /// In dollars, under their names in the config. A name with `per_mtok` is for a million tokens.
    pub rates: RecordedRates,
    /// The names of those that the operator set.
    pub set_by_operator: Vec<String>,
    /// The price list that the others were taken from.
    pub price_list_sha256: Option<Digest>,
    pub runs: Vec<u32>,
}

impl RatesView {
    /// Where the rates came from, in a few words.
    pub fn origin(&self) -> String {
        let own = self.set_by_operator.join(", ");
        match self.price_list_sha256 {
            None if self.rates.values().all(|rate| !rate.is_positive()) && own.is_empty() => {
                "a server that was declared free".into()
            }
            None => "the operator's own prices".into(),
            Some(list) if own.is_empty() => format!("the price list with digest {}", list.short()),
            Some(list) => {
                format!("the price list with digest {}, but the operator set {own}", list.short())
            }
        }
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct LedgerView {
    pub name: String,
    pub sha256: Digest,
    pub calls: usize,
    pub reported_usd: Option<Money>,
    pub held_usd: Option<Money>,
    /// The holds of earlier ledgers that this one has ended, by booking lines of their batches. What those cost is
    /// part of its `reported_usd`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_usd: Option<Money>,
    /// The indices of the calls whose outcome this ledger does not have.
    pub unresolved: Vec<u32>,
    pub seal: SealState,
    /// The length of a last line that was cut short.
    pub torn_bytes: Option<usize>,
}

impl LedgerView {
    pub fn has_late_outcomes(&self) -> bool {
        self.released_usd.is_some()
    }
}

named! {
    SealState {
        /// The anchor names its digest.
        Parent = "parent",
        /// The segment's own report names the ledger.
        Original = "original",
        /// A recovery wrote the seal.
        Derived = "derived",
        /// Nothing says who wrote the seal.
        Unconfirmed = "unconfirmed",
        Unsealed = "unsealed",
    }
}

named! {
    /// What a call paid for.
    Attribution {
        Row = "row",
        /// An attempt that ended without a row.
        Interrupted = "interrupted",
        /// It failed, and its attempt went on to make a row.
        Retry = "retry",
        /// Work outside this store, which the store cannot match.
        Outside = "outside",
        Unmatched = "unmatched",
        /// The command that `attestor run` wrapped.
        Command = "command",
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct CallView {
    pub ledger: &'static str,
    /// Of its last record.
    pub line: Option<u32>,
    pub index: u32,
    pub key: Option<SlotKey>,
    pub stage: Option<Stage>,
    pub provider: Option<&'static str>,
    pub model: Option<&'static str>,
    pub request_sha256: Option<Digest>,
    /// The provider's id for it, unless that is in `answer_ids`.
    pub request_id: Option<String>,
    /// The id that attestor sent as `X-Client-Request-Id` with a request that failed or is held.
    pub client_request_id: Option<String>,
    /// Any further ids that the provider gave it.
    pub provider_ids: Vec<String>,
    /// All of the provider's ids for a call that a ledger has as answered.
    pub answer_ids: Vec<String>,
    /// The model that its reply named.
    pub served_model: Option<&'static str>,
    /// The variable that names its upstream, unless that is the protocol's usual one.
    pub upstream: Option<&'static str>,
    pub host: Option<&'static str>,
    /// If it was sent, it was sent after this time.
    pub not_before: Option<Time>,
    pub outcome: Outcome,
    pub reservation_usd: Option<Money>,
    pub cost_usd: Option<Money>,
    /// The live writer is waiting for its reply.
    pub in_flight: bool,
    /// The batch that it was bought in, by its client's id.
    pub batch: Option<&'static str>,
    /// The later ledger that has its outcome. `line` is then that of its reservation.
    pub booked_in: Option<&'static str>,
    /// Known to be free.
    pub unbilled: bool,
    pub error_class: Option<String>,
    pub http_status: Option<u16>,
    pub provider_code: Option<String>,
    pub input_tokens: Option<u64>,
    pub cached_input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub attribution: Attribution,
    /// The latest settlement that names this held call.
    pub settlement: Option<String>,
    /// Its cost by that settlement. Null while it is still held, under a ceiling or not.
    pub settled_usd: Option<Money>,
}

/// A batch that has lines whose results have not been fetched.
#[derive(Clone, Serialize, JsonSchema)]
pub struct OpenBatch {
    /// The one that its client has.
    pub id: String,
    /// The one that the provider has. It differs if only some of the lines were bought for this batch.
    pub provider_id: String,
    pub host: String,
    pub lines_outstanding: usize,
    /// What is held for them.
    pub held_usd: Money,
    /// The run that submitted it.
    pub run: u32,
    pub submitted_at: Time,
}

impl OpenBatch {
    /// `None` if it has no line outstanding.
    pub fn of(batch: &Batch, held_usd: impl FnOnce() -> Money) -> Option<Self> {
        let purchase = batch.submission.purchase.as_ref().filter(|_| batch.outstanding > 0)?;
        Some(Self {
            id: batch.submission.id.clone(),
            provider_id: purchase.id.clone(),
            host: purchase.host.to_string(),
            lines_outstanding: batch.outstanding,
            held_usd: held_usd(),
            run: batch.run,
            submitted_at: batch.submission.submitted_at,
        })
    }

    pub fn words(&self, dollars: Dollars) -> String {
        let Self { id, provider_id, host, .. } = self;
        let alias =
            if id == provider_id { String::new() } else { format!(" (there {provider_id})") };
        let (lines, held) =
            (count(self.lines_outstanding, "line"), dollars.at_most(&self.held_usd));
        format!("{id} at {host}{alias}: {lines} outstanding, {held} held")
    }
}

/// The owner's record of what held calls cost.
#[derive(Clone, Serialize, JsonSchema)]
pub struct SettlementView {
    pub path: String,
    pub recorded_at: Time,
    pub owner_words: String,
    /// A decision of the owner's, rather than a proof by a usage report.
    pub by_hand: bool,
    pub calls: usize,
    /// What it settled, in a sentence.
    pub detail: String,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct SealView {
    pub ledger: String,
    pub seal: SealState,
    pub reported_usd: Option<Money>,
    pub held_usd: Option<Money>,
}

impl From<&LedgerView> for SealView {
    fn from(ledger: &LedgerView) -> Self {
        let LedgerView { name, seal, reported_usd, held_usd, .. } = ledger.clone();
        Self { ledger: name, seal, reported_usd, held_usd }
    }
}

impl CallView {
    /// Its cost is not known, from the ledger or from a settlement.
    pub fn is_held(&self) -> bool {
        self.outcome.is_unresolved() && self.settled_usd.is_none()
    }

    /// It is a line of a batch, and its result is still to be fetched.
    pub fn is_outstanding(&self) -> bool {
        self.batch.is_some() && self.outcome == Outcome::Reserved && self.is_held()
    }

    /// It was billed, and its outcome is known.
    pub fn is_answered(&self) -> bool {
        !self.outcome.is_unresolved() && !self.unbilled
    }

    /// It was paid for in this run, and no row came of it.
    pub fn is_leftover(&self) -> bool {
        self.is_answered()
            && !matches!(
                self.attribution,
                Attribution::Row | Attribution::Outside | Attribution::Command
            )
    }

    /// Every id that the provider gave it, with the request's first.
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.request_id.iter().chain(&self.provider_ids).chain(&self.answer_ids)
    }
}
