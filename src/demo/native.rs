//! The incident in a native store of any size: a quarter is done when the collector dies.

use anyhow::Result;

use super::{Demo, invented};
use crate::base::{Digest, Money, Time, json};
use crate::format::{Dialect, Limits, NativePlan, SegmentProtocol};
use crate::record::{self, LiveSegment};

const ARMS: [&str; 4] = ["baseline", "sparse", "dense", "hybrid"];

fn open(demo: &mut Demo) -> Result<LiveSegment> {
    let protocol =
        SegmentProtocol { collector_version: "demo".into(), ..SegmentProtocol::default() };
    demo.with_store(|_, audit, writer| {
        LiveSegment::open(audit, writer, |opening| opening.native(protocol, None))
    })
}

pub fn run_until_it_dies(demo: &mut Demo, scenarios: usize) -> Result<()> {
    let plan = NativePlan {
        version: Dialect::Native,
        created_at: Time::now(),
        scenarios: (0..scenarios).map(invented::scenario).collect(),
        arms: ARMS.map(String::from).into(),
        inputs_sha256: Digest::of("demo inputs"),
        allowance_usd: Money::new(scenarios as i64 + 1, 0),
        limits: Limits::default(),
    };
    record::create(&demo.writer()?, &json::canonical(&plan))?;
    let mut segment = open(demo)?;
    let reader = scenarios / 4 * ARMS.len() + 2;
    demo.invented.run_all(&mut segment, 0..reader, None)?;
    if scenarios > 1 {
        demo.invented.die_preparing(&mut segment, reader + 2)?;
    }
    segment.start(reader, 2, Time::now())
}

pub fn run_the_rest(demo: &mut Demo) -> Result<()> {
    let mut segment = open(demo)?;
    let slots = segment.journal.plan.slots.len();
    demo.invented.run_all(&mut segment, 0..slots, None)?;
    segment.close(false).map(drop)
}
