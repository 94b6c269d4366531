//! Reads a whole store into [`Evidence`]. Each file is read and hashed once, on all cores.

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::evidence::Evidence;
use super::folder::{self, Folder, Listing};
use super::loader::Loader;
use super::read::LIST_BYTES_MAX;
use super::records::SetAside;
use super::{lock, parents};
use crate::base::{Digest, Digests, codes, progress_bar, unable};
use crate::format::{Dialect, Plan, layout};

const FOREIGN_DEPTH_MAX: usize = 32;

/// Where the evidence is.
#[derive(Clone, Default)]
pub struct StorePaths {
    pub store: Utf8PathBuf,
    /// The folders to search for parent ledgers and banks.
    pub parents: Vec<Utf8PathBuf>,
}

impl StorePaths {
    pub fn without_parents(store: &Utf8Path) -> Self {
        Self { store: store.to_owned(), parents: Vec::new() }
    }
}

/// Reads a store that a writer may be holding.
pub fn load(paths: &StorePaths, digests: Digests) -> Result<Evidence> {
    let budget_changed_at = || paths.store.join(layout::BUDGET).metadata()?.modified();
    let (held, budget_before) = (lock::is_held(&paths.store), budget_changed_at().ok());
    let mut evidence = load_locked(paths, digests)?;
    // A writer that came and went meanwhile has left an event that was not read.
    let next = layout::event(evidence.history_events().saturating_add(1));
    let overtaken = !evidence.plan.slots.is_empty()
        && !evidence.set_aside.unusable.contains(&next)
        && !evidence.set_aside.unusable.contains(layout::EVENTS)
        && paths.store.join(next).exists();
    // A wrapped command's run writes no events, but it adds a ledger.
    let has_run = evidence.plan.wraps_command && budget_changed_at().ok() != budget_before;
    evidence.running = held || overtaken || has_run || lock::is_held(&paths.store);
    Ok(evidence)
}

/// Reads a store whose locks the caller holds.
pub fn load_locked(paths: &StorePaths, digests: Digests) -> Result<Evidence> {
    let root = Folder::root(&paths.store).map_err(|error| not_a_store(&paths.store, error))?;
    load_open(&root, paths, digests)
}

/// Reads the store whose folder is open, even if it has been moved.
pub fn load_open(root: &Folder, paths: &StorePaths, digests: Digests) -> Result<Evidence> {
    let mut set_aside = SetAside::default();
    let top = root.list(&mut set_aside)?;
    let has_plan = top.files.iter().any(|name| &**name == layout::PLAN);
    if !has_plan && !paths.store.join(layout::event(1)).exists() {
        return Err(not_a_store(&paths.store, "it has no plan.json"));
    }
    let bar = progress_bar("reading", 0);
    let mut loader = Loader { root, top, dialect: Dialect::Native, digests, set_aside, bar };
    let mut evidence = Evidence::default();
    if let Some(plan) = loader.plan()? {
        loader.dialect = plan.dialect;
        evidence = Evidence::read(plan, &mut loader)?;
        let unclaimed = std::mem::take(&mut loader.top);
        loader.foreign(root, unclaimed, 0)?;
    }
    if !paths.parents.is_empty() {
        evidence.parents =
            Some(parents::find(&paths.parents, &evidence, digests, &mut loader.set_aside)?);
    }
    evidence.set_aside = loader.set_aside;
    // The allocator would keep the buffers of reading a while longer, and the audit's memory would add to them.
    mimalloc::collect(true);
    Ok(evidence)
}

/// Reads only the plan, which never changes.
pub fn load_plan(store: &Utf8Path) -> Result<Plan> {
    let mut buffer = Vec::new();
    let root = Folder::root(store).map_err(|error| not_a_store(store, error))?;
    let bytes = root.read(layout::PLAN, LIST_BYTES_MAX, &mut buffer)?;
    let bytes = bytes.ok_or_else(|| not_a_store(store, "it has no plan.json"))?;
    Plan::decode(bytes).map_err(|reason| not_a_store(store, format!("plan.json: {reason}")))
}

fn not_a_store(path: &Utf8Path, why: impl std::fmt::Display) -> anyhow::Error {
    unable(format!("{path} is not a store: {why}"), "name the folder that holds plan.json")
}

/// Reads a file once more for its content, which the audit does not keep.
pub fn read_again(root: &Folder, path: &str, sha256: Digest) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let is_unchanged = root.read(path, LIST_BYTES_MAX, &mut bytes)?.map(Digest::of) == Some(sha256);
    anyhow::ensure!(is_unchanged, "{path} changed after it was checked");
    Ok(bytes)
}

impl Loader<'_> {
    fn plan(&mut self) -> Result<Option<Plan>> {
        let Some(plan) = self.in_root(layout::PLAN, LIST_BYTES_MAX, Plan::decode)? else {
            if !self.set_aside.unusable.contains(layout::PLAN) {
                self.set_aside.findings.push(
                    codes::FILE_MISSING.at(layout::PLAN, "the store has events, but no plan"),
                );
            }
            let note = codes::NOT_CHECKED
                .says("nothing else was checked, because the plan cannot be read");
            self.set_aside.findings.push(
                note.hint("restore plan.json; if its version is a newer one, upgrade attestor"),
            );
            return Ok(None);
        };
        self.set_aside.files.push(plan.file);
        Ok(Some(plan.record))
    }

    /// Hashes what the format does not know, so that an attestation covers it too.
    fn foreign(&mut self, folder: &Folder, listing: Listing, depth: usize) -> Result<()> {
        let names = listing
            .files
            .iter()
            .map(AsRef::as_ref)
            .chain(listing.folders.iter().map(String::as_str));
        for name in names.filter(|name| depth == 0 && *name != layout::STATUS) {
            let unread =
                name.starts_with('.') && listing.folders.iter().any(|folder| folder == name);
            let message = if unread {
                "it is another tool's folder, and was not checked"
            } else {
                "it is not part of a store"
            };
            self.set_aside.findings.push(codes::FILE_FOREIGN.at(name, message));
        }
        for name in &listing.files {
            if let Some((file, _)) = folder.open(name, u64::MAX)? {
                self.set_aside.files.push(folder::hash_file(
                    folder.path(name),
                    file,
                    self.digests,
                )?);
            }
        }
        // A dot folder is some tool's, such as Git's, and changes on its own.
        for name in listing.folders.iter().filter(|name| !name.starts_with('.')) {
            anyhow::ensure!(
                depth < FOREIGN_DEPTH_MAX,
                "{} is more than 32 folders deep",
                folder.path(name)
            );
            let inner = folder.folder(name)?;
            let listing = inner.list(&mut self.set_aside)?;
            self.foreign(&inner, listing, depth + 1)?;
        }
        Ok(())
    }
}
