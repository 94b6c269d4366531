//! SSH signatures, in the form that `ssh-keygen -Y` makes and checks.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;
use sha2::{Digest, Sha512};
use ssh_key::public::KeyData;
use ssh_key::{HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};

use super::signers::{AllowedSigners, read_text};
use super::supplied::SuppliedStatement;
use crate::base::{Finding, OutFile, codes, unable};
use crate::report::SignedBy;

pub const ATTESTATION_NAMESPACE: &str = "attestor";
pub const REVIEW_NAMESPACE: &str = "attestor-review";
const PASSPHRASE_VARIABLE: &str = "ATTESTOR_KEY_PASSPHRASE";

pub fn path_for(statement: &Utf8Path) -> Utf8PathBuf {
    format!("{statement}.sig").into()
}

pub struct Signer(PrivateKey);

impl Signer {
    pub fn read(path: &Utf8Path) -> Result<Self> {
        // A key that was pasted into a CI secret often gains spaces.
        let text = read_text(path)?.trim().lines().map(str::trim).collect::<Vec<_>>().join("\n");
        let key = PrivateKey::from_openssh(text).map_err(|error| {
            let hint = "name the private key, not its .pub; `ssh-keygen -p -f KEY` converts an older PEM key";
            unable(format!("{path} is not an OpenSSH private key: {error}"), hint)
        })?;
        if !key.is_encrypted() {
            return Ok(Self(key));
        }
        let passphrase = match std::env::var(PASSPHRASE_VARIABLE) {
            Ok(passphrase) => Ok(passphrase),
            Err(_) if io::stdin().is_terminal() => {
                rpassword::prompt_password(format!("Passphrase for {path}: "))
            }
            Err(_) => io::stdin().lines().next().unwrap_or(Ok(String::new())),
        };
        key.decrypt(passphrase.context("cannot read the passphrase")?).map(Self).map_err(|_| {
            let hint = format!("type it at a terminal, pipe it in, or set {PASSPHRASE_VARIABLE}");
            unable(format!("the passphrase of {path} is missing or wrong"), hint)
        })
    }

    fn sign(&self, namespace: &str, statement: Sha512) -> Result<String> {
        let signature = self.0.sign_prehash(namespace, HashAlg::Sha512, &statement.finalize());
        signature.and_then(|signature| signature.to_pem(LineEnding::LF)).map_err(|error| {
            let hint = format!(
                "leave out --key, then run `ssh-keygen -Y sign -n {namespace} -f KEY FILE`"
            );
            unable(format!("cannot sign with this {} key: {error}", self.0.algorithm()), hint)
        })
    }
}

/// The signature beside a statement.
fn read(statement: &SuppliedStatement) -> Option<SshSig> {
    SshSig::from_pem(read_text(&path_for(&statement.path)).ok()?.trim()).ok()
}

/// The key itself, also where a certificate stands for it.
fn bare_key(signature: &SshSig) -> &KeyData {
    let key = signature.public_key();
    key.certificate().map_or(key, |certificate| certificate.public_key())
}

/// The key that the signature beside a statement names, whether or not it holds.
pub fn claimed_key(statement: &SuppliedStatement) -> Option<KeyData> {
    read(statement).as_ref().map(bare_key).cloned()
}

/// Who signed the statement, or the finding that nobody allowed did.
pub fn check(
    statement: &SuppliedStatement,
    namespace: &str,
    allowed_signers: &Utf8Path,
) -> Result<Result<SignedBy, Finding>> {
    let allowed = AllowedSigners::read(allowed_signers)?;
    let path = path_for(&statement.path);
    if !path.exists() {
        let message = format!("{} is not signed, or its signature was stripped", statement.path);
        return Ok(Err(codes::SIGNATURE_MISSING.at(path, message)));
    }
    let invalid = |message: String| Ok(Err(codes::SIGNATURE_INVALID.at(path.as_str(), message)));
    let Some(signature) = read(statement) else {
        return invalid("it is not an SSH signature".into());
    };
    let key = PublicKey::from(bare_key(&signature).clone());
    let Some(name) = allowed.name_of(signature.public_key(), namespace, jiff::Timestamp::now())
    else {
        let skipped = allowed
            .first_bad_line
            .map_or(String::new(), |line| format!("; its line {line} cannot be read"));
        let key = key.fingerprint(HashAlg::Sha256);
        return invalid(format!(
            "its key, {key}, is not one that {allowed_signers} allows{skipped}"
        ));
    };
    let by_bare_key = SshSig::new(
        key.key_data().clone(),
        signature.namespace(),
        signature.hash_alg(),
        signature.signature().clone(),
    );
    if by_bare_key
        .and_then(|signature| match signature.hash_alg() {
            HashAlg::Sha256 => {
                key.verify_prehash(namespace, &statement.sha256.clone().finalize(), &signature)
            }
            _ => key.verify_prehash(namespace, &statement.sha512.clone().finalize(), &signature),
        })
        .is_err()
    {
        if let Some(mark) = statement.resaved {
            return invalid(format!(
                "{} now has {}, so its bytes are not those that were signed; if Git converted it, mark it `-text` in .gitattributes and check it out again",
                statement.path,
                mark.mark()
            ));
        }
        return invalid(format!(
            "it is not a signature, in namespace {namespace}, of the bytes of {}",
            statement.path
        ));
    }
    Ok(Ok(SignedBy { name, key: key.fingerprint(HashAlg::Sha256).to_string() }))
}

/// Hashes what is written to the file.
struct Hashed<'a>(&'a std::fs::File, Sha512);

impl Write for Hashed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|length| self.1.update(&bytes[..*length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A statement and its signature, as two files that must not exist yet.
pub struct StatementFiles {
    statement: OutFile,
    signature: OutFile,
}

impl StatementFiles {
    /// Even with no key the signature's name must be free: an old one beside a new statement would
    /// look like a forgery.
    pub fn new(path: &Utf8Path, evidence: &[Utf8PathBuf]) -> Result<Self> {
        Ok(Self {
            statement: OutFile::new(path, evidence)?,
            signature: OutFile::new(&path_for(path), evidence)?,
        })
    }

    /// Returns the paths that were written.
    pub fn write(
        &self,
        statement: &impl Serialize,
        namespace: &str,
        signer: Option<&Signer>,
    ) -> Result<Vec<String>> {
        let mut signature = None;
        self.statement.fill(|_, file| {
            let mut out = BufWriter::with_capacity(1 << 16, Hashed(file, Sha512::new()));
            serde_json::to_writer(&mut out, statement)?;
            writeln!(out)?;
            let Hashed(_, hasher) = out.into_inner().map_err(io::IntoInnerError::into_error)?;
            signature = signer.map(|signer| signer.sign(namespace, hasher)).transpose()?;
            Ok(())
        })?;
        let Some(signature) = signature else { return Ok(vec![self.statement.path().to_string()]) };
        // A statement without its signature would be taken for a stripped one.
        let withdraw = |_: &anyhow::Error| drop(std::fs::remove_file(self.statement.path()));
        self.signature.write(signature.as_bytes()).inspect_err(withdraw)?;
        Ok([&self.statement, &self.signature].map(|file| file.path().to_string()).into())
    }
}
