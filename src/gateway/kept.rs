//! Packs a reply for the store as it comes, and unpacks one to serve it again. A long reply is several
//! Zstandard frames, so that it is never in memory unpacked.

use std::cell::RefCell;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use zstd::zstd_safe;

use super::message::{KeptFrame, Stall};
use super::response::{self, Handled};
use super::socket::ConnectionAborter;
use crate::base::{Digest, label, text_of};
use crate::format::{KeptReply, REPLAY_ID_PREFIX, REPLY_BYTES_MAX, ReplyDetails, TEXT_CHARS_MAX};
use crate::rules::is_rejection;
use crate::wire::{self, Credentials, Received, Refusal, RequestFacts, servers};

const BLOCK_BYTES: usize = 256 << 10;
const LEVEL: i32 = 1;
/// A block this short hardly shrinks, and building its tables takes long. At this level it is only framed.
const SHORT_BYTES: usize = 1024;
const SHORT_LEVEL: i32 = -1000;

thread_local! {
    /// Setting one up takes longer than packing a short reply.
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

/// The copy of a reply that is to be kept.
pub struct Packer {
    key: Digest,
    frames: Vec<u8>,
    block: Vec<u8>,
    /// The whole reply's length, or more than the limit if it cannot be kept.
    bytes: usize,
}

impl Packer {
    pub fn new(key: Digest) -> Self {
        Self { key, frames: Vec::new(), block: Vec::new(), bytes: 0 }
    }

    pub fn push(&mut self, piece: &[u8]) {
        self.bytes = self.bytes.saturating_add(piece.len());
        if self.bytes <= REPLY_BYTES_MAX {
            self.block.extend_from_slice(piece);
        }
        if self.block.len() >= BLOCK_BYTES {
            self.pack_block();
        }
    }

    fn pack_block(&mut self) {
        let level = if self.block.len() < SHORT_BYTES { SHORT_LEVEL } else { LEVEL };
        let pack = |it: &mut zstd::bulk::Compressor| {
            it.set_compression_level(level).and_then(|()| it.compress(&self.block))
        };
        match COMPRESSOR.with_borrow_mut(pack) {
            Ok(frame) => self.frames.extend(frame),
            Err(_) => self.bytes = usize::MAX,
        }
        self.block.clear();
    }

    fn finish(mut self) -> Option<Vec<u8>> {
        if !self.block.is_empty() || self.frames.is_empty() {
            self.pack_block();
        }
        (self.bytes <= REPLY_BYTES_MAX).then_some(self.frames)
    }

    /// The text of a reply that is short enough to be still unpacked.
    fn short_text(&self, received: &Received) -> Option<Vec<u8>> {
        let decoded = wire::decoded(&received.headers, &self.block)
            .ok()
            .filter(|_| self.frames.is_empty())?;
        Some(decoded.unwrap_or_else(|| self.block.clone()))
    }

    /// A generation is an answer unless it failed. So is a rejection, which is part of an eval's result, unless it is
    /// about the account.
    pub fn is_answer(&self, received: &Received) -> bool {
        if received.is_success() {
            return received.failure().is_none();
        }
        received.status.is_some_and(|status| is_rejection(status.as_u16()))
            && received.broken.is_none()
            && !self.short_text(received).is_some_and(|text| servers::blames_the_account(&text))
    }

    /// A rejection may repeat a credential.
    fn is_worth_keeping(&self, received: &Received, credentials: &Credentials) -> bool {
        let is_harmless =
            || self.short_text(received).is_some_and(|text| !credentials.are_in(&text));
        self.is_answer(received) && (received.is_success() || is_harmless())
    }

    /// The reply's entry in the ledger and its frames, if it is to be kept.
    pub fn kept(
        self,
        received: &Received,
        request: &RequestFacts,
        credentials: &Credentials,
        is_delivered: bool,
    ) -> Option<(KeptReply, Arc<[u8]>)> {
        if !self.is_worth_keeping(received, credentials) {
            return None;
        }
        let key = self.key;
        let frames = self.finish()?;
        let header = |name: &str| {
            received.headers.get(name)?.to_str().ok().filter(|it| it.len() <= TEXT_CHARS_MAX)
        };
        let further_headers: String = servers::KEPT_HEADERS
            .iter()
            .filter_map(|name| Some(format!("{name}: {}\n", header(name)?)))
            .collect();
        let reached_limit =
            request.added_limit.filter(|limit| received.reading.has_reached(*limit));
        let is_stream = received.reading.is_stream;
        let usual_type = response::usual_content_type(is_stream);
        let reply = KeptReply {
            key,
            sha256: Digest::of(&frames),
            bytes: frames.len().try_into().ok()?,
            streamed: is_stream,
            delivered: is_delivered,
            background: request.is_background && !is_stream && received.is_success(),
            details: ReplyDetails {
                cut_at_tokens: reached_limit.and_then(|limit| limit.try_into().ok()),
                status: received.status.filter(|it| !it.is_success()).map(|it| it.as_u16()),
                content_type: header("content-type").filter(|it| *it != usual_type).map(label),
                content_encoding: header("content-encoding").map(label),
                headers: (!further_headers.is_empty()).then(|| label(&further_headers)),
            }
            .into(),
        };
        Some((reply, frames.into()))
    }
}

/// Unpacks the first frame, and takes it off.
fn unpack_next(frames: &mut Bytes) -> Option<Vec<u8>> {
    let length =
        zstd_safe::find_frame_compressed_size(frames).ok().filter(|it| *it <= frames.len())?;
    let frame = frames.split_to(length);
    let stated = zstd_safe::get_frame_content_size(&frame).ok()??;
    zstd::bulk::decompress(&frame, stated.min(REPLY_BYTES_MAX as u64) as usize).ok()
}

pub fn unpack(mut frames: Bytes) -> Option<Vec<u8>> {
    let mut whole = Vec::new();
    while !frames.is_empty() {
        whole.extend(unpack_next(&mut frames)?);
    }
    Some(whole)
}

fn replayed_headers(&KeptFrame { reply, origin, is_replay, .. }: &KeptFrame) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let mut add = |name: &str, value: &str| {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            headers.append(name, value);
        }
    };
    let usual_type = response::usual_content_type(reply.streamed);
    add("content-type", reply.details.content_type.map_or(usual_type, text_of));
    if let Some(encoding) = &reply.details.content_encoding {
        add("content-encoding", encoding);
    }
    if is_replay {
        add("x-attestor-replayed", "true");
        // A harness logs this id, so its log shows which calls were not paid for again.
        add("x-request-id", &format!("{REPLAY_ID_PREFIX}{}-{}", origin.segment, origin.call));
    }
    for line in reply.details.headers.iter().flat_map(|text| text.lines()) {
        if let Some((name, value)) = line.split_once(": ") {
            add(name, value);
        }
    }
    headers
}

/// A kept reply, with the very bytes that the first client got. `overstayed` is awaited if a client that should
/// leave in the middle of it does not.
pub fn replay(
    frame: KeptFrame,
    connection: &ConnectionAborter,
    overstayed: impl Future<Output = ()> + Send + 'static,
) -> Handled {
    let headers = replayed_headers(&frame);
    let mut frames = Bytes::from(frame.bytes);
    let first = unpack_next(&mut frames).ok_or(Refusal::KeptReplyDamaged)?;
    let status = frame.reply.details.status.and_then(|it| StatusCode::from_u16(it).ok());
    let status = status.unwrap_or(StatusCode::OK);
    if frames.is_empty() && frame.stall.is_none() {
        return Ok(response::whole(status, headers, first));
    }
    let (response, pipe) = response::piped(status, headers, connection);
    tokio::spawn(async move {
        let mut bytes_left = frame.stall.map_or(usize::MAX, |it| it.after_bytes as usize);
        let mut block = first;
        loop {
            block.truncate(bytes_left);
            bytes_left -= block.len();
            pipe.pass(block.into()).await;
            if frames.is_empty() || bytes_left == 0 || pipe.has_client_left() {
                break;
            }
            let Some(next) = unpack_next(&mut frames) else { return };
            block = next;
        }
        let Some(Stall { patience, .. }) = frame.stall else { return pipe.end() };
        if tokio::time::timeout(patience, pipe.departure()).await.is_err() {
            overstayed.await;
        }
    });
    Ok(response)
}
