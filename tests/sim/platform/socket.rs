//! The calls on simulated sockets. Another thread may get in before each.

use rustix::io::Errno;

use super::sealed::{SealedFile, process_id};
use crate::error::Result;
use crate::machine::sockets::{self, File, Sockets};
use crate::machine::{heap, scheduler};
use crate::network::{Edge, SocketPlace};

pub(crate) struct PassedFile(pub(super) File);

pub(crate) struct Socket(usize);

fn call<R>(work: impl FnOnce(&mut Sockets) -> R) -> R {
    scheduler::step();
    sockets::with(work)
}

impl Socket {
    pub fn connect(place: SocketPlace) -> Result<Self, Errno> {
        call(|all| all.connect(scheduler::process(), place)).map(Self)
    }

    pub fn listen(place: SocketPlace) -> Result<(Self, SocketPlace), Errno> {
        let (index, place) = call(|all| all.listen(scheduler::process(), place))?;
        Ok((Self(index), place))
    }

    pub fn placeholder() -> Result<Self, Errno> {
        Ok(Self(call(|all| all.open(scheduler::process()))))
    }

    pub fn accept(&self) -> Result<Self, Errno> {
        call(|all| all.accept(self.0)).map(Self)
    }

    pub fn send(&self, bytes: &[u8]) -> Result<usize, Errno> {
        call(|all| {
            all.admit(self.0, bytes.len()).inspect(|&len| all.send(self.0, &bytes[..len], None))
        })
    }

    /// # Safety
    /// Each part is readable.
    pub unsafe fn send_parts(&self, parts: &[libc::iovec]) -> Result<usize, Errno> {
        call(|all| {
            let len = all.admit(self.0, parts.iter().map(|part| part.iov_len).sum())?;
            let mut bytes = Vec::with_capacity(len);
            for part in parts.iter().filter(|part| part.iov_len > 0) {
                let (start, taken) = (part.iov_base.cast(), part.iov_len.min(len - bytes.len()));
                if !heap::is_live(start, taken) {
                    scheduler::fail(format_args!("a socket is given memory that is freed"));
                }
                // SAFETY: the caller vouches for the part, and no other thread runs.
                bytes.extend(unsafe { std::slice::from_raw_parts(start, taken) });
            }
            all.send(self.0, &bytes, None);
            Ok(len)
        })
    }

    pub fn send_file(&self, bytes: &[u8], file: &SealedFile) -> bool {
        call(|all| {
            let fits = all.neighbour(self.0).is_some()
                && all.admit(self.0, bytes.len()) == Ok(bytes.len());
            if fits {
                all.send(self.0, bytes, Some(file.addresses()));
            }
            fits
        })
    }

    pub fn receive(&self, room: &mut [u8]) -> Result<(usize, Option<PassedFile>), Errno> {
        call(|all| all.receive(self.0, room)).map(|(len, file)| (len, file.map(PassedFile)))
    }

    pub fn shut_down(&self) {
        call(|all| all.shut_down(self.0));
    }

    pub fn own_process(&self) -> Option<u32> {
        call(|all| all.neighbour(self.0)).map(process_id)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        call(|all| all.close(self.0));
    }
}

pub(crate) struct Poller(usize);

impl Poller {
    pub fn new() -> Result<Self> {
        Ok(Self(sockets::with(Sockets::new_poller)))
    }

    pub fn watch(&self, socket: &Socket, token: u64) -> Result<(), Errno> {
        call(|all| all.watch(self.0, socket.0, token));
        Ok(())
    }

    pub fn take_edges(&self, mut take: impl FnMut(u64, Edge)) -> bool {
        let edges = call(|all| all.take_edges(self.0));
        edges.iter().for_each(|&(token, edge)| take(token, edge));
        !edges.is_empty()
    }

    pub(super) fn has_edges(&self) -> bool {
        sockets::with(|all| all.has_edges(self.0))
    }
}

/// No simulated device has a link-local address.
pub(crate) fn link_scopes() -> Vec<u32> {
    Vec::new()
}
