//! What only the reference collector's stores need.

pub(super) mod banks;
pub(super) mod parents;
pub(super) mod placement;
mod protocols;
mod rows;

pub use protocols::protocol_after;
pub use rows::execution_repair;

use super::findings::Findings;
use super::timeline::Timeline;

pub(super) fn check(timeline: &Timeline, found: &mut Findings) {
    rows::check(timeline, found);
    protocols::check(timeline, found);
}
