//! A put or get through a mapping that is too long for any cache.
//!
//! One core cannot keep memory busy, so a second thread takes a share for as long as the call lasts.
//! A rank has no core to spare, and so only agents come here.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::data::{PAST_THE_CACHES, SHORTEST_STREAMED, fence_streams};
use crate::platform;
use crate::transport::operation::Operation;

/// What a thread takes at a time, so that one which loses its core holds up little.
const SHARE: usize = 256 << 10;

/// Does all of a put or get on a mapped target, or none of it if it is short or finely divided.
pub(crate) fn copy(operation: &Operation) -> bool {
    let len = operation.len();
    if len < PAST_THE_CACHES || len / operation.blocks() < SHORTEST_STREAMED {
        return false;
    }
    let (next, shared) = (AtomicUsize::new(0), Shared(operation));
    let work = || {
        let starts = std::iter::repeat_with(|| next.fetch_add(SHARE, Relaxed));
        for start in starts.take_while(|&start| start < len) {
            // SAFETY: the fence follows, and the caller waits for it.
            unsafe { shared.operation().stream_mapped(start..len.min(start + SHARE)) };
        }
        fence_streams();
    };
    // Where the blocks of a put overlap, the later one has to win.
    if operation.action().fetches() || operation.mapped_block().is_some() {
        platform::with_helper(work);
    } else {
        work();
    }
    true
}

struct Shared<'a>(&'a Operation<'a>);

// SAFETY: an operation is only read, and its buffers may be touched by any thread until it is complete.
unsafe impl Sync for Shared<'_> {}

impl Shared<'_> {
    fn operation(&self) -> &Operation<'_> {
        self.0
    }
}
