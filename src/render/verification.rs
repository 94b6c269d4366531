//! `verify`, for people.

use super::money::{ceiling, spend, tokens_and_rates};
use super::page::{Page, Tone};
use super::print::View;
use super::table::Table;
use crate::base::{Dollars, Finding, Meant, Severity, codes, count, place};
use crate::format::layout;
use crate::report::{
    AttestationCheck, ReviewDecision, ReviewItem, ReviewKind, SealState, SealView, Verdict,
    Verification,
};

/// The verdict, in one sentence.
pub fn verdict(report: &Verification) -> String {
    let counted = |severity, noun| {
        count(report.findings.iter().filter(|it| it.severity == severity).count(), noun)
    };
    let (open, faults) = (counted(Severity::Open, "thing"), counted(Severity::Error, "fault"));
    match report.verdict {
        Verdict::Sound if report.gates.iter().any(|gate| !gate.passed) => {
            "The evidence itself is sound.".into()
        }
        Verdict::Sound if report.totals.unread_parents_usd.is_some() => {
            "Sound, as far as it was checked: the parent ledgers were not supplied.".into()
        }
        Verdict::Sound => "Sound: every check passed.".into(),
        Verdict::Open => format!("Open: the evidence is intact, with {open} left to deal with."),
        Verdict::Damaged => format!("Damaged: {faults} found."),
        Verdict::Running => {
            "Running: the evidence is still being written, so there is no verdict yet.".into()
        }
    }
}

/// `None` if every gate passed.
pub fn failed_gates(report: &Verification) -> Option<String> {
    let failed = report.gates.iter().filter(|gate| !gate.passed).count();
    (failed > 0).then(|| format!("Failed: {} did not pass.", count(failed, "gate")))
}

/// Whether the attestation holds, and what it does not cover.
pub fn attestation(check: &AttestationCheck, dollars: Dollars) -> String {
    let signed = check
        .signer
        .as_ref()
        .map_or(", with no valid signature,".into(), |signer| format!(", signed by {signer},"));
    let since = &check.since;
    match since.files_since {
        _ if !check.holds => format!("The attestation{signed} does not match the evidence."),
        0 => format!("The attestation{signed} matches, and covers all the evidence."),
        files => {
            let (rows, calls) = (count(since.rows_since, "row"), count(since.calls_since, "call"));
            let held = match since.held_since_usd.is_positive() {
                true => format!(" with {} held", dollars.at_most(&since.held_since_usd)),
                false => String::new(),
            };
            let settled = match since.settlements_since {
                0 => String::new(),
                settlements => format!(", and {}", count(settlements, "settlement")),
            };
            format!(
                "The attestation{signed} covers only part of the evidence. No attested byte has changed, but it does not cover {} added since: {rows}, {calls} that cost {}{held}{settled}.",
                count(files, "file"),
                dollars.about(&since.reported_since_usd)
            )
        }
    }
}

/// Lists each segment's seal, newest first. Evidence with no seals at all gets no table.
pub fn seals(page: &mut Page, seals: &[SealView]) {
    let own: Vec<_> = seals.iter().filter(|it| it.seal != SealState::Parent).collect();
    if !own.iter().any(|it| layout::segment_of(&it.ledger).is_some()) {
        return;
    }
    let columns = page
        .dollars()
        .columns(own.iter().flat_map(|it| [&it.reported_usd, &it.held_usd]).flatten());
    let mut table = Table::new(["ledger", "seal", ">spent $", ">held when sealed $"]);
    for it in own.iter().rev() {
        let spent = columns.cell(it.reported_usd.as_ref(), Meant::About);
        table.row([
            &it.ledger,
            &it.seal,
            &spent,
            &columns.cell(it.held_usd.as_ref(), Meant::AtMost),
        ]);
    }
    page.blank();
    page.table(table);
}

/// Counts the items that no reviewer has accepted, and lists those that one has rejected.
fn to_review(page: &mut Page, items: &[ReviewItem], findings: &[Finding]) {
    let open: Vec<_> =
        items.iter().filter(|it| it.decision != Some(ReviewDecision::Accepted)).collect();
    if open.is_empty() {
        return;
    }
    page.heading("For a person to review (`attestor review` lists each)");
    let kinds = open.chunk_by(|a, b| a.kind == b.kind);
    let kinds: Vec<_> =
        kinds.map(|group| format!("{}: {}", group[0].kind.title(), group.len())).collect();
    page.item(&format!("{}.", kinds.join(". ")));
    let rejected =
        open.iter().filter_map(|item| Some(format!("{}, {}", review_line(item), decision(item)?)));
    page.list("Rejected by a reviewer", rejected);
    if page.wants_detail() {
        // Until a recovery, each derived row is among the findings already.
        let rows_are_listed = findings.iter().any(|it| it.code == codes::ROW_UNREPORTED.name);
        for group in open.chunk_by(|a, b| a.kind == b.kind) {
            if !(rows_are_listed && group[0].kind == ReviewKind::DerivedRow) {
                page.list(group[0].kind.title(), group.iter().map(|item| review_line(item)));
            }
        }
    }
}

/// What a reviewer has decided on the item, if any has.
pub fn decision(item: &ReviewItem) -> Option<String> {
    let by = item.reviewer.as_ref().map_or(String::new(), |reviewer| format!(" by {reviewer}"));
    let note = item.note.as_ref().map_or(String::new(), |note| format!(": {note}"));
    Some(format!("{}{by}{note}", item.decision?))
}

/// Enough of an id to type.
pub fn short_id(item: &ReviewItem) -> &str {
    item.id.get(..10).unwrap_or(&item.id)
}

pub fn review_line(item: &ReviewItem) -> String {
    let key = item.key.map_or(String::new(), |key| format!("{key}: "));
    let place = item.path.as_ref().map(|path| format!(" ({})", place(path, item.line)));
    format!("{key}{}{}", item.detail, place.unwrap_or_default())
}

impl View for Verification {
    const SCHEMA: &'static str = "attestor-verify@1";

    fn text(&self, page: &mut Page) {
        let mut headlines = vec![(Tone::of(self.verdict), verdict(self))];
        if let Some(failed) = failed_gates(self) {
            // Only damage matters more than a failed gate.
            let position = usize::from(self.verdict == Verdict::Damaged);
            headlines.insert(position, (Tone::Bad, failed));
        }
        headlines.iter().for_each(|(tone, text)| page.headline(*tone, text));
        if let Some(check) = &self.attestation {
            let tone =
                if check.holds { Tone::good_if(check.since.files_since == 0) } else { Tone::Bad };
            page.headline(tone, &attestation(check, page.dollars()));
            if let Some(key) = &check.signer_key {
                page.line(&format!("The signer's key is {key}"));
            }
        }
        let work = match self.slots {
            0 => count(self.calls, "call"),
            _ => format!(
                "{}, {} of {} done",
                count(self.events, "event"),
                self.rows_complete,
                count(self.slots, "slot")
            ),
        };
        page.line(&format!(
            "Checked {}: {work}, {}, {}.",
            count(self.files, "file"),
            count(self.ledgers, "ledger"),
            count(self.recoveries, "recovery"),
        ));
        self.runs
            .iter()
            .for_each(|runs| page.line(&super::commands::progress(runs, self.jobs.as_deref())));
        let dollars = page.dollars();
        page.line(&spend(&self.totals, dollars));
        ceiling(&self.totals, self.verdict, dollars).iter().for_each(|line| page.line(line));
        if !self.gates.is_empty() {
            page.heading("Gates");
        }
        for gate in &self.gates {
            let outcome = if gate.passed { "passed" } else { "FAILED" };
            page.item(&format!("{outcome} {}: {}", gate.name, gate.detail));
        }
        page.findings(&self.findings);
        self.runs
            .iter()
            .filter(|runs| runs.len() > 1)
            .for_each(|runs| super::commands::tables(page, runs, self.jobs.as_deref()));
        seals(page, &self.seals);
        if !self.by_model.is_empty() && page.wants_detail() {
            tokens_and_rates(page, &self.by_model, &self.rates);
        }
        to_review(page, &self.review, &self.findings);
        page.next(&self.next);
    }
}
