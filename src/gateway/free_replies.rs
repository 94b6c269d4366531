//! The free requests on whose replies later calls depend, such as an upload and its id. They are passed on like any
//! other, and a copy of the reply goes to the desk, so that an offline run can be given the same.
//!
//! The input file of a batch is remembered too, since its lines must be priced when the batch is made.

use bytes::Bytes;
use http::request::Parts;
use http::{StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};

use super::body::OutgoingBody;
use super::call::{Client, Dispatcher};
use super::forward;
use super::message::{GatewayMessage, ask};
use super::rations::REQUEST_BYTES_MAX;
use super::response::{self, Handled, NoReply};
use super::routing::ForwardTarget;
use crate::wire::batch::BATCH_BYTES_MAX;
use crate::wire::{self, AddressDigest, Refusal, openai_batches};

/// Such a reply describes one object. A longer one is passed on and not kept.
const REPLY_BYTES_MAX: usize = 1 << 20;

pub async fn request(
    dispatcher: &Dispatcher,
    client: &Client,
    (target, address): (ForwardTarget, AddressDigest),
    head: Parts,
    body: Incoming,
) -> Handled {
    let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let content_type = content_type.unwrap_or_default().to_owned();
    if let ForwardTarget::Nowhere = target {
        return offline(dispatcher, address, &content_type, body).await;
    }
    if body.size_hint().exact().is_none_or(|bytes| bytes > REQUEST_BYTES_MAX as u64) {
        return forward::request(dispatcher, client, target, head, OutgoingBody::Passed(body))
            .await;
    }
    let body = dispatcher.rations.read_body(body).await?;
    let key = wire::free_request_key(address, &content_type, &body.bytes);
    let batch_input =
        openai_batches::uploaded_input(&content_type, &body.bytes).map(|it| body.bytes.slice(it));
    let body = OutgoingBody::Whole(body.into_bytes());
    let reply = forward::request(dispatcher, client, target, head, body).await?;
    let length =
        reply.headers().get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    if reply.status() != StatusCode::OK || length > Some(REPLY_BYTES_MAX) {
        return Ok(reply);
    }
    let (head, body) = reply.into_parts();
    let bytes =
        Limited::new(body, REQUEST_BYTES_MAX).collect().await.map_err(|_| NoReply::Cut)?.to_bytes();
    let decoded = wire::decoded(&head.headers, &bytes).map(|it| it.unwrap_or(bytes.to_vec()));
    let json = decoded.ok().and_then(|it| String::from_utf8(it).ok());
    if let Some(json) = json.filter(|it| it.len() <= REPLY_BYTES_MAX) {
        match batch_input.zip(openai_batches::file_id_in(json.as_bytes())) {
            Some((input, id)) => dispatcher.batches.texts.remember(id, input, false),
            None => (dispatcher.desk)(GatewayMessage::KeepFreeReply(key, json)),
        }
    }
    Ok(response::whole(head.status, head.headers, bytes))
}

async fn offline(
    dispatcher: &Dispatcher,
    address: AddressDigest,
    content_type: &str,
    body: Incoming,
) -> Handled {
    let texts = &dispatcher.batches.texts;
    let mut bytes = Vec::with_capacity((body.size_hint().lower() as usize).min(BATCH_BYTES_MAX));
    let mut body = Limited::new(body, BATCH_BYTES_MAX);
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(
            &frame.map_err(|_| Refusal::Offline)?.into_data().unwrap_or_default(),
        );
    }
    let body = Bytes::from(bytes);
    // A batch's file differs from run to run, by its custom ids, and any id serves for it.
    if let Some(input) = openai_batches::uploaded_input(content_type, &body) {
        let id = format!("file-attestor-{}", ulid::Ulid::generate());
        let file = openai_batches::describe_file(&id, "batch", input.len());
        texts.remember(id, body.slice(input), true);
        return Ok(response::own(false, file.to_string()));
    }
    let key = wire::free_request_key(address, content_type, &body);
    let kept = ask(&dispatcher.desk, |responder| GatewayMessage::FindFreeReply(key, responder));
    Ok(response::own(false, kept.await?.ok_or(Refusal::Offline)?))
}
