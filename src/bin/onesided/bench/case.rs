//! One point of a sweep: what is issued, and where its blocks lie.

use std::fmt::{self, Display};

use clap::ValueEnum;

/// The bytes in an element. Every operation works on `u64`.
pub const WORD: usize = size_of::<u64>();

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Operation {
    Put,
    Get,
    Accumulate,
    FetchAdd,
    CompareSwap,
}

impl Operation {
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    /// A call for each block
    Single,
    /// One call with a prepared batch of the blocks
    Batched,
    /// One call with a layout of the blocks
    Layout,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Pattern {
    /// Each block follows the one before
    Contiguous,
    /// A gap of one block follows each block
    Strided,
}

/// An iteration moves `batch_size` blocks of `size` bytes, which adjoin in the origin's buffer.
#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    pub operation: Operation,
    pub mode: Mode,
    pub pattern: Pattern,
    pub size: usize,
    pub batch_size: usize,
}

impl Case {
    pub fn block_words(&self) -> usize {
        self.size / WORD
    }

    /// The words from the start of one of the target's blocks to the next.
    pub fn stride(&self) -> usize {
        match self.pattern {
            Pattern::Contiguous => self.block_words(),
            Pattern::Strided => 2 * self.block_words(),
        }
    }

    pub fn origin_words(&self) -> usize {
        self.batch_size * self.block_words()
    }

    /// Includes a word past the blocks, to catch an overrun.
    pub fn target_words(&self) -> usize {
        self.batch_size * self.stride() + 1
    }

    /// The case without its two sizes.
    pub fn method(&self) -> String {
        format!("{} {} {}", name(self.operation), name(self.mode), name(self.pattern))
    }
}

impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} x {}", self.method(), self.batch_size, show_size(self.size))
    }
}

/// A choice as it is spelt on the command line.
pub fn name(choice: impl ValueEnum) -> String {
    choice.to_possible_value().expect("no choice is hidden").get_name().into()
}

/// In the largest unit that keeps it exact, spelt so that `--size` takes it back.
pub fn show_size(bytes: usize) -> String {
    let units = ["B", "KiB", "MiB", "GiB"];
    let power = (bytes.trailing_zeros() as usize / 10).min(units.len() - 1);
    format!("{}{}", bytes >> (10 * power), units[power])
}
