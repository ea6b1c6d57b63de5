//! Every operation, written once for the ranks of a window and for an agent's region.

use std::sync::Arc;

use numpy::prelude::*;
use onesided::Result;
use onesided::raw::{self, Action, Call, Targets};
use pyo3::prelude::*;

use crate::array::{Access, Any, Array, Elements, Held};
use crate::batch::Batch;
use crate::codes::Op;
use crate::element::Element;
use crate::layout::At;
use crate::request::{Aim, Request};
use crate::values::Values;

/// A window, or a region that an agent has opened.
pub(crate) trait Destination: Aim + 'static {
    type Raw: Targets;

    const NOUN: &'static str;
    /// Whether its [`Aim::adopt`] can tell without a request when arrays are free.
    const HAS_EPOCHS: bool;

    fn element(&self) -> Element;

    /// Makes a call that may wait.
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl Send + FnOnce(&Self::Raw) -> Result<T>,
    ) -> PyResult<T>;
}

/// An operation with its arrays.
#[derive(Clone, Copy)]
pub(crate) enum Operation<'a, 'py> {
    Put(&'a Array<'py>),
    Get(&'a Array<'py>),
    Accumulate(&'a Array<'py>, Op),
    GetAccumulate(&'a Array<'py>, &'a Array<'py>, Op),
}

/// An operation whose arrays are held.
struct Lent {
    action: Action,
    first: Elements,
    /// The result, unless that is the first array.
    second: Option<Elements>,
}

impl<'py> Operation<'_, 'py> {
    /// Holds each array, and has `check` find its elements.
    fn lend<D: Destination>(
        self,
        to: &D,
        check: impl Fn(&Array<'py>, Access) -> PyResult<Elements>,
    ) -> PyResult<(Lent, Vec<Held>)> {
        let (element, mut held) = (to.element(), Vec::new());
        let (action, first, second) = match self {
            Self::Put(data) => (Action::Put, data, None),
            Self::Get(result) => (Action::Get, result, None),
            Self::Accumulate(data, op) => (Action::Accumulate(element.raw, op.into()), data, None),
            Self::GetAccumulate(data, result, op) => {
                (Action::Fetch(element.raw, op.into()), data, Some(result))
            }
        };
        let mut lend = |array: &Array<'py>, access| {
            element.check(&array.dtype(), D::NOUN)?;
            held.push(Held::new(array)?);
            check(array, access)
        };
        let first = lend(first, if action == Action::Get { Access::Write } else { Access::Read })?;
        let second = second.map(|result| lend(result, Access::Write)).transpose()?;
        Ok((Lent { action, first, second }, held))
    }
}

/// One rank of a window, or a region, for which the rank means nothing. Its methods hold their
/// arrays until the operation is complete, which is what the runtime's `unsafe` calls ask for.
pub(crate) struct Peer<'a, D> {
    pub py: Python<'a>,
    pub destination: &'a Arc<D>,
    pub rank: usize,
}

impl<D: Destination> Peer<'_, D> {
    fn start(
        &self,
        operation: Operation,
        at: &At,
        start: impl Send + FnOnce(&D::Raw, Call) -> Result<raw::Request>,
    ) -> PyResult<(raw::Request, Vec<Held>)> {
        let (py, element, rank) = (self.py, self.destination.element(), self.rank);
        let (Lent { action, first, second }, held) =
            operation.lend(&**self.destination, Elements::of)?;
        at.check(element)?;
        let start = |raw: &D::Raw| {
            let last = second.as_ref().unwrap_or(&first);
            start(
                raw,
                Call::new(action, first.buffer()?, last.buffer()?, at.target(rank, last.bytes)?),
            )
        };
        Ok((self.destination.call(py, start)?, held))
    }

    fn watch(&self, (request, held): (raw::Request, Vec<Held>)) -> Request {
        Request::new(request, (self.destination.clone(), self.rank), held)
    }

    pub fn issue(&self, operation: Operation, at: At) -> PyResult<()> {
        // SAFETY: the destination adopts the arrays.
        let (request, held) = self.start(operation, &at, |raw, call| unsafe {
            if D::HAS_EPOCHS {
                raw.issue(call).map(|()| raw::Request::DONE)
            } else {
                raw.request(call)
            }
        })?;
        self.destination.adopt(self.rank, request, held);
        Ok(())
    }

    pub fn request(&self, operation: Operation, at: At) -> PyResult<Request> {
        // SAFETY: the request holds the arrays.
        Ok(self.watch(self.start(operation, &at, |raw, call| unsafe { raw.request(call) })?))
    }

    pub fn notify(&self, operation: Operation, at: At, counter: usize) -> PyResult<()> {
        // SAFETY: the request holds the arrays, and passes them on when it is dropped.
        let start = |raw: &D::Raw, call: Call| unsafe { raw.request_and_notify(call, counter) };
        self.start(operation, &at, start).map(|started| drop(self.watch(started)))
    }

    pub fn batch(&self, operation: Operation, batch: &Batch) -> PyResult<Request> {
        let (py, element) = (self.py, self.destination.element());
        let (Lent { action, first, .. }, held) =
            operation.lend(&**self.destination, |array, to| batch.elements(element, array, to))?;
        // SAFETY: the array covers the batch, and the request holds it.
        let request = self
            .destination
            .call(py, |raw| unsafe { raw.issue_batch(action, &batch.0, first.base()) })?;
        Ok(Self { rank: batch.0.rank(), ..*self }.watch((request, held)))
    }

    pub fn fetch_and_op<'py>(&self, value: &Any<'py>, at: usize, op: Op) -> PyResult<Any<'py>> {
        let (py, element) = (value.py(), self.destination.element());
        let (value, place) = (Values::cell_of(value, element)?, (self.rank, at));
        let fetch = |raw: &D::Raw| raw.fetch_one(value, place, element.raw, op.into());
        Values::fetched(py, element, || self.destination.call(py, fetch))
    }

    pub fn compare_and_swap<'py>(
        &self,
        [expected, new]: [&Any<'py>; 2],
        at: usize,
    ) -> PyResult<Any<'py>> {
        let (py, element, place) = (new.py(), self.destination.element(), (self.rank, at));
        let operands = [Values::cell_of(expected, element)?, Values::cell_of(new, element)?];
        let swap = |raw: &D::Raw| raw.compare_and_swap_one(operands, place, element.raw);
        Values::fetched(py, element, || self.destination.call(py, swap))
    }
}

/// Gives a class a method for each line, which calls the [`Peer`] that its `peer(py, rank)` returns.
/// If a rank is named, the methods take it in place of the semicolon.
macro_rules! methods {
    ($class:ident $rank:tt $($(#[$doc:meta])* fn $name:ident $given:tt -> $result:ty { $($call:tt)* })*) => {
        $(methods!(@one $class $rank $(#[$doc])* $name $given $result, $($call)*);)*
    };
    (
        @one $class:ident [$($rank:ident)?] $(#[$doc:meta])* $name:ident
        ($($first:ident: $first_type:ty),*; $($last:ident: $last_type:ty),*) $result:ty, $($call:tt)*
    ) => {
        #[pymethods]
        impl $class {
            $(#[$doc])*
            fn $name<'py>(
                &self,
                py: Python<'py>,
                $($first: $first_type,)* $($rank: usize,)? $($last: $last_type,)*
            ) -> PyResult<$result> {
                self.peer(py, [$($rank,)? 0][0])?.$($call)*
            }
        }
    };
}

/// Gives a class every operation.
macro_rules! operations {
    ($class:ident $(, $rank:ident)?) => { const _: () = {
        use $crate::operation::{Operation::*, methods};
        use $crate::{batch::Batch, buffer::InPlace, codes::Op, layout::At, request::Request};

        methods! { $class [$($rank)?]
            /// Starts copying `data` to `offset`.
            fn put(data: InPlace<'py>; offset: At) -> () { issue(Put(&data), offset) }
            /// As `put`, with a request.
            fn rput(data: InPlace<'py>; offset: At) -> Request { request(Put(&data), offset) }
            /// As `put`, and adds 1 to the target's `counter` once the data is visible there.
            fn put_notify(data: InPlace<'py>; offset: At, counter: usize) -> () {
                notify(Put(&data), offset, counter)
            }
            /// Starts filling `result` from `offset`.
            fn get(result: InPlace<'py>; offset: At) -> () { issue(Get(&result), offset) }
            /// As `get`, with a request.
            fn rget(result: InPlace<'py>; offset: At) -> Request { request(Get(&result), offset) }
            /// As `get`, and adds 1 to the target's `counter` once it may overwrite the data.
            fn get_notify(result: InPlace<'py>; offset: At, counter: usize) -> () {
                notify(Get(&result), offset, counter)
            }
            /// Starts combining `data` into the elements at `offset`, each atomically.
            fn accumulate(data: InPlace<'py>; offset: At, op: Op) -> () {
                issue(Accumulate(&data, op), offset)
            }
            /// As `accumulate`, with a request.
            fn raccumulate(data: InPlace<'py>; offset: At, op: Op) -> Request {
                request(Accumulate(&data, op), offset)
            }
            /// As `accumulate`, and fills `result` with the earlier values.
            fn get_accumulate(data: InPlace<'py>, result: InPlace<'py>; offset: At, op: Op) -> () {
                issue(GetAccumulate(&data, &result, op), offset)
            }
            /// As `get_accumulate`, with a request.
            fn rget_accumulate(
                data: InPlace<'py>, result: InPlace<'py>; offset: At, op: Op
            ) -> Request { request(GetAccumulate(&data, &result, op), offset) }
            /// Atomically combines `value` into one element, and waits for the earlier value.
            fn fetch_and_op(value: Any<'py>; offset: usize, op: Op) -> Any<'py> {
                fetch_and_op(&value, offset, op)
            }
            /// `fetch_and_op` with `Op.SUM`.
            fn fetch_add(value: Any<'py>; offset: usize) -> Any<'py> {
                fetch_and_op(&value, offset, Op::Sum)
            }
            /// Atomically stores `new` if one element is `expected`, and waits for the earlier value.
            fn compare_and_swap(expected: Any<'py>, new: Any<'py>; offset: usize) -> Any<'py> {
                compare_and_swap([&expected, &new], offset)
            }
        }

        // A batch has its rank.
        methods! { $class []
            /// `put` for each entry of the batch. `data` must be C-contiguous.
            fn put_batch(batch: &Batch, data: InPlace<'py>;) -> () {
                batch(Put(&data), batch).map(drop)
            }
            /// As `put_batch`, with one request for all entries.
            fn rput_batch(batch: &Batch, data: InPlace<'py>;) -> Request { batch(Put(&data), batch) }
            /// `get` for each entry of the batch. `result` must be C-contiguous.
            fn get_batch(batch: &Batch, result: InPlace<'py>;) -> () {
                batch(Get(&result), batch).map(drop)
            }
            /// As `get_batch`, with one request for all entries.
            fn rget_batch(batch: &Batch, result: InPlace<'py>;) -> Request {
                batch(Get(&result), batch)
            }
            /// `accumulate` for each entry of the batch. `data` must be C-contiguous.
            fn accumulate_batch(batch: &Batch, data: InPlace<'py>; op: Op) -> () {
                batch(Accumulate(&data, op), batch).map(drop)
            }
            /// As `accumulate_batch`, with one request for all entries.
            fn raccumulate_batch(batch: &Batch, data: InPlace<'py>; op: Op) -> Request {
                batch(Accumulate(&data, op), batch)
            }
        }
    }; };
}

pub(crate) use {methods, operations};
