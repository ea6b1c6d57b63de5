//! The one socket through which the processes of a host find, wake and watch each other.
//!
//! An empty datagram wakes its owner. One that holds the owner's secret and a socket is answered
//! there with the arena's file. That works across user and process namespaces, as `/proc` does not.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::Arc;
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::SendFlags;

use super::arena::Arena;
use super::foreign::Token;
use super::fork::Uninherited;
use super::header::ArenaHeader;
use super::identity::Identity;
use super::neighbour::{Neighbour, Ringer};
use super::passing::{receive_file, send_file};
use crate::error::{Result, error};

/// So that a flood of datagrams cannot keep the owner from its work.
const BURST: usize = 64;

/// Neighbours take its closing for the death of its owner.
pub(crate) struct Doorbell {
    identity: Identity,
    arena: Arc<Arena>,
    socket: Uninherited<UnixDatagram>,
    ringer: Arc<Ringer>,
    /// What the proof in the arena's header points to.
    token: Token,
}

impl Doorbell {
    pub fn new(arena: Arc<Arena>) -> Result<Self> {
        let (header, _) = arena.allocate_for_good(size_of::<ArenaHeader>())?;
        let token = Token::new()?;
        let open = || -> io::Result<Self> {
            let identity = Identity::new(header.offset)?;
            let socket = Uninherited::new(UnixDatagram::bind_addr(&identity.address())?);
            socket.set_nonblocking(true)?;
            Ok(Self { identity, arena, socket, ringer: Arc::new(Ringer::new()?), token })
        };
        let doorbell =
            open().map_err(|cause| error!(Resource, "cannot open a Unix socket: {cause}"))?;
        doorbell.owner()?.header().publish(doorbell.token.proof());
        Ok(doorbell)
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    /// This process, as its neighbours see it.
    pub fn owner(&self) -> Result<Neighbour> {
        Neighbour::new(&self.identity, self.arena.file(), self.ringer.clone())
            .inspect(Neighbour::sign)
    }

    /// Waits until the other process [answers](Self::answer). `None` if it is on another host.
    pub fn reach(&self, other: &Identity) -> Result<Option<Neighbour>> {
        if !self.identity.may_neighbour(other) {
            return Ok(None);
        }
        let file = ask_for_file(other)
            .map_err(|cause| error!(Resource, "cannot get a neighbour's memory: {cause}"))?;
        file.map(|file| Neighbour::new(other, file.as_fd(), self.ringer.clone())).transpose()
    }

    /// Takes in what has arrived. It never waits; the descriptor is readable when there is more.
    pub fn answer(&self) {
        let mut secret = [0; 16];
        for _ in 0..BURST {
            match receive_file(self.as_fd(), &mut secret) {
                Ok((16, Some(asker))) if secret == self.identity.secret => {
                    // The asker learns of a failure when its socket closes.
                    let _ = send_file(asker.as_fd(), &[0], self.arena.file(), SendFlags::DONTWAIT);
                }
                Err(Errno::AGAIN) => return,
                _ => {}
            }
        }
    }

    /// Answers on another thread while `work` runs, which is told if that thread did not start.
    pub fn answer_during<T>(&self, work: impl FnOnce(Result<()>) -> T) -> T {
        thread::scope(|scope| {
            let start = || -> io::Result<_> {
                let (stop, stopper) = UnixStream::pair()?;
                let (stop, stopper) = (Uninherited::new(stop), Uninherited::new(stopper));
                thread::Builder::new().spawn_scoped(scope, move || self.answer_until(&stop))?;
                Ok(stopper)
            };
            match start() {
                Ok(_stops_on_drop) => work(Ok(())),
                Err(cause) => work(Err(error!(Resource, "cannot answer neighbours: {cause}"))),
            }
        })
    }

    fn answer_until(&self, stop: &UnixStream) {
        let mut watched = [PollFd::new(stop, PollFlags::IN), PollFd::new(self, PollFlags::IN)];
        while watched[0].revents().is_empty() {
            let _ = poll(&mut watched, None);
            self.answer();
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn ask_for_file(owner: &Identity) -> io::Result<Option<OwnedFd>> {
    let doorbell = UnixDatagram::unbound()?;
    if doorbell.connect_addr(&owner.address()).is_err() {
        return Ok(None);
    }
    let (near_end, far_end) = UnixStream::pair()?;
    send_file(doorbell.as_fd(), &owner.secret, far_end.as_fd(), SendFlags::empty())?;
    // The owner now has the only other end, so its death or refusal ends the wait.
    drop((doorbell, far_end));
    let (_, file) = receive_file(near_end.as_fd(), &mut [0])?;
    file.map(Some).ok_or_else(|| io::Error::other("it has ended, or has too many open files"))
}
