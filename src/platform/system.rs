//! Threads and the process, where the standard library falls short.

use std::io;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use rustix::rand::{GetRandomFlags, getrandom};

use crate::error::{Result, error};

const SLICE: Duration = Duration::from_micros(100);

/// Those of the host. Launchers bind ranks to processors, so the affinity mask would undercount.
pub(crate) fn processors() -> usize {
    // SAFETY: a query without pointers.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as usize }
}

/// Ends the process, without exit handlers that other threads may be racing with.
pub(crate) fn exit(status: i32) -> ! {
    // SAFETY: no code of this process runs afterwards.
    unsafe { libc::_exit(status) }
}

/// Starts a thread that takes no signals, and is let in promptly when it wakes.
pub(crate) fn spawn_progress_thread(
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    without_signals(|| {
        Builder::new().name("onesided".into()).spawn(|| {
            ask_for_short_slices();
            work();
        })
    })
}

pub(crate) fn random() -> Result<u128> {
    let mut bytes = [0; 16];
    // The kernel fills so short a buffer whole.
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .map_err(|cause| error!(Resource, "cannot get random bytes: {cause}"))?;
    Ok(u128::from_ne_bytes(bytes))
}

/// Threads inherit the mask, so the program's signals never land on ours.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are initialised before they are read, and the mask is restored.
    unsafe {
        let (mut all, mut former) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut former);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &former, std::ptr::null_mut());
        spawned
    }
}

/// From Linux 6.12, a thread with short time slices preempts one that computes on its processor,
/// rather than waiting milliseconds for its turn. Older kernels ignore the request.
fn ask_for_short_slices() {
    const KEEP_POLICY: u64 = 8;
    // SAFETY: the structure is plain data, and both calls get its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(
            libc::SYS_sched_getattr,
            0,
            &raw mut attributes,
            size_of_val(&attributes),
            0,
        ) == 0
        {
            (attributes.sched_flags, attributes.sched_runtime) =
                (KEEP_POLICY, SLICE.as_nanos() as u64);
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
