//! Owners of a UCP worker and of what is made from it. Any thread may drop them, in any order.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{ptr, slice};

use parking_lot::Mutex;
use ucx_sys::*;

use super::callbacks::{Callbacks, on_failure, on_message};
use super::context::Context;
use super::library::check;
use crate::error::{Result, ensure};
use crate::network::PeerId;

/// All messages go to one handler; our own header tells them apart.
pub(super) const MESSAGE_ID: u32 = 0;

/// UCX's `UCP_EP_CLOSE_FLAG_FORCE`.
const CLOSE_BY_FORCE: u32 = 1;

/// A UCP worker, which lasts as long as its endpoints and keys. Outside this module it is only a
/// descriptor to sleep on.
pub(crate) struct WorkerHandle {
    pub(super) ucp: &'static Ucp,
    pub(super) raw: ucp_worker_h,
    pub(super) callbacks: Box<Callbacks>,
    events: RawFd,
    /// Dropped keys. Destroying one touches the worker, so it waits for a call under the lock.
    retired_keys: Mutex<Vec<ucp_rkey_h>>,
    /// Set if peers come and go. A dropped endpoint is then closed, in the same way.
    pub(super) closes_endpoints: AtomicBool,
    retired_endpoints: Mutex<Vec<ucp_ep_h>>,
    pub(super) context: Arc<Context>,
}

// SAFETY: the worker is in UCX's serialized mode, which lets it move between threads.
unsafe impl Send for WorkerHandle {}
// SAFETY: UCX and the callbacks are reached only through the one `Worker`, which is not `Sync`.
unsafe impl Sync for WorkerHandle {}

impl WorkerHandle {
    pub(super) fn new(context: Context) -> Result<Self> {
        let ucp = &context.library.ucp;
        let params = ucp_worker_params_t {
            field_mask: (UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_FLAGS).into(),
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            // Requests to a dead peer never finish.
            flags: UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK.into(),
            ..Default::default()
        };
        let mut raw = ptr::null_mut();
        // SAFETY: the context is live, and both pointers are valid for the call.
        let status = unsafe { ucp.ucp_worker_create(context.handle, &params, &mut raw) };
        check(
            ucp,
            status,
            "create a worker (check `ulimit -n`, the room in /dev/shm, and that this is no fork of a process with one)",
        )?;
        let (callbacks, retired_keys) = (Box::new(Callbacks::new(ucp)), Mutex::default());
        let context = Arc::new(context);
        let (closes_endpoints, retired_endpoints) = Default::default();
        let mut worker = Self {
            ucp,
            raw,
            callbacks,
            events: -1,
            retired_keys,
            closes_endpoints,
            retired_endpoints,
            context,
        };

        let fields = UCP_AM_HANDLER_PARAM_FIELD_ID
            | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
            | UCP_AM_HANDLER_PARAM_FIELD_CB
            | UCP_AM_HANDLER_PARAM_FIELD_ARG;
        let handler = ucp_am_handler_param_t {
            field_mask: fields.into(),
            id: MESSAGE_ID,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(on_message),
            arg: worker.callbacks.as_argument(),
        };
        // SAFETY: the worker is live, and the callbacks stay in their box until it is gone.
        unsafe {
            check(ucp, ucp.ucp_worker_set_am_recv_handler(raw, &handler), "set a handler")?;
            check(
                ucp,
                ucp.ucp_worker_get_efd(raw, &mut worker.events),
                "open an event descriptor",
            )?;
        }
        Ok(worker)
    }

    pub(super) fn address(&self) -> Result<Vec<u8>> {
        let (ucp, mut packed, mut len) = (self.ucp, ptr::null_mut(), 0);
        // SAFETY: the worker is live, and the address is read before its release.
        unsafe {
            let status = ucp.ucp_worker_get_address(self.raw, &mut packed, &mut len);
            check(ucp, status, "get an address")?;
            let address = slice::from_raw_parts(packed.cast::<u8>(), len).to_vec();
            ucp.ucp_worker_release_address(self.raw, packed);
            Ok(address)
        }
    }

    pub(super) fn close_retired_endpoints(&self) {
        let retired = std::mem::take(&mut *self.retired_endpoints.lock());
        let params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS,
            flags: CLOSE_BY_FORCE,
            ..Default::default()
        };
        for endpoint in retired {
            self.callbacks.forget(endpoint);
            // SAFETY: the endpoint came from this worker, and its owner is gone. A request that is
            // freed early is released when it completes.
            unsafe {
                let request = self.ucp.ucp_ep_close_nbx(endpoint, &params);
                if !(-128..=0).contains(&(request as isize)) {
                    self.ucp.ucp_request_free(request);
                }
            }
        }
    }

    fn destroy_retired_keys(&self) {
        for key in self.retired_keys.lock().drain(..) {
            // SAFETY: the key came from this worker, and its owner is gone.
            unsafe { self.ucp.ucp_rkey_destroy(key) };
        }
    }
}

impl AsFd for WorkerHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the worker keeps its descriptor open until it is destroyed.
        unsafe { BorrowedFd::borrow_raw(self.events) }
    }
}

impl Drop for WorkerHandle {
    fn drop(&mut self) {
        if !self.context.owner.is_current() {
            return;
        }
        self.destroy_retired_keys();
        // SAFETY: no endpoint or key is left to use it. The callbacks and context are dropped after.
        unsafe { self.ucp.ucp_worker_destroy(self.raw) };
    }
}

/// In a job it is closed by the worker's destruction, since closing it alone needs the peer's answer.
pub(crate) struct Endpoint {
    worker: Arc<WorkerHandle>,
    pub(super) raw: ucp_ep_h,
}

// SAFETY: the handle is used only by calls on the worker, which may move between threads.
unsafe impl Send for Endpoint {}
// SAFETY: those calls are made by one thread at a time.
unsafe impl Sync for Endpoint {}

impl Endpoint {
    pub(super) fn new(worker: &Arc<WorkerHandle>, address: &[u8], peer: PeerId) -> Result<Self> {
        ensure!(!address.is_empty(), Transport, "it has no UCX address");
        let fields = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
            | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
            | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        let arg = worker.callbacks.as_argument();
        let params = ucp_ep_params_t {
            field_mask: fields.into(),
            address: address.as_ptr().cast(),
            // The first mode rules out shared memory, and atomics on newer versions. The callback
            // still fires in the second.
            err_mode: match worker.closes_endpoints.load(Relaxed) {
                true => UCP_ERR_HANDLING_MODE_PEER,
                false => UCP_ERR_HANDLING_MODE_NONE,
            },
            err_handler: ucp_err_handler { cb: Some(on_failure), arg },
            ..Default::default()
        };
        let mut raw = ptr::null_mut();
        // SAFETY: the worker is live, and the address is one that a peer's UCX packed.
        let status = unsafe { worker.ucp.ucp_ep_create(worker.raw, &params, &mut raw) };
        let opened = &worker.context.opened;
        let action = match opened.has_native_rma() && !opened.has(&["tcp"]) {
            true => "connect (if the adapters cannot reach each other, name tcp in UCX_TLS)",
            false => "connect",
        };
        check(worker.ucp, status, action)?;
        worker.callbacks.introduce(raw, peer);
        Ok(Self { worker: worker.clone(), raw })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.worker.closes_endpoints.load(Relaxed) {
            self.worker.retired_endpoints.lock().push(self.raw);
        }
    }
}

pub(crate) struct RemoteKey {
    worker: Arc<WorkerHandle>,
    pub(super) raw: ucp_rkey_h,
}

// SAFETY: the handle is used only by calls on the worker, which may move between threads.
unsafe impl Send for RemoteKey {}
// SAFETY: those calls are made by one thread at a time.
unsafe impl Sync for RemoteKey {}

impl RemoteKey {
    pub(super) fn new(worker: &Arc<WorkerHandle>, endpoint: &Endpoint, key: &[u8]) -> Result<Self> {
        assert!(Arc::ptr_eq(worker, &endpoint.worker), "the endpoint is another worker's");
        ensure!(!key.is_empty(), Transport, "the peer registered no memory");
        worker.destroy_retired_keys();
        let (ucp, mut raw) = (worker.ucp, ptr::null_mut());
        // SAFETY: the endpoint is live, and the key is one that the peer's UCX packed.
        let status = unsafe { ucp.ucp_ep_rkey_unpack(endpoint.raw, key.as_ptr().cast(), &mut raw) };
        check(ucp, status, "unpack a remote key")?;
        Ok(Self { worker: worker.clone(), raw })
    }
}

impl Drop for RemoteKey {
    fn drop(&mut self) {
        self.worker.retired_keys.lock().push(self.raw);
    }
}
