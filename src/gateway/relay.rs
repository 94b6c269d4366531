//! Sends one admitted call, once: drain the reply, settle it, and only then deliver its end.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, StatusCode, header};
use http_body_util::Either;
use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::body::{self, Pieces, Response};
use super::message::{KeptFrame, ReservedCall};
use super::route::{break_of, forwarded};
use crate::base::Digest;
use crate::format::{BankCall, KeptReply, REPLY_BYTES_MAX, Stage, Usage};
use crate::rules::Settlement;
use crate::wire::{
    Break, CallTerms, Flow, HttpRefusal, OrRefusal, ProviderRequest, Reading, Received, Reply,
    ReplyReader, Usability, sse_event,
};

/// For a whole reply, and for what is held back of a stream.
const HELD_BYTES_MAX: usize = 64 << 20;
const STREAM_BYTES_MAX: usize = REPLY_BYTES_MAX;
/// How long a stream may stay open after its terminal event.
const LINGER: Duration = Duration::from_secs(5);

/// A client that followed a redirect would go round the gateway.
const REDIRECTED: &str = "the provider redirected; correct the config's upstream";

pub struct OutgoingCall {
    pub outgoing: RequestBuilder,
    pub terms: CallTerms,
    pub stage: Stage,
    /// What to keep its reply under, if replies are kept.
    pub reply_key: Option<Digest>,
}

/// A call that has been sent.
struct Exchange {
    terms: CallTerms,
    reserved: ReservedCall,
    received: Received,
    reply_key: Option<Digest>,
    /// The reply to keep, once it has come whole.
    kept: Option<(KeptReply, Arc<[u8]>)>,
}

pub async fn run(
    call: OutgoingCall,
    mut reserved: ReservedCall,
    respond: oneshot::Sender<Response>,
) {
    let OutgoingCall { outgoing, terms, stage, reply_key } = call;
    reserved.sent = true;
    let received =
        Received { reading: Reading::new(stage == Stage::Formation), ..Received::default() };
    let mut exchange = Exchange { terms, reserved, received, reply_key, kept: None };
    let mut upstream = exchange.wait(outgoing.send()).await;
    if let Some(reply) = &upstream {
        (exchange.received.status, exchange.received.headers) =
            (Some(reply.status()), forwarded(reply.headers()));
    }
    // The client library has taken the header away if it could undo the compression.
    if exchange.received.headers.get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") {
        (exchange.received.broken, upstream) = (Some(Break::Encoded), None);
    }
    let kind =
        exchange.received.headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let streamed = exchange.received.is_success()
        && kind.map_or(exchange.terms.request.stream, |kind| kind.starts_with("text/event-stream"));
    let body = match &mut upstream {
        Some(reply) if streamed && stage == Stage::Answer => {
            return exchange.stream_live(reply, respond).await;
        }
        Some(reply) => exchange.drain(reply, streamed, |_| ()).await,
        None => Vec::new(),
    };
    // The worker may have left; the settlement is on disk all the same.
    let left = respond.is_closed();
    exchange.keep(&body, false, left);
    let _ = respond.send(exchange.deliver(stage, body, left).await.unwrap_or_else(body::refused));
}

/// Passes on a request that costs nothing.
pub async fn free(outgoing: RequestBuilder) -> OrRefusal<Response> {
    let broken = |error| HttpRefusal::upstream(break_of(&error).message());
    let mut reply = outgoing.send().await.map_err(broken)?;
    if reply.status().is_redirection() {
        return Err(HttpRefusal::upstream(REDIRECTED));
    }
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(broken)? {
        body.extend_from_slice(&chunk);
        if body.len() > HELD_BYTES_MAX {
            return Err(HttpRefusal::upstream(Break::TooLarge.message()));
        }
    }
    Ok(body::whole(reply.status(), forwarded(reply.headers()), body))
}

/// A kept reply, with the very bytes that the first client got.
pub fn kept(frame: &KeptFrame) -> OrRefusal<Response> {
    let stated = zstd::zstd_safe::get_frame_content_size(&frame.bytes).ok().flatten();
    let length = stated.unwrap_or(0).min(REPLY_BYTES_MAX as u64) as usize;
    let body = zstd::bulk::decompress(&frame.bytes, length).map_err(|error| {
        HttpRefusal::damaged(format!("a kept reply cannot be unpacked: {error}"))
    })?;
    let mut response = body::own(frame.streamed, body);
    response.headers_mut().insert("x-attestor-replayed", HeaderValue::from_static("true"));
    Ok(response)
}

/// A bank's call as the worker gets it, whether it was just recorded or is replayed.
pub fn banked(request: &ProviderRequest, call: &BankCall<Value>) -> OrRefusal<Response> {
    let turn = &call.completion.as_ref().ok_or_else(HttpRefusal::token_limit)?.turn;
    let reply: Reply = serde_json::from_value(turn.assistant_messages.clone())
        .map_err(|_| HttpRefusal::conflict("the bank holds no reply that can be replayed"))?;
    Ok(rendered(request, &reply, &turn.usage))
}

fn rendered(request: &ProviderRequest, reply: &Reply, usage: &Usage) -> Response {
    body::own(request.stream, request.render(reply, &usage.tokens))
}

impl Exchange {
    /// Waits for the provider, unless the call is abandoned first.
    async fn wait<T>(&mut self, step: impl Future<Output = reqwest::Result<T>>) -> Option<T> {
        let result = tokio::select! {
            result = step => result.map_err(|error| break_of(&error)),
            _ = self.reserved.abandoned.wait_for(|abandoned| *abandoned) => Err(Break::Abandoned),
        };
        result.map_err(|broken| self.received.broken = Some(broken)).ok()
    }

    /// Passes events on as they come, and returns those that must wait for the settlement.
    async fn drain(
        &mut self,
        reply: &mut reqwest::Response,
        is_stream: bool,
        mut pass: impl FnMut(Vec<u8>),
    ) -> Vec<u8> {
        let mut reader = ReplyReader::new(self.terms.request.protocol, is_stream);
        let (mut held, mut total) = (Vec::new(), 0);
        let mut linger_until = None;
        loop {
            let chunk = match linger_until {
                Some(until) => {
                    tokio::time::timeout_at(until, reply.chunk()).await.ok().and_then(Result::ok)
                }
                None => self.wait(reply.chunk()).await,
            };
            let events = match &chunk {
                Some(Some(chunk)) => reader.push(chunk, &mut self.received.reading),
                Some(None) => reader.finish(&mut self.received.reading).into_iter().collect(),
                None => Vec::new(),
            };
            for (event, flow) in events {
                match flow {
                    Flow::Usage if !self.terms.request.wants_usage => (),
                    Flow::Pass if held.is_empty() => pass(event),
                    _ => held.extend(event),
                }
            }
            let Some(chunk) = chunk.flatten().filter(|_| !self.received.reading.has_failed())
            else {
                return held;
            };
            total += chunk.len();
            if total > STREAM_BYTES_MAX || held.len() + reader.pending() > HELD_BYTES_MAX {
                self.received.broken = Some(Break::TooLarge);
                return held;
            }
            if self.received.reading.terminated {
                linger_until.get_or_insert_with(|| tokio::time::Instant::now() + LINGER);
            }
        }
    }

    async fn stream_live(
        mut self,
        reply: &mut reqwest::Response,
        respond: oneshot::Sender<Response>,
    ) {
        // Unbounded, so that a worker which stops reading cannot keep the call from settling.
        let (events, pieces) = mpsc::unbounded_channel();
        let headers = self.received.headers.clone();
        let _ =
            respond.send(body::response(StatusCode::OK, headers, Either::Right(Pieces(pieces))));
        let (mut sent, is_kept) = (Vec::new(), self.reply_key.is_some());
        let pass = |event: Vec<u8>| {
            if is_kept {
                sent.extend_from_slice(&event);
            }
            let _ = events.send(Ok(event.into()));
        };
        let held = self.drain(reply, true, pass).await;
        sent.extend_from_slice(&held);
        self.keep(&sent, true, events.is_closed());
        let (protocol, failure) = (self.terms.request.protocol, self.failure());
        let settled = self.settle(None).await;
        // The SDKs take a stream that merely ends for a whole one, but raise on an error event.
        let last = match settled.err().or(failure) {
            Some(refusal) => {
                sse_event((!protocol.streams_chunks()).then_some("error"), &refusal.body())
                    .into_bytes()
            }
            None => held,
        };
        let _ = events.send(Ok(last.into()));
    }

    /// Has the settlement keep what the client is given, if that is a whole reply and no error.
    fn keep(&mut self, body: &[u8], streamed: bool, has_client_left: bool) {
        let is_answer = self.received.is_success() && self.failure().is_none();
        let Some(key) = self.reply_key.filter(|_| is_answer) else { return };
        let Ok(frame) = zstd::bulk::compress(body, zstd::DEFAULT_COMPRESSION_LEVEL) else { return };
        let limit = self
            .terms
            .request
            .added_limit
            .filter(|limit| self.received.reading.has_reached(*limit));
        let reply = KeptReply {
            key,
            sha256: Digest::of(&frame),
            bytes: frame.len() as u32,
            streamed,
            delivered: !has_client_left,
            cut_at_tokens: limit.and_then(|limit| limit.try_into().ok()),
        };
        self.kept = Some((reply, frame.into()));
    }

    /// Why the worker cannot be given the provider's reply.
    fn failure(&self) -> Option<HttpRefusal> {
        let code =
            self.received.reading.provider_code.map_or(String::new(), |code| format!(" ({code})"));
        match (&self.received.broken, self.received.status) {
            (Some(broken), _) => Some(HttpRefusal::upstream(broken.message())),

            (_, Some(status)) if status.is_redirection() => Some(HttpRefusal::upstream(REDIRECTED)),
            _ if self.received.is_success() => self
                .received
                .reading
                .why_unfinished()
                .map(|how| HttpRefusal::upstream(format!("{how}{code}"))),
            _ => None,
        }
    }

    async fn deliver(self, stage: Stage, body: Vec<u8>, left: bool) -> OrRefusal<Response> {
        let (failure, status, headers) = (
            self.failure(),
            self.received.status.unwrap_or_default(),
            self.received.headers.clone(),
        );
        let banked = stage == Stage::Formation && self.received.is_success() && failure.is_none();
        let usability = banked.then(|| {
            if left {
                Usability::Undelivered
            } else {
                let limit = self.terms.request.demand.output_limit.tokens();
                self.received.reading.usability(self.terms.retries, limit)
            }
        });
        let prepared = self.settle(usability).await?;
        match (failure, prepared) {
            (Some(refusal), _) => Err(refusal),
            (None, Some(prepared)) => prepared,
            (None, None) => Ok(body::whole(status, headers, body)),
        }
    }

    /// Settles the call. For a preparation that was answered, returns what the bank has of it.
    async fn settle(self, usability: Option<Usability>) -> OrRefusal<Option<OrRefusal<Response>>> {
        let mut settlement = self.terms.settlement(&self.received);
        settlement.ending_mut().reply = self.kept;

        let prepared = match (&usability, &settlement) {
            (Some(Usability::Reply { reply, .. }), Settlement::Answered(usage, _)) => {
                Some(Ok(rendered(&self.terms.request, reply, usage)))
            }
            (Some(Usability::TokenLimit { .. }), _) => Some(Err(HttpRefusal::token_limit())),
            _ => None,
        };
        self.reserved.settle(settlement, self.received.broken, usability).await.map(|()| prepared)
    }
}
