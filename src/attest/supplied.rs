//! An attestation or a review, as an auditor supplied it.
//!
//! An attestation lists every file of a store, and can be larger than all that the audit keeps. So it is read once, as a
//! stream, and only the digests that its signature is checked against are kept.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use sha2::{Digest as _, Sha256, Sha512};

use crate::store::{Resaved, too_large};

const BYTES_MAX: u64 = 2 << 30;

pub struct SuppliedStatement {
    pub path: Utf8PathBuf,
    /// An SSH signature is of one of these two.
    pub sha256: Sha256,
    pub sha512: Sha512,
    pub resaved: Option<Resaved>,
}

struct Noting<'a> {
    file: io::Take<File>,
    statement: &'a mut SuppliedStatement,
}

impl Read for Noting<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        let (bytes, statement) = (&buffer[..length], &mut *self.statement);
        statement.sha256.update(bytes);
        statement.sha512.update(bytes);
        statement.resaved = statement.resaved.or_else(|| Resaved::of(bytes));
        Ok(length)
    }
}

impl SuppliedStatement {
    /// `decode` gets its bytes, and need not read them all.
    pub fn read<T>(path: &Utf8Path, decode: impl FnOnce(&mut dyn Read) -> T) -> Result<(Self, T)> {
        let failed = || format!("cannot read {path}");
        let file = File::open(path).with_context(failed)?;
        if file.metadata().with_context(failed)?.len() > BYTES_MAX {
            return Err(too_large(path.as_str(), BYTES_MAX));
        }
        let mut statement = Self {
            path: path.to_owned(),
            sha256: Sha256::new(),
            sha512: Sha512::new(),
            resaved: None,
        };
        let mut source = Noting { file: file.take(BYTES_MAX + 1), statement: &mut statement };
        let decoded = decode(&mut source);
        io::copy(&mut source, &mut io::sink()).with_context(failed)?;
        // It may be a pipe, whose size was not known.
        if source.file.limit() == 0 {
            return Err(too_large(path.as_str(), BYTES_MAX));
        }
        Ok((statement, decoded))
    }

    pub fn read_whole(path: &Utf8Path) -> Result<(Self, Vec<u8>)> {
        let mut bytes = Vec::new();
        let (statement, read) = Self::read(path, |source| source.read_to_end(&mut bytes))?;
        read.with_context(|| format!("cannot read {path}"))?;
        Ok((statement, bytes))
    }
}
