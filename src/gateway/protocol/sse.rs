//! Server-sent events, kept as the bytes that came, so that they can be passed on unchanged.

#[derive(Default)]
pub struct Splitter {
    buffer: Vec<u8>,
    /// Where the unfinished line starts, and how far it has been searched.
    line: usize,
    searched: usize,
}

impl Splitter {
    /// The events that this chunk completes, each with its closing blank line.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<Vec<u8>> {
        self.buffer.extend_from_slice(chunk);
        let (mut events, mut start) = (Vec::new(), 0);
        for end in memchr::memchr_iter(b'\n', &self.buffer[self.searched..])
            .map(|at| self.searched + at + 1)
        {
            if matches!(&self.buffer[self.line..end], b"\n" | b"\r\n") {
                events.push(self.buffer[start..end].to_vec());
                start = end;
            }
            self.line = end;
        }
        self.buffer.drain(..start);
        (self.line, self.searched) = (self.line - start, self.buffer.len());
        events
    }

    /// The bytes of an event that has not been closed.
    pub fn rest(&self) -> &[u8] {
        &self.buffer
    }
}

/// An event's data. A comment has none.
pub fn data(event: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(event);
    let lines: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("data:")).map(str::trim_start).collect();
    Some(lines.join("\n")).filter(|data| !data.is_empty())
}

pub fn event(name: Option<&str>, data: &str) -> String {
    format!("{}data: {data}\n\n", name.map_or(String::new(), |name| format!("event: {name}\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_however_the_stream_is_chunked() {
        let stream = b": keep-alive\n\nevent: a\r\ndata: 1\r\ndata:2\r\n\r\ndata: 3\n\ndata: cut";
        for size in 1..stream.len() {
            let mut splitter = Splitter::default();
            let events: Vec<_> =
                stream.chunks(size).flat_map(|chunk| splitter.push(chunk)).collect();
            assert_eq!([events.concat(), splitter.rest().to_vec()].concat(), stream);
            let data: Vec<_> = events.iter().map(|event| data(event)).collect();
            assert_eq!(data, [None, Some("1\n2".into()), Some("3".into())]);
        }
    }
}
