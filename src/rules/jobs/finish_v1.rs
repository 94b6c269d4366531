//! Whether a run that release 0.2.0 or 0.3.0 recorded is finished. Such a run has no notes, and it keeps the verdict
//! that its own release gave, so this never changes.

use foldhash::{HashMap, HashSet};

use super::finish::Shortfall;
use crate::format::CommandOutcome;
use crate::rules::account::Account;
use crate::rules::booking::{CANCELLED, is_rejection};

pub fn shortfall(outcome: &CommandOutcome, account: &Account) -> Option<Shortfall> {
    let unanswered = unanswered_requests(account);
    let rules = [
        (!outcome.has_ended_well(), Shortfall::Ending),
        (outcome.refused_calls > 0, Shortfall::Refused),
        (outcome.has_failed_log, Shortfall::FailedLog),
        (unanswered > 0, Shortfall::Unanswered(unanswered)),
        (outcome.replayed_calls == 0 && account.usable_replies() == 0, Shortfall::NoAnswer),
    ];
    rules.into_iter().find(|(applies, _)| *applies).map(|(_, shortfall)| shortfall)
}

/// A retry has the bytes of the try before it, and begins after that has ended. It makes up for one try.
/// Every reply is kept unless its generation failed, so a
/// call with no kept reply gave its client nothing to use.
fn unanswered_requests(account: &Account) -> usize {
    let kept: HashSet<_> = account.replies.iter().map(|entry| entry.call).collect();
    // For each request, the lines on which its unanswered tries ended.
    let mut unanswered = HashMap::<_, Vec<u32>>::default();
    for call in &account.calls {
        let class = call.details.as_ref().and_then(|line| line.error_class);
        // Its client left before it was sent, so it was no try.
        if !(call.unbilled && class.is_some_and(|class| *class == CANCELLED)) {
            let is_rejected = call.http_status().is_some_and(is_rejection);
            if let Some(ends) = unanswered.get_mut(&call.request)
                && let Some(retried) = ends.iter().position(|end| *end < call.reserved_line)
            {
                ends.swap_remove(retried);
            }
            if !kept.contains(&call.index) && !is_rejected {
                unanswered.entry(call.request).or_default().push(call.last_line);
            }
        }
    }
    unanswered.values().map(Vec::len).sum()
}
