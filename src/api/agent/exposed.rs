//! An agent's own region.

use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, ptr};

use bytemuck::Pod;

use crate::Result;
use crate::api::Segment;
use crate::platform::Mutex;
use crate::raw::{self, Wait};

/// Memory that an [`Agent`](crate::Agent) exposes, and that owns its buffer `B`, if it has one.
///
/// Dropping it starts a revocation, at whose end the buffer is freed.
#[must_use = "a dropped region is revoked"]
pub struct Exposed<T, B = ()> {
    pub(super) raw: raw::Exposed,
    /// The runtime shares it until a revocation is over.
    buffer: Arc<Mutex<Option<B>>>,
    elements: PhantomData<fn(T) -> T>,
}

impl<T: Pod, B> Exposed<T, B> {
    pub(super) fn new(raw: raw::Exposed, buffer: Arc<Mutex<Option<B>>>) -> Self {
        Self { raw, buffer, elements: PhantomData }
    }

    /// The bytes that [open](crate::Agent::open) it, for whoever has them. They are at most 256.
    pub fn handle(&self) -> &[u8] {
        self.raw.handle()
    }

    /// Where it starts in this process, which is how a [`BlockRun`](crate::BlockRun) names it.
    pub fn address(&self) -> usize {
        self.raw.base().addr()
    }

    /// Its memory, for loads, stores and copies, before a revocation or after.
    pub fn local(&self) -> Segment<'_, T> {
        let len = self.raw.len() / size_of::<T>();
        // SAFETY: the memory lasts as long as `self`, which gives out no reference to it.
        unsafe { Segment::new(ptr::slice_from_raw_parts_mut(self.raw.base().cast(), len)) }
    }

    /// How often peers have [notified](crate::Remote::notify) `counter`, one of 16.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        self.raw.notifications(counter)
    }

    /// Waits until [`notifications`](Self::notifications) is at least `count`, and returns it. The
    /// death of a peer does not end the wait, since another may come.
    pub fn wait_notifications(&self, counter: usize, count: u64, wait: Wait) -> Result<u64> {
        self.raw.wait_notifications(counter, count, wait)
    }

    /// Takes the region from all peers. Once this has succeeded, none of them changes the memory, and
    /// their operations fail with [`ErrorKind::Revoked`](crate::ErrorKind::Revoked).
    ///
    /// It waits for peers on the `rdma` route, and for those in the middle of a write through a
    /// mapping, until each has finished what it had started, or has died. After a timeout it may be
    /// repeated.
    pub fn revoke(&mut self, wait: Wait) -> Result<()> {
        self.raw.revoke(wait)
    }

    /// Revokes the region, and gives back its buffer. After an error the region is dropped.
    pub fn free(self) -> Result<B> {
        self.raw.revoke(Wait::new())?;
        Ok(self.buffer.lock().take().expect("only this call takes the buffer"))
    }
}

/// It leaves out the handle, which is a secret.
impl<T, B> fmt::Debug for Exposed<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.raw.len() / size_of::<T>();
        f.debug_struct("Exposed").field("len", &len).finish_non_exhaustive()
    }
}
