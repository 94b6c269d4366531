//! Segments: each one's ledger, seal and report, and whether they fit together.

use foldhash::HashMap;

use super::findings::Findings;
use crate::base::{Digest, Finding, codes, json};
use crate::format::{
    Acknowledgement, CommandOutcome, Dialect, Irregularity, NativeOperator, OverrunCause,
    ReportVersion, Seal, SegmentReport, layout,
};
use crate::pricing::table_heading;
use crate::report::SealState;
use crate::rules::{Account, Call};
use crate::store::{Evidence, Ledger, SegmentFiles, Stored};

pub struct Segment<'e> {
    pub number: u32,
    pub files: &'e SegmentFiles,
    pub seal: SealState,
    /// There is a seal, and it is that of the ledger as it stands.
    pub seal_holds: bool,

    /// It was admitted, and no ledger was created.
    pub unopened: bool,

    /// The segment's own.
    pub report: Option<&'e Stored<SegmentReport>>,
    /// Its ledger is empty, and so is that of a segment with no report. The reference format does
    /// not say which of them a report is on, so neither is held to one.
    pub report_in_doubt: bool,
}

impl<'e> Segment<'e> {
    pub fn path(&self) -> String {
        layout::ledger(self.number)
    }

    pub fn ledger(&self) -> Option<&'e Stored<Ledger>> {
        self.files.ledger.as_ref()
    }

    pub fn account(&self) -> Option<&'e Account> {
        self.ledger().map(|ledger| &ledger.record.account)
    }

    pub fn native_operator(&self) -> Option<&'e NativeOperator> {
        self.files.operator.as_ref()?.record.native()
    }

    pub fn command_outcome(&self) -> Option<&'e CommandOutcome> {
        self.report?.record.command.as_ref()
    }

    /// The digest of its command line.
    pub fn line(&self) -> Option<Digest> {
        Some(self.native_operator()?.protocol.worker.command_sha256)
    }

    /// An unopened segment's is that of the empty ledger which a recovery gives it.
    pub fn sha256(&self) -> Digest {
        self.ledger().map_or_else(|| Digest::of(""), Stored::sha256)
    }

    pub fn seal_bytes(&self) -> Vec<u8> {
        seal_bytes(self.files)
    }

    pub fn calls(&self) -> &'e [Call] {
        self.account().map_or(&[], |account| &account.calls)
    }

    /// It is the last segment and has no seal, which is all that a crash explains.
    pub fn may_have_crashed(&self, evidence: &Evidence) -> bool {
        self.number == evidence.last_segment() && self.seal == SealState::Unsealed
    }

    /// The report that says which attempts it ran.
    pub fn undoubted_report(&self) -> Option<&'e Stored<SegmentReport>> {
        self.report.filter(|_| !self.report_in_doubt)
    }

    pub fn irregularities(&self) -> Vec<Acknowledgement> {
        let ledger = self.ledger();
        let all = [
            (Irregularity::NoLedger, self.unopened),
            (Irregularity::NoOperatorSegment, !self.unopened && self.files.operator.is_none()),
            (
                Irregularity::TornTail,
                ledger.is_some_and(|ledger| ledger.record.torn_bytes.is_some()),
            ),
            (
                Irregularity::Overrun,
                ledger.is_some_and(|ledger| ledger.record.account.overrun.is_some()),
            ),
        ];
        let present = all.into_iter().filter(|(_, present)| *present);
        present.map(|(kind, _)| Acknowledgement { kind, path: self.path() }).collect()
    }
}

/// The one right seal for the ledger as it stands.
fn seal_bytes(files: &SegmentFiles) -> Vec<u8> {
    json::canonical(&match &files.ledger {
        Some(ledger) => ledger.record.account.seal(ledger.sha256()),
        None => Account::default().seal(Digest::of("")),
    })
}

pub fn open<'e>(evidence: &'e Evidence, found: &mut Findings) -> Vec<Segment<'e>> {
    let reports = assign_reports(evidence, found);
    let is_empty = |files: &SegmentFiles| {
        files.seal.as_ref().is_some_and(|seal| seal.record.journal_sha256 == Digest::of(""))
    };
    let doubt = evidence.plan.dialect == Dialect::Reference
        && evidence
            .budget
            .segments
            .iter()
            .zip(&reports)
            .any(|(files, report)| is_empty(files) && report.is_none());
    let mut segments = Vec::new();
    for ((number, files), report) in (1..).zip(&evidence.budget.segments).zip(reports) {
        let derived =
            evidence.manifests().any(|(_, manifest)| manifest.record.derives_seal(number));
        let path = layout::ledger(number);
        let bare = files.ledger.is_none() && files.seal.is_none() && files.operator.is_none();
        let is_right = |seal: &Stored<Seal>| seal.sha256() == Digest::of(seal_bytes(files));
        let segment = Segment {
            number,
            files,
            seal: match (&files.seal, derived, report) {
                (None, ..) => SealState::Unsealed,
                (_, true, _) => SealState::Derived,
                (_, _, Some(_)) => SealState::Original,
                _ => SealState::Unconfirmed,
            },
            seal_holds: files.ledger.is_some() && files.seal.as_ref().is_some_and(is_right),
            unopened: (bare
                && number == evidence.last_segment()
                && !evidence.set_aside.unusable.contains(&path))
                || evidence.is_acknowledged(Irregularity::NoLedger, &path),

            report,
            report_in_doubt: doubt && is_empty(files),
        };
        check_seal(evidence, &segment, found);
        check_irregularities(evidence, &segment, found);
        segments.push(segment);
    }
    check_notes(evidence, found);
    let ledgers = segments.iter().filter_map(Segment::ledger);
    found.extend(repeated_ledgers(ledgers));
    segments
}

/// Two ledgers with calls cannot be identical, unless one is a copy.
pub fn repeated_ledgers<'a>(ledgers: impl Iterator<Item = &'a Stored<Ledger>>) -> Vec<Finding> {
    let mut first = HashMap::default();
    let repeat = |ledger: &'a Stored<Ledger>| {
        let other = first.insert(ledger.sha256(), ledger.path())?;
        Some(codes::LEDGER_REPEATED.at(ledger.path(), format!("it is identical to {other}")))
    };
    ledgers.filter(|ledger| !ledger.record.account.calls.is_empty()).filter_map(repeat).collect()
}

/// Empty ledgers share a digest, so each report takes the earliest that is still free.
fn assign_reports<'e>(
    evidence: &'e Evidence,
    found: &mut Findings,
) -> Vec<Option<&'e Stored<SegmentReport>>> {
    let plan = &evidence.plan;
    let version = match plan.dialect {
        Dialect::Reference => ReportVersion::Reference,
        Dialect::Native => ReportVersion::Native,
    };
    let mut reports: Vec<_> = evidence.reports.iter().collect();
    reports.sort_by_key(|report| (report.record.started_at, report.path()));
    let mut assigned = vec![None; evidence.budget.segments.len()];
    for report in reports {
        let coherent = report.record.version == version
            && (report.record.plan_sha256, report.record.measurement_identity_sha256)
                == (plan.sha256, plan.identity)
            && report.record.required_slots == plan.slots.len()
            && report.record.command.is_some() == plan.wraps_command
            && report.record.state == report.record.due_state();
        let message = "it is a segment report of another plan";
        found.require(coherent, &codes::RECORD_MISMATCH, report.path(), message);
        if let Some(events) = report.record.history_events {
            found.bound_history(
                events,
                report.record.history_sha256.unwrap_or_default(),
                report.path(),
            );
        }
        // A seal remembers the digest of a ledger that has since been changed or lost.
        let names = |files: &SegmentFiles| {
            files
                .ledger
                .as_ref()
                .is_some_and(|ledger| ledger.sha256() == report.record.ledger_sha256)
                || files
                    .seal
                    .as_ref()
                    .is_some_and(|seal| seal.record.journal_sha256 == report.record.ledger_sha256)
        };
        let stated = report.record.ledger_file.as_deref().map(layout::segment_of);
        let free = (1..).zip(&evidence.budget.segments).zip(&mut assigned).find(
            |((number, files), taken)| {
                stated.is_none_or(|stated| stated == Some(*number))
                    && taken.is_none()
                    && names(files)
            },
        );
        match free {
            Some((_, taken)) => *taken = Some(report),
            None => {
                found.add(codes::REPORT_MISMATCH.at(
                    report.path(),
                    "the ledger digest that it records matches no ledger that still needs a segment report",
                ))
            }
        }
    }
    assigned
}

fn check_seal(evidence: &Evidence, segment: &Segment, found: &mut Findings) {
    let (path, seal_path) = (segment.path(), layout::seal(segment.number));
    let last = segment.number == evidence.last_segment();
    match (segment.ledger(), &segment.files.seal) {
        (None, None) if segment.unopened && last => (),
        (None, _) => {
            found.missing(&path, "its segment was started, so this ledger must have existed")
        }
        (Some(_), None) if !last => {
            found.missing(&seal_path, "a later segment was started, so this seal must have existed")
        }
        (Some(_), None) if segment.report.is_some() => {
            found.missing(&seal_path, "its segment report exists, so this seal must have existed")
        }
        (Some(_), None) => found.add(
            codes::LEDGER_UNSEALED.at(path, "its run stopped before it could seal this ledger"),
        ),
        (Some(ledger), Some(seal)) => {
            if seal.record.journal_sha256 != ledger.sha256() {
                found.add(
                    codes::SEAL_MISMATCH
                        .at(&path, format!("its digest is not the one in {seal_path}")),
                );
                found.add(
                    codes::SEAL_MISMATCH
                        .at(seal_path, format!("it does not record the digest of {path}")),
                );
            } else if !segment.seal_holds {
                let Account { reported, held, .. } = &ledger.record.account;
                let message = format!("{path} adds up to {reported} spent and {held} held");
                found.add(codes::SEAL_MISMATCH.at(seal_path, message));
            } else if segment.seal == SealState::Unconfirmed {
                found.add(
                    codes::SEAL_UNCONFIRMED
                        .at(seal_path, "no segment report and no recovery says who wrote it"),
                );
            }
        }
    }
}

fn check_irregularities(evidence: &Evidence, segment: &Segment, found: &mut Findings) {
    let ordinary_crash = segment.may_have_crashed(evidence);
    for Acknowledgement { kind, path } in segment.irregularities() {
        if evidence.is_acknowledged(kind, &path) {
            continue;
        }
        match (kind, segment.ledger()) {
            (Irregularity::Overrun, Some(ledger)) => found.extend(overrun(ledger)),
            (Irregularity::TornTail, Some(ledger)) if ordinary_crash => {
                found.extend(torn_tail(ledger))
            }
            // This one costs the ledger its trust, so `trust.rs` reports it.
            (Irregularity::TornTail, _) => (),
            (_, ledger)
                if ordinary_crash
                    && ledger.is_none_or(|it| {
                        it.record.account.lines == 0 && it.record.torn_bytes.is_none()
                    }) =>
            {
                let lacks = if segment.unopened { "ledger" } else { "operator segment" };
                let message = format!("segment {} has no {lacks}", segment.number);
                found.add(codes::SEGMENT_UNOPENED.at(layout::admission(segment.number), message));
            }
            _ => found.missing(
                &layout::operator(segment.number),
                "its segment ran, so this file must have existed",
            ),
        }
    }
}

/// The notes that a segment leaves when it cannot end properly.
fn check_notes(evidence: &Evidence, found: &mut Findings) {
    for note in &evidence.unsealed {
        let ours = note.record == evidence.plan.sha256;
        found.require(ours, &codes::RECORD_MISMATCH, note.path(), "it names another plan");
        found.add(codes::SEGMENT_TROUBLE.at(note.path(), "a segment could not seal its ledger"));
    }
    for note in &evidence.cleanup_failures {
        let message = format!("cleaning up after {} failed", note.record.ledger_file);
        found.add(codes::SEGMENT_TROUBLE.at(note.path(), message));
    }
}

pub fn overrun(ledger: &Stored<Ledger>) -> Option<Finding> {
    overrun_in(ledger.path(), &ledger.record.account)
}

pub fn overrun_in(path: &str, account: &Account) -> Option<Finding> {
    let line = account.overrun?;
    let mut calls = account.calls.iter().chain(account.late.iter().map(|late| &late.call));
    let call = calls.find(|call| call.last_line == line)?;
    let overrun = |why: &str| {
        let message = format!("a call cost more than its reservation{why}");
        codes::LEDGER_OVERRUN.at(path, message).line(line)
    };
    let Some(cause) = call.details.as_ref().and_then(|line| line.overrun_cause) else {
        return Some(overrun(""));
    };
    let (why, fix) = match cause {
        OverrunCause::OutputLimitIgnored => (
            "the server wrote more tokens than the request allowed, as some do when they reason",
            "set ignores_output_limit = true, and the model's true maximum as max_output_tokens",
        ),
        OverrunCause::OutputAboveMaximum => (
            "the request set no output limit, and the model wrote more than max_output_tokens, which is never sent",
            "set the model's true maximum as max_output_tokens, or a limit to send as default_output_tokens",
        ),
        OverrunCause::InputAboveBound => (
            "the provider counted more input tokens than the request could be expected to have",
            "raise max_input_tokens or max_image_tokens, or give your own bound as max_call_usd",
        ),
        OverrunCause::AboveOwnersBound => (
            "nothing but your own figure bounded it",
            "raise max_call_usd, or give `run` a higher --max-call-usd",
        ),
        OverrunCause::DearerThanPriced => (
            "a dearer model or tier answered, or the provider's own charge was higher",
            "set the rates that you are really charged",
        ),
    };
    let hint = format!("under {}, {fix}; then record a recovery", table_heading(&call.names.model));
    Some(overrun(&format!(", because {why}")).hint(hint))
}

pub fn torn_tail(ledger: &Stored<Ledger>) -> Option<Finding> {
    let message = format!("it ends in a partial line of {} bytes", ledger.record.torn_bytes?);
    Some(codes::LEDGER_TORN.at(ledger.path(), message).line(ledger.record.account.lines + 1))
}
