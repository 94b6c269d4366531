//! Finds the runs that bought again what an earlier one had got. Running an eval until its score is good leaves no
//! other trace.

use foldhash::{HashMap, HashSet};

use crate::audit::{Audit, Segment};
use crate::base::{Digest, count};
use crate::format::{CallId, CommandOutcome, ReplayChoice};
use crate::report::{ReviewItem, ReviewKind};

/// The two names of a request: its reply's key, and its bytes' digest, which outlasts a change in how keys are made.
/// Each is a position among all the names in the store, since a store can have millions.
type RequestNames = [u32; 2];

struct NamedReplies {
    /// It is sorted.
    replies: Vec<(CallId, RequestNames)>,
    names: usize,
}

impl NamedReplies {
    fn of(audit: &Audit) -> Self {
        let replies = || {
            let accounts =
                audit.timeline.segments.iter().filter_map(|it| Some((it.number, it.account()?)));
            let entries = accounts.flat_map(|(run, account)| {
                account.replies.iter().map(move |entry| (entry.origin(run), entry))
            });
            entries.filter(|(_, entry)| !entry.reply.is_rejection()).filter_map(
                |(origin, entry)| {
                    let call =
                        audit.evidence.ledger(origin.segment)?.record.account.call(origin.call)?;
                    Some((origin, [entry.reply.key.start(), call.request.start()]))
                },
            )
        };
        let mut all: Vec<_> = replies().flat_map(|(_, names)| names).collect();
        all.sort_unstable();
        let position = |name| all.partition_point(|other| *other < name) as u32;
        let mut replies: Vec<_> =
            replies().map(|(origin, names)| (origin, names.map(position))).collect();
        replies.sort_unstable();
        Self { replies, names: all.len() }
    }

    fn get(&self, origin: &CallId) -> Option<RequestNames> {
        Some(self.replies[self.replies.binary_search_by_key(origin, |it| it.0).ok()?].1)
    }

    fn bought_in(&self, run: u32) -> &[(CallId, RequestNames)] {
        let end = |run| self.replies.partition_point(|it| it.0.segment <= run);
        &self.replies[end(run - 1)..end(run)]
    }
}

pub fn review_items(audit: &Audit) -> Vec<ReviewItem> {
    if !audit.plan.wraps_command || audit.timeline.segments.len() < 2 {
        return Vec::new();
    }
    let (mut items, names) = (Vec::new(), NamedReplies::of(audit));
    let (mut got, mut concluded) = (Runs::new(names.names), Runs::new(names.names));
    let (jobs, mut counts) = (audit.jobs(), HashMap::default());
    // The replies of each run that left a result without finishing.
    let mut partial = HashMap::<u32, Vec<CallId>>::default();
    for run in &audit.timeline.segments {
        let outcome = run.command_outcome();
        // After a crash, buying again is normal, unless the replies were turned down.
        let turned_down = outcome.is_some_and(|it| it.replay == ReplayChoice::None);
        let all_got = jobs.run(run.number).map(|it| it.record.got()).unwrap_or_default();
        let served = || all_got.iter().filter(|it| it.segment < run.number);
        let replayed: Vec<_> = served().filter_map(|it| names.get(it)).collect();
        let has_result = outcome.is_some_and(|it| it.written().next().is_some());
        // A run that takes over every reply of an unfinished one discards nothing.
        let carries_on = |before: &u32| {
            let served: HashSet<_> = served().collect();
            partial.get(before).is_some_and(|it| it.iter().all(|reply| served.contains(reply)))
        };
        let again = bought_again(
            run,
            names.bought_in(run.number),
            if turned_down { &got } else { &concluded },
        );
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

        let requests: Vec<_> = all_got.iter().filter_map(|it| names.get(it)).collect();
        counts.insert(run.number, requests.len());
        got.add(run, &requests);
        if jobs.run(run.number).is_some_and(|it| it.shortfall.is_none()) {
            concluded.add(run, &requests);
        } else if has_result && outcome.is_some_and(came_to_its_end) {
            concluded.add(run, &requests);
            partial.insert(
                run.number,
                all_got.into_iter().filter(|it| names.get(it).is_some()).collect(),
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
struct Runs {
    /// It is 0 for none.
    by_name: Vec<u32>,
    by_line: HashMap<Digest, u32>,
}

impl Runs {
    fn new(names: usize) -> Self {
        Self { by_name: vec![0; names], by_line: HashMap::default() }
    }

    fn add(&mut self, run: &Segment, requests: &[RequestNames]) {
        requests.iter().flatten().for_each(|name| self.by_name[*name as usize] = run.number);
        self.by_line
            .extend(run.line().filter(|_| !requests.is_empty()).map(|line| (line, run.number)));
    }

    fn of_request(&self, names: &RequestNames) -> Option<u32> {
        names.iter().map(|name| self.by_name[*name as usize]).find(|run| *run > 0)
    }
}

/// The earlier run, and what this one did again. Prompts may differ from run to run, so the same line counts
/// even with no request in common.
fn bought_again(
    run: &Segment,
    bought: &[(CallId, RequestNames)],
    earlier: &Runs,
) -> Option<(u32, String)> {
    let again: Vec<_> = bought.iter().filter_map(|(_, names)| earlier.of_request(names)).collect();
    if let Some(&before) = again.iter().max() {
        let replies = count(again.len(), "reply");
        return Some((before, format!("bought {replies} again that run {before} had got")));
    }
    let (before, bought) = (*earlier.by_line.get(&run.line()?)?, bought.len());
    let requests = count(bought, "new request");
    (bought > 0)
        .then(|| (before, format!("had the command line of run {before}, and made {requests}")))
}
