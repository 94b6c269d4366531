//! Keeps a client's `connect()` in progress until the gateway knows whether it should succeed.
//!
//! A carried connection may succeed only once the real server has accepted, or a client would never try its
//! next address. But holding up the system call for that long would stall an event loop. So the client's socket
//! is connected to a listener whose queue is full. The kernel drops its SYN, and to the client that looks like
//! any distant server that has not answered yet. Then one of two things happens:
//!
//! - *The server accepts.* The gateway connects to the client's socket, from the listener's own address. TCP
//!   takes two crossing SYNs for one connection, a *simultaneous open*, and both ends are connected at once.
//! - *It does not.* The listener is closed, and the client's next SYN is refused.
//!
//! The listener never accepts anyone, so no other user of the machine can come in by it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

/// With a backlog of one, Linux queues two connections.
const BACKLOG: i32 = 1;
const QUEUED: usize = 2;
const PATIENCE: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

pub struct Rendezvous {
    listener: Socket,
    address: SocketAddr,
    /// While the gateway holds this, nobody else can take the client's port and be connected in its place.
    client: Socket,
}

/// Starts a connection without waiting for it. `Err` if it has failed already, as one does on this machine or
/// with no route.
pub fn begin_connecting(socket: &Socket, to: SocketAddr) -> io::Result<()> {
    match socket.connect(&to.into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
        _ => socket.take_error()?.map_or(Ok(()), Err),
    }
}

pub fn tcp_socket_for(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn sharing_its_port(address: SocketAddr) -> io::Result<Socket> {
    let socket = tcp_socket_for(address)?;
    socket.set_reuse_port(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn address_of(socket: &Socket) -> io::Result<SocketAddr> {
    let address = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
    Ok(SocketAddr::new(address.ip().to_canonical(), address.port()))
}

fn wait_until(socket: &Socket, is_ready: PollFlags) -> io::Result<()> {
    let polled = &mut [PollFd::new(socket, is_ready)];
    match rustix::io::retry_on_intr(|| poll(polled, Some(&PATIENCE)))? {
        0 => Err(io::ErrorKind::TimedOut.into()),
        _ => socket.take_error()?.map_or(Ok(()), Err),
    }
}

impl Rendezvous {
    /// Puts the client's socket, which meant to reach `dialled`, in progress.
    pub fn begin(client: Socket, dialled: SocketAddr) -> io::Result<Self> {
        let is_ipv6 = dialled.ip().to_canonical().is_ipv6();
        let loopback =
            if is_ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
        let listener = sharing_its_port(SocketAddr::new(loopback, 0))?;
        listener.listen(BACKLOG)?;
        let address = address_of(&listener)?;
        for _ in 0..QUEUED {
            let filler = tcp_socket_for(address)?;
            begin_connecting(&filler, address)?;
            wait_until(&filler, PollFlags::OUT)?;
        }

        // An IPv6 socket that dialled an IPv4 address needs loopback's in the same spelling.
        let target = match dialled {
            SocketAddr::V6(_) if !is_ipv6 => {
                (Ipv4Addr::LOCALHOST.to_ipv6_mapped(), address.port()).into()
            }
            _ => address,
        };
        let was_nonblocking = client.nonblocking()?;
        client.set_nonblocking(true)?;
        let begun = begin_connecting(&client, target);
        client.set_nonblocking(was_nonblocking)?;
        begun.map(|()| Self { listener, address, client })
    }

    /// Completes the client's connection, and returns the gateway's end of it. Dropping this refuses it instead.
    pub async fn complete(self) -> io::Result<tokio::net::TcpStream> {
        let own_end = sharing_its_port(self.address)?;
        begin_connecting(&own_end, address_of(&self.client)?)?;
        let own_end = connected(own_end).await;
        drop(self.listener);
        own_end
    }

    /// Tries the whole trick once, since a firewall or an unusual kernel may not allow it.
    pub fn try_out() -> io::Result<()> {
        let anywhere = (Ipv4Addr::LOCALHOST, 0).into();
        let rendezvous = Self::begin(tcp_socket_for(anywhere)?, anywhere)?;
        let own_end = sharing_its_port(rendezvous.address)?;
        begin_connecting(&own_end, address_of(&rendezvous.client)?)?;
        wait_until(&own_end, PollFlags::OUT)
    }
}

/// Waits for a connection that has been begun.
pub async fn connected(socket: Socket) -> io::Result<tokio::net::TcpStream> {
    let stream = tokio::net::TcpStream::from_std(socket.into())?;
    stream.writable().await?;
    if let Some(error) = stream.take_error()? {
        return Err(error);
    }
    // Nagle's algorithm would hold back each small streamed event.
    stream.set_nodelay(true)?;
    Ok(stream)
}

#[cfg(target_os = "linux")]
#[cfg(test)]
mod tests {
    use std::io::Read;

    use tokio::io::AsyncWriteExt;

    use super::*;

    fn in_progress() -> (Socket, Rendezvous) {
        let dialled = (Ipv4Addr::new(192, 0, 2, 1), 443).into();
        let client = tcp_socket_for(dialled).unwrap();
        let rendezvous = Rendezvous::begin(client.try_clone().unwrap(), dialled).unwrap();
        assert!(client.peer_addr().is_err(), "it is connected already");
        (client, rendezvous)
    }

    #[tokio::test]
    async fn a_connection_succeeds_only_when_it_is_completed() {
        let (mut client, rendezvous) = in_progress();
        rendezvous.complete().await.unwrap().write_all(b"hello").await.unwrap();
        client.set_nonblocking(false).unwrap();
        let mut received = String::new();
        client.read_to_string(&mut received).unwrap();
        assert_eq!(received, "hello");
    }

    #[test]
    fn one_that_is_given_up_is_refused() {
        let (client, rendezvous) = in_progress();
        drop(rendezvous);
        let error = wait_until(&client, PollFlags::OUT).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
