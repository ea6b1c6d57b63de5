use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::protocol::barrier::{Barrier, Meeting, Mismatch};

/// A rank that makes some fences and then frees, and stops at its first error.
#[derive(Default)]
struct Rank {
    fences: usize,
    barrier: Barrier,
    round: u32,
    /// How many calls it has entered, and how many have succeeded.
    entered: usize,
    passed: usize,
    failure: Option<Mismatch>,
    /// By round.
    words: [u64; 4],
}

impl Rank {
    fn call(&self, index: usize) -> Meeting {
        if index < self.fences { Meeting::Fence } else { Meeting::Free }
    }

    fn has_freed(&self) -> bool {
        self.passed > self.fences
    }
}

struct Job {
    ranks: Vec<Rank>,
    rounds: u32,
}

impl Job {
    fn new(fences: &[usize]) -> Self {
        let ranks = fences.iter().map(|&fences| Rank { fences, ..Rank::default() }).collect();
        Self { ranks, rounds: fences.len().next_power_of_two().ilog2() }
    }

    fn signal(&mut self, from: usize, round: u32, amount: u64) {
        let to = (from + (1 << round)) % self.ranks.len();
        assert!(!self.ranks[to].has_freed(), "rank {from} wrote to the freed word of rank {to}");
        self.ranks[to].words[round as usize] += amount;
    }

    /// Gives a rank one try at its current round, as a call that times out at once would have.
    fn step(&mut self, me: usize) {
        let rank = &mut self.ranks[me];
        if rank.has_freed() || rank.failure.is_some() {
            return;
        }
        let (call, round) = (rank.call(rank.passed), rank.round);
        rank.barrier.enter(call).unwrap();
        rank.entered = rank.passed + 1;
        if round == self.rounds {
            return self.pass(me, call);
        }
        if let Some(amount) = rank.barrier.signal(call, round) {
            self.signal(me, round, amount);
        }
        let rank = &mut self.ranks[me];
        match rank.barrier.hear(rank.words[round as usize]) {
            None => {}
            Some(Ok(())) => rank.round += 1,
            Some(Err(mismatch)) => {
                rank.failure = Some(mismatch);
                for round in rank.barrier.break_off(mismatch, self.rounds) {
                    self.signal(me, round, mismatch as u64);
                }
            }
        }
    }

    fn pass(&mut self, me: usize, call: Meeting) {
        let index = self.ranks[me].passed;
        let is_in_it = |other: &Rank| other.entered > index && other.call(index) == call;
        assert!(self.ranks.iter().all(is_in_it), "rank {me} passed {call:?} without the others");
        let rank = &mut self.ranks[me];
        rank.barrier.leave();
        (rank.passed, rank.round) = (index + 1, 0);
    }
}

proptest! {
    #[test]
    fn a_call_succeeds_on_all_if_all_make_it_and_else_fails_on_all(
        common in 0..3_usize,
        strays in vec(prop::bool::weighted(0.2), 1..12),
        turns in vec(any::<Index>(), 0..300),
    ) {
        let fences = Vec::from_iter(strays.iter().map(|&stray| common + usize::from(stray)));
        let (mut job, size) = (Job::new(&fences), fences.len());
        turns.iter().for_each(|turn| job.step(turn.index(size)));
        (0..50 * size).for_each(|turn| job.step(turn % size));

        let agreed = fences.iter().all(|&count| count == fences[0]);
        let due =
            if agreed { (fences[0] + 1, None) } else { (common, Some(Mismatch::FenceAndFree)) };
        for rank in &job.ranks {
            assert_eq!((rank.passed, rank.failure), due);
        }
    }
}

#[test]
fn a_call_that_stopped_is_resumed_only_by_its_like() {
    let mut barrier = Barrier::default();
    assert_eq!(barrier.signal(Meeting::Fence, 0), Some(1));
    assert_eq!(barrier.enter(Meeting::Free), Err(Mismatch::FenceAndFree));
    assert_eq!(barrier.signal(Meeting::Free, 1), None);
    assert_eq!(barrier.enter(Meeting::Fence), Ok(()));
    assert_eq!(barrier.signal(Meeting::Fence, 0), None);
}

#[test]
fn a_refusal_is_heard_in_its_own_barrier_by_a_partner_that_lags() {
    use Meeting::*;
    let (mut ahead, mut behind) = (Barrier::default(), Barrier::default());
    let calls = [(Refusal, Free), (Fence, Fence), (Fence, Fence), (Refusal, Fence), (Free, Free)];
    let mut word = ahead.signal(calls[0].0, 0).unwrap();
    for (index, (theirs, mine)) in calls.into_iter().enumerate() {
        ahead.leave();
        let next = calls.get(index + 1).and_then(|&(next, _)| ahead.signal(next, 0));
        word = word.wrapping_add(next.unwrap_or(0));
        behind.enter(mine).unwrap();
        assert_eq!((behind.hear(word), behind.leave()), (Some(Ok(())), theirs == Refusal));
    }
}

#[test]
fn a_mismatch_is_passed_on_once_and_fails_every_later_call() {
    let mut barrier = Barrier::default();
    barrier.enter(Meeting::Fence).unwrap();
    assert_eq!(barrier.hear(Mismatch::Finalize as u64), Some(Err(Mismatch::Finalize)));
    assert_eq!(barrier.break_off(Mismatch::Finalize, 3), 0..3);
    assert!(barrier.break_off(Mismatch::Finalize, 3).is_empty());
    for call in [Meeting::Fence, Meeting::Free] {
        assert_eq!(barrier.enter(call), Err(Mismatch::Finalize));
    }
}
