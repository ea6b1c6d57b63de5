//! What makes a call of many pieces act as one.
//!
//! A write does all the waiting that can fail before its first piece, so one that times out has
//! issued nothing. Later it only paces itself, and runs ahead of an owner that does not keep up. The
//! next write then waits for that, so the memory in flight exceeds its bound by one call at most.
//!
//! A buffer that lies in the array's own part is copied, so that no piece reads what another wrote.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::flight::Fetch;
use super::lifecycle::Array;
use crate::error::Result;
use crate::raw::overlap::meet;
use crate::raw::staged::Staged;
use crate::raw::{Buffer, Wait};

/// An owner that makes no room for this long is taken to be stalled.
const PATIENCE: Duration = Duration::from_millis(50);

impl Array {
    /// Waits until the pieces of a write to `owners` can all be issued.
    pub(super) fn begin_write(&self, owners: impl FnOnce() -> Vec<usize>) -> Result<()> {
        if self.overdrawn.load(Relaxed) {
            self.flush()?;
        }
        if self.window.agreed.is_listed { self.window.fetch_all(&owners()) } else { Ok(()) }
    }

    /// Issues a piece for `rank`, once there is room or it is clear that none will come soon.
    pub(super) fn write_piece(
        &self,
        call: &str,
        rank: usize,
        issue: impl FnOnce() -> Result<Staged>,
    ) -> Result<()> {
        self.briefly(|wait| self.window.await_room(call, rank, wait))?;
        self.leftovers.push(issue()?);
        self.briefly(|wait| self.leftovers.make_room(wait))
    }

    /// Runs a wait between two pieces. If it is cut short, the write goes on with a default.
    pub(super) fn briefly<T: Default>(&self, wait: impl FnOnce(Wait) -> Result<T>) -> Result<T> {
        let patience = if self.overdrawn.load(Relaxed) { Duration::ZERO } else { PATIENCE };
        match wait(Wait::new().timeout(patience)) {
            Err(error) if error.is_resumable() => {
                self.overdrawn.store(true, Relaxed);
                Ok(T::default())
            }
            outcome => outcome,
        }
    }

    /// Whether `buffer` overlaps this rank's part.
    pub(super) fn owns<T>(&self, buffer: &[T]) -> bool {
        meet(bytes(buffer), Buffer::bytes(self.window.base(), self.window.len()))
    }

    /// `source`, or a copy if a write could change it.
    pub(super) fn apart<'a, T: Clone>(&self, source: &'a [T]) -> Cow<'a, [T]> {
        if self.owns(source) { source.to_vec().into() } else { source.into() }
    }

    /// Finishes a `read` into a copy, and only then fills `result`.
    #[cold]
    pub(super) fn read_apart(
        &self,
        result: &mut [u8],
        read: impl FnOnce(&mut [u8]) -> Result<Fetch>,
    ) -> Result<Fetch> {
        let mut copy = vec![0; result.len()];
        read(&mut copy)?.finish(&mut copy)?;
        result.copy_from_slice(&copy);
        Ok(Fetch::new(self.element_size, self.leftovers.clone()))
    }
}

pub(super) fn overlap<T, U>(one: &[T], other: &[U]) -> bool {
    meet(bytes(one), bytes(other))
}

fn bytes<T>(slice: &[T]) -> Buffer<'static> {
    Buffer::bytes(slice.as_ptr().cast(), size_of_val(slice))
}
