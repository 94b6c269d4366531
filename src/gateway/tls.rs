//! TLS towards a provider, whose certificate is always checked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use http::Uri;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use super::socket::Socket;

const DEMANDS_CERTIFICATE: &str = "the server demands a client certificate";
/// How long a server is given to object to the lack of one, beside the time that its handshake took.
const OBJECTION_DELAY: Duration = Duration::from_millis(250);

#[expect(
    deprecated,
    reason = "its successor takes minutes to compile, and the two meet the same providers"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

#[derive(Clone)]
pub struct TlsClient(Arc<ClientConfig>);

/// Has no certificate to show, and notes whether a server asked for one.
#[derive(Debug, Default)]
struct NoCertificate {
    was_asked: AtomicBool,
}

impl ResolvesClientCert for NoCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

impl TlsClient {
    pub fn trusting(authorities: &[CertificateDer]) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        let builder = ClientConfig::builder_with_provider(crypto());
        let builder = builder.with_safe_default_protocol_versions()?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Self(config.into()))
    }

    pub async fn secure(&self, socket: Socket, to: &Uri) -> Result<Socket> {
        let name = to.host().unwrap_or_default().trim_matches(['[', ']']).to_owned().try_into()?;
        let (mut config, certificate) = ((*self.0).clone(), Arc::new(NoCertificate::default()));
        config.client_auth_cert_resolver = certificate.clone();
        let began = Instant::now();
        let secured = TlsConnector::from(Arc::new(config)).connect(name, socket).await;
        if !certificate.was_asked.load(Ordering::Relaxed) {
            return Ok(Socket::new(secured?));
        }
        // In TLS 1.3 the handshake ends before the server has judged the client. A request that was sent by then
        // would seem cut off, and be held, although it never arrived.
        let Ok(mut socket) = secured.map(Socket::new) else { bail!(DEMANDS_CERTIFICATE) };
        let patience = 2 * began.elapsed() + OBJECTION_DELAY;
        if tokio::time::timeout(patience, socket.look_ahead()).await == Ok(false) {
            bail!(DEMANDS_CERTIFICATE);
        }
        Ok(socket)
    }
}
