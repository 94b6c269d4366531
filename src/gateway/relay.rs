//! Sends one reserved call, once, and passes its reply on.
//!
//! Each piece of the reply goes to three places: the reader, which works out the charge; the packer, if the
//! reply is to be kept; and the queue for the client. What the reader makes of it decides only *when* the
//! `pacer` empties that queue. So the client's bytes are the provider's, with two exceptions: a usage chunk
//! that only attestor asked for is taken out, and a redirect is not passed on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::{timeout, timeout_at};

use super::background::{BackgroundCalls, RunningCall};
use super::client::{Outgoing, Sender};
use super::intake::PricedCall;
use super::kept::Packer;
use super::link::ProviderLink;
use super::log::TrafficLog;
use super::message::ReservedCall;
use super::pacer::{Pacer, PacerStep, Pacing, ReadingEnd, Release, ReplyEvent};
use super::response::{self, Outlet, Pipe};
use super::tries::WatchedTry;
use super::upstream::end_to_end;
use crate::base::Dollars;
use crate::format::MissKind;
use crate::rules::Booking;
use crate::wire::{Break, CallTerms, Received, Refusal, ReplyReader, RequestFacts, UsageFilter};

/// A client that followed it could pay somewhere that attestor does not see.
const REDIRECTED: &str = "the provider redirected the call; use the address that it has moved to";

pub struct Relay {
    pub sender: Sender,
    /// How long a provider may be silent.
    pub idle: Duration,
    pub log: TrafficLog,
    pub background: BackgroundCalls,
}

/// What is done with a reply while it comes.
pub enum Handling {
    /// It goes on to the client, but for its end. With a packer, a copy is made to keep.
    PassOn(Option<Packer>, WatchedTry),
    /// None of it goes on, and its text is gathered.
    Withhold,
}

/// A call that has been sent, and whose reply has been read as far as it will be before the booking.
pub struct Exchange {
    pub received: Received,
    /// The copy to keep.
    pub packer: Option<Packer>,
    /// Some of the reply's content has been passed on.
    pub was_delivered: bool,
    end: ReadingEnd,
    /// What the client has not been sent yet, in order.
    queue: Vec<Bytes>,
    filter: Option<UsageFilter>,
    /// The body of a reply that is [`ReadingEnd::Lingering`].
    rest: Option<Incoming>,
}

impl Relay {
    /// The whole life of a call that the desk has reserved.
    pub async fn buy(
        self: Arc<Self>,
        call: PricedCall,
        mut reserved: ReservedCall,
        mut outlet: Outlet,
        watched: WatchedTry,
    ) {
        let PricedCall { outgoing, terms, reply_key, credentials, descriptors } = call;
        let uri = outgoing.uri().clone();
        let link = terms.facts.is_background.then(|| {
            let path_length = uri.path().trim_end_matches('/').len();
            ProviderLink::new(&self, &uri, path_length, outgoing.headers(), outgoing.extensions())
        });
        let handling = Handling::PassOn(reply_key.map(Packer::new), watched.clone());
        let mut exchange =
            self.exchange(outgoing, &terms.facts, handling, &mut reserved, &mut outlet).await;

        if let Some((link, id)) = link.zip(exchange.received.reading.running_id()) {
            let running = RunningCall {
                id: id.into(),
                link,
                terms: &terms,
                reply_key,
                credentials: &credentials,
            };
            let booking =
                Box::pin(running.follow(&self.background, reserved, exchange, outlet, &watched))
                    .await;
            return self.log_purchase(&uri, &terms, &booking);
        }
        let mut booking = terms.booking(&exchange.received);
        self.log_purchase(&uri, &terms, &booking);
        if let Some(packer) = exchange.packer.take() {
            watched.end((!packer.is_answer(&exchange.received)).then_some(MissKind::Failed));
            // A client that is still there is about to get the reply.
            let is_delivered = exchange.was_delivered || !outlet.has_client_left();
            booking.ending_mut().reply =
                packer.kept(&exchange.received, &terms.facts, &credentials, is_delivered);
        }
        match reserved.book(booking, exchange.received.broken.clone()).await {
            Ok(()) => exchange.deliver(outlet).await,
            Err(refusal) => outlet.answer(Err(refusal.into())),
        }
        drop(descriptors);
    }

    pub fn log_purchase(&self, to: &Uri, terms: &CallTerms, booking: &Booking) {
        self.log.note(to, || {
            let status = booking.ending().http_status;
            let reply = status.map_or("no reply".into(), |status| format!("HTTP {status}"));
            let outcome = match booking.cost() {
                Some(cost) => format!("cost {}", Dollars::Exact.about(&cost)),
                None => format!("holds {}", Dollars::Exact.about(&terms.estimate.amount)),
            };
            format!("a call to {} got {reply}, and {outcome}", terms.facts.model)
        });
    }

    /// Returns with the head of the reply.
    pub async fn send(&self, request: Outgoing) -> Result<http::Response<Incoming>, Break> {
        timeout(self.idle, self.sender.send(request)).await.unwrap_or(Err(Break::TimedOut))
    }

    /// Sends the request, reads the reply, and passes on all of it that need not wait for the booking.
    pub async fn exchange(
        &self,
        request: Outgoing,
        facts: &RequestFacts,
        handling: Handling,
        reserved: &mut ReservedCall,
        outlet: &mut Outlet,
    ) -> Exchange {
        reserved.mark_sent();
        let reply = tokio::select! {
            biased;
            reply = self.send(request) => reply,
            () = reserved.abandonment() => Err(Break::Abandoned),
        };
        let (head, mut body) = match reply {
            Ok(reply) => reply.into_parts(),
            Err(broken) => return Exchange::without_reply(broken),
        };
        let mut reply = IncomingReply::new(head.status, end_to_end(head.headers), facts, handling);
        let mut pacer = Pacer::new(reply.pacing, Instant::now(), self.idle);
        let mut event = ReplyEvent::Head { is_last: is_exhausted(&body) };
        loop {
            match pacer.step(event, Instant::now()) {
                PacerStep::Continue { release, until } => {
                    reply.release(release, outlet, reserved).await;
                    event = reply.next_event(&mut body, until, reserved).await;
                }
                PacerStep::Stop(end) => return reply.into_exchange(end, body),
            }
        }
    }
}

fn is_exhausted(body: &Incoming) -> bool {
    body.is_end_stream() || body.size_hint().exact() == Some(0)
}

/// A reply whose body is still coming.
struct IncomingReply {
    status: StatusCode,
    headers: HeaderMap,
    pacing: Pacing,
    reader: ReplyReader,
    filter: Option<UsageFilter>,
    packer: Option<Packer>,
    queue: Vec<Bytes>,
    was_delivered: bool,
    bytes_passed: u64,
    watched: WatchedTry,
}

impl IncomingReply {
    fn new(
        status: StatusCode,
        mut headers: HeaderMap,
        request: &RequestFacts,
        handling: Handling,
    ) -> Self {
        let (is_withheld, packer, watched) = match handling {
            Handling::PassOn(packer, watched) => (false, packer, watched),
            Handling::Withhold => (true, None, WatchedTry::default()),
        };
        let reader = ReplyReader::new(request, status, &headers, is_withheld);
        let pacing = if is_withheld || status.is_redirection() {
            Pacing::Withheld
        } else if reader.is_stream() {
            Pacing::Stream
        } else {
            Pacing::Document
        };
        let is_plain_stream = reader.is_stream() && !headers.contains_key(header::CONTENT_ENCODING);
        let mut filter = None;
        if request.added_usage && is_plain_stream {
            filter = Some(UsageFilter::default());
            headers.remove(header::CONTENT_LENGTH);
        }
        let queue = Vec::new();
        Self {
            status,
            headers,
            pacing,
            reader,
            filter,
            packer,
            queue,
            was_delivered: false,
            bytes_passed: 0,
            watched,
        }
    }

    async fn release(
        &mut self,
        release: Release,
        outlet: &mut Outlet,
        reserved: &mut ReservedCall,
    ) {
        if release == Release::Nothing {
            return;
        }
        let pipe = outlet.open(self.status, &self.headers);
        if release == Release::Head {
            return;
        }
        self.was_delivered |= self.reader.has_content() && !pipe.has_client_left();
        self.bytes_passed += self.queue.iter().map(|piece| piece.len() as u64).sum::<u64>();
        if self.was_delivered {
            self.watched.note_content_given(self.bytes_passed);
        }
        for piece in self.queue.drain(..) {
            // A client that reads nothing must not keep the desk from giving the call up.
            tokio::select! {
                biased;
                () = pipe.pass(piece) => (),
                () = reserved.abandonment() => (),
            }
        }
    }

    /// Waits for the provider, and takes in the piece that comes, if one does.
    async fn next_event(
        &mut self,
        body: &mut Incoming,
        until: Instant,
        reserved: &mut ReservedCall,
    ) -> ReplyEvent {
        let frame = tokio::select! {
            biased;
            frame = timeout_at(until.into(), body.frame()) => frame,
            () = reserved.abandonment() => return ReplyEvent::Abandoned,
        };
        let piece = match frame {
            // A provider that never pauses would otherwise never be given up.
            Ok(Some(Ok(_))) if reserved.is_abandoned() => return ReplyEvent::Abandoned,
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(Some(Err(_))) => return ReplyEvent::Cut,
            Ok(None) => return ReplyEvent::Closed,
            Err(_) => return ReplyEvent::Deadline,
        };
        self.reader.push(&piece);
        let bytes = piece.len();
        let for_client = filtered(&mut self.filter, piece);
        self.enqueue(for_client);
        let progress = self.reader.reading().progress();
        ReplyEvent::Piece { bytes, progress, is_last: is_exhausted(body) }
    }

    /// What is kept is exactly what the client gets.
    fn enqueue(&mut self, piece: Bytes) {
        if let Some(packer) = &mut self.packer {
            packer.push(&piece);
        }
        self.queue.push(piece);
    }

    fn into_exchange(mut self, end: ReadingEnd, body: Incoming) -> Exchange {
        let is_lingering = end == ReadingEnd::Lingering;
        if !is_lingering && let Some(mut filter) = self.filter.take() {
            self.enqueue(filter.finish().into());
        }
        let broken = match &end {
            ReadingEnd::Broken(broken) => Some(broken.clone()),
            _ => self.reader.unreadable.clone().map(Break::Unreadable),
        };
        Exchange {
            received: Received {
                status: Some(self.status),
                headers: self.headers,
                reading: self.reader.finish(),
                broken,
            },
            packer: self.packer,
            was_delivered: self.was_delivered,
            end,
            queue: self.queue,
            filter: self.filter,
            rest: is_lingering.then_some(body),
        }
    }
}

impl Exchange {
    fn without_reply(broken: Break) -> Self {
        Self {
            received: Received { broken: Some(broken.clone()), ..Received::default() },
            packer: None,
            was_delivered: false,
            end: ReadingEnd::Broken(broken),
            queue: Vec::new(),
            filter: None,
            rest: None,
        }
    }

    /// Gives the client the rest of the reply, and ends it as the provider did. Call it once the call is booked.
    pub async fn deliver(self, mut outlet: Outlet) {
        let Received { status, headers, broken, .. } = self.received;
        if let Some(broken) = broken.filter(Break::is_before_provider) {
            return outlet.answer(Err(Refusal::ProviderFailed(broken.message()).into()));
        }
        // With no reply, dropping the outlet cuts the client's connection as the provider's was cut.
        let Some(status) = status else { return };
        if status.is_redirection() {
            return outlet.answer(Err(Refusal::ProviderFailed(REDIRECTED.into()).into()));
        }
        let queued = Bytes::from(self.queue.concat());
        if self.end == ReadingEnd::Whole && !outlet.is_open() {
            return outlet.answer(Ok(response::whole(status, headers, queued)));
        }
        let pipe = outlet.open(status, &headers);
        pipe.pass(queued).await;
        match self.rest {
            Some(rest) => pass_unread(rest, self.filter, pipe).await,
            None if self.end == ReadingEnd::Whole => pipe.end(),
            // A pipe that is dropped with no end cuts the connection.
            None => (),
        }
    }
}

/// Passes a body on as it comes, and ends it only if the provider does.
pub async fn pass_unread(mut body: Incoming, mut filter: Option<UsageFilter>, pipe: &Pipe) {
    while !pipe.has_client_left() {
        match body.frame().await {
            Some(Ok(frame)) => {
                let piece = frame.into_data().unwrap_or_default();
                pipe.pass(filtered(&mut filter, piece)).await;
            }
            Some(Err(_)) => return,
            None => {
                if let Some(filter) = &mut filter {
                    pipe.pass(filter.finish().into()).await;
                }
                return pipe.end();
            }
        }
    }
}

fn filtered(filter: &mut Option<UsageFilter>, piece: Bytes) -> Bytes {
    match filter {
        Some(filter) => filter.push(&piece).into(),
        None => piece,
    }
}
