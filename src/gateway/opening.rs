//! What a client's first bytes show: its protocol, and the host that it means. It is pure.

use rustls::server::Acceptor;

use crate::format::HostPattern;

/// The longest TLS greeting, and far more than the head of a request.
const BYTES_MAX: usize = 128 << 10;
const HEADERS_MAX: usize = 256;
const TLS_HANDSHAKE: u8 = 0x16;
const METHODS: [&str; 8] =
    ["GET ", "POST ", "PUT ", "PATCH ", "DELETE ", "HEAD ", "OPTIONS ", "CONNECT "];

#[derive(Debug, PartialEq)]
pub enum Opening {
    Tls {
        host: Option<String>,
        /// It offers only other protocols than HTTP/1, as gRPC does.
        shuns_http1: bool,
    },
    Http {
        host: Option<String>,
    },
    /// A `CONNECT`, or a request with a whole URL.
    ForProxy,
    Other,
}

impl Opening {
    /// `None` if it takes more bytes to tell.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let may_start = |method: &str| method.bytes().zip(bytes).all(|(own, it)| own == *it);
        let opening = if *bytes.first()? == TLS_HANDSHAKE {
            tls(bytes)
        } else if METHODS.into_iter().any(may_start) {
            http(bytes)
        } else {
            Some(Self::Other)
        };
        opening.or((bytes.len() >= BYTES_MAX).then_some(Self::Other))
    }

    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Tls { host, .. } | Self::Http { host } => host.as_deref(),
            Self::ForProxy | Self::Other => None,
        }
    }
}

fn tls(mut bytes: &[u8]) -> Option<Opening> {
    let nameless = Some(Opening::Tls { host: None, shuns_http1: false });
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        if !acceptor.read_tls(&mut bytes).is_ok_and(|read| read > 0) {
            return nameless;
        }
        let Ok(accepted) = acceptor.accept() else { return nameless };
        if let Some(accepted) = accepted {
            let hello = accepted.client_hello();
            let is_http1 = |protocol: &[u8]| protocol.starts_with(b"http/1");
            let shuns_http1 = hello.alpn().is_some_and(|mut offered| !offered.any(is_http1));
            return Some(Opening::Tls { host: hello.server_name().and_then(host_in), shuns_http1 });
        }
    }
    None
}

fn http(bytes: &[u8]) -> Option<Opening> {
    let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Err(_) => Some(Opening::Other),
        Ok(httparse::Status::Partial) => None,
        Ok(_) if !request.path?.starts_with(['/', '*']) => Some(Opening::ForProxy),
        Ok(_) => {
            let header = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case("host"));
            Some(Opening::Http {
                host: header.and_then(|it| host_in(str::from_utf8(it.value).ok()?)),
            })
        }
    }
}

fn host_in(text: &str) -> Option<String> {
    HostPattern::parse(text).map(|host| host.name)
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    fn hello(host: &'static str, protocols: &[&str]) -> Vec<u8> {
        let builder = ClientConfig::builder_with_provider(crate::gateway::tls::crypto());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let mut config =
            builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        config.alpn_protocols = protocols.iter().map(|it| it.as_bytes().into()).collect();
        let mut client = ClientConnection::new(config.into(), host.try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn an_opening_is_known_once_it_is_whole_and_never_mistaken_before() {
        let host = || Some("a.test".to_owned());
        for (bytes, opening) in [
            (
                hello("A.test", &["h2", "http/1.1"]),
                Opening::Tls { host: host(), shuns_http1: false },
            ),
            (hello("a.test", &["h2"]), Opening::Tls { host: host(), shuns_http1: true }),
            (hello("10.0.0.1", &[]), Opening::Tls { host: None, shuns_http1: false }),
            (
                b"POST /v1 HTTP/1.1\r\nHOST: A.test:81\r\n\r\n".into(),
                Opening::Http { host: host() },
            ),
            (b"GET / HTTP/1.0\r\nHost: a b\r\n\r\n".into(), Opening::Http { host: None }),
            (b"CONNECT a.test:443 HTTP/1.1\r\n\r\n".into(), Opening::ForProxy),
            (b"GET http://a.test/ HTTP/1.1\r\n\r\n".into(), Opening::ForProxy),
            (b"GET key\r".into(), Opening::Other),
            (b"PR".into(), Opening::Other),
        ] {
            assert!((0..bytes.len()).all(|length| Opening::of(&bytes[..length]).is_none()));
            assert_eq!(Opening::of(&bytes), Some(opening));
        }
    }

    #[test]
    fn no_damage_to_a_greeting_causes_a_panic_or_a_wait_without_end() {
        for seed in 0..500 {
            let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), hello("a.test", &["h2"]));
            let at = rng.usize(1..bytes.len());
            bytes[at] = rng.u8(..);
            bytes.resize(BYTES_MAX, rng.u8(..));
            assert!(Opening::of(&bytes).is_some(), "seed {seed}");
        }
    }
}
