//! Records a settlement: take the locks, check the store, plan the one new file, and add it. The
//! file appears whole or not at all, so a crash leaves nothing to finish.

use anyhow::Result;

use super::checked::CheckedStore;
use crate::audit::settlements::{self, UsageProof};
use crate::base::{Digests, Finding, Money, Time, codes};
use crate::format::{
    Embedded, HeldCall, HoldSettlement, Outcome, SettlementBasis, SettlementVersion, is_loopback,
    layout,
};
use crate::rules::Batch;
use crate::store::{self, Durability, Locks, StorePaths, Stored, Writer};

/// Clocks and file systems differ a little.
const CLOCK_SLACK_SECONDS: u32 = 120;

pub struct SettleRequest {
    pub paths: StorePaths,
    pub instruction: String,
    /// The pages of the usage report, or what shows a cost that is given by hand.
    pub evidence: Vec<Embedded>,
    /// When each page was written. It was fetched no later than that.
    pub pages_saved_at: Vec<Time>,
    /// How long a provider may take to count a call.
    pub lag_minutes: u32,
    /// The hosts that, the owner says, passed their calls on to the account of the usage report.
    pub same_account: Vec<String>,
    /// `None` settles by the usage report.
    pub by_hand: Option<HandCost>,
}

pub enum NamedCalls {
    One {
        ledger: String,
        index: u32,
    },
    /// Every held call that ended in this HTTP status.
    WithStatus(u16),
    /// The outstanding lines of the batch with this id.
    OfBatch(String),
}

pub struct HandCost {
    pub calls: NamedCalls,
    pub cost: Money,
    pub may_replace: bool,
}

pub enum SettlePlan {
    /// With its path, and what the owner should know about it.
    Add(String, Box<HoldSettlement>, Vec<Finding>),
    /// This settlement says so already.
    Repeat(String),
    Refuse(Vec<Finding>),
}

/// Returns `None` if a writer holds the store.
pub fn settle(request: &SettleRequest, dry_run: bool) -> Result<Option<SettlePlan>> {
    let mut locks = Locks::existing(&request.paths.store)?;
    while let Some(held) = locks {
        let evidence = store::load_locked(&request.paths, Digests::Sha256)?;
        let planned = plan(&CheckedStore::of(&evidence), request, Time::now());
        match &planned {
            SettlePlan::Add(..) if dry_run => (),
            // A copy had lost its lock files, so someone else may have written since the audit.
            SettlePlan::Add(..) if !held.are_all_held() => {
                locks = held.all()?;
                continue;
            }
            SettlePlan::Add(path, settlement, _) => {
                Writer::new(held, Durability::Synced)?.publish(path, &settlement.encode())?
            }
            SettlePlan::Repeat(_) | SettlePlan::Refuse(_) => (),
        }
        return Ok(Some(planned));
    }
    Ok(None)
}

/// It is pure.
pub fn plan(checked: &CheckedStore, request: &SettleRequest, now: Time) -> SettlePlan {
    if let Some(findings) = checked.damage("nothing is settled in a damaged store") {
        return SettlePlan::Refuse(findings);
    }
    if let Some(recovery) = checked.recoveries.interrupted() {
        return SettlePlan::Refuse(vec![
            codes::RECOVERY_UNFINISHED
                .at(recovery.stored.manifest.path(), "this recovery was interrupted"),
        ]);
    }
    let earlier = &checked.evidence.settlements;
    let planned = match &request.by_hand {
        Some(given) => match &given.calls {
            NamedCalls::One { ledger, index } => {
                by_hand(checked, (ledger, *index), given, &request.evidence)
            }
            NamedCalls::WithStatus(status) => by_status(checked, *status, given),
            NamedCalls::OfBatch(id) => by_batch(checked, id, given),
        },
        None => by_usage(checked, request, now),
    };
    let (basis, warnings) = match planned {
        Ok(planned) => planned,
        Err(plan) => return plan,
    };
    let settlement = HoldSettlement {
        version: match basis {
            SettlementBasis::ByBatch { .. } => SettlementVersion::V3,
            SettlementBasis::ByStatus { .. } => SettlementVersion::V2,
            _ => SettlementVersion::V1,
        },
        previous_sha256: earlier.last().map_or(checked.plan.sha256, Stored::sha256),
        first_segment: checked.timeline().now().ledgers + 1,
        recorded_at: now,
        exact_owner_instruction: request.instruction.clone(),
        evidence_base64: request.evidence.clone(),
        basis,
    };
    SettlePlan::Add(layout::settlement(earlier.len() as u32 + 1), settlement.into(), warnings)
}

fn refusal(reason: String) -> Finding {
    codes::SETTLEMENT_REFUSED.says(reason)
}

fn embeds(settlement: &HoldSettlement, files: &[Embedded]) -> bool {
    let stored = &settlement.evidence_base64;
    stored.len() == files.len() && files.iter().all(|file| stored.iter().any(|it| it.0 == file.0))
}

fn by_hand(
    checked: &CheckedStore,
    (ledger, index): (&str, u32),
    given: &HandCost,
    evidence: &[Embedded],
) -> Result<(SettlementBasis, Vec<Finding>), SettlePlan> {
    let call = settlements::held_call(checked.timeline(), ledger, index).map_err(|reason| {
        let mut parents =
            checked.evidence.budget.anchor.iter().flat_map(|anchor| &anchor.record.parents);
        let is_unread = checked.evidence.parents.is_none() && parents.any(|it| it.name == ledger);
        let finding = refusal(reason);
        SettlePlan::Refuse(vec![if is_unread {
            finding.hint("it is a parent ledger; supply it with --parents DIR")
        } else {
            finding
        }])
    })?;
    if let Some(earlier) = checked.timeline().holds.call(call.ledger, call.index)
        && let Some(cost) = &earlier.cost
    {
        let path = layout::settlement(earlier.settlement);
        let stored = checked.evidence.settlements.iter().find(|it| it.path() == path);
        let has_new_evidence =
            !evidence.is_empty() && stored.is_some_and(|it| !embeds(&it.record, evidence));
        if *cost == given.cost && !(given.may_replace && has_new_evidence) {
            return Err(SettlePlan::Repeat(path));
        }
        if !given.may_replace {
            let finding = refusal(format!("{path} has settled this call at ${cost}"));
            return Err(SettlePlan::Refuse(vec![
                finding.hint("to correct that, add --replace; both stay on record"),
            ]));
        }
    }
    let warnings = above_hold(&given.cost, &call.reservation_usd);
    Ok((SettlementBasis::ByHand { call, cost_usd: given.cost.clone() }, warnings))
}

fn above_hold(cost: &Money, held: &Money) -> Vec<Finding> {
    let message = format!("${cost} is more than the ${held} that was held");
    (cost > held).then(|| codes::COST_ABOVE_HOLD.says(message)).into_iter().collect()
}

fn by_status(
    checked: &CheckedStore,
    status: u16,
    given: &HandCost,
) -> Result<(SettlementBasis, Vec<Finding>), SettlePlan> {
    let refuse = |finding| SettlePlan::Refuse(vec![finding]);
    if checked.lacks_parents() {
        let finding =
            refusal("the parent ledgers may have such calls too, and were not read".into());
        return Err(refuse(finding.hint("supply them with --parents DIR")));
    }
    let parents = checked.evidence.parents.iter().flat_map(|it| it.ledgers.iter().flatten());
    let segments = checked.timeline().segments.iter().filter_map(|segment| segment.ledger());
    let mut named = Vec::new();
    for ledger in parents.chain(segments) {
        let held = ledger.record.account.calls.iter().filter(|call| call.is_unresolved());
        let latest = held
            .filter_map(|it| settlements::latest_call(checked.timeline(), ledger.path(), it.index));
        let ended_so = latest.filter(|it| it.is_unresolved() && it.http_status() == Some(status));
        named.extend(ended_so.map(|call| (ledger.path(), call.index)));
    }
    if named.is_empty() {
        let finding =
            refusal(format!("no held call in the ledgers that were read ended in HTTP {status}"));
        return Err(refuse(
            finding.hint("`attestor reconcile` shows the status of each held call"),
        ));
    }
    let (calls, warnings) = each_at_one_cost(checked, named, given)?;
    Ok((SettlementBasis::ByStatus { status, calls, cost_usd: given.cost.clone() }, warnings))
}

fn by_batch(
    checked: &CheckedStore,
    id: &str,
    given: &HandCost,
) -> Result<(SettlementBasis, Vec<Finding>), SettlePlan> {
    let (timeline, batches) = (checked.timeline(), &checked.timeline().batches.all);
    let batch = batches.find(id).map(|position| &batches.list[position]);
    let ledger = layout::ledger(batch.map_or(0, |batch| batch.run));
    let lacks_outcome = |index: &u32| {
        settlements::latest_call(timeline, &ledger, *index)
            .is_some_and(|it| it.outcome == Outcome::Reserved)
    };
    let bought = batch.into_iter().flat_map(Batch::bought_calls).map(|line| line.call);
    let named: Vec<_> = bought.filter(lacks_outcome).map(|index| (&*ledger, index)).collect();
    if named.is_empty() {
        let finding = refusal(format!("no batch with the id {id} has lines outstanding"));
        return Err(SettlePlan::Refuse(vec![
            finding.hint("`attestor reconcile` lists those that have"),
        ]));
    }
    let (calls, warnings) = each_at_one_cost(checked, named, given)?;
    Ok((SettlementBasis::ByBatch { id: id.into(), calls, cost_usd: given.cost.clone() }, warnings))
}

/// Those of the named calls that are to be settled now. The others have been settled before.
fn each_at_one_cost(
    checked: &CheckedStore,
    named: Vec<(&str, u32)>,
    given: &HandCost,
) -> Result<(Vec<HeldCall>, Vec<Finding>), SettlePlan> {
    let refuse = |finding| SettlePlan::Refuse(vec![finding]);
    let mut calls = Vec::new();
    // Of the earlier settlements, one at the same cost counts first, and then the latest.
    let mut earlier = (false, 0, &given.cost);
    for (ledger, index) in named {
        let call = settlements::held_call(checked.timeline(), ledger, index)
            .map_err(|reason| refuse(refusal(reason)))?;
        let settled = checked.timeline().holds.call(call.ledger, call.index);
        match settled.and_then(|it| Some((it.settlement, it.cost.as_ref()?))) {
            Some((number, cost)) if !given.may_replace || *cost == given.cost => {
                earlier = earlier.max((*cost == given.cost, number, cost));
            }
            _ => calls.push(call),
        }
    }
    if let Some(least) = calls.iter().map(|call| &call.reservation_usd).min() {
        let warnings = above_hold(&given.cost, least);
        return Ok((calls, warnings));
    }
    let (is_repeat, path, cost) = (earlier.0, layout::settlement(earlier.1), earlier.2);
    if is_repeat {
        return Err(SettlePlan::Repeat(path));
    }
    let finding = refusal(format!("{path} has settled such calls at ${cost}"));
    Err(refuse(finding.hint("to correct that, add --replace; both stay on record")))
}

fn by_usage(
    checked: &CheckedStore,
    request: &SettleRequest,
    now: Time,
) -> Result<(SettlementBasis, Vec<Finding>), SettlePlan> {
    let pages = &request.evidence;
    let proof = settlements::prove(
        checked.timeline(),
        pages,
        checked.timeline().now().ledgers,
        now,
        &checked.timeline().holds,
    )
    .map_err(|reason| {
        // The same report is a repeat only while no segment has been added for it to cover.
        let mut current = checked
            .evidence
            .settlements
            .iter()
            .filter(|it| it.record.first_segment > checked.timeline().now().ledgers);
        match current.find(|it| embeds(&it.record, pages)) {
            Some(earlier) => SettlePlan::Repeat(earlier.path().to_owned()),
            None => SettlePlan::Refuse(vec![refusal(reason)]),
        }
    })?;
    let UsageProof { groups, unproved, last_call_at, other_upstreams } = proof;
    let mut warnings: Vec<_> =
        unproved.into_iter().map(|why| codes::HOLDS_UNPROVED.says(why)).collect();
    let refuse = |finding| Err(SettlePlan::Refuse(vec![finding]));
    if let Some(saved) =
        request.pages_saved_at.iter().find(|it| **it > now.plus_seconds(CLOCK_SLACK_SECONDS))
    {
        return refuse(
            codes::REPORT_MAY_LAG
                .says(format!("the usage report's file is dated {saved}, which is in the future")),
        );
    }
    let fetched_by = request.pages_saved_at.iter().fold(now, |earliest, it| earliest.min(*it));
    let due = last_call_at.map(|last| last.plus_seconds(request.lag_minutes.saturating_mul(60)));
    if let Some(due) = due.filter(|due| request.lag_minutes > 0 && fetched_by < *due) {
        return refuse(codes::REPORT_MAY_LAG.says(format!(
            "the usage report was saved at {fetched_by}, and may lack calls until {due}"
        )));
    }
    for url in &other_upstreams {
        let host = host_of(url);
        // A server on this machine sells nothing itself, so it is a proxy.
        let is_vouched_for = is_loopback(host)
            || request.same_account.iter().any(|named| host_of(named).eq_ignore_ascii_case(host));
        if !is_vouched_for {
            let finding =
                refusal(format!("the calls went to {url}, which this usage report does not cover"));
            return refuse(finding.hint(format!(
                "if that host passed them on to the report's account, say so with --same-account {host}; if not, settle them by hand"
            )));
        }
        warnings.push(codes::REPORT_OF_OTHER_UPSTREAM.says(format!("the calls went to {url}")));
    }
    Ok((SettlementBasis::ByUsage(groups), warnings))
}

/// Of a URL, or of a host as people type one. The port is left out.
fn host_of(address: &str) -> &str {
    let rest = address.trim().split_once("://").map_or(address.trim(), |(_, rest)| rest);
    let authority = rest.split('/').next().unwrap_or(rest);
    match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    }
}
