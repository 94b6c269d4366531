//! The reference collector's three kinds of recovery. attestor checks all, and makes the third.

pub mod collector;
pub mod earlier;
pub(super) mod plan;
pub mod transition;
