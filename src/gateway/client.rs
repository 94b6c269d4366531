//! The way to a provider: directly, or through the user's own proxy. A request takes it once, with no
//! retry and no redirect, and its bytes are not touched on the way.

use std::error::Error as _;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, Uri, header};
use http_body_util::{Either, Empty, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5};
use hyper_util::client::legacy::{self, Client};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tower_service::Service;

use super::hosts::{host_name, port_of};
use super::socket::Socket;
use super::upstream::end_to_end;
use crate::format::is_loopback;
use crate::wire::Break;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// A request sent on a connection that the provider is just closing would have to be held.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// For each host. They count against the limit on open files.
const IDLE_CONNECTIONS_MAX: usize = 64;

/// A model call has been read whole. Any other request is sent on as it comes.
pub type OutgoingBody = Either<Full<Bytes>, Incoming>;
pub type Outgoing = Request<OutgoingBody>;

/// A client's request, readdressed to where it is really bound.
pub fn outgoing(head: Parts, uri: Uri, body: OutgoingBody) -> Outgoing {
    let mut request = Request::new(body);
    *request.method_mut() = head.method;
    *request.uri_mut() = uri;
    *request.headers_mut() = end_to_end(head.headers);
    request
}

/// The user's own way to the network.
#[derive(Clone)]
pub struct Network {
    pub proxies: Arc<Matcher>,
    /// The authorities that may vouch for a provider.
    pub roots: Arc<[CertificateDer<'static>]>,
}

pub struct Sender {
    client: Client<Dialer, OutgoingBody>,
    dialer: Dialer,
}

#[derive(Clone)]
struct Dialer {
    proxies: Arc<Matcher>,
    tls: TlsConnector,
}

#[expect(
    deprecated,
    reason = "its successor takes minutes to compile, and the two meet the same providers"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

impl Sender {
    pub fn new(network: Network) -> Result<Self> {
        let dialer = Dialer { proxies: network.proxies, tls: tls_connector(&network.roots)? };
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(KEEP_ALIVE)
            .pool_max_idle_per_host(IDLE_CONNECTIONS_MAX)
            .build(dialer.clone());
        Ok(Self { client, dialer })
    }

    /// A connection that carries bytes to the host as they are. `Err` says why there is none.
    pub async fn tunnel(&self, to: &Uri) -> Result<Socket, String> {
        in_time(to, self.dialer.tunnel(to)).await
    }

    /// Sends a request to change protocols, which needs an HTTP/1.1 connection of its own.
    pub async fn upgrade(&self, mut request: Outgoing) -> Result<Response<Incoming>> {
        let to = request.uri().clone();
        let mut socket = self.tunnel(&to).await.map_err(|cause| anyhow!(cause))?;
        if to.scheme_str() == Some("https") {
            socket = self.dialer.secure(socket, &to, false).await?;
        }
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection.with_upgrades());
        request.headers_mut().insert(header::HOST, host_name(&to).parse()?);
        *request.uri_mut() = to.path_and_query().map_or("/", |it| it.as_str()).parse()?;
        Ok(sender.send_request(request).await?)
    }

    pub async fn send(&self, mut request: Outgoing) -> Result<Response<Incoming>, Break> {
        if request.uri().scheme_str() == Some("http")
            && let Some(proxy) = self.dialer.proxy_for(request.uri())
            && let Some(credentials) = proxy.basic_auth()
        {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials.clone());
        }
        self.client.request(request).await.map_err(|error| break_of(&error))
    }
}

fn break_of(error: &legacy::Error) -> Break {
    let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
    // A GOAWAY proves nothing: the library may report it for a stream that the server had begun, too.
    let was_not_begun = |error: &h2::Error| {
        error.is_remote() && error.is_reset() && error.reason() == Some(h2::Reason::REFUSED_STREAM)
    };
    if error.is_connect() {
        Break::NeverConnected(
            error.source().map_or("no cause is known".into(), ToString::to_string),
        )
    } else if causes().filter_map(|it| it.downcast_ref()).any(was_not_begun) {
        Break::NotProcessed
    } else {
        Break::Cut
    }
}

fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    // A reasoning model can be silent for longer than a router remembers a connection.
    connector.set_keepalive(Some(Duration::from_secs(60)));
    connector
}

fn host_and_port(uri: &Uri) -> String {
    format!("{}:{}", uri.host().unwrap_or_default(), port_of(uri))
}

impl Dialer {
    /// No proxy could reach this machine's own servers.
    fn proxy_for(&self, to: &Uri) -> Option<Intercept> {
        self.proxies.intercept(to).filter(|_| !is_loopback(to.host().unwrap_or_default()))
    }

    async fn connect(&self, to: &Uri) -> Result<Socket> {
        let is_http =
            |proxy: &Intercept| matches!(proxy.uri().scheme_str(), Some("http" | "https"));
        match self.proxy_for(to).filter(is_http) {
            _ if to.scheme_str() == Some("https") => {
                self.secure(self.tunnel(to).await?, to, true).await
            }
            Some(proxy) => {
                let mut socket = self.reach(&proxy).await?;
                socket.is_proxy = true;
                Ok(socket)
            }
            None => self.tunnel(to).await,
        }
    }

    async fn tunnel(&self, to: &Uri) -> Result<Socket> {
        let Some(proxy) = self.proxy_for(to) else {
            return Ok(Socket::new(tcp().call(to.clone()).await?.into_inner()));
        };
        let (at, target) = (proxy.uri().clone(), format!("http://{}", host_and_port(to)).parse()?);
        let unreachable =
            || format!("the proxy at {} gave no connection", host_and_port(proxy.uri()));
        let stream = match at.scheme_str() {
            Some("http" | "https") => return self.ask_for_tunnel(&proxy, to).await,
            Some("socks4" | "socks4a") => {
                SocksV4::new(at, tcp()).call(target).await.with_context(unreachable)?
            }
            _ => {
                let mut socks = SocksV5::new(at, tcp());
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                socks.call(target).await.with_context(unreachable)?
            }
        };
        Ok(Socket::new(stream.into_inner()))
    }

    async fn reach(&self, proxy: &Intercept) -> Result<Socket> {
        let at = proxy.uri();
        let stream = tcp().call(at.clone()).await;
        let stream = stream
            .with_context(|| format!("the proxy at {} cannot be reached", host_and_port(at)))?;
        let socket = Socket::new(stream.into_inner());
        if at.scheme_str() == Some("https") {
            self.secure(socket, at, false).await
        } else {
            Ok(socket)
        }
    }

    async fn ask_for_tunnel(&self, proxy: &Intercept, to: &Uri) -> Result<Socket> {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(self.reach(proxy).await?)).await?;
        tokio::spawn(connection.with_upgrades());
        let mut request =
            Request::connect(host_and_port(to)).header(header::HOST, host_and_port(to));
        if let Some(credentials) = proxy.basic_auth() {
            request = request.header(header::PROXY_AUTHORIZATION, credentials);
        }
        let reply = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        ensure!(
            reply.status().is_success(),
            "the proxy at {} answered {}",
            host_and_port(proxy.uri()),
            reply.status()
        );
        Ok(Socket::new(TokioIo::new(hyper::upgrade::on(reply).await?)))
    }

    async fn secure(&self, socket: Socket, to: &Uri, offers_http2: bool) -> Result<Socket> {
        let name = to.host().unwrap_or_default().trim_matches(['[', ']']).to_owned().try_into()?;
        let offered =
            [b"h2".to_vec(), b"http/1.1".to_vec()].into_iter().skip(usize::from(!offers_http2));
        let stream = self.tls.with_alpn(offered.collect()).connect(name, socket).await?;
        let speaks_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        let mut socket = Socket::new(stream);
        socket.speaks_http2 = speaks_http2;
        Ok(socket)
    }
}

async fn in_time(
    to: &Uri,
    connecting: impl Future<Output = Result<Socket>>,
) -> Result<Socket, String> {
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
    let socket = connected.context("it did not answer within a minute").flatten();
    socket.map_err(|error| format!("{}: {error:#}", host_and_port(to)))
}

fn tls_connector(certificates: &[CertificateDer]) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    let config =
        ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<Socket>;
    type Error = String;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, String>> + Send>>;

    fn poll_ready(&mut self, _: &mut task::Context) -> Poll<Result<(), String>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, to: Uri) -> Self::Future {
        let dialer = self.clone();
        Box::pin(async move { in_time(&to, dialer.connect(&to)).await.map(TokioIo::new) })
    }
}
