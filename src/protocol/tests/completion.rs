use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::protocol::flush::Generations;
use crate::protocol::ledger::{Depth, Ledger};

/// Riders are numbered as they board, so a flush covers those below some number.
#[derive(Default)]
struct Flushes {
    generations: Generations<usize>,
    boarded: usize,
    wanted: usize,
    released: usize,
    /// Each flush under way: its generation, and how many had boarded when it started.
    flying: Vec<(u64, usize)>,
}

impl Flushes {
    fn depart(&mut self) {
        let was_flying = self.generations.flying();
        if let Some((generation, riders)) = self.generations.depart() {
            assert_eq!(was_flying, None, "two generations are in flight");
            assert!(riders.iter().copied().eq(self.released..self.boarded));
            assert!(self.released < self.wanted, "nobody asked for this flush");
            self.flying.push((generation, self.boarded));
        }
    }

    /// Starts a second flush for the generation in flight.
    fn stand_in(&mut self) {
        self.flying.extend(self.generations.flying().map(|generation| (generation, self.boarded)));
    }

    fn complete(&mut self, nth: usize) {
        let (generation, covered) = self.flying.swap_remove(nth);
        for rider in self.generations.land(generation) {
            assert!(rider < covered, "released by a flush that started before it boarded");
            assert_eq!(rider, self.released, "lost, or released twice");
            self.released += 1;
        }
    }
}

proptest! {
    #[test]
    fn a_rider_is_released_once_by_a_flush_that_started_after_it(
        moves in vec((0..9, any::<Index>()), 0..200),
    ) {
        let mut flushes = Flushes::default();
        for (what, index) in moves {
            match what {
                0..3 => {
                    flushes.generations.board(flushes.boarded);
                    flushes.boarded += 1;
                }
                3 => {
                    flushes.generations.want();
                    flushes.wanted = flushes.boarded;
                }
                4 => flushes.depart(),
                5 => flushes.stand_in(),
                _ if flushes.flying.is_empty() => {}
                // A flush that fails or sticks never lands, and another stands in for it.
                6 => {
                    flushes.flying.swap_remove(index.index(flushes.flying.len()));
                    flushes.stand_in();
                }
                _ => flushes.complete(index.index(flushes.flying.len())),
            }
        }
        flushes.depart();
        while !flushes.flying.is_empty() {
            flushes.complete(0);
            flushes.depart();
        }
        prop_assert!(flushes.released >= flushes.wanted, "a wanted flush never started");
    }

    #[test]
    fn the_ledger_agrees_with_a_list_of_what_is_outstanding(
        moves in vec((0..5, any::<bool>(), any::<Index>()), 0..200),
    ) {
        let (mut ledger, mut last) = (Ledger::default(), 0);
        let mut outstanding: Vec<(u64, Depth)> = Vec::new();
        for (what, is_local, index) in moves {
            let depth = if is_local { Depth::Local } else { Depth::Remote };
            if what == 0 || outstanding.is_empty() {
                last += 1;
                prop_assert_eq!(ledger.open(depth), last);
                outstanding.push((last, depth));
            } else if what == 1 {
                let (ticket, waiting) = *index.get(&outstanding);
                let depth = if waiting == Depth::Local { depth } else { waiting };
                ledger.hold(ticket, depth);
                outstanding.push((ticket, depth));
            } else if what < 4 {
                let (ticket, depth) = outstanding.swap_remove(index.index(outstanding.len()));
                ledger.release(ticket, depth);
            }

            let first = |counts: fn(Depth) -> bool| {
                let tickets = outstanding.iter().filter(|(_, depth)| counts(*depth));
                tickets.map(|&(ticket, _)| ticket).min().unwrap_or(last + 1)
            };
            prop_assert_eq!(ledger.reached(Depth::Local), first(|depth| depth == Depth::Local) - 1);
            prop_assert_eq!(ledger.reached(Depth::Remote), first(|_| true) - 1);
            for ticket in 1..=last {
                prop_assert_eq!(ledger.is_released(ticket), !outstanding.contains(&(ticket, Depth::Local)));
            }
        }
    }
}
