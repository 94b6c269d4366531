//! Generates an incident through the product's own writers. Every call and reply is invented.

mod invented;
mod native;
mod parent_run;
mod reference;

use std::fs;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use self::invented::Invented;
use crate::audit::Audit;
use crate::audit::claims::AssessmentDraft;
use crate::base::{Digest, Digests, Exit, json, unable};
use crate::recover::{self, RecoveryRequest, Supplied};
use crate::store::{self, Durability, StorePaths, Writer};

#[derive(Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
pub enum DemoStage {
    /// The collector has just died
    Stopped,
    /// The recovery is on record
    Recovered,
    /// A successor has run every remaining slot
    Complete,
}

pub struct Demo {
    pub source: StorePaths,
    pub owner: Utf8PathBuf,
    pub assessment: Utf8PathBuf,
    pub successor: Digest,
    /// With it the store is a native one of that size; without, the reference collector's.
    scenarios: Option<usize>,
    invented: Invented,
}

impl Demo {
    /// Makes `store`, `parents` and `inputs` in `folder`, up to the collector's death.
    pub fn stopped(folder: &Utf8Path, scenarios: Option<usize>, row_kib: usize) -> Result<Self> {
        let [store, parents, inputs] = ["store", "parents", "inputs"].map(|name| folder.join(name));
        if let Some(taken) =
            [&store, &parents, &inputs].into_iter().find(|path| path.symlink_metadata().is_ok())
        {
            return Err(unable(format!("{taken} already exists"), "give the demo a new folder"));
        }
        for folder in [&parents, &inputs] {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {folder}"))?;
        }
        let mut demo = Self {
            source: StorePaths { store, parents: vec![parents] },
            owner: inputs.join("owner.json"),
            assessment: inputs.join("assessment.json"),
            successor: reference::protocol(4),
            scenarios,
            invented: Invented::new(row_kib << 10),
        };
        match scenarios {
            Some(scenarios) => native::run_until_it_dies(&mut demo, scenarios)?,
            None => reference::run_until_it_dies(&mut demo)?,
        }
        let assessment = demo.with_store(|_, audit, _| {
            let shown = AssessmentDraft::at(audit, audit.now(), &audit.unfinished);
            Ok(if scenarios.is_some() { shown.draft } else { shown.reference_claims() })
        })?;
        let owner = Supplied::instruction(
            "Run the unfinished slots again. Keep every row, and add no money.",
            Vec::new(),
            Vec::new(),
        );
        save(&demo.owner, &owner.bytes)?;
        save(&demo.assessment, &json::pretty(&assessment))?;
        save(&inputs.join("successor-protocol.txt"), format!("{}\n", demo.successor).as_bytes())?;
        Ok(demo)
    }

    pub fn advance_to(&mut self, stage: DemoStage) -> Result<()> {
        if stage >= DemoStage::Recovered {
            let request = RecoveryRequest {
                owner: Some(Supplied::owner(&self.owner)?),
                assessment: Some(Supplied::assessment(&self.assessment)?),
                successor: self.is_reference().then_some(self.successor),
                ..RecoveryRequest::default()
            };
            let (_, exit) = recover::recover(&self.source, &request, false)?;
            ensure!(exit == Exit::Done, "the demo's own recovery was refused");
        }
        match stage {
            DemoStage::Complete if self.is_reference() => reference::run_the_rest(self),
            DemoStage::Complete => native::run_the_rest(self),
            _ => Ok(()),
        }
    }

    pub fn is_reference(&self) -> bool {
        self.scenarios.is_none()
    }

    fn writer(&self) -> Result<Writer> {
        Writer::open(&self.source.store, Durability::Unsynced)?
            .context("another process holds the demo's store")
    }

    /// Locks and audits the store, as every process that takes it over must.
    fn with_store<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &Audit, Writer) -> Result<T>,
    ) -> Result<T> {
        let writer = self.writer()?;
        let evidence = store::load_locked(&self.source, Digests::Sha256)?;
        work(self, &Audit::of(&evidence), writer)
    }
}

fn save(path: &Utf8Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(path, bytes))
        .with_context(|| format!("cannot write {path}"))
}
