//! Holds an attestation against the evidence as it is now. It is pure.

use foldhash::{HashMap, HashSet};

use super::statement::{Attestation, DigestSet, Statement};
use crate::base::{Finding, Money, codes};
use crate::run::{Claims, LedgerClaim, Run, SealState, Verdict};
use crate::store::File;

/// `outside` are the files from outside the evidence that could be found.
pub fn check(
    attestation: &Attestation,
    statement: &Statement,
    run: &Run,
    outside: &[File],
) -> Vec<Finding> {
    let (files, attested) = (run.files, &statement.predicate.claims);
    let named: HashSet<&str> = statement.subject.iter().map(|subject| &*subject.name).collect();
    let mut findings = subjects(statement, files, outside, &named);
    let intact = findings.is_empty();

    let added: Vec<_> = files.iter().filter(|file| !named.contains(&*file.path)).collect();
    let earlier =
        if added.is_empty() { None } else { run.records.look_back(&|name| named.contains(name)) };
    for file in added
        .iter()
        .filter(|file| !earlier.as_ref().is_some_and(|it| it.explained.contains(&*file.path)))
    {
        findings.push(codes::FILE_UNEXPLAINED.at(
            &*file.path,
            "it is not attested, and no later recovery or segment accounts for it",
        ));
    }
    let recomputed = earlier.map_or_else(|| run.claims(), |earlier| earlier.claims);
    if recomputed.events < attested.events {
        let message = format!(
            "{} events were attested, and {} of them are left",
            attested.events, recomputed.events
        );
        findings.push(codes::HISTORY_ROLLED_BACK.says(message));
    }
    // With a file changed, or the store damaged, other figures are only to be expected.
    if intact && recomputed.verdict != Verdict::Damaged {
        let false_claims =
            false_claims(attested, &recomputed, run.spending.holds_are_supplied).into_iter();
        findings.extend(false_claims.map(|key| {
            codes::CLAIM_FALSE.at(
                attestation.path.as_str(),
                format!("the attested files do not give its `{key}`"),
            )
        }));
    }
    findings
}

fn subjects(
    statement: &Statement,
    files: &[&File],
    outside: &[File],
    named: &HashSet<&str>,
) -> Vec<Finding> {
    let present: HashMap<&str, &File> =
        files.iter().copied().chain(outside).map(|file| (&*file.path, file)).collect();
    let included: HashSet<&str> = statement.predicate.included.iter().map(String::as_str).collect();
    // A file from outside that has moved is known by its digest, and stands in for one subject.
    let mut moved = HashMap::<_, Vec<&File>>::default();
    for file in outside.iter().filter(|file| !named.contains(&*file.path)) {
        moved.entry(file.sha256).or_default().push(file);
    }
    let judged = statement.subject.iter().filter_map(|subject| {
        let stand_in = || {
            moved
                .get_mut(&subject.digest.sha256)
                .filter(|_| included.contains(&*subject.name))?
                .pop()
        };
        match present.get(&*subject.name).copied().or_else(stand_in) {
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
fn false_claims(attested: &Claims, found: &Claims, holds_are_supplied: bool) -> Vec<&'static str> {
    let [claimed_parents, read_parents] = [attested, found]
        .map(|it| it.ledgers.iter().take_while(|it| it.seal == SealState::Parent).count());
    let ((parents, ledgers), (found_parents, found_ledgers)) =
        (attested.ledgers.split_at(claimed_parents), found.ledgers.split_at(read_parents));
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
    let sum = |ledgers: &[LedgerClaim], amount: fn(&LedgerClaim) -> &Option<Money>| {
        ledgers.iter().map(|it| amount(it).as_ref()).sum::<Option<Money>>()
    };
    let sums = |ledgers| (sum(ledgers, |it| &it.reported_usd), sum(ledgers, |it| &it.held_usd));
    let exposure =
        |ledgers| Some(sums(ledgers)).and_then(|(reported, held)| Some(&reported? + &held?));
    // Unread parents are still held to the anchor: its names, its digests and its sum.
    let parents_hold = match (claimed_parents, read_parents) {
        (0, _) => true,
        (_, 0) => {
            let anchored = parents
                .iter()
                .map(|it| (&it.name, it.sha256))
                .eq(found.parents.iter().map(|it| (&it.name, it.sha256)));
            anchored && nearly_equal(&exposure(&attested.ledgers), &found.exposure_usd)
        }
        _ => same_ledgers(parents, found_parents),
    };
    let (reported, held) = match claimed_parents == read_parents {
        true => (found.reported_usd.clone(), found.held_usd.clone()),
        false => sums(&attested.ledgers),
    };
    let claims = [
        ("verdict", attested.verdict == found.verdict),
        ("events", attested.events == found.events),
        ("history_sha256", attested.history_sha256 == found.history_sha256),
        ("slots", attested.slots == found.slots),
        ("rows_complete", attested.rows_complete == found.rows_complete),
        ("parents", attested.parents == found.parents),
        ("ledgers", parents_hold && same_ledgers(ledgers, found_ledgers)),
        ("reported_usd", attested.reported_usd == reported),
        ("held_usd", same_held(&attested.held_usd, &held)),
        (
            "exposure_usd",
            same_held(&attested.exposure_usd, &found.exposure_usd)
                || nearly_equal(&attested.exposure_usd, &found.exposure_usd),
        ),
        ("unfinished", attested.unfinished == found.unfinished),
    ];
    claims.into_iter().filter(|(_, holds)| !holds).map(|(key, _)| key).collect()
}

/// With and without the parents, exposure is summed in another order, which shows in a 28th digit.
fn nearly_equal(a: &Option<Money>, b: &Option<Money>) -> bool {
    a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| (a - b).max(b - a) < Money::new(1, 18))
}
