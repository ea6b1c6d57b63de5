//! An agent's sockets: their options, and the one `epoll` set that watches them all.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use crate::error::{Result, error};
use crate::memory::Uninherited;

/// A host that answers nothing for this long, or a process that takes nothing, is given up.
const SILENCE: Duration = Duration::from_secs(30);
const PROBE_PERIOD: Duration = Duration::from_secs(5);
pub(super) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(super) type Open = Uninherited<OwnedFd>;

pub(super) fn open(family: AddressFamily) -> io::Result<Open> {
    let socket = rustix::net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
    if family != AddressFamily::UNIX {
        // An accepted socket inherits these from its listener.
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, PROBE_PERIOD)?;
        sockopt::set_tcp_keepintvl(&socket, PROBE_PERIOD)?;
        sockopt::set_tcp_user_timeout(&socket, SILENCE.as_millis() as u32)?;
    }
    Ok(Uninherited::new(socket))
}

pub(super) fn family_of(address: std::net::SocketAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }
}

/// Where the processes of its host find an agent. It needs no file system, and goes with its socket.
pub(super) fn local_address(agent: u128) -> SocketAddrUnix {
    SocketAddrUnix::new_abstract_name(format!("onesided-agent-{agent:032x}").as_bytes())
        .expect("the name is short")
}

/// A change in a socket's state.
pub(super) struct Edge {
    pub token: u64,
    pub readable: bool,
    pub ending: bool,
}

/// Readable while some edge has not been taken.
#[derive(Clone)]
pub(crate) struct Sockets(pub Arc<Open>);

impl Sockets {
    pub fn new() -> Result<Self> {
        let set = epoll::create(CreateFlags::CLOEXEC)
            .map_err(|cause| error!(Resource, "cannot create an event descriptor: {cause}"))?;
        Ok(Self(Arc::new(Uninherited::new(set))))
    }

    /// Reports the socket's edges under `token`, in place of any earlier one, until it is closed.
    pub(super) fn watch(&self, socket: impl AsFd, token: u64) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        let (set, token) = (self.0.as_fd(), EventData::new_u64(token));
        Ok(epoll::add(set, &socket, token, flags)
            .or_else(|_| epoll::modify(set, &socket, token, flags))?)
    }

    /// Never waits. True if there were any.
    pub(super) fn take_edges(&self, mut take: impl FnMut(Edge)) -> bool {
        let mut room = [MaybeUninit::uninit(); 64];
        let Ok((events, _)) = epoll::wait(&*self.0, &mut room, Some(&Timespec::default())) else {
            return false;
        };
        for &epoll::Event { flags, data, .. } in &*events {
            let ending = flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
            take(Edge { token: data.u64(), readable: flags.contains(EventFlags::IN), ending });
        }
        !events.is_empty()
    }
}
