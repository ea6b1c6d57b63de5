//! A region that an agent has opened, from the dial to the close.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use super::dial::Dial;
use super::handle::Handle;
use super::imports::Answer;
use super::line::Line;
use super::running::Running;
use crate::config::Route;
use crate::data::{Buffer, Shape};
use crate::error::{ErrorKind, Result, ensure};
use crate::platform::{Socket, View};
use crate::profile::{CallKind, Link, Span, WindowProfile};
use crate::protocol::ledger::Depth;
use crate::protocol::{Action, Ticket};
use crate::transport::{Issued, OpenRegion, Operation, Role};
use crate::wait::{Awaited, Wait};

/// An adapter that has not reached the owner's by this time is given up for frames.
const TIME_TO_CONNECT: Duration = Duration::from_secs(10);

pub(crate) struct Import {
    pub region: OpenRegion,
    /// What its owner's handles call it.
    pub number: u64,
    profile: Option<Arc<WindowProfile>>,
    grant: Grant,
}

/// Is given back on drop, unless it has been passed on.
struct Grant {
    agent: Arc<Running>,
    number: u32,
    answer: Answer,
    is_passed_on: bool,
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let (Ok(runtime), false) = (self.agent.runtime(), self.is_passed_on) {
            runtime.imports.lock().give_back(self.number, &self.answer, &runtime.transport);
            runtime.send_queued();
            self.answer.get().into_iter().flatten().for_each(|region| runtime.leave(&region.peer));
        }
    }
}

impl Running {
    /// Waits for the owner's agent, which may also be `elsewhere`.
    pub fn open(
        self: &Arc<Self>,
        handle: &Handle,
        elsewhere: &[SocketAddr],
        wait: Wait,
    ) -> Result<Import> {
        self.reach(self.obtain(handle, elsewhere, wait)?, (handle, elsewhere), wait)
    }

    /// Opens regions of one owner in one round trip. Those that it has revoked give `None`.
    pub fn open_all(
        self: &Arc<Self>,
        handles: &[Handle],
        elsewhere: &[SocketAddr],
        wait: Wait,
    ) -> Result<Vec<Option<Import>>> {
        let asked = Vec::from_iter(handles.iter().map(|handle| self.ask(handle, None)));
        let open = |(handle, grant): (&Handle, Result<Option<Grant>>)| {
            let obtained = match grant? {
                Some(grant) => self.await_answer(grant, handle, wait),
                None => self.obtain(handle, elsewhere, wait),
            };
            match obtained.and_then(|import| self.reach(import, (handle, elsewhere), wait)) {
                Err(error) if error.kind() == ErrorKind::Revoked => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        handles.iter().zip(asked).map(open).collect()
    }

    /// Makes sure that the route of a new region leads to it.
    fn reach(
        self: &Arc<Self>,
        import: Import,
        (handle, elsewhere): (&Handle, &[SocketAddr]),
        wait: Wait,
    ) -> Result<Import> {
        let runtime = self.runtime()?;
        let is_reached = import.region.peer.is_reached.load(Relaxed);
        if is_reached || import.region.route() != Route::Rdma || import.region.limit() == 0 {
            return Ok(import);
        }
        // UCX connects on first use, and may find that its network does not reach the owner.
        let is_forced = runtime.settings.route.is_some();
        let patience =
            runtime.timeout_of(wait).map_or(TIME_TO_CONNECT, |it| TIME_TO_CONNECT.min(it / 2));
        match import.probe(if is_forced { wait } else { wait.timeout(patience) }) {
            Err(error)
                if !is_forced
                    && matches!(error.kind(), ErrorKind::Timeout | ErrorKind::PeerFailed) =>
            {
                log::warn!(
                    "the adapter does not reach {}, so frames will: {error}",
                    handle.owner()
                );
                runtime.transport.leave_network(&import.region.peer, &error);
                self.obtain(handle, elsewhere, wait)
            }
            outcome => outcome
                .map(|()| import.region.peer.is_reached.store(true, Relaxed))
                .map(|()| import),
        }
    }

    fn obtain(
        self: &Arc<Self>,
        handle: &Handle,
        elsewhere: &[SocketAddr],
        wait: Wait,
    ) -> Result<Import> {
        // The owner of a line that was kept may have ended since, which only a dial can tell.
        match self.ask(handle, None)?.map(|grant| self.await_answer(grant, handle, wait)) {
            Some(Err(error)) if error.kind() == ErrorKind::PeerFailed => {}
            Some(outcome) => return outcome,
            None => {}
        }
        let (runtime, owner) = (self.runtime()?, handle.owner());
        let awaited = Awaited { others: &owner, silent: true, ..Awaited::call("open") };
        let dial = Dial::start(handle, elsewhere, self.kernel, runtime.settings.shm);
        let mut dial = dial.map_err(|error| error.during(awaited))?;
        let ends = runtime.wait(awaited, wait, || dial.step())?;
        let grant = self.ask(handle, Some(ends.map_err(|error| error.during(awaited))?))?;
        self.await_answer(grant.expect("there is a line"), handle, wait)
    }

    /// Asks along the line that was just `dialled`, or else an earlier one. `None` if there is none.
    fn ask(
        self: &Arc<Self>,
        handle: &Handle,
        dialled: Option<(Socket, Option<View>)>,
    ) -> Result<Option<Grant>> {
        let runtime = self.runtime()?;
        let (mut imports, transport) = (runtime.imports.lock(), &runtime.transport);
        let add = |ends| {
            let line = Line::new(ends, (Role::Owner, handle.owner()), (transport, &runtime.poller));
            line.map(|line| imports.add_owner(line, handle.agent))
        };
        self.check_open()
            .and_then(|()| dialled.map_or(Ok(()), add))
            .map_err(|it| it.during("open"))?;
        let asked = imports.ask(handle, (runtime.settings.route, self.has_rdma), transport);
        drop(imports);
        runtime.send_queued();
        Ok(asked.map(|(number, answer)| Grant {
            agent: self.clone(),
            number,
            answer,
            is_passed_on: false,
        }))
    }

    fn await_answer(&self, grant: Grant, handle: &Handle, wait: Wait) -> Result<Import> {
        let awaited = Awaited { others: &handle.owner(), ..Awaited::call("open") };
        let answer = self.runtime.wait(awaited, wait, || grant.answer.get().cloned())?;
        // A close that began before the answer came does not wait for this region's work.
        let region = answer.and_then(|region| self.check_open().map(|()| region));
        Ok(Import::new(region.map_err(|error| error.during(awaited))?, handle.key.number, grant))
    }
}

impl Import {
    fn new(region: OpenRegion, number: u64, grant: Grant) -> Self {
        let profile = grant.agent.runtime.profile.as_ref();
        let profile =
            profile.map(|it| it.open_window(grant.number.into(), "remote", region.remote.clone()));
        // The report sums the regions of one name.
        profile.iter().for_each(|profile| profile.set_name(region.peer.name.to_string()));
        Self { profile, region, number, grant }
    }

    /// Leaves it to the caller to retire the region.
    pub(super) fn pass_on(mut self) -> OpenRegion {
        self.grant.is_passed_on = true;
        self.region.clone()
    }

    #[inline]
    pub fn agent(&self) -> &Running {
        &self.grant.agent
    }

    pub fn awaited<'a>(&'a self, operation: &'a str) -> Awaited<'a> {
        let peer = &self.region.peer;
        Awaited { others: &peer.name, peer: Some(peer), ..Awaited::call(operation) }
    }

    /// Times a call, until the result is dropped.
    #[inline]
    pub fn span(&self, call: CallKind) -> Option<Span<'_>> {
        self.agent().runtime.profile.as_ref()?.call(call, self.profile.as_deref(), None)
    }

    /// Never waits. Returns a ticket, unless the operation has taken effect.
    #[inline]
    pub fn issue(&self, mut operation: Operation) -> Result<Option<Ticket>> {
        let (runtime, action, len) = (self.agent().runtime()?, operation.action(), operation.len());
        self.region.check()?;
        let observers = runtime.profile.as_deref().zip(self.profile.as_deref());
        let began = observers.and_then(|(profile, _)| profile.now());
        let issued = runtime.issue(&self.region, &mut operation, true, || {})?;
        if let Some((profile, window)) = observers {
            let link = || Link {
                region: self.region.clone(),
                reason: "chosen by its owner",
                mappable: false,
            };
            profile.operation(
                (window, began),
                (action, 0, self.region.route_of(action), len),
                link,
            );
        }
        Ok(if let Issued::Pending(ticket) = issued { Some(ticket) } else { None })
    }

    /// Waits until all work so far has taken effect, and fails if some never will.
    pub fn flush(&self, wait: Wait) -> Result<()> {
        let (runtime, region, mut last) = (self.agent().runtime()?, &self.region, None);
        let _span = self.span(CallKind::flush(false, false));
        let flushed = runtime.wait(self.awaited("flush"), wait, || {
            let of_channel = runtime.transport.with_used_channel(region, |channel| {
                let last = *last.get_or_insert_with(|| channel.last());
                channel.flush(last, Depth::Remote).then(|| channel.losses().tell_all())
            });
            let of_remains = || region.remains.lock().as_mut().map_or(Ok(()), |it| it.tell_all());
            of_channel.unwrap_or_else(|| Some(of_remains()))
        });
        runtime.leave(&region.peer);
        runtime.free_all_buffers();
        flushed?.map_err(|error| error.during("flush"))
    }

    pub fn close(&self, wait: Wait) -> Result<()> {
        if self.agent().runtime().is_err() {
            return Ok(());
        }
        let outcome = self.agent().close_regions(std::slice::from_ref(&self.region), wait)?;
        ensure!(
            self.region.is_closed(),
            Timeout,
            "close: the network still has the buffer of a get from {}; the call may be repeated",
            self.region.peer.name
        );
        outcome
    }

    fn probe(&self, wait: Wait) -> Result<()> {
        static UNREAD: AtomicU8 = AtomicU8::new(0);
        let (runtime, buffers) =
            (&self.agent().runtime, (Buffer::NONE, Buffer::bytes(UNREAD.as_ptr(), 1)));
        // SAFETY: the region has a byte. The one here lasts for ever, and nothing reads it.
        let mut get =
            unsafe { Operation::new(Action::Get, buffers, &self.region, (0, Shape::bytes(1))) };
        let issued = runtime.issue(&self.region, &mut get, true, || {});
        let Issued::Pending(ticket) = issued.map_err(|error| error.during("open"))? else {
            return Ok(());
        };
        let outcome = || runtime.transport.outcome(&self.region, ticket, Depth::Local);
        runtime.wait(self.awaited("open"), wait, outcome)?.map_err(|error| error.during("open"))
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        if let (Ok(runtime), Some(window)) = (self.agent().runtime(), &self.profile) {
            runtime
                .profile
                .iter()
                .for_each(|profile| profile.close_window(window, &runtime.transport));
        }
    }
}
