//! The arguments that name evidence, and reading what they name.

use std::mem::ManuallyDrop;

use anyhow::Result;
use camino::Utf8PathBuf;
use clap::Args;

use crate::audit::Audit;
use crate::audit::views::StoreViews;
use crate::format::digest::Digests;
use crate::report::Examined;
use crate::store::{self, Source};
use crate::words::quoted;

#[derive(Args)]
pub struct Parents {
    /// Search this folder for parent ledgers and banks, by digest (repeatable)
    #[arg(long = "parents", value_name = "DIR")]
    pub folders: Vec<Utf8PathBuf>,
}

#[derive(Args)]
pub struct StoreArgs {
    /// The folder that holds plan.json
    pub store: Utf8PathBuf,
    #[command(flatten)]
    pub parents: Parents,
}

impl StoreArgs {
    pub fn source(&self) -> Source {
        Source { store: self.store.clone(), parents: self.parents.folders.clone() }
    }

    pub fn examine<T>(
        &self,
        digests: Digests,
        read: impl FnOnce(&StoreViews) -> Result<T>,
    ) -> Result<T> {
        examine_store(&self.source(), digests, read)
    }
}

/// A store and its parents, as the arguments of a command to suggest.
pub fn arguments(source: &Source) -> String {
    let parents =
        source.parents.iter().map(|folder| format!(" --parents {}", quoted(folder.as_str())));
    parents.fold(quoted(source.store.as_str()), |line, option| line + &option)
}

fn examine_store<T>(
    source: &Source,
    digests: Digests,
    read: impl FnOnce(&StoreViews) -> Result<T>,
) -> Result<T> {
    // The process is about to end, and freeing a large store record by record takes a while.
    let evidence = ManuallyDrop::new(store::load(source, digests)?);
    let audit = ManuallyDrop::new(Audit::of(&evidence));
    read(&StoreViews { audit: &audit, arguments: arguments(source) })
}

/// The options that go with evidence of any kind.
#[derive(Args)]
pub struct Witnesses {
    #[command(flatten)]
    pub parents: Parents,
}

impl Witnesses {
    pub fn examine<T>(
        &self,
        paths: &[Utf8PathBuf],
        digests: Digests,
        read: impl FnOnce(&dyn Examined) -> Result<T>,
    ) -> Result<T> {
        let [store] = paths else {
            return Err(crate::exit::unable(
                "only one store can be read at a time",
                "name one store, or Inspect AI logs of one task",
            ));
        };
        let source = Source { store: store.clone(), parents: self.parents.folders.clone() };
        examine_store(&source, digests, |views| read(views))
    }
}

#[derive(Args)]
pub struct Target {
    /// A store, or the .eval logs of one Inspect AI task
    #[arg(value_name = "STORE", required = true)]
    pub paths: Vec<Utf8PathBuf>,
    #[command(flatten)]
    pub witnesses: Witnesses,
}

impl Target {
    pub fn examine<T>(
        &self,
        digests: Digests,
        read: impl FnOnce(&dyn Examined) -> Result<T>,
    ) -> Result<T> {
        self.witnesses.examine(&self.paths, digests, read)
    }
}
