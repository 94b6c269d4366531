//! The certificate authority of one run, with which the gateway answers for the hosts that it opens.
//!
//! Its key never leaves memory, and its certificate names the domains that it may vouch for. Only the
//! command is told to trust it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, PKCS_ECDSA_P256_SHA256,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

use super::client::crypto;

pub struct Authority {
    pub certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
    by_host: Mutex<HashMap<String, TlsAcceptor>>,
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

fn constraints(domains: &[&str]) -> NameConstraints {
    let subtree = |domain: &&str| match domain.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => {
            GeneralSubtree::IpAddress(CidrSubnet::V4(address.octets(), [0xff; 4]))
        }
        Ok(IpAddr::V6(address)) => {
            GeneralSubtree::IpAddress(CidrSubnet::V6(address.octets(), [0xff; 16]))
        }
        Err(_) => GeneralSubtree::DnsName(domain.to_string()),
    };
    // Where no address is permitted, every address passes. The gateway's own is harmless.
    let mut permitted_subtrees: Vec<_> =
        domains.iter().chain(&["127.0.0.1"]).map(subtree).collect();
    permitted_subtrees.dedup();
    NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() }
}

impl Authority {
    pub fn new(domains: &[&str]) -> Result<Self> {
        // One run may wrap another, and two authorities of one name would be mistaken for each other.
        let mut params = params(&format!("attestor run {}", ulid::Ulid::generate()), Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = Some(constraints(domains));
        let key = new_key()?;
        let certificate = params.self_signed(&key)?.der().clone();
        Ok(Self { certificate, issuer: Issuer::new(params, key), by_host: Mutex::default() })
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
