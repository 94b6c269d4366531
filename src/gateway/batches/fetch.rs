//! Asks a provider about a batch that was bought, and has each line booked once the batch has ended.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{StatusCode, Uri};
use tokio::task::{JoinSet, spawn_blocking};

use super::message::{BatchMessage, OpenPurchase, OutstandingLines};
use super::{BatchGate, locked};
use crate::base::Digest;
use crate::format::CallId;
use crate::gateway::kept::Packer;
use crate::gateway::link::{ProviderLink, WholeReply};
use crate::gateway::relay::Relay;
use crate::rules::Booking;
use crate::wire::batch::{BatchFormat, BatchPhase, BatchStatus, LineResult, format_of};
use crate::wire::{
    self, AddressDigest, Break, Credentials, LineBooker, OrRefusal, Refusal, servers,
};

/// Results are booked in pieces of about this size, so that other calls get their turn at the desk.
const PIECE_BYTES: usize = 1 << 20;
const PIECE_LINES: usize = 2000;
const ROW_BYTES_MAX: usize = 64 << 20;
const POLLS_AT_ONCE: usize = 8;
/// A provider may not know a new id at once, so after "not found" it is asked again, after each of these pauses.
const DOUBTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];

/// Why a batch's lines are still outstanding although it may have ended.
pub enum FetchTrouble {
    /// The provider does not show the batch to this credential.
    OutOfReach(StatusCode),
    /// It may work the next time.
    Passing(Refusal),
}

impl From<Break> for FetchTrouble {
    fn from(broken: Break) -> Self {
        Self::Passing(Refusal::ProviderFailed(broken.message()))
    }
}

impl From<Refusal> for FetchTrouble {
    fn from(refusal: Refusal) -> Self {
        Self::Passing(refusal)
    }
}

impl FetchTrouble {
    fn of_status(status: StatusCode) -> Self {
        match status.as_u16() {
            401 | 403 | 404 => Self::OutOfReach(status),
            status => Refusal::ProviderFailed(format!(
                "the provider answered a request about a batch with HTTP {status}"
            ))
            .into(),
        }
    }

    pub fn into_refusal(self) -> Refusal {
        match self {
            Self::Passing(refusal) => refusal,
            Self::OutOfReach(status) => Refusal::ProviderFailed(format!(
                "the provider does not show the batch's lines to this key (HTTP {}); use the key that bought them",
                status.as_u16()
            )),
        }
    }
}

pub fn base_digest(base: &str) -> Digest {
    let uri: Uri = base.parse().unwrap_or_default();
    let origin = format!(
        "{}://{}",
        uri.scheme_str().unwrap_or_default(),
        uri.authority().map_or("", |it| it.as_str())
    );
    AddressDigest::of(&origin).join(uri.path()).0
}

impl BatchGate {
    /// If this is the first request with a credential for a base URL where lines are outstanding, starts to fetch those.
    pub async fn notice_credential(self: &Arc<Self>, relay: &Arc<Relay>, to: &Uri, head: &Parts) {
        if locked(&self.unfetched_bases).is_empty()
            || !head.headers.keys().any(|it| wire::is_credential(it.as_str()))
        {
            return;
        }
        // The store does not have the base URL's text, so each start of the path is tried.
        for (length, _) in to.path().match_indices('/') {
            let link = ProviderLink::new(relay, to, length, &head.headers, &head.extensions);
            let digest = base_digest(&link.base);
            let is_unfetched =
                locked(&self.unfetched_bases).extract_if(.., |it| *it == digest).count() > 0;
            if is_unfetched {
                let _ = Box::pin(catch_up(self, &link)).await;
            }
        }
    }
}

/// Starts to fetch all that earlier runs left outstanding at the link's base. The future gives the ids of the batches
/// whose lines a new one should not wait for.
pub async fn catch_up(
    gate: &Arc<BatchGate>,
    link: &ProviderLink,
) -> OrRefusal<impl Future<Output = OrRefusal<Vec<String>>> + use<>> {
    let purchases = gate
        .ask(|responder| BatchMessage::Unfetched(base_digest(&link.base), false, responder))
        .await?;
    let refreshing = refresh_all(gate, link, purchases).await?;
    Ok(async {
        let is_out_of_reach = |(_, seen): &Refreshed| {
            matches!(seen, Ok(BatchPhase::Cancelling) | Err(FetchTrouble::OutOfReach(_)))
        };
        Ok(refreshing.await?.into_iter().filter(is_out_of_reach).map(|(id, _)| id).collect())
    })
}

/// A batch's id, and how the provider says that its purchase is going.
type Refreshed = (String, Result<BatchPhase, FetchTrouble>);

/// Starts an errand that polls each of them, and books those that have ended.
pub async fn refresh_all(
    gate: &Arc<BatchGate>,
    link: &ProviderLink,
    purchases: Vec<OpenPurchase>,
) -> OrRefusal<impl Future<Output = OrRefusal<Vec<Refreshed>>> + use<>> {
    let (shared, link) = (gate.clone(), link.clone());
    let work = move |errand| async move {
        let mut refreshed = Vec::new();
        for group in purchases.chunks(POLLS_AT_ONCE) {
            let poll = |purchase: &OpenPurchase| {
                let (gate, link, purchase) = (shared.clone(), link.clone(), purchase.clone());
                async move { (purchase.batch_id.clone(), refresh(&gate, &link, &purchase).await) }
            };
            let mut polls: JoinSet<_> = group.iter().map(poll).collect();
            while let Some(Ok(done)) = polls.join_next().await {
                refreshed.push(done);
            }
        }
        drop(errand);
        refreshed
    };
    gate.run_errand(work).await
}

pub fn batch_path(purchase: &OpenPurchase) -> String {
    format!("{}/{}", format_of(purchase.api).collection(), purchase.provider_id)
}

async fn refresh(
    gate: &BatchGate,
    link: &ProviderLink,
    purchase: &OpenPurchase,
) -> Result<BatchPhase, FetchTrouble> {
    take_in(gate, link, purchase, &link.get(&batch_path(purchase)).await?).await
}

/// Acts on the provider's reply to a poll.
pub async fn take_in(
    gate: &BatchGate,
    link: &ProviderLink,
    purchase: &OpenPurchase,
    reply: &WholeReply,
) -> Result<BatchPhase, FetchTrouble> {
    // Another account is told "not found" too, and a later run with the right key can still fetch the lines.
    let is_buyer = base_digest(&link.base) == purchase.base_digest
        && wire::account_mark(&link.headers, &purchase.provider_id) == purchase.account_mark;
    let mut later = None;
    for pause in DOUBTS {
        if is_buyer && later.as_ref().unwrap_or(reply).status == StatusCode::NOT_FOUND {
            tokio::time::sleep(pause).await;
            later = Some(link.get(&batch_path(purchase)).await?);
        }
    }
    let reply = later.as_ref().unwrap_or(reply);
    let status = match reply.status {
        StatusCode::NOT_FOUND if is_buyer => None,
        StatusCode::OK => {
            let status = format_of(purchase.api).read_status(&wire::parse(&reply.body));
            let unreadable = || Break::Unreadable("it does not describe the batch".into());
            Some(status.filter(|it| it.id == purchase.provider_id).ok_or_else(unreadable)?)
        }
        status => return Err(FetchTrouble::of_status(status)),
    };
    if let Some(open) = status.as_ref().filter(|it| it.phase != BatchPhase::Ended) {
        return Ok(open.phase);
    }
    let _only_download = gate.download.lock().await;
    let files = status.as_ref().map(|it| it.files.clone()).unwrap_or_default();
    let lines = gate
        .ask(|responder| BatchMessage::Ended(purchase.batch_id.clone(), files, responder))
        .await?;
    if !lines.by_custom_id.is_empty() {
        book_results(gate, link, ResultReader::new(format_of(purchase.api), link, lines)?, status)
            .await?;
    }
    Ok(BatchPhase::Ended)
}

/// There is no `status` if the provider no longer has the batch.
async fn book_results(
    gate: &BatchGate,
    link: &ProviderLink,
    mut reader: ResultReader,
    status: Option<BatchStatus>,
) -> Result<(), FetchTrouble> {
    for path in status.iter().flat_map(|it| &it.result_paths) {
        let (head, mut body) = link.open(path).await?.into_parts();
        match head.status {
            StatusCode::OK => reader.is_azure = head.headers.contains_key(servers::AZURE_ID_HEADER),
            StatusCode::NOT_FOUND | StatusCode::GONE => {
                reader.has_gap = true;
                continue;
            }
            status => return Err(FetchTrouble::of_status(status)),
        }
        let (mut text, mut whole_rows) = (Vec::new(), 0);
        while let Some(piece) = link.next_piece(&mut body).await? {
            if let Some(end) = memchr::memrchr(b'\n', &piece) {
                whole_rows = text.len() + end + 1;
            }
            text.extend_from_slice(&piece);
            if whole_rows >= PIECE_BYTES {
                let rest = text.split_off(std::mem::take(&mut whole_rows));
                reader = reader.book_rows(gate, std::mem::replace(&mut text, rest)).await?;
            } else if text.len() > ROW_BYTES_MAX {
                // What is left of the row cannot be read either, which counts as a gap.
                text.truncate(whole_rows);
            }
        }
        reader = reader.book_rows(gate, text).await?;
    }
    let bookings = reader.unmentioned(status.as_ref());
    book(gate, bookings).await.map_err(FetchTrouble::from)
}

async fn book(
    gate: &BatchGate,
    bookings: impl IntoIterator<Item = (CallId, Booking)>,
) -> OrRefusal<()> {
    let mut bookings = bookings.into_iter().peekable();
    while bookings.peek().is_some() {
        let piece = bookings.by_ref().take(PIECE_LINES).collect();
        gate.ask(|responder| BatchMessage::Book(piece, responder)).await?;
    }
    Ok(())
}

/// Turns the rows of a batch's results into bookings.
struct ResultReader {
    format: &'static dyn BatchFormat,
    lines: OutstandingLines,
    /// One for each of the lines' terms.
    bookers: Vec<LineBooker>,
    credentials: Credentials,
    is_azure: bool,
    /// The rows with a model's reply, those of lines that were booked before included.
    answered: u64,
    /// Some part of the results could not be had, or read.
    has_gap: bool,
}

impl ResultReader {
    fn new(
        format: &'static dyn BatchFormat,
        link: &ProviderLink,
        lines: OutstandingLines,
    ) -> OrRefusal<Self> {
        let protocol = wire::protocol_at(&lines.endpoint).ok_or(Refusal::KeptReplyDamaged)?;
        Ok(Self {
            format,
            bookers: lines
                .terms
                .iter()
                .map(|terms| LineBooker::new(terms, protocol, &lines.host))
                .collect(),
            lines,
            credentials: Credentials::of(&link.headers, "", &serde_json::Value::Null),
            is_azure: false,
            answered: 0,
            has_gap: false,
        })
    }

    async fn book_rows(mut self, gate: &BatchGate, text: Vec<u8>) -> OrRefusal<Self> {
        let reading = spawn_blocking(move || {
            let rows = text
                .split(|byte| *byte == b'\n')
                .map(<[u8]>::trim_ascii)
                .filter(|row| !row.is_empty());
            let bookings: Vec<_> = rows.filter_map(|row| self.read_row(row)).collect();
            (self, bookings)
        });
        let (reader, bookings) = reading.await.map_err(|_| Refusal::Stopping)?;
        book(gate, bookings).await.map(|()| reader)
    }

    fn read_row(&mut self, row: &[u8]) -> Option<(CallId, Booking)> {
        let read = self.format.read_result(row);
        self.has_gap |= read.is_none();
        let (custom_id, result) = read?;
        self.answered +=
            u64::from(matches!(result, LineResult::Reply { status, .. } if status.is_success()));
        let line = self.lines.by_custom_id.remove(&*custom_id)?;
        let booker = self.bookers.get_mut(line.terms as usize)?;
        let (mut booking, received) = booker.book(line.reservation, &result, self.is_azure);
        if let (LineResult::Reply { body, .. }, Some(received)) = (&result, received) {
            let mut packer = Packer::new(line.key);
            packer.push(body);
            booking.ending_mut().reply =
                packer.kept(&received, booker.facts(), &self.credentials, false);
        }
        Some((line.call, booking))
    }

    /// A line that the results do not mention never ran, if the provider's count shows that they are whole.
    fn unmentioned(
        self,
        status: Option<&BatchStatus>,
    ) -> impl Iterator<Item = (CallId, Booking)> + use<> {
        let booking = match status {
            Some(status)
                if !self.has_gap && status.answered.is_some_and(|it| self.answered >= it) =>
            {
                wire::unanswered_line(status.absence)
            }
            _ => wire::lost_line(),
        };
        let mut calls: Vec<_> = self.lines.by_custom_id.values().map(|line| line.call).collect();
        calls.sort_unstable();
        calls.into_iter().map(move |call| (call, booking.clone()))
    }
}
