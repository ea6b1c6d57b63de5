//! The two collective calls on a window: fence and free.

use std::sync::atomic::Ordering::Acquire;

use bytemuck::bytes_of;

use super::epochs::{AccessEpoch, Assert};
use super::part::Part;
use super::state::WindowState;
use super::words;
use crate::error::{Error, ErrorKind, Result, error};
use crate::profile::CallKind;
use crate::protocol::barrier::{Barrier, Meeting, Mismatch};
use crate::protocol::ledger::Depth;
use crate::ranks::{Topic, peer};
use crate::wait::{Awaited, Wait};

/// How a call fails that another rank has refused, and for no other reason.
const REFUSED: ErrorKind = ErrorKind::Argument;

impl WindowState {
    /// Collectively ends the operations since the last fence, and begins an epoch on every rank.
    pub fn fence(&self, assert: Assert) -> Result<()> {
        self.fence_with(assert, Wait::new())
    }

    pub(super) fn fence_with(&self, assert: Assert, wait: Wait) -> Result<()> {
        self.call(CallKind::Fence, || self.try_fence(assert, wait))
    }

    /// Takes part in a fence or a free that this rank cannot make, so that it fails on all. Every
    /// rank's epochs stay as they were.
    pub fn refuse(&self, cause: Error) -> Error {
        use AccessEpoch::{Fencing, Freed, Freeing, Starting};
        let mut epochs = self.epochs.lock();
        let (before, mut barrier) = (epochs.access, epochs.barrier);
        // The other ranks still wait for this one to resume an unfinished call.
        let is_awaited = barrier.unfinished().is_some_and(|call| call != Meeting::Refusal);
        if is_awaited || matches!(before, Fencing | Starting | Freeing { .. } | Freed) {
            return cause;
        }
        epochs.access = Fencing;
        drop(epochs);
        let earlier = self.finish_refusal(&mut barrier, Wait::new());
        if earlier.is_ok() {
            let _ = self.signal_and_hear(Meeting::Refusal, &mut barrier, Wait::new());
        }
        let mut epochs = self.epochs.lock();
        (epochs.barrier, epochs.access) = (barrier, before);
        earlier.err().unwrap_or(cause)
    }

    fn try_fence(&self, assert: Assert, wait: Wait) -> Result<()> {
        let mut epochs = self.epochs.lock();
        epochs.check_not_exposed()?;
        if epochs.access != AccessEpoch::Fence || assert.contains(Assert::NO_PRECEDE) {
            epochs.check_no_access()?;
        }
        while let Some(rank) = epochs.touched.pop() {
            self.disclaim(&mut epochs, rank);
        }
        let before = std::mem::replace(&mut epochs.access, AccessEpoch::Fencing);
        let mut barrier = epochs.barrier;
        drop(epochs);

        let completed = if self.is_all_direct() {
            Ok(())
        } else {
            self.confirm_before_fence(&mut barrier, wait)
        };
        let met = match &completed {
            Err(error) if error.is_resumable() => completed.clone(),
            _ => self.meet(Meeting::Fence, &mut barrier, wait),
        };
        if met.is_ok() {
            self.forget_losses(None);
        }
        let next = match &met {
            Ok(()) if !assert.contains(Assert::NO_SUCCEED) => AccessEpoch::Fence,
            Err(error) if error.kind() == REFUSED => before,
            _ => AccessEpoch::None,
        };
        let mut epochs = self.epochs.lock();
        (epochs.barrier, epochs.access) = (barrier, next);
        met.and(completed)
    }

    /// Waits for the acknowledgements that a fence cannot do without.
    fn confirm_before_fence(&self, barrier: &mut Barrier, wait: Wait) -> Result<()> {
        let confirm_all = || self.complete_all("fence", Depth::Remote, wait);
        // A signal follows the operations in order, so only a third rank, a load from a shared
        // window or the network adapter could overtake them.
        if self.size() > 2 || self.agreed.shared || self.agreed.terms.rdma {
            return confirm_all();
        }
        // No signal follows those on this rank itself.
        if !self.own_part().region.is_direct() {
            self.await_target("fence", self.rank, Depth::Remote, wait)?;
        }
        // A get may fill this rank's own memory, which a neighbour can reach around the frames.
        if let Some(Part { rank, region, .. }) = self.parts.get(1 - self.rank)
            && region.is_on_this_host()
            && self.runtime.with_used_channel(region, |channel| channel.is_fetching()) == Some(true)
        {
            self.await_target("fence", *rank, Depth::Local, wait)?;
        }
        if !self.agreed.dynamic {
            return Ok(());
        }
        // The target may refuse an access. The signal rides in the frame that asks.
        if self.size() == 2 {
            self.signal_round(Meeting::Fence, 0, barrier)?;
        }
        confirm_all()
    }

    /// Collectively makes sure that nothing reaches the window any more, and shuts it.
    ///
    /// # Safety
    /// No other thread is using the window or its memory, which this unmaps.
    pub(crate) unsafe fn retire(&self) -> Result<()> {
        self.own_part().region.check()?;
        let mut epochs = self.epochs.lock();
        if epochs.access != (AccessEpoch::Freeing { running: false }) {
            epochs.check_not_exposed()?;
            epochs.check_no_access()?;
        }
        let was_fence = epochs.access == AccessEpoch::Fence;
        // Once a peer has heard of this call it may free its part, so no epoch opens again.
        epochs.access = AccessEpoch::Freeing { running: true };
        let mut barrier = epochs.barrier;
        drop(epochs);

        let span = self.span(CallKind::Free, None);
        let met = self.quiesce().and_then(|()| self.meet(Meeting::Free, &mut barrier, Wait::new()));
        drop(span);
        if met.is_ok() {
            // SAFETY: every rank has finished its operations, and has said so.
            unsafe { self.close() };
        }
        let next = match &met {
            Ok(()) => AccessEpoch::Freed,
            // Every rank has heard of the refusal, so none has freed its part.
            Err(error) if error.kind() == REFUSED && was_fence => AccessEpoch::Fence,
            Err(error) if error.kind() == REFUSED => AccessEpoch::None,
            Err(_) => AccessEpoch::Freeing { running: false },
        };
        let mut epochs = self.epochs.lock();
        (epochs.barrier, epochs.access) = (barrier, next);
        met
    }

    /// Waits until nothing of this rank's is on its way to the window.
    fn quiesce(&self) -> Result<()> {
        match self.complete_all("free", Depth::Remote, Wait::new()) {
            // The epoch that lost an operation has reported that.
            Err(error) if error.kind() != ErrorKind::Range => return Err(error),
            _ if !self.agreed.terms.rdma => return Ok(()),
            _ => {}
        }
        // Unlocks are posted without waiting, and must not land in freed memory.
        let awaited = Awaited { silent: true, ..self.awaited("free", None) };
        self.runtime
            .wait(awaited, Wait::new(), || (!self.any_channel(|it| it.is_busy())).then_some(()))
    }

    /// Gives all that the window holds back to the transport.
    ///
    /// # Safety
    /// No other rank reaches this one's part any more.
    pub(super) unsafe fn close(&self) {
        let (runtime, transport) = (&self.runtime, &self.runtime.transport);
        if let (Some(profile), Some(window)) = (&runtime.profile, &self.profile) {
            profile.close_window(window, transport);
        }
        if self.agreed.is_listed {
            runtime.with_core(|core| core.directory.remove(self.agreed.id));
        }
        self.parts.iter().for_each(|part| transport.close(&part.region));
        // SAFETY: the caller says so.
        unsafe { transport.withdraw(self.region.id) };
        runtime.send_queued();
        runtime.free_buffers();
    }

    /// Returns once all ranks are in `call`. If it times out, calling it again resumes it.
    pub(super) fn meet(&self, call: Meeting, barrier: &mut Barrier, wait: Wait) -> Result<()> {
        self.finish_refusal(barrier, wait)?;
        if self.signal_and_hear(call, barrier, wait)? {
            return Err(Error::new(REFUSED, "another rank gave the call a bad argument"));
        }
        Ok(())
    }

    /// A refusal that timed out is not repeated by its caller, so the next call resumes it.
    #[inline]
    fn finish_refusal(&self, barrier: &mut Barrier, wait: Wait) -> Result<()> {
        if barrier.unfinished() == Some(Meeting::Refusal) {
            self.signal_and_hear(Meeting::Refusal, barrier, wait)?;
        }
        Ok(())
    }

    /// Runs the rounds of a barrier, and returns whether some rank refused it.
    fn signal_and_hear(&self, call: Meeting, barrier: &mut Barrier, wait: Wait) -> Result<bool> {
        let (size, control) = (self.size(), self.control());
        if let Err(mismatch) = barrier.enter(call) {
            return Err(self.break_off(call, mismatch, barrier));
        }
        for round in 0..self.rounds() {
            self.signal_round(call, round, barrier)?;
            self.send_gathered();
            let from = self.rank + size - (1 << round);
            let from = if from >= size { from - size } else { from };
            let awaited = Awaited { collective: true, ..self.awaited(call.name(), Some(from)) };
            let word = control.word(words::FENCE + round as usize);
            match self.runtime.wait(awaited, wait, || barrier.hear(word.load(Acquire))) {
                Ok(Ok(())) => {}
                Ok(Err(mismatch)) => return Err(self.break_off(call, mismatch, barrier)),
                Err(error) if error.kind() == ErrorKind::Protocol => {
                    self.break_off(call, Mismatch::Finalize, barrier);
                    return Err(error);
                }
                Err(error) => return Err(error),
            }
        }
        self.await_departures(call, wait)?;
        Ok(barrier.leave())
    }

    #[inline]
    fn signal_round(&self, call: Meeting, round: u32, barrier: &mut Barrier) -> Result<()> {
        barrier.signal(call, round).map_or(Ok(()), |amount| self.signal_partner(round, amount))
    }

    #[inline]
    fn rounds(&self) -> u32 {
        self.size().next_power_of_two().ilog2()
    }

    /// The rank that this one signals in a round.
    #[inline]
    fn partner(&self, round: u32) -> usize {
        let (to, size) = (self.rank + (1 << round), self.size());
        if to >= size { to - size } else { to }
    }

    #[inline]
    fn signal_partner(&self, round: u32, amount: u64) -> Result<()> {
        let (partner, word) = (self.partner(round), words::FENCE + round as usize);
        if self.is_acquainted_with(partner) {
            return self.signal(partner, word, amount);
        }
        // So large a window has confirmed its operations, and the signal needs no part to follow them.
        let signal = [word as u64, amount];
        self.send_about(Topic::Signal, partner, bytes_of(&signal));
        self.runtime.send_queued();
        Ok(())
    }

    /// There may be no thread to send what is left of the signals once the call returns.
    fn await_departures(&self, call: Meeting, wait: Wait) -> Result<()> {
        let rounds = if self.agreed.is_listed { self.rounds() } else { 0 };
        for partner in (0..rounds).map(|round| self.partner(round)) {
            let transport = &self.runtime.transport;
            let to = transport.rank(peer(self.members.get(partner)));
            let (last, awaited) =
                (transport.last_position(to), self.awaited(call.name(), Some(partner)));
            self.runtime
                .wait(awaited, wait, || transport.has_sent(to, Some(last)).then_some(()))?;
        }
        self.complete_all(call.name(), Depth::Local, wait)
    }

    /// Fails this call and every later one, here and on the ranks that wait for this one.
    #[cold]
    fn break_off(&self, call: Meeting, mismatch: Mismatch, barrier: &mut Barrier) -> Error {
        for round in barrier.break_off(mismatch, self.rounds()) {
            // A dead partner waits for nothing.
            let _ = self.signal_partner(round, mismatch as u64);
        }
        let _ = self.await_departures(call, Wait::new());
        let calls = match mismatch {
            Mismatch::FenceAndFree => "one called fence where another called free".into(),
            Mismatch::Finalize => format!("one called finalize in place of {}", call.name()),
        };
        error!(Protocol, "the ranks are out of step: {calls}; the window's memory stays reserved")
    }
}
