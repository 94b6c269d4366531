//! Holds evidence against what an auditor supplies: an attestation, reviews, and result files.
//!
//! This file reads those and checks their signatures. What passes is for `report/gates.rs` to say.

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::included::Outside;
use super::review::{self, Attester};
use super::sifted::SiftedStatement;
use super::signature::{self, ATTESTATION_NAMESPACE};
use super::supplied::SuppliedStatement;
use crate::base::{Digest, Digests, Finding, codes, json, unable};
use crate::report::{
    AddedSince, AttestationCheck, Dossier, Gates, ResultCheck, Verdict, Verification,
};
use crate::store;

/// The files that evidence is to be held against. Each is named for its option.
#[derive(Default)]
pub struct AuditFiles {
    pub attestation: Option<Utf8PathBuf>,
    pub signers: Option<Utf8PathBuf>,
    pub include: Vec<Utf8PathBuf>,
    pub results: Vec<Utf8PathBuf>,
    pub reviews: Vec<Utf8PathBuf>,
    pub reviewers: Option<Utf8PathBuf>,
}

/// A larger result is not read whole to see whether its line endings were changed.
const RESULT_TEXT_BYTES_MAX: u64 = 256 << 20;

fn check_result(dossier: &Dossier, path: &Utf8Path) -> Result<ResultCheck> {
    let mut check = ResultCheck::of(dossier, path.as_str(), store::file_digest(path)?)?;
    if check.run.is_none()
        && let Ok(Ok(text)) =
            store::read_supplied(path, RESULT_TEXT_BYTES_MAX).map(String::from_utf8)
        && ResultCheck::of(dossier, "", Digest::of(text.replace("\r\n", "\n")))?.run.is_some()
    {
        check.detail = format!(
            "{path} differs from a run's result only in its CRLF line endings; if Git converted it, mark it `-text` in .gitattributes and check it out again"
        );
    }
    Ok(check)
}

impl AuditFiles {
    /// Those with which the evidence must be read.
    pub fn digests(&self) -> Digests {
        if self.attestation.is_some() { Digests::Both } else { Digests::Sha256 }
    }

    /// All that is read, and so must not be written over.
    pub fn paths(&self) -> Vec<Utf8PathBuf> {
        let mut paths = [&self.include[..], &self.results].concat();
        paths.extend(self.signers.iter().chain(&self.reviewers).cloned());
        for statement in self.attestation.iter().chain(&self.reviews) {
            paths.extend([statement.clone(), signature::path_for(statement)]);
        }
        paths
    }

    /// `evidence` is the first path that was named.
    pub fn verify(
        &self,
        dossier: &Dossier,
        evidence: &Utf8Path,
        gates: &Gates,
    ) -> Result<Verification> {
        let sift = |path| {
            SuppliedStatement::read(path, |source| SiftedStatement::decode(source, dossier.files))
        };
        let (attestation, statement) = self.attestation.as_deref().map(sift).transpose()?.unzip();
        let reviews: Vec<_> = self
            .reviews
            .iter()
            .map(|path| SuppliedStatement::read_whole(path))
            .collect::<Result<_>>()?;
        self.refuse_unchecked_signatures()?;

        let mut report = Verification::of(dossier);
        // Files that are still being written cannot be compared with anything.
        if report.verdict != Verdict::Running {
            if let Some((attestation, statement)) = attestation.as_ref().zip(statement) {
                let (check, findings) =
                    self.check_attestation(attestation, statement, dossier, evidence)?;
                report.attestation = Some(check);
                report.add_findings(findings);
            }
            if let Some(reviewers) = &self.reviewers {
                let name = report.attestation.as_ref().and_then(|check| check.signer.as_deref());
                let attester = Attester { attestation: attestation.as_ref(), name };
                let items = &mut report.review;
                report.reviews =
                    Some(review::apply(dossier, items, &reviews, reviewers, &attester)?);
            }
            for path in &self.results {
                report.results.push(check_result(dossier, path)?);
            }
        }
        report.gates = gates.judge(dossier, &report)?;
        Ok(report)
    }

    fn refuse_unchecked_signatures(&self) -> Result<()> {
        if self.signers.is_some() {
            return Ok(());
        }
        if let Some(path) = self.attestation.as_deref().map(signature::path_for)
            && path.symlink_metadata().is_ok()
        {
            return Err(unable(
                format!("{path} is there, and cannot be checked without knowing who may sign"),
                "name the operator's public key in a file, and give that with --signers",
            ));
        }
        if self.reviewers.is_some() {
            return Err(unable(
                "--review cannot be judged: nothing shows that the reviewers are not the operator",
                "give the operator's signed attestation with --attestation and --signers",
            ));
        }
        Ok(())
    }

    fn check_attestation(
        &self,
        attestation: &SuppliedStatement,
        statement: serde_json::Result<SiftedStatement>,
        dossier: &Dossier,
        evidence: &Utf8Path,
    ) -> Result<(AttestationCheck, Vec<Finding>)> {
        let mut findings = Vec::new();
        let mut signer = None;
        match &self.signers {
            Some(signers) => match signature::check(attestation, ATTESTATION_NAMESPACE, signers)? {
                Ok(signed_by) => signer = Some(signed_by),
                Err(finding) => findings.push(finding),
            },
            None => {
                let note = codes::NOT_CHECKED.says(
                    "the attestation's signature was not checked, so anyone may have written it",
                );
                findings.push(note.hint("supply --signers ALLOWED_SIGNERS to check it"));
            }
        }
        let since = match statement {
            Ok(statement) => {
                let outside =
                    Outside::of(evidence)?.hash(&self.include, statement.rest.included())?;
                let (faults, added) =
                    super::check::check(attestation, &statement, dossier, &outside);
                findings.extend(faults);
                added
            }
            // The failed signature already says that the file is not what it should be.
            Err(_) if findings.iter().any(Finding::is_error) => AddedSince::default(),
            Err(error) => {
                let message = format!(
                    "{} is not an attestation: {}",
                    attestation.path,
                    json::content_free(&error)
                );
                return Err(unable(message, "name the file that `attestor attest --out` wrote"));
            }
        };
        let holds = !findings.iter().any(Finding::is_error);
        let (signer, signer_key) = signer.map(|it| (it.name, it.key)).unzip();
        Ok((AttestationCheck { holds, signer, signer_key, since }, findings))
    }
}
