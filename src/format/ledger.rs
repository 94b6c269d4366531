//! One line of a ledger: a reservation, or what became of one.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::event::Stage;
use super::replies::{KeptReply, RequestOutline};
use super::slot::SlotKey;
use super::usage::{RecordedRates, Tokens};
use crate::base::json::{self, require};
use crate::base::{Digest, Label, Malformed, Money, Time, named};

pub const LINE_BYTES_MAX: usize = 1 << 20;
pub const TEXT_CHARS_MAX: usize = 256;

named! {
    #[derive(Default)]
    Outcome {
        /// Written before the send. With nothing after it, the call may or may not have been billed.
        #[default]
        Reserved = "reserved",
        Completed = "completed",
        /// It cost more than its reservation.
        Overrun = "overrun",
        /// It failed in a way that may have been billed, so its reservation stays held.
        Uncertain = "uncertain",
    }
}

impl Outcome {
    /// The reservation is still held, because nobody knows what the call cost.
    pub fn is_unresolved(self) -> bool {
        matches!(self, Self::Reserved | Self::Uncertain)
    }
}

named! {
    /// Why a call cost more than its reservation.
    OverrunCause {
        /// The server wrote more than the request allowed.
        OutputLimitIgnored = "output-limit-ignored",
        /// The request set no limit, and the model wrote more than its `max_output_tokens`.
        OutputAboveMaximum = "output-above-maximum",
        InputAboveBound = "input-above-bound",
        /// A dearer tier or model answered, or the provider's own charge was higher.
        DearerThanPriced = "dearer-than-priced",
        /// Only the owner's figure bounded the call, and that was too low.
        AboveOwnersBound = "above-owners-bound",
    }
}

/// Why what is booked for a call that was answered may not be what the provider billed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChargeDoubt {
    /// This and the next two leave the call held.
    MissingUsage,
    ContradictoryUsage,
    /// The request used this, and tokens do not show its cost.
    UnpricedFeature(Label),
    /// A kind of cache write that has no rate, and was priced as input.
    UnpricedCache(Label),
    /// A level of service that has no rates, and was priced as the standard one.
    UnpricedTier(Label),
    /// The name of a rate that is not known. The nearest one stood in.
    GuessedRate(Label),
    /// This model answered, and has no price. The model that was asked for stood in.
    UnpricedModel(Label),
    /// A region that may cost more, and has no rates.
    UnpricedRegion(Label),
    /// A data zone may have served it, so it was priced as the dearest.
    UnknownZone,
    /// The provider may have run this tool, and its fee has no count or no price.
    UnknownFee(Label),
    /// The owner's rate of this name is below the price list's.
    BelowList(Label),
    /// The price list was over 30 days old.
    OldList,
}

impl ChargeDoubt {
    /// Whether the provider may have billed more than was booked or is held.
    pub fn may_be_low(self) -> bool {
        !matches!(
            self,
            Self::MissingUsage
                | Self::ContradictoryUsage
                | Self::UnpricedFeature(_)
                | Self::UnknownZone
                | Self::BelowList(_)
                | Self::OldList
        )
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LedgerLine {
    pub index: u32,
    pub provider: Label,
    pub model: Label,
    pub request_sha256: Digest,
    #[serde(deserialize_with = "text_or_number")]
    pub reservation_usd: Money,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<SlotKey>,
    #[serde(default, deserialize_with = "optional", skip_serializing_if = "Option::is_none")]
    pub actual_cost_usd: Option<Money>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_class: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_kind: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_code: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_parameter: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,

    // Only native ledgers have the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded_at: Option<Time>,
    /// If it was synced together with earlier lines, the offset of the first of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_start: Option<u64>,
    /// It reserves a line of a batch, whose outcome may come in a later segment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub batch_line: bool,
    /// It is a *late* outcome, of the call with this `index` in that earlier segment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_in: Option<u32>,
    /// The provider's own id for the request, to look it up by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// Settled at zero because it never connected, or was turned away with a status that is free.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unbilled: bool,
    /// The id that was sent with the request. It is on disk before the request leaves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_request_id: Option<String>,
    /// Every other id that the provider gave the call, in a header or in the reply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub provider_ids: Vec<String>,
    /// The variable that names the upstream, unless it is the protocol's usual one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream: Option<Label>,
    /// Where it was sent. Only a reservation has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Label>,
    /// The model that the reply says answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub served_model: Option<Label>,
    /// The level of service that the reply names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_tier: Option<Label>,
    /// The model's rates, on its first reservation at this host in the ledger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rates: Option<RecordedRates>,
    /// The price list from which those rates come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_list_sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outline: Option<RequestOutline>,
    /// The digest of the call's terminal record, which is written next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminal_sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overrun_cause: Option<OverrunCause>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<ChargeDoubt>,
    /// A call that belongs to no slot has no terminal record, so its tokens and stop reason are here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Tokens>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<KeptReply>,
}

/// Older writers left JSON numbers. Their digits are read as written, never through a float.
fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Money, D::Error> {
    optional(deserializer)?.ok_or_else(|| D::Error::custom("an amount is null"))
}

fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Money>, D::Error> {
    let raw = Option::<&RawValue>::deserialize(deserializer)?;
    raw.map(|raw| raw.get().trim_matches('"').parse().map_err(D::Error::custom)).transpose()
}

impl LedgerLine {
    pub fn reservation(
        index: u32,
        provider: Label,
        model: Label,
        request: Digest,
        amount: Money,
    ) -> Self {
        Self {
            index,
            provider,
            model,
            request_sha256: request,
            reservation_usd: amount,
            ..Self::default()
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let line: Self = json::decode(bytes)?;
        let fits = |text: &Label| text.chars().count() <= TEXT_CHARS_MAX;
        let named = [line.provider, line.model].iter().all(|name| !name.is_empty() && fits(name));
        require(named, "provider and model have 1 to 256 characters")?;
        let details = [line.failure_kind, line.provider_code, line.provider_parameter];
        require(details.iter().flatten().all(fits), "a failure detail has at most 256 characters")?;
        require(
            line.recorded_at.is_some() || !line.has_native_details(),
            "it has fields of a native line, and no time",
        )?;
        let status = line.http_status;
        require(status.is_none_or(|status| (100..600).contains(&status)), "no such HTTP status")?;
        let detailed =
            details.iter().any(Option::is_some) || line.error_class.is_some() || status.is_some();
        let message = "only a call that failed has failure details";
        require(!detailed || line.outcome == Outcome::Uncertain || line.unbilled, message)?;
        Ok(line)
    }

    /// Whether it has a field that only native ledgers have, and that `Call` does not keep.
    pub fn has_native_details(&self) -> bool {
        self.client_request_id.is_some()
            || !self.provider_ids.is_empty()
            || self.upstream.or(self.host).or(self.served_model).or(self.service_tier).is_some()
            || self.rates.is_some()
            || self.outline.is_some()
            || self.terminal_sha256.is_some()
            || self.overrun_cause.is_some()
            || !self.doubts.is_empty()
            || self.tokens.is_some()
            || self.stop_reason.is_some()
            || self.reply.is_some()
            || self.batch_line
            || self.reserved_in.is_some()
    }

    pub fn encode(&self) -> Vec<u8> {
        let is_native = self.recorded_at.is_some();
        // Only the reference collector needs sorted keys, and sorting takes longer than all the rest.
        if is_native { json::row(self) } else { json::journal(self) }
    }
}
