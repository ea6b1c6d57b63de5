//! Flushes, and the other waits for operations to complete.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::Synchronizer;
use super::epochs::{Access, Claim};
use crate::config::Route;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::memory::ControlBlock;
use crate::platform;
use crate::progress::{Awaited, Engine, MEMBER_GRACE, Wait};
use crate::protocol::ledger::Depth;
use crate::protocol::{Control, Ticket};
use crate::route::{Channel, Gate, Losses, Mark, Network};

impl Synchronizer {
    /// Waits until this rank's operations on `rank` are visible there.
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        if self.peers.get(rank).is_some_and(|peer| peer.allows(Gate::FENCE_FLUSH)) {
            fence(SeqCst);
            self.tick();
            return Ok(());
        }
        self.flush_with(Some(rank), false, Wait::new())
    }

    /// Waits until the buffers of this rank's operations on `rank` are free again.
    #[inline(always)]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        if self.peers.get(rank).is_some_and(|peer| peer.allows(Gate::FENCE_FLUSH)) {
            self.tick();
            return Ok(());
        }
        self.flush_with(Some(rank), true, Wait::new())
    }

    /// As [`Self::flush`], for every target.
    pub fn flush_all(&self) -> Result<()> {
        self.flush_with(None, false, Wait::new())
    }

    /// As [`Self::flush_local`], for every target.
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_with(None, true, Wait::new())
    }

    /// Any of the four flushes, with its own way to wait.
    #[inline(never)]
    pub fn flush_with(&self, rank: Option<usize>, local: bool, wait: Wait) -> Result<()> {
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
        if let Some(peer) =
            rank.and_then(|rank| self.peers.get(rank)).filter(|peer| peer.is_direct())
        {
            self.tick();
            return self.check_alive(peer);
        }
        rank.map(|rank| self.peer(rank)).transpose()?;
        self.complete_some("flush_local", rank, Depth::Local, Wait::new())
            .map_err(|error| self.blame("flush_local", error))
    }

    /// The present moment, for [`Self::drain_since`].
    #[inline(always)]
    pub fn mark(&self) -> Mark {
        Mark::now()
    }

    /// As [`Self::drain`] for a scope that began at `mark`. It fails if an operation has been lost
    /// since, whoever else was told so.
    #[inline]
    pub fn drain_since(&self, rank: Option<usize>, mark: Mark) -> Result<()> {
        self.drain(rank)?;
        if Mark::now() == mark { Ok(()) } else { self.check_losses_since(rank, mark) }
    }

    #[cold]
    fn check_losses_since(&self, rank: Option<usize>, mark: Mark) -> Result<()> {
        let check =
            |engine: &mut Engine| self.for_losses(engine, rank, |losses| losses.check_since(mark));
        self.runtime.with_engine(check).map_err(|error| self.blame("flush_local", error))
    }

    /// Visits the losses of one target, or of all that a flush has yet to settle.
    fn for_losses(
        &self,
        engine: &mut Engine,
        rank: Option<usize>,
        mut visit: impl FnMut(&mut Losses) -> Result<()>,
    ) -> Result<()> {
        let Some(window) = engine.windows.get(self.id()) else { return Ok(()) };
        let ranks = rank.map_or_else(|| window.unflushed_targets(), |rank| vec![rank]);
        let mut visit = |rank| window.channel(rank).map_or(Ok(()), |each| visit(each.losses()));
        ranks.into_iter().map(&mut visit).reduce(Result::and).unwrap_or(Ok(()))
    }

    /// At the end of an epoch, which has reported them.
    #[inline]
    pub(super) fn forget_losses(&self, rank: Option<usize>) {
        if Mark::now() != Mark::NO_LOSS {
            let forget = |losses: &mut Losses| {
                losses.forget();
                Ok(())
            };
            let _ = self.runtime.with_engine(|engine| self.for_losses(engine, rank, forget));
        }
    }

    /// Waits for the operations of epochs whose closing calls stopped early. Unlike a repeated
    /// close, it never ends an epoch that another thread has opened since.
    pub fn finish_closes(&self) -> Result<()> {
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
        self.tick();
        Ok(())
    }

    /// Whether the runtime may still read or write a buffer of the program's.
    pub fn holds_buffers(&self) -> bool {
        self.runtime.with_engine(|engine| {
            let window = engine.windows.get(self.id());
            window.is_some_and(|window| {
                window.channels().any(|channel| channel.holds_buffers(&engine.network))
            })
        })
    }

    /// How many notifications this rank's `counter` has had. Their data is there.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        let word = self.counter_word(counter)?;
        self.poll_word(word).map_err(|error| self.blame("notifications", error))
    }

    /// Reads a counter for a program that polls it. Like a wait, a series of polls fails once the
    /// counter has stood still for a while with a rank of the window dead.
    pub(super) fn poll_word(&self, word: usize) -> Result<u64> {
        self.runtime.poll();
        let count = self.control().word(word).load(Acquire);
        let Some(death) = self.runtime.with_engine(|engine| self.dead_member(engine)) else {
            return Ok(count);
        };
        let mut epochs = self.epochs.lock();
        let (seen, since) = epochs.standstills.entry(word).or_insert((count, platform::now()));
        if std::mem::replace(seen, count) != count {
            *since = platform::now();
        }
        if platform::now() - *since < MEMBER_GRACE { Ok(count) } else { Err(death) }
    }

    /// Waits until [`Self::notifications`] is at least `count`, and returns it.
    pub fn wait_notifications(&self, counter: usize, count: u64, wait: Wait) -> Result<u64> {
        let (word, control) = (self.counter_word(counter)?, self.control());
        let arrived = || Some(control.word(word).load(Acquire)).filter(|&arrived| arrived >= count);
        self.runtime.wait(self.awaited("wait for notifications", None), wait, arrived)
    }

    /// Adds one to a counter of `rank`, after this rank's puts to it.
    pub(crate) fn notify(&self, rank: usize, word: usize) -> Result<()> {
        let peer = &self.peers[rank];
        if peer.route == Route::Mapped && !peer.has_backlog() {
            peer.signal(word, 1);
            return Ok(());
        }
        self.send(rank, Control::Notify((word - ControlBlock::NOTIFY) as u32)).map(drop)
    }

    pub(crate) fn counter_word(&self, counter: usize) -> Result<usize> {
        let counters = ControlBlock::NOTIFY_COUNTERS;
        ensure!(
            counter < counters,
            Argument,
            "there is no notification counter {counter}: a window has {counters}"
        );
        self.check_not_freed()?;
        Ok(ControlBlock::NOTIFY + counter)
    }

    /// A program may loop on calls that never wait. Every 256th does what a wait would.
    #[inline(always)]
    pub(crate) fn tick(&self) {
        let ticks = self.ticks.load(Relaxed).wrapping_add(1);
        self.ticks.store(ticks, Relaxed);
        if ticks == 0 {
            self.runtime.poll();
        }
    }

    #[inline]
    fn check_flush(&self, rank: Option<usize>) -> Result<()> {
        // An open gate is proof of a passive epoch, without a lock.
        if self.peer(rank.unwrap_or(self.rank))?.allows(Gate::PASSIVE) {
            return Ok(());
        }
        let epochs = self.epochs.lock();
        ensure!(epochs.is_passive(), Epoch, "no lock or lock_all epoch is open");
        if let (Some(rank), Access::Locks(_)) = (rank, epochs.access) {
            ensure!(
                epochs.standings[rank].claim != Claim::None,
                Epoch,
                "rank {rank} is not locked"
            );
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
        let peer = &self.peers[rank];
        if peer.route == Route::Mapped {
            fence(SeqCst);
        }
        if peer.is_direct() {
            self.tick();
            return self.check_alive(peer);
        }
        self.await_ticket(name, rank, None, depth, wait, Channel::verdict)
    }

    /// As [`Self::complete_target`], but leaves a refused access for a later flush to report.
    pub(crate) fn await_target(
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
        if self.is_all_direct() {
            return Ok(());
        }
        let due = self.runtime.with_engine(|engine| {
            let Some(window) = engine.windows.get(self.id()) else { return Vec::new() };
            let due = window.unflushed(depth, &engine.network);
            self.backlogged.store(window.has_unflushed(), Relaxed);
            // All targets work at once, while they are awaited one by one.
            for &(rank, ticket) in due.iter().skip(1) {
                let _ = engine.with_channel(self.channel(rank), |channel, network| {
                    Ok(channel.pursue(ticket, depth, network))
                });
            }
            due
        });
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
        if Mark::now() != Mark::NO_LOSS {
            let told =
                self.runtime.with_engine(|engine| self.for_losses(engine, None, Losses::tell));
            outcome = outcome.and(told);
        }
        outcome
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
        self.await_channel(self.awaited(name, Some(rank)), rank, wait, |channel, network| {
            let ticket = *ticket.get_or_insert_with(|| channel.last());
            channel.pursue(ticket, depth, network).then(|| verdict(channel))
        })
    }

    /// Waits until `done` has a result for the channel to `rank`.
    #[inline]
    pub(crate) fn await_channel<T>(
        &self,
        awaited: Awaited,
        rank: usize,
        wait: Wait,
        mut done: impl FnMut(&mut Channel, &mut Network) -> Option<Result<T>>,
    ) -> Result<T> {
        let id = self.channel(rank);
        let waited = self.runtime.wait_on_engine(awaited, wait, |engine| {
            engine
                .with_channel(id, |channel, network| done(channel, network).transpose())
                .transpose()
        });
        waited.inspect_err(|error| self.give_up(rank, error))?
    }

    /// After a death, drops the work on `rank`, which may be stuck behind a lock that the dead rank
    /// held. That frees the program's buffers.
    #[cold]
    pub(crate) fn give_up(&self, rank: usize, error: &crate::Error) {
        if error.kind() == ErrorKind::PeerFailed {
            self.runtime.with_engine(|engine| {
                let channel = engine.windows.get(self.id()).and_then(|window| window.channel(rank));
                channel.map(|channel| channel.fail(error.clone(), &mut engine.network))
            });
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
