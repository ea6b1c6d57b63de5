//! A region that an agent has opened by its handle.

use std::any::Any;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::*};
use std::sync::{Arc, Weak};

use super::exposed::check_counter;
use super::startup::Agent;
use crate::agent::{self, Access, Handle, Hub, Import};
use crate::config::Route;
use crate::data::{Buffer, ElementType, Shape};
use crate::error::{Error, Result, ensure};
use crate::protocol::{Action, Control, Ticket};
use crate::raw::call::{Call, Target};
use crate::raw::operations::Targets;
use crate::raw::overlap::check_and_start;
use crate::raw::reach::{Checked, Copies, Extent, Manner, Reach};
use crate::raw::request::{Opened, Request};
use crate::transport::{Channel, Issued, Mark, long_copy, mapped};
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
    copies: Copies,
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
        let (issued, settled, copies) = Default::default();
        let remote =
            Remote(Arc::new(State { import, grant, unit: element.size, issued, settled, copies }));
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
        unsafe { self.rget(Buffer::bytes(UNREAD.as_ptr(), 1), target) }?.wait(wait)
    }

    fn start(&self, checked: Checked) -> Result<Request> {
        let (import, Call { action, target, .. }) = (&*self.0.import, *checked.call);
        self.0.grant.agent.runtime()?;
        import.check()?;
        if target.shape.size() == 0 || !(action.writes() || action.fetches()) {
            return Ok(Request::DONE);
        }
        // SAFETY: both regions are the memory that the call was checked against.
        let on = |region| unsafe { checked.on(region) };
        if let Some((region, _)) = &import.mapped
            && action.element().is_none()
            && self.is_settled()
            && (long_copy::copy_mapped(&on(region)) || mapped::apply(&mut on(region)))
        {
            return import.check().map(|()| Request::DONE);
        }
        let operation = on(&import.region);
        if let Some(loan) = &import.loan
            && action == Action::Get
            && self.is_settled()
            && long_copy::read_by_kernel(&operation, loan)
        {
            return Ok(Request::DONE);
        }
        // Small operations gather until somebody waits. Others should travel while the program goes on.
        let is_urgent = operation.post_size.is_some() || target.shape.size() > 1024;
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

impl Targets for Remote {}

impl Reach for Remote {
    fn extent(&self, _: usize, action: Action) -> Result<Extent> {
        let Import { writable, owner, .. } = &*self.0.import;
        ensure!(*writable || action == Action::Get, Access, "{owner} lets the region only be read");
        Ok(Extent {
            limit: self.len(),
            unit: self.0.unit,
            rank: None,
            is_dynamic: false,
            here: None,
        })
    }

    fn start_checked(&self, checked: Checked) -> Result<Request> {
        self.start(checked)
    }

    unsafe fn issue_checked(&self, call: &Call, manner: Manner) -> Result<Request> {
        // SAFETY: the caller keeps the buffers valid.
        unsafe { check_and_start(self, call, manner) }
    }

    fn find_counter(&self, counter: usize) -> Result<usize> {
        check_counter(counter)
    }

    fn count_up(&self, _: usize, counter: usize) -> Result<()> {
        self.notify(counter)
    }

    fn await_results(&self, _: usize, _: Option<Mark>) -> Result<()> {
        self.flush(Wait::new())
    }

    fn copies(&self) -> &Copies {
        &self.0.copies
    }

    fn identity(&self) -> Weak<dyn Any> {
        Arc::downgrade(&self.0) as _
    }

    fn during(&self, call: &str, error: Error) -> Error {
        error.during(call)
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
