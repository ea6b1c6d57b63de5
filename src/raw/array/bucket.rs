//! The elements of a gather or scatter that have one owner.

use crate::protocol::Action;
use crate::protocol::list::List;

/// Runs `$body` with `$size` as a constant, if it is a common one, so that a copy is one move.
macro_rules! with_constant {
    ($size:ident, $body:expr) => {
        match $size {
            4 => with_constant!($size = 4, $body),
            8 => with_constant!($size = 8, $body),
            _ => $body,
        }
    };
    ($size:ident = $value:literal, $body:expr) => {{
        let $size = $value;
        $body
    }};
}

pub(super) use with_constant;

#[derive(Clone, Default)]
pub(super) struct Bucket {
    /// Each element's place in the owner's memory, in bytes.
    pub offsets: Vec<[u8; 8]>,
    /// And in the caller's buffer, in elements.
    pub positions: Vec<usize>,
}

impl Bucket {
    pub fn list<'a>(&'a self, action: Action, size: usize, operand: &'a [u8]) -> List<'a> {
        List { action, size, offsets: &self.offsets, operand }
    }
}

/// Replaces `packed` with the `values` at `positions`.
pub(super) fn pack(positions: &[usize], values: &[u8], size: usize, packed: &mut Vec<u8>) {
    packed.resize(positions.len() * size, 0);
    with_constant!(size, {
        for (position, element) in positions.iter().zip(packed.chunks_exact_mut(size)) {
            element.copy_from_slice(&values[position * size..][..size]);
        }
    });
}

pub(super) fn unpack(positions: &[usize], packed: &[u8], size: usize, result: &mut [u8]) {
    with_constant!(size, {
        for (position, element) in positions.iter().zip(packed.chunks_exact(size)) {
            result[position * size..][..size].copy_from_slice(element);
        }
    });
}
