//! Active-target epochs: fence, and post, start, complete and wait. Freeing, which is a fence too.

use std::sync::atomic::Ordering::Acquire;

use super::completion::is_resumable;
use super::epochs::{Access, Claim};
use super::{Assert, Synchronizer};
use crate::config::Route;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::memory::ControlBlock;
use crate::progress::{Awaited, QuickGuard, Wait};
use crate::protocol::Control;
use crate::protocol::ledger::Depth;

impl Synchronizer {
    /// Collectively ends the operations since the last fence, and begins an epoch on every rank.
    pub fn fence(&self, assert: Assert) -> Result<()> {
        self.try_fence(assert).map_err(|error| self.blame("fence", error))
    }

    fn try_fence(&self, assert: Assert) -> Result<()> {
        let mut epochs = self.epochs.lock();
        epochs.check_not_exposed()?;
        if epochs.access != Access::Fence || assert.contains(Assert::NO_PRECEDE) {
            epochs.check_no_access()?;
        }
        while let Some(rank) = epochs.touched.pop() {
            epochs.disclaim(rank, &self.peers[rank]);
        }
        epochs.access = Access::None;
        drop(epochs);

        let completed = if self.all_direct { Ok(()) } else { self.confirm_before_fence() };
        if completed.as_ref().is_err_and(is_resumable) {
            return completed;
        }
        self.meet(
            "fence",
            if assert.contains(Assert::NO_SUCCEED) { Access::None } else { Access::Fence },
        )?;
        completed
    }

    /// Waits for the acknowledgements that a fence cannot do without.
    fn confirm_before_fence(&self) -> Result<()> {
        let confirm_all = || self.complete_all("fence", Depth::Remote, Wait::new());
        // A signal follows the operations in order, so only a third rank, a load from a shared
        // window or the network adapter could overtake them.
        if self.peers.len() > 2 || self.traits.shared || self.traits.rdma {
            return confirm_all();
        }
        // No signal follows those on this rank itself.
        if !self.me().direct {
            self.await_target("fence", self.rank, Depth::Remote, Wait::new())?;
        }
        if !self.traits.dynamic {
            return Ok(());
        }
        // The target may refuse an access. The signal rides in the frame that asks.
        let mut epochs = self.epochs.lock();
        if self.peers.len() == 2 && std::mem::replace(&mut epochs.fence_rounds, 1) == 0 {
            self.send(
                1 - self.rank,
                Control::Signal { word: ControlBlock::FENCE as u32, amount: 1 },
            )?;
        }
        drop(epochs);
        confirm_all()
    }

    /// A dissemination barrier on the control words. If it times out, calling it again resumes it.
    fn meet(&self, name: &str, next: Access) -> Result<()> {
        let (size, control) = (self.peers.len(), self.control());
        let (fence, signalled) = {
            let epochs = self.epochs.lock();
            (epochs.fences + 1, epochs.fence_rounds)
        };
        let rounds = size.next_power_of_two().ilog2();
        let mut reached = signalled;
        let mut meet = || {
            for round in 0..rounds {
                let word = ControlBlock::FENCE + round as usize;
                let wrap = |rank: usize| if rank >= size { rank - size } else { rank };
                if round >= signalled {
                    self.signal(wrap(self.rank + (1 << round)), word, 1)?;
                    reached = round + 1;
                    self.send_gathered();
                }
                let awaited = self.awaited(name, Some(wrap(self.rank + size - (1 << round))));
                self.runtime.wait(awaited, Wait::new(), || {
                    (control.word(word).load(Acquire) >= fence).then_some(())
                })?;
            }
            self.complete_all(name, Depth::Local, Wait::new())
        };
        let outcome = meet();
        let mut epochs = self.epochs.lock();
        match outcome {
            Ok(()) => (epochs.fences, epochs.fence_rounds, epochs.access) = (fence, 0, next),
            Err(_) => epochs.fence_rounds = reached,
        }
        outcome
    }

    /// Adds to a control word of `rank`, after this rank's operations on it.
    #[inline]
    fn signal(&self, rank: usize, word: usize, amount: u64) -> Result<()> {
        let peer = &self.peers[rank];
        if peer.route == Route::Mapped {
            peer.signal(word, amount);
            return Ok(());
        }
        self.send(rank, Control::Signal { word: word as u32, amount }).map(drop)
    }

    /// Exposes this rank's memory to `origins`, until [`Self::wait`].
    pub fn post(&self, origins: &[usize], assert: Assert) -> Result<()> {
        self.try_post(origins, assert).map_err(|error| self.blame("post", error))
    }

    fn try_post(&self, origins: &[usize], assert: Assert) -> Result<()> {
        let mut epochs = self.epochs.lock();
        epochs.check_not_exposed()?;
        if epochs.access == Access::Fence {
            epochs.check_no_access()?;
            epochs.access = Access::None;
        }
        epochs.check_group(origins)?;
        epochs.exposed = true;
        origins.clone_into(&mut epochs.origins);
        epochs.completions_due += origins.len() as u64;
        let mut outcome = Ok(());
        for &origin in origins.iter().filter(|_| !assert.contains(Assert::NO_CHECK)) {
            if self.peers[origin].awaits_post {
                self.runtime.with_engine(|engine| engine.post(self.id(), origin));
                continue;
            }
            // Adding and subtracting in turn flips the bit, and never carries.
            let bit = 1u64 << (self.rank % 64);
            let made = &mut epochs.standings[origin].posts_made;
            *made = !*made;
            outcome = outcome.and(self.signal(
                origin,
                ControlBlock::POSTED + self.rank / 64,
                if *made { bit } else { bit.wrapping_neg() },
            ));
        }
        drop(epochs);
        self.send_gathered();
        outcome
    }

    /// Begins an epoch on `targets`. Nothing reaches one before it has posted to this rank.
    pub fn start(&self, targets: &[usize], assert: Assert) -> Result<()> {
        self.try_start(targets, !assert.contains(Assert::NO_CHECK))
            .map_err(|error| self.blame("start", error))
    }

    fn try_start(&self, targets: &[usize], check: bool) -> Result<()> {
        let mut epochs = self.epochs.lock();
        epochs.check_no_access()?;
        epochs.check_group(targets)?;
        // A target that gets frames holds them back itself, which saves the message of its post.
        // It cannot hold back loads and stores.
        let is_framed =
            |target: usize| self.peers[target].route == Route::Framed && !self.traits.shared;
        let control = self.control();
        for &target in targets.iter().filter(|&&target| check && !is_framed(target)) {
            let seen = epochs.standings[target].posts_seen;
            let word = control.word(ControlBlock::POSTED + target / 64);
            let posted = || ((word.load(Acquire) >> (target % 64) & 1 == 1) != seen).then_some(());
            QuickGuard::unlocked(&mut epochs, || {
                self.runtime.wait(self.awaited("start", Some(target)), Wait::new(), posted)
            })?;
        }
        epochs.check_no_access()?;
        epochs.access = Access::Start;
        for &target in targets {
            epochs.touched.push(target);
            self.claim(&mut epochs, target, Claim::Unchecked);
            if check && is_framed(target) {
                // A dead target fails the operations on it, and the call to complete.
                let _ = self.send(target, Control::AwaitPost);
            } else if check {
                epochs.standings[target].posts_seen ^= true;
            }
        }
        Ok(())
    }

    /// Ends the epoch that [`Self::start`] began.
    pub fn complete(&self) -> Result<()> {
        self.try_complete().map_err(|error| self.blame("complete", error))
    }

    fn try_complete(&self) -> Result<()> {
        let mut outcome = Ok(());
        // Accumulates of the chain are not ordered before a signal through the mapping.
        if self.traits.rdma && self.epochs.lock().access == Access::Start {
            outcome = self.complete_all("complete", Depth::Remote, Wait::new());
            if outcome.as_ref().is_err_and(is_resumable) {
                return outcome;
            }
        }
        let mut epochs = self.epochs.lock();
        if epochs.access == Access::Start {
            epochs.access = Access::None;
            while let Some(target) = epochs.touched.pop() {
                epochs.disclaim(target, &self.peers[target]);
                outcome = outcome.and(self.signal(target, ControlBlock::COMPLETED, 1));
            }
        } else {
            ensure!(epochs.resume_close(), Epoch, "no start epoch is open");
        }
        drop(epochs);
        let depth = if self.traits.dynamic { Depth::Remote } else { Depth::Local };
        outcome.and(self.finish_close(self.complete_all("complete", depth, Wait::new())))
    }

    /// Waits until every origin named in [`Self::post`] has completed, and ends the exposure.
    pub fn wait(&self) -> Result<()> {
        let due = self.completions_due().map_err(|error| self.blame("wait", error))?;
        let completed = self.control();
        let done = || (completed.word(ControlBlock::COMPLETED).load(Acquire) >= due).then_some(());
        self.runtime.wait(self.awaited("wait", None), Wait::new(), done).map_err(|error| {
            let missing = due - completed.word(ControlBlock::COMPLETED).load(Acquire).min(due);
            self.name_origins(error, missing)
        })?;
        self.epochs.lock().exposed = false;
        Ok(())
    }

    /// As [`Self::wait`] if that would not wait. Otherwise false.
    pub fn test(&self) -> Result<bool> {
        let due = self.completions_due().map_err(|error| self.blame("test", error))?;
        let done =
            self.poll_word(ControlBlock::COMPLETED).map_err(|error| self.blame("test", error))?
                >= due;
        if done {
            self.epochs.lock().exposed = false;
        }
        Ok(done)
    }

    /// Completions are only counted, so which of several origins are missing is not known.
    #[cold]
    fn name_origins(&self, error: Error, missing: u64) -> Error {
        let origins = &self.epochs.lock().origins;
        let ranks: Vec<_> = origins.iter().map(|&origin| self.peers[origin].rank).collect();
        match ranks[..] {
            _ if error.kind() != ErrorKind::Timeout => error,
            [rank] => error.about(rank).noting(format_args!("rank {rank} has not completed")),
            _ => error.noting(format_args!("{missing} of ranks {ranks:?} have not completed")),
        }
    }

    fn completions_due(&self) -> Result<u64> {
        let epochs = self.epochs.lock();
        ensure!(epochs.exposed, Epoch, "no post epoch is open");
        Ok(epochs.completions_due)
    }

    /// Collectively makes sure that nothing reaches the window any more, and shuts it.
    pub(crate) fn retire(&self) -> Result<()> {
        self.check_alive(self.me())?;
        let epochs = self.epochs.lock();
        epochs.check_not_exposed()?;
        epochs.check_no_access()?;
        drop(epochs);
        let completed = self.complete_all("free", Depth::Remote, Wait::new());
        if completed.as_ref().is_err_and(is_resumable) {
            return completed;
        }
        // Unlocks are posted without waiting, and must not land in freed memory.
        if self.traits.rdma {
            let awaited = Awaited { silent: true, ..self.awaited("free", None) };
            self.runtime.wait_on_engine(awaited, Wait::new(), |engine| {
                engine
                    .windows
                    .get(self.id())
                    .is_none_or(|window| window.channels().all(|channel| !channel.is_busy()))
                    .then_some(())
            })?;
        }
        self.meet("free", Access::Freed)?;
        self.runtime.with_engine(|engine| drop(engine.windows.close(self.id())));
        Ok(())
    }
}
