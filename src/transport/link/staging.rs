//! Where the accumulate chain keeps its copy of the target.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use crate::platform::Registration;

const SMALLEST: usize = 4 << 10;

pub(in crate::transport) struct Staging {
    /// Made on first use, if the system allows. First, so that it ends before its memory.
    pub registration: OnceLock<Option<Registration>>,
    pub bytes: Vec<Cell<u8>>,
}

// SAFETY: one chain has the bytes at a time, and touches only those that no post of its own does.
unsafe impl Sync for Staging {}

/// Buffers that are kept, so that each is registered once. Their sizes are powers of two.
#[derive(Default)]
pub(in crate::transport) struct SpareStaging([Vec<Arc<Staging>>; 16]);

impl SpareStaging {
    /// A buffer of at least `len` bytes.
    pub fn take(&mut self, len: usize) -> Arc<Staging> {
        let size = len.max(SMALLEST).next_power_of_two();
        let new = || Staging { registration: OnceLock::new(), bytes: bytemuck::zeroed_vec(size) };
        self.of_size(size).pop().unwrap_or_else(|| Arc::new(new()))
    }

    pub fn keep(&mut self, staging: Arc<Staging>) {
        self.of_size(staging.bytes.len()).push(staging);
    }

    fn of_size(&mut self, size: usize) -> &mut Vec<Arc<Staging>> {
        &mut self.0[(size / SMALLEST).ilog2() as usize]
    }
}
