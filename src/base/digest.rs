//! 256-bit digests, and the hashing of a file's bytes as they are read.

use std::str::FromStr;
use std::{fmt, io};

use sha2::{Digest as _, Sha256};

use super::names::json_text;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

json_text!(Digest, Digest::stored, "a digest as 64 lowercase hexadecimal digits");

impl Digest {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// SHA-256, which every stored format uses.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes.as_ref()).into())
    }

    /// Reads the one spelling that evidence may use.
    pub fn stored(text: &str) -> Result<Self, &'static str> {
        const SYNTAX: &str = "a digest is 64 lowercase hexadecimal digits";
        const NIBBLES: [u8; 256] = {
            let (mut table, mut nibble) = ([0xff; 256], 0);
            while nibble < 16 {
                table[b"0123456789abcdef"[nibble] as usize] = nibble as u8;
                nibble += 1;
            }
            table
        };
        // A table, because random digits defeat the branch predictor and stores hold millions.
        let text: &[u8; 64] = text.as_bytes().try_into().map_err(|_| SYNTAX)?;
        let (mut bytes, mut seen) = ([0; 32], 0);
        for (byte, [high, low]) in bytes.iter_mut().zip(text.as_chunks().0) {
            let (high, low) = (NIBBLES[usize::from(*high)], NIBBLES[usize::from(*low)]);
            seen |= high | low;
            *byte = high << 4 | low;
        }
        if seen < 16 { Ok(Self(bytes)) } else { Err(SYNTAX) }
    }

    /// Enough to tell millions apart, where a chance match would only draw a question.
    pub fn start(&self) -> u64 {
        self.as_bytes().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    /// Enough digits for a person to tell two digests apart.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

/// Reads a digest as people type or paste it.
impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::stored(&text.trim().to_ascii_lowercase())
            .map_err(|_| "a SHA-256 digest is 64 hexadecimal digits")
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0; 64];
        hex::encode_to_slice(self.0, &mut text).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Whether BLAKE3 is computed beside SHA-256. Only attestations need it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Digests {
    Sha256,
    Both,
}

#[derive(Clone)]
pub struct Hasher {
    sha256: Sha256,
    blake3: Option<Box<blake3::Hasher>>,
}

impl Hasher {
    pub fn new(digests: Digests) -> Self {
        Self { sha256: Sha256::new(), blake3: (digests == Digests::Both).then(Box::default) }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.sha256.update(bytes);
        if let Some(blake3) = &mut self.blake3 {
            blake3.update(bytes);
        }
    }

    /// SHA-256, and BLAKE3 if it was asked for.
    pub fn finish(self) -> (Digest, Option<Digest>) {
        (Digest(self.sha256.finalize().into()), self.blake3.map(|hasher| hasher.finalize().into()))
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
