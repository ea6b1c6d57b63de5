//! What a process publishes so that others can find out whether they share its host.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::SocketAddr;
use std::{fs, io};

use bytemuck::{Pod, Zeroable};
use rustix::rand::{GetRandomFlags, getrandom};

/// Whoever knows it may map the process's whole arena.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Identity {
    /// A digest of the running kernel's id.
    kernel: u64,
    /// A digest of the host's name.
    host_name: u64,
    /// The device of /dev/shm. Containers that are meant to share memory have the same.
    dev_shm: u64,
    /// The name of the doorbell's socket, which every user of the host can see.
    socket: u64,
    /// Where its header lies in the arena, which several runtimes may share.
    pub(super) header: u64,
    pub(super) secret: [u8; 16],
}

impl Identity {
    pub(super) fn new(header: u64) -> io::Result<Self> {
        let mut identity = Self::zeroed();
        getrandom(bytemuck::bytes_of_mut(&mut identity), GetRandomFlags::empty())?;
        Ok(Self {
            kernel: digest(&fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()),
            host_name: digest(rustix::system::uname().nodename().to_bytes()),
            dev_shm: fs::metadata("/dev/shm").map_or(0, |folder| folder.dev()),
            header,
            ..identity
        })
    }

    /// Equal for processes that their user would expect to share memory.
    pub fn machine(&self) -> (u64, u64) {
        (self.kernel, self.host_name)
    }

    /// Equal for processes on one running kernel.
    pub fn kernel(&self) -> u64 {
        self.kernel
    }

    /// Rules out most processes without a system call.
    pub(super) fn may_neighbour(&self, other: &Self) -> bool {
        (self.kernel, self.dev_shm) == (other.kernel, other.dev_shm)
    }

    /// An abstract address, which needs no file system and goes with its socket.
    pub(super) fn address(&self) -> SocketAddr {
        SocketAddr::from_abstract_name(format!("onesided-{:016x}", self.socket))
            .expect("the name is short")
    }
}

/// FNV-1a, which unlike the standard library's hashers is the same in every build.
fn digest(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().copied().fold(0xcbf2_9ce4_8422_2325, step)
}
