//! Sends one admitted call, once, and passes its reply on.
//!
//! Each piece of the reply goes to three places: the reader, the packer, and the queue for the client. The
//! reader decides only *when* the queue is emptied: the end of a reply waits there until the call's
//! settlement is on disk. So the client's bytes are the provider's, whatever the reader makes of them. There
//! are three exceptions. A usage chunk that only attestor asked for is taken out, a preparation gets
//! its reply as the bank will give it to others, and a redirect is not passed on.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::body::{self, Pipe, Response};
use super::client::{Outgoing, Sender};
use super::kept::Packer;
use super::message::ReservedCall;
use super::socket::Scissors;
use super::upstream::end_to_end;
use crate::base::{Digest, label};
use crate::format::{BankCall, KeptReply, Stage, TEXT_CHARS_MAX};
use crate::rules::{Settlement, is_rejection};
use crate::wire::{
    self, Break, CallTerms, Credentials, HttpRefusal, OrRefusal, Received, Reply, ReplyReader,
    RequestFacts, Usability, UsageFilter, servers,
};

/// The most that waits in the queue. A preparation's reply cannot be longer.
const QUEUED_BYTES_MAX: usize = 64 << 20;
/// A reply that is no stream, and comes whole within this time, is passed on in one piece.
const GATHER: Duration = Duration::from_millis(20);
/// How long a stream's end waits for the provider to close it.
const LINGER: Duration = Duration::from_millis(500);

/// A client that followed it could pay somewhere that attestor does not see.
const REDIRECTED: &str = "the provider redirected the call; use the address that it has moved to";

pub struct OutgoingCall {
    pub terms: CallTerms,
    pub stage: Stage,
    /// What to keep its reply under, if replies are kept.
    pub reply_key: Option<Digest>,
    pub credentials: Credentials,
}

pub struct Relay {
    pub sender: Sender,
    /// How long a provider may be silent.
    pub idle: Duration,
}

/// The client's side of a call. Dropping it cuts the client's connection.
pub enum Outlet {
    /// The client has been sent nothing yet.
    Closed(oneshot::Sender<Response>, Scissors),
    Open(Pipe),
}

impl Outlet {
    fn has_client_left(&self) -> bool {
        match self {
            Self::Closed(respond, _) => respond.is_closed(),
            Self::Open(pipe) => pipe.has_client_left(),
        }
    }

    /// Sends the status and the headers, unless they have been sent.
    fn open(self, status: StatusCode, headers: &HeaderMap) -> Pipe {
        match self {
            Self::Open(pipe) => pipe,
            Self::Closed(respond, scissors) => {
                let (response, pipe) = body::piped(status, headers.clone(), scissors);
                let _ = respond.send(response);
                pipe
            }
        }
    }

    /// Once the provider's status has gone out, all that is left is to cut the connection.
    fn respond(self, response: OrRefusal<Response>) {
        if let Self::Closed(respond, _) = self {
            let _ = respond.send(response.unwrap_or_else(body::refused));
        }
    }
}

/// What has come of a reply.
#[derive(Default)]
struct Passage {
    received: Received,
    /// For the client, in order.
    queue: Vec<Bytes>,
    packer: Option<Packer>,
    is_stream: bool,
    /// Some of its content has been passed on.
    was_delivered: bool,
    /// The provider has said all that is due, and has not closed.
    lingering: Option<(Incoming, Option<UsageFilter>)>,
    /// The connection was cut once the provider had said all that is due.
    was_cut_late: bool,
}

enum Next {
    Piece(Bytes),
    End(Option<Break>),
    /// The time that was given has come.
    Due,
}

impl Relay {
    pub async fn run(
        self: Arc<Self>,
        request: Outgoing,
        call: OutgoingCall,
        mut reserved: ReservedCall,
        mut outlet: Outlet,
    ) {
        let mut passage =
            Passage { packer: call.reply_key.map(|_| Packer::default()), ..Default::default() };
        reserved.sent = true;
        let reply = tokio::select! {
            biased;
            reply = self.send(request) => reply,
            () = reserved.abandonment() => Err(Break::Abandoned),
        };
        match reply {
            Ok(reply) => {
                outlet = self.receive(reply, &call, &mut reserved, &mut passage, outlet).await
            }
            Err(broken) => passage.received.broken = Some(broken),
        }
        let has_client_left = outlet.has_client_left();
        let mut settlement = call.terms.settlement(&passage.received);
        settlement.ending_mut().reply = passage.kept(&call, has_client_left);
        let Passage { received, queue, lingering, was_cut_late, .. } = passage;
        let is_banked = call.stage == Stage::Formation && received.is_success();
        let usability =
            (is_banked && received.failure().is_none()).then(|| match has_client_left {
                true => Usability::Undelivered,
                false => received
                    .reading
                    .usability(call.terms.retries, call.terms.request.demand.output_limit.tokens()),
            });
        let substitute = substitute(&call, &received, &settlement, usability.as_ref());
        if let Err(refusal) = reserved.settle(settlement, received.broken.clone(), usability).await
        {
            return outlet.respond(Err(refusal));
        }
        let is_whole =
            !was_cut_late && matches!(received.broken, None | Some(Break::Unreadable(_)));
        match (substitute, received.status, &outlet) {
            (Some(response), ..) => outlet.respond(response),
            (None, None, _) => drop(outlet),
            (None, Some(status), Outlet::Closed(..)) if is_whole && lingering.is_none() => {
                outlet.respond(Ok(body::whole(status, received.headers, queue.concat())));
            }
            (None, Some(status), _) => {
                let pipe = outlet.open(status, &received.headers);
                pipe.pass(queue.concat().into()).await;
                match lingering {
                    Some((rest, filter)) => pass_all(rest, filter, pipe).await,
                    None if is_whole => pipe.end(),
                    None => drop(pipe),
                }
            }
        }
    }

    pub(super) async fn send(&self, request: Outgoing) -> Result<http::Response<Incoming>, Break> {
        timeout(self.idle, self.sender.send(request)).await.unwrap_or(Err(Break::TimedOut))
    }

    /// Reads the reply to its end, and passes on all of it that need not wait.
    async fn receive(
        &self,
        reply: http::Response<Incoming>,
        call: &OutgoingCall,
        reserved: &mut ReservedCall,
        passage: &mut Passage,
        mut outlet: Outlet,
    ) -> Outlet {
        let (head, mut body) = reply.into_parts();
        let (status, mut headers) = (head.status, end_to_end(head.headers));
        let is_preparation = call.stage == Stage::Formation;
        let mut reader = ReplyReader::new(&call.terms.request, status, &headers, is_preparation);
        let is_plain = reader.is_stream() && !headers.contains_key(header::CONTENT_ENCODING);
        let mut filter = (call.terms.request.added_usage && is_plain).then(UsageFilter::default);
        if filter.is_some() {
            headers.remove(header::CONTENT_LENGTH);
        }
        let waits_whole = is_preparation || status.is_redirection();
        let opens_at = Instant::now() + if reader.is_stream() { Duration::ZERO } else { GATHER };
        let (mut queued_bytes, mut lingers_until, mut stopped_at) = (0, None, None);
        let broken = loop {
            let has_all = body.is_end_stream() || body.size_hint().exact() == Some(0);
            if !waits_whole && !has_all && Instant::now() >= opens_at {
                let pipe = outlet.open(status, &headers);
                // What keeps a client waiting for late usage must reach it, and so must all before that.
                let is_end = reader.reading().is_over()
                    || (reader.reading().has_stopped()
                        && stopped_at.get_or_insert_with(Instant::now).elapsed() < LINGER);
                if !is_end || queued_bytes > QUEUED_BYTES_MAX {
                    passage.was_delivered |= reader.has_content() && !pipe.has_client_left();
                    queued_bytes = 0;
                    for piece in passage.queue.drain(..) {
                        tokio::select! {
                            biased;
                            () = pipe.pass(piece) => (),
                            () = reserved.abandonment() => (),
                        }
                    }
                }
                outlet = Outlet::Open(pipe);
            }
            let is_gathering = !waits_whole && matches!(outlet, Outlet::Closed(..));
            let due = lingers_until.or(is_gathering.then_some(opens_at));
            match self.next(&mut body, due, reserved).await {
                Next::Piece(_) if waits_whole && queued_bytes > QUEUED_BYTES_MAX => {
                    break Some(Break::Cut);
                }
                Next::Piece(piece) => {
                    reader.push(&piece);
                    queued_bytes += piece.len();
                    passage.push(filtered(&mut filter, piece));
                    if reader.is_stream() && reader.reading().is_over() {
                        lingers_until.get_or_insert_with(|| Instant::now() + LINGER);
                    }
                }
                Next::End(Some(Break::Cut)) if reader.reading().terminated => {
                    passage.was_cut_late = true;
                    break None;
                }
                Next::End(broken) => break broken,
                Next::Due if lingers_until.is_some() => {
                    passage.lingering = Some((body, filter.take()));
                    break None;
                }
                Next::Due => (),
            }
        };
        filter.iter_mut().for_each(|filter| passage.push(filter.finish().into()));
        let broken = broken.or(reader.unreadable.clone().map(Break::Unreadable));
        passage.is_stream = reader.is_stream();
        passage.received =
            Received { status: Some(status), headers, reading: reader.finish(), broken };
        outlet
    }

    async fn next(
        &self,
        body: &mut Incoming,
        due: Option<Instant>,
        reserved: &mut ReservedCall,
    ) -> Next {
        let until = due.unwrap_or_else(|| Instant::now() + self.idle);
        let frame = tokio::select! {
            biased;
            frame = timeout_at(until, body.frame()) => frame,
            () = reserved.abandonment() => return Next::End(Some(Break::Abandoned)),
        };
        match frame {
            // A provider that never pauses would otherwise never be given up.
            Ok(Some(Ok(_))) if reserved.is_abandoned() => Next::End(Some(Break::Abandoned)),
            Ok(Some(Ok(frame))) => Next::Piece(frame.into_data().unwrap_or_default()),
            Ok(Some(Err(_))) => Next::End(Some(Break::Cut)),
            Ok(None) => Next::End(None),
            Err(_) if due.is_some() => Next::Due,
            Err(_) => Next::End(Some(Break::TimedOut)),
        }
    }
}

pub(super) async fn pass_all(mut body: Incoming, mut filter: Option<UsageFilter>, pipe: Pipe) {
    while !pipe.has_client_left() {
        match body.frame().await.map(|frame| frame.map(|it| it.into_data().unwrap_or_default())) {
            Some(Ok(piece)) => pipe.pass(filtered(&mut filter, piece)).await,
            Some(Err(_)) => return,
            None => {
                pipe.pass(filter.map(|mut it| it.finish()).unwrap_or_default().into()).await;
                return pipe.end();
            }
        }
    }
}

fn filtered(filter: &mut Option<UsageFilter>, piece: Bytes) -> Bytes {
    filter.as_mut().map(|filter| filter.push(&piece).into()).unwrap_or(piece)
}

impl Passage {
    fn push(&mut self, piece: Bytes) {
        self.packer.iter_mut().for_each(|packer| packer.push(&piece));
        self.queue.push(piece);
    }

    /// The reply to keep: a generation that did not fail, or a rejection that holds no credential.
    fn kept(
        &mut self,
        call: &OutgoingCall,
        has_client_left: bool,
    ) -> Option<(KeptReply, Arc<[u8]>)> {
        let (packer, received) = (self.packer.take()?, &self.received);
        let status =
            received.status.map(|status| status.as_u16()).filter(|_| !received.is_success());
        let is_kept = match status {
            None => received.is_success() && received.failure().is_none(),
            Some(status) => {
                let text = packer.unpacked()?;
                let decoded = wire::decoded(&received.headers, text).ok()?;
                is_rejection(status)
                    && received.broken.is_none()
                    && !call.credentials.are_in(decoded.as_deref().unwrap_or(text))
            }
        };
        let frames = is_kept.then(|| packer.finish())??;
        let text = |name: &str| {
            received.headers.get(name)?.to_str().ok().filter(|it| it.len() <= TEXT_CHARS_MAX)
        };
        let limit =
            call.terms.request.added_limit.filter(|limit| received.reading.has_reached(*limit));
        let further: String = servers::KEPT_HEADERS
            .iter()
            .filter_map(|name| Some(format!("{name}: {}\n", text(name)?)))
            .collect();
        let usual_type = body::usual_content_type(self.is_stream);
        let reply = KeptReply {
            key: call.reply_key?,
            sha256: Digest::of(&frames),
            bytes: frames.len().try_into().ok()?,
            streamed: self.is_stream,
            delivered: self.was_delivered || !has_client_left,
            cut_at_tokens: limit.and_then(|limit| limit.try_into().ok()),
            status,
            content_type: text("content-type").filter(|it| *it != usual_type).map(label),
            content_encoding: text("content-encoding").map(label),
            headers: (!further.is_empty()).then(|| label(&further)),
        };
        Some((reply, frames.into()))
    }
}

/// What the client gets where it cannot get the provider's reply.
fn substitute(
    call: &OutgoingCall,
    received: &Received,
    settlement: &Settlement,
    usability: Option<&Usability>,
) -> Option<OrRefusal<Response>> {
    let request = &call.terms.request;
    Some(match (&received.broken, usability, settlement) {
        (Some(broken @ (Break::NeverConnected(_) | Break::NotProcessed)), ..) => {
            Err(HttpRefusal::upstream(broken.message()))
        }
        _ if received.status.is_some_and(|status| status.is_redirection()) => {
            Err(HttpRefusal::upstream(REDIRECTED))
        }
        (_, Some(Usability::Reply { reply, .. }), Settlement::Answered(usage, _)) => {
            Ok(body::own(request.stream, request.render(reply, &usage.tokens)))
        }
        (_, Some(Usability::TokenLimit { .. }), _) => Err(HttpRefusal::token_limit()),
        _ if call.stage == Stage::Formation && received.is_success() => {
            Err(HttpRefusal::upstream(received.failure()?))
        }
        _ => return None,
    })
}

/// A bank's call as the worker gets it, when it is replayed.
pub fn banked(request: &RequestFacts, call: &BankCall<Value>) -> OrRefusal<Response> {
    let turn = &call.completion.as_ref().ok_or_else(HttpRefusal::token_limit)?.turn;
    let reply: Reply = serde_json::from_value(turn.assistant_messages.clone())
        .map_err(|_| HttpRefusal::conflict("the bank holds no reply that can be replayed"))?;
    Ok(body::own(request.stream, request.render(&reply, &turn.usage.tokens)))
}
