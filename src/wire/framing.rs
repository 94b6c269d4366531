//! Cuts a reply into frames, with no regard to what they mean.

use super::fields::is_usage_chunk;
use super::lenient;

/// It is given what each frame carries, in order.
pub type FrameReader<'a> = &'a mut dyn FnMut(&[u8]);

pub trait Framing: Send {
    /// Has the frames read that this piece completes.
    fn push(&mut self, piece: &[u8], read: FrameReader);

    /// Has the frame read that the end of the reply completes.
    fn finish(&mut self, read: FrameReader);

    /// How many bytes are in no frame yet.
    fn pending(&self) -> usize;
}

/// A reply that is one frame.
#[derive(Default)]
pub struct Whole(Vec<u8>);

impl Framing for Whole {
    fn push(&mut self, piece: &[u8], _: FrameReader) {
        // Blanks before a reply only keep its connection alive.
        self.0.extend_from_slice(if self.0.is_empty() { piece.trim_ascii_start() } else { piece });
    }

    fn finish(&mut self, read: FrameReader) {
        read(&std::mem::take(&mut self.0));
    }

    fn pending(&self) -> usize {
        self.0.len()
    }
}

/// Server-sent events. A comment carries nothing.
#[derive(Default)]
pub struct Sse {
    buffer: Vec<u8>,
    /// Where the unfinished line starts.
    line: usize,
}

impl Sse {
    /// Gives each event that this piece completes, with its closing blank line.
    fn split(&mut self, piece: &[u8], mut event: impl FnMut(&[u8])) {
        let (searched, mut start) = (self.buffer.len(), 0);
        self.buffer.extend_from_slice(piece);
        for end in memchr::memchr_iter(b'\n', piece).map(|at| searched + at + 1) {
            if matches!(&self.buffer[self.line..end], b"\n" | b"\r\n") {
                event(&self.buffer[start..end]);
                start = end;
            }
            self.line = end;
        }
        self.buffer.drain(..start);
        self.line -= start;
    }
}

impl Framing for Sse {
    fn push(&mut self, piece: &[u8], read: FrameReader) {
        self.split(piece, |event| sse_data(event).iter().for_each(|data| read(data)));
    }

    /// A server may leave out the blank line after its last event.
    fn finish(&mut self, read: FrameReader) {
        self.push(b"\n\n", read);
    }

    fn pending(&self) -> usize {
        self.buffer.len()
    }
}

fn sse_data(event: &[u8]) -> Option<Vec<u8>> {
    let lines =
        event.strip_prefix("\u{feff}".as_bytes()).unwrap_or(event).split(|byte| *byte == b'\n');
    let data: Vec<_> =
        lines.filter_map(|it| it.strip_prefix(b"data:")).map(<[u8]>::trim_ascii).collect();
    Some(data.join(&b'\n')).filter(|data| !data.is_empty())
}

pub fn sse_event(name: Option<&str>, data: &str) -> String {
    format!("{}data: {data}\n\n", name.map_or(String::new(), |name| format!("event: {name}\n")))
}

/// Takes out of a Chat stream the usage chunk that only attestor asked for. Many programs read the first
/// choice of every chunk, and that one has none.
#[derive(Default)]
pub struct UsageFilter(Sse);

impl UsageFilter {
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut passed = Vec::with_capacity(piece.len());
        self.0.split(piece, |event| {
            let has_counts = memchr::memmem::find(event, b"_tokens\"").is_some();
            let chunk = has_counts.then(|| sse_data(event)).flatten().map(|it| lenient::parse(&it));
            if !chunk.is_some_and(|it| is_usage_chunk(&it) && it["error"].is_null()) {
                passed.extend_from_slice(event);
            }
        });
        // Comments keep a reply alive, so they cannot wait. And what never forms an event must not pile up.
        let mut lines = self.0.buffer.split_inclusive(|byte| *byte == b'\n');
        let are_comments = lines.all(|line| line.starts_with(b":") && line.ends_with(b"\n"));
        if are_comments || self.0.buffer.len() > 1 << 20 {
            passed.extend(self.finish());
        }
        passed
    }

    /// The bytes that have formed no event.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0).buffer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_however_the_stream_is_chunked() {
        let stream = b": keep-alive\n\nevent: a\r\ndata: 1\r\ndata:2\r\n\r\ndata: 3\n\ndata: last";
        for size in 1..stream.len() {
            let (mut sse, mut data) = (Sse::default(), Vec::new());
            let mut read = |it: &[u8]| data.push(it.to_vec());
            stream.chunks(size).for_each(|piece| sse.push(piece, &mut read));
            sse.finish(&mut read);
            assert_eq!(data, [&b"1\n2"[..], b"3", b"last"]);
        }
    }

    #[test]
    fn a_comment_does_not_wait_for_the_end_of_an_event() {
        let mut filter = UsageFilter::default();
        assert_eq!(filter.push(b": ping\n"), b": ping\n");
        assert_eq!(filter.push(b"data: {}\n"), b"");
        assert_eq!(filter.push(b"\n"), b"data: {}\n\n");
    }
}
