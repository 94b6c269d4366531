//! The binary, as its users meet it. `testdata/README.md` describes the fixtures.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod auditing;
#[cfg(feature = "collect")]
mod batches;
#[cfg(feature = "collect")]
mod budgets;
#[cfg(feature = "collect")]
mod carrying;
mod closing;
#[cfg(feature = "collect")]
mod collecting;
mod common;
#[cfg(feature = "collect")]
mod daily;
mod damage;
#[cfg(feature = "collect")]
mod docs;
#[cfg(feature = "collect")]
mod fence;
mod findings;
#[cfg(feature = "collect")]
mod gateway;
mod guides;
mod incident;
mod inspect;
#[cfg(feature = "collect")]
mod internet;
#[cfg(feature = "collect")]
mod jobs;
#[cfg(feature = "collect")]
mod machine;
mod operator;
mod profile;
#[cfg(feature = "collect")]
mod protocols;
#[cfg(feature = "collect")]
mod providers;
mod reading;
mod real_inspect;
mod recovering;
#[cfg(feature = "collect")]
mod relaying;
#[cfg(feature = "collect")]
mod replaying;
#[cfg(feature = "collect")]
mod scripted;
#[cfg(feature = "collect")]
mod settling;
#[cfg(feature = "collect")]
mod spending;
mod stored_recoveries;
mod structure;
#[cfg(feature = "collect")]
mod trust;
#[cfg(feature = "collect")]
mod wires;
#[cfg(feature = "collect")]
mod wrapped;
#[cfg(feature = "collect")]
mod wrapping;
