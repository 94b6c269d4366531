//! What the gateway's tasks and the workers' threads tell the keeper, which alone writes.

use std::process::ExitStatus;
use std::sync::mpsc::Sender;

use serde_json::Value;
use tokio::sync::{oneshot, watch};

use super::protocol::Usability;
use super::refusal::HttpRefusal;
use crate::base::{Digest, Finding, label};
use crate::format::{BankCall, SlotId, TerminalFacts};
use crate::record::{CallFailure, Reservation, Settlement};

pub type Answer<T> = oneshot::Sender<Result<T, HttpRefusal>>;

pub enum Message {
    /// `token` is the secret part of the URL that was called, and alone says whose call it is.
    Admit {
        token: String,
        call: Result<Wanted, HttpRefusal>,
        answer: Answer<Admission>,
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
    Exited {
        slot: SlotId,
        status: std::io::Result<ExitStatus>,
    },
    Warn(Finding),
    Interrupt,
}

pub struct Wanted {
    pub reservation: Reservation,
    /// Only a preparation's call has one.
    pub bank_key: Option<Digest>,
}

pub enum Admission {
    Send(ReservedCall),
    Replay(Box<BankCall<Value>>),
}

#[derive(Clone, Copy)]
pub struct Admitted {
    pub slot: SlotId,
    pub index: u32,
    pub bank_key: Option<Digest>,
}

/// A reservation that is on disk. However its task ends, the call is settled exactly once.
pub struct ReservedCall {
    call: Option<Admitted>,
    keeper: Sender<Message>,
    /// Set just before the request leaves.
    pub sent: bool,
    /// Turns true when the call is no longer waited for.
    pub abandoned: watch::Receiver<bool>,
}

pub fn trouble(class: &str, kind: &str, facts: TerminalFacts) -> CallFailure {
    CallFailure {
        facts: TerminalFacts {
            error_class: Some(label(class)),
            failure_kind: Some(label(kind)),
            ..facts
        },
        ..CallFailure::default()
    }
}

/// Sends the keeper a question, and waits for its answer.
pub async fn ask<T>(
    keeper: &Sender<Message>,
    question: impl FnOnce(Answer<T>) -> Message,
) -> Result<T, HttpRefusal> {
    let (answer, answered) = oneshot::channel();
    keeper.send(question(answer)).map_err(|_| HttpRefusal::stopping())?;
    answered.await.unwrap_or_else(|_| Err(HttpRefusal::stopping()))
}

impl ReservedCall {
    pub fn new(call: Admitted, keeper: Sender<Message>, abandoned: watch::Receiver<bool>) -> Self {
        Self { call: Some(call), keeper, sent: false, abandoned }
    }

    /// Returns once the settlement is on disk. `Err` is what the worker gets in place of the reply.
    pub async fn settle(
        mut self,
        settlement: Settlement,
        usability: Option<Usability>,
    ) -> Result<(), HttpRefusal> {
        let call = self.call.take().ok_or_else(HttpRefusal::stopping)?;
        ask(&self.keeper, |answer| Message::Settle {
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
            let trouble = trouble("CancelledError", "transient", TerminalFacts::default());
            let settlement = if self.sent {
                Settlement::Uncertain(trouble)
            } else {
                Settlement::Unbilled(trouble)
            };
            // With the keeper gone the reservation stays as it is, held.
            let _ = self.keeper.send(Message::Settle {
                call,
                settlement: settlement.into(),
                usability: None,
                answer: None,
            });
        }
    }
}
