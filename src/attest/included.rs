//! Evidence from outside the store, such as database dumps. It is hashed in constant memory.
//!
//! A file is named by its path from the store, so that `sha256sum -c` finds it from there too.

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use rayon::prelude::*;
use walkdir::WalkDir;

use crate::base::{Digests, outfile, progress_bar};
use crate::store::{self, File};

pub struct Outside {
    /// The store, or the folder of a log.
    pub base: Utf8PathBuf,
}

impl Outside {
    pub fn of(evidence: &Utf8Path) -> Result<Self> {
        let base = if evidence.is_dir() {
            evidence.canonicalize_utf8()
        } else {
            outfile::folder_of(evidence)
        };
        Ok(Self { base: base.with_context(|| format!("cannot resolve {evidence}"))? })
    }

    /// Hashes the files at or under `paths`, and those of the `attested` names that exist.
    pub fn hash(&self, paths: &[Utf8PathBuf], attested: &[String]) -> Result<Vec<File>> {
        let mut names: Vec<_> =
            attested.iter().filter(|name| self.base.join(name).is_file()).cloned().collect();
        for path in paths {
            let failed = || format!("cannot include {path}");
            for entry in WalkDir::new(path.canonicalize().with_context(failed)?) {
                let entry = entry.with_context(failed)?;
                if entry.file_type().is_dir() {
                    continue;
                }
                let file = entry.path();
                ensure!(file.is_file(), "{}: {} is not a regular file", failed(), file.display());
                let name = pathdiff::diff_paths(file, &self.base).with_context(failed)?;
                names.push(Utf8PathBuf::try_from(name).with_context(failed)?.into_string());
            }
        }
        names.sort();
        names.dedup();
        let bar = progress_bar("hashing", names.len());
        let hash = |name: String| {
            let file = std::fs::File::open(self.base.join(&name))
                .with_context(|| format!("cannot read {name}"))?;
            store::hash_file(name, file, Digests::Both).inspect(|_| bar.inc(1))
        };
        names.into_par_iter().map(hash).collect()
    }
}
