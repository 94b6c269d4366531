//! What the reference store inherits: eight ledgers, their banks, the imported rows, and a
//! preparation that was cancelled.

use anyhow::{Context, Result};
use serde_json::json;

use super::collector::ImitatedLedger;
use crate::base::{Digest, Money, Time, json};
use crate::demo::incident::{Incident, save};
use crate::demo::invented::{self, PREPARATION_CALLS};
use crate::format::reference::{
    Approval, ApprovalVersion, ImportVersion, ImportedRow, ParentImport,
};
use crate::format::{
    Action, Anchor, BankFile, Change, Dialect, ErrorClass, Failure, ParentLedger, Plan,
    ReferencePlan, RowFile, SlotId, Stage, layout,
};
use crate::record::{FinishedBank, Journal, create_store};

pub const ARMS: usize = 4;

/// The first slot of the scenario whose preparation keeps failing. All before it are imported.
pub const TROUBLED: SlotId = 102 * ARMS;

/// The two slots that the parent did not reach in the next scenario.
pub const INHERITED: [SlotId; 2] = [TROUBLED + ARMS + 2, TROUBLED + ARMS + 3];

const SCENARIOS: usize = 400;
/// The earlier runs: each one's name, answered calls, and whether its last call was cancelled.
const EARLIER: [(&str, usize, bool); 7] = [
    ("smoke", 3, false),
    ("pilot-1", 6, true),
    ("pilot-2", 9, false),
    ("baseline", 12, false),
    ("trial-1", 8, true),
    ("trial-2", 5, true),
    ("trial-3", 7, false),
];

fn plan(prior_exposure_usd: Money) -> Vec<u8> {
    json::canonical(&ReferencePlan {
        version: Dialect::Reference,
        identity_sha256: Digest::of("demo identity"),
        evaluated_inputs_sha256: Digest::of("demo inputs"),
        parent_archive_sha256: Digest::of("demo parent archive"),
        scenarios: (0..SCENARIOS).map(invented::scenario).collect(),
        prior_exposure_usd,
        allowance_usd: Money::new(60, 0),
    })
}

/// Creates the store. Returns the bank of the scenario that the parent left half done.
pub fn inherit(incident: &mut Incident) -> Result<FinishedBank> {
    let mut ledgers = Vec::new();
    for (name, calls, cancelled) in EARLIER {
        let mut ledger = ImitatedLedger::default();
        for call in 0..calls + usize::from(cancelled) {
            ledger.invent(&mut incident.invented, call < calls)?;
        }
        ledgers.push((name, ledger));
    }
    // The rows need only the plan's slots and identity, and the plan needs what the rows cost.
    let (mut ledger, mut rows, mut formed) = (ImitatedLedger::default(), Vec::new(), None);
    let matrix = Plan::decode(&plan(Money::ZERO))?;
    for first in (0..TROUBLED).step_by(ARMS).chain([TROUBLED + ARMS]) {
        let arms = if first > TROUBLED { 2 } else { ARMS };
        formed = Some(scenario(incident, &matrix, first..first + arms, &mut ledger, &mut rows)?);
    }
    ledger.invent(&mut incident.invented, false)?;
    let (cancelled, ledger_sha256) = (ledger.account.calls.len() as u32, Digest::of(&ledger.bytes));
    ledgers.push(("confirmation", ledger));

    let prior_exposure_usd: Money =
        ledgers.iter().map(|(_, ledger)| ledger.account.exposure()).sum();
    let (plan, mut parents) = (plan(prior_exposure_usd.clone()), Vec::new());
    for (name, ledger) in ledgers {
        let name = format!("{name}/provider-costs.jsonl");
        save(&incident.paths.parents[0].join(&name), &ledger.bytes)?;
        let sha256 = Digest::of(ledger.bytes);
        parents.push(ParentLedger { name, sha256, maximum: Money::new(25, 0) });
    }
    create_store(&incident.writer()?, &plan)?;
    incident.with_store(|audit, writer| {
        let allocation_usd = audit.plan.allowance.clone();
        let anchor =
            Anchor { plan_sha256: audit.plan.sha256, allocation_usd, parents, prior_exposure_usd };
        writer.publish(layout::ANCHOR, &json::canonical(&anchor))?;
        let mut journal = Journal::resume(&audit.audit, writer);
        import(&mut journal, rows)?;
        replace_cancelled(&mut journal, ledger_sha256, cancelled)
    })?;
    formed.context("the parent run has no scenario")
}

/// Runs some of a scenario's slots in the parent, and saves its version 1 bank there.
fn scenario(
    incident: &mut Incident,
    plan: &Plan,
    slots: std::ops::Range<SlotId>,
    ledger: &mut ImitatedLedger,
    rows: &mut Vec<(SlotId, Vec<u8>)>,
) -> Result<FinishedBank> {
    let invented = &mut incident.invented;
    let sent = (0..PREPARATION_CALLS).map(|_| ledger.invent(invented, true));
    let mut sent = sent.collect::<Result<Vec<_>>>()?;
    let calls =
        sent.iter().map(|it| invented.bank_call(it.request_sha256, it.usage.clone(), false));
    let name = plan.scenarios[plan.scenario_of(slots.start)];
    let bank = BankFile {
        version: None,
        identity: name,
        started_event: None,
        state_sha256: Digest::of(name.to_string()),
        calls: calls.collect(),
    };
    let bytes = json::ordered(&bank);
    save(&incident.paths.parents[0].join(layout::addressed(layout::BANKS, name)), &bytes)?;
    let sha256 = Digest::of(bytes);
    for slot in slots {
        let replayed = if sent.is_empty() { bank.usages() } else { Vec::new() };
        sent.push(ledger.invent(invented, true)?);
        // Only the first slot pays for the preparation. The others replay it.
        let (key, paid) = (plan.slots[slot], std::mem::take(&mut sent));
        let row = RowFile::new(plan.identity, key, Some(sha256), replayed, paid, Time::now());
        rows.push((slot, invented.row(&row.into_reference())));
    }
    Ok(FinishedBank { sha256, bank })
}

fn import(journal: &mut Journal, rows: Vec<(SlotId, Vec<u8>)>) -> Result<()> {
    let mut listed = Vec::new();
    for (slot, bytes) in &rows {
        let (key, sha256) = (journal.plan.slots[*slot], Digest::of(bytes));
        journal.append(Change::new(key, Action::Importing).result(sha256), Time::now())?;
        journal.writer.publish(&layout::row(key, sha256), bytes)?;
        journal.append(Change::new(key, Action::Imported).result(sha256), Time::now())?;
        let parent_file = format!("observations/{}.jsonl", Digest::of(key.scenario()));
        listed.push(ImportedRow {
            slot: key,
            raw_sha256: sha256,
            parent_file_sha256: Digest::of(&parent_file),
            parent_file,
            line_index: slot % ARMS,
        });
    }
    listed.sort_by(|a, b| a.parent_file.cmp(&b.parent_file));
    let import = ParentImport {
        version: ImportVersion::V1,
        plan_sha256: journal.plan.sha256,
        parent_archive_sha256: journal.plan.parent_archive.unwrap_or_default(),
        measurement_identity_sha256: journal.plan.identity,
        parent_files: rows.len().div_ceil(ARMS),
        original_rows: rows.len(),
        selected_rows: rows.len(),
        rows: listed,
    };
    journal.writer.publish(layout::PARENT_IMPORT, &json::canonical(&import))
}

/// Records that the parent's preparation was cancelled at that call, and permits a new attempt.
fn replace_cancelled(journal: &mut Journal, ledger_sha256: Digest, call_index: u32) -> Result<()> {
    let key = journal.plan.slots[TROUBLED];
    let archive = journal.plan.parent_archive.unwrap_or_default();
    let call = json!({ "index": call_index });
    let diagnostic = json!({ "primary_archive_sha256": archive, "provider_call": call });
    let diagnostic = json::pretty(&diagnostic);
    let approval = json::ordered(&Approval {
        version: ApprovalVersion::V1,
        scenario_id: key.scenario().into(),
        parent_archive_sha256: archive,
        pending_bank_sha256: Digest::of("demo pending bank"),
        ledger_file: "provider-costs.jsonl".into(),
        ledger_sha256,
        call_index,
        error_class: ErrorClass::Cancelled,
        finished_at: Time::now(),
        diagnostic_sha256: Digest::of(&diagnostic),
        owner_authorization_sha256: Digest::of("demo authorization"),
        assessment: "cancelled-pre-answer-preparation".into(),
        linkage: "operator-assessed-terminal-context".into(),
    });
    for bytes in [&approval, &diagnostic] {
        journal.writer.publish(&layout::addressed(layout::FAILURES, Digest::of(bytes)), bytes)?;
    }
    let failure = Failure { stage: Stage::Formation, class: ErrorClass::Cancelled };
    let failed = Change::new(key, Action::ParentFailed).failure(failure).ledger(ledger_sha256);
    journal.append(failed.source(Digest::of(approval)), Time::now())?;
    journal.append(Change::new(key, Action::Replacement), Time::now()).map(drop)
}
