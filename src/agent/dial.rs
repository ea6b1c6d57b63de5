//! Getting an owner to let this process in. No step of it waits.

use std::fmt::Display;
use std::io;
use std::net::{SocketAddr, SocketAddrV6};

use rustix::io::Errno;

use super::greeting::{ANSWER_LEN, Greeting, read_answer};
use super::handle::Handle;
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::network::SocketPlace;
use crate::platform::{self, PassedFile, SealedFile, Socket, View};
use crate::transport::RingLine;

pub(super) struct Dial {
    /// One for each place where the owner may be.
    attempts: Vec<Attempt>,
    /// What errors call the owner.
    owner: String,
}

struct Attempt {
    socket: Socket,
    is_local: bool,
    unsent: Vec<u8>,
    answer: Vec<u8>,
    rings: Option<PassedFile>,
}

impl Dial {
    /// `kernel` is this process's. With `shm`, an owner on the same one is dialled there first. It may
    /// also be `elsewhere`.
    pub fn start(
        handle: &Handle,
        elsewhere: &[SocketAddr],
        kernel: u64,
        shm: bool,
    ) -> Result<Self> {
        let owner = handle.owner();
        ensure!(
            handle.kernel == kernel || !handle.address.ip().is_loopback(),
            Setting,
            "{owner} is on another host, or ended before this one started, and listens only on loopback; start it with ONESIDED_LISTEN set to a network device"
        );
        let attempt = |place| {
            let unsent = Greeting { agent: handle.agent, key: handle.key }.to_bytes();
            let (socket, is_local) =
                (Socket::connect(place)?, matches!(place, SocketPlace::Host(_)));
            Ok(Attempt { socket, is_local, unsent, answer: Vec::new(), rings: None })
        };
        let local =
            (shm && handle.kernel == kernel).then(|| attempt(SocketPlace::Host(handle.agent)));
        let attempts: Vec<Result<_, Errno>> = match local {
            Some(Ok(local)) => vec![Ok(local)],
            _ => {
                let addresses = [&handle.address].into_iter().chain(elsewhere);
                addresses.copied().flat_map(places).map(attempt).collect()
            }
        };
        let cause = attempts.iter().find_map(|attempt| attempt.as_ref().err().copied());
        match Vec::from_iter(attempts.into_iter().flatten()) {
            none if none.is_empty() => Err(unreachable(&owner, cause.unwrap_or(Errno::NETUNREACH))),
            attempts => Ok(Self { attempts, owner }),
        }
    }

    /// `Some` once the owner has let this process in, with the memory of their rings, or will not.
    pub fn step(&mut self) -> Option<Result<(Socket, Option<View>)>> {
        let mut attempts = self.attempts.iter_mut().enumerate();
        let (index, outcome) = attempts.find_map(|(at, it)| Some((at, it.step(&self.owner)?)))?;
        let Attempt { socket, is_local, rings, .. } = self.attempts.swap_remove(index);
        let map = || {
            let file = rings.ok_or_else(|| error!(Protocol, "{} sent no rings", self.owner))?;
            SealedFile::map(&file, RingLine::SHARED_SIZE, true)
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::PeerFailed && !self.attempts.is_empty() => {
                None
            }
            outcome => Some(outcome.and_then(|()| Ok((socket, is_local.then(map).transpose()?)))),
        }
    }
}

/// A link-local address does not say which of this host's devices leads to it.
fn places(address: SocketAddr) -> Vec<SocketPlace> {
    let SocketAddr::V6(far) = address else { return vec![SocketPlace::Network(address)] };
    let scopes = if far.ip().is_unicast_link_local() { platform::link_scopes() } else { vec![0] };
    let place =
        |scope| SocketPlace::Network(SocketAddrV6::new(*far.ip(), far.port(), 0, scope).into());
    scopes.into_iter().map(place).collect()
}

impl Attempt {
    fn step(&mut self, owner: &str) -> Option<Result<()>> {
        while self.answer.len() < ANSWER_LEN {
            match self.exchange() {
                Ok(1..) => {}
                Ok(0) => return Some(Err(stale(owner, "it hung up"))),
                Err(Errno::AGAIN | Errno::INTR) => return None,
                Err(cause) => return Some(Err(unreachable(owner, cause))),
            }
        }
        Some(match read_answer(&self.answer) {
            Some(answer) => answer.map_err(|refusal| refusal.error(owner)),
            None => Err(stale(owner, "another program has its port")),
        })
    }

    /// Returns how many bytes went or came.
    fn exchange(&mut self) -> Result<usize, Errno> {
        if !self.unsent.is_empty() {
            match self.socket.send(&self.unsent) {
                // An owner without room says so before it hangs up.
                Err(Errno::PIPE | Errno::CONNRESET) => self.unsent.clear(),
                sent => return Ok(self.unsent.drain(..sent?).len()),
            }
        }
        let room = &mut [0; ANSWER_LEN][self.answer.len()..];
        let (len, file) = self.socket.receive(room)?;
        self.answer.extend(&room[..len]);
        self.rings = self.rings.take().or(file);
        Ok(len)
    }
}

fn stale(owner: &str, sign: impl Display) -> Error {
    error!(PeerFailed, "the handle is stale: {owner} has ended ({sign})")
}

fn unreachable(owner: &str, cause: Errno) -> Error {
    match cause {
        Errno::MFILE | Errno::NFILE => error!(Resource, "too many open files; raise `ulimit -n`"),
        Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE => stale(owner, io::Error::from(cause)),
        _ => error!(PeerFailed, "cannot reach {owner}: {cause}"),
    }
}
