use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::protocol::flush::Generations;
use crate::protocol::ledger::{Depth, Ledger};

/// Waiters are numbered as they add, so a flush covers those below some number.
#[derive(Default)]
struct Flushes {
    generations: Generations<usize>,
    added: usize,
    wanted: usize,
    released: usize,
    /// Each flush under way: its generation, and how many had been added when it started.
    in_flight: Vec<(u64, usize)>,
}

impl Flushes {
    fn start(&mut self) {
        let earlier = self.generations.in_flight();
        if let Some((generation, waiters)) = self.generations.start() {
            assert_eq!(earlier, None, "two generations are in flight");
            assert!(waiters.iter().copied().eq(self.released..self.added));
            assert!(self.released < self.wanted, "nobody asked for this flush");
            self.in_flight.push((generation, self.added));
        }
    }

    /// Starts a second flush for the generation in flight.
    fn stand_in(&mut self) {
        self.in_flight
            .extend(self.generations.in_flight().map(|generation| (generation, self.added)));
    }

    fn complete(&mut self, nth: usize) {
        let (generation, covered) = self.in_flight.swap_remove(nth);
        for waiter in self.generations.finish(generation) {
            assert!(waiter < covered, "released by a flush that started before it was added");
            assert_eq!(waiter, self.released, "lost, or released twice");
            self.released += 1;
        }
    }
}

proptest! {
    #[test]
    fn a_waiter_is_released_once_by_a_flush_that_started_after_it(
        moves in vec((0..9, any::<Index>()), 0..200),
    ) {
        let mut flushes = Flushes::default();
        for (what, index) in moves {
            match what {
                0..3 => {
                    flushes.generations.add(flushes.added);
                    flushes.added += 1;
                }
                3 => {
                    flushes.generations.want();
                    flushes.wanted = flushes.added;
                }
                4 => flushes.start(),
                5 => flushes.stand_in(),
                _ if flushes.in_flight.is_empty() => {}
                // A flush that fails or sticks never finishes, and another stands in for it.
                6 => {
                    flushes.in_flight.swap_remove(index.index(flushes.in_flight.len()));
                    flushes.stand_in();
                }
                _ => flushes.complete(index.index(flushes.in_flight.len())),
            }
        }
        flushes.start();
        while !flushes.in_flight.is_empty() {
            flushes.complete(0);
            flushes.start();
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
