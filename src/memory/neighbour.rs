//! A process on this host: its arena, its doorbell and whether it lives. It costs no descriptor.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::file::{FileRange, MappedFile};
use super::foreign::ForeignMemory;
use super::fork::Uninherited;
use super::header::ArenaHeader;
use super::identity::Identity;
use super::mapping::View;
use crate::error::Result;

pub(crate) struct Neighbour {
    /// Points into a chunk of `file`, which stays mapped.
    header: *const ArenaHeader,
    file: Mutex<MappedFile>,
    doorbell: SocketAddr,
    ringer: Arc<Ringer>,
    memory: OnceLock<ForeignMemory>,
}

// SAFETY: the header lives as long as `file`, which may move between threads.
unsafe impl Send for Neighbour {}
// SAFETY: the header holds only atomics.
unsafe impl Sync for Neighbour {}

impl Neighbour {
    pub(super) fn new(identity: &Identity, arena: BorrowedFd, ringer: Arc<Ringer>) -> Result<Self> {
        let mut file = MappedFile::new(arena)?;
        let place = FileRange::new(identity.header as usize, size_of::<ArenaHeader>());
        let header = file.map(place)?.base().cast();
        Ok(Self {
            header,
            file: Mutex::new(file),
            doorbell: identity.address(),
            ringer,
            memory: OnceLock::new(),
        })
    }

    #[inline]
    pub fn header(&self) -> &ArenaHeader {
        // SAFETY: the header is mapped and aligned, and any bytes are valid for its atomics.
        unsafe { &*self.header }
    }

    /// Its own memory, outside the arena.
    #[inline]
    pub fn memory(&self) -> &ForeignMemory {
        self.memory.get_or_init(|| ForeignMemory::new(self.header().proof()))
    }

    /// The neighbour takes no part in this, and may be stopped.
    pub fn map(&self, place: FileRange) -> Result<View> {
        self.file.lock().map_again(place)
    }

    /// As [`Self::map`], for a place that the neighbour has at a multiple of `alignment`.
    pub fn map_aligned(&self, place: FileRange, alignment: usize) -> Result<View> {
        self.file.lock().map_aligned(place, alignment)
    }

    /// For the process itself: asks for, or declines, a ring of the bell.
    pub fn set_asleep(&self, asleep: bool) {
        self.header().asleep.store(asleep, SeqCst);
    }

    /// Whether it was, a moment ago, not looking for messages.
    pub fn is_asleep(&self) -> bool {
        self.header().asleep.load(SeqCst)
    }

    /// For the process itself: counts a thread of the program's while it sleeps.
    pub fn waiters(&self) -> &AtomicU32 {
        &self.header().waiters
    }

    /// True for one caller per sleep, who must then ring the bell.
    ///
    /// What the sleeper waits for must have been written before, and fenced.
    #[inline]
    pub fn needs_waking(&self) -> bool {
        let asleep = &self.header().asleep;
        asleep.load(SeqCst) && asleep.swap(false, SeqCst)
    }

    /// Wakes the process if it sleeps. See [`Self::needs_waking`].
    #[inline]
    pub fn wake(&self) {
        if self.needs_waking() {
            self.ringer.ring(&self.doorbell);
        }
    }

    /// As [`Self::wake`], for news that is of use only to a program that waits. The progress thread
    /// would take the core from one that computes, and is the very rank that the others wait for.
    #[inline]
    pub fn wake_waiters(&self) {
        if self.waiters().load(SeqCst) > 0 {
            self.wake();
        }
    }

    /// For the process itself: tells its neighbours where to find it in `/proc`.
    pub(super) fn sign(&self) {
        let [pid, namespace] = &self.header().process;
        namespace.store(pid_namespace().unwrap_or(0), SeqCst);
        pid.store(std::process::id().into(), SeqCst);
    }

    /// Whether a signal or a debugger has stopped it, as far as this process can see.
    pub fn is_stopped(&self) -> bool {
        let [pid, namespace] = self.header().process.each_ref().map(|word| word.load(SeqCst));
        let state = || {
            let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
            // The state follows the program's name, which may hold any byte.
            stat.rsplit(|&byte| byte == b')').next()?.get(1).copied()
        };
        pid_namespace() == Some(namespace) && matches!(state(), Some(b'T' | b't'))
    }

    pub fn is_alive(&self) -> bool {
        let refused = |cause: io::Error| cause.kind() == ErrorKind::ConnectionRefused;
        !self.ringer.0.connect_addr(&self.doorbell).is_err_and(refused)
    }
}

fn pid_namespace() -> Option<u64> {
    std::fs::metadata("/proc/self/ns/pid").ok().map(|namespace| namespace.ino())
}

/// The socket from which a process tries all its neighbours' doorbells.
pub(super) struct Ringer(Uninherited<UnixDatagram>);

impl Ringer {
    pub fn new() -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        Ok(Self(Uninherited::new(socket)))
    }

    /// Every sleep is bounded, so a failure here only costs time.
    #[cold]
    fn ring(&self, doorbell: &SocketAddr) {
        let ring = |ringer: &Self| ringer.0.send_to_addr(&[], doorbell);
        // Rings that other neighbours have not read yet count against this socket's buffer.
        if ring(self).is_err_and(|cause| cause.kind() == ErrorKind::WouldBlock) {
            let _ = Self::new().and_then(|fresh| ring(&fresh));
        }
    }
}
