//! Ledger files that lie in no store, and what any ledger gives to a run.

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use crate::audit;
use crate::base::{Digests, codes, label, outfile, text_of};
use crate::format::layout;
use crate::report::{
    Attribution, CallView, Dossier, DossierLists, LedgerView, NextSteps, SealState, SlotProgress,
    Spending, Verdict,
};
use crate::rules::Call;
use crate::store::{self, Ledger, SetAside, Stored};

struct BareLedgers(Vec<Stored<Ledger>>);

impl DossierLists for BareLedgers {
    fn calls(&self) -> Box<dyn Iterator<Item = CallView> + '_> {
        Box::new(self.0.iter().flat_map(|ledger| {
            // Nothing ties a late outcome to another bare ledger, so it counts as a call of its own.
            let (name, account) = (text_of(label(ledger.path())), &ledger.record.account);
            let late = account.late.iter().map(|late| &late.call);
            account.calls.iter().chain(late).map(move |call| call_view(name, call))
        }))
    }
}

/// What runs from before there were stores call their ledger.
pub const USUAL_NAME: &str = "provider-costs.jsonl";

/// The ledger that a path stands for, if it is a file, or a folder with a ledger and no plan.
pub fn ledger_at(path: &Utf8Path) -> Option<Utf8PathBuf> {
    let inside = path.join(USUAL_NAME);
    match path.is_dir() {
        true => (inside.exists() && !path.join(layout::PLAN).exists()).then_some(inside),
        false => path.exists().then(|| path.to_owned()),
    }
}

/// With a `base`, ledgers are named by their paths from that folder, so that a statement about them
/// holds wherever they are read from.
pub fn examine<T>(
    paths: &[Utf8PathBuf],
    base: Option<&Utf8Path>,
    digests: Digests,
    read: impl FnOnce(&Dossier) -> Result<T>,
) -> Result<T> {
    let mut set_aside = SetAside::default();
    let ledgers = paths.iter().map(|path| {
        let path = ledger_at(path).unwrap_or(path.clone());
        let from_base = base.zip(outfile::folder_of(&path).ok()).and_then(|(base, folder)| {
            Utf8PathBuf::try_from(pathdiff::diff_paths(folder.join(path.file_name()?), base)?).ok()
        });
        store::read_bare_ledger(
            &path,
            from_base.unwrap_or(path.clone()).into_string(),
            digests,
            &mut set_aside,
        )
    });
    let records = BareLedgers(ledgers.collect::<Result<_>>()?);
    let (ledgers, mut findings) = (&records.0, set_aside.findings);
    findings.extend(audit::repeated_ledgers(ledgers.iter()));
    findings
        .extend(ledgers.iter().flat_map(|it| [audit::overrun(it), audit::torn_tail(it)]).flatten());
    let note =
        "bare ledgers have no seals, so nothing shows whether lines were removed from their ends";
    findings.push(
        codes::OUTSIDE_STORE
            .says(note)
            .hint("`attestor attest` records them as they are now, so that later changes show"),
    );
    findings.sort_by_key(|finding| finding.severity);
    let mut files: Vec<_> = ledgers.iter().map(|ledger| &ledger.file).collect();
    files.sort_by_key(|file| &file.path);
    let ledgers = ledgers.iter().map(|ledger| run_ledger(ledger, SealState::Unsealed)).collect();
    read(&Dossier {
        verdict: Verdict::of(&findings, false),
        findings: &findings,
        files: &files,
        progress: SlotProgress::default(),
        spending: Spending { ledgers, is_bare: true, ..Spending::default() },
        next: NextSteps::default(),
        records: &records,
    })
}

pub fn run_ledger(ledger: &Stored<Ledger>, seal: SealState) -> LedgerView {
    let account = &ledger.record.account;
    let unresolved = account.calls.iter().filter(|call| call.is_unresolved());
    LedgerView {
        name: ledger.path().to_owned(),
        sha256: ledger.sha256(),
        calls: account.calls.len(),
        reported_usd: Some(account.reported.clone()),
        held_usd: Some(account.held.clone()),
        released_usd: (!account.late.is_empty()).then(|| account.released.clone()),
        unresolved: unresolved.map(|call| call.index).collect(),
        seal,
        torn_bytes: ledger.record.torn_bytes,
    }
}

/// Each call, with what the ledger alone says of it.
pub fn run_calls(ledger: &Stored<Ledger>) -> impl Iterator<Item = (&Call, CallView)> {
    let name = text_of(label(ledger.path()));
    ledger.record.account.calls.iter().map(move |call| (call, call_view(name, call)))
}

pub fn call_view(ledger: &'static str, call: &Call) -> CallView {
    let details = call.details.as_deref();
    let ids = call.ids.iter().flat_map(|ids| ids.split(' '));
    CallView {
        ledger,
        line: Some(call.last_line),
        index: call.index,
        key: call.slot,
        stage: call.stage,
        provider: Some(text_of(call.names.provider)),
        model: Some(text_of(call.names.model)),
        request_sha256: Some(call.request),
        request_id: details.and_then(|line| line.request_id.clone()),
        client_request_id: details.and_then(|line| line.client_request_id.clone()),
        provider_ids: details.map_or_else(Vec::new, |line| line.provider_ids.clone()),
        answer_ids: ids.map(String::from).collect(),
        served_model: call.names.served_model.map(text_of),
        upstream: call.names.upstream.map(text_of),
        host: call.names.host.map(text_of),
        not_before: call.reserved_at,
        outcome: call.outcome,
        reservation_usd: Some(call.reservation.clone()),
        cost_usd: call.cost.clone(),
        in_flight: false,
        batch: None,
        booked_in: None,
        unbilled: call.unbilled,
        error_class: details.and_then(|line| Some(line.error_class?.to_string())),
        http_status: details.and_then(|line| line.http_status),
        provider_code: details.and_then(|line| Some(line.provider_code?.to_string())),
        input_tokens: None,
        cached_input_tokens: None,
        output_tokens: None,
        attribution: Attribution::Outside,
        settlement: None,
        settled_usd: None,
    }
}
