//! Generates an incident. Every call and reply in it is invented.

mod incident;
mod invented;
mod native;
mod reference;

use std::fs;

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;
pub use incident::Incident;

use self::incident::save;
use self::invented::Invented;
use crate::base::{Exit, json, unable};
use crate::recovery::{self, AssessmentDraft, RecoveryRequest, spoken_decision};
use crate::report::RecoverOptions;
use crate::store::StorePaths;

#[derive(Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
pub enum DemoStage {
    /// The run has just died
    Stopped,
    /// The recovery is on record
    Recovered,
    /// A later run has finished every remaining slot
    Complete,
}

impl Incident {
    /// Makes `store`, `parents` and `inputs` in `folder`, up to the collector's death.
    pub fn stopped(folder: &Utf8Path, scenarios: Option<usize>, row_kib: usize) -> Result<Self> {
        let [store, parents, inputs] = ["store", "parents", "inputs"].map(|name| folder.join(name));
        for path in [&store, &parents, &inputs] {
            if path.symlink_metadata().is_ok() {
                return Err(unable(format!("{path} already exists"), "give the demo a new folder"));
            }
        }
        for folder in [&parents, &inputs] {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {folder}"))?;
        }
        let mut incident = Self {
            paths: StorePaths { store, parents: vec![parents] },
            owner: inputs.join("owner.json"),
            assessment: inputs.join("assessment.json"),
            successor: reference::protocol(4),
            scenarios,
            invented: Invented::new(row_kib << 10),
        };
        match scenarios {
            Some(scenarios) => native::run_until_it_dies(&mut incident, scenarios)?,
            None => reference::run_until_it_dies(&mut incident)?,
        }
        let assessment = incident.with_store(|audit, _| {
            let draft =
                AssessmentDraft::at(&audit.audit, audit.timeline().now(), &audit.audit.unfinished);
            Ok(if scenarios.is_some() { draft.claims } else { draft.reference_claims() })
        })?;
        let owner = spoken_decision(incident::OWNER_WORDS, &RecoverOptions::default());
        save(&incident.owner, &owner.bytes)?;
        save(&incident.assessment, &json::pretty(&assessment))?;
        let successor = format!("{}\n", incident.successor);
        save(&inputs.join("successor-protocol.txt"), successor.as_bytes())?;
        Ok(incident)
    }

    pub fn advance_to(&mut self, stage: DemoStage) -> Result<()> {
        if stage >= DemoStage::Recovered {
            let request = RecoveryRequest::read(self.paths.clone(), self.recover_options())?;
            let (_, exit) = recovery::recover(&request)?;
            ensure!(exit == Exit::Done, "the demo's own recovery was refused");
        }
        match stage {
            DemoStage::Complete if self.is_reference() => reference::run_the_rest(self),
            DemoStage::Complete => native::run_the_rest(self),
            _ => Ok(()),
        }
    }
}
