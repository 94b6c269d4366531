//! One model event can stand for several requests, since a provider's SDK retries unseen by Inspect's
//! own loop. Each may have been billed, unless its status shows that it was turned away.

use crate::rules::is_free_status;
use crate::sources::inspect::evidence::{HttpResponse, ModelEvent, ModelReply};

/// The requests of one event that may have been billed, and gave no usage.
pub struct FailedSends<'a> {
    /// Those before the event's last, each with its response if one came.
    pub earlier: Vec<Option<&'a HttpResponse>>,
    /// The response to the last. It is not known while the event is pending.
    pub last: Option<&'a HttpResponse>,
    /// Every request of the event was turned away.
    pub all_free: bool,
}

pub fn of(event: &ModelEvent) -> FailedSends<'_> {
    let is_azure = event.model.contains("azure");
    let is_anthropic = event.model.starts_with("anthropic/");
    let is_free = |response: &HttpResponse| {
        response.status.is_some_and(|status| is_free_status(status, is_azure, is_anthropic))
    };
    let is_success = |response: &HttpResponse| response.status.is_none_or(|status| status < 300);
    let free = event.responses.iter().filter(|response| is_free(response)).count();
    let mut billable: Vec<_> =
        event.responses.iter().filter(|response| !is_free(response)).collect();
    let retries = event.retries as usize;
    let (billable_sends, last) = match event.reply {
        // The usage covers each success: a paused turn takes several.
        ModelReply::Used(_) => {
            let last = billable.last().copied().filter(|response| is_success(response));
            billable.retain(|response| !is_success(response));
            (retries.saturating_sub(free).max(billable.len()) + 1, last)
        }
        ModelReply::Pending => (retries.saturating_sub(free).max(billable.len()) + 1, None),
        ModelReply::Error | ModelReply::Unmetered => {
            ((retries + 1).saturating_sub(free).max(billable.len()), billable.pop())
        }
    };
    let earlier = (0..billable_sends.saturating_sub(1)).map(|at| billable.get(at).copied());
    FailedSends { earlier: earlier.collect(), last, all_free: billable_sends == 0 }
}
