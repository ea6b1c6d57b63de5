//! UCX's callbacks, and what they record for the engine to pick up.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{mem, slice};

use ucx_sys::*;

use super::library::{check, failure};
use crate::network::{Event, PeerId, Posted};

/// Takes a message's header and payload. Neither is aligned.
type Receiver<'a> = dyn FnMut(&[u8], &[u8]) + 'a;

/// The state that one worker's callbacks share. It must not move once UCX knows its address.
pub(super) struct Callbacks {
    ucp: &'static Ucp,
    events: RefCell<VecDeque<Event>>,
    /// Set while progress runs and no message is being handled.
    receiver: Cell<Option<NonNull<Receiver<'static>>>>,
    /// Messages that arrived at any other time, as one to the sender itself does.
    backlog: RefCell<VecDeque<(Vec<u8>, Vec<u8>)>>,
    peers: RefCell<HashMap<ucp_ep_h, PeerId>>,
    /// Echoes that were sent to this worker, and have not arrived. They have no header.
    pub echoes_out: Cell<usize>,
}

/// Our part of a UCX request. `ucp_worker_flush_nb` has no other place for a callback's argument.
#[repr(C)]
pub(super) struct RequestState {
    /// Null until the post has returned, and again after completion.
    callbacks: *const Callbacks,
    token: u64,
}

/// The size of UCX's own part of a request, which lies in front of ours.
pub(super) static OWN_PART_OF_UCX: AtomicUsize = AtomicUsize::new(0);

impl RequestState {
    /// Also clears UCX's part. Where UCX emulates RMA, it leaves an answer's datatype as `malloc` gave it,
    /// and follows that into wild memory if the peer dies before the answer has left.
    pub unsafe extern "C" fn init(request: *mut c_void) {
        let in_front = OWN_PART_OF_UCX.load(Relaxed);
        // SAFETY: the context reserves room for this state in each request. The request is new, and
        // all that UCX has stored in it is an id of 0.
        unsafe {
            request.cast::<u8>().sub(in_front).write_bytes(0, in_front);
            request.cast::<Self>().write(Self { callbacks: ptr::null(), token: 0 });
        }
    }
}

impl Callbacks {
    pub fn new(ucp: &'static Ucp) -> Self {
        Self {
            ucp,
            events: RefCell::new(VecDeque::with_capacity(256)),
            receiver: Cell::new(None),
            backlog: RefCell::default(),
            peers: RefCell::default(),
            echoes_out: Cell::new(0),
        }
    }

    pub fn as_argument(&self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    pub fn is_idle(&self) -> bool {
        self.events.borrow().is_empty() && self.backlog.borrow().is_empty()
    }

    #[inline]
    pub fn next_event(&self) -> Option<Event> {
        self.events.borrow_mut().pop_front()
    }

    /// Says whose failure an error on `endpoint` is.
    pub fn introduce(&self, endpoint: ucp_ep_h, peer: PeerId) {
        self.peers.borrow_mut().insert(endpoint, peer);
    }

    pub fn forget(&self, endpoint: ucp_ep_h) {
        self.peers.borrow_mut().remove(&endpoint);
    }

    /// Runs `progress` with messages going to `receiver`, in order. True if anything happened.
    #[inline]
    pub fn receiving(&self, receiver: &mut Receiver, progress: impl FnOnce() -> bool) -> bool {
        let earlier = self.deliver_backlog(receiver);
        // SAFETY: only the lifetime changes, and the pointer is withdrawn before it ends.
        let erased = unsafe {
            mem::transmute::<NonNull<Receiver>, NonNull<Receiver<'static>>>((&mut *receiver).into())
        };
        self.receiver.set(Some(erased));
        let progressed = progress();
        self.receiver.set(None);
        earlier | progressed | self.deliver_backlog(receiver)
    }

    /// Leaves what arrives meanwhile for the next call, so that this one ends.
    #[inline]
    fn deliver_backlog(&self, receiver: &mut Receiver) -> bool {
        let waiting = self.backlog.borrow().len();
        for _ in 0..waiting {
            let next = self.backlog.borrow_mut().pop_front();
            let (header, payload) = next.expect("only this loop takes from the backlog");
            receiver(&header, &payload);
        }
        waiting > 0
    }

    /// Interprets what a non-blocking call returned, and follows it if it is a request.
    ///
    /// # Safety
    /// `request` comes straight from a call on this worker, whose callback is
    /// [`on_completion`] or [`on_flushed`].
    #[inline]
    pub unsafe fn track(&self, request: ucs_status_ptr_t, token: u64, action: &str) -> Posted {
        let status = match request as isize {
            0 => return Posted::Done,
            code @ -128..0 => code as ucs_status_t,
            // SAFETY: anything else is a live request, with our state at its start.
            _ => unsafe {
                let status = self.ucp.ucp_request_check_status(request);
                if status == UCS_INPROGRESS {
                    request.cast::<RequestState>().write(RequestState { callbacks: self, token });
                    return Posted::Pending;
                }
                self.ucp.ucp_request_free(request);
                status
            },
        };
        check(self.ucp, status, action).map_or_else(Posted::Failed, |()| Posted::Done)
    }
}

pub(super) unsafe extern "C" fn on_completion(
    request: *mut c_void,
    status: ucs_status_t,
    _: *mut c_void,
) {
    // SAFETY: UCX passes a request of ours.
    unsafe { on_flushed(request, status) }
}

pub(super) unsafe extern "C" fn on_flushed(request: *mut c_void, status: ucs_status_t) {
    // SAFETY: the request starts with our state, whose callbacks outlive the worker.
    unsafe {
        let state = request
            .cast::<RequestState>()
            .replace(RequestState { callbacks: ptr::null(), token: 0 });
        // Without callbacks the post has not returned yet, and `track` will find the status.
        let Some(callbacks) = state.callbacks.as_ref() else { return };
        let status = check(callbacks.ucp, status, "finish a transfer");
        callbacks.events.borrow_mut().push_back(Event::Completed { token: state.token, status });
        callbacks.ucp.ucp_request_free(request);
    }
}

pub(super) unsafe extern "C" fn on_failure(
    callbacks: *mut c_void,
    endpoint: ucp_ep_h,
    status: ucs_status_t,
) {
    // SAFETY: the argument is the callbacks, which outlive the worker.
    let callbacks = unsafe { &*callbacks.cast::<Callbacks>() };
    if let Some(&peer) = callbacks.peers.borrow().get(&endpoint) {
        let cause = failure(callbacks.ucp, status, &"reach it");
        callbacks.events.borrow_mut().push_back(Event::Failed { peer, cause });
    }
}

pub(super) unsafe extern "C" fn on_message(
    callbacks: *mut c_void,
    header: *const c_void,
    header_len: usize,
    payload: *mut c_void,
    payload_len: usize,
    _: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: the argument is the callbacks. Senders force the eager protocol, so both buffers are
    // whole, and valid until this returns.
    let (callbacks, header, payload) = unsafe {
        (&*callbacks.cast::<Callbacks>(), bytes(header, header_len), bytes(payload, payload_len))
    };
    if header.is_empty() {
        callbacks.echoes_out.update(|out| out.saturating_sub(1));
        return UCS_OK;
    }
    // Taken out, because the receiver may send to this very worker.
    let receiver = callbacks.receiver.take();
    match receiver.filter(|_| callbacks.backlog.borrow().is_empty()) {
        // SAFETY: `receiving` is running, and lent the receiver for that long.
        Some(mut receiver) => unsafe { receiver.as_mut()(header, payload) },
        None => callbacks.backlog.borrow_mut().push_back((header.to_vec(), payload.to_vec())),
    }
    callbacks.receiver.set(receiver);
    UCS_OK
}

/// # Safety
/// As [`slice::from_raw_parts`], but an empty buffer may be null.
unsafe fn bytes<'a>(start: *const c_void, len: usize) -> &'a [u8] {
    // SAFETY: passed on to the caller.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(start.cast(), len) } }
}
