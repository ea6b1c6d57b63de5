//! A region that an agent has opened by its handle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::*};

use super::exposed::check_counter;
use super::startup::Agent;
use crate::agent::{self, Access, Handle, Hub, Import};
use crate::config::Route;
use crate::data::{Buffer, Element, ElementType, Op, Shape};
use crate::error::{Result, ensure};
use crate::protocol::{Action, Control, Ticket};
use crate::raw::batch::Batch;
use crate::raw::call::{Call, Target};
use crate::raw::request::{Opened, Request};
use crate::transport::{Channel, Issued, Operation, long_copy, mapped};
use crate::wait::{Awaited, Core, Runtime, Wait};

/// Clones refer to the same one. It is closed with the last of them and of its requests.
///
/// A request finishes when its operation has taken effect at the owner. A call that fails has
/// started nothing.
#[derive(Clone)]
pub struct Remote(Arc<State>);

struct State {
    import: Arc<Import>,
    grant: Grant,
    /// The bytes that a displacement counts.
    unit: usize,
    /// The last ticket of its channel, and the last that is known to have taken effect.
    issued: AtomicU64,
    settled: AtomicU64,
}

/// Is given back on drop.
struct Grant {
    agent: Agent,
    number: u32,
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let Ok(runtime) = self.agent.runtime() {
            runtime.change_core(|core| {
                let (hub, transport) = Hub::of(core);
                hub.close(self.number, transport);
            });
        }
    }
}

impl Agent {
    /// Opens a region as elements of this type, which is its owner's, or untyped, or `u8`. It waits
    /// for the owner's agent.
    pub fn open(&self, handle: &[u8], element: ElementType, wait: Wait) -> Result<Remote> {
        let failed = |error: crate::Error| error.during("open");
        let (runtime, handle) = (self.runtime()?, Handle::from_bytes(handle).map_err(failed)?);
        check_element(&handle, element).map_err(failed)?;
        let owner = handle.owner();
        let awaited = Awaited { others: &owner, ..Awaited::call("open") };
        let asked = runtime.with_core(|core| {
            let (hub, transport) = Hub::of(core);
            hub.ask(&handle, transport)
        });
        let (number, answer) = match asked {
            Some(asked) => asked,
            None => {
                let (kernel, shm) = (self.0.kernel, runtime.settings.shm);
                let mut call = agent::Call::start(&handle, kernel, shm).map_err(failed)?;
                runtime
                    .wait(Awaited { silent: true, ..awaited }, wait, || call.step())?
                    .map_err(failed)?;
                let asked = runtime.change_core(|core| {
                    let (hub, transport) = Hub::of(core);
                    hub.ask_by(call, &handle, transport)
                });
                asked.map_err(failed)?
            }
        };
        let grant = Grant { agent: self.clone(), number };
        let import = runtime.wait(awaited, wait, || answer.get().cloned())?.map_err(failed)?;
        let len = import.region.limit();
        ensure!(
            len.is_multiple_of(element.size),
            Type,
            "open: {len} bytes are not whole elements of {element}"
        );
        let (issued, settled) = Default::default();
        let remote = Remote(Arc::new(State { import, grant, unit: element.size, issued, settled }));
        if remote.route() == Route::Rdma && len > 0 {
            remote.connect_adapter(wait).map_err(failed)?;
        }
        Ok(remote)
    }

    /// The name of the type of a handle's elements, which is empty if its owner gave none.
    pub fn element_of(handle: &[u8]) -> Result<String> {
        Ok(Handle::from_bytes(handle).map_err(|error| error.during("open"))?.element_name)
    }
}

fn check_element(handle: &Handle, element: ElementType) -> Result<()> {
    let theirs = ElementType { name: &handle.element_name, size: handle.element_size as usize };
    let name = Handle::name_of(element);
    let is_bytes = |name| matches!(name, "" | "u8");
    ensure!(
        is_bytes(&name)
            || is_bytes(theirs.name)
            || (&*name, element.size) == (theirs.name, theirs.size),
        Type,
        "the region holds {theirs}, not {element}; open it as that, or as bytes"
    );
    Ok(())
}

impl Remote {
    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.0.import.region.limit()
    }

    /// Whether its size is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What its owner allows.
    pub fn access(&self) -> Access {
        if self.0.import.writable { Access::ReadWrite } else { Access::Read }
    }

    /// The route of its puts and gets.
    pub fn route(&self) -> Route {
        let import = &self.0.import;
        if import.mapped.is_some() { Route::Mapped } else { import.region.route() }
    }

    /// As [`Window::prepare`](crate::raw::Window::prepare).
    pub fn prepare(
        &self,
        local: &[usize],
        remote: &[usize],
        lengths: &[usize],
        unit: usize,
        local_len: usize,
    ) -> Result<Batch> {
        Batch::new((0, Some(self.len())), [local, remote, lengths], unit, local_len)
            .map_err(|error| error.during("batch"))
    }

    /// Starts an operation. The rank of its target does not matter.
    ///
    /// # Safety
    /// Its buffers stay valid until the request, or a later flush, has finished.
    pub unsafe fn issue(&self, call: Call) -> Result<Request> {
        // SAFETY: the caller keeps the buffers valid.
        unsafe { self.start(&call, None) }.map_err(|error| error.during(call.action.name()))
    }

    /// Gets every piece.
    ///
    /// # Safety
    /// As for [`Self::issue`], with a buffer of [`Batch::local_len`] bytes.
    pub unsafe fn get_batch(&self, batch: &Batch, result: *mut u8) -> Result<Request> {
        // SAFETY: the caller keeps a buffer that covers the batch.
        unsafe { self.issue_batch(Action::Get, batch, result) }
    }

    /// Puts every piece, or accumulates it in order.
    ///
    /// # Safety
    /// As for [`Self::get_batch`].
    pub unsafe fn write_batch(
        &self,
        batch: &Batch,
        origin: *const u8,
        reduction: Option<(Element, Op)>,
    ) -> Result<Request> {
        let action = reduction.map_or(Action::Put, |(element, op)| Action::Accumulate(element, op));
        // SAFETY: the caller keeps a buffer that covers the batch.
        unsafe { self.issue_batch(action, batch, origin) }
    }

    /// Adds one to a counter of the region, once the operations so far have taken effect.
    pub fn notify(&self, counter: usize) -> Result<()> {
        let notify = || {
            let control = Control::Notify(check_counter(counter)? as u32);
            self.enqueue("notify", true, |channel| channel.control(control).map(|_| true))
        };
        notify().map(drop).map_err(|error| error.during("notify"))
    }

    /// Waits until all operations and notifications so far have taken effect, and fails if some never
    /// will. Unless it times out or is interrupted, their buffers are free either way.
    pub fn flush(&self, wait: Wait) -> Result<()> {
        let (state, last) = (&*self.0, self.0.issued.load(Acquire));
        let outcome = |core: &mut Core| state.import.outcome(last, false, &mut core.transport);
        let flushed =
            state.grant.agent.runtime()?.wait_on_core(state.awaited("flush"), wait, outcome)?;
        flushed.map_err(|error| error.during("flush"))
    }

    /// UCX connects on first use. This has a network that does not reach the owner fail at once.
    fn connect_adapter(&self, wait: Wait) -> Result<()> {
        static UNREAD: AtomicU8 = AtomicU8::new(0);
        let target = Target { rank: 0, displacement: 0, shape: Shape::bytes(1) };
        // SAFETY: the byte lasts for ever, and nothing reads it.
        unsafe { self.start(&Call::get(Buffer::bytes(UNREAD.as_ptr(), 1), target), None) }?
            .wait(wait)
    }

    unsafe fn issue_batch(
        &self,
        action: Action,
        batch: &Batch,
        base: *const u8,
    ) -> Result<Request> {
        let (call, post_size) = batch.call(action, base)?;
        // SAFETY: the caller keeps a buffer that covers the batch.
        unsafe { self.start(&call, Some(post_size)) }.map_err(|error| error.during(action.name()))
    }

    unsafe fn start(&self, call: &Call, post_size: Option<usize>) -> Result<Request> {
        let (import, Call { action, origin, result, target }) = (&*self.0.import, *call);
        let range = (call.check_within(self.len(), self.0.unit, None)?, target.shape);
        ensure!(
            import.writable || action == Action::Get,
            Access,
            "{} lets the region only be read",
            import.owner
        );
        self.0.grant.agent.runtime()?;
        import.check()?;
        if target.shape.size() == 0 || !(action.writes() || action.fetches()) {
            return Ok(Request::DONE);
        }
        // SAFETY: the call has passed its checks, and the caller keeps its buffers valid.
        let on = |region| unsafe { Operation::new(action, (origin, result), region, range) };
        if let Some((region, _)) = &import.mapped
            && action.element().is_none()
            && self.is_settled()
            && (long_copy::copy_mapped(&on(region)) || mapped::apply(&mut on(region)))
        {
            return import.check().map(|()| Request::DONE);
        }
        let mut operation = on(&import.region);
        if let Some(loan) = &import.loan
            && action == Action::Get
            && self.is_settled()
            && long_copy::read_by_kernel(&operation, loan)
        {
            return Ok(Request::DONE);
        }
        operation.post_size = post_size;
        // Small operations gather until somebody waits. Others should travel while the program goes on.
        let is_urgent = post_size.is_some() || target.shape.size() > 1024;
        let ticket = self.enqueue(action.name(), is_urgent, |channel| {
            Ok(!matches!(channel.issue(&operation, true)?, Issued::Full))
        })?;
        Ok(Request::on_handle(self.0.clone(), ticket, action))
    }

    /// Whether a copy through the mapping would overtake no frame.
    #[inline]
    fn is_settled(&self) -> bool {
        let State { import, issued, settled, .. } = &*self.0;
        let last = issued.load(Acquire);
        settled.load(Acquire) >= last || {
            let outcome =
                self.0.runtime().with_transport(|transport| import.outcome(last, false, transport));
            matches!(outcome, Some(Ok(()))) && {
                settled.fetch_max(last, Release);
                true
            }
        }
    }

    /// Repeats `add` until the channel has room for it, and returns its ticket.
    fn enqueue(
        &self,
        name: &str,
        is_urgent: bool,
        add: impl Fn(&mut Channel) -> Result<bool>,
    ) -> Result<Ticket> {
        let (state, runtime) = (&*self.0, self.0.grant.agent.runtime()?);
        let attempt = |core: &mut Core| {
            // Under the lock, so that nothing starts after a revocation has been answered.
            state.import.check()?;
            let mut channel = core.transport.channel(&state.import.region)?;
            if !(channel.has_room() && add(&mut channel)?) {
                return Ok(None);
            }
            let ticket = channel.last();
            state.issued.store(ticket, Release);
            if is_urgent {
                channel.send_now();
            }
            Ok(Some(ticket))
        };
        loop {
            if let Some(ticket) = runtime.with_core(attempt)? {
                return Ok(ticket);
            }
            runtime.wait_on_core(state.awaited(name), Wait::new(), |core| {
                let channel = core.transport.used_channel(&state.import.region);
                channel.is_none_or(|channel| channel.has_room()).then_some(())
            })?;
        }
    }
}

impl Opened for State {
    fn runtime(&self) -> &Arc<Runtime> {
        &self.grant.agent.0.runtime
    }

    fn awaited<'a>(&'a self, operation: &'a str) -> Awaited<'a> {
        Awaited { others: &self.import.owner, ..Awaited::call(operation) }
    }

    fn outcome(&self, ticket: Ticket, action: Action, core: &mut Core) -> Option<Result<()>> {
        self.import.outcome(ticket, action.fetches(), &mut core.transport)
    }
}
