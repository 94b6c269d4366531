use anyhow::Result;
use camino::Utf8PathBuf;
use clap::Args;

use super::options::Output;
use super::target::Target;
use crate::attest::signature::{ATTESTATION_NAMESPACE, Signer, StatementFiles};
use crate::attest::{Outside, Statement};
use crate::base::{Digests, Exit};
use crate::report::{NextStep, Written};

/// Write and sign a list of the evidence, for an auditor to check later
///
/// The file is an in-toto Statement with the SHA-256 and BLAKE3 of every evidence file, the totals,
/// the digest of the last event, and what happened to each unfinished slot. Damaged or running evidence is refused.
#[derive(Args)]
pub struct Attest {
    #[command(flatten)]
    target: Target,
    /// The new file
    #[arg(long, value_name = "FILE")]
    out: Utf8PathBuf,
    /// Sign with this OpenSSH private key, into FILE.sig
    ///
    /// A passphrase is taken from ATTESTOR_KEY_PASSPHRASE, or else from the terminal or standard input.
    #[arg(long, value_name = "SSH_KEY")]
    key: Option<Utf8PathBuf>,
    /// Also cover this file or folder, such as a database dump of any size (repeatable)
    #[arg(long, value_name = "PATH")]
    include: Vec<Utf8PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Attest {
    pub fn run(self) -> Result<Exit> {
        let out = StatementFiles::new(&self.out, &self.target.paths)?;
        let signer = self.key.as_deref().map(Signer::read).transpose()?;
        let (verdict, findings, written) = self.target.examine(Digests::Both, |dossier| {
            let mut written = Vec::new();
            if dossier.verdict.is_intact() {
                let included = Outside::of(&self.target.paths[0])?.hash(&self.include, &[])?;
                let statement = Statement::of(dossier, &included);
                written = out.write(&statement, ATTESTATION_NAMESPACE, signer.as_ref())?;
            }
            Ok((dossier.verdict, dossier.findings.to_vec(), written))
        })?;
        let exit = if written.is_empty() { verdict.exit() } else { Exit::Done };
        let keep =
            "Keep a copy apart from the evidence. `attestor verify --attestation` checks it.";
        let next = (!written.is_empty()).then(|| NextStep::note(keep)).into_iter().collect();
        let report = Written { written, verdict: Some(verdict), next, findings };
        self.output.print(&report)?;
        Ok(exit)
    }
}
