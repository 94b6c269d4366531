//! Files that commands write for people. Each appears whole or not at all, and never in a store.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use tempfile::NamedTempFile;

use super::exit::unable;

pub struct OutFile {
    path: Utf8PathBuf,
    replaces: bool,
}

/// The folder that a path is in, with every symlink resolved.
pub fn folder_of(path: &Utf8Path) -> std::io::Result<Utf8PathBuf> {
    path.parent()
        .filter(|parent| !parent.as_str().is_empty())
        .unwrap_or(".".into())
        .canonicalize_utf8()
}

impl OutFile {
    /// A file that must not exist yet. `evidence` are the paths that are being read.
    pub fn new(path: &Utf8Path, evidence: &[Utf8PathBuf]) -> Result<Self> {
        if path.symlink_metadata().is_ok() {
            return Err(unable(
                format!("{path} already exists"),
                "choose another name; attestor never replaces it",
            ));
        }
        Self::outside(path, evidence, false)
    }

    pub fn replacing(path: &Utf8Path, evidence: &[Utf8PathBuf]) -> Result<Self> {
        if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(unable(
                format!("{path} is not a regular file"),
                "name a file that can be replaced",
            ));
        }
        // A folder that is missing is made, though not inside the evidence.
        let missing_folders = path.ancestors().skip(1).take_while(|it| *it != "" && !it.exists());
        for folder in missing_folders.collect::<Vec<_>>().into_iter().rev() {
            Self::outside(folder, evidence, true)?;
            std::fs::create_dir_all(folder).with_context(|| format!("cannot write {path}"))?;
        }
        Self::outside(path, evidence, true)
    }

    fn outside(path: &Utf8Path, evidence: &[Utf8PathBuf], replaces: bool) -> Result<Self> {
        let folder = folder_of(path).with_context(|| format!("cannot write {path}"))?;
        let resolved = folder.join(path.file_name().unwrap_or_default());
        if let Some(source) = evidence
            .iter()
            .find(|it| it.canonicalize_utf8().is_ok_and(|it| resolved.starts_with(it)))
        {
            return Err(unable(
                format!("{path} would be written into the evidence at {source}"),
                "write it somewhere else",
            ));
        }
        Ok(Self { path: path.to_owned(), replaces })
    }

    pub fn path(&self) -> &Utf8Path {
        &self.path
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.fill(|_, mut file| Ok(file.write_all(bytes)?))
    }

    /// `fill` gets an empty temporary file, and its path.
    pub fn fill(&self, fill: impl FnOnce(&Path, &std::fs::File) -> Result<()>) -> Result<()> {
        let write = || {
            let mut builder = tempfile::Builder::new();
            builder.prefix(".attestor-").permissions(Permissions::from_mode(0o666));
            let staged: NamedTempFile = builder.tempfile_in(folder_of(&self.path)?)?;
            fill(staged.path(), staged.as_file())?;
            staged.as_file().sync_all()?;
            if self.replaces {
                staged.persist(&self.path)?
            } else {
                staged.persist_noclobber(&self.path)?
            };
            anyhow::Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.path))
    }
}
