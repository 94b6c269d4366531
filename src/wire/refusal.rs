//! Every reason for which a client gets attestor's own answer in place of a provider's.
//!
//! Code decides by the variant. The words are for people, and the gateway's door alone turns a refusal
//! into HTTP. No variant holds anything from a prompt or a reply.

use std::fmt;

use super::preparation::PreparationRefusal;
use crate::base::{Dollars, Money, count};

/// A value, or else what the client is told.
pub type OrRefusal<T> = Result<T, Refusal>;

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// The request has no secret, or that of a process which has ended.
    UnknownCaller,
    /// The body is no request of its protocol, for this reason.
    Unreadable(String),
    TooLarge,
    /// The request is for a usual upstream, which the config would name under this key.
    NoUpstream(&'static str),
    /// The endpoint may cost money, and no protocol knows it.
    UnknownEndpoint {
        /// The method, and the plain words of the path.
        endpoint: String,
        host: Option<String>,
    },
    /// It is to make a batch at this host, in another format than OpenAI's or Anthropic's.
    OtherBatch(String),
    /// The batch is not one that its provider would take, for this reason.
    BatchUnfit(String),
    /// The line with this number would be refused as an ordinary call, and that stops its batch.
    BatchLine(usize, Box<Refusal>),
    /// A batch's new lines reserve this much together, which is `lacking` more than there is room for.
    BatchOverAllowance {
        lines: usize,
        amount: Money,
        lacking: Money,
    },
    /// The client asks for a batch whose lines another batch has taken. With that one's id, if it has one yet.
    BatchTaken(Option<String>),
    BatchInCollect,
    /// Calls over a WebSocket could cost money unseen.
    WebSocket,
    /// The client broke off the TLS handshake with the gateway.
    CertificateRejected {
        host: String,
        cause: String,
        /// The host is not known to sell model calls.
        is_guess: bool,
    },
    /// The gateway has no descriptor left with which to carry a direct connection.
    OutOfFiles,
    NoPrice {
        why: String,
        /// The server, if it is near enough to be the user's own.
        nearby_host: Option<String>,
    },
    /// Nothing shows the most that the request can cost.
    Unbounded {
        model: String,
        why: String,
        /// A bound in dollars that would admit it.
        suggested: Option<Money>,
    },

    /// A call that reserves this much could not fit, even if all calls in flight cost nothing.
    OverAllowance(Money),
    /// The same, in the budget that the store shares. It is also for the new lines of a batch together.
    OverBudget(Money),
    /// Nothing can be entered in that budget. It has the whole reason.
    BudgetUnusable(String),
    /// Spend and holds have reached this amount, at which the user means to stop.
    StopReached(Money),
    OverSlotLimit {
        amount: Money,
        limit: Money,
    },
    /// A call cost more than its reservation, so no reservation can be trusted any more.
    Overrun,
    PastDeadline,
    /// The run was interrupted, or its store cannot be written.
    Stopping,

    /// The run is offline, and no kept reply matches this model call.
    NotKept,
    /// The run is offline, and its client waits on for a reply that the original client gave up on.
    NeverAnswered,
    /// The run is offline, and several runs got different replies to this call.
    Ambiguous,
    /// The run is offline, so a request that is no model call is not passed on either.
    Offline,
    KeptReplyDamaged,
    /// The provider gave nothing that can be passed on, for this reason.
    ProviderFailed(String),
    /// The worker's slot has failed for this reason, whatever the worker does next.
    SlotFailed(String),
    Preparation(PreparationRefusal),
}

impl Refusal {
    /// The name by which a client's code can tell the reasons apart.
    pub fn code(&self) -> &'static str {
        match self {
            Self::UnknownCaller => "no_such_attempt",
            Self::Unreadable(_) | Self::BatchUnfit(_) => "invalid_request",
            Self::BatchLine(_, refusal) => refusal.code(),
            Self::BatchTaken(_) => "batch_taken",
            Self::TooLarge => "request_too_large",
            Self::NoUpstream(_) => "no_upstream",
            Self::UnknownEndpoint { .. } | Self::OtherBatch(_) | Self::BatchInCollect => {
                "unmetered_endpoint"
            }
            Self::WebSocket => "use_http",
            Self::CertificateRejected { .. } => "cannot_be_opened",
            Self::NoPrice { .. } => "no_price",
            Self::Unbounded { .. } => "unbounded_cost",
            Self::OverAllowance(_)
            | Self::BatchOverAllowance { .. }
            | Self::OverBudget(_)
            | Self::BudgetUnusable(_)
            | Self::StopReached(_)
            | Self::OverSlotLimit { .. }
            | Self::Overrun => "allowance_exhausted",
            Self::PastDeadline => "deadline_passed",
            Self::Stopping | Self::OutOfFiles => "run_stopping",
            Self::NotKept | Self::NeverAnswered | Self::Ambiguous | Self::Offline => "not_kept",
            Self::KeptReplyDamaged => "store_damaged",
            Self::ProviderFailed(_) => "upstream_failure",
            Self::SlotFailed(_) => "preparation_conflict",
            Self::Preparation(refusal) => refusal.code(),
        }
    }

    /// Whether it is attestor that turns the request away. A provider that fails would have failed without it.
    pub fn is_attestors(&self) -> bool {
        !matches!(self, Self::ProviderFailed(_))
    }

    /// For a line of a batch, the reason that it would have had as an ordinary call.
    pub fn cause(&self) -> &Self {
        if let Self::BatchLine(_, cause) = self { cause } else { self }
    }

    /// Whether a summary may count the two as one. Each call that does not fit names another amount.
    pub fn has_same_cause(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::OverAllowance(_), Self::OverAllowance(_))
            | (Self::OverBudget(_), Self::OverBudget(_))
            | (Self::BatchOverAllowance { .. }, Self::BatchOverAllowance { .. }) => true,
            _ => self.cause() == other.cause(),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownCaller => write!(f, "this URL belongs to no running attempt"),
            Self::Unreadable(why) => write!(f, "the request cannot be read: {why}"),
            Self::TooLarge => write!(f, "the request is above the limit of 64 MiB"),
            Self::NoUpstream(key) => {
                write!(f, "the config has no upstream.{key}; name its base URL there")
            }
            Self::UnknownEndpoint { endpoint, host } => {
                write!(f, "{endpoint} is not passed on, because its cost cannot be metered")?;
                if let Some(host) = host {
                    write!(
                        f,
                        "; to pass all calls to that host on with no cap, use --unmetered {host}"
                    )?;
                }
                Ok(())
            }
            Self::OtherBatch(host) => write!(
                f,
                "a batch at {host} cannot be metered, since only OpenAI's and Anthropic's formats can; make ordinary calls, or pass all calls to that host on with no cap, with --unmetered {host}"
            ),
            Self::BatchUnfit(why) => write!(f, "the batch is not sent, because {why}"),
            Self::BatchLine(number, why) => {
                write!(f, "the batch is not sent, because of line {number}: {why}")
            }
            Self::BatchOverAllowance { lines, amount, .. } => write!(
                f,
                "the allowance cannot cover a batch of {} that may cost {}",
                count(*lines, "new line"),
                Dollars::Exact.at_most(amount)
            ),
            Self::BatchTaken(successor) => {
                let successor =
                    successor.as_ref().map_or("another batch".into(), |id| format!("batch {id}"));
                write!(
                    f,
                    "this batch's lines now serve {successor}, so its own results would count them twice"
                )
            }
            Self::BatchInCollect => {
                write!(f, "`collect` cannot wait for a batch; `attestor run` can")
            }
            Self::WebSocket => write!(f, "calls over a WebSocket cannot be metered; use HTTP"),
            Self::CertificateRejected { host, cause, is_guess } => {
                write!(f, "a client of {host} would not talk to the gateway ({cause}); ")?;
                write!(
                    f,
                    "it may have lost SSL_CERT_FILE or NODE_EXTRA_CA_CERTS from its environment, trust only its own certificates, or need gRPC; "
                )?;
                match is_guess {
                    true => write!(f, "if that host sells no model calls, use --pass {host}"),
                    false => write!(f, "to pass its calls on with no cap, use --unmetered {host}"),
                }
            }
            Self::NoPrice { why, nearby_host: None } => write!(f, "{why}"),
            Self::NoPrice { why, nearby_host: Some(host) } => {
                write!(f, "{why}; or, if that server charges nothing, use --free {host}")
            }
            Self::Unbounded { model, why, .. } => {
                write!(f, "the cost of a request to {model} cannot be bounded: {why}")
            }
            Self::OverAllowance(amount) => {
                let amount = Dollars::Exact.at_most(amount);
                write!(f, "the allowance cannot cover a call that may cost {amount}")
            }
            Self::OverBudget(amount) => {
                write!(
                    f,
                    "the budget cannot cover a request that may cost {}",
                    Dollars::Exact.at_most(amount)
                )
            }
            Self::StopReached(amount) => write!(
                f,
                "the store's spend and holds have reached its --stop-at of {}",
                Dollars::Exact.about(amount)
            ),
            Self::OverSlotLimit { amount, limit } => {
                write!(
                    f,
                    "a call that may cost ${amount} does not fit the slot's limit of ${limit}"
                )
            }
            Self::Overrun => {
                write!(f, "a call cost more than its reservation, so no more are sent")
            }
            Self::PastDeadline => write!(f, "the store's deadline has passed"),
            Self::OutOfFiles => {
                write!(f, "too many connections are open at once; raise `ulimit -n`, or open fewer")
            }
            Self::Stopping => write!(f, "the run is stopping"),
            Self::NotKept => {
                write!(f, "no kept reply matches the request, and with --offline nothing is sent")
            }
            Self::NeverAnswered => {
                write!(f, "the original client gave up on this request, and this one has not")
            }
            Self::Ambiguous => write!(
                f,
                "several runs got replies to the request, and nothing shows whose is meant"
            ),
            Self::Offline => write!(f, "with --offline nothing is sent"),
            Self::KeptReplyDamaged => write!(f, "a kept reply cannot be unpacked"),
            Self::ProviderFailed(why) | Self::SlotFailed(why) | Self::BudgetUnusable(why) => {
                write!(f, "{why}")
            }
            Self::Preparation(refusal) => write!(f, "{refusal}"),
        }
    }
}
