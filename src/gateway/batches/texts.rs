//! The text of batches, which is only ever in memory, and of which there is only so much at once.
//!
//! A batch cannot be sent until every line is priced, so its text must be at hand. A small upload is remembered for
//! the batch that will name it. Any other is read back from the provider.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::Semaphore;

use super::locked;
use crate::gateway::rations::{REQUEST_BYTES_MAX, Share};
use crate::gateway::response::NoReply;
use crate::wire::Refusal;
use crate::wire::batch::{BATCH_BYTES_MAX, too_large};

/// For what is put round a text, such as the rest of a form.
const WRAPPING_BYTES: usize = 16 << 10;

pub struct Texts {
    /// One permit for each byte that is being read, priced or sent.
    memory: Arc<Semaphore>,
    /// By their files' ids, oldest first.
    uploads: Mutex<VecDeque<(String, Bytes)>>,
}

/// A text, and the share of memory that covers it.
pub struct BatchText {
    pub bytes: Bytes,
    pub memory: Option<Share>,
}

impl Default for Texts {
    fn default() -> Self {
        Self { memory: Semaphore::new(BATCH_BYTES_MAX).into(), uploads: Mutex::default() }
    }
}

impl Texts {
    /// Reads a body whole, once there is room for it.
    pub async fn read(&self, mut body: Incoming, bytes_max: usize) -> Result<BatchText, NoReply> {
        let stated = body.size_hint().exact().map(|bytes| bytes.try_into().unwrap_or(usize::MAX));
        let room = stated.unwrap_or(bytes_max);
        let refusal = || Refusal::BatchUnfit(too_large(bytes_max)).into();
        if room > bytes_max {
            // A client reads no answer until it has sent its request.
            while let Some(Ok(_)) = body.frame().await {}
            return Err(refusal());
        }
        let share = self.memory.clone().acquire_many_owned(room as u32).await;
        let mut memory = share.map_err(|_| Refusal::Stopping)?;
        // Pages that are never written take no memory, and growing would for a moment need it twice.
        let mut bytes = Vec::with_capacity(room + WRAPPING_BYTES);
        while let Some(frame) = body.frame().await {
            let piece = frame.map_err(|_| NoReply::Cut)?.into_data().unwrap_or_default();
            if bytes.len() + piece.len() > room {
                return Err(refusal());
            }
            bytes.extend_from_slice(&piece);
        }
        drop(memory.split(room - bytes.len()));
        Ok(BatchText { bytes: bytes.into(), memory: Some(memory) })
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
        Some(BatchText { bytes: text.clone(), memory: None })
    }
}
