//! `plan.json`: the matrix of slots and the allowance. Every version decodes into one [`Plan`].

use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::slot::SlotKey;
use crate::base::json::{self, require};
use crate::base::{Digest, Malformed, Money, Time, named, version};

pub const SLOTS_MAX: usize = 1_000_000;
const NAME_CHARS: std::ops::RangeInclusive<usize> = 1..=256;
const REFERENCE_ARMS: [[&str; 3]; 4] = [
    ["automatic", "formation", "sparse"],
    ["automatic", "formation", "hybrid"],
    ["deliberate", "formation", "sparse"],
    ["deliberate", "formation", "hybrid"],
];

named! {
    /// Whose store this is. It is named by the plan's version.
    Dialect {
        /// The existing Python collector's.
        Reference = "recall-checkpoints@1",
        /// attestor's own.
        Native = "attestor-plan@1",
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReferencePlan {
    pub version: Dialect,
    pub identity_sha256: Digest,
    pub evaluated_inputs_sha256: Digest,
    pub parent_archive_sha256: Digest,
    pub scenarios: Vec<String>,
    pub prior_exposure_usd: Money,
    pub allowance_usd: Money,
}

#[derive(Serialize, Deserialize)]
pub struct NativePlan {
    pub version: Dialect,
    pub created_at: Time,
    pub scenarios: Vec<String>,
    pub arms: Vec<String>,
    pub inputs_sha256: Digest,
    pub allowance_usd: Money,
    pub limits: Limits,
}

version!(CommandPlanVersion = "attestor-plan@2");

/// The plan of a native store that wraps a command. It has no matrix.
#[derive(Serialize, Deserialize)]
pub struct CommandPlan {
    pub version: CommandPlanVersion,
    pub created_at: Time,
    pub allowance_usd: Money,
    pub deadline_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// For the whole run, from the plan's creation.
    pub deadline_seconds: Option<u32>,
    pub slot_seconds: Option<u32>,
    pub slot_cost_usd: Option<Money>,
}

/// A slot's position in the plan.
pub type SlotId = usize;

#[derive(Clone)]
pub struct Plan {
    pub dialect: Dialect,
    /// It has no slots. Each of its segments is one run of a command.
    pub wraps_command: bool,
    pub sha256: Digest,
    /// What rows and reports name as their measurement. A native plan is its own identity.
    pub identity: Digest,
    pub inputs_sha256: Digest,
    pub parent_archive: Option<Digest>,
    pub prior_exposure: Money,
    pub allowance: Money,
    pub limits: Limits,
    /// A native plan's deadline. The reference collector keeps its own in `deadline.json`.
    pub expires_at: Option<Time>,
    /// By scenario, then arm.
    pub slots: Vec<SlotKey>,
    pub arms: usize,
    /// Each scenario's SHA-256, which names its banks.
    pub scenarios: Vec<Digest>,
    ids: HashMap<SlotKey, u32>,
}

/// Stands in for a plan that cannot be read, so that the damage can still be reported.
impl Default for Plan {
    fn default() -> Self {
        Self {
            dialect: Dialect::Reference,
            wraps_command: false,
            sha256: Digest::default(),
            identity: Digest::default(),
            inputs_sha256: Digest::default(),
            parent_archive: None,
            prior_exposure: Money::ZERO,
            allowance: Money::ZERO,
            limits: Limits::default(),
            expires_at: None,
            slots: Vec::new(),
            arms: 1,
            scenarios: Vec::new(),
            ids: HashMap::default(),
        }
    }
}

impl Plan {
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        #[derive(Deserialize)]
        struct Versioned<T> {
            version: T,
        }
        let blank = Self { sha256: Digest::of(bytes), ..Self::default() };
        if json::decode_members::<Versioned<CommandPlanVersion>>(bytes, &["version"]).is_ok() {
            return blank.for_command(bytes);
        }
        match json::decode_members::<Versioned<Dialect>>(bytes, &["version"])?.version {
            Dialect::Reference => {
                let file: ReferencePlan = json::decode(bytes)?;
                require(json::canonical(&file) == bytes, NOT_CANONICAL)?;
                let plan = Self {
                    identity: file.identity_sha256,
                    inputs_sha256: file.evaluated_inputs_sha256,
                    parent_archive: Some(file.parent_archive_sha256),
                    prior_exposure: file.prior_exposure_usd,
                    allowance: file.allowance_usd,
                    ..blank
                };
                plan.with_matrix(&file.scenarios, &REFERENCE_ARMS)
            }
            Dialect::Native => {
                let file: NativePlan = json::decode(bytes)?;
                require(json::canonical(&file) == bytes, NOT_CANONICAL)?;
                let deadline = file.limits.deadline_seconds;
                let plan = Self {
                    dialect: Dialect::Native,
                    identity: blank.sha256,
                    inputs_sha256: file.inputs_sha256,
                    allowance: file.allowance_usd,
                    expires_at: deadline.map(|seconds| file.created_at.plus_seconds(seconds)),
                    limits: file.limits,
                    ..blank
                };
                let arms: Vec<_> = file.arms.iter().map(|arm| [arm.as_str()]).collect();
                plan.with_matrix(&file.scenarios, &arms)
            }
        }
    }

    fn for_command(self, bytes: &[u8]) -> Result<Self, Malformed> {
        let file: CommandPlan = json::decode(bytes)?;
        require(json::canonical(&file) == bytes, NOT_CANONICAL)?;
        require(file.allowance_usd.is_positive(), "the allowance must be above zero")?;
        Ok(Self {
            dialect: Dialect::Native,
            wraps_command: true,
            identity: self.sha256,
            allowance: file.allowance_usd,
            expires_at: file.deadline_seconds.map(|seconds| file.created_at.plus_seconds(seconds)),
            limits: Limits { deadline_seconds: file.deadline_seconds, ..Limits::default() },
            ..self
        })
    }

    fn with_matrix<const N: usize>(
        mut self,
        scenarios: &[String],
        arms: &[[&str; N]],
    ) -> Result<Self, Malformed> {
        let size = scenarios.len().saturating_mul(arms.len());
        require((1..=SLOTS_MAX).contains(&size), "a plan has between 1 and 1,000,000 slots")?;
        let mut names = scenarios.iter().map(String::as_str).chain(arms.iter().flatten().copied());
        let message = "the name of a scenario or an arm has 1 to 256 characters";
        require(names.all(|name| NAME_CHARS.contains(&name.chars().count())), message)?;
        require(self.allowance.is_positive(), "the allowance must be above zero")?;
        require(!self.prior_exposure.is_negative(), "the prior exposure cannot be negative")?;
        self.arms = arms.len();
        self.scenarios = scenarios.iter().map(Digest::of).collect();
        for scenario in scenarios {
            for arm in arms {
                let key = SlotKey::new([scenario.as_str()].into_iter().chain(*arm));
                if self.ids.insert(key, self.slots.len() as u32).is_some() {
                    return Err(Malformed::Content(format!("slot {key} is planned twice")));
                }
                self.slots.push(key);
            }
        }
        Ok(self)
    }

    pub fn id(&self, key: SlotKey) -> Option<SlotId> {
        self.ids.get(&key).map(|id| *id as usize)
    }

    pub fn scenario_of(&self, slot: SlotId) -> usize {
        slot / self.arms
    }

    /// The slots of this slot's scenario, itself included.
    pub fn family(&self, slot: SlotId) -> Range<SlotId> {
        let first = slot - slot % self.arms;
        first..first + self.arms
    }

    pub fn is_first(&self, slot: SlotId) -> bool {
        slot.is_multiple_of(self.arms)
    }
}

pub const NOT_CANONICAL: &str =
    "it was reformatted: its bytes are not in the form that a collector writes";
