//! The operations on owned buffers, written once for an epoch's rank and for an agent's region.

use bytemuck::Pod;

use super::{Batch, Element, Owned, Place, Request};
use crate::Result;
use crate::raw::{Action, Buffer, Call, Op, Shape, Target, Targets};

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

    /// Starts a put, a get or an accumulate.
    #[inline(always)]
    pub fn request<T: Pod, O: Owned<T>>(
        self,
        action: Action,
        mut operand: O,
        at: Place<T>,
    ) -> Result<Request<O::Buffer>> {
        let buffer = operand.locate()?;
        let call = Call::new(action, buffer, buffer, self.at(at, &buffer)?);
        // SAFETY: the request keeps the buffer alive and out of reach until it is done.
        let issued = unsafe { self.targets.request(call) }?;
        Ok(Request::new(issued, operand.into_buffer()))
    }

    #[inline]
    pub fn rget_accumulate<T: Element, D: Owned<T>, O: Owned<T>>(
        self,
        (mut data, mut result): (D, O),
        at: Place<T>,
        op: Op,
    ) -> Result<Request<(D::Buffer, O::Buffer)>> {
        let (origin, fetched) = (data.locate()?, result.locate()?);
        let call = Call::get_accumulate(origin, fetched, self.at(at, &fetched)?, T::ELEMENT, op);
        // SAFETY: the request keeps both buffers alive and out of reach until it is done.
        let issued = unsafe { self.targets.request(call) }?;
        Ok(Request::new(issued, (data.into_buffer(), result.into_buffer())))
    }

    pub fn batch<T: Pod, O: Owned<T>>(
        self,
        action: Action,
        batch: &Batch<T>,
        mut operand: O,
    ) -> Result<Request<O::Buffer>> {
        let base = batch.base(operand.locate()?)?;
        // SAFETY: the buffer covers the batch, and the request keeps it until it is done.
        let issued = unsafe { self.targets.issue_batch(action, &batch.raw, base) }?;
        Ok(Request::new(issued, operand.into_buffer()))
    }
}
