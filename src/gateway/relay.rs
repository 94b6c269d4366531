//! Sends one admitted call, once: drain the reply, settle it, and only then deliver its end.

use super::replay::KeptFrame;
use crate::base::Digest;
use crate::format::{KeptReply, REPLY_BYTES_MAX};

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::charge::{Break, CallTerms, Received};
use super::codes;
use super::message::ReservedCall;
use super::protocol::{Flow, ProviderRequest, Reading, Reply, Usability, sse};
use super::refusal::HttpRefusal;
use super::route::forwarded;
use crate::base::Finding;
use crate::format::{BankCall, Stage, Usage};
use crate::record::Settlement;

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
        Some(reply) if streamed => exchange.drain_stream(reply, |_| ()).await,
        Some(reply) => exchange.drain_whole(reply).await,
        None => Vec::new(),
    };
    // The worker may have left; the settlement is on disk all the same.
    let left = respond.is_closed();
    exchange.keep(&body, false, left);
    let _ = respond.send(exchange.deliver(stage, body, left).await.into_response());
}

/// Passes on a request that costs nothing.
pub async fn free(outgoing: RequestBuilder) -> Result<Response, HttpRefusal> {
    let broken = |error| HttpRefusal::upstream(Break::of(&error).message());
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
    Ok((reply.status(), forwarded(reply.headers()), body).into_response())
}

/// A kept reply, with the very bytes that the first client got.
pub fn kept(frame: &KeptFrame) -> Result<Response, HttpRefusal> {
    let stated = zstd::zstd_safe::get_frame_content_size(&frame.bytes).ok().flatten();
    let length = stated.unwrap_or(0).min(REPLY_BYTES_MAX as u64) as usize;
    let body = zstd::bulk::decompress(&frame.bytes, length).map_err(|error| {
        HttpRefusal::damaged(format!("a kept reply cannot be unpacked: {error}"))
    })?;
    let headers = [("content-type", content_type(frame.streamed)), ("x-attestor-replayed", "true")];
    Ok((headers, body).into_response())
}

fn content_type(streamed: bool) -> &'static str {
    if streamed { "text/event-stream" } else { "application/json" }
}

/// A bank's call as the worker gets it, whether it was just recorded or is replayed.
pub fn banked(request: &ProviderRequest, call: &BankCall<Value>) -> Result<Response, HttpRefusal> {
    let turn = &call.completion.as_ref().ok_or_else(HttpRefusal::token_limit)?.turn;
    let reply: Reply = serde_json::from_value(turn.assistant_messages.clone())
        .map_err(|_| HttpRefusal::conflict("the bank holds no reply that can be replayed"))?;
    Ok(rendered(request, &reply, &turn.usage))
}

fn rendered(request: &ProviderRequest, reply: &Reply, usage: &Usage) -> Response {
    let kind = content_type(request.stream);
    ([(header::CONTENT_TYPE, kind)], request.protocol.render(request, reply, &usage.tokens))
        .into_response()
}

impl Exchange {
    fn warn(&self, finding: Finding) {
        self.reserved.warn(finding);
    }

    /// Waits for the provider, unless the call is abandoned first.
    async fn wait<T>(&mut self, step: impl Future<Output = reqwest::Result<T>>) -> Option<T> {
        let result = tokio::select! {
            result = step => result.map_err(|error| Break::of(&error)),
            _ = self.reserved.abandoned.wait_for(|abandoned| *abandoned) => Err(Break::Abandoned),
        };
        result.map_err(|broken| self.received.broken = Some(broken)).ok()
    }

    async fn drain_whole(&mut self, reply: &mut reqwest::Response) -> Vec<u8> {
        let mut body = Vec::new();
        while let Some(Some(chunk)) = self.wait(reply.chunk()).await {
            body.extend_from_slice(&chunk);
            if body.len() > HELD_BYTES_MAX {
                self.received.broken = Some(Break::TooLarge);
                break;
            }
        }
        if self.received.broken.is_none() {
            self.terms.request.protocol.read_whole(&body, &mut self.received.reading);
        }
        body
    }

    /// Passes events on as they come, and returns those that must wait for the settlement.
    async fn drain_stream(
        &mut self,
        reply: &mut reqwest::Response,
        mut pass: impl FnMut(Vec<u8>),
    ) -> Vec<u8> {
        let (mut splitter, mut held, mut total) = (sse::Splitter::default(), Vec::new(), 0);
        let mut linger_until = None;
        loop {
            let chunk = match linger_until {
                Some(until) => {
                    tokio::time::timeout_at(until, reply.chunk()).await.ok().and_then(Result::ok)
                }
                None => self.wait(reply.chunk()).await,
            };
            // A server may leave out the blank line after its last event.
            let unclosed = matches!(chunk, Some(None)) && !splitter.rest().is_empty();
            let chunk = chunk.flatten();
            for event in
                splitter.push(chunk.as_deref().unwrap_or(if unclosed { b"\n\n" } else { b"" }))
            {
                let flow = sse::data(&event).map(|data| {
                    self.terms.request.protocol.read_event(&data, &mut self.received.reading)
                });
                match flow {
                    Some(Flow::Usage) if !self.terms.request.wants_usage => (),
                    None | Some(Flow::Pass) if held.is_empty() => pass(event),
                    _ => held.extend(event),
                }
            }
            let Some(chunk) = chunk.filter(|_| !self.received.reading.has_failed()) else {
                return held;
            };
            total += chunk.len();
            if total > STREAM_BYTES_MAX || held.len() + splitter.rest().len() > HELD_BYTES_MAX {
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
        let (events, mut received) = mpsc::unbounded_channel::<Vec<u8>>();
        let body = futures_util::stream::poll_fn(move |context| {
            received.poll_recv(context).map(|it| it.map(|it| anyhow::Ok(Bytes::from(it))))
        });
        let _ =
            respond.send((self.received.headers.clone(), Body::from_stream(body)).into_response());
        let (mut sent, is_kept) = (Vec::new(), self.reply_key.is_some());
        let pass = |event: Vec<u8>| {
            if is_kept {
                sent.extend_from_slice(&event);
            }
            let _ = events.send(event);
        };
        let held = self.drain_stream(reply, pass).await;
        sent.extend_from_slice(&held);
        self.keep(&sent, true, events.is_closed());
        let (protocol, failure) = (self.terms.request.protocol, self.failure());
        let settled = self.settle(None).await;
        // The SDKs take a stream that merely ends for a whole one, but raise on an error event.
        let last = match settled.err().or(failure) {
            Some(refusal) => {
                sse::event((!protocol.streams_chunks()).then_some("error"), &refusal.body())
                    .into_bytes()
            }
            None => held,
        };
        let _ = events.send(last);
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

    async fn deliver(
        self,
        stage: Stage,
        body: Vec<u8>,
        left: bool,
    ) -> Result<Response, HttpRefusal> {
        let (failure, status, headers) = (
            self.failure(),
            self.received.status.unwrap_or_default(),
            self.received.headers.clone(),
        );
        let banked = stage == Stage::Formation && self.received.is_success() && failure.is_none();
        if banked && self.received.reading.may_be_cut(self.terms.request.output_limit()) {
            self.warn(codes::REPLY_MAY_BE_CUT.says(
                "a reply in a preparation used its whole output limit, yet is reported as complete",
            ));
        }
        let usability = banked.then(|| {
            if left {
                Usability::Undelivered
            } else {
                self.received.reading.usability(self.terms.retries)
            }
        });
        let prepared = self.settle(usability).await?;
        match (failure, prepared) {
            (Some(refusal), _) => Err(refusal),
            (None, Some(prepared)) => prepared,
            (None, None) => Ok((status, headers, body).into_response()),
        }
    }

    /// Settles the call. For a preparation that was answered, returns what the bank has of it.
    async fn settle(
        self,
        usability: Option<Usability>,
    ) -> Result<Option<Result<Response, HttpRefusal>>, HttpRefusal> {
        let mut settlement =
            self.terms.settlement(&self.received, &mut |finding| self.warn(finding));
        settlement.ending_mut().reply = self.kept;

        let prepared = match (&usability, &settlement) {
            (Some(Usability::Reply(reply)), Settlement::Answered(usage, _)) => {
                Some(Ok(rendered(&self.terms.request, reply, usage)))
            }
            (Some(Usability::TokenLimit { .. }), _) => Some(Err(HttpRefusal::token_limit())),
            _ => None,
        };
        self.reserved.settle(settlement, usability).await.map(|()| prepared)
    }
}
