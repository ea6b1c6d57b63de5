//! The little that a window and an agent's region each supply, on which all operations stand.

use std::any::Any;
use std::sync::Weak;

use super::call::{Call, Extent};
use super::request::Request;
use crate::error::{Error, Result};
use crate::protocol::Action;
use crate::transport::{Mark, Operation, RemoteRegion};

pub(crate) trait Reach {
    /// The memory of `rank`, if it allows `action`. It may wait for a first contact.
    fn extent(&self, rank: usize, action: Action) -> Result<Extent>;

    /// Starts a call. If it fails, nothing has started.
    fn start_checked(&self, checked: Checked) -> Result<Request>;

    /// Is [`check_and_start`](super::overlap::check_and_start), compiled once and out of line.
    ///
    /// # Safety
    /// The buffers stay valid until the operation is locally complete.
    unsafe fn issue_checked(&self, call: &Call, manner: Manner) -> Result<Request>;

    /// Checks a notification counter, and returns what [`Self::count_up`] calls it.
    fn find_counter(&self, counter: usize) -> Result<usize>;

    /// Adds one to a counter of `rank`, after the operations so far. It does not wait.
    fn count_up(&self, rank: usize, counter: usize) -> Result<()>;

    /// Waits until the operations on `rank` are locally complete. It fails if one has been lost that
    /// this thread has not been told of, or `since` an earlier [`Self::now`].
    fn await_results(&self, rank: usize, since: Option<Mark>) -> Result<()>;

    /// `None` if a loss fails every later wait anyway.
    fn now(&self) -> Option<Mark> {
        None
    }

    /// Tells this target from every other, for as long as it is kept.
    fn identity(&self) -> Weak<dyn Any>;

    /// Names the call in an error.
    fn during(&self, call: &str, error: Error) -> Error;
}

/// How a call is issued.
#[derive(Clone, Copy)]
pub(crate) struct Manner {
    /// Whether the caller needs its request.
    pub requested: bool,
    /// For a batch, how many blocks are posted together.
    pub post_size: Option<usize>,
    /// As [`Operation::insists`].
    pub insists: bool,
}

impl Manner {
    #[inline(always)]
    pub fn new(requested: bool) -> Self {
        Self { requested, post_size: None, insists: false }
    }
}

/// A call that has passed its checks, and whose buffers are lent until it is locally complete.
#[derive(Clone, Copy)]
pub(crate) struct Checked<'a> {
    pub call: &'a Call<'a>,
    /// Where the target's shape starts, in bytes.
    pub offset: isize,
    pub manner: Manner,
    _promise: (),
}

impl<'a> Checked<'a> {
    /// # Safety
    /// The call has passed its checks, and its buffers stay valid until it is locally complete.
    #[inline(always)]
    pub unsafe fn new(call: &'a Call, offset: isize, manner: Manner) -> Self {
        Self { call, offset, manner, _promise: () }
    }

    /// # Safety
    /// `region` is the memory that the call was checked against, and stays open until it is complete.
    #[inline(always)]
    pub unsafe fn on(self, region: &'a RemoteRegion) -> Operation<'a> {
        let Call { action, origin, result, target, .. } = *self.call;
        // SAFETY: this function's promise, and that of `new`.
        let mut operation = unsafe {
            Operation::new(action, (origin, result), region, (self.offset, target.shape))
        };
        (operation.post_size, operation.insists) = (self.manner.post_size, self.manner.insists);
        operation
    }
}
