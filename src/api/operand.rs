//! What may stand at the origin's end of an operation.

use bytemuck::Pod;

use super::{Memory, Segment, View};
use crate::Result;
use crate::error::ensure;
use crate::raw::{Buffer, Shape};

pub(super) use sealed::Operand;

/// Each public trait has a seal of its own. With `Operand` alone, a program could declare a shared
/// reference to be a `Sink`, or a short borrow to be `Owned`.
mod sealed {
    use super::{Buffer, Memory, Result, Segment, View};

    pub trait Operand<T> {
        /// The bytes that it stands for. Moving `self` does not move them.
        fn locate(&mut self) -> Result<Buffer<'_>>;
    }

    pub trait Readable<'a> {}
    impl<'a, S: ?Sized> Readable<'a> for &'a S {}
    impl<'a, S: ?Sized> Readable<'a> for &'a mut S {}
    impl<'a, T> Readable<'a> for Segment<'a, T> {}
    impl<'a, T, B: Readable<'a>> Readable<'a> for View<'_, T, B> {}

    pub trait Writable<'a> {}
    impl<'a, S: ?Sized> Writable<'a> for &'a mut S {}
    impl<'a, T> Writable<'a> for Segment<'a, T> {}
    impl<'a, T, B: Writable<'a>> Writable<'a> for View<'_, T, B> {}

    pub trait Movable {}
    impl<T: Send> Movable for Vec<T> {}
    impl<T: Send> Movable for Memory<T> {}
    impl<T, B: Movable> Movable for View<'_, T, B> {}
}

/// Elements that an operation may read for `'a`: a reference to a slice, array, `Vec` or
/// [`Memory`], a [`Segment`], or a [`View`] of any of these.
///
/// ```
/// # onesided::run(|world| {
/// # let window = world.allocate::<u8>(8)?;
/// let text = b"one-sided".to_vec();
/// window.lock_all(|epoch| epoch.put(&text[..3], 0, 0))?;
/// # window.free() }).unwrap();
/// ```
#[diagnostic::on_unimplemented(note = "pass a `&[{T}]`, or call the `r` form with a `Vec<{T}>`")]
pub trait Source<'a, T>: Operand<T> + sealed::Readable<'a> {}

/// Elements that an operation may write for `'a`: a mutable reference to a slice, array, `Vec` or
/// [`Memory`], a [`Segment`], or a [`View`] of any of these.
///
/// ```
/// # onesided::run(|world| {
/// # let window = world.allocate::<u8>(8)?;
/// let mut bytes = [0; 8];
/// window.lock_all(|epoch| {
///     let (head, tail) = bytes.split_at_mut(4);
///     epoch.get(head, 0, 4)?;
///     epoch.get(tail, 0, 0)
/// })?;
/// # window.free() }).unwrap();
/// ```
#[diagnostic::on_unimplemented(
    note = "pass a `&mut [{T}]`, or call the `r` form with a `Vec<{T}>`"
)]
pub trait Sink<'a, T>: Operand<T> + sealed::Writable<'a> {}

/// A buffer that is handed over and later given back: a `Vec`, a [`Memory`], or a [`View`] of
/// either. [`Request`](super::Request) has an example.
#[diagnostic::on_unimplemented(note = "pass a `Vec<{T}>`, by value")]
pub trait Owned<T>: Operand<T> + sealed::Movable {
    /// What is given back: the whole `Vec` or `Memory`.
    type Buffer: Send + 'static;

    #[doc(hidden)]
    fn into_buffer(self) -> Self::Buffer;
}

#[inline]
fn whole<T>(elements: *const [T]) -> Result<Buffer<'static>> {
    Ok(Buffer::bytes(elements.cast(), elements.len() * size_of::<T>()))
}

impl<T: Pod, S: AsRef<[T]> + ?Sized> Operand<T> for &S {
    #[inline]
    fn locate(&mut self) -> Result<Buffer<'_>> {
        whole(S::as_ref(self))
    }
}

impl<T: Pod, S: AsMut<[T]> + ?Sized> Operand<T> for &mut S {
    #[inline]
    fn locate(&mut self) -> Result<Buffer<'_>> {
        whole(&raw mut *S::as_mut(self))
    }
}

impl<T: Pod> Operand<T> for Segment<'_, T> {
    #[inline]
    fn locate(&mut self) -> Result<Buffer<'_>> {
        whole(self.as_ptr())
    }
}

impl<T: Pod> Operand<T> for Vec<T> {
    #[inline]
    fn locate(&mut self) -> Result<Buffer<'_>> {
        whole(&raw mut **self)
    }
}

impl<T: Pod> Operand<T> for Memory<T> {
    #[inline]
    fn locate(&mut self) -> Result<Buffer<'_>> {
        whole(&raw mut **self)
    }
}

impl<T: Pod, B: Operand<T>> Operand<T> for View<'_, T, B> {
    #[inline]
    fn locate(&mut self) -> Result<Buffer<'_>> {
        let buffer = self.buffer.locate()?;
        ensure!(buffer.shape.is_plain(), Layout, "a view of a view: nest the layouts instead");
        let (size, len, offset) = (size_of::<T>(), buffer.shape.size(), self.place.offset);
        let start = offset.saturating_mul(size);
        let shape = self.place.shape().unwrap_or(Ok(Shape::bytes(len.saturating_sub(start))))?;
        let span = shape.span();
        let inside = |edge| start.checked_add_signed(edge).is_some_and(|at| at <= len);
        ensure!(
            span.is_empty() || (inside(span.start) && inside(span.end)),
            Range,
            "a layout over elements {}..{} from offset {offset} reaches outside a buffer of {}",
            span.start / size.cast_signed(),
            span.end / size.cast_signed(),
            len / size
        );
        Ok(Buffer::new(buffer.base.wrapping_add(start), shape))
    }
}

impl<'a, T: Pod, S: AsRef<[T]> + ?Sized> Source<'a, T> for &'a S {}
impl<'a, T: Pod> Source<'a, T> for Segment<'a, T> {}
impl<'a, T: Pod, B: Source<'a, T>> Source<'a, T> for View<'_, T, B> {}

impl<'a, T: Pod, S: AsMut<[T]> + ?Sized> Sink<'a, T> for &'a mut S {}
impl<'a, T: Pod> Sink<'a, T> for Segment<'a, T> {}
impl<'a, T: Pod, B: Sink<'a, T>> Sink<'a, T> for View<'_, T, B> {}

impl<T: Pod + Send> Owned<T> for Vec<T> {
    type Buffer = Self;

    fn into_buffer(self) -> Self {
        self
    }
}

impl<T: Pod + Send> Owned<T> for Memory<T> {
    type Buffer = Self;

    fn into_buffer(self) -> Self {
        self
    }
}

impl<T: Pod, B: Owned<T>> Owned<T> for View<'_, T, B> {
    type Buffer = B::Buffer;

    fn into_buffer(self) -> B::Buffer {
        self.buffer.into_buffer()
    }
}
