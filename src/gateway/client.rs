//! The way to a provider: directly, or through the user's own proxy. A request takes it once, with no
//! retry and no redirect, and its bytes are not touched on the way.
//!
//! Only HTTP/1.1 is spoken, so each request in flight has a connection of its own. Over HTTP/2 the calls would
//! queue behind the provider's limit on streams, and all fail with their one connection.

use std::error::Error as _;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, Uri, header};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5};
use hyper_util::client::legacy::{self, Client};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use tower_service::Service;

use super::body::OutgoingBody;
use super::hosts::{host_name, port_of};
use super::socket::{KEEP_ALIVE_GAP, Socket};
use super::tls::TlsClient;
use super::upstream::end_to_end;
use crate::format::{HostPattern, is_loopback};
use crate::wire::Break;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// A request sent on a connection that the provider is just closing would have to be held.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

pub type Outgoing = Request<OutgoingBody>;

/// A client's request, readdressed to where it is really bound.
pub fn outgoing(mut head: Parts, uri: Uri, body: OutgoingBody) -> Outgoing {
    let mut request = Request::new(body);
    *request.method_mut() = head.method;
    *request.uri_mut() = uri;
    *request.headers_mut() = end_to_end(head.headers);
    if let Some(route) = head.extensions.remove::<DirectRoute>() {
        request.extensions_mut().insert(route);
    }
    request
}

/// The user's own way to the network.
#[derive(Clone)]
pub struct Network {
    pub proxies: Arc<Matcher>,
    /// Every proxy that one of the user's variables names.
    pub proxy_addresses: Vec<HostPattern>,
    /// The authorities that may vouch for a provider.
    pub roots: Arc<[CertificateDer<'static>]>,
}

pub struct Sender {
    client: Client<Dialer, OutgoingBody>,
    dialer: Dialer,
}

/// The way to the address that a carried client dialled. Each of its requests has this among its extensions, and
/// goes there whatever its host's name resolves to, and through no proxy.
#[derive(Clone)]
pub struct DirectRoute(Arc<Sender>);

#[derive(Clone)]
struct Dialer {
    network: Arc<Network>,
    tls: TlsClient,
    /// Set for a [`DirectRoute`].
    dialled: Option<Arc<Dialled>>,
}

struct Dialled {
    address: SocketAddr,
    /// The connection that showed that the address accepts, and when it was handed over.
    first: Mutex<Option<(Socket, Instant)>>,
}

impl Dialled {
    async fn connect(&self) -> Result<Socket> {
        let first = self.first.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some((socket, _)) = first.filter(|(_, since)| since.elapsed() < IDLE_TIMEOUT) {
            return Ok(socket);
        }
        dial(self.address).await
    }
}

async fn dial(address: SocketAddr) -> Result<Socket> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(Socket::kept_alive(stream))
}

/// A connection to an address that a client dialled. `Err` says why there is none.
pub async fn dial_again(address: SocketAddr) -> Result<Socket, String> {
    in_time(address, dial(address)).await
}

impl Sender {
    /// `idle_connections` may be kept for each host. They count against the limit on open files.
    pub fn new(network: Network, idle_connections: usize) -> Result<Self> {
        let tls = TlsClient::trusting(&network.roots)?;
        Ok(Self::with(Dialer { network: network.into(), tls, dialled: None }, idle_connections))
    }

    fn with(dialer: Dialer, idle_connections: usize) -> Self {
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(idle_connections)
            .build(dialer.clone());
        Self { client, dialer }
    }

    /// `first` is a connection to the address that nothing has been sent on.
    pub fn direct(&self, address: SocketAddr, first: Option<Socket>) -> DirectRoute {
        let first = Mutex::new(first.map(|socket| (socket, Instant::now())));
        let dialled = Some(Dialled { address, first }.into());
        DirectRoute(Self::with(Dialer { dialled, ..self.dialer.clone() }, 1).into())
    }

    pub fn proxy_ports(&self) -> impl Iterator<Item = u16> {
        self.dialer.network.proxy_addresses.iter().filter_map(|proxy| proxy.port)
    }

    pub async fn is_users_proxy(&self, address: SocketAddr) -> bool {
        let proxies = self.dialer.network.proxy_addresses.iter();
        for proxy in proxies.filter(|proxy| proxy.port == Some(address.port())) {
            let mut resolved =
                tokio::net::lookup_host(proxy.to_string()).await.into_iter().flatten();
            if resolved.any(|it| it.ip() == address.ip().to_canonical()) {
                return true;
            }
        }
        false
    }

    /// A connection that carries bytes to the host as they are. `Err` says why there is none.
    pub async fn tunnel(&self, to: &Uri) -> Result<Socket, String> {
        in_time(host_and_port(to), self.dialer.tunnel(to)).await
    }

    /// Sends a request to change protocols, which needs a connection that no pool knows of.
    pub async fn upgrade(&self, mut request: Outgoing) -> Result<Response<Incoming>> {
        let route = request.extensions_mut().remove::<DirectRoute>();
        let way = route.as_ref().map_or(self, |route| &route.0);
        let to = request.uri().clone();
        let mut socket = way.tunnel(&to).await.map_err(|cause| anyhow!(cause))?;
        if to.scheme_str() == Some("https") {
            socket = way.dialer.tls.secure(socket, &to).await?;
        }
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection.with_upgrades());
        request.headers_mut().entry(header::HOST).or_insert(host_name(&to).parse()?);
        *request.uri_mut() = to.path_and_query().map_or("/", |it| it.as_str()).parse()?;
        Ok(sender.send_request(request).await?)
    }

    pub async fn send(&self, mut request: Outgoing) -> Result<Response<Incoming>, Break> {
        let route = request.extensions_mut().remove::<DirectRoute>();
        let way = route.as_ref().map_or(self, |route| &route.0);
        if request.uri().scheme_str() == Some("http")
            && let Some(proxy) = way.dialer.proxy_for(request.uri())
            && let Some(credentials) = proxy.basic_auth()
        {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials.clone());
        }
        way.client.request(request).await.map_err(|error| break_of(&error))
    }
}

fn break_of(error: &legacy::Error) -> Break {
    if !error.is_connect() {
        return Break::Cut;
    }
    Break::NeverConnected(error.source().map_or("no cause is known".into(), ToString::to_string))
}

fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEP_ALIVE_GAP));
    connector
}

fn host_and_port(uri: &Uri) -> String {
    format!("{}:{}", uri.host().unwrap_or_default(), port_of(uri))
}

impl Dialer {
    /// No proxy could reach this machine's own servers.
    fn proxy_for(&self, to: &Uri) -> Option<Intercept> {
        let may_be_proxied = self.dialled.is_none() && !is_loopback(to.host().unwrap_or_default());
        may_be_proxied.then(|| self.network.proxies.intercept(to))?
    }

    async fn connect(&self, to: &Uri) -> Result<Socket> {
        let is_http =
            |proxy: &Intercept| matches!(proxy.uri().scheme_str(), Some("http" | "https"));
        match self.proxy_for(to).filter(is_http) {
            _ if to.scheme_str() == Some("https") => {
                self.tls.secure(self.tunnel(to).await?, to).await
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
        if let Some(dialled) = &self.dialled {
            return dialled.connect().await;
        }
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
            self.tls.secure(socket, at).await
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
}

async fn in_time(
    to: impl std::fmt::Display,
    connecting: impl Future<Output = Result<Socket>>,
) -> Result<Socket, String> {
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
    let socket = connected.context("it did not answer within a minute").flatten();
    socket.map_err(|error| format!("{to}: {error:#}"))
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
        Box::pin(
            async move { in_time(host_and_port(&to), dialer.connect(&to)).await.map(TokioIo::new) },
        )
    }
}
