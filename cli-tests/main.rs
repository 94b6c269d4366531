//! Transcripts of the binary.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod common;
mod inspect;
mod profile;
