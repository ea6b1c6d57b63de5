//! Takes connections, and keeps the callers that have yet to show a secret. Each of them costs a
//! socket and a few bytes, for a limited time.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::greeting::{Greeting, Refusal, write_answer};
use crate::error::{Result, error};
use crate::network::SocketPlace;
use crate::platform::{self, Poller, SealedFile, Socket, View};
use crate::transport::{FIRST_CLIENT_TOKEN, RingLine};

/// One more pushes out the oldest.
const MOST_CALLERS: usize = 256;
const TIME_TO_GREET: Duration = Duration::from_secs(10);
/// The poller's tokens of the listening sockets. Callers have those above.
const NETWORK: u64 = FIRST_CLIENT_TOKEN;
const HOST: u64 = NETWORK + 1;

pub(super) struct Listener {
    pub address: SocketAddr,
    /// The one for the network, and the one for this host if there is any.
    sockets: Vec<Socket>,
    poller: Arc<Poller>,
    /// Given up when descriptors run out, so that a caller can still be told.
    spare: Option<Socket>,
    /// By token, and so the oldest first.
    callers: BTreeMap<u64, Caller>,
    last_token: u64,
    /// Those that have finished their greeting.
    pub greeted: Vec<(Caller, Greeting)>,
}

pub(super) struct Caller {
    socket: Socket,
    is_local: bool,
    since: Instant,
    said: Vec<u8>,
}

impl Listener {
    /// With `agent`, the processes of this host can reach it by that name too.
    pub fn new(wanted: SocketAddr, agent: Option<u128>, poller: Arc<Poller>) -> Result<Self> {
        let (mut sockets, mut address) = (Vec::new(), wanted);
        let places = [SocketPlace::Network(wanted)].into_iter().chain(agent.map(SocketPlace::Host));
        for (place, token) in places.zip(NETWORK..) {
            let watch = |(socket, place)| poller.watch(&socket, token).map(|()| (socket, place));
            let (socket, place) = Socket::listen(place).and_then(watch).map_err(|cause| {
                error!(Resource, "cannot listen on {wanted} (see ONESIDED_LISTEN): {cause}")
            })?;
            if let SocketPlace::Network(bound) = place {
                address = bound;
            }
            sockets.push(socket);
        }
        let (spare, callers, greeted) = (Socket::placeholder().ok(), BTreeMap::new(), Vec::new());
        Ok(Self { address, sockets, poller, spare, callers, last_token: HOST, greeted })
    }

    /// Drops the callers whose time is up. Returns the tokens under which a connection may have been
    /// left waiting.
    pub fn tidy(&mut self, now: Instant) -> impl Iterator<Item = u64> + use<> {
        self.callers.retain(|_, caller| now - caller.since < TIME_TO_GREET);
        let was_starved = self.spare.is_none();
        self.spare = self.spare.take().or_else(|| Socket::placeholder().ok());
        (NETWORK..).take(if was_starved { self.sockets.len() } else { 0 })
    }

    /// Takes one step for the socket of `token`. True if it may have another.
    pub fn step(&mut self, token: u64) -> bool {
        let Some(listening) = self.sockets.get((token - NETWORK) as usize) else {
            self.hear(token);
            return false;
        };
        let caller = |socket| Caller {
            socket,
            is_local: token == HOST,
            since: platform::now(),
            said: vec![],
        };
        match listening.accept() {
            Ok(socket) => self.admit(caller(socket)),
            Err(Errno::AGAIN) => return false,
            Err(Errno::CONNABORTED | Errno::INTR) => {}
            // Descriptors have run out, and those of silent callers are the first to go.
            Err(_) if !self.callers.is_empty() => self.push_out_oldest(),
            Err(_) => {
                self.spare = None;
                let refused = listening.accept().map(|socket| caller(socket).refuse(Refusal::Full));
                self.spare = Socket::placeholder()
                    .ok()
                    .filter(|_| matches!(refused, Ok(()) | Err(Errno::AGAIN)));
                return refused.is_ok();
            }
        }
        true
    }

    fn admit(&mut self, caller: Caller) {
        self.last_token += 1;
        if self.poller.watch(&caller.socket, self.last_token).is_err() {
            return caller.refuse(Refusal::Full);
        }
        self.callers.insert(self.last_token, caller);
        self.hear(self.last_token);
        if self.callers.len() > MOST_CALLERS {
            self.push_out_oldest();
        }
    }

    fn push_out_oldest(&mut self) {
        let Some(&oldest) = self.callers.keys().next() else { return };
        self.hear(oldest);
        self.callers.remove(&oldest).into_iter().for_each(|caller| caller.refuse(Refusal::Full));
    }

    fn hear(&mut self, token: u64) -> Option<()> {
        let caller = self.callers.get_mut(&token)?;
        while caller.said.len() < Greeting::LEN {
            let room = &mut [0; Greeting::LEN][caller.said.len()..];
            match caller.socket.receive(room) {
                Ok((len @ 1.., _)) => caller.said.extend(&room[..len]),
                Err(Errno::AGAIN) => return None,
                _ => break,
            }
        }
        let caller = self.callers.remove(&token)?;
        match Greeting::from_bytes(&caller.said)? {
            Ok(greeting) => self.greeted.push((caller, greeting)),
            Err(refusal) => caller.refuse(refusal),
        }
        Some(())
    }
}

impl Caller {
    /// A new socket has room for an answer, and a caller that gets none learns as much.
    pub fn refuse(self, refusal: Refusal) {
        // Closing a socket with unread bytes could destroy the answer.
        let _ = self.socket.receive(&mut [0; Greeting::LEN]);
        let _ = self.socket.send(&write_answer(Some(refusal)));
    }

    /// Returns its socket, and the memory of its rings if it is on this host.
    pub fn welcome(self) -> Option<(Socket, Option<View>)> {
        let answer = write_answer(None);
        if !self.is_local {
            return self.socket.send(&answer).is_ok().then_some((self.socket, None));
        }
        let rings = SealedFile::new(RingLine::SHARED_SIZE, true).ok();
        let Some(rings) = rings.filter(|rings| self.socket.send_file(&answer, rings)) else {
            self.refuse(Refusal::Full);
            return None;
        };
        Some((self.socket, Some(rings.view().clone())))
    }
}
