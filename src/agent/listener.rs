//! Takes calls, and keeps the callers that have yet to show a secret. Each of those strangers costs a
//! socket and a few bytes, for a limited time.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, sockopt};

use super::greeting::{Greeting, Refusal, write_answer};
use super::sockets::{self, Open, Sockets};
use crate::config::Settings;
use crate::error::{Result, error};
use crate::memory::{SealedFile, Uninherited, send_file};
use crate::platform;
use crate::transport::{Line, Socket};

/// One more pushes out the oldest.
pub(super) const MOST_STRANGERS: usize = 256;
const TIME_TO_GREET: Duration = Duration::from_secs(10);
/// So that a flood of calls cannot keep the agent from its peers.
const CALLS_PER_ROUND: usize = 8;
/// The kernel lowers this to what it allows.
const BACKLOG: i32 = 4096;
/// The listening sockets have this token, and strangers those above it. Peers have theirs below.
pub(super) const FIRST_TOKEN: u64 = 1 << 32;

/// Where an agent is to listen.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    address: SocketAddr,
    /// Whether the processes of this host are offered shared memory.
    shm: bool,
}

impl Place {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self { address: settings.listen_address()?, shm: settings.shm })
    }
}

pub(super) struct Listener {
    pub address: SocketAddr,
    /// Each with whether it is the one for this host.
    ears: Vec<(Open, bool)>,
    has_calls: bool,
    /// Oldest first, and so in the order of their tokens.
    strangers: VecDeque<Stranger>,
    /// The tokens of those that may have said something.
    speaking: Vec<u64>,
    last_token: u64,
}

pub(super) struct Stranger {
    socket: Open,
    is_local: bool,
    token: u64,
    since: Instant,
    said: Vec<u8>,
}

impl Listener {
    pub fn new(place: Place, agent: u128, sockets: &Sockets) -> Result<Self> {
        let listen = || -> io::Result<_> {
            let socket = sockets::open(sockets::family_of(place.address))?;
            sockopt::set_socket_reuseaddr(&socket, true)?;
            net::bind(&socket, &place.address)?;
            let address = net::getsockname(&socket)?.try_into()?;
            let mut ears = vec![(socket, false)];
            if place.shm {
                ears.push((sockets::open(AddressFamily::UNIX)?, true));
                net::bind(&ears[1].0, &sockets::local_address(agent))?;
            }
            for (socket, _) in &ears {
                net::listen(socket, BACKLOG)?;
                sockets.watch(socket, FIRST_TOKEN)?;
            }
            Ok((address, ears))
        };
        let (address, ears) = listen().map_err(|cause| {
            error!(Resource, "cannot listen on {} (see ONESIDED_LISTEN): {cause}", place.address)
        })?;
        let (strangers, speaking) = Default::default();
        Ok(Self { address, ears, has_calls: false, strangers, speaking, last_token: FIRST_TOKEN })
    }

    pub fn note_edge(&mut self, token: u64) {
        match token {
            FIRST_TOKEN => self.has_calls = true,
            _ => self.speaking.push(token),
        }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        self.has_calls || !self.speaking.is_empty()
    }

    /// Drops the strangers whose time is up, and tries again the calls that found no descriptor.
    pub fn tidy(&mut self, sockets: &Sockets) {
        let now = platform::now();
        while self.strangers.pop_front_if(|oldest| now - oldest.since > TIME_TO_GREET).is_some() {}
        self.accept(sockets);
    }

    /// Takes some calls, and returns the callers that have finished their greeting.
    pub fn poll(&mut self, sockets: &Sockets) -> Vec<(Stranger, Greeting)> {
        if self.has_calls {
            self.accept(sockets);
        }
        let speaking = std::mem::take(&mut self.speaking);
        speaking.into_iter().filter_map(|token| self.hear(token)).collect()
    }

    fn accept(&mut self, sockets: &Sockets) {
        self.has_calls = false;
        for (ear, is_local) in &self.ears {
            self.has_calls |= (0..CALLS_PER_ROUND).all(|_| {
                let socket = match net::accept_with(ear, sockets::FLAGS) {
                    Ok(socket) => Uninherited::new(socket),
                    Err(Errno::AGAIN) => return false,
                    Err(Errno::CONNABORTED | Errno::INTR) => return true,
                    // Descriptors have run out, and those of silent strangers are the first to go.
                    Err(_) => {
                        let is_silent =
                            |oldest: &mut Stranger| !self.speaking.contains(&oldest.token);
                        return self.strangers.pop_front_if(is_silent).is_some();
                    }
                };
                self.last_token += 1;
                let (token, since, is_local) = (self.last_token, platform::now(), *is_local);
                if sockets.watch(&socket, token).is_ok() {
                    self.strangers.drain(..self.strangers.len().saturating_sub(MOST_STRANGERS - 1));
                    self.strangers.push_back(Stranger {
                        socket,
                        is_local,
                        token,
                        since,
                        said: vec![],
                    });
                    self.speaking.push(token);
                }
                true
            });
        }
    }

    fn hear(&mut self, token: u64) -> Option<(Stranger, Greeting)> {
        let index = self.strangers.binary_search_by_key(&token, |stranger| stranger.token).ok()?;
        let stranger = &mut self.strangers[index];
        while stranger.said.len() < Greeting::LEN {
            let room = &mut [0; Greeting::LEN][stranger.said.len()..];
            match net::recv(&stranger.socket, &mut *room, RecvFlags::empty()) {
                Ok((len @ 1.., _)) => stranger.said.extend(&room[..len]),
                Err(Errno::AGAIN) => return None,
                _ => break,
            }
        }
        let stranger = self.strangers.remove(index)?;
        match Greeting::from_bytes(&stranger.said)? {
            Ok(greeting) => return Some((stranger, greeting)),
            Err(refusal) => stranger.refuse(refusal),
        }
        None
    }
}

impl Stranger {
    /// A new socket has room for an answer, and a caller that gets none learns as much.
    pub fn refuse(self, refusal: Refusal) {
        let _ = net::send(&self.socket, &write_answer(Some(refusal)), SendFlags::NOSIGNAL);
    }

    pub fn welcome(self) -> Option<Line> {
        let answer = write_answer(None);
        if !self.is_local {
            net::send(&self.socket, &answer, SendFlags::NOSIGNAL).ok()?;
            return Some(Line::over_stream(Socket::new(self.socket)));
        }
        let Ok(rings) = SealedFile::new(Line::SHARED_SIZE, true) else {
            self.refuse(Refusal::Full);
            return None;
        };
        send_file(self.socket.as_fd(), &answer, rings.as_fd(), SendFlags::DONTWAIT).ok()?;
        Some(Line::over_rings(Socket::new(self.socket), rings.view().clone(), false))
    }
}
