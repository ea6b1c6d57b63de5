//! Another process's own memory, which the kernel copies from and to.
//!
//! A process id means nothing in another namespace, and is used again after a death. So each process
//! publishes a random token with its private address, which proves who has the id now.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

use super::demand::Demand;
use crate::error::{Result, error};

/// A proof is good for this long, in which no id is given up, reaped and handed out again.
const PROOF_LASTS: Duration = Duration::from_millis(1);

/// Where a process keeps a token.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
pub(crate) struct Proof {
    pub pid: u64,
    pub address: u64,
    pub token: u64,
}

/// Random bits in this process's own memory. Their proof holds until they are cleared or dropped.
pub(crate) struct Token(Box<AtomicU64>);

impl Token {
    pub fn new() -> Result<Self> {
        let mut bits = [0; 8];
        getrandom(&mut bits, GetRandomFlags::empty())
            .map_err(|cause| error!(Resource, "cannot get random bytes: {cause}"))?;
        Ok(Self(Box::new(AtomicU64::new(u64::from_ne_bytes(bits) | 1))))
    }

    pub fn proof(&self) -> Proof {
        let address = self.0.as_ptr().expose_provenance() as u64;
        Proof { pid: std::process::id().into(), address, token: self.0.load(SeqCst) }
    }

    pub fn clear(&self) {
        self.0.store(0, SeqCst);
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Equally long blocks, one in this process and one in the other.
#[derive(Clone, Copy)]
pub(crate) struct Pairing {
    pub here: *mut u8,
    pub there: usize,
    pub len: usize,
}

impl Pairing {
    /// The destination and the source, if both are in this process.
    pub fn ends(self, direction: Direction) -> (*mut u8, *const u8) {
        let there = std::ptr::with_exposed_provenance_mut(self.there);
        if direction == Direction::Read { (self.here, there) } else { (there, self.here) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Read,
    Write,
}

pub(crate) struct ForeignMemory {
    proof: Proof,
    /// If so, and the proof holds, the process is this one.
    has_own_id: bool,
    born: Instant,
    /// Until how many nanoseconds after `born` the id needs no new proof.
    proven_until: AtomicU64,
    /// Set once the kernel has refused, as under Yama or seccomp, or the id is another's.
    is_closed: AtomicBool,
    demand: Demand,
}

impl ForeignMemory {
    /// The most pairings in one copy.
    pub const MOST: usize = 64;

    pub fn new(proof: Proof) -> Self {
        let (proven_until, is_closed, demand) = Default::default();
        Self {
            proof,
            has_own_id: proof.pid == u64::from(std::process::id()),
            born: Instant::now(),
            proven_until,
            is_closed,
            demand,
        }
    }

    /// Whether it is this very process's.
    pub fn is_own(&self) -> bool {
        self.has_own_id && self.is_proven()
    }

    /// False once it is known that every copy will fail.
    #[inline]
    pub fn may_be_open(&self) -> bool {
        !self.is_closed.load(Relaxed)
    }

    /// See [`Demand::is_high_with`].
    pub fn is_in_demand_with(&self, len: usize) -> bool {
        self.demand.is_high_with(len, self.born.elapsed())
    }

    /// False if the kernel did not copy it all. It may have copied a part.
    ///
    /// # Safety
    /// Each block here is valid for the direction, and the other process has lent each block there.
    pub unsafe fn copy(&self, direction: Direction, pairings: &[Pairing]) -> bool {
        // SAFETY: the caller vouches for the blocks, and the process is the one that lent them.
        self.is_proven() && unsafe { self.ask_kernel(direction, pairings.iter().copied()) }
    }

    /// Reads memory that its owner may take back at any time, by clearing the token. So the read ends
    /// with that. False if it is gone, and the blocks may then hold anything.
    ///
    /// # Safety
    /// Each block here is writable.
    pub unsafe fn read_while_proven(&self, pairings: &[Pairing]) -> bool {
        let mut token = !self.proof.token;
        let (here, there) = ((&raw mut token).cast(), self.proof.address as usize);
        let all = pairings.iter().copied().chain([Pairing { here, there, len: 8 }]);
        // SAFETY: the last block here is `token`, and reading harms no process.
        unsafe { self.ask_kernel(Direction::Read, all) && token == self.proof.token }
    }

    fn is_proven(&self) -> bool {
        let age = self.born.elapsed();
        if (age.as_nanos() as u64) < self.proven_until.load(Relaxed) {
            return true;
        }
        let is_proven = self.holds_token();
        match is_proven {
            true => self.proven_until.store((age + PROOF_LASTS).as_nanos() as u64, Relaxed),
            false => self.is_closed.store(true, Relaxed),
        }
        is_proven
    }

    fn holds_token(&self) -> bool {
        // SAFETY: there are no blocks.
        unsafe { self.read_while_proven(&[]) }
    }

    unsafe fn ask_kernel(&self, direction: Direction, all: impl Iterator<Item = Pairing>) -> bool {
        // SAFETY: the caller vouches for the blocks.
        let copied = unsafe { copy_by_kernel(self.proof.pid as u32, direction, all) };
        // A fault is about these pages alone, which may be a device's.
        if copied.is_err_and(|cause| cause != Errno::FAULT) {
            self.is_closed.store(true, Relaxed);
        }
        copied.is_ok()
    }
}

/// Copies [`ForeignMemory::MOST`] blocks and one more, at most. After a failure it may have copied a part.
///
/// # Safety
/// Each block here is valid for the direction, and the process has lent each block that is written there.
pub(super) unsafe fn copy_by_kernel(
    pid: u32,
    direction: Direction,
    pairings: impl Iterator<Item = Pairing>,
) -> Result<(), Errno> {
    let mut vectors = [[const { std::mem::MaybeUninit::uninit() }; ForeignMemory::MOST + 1]; 2];
    let (mut count, mut bytes) = (0, 0);
    for Pairing { here, there, len: iov_len } in pairings {
        vectors[0][count].write(libc::iovec { iov_base: here.cast(), iov_len });
        vectors[1][count].write(libc::iovec { iov_base: there as *mut c_void, iov_len });
        (count, bytes) = (count + 1, bytes + iov_len);
    }
    let [here, there] = vectors.each_ref().map(|side| side.as_ptr().cast());
    let (pid, count) = (pid as libc::pid_t, count as libc::c_ulong);
    // SAFETY: the first `count` vectors of each side are filled, and the caller vouches for them.
    let copied = unsafe {
        match direction {
            Direction::Read => libc::process_vm_readv(pid, here, count, there, count, 0),
            Direction::Write => libc::process_vm_writev(pid, here, count, there, count, 0),
        }
    };
    match usize::try_from(copied) {
        Ok(copied) => (copied == bytes).then_some(()).ok_or(Errno::FAULT),
        Err(_) => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}
