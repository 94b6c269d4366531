//! Sees a new batch through, from the client's request to its id.
//!
//! The order is what makes a crash safe. The new lines are reserved before the provider is asked for a batch, and the
//! batch's id is on disk before the client has it. A kill in between leaves those lines held.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{StatusCode, Uri, header};
use http_body_util::Either;
use hyper::body::Incoming;
use tokio::task::spawn_blocking;

use super::lines::{LineContext, LineReader, ReadLines};
use super::message::{ArrivedBatch, BatchMessage, CreatedBatch, Errand};
use super::texts::BatchText;
use super::{BatchGate, fetch, locked};
use crate::base::count;
use crate::format::{BatchApi, BatchOrder};
use crate::gateway::call::{Client, Dispatcher};
use crate::gateway::client::outgoing;
use crate::gateway::forward;
use crate::gateway::hosts::{HostRule, host_name};
use crate::gateway::intake::retries;
use crate::gateway::link::{ProviderLink, WholeReply};
use crate::gateway::message::Caller;
use crate::gateway::relay::Relay;
use crate::gateway::response::{self, Handled, NoReply, Outlet};
use crate::gateway::routing::BatchRoute;
use crate::pricing::Seller;
use crate::wire::batch::{BATCH_BYTES_MAX, format_of};
use crate::wire::{self, Break, LineBooker, OrRefusal, Received, Refusal, openai_batches, servers};

pub async fn create(
    dispatcher: &Dispatcher,
    client: &Client,
    route: BatchRoute,
    mut head: Parts,
    body: Incoming,
) -> Handled {
    let gate = &dispatcher.batches;
    let request = gate.texts.read(body, BATCH_BYTES_MAX).await;
    let mut request = dispatcher.counting_refusal(client, request).await?;
    if let Ok(Some(decoded)) = wire::decoded(&head.headers, &request.bytes) {
        request.bytes = decoded.into();
        head.headers.remove(header::CONTENT_ENCODING);
    }
    let order = match format_of(route.request.api).read_order(&request.bytes) {
        // Other servers have paths that end like this one, so here it was no batch of model calls after all.
        Err(_) if route.rule != HostRule::Metered => {
            let target = dispatcher.router.forward_target(&head, route.to, route.rule);
            head.headers.remove(header::CONTENT_LENGTH);
            let body = Either::Left(request.bytes.into());
            return forward::request(dispatcher, client, target, head, body).await;
        }
        order => order,
    };
    let reading = read_batch(dispatcher, client, route, head, order, request).await;
    let (purchase, batch) = dispatcher.counting_refusal(client, reading).await?;
    let (outlet, response) = Outlet::new(&client.connection);
    let buy = |errand| async move {
        let handled = purchase.see_through(errand, batch, &outlet).await;
        outlet.answer(handled);
    };
    drop(gate.run_errand(buy).await?);
    response.await
}

/// A batch that has been read, and all that is needed to buy any of its lines.
struct PendingPurchase {
    gate: Arc<BatchGate>,
    relay: Arc<Relay>,
    /// `None` offline.
    link: Option<(ProviderLink, Uri)>,
    api: BatchApi,
    head: Parts,
    /// The client's request, if the lines are in a file and not in the request itself.
    order_text: Option<Bytes>,
    text: BatchText,
    spans: Vec<Range<usize>>,
    /// Where the client would find a batch, but for the id.
    collection_url: String,
    /// It says what the lines come to if the provider makes no batch.
    booker: Option<LineBooker>,
}

async fn read_batch(
    dispatcher: &Dispatcher,
    client: &Client,
    route: BatchRoute,
    head: Parts,
    order: Result<BatchOrder, String>,
    request: BatchText,
) -> Result<(PendingPurchase, ArrivedBatch), NoReply> {
    let uri = route.to.uri.clone().filter(|_| !dispatcher.router.is_offline);
    refuse_other_batches(client, uri.as_ref())?;
    let order = order.map_err(Refusal::BatchUnfit)?;
    let protocol = wire::protocol_at(&order.endpoint).ok_or_else(|| {
        Refusal::BatchUnfit("the cost of calls to its endpoint cannot be metered".into())
    })?;
    let (gate, link) = (&dispatcher.batches, dispatcher.link_for(&route, &head));
    let (order_text, text) = match &order.input_file_id {
        Some(file) => {
            // The order gives its share of memory back first, since the file may need it all.
            drop(request.memory);
            (Some(request.bytes), input_file(gate, link.as_ref(), file).await?)
        }
        None => (None, request),
    };
    let context = LineContext {
        intake: dispatcher.intake.clone(),
        order: order.clone(),
        protocol,
        headers: head.headers.clone(),
        address: route.to.address_digest.join(&order.endpoint),
        uri: uri.clone(),
        rule: route.rule,
        variable: route.to.variable,
    };
    let ReadLines { lines, spans, terms, host } =
        read_lines(dispatcher, context, &head, text.bytes.clone()).await?;
    let out_of_reach = match &link {
        Some(link) => fetch::catch_up(gate, link).await?.await?,
        None => Vec::new(),
    };
    let booker = terms
        .first()
        .zip(host)
        .map(|((terms, _), host)| LineBooker::new(terms, protocol, &host.name));
    let (api, is_retry) = (order.api, retries(&head) > 0);
    let purchase = PendingPurchase {
        gate: gate.clone(),
        relay: dispatcher.relay.clone(),
        link: link.zip(uri),
        api,
        collection_url: route.to.clients_url(&head),
        head,
        order_text,
        text,
        spans,
        booker,
    };
    Ok((purchase, ArrivedBatch { order, host, is_retry, terms, lines, out_of_reach }))
}

fn refuse_other_batches(client: &Client, to: Option<&Uri>) -> OrRefusal<()> {
    if client.caller != Caller::Command {
        return Err(Refusal::Deferred);
    }
    let seller = to.and_then(|to| Seller::at(to.host()?));
    match to.zip(seller) {
        Some((to, seller)) if servers::SELLERS_WITH_OWN_BATCHES.contains(&seller.name) => {
            Err(Refusal::OtherBatch(host_name(to)))
        }
        _ => Ok(()),
    }
}

async fn input_file(
    gate: &BatchGate,
    link: Option<&ProviderLink>,
    id: &str,
) -> Result<BatchText, NoReply> {
    if let Some(text) = gate.texts.uploaded(id) {
        return Ok(text);
    }
    let offline = || {
        Refusal::BatchUnfit(
            "this run did not upload its file, and with --offline that cannot be fetched".into(),
        )
    };
    let unread = |why: String| {
        Refusal::ProviderFailed(format!("the batch's file could not be read back: {why}"))
    };
    let reply = link.ok_or_else(offline)?.open(&openai_batches::content_path(id)).await;
    let reply = reply.map_err(|broken| unread(broken.message()))?;
    match reply.status() {
        StatusCode::OK => {
            match gate.texts.read(reply.into_body(), openai_batches::INPUT_FILE_BYTES_MAX).await {
                Err(NoReply::Cut) => Err(unread(Break::Cut.message()).into()),
                text => text,
            }
        }
        status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            Err(unread(format!("HTTP {}", status.as_u16())).into())
        }
        status => {
            let why = format!(
                "its file must be read to price it, and the provider answered that with HTTP {}",
                status.as_u16()
            );
            Err(Refusal::BatchUnfit(why).into())
        }
    }
}

async fn read_lines(
    dispatcher: &Dispatcher,
    context: LineContext,
    head: &Parts,
    text: Bytes,
) -> OrRefusal<ReadLines> {
    let stopped = |_| Refusal::Stopping;
    let mut reader = spawn_blocking(|| LineReader::new(context, text)).await.map_err(stopped)??;
    loop {
        let missing;
        (missing, reader) =
            spawn_blocking(move || (reader.read_on(), reader)).await.map_err(stopped)?;
        match missing? {
            Some(list) => dispatcher.fetch_list(list, &head.headers).await,
            None => return Ok(reader.read),
        }
    }
}

impl PendingPurchase {
    async fn see_through(
        mut self,
        mut errand: Errand,
        batch: ArrivedBatch,
        outlet: &Outlet,
    ) -> Handled {
        let (gate, number, lines) = (self.gate.clone(), errand.number, batch.lines.len());
        let new =
            gate.ask(|responder| BatchMessage::Submit(number, batch.into(), responder)).await?;
        if outlet.has_client_left() {
            return Err(NoReply::Cut);
        }
        let (created, reply) = match self.link.take().filter(|_| !new.is_empty()) {
            Some((link, uri)) => {
                self.relay.log.note(&uri, || {
                    format!("a batch of {} has {} that are new", count(lines, "line"), new.len())
                });
                let sent = self.send(&link, uri, &new, &mut errand).await;
                match self.created(&link, sent.as_ref().ok()) {
                    Some(created) => (Some(created), sent.ok()),
                    None => return self.give_up(number, sent).await,
                }
            }
            None => (None, None),
        };
        let has_left = outlet.has_client_left();
        let stand_in = gate
            .ask(|responder| BatchMessage::Accept(number, created, has_left, responder))
            .await?;
        if let Some(reply) = reply.filter(|_| new.len() == lines) {
            return Ok(reply.into_response());
        }
        if let Some(order) = &self.order_text {
            locked(&gate.metadata)
                .insert(stand_in.id.clone(), wire::parse(order)["metadata"].take());
        }
        let url = format!("{}/{}", self.collection_url, stand_in.id);
        Ok(response::own(false, gate.describe(&stand_in, &url)))
    }

    /// Asks the provider for a batch of the lines at these positions.
    async fn send(
        &mut self,
        link: &ProviderLink,
        uri: Uri,
        new: &[usize],
        errand: &mut Errand,
    ) -> Result<WholeReply, Break> {
        let (text, spans) = (std::mem::take(&mut self.text.bytes), std::mem::take(&mut self.spans));
        let body = if new.len() == spans.len() {
            self.order_text.clone().unwrap_or(text)
        } else {
            let (format, wanted) =
                (format_of(self.api), new.iter().map(|at| spans[*at].clone()).collect::<Vec<_>>());
            let packing = spawn_blocking(move || format.with_only(text.into(), &wanted));
            let text =
                packing.await.map_err(|_| Break::NeverConnected("the run is stopping".into()))?;
            match &self.order_text {
                Some(order) => match upload(link, text).await {
                    Ok(file) => openai_batches::order_for_file(order, &file).into(),
                    Err(cause) => return Err(Break::NeverConnected(cause)),
                },
                None => text.into(),
            }
        };
        let mut head = self.head.clone();
        head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        errand.mark_sent();
        let reply = self.relay.exchange_whole(outgoing(head, uri, Either::Left(body.into()))).await;
        self.text.memory = None;
        reply
    }

    fn created(&self, link: &ProviderLink, reply: Option<&WholeReply>) -> Option<CreatedBatch> {
        let reply = reply.filter(|reply| reply.status.is_success())?;
        let id = format_of(self.api).read_status(&wire::parse(&reply.body))?.id;
        let account_mark = wire::account_mark(&link.headers, &id);
        Some(CreatedBatch { id, base_digest: fetch::base_digest(&link.base), account_mark })
    }

    /// The new lines come to what an ordinary call would with this outcome, and the client gets what the provider said.
    async fn give_up(&self, errand: u64, sent: Result<WholeReply, Break>) -> Handled {
        let booker = self.booker.as_ref().ok_or(Refusal::Stopping)?;
        let received = match &sent {
            Ok(reply) => {
                Received::whole(booker.facts(), reply.status, reply.headers.clone(), &reply.body)
            }
            Err(broken) => Received { broken: Some(broken.clone()), ..Received::default() },
        };
        let booking = booker.book_uncreated(&received).into();
        self.gate.ask(|responder| BatchMessage::GiveUp(errand, booking, responder)).await?;
        match sent.map_err(NoReply::after)? {
            reply if reply.status.is_client_error() || reply.status.is_server_error() => {
                Ok(reply.into_response())
            }
            // A client that got an id, or followed a redirect, would have a batch that is in no book.
            _ => Err(Refusal::BatchUnfit(
                "the provider's answer to it names no batch; its lines are held".into(),
            )
            .into()),
        }
    }
}

/// Returns the id of a new file with these lines, or else why there is none.
async fn upload(link: &ProviderLink, lines: Vec<u8>) -> Result<String, String> {
    let (content_type, form) =
        openai_batches::upload_of(lines, &format!("attestor-{}", ulid::Ulid::generate()));
    let reply = link.post("/files", &content_type, form).await.map_err(|broken| broken.cause())?;
    let id = openai_batches::file_id_in(&reply.body).filter(|_| reply.status.is_success());
    id.ok_or_else(|| {
        format!("the upload of the batch's new lines got HTTP {}", reply.status.as_u16())
    })
}
