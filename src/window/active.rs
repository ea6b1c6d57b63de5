//! Active-target epochs among chosen ranks: post, start, complete and wait.

use std::sync::atomic::Ordering::Acquire;

use super::epochs::{AccessEpoch, Assert};
use super::state::WindowState;
use super::targets::Claim;
use super::words;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::platform::QuickGuard;
use crate::profile::CallKind;
use crate::protocol::Control;
use crate::protocol::ledger::Depth;
use crate::ranks::Topic;
use crate::transport::Access;
use crate::wait::{Awaited, Core, Wait};

impl WindowState {
    /// Exposes this rank's memory to `origins`, until [`Self::wait`].
    pub fn post(&self, origins: &[usize], assert: Assert) -> Result<()> {
        self.call(CallKind::Post, || self.try_post(origins, assert))
    }

    fn try_post(&self, origins: &[usize], assert: Assert) -> Result<()> {
        self.fetch_all(origins)?;
        let mut epochs = self.epochs.lock();
        epochs.check_not_exposed()?;
        if matches!(epochs.access, AccessEpoch::Fence | AccessEpoch::Fencing) {
            epochs.check_no_access()?;
            epochs.access = AccessEpoch::None;
        }
        epochs.check_group(origins)?;
        (epochs.exposed, epochs.posts) = (true, epochs.posts + 1);
        origins.clone_into(&mut epochs.origins);
        epochs.completions_due += origins.len() as u64;
        origins.iter().for_each(|&origin| self.parts[origin].region.marks.count_post());
        let mut outcome = Ok(());
        for &origin in origins.iter().filter(|_| !assert.contains(Assert::NO_CHECK)) {
            outcome =
                outcome.and(self.tell_of_post(origin, &mut epochs.targets[origin].posts_made));
        }
        drop(epochs);
        self.send_gathered();
        outcome
    }

    /// `parity` is that of the posts to `origin` so far.
    fn tell_of_post(&self, origin: usize, parity: &mut bool) -> Result<()> {
        let part = &self.parts[origin];
        if part.awaits_post {
            self.runtime.transport.admit(&self.region, &part.region.peer);
            self.runtime.leave(&part.region.peer);
            return Ok(());
        }
        let Some(seat) = part.seat.and(self.own_part().seat) else {
            self.send_about(Topic::Post, origin, &[]);
            self.runtime.send_queued();
            return part.region.check();
        };
        // Adding and subtracting in turn flips the bit, and never carries.
        let bit = 1u64 << (seat % 64);
        *parity = !*parity;
        self.signal(
            origin,
            words::POSTED + seat / 64,
            if *parity { bit } else { bit.wrapping_neg() },
        )
    }

    /// Waits for a post of `target`'s beyond those seen, whose parity is `seen`.
    fn await_post(&self, target: usize, seen: bool) -> Result<()> {
        let awaited = Awaited { collective: true, ..self.awaited("start", Some(target)) };
        let is_new = move |parity: bool| (parity != seen).then_some(());
        let Some(seat) = self.parts[target].seat else {
            let is_posted = |core: &mut Core| {
                let posts = &core.directory.get(self.agreed.id)?.posts;
                is_new(posts.get(&self.members.get(target)) == Some(&true))
            };
            return self.runtime.wait(awaited, Wait::new(), || self.runtime.with_core(is_posted));
        };
        let word = self.control().word(words::POSTED + seat / 64);
        self.runtime
            .wait(awaited, Wait::new(), || is_new(word.load(Acquire) >> (seat % 64) & 1 == 1))
    }

    /// Begins an epoch on `targets`. Nothing reaches one before it has posted to this rank.
    pub fn start(&self, targets: &[usize], assert: Assert) -> Result<()> {
        self.call(CallKind::Start, || self.try_start(targets, !assert.contains(Assert::NO_CHECK)))
    }

    fn try_start(&self, targets: &[usize], check: bool) -> Result<()> {
        self.fetch_all(targets)?;
        let mut epochs = self.epochs.lock();
        epochs.check_no_access()?;
        epochs.check_group(targets)?;
        // A target that gets frames holds them back itself, which saves the message of its post.
        // It cannot hold back loads and stores.
        let holds_back =
            |target: usize| self.parts[target].region.has(Access::HELD_BACK) && !self.agreed.shared;
        // Other threads are kept out from here on, so that one post admits one start.
        let before = std::mem::replace(&mut epochs.access, AccessEpoch::Starting);
        for &target in targets.iter().filter(|&&target| check && !holds_back(target)) {
            let seen = epochs.targets[target].posts_seen;
            QuickGuard::unlocked(&mut epochs, || self.await_post(target, seen))
                .inspect_err(|_| epochs.access = before)?;
        }
        epochs.access = AccessEpoch::Start;
        for &target in targets {
            epochs.touched.push(target);
            self.claim(&mut epochs, target, Claim::Unchecked);
            if check && holds_back(target) {
                // A dead target fails the operations on it, and the call to complete.
                let _ = self.send(target, Control::AwaitAdmission);
            } else if check {
                epochs.targets[target].posts_seen ^= true;
            }
        }
        Ok(())
    }

    /// Ends the epoch that [`Self::start`] began.
    pub fn complete(&self) -> Result<()> {
        self.complete_with(Wait::new())
    }

    pub(super) fn complete_with(&self, wait: Wait) -> Result<()> {
        self.call(CallKind::Complete, || self.try_complete(wait))
    }

    fn try_complete(&self, wait: Wait) -> Result<()> {
        let mut outcome = Ok(());
        // Accumulates of the chain are not ordered before a signal through the mapping.
        if self.agreed.terms.rdma && self.epochs.lock().access == AccessEpoch::Start {
            outcome = self.complete_all("complete", Depth::Remote, wait);
            if outcome.as_ref().is_err_and(Error::is_resumable) {
                return outcome;
            }
        }
        let mut epochs = self.epochs.lock();
        if epochs.access == AccessEpoch::Start {
            epochs.access = AccessEpoch::None;
            while let Some(target) = epochs.touched.pop() {
                self.disclaim(&mut epochs, target);
                self.parts[target].region.marks.count_complete();
                outcome = outcome.and(self.signal(target, words::COMPLETED, 1));
            }
        } else {
            ensure!(epochs.resume_close(), Epoch, "no start epoch is open");
        }
        drop(epochs);
        let depth = if self.agreed.dynamic { Depth::Remote } else { Depth::Local };
        outcome.and(self.finish_close(None, self.complete_all("complete", depth, wait)))
    }

    /// Waits until every origin named in [`Self::post`] has completed, and ends the exposure.
    pub fn wait(&self) -> Result<()> {
        let _span = self.span(CallKind::Wait, None);
        let (post, due) = self.open_post().map_err(|error| self.blame("wait", error))?;
        let completed = self.control();
        let done = || (completed.word(words::COMPLETED).load(Acquire) >= due).then_some(());
        self.runtime.wait(self.awaited("wait", None), Wait::new(), done).map_err(|error| {
            let missing = due - completed.word(words::COMPLETED).load(Acquire).min(due);
            self.name_origins(error, missing)
        })?;
        self.end_post(post).map_err(|error| self.blame("wait", error))
    }

    /// As [`Self::wait`] if that would not wait. Otherwise false.
    pub fn test(&self) -> Result<bool> {
        let blame = |error| self.blame("test", error);
        let (post, due) = self.open_post().map_err(blame)?;
        let done = self.poll_word("test", words::COMPLETED).map_err(blame)? >= due;
        if done {
            self.end_post(post).map_err(blame)?;
        }
        Ok(done)
    }

    /// Completions are only counted, so a brief wait cannot tell which origins are missing.
    #[cold]
    fn name_origins(&self, error: Error, missing: u64) -> Error {
        let origins = &self.epochs.lock().origins;
        let ranks: Vec<_> = origins.iter().map(|&origin| self.members.get(origin)).collect();
        match ranks[..] {
            _ if error.kind() != ErrorKind::Timeout || error.rank().is_some() => error,
            [rank] => error.about(rank).noting(format_args!("rank {rank} has not completed")),
            _ => error.noting(format_args!("{missing} of ranks {ranks:?} have not completed")),
        }
    }

    /// The number of the open post, and the count of completions that ends it.
    fn open_post(&self) -> Result<(u64, u64)> {
        let epochs = self.epochs.lock();
        ensure!(epochs.exposed, Epoch, "no post epoch is open");
        Ok((epochs.posts, epochs.completions_due))
    }

    fn end_post(&self, post: u64) -> Result<()> {
        let mut epochs = self.epochs.lock();
        ensure!(epochs.exposed && epochs.posts == post, Epoch, "another thread has ended the post");
        epochs.exposed = false;
        Ok(())
    }
}
