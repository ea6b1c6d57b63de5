//! The three ways in which an agent ends: a close, a drop and an abort.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::contact::Contact;
use super::imports::closed;
use super::running::Running;
use crate::error::{ErrorKind, Result, ensure, error, report};
use crate::transport::OpenRegion;
use crate::wait::{Awaited, Wait};

/// A drop gives up on owners that have taken nothing for this long.
const ON_DROP: Wait = Wait::new().timeout(Duration::from_secs(2));
/// How long the last confirmations get to leave. A peer that is not stalled takes them at once.
const LINGER: Wait = Wait::new().timeout(Duration::from_millis(100));

impl Running {
    /// Closes regions once their work has ended. The outer error is the wait's, and the inner one a
    /// loss that no other call has reported.
    pub(super) fn close_regions(&self, regions: &[OpenRegion], wait: Wait) -> Result<Result<()>> {
        let (runtime, error) = (self.runtime()?, closed());
        for region in regions {
            runtime.transport.retire(region, &error);
            runtime.leave(&region.peer);
        }
        let owes = |region| runtime.with_used_channel(region, |it| it.owes()) == Some(true);
        let slowest = regions.iter().find(|region| owes(region)).or(regions.first());
        let others = slowest.map_or("", |region| &region.peer.name);
        let mut open = Vec::from_iter(regions);
        let mut await_all = |wait| {
            runtime.wait(Awaited { others, ..Awaited::call("close") }, wait, || {
                while open.pop_if(|region| region.is_closed()).is_some() {}
                open.is_empty().then_some(())
            })
        };
        match await_all(wait) {
            // Only gets are left, whose requests will say that they were cancelled.
            Err(late) if late.kind() == ErrorKind::Timeout && !regions.iter().any(owes) => {
                regions.iter().for_each(|region| runtime.transport.cancel(region, &error));
                let _ = await_all(LINGER);
            }
            outcome => outcome?,
        }
        runtime.free_all_buffers();
        let losses = regions.iter().filter_map(|region| region.tell_untold());
        Ok(losses.reduce(|first, _| first).map_or(Ok(()), |loss| Err(loss.during("close"))))
    }

    /// As [`Self::close_regions`], for all that it has opened or connected to.
    fn close_imports(&self, wait: Wait) -> Result<Result<()>> {
        let contacts = self.runtime.imports.lock().contacts();
        self.see_off(&contacts, wait)?;
        let regions = self.runtime.imports.lock().regions();
        let outcome = self.close_regions(&regions, wait)?;
        let lost = self.runtime.imports.lock().lost.take();
        let loss = contacts.iter().fold(lost, |first, contact| first.or(contact.tell_all()));
        Ok(loss.map_or(outcome, |loss| Err(loss.during("close"))))
    }

    pub fn close_contact(&self, contact: &Arc<Contact>, wait: Wait) -> Result<()> {
        if self.runtime().is_err() {
            return Ok(());
        }
        self.see_off(std::slice::from_ref(contact), wait)?;
        let regions = contact.regions.lock().clone();
        let outcome = self.close_regions(&regions, wait)?;
        ensure!(
            regions.iter().all(|region| region.is_closed()),
            Timeout,
            "close: the network still has the blocks of a read from {}; the call may be repeated",
            contact.door.peer.name
        );
        contact.tell_all().map_or(outcome, |loss| Err(loss.during("close")))
    }

    /// Waits for its own operations, revokes its regions, and ends. If a wait fails, it may be repeated.
    pub fn close(&self, wait: Wait) -> Result<()> {
        let Ok(runtime) = self.runtime() else { return Ok(()) };
        self.is_closing.store(true, SeqCst);
        let outcome = self.close_imports(wait)?;
        let numbers = runtime.exports.lock().numbers();
        if let Err(late) = self.revoke("close", numbers, wait) {
            return outcome.and(Err(late));
        }
        self.end(true);
        outcome
    }

    /// Ends at once. Operations under way fail, and none of its buffers is touched afterwards.
    pub fn abort(&self) {
        self.end(false);
    }

    /// Several threads may be in it, and each returns only when the buffers are free.
    fn end(&self, lingers: bool) {
        let Ok(runtime) = self.runtime() else { return };
        if self.has_ended.load(SeqCst) {
            return;
        }
        let transport = &runtime.transport;
        self.is_closing.store(true, SeqCst);
        let numbers = runtime.exports.lock().numbers();
        for number in numbers {
            runtime.exports.lock().revoke(number, transport);
        }
        // An owner takes a guest that leaves with keys for dead, and holds its revocations back.
        runtime.imports.lock().forget_closed(transport);
        runtime.send_queued();
        *runtime.listener.lock() = None;
        let awaited = Awaited { silent: true, ..Awaited::call("close") };
        if lingers {
            let _ = runtime.wait(awaited, LINGER, || (!transport.is_sending()).then_some(()));
        }
        let mut peers = Vec::from_iter(runtime.exports.lock().guests().map(|it| it.peer.clone()));
        peers.extend(runtime.imports.lock().owners().map(|line| line.peer.clone()));
        let error = error!(Argument, "the agent has been closed");
        let regions = runtime.imports.lock().regions();
        regions.iter().for_each(|region| transport.cancel(region, &error));
        peers.iter().for_each(|peer| transport.lose(peer, "this agent has been closed"));
        // This takes a bounded time, in which the network lets go of the buffers that it has.
        let is_over = || transport.is_quiet() && regions.iter().all(|region| region.is_closed());
        while runtime.wait(awaited, Wait::UNLIMITED, || is_over().then_some(())).is_err() {}
        if self.has_ended.swap(true, SeqCst) {
            return;
        }
        runtime.print_stats("agent");
        if let Some(profile) = &runtime.profile {
            profile.close_all(None);
            profile.write();
        }
        transport.shut_down(&error);
        runtime.stop_thread();
    }

    /// Changes while operations are getting anywhere.
    fn headway(&self, regions: &[OpenRegion]) -> impl PartialEq + use<> {
        let transport = &self.runtime.transport;
        let unfinished =
            |region| transport.with_used_channel(region, |channel| channel.unfinished());
        let contacts = self.runtime.imports.lock().contacts();
        let unconfirmed: u64 = contacts.iter().map(|it| it.outbox.lock().unconfirmed()).sum();
        let each = regions.iter().map(|it| (transport.last_position(&it.peer), unfinished(it)));
        (Vec::from_iter(each), unconfirmed)
    }
}

impl Drop for Running {
    /// Nobody is left to be told of a loss, so it is printed.
    fn drop(&mut self) {
        if self.runtime().is_err() {
            // The parent's threads may have held any lock.
            return std::mem::forget(self.runtime.clone());
        }
        let regions = self.runtime.imports.lock().regions();
        let outcome = loop {
            let before = self.headway(&regions);
            match self.close_imports(ON_DROP) {
                Err(late)
                    if late.kind() == ErrorKind::Timeout
                        && (self.runtime.transport.is_copying()
                            || self.headway(&regions) != before) => {}
                outcome => break outcome.flatten(),
            }
        };
        if let Some(loss) = outcome.err().filter(|_| !*self.has_ended.get_mut()) {
            let why = match loss.kind() {
                ErrorKind::Timeout => "an owner has stopped taking them".into(),
                _ => loss.to_string(),
            };
            report(format_args!(
                "an agent has ended, and some operations may not have arrived: {why}"
            ));
        }
        self.end(true);
    }
}
