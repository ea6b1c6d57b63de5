//! A part of another process's own memory, which the kernel reads for as long as a token stands.
//!
//! Each read ends with the token. That shows that the owner had not taken the memory back, and that
//! its process id had not passed to another. Only a process that may debug the owner can read at all.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::foreign::Pairing;

/// Where the memory and its token lie in their owner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LoanTerms {
    pub base: u64,
    pub token_at: u64,
    pub token: u64,
}

pub(crate) struct Loan {
    owner: libc::pid_t,
    terms: LoanTerms,
    has_failed: AtomicBool,
}

/// The process at the other end of a Unix socket, if it is this user's.
pub(crate) fn own_process_at(socket: BorrowedFd) -> Option<libc::pid_t> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (socket, mut len) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the option has this type and size.
    let status = unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        )
    };
    (status == 0 && peer.pid > 0 && peer.uid == rustix::process::geteuid().as_raw())
        .then_some(peer.pid)
}

impl Loan {
    /// The most pairings in one read.
    pub const MOST: usize = 64;

    /// `None` if the kernel refuses, as under Yama or seccomp.
    pub fn new(owner: libc::pid_t, terms: LoanTerms) -> Option<Self> {
        let loan = Self { owner, terms, has_failed: AtomicBool::new(false) };
        // SAFETY: there are no blocks.
        unsafe { loan.read(&[]) }.then_some(loan)
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Reads blocks whose far ends are offsets. After a failure they hold zeros, since what the kernel
    /// found may have been put to another use.
    ///
    /// # Safety
    /// Each block here is writable.
    pub unsafe fn read(&self, pairings: &[Pairing]) -> bool {
        let (LoanTerms { base, token_at, token }, mut found) = (self.terms, !self.terms.token);
        let mut vectors = [[const { std::mem::MaybeUninit::uninit() }; Self::MOST + 1]; 2];
        let last = ((&raw mut found).cast(), token_at, size_of::<u64>());
        let blocks = pairings
            .iter()
            .map(|block| (block.here, base.wrapping_add(block.there as u64), block.len));
        let mut bytes = 0;
        for (nth, (here, there, iov_len)) in blocks.chain([last]).enumerate() {
            vectors[0][nth].write(libc::iovec { iov_base: here.cast(), iov_len });
            vectors[1][nth].write(libc::iovec { iov_base: there as *mut _, iov_len });
            bytes += iov_len;
        }
        let [here, there] = vectors.each_ref().map(|side| side.as_ptr().cast());
        let count = pairings.len() as libc::c_ulong + 1;
        // SAFETY: so many vectors are filled, and the caller vouches for the blocks here.
        let copied = unsafe { libc::process_vm_readv(self.owner, here, count, there, count, 0) };
        let stands = copied as usize == bytes && found == token;
        if !stands {
            self.has_failed.store(true, Relaxed);
            // SAFETY: the caller vouches for the blocks.
            pairings.iter().for_each(|block| unsafe { block.here.write_bytes(0, block.len) });
        }
        stands
    }
}
