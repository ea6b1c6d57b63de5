//! Passive-target epochs: lock, unlock, lock_all and unlock_all.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::epochs::{AccessEpoch, Assert, Epochs};
use super::part::Gate;
use super::state::WindowState;
use super::targets::Claim;
use crate::error::{Result, ensure};
use crate::platform::QuickGuard;
use crate::profile::CallKind;
use crate::protocol::Control;
use crate::protocol::ledger::Depth;
use crate::protocol::lock::Lock;
use crate::transport::{Access, ControlBlock, CpuAttempt, LockWaits};
use crate::wait::{Awaited, Wait};

impl WindowState {
    /// From now on, the lock of a rank on this host is held when `lock` or `lock_all` returns. It
    /// then guards direct loads and files too, and excludes even if its epoch has no operations.
    pub fn lock_neighbours_at_once(&self) {
        self.eager_locks.store(true, Relaxed);
    }

    /// Begins an epoch on one target. A lock on this rank or a mapped one is held on return; any
    /// other travels with the epoch's first operations.
    #[inline]
    pub fn lock(&self, lock: Lock, rank: usize, assert: Assert) -> Result<()> {
        self.timed(
            CallKind::Lock,
            rank,
            #[inline(always)]
            move || self.try_lock(lock, rank, assert),
        )
        .map_err(|error| self.blame("lock", error))
    }

    #[inline(always)]
    fn try_lock(&self, lock: Lock, rank: usize, assert: Assert) -> Result<()> {
        self.part(rank)?.region.check()?;
        let mut epochs = self.epochs.lock();
        let locks = match epochs.access {
            AccessEpoch::Locks(locks) => locks,
            _ => epochs.check_no_access().map(|()| 0)?,
        };
        ensure!(epochs.targets[rank].claim == Claim::None, Epoch, "rank {rank} is locked already");
        epochs.access = AccessEpoch::Locks(locks + 1);
        if assert.contains(Assert::NO_CHECK) {
            self.claim(&mut epochs, rank, Claim::Unchecked);
            return Ok(());
        }
        self.acquire(&mut epochs, lock, rank).inspect_err(|_| count_down(&mut epochs))
    }

    /// Ends the epoch on one target. Its operations are then visible there.
    #[inline]
    pub fn unlock(&self, rank: usize) -> Result<()> {
        self.unlock_with(rank, &const { Wait::new() })
    }

    /// The lock is on its way back even if `wait` times out.
    #[inline]
    pub(super) fn unlock_with(&self, rank: usize, wait: &Wait) -> Result<()> {
        self.timed(
            CallKind::Unlock,
            rank,
            #[inline(always)]
            move || self.try_unlock(rank, wait),
        )
        .map_err(|error| self.blame("unlock", error))
    }

    #[inline(always)]
    fn try_unlock(&self, rank: usize, wait: &Wait) -> Result<()> {
        let part = self.part(rank)?;
        let mut epochs = self.epochs.lock();
        let (is_by_lock, target) =
            (matches!(epochs.access, AccessEpoch::Locks(_)), &mut epochs.targets[rank]);
        let Claim::Held(lock) = target.claim else { return self.unlock_slowly(epochs, rank, wait) };
        if !(is_by_lock && part.region.allows(Access::DIRECT)) {
            return self.unlock_slowly(epochs, rank, wait);
        }
        target.claim = Claim::None;
        part.set_gate(Gate::Shut);
        part.region.marks.clear_lock();
        part.region.control().word(ControlBlock::LOCK).fetch_add(lock.release(), SeqCst);
        count_down(&mut epochs);
        drop(epochs);
        self.tick();
        Ok(())
    }

    /// For an epoch that may have work to wait for.
    #[inline(never)]
    fn unlock_slowly(
        &self,
        mut epochs: QuickGuard<Epochs>,
        rank: usize,
        wait: &Wait,
    ) -> Result<()> {
        let region = &self.parts[rank].region;
        let mut completed = Ok(());
        if matches!(epochs.targets[rank].claim, Claim::Held(_)) && !region.has(Access::DIRECT) {
            completed = self.complete_before_release(&mut epochs, "unlock", Some(rank))?;
        }
        let claim = epochs.targets[rank].claim;
        if !matches!(claim, Claim::None | Claim::Taking)
            && matches!(epochs.access, AccessEpoch::Locks(_))
        {
            count_down(&mut epochs);
            self.release(&mut epochs, rank)?;
        } else {
            ensure!(epochs.resume_close(), Epoch, "rank {rank} was not locked by a call to lock");
        }
        drop(epochs);
        if region.is_direct() {
            self.tick();
            return region.check();
        }
        if !matches!(claim, Claim::Held(_)) || region.has(Access::DIRECT) {
            completed = self.complete_target("unlock", rank, Depth::Remote, *wait);
        }
        self.finish_close(Some(rank), completed)
    }

    /// A lock that this rank's CPU gives back would overtake frames, so they complete first. The
    /// outer error leaves the epoch open; the inner one is the operations' outcome.
    fn complete_before_release(
        &self,
        epochs: &mut QuickGuard<Epochs>,
        name: &str,
        rank: Option<usize>,
    ) -> Result<Result<()>> {
        let complete = || self.complete_some(name, rank, Depth::Remote, Wait::new());
        match QuickGuard::unlocked(epochs, complete) {
            Err(error) if error.is_resumable() => Err(error),
            outcome => Ok(outcome),
        }
    }

    /// Begins a shared epoch on every rank. A rank is locked when it is first touched, unless the
    /// program can reach its memory by loads and stores.
    pub fn lock_all(&self, assert: Assert) -> Result<()> {
        let _span = self.span(CallKind::LockAll, None);
        let check = !assert.contains(Assert::NO_CHECK);
        let mut epochs = self.epochs.lock();
        epochs.check_no_access().map_err(|error| self.blame("lock_all", error))?;
        epochs.access = AccessEpoch::LockAll { check };
        let eager = self.agreed.shared || self.eager_locks.load(Relaxed);
        let ranks = if eager { self.parts.acquainted() } else { std::slice::from_ref(&self.rank) };
        let outcome =
            ranks.iter().copied().filter(|&rank| check && self.locks_at_once(rank)).try_for_each(
                |rank| {
                    // While this thread waited, another may have touched the rank.
                    let untouched = epochs.targets[rank].claim == Claim::None;
                    if untouched { self.acquire_for_all(&mut epochs, rank) } else { Ok(()) }
                },
            );
        outcome.map_err(|error| {
            let _ = self.release_all(&mut epochs);
            self.blame("lock_all", error)
        })
    }

    /// Ends a `lock_all` epoch. Its operations are then visible at their targets.
    pub fn unlock_all(&self) -> Result<()> {
        self.unlock_all_with(Wait::new())
    }

    /// The locks are on their way back even if `wait` times out.
    pub(crate) fn unlock_all_with(&self, wait: Wait) -> Result<()> {
        self.call(CallKind::UnlockAll, || self.try_unlock_all(wait))
    }

    fn try_unlock_all(&self, wait: Wait) -> Result<()> {
        let mut epochs = self.epochs.lock();
        let mut outcome = Ok(());
        let overtakes = |&rank: &usize| {
            matches!(epochs.targets[rank].claim, Claim::Held(_))
                && !self.parts[rank].region.has(Access::DIRECT)
        };
        if self.eager_locks.load(Relaxed) && epochs.touched.iter().any(overtakes) {
            outcome = self.complete_before_release(&mut epochs, "unlock_all", None)?;
        }
        if let AccessEpoch::LockAll { .. } = epochs.access {
            ensure!(epochs.taking == 0, Epoch, "another thread is still waiting for a lock");
            outcome = outcome.and(self.release_all(&mut epochs));
        } else {
            ensure!(epochs.resume_close(), Epoch, "no lock_all epoch is open");
        }
        drop(epochs);
        let completed = self.complete_all("unlock_all", Depth::Remote, wait);
        self.finish_close(None, completed).and(outcome)
    }

    /// Whether the program may reach the rank's memory in ways that cannot queue behind a lock.
    fn locks_at_once(&self, rank: usize) -> bool {
        rank == self.rank
            || self.agreed.shared
            || (self.eager_locks.load(Relaxed) && self.parts[rank].region.is_on_this_host())
    }

    /// Takes the shared lock that `lock_all` put off, or waits for the thread that is taking it.
    pub(super) fn lock_lazily(&self, mut epochs: QuickGuard<Epochs>, rank: usize) -> Result<()> {
        if epochs.targets[rank].claim == Claim::None {
            return self.acquire_for_all(&mut epochs, rank);
        }
        drop(epochs);
        let awaited = Awaited { silent: true, ..self.awaited("lock", Some(rank)) };
        self.runtime.wait(awaited, Wait::new(), || {
            (self.epochs.lock().targets[rank].claim != Claim::Taking).then_some(())
        })?;
        self.admit(rank)
    }

    fn acquire_for_all(&self, epochs: &mut QuickGuard<Epochs>, rank: usize) -> Result<()> {
        self.acquire(epochs, Lock::Shared, rank)?;
        epochs.touched.push(rank);
        Ok(())
    }

    /// Locks and claims a target, or does neither. Lets go of `epochs` while it waits.
    #[inline(always)]
    fn acquire(&self, epochs: &mut QuickGuard<Epochs>, lock: Lock, rank: usize) -> Result<()> {
        let region = &self.parts[rank].region;
        let by_cpu = region.has(Access::DIRECT)
            || (!self.agreed.terms.network_atomics
                && self.eager_locks.load(Relaxed)
                && region.is_on_this_host());
        if by_cpu {
            if !CpuAttempt::takes_at_once(lock, region.control().word(ControlBlock::LOCK)) {
                self.contend(epochs, lock, rank)?;
            }
            region.marks.set_lock(lock, true);
        } else {
            self.send(rank, Control::Lock(lock))?;
            if self.observed {
                self.record_lock(rank, LockWaits::default());
            }
            if self.locks_at_once(rank) || region.has(Access::COPY) {
                let granted = while_taking(epochs, rank, || {
                    self.await_target("lock", rank, Depth::Remote, Wait::new())
                });
                granted.inspect_err(|_| drop(self.send(rank, Control::Unlock(lock))))?;
            }
        }
        self.claim(epochs, rank, if by_cpu { Claim::Held(lock) } else { Claim::Locked(lock) });
        Ok(())
    }

    /// Takes the lock of a target on this host by the CPU, however long that takes.
    #[inline(never)]
    fn contend(&self, epochs: &mut QuickGuard<Epochs>, lock: Lock, rank: usize) -> Result<()> {
        let region = &self.parts[rank].region;
        let word = region.control().word(ControlBlock::LOCK);
        let mut attempt = CpuAttempt::new(lock);
        if !attempt.try_take(word) {
            let awaited = Awaited { silent: true, ..self.awaited("lock", Some(rank)) };
            let contend =
                || self.runtime.wait(awaited, Wait::new(), || attempt.try_take(word).then_some(()));
            region.marks.set_lock(lock, false);
            let granted = while_taking(epochs, rank, contend);
            if self.observed {
                self.record_lock(rank, attempt.waits());
            }
            granted.inspect_err(|_| {
                attempt.withdraw(word);
                region.marks.clear_lock();
            })?;
        }
        Ok(())
    }

    /// Drops the claim on a target, and starts to give its lock back.
    #[inline]
    fn release(&self, epochs: &mut Epochs, rank: usize) -> Result<()> {
        let region = &self.parts[rank].region;
        region.marks.clear_lock();
        match self.disclaim(epochs, rank) {
            Claim::Held(lock) if !region.has_backlog() => {
                region.control().word(ControlBlock::LOCK).fetch_add(lock.release(), SeqCst);
            }
            Claim::Locked(lock) | Claim::Held(lock) => {
                fence(SeqCst);
                self.send(rank, Control::Unlock(lock))?;
            }
            _ => fence(SeqCst),
        }
        Ok(())
    }

    fn release_all(&self, epochs: &mut Epochs) -> Result<()> {
        let mut outcome = Ok(());
        while let Some(rank) = epochs.touched.pop() {
            outcome = outcome.and(self.release(epochs, rank)).and(self.parts[rank].region.check());
        }
        epochs.access = AccessEpoch::None;
        outcome
    }
}

fn while_taking(
    epochs: &mut QuickGuard<Epochs>,
    rank: usize,
    wait: impl FnOnce() -> Result<()>,
) -> Result<()> {
    epochs.targets[rank].claim = Claim::Taking;
    epochs.taking += 1;
    let outcome = QuickGuard::unlocked(epochs, wait);
    epochs.taking -= 1;
    epochs.targets[rank].claim = Claim::None;
    outcome
}

#[inline]
fn count_down(epochs: &mut Epochs) {
    epochs.access = match epochs.access {
        AccessEpoch::Locks(locks) if locks > 1 => AccessEpoch::Locks(locks - 1),
        _ => AccessEpoch::None,
    };
}
