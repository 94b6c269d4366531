//! What this machine knows about a run: Inspect's data folder, and live processes.

use std::time::SystemTime;
use std::{env, fs};

use camino::{Utf8Path, Utf8PathBuf};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::base::Digest;
use crate::sources::inspect::names;

fn data_folder() -> Option<Utf8PathBuf> {
    let set = |name| env::var(name).ok().filter(|it| !it.trim().is_empty()).map(Utf8PathBuf::from);
    let usual =
        if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
    Some(set("XDG_DATA_HOME").or_else(|| Some(set("HOME")?.join(usual)))?.join("inspect_ai"))
}

/// Sorted. A folder that cannot be listed is taken for empty, and its witnesses for missing.
pub fn entries(folder: &Utf8Path) -> Vec<Utf8PathBuf> {
    let folder = if folder.as_str().is_empty() { Utf8Path::new(".") } else { folder };
    let entries = folder.read_dir_utf8().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.into_path()).collect();
    paths.sort();
    paths
}

/// Inspect names a buffer's folder after the log's. All are listed, because the log may have moved.
pub fn buffers() -> Vec<Utf8PathBuf> {
    let folders = data_folder().into_iter().flat_map(|data| entries(&data.join("samplebuffer")));
    folders.flat_map(|folder| entries(&folder)).collect()
}

/// Whether Inspect would find this buffer for this log. It looks for the log's name, in a folder that
/// is named after a digest of where the log now lies.
pub fn is_buffer_in_place(buffer: &Utf8Path, log: &Utf8Path) -> bool {
    let has_name =
        buffer.file_name().and_then(names::of_buffer).map(|(log, _)| log) == log.file_name();
    // Inspect follows the links in a relative path, and not those in an absolute one.
    let location =
        if log.is_absolute() { Some(log.to_owned()) } else { log.canonicalize_utf8().ok() };
    let Some(folder) = location.as_deref().and_then(Utf8Path::parent) else { return false };
    let digest = Digest::of(format!("file://{folder}")).to_string();
    has_name
        && buffer.parent().is_some_and(|parent| parent.ends_with(format!("samplebuffer/{digest}")))
}

pub fn traces() -> Vec<Utf8PathBuf> {
    data_folder().map(|data| entries(&data.join("traces"))).unwrap_or_default()
}

/// Whether the file lies in a folder that Inspect cleans up.
pub fn is_perishable(path: &Utf8Path) -> bool {
    let path = path.canonicalize_utf8().unwrap_or_default();
    let lies_in = |folder| path.ancestors().any(|ancestor| ancestor.ends_with(folder));
    lies_in("inspect_ai/samplebuffer") || lies_in("inspect_ai/traces")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Process {
    Gone,
    /// Process ids are reused, and evidence is copied between machines.
    Stranger,
    /// It is the run's, or nothing shows that it is not.
    Alive,
}

pub fn process(pid: i32) -> Process {
    let signalled = Some(pid).filter(|pid| *pid > 0).and_then(Pid::from_raw).map(test_kill_process);
    if matches!(signalled, None | Some(Err(Errno::SRCH))) {
        return Process::Gone;
    }
    let Ok(open) = fs::read_dir(format!("/proc/{pid}/fd")) else { return Process::Alive };
    let is_inspects = |target: std::path::PathBuf| {
        let name = target.file_name().unwrap_or_default().to_string_lossy();
        let name = name.trim_end_matches(" (deleted)");
        names::of_trace(name).or(names::of_buffer(name).map(|(_, pid)| pid)) == Some(pid)
    };
    let mut targets = open.flatten().map(|entry| fs::read_link(entry.path()));
    let hidden = |error: std::io::Error| error.kind() == std::io::ErrorKind::PermissionDenied;
    let may_be_inspect = targets.any(|target| target.map_or_else(hidden, is_inspects));
    if may_be_inspect { Process::Alive } else { Process::Stranger }
}

/// Signs of life, taken before a witness is read: a run that stops meanwhile was still read live.
pub struct Pulse {
    pub process: Option<(i32, Process)>,
    files: Vec<(Utf8PathBuf, Option<(u64, SystemTime)>)>,
}

impl Pulse {
    pub fn take(pid: Option<i32>, paths: impl IntoIterator<Item = Utf8PathBuf>) -> Self {
        let files = paths.into_iter().map(|path| (path.clone(), Self::version(&path))).collect();
        Self { process: pid.map(|pid| (pid, process(pid))), files }
    }

    fn version(path: &Utf8Path) -> Option<(u64, SystemTime)> {
        let file = path.metadata().ok()?;
        Some((file.len(), file.modified().ok()?))
    }

    /// This also shows a writer in another container, or on another machine.
    pub fn changed(&self) -> bool {
        self.files.iter().any(|(path, before)| Self::version(path) != *before)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.files.iter().map(|(path, _)| path)
    }
}
