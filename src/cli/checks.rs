//! The gates and the signed statements that evidence can be held against. `verify`, `report` and `export` share them.

use camino::Utf8PathBuf;
use clap::Args;

use super::options::dollars;
use crate::attest::AuditFiles;
use crate::base::Money;
use crate::format::HostPattern;
use crate::report::{Gates, LaterEvidence};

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
        overrides_with = "allow_later",
        help_heading = "Attestation"
    )]
    require_attested: bool,
    /// Fail unless every planned slot is done, or every job of `run` is finished
    ///
    /// With --result, only the job that wrote the file must be finished, and so must that very run.
    #[arg(long, help_heading = "Gates")]
    require_complete: bool,
    /// Have --require-complete ask only about this job (repeatable)
    #[arg(long, value_name = "NAME", requires = "require_complete", help_heading = "Gates")]
    job: Vec<String>,
    /// Fail if the bill can be above this many dollars
    #[arg(long, value_name = "USD", value_parser = dollars, help_heading = "Gates")]
    max_exposure: Option<Money>,
    /// Let --max-exposure pass although traffic to this host was not seen, since it sells no model calls (repeatable)
    #[arg(long, value_name = "HOST", value_parser = host, requires = "max_exposure", help_heading = "Gates")]
    pass: Vec<HostPattern>,
    /// Let --max-exposure pass although a client could connect round attestor in some run
    #[arg(long, requires = "max_exposure", help_heading = "Gates")]
    no_fence: bool,
    /// Fail if more than this many dollars are held
    #[arg(long, value_name = "USD", value_parser = dollars, help_heading = "Gates")]
    max_held: Option<Money>,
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

fn host(text: &str) -> Result<HostPattern, &'static str> {
    HostPattern::parse(text).ok_or("give one host's whole name, as in data.example.com")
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

    pub fn gates(&self) -> Gates {
        Gates {
            require_complete: self.require_complete,
            jobs: self.job.iter().map(|name| name.trim().into()).collect(),
            max_exposure: self.max_exposure.clone(),
            cleared_hosts: self.pass.clone(),
            accepts_no_fence: self.no_fence,
            max_held: self.max_held.clone(),
            later_evidence: self.later_evidence(),
        }
    }

    /// Whether anything was asked for beside the verdict.
    pub fn asks_for_any(&self) -> bool {
        let has_limit = self.max_exposure.is_some() || self.max_held.is_some();
        has_limit || self.require_complete || !self.files().paths().is_empty()
    }

    fn later_evidence(&self) -> LaterEvidence {
        if self.require_attested {
            LaterEvidence::FailsByRequest
        } else if self.allow_later {
            LaterEvidence::Allowed
        } else {
            LaterEvidence::Fails
        }
    }
}
