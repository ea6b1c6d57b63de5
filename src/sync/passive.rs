//! Passive-target epochs: lock, unlock, lock_all and unlock_all.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::epochs::{Access, Claim, Epochs};
use super::{Assert, Synchronizer};
use crate::config::Route;
use crate::error::{Result, ensure, error};
use crate::memory::ControlBlock;
use crate::progress::{Awaited, QuickGuard, Wait};
use crate::protocol::Control;
use crate::protocol::ledger::Depth;
use crate::protocol::lock::Lock;
use crate::target::Contender;

impl Synchronizer {
    /// Begins an epoch on one target. A lock on this rank or a mapped one is held on return; any
    /// other travels with the epoch's first operations.
    #[inline]
    pub fn lock(&self, lock: Lock, rank: usize, assert: Assert) -> Result<()> {
        self.try_lock(lock, rank, assert).map_err(|error| self.blame("lock", error))
    }

    #[inline]
    fn try_lock(&self, lock: Lock, rank: usize, assert: Assert) -> Result<()> {
        self.check_alive(self.peer(rank)?)?;
        let mut epochs = self.epochs.lock();
        let locks = match epochs.access {
            Access::Locks(locks) => locks,
            _ => epochs.check_no_access().map(|()| 0)?,
        };
        ensure!(
            epochs.standings[rank].claim == Claim::None,
            Epoch,
            "rank {rank} is locked already"
        );
        epochs.access = Access::Locks(locks + 1);
        if assert.contains(Assert::NO_CHECK) {
            self.claim(&mut epochs, rank, Claim::Unchecked);
            return Ok(());
        }
        self.acquire(&mut epochs, lock, rank).inspect_err(|_| count_down(&mut epochs))
    }

    /// Ends the epoch on one target. Its operations are then visible there.
    #[inline]
    pub fn unlock(&self, rank: usize) -> Result<()> {
        self.try_unlock(rank).map_err(|error| self.blame("unlock", error))
    }

    #[inline]
    fn try_unlock(&self, rank: usize) -> Result<()> {
        let peer = self.peer(rank)?;
        let mut epochs = self.epochs.lock();
        let claimed = matches!(epochs.standings[rank].claim, Claim::Unchecked | Claim::Locked(_));
        if claimed && matches!(epochs.access, Access::Locks(_)) {
            count_down(&mut epochs);
            self.release(&mut epochs, rank)?;
        } else {
            ensure!(epochs.resume_close(), Epoch, "rank {rank} was not locked by a call to lock");
        }
        drop(epochs);
        if peer.direct {
            self.tick();
            return self.check_alive(peer);
        }
        self.finish_close(self.complete_target("unlock", rank, Depth::Remote, Wait::new()))
    }

    /// Begins a shared epoch on every rank. A rank is locked when it is first touched, unless the
    /// program can reach its memory by loads and stores.
    pub fn lock_all(&self, assert: Assert) -> Result<()> {
        let check = !assert.contains(Assert::NO_CHECK);
        let mut epochs = self.epochs.lock();
        epochs.check_no_access().map_err(|error| self.blame("lock_all", error))?;
        epochs.access = Access::LockAll { check };
        let mut visible =
            if self.traits.shared { 0..self.peers.len() } else { self.rank..self.rank + 1 };
        let outcome = if check {
            visible.try_for_each(|rank| self.acquire_for_all(&mut epochs, rank))
        } else {
            Ok(())
        };
        outcome.map_err(|error| {
            let _ = self.release_all(&mut epochs);
            self.blame("lock_all", error)
        })
    }

    /// Ends a `lock_all` epoch. Its operations are then visible at their targets.
    pub fn unlock_all(&self) -> Result<()> {
        let mut epochs = self.epochs.lock();
        let access = epochs.access;
        let released = match access {
            Access::LockAll { .. } => self.release_all(&mut epochs),
            _ if epochs.resume_close() => Ok(()),
            _ => return Err(self.blame("unlock_all", error!(Epoch, "no lock_all epoch is open"))),
        };
        drop(epochs);
        let completed =
            self.finish_close(self.complete_all("unlock_all", Depth::Remote, Wait::new()));
        completed.and(released).map_err(|error| self.blame("unlock_all", error))
    }

    /// Takes the shared lock that `lock_all` put off, or waits for the thread that is taking it.
    pub(super) fn lock_lazily(&self, mut epochs: QuickGuard<Epochs>, rank: usize) -> Result<()> {
        if epochs.standings[rank].claim == Claim::None {
            return self.acquire_for_all(&mut epochs, rank);
        }
        drop(epochs);
        let awaited = Awaited { silent: true, ..self.awaited("lock", Some(rank)) };
        self.runtime.wait(awaited, Wait::new(), || {
            (self.epochs.lock().standings[rank].claim != Claim::Taking).then_some(())
        })?;
        self.admit(rank)
    }

    fn acquire_for_all(&self, epochs: &mut QuickGuard<Epochs>, rank: usize) -> Result<()> {
        self.acquire(epochs, Lock::Shared, rank)?;
        epochs.touched.push(rank);
        Ok(())
    }

    /// Locks and claims a target, or does neither. Lets go of `epochs` while it waits.
    #[inline]
    fn acquire(&self, epochs: &mut QuickGuard<Epochs>, lock: Lock, rank: usize) -> Result<()> {
        let peer = &self.peers[rank];
        if peer.direct {
            let word = peer.control.word(ControlBlock::WINDOW_LOCK);
            let mut contender = Contender::new(lock, word.load(Relaxed));
            if !contender.try_take(word) {
                let awaited = Awaited { silent: true, ..self.awaited("lock", Some(rank)) };
                let contend = || {
                    self.runtime
                        .wait(awaited, Wait::new(), || contender.try_take(word).then_some(()))
                };
                while_taking(epochs, rank, contend).inspect_err(|_| contender.withdraw(word))?;
            }
        } else {
            self.send(rank, Control::Lock(lock))?;
            // Loads, stores and mapped copies cannot queue behind the lock.
            if rank == self.rank || self.traits.shared || peer.route == Route::Mapped {
                let granted = while_taking(epochs, rank, || {
                    self.await_target("lock", rank, Depth::Remote, Wait::new())
                });
                granted.inspect_err(|_| drop(self.send(rank, Control::Unlock(lock))))?;
            }
        }
        self.claim(epochs, rank, Claim::Locked(lock));
        Ok(())
    }

    /// Drops the claim on a target, and starts to give its lock back.
    #[inline]
    fn release(&self, epochs: &mut Epochs, rank: usize) -> Result<()> {
        let peer = &self.peers[rank];
        match epochs.disclaim(rank, peer) {
            Claim::Locked(lock) if peer.direct => {
                peer.control.word(ControlBlock::WINDOW_LOCK).fetch_add(lock.release(), SeqCst);
            }
            Claim::Locked(lock) => {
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
            outcome =
                outcome.and(self.release(epochs, rank)).and(self.check_alive(&self.peers[rank]));
        }
        epochs.access = Access::None;
        outcome
    }
}

fn while_taking(
    epochs: &mut QuickGuard<Epochs>,
    rank: usize,
    wait: impl FnOnce() -> Result<()>,
) -> Result<()> {
    epochs.standings[rank].claim = Claim::Taking;
    let outcome = QuickGuard::unlocked(epochs, wait);
    epochs.standings[rank].claim = Claim::None;
    outcome
}

#[inline]
fn count_down(epochs: &mut Epochs) {
    epochs.access = match epochs.access {
        Access::Locks(locks) if locks > 1 => Access::Locks(locks - 1),
        _ => Access::None,
    };
}
