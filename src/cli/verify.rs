use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use clap::Args;

use super::options::Output;
use super::target::Target;
use crate::attest::{self, Attestation, Outside, signature};
use crate::base::{Digests, Exit, Money, OutFile, codes, unable};
use crate::render::junit;
use crate::report::{AttestationCheck, Gates, Verification};
use crate::run::{Run, Verdict};
use crate::store;

/// Check everything, and give a verdict: sound, open, damaged or running
///
/// Reports every fault in one run, says what could not be checked, and lists what a person should
/// still review. It exits 0 if sound, 3 if open, 1 if damaged or a gate fails, and 4 if running.
#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    target: Target,
    /// Also check that nothing attested in FILE has changed, and that every new file is explained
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
    /// Where files bound with `attest --include` are now, if they have moved (repeatable)
    #[arg(long, value_name = "PATH", requires = "attestation", help_heading = "Attestation")]
    include: Vec<Utf8PathBuf>,
    /// Fail unless every planned slot is done, or the latest `run` exited 0 with no call refused
    #[arg(long, help_heading = "Gates")]
    require_complete: bool,
    /// Fail if reported + held is above this many dollars
    #[arg(long, value_name = "USD", value_parser = limit, help_heading = "Gates")]
    max_exposure: Option<Money>,
    /// Fail if more than this many dollars are held
    #[arg(long, value_name = "USD", value_parser = limit, help_heading = "Gates")]
    max_held: Option<Money>,
    /// Also write the verdict and the gates as JUnit XML, replacing FILE
    #[arg(long, value_name = "FILE", help_heading = "Gates")]
    junit: Option<Utf8PathBuf>,
    #[command(flatten)]
    output: Output,
}

fn limit(text: &str) -> Result<Money, &'static str> {
    text.parse().and_then(|amount: Money| {
        if amount.is_negative() { Err("a limit cannot be negative") } else { Ok(amount) }
    })
}

impl Verify {
    pub fn run(self) -> Result<Exit> {
        let signature = self.attestation.as_deref().map(signature::path_for);
        let supplied = [&self.attestation, &signature, &self.signers].into_iter().flatten();
        let inputs: Vec<_> =
            self.target.paths.iter().chain(supplied).chain(&self.include).cloned().collect();
        let junit =
            self.junit.as_deref().map(|path| OutFile::replacing(path, &inputs)).transpose()?;
        let attestation = self.attestation.as_deref().map(Attestation::read).transpose()?;
        let gates = Gates {
            require_complete: self.require_complete,
            max_exposure: self.max_exposure.clone(),
            max_held: self.max_held.clone(),
        };
        let digests = if attestation.is_some() { Digests::Both } else { Digests::Sha256 };
        let report = self.target.examine(digests, |run| {
            let mut report = Verification::of(run);
            if let Some(attestation) =
                attestation.as_ref().filter(|_| report.verdict != Verdict::Running)
            {
                self.check_attestation(attestation, run, &mut report)?;
            }
            report.gates = gates.judge(run, report.verdict)?;
            if let Some(junit) = &junit {
                spare_evidence(junit.path(), run)?;
                junit.write(junit::document(&report)?.as_bytes())?;
            }
            Ok(report)
        })?;
        self.output.print(&report)?;
        Ok(report.exit())
    }

    fn check_attestation(
        &self,
        attestation: &Attestation,
        run: &Run,
        report: &mut Verification,
    ) -> Result<()> {
        let mut findings = Vec::new();
        let signer = match self
            .signers
            .as_deref()
            .map(|signers| signature::check(attestation, signers))
            .transpose()?
        {
            Some(signed) => signed.map_err(|finding| findings.push(finding)).ok(),
            None => {
                let note = codes::NOT_CHECKED.says(
                    "the attestation's signature was not checked, so anyone may have written it",
                );
                findings.push(note.hint("supply --signers ALLOWED_SIGNERS to check it"));
                None
            }
        };
        match attestation.statement() {
            Ok(statement) => {
                let outside = Outside::of(&self.target.paths[0])?
                    .hash(&self.include, statement.included())?;
                findings.extend(attest::check(attestation, &statement, run, &outside));
            }
            // The failed signature already says that the file is not what it should be.
            Err(_) if findings.iter().any(|finding| finding.is_error()) => (),
            Err(error) => return Err(error),
        }
        report.attestation =
            Some(AttestationCheck { holds: !findings.iter().any(|it| it.is_error()), signer });
        report.add_findings(findings);
        Ok(())
    }
}

/// Parent ledgers and a log's witnesses lie outside the paths that were named, and are known only
/// by their digests.
fn spare_evidence(path: &Utf8Path, run: &Run) -> Result<()> {
    let Some(file) =
        std::fs::File::open(path).ok().filter(|it| it.metadata().is_ok_and(|it| it.len() > 0))
    else {
        return Ok(());
    };
    let digest = store::hash_file(path.to_string(), file, Digests::Sha256)?.sha256;
    let is_evidence = run.files.iter().any(|file| file.sha256 == digest)
        || run.spending.ledgers.iter().any(|ledger| ledger.sha256 == digest)
        || run.records.rows().iter().any(|row| row.bank_sha256 == Some(digest));
    if is_evidence {
        Err(unable(format!("{path} is part of the evidence"), "give --junit another name"))
    } else {
        Ok(())
    }
}
