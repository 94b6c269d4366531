//! Sends one admitted call, once: drain the reply, settle it, and only then deliver its end.

use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::codes;
use super::message::{GatewayMessage, Mailbox, ReservedCall, call_failure};
use super::price::Price;
use super::protocol::{Flow, Protocol, ProviderRequest, Reading, Reply, Usability, sse};
use super::refusal::HttpRefusal;
use super::route::forwarded;
use crate::base::{Finding, label};
use crate::format::{BankCall, Stage, Usage};
use crate::record::{CallFailure, Settlement};

/// For a whole reply, and for what is held back of a stream.
const HELD_BYTES_MAX: usize = 64 << 20;
const STREAM_BYTES_MAX: usize = 1 << 30;
/// How long a stream may stay open after its terminal event.
const LINGER: Duration = Duration::from_secs(5);
/// Statuses with which a provider turns a request away before doing any work.
const UNBILLED: [u16; 8] = [400, 401, 402, 403, 404, 413, 422, 429];

pub struct OutgoingCall {
    pub request: ProviderRequest,
    pub outgoing: RequestBuilder,
    pub stage: Stage,
    pub price: Price,
    pub retries: u32,
    pub owner: Mailbox,
}

/// A call that has been sent.
struct Exchange {
    request: ProviderRequest,
    price: Price,
    retries: u32,
    owner: Mailbox,
    reserved: ReservedCall,
    reading: Reading,
    status: Option<StatusCode>,
    headers: HeaderMap,
    /// Why the reply could not be read to its end.
    broken: Option<Break>,
}

#[derive(Clone, Copy)]
enum Break {
    NeverConnected,
    Cut,
    TimedOut,
    Abandoned,
    TooLarge,
}

impl Break {
    fn of(error: &reqwest::Error) -> Self {
        match (error.is_connect(), error.is_timeout()) {
            (true, _) => Self::NeverConnected,
            (_, true) => Self::TimedOut,
            _ => Self::Cut,
        }
    }

    /// Its error class, and what the worker is told.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::NeverConnected => {
                ("ConnectionError", "the provider could not be reached; nothing was sent")
            }
            Self::Cut => ("ConnectionError", "the connection to the provider was cut"),
            Self::TimedOut => ("TimeoutError", "the provider fell silent"),
            Self::Abandoned => ("CancelledError", "the call was abandoned"),
            Self::TooLarge => ("ModelProtocolError", "the reply is too large"),
        }
    }
}

pub async fn run(
    call: OutgoingCall,
    mut reserved: ReservedCall,
    respond: oneshot::Sender<Response>,
) {
    let OutgoingCall { request, outgoing, stage, price, retries, owner } = call;
    reserved.sent = true;
    let reading = Reading::new(stage == Stage::Formation);
    let mut exchange = Exchange {
        request,
        price,
        retries,
        owner,
        reserved,
        reading,
        status: None,
        headers: HeaderMap::new(),
        broken: None,
    };
    let mut upstream = exchange.wait(outgoing.send()).await;
    if let Some(reply) = &upstream {
        (exchange.status, exchange.headers) = (Some(reply.status()), forwarded(reply.headers()));
    }
    let kind = exchange.headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let streamed = exchange.is_success()
        && kind.map_or(exchange.request.stream, |kind| kind.starts_with("text/event-stream"));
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
    let _ = respond.send(exchange.deliver(stage, body, left).await.into_response());
}

/// A bank's call as the worker gets it, whether it was just recorded or is replayed.
pub fn banked(request: &ProviderRequest, call: &BankCall<Value>) -> Result<Response, HttpRefusal> {
    let turn = &call.completion.as_ref().ok_or_else(HttpRefusal::token_limit)?.turn;
    let reply: Reply = serde_json::from_value(turn.assistant_messages.clone())
        .map_err(|_| HttpRefusal::conflict("the bank holds no reply that can be replayed"))?;
    Ok(rendered(request, &reply, &turn.usage))
}

fn rendered(request: &ProviderRequest, reply: &Reply, usage: &Usage) -> Response {
    let kind = if request.stream { "text/event-stream" } else { "application/json" };
    ([(header::CONTENT_TYPE, kind)], request.protocol.render(request, reply, &usage.tokens))
        .into_response()
}

impl Exchange {
    fn warn(&self, finding: Finding) {
        (self.owner)(GatewayMessage::Warn(finding));
    }

    fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.is_success())
    }

    /// Waits for the provider, unless the call is abandoned first.
    async fn wait<T>(&mut self, step: impl Future<Output = reqwest::Result<T>>) -> Option<T> {
        let result = tokio::select! {
            result = step => result.map_err(|error| Break::of(&error)),
            _ = self.reserved.abandoned.wait_for(|abandoned| *abandoned) => Err(Break::Abandoned),
        };
        result.map_err(|broken| self.broken = Some(broken)).ok()
    }

    async fn drain_whole(&mut self, reply: &mut reqwest::Response) -> Vec<u8> {
        let mut body = Vec::new();
        while let Some(Some(chunk)) = self.wait(reply.chunk()).await {
            body.extend_from_slice(&chunk);
            if body.len() > HELD_BYTES_MAX {
                self.broken = Some(Break::TooLarge);
                break;
            }
        }
        if self.broken.is_none() {
            self.request.protocol.read_whole(&body, &mut self.reading);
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
                let flow = sse::data(&event)
                    .map(|data| self.request.protocol.read_event(&data, &mut self.reading));
                match flow {
                    Some(Flow::Usage) if !self.request.wants_usage => (),
                    None | Some(Flow::Pass) if held.is_empty() => pass(event),
                    _ => held.extend(event),
                }
            }
            let Some(chunk) = chunk.filter(|_| !self.reading.has_failed()) else { return held };
            total += chunk.len();
            if total > STREAM_BYTES_MAX || held.len() + splitter.rest().len() > HELD_BYTES_MAX {
                self.broken = Some(Break::TooLarge);
                return held;
            }
            if self.reading.terminated {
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
        let _ = respond.send((self.headers.clone(), Body::from_stream(body)).into_response());
        let held = self.drain_stream(reply, |event| drop(events.send(event))).await;
        let (protocol, failure) = (self.request.protocol, self.failure());
        let settled = self.settle(None).await;
        // The SDKs take a stream that merely ends for a whole one, but raise on an error event.
        let last = match settled.err().or(failure) {
            Some(refusal) => {
                sse::event((protocol != Protocol::Chat).then_some("error"), &refusal.body())
                    .into_bytes()
            }
            None => held,
        };
        let _ = events.send(last);
    }

    /// Why the worker cannot be given the provider's reply.
    fn failure(&self) -> Option<HttpRefusal> {
        let code = self.reading.provider_code.map_or(String::new(), |code| format!(" ({code})"));
        match (self.broken, self.status) {
            (Some(broken), _) => Some(HttpRefusal::upstream(broken.words().1)),
            // A worker that followed a redirect would go round the gateway.
            (_, Some(status)) if status.is_redirection() => Some(HttpRefusal::upstream(
                "the provider redirected; correct the config's upstream",
            )),
            _ if self.is_success() => self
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
        let (failure, status, headers) =
            (self.failure(), self.status.unwrap_or_default(), self.headers.clone());
        let banked = stage == Stage::Formation && self.is_success() && failure.is_none();
        if banked && self.reading.may_be_cut(self.request.output_limits().find_map(Value::as_u64)) {
            self.warn(codes::REPLY_MAY_BE_CUT.says(
                "a reply in a preparation used its whole output limit, yet is reported as complete",
            ));
        }
        let usability = banked.then(|| {
            if left { Usability::Undelivered } else { self.reading.usability(self.retries) }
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
        let settlement = self.settlement();

        let prepared = match (&usability, &settlement) {
            (Some(Usability::Reply(reply)), Settlement::Answered(usage, _)) => {
                Some(Ok(rendered(&self.request, reply, usage)))
            }
            (Some(Usability::TokenLimit { .. }), _) => Some(Err(HttpRefusal::token_limit())),
            _ => None,
        };
        self.reserved.settle(settlement, usability).await.map(|()| prepared)
    }

    fn settlement(&self) -> Settlement {
        let header = |name: &str| self.headers.get(name).and_then(|value| value.to_str().ok());
        let failed = |class, kind| CallFailure {
            http_status: self.status.map(|status| status.as_u16()).filter(|status| *status < 600),
            provider_code: self.reading.provider_code,
            request_id: header("x-request-id")
                .or(header("request-id"))
                .filter(|id| id.len() <= 256)
                .map(String::from),
            ..call_failure(class, kind, self.reading.facts(self.retries))
        };
        // Azure bills a request that its content filter or its input limit turns away.
        let azure = header("apim-request-id").is_some()
            || self.reading.provider_code == Some(label("content_filter"));
        match (self.status.map(|status| status.as_u16()), self.broken) {
            (None, Some(Break::NeverConnected)) => {
                Settlement::Unbilled(failed("ConnectionError", "transient"))
            }
            (Some(429), _) => Settlement::Unbilled(failed("RateLimitError", "transient")),
            (Some(status), _) if UNBILLED.contains(&status) && !(status == 400 && azure) => {
                Settlement::Unbilled(failed("StatusError", "permanent"))
            }
            (Some(status), _) if !self.is_success() => Settlement::Uncertain(failed(
                "StatusError",
                if status >= 500 || status == 408 { "transient" } else { "permanent" },
            )),
            (_, Some(broken)) => Settlement::Uncertain(failed(broken.words().0, "transient")),
            _ if self.reading.why_unfinished().is_some() => {
                Settlement::Uncertain(failed("ModelProtocolError", "protocol"))
            }
            _ => self
                .answered()
                .unwrap_or_else(|| Settlement::Uncertain(failed("MissingUsageError", "protocol"))),
        }
    }

    fn answered(&self) -> Option<Settlement> {
        let (tokens, model) = (self.reading.tokens?, &self.request.model);
        if self.price.lacks_a_rate_for(&tokens) {
            let warning = codes::CACHE_UNPRICED
                .says(format!("model {model} wrote to a cache, and has no price for that"));
            self.warn(warning);
        }
        let (provider, cost) =
            (Some(label(self.request.protocol.provider())), self.price.cost(&tokens));
        let usage = Usage {
            tokens,
            cost,
            cost_source: Some(label("config")),
            provider,
            model: Some(label(model)),
        };
        Some(Settlement::Answered(usage, self.reading.facts(self.retries)))
    }
}
