//! What the gateway asks the desk about batches. A batch is always named by its client's id.

use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::watch;

use crate::base::{Digest, Label, Money};
use crate::format::{BatchApi, BatchOrder, CallId, LineTerms, ReachedHost, ResultFiles};
use crate::gateway::message::{DrainCancel, GatewayMessage, Mailbox, Responder};
use crate::rules::{Booking, Reservation};
use crate::wire::Refusal;
use crate::wire::batch::{ResultPart, StandIn};

/// Each response that depends on a write comes once that is on disk.
pub enum BatchMessage {
    Begin(Responder<Errand>),
    /// Match the lines, and reserve the new ones. The response has their positions.
    Submit(u64, Box<ArrivedBatch>, Responder<Vec<usize>>),
    /// The errand's batch exists, with this at the provider if any line was new. The flag says that its client has left.
    Accept(u64, Option<CreatedBatch>, bool, Responder<StandIn>),
    /// The provider has not made the errand's batch, or may not have. Each new line comes to this.
    GiveUp(u64, Box<Booking>, Responder<()>),
    /// The errand has ended, however that was. The flag says that it had sent its batch.
    End(u64, bool),
    /// The desk has more lines to write, and must not wait for another message.
    Continue,

    /// What have earlier runs bought at this base URL that has lines outstanding? With the flag, this run counts too.
    Unfetched(Digest, bool, Responder<Vec<OpenPurchase>>),
    /// The provider has ended what was bought for this batch. Which of its lines are outstanding?
    Ended(String, ResultFiles, Responder<OutstandingLines>),
    Book(Vec<(CallId, Booking)>, Responder<()>),

    /// A client at this host asks for a batch. If it is the store's, the run takes its lines.
    Claim(BatchName, Option<ReachedHost>, Responder<Option<KnownBatch>>),
    /// How is it going? If it has ended, it is delivered.
    Look(String, Responder<StandIn>),
    Deliver(String, Responder<()>),
    /// The response has what may be cancelled at the provider.
    Cancel(String, Responder<Vec<OpenPurchase>>),
    /// Its results, from the line at this position.
    Results(String, ResultPart, usize, Responder<ResultPage>),
}

/// While it lives, the run does not end.
pub struct Errand {
    pub number: u64,
    desk: Mailbox,
    is_abandoned: watch::Receiver<bool>,
    has_sent_batch: bool,
}

impl Errand {
    pub fn new(number: u64, desk: Mailbox, drain: &DrainCancel) -> Self {
        Self { number, desk, is_abandoned: drain.watch(), has_sent_batch: false }
    }

    /// Call it just before the request that creates the batch leaves.
    pub fn mark_sent(&mut self) {
        self.has_sent_batch = true;
    }

    /// It ends when the desk no longer waits for the errand.
    pub(super) fn abandonment(&self) -> impl Future<Output = ()> + use<> {
        let mut is_abandoned = self.is_abandoned.clone();
        async move { drop(is_abandoned.wait_for(|is_abandoned| *is_abandoned).await) }
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        (self.desk)(GatewayMessage::Batch(BatchMessage::End(self.number, self.has_sent_batch)));
    }
}

/// All that the desk learns of a new batch. None of it is content.
pub struct ArrivedBatch {
    pub order: BatchOrder,
    /// `None` if it is not known, which happens only offline.
    pub host: Option<ReachedHost>,
    pub is_retry: bool,
    /// The terms that its lines have. Each comes with what the reservations of those lines have in common.
    pub terms: Vec<(LineTerms, Reservation)>,
    pub lines: Vec<ArrivedLine>,
    /// Earlier batches whose lines are of no use to it, since they are being cancelled or its key cannot see them.
    pub out_of_reach: Vec<String>,
}

pub struct ArrivedLine {
    pub custom_id: Box<str>,
    /// As for an ordinary call. There is at least one.
    pub reply_keys: Box<[Digest]>,
    pub request: Digest,
    /// What it reserves and the position of its terms, or else why it cannot be bought.
    pub purchase: Result<(Money, u32), Arc<Refusal>>,
}

pub struct CreatedBatch {
    pub id: String,
    pub base_digest: Digest,
    pub account_mark: u16,
}

/// A batch of the provider's that has lines outstanding.
#[derive(Clone)]
pub struct OpenPurchase {
    /// The batch that it was bought for.
    pub batch_id: String,
    pub provider_id: String,
    pub api: BatchApi,
    pub base_digest: Digest,
    pub account_mark: u16,
}

#[derive(Default)]
pub struct OutstandingLines {
    pub endpoint: Label,
    pub host: Label,
    pub terms: Vec<LineTerms>,
    pub by_custom_id: HashMap<Box<str>, OutstandingLine>,
}

pub struct OutstandingLine {
    pub call: CallId,
    pub key: Digest,
    pub reservation: Money,
    pub terms: u32,
}

pub enum BatchName {
    Batch(String),
    /// A file that may hold some batch's results.
    File(String),
}

#[derive(Clone)]
pub struct KnownBatch {
    pub id: String,
    pub api: BatchApi,
    pub stands_in: bool,
    /// What the file holds, if it was asked for by one.
    pub part: ResultPart,
    /// Those that have its outstanding lines.
    pub purchases: Vec<OpenPurchase>,
}

pub struct ResultPage {
    pub rows: Vec<(Box<str>, CallId, StoredResult)>,
    /// The position to go on from. `None` at the end.
    pub next: Option<usize>,
}

pub enum StoredResult {
    /// With the status of a rejection. The reply is still compressed.
    Kept(Option<u16>, Vec<u8>),
    Failed(Option<u16>, Option<Label>),
}
