//! What becomes of a `CONNECT`. The client's first bytes show whether it speaks TLS, plain HTTP or something
//! else. HTTP is always looked at, and TLS only for a host that is opened. The rest is carried as it is.

use std::time::Duration;

use http::Uri;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::authority::Authority;
use super::call::Dispatcher;
use super::hosts::{HostRule, host_name, port_of, reached};
use super::message::Caller;
use super::socket::{Socket, copy_both_ways};
use crate::format::HostTreatment;
use crate::wire::{OrRefusal, Refusal};

const TLS_HANDSHAKE: u8 = 0x16;
const METHODS: [&str; 7] = ["GET ", "POST ", "PUT ", "PATCH ", "DELETE ", "HEAD ", "OPTIONS "];

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

/// A tunnel that has been granted, and that starts once the client has been told so.
pub struct Tunnel {
    caller: Caller,
    to: Uri,
    rule: HostRule,
    client: OnUpgrade,
    /// To a host that is not opened. It is made first, so that the client learns if there can be none.
    server: Option<Socket>,
}

/// Whose requests a connection carries, and for which origin.
pub struct Tunnelled {
    pub caller: Caller,
    pub origin: Uri,
}

fn origin(scheme: &str, to: &Uri) -> Option<Uri> {
    format!("{scheme}://{}:{}", to.host()?, port_of(to)).parse().ok()
}

impl Tunnel {
    pub async fn grant(
        dispatcher: &Dispatcher,
        caller: Caller,
        to: Uri,
        is_own: bool,
        client: OnUpgrade,
    ) -> OrRefusal<Self> {
        let rule = if is_own { HostRule::Metered } else { dispatcher.router.hosts.of(&to) };
        let server = match rule.is_opened() {
            true => None,
            false => Some(dispatcher.sender().tunnel(&to).await.map_err(Refusal::ProviderFailed)?),
        };
        Ok(Self { caller, to, rule, client, server })
    }

    /// Returns the connection if it carries HTTP for the gateway to serve, and otherwise carries it to its end.
    pub async fn run(
        self,
        dispatcher: &Dispatcher,
        authority: &Authority,
    ) -> Option<(Socket, Tunnelled)> {
        let Self { caller, to, rule, client, server } = self;
        let mut client = BufReader::new(TokioIo::new(client.await.ok()?));
        let mut server = server.map(BufReader::new);
        // In some protocols the server speaks first.
        let greeting = async {
            match &mut server {
                Some(server) => drop(server.fill_buf().await),
                None => std::future::pending().await,
            }
        };
        let first = tokio::select! {
            biased;
            first = client.fill_buf() => first.ok().filter(|first| !first.is_empty())?,
            () = greeting => &[],
        };
        if rule != HostRule::Unmetered && METHODS.iter().any(|it| first.starts_with(it.as_bytes()))
        {
            return Some((Socket::new(client), Tunnelled { caller, origin: origin("http", &to)? }));
        }
        if rule.is_opened() && first.first() == Some(&TLS_HANDSHAKE) {
            let accepting = authority.acceptor(to.host()?).ok()?.accept(client);
            return match tokio::time::timeout(HANDSHAKE_TIMEOUT, accepting).await.ok()? {
                Ok(tls) => {
                    Some((Socket::new(tls), Tunnelled { caller, origin: origin("https", &to)? }))
                }
                // A client that only went away has been refused nothing.
                Err(error) if error.kind() != std::io::ErrorKind::InvalidData => None,
                Err(error) => {
                    let refusal = Refusal::CertificateRejected {
                        host: host_name(&to),
                        cause: error.to_string(),
                    };
                    dispatcher.refuse(caller, refusal).await;
                    None
                }
            };
        }
        let treatment = if rule == HostRule::Unmetered {
            HostTreatment::Unmetered
        } else {
            HostTreatment::Passed
        };
        dispatcher.ask_to_forward(caller, Some(reached(&to, treatment))).await.ok()?;
        match server {
            Some(server) => copy_both_ways(client, server).await,
            None if dispatcher.router.is_offline => (),
            None => copy_both_ways(client, dispatcher.sender().tunnel(&to).await.ok()?).await,
        }
        None
    }
}
