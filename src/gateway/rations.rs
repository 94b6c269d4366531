//! The two things that the gateway rations among model calls, apart from money.
//!
//! *Memory:* a request's body is in memory from when it is read until it has been sent.
//! *File descriptors:* a call in flight needs two, and one that finds none after it was paid for is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::response::NoReply;
use crate::wire::{OrRefusal, Refusal};

pub const REQUEST_BYTES_MAX: usize = 64 << 20;
/// For the bodies of all the requests that have not been sent yet.
const UNSENT_BYTES_MAX: usize = 80 << 20;
/// What is set aside at first for a body that does not say how long it is.
const UNKNOWN_BODY_BYTES: usize = 1 << 20;

pub struct Rations {
    /// One permit for each call that the limit on open files has room for.
    calls: Arc<Semaphore>,
    /// One permit for each byte.
    memory: Arc<Semaphore>,
    /// How many requests wait for either.
    waiting: AtomicUsize,
}

/// A share of a ration. Dropping it gives the share back.
pub type Share = OwnedSemaphorePermit;

/// A request's body, and the share of memory that covers it.
pub struct RationedBody {
    pub bytes: Bytes,
    pub memory: Share,
}

impl RationedBody {
    /// Bytes that give the share back when the last copy of them is dropped, which is when they have been sent.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for RationedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Counts a request among those that wait, however its wait ends.
struct WaitGuard<'a>(&'a AtomicUsize);

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Rations {
    pub fn new(calls_at_once: usize) -> Self {
        Self {
            calls: Semaphore::new(calls_at_once).into(),
            memory: Semaphore::new(UNSENT_BYTES_MAX).into(),
            waiting: AtomicUsize::new(0),
        }
    }

    /// Whether some request cannot reach the desk until others have been sent.
    pub fn are_used_up(&self) -> bool {
        self.calls.available_permits() == 0 || self.waiting.load(Ordering::Relaxed) > 0
    }

    pub async fn descriptors_for_call(&self) -> OrRefusal<Share> {
        self.wait_for(&self.calls, 1).await
    }

    /// Reads a request's body whole. A client that leaves while it is sending has made no request.
    pub async fn read_body(&self, mut body: Incoming) -> Result<RationedBody, NoReply> {
        let stated = body.size_hint().exact().map(|bytes| bytes.try_into().unwrap_or(usize::MAX));
        if stated > Some(REQUEST_BYTES_MAX) {
            return Err(Refusal::TooLarge.into());
        }
        let mut memory = self.wait_for(&self.memory, stated.unwrap_or(UNKNOWN_BODY_BYTES)).await?;
        let mut bytes = Vec::with_capacity(stated.unwrap_or(0));
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| NoReply::Cut)?;
            if let Some(data) = frame.data_ref() {
                bytes.extend_from_slice(data);
            }
            if bytes.len() > REQUEST_BYTES_MAX {
                return Err(Refusal::TooLarge.into());
            }
            if bytes.len() > memory.num_permits() {
                // Requests that each held a part while they waited for more could block one another.
                drop(memory);
                memory = self.wait_for(&self.memory, REQUEST_BYTES_MAX).await?;
            }
        }
        let unused = memory.split(memory.num_permits() - bytes.len());
        drop(unused);
        Ok(RationedBody { bytes: bytes.into(), memory })
    }

    async fn wait_for(&self, ration: &Arc<Semaphore>, amount: usize) -> OrRefusal<Share> {
        if let Ok(share) = ration.clone().try_acquire_many_owned(amount as u32) {
            return Ok(share);
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _guard = WaitGuard(&self.waiting);
        ration.clone().acquire_many_owned(amount as u32).await.map_err(|_| Refusal::Stopping)
    }
}
