//! Windows and arrays that were dropped without their collective `free`.
//!
//! Peers may go on using their memory, so it is kept, and with it the runtime. Once all those peers
//! have died, both are let go: at once, or else when the next world starts.

use parking_lot::Mutex;

/// True once it may be dropped.
type Kept = Box<dyn Fn() -> bool + Send>;

/// Each with its process, since a forked child must leave its parent's alone. Dropping an array can
/// run any Python code, so none is dropped under this lock.
static KEPT: Mutex<Vec<(u32, Kept)>> = Mutex::new(Vec::new());

/// `is_deserted` owns all that has to stay, which belongs to `process`.
pub(crate) fn keep(process: u32, is_deserted: impl Fn() -> bool + Send + 'static) {
    keep_boxed((process, Box::new(is_deserted)));
}

fn keep_boxed((process, is_deserted): (u32, Kept)) {
    if process != std::process::id() || !is_deserted() {
        KEPT.lock().push((process, is_deserted));
    }
}

pub(crate) fn drop_deserted() {
    let kept = std::mem::take(&mut *KEPT.lock());
    kept.into_iter().for_each(keep_boxed);
}
