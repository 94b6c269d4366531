//! The processes that descend from attestor. Only Linux shows them, and elsewhere there seem to be none.
//!
//! attestor adopts those whose parent has ended. That keeps a server that a script has put in the background among
//! its descendants, which are also the only processes whose addresses many systems let it read.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitId, WaitIdOptions, getpid, waitid};

const REAPING_GAP: Duration = Duration::from_millis(100);

pub struct Descendant {
    pub id: Pid,
    pub parent: Pid,
    pub has_ended: bool,
}

fn read_process(folder: fs::DirEntry) -> Option<Descendant> {
    let id = Pid::from_raw(folder.file_name().to_str()?.parse().ok()?)?;
    let stat = fs::read(folder.path().join("stat")).ok()?;
    // The fields follow the program's name, which is in parentheses and may have anything in it.
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut fields = after_name.split_whitespace();
    let has_ended = fields.next()? == "Z";
    Some(Descendant { id, parent: Pid::from_raw(fields.next()?.parse().ok()?)?, has_ended })
}

pub fn descendants() -> Vec<Descendant> {
    let mut by_parent = HashMap::<Pid, Vec<Descendant>>::new();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read_process) {
        by_parent.entry(process.parent).or_default().push(process);
    }
    let mut found = by_parent.remove(&getpid()).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(by_parent.remove(&process.id).unwrap_or_default());
        next += 1;
    }
    found
}

/// By their inodes.
pub fn sockets_of_descendants() -> BTreeSet<u64> {
    let folders = descendants().into_iter().map(|it| format!("/proc/{}/fd", it.id.as_raw_pid()));
    let descriptors = folders.filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    let inode = |descriptor: fs::DirEntry| {
        let target = fs::read_link(descriptor.path()).ok()?;
        target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    };
    descriptors.filter_map(inode).collect()
}

/// Does for the adopted what `init` would have done: a process that has ended looks alive until it is reaped.
pub struct Reaper {
    last_look: Instant,
}

impl Reaper {
    pub fn adopt_orphans() -> Self {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(getpid()));
        Self { last_look: Instant::now() }
    }

    /// `own` gives the children that attestor started, and will wait for itself.
    pub fn reap(&mut self, own: impl FnOnce() -> Vec<Pid>) {
        if self.last_look.elapsed() < REAPING_GAP {
            return;
        }
        self.last_look = Instant::now();
        let at_once = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
        if !matches!(waitid(WaitId::All, at_once | WaitIdOptions::NOWAIT), Ok(Some(_))) {
            return;
        }
        let own = own();
        for process in descendants() {
            if process.has_ended && process.parent == getpid() && !own.contains(&process.id) {
                let _ = waitid(WaitId::Pid(process.id), at_once);
            }
        }
    }
}
