//! Whether the kernel or a ring copies faster between this rank and a neighbour.
//!
//! A ring's copy has no time of its own, since it overlaps others. So each way gets a run of copies,
//! and what counts is how soon the program gets through it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::platform::{self, Neighbour};
use crate::transport::trials::{Trials, Way};

/// A turn takes about a millisecond of copying.
const BYTES_PER_TURN: usize = 4 << 20;
/// What a copy costs besides its bytes, in bytes.
const PER_COPY: usize = 8 << 10;
/// The ring has to win by this factor, because it takes the neighbour's time too.
const HANDICAP: f32 = 1.1;
const TRIAL_PERIOD: u8 = 32;

pub(in crate::transport) struct Pace {
    trials: Trials,
    bytes: usize,
    turn_began: Option<Instant>,
    /// The neighbour's count of copies at the end of the last turn.
    its_copies: u32,
    /// A neighbour with copies of its own spoils the trials, and has no time for this rank's bytes. The
    /// ring then carries only those copies for which the kernel's call costs more than the bytes.
    is_busy: bool,
}

impl Pace {
    pub const fn new() -> Self {
        let trials = Trials::new(HANDICAP, TRIAL_PERIOD);
        Self { trials, bytes: 0, turn_began: None, its_copies: 0, is_busy: false }
    }

    /// Counts a copy of `len` bytes, and says whether the ring is to carry it.
    pub fn gives_the_ring(&mut self, len: usize, [me, neighbour]: [&Neighbour; 2]) -> bool {
        let began = *self.turn_began.get_or_insert_with(platform::now);
        if self.bytes >= BYTES_PER_TURN {
            let now = *self.turn_began.insert(platform::now());
            let bytes = std::mem::take(&mut self.bytes);
            if !self.is_busy {
                self.trials.end_turn((now - began).as_nanos() as f32 / bytes as f32);
            }
            let copies = neighbour.header().copies.load(Relaxed);
            self.is_busy = std::mem::replace(&mut self.its_copies, copies) != copies;
        }
        // Threads that race lose a count, which does no harm.
        let copies = &me.header().copies;
        copies.store(copies.load(Relaxed).wrapping_add(1), Relaxed);
        self.bytes += PER_COPY + len;
        if self.is_busy { len <= PER_COPY } else { self.trials.way() == Way::Other }
    }
}
