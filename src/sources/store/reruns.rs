//! Finds the runs that bought again what an earlier one had got. Running an eval until its score is good leaves no
//! other trace.

use foldhash::{HashMap, HashSet};

use crate::audit::{Audit, Segment};
use crate::base::{Digest, count};
use crate::format::{CommandOutcome, Handover, ReplayChoice};
use crate::report::{ReviewItem, ReviewKind};

/// The two names of a reply's request: its key, and its bytes' digest, which outlasts a change in how keys are made.
fn kept(segment: &Segment) -> impl Iterator<Item = (u32, bool, [Digest; 2])> {
    let replies = segment
        .account()
        .into_iter()
        .flat_map(|it| it.replies.iter().map(move |reply| (it, reply)));
    let answers = replies.filter(|(_, (_, reply))| reply.status.is_none());
    answers.filter_map(|(account, (call, reply))| {
        Some((*call, reply.delivered, [reply.key, account.call(*call)?.request]))
    })
}

pub fn review_items(audit: &Audit) -> Vec<ReviewItem> {
    if !audit.plan.wraps_command || audit.timeline.segments.len() < 2 {
        return Vec::new();
    }
    let (mut items, mut names) = (Vec::new(), HashMap::default());
    let (mut got, mut concluded) = (Runs::default(), Runs::default());
    let (jobs, mut counts) = (audit.jobs(), HashMap::default());
    // The replies of each run that left a result without finishing.
    let mut partial = HashMap::<u32, Vec<Handover>>::default();
    for run in &audit.timeline.segments {
        let outcome = run.command_outcome();
        // After a crash, buying again is normal, unless the replies were turned down.
        let turned_down = outcome.is_some_and(|it| it.replay == ReplayChoice::None);
        let served = audit.evidence.replayed_by(run.number);
        let replayed: Vec<_> = served.iter().filter_map(|it| names.get(it).copied()).collect();
        let has_result = outcome.is_some_and(|it| it.written().next().is_some());
        // A run that takes over every reply of an unfinished one discards nothing.
        let carries_on = |before: &u32| {
            let served: HashSet<_> = served.iter().collect();
            partial.get(before).is_some_and(|it| it.iter().all(|reply| served.contains(reply)))
        };
        let again = bought_again(run, if turned_down { &got } else { &concluded });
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

        names.extend(kept(run).map(|(call, _, it)| (Handover { segment: run.number, call }, it)));
        let delivered = kept(run).filter(|(_, was_delivered, _)| *was_delivered).map(|it| it.2);
        let requests: Vec<_> = replayed.into_iter().chain(delivered).collect();
        counts.insert(run.number, requests.len());
        got.add(run, &requests);
        if jobs.run(run.number).is_some_and(|it| it.shortfall.is_none()) {
            concluded.add(run, &requests);
        } else if has_result && outcome.is_some_and(came_to_its_end) {
            concluded.add(run, &requests);
            let delivered = kept(run).filter(|(_, was_delivered, _)| *was_delivered);
            let own = delivered.map(|(call, ..)| Handover { segment: run.number, call });
            partial.insert(run.number, served.iter().copied().chain(own).collect());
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
fn bought_again(run: &Segment, earlier: &Runs) -> Option<(u32, String)> {
    let again: Vec<_> = kept(run).filter_map(|(_, _, names)| earlier.of_request(&names)).collect();
    if let Some(&before) = again.iter().max() {
        let replies = count(again.len(), "reply");
        return Some((before, format!("bought {replies} again that run {before} had got")));
    }
    let (before, bought) = (*earlier.0.get(&run.line()?)?, kept(run).count());
    let requests = count(bought, "new request");
    (bought > 0)
        .then(|| (before, format!("had the command line of run {before}, and made {requests}")))
}
