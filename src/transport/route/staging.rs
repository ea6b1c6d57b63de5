//! Where the accumulate chain keeps its copy of the target.

use std::cell::Cell;
use std::rc::Rc;

use crate::platform::Registration;

const SMALLEST: usize = 4 << 10;

pub(super) struct Staging {
    /// First, so that it ends before its memory. Without one, the network registers as it goes.
    pub registration: Option<Registration>,
    pub bytes: Vec<Cell<u8>>,
}

/// Buffers that are kept, so that each is registered once. Their sizes are powers of two.
#[derive(Default)]
pub(super) struct SpareStaging([Vec<Rc<Staging>>; 16]);

impl SpareStaging {
    /// A buffer of at least `len` bytes. `make` gets the size of a new one, if there is none.
    pub fn take(&mut self, len: usize, make: impl FnOnce(usize) -> Staging) -> Rc<Staging> {
        let size = len.max(SMALLEST).next_power_of_two();
        self.of_size(size).pop().unwrap_or_else(|| Rc::new(make(size)))
    }

    pub fn keep(&mut self, staging: Rc<Staging>) {
        self.of_size(staging.bytes.len()).push(staging);
    }

    fn of_size(&mut self, size: usize) -> &mut Vec<Rc<Staging>> {
        &mut self.0[(size / SMALLEST).ilog2() as usize]
    }
}
