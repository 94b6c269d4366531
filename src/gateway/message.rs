//! What the gateway's tasks tell their owner, the one thread that writes.

use super::replay::KeptFrame;
use rustix::process::Signal;
use serde_json::Value;
use tokio::sync::{oneshot, watch};

use super::protocol::Usability;
use super::refusal::HttpRefusal;
use crate::base::{Digest, Finding};
use crate::format::BankCall;
use crate::record::{CallEnding, Reservation, Settlement};

pub type Answer<T> = oneshot::Sender<Result<T, HttpRefusal>>;

/// Delivers a message to the owner, and says whether it is still there.
pub type Mailbox = std::sync::Arc<dyn Fn(GatewayMessage) -> bool + Send + Sync>;

pub enum GatewayMessage {
    /// `token` is the secret part of the URL that was called, and alone says whose call it is.
    Admit {
        token: String,
        call: ArrivedCall,
        answer: Answer<Clearance>,
    },
    Settle {
        call: Admitted,
        settlement: Box<Settlement>,
        usability: Option<Usability>,
        answer: Option<Answer<()>>,
    },
    Finish {
        token: String,
        state: Result<Digest, HttpRefusal>,
        answer: Answer<()>,
    },

    /// Asks only whether the token's attempt is alive.
    Check {
        token: String,
        answer: Answer<()>,
    },
    Warn(Finding),
    /// attestor was sent this signal.
    Interrupt(Signal),
}

pub struct ArrivedCall {
    /// What a kept reply to it would be found under.
    pub reply_keys: Vec<Digest>,
    /// `Err` if it cannot be sent.
    pub request: Result<CallRequest, HttpRefusal>,
}

pub struct CallRequest {
    pub reservation: Reservation,
    /// Only a preparation's call has one.
    pub bank_key: Option<Digest>,
}

pub enum Clearance {
    Send(ReservedCall),
    Banked(Box<BankCall<Value>>),
    Kept(KeptFrame),
}

#[derive(Clone, Copy)]
pub struct Admitted {
    pub index: u32,
    pub bank_key: Option<Digest>,
}

/// A reservation that is on disk. However its task ends, the call is settled exactly once.
pub struct ReservedCall {
    call: Option<Admitted>,
    owner: Mailbox,
    /// Set just before the request leaves.
    pub sent: bool,
    /// Turns true when the call is no longer waited for.
    pub abandoned: watch::Receiver<bool>,
}

/// Sends the owner a question, and waits for its answer.
pub async fn ask<T>(
    owner: &Mailbox,
    question: impl FnOnce(Answer<T>) -> GatewayMessage,
) -> Result<T, HttpRefusal> {
    let (answer, answered) = oneshot::channel();
    // If the owner has gone, the question is dropped, and so is never answered.
    owner(question(answer));
    answered.await.unwrap_or_else(|_| Err(HttpRefusal::stopping()))
}

impl ReservedCall {
    pub fn new(call: Admitted, owner: Mailbox, abandoned: watch::Receiver<bool>) -> Self {
        Self { call: Some(call), owner, sent: false, abandoned }
    }

    pub fn warn(&self, finding: Finding) {
        (self.owner)(GatewayMessage::Warn(finding));
    }

    /// Returns once the settlement is on disk. `Err` is what the worker gets in place of the reply.
    pub async fn settle(
        mut self,
        settlement: Settlement,
        usability: Option<Usability>,
    ) -> Result<(), HttpRefusal> {
        let call = self.call.take().ok_or_else(HttpRefusal::stopping)?;
        ask(&self.owner, |answer| GatewayMessage::Settle {
            call,
            settlement: settlement.into(),
            usability,
            answer: Some(answer),
        })
        .await
    }
}

impl Drop for ReservedCall {
    fn drop(&mut self) {
        if let Some(call) = self.call {
            let failure = CallEnding::default().failed("CancelledError", "transient");
            let settlement = if self.sent {
                Settlement::Uncertain(failure)
            } else {
                Settlement::Unbilled(failure)
            };
            // With the owner gone the reservation stays as it is, held.
            (self.owner)(GatewayMessage::Settle {
                call,
                settlement: settlement.into(),
                usability: None,
                answer: None,
            });
        }
    }
}
