//! SSH signatures, in the form that `ssh-keygen -Y` makes and checks.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use ssh_key::{HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};

use super::signers::{self, NAMESPACE, read_text};
use super::statement::Attestation;
use crate::base::{Finding, codes, unable};
use crate::store::Resaved;

const PASSPHRASE_VARIABLE: &str = "ATTESTOR_KEY_PASSPHRASE";

pub fn path_for(statement: &Utf8Path) -> Utf8PathBuf {
    format!("{statement}.sig").into()
}

pub struct Signer(PrivateKey);

impl Signer {
    pub fn read(path: &Utf8Path) -> Result<Self> {
        let key = PrivateKey::from_openssh(read_text(path)?.trim()).map_err(|error| {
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

    pub fn sign(&self, statement: &[u8]) -> Result<String> {
        let signature = self.0.sign(NAMESPACE, HashAlg::Sha512, statement);
        signature.and_then(|signature| signature.to_pem(LineEnding::LF)).map_err(|error| {
            let hint = format!(
                "attest without --key, then run `ssh-keygen -Y sign -n {NAMESPACE} -f KEY FILE`"
            );
            unable(format!("cannot sign with this {} key: {error}", self.0.algorithm()), hint)
        })
    }
}

/// Who signed the attestation, or the finding that nobody allowed did.
pub fn check(
    attestation: &Attestation,
    allowed_signers: &Utf8Path,
) -> Result<Result<String, Finding>> {
    let allowed = signers::read(allowed_signers)?;
    let path = path_for(&attestation.path);
    if !path.exists() {
        let message = "the attestation is not signed, or its signature was stripped";
        return Ok(Err(codes::SIGNATURE_MISSING.at(path, message)));
    }
    let invalid = |message: String| Ok(Err(codes::SIGNATURE_INVALID.at(path.as_str(), message)));
    let Some(signature) = read_text(&path).ok().and_then(|text| SshSig::from_pem(text.trim()).ok())
    else {
        return invalid("it is not an SSH signature".into());
    };
    let key = PublicKey::from(signature.public_key().clone());
    let Some(signer) = allowed.into_iter().find(|signer| signer.key == *key.key_data()) else {
        let key = key.fingerprint(HashAlg::Sha256);
        return invalid(format!("its key, {key}, is not one that {allowed_signers} allows"));
    };
    if key.verify(NAMESPACE, &attestation.bytes, &signature).is_err() {
        let cause = Resaved::of(&attestation.bytes)
            .map_or(String::new(), |mark| format!(", which now has {}", mark.mark()));
        return invalid(format!(
            "it is not a signature, in namespace {NAMESPACE}, of the bytes of {}{cause}",
            attestation.path
        ));
    }
    Ok(Ok(signer.principals))
}
