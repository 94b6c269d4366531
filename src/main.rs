//! attestor: cap, resume and audit long, paid LLM evaluations. `docs/architecture.md` maps the modules.

// Without `collect`, parts of the writer and of the formats have no caller.
#![cfg_attr(not(feature = "collect"), allow(dead_code, unused_imports))]

mod attest;
mod audit;
mod base;
mod cli;
mod demo;
mod format;
#[cfg(feature = "collect")]
mod gateway;
#[cfg(feature = "collect")]
mod live;
mod pricing;
mod profile;
mod record;
mod recovery;
mod render;
mod report;
mod rules;
mod sources;
mod store;
#[cfg(test)]
mod testing;
#[cfg(feature = "collect")]
mod wire;

use std::process::ExitCode;

/// A large store is millions of small allocations, which this packs closer and frees faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    ExitCode::from(cli::main().code())
}
