//! The reports as one HTML page. `report.html` lays it out, and escapes all that it is given.

use super::parts::text_or;
use anyhow::Result;
use askama::Template;

use super::matrix::Matrix;
use super::page::plain;
use super::{money, slots, verification};
use crate::base::{Money, place};
use crate::report::{Reconciliation, SlotsReport, Verification};
use crate::run::{ReviewItem, Run, RunLedger, SealState, Verdict};

/// The entries of one list that a page shows. `export` has them all.
const LISTED_MAX: usize = 500;

struct Bar<'a> {
    ledger: &'a RunLedger,
    /// In percent of the longest bar.
    reported: f64,
    held: f64,
}

/// The segments' money, in percent of the allowance.
struct Allowance<'a> {
    total: &'a Money,
    left: &'a Money,
    reported: Money,
    held: Money,
    shares: [f64; 2],
}

#[derive(Template)]
#[template(path = "report.html", config = "src/render/askama.toml")]
struct Html<'a> {
    subject: &'a str,
    verification: &'a Verification,
    money: &'a Reconciliation,
    slots: &'a SlotsReport,
    matrix: Matrix,
    bars: Vec<Bar<'a>>,
    allowance: Option<Allowance<'a>>,
    /// The items to review, in groups of one kind.
    review: Vec<&'a [ReviewItem]>,
}

fn share(part: Option<&Money>, whole: f64) -> f64 {
    let percent = part.map_or(0.0, Money::approximate) / whole * 100.0;
    if percent.is_finite() { percent.clamp(0.0, 100.0) } else { 0.0 }
}

pub fn page(subject: &str, run: &Run, verification: &Verification) -> Result<String> {
    let money = &Reconciliation::of(run);
    let exposure = |it: &RunLedger| {
        [&it.reported_usd, &it.held_usd].into_iter().flatten().map(Money::approximate).sum()
    };
    let longest = money.ledgers.iter().map(exposure).fold(0.0, f64::max);
    let bars = money.ledgers.iter().map(|ledger| Bar {
        ledger,
        reported: share(ledger.reported_usd.as_ref(), longest),
        held: share(ledger.held_usd.as_ref(), longest),
    });
    let allowance =
        money.allowance_usd.as_ref().zip(money.remaining_usd.as_ref()).map(|(total, left)| {
            let segments =
                || money.ledgers.iter().filter(|ledger| ledger.seal != SealState::Parent);
            let reported: Money = segments().filter_map(|it| it.reported_usd.as_ref()).sum();
            let sealed: Money = segments().filter_map(|it| it.held_usd.as_ref()).sum();
            // Settlements may have freed part of what the ledgers hold.
            let held = sealed.min(&(total - left) - &reported);
            let shares = [&reported, &held].map(|part| share(Some(part), total.approximate()));
            Allowance { total, left, reported, held, shares }
        });
    let html = Html {
        subject,
        verification,
        money,
        slots: &SlotsReport::of(run, false),
        matrix: Matrix::of(&run.records.slots()),
        bars: bars.collect(),
        allowance,
        review: verification.review.chunk_by(|a, b| a.kind == b.kind).collect(),
    };
    Ok(html.render()?)
}
