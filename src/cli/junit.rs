//! The file of `verify --junit`. CI shows it, so no way of ending may leave an old, passing one in its place.

use std::io::Read;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use crate::base::{OutFile, unable};
use crate::render::junit;
use crate::report::{Dossier, Verification};
use crate::store;

pub struct JunitFile(OutFile);

/// The first bytes of a file. There are none if it is not there.
fn start_of(path: &Utf8Path) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(16).read_to_end(&mut start));
    start
}

impl JunitFile {
    /// Puts a failing report there at once, which stays if attestor is killed. `inputs` are not to be written over.
    pub fn claim(path: &Utf8Path, inputs: &[Utf8PathBuf]) -> Result<Self> {
        let file = Self(OutFile::replacing(path, inputs)?);
        file.write_unchecked("attestor was stopped before it had finished")?;
        Ok(file)
    }

    /// Until the evidence has been read, only a file that may be an earlier report is known to be none of it.
    pub fn write_unchecked(&self, why: &str) -> Result<()> {
        let start = start_of(self.0.path());
        if start.is_empty() || start.starts_with(b"<") {
            self.0.write(junit::unchecked(why).as_bytes())?;
        }
        Ok(())
    }

    /// Evidence also lies outside the paths that were named: parent ledgers, a log's witnesses, reviews. What was
    /// read is known by its digest, and the rest by being JSON or a signature.
    pub fn write(&self, report: &Verification, dossier: &Dossier) -> Result<()> {
        let path = self.0.path();
        let start = start_of(path);
        if !start.is_empty() {
            let digest = store::file_digest(path)?;
            let was_read = dossier.files.iter().any(|file| file.sha256 == digest);
            if was_read || start.starts_with(b"{") || start.starts_with(b"-----BEGIN") {
                let message = format!("{path} may be part of the evidence");
                return Err(unable(message, "give --junit another name"));
            }
        }
        self.0.write(junit::document(report).as_bytes())
    }
}

/// For a `verify` line that could not be parsed, such as one with a misspelt gate. Any of its other words may name
/// evidence.
pub fn note_usage_error(error: &clap::Error) {
    let typed = std::env::args_os().skip(2).filter_map(|word| word.into_string().ok());
    let mut words: Vec<Utf8PathBuf> = Vec::new();
    for word in typed {
        match word.split_once('=').filter(|_| word.starts_with("--")) {
            Some((option, value)) => words.extend([option.into(), value.into()]),
            None => words.push(word.into()),
        }
    }
    let Some(at) = words.iter().position(|word| word == "--junit") else { return };
    if words.get(at + 1).is_none_or(|path| path.as_str().starts_with('-')) {
        return;
    }
    let path = words.remove(at + 1);
    if let Ok(file) = OutFile::replacing(&path, &words) {
        let message = error.to_string();
        let _ = JunitFile(file).write_unchecked(message.lines().next().unwrap_or_default());
    }
}
