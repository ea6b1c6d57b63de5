//! A region that an agent has opened by its handle.

use std::any::Any;
use std::sync::{Arc, Weak};

use super::startup::Agent;
use crate::agent::{Access, Handle, Import};
use crate::config::Route;
use crate::data::ElementType;
use crate::error::{Error, Result, ensure};
use crate::protocol::{Action, Control};
use crate::raw::call::{Call, Extent};
use crate::raw::operations::Targets;
use crate::raw::overlap::check_and_start;
use crate::raw::reach::{Checked, Manner, Reach};
use crate::raw::request::Request;
use crate::transport::Mark;
use crate::wait::Wait;
use crate::window::check_counter;

/// Clones refer to the same one. It is closed with the last of them and of its requests.
///
/// A request finishes when its operation has taken effect at the owner. A call that fails has
/// started nothing.
#[derive(Clone)]
pub struct Remote {
    import: Arc<Import>,
    /// The bytes that a displacement counts.
    unit: usize,
}

impl Agent {
    /// Opens a region as elements of this type, which is its owner's, or untyped, or `u8`. It waits
    /// for the owner's agent.
    pub fn open(&self, handle: &[u8], element: ElementType, wait: Wait) -> Result<Remote> {
        let failed = |error: crate::Error| error.during("open");
        let handle = Handle::from_bytes(handle).map_err(failed)?;
        check_element(&handle, element).map_err(failed)?;
        let import = Arc::new(self.0.open(&handle, &[], wait)?);
        let len = import.region.limit();
        ensure!(
            len.is_multiple_of(element.size),
            Type,
            "open: {len} bytes are not whole elements of {element}"
        );
        Ok(Remote { import, unit: element.size })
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
        self.import.region.limit()
    }

    /// Whether its size is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What its owner allows.
    pub fn access(&self) -> Access {
        if self.import.region.permits(Action::Put, 0) { Access::ReadWrite } else { Access::Read }
    }

    /// The route of its puts and gets.
    pub fn route(&self) -> Route {
        self.import.region.route()
    }

    /// Adds one to a counter of the region, once the operations so far have taken effect.
    pub fn notify(&self, counter: usize) -> Result<()> {
        let notify = || {
            let control = Control::Notify(check_counter(counter, "region")? as u32);
            self.import.agent().runtime()?.with_channel(&self.import.region, |channel| {
                channel.control(control).map(|_| channel.send_now())
            })
        };
        notify().map_err(|error| error.during("notify"))
    }

    /// Waits until all operations and notifications so far have taken effect, and fails if some never
    /// will. Unless it times out or is interrupted, their buffers are free either way.
    pub fn flush(&self, wait: Wait) -> Result<()> {
        self.import.flush(wait)
    }

    /// Takes no more operations, and waits for those so far. It fails if one was lost and no other call
    /// has said so. After a timeout it may be repeated, but if only gets with a live request are left
    /// by then, they are cancelled and it succeeds.
    pub fn close(&self, wait: Wait) -> Result<()> {
        self.import.close(wait)
    }
}

impl Targets for Remote {}

impl Reach for Remote {
    fn extent(&self, _: usize, action: Action) -> Result<Extent> {
        let region = &self.import.region;
        ensure!(
            region.permits(action, 0),
            Access,
            "{} lets the region only be read",
            region.peer.name
        );
        Ok(Extent { limit: self.len(), unit: self.unit, rank: None, is_dynamic: false, here: None })
    }

    fn start_checked(&self, checked: Checked) -> Result<Request> {
        // SAFETY: the call was checked against this region, which is closed only after its work.
        let ticket = self.import.issue(unsafe { checked.on(&self.import.region) })?;
        Ok(Request::on_handle(&self.import, ticket, checked.call.action))
    }

    unsafe fn issue_checked(&self, call: &Call, manner: Manner) -> Result<Request> {
        // SAFETY: the caller keeps the buffers valid.
        unsafe { check_and_start(self, call, manner) }
    }

    fn find_counter(&self, counter: usize) -> Result<usize> {
        check_counter(counter, "region")
    }

    fn count_up(&self, _: usize, counter: usize) -> Result<()> {
        self.notify(counter)
    }

    fn await_results(&self, _: usize, _: Option<Mark>) -> Result<()> {
        self.flush(Wait::new())
    }

    fn identity(&self) -> Weak<dyn Any> {
        Arc::downgrade(&self.import) as _
    }

    fn during(&self, call: &str, error: Error) -> Error {
        error.during(call)
    }
}
