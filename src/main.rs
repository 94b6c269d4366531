//! attestor: formation evidence and recovery. `docs/architecture.md` maps the modules.

mod exit;
mod finding;
mod render;
mod words;

fn main() {}
