//! How a folder's files become records: read, hash and decode on all cores, and set aside with a
//! finding whatever is no record. `read.rs` says which records each folder holds.

use anyhow::Result;
use indicatif::ProgressBar;
use rayon::prelude::*;

use super::folder::{self, Folder, Listing};
use super::records::{File, Resaved, SetAside, Stored};
use crate::base::{Code, Digests, Malformed, codes, unable};
use crate::format::{Dialect, FILE_BYTES_MAX};

const BATCH_FILES: usize = 8192;
/// Small tasks keep every core busy to the end.
const TASK_FILES: usize = 16;

pub fn too_deep(path: &str) -> anyhow::Error {
    unable(
        format!("{path}: {}", Malformed::TooDeep),
        "check that it is the right file; docs/limits.md lists the limits",
    )
}

/// Why a file is not taken as a record.
pub enum Reject {
    Name,
    /// It does not hash to its name.
    Digest,
    Bytes(Malformed),
}

impl From<Malformed> for Reject {
    fn from(reason: Malformed) -> Self {
        Self::Bytes(reason)
    }
}

/// Takes a name out of a listing, so that what is left over is what nothing claimed.
pub fn claim<S: AsRef<str>>(names: &mut Vec<S>, name: &str) -> Option<S> {
    let position = names.iter().position(|other| other.as_ref() == name)?;
    Some(names.remove(position))
}

pub struct Loader<'a> {
    pub root: &'a Folder,
    /// The names in the root that no kind of record has claimed yet.
    pub top: Listing,
    /// It is known once the plan has been read.
    pub dialect: Dialect,
    pub digests: Digests,
    pub set_aside: SetAside,
    pub bar: ProgressBar,
}

impl Loader<'_> {
    /// A folder of the root and the files in it. Copies often lose empty folders.
    pub fn open(&mut self, name: &str) -> Result<Option<(Folder, Vec<Box<str>>)>> {
        if claim(&mut self.top.folders, name).is_none() {
            return Ok(None);
        }
        let folder = self.root.folder(name)?;
        let names = self.files(&folder)?;
        Ok(Some((folder, names)))
    }

    pub fn files(&mut self, folder: &Folder) -> Result<Vec<Box<str>>> {
        let listing = folder.list(&mut self.set_aside)?;
        for name in listing.folders {
            self.unusable(&codes::FILE_IRREGULAR, &folder.path(&name), "it is a folder");
        }
        // Git keeps no empty folder, so people put one of these into it.
        let (keepers, files): (Vec<_>, _) =
            listing.files.into_iter().partition(|name| matches!(&**name, ".gitkeep" | ".keep"));
        for name in keepers {
            self.set_aside
                .findings
                .push(codes::FILE_LITTER.at(folder.path(&name), "it only keeps the folder in Git"));
            self.set_aside.strays.push(folder.path(&name));
        }
        Ok(files)
    }

    /// In the order in which the files lie on disk, and not by name.
    pub fn flat<T: Send>(
        &mut self,
        name: &str,
        bytes_max: u64,
        decode: impl Fn(&File, &[u8]) -> Result<T, Reject> + Sync,
    ) -> Result<Vec<Stored<T>>> {
        match self.open(name)? {
            Some((folder, names)) => self.records(&folder, &names, bytes_max, decode),
            None => Ok(Vec::new()),
        }
    }

    pub fn one<T: Send>(
        &mut self,
        folder: &Folder,
        names: &mut Vec<Box<str>>,
        name: &str,
        decode: impl Fn(&[u8]) -> Result<T, Malformed> + Sync,
    ) -> Result<Option<Stored<T>>> {
        let name = claim(names, name);
        Ok(self
            .records(folder, name.as_slice(), FILE_BYTES_MAX, |_, bytes| Ok(decode(bytes)?))?
            .pop())
    }

    pub fn in_root<T: Send>(
        &mut self,
        name: &str,
        bytes_max: u64,
        decode: impl Fn(&[u8]) -> Result<T, Malformed> + Sync,
    ) -> Result<Option<Stored<T>>> {
        let name = claim(&mut self.top.files, name);
        Ok(self
            .records(self.root, name.as_slice(), bytes_max, |_, bytes| Ok(decode(bytes)?))?
            .pop())
    }

    pub fn unexpected(&mut self, folder: &Folder, names: &[Box<str>]) -> Result<()> {
        self.records::<()>(folder, names, FILE_BYTES_MAX, |_, _| Err(Reject::Name)).map(drop)
    }

    pub fn records<T: Send>(
        &mut self,
        folder: &Folder,
        names: &[Box<str>],
        bytes_max: u64,
        decode: impl Fn(&File, &[u8]) -> Result<T, Reject> + Sync,
    ) -> Result<Vec<Stored<T>>> {
        let digests = self.digests;
        let read = |buffer: &mut Vec<u8>, name: &str| {
            let Some(bytes) = folder.read(name, bytes_max, buffer)? else { return Ok(None) };
            let file = folder::hashed(folder.path(name), bytes, digests);
            anyhow::Ok(Some((Resaved::of(bytes), decode(&file, bytes), file)))
        };
        let mut records = Vec::with_capacity(names.len());
        self.bar.inc_length(names.len() as u64);
        for batch in names.chunks(BATCH_FILES) {
            let results: Vec<_> = batch
                .par_iter()
                .with_max_len(TASK_FILES)
                .map_init(Vec::new, |buffer, name| read(buffer, name))
                .collect();
            for result in results {
                let Some((resaved, decoded, file)) = result? else { continue };
                self.set_aside.resaved.extend(resaved.map(|mark| (file.path.to_string(), mark)));
                match decoded {
                    Ok(record) => records.push(Stored { file, record }),
                    Err(reject) => self.reject(file, reject)?,
                }
            }
            self.bar.inc(batch.len() as u64);
        }
        Ok(records)
    }

    pub fn reject(&mut self, file: File, reject: Reject) -> Result<()> {
        match reject {
            Reject::Bytes(Malformed::TooDeep) => return Err(too_deep(&file.path)),
            Reject::Bytes(reason) => {
                self.unusable(&codes::FILE_MALFORMED, &file.path, &reason.to_string())
            }
            Reject::Name => self.unusable(
                &codes::FILE_UNEXPECTED,
                &file.path,
                "no kind of record has such a name",
            ),
            Reject::Digest => self.unusable(
                &codes::FILE_CHANGED,
                &file.path,
                "its digest differs from the one in its name",
            ),
        }
        self.set_aside.files.push(file);
        Ok(())
    }

    pub fn unusable(&mut self, code: &Code, path: &str, message: &str) {
        self.set_aside.findings.push(code.at(path, message));
        self.set_aside.unusable.insert(path.to_owned());
    }
}
