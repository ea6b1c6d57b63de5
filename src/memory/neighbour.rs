//! A rank on this host: its arena, its doorbell and whether it lives.
//!
//! All three are reached through `/proc/PID/fd`, so that a neighbour costs no descriptor and
//! nothing has a name that could be left behind.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;
use std::sync::atomic::Ordering::*;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

use super::lobby::Lobby;
use super::{Arena, Block, Mapping, Place, View};
use crate::error::{Result, error};

/// What a rank publishes so that others can find out whether they share its host.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Identity {
    boot: [u8; 16],
    device: u64,
    inode: u64,
    token: u64,
    lobby: Place,
    process: u64,
    arena: RawFd,
    bell: RawFd,
}

impl Identity {
    /// Sets up this rank's lobby. A byte written to the pipe `bell` wakes the rank.
    pub fn create(arena: &Arc<Arena>, bell: RawFd) -> Result<(Self, Block)> {
        let lobby = arena.allocate(size_of::<Lobby>())?;
        let token = RandomState::new().hash_one(std::process::id());
        // SAFETY: the block is zeroed, aligned and as large as a lobby.
        unsafe { &*lobby.base().cast::<Lobby>() }.token.store(token, SeqCst);
        let file =
            arena.file().metadata().map_err(|cause| error!(Resource, "shared memory: {cause}"))?;
        let boot_id = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let identity = Self {
            boot: boot_id.first_chunk().copied().unwrap_or_default(),
            device: file.dev(),
            inode: file.ino(),
            token,
            lobby: lobby.place(),
            process: std::process::id().into(),
            arena: arena.file().as_raw_fd(),
            bell,
        };
        Ok((identity, lobby))
    }

    /// Rules out most ranks without a system call: neighbours share a kernel and a /dev/shm.
    pub fn may_neighbour(&self, other: &Self) -> bool {
        (self.boot, self.device) == (other.boot, other.device)
    }

    fn path(&self, descriptor: RawFd) -> String {
        format!("/proc/{}/fd/{descriptor}", self.process)
    }

    fn holds_arena(&self) -> io::Result<bool> {
        let file = fs::metadata(self.path(self.arena))?;
        Ok((file.dev(), file.ino()) == (self.device, self.inode))
    }

    fn open(&self, descriptor: RawFd) -> io::Result<File> {
        // A process id may have been reused, or may mean another process in this namespace.
        if !self.holds_arena()? {
            return Err(io::ErrorKind::NotFound.into());
        }
        // Opening for reading too means that writing to the pipe cannot raise SIGPIPE.
        OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(self.path(descriptor))
    }

    fn map_segment(&self, place: Place) -> Result<Arc<Mapping>> {
        let file = self.open(self.arena).map_err(|cause| {
            error!(Resource, "cannot open the shared memory of process {}: {cause}", self.process)
        })?;
        Mapping::of_file(file.as_fd(), place.segment, place.segment_len as usize).map(Arc::new)
    }
}

pub(crate) struct Neighbour {
    identity: Identity,
    lobby: *const Lobby,
    /// By offset in the file. Never unmapped, and the lobby's is among them.
    slabs: Mutex<HashMap<u64, Arc<Mapping>>>,
}

// SAFETY: the lobby holds only atomics, and lives as long as `slabs`.
unsafe impl Send for Neighbour {}
// SAFETY: as above.
unsafe impl Sync for Neighbour {}

impl Neighbour {
    /// Maps the rank's lobby and reads its token. `None` if it is on another host after all.
    pub fn probe(identity: Identity) -> Result<Option<Self>> {
        if !identity.holds_arena().unwrap_or(false) {
            return Ok(None);
        }
        let slab = identity.map_segment(identity.lobby)?;
        let lobby = slab.base().wrapping_add(identity.lobby.offset as usize).cast();
        let slabs = Mutex::new(HashMap::from([(identity.lobby.segment, slab)]));
        let neighbour = Self { identity, lobby, slabs };
        Ok((neighbour.lobby().token.load(SeqCst) == identity.token).then_some(neighbour))
    }

    #[inline]
    pub fn lobby(&self) -> &Lobby {
        // SAFETY: see the field `slabs`.
        unsafe { &*self.lobby }
    }

    pub fn map(&self, place: Place) -> Result<View> {
        let mut slabs = self.slabs.lock();
        let mapping = match slabs.get(&place.segment) {
            Some(slab) => slab.clone(),
            None => self.identity.map_segment(place)?,
        };
        if place.in_slab != 0 {
            slabs.entry(place.segment).or_insert_with(|| mapping.clone());
        }
        Ok(View::new(mapping, place.offset as usize))
    }

    /// For the rank itself: asks for, or declines, a ring of the bell.
    pub fn set_asleep(&self, asleep: bool) {
        self.lobby().asleep.store(asleep, SeqCst);
    }

    /// True for one caller per sleep, who must then ring the bell.
    ///
    /// What the sleeper waits for must have been written before, and fenced.
    #[inline]
    pub fn needs_waking(&self) -> bool {
        let asleep = &self.lobby().asleep;
        asleep.load(SeqCst) && asleep.swap(false, SeqCst)
    }

    /// Wakes the rank if it sleeps. See [`Self::needs_waking`].
    #[inline]
    pub fn wake(&self) {
        if self.needs_waking() {
            self.ring();
        }
    }

    #[cold]
    fn ring(&self) {
        // Every sleep is bounded, so a failure here only costs time.
        let _ = self.identity.open(self.identity.bell).and_then(|mut bell| bell.write(&[0]));
    }

    pub fn is_alive(&self) -> bool {
        self.identity.holds_arena().unwrap_or_else(|_| {
            // The descriptors of a zombie are out of reach, but so are those of a process that
            // turned off core dumps.
            match fs::read_to_string(format!("/proc/{}/stat", self.identity.process)) {
                Ok(status) => {
                    !status.rsplit(") ").next().is_some_and(|rest| rest.starts_with(['Z', 'X']))
                }
                Err(cause) => !matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)),
            }
        })
    }
}
