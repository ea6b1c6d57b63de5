//! A connection to one peer: messages, RMA and atomics.

use std::ptr;
use std::sync::Arc;

use ucx_sys::*;

use super::inbox::{Posted, on_completion, on_failure};
use super::library::check;
use super::worker::{MESSAGE_ID, Shared};
use crate::Result;
use crate::error::ensure;

/// An operation on one remote word. Each also fetches the old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Atomic {
    Add = UCP_ATOMIC_OP_ADD,
    And = UCP_ATOMIC_OP_AND,
    Or = UCP_ATOMIC_OP_OR,
    Xor = UCP_ATOMIC_OP_XOR,
    Swap = UCP_ATOMIC_OP_SWAP,
    /// The operand is the expected value; the reply buffer holds the new one going in.
    CompareSwap = UCP_ATOMIC_OP_CSWAP,
}

/// It is closed by the worker's destruction, since closing it alone needs an answer from the peer.
pub(crate) struct Endpoint {
    worker: Arc<Shared>,
    handle: ucp_ep_h,
}

// SAFETY: the handle belongs to the worker, which may move between threads.
unsafe impl Send for Endpoint {}

/// Access to a peer's registered memory. It must outlive the operations that use it.
pub(crate) struct RemoteKey {
    worker: Arc<Shared>,
    handle: ucp_rkey_h,
}

// SAFETY: the handle is used only by calls on the worker, under its user's lock.
unsafe impl Send for RemoteKey {}
// SAFETY: as above.
unsafe impl Sync for RemoteKey {}

impl Drop for RemoteKey {
    fn drop(&mut self) {
        self.worker.retired_keys.lock().push(self.handle);
    }
}

impl Endpoint {
    pub(super) fn new(worker: &Arc<Shared>, address: &[u8], peer: usize) -> Result<Self> {
        ensure!(!address.is_empty(), Transport, "rank {peer} has no UCX address");
        let fields = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
            | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
            | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        let params = ucp_ep_params_t {
            field_mask: fields.into(),
            address: address.as_ptr().cast(),
            // The other mode rules out shared memory, and atomics on newer versions. The callback
            // still fires in this one.
            err_mode: UCP_ERR_HANDLING_MODE_NONE,
            err_handler: ucp_err_handler { cb: Some(on_failure), arg: worker.inbox.as_argument() },
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: the worker is live, and the address is one that a peer's UCX packed.
        let status = unsafe { worker.ucp.ucp_ep_create(worker.handle, &params, &mut handle) };
        check(worker.ucp, status, format_args!("connect to rank {peer}"))
            .map_err(|error| error.about(peer))?;
        worker.inbox.introduce(handle, peer);
        Ok(Self { worker: worker.clone(), handle })
    }

    /// Sends one eager message. Finishing does not mean that it arrived.
    ///
    /// # Safety
    /// The header, of at most 64 bytes, and `len` bytes at `payload` stay valid until completion.
    #[inline]
    pub unsafe fn send(&self, header: &[u8], payload: *const u8, len: usize, token: u64) -> Posted {
        let mut params = params(UCP_OP_ATTR_FIELD_FLAGS);
        params.flags = UCP_AM_SEND_FLAG_EAGER;
        let (header, header_len) = (header.as_ptr().cast(), header.len());
        // SAFETY: the caller vouches for both buffers.
        self.post(token, "send", |ucp| unsafe {
            let payload = payload.cast();
            ucp.ucp_am_send_nbx(self.handle, MESSAGE_ID, header, header_len, payload, len, &params)
        })
    }

    /// Takes in the peer's [`Registration::key`](super::Registration::key).
    pub fn unpack(&self, key: &[u8]) -> Result<RemoteKey> {
        ensure!(!key.is_empty(), Transport, "the peer registered no memory");
        self.worker.destroy_retired_keys();
        let (ucp, mut handle) = (self.worker.ucp, ptr::null_mut());
        // SAFETY: the endpoint is live, and the key is one that the peer's UCX packed.
        let status =
            unsafe { ucp.ucp_ep_rkey_unpack(self.handle, key.as_ptr().cast(), &mut handle) };
        check(ucp, status, "unpack a remote key")?;
        Ok(RemoteKey { worker: self.worker.clone(), handle })
    }

    /// Finishing means that the source may be reused; only a flush makes the data visible.
    ///
    /// # Safety
    /// The source stays valid until completion. `key` covers the remote range: UCX may not check.
    #[inline]
    pub unsafe fn put(
        &self,
        from: *const u8,
        len: usize,
        to: u64,
        key: &RemoteKey,
        token: u64,
    ) -> Posted {
        // SAFETY: the caller vouches for both ranges.
        self.post(token, "put", |ucp| unsafe {
            ucp.ucp_put_nbx(self.handle, from.cast(), len, to, key.handle, &params(0))
        })
    }

    /// # Safety
    /// The destination stays valid until completion, and `key` covers the remote range.
    #[inline]
    pub unsafe fn get(
        &self,
        into: *mut u8,
        len: usize,
        from: u64,
        key: &RemoteKey,
        token: u64,
    ) -> Posted {
        // SAFETY: the caller vouches for both ranges.
        self.post(token, "get", |ucp| unsafe {
            ucp.ucp_get_nbx(self.handle, into.cast(), len, from, key.handle, &params(0))
        })
    }

    /// Applies `op` to the word of `width` bytes, 4 or 8, at `at`. The old value goes to `reply`.
    ///
    /// # Safety
    /// All three words are aligned, the local two stay valid until completion, and `key` covers
    /// the remote one.
    #[inline]
    #[expect(clippy::too_many_arguments, reason = "they are UCP's own")]
    pub unsafe fn atomic(
        &self,
        op: Atomic,
        width: usize,
        operand: *const u8,
        reply: *mut u8,
        at: u64,
        key: &RemoteKey,
        token: u64,
    ) -> Posted {
        let mut params = params(UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER);
        params.datatype = (width as u64) << UCP_DATATYPE_SHIFT | u64::from(UCP_DATATYPE_CONTIG);
        params.reply_buffer = reply.cast();
        // SAFETY: the caller vouches for the three words.
        self.post(token, "post an atomic", |ucp| unsafe {
            ucp.ucp_atomic_op_nbx(self.handle, op as _, operand.cast(), 1, at, key.handle, &params)
        })
    }

    /// Finishes once earlier puts are visible and earlier gets have arrived. It does not
    /// acknowledge messages.
    #[inline]
    pub fn flush(&self, token: u64) -> Posted {
        // SAFETY: the endpoint is live.
        self.post(token, "flush", |ucp| unsafe { ucp.ucp_ep_flush_nbx(self.handle, &params(0)) })
    }

    /// `call` makes one non-blocking call on this endpoint, with [`params`].
    #[inline(always)]
    fn post(
        &self,
        token: u64,
        action: &str,
        call: impl FnOnce(&Ucp) -> ucs_status_ptr_t,
    ) -> Posted {
        // SAFETY: the request is fresh, and `params` named the inbox's callback.
        unsafe { self.worker.inbox.track(call(self.worker.ucp), token, action) }
    }
}

/// Parameters with the completion callback set, and `fields` marked for the caller to fill in.
#[inline(always)]
fn params(fields: u32) -> ucp_request_param_t {
    let mut params = ucp_request_param_t {
        // Naming the memory type spares UCX a look-up on machines with a GPU.
        op_attr_mask: fields | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        memory_type: UCS_MEMORY_TYPE_HOST,
        ..Default::default()
    };
    params.cb.send = Some(on_completion);
    params
}
