//! What an operator brings to a recovery.

use std::collections::BTreeSet;

use anyhow::Result;
use camino::Utf8Path;
use serde::de::DeserializeOwned;

use super::addition::Addition;
use super::assessment::members;
use super::stored::StoredRecovery;
use crate::base::{Digest, Money, json, unable};
use crate::format::{Assessment, FILE_BYTES_MAX, Manifest, OwnerDecision};
use crate::report::{RecoverOptions, SuggestedCommand};
use crate::store::{self, StorePaths};

/// A file as it was supplied, and what it says.
#[derive(Clone)]
pub struct Supplied<T> {
    pub bytes: Vec<u8>,
    pub record: T,
}

impl<T: DeserializeOwned> Supplied<T> {
    fn read(path: &Utf8Path, hint: &str) -> Result<Self> {
        let bytes = store::read_supplied(path, FILE_BYTES_MAX)?;
        let record = json::decode_saved(&bytes)
            .map_err(|reason| unable(format!("cannot use {path}: {reason}"), hint))?;
        Ok(Self { bytes, record })
    }
}

/// The owner's file that `--instruction` stands for.
pub fn spoken_decision(words: &str, options: &RecoverOptions) -> Supplied<OwnerDecision> {
    let record = OwnerDecision {
        exact_owner_instruction: words.into(),
        new_allocation_usd: Money::ZERO,
        resend: options.resend.clone(),
        resend_all: options.resend_all.clone(),
    };
    Supplied { bytes: json::pretty(&record), record }
}

#[derive(Clone)]
pub struct RecoveryRequest {
    pub paths: StorePaths,
    pub options: RecoverOptions,
    pub owner: Option<Supplied<OwnerDecision>>,
    pub assessment: Option<Supplied<Assessment>>,
}

impl RecoveryRequest {
    /// Reads the files that the options name.
    pub fn read(paths: StorePaths, mut options: RecoverOptions) -> Result<Self> {
        const OWNER: &str =
            r#"an owner file is {"exact_owner_instruction": "...", "new_allocation_usd": "0"}"#;
        const ASSESSMENT: &str =
            "`attestor assess STORE` prints a draft with the right keys and types";
        // The same words and slots must give the same bytes, so that a repeat is recognised.
        options.resend.sort();
        options.resend.dedup();
        options.resend_all.sort();
        options.resend_all.dedup();
        let owner = match &options.instruction {
            Some(words) => Some(spoken_decision(words, &options)),
            None => options.owner.as_ref().map(|path| Supplied::read(path, OWNER)).transpose()?,
        };
        let assessment = options.assessment.as_ref().map(|path| Supplied::read(path, ASSESSMENT));
        Ok(Self { paths, owner, assessment: assessment.transpose()?, options })
    }

    /// The command that makes this request.
    pub fn command(&self) -> SuggestedCommand {
        SuggestedCommand::Recover(self.paths.clone(), self.options.clone())
    }

    fn files(&self) -> [Option<&Vec<u8>>; 2] {
        [self.owner.as_ref().map(|it| &it.bytes), self.assessment.as_ref().map(|it| &it.bytes)]
    }

    /// Whether each file that was supplied is the one that the manifest binds.
    pub fn agrees_with(&self, manifest: &Manifest) -> bool {
        self.files()
            .into_iter()
            .zip(manifest.supplied())
            .all(|(bytes, bound)| bytes.is_none_or(|it| Digest::of(it) == bound))
    }

    /// Whether it has the decision that a recovery was made on, however its file is spaced, and that
    /// recovery's assessment if it has one at all.
    pub fn repeats(&self, recovery: &StoredRecovery) -> bool {
        let meaning = |decision: &OwnerDecision| {
            let resend = BTreeSet::from_iter(decision.resend.iter().copied());
            let resend_all = BTreeSet::from_iter(decision.resend_all.iter().copied());
            (
                decision.exact_owner_instruction.trim().to_owned(),
                resend,
                resend_all,
                decision.new_allocation_usd.clone(),
            )
        };
        let decided = recovery.owner_bytes().and_then(|bytes| json::decode_saved(bytes).ok());
        let assessed = recovery
            .files
            .assessment
            .as_ref()
            .and_then(|file| json::decode_saved(&file.record).ok());
        self.owner
            .as_ref()
            .zip(decided)
            .is_some_and(|(given, decided)| meaning(&given.record) == meaning(&decided))
            && self.assessment.as_ref().is_none_or(|given| {
                assessed.is_some_and(|it| members(&given.record) == members(&it))
            })
    }

    /// Gives each addition its bytes, from this request or from the new `manifest`. `Err` is the
    /// path of one that was not supplied.
    pub fn fill(
        &self,
        additions: Vec<Addition>,
        manifest: Option<&Vec<u8>>,
    ) -> Result<Vec<Addition>, String> {
        let files: Vec<_> = self.files().into_iter().flatten().chain(manifest).collect();
        Addition::fill(additions, &files, self.options.successor)
    }
}
