use anyhow::Result;
use camino::Utf8PathBuf;
use clap::Args;

use super::options::Output;
use super::target::Target;
use crate::attest::signature::{ATTESTATION_NAMESPACE, Signer, StatementFiles};
use crate::attest::{Outside, Statement};
use crate::base::{Digests, Exit};
use crate::report::{NextStep, Written};

const KEEP: &str =
    "Keep a copy apart from the evidence. `attestor verify --attestation` checks it.";
const UNSIGNED: &str = "It is not signed, because no --key was given, so it shows nothing to anyone who got it \
    together with the evidence. Keep a copy of your own. `attestor verify --attestation` checks it.";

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
        let report = self.target.examine(Digests::Both, |dossier| {
            let mut report = Written {
                written: Vec::new(),
                verdict: Some(dossier.verdict),
                next: dossier.next.after_slots.clone(),
                findings: dossier.findings.to_vec(),
            };
            if dossier.verdict.is_intact() {
                let included = Outside::of(&self.target.paths[0])?.hash(&self.include, &[])?;
                let statement = Statement::of(dossier, &included);
                report.written = out.write(&statement, ATTESTATION_NAMESPACE, signer.as_ref())?;
                report.next = vec![NextStep::note(if signer.is_some() { KEEP } else { UNSIGNED })];
            }
            Ok(report)
        })?;
        let exit = match report.verdict {
            Some(verdict) if report.written.is_empty() => verdict.exit(),
            _ => Exit::Done,
        };
        self.output.print(&report)?;
        Ok(exit)
    }
}
