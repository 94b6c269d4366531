//! The options that hold evidence against signed statements, which `verify` and `report` share.

use camino::Utf8PathBuf;
use clap::Args;

use crate::attest::AuditFiles;
use crate::report::LaterEvidence;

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
    pub fn files(&self) -> AuditFiles {
        AuditFiles {
            attestation: self.attestation.clone(),
            signers: self.signers.clone(),
            include: self.include.clone(),
            results: self.result.clone(),
            reviews: self.review.clone(),
            reviewers: self.reviewers.clone(),
        }
    }

    pub fn later_evidence(&self) -> LaterEvidence {
        if self.require_attested {
            LaterEvidence::FailsByRequest
        } else if self.allow_later {
            LaterEvidence::Allowed
        } else {
            LaterEvidence::Fails
        }
    }
}
