//! What a rank brings to the creation of a window.

use crate::error::Error;

bitflags::bitflags! {
    /// Promises about a window's use that save work. One counts if every rank gives it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Hints: u32 {
        /// Accumulates from one origin need not apply in order.
        const UNORDERED_ACCUMULATES = 1;
        /// Every atomic operation is on one aligned integer of 4 or 8 bytes, and is a sum, a
        /// bitwise operation, a replace, a read or a compare-and-swap. They then take no lock, and
        /// any other is refused.
        const SINGLE_WORD_ATOMICS = 2;
        /// The segments of a shared window each start on a cache line, rather than adjoin.
        const PADDED_SEGMENTS = 4;
    }
}

/// How a window is made, besides its memory.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// The bytes that a displacement into this rank counts.
    pub unit: usize,
    /// This rank's promises.
    pub hints: Hints,
    /// A power of two to which memory from the runtime is aligned. The segments of a shared window
    /// each get the largest that any rank asks for, if they are padded, and else the first does.
    pub alignment: usize,
    /// The name of the type of element. All ranks that give one must give the same.
    pub element: Option<&'a str>,
    /// Whether this rank's memory allows no operation but get.
    pub read_only: bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { unit: 1, hints: Hints::empty(), alignment: 1, element: None, read_only: false }
    }
}

/// The memory that a rank brings to a window.
pub enum Backing {
    /// This many zeroed bytes from the runtime.
    Allocate(usize),
    /// The same, in one block that all ranks can load from and store to.
    Shared(usize),
    /// The program's own memory.
    Borrowed {
        /// Its first byte.
        base: *mut u8,
        /// Its size in bytes.
        len: usize,
    },
    /// Whatever this process has mapped at the addresses below this one. That can be neither shared
    /// nor registered, so every route of the window is `framed`.
    Addresses(usize),
    /// Whatever is attached later.
    Dynamic,
    /// This rank's arguments were bad, so creation fails on all.
    Refuse(Error),
}
