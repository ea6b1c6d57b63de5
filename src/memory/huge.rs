//! A shared file that has huge pages wherever private memory would.
//!
//! Most systems give none to the files of `memfd_create`, which then take ten times as long to fill.
//! A file system that is mounted for the purpose has a setting of its own. Mounting one takes a user
//! namespace, so a child does that, sends the file back and ends. The mount is attached nowhere.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::{io, ptr};

use rustix::fs::{Mode, OFlags, open, openat};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::net::SendFlags;
use rustix::process::{getegid, geteuid};

use super::mapping::Mapping;
use super::passing::{receive_file, send_file};

const STACK: usize = 256 << 10;

/// Whether the system gives private memory huge pages without `madvise`.
pub(super) fn come_unasked() -> bool {
    let mut setting = [0; 8];
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let read = open(c"/sys/kernel/mm/transparent_hugepage/enabled", flags, Mode::empty())
        .and_then(|file| rustix::io::read(file, &mut setting));
    read.is_ok() && &setting == b"[always]"
}

/// All that the child needs, since it must not allocate.
struct Errand<'a> {
    settings: [(&'a CStr, String); 3],
    socket: BorrowedFd<'a>,
}

/// A nameless file that honours `MADV_HUGEPAGE`. `None` where the system allows no such mount.
pub(super) fn create_file() -> Option<OwnedFd> {
    let ((near_end, far_end), stack) = (UnixStream::pair().ok()?, Mapping::sparse(STACK).ok()?);
    let unchanged = |id: u32| format!("{id} {id} 1");
    let settings = [
        (c"/proc/self/setgroups", "deny".into()),
        (c"/proc/self/uid_map", unchanged(geteuid().as_raw())),
        (c"/proc/self/gid_map", unchanged(getegid().as_raw())),
    ];
    let errand = Errand { settings, socket: far_end.as_fd() };
    // With no signal among these, the program does not hear of the child.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_NEWUSER | libc::CLONE_NEWNS;
    let [mut all, mut before] = [MaybeUninit::uninit(); 2];
    // SAFETY: this thread stands still while the child borrows its memory. The child has a stack of
    // its own, runs none of the program's handlers, and makes only system calls.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let (top, errand) = (stack.base().add(STACK).cast(), ptr::from_ref(&errand).cast_mut());
        let child = libc::clone(in_child, top, flags, errand.cast());
        if child > 0 {
            libc::waitpid(child, ptr::null_mut(), libc::__WALL);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
    }
    near_end.set_nonblocking(true).ok()?;
    receive_file(near_end.as_fd(), &mut [0]).ok()?.1
}

extern "C" fn in_child(errand: *mut c_void) -> c_int {
    // SAFETY: the parent keeps the errand until this child has ended.
    unsafe { &*errand.cast::<Errand>() }.run().is_err().into()
}

impl Errand<'_> {
    fn run(&self) -> io::Result<()> {
        for (path, text) in &self.settings {
            rustix::io::write(open(*path, OFlags::WRONLY, Mode::empty())?, text.as_bytes())?;
        }
        let system = mount::fsopen(c"tmpfs", FsOpenFlags::empty())?;
        mount::fsconfig_set_string(&system, c"huge", c"advise")?;
        mount::fsconfig_set_string(&system, c"size", c"0")?;
        mount::fsconfig_create(&system)?;
        let root = mount::fsmount(&system, FsMountFlags::empty(), MountAttrFlags::empty())?;
        let file = openat(root, c".", OFlags::TMPFILE | OFlags::RDWR, Mode::RUSR | Mode::WUSR)?;
        send_file(self.socket, &[0], file.as_fd(), SendFlags::DONTWAIT)
    }
}
