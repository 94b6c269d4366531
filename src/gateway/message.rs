//! What the gateway's tasks ask of the desk, which runs on the one thread that writes to the store.
//!
//! A task puts a [`GatewayMessage`] into the [`Mailbox`], and waits for what the desk sends back through
//! the message's [`Responder`]. A call that is bought takes two such questions: `Admit` before it is sent,
//! and `Book` once its outcome is known.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use super::batches::BatchMessage;
use super::preparation::PreparationMessage;
use super::tries::MissedTry;
use crate::base::{Digest, Label};
use crate::format::{CallId, KeptReply, ReachedHost, SlotId, Stage};
use crate::rules::{Booking, CANCELLED, CallEnding, Reservation};
use crate::wire::{Break, OrRefusal, Refusal};

/// The process whose secret a request had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    /// The command that `run` wraps.
    Command,
    /// The worker that `collect` started for this slot.
    Slot(SlotId),
}

impl Caller {
    pub fn slot(self) -> Option<SlotId> {
        match self {
            Self::Command => None,
            Self::Slot(slot) => Some(slot),
        }
    }
}

/// Delivers a message to the writing thread, or drops it if that has ended.
pub type Mailbox = Arc<dyn Fn(GatewayMessage) + Send + Sync>;

/// The way back to the task that asked.
pub struct Responder<T>(oneshot::Sender<OrRefusal<T>>);

impl<T> Responder<T> {
    /// If the task has gone, the answer is dropped.
    pub fn send(self, answer: OrRefusal<T>) {
        let _ = self.0.send(answer);
    }

    /// The task has gone, because its client closed the connection.
    pub fn has_client_left(&self) -> bool {
        self.0.is_closed()
    }
}

/// Sends the writing thread a question, and waits for its answer.
pub async fn ask<T>(
    desk: &Mailbox,
    question: impl FnOnce(Responder<T>) -> GatewayMessage,
) -> OrRefusal<T> {
    let (responder, answer) = oneshot::channel();
    desk(question(Responder(responder)));
    answer.await.unwrap_or(Err(Refusal::Stopping))
}

pub enum GatewayMessage {
    /// A model call has been read. What is to become of it?
    Admit(ArrivedCall, Responder<Clearance>),
    /// A reserved call has ended. The response comes once that is on disk. A task that was dropped asks for none.
    Book(Box<EndedCall>, Option<Responder<()>>),
    /// The gateway itself refuses a request, and the desk is to count that. The response is always a refusal.
    Refuse(Caller, Refusal, Responder<()>),
    /// May traffic that is no model call go to this host? The response comes once the host is on record. With no
    /// host, the run is offline and nothing will be sent.
    Forward(Caller, Option<ReachedHost>, Responder<()>),
    /// A try of a wrapped command's has ended without a whole answer.
    Missed(MissedTry),
    /// The free request with this key got this reply, on which later calls may depend.
    KeepFreeReply(Digest, String),
    /// An offline run asks for such a reply.
    FindFreeReply(Digest, Responder<Option<String>>),
    /// A client asks for the reply to a background call, by its id. The response has it if it is kept.
    FetchById(String, Responder<Option<KeptFrame>>),
    Batch(BatchMessage),
    /// An old copy of a price list had to serve, for this reason.
    StalePrices(String),
    /// This is for `collect` itself, and never reaches the desk.
    Preparation(SlotId, PreparationMessage),
}

/// All that the desk learns of a model call. None of it is content.
pub struct ArrivedCall {
    pub caller: Caller,
    /// `None` if it is not known, which happens only offline.
    pub host: Option<ReachedHost>,
    pub stage: Stage,
    pub model: Label,
    /// A kept reply under any of these keys answers it. The first is the one that a new reply is kept under.
    /// There are none if its reply is not to be kept.
    pub reply_keys: Vec<Digest>,
    pub purchase: Purchase,
    /// Its client says that it has tried this request before.
    pub is_retry: bool,
    pub is_inspects: bool,
}

/// How a call would be bought, if no kept reply answers it.
pub enum Purchase {
    Priced(Reservation),
    /// A kept reply needs no price, so the price list is not fetched until the desk has looked for one.
    AwaitsPriceList,
    Impossible(Refusal),
}

/// What the desk lets the gateway do with a call.
pub enum Clearance {
    Send(ReservedCall),
    Replay(KeptFrame),
    /// There is no kept reply. Fetch the price list, and ask again.
    FetchPriceList,
    /// Leave it unanswered, as it was in the run that is retraced. If its client still waits after this long,
    /// refuse it.
    Withhold(Duration),
}

/// A kept reply as it is stored.
pub struct KeptFrame {
    /// Still compressed.
    pub bytes: Vec<u8>,
    pub reply: KeptReply,
    /// The call that bought it.
    pub origin: CallId,
    pub stall: Option<Stall>,
    /// False if the client is the one that bought it, and is fetching it by its id.
    pub is_replay: bool,
}

/// The client of the run that is retraced left in the middle of a reply. This one gets as much, and then nothing
/// until it leaves too.
#[derive(Clone, Copy)]
pub struct Stall {
    pub after_bytes: u64,
    /// How long the client is given to leave.
    pub patience: Duration,
}

pub struct EndedCall {
    pub caller: Caller,
    /// Its number in the ledger.
    pub index: u32,
    pub booking: Booking,
    /// Why the reply could not be read to its end.
    pub broken: Option<Break>,
    /// The request's key, if it is a background call whose client has been given its id, and may come for the reply.
    pub awaited: Option<Digest>,
}

/// Calls are *drained* when their caller has gone: they are read to their end, to keep what was paid for.
/// With this, the desk stops that for all of one caller's calls.
#[derive(Default)]
pub struct DrainCancel(watch::Sender<bool>);

impl DrainCancel {
    pub fn cancel(&self) {
        self.0.send_replace(true);
    }

    pub(super) fn watch(&self) -> watch::Receiver<bool> {
        self.0.subscribe()
    }
}

/// A call whose reservation is on disk. However its task ends, the call is booked exactly once.
pub struct ReservedCall {
    caller: Caller,
    index: u32,
    desk: Mailbox,
    /// Turns true when the desk no longer waits for the call.
    is_abandoned: watch::Receiver<bool>,
    state: ReservedState,
    awaited: Option<Digest>,
}

#[derive(Clone, Copy)]
enum ReservedState {
    Unsent,
    Sent,
    Booked,
}

impl ReservedCall {
    pub fn new(caller: Caller, index: u32, desk: Mailbox, drain: &DrainCancel) -> Self {
        let is_abandoned = drain.watch();
        Self { caller, index, desk, is_abandoned, state: ReservedState::Unsent, awaited: None }
    }

    /// Its number in the ledger.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Call it just before the request leaves. From then on the provider may bill it.
    pub fn mark_sent(&mut self) {
        self.state = ReservedState::Sent;
    }

    /// As in [`EndedCall::awaited`].
    pub fn note_awaited(&mut self, key: Digest) {
        self.awaited = Some(key);
    }

    /// Returns when the desk no longer waits for the call.
    pub(super) async fn abandonment(&mut self) {
        let _ = self.is_abandoned.wait_for(|is_abandoned| *is_abandoned).await;
    }

    pub(super) fn is_abandoned(&self) -> bool {
        *self.is_abandoned.borrow()
    }

    /// Returns once the booking is on disk. `Err` is what the client gets in place of the reply.
    pub async fn book(mut self, booking: Booking, broken: Option<Break>) -> OrRefusal<()> {
        self.state = ReservedState::Booked;
        let ended = EndedCall {
            caller: self.caller,
            index: self.index,
            booking,
            broken,
            awaited: self.awaited,
        };
        ask(&self.desk, |responder| GatewayMessage::Book(ended.into(), Some(responder))).await
    }
}

impl Drop for ReservedCall {
    fn drop(&mut self) {
        let cancelled = || CallEnding::default().failed(CANCELLED, "transient");
        let booking = match self.state {
            ReservedState::Unsent => Booking::Unbilled(cancelled()),
            ReservedState::Sent => Booking::Uncertain(cancelled()),
            ReservedState::Booked => return,
        };
        // If the writing thread has ended, the reservation stays as it is, and so is held.
        let ended = EndedCall {
            caller: self.caller,
            index: self.index,
            booking,
            broken: None,
            awaited: self.awaited,
        };
        (self.desk)(GatewayMessage::Book(ended.into(), None));
    }
}
