//! Says what a path is, when it was given as evidence and is something else.
//!
//! Any file can be read as a bare ledger, and would then be called damaged. That is a wrong answer about a file
//! that is only something else, so the usual mix-ups are recognised first.

use std::io::{ErrorKind, Read};

use camino::{Utf8Path, Utf8PathBuf};

use crate::format::layout;

/// Enough for the first line of any ledger.
const START_BYTES: u64 = 16 << 10;
/// No file of a store lies deeper in it.
const STORE_DEPTH: usize = 4;
/// So many entries of a folder are looked at, for stores in it.
const ENTRIES_MAX: usize = 1000;

pub struct Misnamed {
    /// Words that follow the path.
    pub what: String,
    pub remedy: Remedy,
}

pub enum Remedy {
    /// This store was meant.
    Store(Utf8PathBuf),
    Advice(String),
}

fn advised(what: &str, advice: impl Into<String>) -> Option<Misnamed> {
    Some(Misnamed { what: what.into(), remedy: Remedy::Advice(advice.into()) })
}

/// `None` if it may be a store or a ledger, or is nothing that is known.
pub fn identify(path: &Utf8Path) -> Option<Misnamed> {
    let is_forbidden = |path: &Utf8Path| {
        let is_openable = |metadata: std::fs::Metadata| metadata.is_file() || metadata.is_dir();
        let opened = path.metadata().and_then(|metadata| match is_openable(metadata) {
            true => std::fs::File::open(path).map(drop),
            false => Ok(()),
        });
        opened.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    };
    if is_forbidden(path) || is_forbidden(&path.join(layout::PLAN)) {
        return advised(
            "cannot be read by this user, so nothing is known about it",
            "a store can be read only by the user who made it; run this as that user, or ask them for a copy",
        );
    }
    if path.is_dir() { identify_folder(path) } else { identify_file(path) }
}

fn is_store(folder: &Utf8Path) -> bool {
    folder.join(layout::PLAN).is_file()
}

/// The stores that lie directly in a folder, in order.
pub fn stores_in(folder: &Utf8Path) -> Vec<Utf8PathBuf> {
    let entries = folder.read_dir_utf8().into_iter().flatten().flatten().take(ENTRIES_MAX);
    let mut stores: Vec<_> = entries.map(|it| it.into_path()).filter(|it| is_store(it)).collect();
    stores.sort();
    stores
}

fn store_around(path: &Utf8Path) -> Option<Utf8PathBuf> {
    let folders = path.ancestors().skip(1).take(STORE_DEPTH);
    let mut folders = folders.map(|folder| if folder == "" { ".".into() } else { folder });
    folders.find(|folder| is_store(folder)).map(Utf8Path::to_owned)
}

fn part_of_store(path: &Utf8Path, noun: &str) -> Option<Misnamed> {
    let store = store_around(path)?;
    Some(Misnamed { what: format!("is {noun} of the store {store}"), remedy: Remedy::Store(store) })
}

fn identify_folder(folder: &Utf8Path) -> Option<Misnamed> {
    let is_link = |name: &str| folder.join(name).is_symlink();
    // One link among real files is damage, which the audit names.
    if is_link(layout::PLAN) && (is_link(layout::BUDGET) || is_link(layout::ANCHOR)) {
        return advised(
            "is a store made of symlinks, which attestor does not follow",
            format!(
                "check a copy with the real files: cp -rL {} COPY",
                crate::base::quoted(folder.as_str())
            ),
        );
    }
    let has_own_evidence = [layout::PLAN, layout::EVENTS, super::ledgers::USUAL_NAME]
        .iter()
        .any(|name| folder.join(name).symlink_metadata().is_ok());
    if has_own_evidence {
        return None;
    }
    let mut stores = stores_in(folder);
    let what = match stores.len() {
        0 => return part_of_store(folder, "a folder"),
        1 => format!("is the folder above the store {}", stores[0]),
        several => format!(
            "is a folder with {several} stores in it, such as {} and {}",
            stores[0], stores[1]
        ),
    };
    Some(Misnamed { what, remedy: Remedy::Store(stores.swap_remove(0)) })
}

fn identify_file(path: &Utf8Path) -> Option<Misnamed> {
    // Opening a pipe would use it up.
    if !path.is_file() {
        return None;
    }
    let mut start = Vec::new();
    std::fs::File::open(path).ok()?.take(START_BYTES).read_to_end(&mut start).ok()?;
    let has = |text: &str| memchr::memmem::find(&start, text.as_bytes()).is_some();
    // A ledger may have been cut within its first line.
    let is_cut_line = start.starts_with(b"{") && !start.contains(&b'\n') && !start.contains(&b'}');
    if has("\"reservation_usd\"") || start.is_empty() || is_cut_line {
        return None;
    }
    if has("in-toto.io/Statement") {
        return advised(
            "is an attestation or a review, and not the evidence that it is about",
            "name the store, and give this file with --attestation or --review",
        );
    }
    if has("-----BEGIN SSH SIGNATURE") {
        return advised(
            "is a signature",
            "name the store, and give the signed file with --attestation or --review; its signature is found beside it",
        );
    }
    if let Some(part) = part_of_store(path, "one file") {
        // A ledger that has been overwritten is still a ledger, and is damaged.
        let is_ledger =
            path.extension() == Some("jsonl") && path.parent()?.ends_with(layout::BUDGET);
        return (!is_ledger).then_some(part);
    }
    if has("\"state_sha256\"") || (has("\"identity\"") && has("\"recording\"")) {
        return advised(
            "is a bank, which can be checked only with its store",
            "name the store, and give the folder of a parent run's banks with --parents",
        );
    }
    let archives: [&[u8]; 3] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PK\x03\x04"];
    if archives.iter().any(|magic| start.starts_with(magic)) || has("ustar") {
        return advised("is an archive", "unpack it, and name the folder that holds plan.json");
    }
    if path.extension() == Some("jsonl") {
        return None;
    }
    advised(
        "is not a store, a ledger or an Inspect AI log",
        "name the folder that holds plan.json; give a score file with --result",
    )
}
