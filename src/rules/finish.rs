//! Whether a run of a wrapped command is *finished*. The choice of replies, the summary and
//! `--require-complete` all go by this.

use foldhash::{HashMap, HashSet};

use super::account::Account;
use super::booking::{CANCELLED, is_rejection};
use crate::format::CommandOutcome;

/// The first thing that keeps a run from being finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    /// The command failed, or was interrupted.
    Ending,
    FailedLog,
    Refused,
    /// So many requests were not answered at their last try.
    Unanswered(usize),
    NoAnswer,
}

impl Shortfall {
    /// `None` if the run is finished. An offline run has no account.
    pub fn of(outcome: &CommandOutcome, account: Option<&Account>) -> Option<Self> {
        let unanswered = account.map_or(0, unanswered_requests);
        let has_reply = |it: &Account| it.replies.iter().any(|(_, reply)| reply.status.is_none());
        let rules = [
            (
                outcome.interrupted || !(outcome.exit_code == Some(0) || outcome.ran_to_end),
                Self::Ending,
            ),
            (outcome.refused_calls > 0, Self::Refused),
            (outcome.has_failed_log, Self::FailedLog),
            (unanswered > 0, Self::Unanswered(unanswered)),
            (outcome.replayed_calls == 0 && !account.is_some_and(has_reply), Self::NoAnswer),
        ];
        rules.into_iter().find(|(applies, _)| *applies).map(|(_, shortfall)| shortfall)
    }

    pub fn has_unanswered_request(account: &Account) -> bool {
        unanswered_requests(account) > 0
    }
}

/// A retry has the bytes of the try before it, and begins after that has ended. It makes up for one try.
/// Every reply is kept unless its generation failed, so a
/// call with no kept reply gave its client nothing to use.
fn unanswered_requests(account: &Account) -> usize {
    let kept: HashSet<_> = account.replies.iter().map(|(index, _)| *index).collect();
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
