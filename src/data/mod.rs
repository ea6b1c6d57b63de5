//! What an operation moves: element types, reductions and layouts. No I/O, and all in bytes.

mod cache;
mod copy;
mod cursor;
mod element;
mod element_type;
mod grid;
mod halves;
mod isa;
mod kernel;
mod layout;
mod number;
mod piece;
mod runs;
mod shape;
mod span;
mod stream;
#[cfg(test)]
mod tests;

pub(crate) use cache::outgrows_the_cache;
pub(crate) use copy::copy;
pub(crate) use cursor::Cursor;
pub use element::{Element, Op};
pub use element_type::ElementType;
pub(crate) use grid::{Axis, Grid};
pub(crate) use kernel::{kernel, reduce, reduce_slice};
pub use layout::Layout;
pub(crate) use number::LongDouble;
pub(crate) use runs::{Run, Runs};
pub use shape::Shape;
pub(crate) use span::{
    Blocks, Lent, LentMut, PAST_THE_CACHES, SHORTEST_STREAMED, Span, SpanMut, append_value,
    fence_streams, prefetch_for_writing,
};
pub use stream::Buffer;
pub(crate) use stream::{SCRATCH, Stream, StreamMut};
