//! Tells the desk of each try of a wrapped command's that ends without an answer. The ledger cannot show those: it
//! knows no refusal, and books a call only when its provider has ended it, however long ago its client left.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use super::message::{GatewayMessage, Mailbox};
use crate::base::Digest;
use crate::format::MissKind;

/// A try that gave its client no whole answer.
#[derive(Debug)]
pub struct MissedTry {
    /// The one that its reply would be kept under.
    pub key: Digest,
    /// Its number in the ledger, if it was reserved.
    pub call: Option<u32>,
    pub how: MissKind,
    /// How much of the reply its client was given before it left, if that had any content.
    pub bytes_given: Option<u64>,
}

impl MissedTry {
    /// One that is not a call in flight.
    pub fn of(key: Digest, how: MissKind) -> Self {
        Self { key, call: None, how, bytes_given: None }
    }
}

struct TryState {
    desk: Mailbox,
    key: Digest,
    /// Zero until it is reserved.
    call: AtomicU32,
    /// Zero until content is among them.
    bytes_given: AtomicU64,
    is_over: AtomicBool,
}

/// One try of a request. It is reported once at most. By default it is a try that nobody asks about.
#[derive(Clone, Default)]
pub struct WatchedTry(Option<Arc<TryState>>);

/// It lives with the client's connection, and dropping it means that the client has left.
pub struct ClientPresence(WatchedTry);

impl WatchedTry {
    pub fn new(desk: &Mailbox, key: Digest) -> Self {
        let (call, bytes_given, is_over) = Default::default();
        Self(Some(TryState { desk: desk.clone(), key, call, bytes_given, is_over }.into()))
    }

    pub fn presence(&self) -> ClientPresence {
        ClientPresence(self.clone())
    }

    pub fn note_reserved(&self, call: u32) {
        self.0.iter().for_each(|it| it.call.store(call, Ordering::Relaxed));
    }

    pub fn note_content_given(&self, bytes_in_all: u64) {
        self.0.iter().for_each(|it| it.bytes_given.store(bytes_in_all, Ordering::Relaxed));
    }

    /// `miss` is `None` if it was answered.
    pub fn end(&self, miss: Option<MissKind>) {
        let Some(state) = self.0.as_ref().filter(|it| !it.is_over.swap(true, Ordering::Relaxed))
        else {
            return;
        };
        let Some(how) = miss else { return };
        let call = Some(state.call.load(Ordering::Relaxed)).filter(|call| *call > 0);
        let bytes_given = Some(state.bytes_given.load(Ordering::Relaxed));
        let bytes_given = bytes_given.filter(|bytes| *bytes > 0 && how == MissKind::Left);
        (state.desk)(GatewayMessage::Missed(MissedTry { key: state.key, call, how, bytes_given }));
    }
}

impl Drop for ClientPresence {
    fn drop(&mut self) {
        self.0.end(Some(MissKind::Left));
    }
}
