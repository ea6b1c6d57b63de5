//! Issuing operations on arrays, and keeping those arrays alive meanwhile.

use std::sync::Arc;

use onesided::Result;
use onesided::raw::{self, Buffer, Target};
use pyo3::prelude::*;

use crate::array::{Access, Array, Elements, cells};
use crate::batch::Batch;
use crate::exposure::Exposure;
use crate::layout::At;
use crate::request::{Aim, Request};

/// What an issuing call of the runtime returns: nothing, or a request.
pub(crate) trait Issued: Send + Sized {
    type Handle;

    /// Hands the arrays to whoever learns of the operation's completion.
    fn own(self, window: &Arc<Exposure>, rank: usize, arrays: &[&Array<'_>]) -> Self::Handle;
}

impl Issued for () {
    type Handle = ();

    fn own(self, window: &Arc<Exposure>, rank: usize, arrays: &[&Array<'_>]) {
        window.keep(rank, arrays.iter().map(|&array| array.clone().unbind()));
    }
}

impl Issued for raw::Request {
    type Handle = Request;

    fn own(self, window: &Arc<Exposure>, rank: usize, arrays: &[&Array<'_>]) -> Request {
        Request::new(self, Aim::Rank(window.clone(), rank), arrays)
    }
}

/// One rank of one window. All its methods keep the arrays that they are given alive until the
/// operation is complete, which is what the runtime's `unsafe` calls ask for.
pub(crate) struct Peer<'a> {
    pub window: &'a Arc<Exposure>,
    pub rank: usize,
}

impl Peer<'_> {
    fn issue<I: Issued>(
        &self,
        arrays: &[&Array<'_>],
        call: impl Send + FnOnce(&raw::Window) -> Result<I>,
    ) -> PyResult<I::Handle> {
        match self.window.call(arrays[0].py(), call) {
            Ok(issued) => Ok(issued.own(self.window, self.rank, arrays)),
            Err(error) => {
                // A wait for room may have failed with part of the operation under way.
                ().own(self.window, self.rank, arrays);
                Err(error)
            }
        }
    }

    /// An operation between one array and as many elements at `offset`.
    pub fn transfer<I: Issued>(
        &self,
        array: &Array<'_>,
        access: Access,
        offset: At,
        call: impl Send + FnOnce(&raw::Window, Buffer<'_>, Target<'_>) -> Result<I>,
    ) -> PyResult<I::Handle> {
        let elements = Elements::of(array, self.window.element, access)?;
        offset.check(self.window.element)?;
        self.issue(&[array], |raw| {
            call(raw, elements.buffer()?, offset.target(self.rank, elements.bytes())?)
        })
    }

    /// An operation with both an origin and a result.
    pub fn exchange<I: Issued>(
        &self,
        origin: &Array<'_>,
        result: &Array<'_>,
        offset: At,
        call: impl Send + FnOnce(&raw::Window, Buffer<'_>, Buffer<'_>, Target<'_>) -> Result<I>,
    ) -> PyResult<I::Handle> {
        let from = Elements::of(origin, self.window.element, Access::Read)?;
        let into = Elements::of(result, self.window.element, Access::Write)?;
        offset.check(self.window.element)?;
        self.issue(&[origin, result], |raw| {
            call(raw, from.buffer()?, into.buffer()?, offset.target(self.rank, into.bytes())?)
        })
    }

    pub fn batch<I: Issued>(
        &self,
        batch: &Batch,
        array: &Array<'_>,
        access: Access,
        call: impl Send + FnOnce(&raw::Window, *mut u8) -> Result<I>,
    ) -> PyResult<I::Handle> {
        let elements = batch.elements(self.window.element, array, access)?;
        self.issue(&[array], |raw| call(raw, elements.base()))
    }

    /// An atomic on one element, given its two operands and a place for the earlier value, which
    /// this waits for and returns.
    pub fn atomic<'py>(
        &self,
        operands: [&Bound<'py, PyAny>; 2],
        call: impl Send + FnOnce(&raw::Window, [*mut u8; 3]) -> Result<()>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, element) = (operands[0].py(), self.window.element);
        let cells = cells(operands, element)?;
        let elements = Elements::of(&cells, element, Access::Write)?;
        let cell = |index| elements.base().wrapping_add(index * element.size());
        self.issue(&[&cells], |raw| call(raw, [0, 1, 2].map(cell)))?;
        self.window.complete(py, Some(self.rank), |raw| raw.drain(Some(self.rank)))?;
        cells.get_item(2)
    }
}
