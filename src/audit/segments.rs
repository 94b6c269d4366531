//! The books of each segment: its admission, ledger, seal and report, and how they chain.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::findings::Findings;
use crate::base::{Digest, Finding, Money, codes, json};
use crate::format::{
    Acknowledgement, Dialect, Irregularity, RecoveryId, ReportState, ReportVersion, SegmentReport,
    layout,
};
use crate::report::SealState;
use crate::rules::{Account, account};
use crate::store::{Evidence, Ledger, SegmentFiles, Stored};

pub struct Segment<'e> {
    pub number: u32,
    pub files: &'e SegmentFiles,
    pub seal: SealState,
    /// There is a seal, and it is that of the ledger as it stands.
    pub seal_holds: bool,
    /// The ledger is there, and nothing contradicts it. Only then does its silence prove anything.
    pub valid: bool,
    /// It was admitted, and no ledger was created.
    pub unopened: bool,
    /// The line of the first call that names no slot.
    pub slotless: Option<u32>,
    /// The segment's own.
    pub report: Option<&'e Stored<SegmentReport>>,
    /// Its ledger is empty, and so is that of a segment with no report. The reference format does
    /// not say which of them a report is on, so neither is held to one.
    pub report_in_doubt: bool,
    /// The recovery that reported in its place.
    pub derived_by: Option<RecoveryId>,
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

    /// An unopened segment's is that of the empty ledger which a recovery gives it.
    pub fn sha256(&self) -> Digest {
        self.ledger().map_or_else(|| Digest::of(""), Stored::sha256)
    }

    pub fn seal_bytes(&self) -> Vec<u8> {
        json::canonical(&self.account().unwrap_or(&Account::default()).seal(self.sha256()))
    }

    /// The report that says which attempts it ran.
    pub fn binding_report(&self) -> Option<&'e Stored<SegmentReport>> {
        self.report.filter(|_| !self.report_in_doubt)
    }

    /// It ended without a report, and no recovery has given it one.
    pub fn is_stopped(&self) -> bool {
        self.report.is_none() && self.derived_by.is_none()
    }

    pub fn irregularities(&self) -> Vec<Acknowledgement> {
        let ledger = self.ledger();
        let all = [
            (Irregularity::NoLedger, self.unopened),
            (Irregularity::NoOperatorSegment, !self.unopened && self.files.operator.is_none()),
            (Irregularity::TornTail, ledger.is_some_and(|ledger| ledger.torn_bytes.is_some())),
            (Irregularity::Overrun, ledger.is_some_and(|ledger| ledger.account.overrun.is_some())),
        ];
        let present = all.into_iter().filter(|(_, present)| *present);
        present.map(|(kind, _)| Acknowledgement { kind, path: self.path() }).collect()
    }
}

pub fn open<'e>(evidence: &'e Evidence, found: &mut Findings) -> Vec<Segment<'e>> {
    let reports = assign_reports(evidence, found);
    let is_empty = |files: &SegmentFiles| {
        files.seal.as_ref().is_some_and(|seal| seal.journal_sha256 == Digest::of(""))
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
        let derived = evidence.manifests().any(|(_, manifest)| manifest.derives_seal(number));
        let path = layout::ledger(number);
        let bare = files.ledger.is_none() && files.seal.is_none() && files.operator.is_none();
        let calls = files.ledger.iter().flat_map(|ledger| &ledger.account.calls);
        let mut segment = Segment {
            number,
            files,
            seal: match (&files.seal, derived, report) {
                (None, ..) => SealState::Unsealed,
                (_, true, _) => SealState::Derived,
                (_, _, Some(_)) => SealState::Original,
                _ => SealState::Unconfirmed,
            },
            seal_holds: false,
            valid: files.ledger.as_ref().is_some_and(|ledger| ledger.lawful),
            unopened: (bare
                && number == evidence.last_segment()
                && !evidence.set_aside.unusable.contains(&path))
                || evidence.is_acknowledged(Irregularity::NoLedger, &path),
            slotless: { calls }.find(|call| call.slot.is_none()).map(|call| call.reserved_line),
            report,
            report_in_doubt: doubt && is_empty(files),
            derived_by: None,
        };
        check_seal(evidence, &mut segment, found);
        check_lines(evidence, &mut segment, found);
        check_irregularities(evidence, &mut segment, found);
        segments.push(segment);
    }
    check_admissions(evidence, &segments, found);
    let ledgers = segments.iter().filter_map(Segment::ledger);
    found.extend(repeats(ledgers));
    segments
}

/// Two ledgers with calls cannot be identical, unless one is a copy.
pub fn repeats<'a>(ledgers: impl Iterator<Item = &'a Stored<Ledger>>) -> Vec<Finding> {
    let mut first = HashMap::default();
    let repeat = |ledger: &'a Stored<Ledger>| {
        let other = first.insert(ledger.sha256(), ledger.path())?;
        Some(codes::LEDGER_REPEATED.at(ledger.path(), format!("it is identical to {other}")))
    };
    ledgers.filter(|ledger| !ledger.account.calls.is_empty()).filter_map(repeat).collect()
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
    reports.sort_by_key(|report| (report.started_at, report.path()));
    let mut assigned = vec![None; evidence.budget.segments.len()];
    for report in reports {
        let coherent = report.version == version
            && (report.plan_sha256, report.measurement_identity_sha256)
                == (plan.sha256, plan.identity)
            && report.required_slots == plan.slots.len()
            && (report.state == ReportState::Collected)
                == (report.completed_slots == plan.slots.len());
        found.require(
            coherent,
            &codes::RECORD_MISMATCH,
            report.path(),
            "it is not a report on this plan",
        );
        if let Some(events) = report.history_events {
            found.bound_history(events, report.history_sha256.unwrap_or_default(), report.path());
        }
        // A seal remembers the digest of a ledger that has since been changed or lost.
        let names = |files: &SegmentFiles| {
            files.ledger.as_ref().is_some_and(|ledger| ledger.sha256() == report.ledger_sha256)
                || files
                    .seal
                    .as_ref()
                    .is_some_and(|seal| seal.journal_sha256 == report.ledger_sha256)
        };
        let stated = report.ledger_file.as_deref();
        let free = (1..).zip(&evidence.budget.segments).zip(&mut assigned).find(
            |((number, files), taken)| {
                taken.is_none()
                    && names(files)
                    && stated.is_none_or(|path| path == layout::ledger(*number))
            },
        );
        match free {
            Some((_, taken)) => *taken = Some(report),
            None => {
                found.add(codes::REPORT_MISMATCH.at(
                    report.path(),
                    "no ledger that lacks a report has the digest that it names",
                ))
            }
        }
    }
    assigned
}

fn check_seal(evidence: &Evidence, segment: &mut Segment, found: &mut Findings) {
    let (path, seal_path) = (segment.path(), layout::seal(segment.number));
    let last = segment.number == evidence.last_segment();
    match (segment.ledger(), &segment.files.seal) {
        (None, None) if segment.unopened && last => (),
        (None, _) => found.missing(&path, "its segment was opened, so it had a ledger"),
        (Some(_), None) if !last => {
            found.missing(&seal_path, "a later segment was opened, so this one was sealed")
        }
        (Some(_), None) if segment.report.is_some() => {
            found.missing(&seal_path, "the segment has a report, so it was sealed")
        }
        (Some(_), None) => {
            found.add(codes::LEDGER_UNSEALED.at(path, "its segment stopped before it was sealed"))
        }
        (Some(ledger), Some(seal)) => {
            segment.seal_holds = Digest::of(segment.seal_bytes()) == seal.sha256();
            if seal.journal_sha256 != ledger.sha256() {
                segment.valid = false;
                found.add(
                    codes::SEAL_MISMATCH
                        .at(&path, format!("its digest is not the one in {seal_path}")),
                );
                found.add(
                    codes::SEAL_MISMATCH
                        .at(seal_path, format!("it does not name the digest of {path}")),
                );
            } else if !segment.seal_holds {
                let Account { reported, held, .. } = &ledger.account;
                let message = format!("{path} adds up to {reported} reported and {held} held");
                found.add(codes::SEAL_MISMATCH.at(seal_path, message));
            } else if segment.seal == SealState::Unconfirmed {
                found.add(
                    codes::SEAL_UNCONFIRMED
                        .at(seal_path, "no report and no recovery says who wrote it"),
                );
            }
        }
    }
}

fn check_lines(evidence: &Evidence, segment: &mut Segment, found: &mut Findings) {
    let native = evidence.plan.dialect == Dialect::Native;
    let foreign = segment.account().into_iter().flat_map(|account| &account.calls).find(|call| {
        let marks = [call.stage.is_some(), call.reserved_at.is_some()];
        if native {
            marks != [true; 2] || call.slot.is_none()
        } else {
            marks != [false; 2] || call.unbilled
        }
    });
    if let Some(call) = foreign {
        segment.valid = false;
        let message = "its fields are not those of this store's ledger lines";
        found.add(codes::LEDGER_INVALID.at(segment.path(), message).line(call.reserved_line));
    } else if let Some(line) = segment.slotless {
        found.add(codes::CALL_WITHOUT_SLOT.at(segment.path(), "a call names no slot").line(line));
    }
}

fn check_irregularities(evidence: &Evidence, segment: &mut Segment, found: &mut Findings) {
    let ordinary_crash =
        segment.number == evidence.last_segment() && segment.seal == SealState::Unsealed;
    for Acknowledgement { kind, path } in segment.irregularities() {
        if evidence.is_acknowledged(kind, &path) {
            continue;
        }
        match (kind, segment.ledger()) {
            (Irregularity::Overrun, Some(ledger)) => found.extend(overrun(ledger)),
            (Irregularity::TornTail, Some(ledger)) if ordinary_crash => {
                found.extend(torn_tail(ledger))
            }
            (Irregularity::TornTail, Some(ledger)) => {
                segment.valid = false;
                let message = "it is sealed, yet its last line is cut short";
                found.add(codes::LEDGER_INVALID.at(path, message).line(ledger.account.lines + 1));
            }
            (_, ledger)
                if ordinary_crash
                    && ledger.is_none_or(|it| it.account.lines == 0 && it.torn_bytes.is_none()) =>
            {
                let lacks = if segment.unopened { "ledger" } else { "operator segment" };
                let message = format!("segment {} has no {lacks}", segment.number);
                found.add(codes::SEGMENT_UNOPENED.at(layout::admission(segment.number), message));
            }
            _ => found.missing(&layout::operator(segment.number), "its segment ran, so it had one"),
        }
    }
}

pub fn overrun(ledger: &Stored<Ledger>) -> Option<Finding> {
    let line = ledger.account.overrun?;
    Some(
        codes::LEDGER_OVERRUN.at(ledger.path(), "a call cost more than its reservation").line(line),
    )
}

pub fn torn_tail(ledger: &Stored<Ledger>) -> Option<Finding> {
    let message = format!("it ends in a partial line of {} bytes", ledger.torn_bytes?);
    Some(codes::LEDGER_TORN.at(ledger.path(), message).line(ledger.account.lines + 1))
}

fn check_admissions(evidence: &Evidence, segments: &[Segment], found: &mut Findings) {
    let plan = &evidence.plan;
    if let Some(anchor) = &evidence.budget.anchor {
        let ours = anchor.plan_sha256 == plan.sha256
            && anchor.allocation_usd == plan.allowance
            && anchor.prior_exposure_usd == plan.prior_exposure;
        found.require(
            ours,
            &codes::RECORD_MISMATCH,
            anchor.path(),
            "it does not name this plan and its amounts",
        );
    } else if !segments.is_empty() {
        found.missing(layout::ANCHOR, "a segment was admitted, so there was an anchor");
    }
    check_raises(evidence, found);
    let mut previous = BTreeMap::new();
    for (before, segment) in segments.iter().enumerate() {
        let path = layout::admission(segment.number);
        if let Some(admission) = &segment.files.admission {
            let raise = evidence.raises.iter().rfind(|raise| raise.first_segment <= segment.number);
            let allowance = raise.map_or(&plan.allowance, |raise| &raise.allowance_usd);
            let accounts = || segments[..before].iter().filter_map(Segment::account);
            let left = account::remaining(allowance, accounts());
            // The format does not say whether to subtract one by one; past 28 digits that shows.
            let left_at_once = allowance - &accounts().map(Account::exposure).sum::<Money>();
            let mut require = |holds, message: &str| {
                found.require(holds, &codes::ADMISSION_MISMATCH, &path, message)
            };
            let anchored = evidence
                .budget
                .anchor
                .as_ref()
                .is_none_or(|anchor| anchor.sha256() == admission.anchor_sha256);
            require(anchored, "it does not name the digest of budget/anchor.json");
            require(
                admission.previous == previous,
                "it does not name the digests of the earlier ledgers",
            );
            require(
                admission.raise_sha256 == raise.map(Stored::sha256),
                "it does not name the latest raise of the allowance",
            );
            let maximum = admission.maximum_usd.to_string();
            let granted = left.is_positive()
                && [&left, &left_at_once].iter().any(|it| it.to_string() == maximum);
            require(
                granted,
                &format!("its maximum is {maximum}, but {left} was left of the allowance"),
            );
            if !anchored {
                found.changed(layout::ANCHOR, format!("its digest is not the one in {path}"));
            }
        } else {
            found.missing(&path, "its segment or a later one exists, so it was admitted");
        }
        previous.insert(layout::file_name(&segment.path()).to_owned(), segment.sha256());
    }
}

fn check_raises(evidence: &Evidence, found: &mut Findings) {
    let mut before = (evidence.plan.sha256, &evidence.plan.allowance, 1);
    for (number, raise) in (1..).zip(&evidence.raises) {
        if raise.path() != layout::raise(number) {
            found.missing(&layout::raise(number), "a later raise exists");
        }
        let follows = raise.previous_sha256 == before.0
            && raise.allowance_usd > *before.1
            && (before.2..=evidence.last_segment() + 1).contains(&raise.first_segment);
        found.require(
            follows,
            &codes::RECORD_MISMATCH,
            raise.path(),
            "it does not follow from the allowance before it",
        );
        before = (raise.sha256(), &raise.allowance_usd, raise.first_segment);
    }
}
