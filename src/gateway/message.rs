//! What the gateway's tasks tell their owner, the one thread that writes.

use serde_json::Value;
use tokio::sync::{oneshot, watch};

use crate::base::Digest;
use crate::format::{BankCall, Handover, KeptReply, ReachedHost};
use crate::rules::{CANCELLED, CallEnding, Reservation, Settlement};
use crate::wire::{Break, HttpRefusal, OrRefusal, Usability};

/// Whose secret a request had: the worker of the slot at this position, or else the wrapped command.
pub type Caller = Option<usize>;

pub type Answer<T> = oneshot::Sender<OrRefusal<T>>;

/// Delivers a message to the owner, or drops it if the owner has gone.
pub type Mailbox = std::sync::Arc<dyn Fn(GatewayMessage) + Send + Sync>;

#[expect(clippy::large_enum_variant, reason = "half of all messages are the large one")]
pub enum GatewayMessage {
    Admit(Caller, ArrivedCall, Answer<Clearance>),
    /// It is answered once the settlement is on disk.
    Settle(Box<EndedCall>, Option<Answer<()>>),
    /// A preparation has ended, in this state.
    Finish(Caller, OrRefusal<Digest>, Answer<()>),
    /// Asks whether traffic that is not metered may be passed on. It is answered once its host is on record.
    Pass(Caller, Option<ReachedHost>, Answer<()>),
    /// An old copy of a price list had to serve, for this reason.
    StaleList(String),
}

pub struct ArrivedCall {
    /// What a kept reply to it would be found under.
    pub reply_keys: Vec<Digest>,
    /// `Err` if it cannot be sent.
    pub request: OrRefusal<CallRequest>,
}

pub struct CallRequest {
    pub reservation: Reservation,
    /// What it has in common with another try of the same request.
    pub identity: Digest,
    /// Only a preparation's call has one.
    pub bank_key: Option<Digest>,
}

pub enum Clearance {
    Send(ReservedCall),
    Banked(Box<BankCall<Value>>),
    Kept(KeptFrame),
}

/// A kept reply as it is stored.
pub struct KeptFrame {
    pub bytes: Vec<u8>,
    pub reply: KeptReply,
    pub origin: Handover,
}

#[derive(Clone, Copy)]
pub struct Admitted {
    pub caller: Caller,
    pub index: u32,
    pub bank_key: Option<Digest>,
}

pub struct EndedCall {
    pub call: Admitted,
    pub settlement: Settlement,
    /// Why the reply could not be read to its end.
    pub broken: Option<Break>,
    /// Only for a preparation's reply that came whole.
    pub usability: Option<Usability>,
}

/// The owner's will to wait for one caller's calls in flight.
#[derive(Default)]
pub struct Patience(watch::Sender<bool>);

impl Patience {
    pub fn give_up(&self) {
        self.0.send_replace(true);
    }
}

/// A call that has been reserved. However its task ends, the call is settled exactly once.
pub struct ReservedCall {
    call: Option<Admitted>,
    owner: Mailbox,
    /// Set just before the request leaves.
    pub sent: bool,
    /// Turns true when the call is no longer waited for.
    abandoned: watch::Receiver<bool>,
}

/// Sends the owner a question, and waits for its answer.
pub async fn ask<T>(
    owner: &Mailbox,
    question: impl FnOnce(Answer<T>) -> GatewayMessage,
) -> OrRefusal<T> {
    let (answer, answered) = oneshot::channel();
    owner(question(answer));
    answered.await.unwrap_or_else(|_| Err(HttpRefusal::stopping()))
}

impl ReservedCall {
    pub fn new(call: Admitted, owner: Mailbox, patience: &Patience) -> Self {
        Self { call: Some(call), owner, sent: false, abandoned: patience.0.subscribe() }
    }

    /// Returns when the owner no longer waits for the call.
    pub(super) async fn abandonment(&mut self) {
        let _ = self.abandoned.wait_for(|abandoned| *abandoned).await;
    }

    pub(super) fn is_abandoned(&self) -> bool {
        *self.abandoned.borrow()
    }

    /// Returns once the settlement is on disk. `Err` is what the client gets in place of the reply.
    pub async fn settle(
        mut self,
        settlement: Settlement,
        broken: Option<Break>,
        usability: Option<Usability>,
    ) -> OrRefusal<()> {
        let call = self.call.take().ok_or_else(HttpRefusal::stopping)?;
        let settled = EndedCall { call, settlement, broken, usability };
        ask(&self.owner, |answer| GatewayMessage::Settle(settled.into(), Some(answer))).await
    }
}

impl Drop for ReservedCall {
    fn drop(&mut self) {
        if let Some(call) = self.call {
            let outcome = if self.sent { Settlement::Uncertain } else { Settlement::Unbilled };
            let settlement = outcome(CallEnding::default().failed(CANCELLED, "transient"));
            // With the owner gone the reservation stays as it is, held.
            let settled = EndedCall { call, settlement, broken: None, usability: None };
            (self.owner)(GatewayMessage::Settle(settled.into(), None));
        }
    }
}
