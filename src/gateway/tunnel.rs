//! What becomes of a connection whose other end is meant to be some host: a `CONNECT` to the proxy, or a direct
//! connection that was carried here.
//!
//! The client's first bytes show whether it speaks TLS, plain HTTP or something else. They also name the host of
//! a carried connection. Unless the host is to be left alone, HTTP is read, and TLS is opened if the host may sell
//! models. The rest is tunnelled as it is.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use http::Uri;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::{sleep, timeout};

use super::authority::Authority;
use super::call::Dispatcher;
use super::client::{DirectRoute, dial_again};
use super::hosts::{
    HostRule, HostRuling, PortOwner, host_name, origin, origin_at, port_of, reached,
};
use super::message::Caller;
use super::opening::Opening;
use super::response::NoReply;
use super::socket::{Socket, copy_both_ways};
use crate::format::is_loopback;
use crate::wire::Refusal;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
/// A client that has begun like HTTP or TLS, and then waits this long, speaks something else.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// Offline, a carried client that says nothing for this long is taken to wait for its server's greeting.
const SILENCE: Duration = Duration::from_secs(1);
/// Node checks a certificate after the handshake, and if it distrusts it, leaves this soon and without a word.
const SILENT_REJECTION: Duration = Duration::from_secs(1);

pub struct Tunnel {
    caller: Caller,
    client: Socket,
    target: Target,
    /// It is made first where it is likely to be needed, so that the client learns if there can be none.
    server: Option<Socket>,
}

enum Target {
    /// The host that a `CONNECT` named.
    Named(Uri, HostRuling),
    /// The address that a carried client dialled.
    Dialled(SocketAddr),
}

/// A tunnel that starts once its client has been told that it is granted.
pub struct GrantedTunnel {
    caller: Caller,
    client: OnUpgrade,
    target: Target,
    server: Option<Socket>,
}

/// Whose requests a connection brings, and where they are bound.
pub struct Tunnelled {
    pub caller: Caller,
    /// `None` if the client takes the gateway for the user's own proxy, so that each request names its host.
    pub origin: Option<Uri>,
    pub direct: Option<DirectRoute>,
}

impl GrantedTunnel {
    /// `is_for_gateway` says that the client wants one of the gateway's own base URLs.
    pub async fn grant(
        dispatcher: &Dispatcher,
        caller: Caller,
        to: Uri,
        is_for_gateway: bool,
        client: OnUpgrade,
    ) -> Result<Self, NoReply> {
        let owner = if is_for_gateway { PortOwner::Other } else { dispatcher.owner_of(&to).await };
        let ruling = match is_for_gateway {
            true => HostRuling { rule: HostRule::Metered, why: "it is attestor's own address" },
            false => dispatcher.router.hosts.ruling(&to, owner),
        };
        let mut server = None;
        if !ruling.rule.may_be_opened() {
            let is_local = to.host().is_some_and(is_loopback);
            let connected = dispatcher.sender().tunnel(&to).await.map_err(|cause| {
                dispatcher.log.note(&to, || format!("a proxied connection failed: {cause}"));
                if is_local { NoReply::Cut } else { Refusal::ProviderFailed(cause).into() }
            });
            server = Some(connected?);
        }
        Ok(Self { caller, client, target: Target::Named(to, ruling), server })
    }

    pub async fn start(self) -> Option<Tunnel> {
        let Self { caller, client, target, server } = self;
        let client = Socket::new(TokioIo::new(client.await.ok()?));
        Some(Tunnel { caller, client, target, server })
    }
}

impl Tunnel {
    pub fn carried(caller: Caller, client: Socket, to: SocketAddr, server: Option<Socket>) -> Self {
        Self { caller, client, target: Target::Dialled(to), server }
    }

    /// Returns the connection if it brings HTTP for the gateway to serve, and otherwise tunnels it to its end.
    pub async fn run(
        mut self,
        dispatcher: &Dispatcher,
        authority: &Authority,
    ) -> Option<(Socket, Tunnelled)> {
        let Some(opening) = self.read_opening().await else {
            // Nothing can be sent any more, but a client that has only closed its own half may still get a reply.
            copy_both_ways(self.client, self.server?).await;
            return None;
        };
        let scheme = if matches!(opening, Opening::Http { .. }) { "http" } else { "https" };
        let (to, ruling, way) = match &self.target {
            Target::Named(to, ruling) => {
                (origin(scheme, to.host()?, port_of(to))?, *ruling, "proxied")
            }
            Target::Dialled(address) => {
                if opening == Opening::ForProxy
                    && dispatcher.sender().is_users_proxy(*address).await
                {
                    let within = Tunnelled { caller: self.caller, origin: None, direct: None };
                    return Some((self.client, within));
                }
                let by_address = origin_at(*address);
                let to = origin(scheme, opening.host().or(by_address.host())?, address.port())?;
                let ruling = dispatcher.router.hosts.ruling(&to, PortOwner::Other);
                (to, ruling, "direct")
            }
        };
        let is_carried = matches!(self.target, Target::Dialled(_));
        let is_read = is_read(&opening, ruling.rule, is_carried);
        let host = reached(&to, ruling.rule.treatment_unread());
        dispatcher.log.note(&to, || match is_read {
            true => format!("a {way} connection is read, because {}", ruling.why),
            false if ruling.rule.may_be_opened() => format!(
                "a {way} connection is tunnelled and passed, because its client might not let attestor read it"
            ),
            false => format!("a {way} connection is tunnelled and {}, because {}", host.treatment, ruling.why),
        });

        if !is_read {
            dispatcher.ask_to_forward(self.caller, Some(host)).await.ok()?;
            self.tunnel_to_end(dispatcher, &to, ruling.rule).await;
            return None;
        }
        let direct = match self.target {
            Target::Dialled(address) => Some(dispatcher.sender().direct(address, self.server)),
            Target::Named(..) => None,
        };
        let mut client = self.client;
        if scheme == "https" {
            client = match open_tls(client, &to, authority).await {
                Ok(opened) => opened,
                Err(cause) => {
                    let is_guess = ruling.rule != HostRule::Metered;
                    let refusal = Refusal::CertificateRejected {
                        host: host_name(&to),
                        cause: cause?,
                        is_guess,
                    };
                    dispatcher.log.note(&to, || format!("refused: {refusal}"));
                    dispatcher.refuse(self.caller, refusal).await;
                    return None;
                }
            };
        }
        Some((client, Tunnelled { caller: self.caller, origin: Some(to), direct }))
    }

    /// Waits until either side has said enough. `None` if one of them leaves before a byte is sent.
    async fn read_opening(&mut self) -> Option<Opening> {
        let Self { client, server, target, .. } = self;
        let greeting = async {
            if let (None, Target::Dialled(address)) = (&server, &target) {
                sleep(SILENCE).await;
                *server = dial_again(*address).await.ok();
            }
            match server {
                Some(server) => server.look_ahead().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            has_spoken = client.look_ahead() => has_spoken.then_some(())?,
            has_spoken = greeting => return has_spoken.then_some(Opening::Other),
        }
        let reading = async {
            loop {
                match Opening::of(client.unread()) {
                    Some(opening) => return opening,
                    None if client.look_ahead().await => (),
                    None => return Opening::Other,
                }
            }
        };
        Some(timeout(OPENING_TIMEOUT, reading).await.unwrap_or(Opening::Other))
    }

    async fn tunnel_to_end(self, dispatcher: &Dispatcher, to: &Uri, rule: HostRule) {
        if dispatcher.router.is_offline && matches!(rule, HostRule::Metered | HostRule::Free) {
            return;
        }
        let server = match (self.server, self.target) {
            (Some(server), _) => Ok(server),
            (None, Target::Dialled(address)) => dial_again(address).await,
            (None, Target::Named(..)) => dispatcher.sender().tunnel(to).await,
        };
        match server {
            Ok(server) => copy_both_ways(self.client, server).await,
            Err(cause) => dispatcher.log.note(to, || format!("the connection failed: {cause}")),
        }
    }
}

/// Whether the gateway reads the requests of a connection that opens so.
fn is_read(opening: &Opening, rule: HostRule, is_carried: bool) -> bool {
    match opening {
        Opening::Http { .. } => !rule.is_left_alone(),
        // A client that ignores the proxy's variables may ignore those that name the run's authority too.
        Opening::Tls { shuns_http1, .. } if rule == HostRule::LikelyName => {
            !is_carried && !shuns_http1
        }
        Opening::Tls { .. } => rule.may_be_opened(),
        Opening::ForProxy | Opening::Other => false,
    }
}

/// Answers for the host. `Err` has why the client would not go on, unless it merely went away.
async fn open_tls(
    client: Socket,
    to: &Uri,
    authority: &Authority,
) -> Result<Socket, Option<String>> {
    let host = to.host().unwrap_or_default();
    let left = || {
        let cause = "it left without a request";
        (!authority.was_trusted_for(host)).then(|| cause.to_owned())
    };
    let acceptor = authority.acceptor(host).map_err(|error| error.to_string())?;
    let mut opened = match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(client)).await {
        Ok(Ok(opened)) => Socket::new(opened),
        Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => {
            return Err(Some(error.to_string()));
        }
        Ok(Err(_)) => return Err(left()),
        Err(_) => return Err(None),
    };
    if timeout(SILENT_REJECTION, opened.look_ahead()).await == Ok(false) {
        return Err(left());
    }
    authority.note_trusted_for(host);
    Ok(opened)
}
