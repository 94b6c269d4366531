//! Cuts a reply into frames, with no regard to what they mean.

/// A part of a reply that can be read by itself.
pub struct Frame {
    /// As they came.
    pub bytes: Vec<u8>,
    /// What it carries. A comment carries nothing.
    pub data: Option<Vec<u8>>,
}

pub trait Framing: Send {
    /// The frames that this chunk completes.
    fn push(&mut self, chunk: &[u8]) -> Vec<Frame>;

    /// The frame that the end of the reply completes.
    fn finish(&mut self) -> Option<Frame>;

    /// How many bytes are in no frame yet.
    fn pending(&self) -> usize;
}

/// A reply that is one frame.
#[derive(Default)]
pub struct Whole(Vec<u8>);

impl Framing for Whole {
    fn push(&mut self, chunk: &[u8]) -> Vec<Frame> {
        self.0.extend_from_slice(chunk);
        Vec::new()
    }

    fn finish(&mut self) -> Option<Frame> {
        let bytes = std::mem::take(&mut self.0);
        Some(Frame { data: Some(bytes.clone()), bytes })
    }

    fn pending(&self) -> usize {
        self.0.len()
    }
}

/// Server-sent events. Each frame ends with its blank line.
#[derive(Default)]
pub struct Sse {
    buffer: Vec<u8>,
    /// Where the unfinished line starts.
    line: usize,
}

impl Framing for Sse {
    fn push(&mut self, chunk: &[u8]) -> Vec<Frame> {
        let searched = self.buffer.len();
        self.buffer.extend_from_slice(chunk);
        let (mut frames, mut start) = (Vec::new(), 0);
        for end in memchr::memchr_iter(b'\n', chunk).map(|at| searched + at + 1) {
            if matches!(&self.buffer[self.line..end], b"\n" | b"\r\n") {
                frames.push(sse_frame(&self.buffer[start..end]));
                start = end;
            }
            self.line = end;
        }
        self.buffer.drain(..start);
        self.line -= start;
        frames
    }

    /// A server may leave out the blank line after its last event.
    fn finish(&mut self) -> Option<Frame> {
        self.push(if self.buffer.is_empty() { b"" } else { b"\n\n" }).into_iter().next()
    }

    fn pending(&self) -> usize {
        self.buffer.len()
    }
}

fn sse_frame(bytes: &[u8]) -> Frame {
    let lines = bytes.split(|byte| *byte == b'\n');
    let data: Vec<_> =
        lines.filter_map(|it| it.strip_prefix(b"data:")).map(<[u8]>::trim_ascii).collect();
    Frame { bytes: bytes.to_vec(), data: Some(data.join(&b'\n')).filter(|data| !data.is_empty()) }
}

pub fn sse_event(name: Option<&str>, data: &str) -> String {
    format!("{}data: {data}\n\n", name.map_or(String::new(), |name| format!("event: {name}\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_however_the_stream_is_chunked() {
        let stream = b": keep-alive\n\nevent: a\r\ndata: 1\r\ndata:2\r\n\r\ndata: 3\n\ndata: last";
        for size in 1..stream.len() {
            let mut sse = Sse::default();
            let mut frames: Vec<_> = stream.chunks(size).flat_map(|it| sse.push(it)).collect();
            frames.extend(sse.finish());
            let data: Vec<_> = frames.iter().map(|frame| frame.data.as_deref()).collect();
            assert_eq!(data, [None, Some(&b"1\n2"[..]), Some(b"3"), Some(b"last")]);
        }
    }
}
