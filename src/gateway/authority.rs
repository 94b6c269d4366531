//! The certificate authority of one run, with which the gateway answers for the hosts that it opens.
//!
//! Its key never leaves memory, and only the command is told to trust it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

use super::tls::crypto;

pub struct Authority {
    pub certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
    by_host: Mutex<HashMap<String, TlsAcceptor>>,
    /// The hosts for which some client has accepted its word.
    trusted_for: Mutex<HashSet<String>>,
}

fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

/// From yesterday, for clocks that differ, and for a year: macOS refuses much longer.
fn params(subject: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    let (now, day) = (SystemTime::now(), Duration::from_secs(24 * 3600));
    (params.not_before, params.not_after) = ((now - day).into(), (now + 365 * day).into());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    Ok(params)
}

impl Authority {
    pub fn new() -> Result<Self> {
        // One run may wrap another, and two authorities of one name would be mistaken for each other.
        let mut params = params(&format!("attestor run {}", ulid::Ulid::generate()), Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = new_key()?;
        let certificate = params.self_signed(&key)?.der().clone();
        let (by_host, trusted_for) = Default::default();
        Ok(Self { certificate, issuer: Issuer::new(params, key), by_host, trusted_for })
    }

    pub(super) fn note_trusted_for(&self, host: &str) {
        self.trusted_for.lock().unwrap_or_else(PoisonError::into_inner).insert(host.into());
    }

    pub(super) fn was_trusted_for(&self, host: &str) -> bool {
        self.trusted_for.lock().unwrap_or_else(PoisonError::into_inner).contains(host)
    }

    pub(super) fn acceptor(&self, host: &str) -> Result<TlsAcceptor> {
        let mut by_host = self.by_host.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(acceptor) = by_host.get(host) {
            return Ok(acceptor.clone());
        }
        let mut params = params("attestor gateway", vec![host.trim_matches(['[', ']']).into()])?;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(by_host.entry(host.into()).or_insert(Arc::new(config).into()).clone())
    }
}
