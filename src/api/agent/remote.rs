//! Another agent's region, and the operations on it.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use crate::api::aim::Aim;
use crate::api::{Batch, Element, Integer, Owned, Place, Request};
use crate::raw::{self, Access, Action, Lengths, Op, Targets, Wait};
use crate::{Result, Route};

/// A region that was [opened](crate::Agent::open) by its handle. Threads may share it, and clones
/// refer to the same one.
///
/// The calls take what their namesakes on [`Epoch`](crate::Epoch) take, less the rank, and need no
/// epoch. Unlike a window's, the [`Request`] of a write is done only when that has taken effect. If the
/// owner revokes the region or dies first, the request fails, and its write may have been applied in
/// part or in whole.
///
/// ```
/// use onesided::{Access, Agent, Config, Layout, Op, Wait};
///
/// let agent = Agent::start(&Config::new())?;
/// let sums = agent.allocate::<f32>(6, Access::ReadWrite)?;
/// let remote = agent.open::<f32>(sums.handle())?;
/// let column = Layout::strided(2, 1, 3)?;
/// let adding = remote.raccumulate(vec![0.5, 1.5], column.at(1), Op::Sum)?;
/// remote.notify(0)?;
///
/// sums.wait_notifications(0, 1, Wait::new())?;
/// assert_eq!(sums.local().to_vec(), [0.0, 0.5, 0.0, 0.0, 1.5, 0.0]);
/// # adding.wait()?;
/// # onesided::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Remote<T> {
    raw: raw::Remote,
    elements: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Remote<T> {
    pub(super) fn new(raw: raw::Remote) -> Self {
        Self { raw, elements: PhantomData }
    }

    fn aim(&self) -> Aim<'_, raw::Remote> {
        Aim { targets: &self.raw, rank: 0 }
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.raw.len() / size_of::<T>()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.raw.is_empty()
    }

    /// What its owner allows.
    pub fn access(&self) -> Access {
        self.raw.access()
    }

    /// The route of its puts and gets.
    pub fn route(&self) -> Route {
        self.raw.route()
    }

    /// Reads into `result`, which the request gives back filled.
    pub fn rget<'layout, O: Owned<T>>(
        &self,
        result: O,
        at: impl Into<Place<'layout, T>>,
    ) -> Result<Request<O::Buffer>> {
        self.aim().request(Action::Get, result, at.into())
    }

    /// Writes `data`, which the request gives back.
    pub fn rput<'layout, O: Owned<T>>(
        &self,
        data: O,
        at: impl Into<Place<'layout, T>>,
    ) -> Result<Request<O::Buffer>> {
        self.aim().request(Action::Put, data, at.into())
    }

    /// Checks a [`Batch`], as [`Window::prepare`](crate::Window::prepare) does. It serves any region
    /// that is long enough.
    pub fn prepare<'a>(
        &self,
        local: &[usize],
        remote: &[usize],
        lengths: impl Into<Lengths<'a>>,
        local_len: usize,
    ) -> Result<Batch<T>> {
        Batch::prepare(&self.raw, 0, [local, remote], lengths.into(), local_len)
    }

    /// [`rget`](Self::rget) for each entry of `batch`, with one request for the lot.
    pub fn rget_batch<O: Owned<T>>(
        &self,
        batch: &Batch<T>,
        result: O,
    ) -> Result<Request<O::Buffer>> {
        self.aim().batch(Action::Get, batch, result)
    }

    /// [`rput`](Self::rput) for each entry of `batch`, with one request for the lot.
    pub fn rput_batch<O: Owned<T>>(&self, batch: &Batch<T>, data: O) -> Result<Request<O::Buffer>> {
        self.aim().batch(Action::Put, batch, data)
    }

    /// Adds one to the region's `counter`, one of 16, after the operations so far. An owner that sees
    /// the count sees what they wrote, and may overwrite what they read.
    pub fn notify(&self, counter: usize) -> Result<()> {
        self.raw.notify(counter)
    }

    /// Waits until all operations and notifications so far have taken effect, also those whose
    /// requests were dropped.
    pub fn flush(&self, wait: Wait) -> Result<()> {
        self.raw.flush(wait)
    }

    /// Takes no more operations, through any clone, and waits for those so far. It fails if a write
    /// or a notification was lost and no other call has said so. After a timeout it may be repeated,
    /// but if only gets are left by then, they are cancelled and it succeeds.
    pub fn close(&self, wait: Wait) -> Result<()> {
        self.raw.close(wait)
    }
}

impl<T: Element> Remote<T> {
    /// As [`Epoch::fetch_and_op`](crate::Epoch::fetch_and_op). It waits for the old value.
    pub fn fetch_and_op(&self, value: T, offset: usize, op: Op) -> Result<T> {
        self.raw.fetch_one(value, (0, offset), T::ELEMENT, op)
    }

    /// [`fetch_and_op`](Self::fetch_and_op) with [`Op::Sum`]. Integers wrap.
    pub fn fetch_add(&self, value: T, offset: usize) -> Result<T> {
        self.fetch_and_op(value, offset, Op::Sum)
    }

    /// Sets one element to `new` if it equals `expected`, and waits for the old one.
    pub fn compare_and_swap(&self, expected: T, new: T, offset: usize) -> Result<T>
    where
        T: Integer,
    {
        self.raw.compare_and_swap_one([expected, new], (0, offset), T::ELEMENT)
    }

    /// Combines `data` into the region, atomically for each element.
    pub fn raccumulate<'layout, O: Owned<T>>(
        &self,
        data: O,
        at: impl Into<Place<'layout, T>>,
        op: Op,
    ) -> Result<Request<O::Buffer>> {
        self.aim().request(Action::Accumulate(T::ELEMENT, op), data, at.into())
    }

    /// [`raccumulate`](Self::raccumulate), which also fetches the old values into `result`.
    pub fn rget_accumulate<'layout, D: Owned<T>, O: Owned<T>>(
        &self,
        data: D,
        result: O,
        at: impl Into<Place<'layout, T>>,
        op: Op,
    ) -> Result<Request<(D::Buffer, O::Buffer)>> {
        self.aim().rget_accumulate((data, result), at.into(), op)
    }

    /// [`raccumulate`](Self::raccumulate) for each entry of `batch`, in order.
    pub fn raccumulate_batch<O: Owned<T>>(
        &self,
        batch: &Batch<T>,
        data: O,
        op: Op,
    ) -> Result<Request<O::Buffer>> {
        self.aim().batch(Action::Accumulate(T::ELEMENT, op), batch, data)
    }
}

impl<T: Pod> fmt::Debug for Remote<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("len", &self.len()).field("route", &self.route()).finish()
    }
}
