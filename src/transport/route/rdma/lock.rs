//! The region's lock by the network's atomics.

use std::time::Instant;

use super::port::Port;
use super::turns::Turns;
use crate::error::Result;
use crate::protocol::lock::{Lock, Outcome, Queue, WordOp};
use crate::transport::control::ControlBlock;
use crate::transport::lock_attempt::{LockAttempt, LockWaits};
use crate::transport::route::framed::Frames;
use crate::transport::route::posts::Done;
use crate::transport::route::sender::Sender;

#[derive(Default)]
pub(super) struct RegionLock {
    attempt: Option<LockAttempt>,
    state: State,
    turns: Turns,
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
        sender: &mut Sender,
    ) -> Result<bool> {
        self.claim = Some((lock, self.state == State::Granted));
        if self.state == State::Granted {
            self.turns.finish(frames, sender);
            self.attempt.iter().for_each(|attempt| self.waits.add(attempt.waits()));
            (self.attempt, self.state) = (None, State::Ready);
            return Ok(true);
        }
        if self.state == State::Ready && self.turns.is_due(frames) {
            self.state = State::Asking;
            let attempt = self.attempt.get_or_insert_with(|| LockAttempt::new(lock, self.recent));
            if self.turns.is_first_in(Queue::Writers) {
                attempt.take_precedence();
            }
            port.post(
                port.on_control_word(ControlBlock::LOCK, attempt.next()),
                Done::RegionLock,
                sender,
            )?;
        }
        Ok(false)
    }

    pub fn pause_end(&self) -> Option<Instant> {
        self.turns.pause_end().filter(|_| self.state == State::Ready)
    }

    pub fn observe(&mut self, word: u64, frames: &mut Frames, sender: &mut Sender) {
        let Some(attempt) = &mut self.attempt else { return };
        let op = attempt.next();
        let outcome = attempt.observe(word);
        self.recent = match op {
            WordOp::CompareSwap { new, .. } if outcome == Outcome::Granted => new,
            _ => word,
        };
        self.state = if outcome == Outcome::Granted { State::Granted } else { State::Ready };
        if outcome == Outcome::Blocked {
            self.turns.note_refusal(attempt.queue(), frames, sender);
        }
    }

    /// Nothing waits for the release: the holder's work is visible before it is posted.
    pub fn release(&mut self, lock: Lock, port: &mut Port, sender: &mut Sender) -> Result<()> {
        self.claim = None;
        let release = port.on_control_word(ControlBlock::LOCK, WordOp::Add(lock.release()));
        port.post(release, Done::Nothing, sender)
    }
}
