//! The region's lock by the network's atomics.

use std::time::Instant;

use super::port::Port;
use super::retries::Retries;
use crate::protocol::lock::{Lock, Outcome, Queue, WordOp};
use crate::transport::control::ControlBlock;
use crate::transport::link::Link;
use crate::transport::link::posts::Done;
use crate::transport::lock_attempt::{LockAttempt, LockWaits};
use crate::transport::route::framed::Frames;

#[derive(Default)]
pub(super) struct RegionLock {
    attempt: Option<LockAttempt>,
    state: State,
    retries: Retries,
    /// The word as last seen.
    recent: u64,
    /// The lock that is being taken, and whether it is held.
    pub claim: Option<(Lock, bool)>,
    pub waits: LockWaits,
}

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Ready,
    Asking,
    Granted,
}

impl RegionLock {
    /// Takes the next step towards the lock. True once it is held.
    pub fn acquire(
        &mut self,
        lock: Lock,
        port: &mut Port,
        frames: &mut Frames,
        link: &mut Link,
    ) -> bool {
        self.claim = Some((lock, self.state == State::Granted));
        if self.state == State::Granted {
            self.retries.finish(frames, link);
            self.attempt.iter().for_each(|attempt| self.waits.add(attempt.waits()));
            (self.attempt, self.state) = (None, State::Ready);
            return true;
        }
        if self.state == State::Ready && self.retries.is_due(frames) {
            self.state = State::Asking;
            let attempt = self.attempt.get_or_insert_with(|| LockAttempt::new(lock, self.recent));
            if self.retries.is_first_in(Queue::Writers) {
                attempt.take_precedence();
            }
            port.post(
                port.on_control_word(ControlBlock::LOCK, attempt.next()),
                Done::RegionLock,
                link,
            );
        }
        false
    }

    pub fn pause_end(&self) -> Option<Instant> {
        self.retries.pause_end().filter(|_| self.state == State::Ready)
    }

    pub fn observe(&mut self, word: u64, frames: &mut Frames, link: &mut Link) {
        let Some(attempt) = &mut self.attempt else { return };
        let op = attempt.next();
        let outcome = attempt.observe(word);
        self.recent = match op {
            WordOp::CompareSwap { new, .. } if outcome == Outcome::Granted => new,
            _ => word,
        };
        self.state = if outcome == Outcome::Granted { State::Granted } else { State::Ready };
        if outcome == Outcome::Blocked {
            self.retries.note_refusal(attempt.queue(), frames, link);
        }
    }

    /// Nothing waits for the release: the holder's work is visible before it is posted.
    pub fn release(&mut self, lock: Lock, port: &mut Port, link: &mut Link) {
        self.claim = None;
        let release = port.on_control_word(ControlBlock::LOCK, WordOp::Add(lock.release()));
        port.post(release, Done::Nothing, link)
    }
}
