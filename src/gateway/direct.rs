//! Takes in the connections that a client makes without its proxy.
//!
//! On Linux, `live/fence/carrier.rs` learns of each `connect()` before it is made, and asks here what is to
//! become of it. One that may lead to a model is *carried*: the gateway dials the same address itself, becomes the
//! other end of the client's socket at a `rendezvous`, and from then on treats it like a tunnel of the proxy's.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;

use http::Uri;
use rustix::io::Errno;
use tokio::runtime::Handle;

use super::client::CONNECT_TIMEOUT;
use super::door::Door;
use super::hosts::{PortOwner, origin_at, reached};
use super::message::Caller;
use super::rendezvous::{Rendezvous, begin_connecting, connected, tcp_socket_for};
use super::socket::Socket;
use super::tunnel::Tunnel;
use crate::wire::Refusal;

/// Plain, and over TLS.
const NAME_SERVER_PORTS: [u16; 2] = [53, 853];

/// What becomes of a TCP connection that a client makes without its proxy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DirectFate {
    Untouched,
    /// It is untouched too, once its address is on record.
    Recorded,
    Carried,
}

/// One caller's way in for such connections. Its methods are for a thread outside the gateway.
pub struct DirectEntrance {
    door: Arc<Door>,
    runtime: Handle,
    caller: Caller,
}

fn is_loopback(address: IpAddr) -> bool {
    address.is_loopback() || address.is_unspecified()
}

/// Only an address of this machine can be bound.
fn is_another_machine(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !is_loopback(address) && !is_link_local && UdpSocket::bind((address, 0)).is_err()
}

impl DirectEntrance {
    pub(super) fn new(door: Arc<Door>, runtime: Handle, caller: Caller) -> Self {
        Self { door, runtime, caller }
    }

    pub fn fate_of(&self, to: SocketAddr) -> DirectFate {
        let (address, port) = (to.ip().to_canonical(), to.port());
        if is_loopback(address) && port == self.door.address.port() {
            return DirectFate::Untouched;
        }
        let (dispatcher, origin) = (&self.door.dispatcher, origin_at(to));
        let router = &dispatcher.router;
        if dispatcher.carried_ports.has(port) || router.hosts.is_chosen_for_models(&origin) {
            let owner = router.owner_of(&origin);
            let is_own_server = owner == PortOwner::Command
                && router.hosts.ruling(&origin, owner).rule.is_left_alone();
            return if is_own_server { DirectFate::Recorded } else { DirectFate::Carried };
        }
        if !NAME_SERVER_PORTS.contains(&port) && is_another_machine(address) {
            DirectFate::Recorded
        } else {
            DirectFate::Untouched
        }
    }

    /// Returns once the address is on record. It is `None` if the process does not let attestor read it. `Err` if
    /// the store cannot be written, and so nothing may be sent.
    pub fn record(&self, to: Option<SocketAddr>) -> io::Result<()> {
        let dispatcher = &self.door.dispatcher;
        let origin = to.map_or(Uri::from_static("https://unknown-address"), origin_at);
        let ruling = dispatcher.router.hosts.ruling(&origin, dispatcher.router.owner_of(&origin));
        let host = reached(&origin, ruling.rule.treatment_unread());
        dispatcher.log.note(&origin, || {
            format!(
                "direct connections are untouched and {}, because {}",
                host.treatment, ruling.why
            )
        });
        let recorded = self.runtime.block_on(dispatcher.ask_to_forward(self.caller, Some(host)));
        recorded.map_err(|_| io::ErrorKind::ConnectionRefused.into())
    }

    /// Puts the client's socket in progress, and returns at once. `Err` is what its `connect()` fails with.
    pub fn carry(&self, client: socket2::Socket, to: SocketAddr) -> io::Result<()> {
        let (door, caller) = (self.door.clone(), self.caller);
        let note_failure = move |door: &Door, error: &io::Error| {
            door.dispatcher
                .log
                .note(&origin_at(to), || format!("a direct connection failed: {error}"));
        };
        // Waiting for room here would stall the very client that must make it.
        let Some((permit, while_joining)) = door.room_for_carrying() else {
            self.runtime.block_on(door.dispatcher.refuse(caller, Refusal::OutOfFiles));
            let error = Errno::MFILE.into();
            note_failure(&door, &error);
            return Err(error);
        };
        // An offline run must work with no network, so nothing is dialled before the host is known.
        let dial = || {
            let server = tcp_socket_for(to)?;
            begin_connecting(&server, to).map(|()| server)
        };
        let server = (!door.dispatcher.router.is_offline).then(dial).transpose();
        let server = server.inspect_err(|error| note_failure(&door, error))?;
        let rendezvous = Rendezvous::begin(client, to)?;
        self.runtime.spawn(async move {
            let joining = async {
                let server = match server {
                    Some(server) => {
                        Some(tokio::time::timeout(CONNECT_TIMEOUT, connected(server)).await??)
                    }
                    None => None,
                };
                io::Result::Ok((server, rendezvous.complete().await?))
            };
            let joined = joining.await;
            drop(while_joining);
            match joined {
                Ok((server, client)) => {
                    let tunnel = Tunnel::carried(
                        caller,
                        Socket::new(client),
                        to,
                        server.map(Socket::kept_alive),
                    );
                    door.see_through(tunnel).await;
                }
                Err(error) => note_failure(&door, &error),
            }
            drop(permit);
        });
        Ok(())
    }
}
