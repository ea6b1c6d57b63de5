//! Sleeping until this rank is woken, or UCX has an event.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::time::Duration;

use crate::error::{Result, error};

/// A pipe, because that can be polled beside UCX's descriptor, and opened by a neighbour.
pub(crate) struct Bell {
    listener: File,
    clapper: File,
}

impl Bell {
    pub fn new() -> Result<Self> {
        let mut ends = [0; 2];
        // SAFETY: there is room for both descriptors, which are new if the call succeeds.
        unsafe {
            if libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC | libc::O_NONBLOCK) != 0 {
                return Err(error!(
                    Resource,
                    "cannot create a pipe: {}",
                    std::io::Error::last_os_error()
                ));
            }
            Ok(Self { listener: File::from_raw_fd(ends[0]), clapper: File::from_raw_fd(ends[1]) })
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.clapper.as_raw_fd()
    }

    #[cold]
    pub fn ring(&self) {
        // A full pipe has rung already.
        let _ = (&self.clapper).write(&[0]);
    }

    /// Returns on a ring, an event on `other`, a signal, or after `limit`.
    pub fn listen(&self, other: RawFd, limit: Duration) {
        let mut watched = [self.listener.as_raw_fd(), other].map(|fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        });
        let limit = super::timespec(limit);
        // SAFETY: the array has two entries, and all arguments outlive the call.
        unsafe { libc::ppoll(watched.as_mut_ptr(), 2, &limit, std::ptr::null()) };
        if watched[0].revents != 0 {
            let _ = (&self.listener).read(&mut [0; 64]);
        }
    }
}
