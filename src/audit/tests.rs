//! The passes, on small stores that the real writer made and a test then harmed.

use std::fs;

use serde_json::json;

use super::findings::Findings;
use super::passes::Audit;
use crate::base::{Digest, Finding, Time, json};
use crate::format::{BankCall, Disposition, Moment, RequestKey, SlotId, Stage, layout};
use crate::record::{AttemptEnding, LiveSegment};
use crate::report::Attribution;
use crate::rules::Account;
use crate::testing::{TestStore, answered, reservation, usage};

/// One scenario of two slots. The first prepared, answered and finished; the second only started.
fn stopped_store() -> TestStore {
    let store = TestStore::new(1, 2);
    let mut segment = store.open_segment();
    segment.start(0, 1, Time::now()).unwrap();
    prepare(&mut segment, 0);
    segment.finish_bank(0, Digest::default()).unwrap();
    answer(&mut segment, 0);
    let row = segment.row(0, None).unwrap().encode(&json!({}));
    segment.complete(0, &row).unwrap();
    segment.start(1, 1, Time::now()).unwrap();
    store
}

fn prepare(segment: &mut LiveSegment, slot: SlotId) {
    let index = segment.reserve(Some(slot), reservation(Stage::Formation, 50)).unwrap();
    segment.book(Some(slot), index, answered(20)).unwrap();
    let call = BankCall::new(RequestKey::Blake3(Digest::default()), usage(20), Some(json!([])));
    segment.record(slot, call).unwrap();
}

fn answer(segment: &mut LiveSegment, slot: SlotId) {
    let index = segment.reserve(Some(slot), reservation(Stage::Answer, 50)).unwrap();
    segment.book(Some(slot), index, answered(20)).unwrap();
    segment.ledger.commit().unwrap();
}

/// The dispositions, and the distinct codes of the errors.
fn judged(store: &TestStore) -> (Vec<Disposition>, Vec<&'static str>) {
    let evidence = store.load();
    let mut found = Findings::new(&evidence);
    let audit = Audit::of(&evidence, &mut found);
    let errors = found.finish().into_iter().filter(Finding::is_error);
    let mut codes: Vec<_> = errors.map(|finding| finding.code).collect();
    codes.dedup();
    (audit.unfinished.iter().map(|slot| slot.disposition).collect(), codes)
}

fn edit(store: &TestStore, path: &str, change: impl FnOnce(String) -> String) {
    let path = store.paths.store.join(path);
    fs::write(&path, change(fs::read_to_string(&path).unwrap_or_default())).unwrap();
}

#[test]
fn each_step_of_an_attempt_has_its_disposition() {
    let store = TestStore::new(1, 1);
    let mut segment = store.open_segment();
    let expect = |disposition| assert_eq!(judged(&store), (vec![disposition], vec![]));
    segment.start(0, 1, Time::now()).unwrap();
    expect(Disposition::Unsent);
    prepare(&mut segment, 0);
    expect(Disposition::PreparationFailed);
    segment.finish_bank(0, Digest::default()).unwrap();
    expect(Disposition::Unsent);
    let index = segment.reserve(Some(0), reservation(Stage::Answer, 50)).unwrap();
    segment.ledger.commit().unwrap();
    expect(Disposition::SentUnknown);
    // It costs what the preparation did, so only its stage tells them apart.
    segment.book(Some(0), index, answered(20)).unwrap();
    segment.ledger.commit().unwrap();
    expect(Disposition::AnswerLost);
    let row = segment.row(0, None).unwrap().encode(&json!({}));
    segment.journal.writer.publish(&layout::row(segment.key(0), Digest::of(&row)), &row).unwrap();
    expect(Disposition::ResultRetained);
}

#[test]
fn a_ledger_that_cannot_be_trusted_proves_no_slot_unsent() {
    type Harm = fn(String) -> String;
    let (ledger, seal) = (layout::ledger(1), layout::seal(1));
    let foreign_seal: Harm = |_| {
        String::from_utf8(json::canonical(&Account::default().seal(Digest::default()))).unwrap()
    };
    let harms: [(&str, Harm, &str); 4] = [
        (&ledger, |text| text + "not a line\n", "ledger-invalid"),
        (&ledger, |text| text.replace(r#", "stage": "answer""#, ""), "ledger-invalid"),
        (&ledger, |text| text.split_inclusive('\n').take(2).collect(), "ledger-lacks-call"),
        (&seal, foreign_seal, "seal-mismatch"),
    ];
    assert_eq!(judged(&stopped_store()), (vec![Disposition::Unsent], vec![]));
    for (path, harm, code) in harms {
        let store = stopped_store();
        edit(&store, path, harm);
        assert_eq!(judged(&store), (vec![Disposition::SentUnknown], vec![code]));
    }
}

#[test]
fn a_torn_last_line_is_a_crash_until_the_ledger_is_sealed() {
    let store = stopped_store();
    edit(&store, &layout::ledger(1), |text| text + r#"{"index": 3"#);
    assert_eq!(judged(&store), (vec![Disposition::Unsent], vec![]));
    let evidence = store.load();
    let seal =
        Audit::of(&evidence, &mut Findings::new(&evidence)).timeline.segments[0].seal_bytes();
    store.writer().publish(&layout::seal(1), &seal).unwrap();
    assert_eq!(judged(&store), (vec![Disposition::SentUnknown], vec!["ledger-invalid"]));
}

#[test]
fn a_release_closes_its_ledger_to_the_next_attempt() {
    let store = TestStore::new(1, 1);
    let mut first = store.open_segment();
    first.start(0, 1, Time::now()).unwrap();
    prepare(&mut first, 0);
    first.end(0, AttemptEnding::Released).unwrap();
    drop(first.close(None, true).unwrap());
    let mut second = store.open_segment();
    second.start(0, 1, Time::now()).unwrap();
    prepare(&mut second, 0);
    second.finish_bank(0, Digest::default()).unwrap();
    answer(&mut second, 0);
    let row = second.row(0, None).unwrap().encode(&json!({}));
    second.complete(0, &row).unwrap();

    let evidence = store.load();
    let audit = Audit::of(&evidence, &mut Findings::new(&evidence));
    let placed: Vec<_> =
        audit.timeline.attempts.of(0).iter().map(|it| (it.segment, it.ledgers.clone())).collect();
    assert_eq!(placed, [(Some(1), 1..=1), (Some(2), 2..=2)]);
    assert_eq!(audit.attributions, [vec![Attribution::Interrupted], vec![Attribution::Row; 2]]);
    let before_the_release =
        audit.unfinished_at(Moment { events: 1, ledgers: 1 }, crate::rules::disposition::v1);
    assert_eq!(before_the_release[0].disposition, Disposition::PreparationFailed);
}
