//! The pieces of an array's operations that are under way, in bounded memory.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::platform::Mutex;

use super::bucket::unpack;
use super::share::Share;
use crate::error::Result;
use crate::raw::staged::Staged;
use crate::raw::{Request, Wait};

/// Past this many bytes of pieces, a call waits for the oldest.
const IN_FLIGHT: usize = 8 << 20;
/// What a piece costs besides its buffer.
const OVERHEAD: usize = 256;

/// Pieces that nobody waits for: those of writes, and of reads that were dropped.
#[derive(Default)]
pub(super) struct Leftovers(Mutex<Queue<()>>);

impl Leftovers {
    /// Keeps a piece until it is done.
    pub fn push(&self, staged: Staged) {
        if !staged.request.is_done() {
            self.0.lock().push(staged, ());
        }
    }

    /// Waits while there are too many.
    pub fn make_room(&self, wait: Wait) -> Result<()> {
        self.wait_down_to(IN_FLIGHT, wait)
    }

    /// Frees the oldest pieces that are done, and waits for more until `bytes` remain at most.
    pub fn wait_down_to(&self, bytes: usize, wait: Wait) -> Result<()> {
        loop {
            let mut queue = self.0.lock();
            let is_due = queue.cost > bytes;
            let Some((mut oldest, ())) = queue.pop() else { return Ok(()) };
            drop(queue);
            let request = &mut oldest.request;
            let outcome = if is_due { request.wait(wait) } else { request.is_finished().map(drop) };
            if !request.is_done() {
                self.0.lock().put_back(oldest, ());
                return outcome;
            }
            outcome?;
        }
    }
}

/// Where the elements of a piece go in the result.
pub(super) enum Places {
    Tile(Share),
    Listed(Vec<usize>),
}

/// A read from an array. Its pieces land in buffers of their own, and are copied to the result by
/// the calls that are given it, so dropping it is safe at any time.
#[must_use]
pub struct Fetch {
    pieces: Queue<Places>,
    element_size: usize,
    leftovers: Arc<Leftovers>,
}

impl Fetch {
    pub(super) fn new(element_size: usize, leftovers: Arc<Leftovers>) -> Self {
        Self { pieces: Queue::default(), element_size, leftovers }
    }

    /// Adds a piece, and waits while there are too many. It is added even if the wait fails.
    pub(super) fn push(
        &mut self,
        staged: Staged,
        to: Places,
        result: &mut [u8],
        wait: Wait,
    ) -> Result<()> {
        self.pieces.push(staged, to);
        // Asking after a piece would send it off before others have joined its message.
        while self.pieces.cost > IN_FLIGHT || self.oldest().is_some_and(|oldest| oldest.is_done()) {
            self.oldest().map_or(Ok(()), |oldest| oldest.wait(wait))?;
            self.collect(result);
        }
        Ok(())
    }

    /// The request of the oldest piece that has not been collected. After it has failed, the whole
    /// read has, and nothing more is to be collected.
    pub fn oldest(&mut self) -> Option<&mut Request> {
        self.pieces.staged.front_mut().map(|(staged, _)| &mut staged.request)
    }

    /// Copies the oldest pieces to `result`, as far as their requests are done.
    pub fn collect(&mut self, result: &mut [u8]) {
        let size = self.element_size;
        while let Some((staged, places)) = self.pieces.staged.front()
            && let Some(mut bytes) = staged.bytes()
        {
            match places {
                Places::Tile(share) => share.for_each_run(size, |run| {
                    let (part, rest) = bytes.split_at(run.len());
                    result[run].copy_from_slice(part);
                    bytes = rest;
                }),
                Places::Listed(positions) => unpack(positions, bytes, size, result),
            }
            self.pieces.pop();
        }
    }

    /// Waits until `result`, which the read was started with, is filled.
    pub fn finish(mut self, result: &mut [u8]) -> Result<()> {
        while let Some(request) = self.oldest() {
            request.wait(Wait::new())?;
            self.collect(result);
        }
        Ok(())
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        while let Some((staged, _)) = self.pieces.pop() {
            self.leftovers.push(staged);
        }
    }
}

/// Pieces in the order of issue, and the memory that they take.
struct Queue<T> {
    staged: VecDeque<(Staged, T)>,
    cost: usize,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { staged: VecDeque::new(), cost: 0 }
    }
}

impl<T> Queue<T> {
    fn push(&mut self, staged: Staged, with: T) {
        self.cost += staged.len() + OVERHEAD;
        self.staged.push_back((staged, with));
    }

    fn put_back(&mut self, staged: Staged, with: T) {
        self.push(staged, with);
        self.staged.rotate_right(1);
    }

    fn pop(&mut self) -> Option<(Staged, T)> {
        self.staged.pop_front().inspect(|(staged, _)| self.cost -= staged.len() + OVERHEAD)
    }
}
