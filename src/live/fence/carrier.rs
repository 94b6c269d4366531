//! Carries a child's direct connections to the gateway, on Linux.
//!
//! The thread that starts the child first loads a seccomp filter, which stops every `connect()` of the child and
//! its descendants. Another thread, the *supervisor*, then deals with each:
//!
//! 1. It reads the address from the caller's memory, and asks the gateway for its fate.
//! 2. Most calls go ahead as they are, which is all that ever happens to UDP and Unix sockets.
//! 3. To carry one, it hands the caller's own socket to the gateway, which puts it in progress towards itself. A
//!    call that does not block then returns `EINPROGRESS`. One that blocks goes ahead: the kernel finds the socket
//!    in progress, ignores the address, and waits for the outcome.
//!
//! So the supervisor never waits for the network, and one connection does not hold up another. This guards against
//! accidents. A program that means to get round it can.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::net::{SocketAddr, SocketAddrV6};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::mpsc::{self, Sender};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, geteuid, pidfd_getfd, pidfd_open};
use socket2::{Domain, Socket, Type};

use super::sockets;
use crate::gateway::{DirectEntrance, DirectFate, Rendezvous};
use crate::live::syscalls::seccomp::{ConnectListener, StoppedConnect};

/// The lengths of a `sockaddr_in`, a `sockaddr_in6`, and a `sockaddr_storage`, which may hold either.
const INTERNET_ADDRESS_BYTES: [usize; 3] = [16, 28, 128];

/// A supervisor that waits to be given its child's filter.
pub struct Carrier(Sender<ConnectListener>);

/// Without `CAP_SYS_ADMIN`, a thread may load a filter only if nothing that it starts can gain privileges. The
/// flag says that this was needed.
fn load_filter() -> io::Result<(ConnectListener, bool)> {
    match ConnectListener::load() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            rustix::thread::set_no_new_privs(true)?;
            Ok((ConnectListener::load()?, true))
        }
        loaded => Ok((loaded?, false)),
    }
}

impl Carrier {
    /// Returns whether carrying stops setuid programs here, or else why this system cannot carry.
    pub fn try_out() -> Result<bool, String> {
        let trial = std::thread::Builder::new().spawn(load_filter).map_err(|it| it.to_string())?;
        let (listener, stops_setuid) = match trial.join() {
            Ok(Ok(loaded)) => loaded,
            Ok(Err(error)) if error.kind() == io::ErrorKind::ResourceBusy => {
                return Err("another program watches these processes by seccomp already".into());
            }
            Ok(Err(error)) => return Err(format!("seccomp is not available ({error})")),
            Err(_) => return Err("seccomp is not available".into()),
        };
        if !listener.is_complete() {
            return Err("it takes Linux 5.9 or later".into());
        }
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let is_root = geteuid().is_root();
        if scope.trim() == "3" || (scope.trim() == "2" && !is_root) {
            return Err("kernel.yama.ptrace_scope keeps attestor from reading addresses".into());
        }
        Rendezvous::try_out().map_err(|error| format!("loopback does not allow it ({error})"))?;
        Ok(stops_setuid && !is_root)
    }

    /// Call it on another thread than the one that will start the child, or the supervisor would be filtered too.
    pub fn start(entrance: DirectEntrance) -> io::Result<Self> {
        let (sender, inbox) = mpsc::channel();
        let network = network_of("self");
        std::thread::Builder::new().spawn(move || {
            if let Ok(listener) = inbox.recv() {
                let (recorded, carried) = Default::default();
                Supervisor { listener, entrance, network, recorded, carried }.serve();
            }
        })?;
        Ok(Self(sender))
    }

    /// From now on, all that the calling thread starts is supervised.
    pub fn cover_this_thread(self) -> io::Result<()> {
        self.0.send(load_filter()?.0).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

struct Supervisor {
    listener: ConnectListener,
    entrance: DirectEntrance,
    /// attestor's own network namespace.
    network: Option<u64>,
    /// The addresses that are on record. `None` stands for those that could not be read.
    recorded: HashSet<Option<SocketAddr>>,
    /// The sockets that have been carried, by inode.
    carried: HashSet<u64>,
}

impl Supervisor {
    /// Returns when no process has the filter any more.
    fn serve(mut self) {
        loop {
            let polled = &mut [PollFd::new(&self.listener, PollFlags::IN)];
            let has_call = rustix::io::retry_on_intr(|| poll(polled, None)).is_ok()
                && polled[0].revents().contains(PollFlags::IN);
            if !has_call {
                return;
            }
            if let Ok(call) = self.listener.receive() {
                let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::CONNREFUSED);
                let answer = self.decide(&call).map_err(errno);
                self.listener.answer(call, answer);
            }
        }
    }

    /// `Ok` lets the call go ahead.
    fn decide(&mut self, call: &StoppedConnect) -> io::Result<()> {
        let to = match read_address(call) {
            Ok(Some(to)) => to,
            // A process may forbid others to read its memory, as ssh-agent does.
            Err(_)
                if INTERNET_ADDRESS_BYTES.contains(&call.address_bytes)
                    && self.listener.is_waiting(call) =>
            {
                return self.record(None);
            }
            Ok(None) | Err(_) => return Ok(()),
        };
        let fate = self.entrance.fate_of(to);
        if fate == DirectFate::Untouched || !is_tcp(call) || !self.listener.is_waiting(call) {
            return Ok(());
        }
        // A sandbox with a network of its own cannot reach the gateway, and must not be given attestor's network.
        if network_of(call.thread) != self.network {
            let stays_inside = to.ip().to_canonical().is_loopback();
            return if stays_inside { Ok(()) } else { self.record(Some(to)) };
        }
        if fate == DirectFate::Recorded { self.record(Some(to)) } else { self.carry(call, to) }
    }

    fn record(&mut self, to: Option<SocketAddr>) -> io::Result<()> {
        if !self.recorded.contains(&to) {
            self.entrance.record(to)?;
            self.recorded.insert(to);
        }
        Ok(())
    }

    fn carry(&mut self, call: &StoppedConnect, to: SocketAddr) -> io::Result<()> {
        // A client may call again, to learn how its connection is doing or because a signal interrupted it.
        let inode = fs::metadata(descriptor_path(call))?.ino();
        if self.carried.contains(&inode) && sockets::is_connecting_or_connected(inode) {
            return Ok(());
        }
        let socket = callers_socket(call).or_else(|_| self.substitute_socket(call, to))?;
        let is_blocking = !socket.nonblocking()?;
        self.carried.insert(rustix::fs::fstat(&socket)?.st_ino);
        self.entrance.carry(socket, to)?;
        if is_blocking { Ok(()) } else { Err(Errno::INPROGRESS.into()) }
    }

    /// Docker does not let a process take another's socket, so there the caller gets a new one in its place. That
    /// loses the old one's options, and any `epoll` registration that was made before the call.
    fn substitute_socket(&self, call: &StoppedConnect, to: SocketAddr) -> io::Result<Socket> {
        let info = fs::read_to_string(format!("/proc/{}/fdinfo/{}", call.thread, call.descriptor))?;
        let flags = field(&info, "flags:").and_then(|it| u32::from_str_radix(it, 8).ok());
        let flags = OFlags::from_bits_retain(flags.ok_or(io::ErrorKind::InvalidData)?);
        let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
        socket.set_nonblocking(flags.contains(OFlags::NONBLOCK))?;
        socket.set_tcp_nodelay(true)?;
        self.listener.replace_socket(call, socket.as_fd(), flags.contains(OFlags::CLOEXEC))?;
        Ok(socket)
    }
}

/// `None` for another family than IPv4 and IPv6.
fn read_address(call: &StoppedConnect) -> io::Result<Option<SocketAddr>> {
    let mut buffer = [0; 28];
    let bytes = &mut buffer[..call.address_bytes.min(28)];
    File::open(format!("/proc/{}/mem", call.thread))?.read_exact_at(bytes, call.address_at)?;
    Ok(parse_address(bytes))
}

fn parse_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let port = u16::from_be_bytes(*port);
    match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => Some((*rest.first_chunk::<4>()?, port).into()),
        libc::AF_INET6 => {
            let (_flow, rest) = rest.split_first_chunk::<4>()?;
            let (address, rest) = rest.split_first_chunk::<16>()?;
            let scope = rest.first_chunk().map_or(0, |scope| u32::from_ne_bytes(*scope));
            Some(SocketAddrV6::new((*address).into(), port, 0, scope).into())
        }
        _ => None,
    }
}

fn descriptor_path(call: &StoppedConnect) -> String {
    format!("/proc/{}/fd/{}", call.thread, call.descriptor)
}

fn is_tcp(call: &StoppedConnect) -> bool {
    let mut name = [0; 32];
    let read = rustix::fs::getxattr(descriptor_path(call), "system.sockprotoname", &mut name);
    read.is_ok() && (name.starts_with(b"TCP") || name.starts_with(b"MPTCP"))
}

fn network_of(process: impl std::fmt::Display) -> Option<u64> {
    Some(fs::metadata(format!("/proc/{process}/ns/net")).ok()?.ino())
}

/// The value that follows a name in one of `/proc`'s files.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

/// The very socket that the caller is connecting, and no copy.
fn callers_socket(call: &StoppedConnect) -> io::Result<Socket> {
    let status = fs::read_to_string(format!("/proc/{}/status", call.thread))?;
    let process = field(&status, "Tgid:").and_then(|it| Pid::from_raw(it.parse().ok()?));
    let process = pidfd_open(process.ok_or(io::ErrorKind::InvalidData)?, PidfdFlags::empty())?;
    Ok(pidfd_getfd(process, call.descriptor, PidfdGetfdFlags::empty())?.into())
}
