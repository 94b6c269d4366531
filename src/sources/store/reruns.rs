//! Finds the runs that bought again what an earlier one had got. Running an eval until its score is good leaves no
//! other trace.

use foldhash::HashMap;

use crate::audit::{Audit, Segment};
use crate::base::{Digest, count};
use crate::format::{Handover, ReplayChoice};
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
    if !audit.plan.wraps_command || audit.segments.len() < 2 {
        return Vec::new();
    }
    let (mut items, mut names) = (Vec::new(), HashMap::default());
    // For each request, and each command line, the latest run that got it, and the latest such run that finished.
    let (mut got, mut finished) = (HashMap::default(), HashMap::default());
    for run in &audit.segments {
        // After a run that did not finish, buying again is normal, unless its replies were turned down.
        let turned_down = run.command_outcome().is_some_and(|it| it.replay == ReplayChoice::None);
        let earlier = if turned_down { &got } else { &finished };
        let source = |names: [Digest; 2]| {
            names.iter().chain(&run.line()).find_map(|it| earlier.get(it).copied())
        };
        let again: Vec<u32> = kept(run).filter_map(|(_, _, names)| source(names)).collect();
        if let Some(before) = again.iter().max() {
            let detail = format!(
                "run {} bought {} for work that run {before} had done",
                run.number,
                count(again.len(), "reply")
            );
            items.push(ReviewItem::new(ReviewKind::Rerun, None, run.path(), "rerun", detail));
        }
        names.extend(kept(run).map(|(call, _, it)| (Handover { segment: run.number, call }, it)));
        let replayed =
            audit.evidence.replayed_by(run.number).iter().filter_map(|it| names.get(it).copied());
        let delivered =
            kept(run).filter(|(_, was_delivered, _)| *was_delivered).map(|(_, _, names)| names);
        let mut requests: Vec<_> = replayed.chain(delivered).flatten().collect();
        requests.extend(run.line().filter(|_| !requests.is_empty()));
        got.extend(requests.iter().map(|it| (*it, run.number)));
        if run.is_finished_run() {
            finished.extend(requests.iter().map(|it| (*it, run.number)));
        }
    }
    items
}
