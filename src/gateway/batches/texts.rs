//! The text of batches, which is only ever in memory, and of which there is only so much at once.
//!
//! A batch cannot be sent until every line is priced, so its text must be at hand until then. It is compressed as it
//! comes, and is read and sent on as a stream. A small upload is remembered for the batch that will name it. Any other
//! is read back from the provider.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read, Write};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::Semaphore;

use super::locked;
use crate::gateway::rations::{REQUEST_BYTES_MAX, Share};
use crate::gateway::response::NoReply;
use crate::wire::batch::{BATCH_BYTES_MAX, too_large};
use crate::wire::{Decoder, Refusal};

const LEVEL: i32 = 1;

pub struct Texts {
    /// One permit for each byte that is being read, priced or sent.
    memory: Arc<Semaphore>,
    /// By their files' ids, oldest first.
    uploads: Mutex<VecDeque<(String, Bytes)>>,
}

/// Its clones share its bytes.
#[derive(Clone)]
pub struct BatchText {
    bytes: Bytes,
    /// Before it was compressed.
    pub length: usize,
    /// The share of memory that covers it. An upload that was remembered has none, and is not compressed.
    memory: Option<Arc<Share>>,
}

impl BatchText {
    pub fn reader(&self) -> io::Result<Box<dyn Read + Send>> {
        let bytes = Cursor::new(self.bytes.clone());
        Ok(match self.memory {
            Some(_) => Box::new(zstd::Decoder::with_buffer(bytes)?),
            None => Box::new(bytes),
        })
    }
}

impl Default for Texts {
    fn default() -> Self {
        Self { memory: Semaphore::new(BATCH_BYTES_MAX).into(), uploads: Mutex::default() }
    }
}

impl Texts {
    /// Reads a body with these headers, once there is room for it.
    pub async fn read(
        &self,
        headers: &HeaderMap,
        mut body: Incoming,
        bytes_max: usize,
    ) -> Result<BatchText, NoReply> {
        let unreadable = |error: io::Error| Refusal::Unreadable(error.to_string());
        let mut decoder = Decoder::of(headers).map_err(unreadable)?;
        let stated = body.size_hint().exact().filter(|_| decoder.is_none());
        let room = stated.map_or(bytes_max, |bytes| bytes.min(bytes_max as u64) as usize);
        let share = self.memory.clone().acquire_many_owned(room as u32).await;
        let mut memory = share.map_err(|_| Refusal::Stopping)?;
        // Pages that are never written take no memory, and growing would for a moment need it twice.
        let mut packer = zstd::Encoder::new(Vec::with_capacity(room), LEVEL).map_err(unreadable)?;
        let mut length = 0;
        // One that is too long is read to its end too, since its client reads no answer before that.
        while let Some(frame) = body.frame().await {
            let piece = frame.map_err(|_| NoReply::Cut)?.into_data().unwrap_or_default();
            if length <= room {
                let decoded =
                    decoder.as_mut().map(|it| it.push(&piece)).transpose().map_err(unreadable)?;
                let piece = decoded.as_deref().unwrap_or(&piece);
                length += piece.len();
                packer.write_all(piece).map_err(unreadable)?;
            }
        }
        if length > room {
            return Err(Refusal::BatchUnfit(too_large(bytes_max)).into());
        }
        drop(memory.split(room - length));
        Ok(BatchText {
            bytes: packer.finish().map_err(unreadable)?.into(),
            length,
            memory: Some(memory.into()),
        })
    }

    /// An offline run cannot read a file back, so it remembers more.
    pub fn remember(&self, file_id: String, text: Bytes, is_offline: bool) {
        let bytes_max = if is_offline { BATCH_BYTES_MAX } else { REQUEST_BYTES_MAX };
        let mut uploads = locked(&self.uploads);
        uploads.push_back((file_id, text));
        let mut total: usize = uploads.iter().map(|(_, text)| text.len()).sum();
        while total > bytes_max
            && let Some((_, oldest)) = uploads.pop_front()
        {
            total -= oldest.len();
        }
    }

    pub fn uploaded(&self, file_id: &str) -> Option<BatchText> {
        let uploads = locked(&self.uploads);
        let (_, text) = uploads.iter().rfind(|(id, _)| id == file_id)?;
        Some(BatchText { bytes: text.clone(), length: text.len(), memory: None })
    }
}
