//! The reports as one HTML page. `report.html` lays it out, and escapes all that it is given.

use std::collections::BTreeSet;

use anyhow::Result;
use askama::Template;

use super::matrix::Matrix;
use super::parts::text_or;
use super::text::plain;
use super::{money, slots, verification};
use crate::base::Dollars::Rounded;
use crate::base::{DollarColumns, Meant, Money, Time, place};
use crate::report::{
    CallView, Dossier, LedgerView, Reconciliation, ReviewItem, SlotsReport, Subtotal, Verification,
};

/// The entries of one list that a page shows. `export` has them all.
const LISTED_MAX: usize = 500;

struct Bar<'a> {
    ledger: &'a LedgerView,
    /// In percent of the longest bar.
    reported: f64,
    held: f64,
}

/// One of the totals at the top of the page.
struct Figure {
    name: &'static str,
    rounded: String,
    exact: String,
    meaning: &'static str,
}

#[derive(Template)]
#[template(path = "report.html", config = "src/render/askama.toml")]
struct Html<'a> {
    subject: &'a str,
    verification: &'a Verification,
    money: &'a Reconciliation,
    slots: &'a SlotsReport,
    matrix: Matrix,
    figures: Vec<Figure>,
    bars: Vec<Bar<'a>>,
    /// What someone needs who has only this page.
    facts: Vec<(&'static str, String)>,
    /// The first of those that may have been billed.
    calls: Vec<CallView>,
    /// The totals by task, by model and by host.
    subtotals: Vec<(&'static str, &'a [Subtotal])>,
    columns: DollarColumns,
    /// The items to review, in groups of one kind.
    review: Vec<&'a [ReviewItem]>,
}

impl Html<'_> {
    fn spent(&self, amount: &Option<Money>) -> String {
        self.columns.cell(amount.as_ref(), Meant::About)
    }

    fn held(&self, amount: &Option<Money>) -> String {
        self.columns.cell(amount.as_ref(), Meant::AtMost)
    }
}

fn ids(call: &CallView) -> String {
    let ids: Vec<_> = call.ids().map(|id| plain(id)).collect();
    ids.join(" ")
}

/// Splits a message at its backticks. Every second piece is code.
fn pieces(message: &str) -> Vec<String> {
    let is_paired = message.matches('`').count().is_multiple_of(2);
    if is_paired { message.split('`').map(plain).collect() } else { vec![plain(message)] }
}

fn share(part: Option<&Money>, whole: f64) -> f64 {
    let percent = part.map_or(0.0, Money::approximate) / whole * 100.0;
    if percent.is_finite() { percent.clamp(0.0, 100.0) } else { 0.0 }
}

fn figures(money: &Reconciliation) -> Vec<Figure> {
    let figure = |name, amount: Option<&Money>, meant, meaning| Figure {
        name,
        rounded: text_or(amount.map(|amount| Rounded.of(amount, meant)), "unknown"),
        exact: text_or(amount.map(|amount| format!("${}", amount.denoised())), "unknown"),
        meaning,
    };
    let spent = money.totals.reported_usd.as_ref();
    let mut figures = vec![match money.totals.is_lower_bound() {
        true => figure(
            "Spent, at least",
            spent,
            Meant::AtLeast,
            "on answered calls; others may be missing",
        ),
        false => figure("Spent", spent, Meant::About, "on answered calls"),
    }];
    if !money.settlements.is_empty() {
        figures.push(figure(
            "Settled",
            Some(&money.totals.settled_usd),
            Meant::About,
            "on calls whose cost was learnt later",
        ));
    }
    let held = if money.totals.calls_unknown == 0 {
        Some(&Money::ZERO)
    } else {
        money.totals.held_usd.as_ref()
    };
    figures.push(figure("Held", held, Meant::AtMost, "for calls of unknown outcome"));
    if let Some(unread) = &money.totals.unread_parents_usd {
        figures.push(figure(
            "Earlier runs",
            Some(unread),
            Meant::AtMost,
            "at most; their ledgers were not read",
        ));
    }
    let exposure = money.totals.ceiling(money.verdict);
    figures.push(figure(
        "Exposure",
        exposure,
        Meant::AtMost,
        "the most that the calls on record can have cost",
    ));
    figures
}

pub fn page(subject: &str, dossier: &Dossier, verification: &Verification) -> Result<String> {
    let money = &Reconciliation::of(dossier);
    let exposure = |it: &LedgerView| {
        [&it.reported_usd, &it.held_usd].into_iter().flatten().map(Money::approximate).sum()
    };
    let longest = money.ledgers.iter().map(exposure).fold(0.0, f64::max);
    let bars = money.ledgers.iter().map(|ledger| Bar {
        ledger,
        reported: share(ledger.reported_usd.as_ref(), longest),
        held: share(ledger.held_usd.as_ref(), longest),
    });
    let mut subtotals = vec![
        ("Task", &money.by_task[..]),
        ("Model", &money.by_model[..]),
        ("Host", &money.by_host[..]),
    ];
    subtotals.retain(|(_, groups)| !groups.is_empty());
    let (mut calls, mut span, mut answered_by) = (Vec::new(), None, BTreeSet::new());
    for call in dossier.records.calls() {
        span = call
            .not_before
            .map(|at| {
                span.map_or([at; 2], |[first, last]: [Time; 2]| [first.min(at), last.max(at)])
            })
            .or(span);
        answered_by
            .extend(call.model.zip(call.served_model).filter(|(asked, served)| asked != served));
        if calls.len() < LISTED_MAX && !call.unbilled {
            calls.push(call);
        }
    }
    let answered_by: Vec<_> = answered_by
        .iter()
        .map(|(asked, served)| format!("{served} answered for {asked}"))
        .collect();
    let hosts: Vec<_> =
        money.hosts.iter().map(|it| format!("{} ({})", it.name, it.treatment)).collect();
    let reviewers = verification.reviews.iter().flat_map(|check| &check.reviewers);
    let reviewers: Vec<_> = reviewers.map(ToString::to_string).collect();
    let signer = verification.attestation.as_ref().and_then(|check| check.signed_by());
    let mut facts = vec![
        (
            "Calls made",
            span.map_or(String::new(), |[first, last]| {
                format!("{} to {}", first.with_digits(0), last.with_digits(0))
            }),
        ),
        ("Models", answered_by.join("; ")),
        ("Hosts reached", hosts.join(", ")),
        ("Signed by", text_or(signer, "nobody, as far as this page was shown")),
        ("Reviewed by", reviewers.join(", ")),
        ("Digest of the evidence", dossier.evidence_sha256().to_string()),
        (
            "Page made",
            format!("{} by attestor {}", Time::now().with_digits(0), env!("CARGO_PKG_VERSION")),
        ),
    ];
    facts.retain(|(_, text)| !text.is_empty());
    let of_ledgers = money.ledgers.iter().flat_map(|it| [&it.reported_usd, &it.held_usd]);
    let of_groups = subtotals
        .iter()
        .flat_map(|(_, groups)| *groups)
        .flat_map(|it| [&it.reported_usd, &it.held_usd]);
    let html = Html {
        subject,
        verification,
        money,
        slots: &SlotsReport::of(dossier, false),
        matrix: Matrix::of(&dossier.records.slots()),
        figures: figures(money),
        bars: bars.collect(),
        columns: Rounded.columns(of_ledgers.chain(of_groups).flatten()),
        facts,
        calls,
        subtotals,
        review: verification.review.chunk_by(|a, b| a.kind == b.kind).collect(),
    };
    Ok(html.render()?)
}
