//! The file of `verify --junit`. CI shows it, so no way of ending may leave an old, passing one in its place.

use std::io::Read;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use crate::base::{OutFile, unable};
use crate::render::junit;
use crate::report::{Dossier, Verification};
use crate::store;

/// Enough to tell one of these reports from any other file.
const START_BYTES: u64 = 256;

pub struct JunitFile(OutFile);

/// The first bytes of a file. There are none if it is not there.
fn start_of(path: &Utf8Path) -> Vec<u8> {
    let mut start = Vec::new();
    let _ =
        std::fs::File::open(path).and_then(|file| file.take(START_BYTES).read_to_end(&mut start));
    start
}

/// A report of attestor's own is no evidence, so it can be replaced even where no new file may be written.
fn fail_earlier_report(path: &Utf8Path, why: &str) {
    let start = String::from_utf8_lossy(&start_of(path)).into_owned();
    if start.starts_with("<?xml") && start.contains("<testsuite") && start.contains("attestor") {
        let _ =
            OutFile::replacing(path, &[]).and_then(|it| it.write(junit::unchecked(why).as_bytes()));
    }
}

impl JunitFile {
    /// Puts a failing report there at once, which stays if attestor is killed. `inputs` are not to be written over.
    pub fn claim(path: &Utf8Path, inputs: &[Utf8PathBuf]) -> Result<Self> {
        let file = OutFile::replacing(path, inputs);
        let file =
            Self(file.inspect_err(|error| fail_earlier_report(path, &format!("{error:#}")))?);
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
    let message = error.to_string();
    let why = message.lines().next().unwrap_or_default();
    match OutFile::replacing(&path, &words) {
        Ok(file) => drop(JunitFile(file).write_unchecked(why)),
        Err(_) => fail_earlier_report(&path, why),
    }
}
