//! Flushes, and the other waits for operations to complete.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use super::epochs::AccessEpoch;
use super::part::{Gate, Part};
use super::state::WindowState;
use super::targets::Claim;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::profile::CallKind;
use crate::protocol::Ticket;
use crate::protocol::ledger::Depth;
use crate::transport::{Access, Channel, Losses, Mark};
use crate::wait::{Awaited, Wait};

impl WindowState {
    /// Waits until this rank's operations on `rank`, or with `None` on all ranks, are visible there.
    #[inline(always)]
    pub fn flush(&self, rank: impl Into<Option<usize>>) -> Result<()> {
        self.flush_plainly(rank.into(), false)
    }

    /// As [`Self::flush`], until the buffers of those operations are free again.
    #[inline(always)]
    pub fn flush_local(&self, rank: impl Into<Option<usize>>) -> Result<()> {
        self.flush_plainly(rank.into(), true)
    }

    #[inline(always)]
    fn flush_plainly(&self, rank: Option<usize>, local: bool) -> Result<()> {
        if !self.observed && self.flush_at_once(rank, local) {
            return Ok(());
        }
        self.flush_with(rank, local, Wait::new())
    }

    /// False if the flush has to do more than order memory.
    #[inline(always)]
    fn flush_at_once(&self, rank: Option<usize>, local: bool) -> bool {
        let part = self.parts.in_run(rank.unwrap_or(self.rank));
        let is_at_once =
            |part: &&Part| (rank.is_some() || self.is_all_direct()) && part.flushes_at_once();
        let Some(part) = part.filter(is_at_once) else { return false };
        if !local {
            fence(SeqCst);
        }
        if rank.is_some() {
            self.tick_for(part)
        } else {
            self.tick()
        }
        true
    }

    /// Any of the four flushes, with its own way to wait.
    #[inline(never)]
    pub fn flush_with(&self, rank: Option<usize>, local: bool, wait: Wait) -> Result<()> {
        let _span = self.span(CallKind::flush(rank.is_none(), local), rank);
        if self.observed && self.flush_at_once(rank, local) {
            return Ok(());
        }
        let (name, depth) =
            if local { ("flush_local", Depth::Local) } else { ("flush", Depth::Remote) };
        let flush = || {
            self.check_flush(rank)?;
            self.complete_some(name, rank, depth, wait)
        };
        flush().map_err(|error| self.blame(name, error))
    }

    /// A local flush that is allowed in any epoch, or none.
    #[inline]
    pub fn drain(&self, rank: Option<usize>) -> Result<()> {
        if let Some(part @ Part { region, .. }) = rank.and_then(|rank| self.parts.get(rank))
            && region.is_direct()
        {
            self.tick_for(part);
            return region.check();
        }
        let _span = self.span(CallKind::flush(rank.is_none(), true), rank);
        rank.map(|rank| self.part(rank)).transpose()?;
        self.complete_some("flush_local", rank, Depth::Local, Wait::new())
            .map_err(|error| self.blame("flush_local", error))
    }

    /// The present moment, for [`Self::drain_since`].
    #[inline(always)]
    pub(crate) fn mark(&self) -> Mark {
        self.loss_clock.now()
    }

    /// As [`Self::drain`] for a scope that began at `mark`. It fails if an operation has been lost
    /// since, whoever else was told so.
    #[inline]
    pub(crate) fn drain_since(&self, rank: Option<usize>, mark: Mark) -> Result<()> {
        self.drain(rank)?;
        if self.loss_clock.now() == mark { Ok(()) } else { self.check_losses_since(rank, mark) }
    }

    #[cold]
    fn check_losses_since(&self, rank: Option<usize>, mark: Mark) -> Result<()> {
        let checked = self.for_losses(rank, |losses| losses.check_since(mark));
        checked.map_err(|error| self.blame("flush_local", error))
    }

    /// Visits the losses of one target, or of all that a flush has yet to settle.
    #[cold]
    fn for_losses(
        &self,
        rank: Option<usize>,
        visit: impl Fn(&mut Losses) -> Result<()>,
    ) -> Result<()> {
        let ranks = rank.map_or_else(|| self.unflushed.iter().collect(), |rank| vec![rank]);
        let visit = |rank: usize| {
            self.runtime.with_used_channel(&self.parts[rank].region, |it| visit(it.losses()))
        };
        ranks.into_iter().filter_map(visit).reduce(Result::and).unwrap_or(Ok(()))
    }

    /// At the end of an epoch, which has reported them.
    #[inline]
    pub(super) fn forget_losses(&self, rank: Option<usize>) {
        if self.loss_clock.has_ticked() {
            let _ = self.for_losses(rank, |losses| {
                losses.forget();
                Ok(())
            });
        }
    }

    /// Waits for the operations of epochs whose closing calls stopped early. Unlike a repeated
    /// close, it never ends an epoch that another thread has opened since.
    pub(super) fn finish_closes(&self) -> Result<()> {
        let owed = self.epochs.lock().unfinished_closes;
        let completed = self.complete_all("unlock", Depth::Remote, Wait::new());
        if !completed.as_ref().is_err_and(Error::is_resumable) {
            let mut epochs = self.epochs.lock();
            epochs.unfinished_closes = epochs.unfinished_closes.saturating_sub(owed);
        }
        completed
    }

    /// Orders this thread's loads and stores on the window against other ranks' accesses.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        fence(SeqCst);
        // In a shared window, the ranks may make headway by loads and stores alone.
        if self.observed && !self.agreed.shared {
            self.note_look("sync", 0);
        }
        self.tick();
        Ok(())
    }

    /// Whether the runtime may still read or write a buffer of the program's.
    pub fn holds_buffers(&self) -> bool {
        self.any_channel(|channel| channel.holds_buffers())
    }

    pub(super) fn any_channel(&self, is: impl Fn(&mut Channel) -> bool) -> bool {
        self.parts
            .iter()
            .any(|part| self.runtime.with_used_channel(&part.region, &is) == Some(true))
    }

    #[inline]
    fn check_flush(&self, rank: Option<usize>) -> Result<()> {
        // An open gate is proof of a passive epoch, without a lock.
        if self.part(rank.unwrap_or(self.rank))?.is(Gate::Passive) {
            return Ok(());
        }
        let epochs = self.epochs.lock();
        ensure!(epochs.is_passive(), Epoch, "no lock or lock_all epoch is open");
        if let (Some(rank), AccessEpoch::Locks(_)) = (rank, epochs.access) {
            ensure!(epochs.targets[rank].claim != Claim::None, Epoch, "rank {rank} is not locked");
        }
        Ok(())
    }

    #[inline]
    pub(super) fn complete_some(
        &self,
        name: &str,
        rank: Option<usize>,
        depth: Depth,
        wait: Wait,
    ) -> Result<()> {
        match rank {
            Some(rank) => self.complete_target(name, rank, depth, wait),
            None => self.complete_all(name, depth, wait),
        }
    }

    /// Waits for the operations on one target, and reports how they went.
    pub(super) fn complete_target(
        &self,
        name: &str,
        rank: usize,
        depth: Depth,
        wait: Wait,
    ) -> Result<()> {
        let part @ Part { region, .. } = &self.parts[rank];
        if region.has_any(Access::COPY | Access::ATTACHED) {
            fence(SeqCst);
        }
        if region.is_direct() {
            self.tick_for(part);
            return region.check();
        }
        self.await_ticket(name, rank, None, depth, wait, |channel| {
            let told = channel.losses().tell();
            channel.check().and(told)
        })
    }

    /// As [`Self::complete_target`], but leaves a refused access for a later flush to report.
    pub(super) fn await_target(
        &self,
        name: &str,
        rank: usize,
        depth: Depth,
        wait: Wait,
    ) -> Result<()> {
        self.await_ticket(name, rank, None, depth, wait, |channel| channel.check())
    }

    /// Waits for the operations on all targets. One that has failed does not cut that short.
    pub(super) fn complete_all(&self, name: &str, depth: Depth, wait: Wait) -> Result<()> {
        if depth == Depth::Remote {
            fence(SeqCst);
        }
        self.tick();
        // The end of the runtime drops all work, and so leaves none to wait for.
        self.own_part().region.check()?;
        if self.is_all_direct() {
            return Ok(());
        }
        let due = self.start_flushes(depth);
        let mut outcome = Ok(());
        for &(rank, ticket) in &due {
            match self
                .await_ticket(name, rank, Some(ticket), depth, wait, |channel| channel.check())
            {
                Err(error) if error.is_resumable() => return outcome.and(Err(error)),
                result => outcome = outcome.and(result),
            }
        }
        // A refusal tells the caller that all waiting is over, so it comes last.
        if self.loss_clock.has_ticked() {
            outcome = outcome.and(self.for_losses(None, Losses::tell));
        }
        outcome
    }

    /// Returns the targets that a flush must wait for, each with its last ticket. They all work at
    /// once, while they are awaited one by one.
    fn start_flushes(&self, depth: Depth) -> Vec<(usize, Ticket)> {
        let mut due = Vec::new();
        self.for_unflushed(|part, channel| {
            let last = channel.last();
            if !channel.is_settled(depth) && !channel.flush(last, depth) {
                due.push((part.rank, last));
            }
            if channel.is_settled(Depth::Remote) && channel.losses().is_empty() {
                self.unflushed.remove(part);
            }
        });
        due
    }

    /// Waits for a target's operations up to `ticket`, or up to now.
    #[inline]
    fn await_ticket(
        &self,
        name: &str,
        rank: usize,
        mut ticket: Option<Ticket>,
        depth: Depth,
        wait: Wait,
        verdict: impl Fn(&mut Channel) -> Result<()>,
    ) -> Result<()> {
        self.await_channel(self.awaited(name, Some(rank)), rank, wait, |channel| {
            let ticket = *ticket.get_or_insert_with(|| channel.last());
            channel.flush(ticket, depth).then(|| verdict(channel))
        })
    }

    /// Waits until `done` has a result for the channel to `rank`.
    #[inline]
    pub(super) fn await_channel<T>(
        &self,
        awaited: Awaited,
        rank: usize,
        wait: Wait,
        mut done: impl FnMut(&mut Channel) -> Option<Result<T>>,
    ) -> Result<T> {
        let region = &self.parts[rank].region;
        let waited =
            self.runtime.wait(Awaited { peer: Some(&region.peer), ..awaited }, wait, || {
                self.runtime.transport.with_channel(region, |it| done(it).transpose()).transpose()
            });
        self.runtime.leave(&region.peer);
        waited.inspect_err(|error| self.give_up(rank, error))?
    }

    /// After a death, drops the work on `rank`, which may be stuck behind a lock that the dead rank
    /// held. That frees the program's buffers.
    #[cold]
    pub(crate) fn give_up(&self, rank: usize, error: &Error) {
        if error.kind() == ErrorKind::PeerFailed {
            self.runtime.with_used_channel(&self.parts[rank].region, |it| it.fail(error));
        }
    }

    /// Lets the call that closed an epoch be repeated, if it stopped waiting early.
    pub(super) fn finish_close(&self, rank: Option<usize>, outcome: Result<()>) -> Result<()> {
        match &outcome {
            Err(error) if error.is_resumable() => self.epochs.lock().unfinished_closes += 1,
            _ => self.forget_losses(rank),
        }
        outcome
    }
}
