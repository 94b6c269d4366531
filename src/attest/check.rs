//! Compares an attestation with the evidence as it is now. Nothing here does I/O.

use foldhash::{HashMap, HashSet};

use super::sifted::SiftedStatement;
use super::statement::{DigestSet, Statement};
use super::supplied::SuppliedStatement;
use crate::base::{Finding, Money, codes};
use crate::format::layout;
use crate::report::{AddedSince, Claims, Dossier, LedgerClaim, LedgerView, SealState, Verdict};
use crate::store::File;

/// `outside` are the files from outside the evidence that could be found.
pub fn check(
    attestation: &SuppliedStatement,
    SiftedStatement { rest: statement, is_named }: &SiftedStatement,
    dossier: &Dossier,
    outside: &[File],
) -> (Vec<Finding>, AddedSince) {
    let (files, attested) = (dossier.files, &statement.predicate.claims);
    let others: HashSet<&str> = statement.subject.iter().map(|subject| &*subject.name).collect();
    let named = |name: &str| match files.binary_search_by(|file| (*file.path).cmp(name)) {
        Ok(at) => is_named[at],
        Err(_) => others.contains(name),
    };
    let mut findings = subjects(statement, dossier, outside, named);
    let intact = findings.is_empty();

    let added: Vec<_> = files
        .iter()
        .zip(is_named)
        .filter(|(_, is_named)| !**is_named)
        .map(|(file, _)| file)
        .collect();
    let earlier = if added.is_empty() { None } else { dossier.records.look_back(&named) };
    for file in &added {
        if !earlier.as_ref().is_some_and(|earlier| earlier.explained.contains(&*file.path)) {
            let message = "it is not attested, and no later recovery or segment accounts for it";
            findings.push(codes::FILE_UNEXPLAINED.at(&*file.path, message));
        }
    }
    // Evidence that cannot look back gives no figures for the attested files alone.
    let is_comparable = added.is_empty() || earlier.is_some();
    let recomputed = earlier.map_or_else(|| dossier.claims(), |earlier| earlier.claims);
    let since = added_since(&recomputed, dossier, &added);
    if recomputed.events < attested.events {
        let (before, left) = (attested.events, recomputed.events);
        let message = format!("{before} events were attested, and {left} of them are left");
        findings.push(codes::HISTORY_ROLLED_BACK.says(message));
    }
    // With a file changed, or the store damaged, other figures are only to be expected.
    if intact && is_comparable && recomputed.verdict != Verdict::Damaged {
        for key in false_claims(attested, &recomputed, dossier.spending.holds_are_supplied) {
            let message = format!("its `{key}` does not match the attested files");
            findings.push(codes::CLAIM_FALSE.at(attestation.path.as_str(), message));
        }
    }
    (findings, since)
}

/// `then` is what the attested files give by themselves.
fn added_since(then: &Claims, dossier: &Dossier, added: &[&&File]) -> AddedSince {
    let is_new = |ledger: &&LedgerView| then.ledgers.iter().all(|known| known.name != ledger.name);
    let ledgers: Vec<_> = dossier.spending.ledgers.iter().filter(is_new).collect();
    AddedSince {
        files_since: added.len(),
        rows_since: dossier.progress.rows_complete.saturating_sub(then.rows_complete),
        calls_since: ledgers.iter().map(|ledger| ledger.calls).sum(),
        reported_since_usd: ledgers.iter().filter_map(|ledger| ledger.reported_usd.as_ref()).sum(),
        held_since_usd: ledgers.iter().filter_map(|ledger| ledger.held_usd.as_ref()).sum(),
        settlements_since: added
            .iter()
            .filter(|file| file.path.starts_with(layout::SETTLEMENTS))
            .count(),
    }
}

/// Finds the attested files that are gone or have changed.
fn subjects(
    statement: &Statement,
    dossier: &Dossier,
    outside: &[File],
    named: impl Fn(&str) -> bool,
) -> Vec<Finding> {
    let present: HashMap<&str, &File> = outside.iter().map(|file| (&*file.path, file)).collect();
    let included: HashSet<&str> = statement.predicate.included.iter().map(String::as_str).collect();
    // A file from outside that has moved is known by its digest, and stands in for one subject.
    let mut moved = HashMap::<_, Vec<&File>>::default();
    for file in outside.iter().filter(|file| !named(&file.path)) {
        moved.entry(file.sha256).or_default().push(file);
    }
    let mut findings = Vec::new();
    for subject in &statement.subject {
        let name = &*subject.name;
        let mut file = present.get(name).copied().or(dossier.file(name));
        if file.is_none() && included.contains(name) {
            file = moved.get_mut(&subject.digest.sha256).and_then(Vec::pop);
        }
        findings.push(match file {
            Some(file) if DigestSet::of(file) == subject.digest => continue,
            Some(_) => codes::ATTESTED_CHANGED.at(name, "it has changed since it was attested"),
            None => codes::ATTESTED_MISSING
                .at(name, "it was attested, and is gone or could not be read"),
        });
    }
    findings
}

/// The parents' ledgers, which come first, and the store's own.
fn split_ledgers(claims: &Claims) -> (&[LedgerClaim], &[LedgerClaim]) {
    let parents = claims.ledgers.iter().take_while(|it| it.seal == SealState::Parent).count();
    claims.ledgers.split_at(parents)
}

/// The keys of the claims that do not hold. One side may have read the parents and the other not.
fn false_claims(attested: &Claims, found: &Claims, holds_are_supplied: bool) -> Vec<&'static str> {
    // A settlement of a parent's call counts only for a side that has read that parent.
    let is_comparable = attested.ledgers.len() == found.ledgers.len();
    let same_settled = attested.settled_usd.is_some() == found.settled_usd.is_some()
        && (!is_comparable
            || (&attested.settled_usd, &attested.released_usd)
                == (&found.settled_usd, &found.released_usd));
    let (attested, found) = (&attested.without_settlements(), &found.without_settlements());
    let (parents, ledgers) = split_ledgers(attested);
    let (found_parents, found_ledgers) = split_ledgers(found);
    // Supplied holds are known only to whoever gives the bound, which one side may not have.
    let same_held = |a: &Option<Money>, b: &Option<Money>| {
        a == b || (holds_are_supplied && (a.is_none() || b.is_none()))
    };
    let same_ledgers = |a: &[LedgerClaim], b: &[LedgerClaim]| {
        a.len() == b.len()
            && a.iter().zip(b).all(|(a, b)| {
                (&a.name, a.sha256, a.calls, a.seal, &a.reported_usd)
                    == (&b.name, b.sha256, b.calls, b.seal, &b.reported_usd)
                    && same_held(&a.held_usd, &b.held_usd)
            })
    };
    let reported: Option<Money> = attested.ledgers.iter().map(|it| it.reported_usd.as_ref()).sum();
    let held: Option<Money> = attested.ledgers.iter().map(|it| it.held_usd.as_ref()).sum();
    let parents_hold = if parents.is_empty() {
        true
    } else if found_parents.is_empty() {
        // Parents that were not read must still match the anchor's names, digests and sum.
        let anchored = found.parents.iter().map(|it| (&it.name, it.sha256));
        let exposure = reported.as_ref().zip(held.as_ref()).map(|(reported, held)| reported + held);
        parents.iter().map(|it| (&it.name, it.sha256)).eq(anchored)
            && nearly_equal(&exposure, &found.exposure_usd)
    } else {
        same_ledgers(parents, found_parents)
    };
    // If the two sides read different ledgers, the totals can only be checked as sums.
    let (reported, held) = match parents.len() == found_parents.len() {
        true => (&found.reported_usd, &found.held_usd),
        false => (&reported, &held),
    };
    let same_exposure = same_held(&attested.exposure_usd, &found.exposure_usd)
        || nearly_equal(&attested.exposure_usd, &found.exposure_usd);
    let claims = [
        ("verdict", attested.verdict == found.verdict),
        ("events", attested.events == found.events),
        ("history_sha256", attested.history_sha256 == found.history_sha256),
        ("slots", attested.slots == found.slots),
        ("rows_complete", attested.rows_complete == found.rows_complete),
        ("parents", attested.parents == found.parents),
        ("ledgers", parents_hold && same_ledgers(ledgers, found_ledgers)),
        ("reported_usd", attested.reported_usd == *reported),
        ("held_usd", same_held(&attested.held_usd, held)),
        ("settled_usd", same_settled),
        ("exposure_usd", same_exposure),
        ("unfinished", attested.unfinished == found.unfinished),
    ];
    claims.into_iter().filter(|(_, holds)| !holds).map(|(key, _)| key).collect()
}

/// With and without the parents, exposure is summed in another order, which shows in a 28th digit.
fn nearly_equal(a: &Option<Money>, b: &Option<Money>) -> bool {
    a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| (a - b).max(b - a) < Money::new(1, 18))
}
