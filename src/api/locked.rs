//! `lock_all` as a value.

use std::fmt;
use std::ops::Deref;

use bytemuck::{Pod, bytes_of, bytes_of_mut};

use super::release::briefly;
use super::{Batch, Element, Epoch, Integer, Owned, Place, Request, Window};
use crate::Result;
use crate::raw::{self, Assert, Close, Op};

/// A [`Window`] whose [`lock_all`](Window::lock_all) epoch lasts as long as this value: it can be
/// kept in a struct, shared by threads, and held across an `.await`.
///
/// Single elements go in and out by value, and buffers are owned by their [`Request`], so nothing
/// can dangle. [`scope`](Self::scope) takes borrowed buffers. The calls behave as their namesakes
/// on [`Epoch`] do, and those of the window, such as [`local`](Window::local), stay in reach.
///
/// Dropping it unlocks, in a panic too, and then drops the window. That waits a second at most, so
/// call [`unlock`](Self::unlock) to know that the operations are complete.
///
/// ```
/// # onesided::run(|world| {
/// let table = world.allocate::<u64>(16)?.into_locked()?;
/// std::thread::scope(|threads| {
///     threads.spawn(|| table.add(1, 0, 7).unwrap());
///     table.add(1, 0, 7)
/// })?;
/// table.flush(0)?;
/// assert!(table.get(0, 7)? >= 2);
/// table.unlock()?.free()
/// # }).unwrap();
/// ```
#[must_use = "a window's memory stays reserved unless it is unlocked and freed"]
pub struct LockedWindow<T, B = ()> {
    locks: Locks,
    window: Window<T, B>,
}

/// Gives the locks back when it is dropped, since a peer may be waiting for its own.
struct Locks(Option<raw::Window>);

impl Drop for Locks {
    fn drop(&mut self) {
        if let Some(window) = self.0.take() {
            let _ = window.unlock_all_with(briefly(&window));
        }
    }
}

impl<T: Pod, B> Window<T, B> {
    /// Opens an epoch on every rank, under shared locks, until [`LockedWindow::unlock`]. Not
    /// collective. After an error the window is dropped.
    pub fn into_locked(self) -> Result<LockedWindow<T, B>> {
        self.scopes.settle(&self.raw)?;
        self.raw.lock_all(self.scopes.assumed & Assert::NO_CHECK)?;
        Ok(LockedWindow { locks: Locks(Some(self.raw.clone())), window: self })
    }
}

/// Defines methods that pass their arguments on to the same ones of the epoch.
macro_rules! forward {
    ($(fn $name:ident [$($generics:tt)*] ($($argument:ident: $type:ty),*) -> $value:ty;)*) => {$(
        #[doc = concat!("As [`Epoch::", stringify!($name), "`].")]
        #[inline]
        pub fn $name<$($generics)*>(&self, $($argument: $type),*) -> Result<$value> {
            self.epoch().$name($($argument),*)
        }
    )*};
}

impl<T: Pod + Send, B> LockedWindow<T, B> {
    /// Completes the operations, ends the epoch, and gives the window back.
    ///
    /// After an error the window is dropped. To outlast a slow peer, first repeat
    /// [`flush_all`](Self::flush_all).
    pub fn unlock(self) -> Result<Window<T, B>> {
        let Self { mut locks, window } = self;
        locks.0 = None;
        window.scopes.close(&window.raw, Close::UnlockAll).map(|()| window)
    }

    /// Writes one element of `rank`. It returns at once, and a flush completes it.
    #[inline]
    pub fn put(&self, value: T, rank: usize, offset: usize) -> Result<()> {
        if self.raw.write_at_once(bytes_of(&value), rank, offset, None) {
            return Ok(());
        }
        self.rput(vec![value], rank, offset).map(drop)
    }

    /// Reads one element of `rank`, and waits for it.
    #[inline]
    pub fn get(&self, rank: usize, offset: usize) -> Result<T> {
        let mut value = T::zeroed();
        if self.raw.read_at_once(bytes_of_mut(&mut value), rank, offset) {
            return Ok(value);
        }
        Ok(self.rget(vec![value], rank, offset)?.wait()?[0])
    }

    /// Runs `body` in the epoch, then waits until its borrowed buffers are released, as
    /// [`Epoch::scope`] does.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let window = world.expose(vec![10, 20, 30])?.into_locked()?;
    /// let mut pair = [0; 2];
    /// window.scope(|epoch| epoch.get(&mut pair, 0, 1))?;
    /// assert_eq!(pair, [20, 30]);
    /// # window.unlock()?.free() }).unwrap();
    /// ```
    #[inline]
    pub fn scope<'env, R>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch().run_scope(body)
    }

    forward! {
        fn rput['layout, O: Owned<T>](data: O, rank: usize, at: impl Into<Place<'layout, T>>)
            -> Request<O::Buffer>;
        fn rget['layout, O: Owned<T>](result: O, rank: usize, at: impl Into<Place<'layout, T>>)
            -> Request<O::Buffer>;
        fn rput_batch[O: Owned<T>](batch: &Batch<T>, data: O) -> Request<O::Buffer>;
        fn rget_batch[O: Owned<T>](batch: &Batch<T>, result: O) -> Request<O::Buffer>;
        fn flush[](rank: usize) -> ();
        fn flush_all[]() -> ();
    }

    /// It must not reach the program, whose borrowed buffers nothing would drain.
    #[inline]
    fn epoch(&self) -> Epoch<'_, T> {
        Epoch::new(&self.raw, None)
    }
}

impl<T: Element, B> LockedWindow<T, B> {
    /// Sets one element of `rank` to `op(element, value)`, atomically. It returns at once, and a
    /// flush completes it.
    #[inline]
    pub fn accumulate(&self, value: T, rank: usize, offset: usize, op: Op) -> Result<()> {
        self.raw.accumulate_one(bytes_of(&value), (rank, offset), T::ELEMENT, op)
    }

    /// [`accumulate`](Self::accumulate) with [`Op::Sum`]. Integers wrap.
    #[inline]
    pub fn add(&self, value: T, rank: usize, offset: usize) -> Result<()> {
        self.accumulate(value, rank, offset, Op::Sum)
    }

    /// As [`Epoch::compare_and_swap`].
    #[inline]
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, offset: usize) -> Result<T>
    where
        T: Integer,
    {
        self.epoch().compare_and_swap(expected, new, rank, offset)
    }

    forward! {
        fn fetch_and_op[](value: T, rank: usize, offset: usize, op: Op) -> T;
        fn fetch_add[](value: T, rank: usize, offset: usize) -> T;
        fn raccumulate['layout, O: Owned<T>](
            data: O, rank: usize, at: impl Into<Place<'layout, T>>, op: Op
        ) -> Request<O::Buffer>;
        fn rget_accumulate['layout, D: Owned<T>, O: Owned<T>](
            data: D, result: O, rank: usize, at: impl Into<Place<'layout, T>>, op: Op
        ) -> Request<(D::Buffer, O::Buffer)>;
        fn raccumulate_batch[O: Owned<T>](batch: &Batch<T>, data: O, op: Op) -> Request<O::Buffer>;
    }
}

// Shared access is what the closure of a `lock_all` has too: other epochs are refused at run time.
impl<T, B> Deref for LockedWindow<T, B> {
    type Target = Window<T, B>;

    #[inline]
    fn deref(&self) -> &Window<T, B> {
        &self.window
    }
}

impl<T: Pod, B> fmt::Debug for LockedWindow<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockedWindow").field(&self.window).finish()
    }
}
