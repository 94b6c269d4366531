//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

use crate::base::{Digest, Digests, Money, Time, json, label};
use crate::format::{
    Dialect, Limits, NativePlan, ReferencePlan, SegmentSetup, Stage, Tokens, Usage,
};
use crate::record::{LiveSegment, create_store};
use crate::recovery::CheckedStore;
use crate::rules::{Booking, CallEnding, Reservation};
use crate::store::{self, Durability, Evidence, StorePaths, Writer};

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

pub fn cents(amount: i64) -> Money {
    Money::new(amount, 2)
}

pub fn reservation(stage: Stage, amount: i64) -> Reservation {
    let (provider, model) = (label("p"), label("m"));
    Reservation { stage, provider, model, amount: cents(amount), ..Reservation::default() }
}

pub fn usage(cost: i64) -> Usage {
    let (provider, model) = (Some(label("p")), Some(label("m")));
    Usage { tokens: Tokens::default(), cost: cents(cost), cost_source: None, provider, model }
}

pub fn answered(cost: i64) -> Booking {
    Booking::Answered(usage(cost), CallEnding::default())
}

/// A new native store in a temporary folder.
pub struct TestStore {
    pub paths: StorePaths,
    _folder: tempfile::TempDir,
}

impl TestStore {
    pub fn new(scenarios: usize, arms: usize) -> Self {
        Self::with_plan(&native_plan(scenarios, arms, "1000"))
    }

    pub fn with_plan(plan: &[u8]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let paths = StorePaths::without_parents(folder.path().try_into().unwrap());
        let store = Self { paths, _folder: folder };
        create_store(&store.writer(), plan).unwrap();
        store
    }

    pub fn writer(&self) -> Writer {
        Writer::open(&self.paths.store, Durability::Unsynced).unwrap().unwrap()
    }

    pub fn load(&self) -> Evidence {
        store::load_locked(&self.paths, Digests::Sha256).unwrap()
    }

    pub fn open_segment(&self) -> LiveSegment {
        let (evidence, protocol) = (self.load(), SegmentSetup::default());
        LiveSegment::open(&CheckedStore::of(&evidence).audit, self.writer(), protocol, None)
            .unwrap()
    }
}
