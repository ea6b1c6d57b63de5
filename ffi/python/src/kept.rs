//! What the program has dropped while a peer or the runtime may still use its memory: windows and
//! arrays without their collective `free`, and operations in flight.

use std::{mem, process};

use parking_lot::Mutex;

/// Owns all that has to stay, and is true once that may be dropped.
type Kept = Box<dyn FnMut() -> bool + Send>;

struct Lot {
    /// Each with its process, since a forked child must leave its parent's alone.
    kept: Vec<(u32, Kept)>,
    /// Looking again only when the lot has doubled keeps the cost of each entry constant.
    release_at: usize,
}

/// Dropping an array can run any Python code, so none is dropped under this lock.
static LOT: Mutex<Lot> = Mutex::new(Lot { kept: Vec::new(), release_at: 0 });

/// Keeps what `is_free` owns, which belongs to `process`, until it returns true.
pub(crate) fn keep(process: u32, is_free: impl FnMut() -> bool + Send + 'static) {
    let is_due = keep_boxed((process, Box::new(is_free)));
    if is_due {
        release();
    }
}

/// True if the lot has doubled.
fn keep_boxed((process, mut is_free): (u32, Kept)) -> bool {
    if process == process::id() && is_free() {
        return false;
    }
    let mut lot = LOT.lock();
    lot.kept.push((process, is_free));
    lot.kept.len() > lot.release_at
}

/// Drops all that is free by now.
pub(crate) fn release() {
    let kept = mem::take(&mut LOT.lock().kept);
    kept.into_iter().for_each(|entry| _ = keep_boxed(entry));
    let mut lot = LOT.lock();
    lot.release_at = 2 * lot.kept.len();
}
