//! Finds the runs that bought again what an earlier one had got. Running an eval until its score is good leaves no
//! other trace.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::audit::{Audit, Segment};
use crate::base::{Digest, count};
use crate::format::{CallId, CommandOutcome, ReplayChoice};
use crate::report::{ReviewItem, ReviewKind};

/// The two names of a reply's request: its key, and its bytes' digest, which outlasts a change in how keys are made.
fn request_names(audit: &Audit) -> BTreeMap<CallId, [Digest; 2]> {
    let mut names = BTreeMap::new();
    for segment in &audit.timeline.segments {
        let replies = segment.account().into_iter().flat_map(|account| &account.replies);
        names.extend(replies.filter(|entry| !entry.reply.is_rejection()).filter_map(|entry| {
            let origin = entry.origin(segment.number);
            let call = audit.evidence.ledger(origin.segment)?.record.account.call(origin.call)?;
            Some((origin, [entry.reply.key, call.request]))
        }));
    }
    names
}

pub fn review_items(audit: &Audit) -> Vec<ReviewItem> {
    if !audit.plan.wraps_command || audit.timeline.segments.len() < 2 {
        return Vec::new();
    }
    let (mut items, names) = (Vec::new(), request_names(audit));
    let (mut got, mut concluded) = (Runs::default(), Runs::default());
    let (jobs, mut counts) = (audit.jobs(), HashMap::default());
    // The replies of each run that left a result without finishing.
    let mut partial = HashMap::<u32, Vec<CallId>>::default();
    for run in &audit.timeline.segments {
        let outcome = run.command_outcome();
        // After a crash, buying again is normal, unless the replies were turned down.
        let turned_down = outcome.is_some_and(|it| it.replay == ReplayChoice::None);
        let all_got = jobs.run(run.number).map(|it| it.record.got()).unwrap_or_default();
        let served: Vec<_> = all_got.iter().filter(|it| it.segment < run.number).collect();
        let replayed: Vec<_> = served.iter().filter_map(|it| names.get(*it).copied()).collect();
        let has_result = outcome.is_some_and(|it| it.written().next().is_some());
        // A run that takes over every reply of an unfinished one discards nothing.
        let carries_on = |before: &u32| {
            let served: HashSet<_> = served.iter().copied().collect();
            partial.get(before).is_some_and(|it| it.iter().all(|reply| served.contains(reply)))
        };
        let own = |call| CallId { segment: run.number, call };
        let bought: Vec<_> = names.range(own(0)..=own(u32::MAX)).map(|(_, it)| it).collect();
        let again = bought_again(run, &bought, if turned_down { &got } else { &concluded });
        let detail = again.filter(|(before, _)| !carries_on(before)).map(|(_, detail)| detail);
        let detail = detail.or_else(|| {
            let before = replayed.iter().filter_map(|it| concluded.of_request(it)).max()?;
            let all = *counts.get(&before)?;
            let is_selection = has_result && run.calls().is_empty() && replayed.len() < all;
            is_selection.then(|| {
                format!(
                    "wrote a result from {} of the {all} replies that run {before} had got",
                    replayed.len()
                )
            })
        });
        items.extend(detail.map(|it| {
            ReviewItem::new(
                ReviewKind::Rerun,
                None,
                run.path(),
                "rerun",
                format!("run {} {it}", run.number),
            )
        }));

        let requests: Vec<_> = all_got.iter().filter_map(|it| names.get(it).copied()).collect();
        counts.insert(run.number, requests.len());
        got.add(run, &requests);
        if jobs.run(run.number).is_some_and(|it| it.shortfall.is_none()) {
            concluded.add(run, &requests);
        } else if has_result && outcome.is_some_and(came_to_its_end) {
            concluded.add(run, &requests);
            partial.insert(
                run.number,
                all_got.into_iter().filter(|it| names.contains_key(it)).collect(),
            );
        }
    }
    items
}

/// A script may exit 1 on a low score, so its status does not show that it was stopped. And Inspect AI
/// exits 0, with a log, when a refused call has stopped it.
fn came_to_its_end(outcome: &CommandOutcome) -> bool {
    outcome.exit_code.is_some_and(|code| code < 128)
        && !outcome.interrupted
        && outcome.refused_calls == 0
        && !outcome.has_failed_log
}

/// For each request, and each command line, the latest of some runs that got a reply to it.
#[derive(Default)]
struct Runs(HashMap<Digest, u32>);

impl Runs {
    fn add(&mut self, run: &Segment, requests: &[[Digest; 2]]) {
        let line = run.line().filter(|_| !requests.is_empty());
        self.0.extend(requests.iter().flatten().chain(&line).map(|it| (*it, run.number)));
    }

    fn of_request(&self, names: &[Digest; 2]) -> Option<u32> {
        names.iter().find_map(|it| self.0.get(it).copied())
    }
}

/// The earlier run, and what this one did again. Prompts may differ from run to run, so the same line counts
/// even with no request in common.
fn bought_again(run: &Segment, bought: &[&[Digest; 2]], earlier: &Runs) -> Option<(u32, String)> {
    let again: Vec<_> = bought.iter().filter_map(|names| earlier.of_request(names)).collect();
    if let Some(&before) = again.iter().max() {
        let replies = count(again.len(), "reply");
        return Some((before, format!("bought {replies} again that run {before} had got")));
    }
    let (before, bought) = (*earlier.0.get(&run.line()?)?, bought.len());
    let requests = count(bought, "new request");
    (bought > 0)
        .then(|| (before, format!("had the command line of run {before}, and made {requests}")))
}
