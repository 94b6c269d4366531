//! Ledgers, totals and calls.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::audit::{Audit, segments};
use crate::base::{Finding, Money, Time};
use crate::report::{
    Attribution, CallView, ChargeGroup, LedgerView, ParentName, Reconciliation, SealState, Verdict,
};
use crate::rules::Call;
use crate::store::{Ledger, Stored};

/// A ledger, and what the audit knows about it.
pub struct Book<'a> {
    ledger: &'a Stored<Ledger>,
    seal: SealState,
    segment: Option<u32>,
    attributions: Cow<'a, [Attribution]>,
}

impl<'a> Book<'a> {
    /// One whose calls belong to no segment of a store.
    fn outside(ledger: &'a Stored<Ledger>, seal: SealState) -> Self {
        Self {
            ledger,
            seal,
            segment: None,
            attributions: vec![Attribution::Outside; ledger.account.calls.len()].into(),
        }
    }

    fn calls(&self) -> impl Iterator<Item = (&'a Call, Attribution)> + '_ {
        self.ledger.record.account.calls.iter().zip(self.attributions.iter().copied())
    }

    fn view(&self) -> LedgerView {
        let account = &self.ledger.account;
        LedgerView {
            name: self.ledger.path().to_owned(),
            sha256: self.ledger.sha256(),
            calls: account.calls.len(),
            reported_usd: Some(account.reported.clone()),
            held_usd: Some(account.held.clone()),
            unresolved: account
                .calls
                .iter()
                .filter(|call| call.is_unresolved())
                .map(|call| call.index)
                .collect(),
            seal: self.seal,
            torn_bytes: self.ledger.torn_bytes,
        }
    }
}

/// Parents first.
pub fn ledgers<'a>(audit: &'a Audit) -> impl Iterator<Item = Book<'a>> {
    let parents =
        audit.evidence.parents.iter().flat_map(|parents| parents.ledgers.iter().flatten());
    let parents = parents.enumerate().map(|(position, ledger)| {
        let mut book = Book::outside(ledger, SealState::Parent);
        let imported =
            audit.attributions.imported.values().filter(|(ledger, _)| *ledger == position);
        for at in imported
            .flat_map(|(_, calls)| calls)
            .filter_map(|index| ledger.account.position(*index))
        {
            book.attributions.to_mut()[at] = Attribution::Row;
        }
        book
    });
    let segments = audit.segments.iter().zip(&audit.attributions.segments).filter_map(
        |(segment, attributions)| {
            Some(Book {
                ledger: segment.ledger()?,
                seal: segment.seal,
                segment: Some(segment.number),
                attributions: attributions.into(),
            })
        },
    );
    parents.chain(segments)
}

pub fn reconcile(audit: &Audit) -> Reconciliation {
    let books: Vec<_> = ledgers(audit).collect();
    let totals = totals(&books, Some(audit), audit.verdict(), audit.findings.clone());
    let prior = audit
        .evidence
        .budget
        .anchor
        .as_ref()
        .map_or(&audit.plan.prior_exposure, |anchor| &anchor.prior_exposure_usd);
    // The anchor vouches for the parents' sum, so whatever part of it was not read is known too.
    let read: Money = books
        .iter()
        .filter(|book| book.segment.is_none())
        .map(|book| book.ledger.account.exposure())
        .sum();
    let unread = Some(if read.is_positive() { prior - &read } else { prior.clone() })
        .filter(Money::is_positive);
    let anchored = audit.evidence.budget.anchor.iter().flat_map(|anchor| &anchor.parents);
    let rows = audit.rows.iter().flatten();
    Reconciliation {
        exposure_usd: totals
            .exposure_usd
            .as_ref()
            .map(|sum| unread.iter().fold(sum.clone(), |sum, unread| &sum + unread)),
        parents: anchored
            .map(|it| ParentName { name: it.name.clone(), sha256: it.sha256 })
            .collect(),
        unread_parents_usd: unread,
        allowance_usd: Some(audit.evidence.allowance().clone()),
        remaining_usd: Some(audit.remaining()),
        replayed_usd: Some(rows.map(|row| &row.attributed_cost - &row.cost()).sum()),
        ..totals
    }
}

/// For ledger files that lie in no store. `findings` are those of reading them.
pub fn reconcile_bare(ledgers: &[Stored<Ledger>], mut findings: Vec<Finding>) -> Reconciliation {
    findings.extend(segments::repeats(ledgers.iter()));
    for ledger in ledgers {
        findings.extend(segments::overrun(ledger));
        findings.extend(segments::torn_tail(ledger));
    }
    let books: Vec<_> =
        ledgers.iter().map(|ledger| Book::outside(ledger, SealState::Unsealed)).collect();
    // Nothing seals a bare ledger, so it is never sound.
    let verdict = Verdict::of(&findings, false).max(Verdict::Open);
    totals(&books, None, verdict, findings)
}

fn totals(
    books: &[Book],
    audit: Option<&Audit>,
    verdict: Verdict,
    findings: Vec<Finding>,
) -> Reconciliation {
    let accounts = || books.iter().map(|book| &book.ledger.account);
    let (reported, held): (Money, Money) =
        (accounts().map(|it| &it.reported).sum(), accounts().map(|it| &it.held).sum());
    let mut groups = BTreeMap::<_, (usize, Money)>::new();
    for (call, attribution) in books.iter().flat_map(Book::calls) {
        let (calls, cost) = groups.entry(attribution).or_default();
        *calls += 1;
        *cost = &*cost + call.cost.as_ref().unwrap_or(&Money::ZERO);
    }
    let uncertain_calls = picked(books, audit, |call, _| call.is_unresolved());
    Reconciliation {
        verdict,
        ledgers: books.iter().map(Book::view).collect(),
        exposure_usd: Some(&reported + &held),
        reported_usd: Some(reported),
        held_usd: Some(held),
        parents: Vec::new(),
        unread_parents_usd: None,
        allowance_usd: None,
        remaining_usd: None,
        calls_answered: accounts()
            .flat_map(|it| &it.calls)
            .filter(|call| call.charge().is_some())
            .count(),
        calls_unknown: uncertain_calls.len(),
        tokens: None,
        charges: (groups.into_iter())
            .map(|(attribution, (calls, cost))| ChargeGroup {
                attribution,
                calls,
                reported_usd: Some(cost),
            })
            .collect(),
        replayed_usd: None,
        uncertain_calls,
        leftovers: picked(books, audit, |call, attribution| {
            call.charge().is_some()
                && matches!(attribution, Attribution::Interrupted | Attribution::Unmatched)
        }),
        next: Vec::new(),
        findings,
    }
}

pub fn calls(audit: &Audit, wanted: impl Fn(&Call, Attribution) -> bool) -> Vec<CallView> {
    picked(&ledgers(audit).collect::<Vec<_>>(), Some(audit), wanted)
}

fn picked(
    books: &[Book],
    audit: Option<&Audit>,
    wanted: impl Fn(&Call, Attribution) -> bool,
) -> Vec<CallView> {
    let all = books
        .iter()
        .flat_map(|book| book.calls().map(move |(call, attribution)| (book, call, attribution)));
    let view = |(book, call, attribution): (&Book, &Call, Attribution)| {
        let (failure, place) = (call.failure.as_deref(), audit.zip(book.segment));
        let tokens =
            place.and_then(|(audit, segment)| audit.evidence.terminal(segment, call.index)?.tokens);
        CallView {
            ledger: book.ledger.path().to_owned(),
            line: Some(call.last_line),
            index: call.index,
            key: call.slot,
            stage: call.stage,
            provider: Some(call.provider.to_string()),
            model: Some(call.model.to_string()),
            request_sha256: Some(call.request),
            request_id: failure.and_then(|line| line.request_id.clone()),
            not_before: call
                .reserved_at
                .or_else(|| place.and_then(|(audit, segment)| attempt_began(audit, segment, call))),
            outcome: call.outcome,
            reservation_usd: Some(call.reservation.clone()),
            cost_usd: call.cost.clone(),
            unbilled: call.unbilled,
            error_class: failure.and_then(|line| Some(line.error_class?.to_string())),
            http_status: failure.and_then(|line| line.http_status),
            provider_code: failure.and_then(|line| Some(line.provider_code?.to_string())),
            input_tokens: tokens.map(|[input, _]| input.into()),
            output_tokens: tokens.map(|[_, output]| output.into()),
            attribution,
        }
    };
    all.filter(|(_, call, attribution)| wanted(call, *attribution)).map(view).collect()
}

fn attempt_began(audit: &Audit, segment: u32, call: &Call) -> Option<Time> {
    let attempt = audit
        .attempts
        .of(audit.plan.id(call.slot?)?)
        .iter()
        .find(|it| it.ledgers.contains(&segment))?;
    Some(audit.evidence.event(attempt.started)?.recorded_at)
}
