//! Stream sockets that never block, and the set that watches them.

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, SendFlags, Shutdown, SocketAddrAny, SocketAddrUnix, SocketFlags,
    SocketType, sockopt,
};

use crate::error::{Result, error};
use crate::memory::{SealedFile, Uninherited, receive_file, send_file};
use crate::network::{Edge, SocketPlace};

/// A host that answers nothing for this long, or a process that takes nothing, is given up.
const SILENCE: Duration = Duration::from_secs(30);
const PROBE_PERIOD: Duration = Duration::from_secs(5);
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// The kernel lowers this to what it allows.
const BACKLOG: i32 = 4096;

/// A [`SealedFile`] of another process's, which came through a socket.
pub(crate) type PassedFile = OwnedFd;

pub(crate) struct Socket(Uninherited<OwnedFd>);

impl Socket {
    /// The connection may still be under way, and then fails the first send if it cannot be made.
    pub fn connect(place: SocketPlace) -> Result<Self, Errno> {
        let (socket, address) = Self::open(place)?;
        match net::connect(&socket.0, &address) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(socket),
            Err(cause) => Err(cause),
        }
    }

    /// Returns the place too, with the port that the system has picked.
    pub fn listen(place: SocketPlace) -> Result<(Self, SocketPlace), Errno> {
        let (socket, address) = Self::open(place)?;
        sockopt::set_socket_reuseaddr(&socket.0, true)?;
        net::bind(&socket.0, &address)?;
        net::listen(&socket.0, BACKLOG)?;
        let bound = SocketAddr::try_from(net::getsockname(&socket.0)?);
        Ok((socket, bound.map_or(place, SocketPlace::Network)))
    }

    /// Holds a descriptor, for when there are no others.
    pub fn placeholder() -> Result<Self, Errno> {
        Ok(Self::open(SocketPlace::Host(0))?.0)
    }

    fn open(place: SocketPlace) -> Result<(Self, SocketAddrAny), Errno> {
        let address: SocketAddrAny = match place {
            SocketPlace::Network(address) => address.into(),
            // An abstract name needs no file system, and goes with its socket.
            SocketPlace::Host(name) => {
                let name = format!("onesided-agent-{name:032x}");
                SocketAddrUnix::new_abstract_name(name.as_bytes())?.into()
            }
        };
        let socket = net::socket_with(address.address_family(), SocketType::STREAM, FLAGS, None)?;
        if address.address_family() != AddressFamily::UNIX {
            // An accepted socket inherits these from its listener.
            sockopt::set_tcp_nodelay(&socket, true)?;
            sockopt::set_socket_keepalive(&socket, true)?;
            sockopt::set_tcp_keepidle(&socket, PROBE_PERIOD)?;
            sockopt::set_tcp_keepintvl(&socket, PROBE_PERIOD)?;
            sockopt::set_tcp_user_timeout(&socket, SILENCE.as_millis() as u32)?;
        }
        if address.address_family() == AddressFamily::INET6 {
            // Whatever the host's default is, `::` stands for all its addresses.
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        Ok((Self(Uninherited::new(socket)), address))
    }

    pub fn accept(&self) -> Result<Self, Errno> {
        net::accept_with(&self.0, FLAGS).map(|socket| Self(Uninherited::new(socket)))
    }

    pub fn send(&self, bytes: &[u8]) -> Result<usize, Errno> {
        net::send(&self.0, bytes, SendFlags::NOSIGNAL)
    }

    /// Others may be writing to the parts, so no slice may point to them.
    ///
    /// # Safety
    /// Each part is readable.
    pub unsafe fn send_parts(&self, parts: &[libc::iovec]) -> Result<usize, Errno> {
        // SAFETY: a zeroed header is an empty one, and the kernel only reads the parts.
        let sent = unsafe {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (parts.as_ptr().cast_mut(), parts.len() as _);
            libc::sendmsg(self.0.as_raw_fd(), &message, libc::MSG_NOSIGNAL)
        };
        usize::try_from(sent)
            .map_err(|_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
    }

    /// Sends a few bytes with a file, to a process on this host. False if they cannot go.
    pub fn send_file(&self, bytes: &[u8], file: &SealedFile) -> bool {
        let send = |file| send_file(self.0.as_fd(), bytes, file, SendFlags::DONTWAIT).is_ok();
        file.descriptor().is_some_and(send)
    }

    /// Returns how many bytes came, which is 0 at the end, and any file that came with them. A read
    /// stops at such bytes. If the file finds no descriptor, both are lost with [`Errno::MFILE`].
    pub fn receive(&self, room: &mut [u8]) -> Result<(usize, Option<PassedFile>), Errno> {
        receive_file(self.0.as_fd(), room)
    }

    /// Both ends find the end of the stream.
    pub fn shut_down(&self) {
        let _ = self.0.get().map(|socket| net::shutdown(socket, Shutdown::Both));
    }

    /// The id of the process at the other end, if that is this user's on this host.
    pub fn own_process(&self) -> Option<u32> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (socket, mut len) = (self.0.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
        let option = (&raw mut peer).cast();
        // SAFETY: the option has this type and size.
        let status = unsafe {
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, option, &mut len)
        };
        (status == 0 && peer.pid > 0 && peer.uid == rustix::process::geteuid().as_raw())
            .then_some(peer.pid as u32)
    }
}

/// Reports the changes of sockets, each once. It is readable while some has not been taken.
pub(crate) struct Poller(Uninherited<OwnedFd>);

impl Poller {
    pub fn new() -> Result<Self> {
        let set = epoll::create(CreateFlags::CLOEXEC)
            .map_err(|cause| error!(Resource, "cannot create an event descriptor: {cause}"))?;
        Ok(Self(Uninherited::new(set)))
    }

    /// Reports the socket's edges under `token`, in place of any earlier one, until it is closed.
    /// Its present state is the first.
    pub fn watch(&self, Socket(socket): &Socket, token: u64) -> Result<(), Errno> {
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        let token = EventData::new_u64(token);
        epoll::add(&self.0, socket, token, flags)
            .or_else(|_| epoll::modify(&self.0, socket, token, flags))
    }

    /// Takes some edges, and never waits. True if there were any.
    pub fn take_edges(&self, mut take: impl FnMut(u64, Edge)) -> bool {
        let mut room = [MaybeUninit::uninit(); 64];
        let Ok((events, _)) = epoll::wait(&self.0, &mut room, Some(&Timespec::default())) else {
            return false;
        };
        for &epoll::Event { flags, data, .. } in &*events {
            let ending = flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
            take(data.u64(), Edge { readable: flags.contains(EventFlags::IN), ending });
        }
        !events.is_empty()
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The indices of the devices on which a link-local address may be found.
pub(crate) fn link_scopes() -> Vec<u32> {
    let devices = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let with_address = devices.filter(|device| device.ip().is_ipv6() && device.is_link_local());
    let scopes = std::collections::BTreeSet::from_iter(with_address.filter_map(|it| it.index));
    scopes.into_iter().collect()
}
