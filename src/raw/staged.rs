//! Operations on slices that are borrowed only for the call. Each is done at once, or else goes
//! through a buffer of its own, which a timeout can leave behind.

use std::mem;

use super::overlap::check_and_start;
use super::reach::Manner;
use super::{Buffer, Call, Element, Layout, Op, Request, Shape, Target, Targets, Wait, Window};
use crate::config::Route;
use crate::data::Span;
use crate::error::Result;
use crate::protocol::Action;
use crate::protocol::list::List;
use crate::transport::ListOperation;

/// How a write meets what is there: by a reduction, or else as a put.
pub(crate) type Combine = Option<(Element, Op)>;

/// An operation, and the buffer that it reads or fills.
pub(super) struct Staged {
    pub request: Request,
    buffer: Vec<u8>,
}

impl Staged {
    /// Starts to write `buffer` to a target that is known already. It waits for no room.
    pub fn write(window: &Window, buffer: Vec<u8>, to: Target, combine: Combine) -> Result<Self> {
        let action = combine.map_or(Action::Put, |(element, op)| Action::Accumulate(element, op));
        Self::insist(window, buffer, to, action)
    }

    /// As [`Self::write`], for any action. The buffer has room for what that fetches, and then its operand.
    fn insist(window: &Window, buffer: Vec<u8>, to: Target, action: Action) -> Result<Self> {
        let fetched = if action.fetches() { to.shape.size() } else { 0 };
        let operand = buffer.len() - fetched;
        Self::start(buffer, |whole| {
            let result = Buffer::bytes(whole.base, fetched);
            let origin = Buffer::bytes(whole.base.wrapping_add(fetched), operand);
            let manner = Manner { insists: true, ..Manner::new(true) };
            // SAFETY: `start` keeps the buffer in place and untouched until the request is done.
            unsafe { check_and_start(window, &Call::new(action, origin, result, to), manner) }
        })
    }

    /// Starts to read the target.
    pub fn read(window: &Window, from: Target) -> Result<Self> {
        // SAFETY: `start` keeps the buffer in place and untouched until the request is done.
        Self::start(vec![0; from.shape.size()], |result| unsafe {
            window.request(Call::get(result, from))
        })
    }

    /// Starts an action on the listed elements of `rank`, which lie in its memory. `None` if
    /// the route takes no list, which leaves them to [`Self::list_as_layout`].
    pub fn list(window: &Window, rank: usize, list: List, wait: Wait) -> Result<Option<Self>> {
        let fetched = if list.action.fetches() { list.len() } else { 0 };
        let (region, mut is_issued) = (&window.part(rank)?.region, false);
        let staged = Self::start(vec![0; fetched], |result| {
            // SAFETY: `start` keeps the buffer in place and untouched until the request is done.
            let operation = unsafe { ListOperation::new(list, result.base, region) };
            let fits = List::most(list.action, list.size) > 0;
            let issued = if fits { window.issue_list(rank, &operation, wait)? } else { None };
            is_issued = issued.is_some();
            Ok(Request::new(window, rank, issued.flatten(), list.action))
        })?;
        Ok(is_issued.then_some(staged))
    }

    /// Starts to get the listed elements of `rank`, in whichever way the route has.
    pub fn get_list(window: &Window, rank: usize, list: List) -> Result<Self> {
        Self::list(window, rank, list, Wait::new())?
            .map_or_else(|| Self::list_as_layout(window, rank, list), Ok)
    }

    /// As [`Self::list`], by one operation. A list that fetches and writes has no element twice, and
    /// only one if it compares.
    pub fn list_as_layout(window: &Window, rank: usize, list: List) -> Result<Self> {
        let staged = |target: Target| match list.action {
            Action::Get => Self::read(window, target),
            action => {
                let mut buffer = vec![0; if action.fetches() { list.len() } else { 0 }];
                buffer.extend_from_slice(list.operand);
                Self::insist(window, buffer, target, action)
            }
        };
        if let [offset] = list.offsets {
            let unit = window.extent_of(rank)?.1;
            let offset = u64::from_ne_bytes(*offset) as usize;
            return staged(block(rank, offset / unit, list.size));
        }
        let blocks = list.offsets().map(|offset| (offset as isize, 1));
        let layout = Layout::indexed(blocks, &Layout::bytes(list.size)?)?;
        staged(Target { rank, displacement: 0, shape: Shape::repeat(&layout, 1)? })
    }

    fn start(mut buffer: Vec<u8>, issue: impl FnOnce(Buffer) -> Result<Request>) -> Result<Self> {
        let request = issue(Buffer::bytes(buffer.as_mut_ptr(), buffer.len()))?;
        Ok(Self { request, buffer })
    }

    /// Leaves the buffer to the runtime, which frees it once the operation has ended.
    pub fn detach(mut self) {
        self.request.keep(Box::new(mem::take(&mut self.buffer)));
    }

    /// The size of the buffer.
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    /// The buffer, once the request is done.
    pub fn bytes(&self) -> Option<&[u8]> {
        self.request.is_done().then(|| &self.buffer[..])
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.request.is_done() {
            mem::take(&mut self.buffer).leak();
        }
    }
}

fn block(rank: usize, displacement: usize, len: usize) -> Target<'static> {
    Target { rank, displacement, shape: Shape::bytes(len) }
}

impl Window {
    /// Writes `data`, unless that would borrow it beyond the call, wait or fail.
    #[inline(always)]
    pub(crate) fn write_at_once(&self, data: &[u8], rank: usize, at: usize, how: Combine) -> bool {
        // SAFETY: the slice is borrowed until the call returns.
        unsafe {
            self.issue_at_once(
                #[inline(always)]
                move || {
                    let (origin, target) =
                        (Buffer::bytes(data.as_ptr(), data.len()), block(rank, at, data.len()));
                    match how {
                        Some((element, op)) => Call::accumulate(origin, target, element, op),
                        None => Call::put(origin, target),
                    }
                },
            )
        }
    }

    /// Fills `result`, unless that would borrow it beyond the call, wait or fail.
    #[inline(always)]
    pub(crate) fn read_at_once(&self, result: &mut [u8], rank: usize, at: usize) -> bool {
        let (base, len) = (result.as_mut_ptr(), result.len());
        // SAFETY: the slice is borrowed until the call returns.
        unsafe {
            self.issue_at_once(
                #[inline(always)]
                move || Call::get(Buffer::bytes(base, len), block(rank, at, len)),
            )
        }
    }

    /// Making the call anew for an observer keeps it out of memory on the other way.
    ///
    /// # Safety
    /// The call's buffers are valid until this returns.
    #[inline(always)]
    unsafe fn issue_at_once<'a>(&self, call: impl Fn() -> Call<'a>) -> bool {
        // SAFETY: a call that is issued quickly with a request is done with its buffer on return.
        unsafe {
            self.issue_quickly(call(), true)
                || (self.observed && self.observe_if_plain(&call(), true))
        }
    }

    /// Accumulates the element at the start of `value`.
    #[inline(always)]
    pub(crate) fn accumulate_one(
        &self,
        value: &[u8],
        (rank, at): (usize, usize),
        element: Element,
        op: Op,
    ) -> Result<()> {
        let origin = Buffer::bytes(value[..element.size()].as_ptr(), element.size());
        // SAFETY: every route copies the operand of one element before the call returns.
        unsafe {
            self.issue(Call::accumulate(origin, block(rank, at, element.size()), element, op))
        }
    }

    /// The memory of every rank, if all of it is mapped here.
    pub(super) fn mappings(&self) -> Option<Vec<Span<'_>>> {
        (0..self.world().size()).map(|rank| self.mapping(rank)).collect()
    }

    /// The memory of `rank`, if a get from it is a plain copy. The window has not been freed.
    pub(super) fn mapping(&self, rank: usize) -> Option<Span<'_>> {
        let (len, _) = self.extent_of(rank).ok()?;
        let base = self.segment_of(rank).ok()?.or((len == 0).then(std::ptr::dangling_mut))?;
        // SAFETY: the mapping has this length, and stays until the window is freed.
        (self.route_to(rank).ok()? == Route::Mapped).then(|| unsafe { Span::new(base, len) })
    }
}
