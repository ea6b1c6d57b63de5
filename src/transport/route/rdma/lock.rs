//! The region's lock by the network's atomics, and the pause between attempts at a lock.

use std::time::{Duration, Instant};

use super::port::Port;
use crate::error::Result;
use crate::platform;
use crate::protocol::lock::{Lock, Outcome, WordOp};
use crate::transport::control::ControlBlock;
use crate::transport::lock_attempt::LockAttempt;
use crate::transport::route::posts::Done;
use crate::transport::route::sender::Sender;

/// Every attempt costs the target a message, so many contenders must not poll faster than it serves.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Pauses for half of the time that has gone by since the first refusal.
#[derive(Default)]
pub(super) struct Backoff {
    since: Option<Instant>,
    until: Option<Instant>,
}

impl Backoff {
    pub fn note_refusal(&mut self) {
        let now = platform::now();
        self.until = Some(now + LONGEST_PAUSE.min((now - *self.since.get_or_insert(now)) / 2));
    }

    pub fn end(&self) -> Option<Instant> {
        self.until
    }

    pub fn is_over(&self) -> bool {
        self.until.is_none_or(|until| platform::now() >= until)
    }
}

#[derive(Default)]
pub(super) struct RegionLock {
    attempt: Option<LockAttempt>,
    state: State,
    backoff: Backoff,
    /// The word as last seen.
    recent: u64,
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
    pub fn acquire(&mut self, lock: Lock, port: &mut Port, sender: &mut Sender) -> Result<bool> {
        if self.state == State::Granted {
            *self = Self { recent: self.recent, ..Self::default() };
            return Ok(true);
        }
        if self.state == State::Ready && self.backoff.is_over() {
            self.state = State::Asking;
            let op = self.attempt.get_or_insert_with(|| LockAttempt::new(lock, self.recent)).next();
            port.post(port.on_control_word(ControlBlock::LOCK, op), Done::RegionLock, sender)?;
        }
        Ok(false)
    }

    pub fn pause_end(&self) -> Option<Instant> {
        self.backoff.end().filter(|_| self.state == State::Ready)
    }

    pub fn observe(&mut self, word: u64) {
        let Some(attempt) = &mut self.attempt else { return };
        let op = attempt.next();
        let outcome = attempt.observe(word);
        self.recent = match op {
            WordOp::CompareSwap { new, .. } if outcome == Outcome::Granted => new,
            _ => word,
        };
        self.state = if outcome == Outcome::Granted { State::Granted } else { State::Ready };
        if outcome == Outcome::Blocked {
            self.backoff.note_refusal();
        }
    }

    /// Nothing waits for the release: the holder's work is visible before it is posted.
    pub fn release(&mut self, lock: Lock, port: &mut Port, sender: &mut Sender) -> Result<()> {
        let release = port.on_control_word(ControlBlock::LOCK, WordOp::Add(lock.release()));
        port.post(release, Done::Nothing, sender)
    }
}
