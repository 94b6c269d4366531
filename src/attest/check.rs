//! Holds an attestation against the evidence as it is now. It is pure.

use foldhash::{HashMap, HashSet};

use super::{Attestation, DigestSet, Statement};
use crate::codes;
use crate::evidence::File;
use crate::finding::Finding;
use crate::format::money::Money;
use crate::report::{Claims, Examined, LedgerClaim, SealState, Verdict};

/// `outside` are the files from outside the evidence that could be found.
pub fn check(attestation: &Attestation, examined: &dyn Examined, outside: &[File]) -> Vec<Finding> {
    let Attestation { path, statement, .. } = attestation;
    let (files, attested) = (examined.files(), &statement.predicate.claims);
    let mut findings = subjects(statement, &files, outside);
    let intact = findings.is_empty();

    let named: HashSet<&str> = statement.subject.iter().map(|subject| &*subject.name).collect();
    let added: Vec<_> = files.iter().filter(|file| !named.contains(&*file.path)).collect();
    let since = if added.is_empty() { None } else { examined.since(&|name| named.contains(name)) };
    for file in added
        .iter()
        .filter(|file| !since.as_ref().is_some_and(|it| it.explained.contains(&*file.path)))
    {
        findings.push(codes::FILE_UNEXPLAINED.at(
            &*file.path,
            "it is not attested, and no later recovery or segment accounts for it",
        ));
    }
    let recomputed = since.map_or_else(|| Claims::of(examined), |since| since.claims);
    if recomputed.events < attested.events {
        let message = format!(
            "{} events were attested, and {} of them are left",
            attested.events, recomputed.events
        );
        findings.push(codes::HISTORY_ROLLED_BACK.says(message));
    }
    // With a file changed, or the store damaged, other figures are only to be expected.
    if intact && recomputed.verdict != Verdict::Damaged {
        let false_claims = false_claims(attested, &recomputed).into_iter();
        findings.extend(false_claims.map(|key| {
            codes::CLAIM_FALSE
                .at(path.as_str(), format!("the attested files do not give its `{key}`"))
        }));
    }
    findings
}

fn subjects(statement: &Statement, files: &[&File], outside: &[File]) -> Vec<Finding> {
    let present: HashMap<&str, &File> =
        files.iter().copied().chain(outside).map(|file| (&*file.path, file)).collect();
    let included: HashSet<&str> = statement.predicate.included.iter().map(String::as_str).collect();
    let supplied: HashMap<_, _> = outside.iter().map(|file| (file.sha256, file)).collect();
    let judged = statement.subject.iter().filter_map(|subject| {
        // A file from outside may have been moved, and is then known by its digest.
        let moved =
            supplied.get(&subject.digest.sha256).filter(|_| included.contains(&*subject.name));
        match moved.or(present.get(&*subject.name)) {
            None => {
                Some(codes::ATTESTED_MISSING.at(&*subject.name, "it was attested, and is gone"))
            }
            Some(file) if DigestSet::of(file) != subject.digest => Some(
                codes::ATTESTED_CHANGED.at(&*subject.name, "its bytes are not the attested ones"),
            ),
            Some(_) => None,
        }
    });
    judged.collect()
}

/// The keys of the claims that do not hold. One side may have read the parents and the other not.
fn false_claims(attested: &Claims, found: &Claims) -> Vec<&'static str> {
    let is_parent = |ledger: &&LedgerClaim| ledger.seal == SealState::Parent;
    let [had_parents, has_parents] =
        [attested, found].map(|claims| claims.ledgers.iter().any(|it| is_parent(&it)));
    let comparable = |claims: &'_ Claims| {
        claims.ledgers.iter().filter(|it| !is_parent(it) || (had_parents && has_parents)).count()
    };
    // An amount that either side cannot give claims nothing.
    let same = |a: &Option<Money>, b: &Option<Money>| a.is_none() || b.is_none() || a == b;
    let ledgers = attested.ledgers.iter().rev().zip(found.ledgers.iter().rev()).all(|(a, b)| {
        (&a.name, a.sha256, a.calls, a.seal) == (&b.name, b.sha256, b.calls, b.seal)
            && same(&a.reported_usd, &b.reported_usd)
            && same(&a.held_usd, &b.held_usd)
    });
    let sum = |amount: fn(&LedgerClaim) -> &Option<Money>| {
        attested.ledgers.iter().map(|it| amount(it).as_ref()).sum()
    };
    let (reported, held) = match had_parents == has_parents {
        true => (found.reported_usd.clone(), found.held_usd.clone()),
        false => (sum(|it| &it.reported_usd), sum(|it| &it.held_usd)),
    };
    // Past 28 digits the order of a sum shows, so exposure is held against the totals beside it.
    let exposure = match had_parents {
        true => reported.as_ref().zip(held.as_ref()).map(|(reported, held)| reported + held),
        false => found.exposure_usd.clone(),
    };
    let claims = [
        ("verdict", attested.verdict == found.verdict),
        ("events", attested.events == found.events),
        ("history_sha256", attested.history_sha256 == found.history_sha256),
        ("slots", attested.slots == found.slots),
        ("rows_complete", attested.rows_complete == found.rows_complete),
        ("ledgers", ledgers && comparable(attested) == comparable(found)),
        ("reported_usd", same(&attested.reported_usd, &reported)),
        ("held_usd", same(&attested.held_usd, &held)),
        ("exposure_usd", same(&attested.exposure_usd, &exposure)),
        ("unfinished", attested.unfinished == found.unfinished),
    ];
    claims.into_iter().filter(|(_, holds)| !holds).map(|(key, _)| key).collect()
}
