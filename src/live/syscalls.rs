//! The system calls that no crate wraps safely. This is the only module with `unsafe`.
//!
//! Each function makes one or two calls and decides nothing. They serve two ends: a child inherits what attestor
//! itself inherited, and attestor is told of a child's every `connect()`.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Resource, Rlimit, Signal, setrlimit};

/// Rust ignores SIGPIPE before `main`, so how it was set is read earlier still.
static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

// SAFETY: the loader calls each function in this section once, and this one needs nothing to be set up.
#[cfg(target_os = "linux")]
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        WAS_SIGPIPE_IGNORED.store(is_ignored(Signal::PIPE), Ordering::Relaxed);
    }
    note_sigpipe
};

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Has the child start with this limit on open files, and with SIGPIPE as attestor found it.
pub fn hand_down(command: &mut Command, open_files: Rlimit) {
    let ignores_sigpipe = WAS_SIGPIPE_IGNORED.load(Ordering::Relaxed);
    // SAFETY: the closure runs between `fork` and `exec`, where it takes no lock and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            if ignores_sigpipe {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            }
            Ok(setrlimit(Resource::Nofile, open_files)?)
        });
    }
}

/// Seccomp's *user notification*, which `seccomp_unotify(2)` describes.
///
/// A thread loads a filter, which every process that it starts inherits for good. The filter stops each `connect()`
/// before the kernel acts on it, and queues it on a *listener*. Whoever holds that answers each one: the call either
/// goes ahead, or returns an error without being made. Once the listener is closed, each fails with `ENOSYS`.
#[cfg(target_os = "linux")]
pub mod seccomp {
    use std::io;
    use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
    use rustix::io::Errno;

    /// How the kernel's audit names this architecture. System calls have other numbers on each.
    const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
        Some(0xc000_003e)
    } else if cfg!(target_arch = "aarch64") {
        Some(0xc000_00b7)
    } else {
        None
    };

    const SYNC_WAKE_UP: libc::c_ulong = 1;

    pub struct ConnectListener(OwnedFd);

    /// A `connect()` whose thread waits for an answer.
    pub struct StoppedConnect {
        id: u64,
        pub thread: u32,
        pub descriptor: i32,
        /// Where its `sockaddr` is in the caller's memory.
        pub address_at: u64,
        pub address_bytes: usize,
    }

    fn filter(architecture: u32) -> [sock_filter; 6] {
        let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
        let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
        let skip_unless = |value, steps| step(BPF_JMP | BPF_JEQ | BPF_K, value, steps);
        [
            load(std::mem::offset_of!(libc::seccomp_data, arch)),
            skip_unless(architecture, 3),
            load(std::mem::offset_of!(libc::seccomp_data, nr)),
            skip_unless(libc::SYS_connect as u32, 1),
            step(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0),
            step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
        ]
    }

    impl ConnectListener {
        /// Loads the filter on the calling thread, which must never connect again itself.
        pub fn load() -> io::Result<Self> {
            let mut steps = filter(ARCHITECTURE.ok_or(io::ErrorKind::Unsupported)?);
            let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
            let load = |further_flags: libc::c_ulong| {
                // Without SPEC_ALLOW, older kernels slow every filtered process down.
                let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
                    | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW
                    | further_flags;
                let mode = libc::SECCOMP_SET_MODE_FILTER;
                // SAFETY: `program` and its steps outlive the call, which copies them.
                match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
                    -1 => Err(io::Error::last_os_error()),
                    // SAFETY: the call returns a new descriptor, which nothing else owns.
                    descriptor => Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })),
                }
            };
            // Since Linux 5.19, a signal need not interrupt a call while it is being answered.
            let listener =
                load(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| load(0))?;
            // Until a call is received, a signal still makes it fail with EINTR. Since Linux 6.6 the caller can hand its
            // processor straight to the listener's thread, which leaves only microseconds for that.
            // SAFETY: this request takes its flags by value.
            unsafe {
                libc::ioctl(
                    listener.0.as_raw_fd(),
                    libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                    SYNC_WAKE_UP,
                )
            };
            Ok(listener)
        }

        /// # Safety
        /// `T` must be the type that the request reads or fills in.
        unsafe fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
            // SAFETY: the caller vouches for the type, and the borrow lasts as long as the call.
            match unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) }
            {
                -1 => Err(io::Error::last_os_error()),
                _ => Ok(()),
            }
        }

        /// Waits for the next call. `Err` if its thread died or was interrupted first.
        pub fn receive(&self) -> io::Result<StoppedConnect> {
            // SAFETY: it is plain numbers, and the kernel wants them zeroed.
            let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: this request fills in a `seccomp_notif`.
            unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) }?;
            let [descriptor, address_at, address_bytes, ..] = notice.data.args;
            Ok(StoppedConnect {
                id: notice.id,
                thread: notice.pid,
                descriptor: descriptor as i32,
                address_at,
                address_bytes: address_bytes as u32 as usize,
            })
        }

        /// Whether the thread still waits. If not, its id may be another's by now, and so may all that was read
        /// by that id.
        pub fn is_waiting(&self, call: &StoppedConnect) -> bool {
            // SAFETY: this request reads a `u64`.
            unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id }) }.is_ok()
        }

        /// `Ok` has the kernel make the call as it was asked for. `Err` is what it returns without being made.
        pub fn answer(&self, call: StoppedConnect, answer: Result<(), Errno>) {
            let (error, flags) = match answer {
                Ok(()) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
                Err(errno) => (-errno.raw_os_error(), 0),
            };
            let mut response = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
            // SAFETY: this request reads a `seccomp_notif_resp`. It fails only if the thread no longer waits.
            let _ = unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
        }

        /// Puts `socket` in the caller's process, under the number of the one that it is connecting.
        pub fn replace_socket(
            &self,
            call: &StoppedConnect,
            socket: BorrowedFd,
            closes_on_exec: bool,
        ) -> io::Result<()> {
            let mut request = libc::seccomp_notif_addfd {
                id: call.id,
                flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
                srcfd: socket.as_raw_fd() as u32,
                newfd: call.descriptor as u32,
                newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
            };
            // SAFETY: this request reads a `seccomp_notif_addfd`.
            unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
        }

        /// Whether the kernel has all of the above. The last to come was that request, in Linux 5.9, and a kernel
        /// that has it says that it knows no such call.
        pub fn is_complete(&self) -> bool {
            let none =
                StoppedConnect { id: 0, thread: 0, descriptor: 0, address_at: 0, address_bytes: 0 };
            let replaced = self.replace_socket(&none, self.0.as_fd(), false);
            replaced.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        }
    }

    impl AsFd for ConnectListener {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.0.as_fd()
        }
    }
}
