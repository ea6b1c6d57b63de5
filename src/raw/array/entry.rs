//! The elements of a gather or scatter that have one owner.

/// One element of a gather or scatter.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// Its place in the owner's memory, and in the caller's buffer.
    pub offset: usize,
    pub position: usize,
}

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

impl Entry {
    pub fn pack(entries: &[Self], values: &[u8], size: usize) -> Vec<u8> {
        let mut packed = vec![0; entries.len() * size];
        with_constant!(size, {
            for (entry, element) in entries.iter().zip(packed.chunks_exact_mut(size)) {
                element.copy_from_slice(&values[entry.position * size..][..size]);
            }
        });
        packed
    }

    pub fn unpack(entries: &[Self], packed: &[u8], size: usize, result: &mut [u8]) {
        with_constant!(size, {
            for (entry, element) in entries.iter().zip(packed.chunks_exact(size)) {
                result[entry.position * size..][..size].copy_from_slice(element);
            }
        });
    }
}
