//! Passes on the requests that are not metered, and their replies, as they come.

use http::StatusCode;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::body::{self, Response};
use super::client::Outgoing;
use super::hosts::is_loopback;
use super::relay::{Relay, pass_all};
use super::socket::{Scissors, carry};
use super::upstream::end_to_end;
use crate::wire::{Break, HttpRefusal, OrRefusal};

impl Relay {
    /// Passes on a request that is not metered. `None` cuts the client's connection.
    pub async fn pass(
        &self,
        mut request: Outgoing,
        scissors: &Scissors,
    ) -> OrRefusal<Option<Response>> {
        if let Some(client) = request.extensions_mut().remove::<OnUpgrade>() {
            return Ok(self.upgrade(request, client, scissors).await);
        }
        // A program that waits for its own server to start expects no answer until then.
        let is_local = is_loopback(request.uri().host().unwrap_or_default());
        match self.send(request).await {
            Ok(reply) => Ok(Some(streamed(reply, scissors))),
            Err(broken @ (Break::NeverConnected(_) | Break::NotProcessed)) if !is_local => {
                Err(HttpRefusal::upstream(broken.message()))
            }
            Err(_) => Ok(None),
        }
    }

    async fn upgrade(
        &self,
        request: Outgoing,
        client: OnUpgrade,
        scissors: &Scissors,
    ) -> Option<Response> {
        let mut reply = self.sender.upgrade(request).await.ok()?;
        if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Some(streamed(reply, scissors));
        }
        let server = hyper::upgrade::on(&mut reply);
        tokio::spawn(async {
            if let (Ok(client), Ok(server)) = (client.await, server.await) {
                carry(TokioIo::new(client), TokioIo::new(server)).await;
            }
        });
        Some(body::whole(reply.status(), reply.into_parts().0.headers, ""))
    }
}

fn streamed(reply: http::Response<Incoming>, scissors: &Scissors) -> Response {
    let (head, rest) = reply.into_parts();
    let (response, pipe) = body::piped(head.status, end_to_end(head.headers), scissors.clone());
    tokio::spawn(pass_all(rest, None, pipe));
    response
}
