//! The operations on owned buffers, written once for an epoch's rank and for an agent's region.

use bytemuck::Pod;

use super::{Batch, Element, Owned, Place, Request};
use crate::Result;
use crate::raw::{Buffer, Op, Shape, Target, Targets};

/// Memory that an operation may be aimed at.
pub(super) struct Aim<'a, X> {
    pub targets: &'a X,
    pub rank: usize,
}

impl<X: Targets> Aim<'_, X> {
    /// The far side of an operation whose near side is `buffer`.
    #[inline]
    pub fn at<'layout, T>(
        &self,
        at: Place<'layout, T>,
        buffer: &Buffer,
    ) -> Result<Target<'layout>> {
        let shape = at.shape().unwrap_or(Ok(Shape::bytes(buffer.shape.size())))?;
        Ok(Target { rank: self.rank, displacement: at.offset, shape })
    }

    #[inline]
    pub fn rput<T: Pod, O: Owned<T>>(self, data: O, at: Place<T>) -> Result<Request<O::Buffer>> {
        // SAFETY: the request keeps the buffer alive and out of reach until it is done.
        Request::issue(data, |origin| unsafe { self.targets.rput(origin, self.at(at, &origin)?) })
    }

    #[inline]
    pub fn rget<T: Pod, O: Owned<T>>(self, result: O, at: Place<T>) -> Result<Request<O::Buffer>> {
        // SAFETY: the request keeps the buffer alive and out of reach until it is done.
        Request::issue(result, |result| unsafe { self.targets.rget(result, self.at(at, &result)?) })
    }

    #[inline]
    pub fn raccumulate<T: Element, O: Owned<T>>(
        self,
        data: O,
        at: Place<T>,
        op: Op,
    ) -> Result<Request<O::Buffer>> {
        // SAFETY: the request keeps the buffer alive and out of reach until it is done.
        Request::issue(data, |origin| unsafe {
            self.targets.raccumulate(origin, self.at(at, &origin)?, T::ELEMENT, op)
        })
    }

    #[inline]
    pub fn rget_accumulate<T: Element, D: Owned<T>, O: Owned<T>>(
        self,
        (mut data, mut result): (D, O),
        at: Place<T>,
        op: Op,
    ) -> Result<Request<(D::Buffer, O::Buffer)>> {
        let (origin, fetched) = (data.locate()?, result.locate()?);
        let target = self.at(at, &fetched)?;
        // SAFETY: the request keeps both buffers alive and out of reach until it is done.
        let issued =
            unsafe { self.targets.rget_accumulate(origin, fetched, target, T::ELEMENT, op) }?;
        Ok(Request::new(issued, (data.into_buffer(), result.into_buffer())))
    }

    pub fn rput_batch<T: Pod, O: Owned<T>>(
        self,
        batch: &Batch<T>,
        data: O,
    ) -> Result<Request<O::Buffer>> {
        // SAFETY: the buffer covers the batch, and the request keeps it until it is done.
        Request::issue(data, |origin| unsafe {
            self.targets.put_batch(&batch.raw, batch.base(origin)?)
        })
    }

    pub fn rget_batch<T: Pod, O: Owned<T>>(
        self,
        batch: &Batch<T>,
        result: O,
    ) -> Result<Request<O::Buffer>> {
        // SAFETY: the buffer covers the batch, and the request keeps it until it is done.
        Request::issue(result, |result| unsafe {
            self.targets.get_batch(&batch.raw, batch.base(result)?)
        })
    }

    pub fn raccumulate_batch<T: Element, O: Owned<T>>(
        self,
        batch: &Batch<T>,
        data: O,
        op: Op,
    ) -> Result<Request<O::Buffer>> {
        // SAFETY: the buffer covers the batch, and the request keeps it until it is done.
        Request::issue(data, |origin| unsafe {
            self.targets.accumulate_batch(&batch.raw, batch.base(origin)?, T::ELEMENT, op)
        })
    }
}
