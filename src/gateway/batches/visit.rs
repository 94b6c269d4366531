//! Answers a client that asks about a batch: a poll, a cancel, or a download of its results.
//!
//! Before a client can learn that its batch has ended, the lines are booked and their delivery is on disk.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use hyper::body::Incoming;
use serde_json::json;

use super::message::{BatchMessage, BatchName, KnownBatch, StoredResult};
use super::{BatchGate, fetch, locked};
use crate::base::{label, text_of};
use crate::format::{BatchApi, HostTreatment};
use crate::gateway::body::OutgoingBody;
use crate::gateway::call::{Client, Dispatcher};
use crate::gateway::client::outgoing;
use crate::gateway::hosts::{HostRule, reached};
use crate::gateway::link::ProviderLink;
use crate::gateway::response::{self, Handled, NoReply, Pipe};
use crate::gateway::routing::BatchRoute;
use crate::gateway::{forward, kept};
use crate::wire::batch::{BatchAction, BatchPhase, LineResult, NOT_RUN, StandIn, format_of};
use crate::wire::{self, OrRefusal, Refusal, openai_batches};

pub async fn answer(
    dispatcher: &Dispatcher,
    client: &Client,
    route: BatchRoute,
    head: Parts,
    body: Incoming,
) -> Handled {
    let (gate, link) = (&dispatcher.batches, dispatcher.link_for(&route, &head));
    let known = claim(gate, &route, link.as_ref()).await?;
    if let Some(batch) = known.as_ref().filter(|batch| batch.stands_in) {
        let url = route.to.clients_url(&head);
        return stand_in(gate, client, &route.request.action, batch, link.as_ref(), &url).await;
    }
    let Some(((batch, link), uri)) = known.zip(link).zip(route.to.uri.clone()) else {
        let target = dispatcher.router.forward_target(&head, route.to, route.rule);
        return forward::request(dispatcher, client, target, head, OutgoingBody::Passed(body))
            .await;
    };
    let request = outgoing(head, uri, OutgoingBody::Passed(body));
    let deliver = || gate.ask(|responder| BatchMessage::Deliver(batch.id.clone(), responder));
    if let BatchAction::Poll(_) | BatchAction::Cancel(_) = route.request.action {
        let reply =
            Arc::new(dispatcher.relay.exchange_whole(request).await.map_err(NoReply::after)?);
        for purchase in batch.purchases.clone() {
            let (shared, link, reply) = (gate.clone(), link.clone(), reply.clone());
            let work = |errand| async move {
                // If the results cannot be booked now, that is tried again when the client asks for them.
                let _ = fetch::take_in(&shared, &link, &purchase, &reply).await;
                drop(errand);
            };
            gate.run_errand(work).await?.await?;
        }
        let status = format_of(batch.api).read_status(&wire::parse(&reply.body));
        if status.is_some_and(|status| status.phase == BatchPhase::Ended) {
            deliver().await?;
        }
        return Ok(response::whole(reply.status, reply.headers.clone(), reply.body.clone()));
    }
    // The provider may be about to give the results out, or to delete them.
    refresh(gate, &batch, Some(&link)).await?;
    if let BatchAction::Results(_) | BatchAction::FileContent(_) = route.request.action {
        deliver().await?;
    }
    let reply = dispatcher.relay.send(request).await.map_err(NoReply::after)?;
    Ok(forward::streamed(reply, &client.connection))
}

/// The store's batch that the request is about, if it is about one.
async fn claim(
    gate: &Arc<BatchGate>,
    route: &BatchRoute,
    link: Option<&ProviderLink>,
) -> OrRefusal<Option<KnownBatch>> {
    let treatment =
        if route.rule == HostRule::Free { HostTreatment::Free } else { HostTreatment::Metered };
    let host = route.to.uri.as_ref().map(|uri| reached(uri, treatment));
    let claim = |name| gate.ask(move |responder| BatchMessage::Claim(name, host, responder));
    let file = match &route.request.action {
        BatchAction::Create => return Ok(None),
        BatchAction::Poll(id)
        | BatchAction::Cancel(id)
        | BatchAction::Results(id)
        | BatchAction::Delete(id) => {
            return claim(BatchName::Batch(id.clone())).await;
        }
        BatchAction::FileContent(id) | BatchAction::FileFacts(id) | BatchAction::DeleteFile(id) => {
            id
        }
    };
    match (claim(BatchName::File(file.clone())).await?, link) {
        // The client may have found the file in a listing, before attestor saw its batch end.
        (None, Some(link)) => {
            let base = fetch::base_digest(&link.base);
            let purchases =
                gate.ask(|responder| BatchMessage::Unfetched(base, true, responder)).await?;
            if purchases.is_empty() {
                return Ok(None);
            }
            fetch::refresh_all(gate, link, purchases).await?.await?;
            claim(BatchName::File(file.clone())).await
        }
        (known, _) => Ok(known),
    }
}

/// Books whatever has ended of a batch's outstanding lines.
async fn refresh(
    gate: &Arc<BatchGate>,
    batch: &KnownBatch,
    link: Option<&ProviderLink>,
) -> OrRefusal<()> {
    let Some(link) = link.filter(|_| !batch.purchases.is_empty()) else { return Ok(()) };
    let refreshed = fetch::refresh_all(gate, link, batch.purchases.clone()).await?.await?;
    refreshed
        .into_iter()
        .try_for_each(|(_, seen)| seen.map(drop).map_err(fetch::FetchTrouble::into_refusal))
}

/// `url` is the one that the client has asked for.
async fn stand_in(
    gate: &Arc<BatchGate>,
    client: &Client,
    action: &BatchAction,
    batch: &KnownBatch,
    link: Option<&ProviderLink>,
    url: &str,
) -> Handled {
    let object = |object: serde_json::Value| Ok(response::own(false, object.to_string()));
    match action {
        // The store keeps the results, and the provider's batches may serve others.
        BatchAction::Delete(id) => {
            return object(json!({ "id": id, "type": "message_batch_deleted" }));
        }
        BatchAction::DeleteFile(id) => {
            return object(json!({ "id": id, "object": "file", "deleted": true }));
        }
        BatchAction::FileFacts(id) => {
            return object(openai_batches::describe_file(id, "batch_output", 0));
        }
        BatchAction::Cancel(_) => cancel(gate, batch, link).await?,
        _ => refresh(gate, batch, link).await?,
    }
    let state = gate.ask(|responder| BatchMessage::Look(batch.id.clone(), responder)).await?;
    if let BatchAction::Poll(_) | BatchAction::Cancel(_) = action {
        return Ok(response::own(false, gate.describe(&state, url.trim_end_matches("/cancel"))));
    }
    if state.counts.outstanding > 0 {
        let error =
            json!({ "type": "invalid_request_error", "message": "The batch has not ended yet." });
        let mut response =
            response::own(false, json!({ "type": "error", "error": error }).to_string());
        *response.status_mut() = StatusCode::BAD_REQUEST;
        return Ok(response);
    }
    let headers = HeaderMap::from_iter([(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/octet-stream"),
    )]);
    let (response, pipe) = response::piped(StatusCode::OK, headers, &client.connection);
    let (gate, batch) = (gate.clone(), batch.clone());
    // A pipe that is dropped with no end cuts the connection, so the client cannot take a part for the whole.
    tokio::spawn(async move { pass_results(&gate, &batch, &pipe).await });
    Ok(response)
}

async fn cancel(
    gate: &BatchGate,
    batch: &KnownBatch,
    link: Option<&ProviderLink>,
) -> OrRefusal<()> {
    let Some(link) = link else { return Ok(()) };
    for purchase in gate.ask(|responder| BatchMessage::Cancel(batch.id.clone(), responder)).await? {
        let reply = link
            .post(
                &(fetch::batch_path(&purchase) + "/cancel"),
                "application/json",
                OutgoingBody::Whole(Bytes::new()),
            )
            .await;
        let status = reply.map_err(|broken| Refusal::ProviderFailed(broken.message()))?.status;
        // A batch that has just ended cannot be cancelled, which is no failure.
        if !status.is_success() && !matches!(status.as_u16(), 400 | 409) {
            return Err(Refusal::ProviderFailed(format!(
                "the provider answered the cancel with HTTP {}",
                status.as_u16()
            )));
        }
    }
    Ok(())
}

async fn pass_results(gate: &BatchGate, batch: &KnownBatch, pipe: &Pipe) -> OrRefusal<()> {
    let mut next = Some(0);
    while let Some(from) = next.filter(|_| !pipe.has_client_left()) {
        let page = gate
            .ask(|responder| BatchMessage::Results(batch.id.clone(), batch.part, from, responder))
            .await?;
        let mut text = Vec::new();
        for (custom_id, call, stored) in page.rows {
            text.extend(format_of(batch.api).result_row(&custom_id, call, &line_result(stored)?));
            text.push(b'\n');
        }
        pipe.pass(text.into()).await;
        next = page.next;
    }
    pipe.end();
    Ok(())
}

fn line_result(stored: StoredResult) -> OrRefusal<LineResult> {
    let status = |status: Option<u16>| status.and_then(|it| StatusCode::from_u16(it).ok());
    let reply = |status, body| LineResult::Reply { status, body, request_id: None };
    Ok(match stored {
        StoredResult::Kept(rejection, frames) => {
            let body = kept::unpack(frames.into()).ok_or(Refusal::KeptReplyDamaged)?;
            reply(status(rejection).unwrap_or(StatusCode::OK), body)
        }
        StoredResult::Failed(None, code) => LineResult::Unanswered(code.unwrap_or(label(NOT_RUN))),
        StoredResult::Failed(failure, code) => {
            // A generation that failed came with a status of success, which the client must not be given without it.
            let status = status(failure).filter(|it| !it.is_success());
            let error = wire::batch::error_body(code.map_or("api_error", text_of));
            reply(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), error.to_string().into())
        }
    })
}

impl BatchGate {
    /// `url` is the batch's, as its client reaches it.
    pub(super) fn describe(&self, batch: &StandIn, url: &str) -> String {
        let mut view = format_of(batch.order.api).describe(batch, url);
        if batch.order.api == BatchApi::OpenAi {
            view["metadata"] = locked(&self.metadata).get(&batch.id).cloned().unwrap_or_default();
        }
        view.to_string()
    }
}
