//! The options that hold evidence against signed statements, which `verify` and `report` share.

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use clap::Args;

use crate::attest::review::{self, RunOperator};
use crate::attest::signature::{self, ATTESTATION_NAMESPACE};
use crate::attest::{self, Outside, SuppliedStatement};
use crate::base::{Digests, codes, count, unable};
use crate::report::{AddedSince, AttestationCheck, Gate, ResultCheck, Run, Verdict, Verification};
use crate::store;

#[derive(Args)]
pub struct Checks {
    /// Also check that the evidence is exactly what FILE lists
    #[arg(long, value_name = "FILE", help_heading = "Attestation")]
    attestation: Option<Utf8PathBuf>,
    /// Require a signature by a key in this OpenSSH allowed_signers file
    #[arg(
        long,
        value_name = "ALLOWED_SIGNERS",
        requires = "attestation",
        help_heading = "Attestation"
    )]
    signers: Option<Utf8PathBuf>,
    /// Where the files given to `attest --include` are now, if they have moved (repeatable)
    #[arg(long, value_name = "PATH", requires = "attestation", help_heading = "Attestation")]
    include: Vec<Utf8PathBuf>,
    /// Accept what later runs, recoveries and settlements added, which the attestation does not cover
    #[arg(long, requires = "attestation", help_heading = "Attestation")]
    allow_later: bool,
    /// Fail if any evidence was added after the attestation was made; this is the default
    #[arg(
        long,
        requires = "attestation",
        conflicts_with = "allow_later",
        help_heading = "Attestation"
    )]
    require_attested: bool,
    /// Fail unless a run of this store wrote exactly this log or score file, and say which (repeatable)
    #[arg(long, value_name = "FILE", help_heading = "Gates")]
    result: Vec<Utf8PathBuf>,
    /// Fail unless these signed reviews cover the evidence, accept every item, and reject none
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "reviewers", help_heading = "Review")]
    review: Vec<Utf8PathBuf>,
    /// Who may review, as an OpenSSH allowed_signers file
    #[arg(long, value_name = "ALLOWED_SIGNERS", requires = "review", help_heading = "Review")]
    reviewers: Option<Utf8PathBuf>,
}

impl Checks {
    pub fn digests(&self) -> Digests {
        if self.attestation.is_some() { Digests::Both } else { Digests::Sha256 }
    }

    /// The files that are read, and so must not be written over.
    pub fn inputs(&self) -> Vec<Utf8PathBuf> {
        let statements = self
            .attestation
            .iter()
            .chain(&self.review)
            .flat_map(|it| [it.clone(), signature::path_for(it)]);
        statements
            .chain(
                self.signers
                    .iter()
                    .chain(&self.reviewers)
                    .chain(&self.include)
                    .chain(&self.result)
                    .cloned(),
            )
            .collect()
    }

    /// The run's verification with these checks made. `evidence` is the first path that was named.
    pub fn verify(&self, run: &Run, evidence: &Utf8Path) -> Result<Verification> {
        let attestation = self.attestation.as_deref().map(SuppliedStatement::read).transpose()?;
        let reviews: Vec<_> =
            self.review.iter().map(|path| SuppliedStatement::read(path)).collect::<Result<_>>()?;
        self.refuse_unchecked_signatures()?;
        let mut report = Verification::of(run);
        if report.verdict == Verdict::Running {
            return Ok(report);
        }
        if let Some(attestation) = &attestation {
            let check = self.check_attestation(attestation, run, evidence, &mut report)?;
            if self.require_attested {
                report.gates.push(coverage_gate("--require-attested", &check));
            } else if check.holds && check.since.files_since > 0 && !self.allow_later {
                // A gate that nobody named is listed only when it fails. A mismatch is damage already.
                report.gates.push(coverage_gate("--attestation", &check));
            }
            report.attestation = Some(check);
        }
        if let Some(reviewers) = &self.reviewers {
            if run.spending.unread_parents.is_some() && report.verdict != Verdict::Damaged {
                return Err(unable(
                    "--review cannot be judged: the parent ledgers have review items too",
                    "supply them with --parents DIR",
                ));
            }
            let name = report.attestation.as_ref().and_then(|check| check.signer.as_deref());
            let operator = RunOperator { attestation: attestation.as_ref(), name };
            report.gates.push(review::judge(
                run,
                &mut report.review,
                &reviews,
                reviewers,
                &operator,
            )?);
            report.is_review_checked = true;
        }
        for path in &self.result {
            let result = ResultCheck::of(run, path.as_str(), store::file_digest(path)?)?;
            report.gates.push(Gate {
                name: "--result",
                passed: result.run.is_some(),
                detail: result.detail.clone(),
            });
            report.results.push(result);
        }
        Ok(report)
    }

    fn refuse_unchecked_signatures(&self) -> Result<()> {
        let signature = self.attestation.as_deref().map(signature::path_for);
        match signature.filter(|path| path.symlink_metadata().is_ok()) {
            _ if self.signers.is_some() => Ok(()),
            Some(path) => Err(unable(
                format!("{path} is there, and cannot be checked without knowing who may sign"),
                "name the operator's public key in a file, and give that with --signers",
            )),
            None if self.reviewers.is_some() => Err(unable(
                "--review cannot be judged: nothing shows that the reviewers are not the operator",
                "give the operator's signed attestation with --attestation and --signers",
            )),
            None => Ok(()),
        }
    }

    fn check_attestation(
        &self,
        attestation: &SuppliedStatement,
        run: &Run,
        evidence: &Utf8Path,
        report: &mut Verification,
    ) -> Result<AttestationCheck> {
        let (mut findings, mut signer, mut since) = (Vec::new(), None, AddedSince::default());
        match &self.signers {
            Some(signers) => match signature::check(attestation, ATTESTATION_NAMESPACE, signers)? {
                Ok(name) => signer = Some(name),
                Err(finding) => findings.push(finding),
            },
            None => {
                let note = codes::NOT_CHECKED.says(
                    "the attestation's signature was not checked, so anyone may have written it",
                );
                findings.push(note.hint("supply --signers ALLOWED_SIGNERS to check it"));
            }
        }
        match attestation.statement() {
            Ok(statement) => {
                let outside = Outside::of(evidence)?.hash(&self.include, statement.included())?;
                let (faults, added) = attest::check(attestation, &statement, run, &outside);
                findings.extend(faults);
                since = added;
            }
            // The failed signature already says that the file is not what it should be.
            Err(_) if findings.iter().any(|finding| finding.is_error()) => (),
            Err(error) => return Err(error),
        }
        let holds = !findings.iter().any(|finding| finding.is_error());
        report.add_findings(findings);
        Ok(AttestationCheck { holds, signer, since })
    }
}

fn coverage_gate(name: &'static str, check: &AttestationCheck) -> Gate {
    let detail = match (check.holds, check.since.files_since) {
        (false, _) => "the attestation does not match the evidence".into(),
        (true, 0) => "the attestation covers all the evidence".into(),
        (true, files) => format!(
            "the attestation does not cover {}; ask for a new one, or accept them with --allow-later",
            count(files, "later file")
        ),
    };
    Gate { name, passed: check.holds && check.since.files_since == 0, detail }
}
