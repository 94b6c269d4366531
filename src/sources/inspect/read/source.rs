//! Opening a witness, and hashing it as it is read.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};

use anyhow::{Context, Result};
use camino::Utf8Path;

use crate::base::{Digests, Hasher, unable};
use crate::store::File;

pub struct SourceFile {
    /// What a live writer appends after the file was opened belongs to a later picture.
    file: io::Take<fs::File>,
    hasher: Hasher,
}

impl SourceFile {
    pub fn open(path: &Utf8Path, digests: Digests) -> Result<Self> {
        let failed = || format!("cannot read {path}");
        // Opening a FIFO would wait for a writer.
        if !fs::metadata(path).with_context(failed)?.is_file() {
            return Err(unable(format!("{path} is not a regular file"), "name the file itself"));
        }
        let file = fs::File::open(path).with_context(failed)?;
        let size = file.metadata().with_context(failed)?.len();
        Ok(Self { file: file.take(size), hasher: Hasher::new(digests) })
    }

    /// Hashes whatever has not been read yet.
    pub fn finish(mut self, name: &str) -> Result<File> {
        io::copy(&mut self, &mut io::sink()).with_context(|| format!("cannot read {name}"))?;
        let (sha256, blake3) = self.hasher.finish();
        Ok(File { path: name.into(), sha256, blake3: blake3.map(Box::new) })
    }
}

impl Read for SourceFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let filled = self.file.read(buffer)?;
        self.hasher.update(&buffer[..filled]);
        Ok(filled)
    }
}

pub fn bare_name(path: &Utf8Path) -> &str {
    path.file_name().unwrap_or(path.as_str())
}

/// Witnesses go by their bare names, so that a moved copy gives the same reports.
#[derive(Default)]
pub struct Names(BTreeSet<String>);

impl Names {
    pub fn claim(&mut self, path: &Utf8Path) -> String {
        let (mut name, mut copies) = (bare_name(path).to_owned(), 1);
        while !self.0.insert(name.clone()) {
            copies += 1;
            name = format!("{}~{copies}", bare_name(path));
        }
        name
    }
}
