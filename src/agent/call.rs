//! Making a line to an owner. No step of it waits.

use std::fmt::Display;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, connect, send};

use super::greeting::{ANSWER_LEN, Greeting, read_answer};
use super::handle::Handle;
use super::sockets::{self, Open};
use crate::error::{Error, Result, ensure, error};
use crate::memory::{SealedFile, receive_file};
use crate::transport::{Line, Socket};

pub(crate) struct Call {
    socket: Open,
    is_local: bool,
    /// What errors call the owner.
    owner: String,
    unsent: Vec<u8>,
    answer: Vec<u8>,
    rings: Option<OwnedFd>,
}

impl Call {
    /// `kernel` is this process's. With `shm`, an owner on the same one is called there first.
    pub fn start(handle: &Handle, kernel: u64, shm: bool) -> Result<Self> {
        let (address, owner) = (handle.address, handle.owner());
        ensure!(
            handle.kernel == kernel || !address.ip().is_loopback(),
            Setting,
            "{owner} is on another host, or ended before this one started, and listens only on loopback; start it with ONESIDED_LISTEN set to a network device"
        );
        let open = |family| {
            sockets::open(family).map_err(|cause| error!(Resource, "cannot open a socket: {cause}"))
        };
        let local = (shm && handle.kernel == kernel).then(|| open(AddressFamily::UNIX));
        let local = (local.transpose()?)
            .filter(|socket| connect(socket, &sockets::local_address(handle.agent)).is_ok());
        let is_local = local.is_some();
        let socket = match local {
            Some(socket) => socket,
            None => {
                let socket = open(sockets::family_of(address))?;
                match connect(&socket, &address) {
                    Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => socket,
                    Err(cause) => return Err(unreachable(&owner, cause)),
                }
            }
        };
        let unsent = Greeting { agent: handle.agent, key: handle.key }.to_bytes();
        Ok(Self { socket, is_local, owner, unsent, answer: Vec::new(), rings: None })
    }

    /// `Some` once the owner has let this process in, or will not.
    pub fn step(&mut self) -> Option<Result<()>> {
        while self.answer.len() < ANSWER_LEN {
            match self.exchange() {
                Ok(1..) => {}
                Ok(0) => return Some(Err(stale(&self.owner, "it hung up"))),
                Err(Errno::AGAIN | Errno::INTR) => return None,
                Err(Errno::MFILE) => {
                    return Some(Err(error!(Resource, "too many open files; raise `ulimit -n`")));
                }
                Err(cause) => return Some(Err(unreachable(&self.owner, cause))),
            }
        }
        Some(match read_answer(&self.answer) {
            Some(answer) => answer.map_err(|refusal| refusal.error(&self.owner)),
            None => Err(stale(&self.owner, "another program has its port")),
        })
    }

    /// Returns how many bytes went or came.
    fn exchange(&mut self) -> Result<usize, Errno> {
        if !self.unsent.is_empty() {
            let sent = send(&self.socket, &self.unsent, SendFlags::NOSIGNAL)?;
            return Ok(self.unsent.drain(..sent).len());
        }
        let room = &mut [0; ANSWER_LEN][self.answer.len()..];
        let (len, file) = receive_file(self.socket.as_fd(), room)?;
        self.answer.extend(&room[..len]);
        self.rings = self.rings.take().or(file);
        Ok(len)
    }

    /// For a call that has succeeded.
    pub(super) fn into_line(self) -> Result<Line> {
        let socket = Socket::new(self.socket);
        if !self.is_local {
            return Ok(Line::over_stream(socket));
        }
        let file = self.rings.ok_or_else(|| error!(Protocol, "{} sent no rings", self.owner))?;
        Ok(Line::over_rings(socket, SealedFile::map(file.as_fd(), Line::SHARED_SIZE, true)?, true))
    }
}

fn stale(owner: &str, sign: impl Display) -> Error {
    error!(PeerFailed, "the handle is stale: {owner} has ended ({sign})")
}

fn unreachable(owner: &str, cause: Errno) -> Error {
    match cause {
        Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE => stale(owner, io::Error::from(cause)),
        _ => error!(PeerFailed, "cannot reach {owner}: {cause}"),
    }
}
