//! Undoes a body's compression, for reading only.

use std::io::{self, Write};

use http::{HeaderMap, header};

/// The most that one piece of a body may come to.
pub const DECODED_BYTES_MAX: usize = 64 << 20;

/// Refuses to grow past the limit, which a few compressed bytes could pass.
#[derive(Default)]
pub struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > DECODED_BYTES_MAX {
            return Err(io::Error::other("it is above the limit of 64 MiB"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub enum Decoder {
    Gzip(flate2::write::MultiGzDecoder<Bounded>),
    Deflate(flate2::write::ZlibDecoder<Bounded>),
    Zstd(zstd::stream::write::Decoder<'static, Bounded>),
}

impl Decoder {
    /// `None` for a body that is not compressed.
    pub fn of(headers: &HeaderMap) -> io::Result<Option<Self>> {
        let name =
            headers.get(header::CONTENT_ENCODING).map(|it| it.as_bytes().to_ascii_lowercase());
        let out = Bounded::default();
        Ok(match name.as_deref().unwrap_or_default() {
            b"" | b"identity" => None,
            b"gzip" | b"x-gzip" => Some(Self::Gzip(flate2::write::MultiGzDecoder::new(out))),
            b"deflate" => Some(Self::Deflate(flate2::write::ZlibDecoder::new(out))),
            b"zstd" => Some(Self::Zstd(zstd::stream::write::Decoder::new(out)?)),
            _ => return Err(io::Error::other("its compression is not gzip, deflate or zstd")),
        })
    }

    /// What the next piece of the body comes to.
    pub fn push(&mut self, piece: &[u8]) -> io::Result<Vec<u8>> {
        let feed = |to: &mut dyn Write| to.write_all(piece).and_then(|()| to.flush());
        let out = match self {
            Self::Gzip(decoder) => feed(decoder).map(|()| decoder.get_mut()),
            Self::Deflate(decoder) => feed(decoder).map(|()| decoder.get_mut()),
            Self::Zstd(decoder) => feed(decoder).map(|()| decoder.get_mut()),
        };
        Ok(std::mem::take(&mut out?.0))
    }
}

/// A whole body, or `None` if it is not compressed.
pub fn decoded(headers: &HeaderMap, body: &[u8]) -> io::Result<Option<Vec<u8>>> {
    Decoder::of(headers)?.map(|mut decoder| decoder.push(body)).transpose()
}
