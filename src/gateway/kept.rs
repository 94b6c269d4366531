//! Packs a reply for the store as it comes, and unpacks one to serve it again. A long reply is several
//! Zstandard frames, so that it is never in memory unpacked.

use std::cell::RefCell;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use zstd::zstd_safe;

use super::body::{self, Response};
use super::message::KeptFrame;
use super::socket::Scissors;
use crate::format::{REPLAY_ID_PREFIX, REPLY_BYTES_MAX};
use crate::wire::{HttpRefusal, OrRefusal};

const BLOCK_BYTES: usize = 256 << 10;
const LEVEL: i32 = 1;
/// A block this short hardly shrinks, and building its tables takes long. At this level it is only framed.
const SHORT_BYTES: usize = 1024;
const SHORT_LEVEL: i32 = -1000;

thread_local! {
    /// Setting one up takes longer than packing a short reply.
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

#[derive(Default)]
pub struct Packer {
    frames: Vec<u8>,
    block: Vec<u8>,
    /// The whole reply's length, or more than the limit if it cannot be kept.
    bytes: usize,
}

impl Packer {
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

    /// The whole reply, if it is short.
    pub fn unpacked(&self) -> Option<&[u8]> {
        self.frames.is_empty().then_some(&self.block)
    }

    pub fn finish(mut self) -> Option<Vec<u8>> {
        if !self.block.is_empty() || self.frames.is_empty() {
            self.pack_block();
        }
        (self.bytes <= REPLY_BYTES_MAX).then_some(self.frames)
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

/// A kept reply, with the very bytes that the first client got.
pub fn replay(
    KeptFrame { bytes, reply, origin }: KeptFrame,
    scissors: &Scissors,
) -> OrRefusal<Response> {
    let mut frames = Bytes::from(bytes);
    let first = unpack_next(&mut frames)
        .ok_or_else(|| HttpRefusal::damaged("a kept reply cannot be unpacked"))?;
    // A harness logs this id, so its log shows which calls were not paid for again.
    let id = format!("{REPLAY_ID_PREFIX}{}-{}", origin.segment, origin.call);
    let usual = body::usual_content_type(reply.streamed);
    let named = [
        (header::CONTENT_TYPE, Some(reply.content_type.as_ref().map_or(usual, |it| it.as_str()))),
        (header::CONTENT_ENCODING, reply.content_encoding.as_ref().map(|it| it.as_str())),
        (HeaderName::from_static("x-attestor-replayed"), Some("true")),
        (HeaderName::from_static("x-request-id"), Some(&id)),
    ];
    let further =
        reply.headers.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once(": "));
    let further = further.filter_map(|(name, value)| Some((name.parse().ok()?, Some(value))));
    let headers: HeaderMap = named
        .into_iter()
        .chain(further)
        .filter_map(|(name, it)| Some((name, HeaderValue::from_str(it?).ok()?)))
        .collect();
    let status = reply.status.and_then(|it| StatusCode::from_u16(it).ok()).unwrap_or_default();
    if frames.is_empty() {
        return Ok(body::whole(status, headers, first));
    }
    let (response, pipe) = body::piped(status, headers, scissors.clone());
    tokio::spawn(async move {
        pipe.pass(first.into()).await;
        while !frames.is_empty() && !pipe.has_client_left() {
            let Some(block) = unpack_next(&mut frames) else { return };
            pipe.pass(block.into()).await;
        }
        pipe.end();
    });
    Ok(response)
}
