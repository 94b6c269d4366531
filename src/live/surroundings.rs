//! What a child will find around it: the environment, `.env` files, its command line and the files named there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::{json, unable};

/// A larger file is data, and not a program or its settings.
const TEXT_BYTES_MAX: u64 = 4 << 20;
/// In an editor that sets one of these, Inspect AI lets `.env` override the environment.
const VS_CODE_VARIABLES: [&str; 4] =
    ["VSCODE_PID", "VSCODE_CWD", "VSCODE_IPYTHON_KERNEL", "VSCODE_CLI_REQUIRE_TOKEN"];

pub struct FileVariable {
    pub file: PathBuf,
    pub name: String,
    pub value: String,
}

#[derive(Default)]
pub struct Surroundings {
    pub inherited: BTreeMap<String, String>,
    /// The nearest file's first.
    pub in_files: Vec<FileVariable>,
    /// In the working folder's files such as `.env.local`, which the command may or may not load.
    pub in_other_files: Vec<FileVariable>,
    pub words: Vec<String>,
    /// Of the files that the line names.
    pub texts: Vec<String>,
}

/// A word may be a whole line for `sh -c`.
fn with_inner_words(words: &[String]) -> Vec<String> {
    let lines = words.iter().filter(|word| word.contains(' '));
    words.iter().cloned().chain(lines.filter_map(|line| shlex::split(line)).flatten()).collect()
}

/// Each word of a line, with the value of an `--option=value`, and the file of a `>file` or a
/// `task.py@name`.
pub fn mentions(words: &[String]) -> Vec<String> {
    let parts = |word: String| {
        let pieces = [
            word.split_once('=').or(word.rsplit_once('>')).map(|it| it.1),
            word.split_once('@').map(|it| it.0),
            Some(&word),
        ];
        pieces.into_iter().flatten().map(String::from).collect::<Vec<_>>()
    };
    with_inner_words(words).into_iter().flat_map(parts).collect()
}

fn read_text(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|it| it.is_file() && it.len() <= TEXT_BYTES_MAX)?;
    let bytes = std::fs::read(path).ok()?;
    Some(
        json::saved_text(&bytes)
            .map_or_else(|_| String::from_utf8_lossy(&bytes).into(), |it| it.to_string()),
    )
}

fn is_dotenv(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.to_string_lossy().split('.').skip(1).any(|it| it == "env"))
}

/// A line that cannot be read matters only if it could say where calls go.
fn read_dotenv(file: &Path) -> Result<Vec<FileVariable>> {
    // Python's and Node's readers take a bare CR for the end of a line too.
    let text = read_text(file).unwrap_or_default().replace("\r\n", "\n").replace('\r', "\n");
    let mut variables = Vec::new();
    for item in dotenvy::from_read_iter(text.as_bytes()) {
        match item {
            Ok((name, value)) => variables.push(FileVariable { file: file.into(), name, value }),
            Err(dotenvy::Error::LineParse(line, _))
                if line.contains("://") || line.to_lowercase().contains("_proxy") =>
            {
                let before = line
                    .lines()
                    .next()
                    .and_then(|it| text.split(it.trim()).next())
                    .unwrap_or_default();
                return Err(unable(
                    format!(
                        "{}:{} cannot be read, and may say where the command's calls go",
                        file.display(),
                        before.matches('\n').count() + 1
                    ),
                    "write it as NAME=value, with quotes round a value that has spaces",
                ));
            }
            Err(_) => (),
        }
    }
    // The last value in a file stands.
    variables.reverse();
    Ok(variables)
}

impl Surroundings {
    pub fn of(words: &[String]) -> Result<Self> {
        let inherited = std::env::vars_os()
            .filter_map(|(name, it)| Some((name.into_string().ok()?, it.into_string().ok()?)));
        let here = std::env::current_dir().unwrap_or_default();
        let mut named: Vec<_> = mentions(words).iter().map(|name| here.join(name)).collect();
        // promptfoo reads its config without being told to.
        if words.iter().any(|word| word.contains("promptfoo")) {
            named.extend(
                ["yaml", "yml", "json", "js", "ts"]
                    .map(|it| here.join(format!("promptfooconfig.{it}"))),
            );
        }
        named.retain(|path| path.exists());
        // Programs look for `.env` from the working folder upwards, or from their own.
        let folders = [&here].into_iter().chain(&named).flat_map(|path| path.ancestors());
        let files = named
            .iter()
            .filter(|it| is_dotenv(it))
            .cloned()
            .chain(folders.map(|it| it.join(".env")));
        let (mut seen, mut in_files, mut in_other_files) =
            (BTreeSet::new(), Vec::new(), Vec::new());
        for file in files.filter(|file| seen.insert(file.clone())) {
            in_files.extend(read_dotenv(&file)?);
        }
        // A program may load one such as `.env.local` too. A template is loaded by none.
        let is_template = |path: &Path| {
            path.extension()
                .is_some_and(|it| ["example", "sample", "template"].iter().any(|end| it == *end))
        };
        let beside = std::fs::read_dir(&here).into_iter().flatten().flatten().map(|it| it.path());
        for file in beside.filter(|it| is_dotenv(it) && !is_template(it) && !seen.contains(it)) {
            in_other_files.extend(read_dotenv(&file).unwrap_or_default());
        }
        let texts = named.iter().filter_map(|it| read_text(it)).filter(|text| !text.contains('\0'));
        Ok(Self {
            inherited: inherited.collect(),
            in_files,
            words: with_inner_words(words),
            texts: texts.collect(),
            in_other_files,
        })
    }

    /// Every variable that is set anywhere, the environment's first.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let in_files = self.in_files.iter().map(|it| (&it.name, &it.value));
        let all =
            self.inherited.iter().chain(in_files).map(|(name, value)| (&**name, value.trim()));
        all.filter(|(_, value)| !value.is_empty())
    }

    /// As a program that loads `.env` would see it.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables().find(|(it, _)| *it == name).map(|(_, value)| value)
    }

    /// Whether the command is known to put a `.env` file's values before the environment's.
    pub fn lets_files_override(&self) -> bool {
        let is_in_vs_code = self.inherited.get("TERM_PROGRAM").is_some_and(|it| it == "vscode")
            || VS_CODE_VARIABLES.iter().any(|name| self.inherited.contains_key(*name));
        is_in_vs_code
            || self
                .words
                .iter()
                .any(|word| word.starts_with("--env-file") || word.starts_with("--env-path"))
            || self
                .texts
                .iter()
                .any(|text| text.contains("override=True") || text.contains("override: true"))
    }
}
