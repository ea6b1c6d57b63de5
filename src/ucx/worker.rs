//! The UCP worker: progress, sleeping, and the making of endpoints.

use std::cell::Cell;
use std::marker::PhantomData;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::{ptr, slice};

use parking_lot::Mutex;
use ucx_sys::*;

use super::context::{Context, MAX_MESSAGE, Needs, Registration, SHARED_QUEUES, Survey};
use super::endpoint::Endpoint;
use super::inbox::{Event, Inbox, Posted, Receiver, on_flushed, on_message};
use super::library::{Library, check};
use crate::Result;

/// All messages go to one handler; our own header tells them apart.
pub(super) const MESSAGE_ID: u32 = 0;

/// One UCP worker, in a context of its own.
pub(crate) struct Worker {
    shared: Arc<Shared>,
    survey: Survey,
    address: Vec<u8>,
    event_fd: RawFd,
    not_sync: PhantomData<Cell<()>>,
}

/// What endpoints and keys keep alive.
pub(super) struct Shared {
    pub ucp: &'static Ucp,
    pub handle: ucp_worker_h,
    pub inbox: Inbox,
    /// Dropped keys. Destroying one touches the worker, so it waits for a call under the lock.
    pub retired_keys: Mutex<Vec<ucp_rkey_h>>,
    context: Arc<Context>,
}

// SAFETY: the worker is in UCX's serialized mode, and its user holds one lock around all calls.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

impl Worker {
    pub fn new(survey: &Survey, needs: Needs) -> Result<Self> {
        let shared = Arc::new(Shared::new(Context::new(survey, needs)?)?);
        let (ucp, handle) = (shared.ucp, shared.handle);

        let fields = UCP_AM_HANDLER_PARAM_FIELD_ID
            | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
            | UCP_AM_HANDLER_PARAM_FIELD_CB
            | UCP_AM_HANDLER_PARAM_FIELD_ARG;
        let handler = ucp_am_handler_param_t {
            field_mask: fields.into(),
            id: MESSAGE_ID,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(on_message),
            arg: shared.inbox.as_argument(),
        };
        let (mut event_fd, mut packed, mut len) = (-1, ptr::null_mut(), 0);
        // SAFETY: the worker is live, and the inbox stays in its `Arc` until the worker is gone.
        // The address is read before its release.
        let address = unsafe {
            check(ucp, ucp.ucp_worker_set_am_recv_handler(handle, &handler), "set a handler")?;
            check(ucp, ucp.ucp_worker_get_efd(handle, &mut event_fd), "open an event descriptor")?;
            check(
                ucp,
                ucp.ucp_worker_get_address(handle, &mut packed, &mut len),
                "get an address",
            )?;
            let address = slice::from_raw_parts(packed.cast::<u8>(), len).to_vec();
            ucp.ucp_worker_release_address(handle, packed);
            address
        };
        Ok(Self { shared, survey: survey.clone(), address, event_fd, not_sync: PhantomData })
    }

    /// What a peer passes to [`connect`](Self::connect).
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    pub fn library(&self) -> &'static Library {
        self.shared.context.library
    }

    /// Those that UCX found, in use or not, each as transport and device: `tcp/lo`.
    pub fn transports(&self) -> &[String] {
        &self.survey.transports
    }

    /// Whether some network here serves puts and gets without the target's CPU.
    pub fn has_native_rma(&self) -> bool {
        self.shared.context.opened.has_native_rma()
    }

    pub fn has_shared_queue(&self) -> bool {
        self.shared.context.opened.has(SHARED_QUEUES)
    }

    /// Its transports that receive through a queue in shared memory.
    pub fn shared_queues(&self) -> impl Iterator<Item = &'static str> {
        SHARED_QUEUES.iter().copied().filter(|name| self.shared.context.opened.has(&[name]))
    }

    /// The bytes of header and payload worth sending as one message. Longer ones work too.
    pub fn max_message(&self) -> usize {
        MAX_MESSAGE
    }

    /// Starts connecting to a worker. Losing it later is an [`Event::Failed`] that names `peer`.
    pub fn connect(&self, address: &[u8], peer: usize) -> Result<Endpoint> {
        Endpoint::new(&self.shared, address, peer)
    }

    /// Drives UCX once, and says whether anything happened.
    ///
    /// `on_message` gets each header and payload, unaligned, in UCX's own buffer. It may post
    /// operations, and must not call this.
    #[inline]
    pub fn progress(&self, on_message: &mut Receiver) -> bool {
        let Shared { ucp, handle, inbox, .. } = &*self.shared;
        // SAFETY: the worker is live.
        inbox.receiving(on_message, || unsafe { ucp.ucp_worker_progress(*handle) } != 0)
    }

    #[inline]
    pub fn next_event(&self) -> Option<Event> {
        self.shared.inbox.next_event()
    }

    /// Flushes every endpoint. `None` where UCX lacks or refuses the call.
    ///
    /// UCX aborts when 255 of these are pending.
    pub fn flush(&self, token: u64) -> Option<Posted> {
        let flush = self.library().worker_flush_nb?;
        // SAFETY: the worker is live, and the request goes straight to its inbox.
        unsafe {
            let request = flush(self.shared.handle, 0, Some(on_flushed));
            let refusals = [UCS_ERR_UNSUPPORTED, UCS_ERR_NOT_IMPLEMENTED].map(isize::from);
            (!refusals.contains(&(request as isize)))
                .then(|| self.shared.inbox.track(request, token, "flush"))
        }
    }

    /// Makes new work signal [`event_fd`](Self::event_fd). False if there is work already.
    pub fn arm(&self) -> bool {
        let Shared { ucp, handle, inbox, .. } = &*self.shared;
        // SAFETY: the worker is live. Arming may itself run callbacks, so look again after it.
        inbox.is_empty() && unsafe { ucp.ucp_worker_arm(*handle) } == UCS_OK && inbox.is_empty()
    }

    pub fn event_fd(&self) -> RawFd {
        self.event_fd
    }

    /// # Safety
    /// The range stays mapped for as long as the registration lives.
    pub unsafe fn register(&self, address: *mut u8, len: usize) -> Result<Registration> {
        // SAFETY: passed on to the caller.
        unsafe { Registration::new(&self.shared.context, address, len) }
    }
}

impl Shared {
    fn new(context: Context) -> Result<Self> {
        let ucp = &context.library.ucp;
        let params = ucp_worker_params_t {
            field_mask: (UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_FLAGS).into(),
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            // Requests to a dead peer never finish.
            flags: UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK.into(),
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: the context is live, and both pointers are valid for the call.
        let status = unsafe { ucp.ucp_worker_create(context.handle, &params, &mut handle) };
        check(ucp, status, "create a worker (check `ulimit -n` and the room in /dev/shm)")?;
        let (inbox, retired_keys) = (Inbox::new(ucp), Mutex::default());
        Ok(Self { ucp, handle, inbox, retired_keys, context: Arc::new(context) })
    }

    pub fn destroy_retired_keys(&self) {
        for key in self.retired_keys.lock().drain(..) {
            // SAFETY: the key came from this worker, and its owner is gone.
            unsafe { self.ucp.ucp_rkey_destroy(key) };
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.context.owner.is_current() {
            return;
        }
        self.destroy_retired_keys();
        // SAFETY: no endpoint or key is left to use it. The inbox and context are dropped after.
        unsafe { self.ucp.ucp_worker_destroy(self.handle) };
    }
}
