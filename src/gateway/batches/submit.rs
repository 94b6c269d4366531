//! Sees a new batch through, from the client's request to its id.
//!
//! The order is what makes a crash safe. The new lines are reserved before the provider is asked for a batch, and the
//! batch's id is on disk before the client has it. A kill in between leaves those lines held.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{StatusCode, Uri, header};
use hyper::body::Incoming;
use tokio::task::spawn_blocking;

use super::lines::{LineContext, ReadLines, Unread, read_lines};
use super::message::{ArrivedBatch, BatchMessage, CreatedBatch, Errand};
use super::texts::BatchText;
use super::{BatchGate, fetch, locked};
use crate::base::count;
use crate::format::BatchOrder;
use crate::gateway::body::OutgoingBody;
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
use crate::wire::batch::{OrderedLine, format_of};
use crate::wire::{self, Break, LineBooker, OrRefusal, Received, Refusal, openai_batches, servers};

pub async fn create(
    dispatcher: &Dispatcher,
    client: &Client,
    route: BatchRoute,
    head: Parts,
    body: Incoming,
) -> Handled {
    let format = format_of(route.request.api);
    let (order, source) = if format.has_lines_in_order() {
        (format.read_order(&[]), LineSource::Request(body))
    } else {
        let request = dispatcher
            .counting_refusal(client, dispatcher.rations.read_body(body).await)
            .await?
            .bytes;
        let text = wire::decoded(&head.headers, &request)
            .ok()
            .flatten()
            .map_or(request.clone(), Bytes::from);
        let order = format.read_order(&text);
        // Other servers have paths that end like this one, so here it was no batch of model calls after all.
        if order.is_err() && route.rule != HostRule::Metered {
            let target = dispatcher.router.forward_target(&head, route.to, route.rule);
            return forward::request(
                dispatcher,
                client,
                target,
                head,
                OutgoingBody::Whole(request),
            )
            .await;
        }
        (order, LineSource::FileNamedIn(text))
    };
    let reading = read_batch(dispatcher, client, route, head, order, source).await;
    let (purchase, batch) = dispatcher.counting_refusal(client, reading).await?;
    let (outlet, response) = Outlet::new(&client.connection);
    let buy = |errand| async move {
        let handled = purchase.see_through(errand, batch, &outlet).await;
        outlet.answer(handled);
    };
    drop(dispatcher.batches.run_errand(buy).await?);
    response.await
}

enum LineSource {
    Request(Incoming),
    /// With the client's request.
    FileNamedIn(Bytes),
}

/// A batch that has been read, and all that is needed to buy any of its lines.
struct PendingPurchase {
    gate: Arc<BatchGate>,
    relay: Arc<Relay>,
    /// `None` offline.
    link: Option<(ProviderLink, Uri)>,
    order: BatchOrder,
    head: Parts,
    /// The client's request, if the lines are in a file and not in the request itself.
    order_text: Option<Bytes>,
    /// `None` once it is being sent.
    text: Option<BatchText>,
    line_lengths: Vec<usize>,
    /// Where the client would find a batch, but for the id.
    collection_url: String,
    /// It says what the lines come to if the provider makes no batch.
    booker: Option<LineBooker>,
}

async fn read_batch(
    dispatcher: &Dispatcher,
    client: &Client,
    route: BatchRoute,
    mut head: Parts,
    order: Result<BatchOrder, String>,
    source: LineSource,
) -> Result<(PendingPurchase, ArrivedBatch), NoReply> {
    let uri = route.to.uri.clone().filter(|_| !dispatcher.router.is_offline);
    refuse_other_batches(client, uri.as_ref())?;
    let order = order.map_err(Refusal::BatchUnfit)?;
    let protocol = wire::protocol_at(&order.endpoint).ok_or_else(|| {
        Refusal::BatchUnfit("the cost of calls to its endpoint cannot be metered".into())
    })?;
    let (gate, link) = (&dispatcher.batches, dispatcher.link_for(&route, &head));
    let (_, bytes_max) = format_of(order.api).limits();
    let (order_text, text) = match source {
        LineSource::Request(body) => (None, gate.texts.read(&head.headers, body, bytes_max).await?),
        LineSource::FileNamedIn(request) => {
            let file = order.input_file_id.as_deref().unwrap_or_default();
            (Some(request), input_file(gate, link.as_ref(), file, bytes_max).await?)
        }
    };
    head.headers.remove(header::CONTENT_ENCODING);
    head.headers.remove(header::CONTENT_LENGTH);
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
    let ReadLines { lines, lengths, terms, host } =
        priced_lines(dispatcher, context.into(), &text).await?;
    let out_of_reach = match &link {
        Some(link) => fetch::catch_up(gate, link).await?.await?,
        None => Vec::new(),
    };
    let booker = terms
        .first()
        .zip(host)
        .map(|((terms, _), host)| LineBooker::new(terms, protocol, &host.name));
    let is_retry = retries(&head) > 0;
    let purchase = PendingPurchase {
        gate: gate.clone(),
        relay: dispatcher.relay.clone(),
        link: link.zip(uri),
        order: order.clone(),
        collection_url: route.to.clients_url(&head),
        head,
        order_text,
        text: Some(text),
        line_lengths: lengths,
        booker,
    };
    Ok((purchase, ArrivedBatch { order, host, is_retry, terms, lines, out_of_reach }))
}

fn refuse_other_batches(client: &Client, to: Option<&Uri>) -> OrRefusal<()> {
    if client.caller != Caller::Command {
        return Err(Refusal::BatchInCollect);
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
    bytes_max: usize,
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
    let (head, body) = reply.into_parts();
    match head.status {
        StatusCode::OK => match gate.texts.read(&head.headers, body, bytes_max).await {
            Err(NoReply::Cut) => Err(unread(Break::Cut.message()).into()),
            text => text,
        },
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

async fn priced_lines(
    dispatcher: &Dispatcher,
    context: Arc<LineContext>,
    text: &BatchText,
) -> OrRefusal<ReadLines> {
    loop {
        let (shared, text) = (context.clone(), text.clone());
        match spawn_blocking(move || read_lines(&shared, &text))
            .await
            .map_err(|_| Refusal::Stopping)?
        {
            Ok(lines) => return Ok(lines),
            Err(Unread::NeedsList(list)) => dispatcher.fetch_list(list, &context.headers).await,
            Err(Unread::Refused(refusal)) => return Err(refusal),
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
        let text =
            self.text.take().ok_or(Break::NeverConnected("the batch was sent already".into()))?;
        let body = match (&self.order_text, new.len() == self.line_lengths.len()) {
            (Some(order), true) => OutgoingBody::Whole(order.clone()),
            (None, true) => OutgoingBody::written(text.length, move |out| {
                io::copy(&mut text.reader()?, out).map(drop)
            }),
            (None, false) => self.with_only(text, new, Default::default()),
            (Some(order), false) => {
                let (content_type, form) =
                    openai_batches::upload_form(&format!("attestor-{}", ulid::Ulid::generate()));
                let file = upload(link, &content_type, self.with_only(text, new, form)).await;
                OutgoingBody::Whole(
                    openai_batches::order_for_file(order, &file.map_err(Break::NeverConnected)?)
                        .into(),
                )
            }
        };
        errand.mark_sent();
        self.relay.exchange_whole(outgoing(self.head.clone(), uri, body)).await
    }

    /// The text with only the lines at these positions, and with `around` before and after it.
    fn with_only(&self, text: BatchText, positions: &[usize], around: [String; 2]) -> OutgoingBody {
        let (order, format) = (self.order.clone(), format_of(self.order.api));
        let [start, between, end] = format.joints();
        let [before, after] = [around[0].clone() + start, format!("{end}{}", around[1])];
        let lines: usize = positions.iter().map(|at| self.line_lengths[*at] + between.len()).sum();
        let wanted = positions.to_vec();
        OutgoingBody::written(before.len() + lines - between.len() + after.len(), move |out| {
            let mut wanted = wanted.into_iter().peekable();
            let (mut position, mut joint, mut written) = (0, before.as_str(), Ok(()));
            let mut copy = |line: OrderedLine| {
                if wanted.next_if_eq(&position).is_some() {
                    written =
                        out.write_all(joint.as_bytes()).and_then(|()| out.write_all(line.whole));
                    joint = between;
                }
                position += 1;
                if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            format.each_line(&order, &mut text.reader()?, &mut copy).map_err(io::Error::other)?;
            written.and_then(|()| out.write_all(after.as_bytes()))
        })
    }

    fn created(&self, link: &ProviderLink, reply: Option<&WholeReply>) -> Option<CreatedBatch> {
        let reply = reply.filter(|reply| reply.status.is_success())?;
        let id = format_of(self.order.api).read_status(&wire::parse(&reply.body))?.id;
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

/// Returns the id of the new file, or else why there is none.
async fn upload(
    link: &ProviderLink,
    content_type: &str,
    form: OutgoingBody,
) -> Result<String, String> {
    let reply = link.post("/files", content_type, form).await.map_err(|broken| broken.cause())?;
    let id = openai_batches::file_id_in(&reply.body).filter(|_| reply.status.is_success());
    id.ok_or_else(|| {
        format!("the upload of the batch's new lines got HTTP {}", reply.status.as_u16())
    })
}
