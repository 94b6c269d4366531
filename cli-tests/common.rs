//! Running the binary in a private folder, with nothing from the environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{fmt, fs};

use serde_json::Value;
use tempfile::TempDir;

use crate::findings::note_printed_codes;

/// A working folder. Commands run inside it, so that transcripts hold only relative paths.
pub struct Sandbox {
    folder: TempDir,
}

pub struct Transcript {
    line: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The values of one key in a list of objects, as text.
pub fn column(list: &Value, key: &str) -> Vec<String> {
    let text =
        |item: &Value| item[key].as_str().map_or_else(|| item[key].to_string(), String::from);
    list.as_array().unwrap().iter().map(text).collect()
}

#[cfg(feature = "collect")]
pub fn dollars(amount: &Value) -> f64 {
    amount.as_str().unwrap().parse().unwrap()
}

#[track_caller]
pub fn assert_finding(report: &Value, code: &str) {
    assert!(
        column(&report["findings"], "code").iter().any(|found| found == code),
        "no {code} in {report:#}"
    );
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// A shell starts a background job with these ignored, and attestor would inherit that. A handler is not inherited.
#[cfg(feature = "collect")]
fn stop_ignoring_interrupts() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGQUIT] {
            let always = std::sync::Arc::new(true.into());
            signal_hook::flag::register_conditional_default(signal, always).unwrap();
        }
    });
}

impl Sandbox {
    pub fn empty() -> Self {
        Self { folder: TempDir::new().unwrap() }
    }

    /// Starts with a copy of the contents of `testdata/<fixture>`.
    pub fn with(fixture: &str) -> Self {
        let sandbox = Self::empty();
        copy(&project("testdata").join(fixture), sandbox.folder.path());
        sandbox
    }

    /// Adds the files of `testdata/added/<overlay>`.
    pub fn and(self, overlay: &str) -> Self {
        copy(&project("testdata/added").join(overlay), self.folder.path());
        self
    }

    /// The first file whose path fits a pattern with `*`.
    #[track_caller]
    pub fn find(&self, pattern: &str) -> String {
        let fits = wildmatch::WildMatch::new(pattern);
        self.files().into_keys().find(|path| fits.matches(path)).expect(pattern)
    }

    /// Every regular file and its bytes, apart from lock files.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let entries = walkdir::WalkDir::new(self.folder.path()).into_iter().filter_map(Result::ok);
        let files = entries.filter(|it| {
            it.file_type().is_file() && !it.path().to_string_lossy().ends_with("lock")
        });
        let name = |path: &Path| {
            path.strip_prefix(self.folder.path()).unwrap().to_string_lossy().into_owned()
        };
        files.filter_map(|entry| Some((name(entry.path()), fs::read(entry.path()).ok()?))).collect()
    }

    /// Replaces the first `from` in the file that fits the pattern, and returns its path.
    #[track_caller]
    pub fn edit(&self, pattern: &str, from: &str, to: &str) -> String {
        let path = self.find(pattern);
        let text = self.read(&path);
        assert!(text.contains(from), "{from} is not in {path}");
        self.write(&path, text.replacen(from, to, 1));
        path
    }

    #[track_caller]
    pub fn remove(&self, pattern: &str) -> String {
        let path = self.find(pattern);
        fs::remove_file(self.path(&path)).unwrap();
        path
    }

    pub fn append(&self, path: &str, text: &str) {
        self.write(path, self.read(path) + text);
    }

    /// Runs a command that must leave every file as it is.
    #[track_caller]
    pub fn run_harmless(&self, line: &str) -> Transcript {
        let (before, transcript) = (self.files(), self.run(line));
        assert!(before == self.files(), "files changed:\n{transcript}");
        transcript
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), bytes).unwrap();
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        self.command_under(&[], line)
    }

    /// `launcher` is a program, with its arguments, that starts attestor.
    pub fn command_under(&self, launcher: &[&str], line: &str) -> Command {
        #[cfg(feature = "collect")]
        stop_ignoring_interrupts();
        let program = [launcher, &[env!("CARGO_BIN_EXE_attestor")]].concat();
        let mut command = Command::new(program[0]);
        command.args(&program[1..]);
        command.args(shlex::split(line).unwrap()).current_dir(self.folder.path()).env_clear();
        // Nothing listens there, so no test can reach another machine.
        command.envs(["HTTPS_PROXY", "HTTP_PROXY"].map(|name| (name, "http://127.0.0.1:1")));
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    pub fn run(&self, line: &str) -> Transcript {
        Transcript::of(line, self.command(line).output().unwrap())
    }

    /// Runs `line --json`, which must exit with `code`.
    #[track_caller]
    pub fn json(&self, line: &str, code: i32) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json")).exits(code).stdout).unwrap()
    }
}

impl Transcript {
    pub fn of(line: &str, output: Output) -> Self {
        let stdout = String::from_utf8(output.stdout).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        note_printed_codes(&stdout);
        note_printed_codes(&stderr);
        Self { line: line.to_owned(), code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Asserts that either stream holds `text`, wherever its lines were wrapped.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let said = format!("{} {}", self.stdout, self.stderr);
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(said.contains(text), "{text:?} is not in\n{self}");
        self
    }
}

impl fmt::Display for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "$ attestor {}\n{}", self.line, self.stdout)?;
        if !self.stderr.is_empty() {
            write!(f, "[stderr]\n{}", self.stderr)?;
        }
        write!(f, "[exit {}]", self.code.unwrap_or(-1))
    }
}
