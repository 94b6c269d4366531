//! The arguments that name evidence, and reading what they name.

use std::mem::ManuallyDrop;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use clap::Args;

use super::options::dollars;
use crate::attest::Outside;
use crate::base::{Digests, Finding, Money, quoted, unable};
use crate::format::layout;
use crate::recovery::CheckedStore;
use crate::report::{Dossier, InspectFiles, NextStep, SuggestedCommand};
use crate::sources::misnamed::{self, Misnamed, Remedy};
use crate::sources::store::store_dossier;
use crate::sources::{inspect, ledgers};
use crate::store::{self, StorePaths};

#[derive(Args)]
pub struct ParentFolders {
    /// A folder with the ledgers and banks of earlier runs that this store continues (repeatable)
    #[arg(long = "parents", value_name = "DIR")]
    pub folders: Vec<Utf8PathBuf>,
}

#[derive(Args)]
pub struct StoreArgs {
    /// The folder that holds plan.json
    pub store: Utf8PathBuf,
    #[command(flatten)]
    pub parents: ParentFolders,
}

impl StoreArgs {
    pub fn paths(&self) -> StorePaths {
        StorePaths { store: self.store.clone(), parents: self.parents.folders.clone() }
    }

    /// Why a command for stores alone does not take an Inspect AI log, and what to do instead.
    pub fn inspect_refusal(&self) -> Option<(Finding, NextStep)> {
        is_inspects(&self.store).then(|| {
            let message = format!(
                "{} is Inspect AI's, and this command is for a store: attestor reads \
                 Inspect's files, and does not write or recover them",
                self.store
            );
            let next = NextStep::run(
                "Do this before `inspect log recover`, which deletes the buffer:",
                SuggestedCommand::OnStore("slots", StorePaths::without_parents(&self.store)),
            );
            (inspect::codes::LOG_NOT_RECOVERABLE.says(message), next)
        })
    }

    pub fn refuse_if_no_store(&self) -> Result<()> {
        if let Some((refusal, _)) = self.inspect_refusal() {
            return Err(unable(refusal.message, refusal.hint));
        }
        refuse_misnamed(std::slice::from_ref(&self.store))
    }

    pub fn check<T>(&self, read: impl FnOnce(&CheckedStore) -> Result<T>) -> Result<T> {
        self.refuse_if_no_store()?;
        check_store(&self.paths(), Digests::Sha256, read)
    }
}

/// Fails on a path that is recognised as something other than evidence.
pub fn refuse_misnamed(paths: &[Utf8PathBuf]) -> Result<()> {
    for path in paths.iter().filter(|path| !is_inspects(path)) {
        let Some(Misnamed { what, remedy }) = misnamed::identify(path) else { continue };
        let hint = match remedy {
            Remedy::Advice(advice) => advice,
            Remedy::Store(store) => format!("name the store itself: {}", retyped(path, &store)),
        };
        return Err(unable(format!("{path} {what}"), hint));
    }
    Ok(())
}

/// The line that the user typed, with the store in the place of the wrong path.
fn retyped(wrong: &Utf8Path, store: &Utf8Path) -> String {
    let typed = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let words = typed.map(|word| quoted(if word == *wrong { store.as_str() } else { &word }));
    format!("attestor {}", words.collect::<Vec<_>>().join(" "))
}

fn check_store<T>(
    paths: &StorePaths,
    digests: Digests,
    read: impl FnOnce(&CheckedStore) -> Result<T>,
) -> Result<T> {
    // The process is about to end, and freeing a large store record by record takes a while.
    let evidence = ManuallyDrop::new(store::load(paths, digests)?);
    read(&ManuallyDrop::new(CheckedStore::of(&evidence)))
}

/// Whether the path is an Inspect AI log, or a folder of them.
fn is_inspects(path: &Utf8Path) -> bool {
    // A folder with a store in it is more likely meant as that store, whose logs often lie beside it.
    let is_only_logs =
        || ledgers::ledger_at(path).is_none() && misnamed::stores_in(path).is_empty();
    inspect::is_log(path) || (is_only_logs() && inspect::is_log_folder(path))
}

/// Whether the paths name ledgers that lie in no store.
pub fn is_bare(paths: &[Utf8PathBuf]) -> bool {
    !paths.iter().any(|path| is_inspects(path))
        && paths.iter().any(|path| ledgers::ledger_at(path).is_some())
}

/// The options that go with evidence of any kind.
#[derive(Args)]
pub struct SourceOptions {
    #[command(flatten)]
    pub parents: ParentFolders,
    /// Inspect AI: read this sample buffer, with its -wal, and search for no other (repeatable)
    #[arg(long = "buffer", value_name = "DB")]
    buffers: Vec<Utf8PathBuf>,
    /// Inspect AI: read this trace log, and search for no other (repeatable)
    #[arg(long = "trace", value_name = "FILE")]
    traces: Vec<Utf8PathBuf>,
    /// Inspect AI: assume that a call of unknown outcome cost at most this much
    #[arg(long, value_name = "USD", value_parser = dollars)]
    max_call_usd: Option<Money>,
    /// Inspect AI: a price list in LiteLLM's format, for calls whose cost Inspect did not record
    #[arg(long, value_name = "FILE")]
    prices: Option<Utf8PathBuf>,
    /// The command only describes, so this machine's cached price list may serve.
    #[arg(skip)]
    pub may_use_cached_prices: bool,
}

impl SourceOptions {
    /// For evidence that is not Inspect AI's.
    pub fn refuse_inspect_options(&self) -> Result<()> {
        let given = [
            ("--buffer", !self.buffers.is_empty()),
            ("--trace", !self.traces.is_empty()),
            ("--max-call-usd", self.max_call_usd.is_some()),
            ("--prices", self.prices.is_some()),
        ];
        match given.into_iter().find(|(_, given)| *given) {
            Some((option, _)) => Err(unable(
                format!("{option} is only for Inspect AI logs"),
                "leave it out, or name the logs or their folder",
            )),
            None => Ok(()),
        }
    }

    fn inspect_files(&self, logs: &[Utf8PathBuf]) -> Result<InspectFiles> {
        if let Some(other) = logs.iter().find(|path| !is_inspects(path)) {
            return Err(unable(
                format!("{other} is not an Inspect AI log, and cannot be read together with one"),
                "name a buffer with --buffer, and each trace with a --trace of its own",
            ));
        }
        if !self.parents.folders.is_empty() {
            return Err(unable("--parents is for a store", "name earlier logs as further files"));
        }
        Ok(InspectFiles {
            logs: logs.to_vec(),
            buffers: self.buffers.clone(),
            traces: self.traces.clone(),
            prices: self.prices.clone(),
        })
    }

    pub fn examine_bare<T>(
        &self,
        paths: &[Utf8PathBuf],
        base: Option<&Utf8Path>,
        digests: Digests,
        read: impl FnOnce(&Dossier) -> Result<T>,
    ) -> Result<T> {
        self.refuse_inspect_options()?;
        if !self.parents.folders.is_empty() {
            return Err(unable(
                "--parents is for a store",
                "name the parent ledgers as further files",
            ));
        }
        ledgers::examine(paths, base, digests, read)
    }

    pub fn examine<T>(
        &self,
        paths: &[Utf8PathBuf],
        digests: Digests,
        read: impl FnOnce(&Dossier) -> Result<T>,
    ) -> Result<T> {
        if paths.iter().any(|path| is_inspects(path)) {
            return inspect::examine(
                &self.inspect_files(paths)?,
                self.max_call_usd.clone(),
                self.may_use_cached_prices,
                digests,
                read,
            );
        }
        refuse_misnamed(paths)?;
        if is_bare(paths) {
            return self.examine_bare(paths, Some(&Outside::of(&paths[0])?.base), digests, read);
        }
        // A path that is missing, or is no store, has a more useful error of its own.
        if paths.iter().all(|path| path.join(layout::PLAN).exists()) {
            self.refuse_inspect_options()?;
        }
        let [store] = paths else {
            return Err(unable(
                "only one store can be read at a time",
                "name one store, or Inspect AI logs; `export --out FILE.csv` takes several",
            ));
        };
        let paths = StorePaths { store: store.clone(), parents: self.parents.folders.clone() };
        check_store(&paths, digests, |checked| read(&store_dossier(checked, &paths)))
    }
}

#[derive(Args)]
pub struct Target {
    /// A store, ledger files, or Inspect AI logs or a folder of them
    #[arg(value_name = "STORE", required = true)]
    pub paths: Vec<Utf8PathBuf>,
    #[command(flatten)]
    pub options: SourceOptions,
}

impl Target {
    /// Gives each store by itself, with its name. Logs and bare ledgers come together, since they may share calls.
    pub fn examine_each(
        &self,
        digests: Digests,
        mut read: impl FnMut(&Utf8Path, &Dossier) -> Result<()>,
    ) -> Result<()> {
        let (stores, others): (Vec<_>, Vec<_>) =
            self.paths.iter().cloned().partition(|path| path.join(layout::PLAN).exists());
        if let Some(first) = others.first() {
            self.options.examine(&others, digests, |dossier| read(first, dossier))?;
        } else {
            self.options.refuse_inspect_options()?;
        }
        for store in stores {
            let paths = StorePaths { store, parents: self.options.parents.folders.clone() };
            let evidence = store::load(&paths, digests)?;
            read(&paths.store, &store_dossier(&CheckedStore::of(&evidence), &paths))?;
        }
        Ok(())
    }

    pub fn examine<T>(
        &self,
        digests: Digests,
        read: impl FnOnce(&Dossier) -> Result<T>,
    ) -> Result<T> {
        self.options.examine(&self.paths, digests, read)
    }
}
