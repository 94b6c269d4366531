//! Listing and reading without surprises: no symlink is followed, no FIFO or device is opened,
//! and a file past its limit is refused before it is read.

use std::fs;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result};
use camino::Utf8Path;
use rayon::slice::ParallelSliceMut;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::records::{File, SetAside};
use crate::base::{Digest, Digests, Hasher, codes, unable};
use crate::format::layout;
use crate::pricing::PriceList;

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

/// Spares the disk a write of each file's access time. Only a file's owner may ask for that.
#[cfg(target_os = "linux")]
const UNNOTICED: OFlags = OFlags::NOATIME;
#[cfg(not(target_os = "linux"))]
const UNNOTICED: OFlags = OFlags::empty();

pub struct Folder {
    pub(super) handle: OwnedFd,
    /// Relative to the store: empty, or ending in `/`.
    prefix: String,
}

/// The names in a folder, less what was set aside. Files are in the order of their
/// inodes, which is near that on the disk, and so much the fastest when they are not cached.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<Box<str>>,
    pub folders: Vec<String>,
}

impl Folder {
    /// The path to the store itself may lead through symlinks.
    pub fn root(path: &Utf8Path) -> io::Result<Self> {
        let handle = rustix::fs::open(path.as_std_path(), READ | OFlags::DIRECTORY, Mode::empty())?;
        Ok(Self { handle, prefix: String::new() })
    }

    /// Whether this folder is still the one at `path`.
    pub fn is_at(&self, path: &Utf8Path) -> bool {
        let (here, there) = (rustix::fs::fstat(&self.handle), rustix::fs::stat(path.as_std_path()));
        matches!((here, there), (Ok(here), Ok(there)) if (here.st_dev, here.st_ino) == (there.st_dev, there.st_ino))
    }

    pub fn path(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }

    pub fn folder(&self, name: &str) -> Result<Self> {
        let flags = READ | OFlags::DIRECTORY | OFlags::NOFOLLOW;
        let handle = rustix::fs::openat(&self.handle, name, flags, Mode::empty())
            .with_context(|| format!("cannot open {}", self.path(name)))?;
        Ok(Self { handle, prefix: self.path(name) + "/" })
    }

    pub fn list(&self, set_aside: &mut SetAside) -> Result<Listing> {
        let failed = || format!("cannot list ./{}", self.prefix);
        let (mut files, mut folders) = (Vec::new(), Vec::new());
        for entry in Dir::read_from(&self.handle).with_context(failed)? {
            let entry = entry.with_context(failed)?;
            let name = entry.file_name().to_string_lossy();
            let kind = match entry.file_type() {
                FileType::Unknown => {
                    rustix::fs::statat(&self.handle, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW)
                        .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode))
                }
                kind => kind,
            };
            let staged = [layout::STAGING_PREFIX, layout::FOREIGN_STAGING_PREFIX];
            let (code, message) = match kind {
                _ if matches!(&*name, "." | "..") => continue,
                FileType::RegularFile if layout::is_litter(&name) => {
                    (&codes::FILE_LITTER, "a file manager left this")
                }
                FileType::RegularFile if staged.iter().any(|prefix| name.starts_with(prefix)) => (
                    &codes::FILE_TEMPORARY,
                    "this is a temporary file of a process that was killed",
                ),
                FileType::RegularFile | FileType::Directory
                    if entry.file_name().to_str().is_err() =>
                {
                    (&codes::FILE_UNEXPECTED, "its name is not UTF-8")
                }
                FileType::RegularFile => {
                    if !name.ends_with("lock")
                        || !layout::LOCKS.contains(&self.path(&name).as_str())
                    {
                        files.push((entry.ino(), Box::from(name)));
                    }
                    continue;
                }
                FileType::Directory => {
                    folders.push(name.into());
                    continue;
                }
                FileType::Symlink => (&codes::FILE_IRREGULAR, "it is a symlink"),
                _ => (&codes::FILE_IRREGULAR, "it is a FIFO, a socket or a device"),
            };
            let finding = code.at(self.path(&name), message);
            if finding.is_error() {
                set_aside.unusable.insert(self.path(&name));
            } else {
                set_aside.strays.push(self.path(&name));
            }
            set_aside.findings.push(finding);
        }
        files.par_sort_unstable();
        folders.sort_unstable();
        Ok(Listing { files: files.into_iter().map(|(_, name)| name).collect(), folders })
    }

    /// `None` if the file has gone since it was listed, as a pending bank does when it is finished.
    pub fn open(&self, name: &str, bytes_max: u64) -> Result<Option<(fs::File, u64)>> {
        let failed = || format!("cannot read {}", self.path(name));
        let open = |flags| {
            rustix::fs::openat(&self.handle, name, READ | OFlags::NOFOLLOW | flags, Mode::empty())
        };
        let handle = match open(UNNOTICED).or_else(|_| open(OFlags::empty())) {
            Err(Errno::NOENT) => return Ok(None),
            opened => opened.with_context(failed)?,
        };
        let stat = rustix::fs::fstat(&handle).with_context(failed)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            anyhow::bail!("{}: it is not a regular file", failed());
        }
        let size = stat.st_size as u64;
        if size > bytes_max {
            return Err(too_large(&self.path(name), bytes_max));
        }
        Ok(Some((handle.into(), size)))
    }

    /// Reads the file into `buffer`, and returns the part of it that was filled.
    pub fn read<'b>(
        &self,
        name: &str,
        bytes_max: u64,
        buffer: &'b mut Vec<u8>,
    ) -> Result<Option<&'b [u8]>> {
        let Some((mut file, size)) = self.open(name, bytes_max)? else { return Ok(None) };
        // Asking for exactly the size saves the read that finds the end. What a live writer
        // appends meanwhile belongs to a later picture.
        let size = size as usize;
        buffer.resize(size.max(buffer.len()), 0);
        file.read_exact(&mut buffer[..size])
            .with_context(|| format!("cannot read {}", self.path(name)))?;
        Ok(Some(&buffer[..size]))
    }
}

pub fn too_large(path: &str, bytes_max: u64) -> anyhow::Error {
    unable(
        format!("{path} is larger than {} MiB, the limit for its kind", bytes_max >> 20),
        "check that it is the right file; docs/limits.md lists the limits",
    )
}

pub fn finished(path: String, hasher: Hasher) -> File {
    let (sha256, blake3) = hasher.finish();
    File { path: path.into(), sha256, blake3: blake3.map(Box::new) }
}

pub fn hashed(path: String, bytes: &[u8], digests: Digests) -> File {
    let mut hasher = Hasher::new(digests);
    hasher.update(bytes);
    finished(path, hasher)
}

/// Hashes a file of any size in constant memory.
pub fn hash_file(name: String, mut file: impl Read, digests: Digests) -> Result<File> {
    let (mut hasher, mut buffer) = (Hasher::new(digests), vec![0; 1 << 18]);
    loop {
        match file.read(&mut buffer).with_context(|| format!("cannot read {name}"))? {
            0 => return Ok(finished(name, hasher)),
            filled => hasher.update(&buffer[..filled]),
        }
    }
}

pub fn file_digest(path: impl AsRef<std::path::Path>) -> Result<Digest> {
    let name = path.as_ref().display().to_string();
    let file = fs::File::open(path).with_context(|| format!("cannot read {name}"))?;
    Ok(hash_file(name, file, Digests::Sha256)?.sha256)
}

/// Reads a file that the user named. It may be a pipe, so its size is not trusted.
pub fn read_supplied(path: &Utf8Path, bytes_max: u64) -> Result<Vec<u8>> {
    let failed = || format!("cannot read {path}");
    let file = fs::File::open(path).with_context(failed)?;
    let mut bytes = Vec::new();
    let stated = file.metadata().with_context(failed)?.len();
    if stated > bytes_max
        || file.take(bytes_max + 1).read_to_end(&mut bytes).with_context(failed)? as u64 > bytes_max
    {
        return Err(too_large(path.as_str(), bytes_max));
    }
    Ok(bytes)
}

fn sync(path: &Utf8Path) -> io::Result<()> {
    fs::File::open(if path.as_str().is_empty() { Utf8Path::new(".") } else { path })?.sync_all()
}

/// Creates a folder and its missing ancestors, each made durable in its own parent.
pub fn create_folders(path: &Utf8Path) -> Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_folders(parent)?;
    match fs::DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
        created => {
            created.and_then(|()| sync(parent)).with_context(|| format!("cannot create {path}"))
        }
    }
}

pub fn read_price_list(path: &Utf8Path) -> Result<PriceList> {
    PriceList::decode(&read_supplied(path, 256 << 20)?).map_err(|reason| {
        let hint = "name a copy of LiteLLM's model_prices_and_context_window.json, or a file of that shape";
        unable(format!("cannot use {path} as a price list: {reason}"), hint)
    })
}
