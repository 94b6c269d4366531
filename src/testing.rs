//! What the unit tests share.

use std::cell::Cell;

use proptest::test_runner::{Config, RngSeed};

use crate::base::{Digest, Money, Time, json};
use crate::format::{Dialect, Limits, NativePlan, ReferencePlan};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` picks others.
pub fn seeded() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    let rng_seed =
        if config.rng_seed == RngSeed::Random { RngSeed::Fixed(215) } else { config.rng_seed };
    Config { rng_seed, ..config }
}

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}

pub fn native_plan(scenarios: usize, arms: usize, allowance: &str) -> Vec<u8> {
    json::canonical(&NativePlan {
        version: Dialect::Native,
        created_at: Time::now(),
        scenarios: names("s", scenarios),
        arms: names("a", arms),
        inputs_sha256: Digest::default(),
        allowance_usd: allowance.parse().unwrap(),
        limits: Limits::default(),
    })
}

pub fn reference_plan(scenarios: usize) -> Vec<u8> {
    json::canonical(&ReferencePlan {
        version: Dialect::Reference,
        identity_sha256: Digest::default(),
        evaluated_inputs_sha256: Digest::default(),
        parent_archive_sha256: Digest::default(),
        scenarios: names("s", scenarios),
        prior_exposure_usd: Money::ZERO,
        allowance_usd: Money::new(1, 0),
    })
}

/// Kills a writer: after so many writes, one is torn, and none works again.
#[derive(Default)]
pub struct Fuse {
    writes_left: Cell<Option<u32>>,
    /// How much of the fatal write reaches the disk, in percent.
    torn_share: Cell<Option<usize>>,
}

impl Fuse {
    pub fn new(writes: u32, torn_share: usize) -> Self {
        Self { writes_left: Some(writes).into(), torn_share: Some(torn_share).into() }
    }

    pub fn burn(&self, tear: impl FnOnce(usize)) -> anyhow::Result<()> {
        if self.writes_left.get() == Some(0) {
            self.torn_share.take().map(tear);
            anyhow::bail!("killed");
        }
        self.writes_left.set(self.writes_left.get().map(|left| left - 1));
        Ok(())
    }
}
