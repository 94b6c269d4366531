//! Result rows. Only the members that bear on money and identity are decoded and kept.

use internment::Intern;
use serde::{Deserialize, Serialize};

use super::reference::ExecutionRepair;
use super::slot::SlotKey;
use super::usage::{self, Usage};
use crate::base::{Digest, Label, Malformed, Money, Time, json};

/// The members of a row that are evidence about the run. The rest is the measurement itself.
#[derive(Serialize, Deserialize)]
pub struct RowFile {
    pub identity_sha256: Digest,
    /// A native row names its slot here, and a reference row in the next four.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<SlotKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scenario_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    pub formation_bank_sha256: Option<Digest>,
    pub formation_replayed_calls: usize,
    pub provider_attempts: Vec<ProviderAttempt>,
    pub attributed_usage: Vec<Usage>,
    pub actual_cost_usd: Money,
    /// Includes replayed usage, so it is not a charge.
    pub cost_usd: Money,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_repair: Option<ExecutionRepair>,
    #[serde(serialize_with = "Time::with_numeric_offset")]
    pub observed_at: Time,
    /// The calls that the gateway refused a native worker. Releases up to 0.3.0 kept such a row, and wrote this
    /// beside its output.
    #[serde(default, skip_serializing)]
    pub refused_calls: u32,
    /// Why the gateway refused the calls that were wrong in themselves.
    #[serde(default, skip_serializing)]
    pub refusal: Option<Label>,
}

const MEMBERS: [&str; 16] = [
    "refusal",
    "refused_calls",
    "identity_sha256",
    "slot",
    "scenario_id",
    "path",
    "pipeline",
    "channel",
    "formation_bank_sha256",
    "formation_replayed_calls",
    "provider_attempts",
    "attributed_usage",
    "actual_cost_usd",
    "cost_usd",
    "execution_repair",
    "observed_at",
];

#[derive(Clone, Serialize, Deserialize)]
pub struct ProviderAttempt {
    pub provider: Label,
    pub model: Label,
    pub completed: bool,
    pub request_sha256: Digest,
    pub usage: Usage,
}

impl ProviderAttempt {
    pub fn answered(provider: Label, model: Label, request_sha256: Digest, usage: Usage) -> Self {
        Self { provider, model, completed: true, request_sha256, usage }
    }
}

/// A paid call as both a row and a ledger know it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Charge {
    pub request: Digest,
    pub provider: Label,
    pub model: Label,
    pub cost: Money,
}

/// What the audit keeps of a row.
#[derive(Clone)]
pub struct Row {
    /// All of a store's rows have the same, so it is held once.
    pub identity: Intern<Digest>,
    pub slot: SlotKey,
    pub bank: Option<Digest>,
    pub replayed_calls: usize,
    pub replayed_fingerprint: u64,
    pub charges: Box<[Charge]>,
    /// Of the tokens of those calls.
    pub tokens_checksum: u32,
    pub attributed_cost: Money,
    pub execution_repair: Option<Box<ExecutionRepair>>,
    pub observed_at: Time,
    pub refused_calls: u32,
    pub refusal: Option<Label>,
    /// How the row contradicts itself, if it does.
    pub inconsistency: Option<&'static str>,
}

impl Row {
    /// What its own calls cost.
    pub fn cost(&self) -> Money {
        self.charges.iter().map(|charge| &charge.cost).sum()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let file: RowFile = json::decode_members(bytes, &MEMBERS)?;
        let inconsistency = file.inconsistency();
        let slot = match (file.scenario_id, file.path, file.pipeline, file.channel, file.slot) {
            (Some(scenario), Some(path), Some(pipeline), Some(channel), _) => {
                SlotKey::new([scenario, path, pipeline, channel])
            }
            (.., Some(slot)) => slot,
            _ => return Err(Malformed::Content("it does not name its slot".into())),
        };
        let charge = |attempt: &ProviderAttempt| Charge {
            request: attempt.request_sha256,
            provider: attempt.provider,
            model: attempt.model,
            cost: attempt.usage.cost.clone(),
        };
        let replayed = file.attributed_usage.iter().take(file.formation_replayed_calls);
        Ok(Self {
            identity: Intern::new(file.identity_sha256),
            slot,
            bank: file.formation_bank_sha256,
            replayed_calls: file.formation_replayed_calls,
            replayed_fingerprint: usage::fingerprint(replayed),
            charges: file.provider_attempts.iter().map(charge).collect(),
            tokens_checksum: usage::tokens_checksum(
                file.provider_attempts.iter().map(|it| it.usage.tokens.totals()),
            ),
            attributed_cost: file.cost_usd,
            execution_repair: file.execution_repair.map(Box::new),
            observed_at: file.observed_at,
            refused_calls: file.refused_calls,
            refusal: file.refusal,
            inconsistency,
        })
    }
}

impl RowFile {
    /// A native row, with its sums worked out. `replayed` are the usages of a bank that it replayed.
    pub fn new(
        identity: Digest,
        slot: SlotKey,
        bank: Option<Digest>,
        replayed: Vec<Usage>,
        provider_attempts: Vec<ProviderAttempt>,
        observed_at: Time,
    ) -> Self {
        let formation_replayed_calls = replayed.len();
        let mut attributed_usage = replayed;
        attributed_usage.extend(provider_attempts.iter().map(|attempt| attempt.usage.clone()));
        Self {
            identity_sha256: identity,
            slot: Some(slot),
            scenario_id: None,
            path: None,
            pipeline: None,
            channel: None,
            formation_bank_sha256: bank,
            formation_replayed_calls,
            actual_cost_usd: provider_attempts.iter().map(|attempt| &attempt.usage.cost).sum(),
            cost_usd: attributed_usage.iter().map(|usage| &usage.cost).sum(),
            provider_attempts,
            attributed_usage,
            execution_repair: None,
            refused_calls: 0,
            refusal: None,
            observed_at,
        }
    }

    /// Names the slot as the reference collector does.
    pub fn into_reference(self) -> Self {
        let part =
            |index: usize| self.slot.and_then(|slot| slot.parts().nth(index).map(String::from));
        Self {
            slot: None,
            scenario_id: part(0),
            path: part(1),
            pipeline: part(2),
            channel: part(3),
            ..self
        }
    }

    /// The row's bytes: these members, then the measurement's.
    pub fn encode(&self, measurement: &impl Serialize) -> Vec<u8> {
        #[derive(Serialize)]
        struct Whole<'a, M> {
            #[serde(flatten)]
            evidence: &'a RowFile,
            #[serde(flatten)]
            measurement: &'a M,
        }
        json::row(&Whole { evidence: self, measurement })
    }

    fn inconsistency(&self) -> Option<&'static str> {
        let sent = || self.provider_attempts.iter().map(|attempt| &attempt.usage);
        let own = self.attributed_usage.get(self.formation_replayed_calls..);
        if !self.provider_attempts.iter().all(|attempt| attempt.completed) {
            Some("it lists a call that did not complete")
        } else if !own.is_some_and(|own| own.iter().eq(sent())) {
            Some("attributed_usage is not the replayed usage followed by that of its own calls")
        } else if self.actual_cost_usd != sent().map(|usage| &usage.cost).sum() {
            Some("actual_cost_usd is not the sum of its calls")
        } else if self.cost_usd != self.attributed_usage.iter().map(|usage| &usage.cost).sum() {
            Some("cost_usd is not the sum of attributed_usage")
        } else {
            None
        }
    }
}
