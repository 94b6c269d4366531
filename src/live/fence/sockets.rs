//! What Linux's tables of TCP sockets show: above all, whether a local server is one that the command started.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::gateway::PortOwner;
use crate::live::processes;

const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
const LISTENING: &str = "0A";
/// Reading the tables takes a millisecond or two, which is too long to do for every call.
const FRESH: Duration = Duration::from_millis(500);

struct TableRow {
    port: u16,
    is_listening: bool,
    inode: u64,
}

/// The kernel lists the listening sockets first.
fn rows(table: &str) -> impl Iterator<Item = TableRow> + use<> {
    let lines = File::open(table).into_iter().flat_map(|file| BufReader::new(file).lines());
    lines.map_while(Result::ok).filter_map(|line| {
        let columns: Vec<_> = line.split_whitespace().collect();
        Some(TableRow {
            port: u16::from_str_radix(columns.get(1)?.rsplit_once(':')?.1, 16).ok()?,
            is_listening: *columns.get(3)? == LISTENING,
            inode: columns.get(9)?.parse().ok()?,
        })
    })
}

#[cfg(target_os = "linux")]
pub fn is_connecting_or_connected(inode: u64) -> bool {
    TABLES.into_iter().flat_map(rows).any(|row| row.inode == inode)
}

fn listening_at(port: u16) -> BTreeSet<u64> {
    let listeners = TABLES.into_iter().flat_map(|it| rows(it).take_while(|row| row.is_listening));
    listeners.filter(|row| row.port == port).map(|row| row.inode).collect()
}

struct Sighting {
    at: Instant,
    sockets: BTreeSet<u64>,
    owner: PortOwner,
}

/// Remembers who was last seen at each port.
#[derive(Default)]
pub struct LocalServers(Mutex<HashMap<u16, Sighting>>);

impl LocalServers {
    pub fn owner_of(&self, port: u16) -> PortOwner {
        if !cfg!(target_os = "linux") {
            return PortOwner::Other;
        }
        let mut sightings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let last = sightings.get(&port);
        if let Some(last) = last.filter(|last| last.at.elapsed() < FRESH) {
            return last.owner;
        }
        let sockets = listening_at(port);
        let owner = match last {
            // That is never remembered, because a server may be just starting.
            _ if sockets.is_empty() => return PortOwner::Nobody,
            Some(last) if last.sockets == sockets => last.owner,
            _ if sockets.is_subset(&processes::sockets_of_descendants()) => PortOwner::Command,
            _ => PortOwner::Other,
        };
        sightings.insert(port, Sighting { at: Instant::now(), sockets, owner });
        owner
    }
}
