//! Calls in background mode, which the provider answers at once with an id.
//!
//! Such a call stays in flight until its reply is ready. The provider may delete that reply minutes later, so the
//! call's task polls for it by itself, whether or not the client still does. A client's poll is passed on. If it is
//! the one to find the reply, it hands that to the task, and waits until it is booked.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;
use tokio::sync::mpsc;

use super::body::OutgoingBody;
use super::call::{Client, Dispatcher};
use super::client::outgoing;
use super::forward;
use super::kept::{self, Packer};
use super::link::{ProviderLink, WholeReply};
use super::message::{GatewayMessage, ReservedCall, ask};
use super::relay::Exchange;
use super::response::{Handled, NoReply, Outlet};
use super::routing::ForwardTarget;
use super::tries::WatchedTry;
use crate::base::Digest;
use crate::format::MissKind;
use crate::rules::Booking;
use crate::wire::{self, Break, CallTerms, Credentials, Received};

const FIRST_POLL_GAP: Duration = Duration::from_millis(500);
const POLL_GAP_MAX: Duration = Duration::from_secs(5);
/// A provider may not know a new id at once, so it must deny it this often in a row.
const DENIALS_MAX: u32 = 3;

/// The way to the task of each call whose reply is not booked yet, by its id. It closes with the booking.
#[derive(Default)]
pub struct BackgroundCalls(Mutex<HashMap<String, mpsc::Sender<Bytes>>>);

impl BackgroundCalls {
    fn locked(&self) -> MutexGuard<'_, HashMap<String, mpsc::Sender<Bytes>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A call that goes on at the provider.
pub struct RunningCall<'a> {
    pub id: String,
    pub link: ProviderLink,
    pub terms: &'a CallTerms,
    pub reply_key: Option<Digest>,
    pub credentials: &'a Credentials,
}

impl RunningCall<'_> {
    /// Gives the client what has come, and waits for the reply. Returns the booking, once it is on disk.
    pub async fn follow(
        self,
        calls: &BackgroundCalls,
        mut reserved: ReservedCall,
        first: Exchange,
        outlet: Outlet,
        watched: &WatchedTry,
    ) -> Booking {
        let (sender, mut found) = mpsc::channel(1);
        calls.locked().insert(self.id.clone(), sender);
        let is_stream = first.received.reading.is_stream;
        // A stream's reply would have to be kept as a stream, and that has been cut.
        let key = self.reply_key.filter(|_| !is_stream);
        if is_stream {
            watched.end(Some(MissKind::Failed));
        } else if let Some(key) = key.filter(|_| !outlet.has_client_left()) {
            watched.end(None);
            reserved.note_awaited(key);
        }
        let reply = async {
            first.deliver(outlet).await;
            tokio::select! {
                Some(body) = found.recv() => Ok(body),
                polled = self.poll() => polled,
            }
        };
        let reply = tokio::select! {
            reply = reply => reply,
            () = reserved.abandonment() => Err(Break::Abandoned),
        };
        let (booking, broken) = self.booking(reply, key);
        let _ = reserved.book(booking.clone(), broken).await;
        calls.locked().remove(&self.id);
        booking
    }

    async fn poll(&self) -> Result<Bytes, Break> {
        let (mut gap, mut denials) = (FIRST_POLL_GAP, 0);
        while denials < DENIALS_MAX {
            tokio::time::sleep(gap).await;
            gap = (gap * 2).min(POLL_GAP_MAX);
            match self.link.get(&format!("/{}", self.id)).await {
                Ok(reply) if is_final(&reply) => return Ok(reply.body),
                Ok(reply) if matches!(reply.status.as_u16(), 400..=407 | 410) => denials += 1,
                Err(unreadable @ Break::Unreadable(_)) => return Err(unreadable),
                Ok(_) | Err(_) => denials = 0,
            }
        }
        Err(Break::Unreadable("the provider no longer gives it out".into()))
    }

    fn booking(
        &self,
        reply: Result<Bytes, Break>,
        key: Option<Digest>,
    ) -> (Booking, Option<Break>) {
        let mut facts = self.terms.facts.clone();
        facts.stream = false;
        let (mut received, body) = match reply {
            Ok(body) => (Received::whole(&facts, StatusCode::OK, HeaderMap::new(), &body), body),
            Err(broken) => (Received { broken: Some(broken), ..Received::default() }, Bytes::new()),
        };
        received.reading.id = Some(self.id.clone());
        let mut booking = self.terms.booking(&received);
        if let Some(mut packer) = key.map(Packer::new) {
            packer.push(&body);
            booking.ending_mut().reply = packer.kept(&received, &facts, self.credentials, false);
        }
        (booking, received.broken)
    }
}

fn is_final(reply: &WholeReply) -> bool {
    let described = wire::parse(&reply.body);
    reply.status == StatusCode::OK
        && described["status"].is_string()
        && !wire::is_queued(&described)
}

/// Answers a client that asks for a response by its id.
pub async fn fetch(
    dispatcher: &Dispatcher,
    client: &Client,
    (id, target): (String, ForwardTarget),
    head: Parts,
    body: Incoming,
) -> Handled {
    // This comes before the desk is asked, so that a call which ends in between is found in one of the two.
    let running = dispatcher.relay.background.locked().get(&id).cloned();
    let kept =
        || ask(&dispatcher.desk, |responder| GatewayMessage::FetchById(id.clone(), responder));
    if let Some(frame) = kept().await? {
        return kept::replay(frame, &client.connection, async {});
    }
    let (Some(running), ForwardTarget::Host(uri, _)) = (running, &target) else {
        return forward::request(dispatcher, client, target, head, OutgoingBody::Passed(body))
            .await;
    };
    let request = outgoing(head, uri.clone(), OutgoingBody::Passed(body));
    let reply = dispatcher.relay.exchange_whole(request).await.map_err(NoReply::after)?;
    if is_final(&reply) {
        let _ = running.try_send(reply.body.clone());
        running.closed().await;
        // That puts the delivery on record.
        kept().await?;
    }
    Ok(reply.into_response())
}
