//! Passes on the requests that are no model calls, and their replies, as they come.

use http::request::Parts;
use http::{StatusCode, header};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::body::OutgoingBody;
use super::call::{Client, Dispatcher};
use super::client::{Outgoing, Sender, outgoing};
use super::relay::pass_unread;
use super::response::{self, Handled, NoReply, Response};
use super::routing::ForwardTarget;
use super::socket::{ConnectionAborter, copy_both_ways};
use super::upstream::end_to_end;
use crate::format::{HostTreatment, is_loopback};
use crate::wire::Refusal;

pub async fn request(
    dispatcher: &Dispatcher,
    client: &Client,
    target: ForwardTarget,
    mut head: Parts,
    body: OutgoingBody,
) -> Handled {
    let (uri, host) = match target {
        ForwardTarget::Host(uri, host) => (uri, host),
        // A program that waits for its own server to start expects no answer until then.
        ForwardTarget::Closed => {
            dispatcher
                .log
                .note(&head.uri, || "a request is cut, because nothing listens there".into());
            return Err(NoReply::Cut);
        }
        ForwardTarget::Nowhere => {
            dispatcher.ask_to_forward(client.caller, None).await?;
            return Err(Refusal::Offline.into());
        }
    };
    dispatcher.log.note(&uri, || match host.treatment {
        HostTreatment::Cleared | HostTreatment::Unmetered => {
            format!("a {} is passed on, because the host is {}", head.method, host.treatment)
        }
        _ => format!("a {} is passed on, because it is no model call", head.method),
    });
    dispatcher.ask_to_forward(client.caller, Some(host)).await?;

    // After a change of protocol, nothing more of a metered host's traffic could be seen.
    let new_protocol = head.headers.remove(header::UPGRADE);
    let new_protocol =
        new_protocol.filter(|name| name != "h2c" && host.treatment != HostTreatment::Metered);
    let upgraded_client = head.extensions.remove::<OnUpgrade>();
    let is_local = is_loopback(uri.host().unwrap_or_default());
    let mut request = outgoing(head, uri, body);
    if let Some((new_protocol, upgraded_client)) = new_protocol.zip(upgraded_client) {
        request.headers_mut().insert(header::UPGRADE, new_protocol);
        request.headers_mut().insert(header::CONNECTION, header::UPGRADE.into());
        let upgrading = upgrade(dispatcher.sender(), request, upgraded_client, &client.connection);
        return Box::pin(upgrading).await;
    }

    match Box::pin(dispatcher.relay.send(request)).await {
        Ok(reply) => Ok(streamed(reply, &client.connection)),
        Err(broken) if !is_local => Err(NoReply::after(broken)),
        Err(_) => Err(NoReply::Cut),
    }
}

async fn upgrade(
    sender: &Sender,
    request: Outgoing,
    client: OnUpgrade,
    connection: &ConnectionAborter,
) -> Handled {
    let mut reply = sender.upgrade(request).await.map_err(|_| NoReply::Cut)?;
    if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(streamed(reply, connection));
    }
    let server = hyper::upgrade::on(&mut reply);
    tokio::spawn(async {
        if let (Ok(client), Ok(server)) = (client.await, server.await) {
            copy_both_ways(TokioIo::new(client), TokioIo::new(server)).await;
        }
    });
    Ok(response::whole(reply.status(), reply.into_parts().0.headers, ""))
}

pub fn streamed(reply: http::Response<Incoming>, connection: &ConnectionAborter) -> Response {
    let (head, body) = reply.into_parts();
    let (response, pipe) = response::piped(head.status, end_to_end(head.headers), connection);
    tokio::spawn(async move { pass_unread(body, None, &pipe).await });
    response
}
