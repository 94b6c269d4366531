//! `verify` and `recover`, for people.

use super::money::amount;
use super::page::{Page, Table, Tone};
use super::print::View;
use crate::base::Money;
use crate::base::{Severity, count, place};
use crate::format::Treatment;
use crate::format::layout;
use crate::report::AttestationCheck;
use crate::report::RecoveryOutcome::{Finished, NothingToDo, Recorded, Refused, Repeated};
use crate::report::{RecoveryReport, Verification};
use crate::run::{ReviewDecision, SealState, SealView};
use crate::run::{ReviewItem, Verdict};

const REVIEW_ITEMS_MAX: usize = 6;
const ADDED_MAX: usize = 40;

/// The verdict, in one sentence.
pub fn verdict(report: &Verification) -> String {
    let counted = |severity, noun| {
        count(report.findings.iter().filter(|it| it.severity == severity).count(), noun)
    };
    let (open, faults) = (counted(Severity::Open, "thing"), counted(Severity::Error, "fault"));
    match report.verdict {
        Verdict::Sound => "Sound: every check passed.".into(),
        Verdict::Open => format!("Open: the evidence is intact, with {open} left to deal with."),
        Verdict::Damaged => format!("Damaged: {faults} found."),
        Verdict::Running => {
            "Running: a writer is still at work, so there is no verdict yet.".into()
        }
    }
}

/// Whether the attestation holds, and what it does not cover.
pub fn attestation(check: &AttestationCheck) -> String {
    let signed =
        check.signer.as_ref().map_or(String::new(), |signer| format!(", signed by {signer},"));
    let since = &check.since;
    match since.files_since {
        _ if !check.holds => format!("The attestation{signed} does not hold."),
        0 => format!("The attestation{signed} holds, and covers all the evidence."),
        files => {
            let (rows, calls) = (count(since.rows_since, "row"), count(since.calls_since, "call"));
            let held = match since.held_since_usd.is_positive() {
                true => format!(" with ${} held", since.held_since_usd),
                false => String::new(),
            };
            let settled = match since.settlements_since {
                0 => String::new(),
                settlements => format!(", and {}", count(settlements, "settlement")),
            };
            format!(
                "The attestation{signed} covers only part of the evidence. No attested byte has changed, but it does not cover {} added since: {rows}, {calls} that cost ${}{held}{settled}.",
                count(files, "file"),
                since.reported_since_usd
            )
        }
    }
}

fn totals(report: &Verification) -> String {
    let dollars = |amount: &Option<Money>| {
        amount.as_ref().map_or("an unknown amount".into(), |it| format!("${}", it.for_people()))
    };
    let settled = match report.settled_usd.is_positive() {
        true => format!(", ${} settled since", report.settled_usd),
        false => String::new(),
    };
    let exposure = report
        .exposure_usd
        .as_ref()
        .map_or(String::new(), |most| format!(" The bill is at most ${}.", most.for_people()));
    format!(
        "Spent {}{settled}, and {} held.{exposure}",
        dollars(&report.reported_usd),
        dollars(&report.held_usd)
    )
}

/// Lists each segment's seal. Evidence with no seals at all gets no table.
fn seals(page: &mut Page, seals: &[SealView]) {
    let own: Vec<_> = seals.iter().filter(|it| it.seal != SealState::Parent).collect();
    if !own.iter().any(|it| layout::segment_of(&it.ledger).is_some()) {
        return;
    }
    let mut table = Table::new(["ledger", "seal", ">spent $", ">held when sealed $"]);
    for it in &own[own.len().saturating_sub(ADDED_MAX)..] {
        table.row([&it.ledger, &it.seal, &amount(&it.reported_usd), &amount(&it.held_usd)]);
    }
    page.blank();
    page.table(table);
    page.more(own.len(), ADDED_MAX);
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
        let failed = self.gates.iter().filter(|gate| !gate.passed).count();
        if failed > 0 {
            page.headline(Tone::Bad, &format!("Failed: {} did not pass.", count(failed, "gate")));
        }
        page.headline(Tone::of(self.verdict), &verdict(self));
        if let Some(check) = &self.attestation {
            let tone =
                if check.holds { Tone::good_if(check.since.files_since == 0) } else { Tone::Bad };
            page.headline(tone, &attestation(check));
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
        self.runs.iter().for_each(|runs| page.line(&super::commands::progress(runs)));
        page.line(&totals(self));
        seals(page, &self.seals);
        let gates = self.gates.iter().map(|gate| {
            let outcome = if gate.passed { "passed" } else { "FAILED" };
            format!("{outcome} {}: {}", gate.name, gate.detail)
        });
        page.list("Gates", gates);
        page.findings(&self.findings);
        let mut open = self.review.clone();
        open.retain(|item| item.decision != Some(ReviewDecision::Accepted));
        // A rejection must not be among those that are only counted.
        open.sort_by_key(|item| (item.kind, item.decision.is_none()));
        if !open.is_empty() {
            page.heading("For a person to review");
        }
        for group in open.chunk_by(|a, b| a.kind == b.kind) {
            page.item(&format!("{} ({})", group[0].kind.title(), group.len()));
            for item in group.iter().take(REVIEW_ITEMS_MAX) {
                let decided =
                    decision(item).map_or(String::new(), |decision| format!(", {decision}"));
                page.detail(&format!("{}{decided}", review_line(item)));
            }
            if group.len() > REVIEW_ITEMS_MAX {
                let more = group.len() - REVIEW_ITEMS_MAX;
                page.detail(&format!("and {more} more; `attestor review` lists them all"));
            }
        }
        page.next(&self.next);
    }
}

impl View for RecoveryReport {
    const SCHEMA: &'static str = "attestor-recover@1";

    fn text(&self, page: &mut Page) {
        let folder = self.recovery.as_deref().unwrap_or_default();
        let files = count(self.added.len(), "file");
        let answer = match self.outcome {
            Refused => "Refused: nothing was written.".into(),
            NothingToDo => "Nothing to recover: nothing was written.".into(),
            Repeated => format!("Already recovered, in {folder}: nothing was written."),
            _ if self.dry_run => {
                format!("Dry run: {files} would be added, for the recovery in {folder}.")
            }
            Recorded => format!("Recovered, in {folder}: {files} added, and no original changed."),
            Finished => format!("Finished the interrupted recovery in {folder}: {files} added."),
        };
        let tone = match self.outcome {
            Refused => Tone::Bad,
            Recorded | Finished if self.dry_run => Tone::Plain,
            _ => Tone::Good,
        };
        page.headline(tone, &answer);
        if !self.slots.is_empty() {
            page.blank();
            let mut table = Table::new(["slot", "disposition", "recovery"]);
            for slot in self.slots.iter().take(ADDED_MAX) {
                let treatment = match slot.treatment {
                    Treatment::Permit => "one new attempt, proved safe",
                    Treatment::Complete => "row checked and completed",
                    Treatment::Resend => "one new attempt, by decision",
                    Treatment::Leave => "left as it is",
                };
                table.row([&slot.key, &slot.disposition, &treatment]);
            }
            page.table(table);
            page.more(self.slots.len(), ADDED_MAX);
        }
        seals(page, &self.seals);
        page.list("New files", self.added.iter().take(ADDED_MAX));
        page.more(self.added.len(), ADDED_MAX);
        page.findings(&self.findings);
        page.next(&self.next);
    }
}
