//! Tells a rank that polls in vain from one that makes headway.
//!
//! A loop of polls never waits, so the calls leave notes here, and the watchdog looks at them a few
//! times a second. A rank makes headway when it writes, when it reads something new, and when a word
//! that it polls changes.

use std::mem::take;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::status::Stall;
use crate::platform::Mutex;
use crate::protocol::Ticket;

/// A longer read moves data, and is no poll.
pub(crate) const LONGEST_WORD: usize = 16;
/// A rank that reads more places than this is at work.
const MOST: usize = 64;

/// What an atomic that may write was given.
pub(crate) type Operands = [u8; 2 * LONGEST_WORD];

/// What a poll looks at. The first kinds tell the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Request {
        rank: usize,
        ticket: Ticket,
    },
    Word {
        rank: usize,
        offset: usize,
        operands: Option<Operands>,
    },
    /// Something of this rank's own, with what it was found to be.
    Own {
        call: &'static str,
        value: u64,
    },
}

pub(crate) struct Polls {
    has_headway: AtomicBool,
    notes: Mutex<Notes>,
    /// The polled words' values. The program's own buffers may be gone by the time they are filled.
    samples: [AtomicU64; MOST * LONGEST_WORD / 8],
}

#[derive(Default)]
struct Notes {
    entries: Vec<Entry>,
    words: usize,
    has_news: bool,
    samples: Vec<u64>,
}

struct Entry {
    scope: u64,
    subject: Subject,
    /// Of use only for a word.
    slot: usize,
    /// There once it has been polled on both sides of a look.
    stall: Option<Stall>,
    was_polled: bool,
    /// The first and the latest look of the present run of polls.
    run: Option<(Instant, Instant)>,
}

impl Default for Polls {
    fn default() -> Self {
        let (has_headway, notes) = Default::default();
        Self { has_headway, notes, samples: std::array::from_fn(|_| AtomicU64::new(0)) }
    }
}

impl Polls {
    #[inline]
    pub fn note_headway(&self) {
        if !self.has_headway() {
            self.has_headway.store(true, Relaxed);
        }
    }

    /// If so, there is no need for notes until the next look.
    #[inline]
    pub fn has_headway(&self) -> bool {
        self.has_headway.load(Relaxed)
    }

    /// Notes a poll. For a word it returns, once after each look, where a copy of it should go.
    pub fn note(
        &self,
        scope: u64,
        subject: Subject,
        describe: impl FnOnce() -> Stall,
    ) -> Option<*mut u8> {
        if self.has_headway() {
            return None;
        }
        let notes = &mut *self.notes.lock();
        let is_word = matches!(subject, Subject::Word { .. });
        if let Some(entry) = notes.entries.iter_mut().find(|entry| entry.is(scope, subject)) {
            if std::mem::replace(&mut entry.was_polled, true) {
                return None;
            }
            entry.stall.get_or_insert_with(describe);
            let samples = self.samples.as_ptr().cast::<u8>().cast_mut();
            return is_word.then(|| samples.wrapping_add(entry.slot * LONGEST_WORD));
        }
        let is_request = matches!(subject, Subject::Request { .. });
        if notes.entries.len() < MOST && !notes.entries.iter().any(|it| it.undoes(scope, subject)) {
            let (slot, stall, run) = (notes.words, None, None);
            notes.entries.push(Entry { scope, subject, slot, stall, was_polled: true, run });
            notes.words += usize::from(is_word);
            notes.has_news |= !is_request;
        } else if !is_request {
            self.note_headway();
        }
        None
    }

    /// For a request that has finished.
    pub fn forget(&self, scope: u64, subject: Subject) {
        if !self.has_headway() {
            self.notes.lock().entries.retain(|entry| !entry.is(scope, subject));
        }
    }

    /// Whether the rank has made headway since the last look, and what it polls since when. A run of
    /// polls ends with a gap of `pause`.
    pub(super) fn look(&self, now: Instant, pause: Duration) -> (bool, Option<(Stall, Instant)>) {
        let notes = &mut *self.notes.lock();
        let samples = Vec::from_iter(self.samples.iter().map(|word| word.load(Relaxed)));
        let has_changed = std::mem::replace(&mut notes.samples, samples) != notes.samples;
        let has_news = take(&mut notes.has_news) || has_changed;
        if self.has_headway.swap(false, Relaxed) {
            (notes.entries, notes.words) = Default::default();
            return (true, None);
        }
        for entry in &mut notes.entries {
            if take(&mut entry.was_polled) {
                entry.run = Some((entry.run.map_or(now, |(first, _)| first), now));
            }
            entry.run.take_if(|(_, latest)| now - *latest > pause);
        }
        // A word keeps its slot.
        notes.entries.retain(|it| it.run.is_some() || matches!(it.subject, Subject::Word { .. }));
        let runs = (notes.entries.iter())
            .filter_map(|entry| Some((entry.subject, entry.stall.as_ref()?, entry.run?.0)));
        let telling = runs.min_by_key(|(subject, ..)| *subject);
        (has_news, telling.map(|(_, stall, first)| (stall.clone(), first)))
    }
}

impl Entry {
    fn is(&self, scope: u64, subject: Subject) -> bool {
        (self.scope, self.subject) == (scope, subject)
    }

    /// Whether both write to one word, as when a lock is taken and let go. Each would always find
    /// the same value there.
    fn undoes(&self, scope: u64, other: Subject) -> bool {
        let written = |subject| match subject {
            Subject::Word { rank, offset, operands: Some(_) } => Some((rank, offset)),
            _ => None,
        };
        self.scope == scope && written(other).is_some() && written(other) == written(self.subject)
    }
}
