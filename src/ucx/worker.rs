//! The UCP worker as a [`Network`]: posting, progress and sleeping.

use std::cell::RefCell;
use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use ucx_sys::*;

use super::callbacks::{on_completion, on_flushed};
use super::context::{
    Context, Inventory, MAX_MESSAGE, Needs, Registration, SHARED_QUEUES, Transports, WITHOUT_EVENTS,
};
use super::handles::{Endpoint, MESSAGE_ID, RemoteKey, WorkerHandle};
use crate::error::Result;
use crate::network::{Abilities, Atomic, Event, Network, PeerId, Post, Posted};

/// One UCP worker, in a context of its own.
pub(crate) struct Worker {
    handle: Arc<WorkerHandle>,
    abilities: Abilities,
    inventory: Inventory,
    address: Vec<u8>,
    /// A worker's messages to itself bypass its queues, so while echoes are out, a second worker
    /// for each shared queue is connected to this one.
    echo_senders: RefCell<Vec<(Worker, Endpoint)>>,
    /// Serves this process's memory to strangers' adapters, so that a key ends with its registration.
    /// The other keeps its cache of registrations, without which every buffer would cost two calls.
    server: Option<Box<Worker>>,
}

impl Worker {
    pub fn new(inventory: &Inventory, needs: Needs) -> Result<Self> {
        Self::in_context(Context::new(inventory, needs, true)?, inventory)
    }

    fn in_context(context: Context, inventory: &Inventory) -> Result<Self> {
        let abilities = Abilities {
            native_rma: context.opened.has_native_rma(),
            events: !context.opened.has(WITHOUT_EVENTS),
            bitwise_atomics: context.library.has_bitwise_atomics,
            shared_queue: context.opened.has(SHARED_QUEUES),
            max_message: MAX_MESSAGE,
        };
        let handle = Arc::new(WorkerHandle::new(context)?);
        let (address, inventory) = (handle.address()?, inventory.clone());
        Ok(Self {
            handle,
            abilities,
            inventory,
            address,
            echo_senders: RefCell::default(),
            server: None,
        })
    }

    /// For peers that come and go: an endpoint is closed soon after it is dropped, and UCX lets go
    /// of a peer that dies. No atomics may be posted.
    pub fn for_strangers(inventory: &Inventory, needs: Needs) -> Result<Self> {
        let mut worker = Self::new(inventory, needs)?;
        worker.handle.closes_endpoints.store(true, std::sync::atomic::Ordering::Relaxed);
        if worker.handle.context.opened.has(&["tcp"]) {
            super::sends::put_off_failures();
        }
        if worker.abilities.native_rma {
            worker.server = Some(Box::new(Self::in_context(
                Context::new(inventory, needs, false)?,
                inventory,
            )?));
        }
        Ok(worker)
    }

    fn server(&self) -> &Self {
        self.server.as_deref().unwrap_or(self)
    }

    /// What a peer passes to [`Network::connect`].
    pub fn address(&self) -> &[u8] {
        &self.server().address
    }

    /// UCX's version, the file that it was loaded from, and the transports that it found, in use or
    /// not, each with its device: `tcp/lo`.
    pub fn describe(&self) -> (String, String, Vec<String>) {
        let library = self.handle.context.library;
        (library.version.clone(), library.path.clone(), self.inventory.transports.clone())
    }

    /// One of their descriptors becomes readable when work arrives after [`Network::arm`].
    pub fn handles(&self) -> impl Iterator<Item = &Arc<WorkerHandle>> {
        self.server.iter().map(|server| &server.handle).chain([&self.handle])
    }

    /// Its transports that receive through a queue in shared memory.
    pub(super) fn shared_queues(&self) -> impl Iterator<Item = &'static str> {
        SHARED_QUEUES.iter().copied().filter(|name| self.handle.context.opened.has(&[name]))
    }

    /// Sends the echoes that found their queue full. True if anything happened.
    #[cold]
    fn drive_echoes(&self) -> bool {
        let mut senders = self.echo_senders.borrow_mut();
        if !self.awaits_echo() {
            senders.clear();
        }
        senders.iter().filter(|(sender, _)| sender.poll(&mut |_, _| {})).count() > 0
    }
}

impl Network for Worker {
    type Endpoint = Endpoint;
    type RemoteKey = RemoteKey;
    type Registration = Registration;

    #[inline]
    fn now() -> Instant {
        Instant::now()
    }

    #[inline]
    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn connect(&self, address: &[u8], peer: PeerId) -> Result<Endpoint> {
        self.handle.close_retired_endpoints();
        Endpoint::new(&self.handle, address, peer)
    }

    unsafe fn register(&self, base: *mut u8, len: usize) -> Result<Registration> {
        // SAFETY: the caller keeps the range mapped while the registration lives.
        unsafe { Registration::new(&self.server().handle.context, base, len, false) }
    }

    unsafe fn register_read_only(&self, base: *mut u8, len: usize) -> Result<Registration> {
        // SAFETY: the caller keeps the range mapped while the registration lives.
        unsafe { Registration::new(&self.server().handle.context, base, len, true) }
    }

    fn unpack(&self, endpoint: &Endpoint, key: &[u8]) -> Result<RemoteKey> {
        RemoteKey::new(&self.handle, endpoint, key)
    }

    #[inline(always)]
    unsafe fn post(
        &self,
        endpoint: &Endpoint,
        post: Post<RemoteKey, Registration>,
        token: u64,
    ) -> Posted {
        let (ucp, ep) = (self.handle.ucp, endpoint.raw);
        let mut params = ucp_request_param_t {
            // Naming the memory type spares UCX a look-up on machines with a GPU.
            op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            memory_type: UCS_MEMORY_TYPE_HOST,
            ..Default::default()
        };
        params.cb.send = Some(on_completion);
        // SAFETY: the caller keeps the buffers and the key valid until completion, and the key
        // covers the remote range. The request goes straight to the callbacks that `params` names.
        unsafe {
            let (action, request) = match post {
                Post::Send { header, payload, len } => {
                    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
                    params.flags = UCP_AM_SEND_FLAG_EAGER;
                    let (head, head_len) = (header.as_ptr().cast(), header.len());
                    let body = payload.cast();
                    (
                        "send",
                        ucp.ucp_am_send_nbx(ep, MESSAGE_ID, head, head_len, body, len, &params),
                    )
                }
                Post::Put { from, len, to, key, registered } => {
                    name_memory(&mut params, registered);
                    ("put", ucp.ucp_put_nbx(ep, from.cast(), len, to, key.raw, &params))
                }
                Post::Get { into, len, from, key, registered } => {
                    name_memory(&mut params, registered);
                    ("get", ucp.ucp_get_nbx(ep, into.cast(), len, from, key.raw, &params))
                }
                Post::Atomic { op, width, operand, reply, at, key } => {
                    params.op_attr_mask |=
                        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
                    params.datatype =
                        (width as u64) << UCP_DATATYPE_SHIFT | u64::from(UCP_DATATYPE_CONTIG);
                    params.reply_buffer = reply.cast();
                    let (op, operand) = (opcode(op), operand.cast());
                    let request = ucp.ucp_atomic_op_nbx(ep, op, operand, 1, at, key.raw, &params);
                    ("post an atomic", request)
                }
                Post::Flush => ("flush", ucp.ucp_ep_flush_nbx(ep, &params)),
            };
            self.handle.callbacks.track(request, token, action)
        }
    }

    fn flush_all(&self, token: u64) -> Option<Posted> {
        let flush = self.handle.context.library.worker_flush_nb?;
        // SAFETY: the worker is live, and the request goes straight to its callbacks.
        unsafe {
            let request = flush(self.handle.raw, 0, Some(on_flushed));
            let refusals = [UCS_ERR_UNSUPPORTED, UCS_ERR_NOT_IMPLEMENTED].map(isize::from);
            (!refusals.contains(&(request as isize)))
                .then(|| self.handle.callbacks.track(request, token, "flush"))
        }
    }

    #[inline]
    fn poll(&self, receive: &mut dyn FnMut(&[u8], &[u8])) -> bool {
        let WorkerHandle { ucp, raw, callbacks, .. } = &*self.handle;
        // SAFETY: the worker is live, and this thread alone has it.
        let advanced =
            callbacks.receiving(receive, || unsafe { ucp.ucp_worker_progress(*raw) } != 0);
        let echoing = !self.echo_senders.borrow().is_empty();
        let served = self.server.as_ref().is_some_and(|server| server.poll(&mut |_, _| {}));
        advanced | served | (echoing && self.drive_echoes())
    }

    #[inline]
    fn next_event(&self) -> Option<Event> {
        self.handle.callbacks.next_event()
    }

    fn arm(&self) -> bool {
        self.handle.close_retired_endpoints();
        let WorkerHandle { ucp, raw, callbacks, .. } = &*self.handle;
        if self.server.as_ref().is_some_and(|server| !server.arm()) {
            return false;
        }
        // SAFETY: the worker is live. Arming may itself run callbacks, so look again after it.
        callbacks.is_idle() && unsafe { ucp.ucp_worker_arm(*raw) } == UCS_OK && callbacks.is_idle()
    }

    fn send_echo(&self) -> Result<()> {
        let mut senders = self.echo_senders.borrow_mut();
        for queue in self.shared_queues().skip(senders.len()) {
            let sender =
                Self::new(&Inventory::default(), Needs::messages(Transports::Only(queue)))?;
            let endpoint = sender.connect(&self.address, PeerId(0))?;
            senders.push((sender, endpoint));
        }
        for (sender, endpoint) in senders.iter() {
            let echo = Post::Send { header: &[], payload: ptr::null(), len: 0 };
            // SAFETY: the endpoint is the sender's, and the message has neither header nor payload.
            if let Posted::Failed(cause) = unsafe { sender.post(endpoint, echo, 0) } {
                return Err(cause);
            }
            self.handle.callbacks.echoes_out.update(|out| out + 1);
        }
        Ok(())
    }

    fn awaits_echo(&self) -> bool {
        self.handle.callbacks.echoes_out.get() > 0
    }
}

#[inline(always)]
fn name_memory(params: &mut ucp_request_param_t, registered: Option<&Registration>) {
    if let Some(registration) = registered {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        params.memh = registration.handle;
    }
}

#[inline(always)]
fn opcode(op: Atomic) -> u32 {
    match op {
        Atomic::Add => UCP_ATOMIC_OP_ADD,
        Atomic::And => UCP_ATOMIC_OP_AND,
        Atomic::Or => UCP_ATOMIC_OP_OR,
        Atomic::Xor => UCP_ATOMIC_OP_XOR,
        Atomic::Swap => UCP_ATOMIC_OP_SWAP,
        Atomic::CompareSwap => UCP_ATOMIC_OP_CSWAP,
    }
}
