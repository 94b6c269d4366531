//! Batches, as far as they are HTTP. What becomes of each line is decided at the desk, by `live/run/batches/`.
//!
//! - `submit` reads a new batch, has the desk match and reserve its lines, and buys those that are new.
//! - `fetch` asks the provider about a batch that was bought, and has its results booked.
//! - `visit` answers a client that polls, cancels or downloads.
//!
//! If every line is new, the client's batch is the provider's own, and its requests pass as they are. Otherwise
//! attestor *stands in* for the provider: the client has an id that attestor made, and its results come from the store.
//!
//! Work that must go on when its client leaves is an [`Errand`], for which the run waits as for a call in flight.

mod fetch;
mod lines;
mod message;
mod submit;
mod texts;
mod visit;

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use http::request::Parts;
use hyper::body::Incoming;
pub use message::{
    ArrivedBatch, ArrivedLine, BatchMessage, BatchName, CreatedBatch, Errand, KnownBatch,
    OpenPurchase, OutstandingLine, OutstandingLines, ResultPage, StoredResult,
};
use serde_json::Value;

use self::texts::Texts;
use super::body::OutgoingBody;
use super::call::{Client, Dispatcher};
use super::forward;
use super::message::{Caller, GatewayMessage, Mailbox, Responder, ask};
use super::response::Handled;
use super::routing::BatchRoute;
use crate::base::Digest;
use crate::wire::batch::BatchAction;
use crate::wire::{OrRefusal, Refusal};

/// What the gateway's tasks share about batches.
pub struct BatchGate {
    desk: Mailbox,
    pub texts: Texts,
    /// The base URLs with lines outstanding for which no credential has been seen yet.
    unfetched_bases: Mutex<Vec<Digest>>,
    /// One batch's results are read at a time, so that two clients' polls do not download the same ones.
    download: tokio::sync::Mutex<()>,
    /// What clients have attached to stand-ins, by id. It may be content, so it is not stored.
    metadata: Mutex<HashMap<String, Value>>,
}

fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl BatchGate {
    pub fn new(desk: Mailbox, unfetched_bases: Vec<Digest>) -> Self {
        Self {
            desk,
            texts: Texts::default(),
            unfetched_bases: unfetched_bases.into(),
            download: tokio::sync::Mutex::default(),
            metadata: Mutex::default(),
        }
    }

    async fn ask<T>(&self, question: impl FnOnce(Responder<T>) -> BatchMessage) -> OrRefusal<T> {
        ask(&self.desk, |responder| GatewayMessage::Batch(question(responder))).await
    }

    /// Starts an errand. The future that is returned gives its result, and dropping that does not stop it.
    async fn run_errand<
        T: Send + 'static,
        Work: Future<Output = T> + Send + 'static,
        Start: FnOnce(Errand) -> Work,
    >(
        &self,
        start: Start,
    ) -> OrRefusal<impl Future<Output = OrRefusal<T>> + use<T, Work, Start>> {
        let errand = self.ask(BatchMessage::Begin).await?;
        let abandonment = errand.abandonment();
        let work = Box::pin(start(errand));
        let task = tokio::spawn(async move {
            tokio::select! {
                done = work => Ok(done),
                () = abandonment => Err(Refusal::Stopping),
            }
        });
        Ok(async { task.await.unwrap_or(Err(Refusal::Stopping)) })
    }
}

pub async fn handle(
    dispatcher: &Dispatcher,
    client: &Client,
    route: BatchRoute,
    head: Parts,
    body: Incoming,
) -> Handled {
    match (&route.request.action, client.caller) {
        (BatchAction::Create, _) => submit::create(dispatcher, client, route, head, body).await,
        (_, Caller::Command) => visit::answer(dispatcher, client, route, head, body).await,
        (_, Caller::Slot(_)) => {
            let target = dispatcher.router.forward_target(&head, route.to, route.rule);
            forward::request(dispatcher, client, target, head, OutgoingBody::Passed(body)).await
        }
    }
}
