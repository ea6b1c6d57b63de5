//! An operation in flight, and the buffer that it owns.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, mem};

use bytemuck::Pod;

use crate::error::error;
use crate::raw::{self, Wait};
use crate::{Error, Result};

/// An operation in flight, which owns its buffer `B` and gives it back when it is done.
///
/// Done means what it does in MPI: the buffer may be reused, or the fetched data has arrived.
/// A request may outlive its epoch, or move to another thread. Dropping it cancels nothing: the
/// buffer is freed once the operation ends.
///
/// It is also a [`Future`], for any executor, which waits and times out as the settings say. To go on
/// after a timeout, await `&mut request`.
///
/// ```
/// # onesided::run(|world| {
/// use onesided::Request;
///
/// let window = world.expose(vec![world.rank()])?;
/// let ranks = window.lock_all(|epoch| {
///     let requests = (0..world.size()).map(|rank| epoch.rget(vec![0], rank, 0));
///     Request::wait_all(requests.collect::<Result<Vec<_>, _>>()?)
/// })?;
/// assert!(ranks.concat().into_iter().eq(0..world.size()));
/// # window.free() }).unwrap();
/// ```
#[must_use = "a dropped request gives up its buffer and its status"]
pub struct Request<B: Send + 'static> {
    raw: raw::Request,
    /// Empty once it has been given back.
    buffer: Option<B>,
    /// Why the operation failed, kept so that no later call takes it for a success.
    failure: Option<Error>,
    /// For a read from an array, what has yet to arrive. It then stands in for `raw`.
    pieces: Option<Box<Pieces<B>>>,
}

struct Pieces<B> {
    fetch: raw::Fetch,
    bytes: fn(&mut B) -> &mut [u8],
}

impl<T: Pod + Send> Request<Vec<T>> {
    /// Starts a read of `len` elements from an array.
    pub(super) fn fetch(
        len: usize,
        start: impl FnOnce(&mut [u8]) -> Result<raw::Fetch>,
    ) -> Result<Self> {
        let mut result = bytemuck::try_zeroed_vec(len)
            .map_err(|()| error!(Resource, "there is no memory for a result of {len} elements"))?;
        let bytes: fn(&mut Vec<T>) -> &mut [u8] = |result| bytemuck::cast_slice_mut(result);
        let mut fetch = start(bytes(&mut result))?;
        let pieces = fetch.oldest().is_some().then(|| Box::new(Pieces { fetch, bytes }));
        Ok(Self { raw: raw::Request::DONE, buffer: Some(result), failure: None, pieces })
    }
}

impl<B: Send + 'static> Request<B> {
    #[inline]
    pub(super) fn new(raw: raw::Request, buffer: B) -> Self {
        Self { raw, buffer: Some(buffer), failure: None, pieces: None }
    }

    /// Whether the operation is done, so that [`wait`](Self::wait) returns at once. It lets the
    /// runtime make progress, and does not block.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let window = world.allocate::<u64>(8)?;
    /// window.lock_all(|epoch| {
    ///     let mut request = epoch.rget(vec![0; 8], 0, 0)?;
    ///     while !request.test()? {
    ///         // Compute.
    ///     }
    ///     request.wait()
    /// })?;
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn test(&mut self) -> Result<bool> {
        self.drive(raw::Request::test)
    }

    /// Waits until the operation is done, and gives back the buffer. After an error the request
    /// is dropped; [`wait_with`](Self::wait_with) keeps it.
    #[inline]
    pub fn wait(mut self) -> Result<B> {
        self.wait_with(Wait::new())?;
        Ok(self.take_buffer())
    }

    /// Waits until the operation is done, with a wait mode or timeout of its own. A timeout
    /// cancels nothing, and the call may be repeated.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let window = world.allocate::<u64>(8)?;
    /// use onesided::{ErrorKind, Wait};
    /// use std::time::Duration;
    ///
    /// window.lock_all(|epoch| {
    ///     let mut request = epoch.rget(vec![0; 8], 0, 0)?;
    ///     let second = Wait::new().timeout(Duration::from_secs(1));
    ///     while request.wait_with(second).is_err_and(|e| e.kind() == ErrorKind::Timeout) {
    ///         eprintln!("rank 0 is slow");
    ///     }
    ///     request.wait()
    /// })?;
    /// # window.free() }).unwrap();
    /// ```
    #[inline]
    pub fn wait_with(&mut self, wait: Wait) -> Result<()> {
        self.drive(|request| request.wait(wait).map(|()| true)).map(drop)
    }

    /// [`wait`](Self::wait) for each request, which gives back the buffers in the same order.
    /// After an error the remaining requests are dropped.
    pub fn wait_all(requests: impl IntoIterator<Item = Self>) -> Result<Vec<B>> {
        requests.into_iter().map(Self::wait).collect()
    }

    /// Waits until one of `requests` has ended, and returns its index, or `None` if there are no
    /// requests. [`wait`](Self::wait) on that one gives its buffer or its error at once.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let window = world.allocate::<u64>(8)?;
    /// use onesided::{Request, Wait};
    ///
    /// window.lock_all(|epoch| {
    ///     let mut pending = vec![epoch.rget(vec![0; 4], 0, 0)?, epoch.rget(vec![0; 4], 0, 4)?];
    ///     while let Some(index) = Request::wait_any(&mut pending, Wait::new())? {
    ///         println!("{:?}", pending.swap_remove(index).wait()?);
    ///     }
    ///     Ok(())
    /// })?;
    /// # window.free() }).unwrap();
    /// ```
    pub fn wait_any(requests: &mut [Self], wait: Wait) -> Result<Option<usize>> {
        while !requests.is_empty() && !requests.iter().any(Self::has_ended) {
            let mut pending: Vec<_> = requests.iter_mut().map(Self::current).collect();
            let waited = raw::Request::wait_any(&mut pending, wait);
            let Some(index) = pending.iter().position(|request| request.is_done()) else {
                return waited;
            };
            requests[index].conclude(waited.err());
        }
        Ok(requests.iter().position(Self::has_ended))
    }

    /// Repeats `step` while it finishes a piece, and says whether that was the last. It passes on
    /// the failure that an earlier call saw.
    #[inline]
    fn drive(&mut self, mut step: impl FnMut(&mut raw::Request) -> Result<bool>) -> Result<bool> {
        while !self.has_ended() {
            let request = self.current();
            let stepped = step(request);
            if !request.is_done() {
                return stepped;
            }
            self.conclude(stepped.err());
        }
        self.failure.clone().map_or(Ok(true), Err)
    }

    #[inline]
    fn has_ended(&self) -> bool {
        self.raw.is_done() && self.pieces.is_none()
    }

    #[inline]
    fn current(&mut self) -> &mut raw::Request {
        self.pieces.as_mut().and_then(|pieces| pieces.fetch.oldest()).unwrap_or(&mut self.raw)
    }

    /// Takes note of how the current request has ended.
    #[inline]
    fn conclude(&mut self, failure: Option<Error>) {
        self.failure = failure;
        if let Some(mut pieces) = self.pieces.take()
            && let (Some(buffer), None) = (&mut self.buffer, &self.failure)
        {
            pieces.fetch.collect((pieces.bytes)(buffer));
            self.pieces = pieces.fetch.oldest().is_some().then_some(pieces);
        }
    }

    #[inline]
    fn take_buffer(&mut self) -> B {
        self.buffer.take().expect("the request has already given back its buffer")
    }
}

/// ```
/// use onesided::{Epoch, Result};
///
/// async fn first(epoch: &Epoch<'_, u64>, rank: usize) -> Result<u64> {
///     Ok(epoch.rget(vec![0], rank, 0)?.await?[0])
/// }
/// ```
impl<B: Send + 'static> Future for Request<B> {
    type Output = Result<B>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<B>> {
        let poll = |request: &mut raw::Request| Ok(request.poll(context)?.is_ready());
        match self.drive(poll)? {
            true => Poll::Ready(Ok(self.take_buffer())),
            false => Poll::Pending,
        }
    }
}

// The runtime points at the buffer's heap, never at the request.
impl<B: Send + 'static> Unpin for Request<B> {}

impl<B: Send + 'static> Drop for Request<B> {
    #[inline]
    fn drop(&mut self) {
        if !self.raw.is_done()
            && let Some(buffer) = self.buffer.take()
        {
            mem::replace(&mut self.raw, raw::Request::DONE).detach(Box::new(buffer));
        }
    }
}

impl<B: Send + 'static> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("done", &self.has_ended()).finish_non_exhaustive()
    }
}
