use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::protocol::lock::{Acquire, Lock, Outcome, READER_PATIENCE, WRITER_PATIENCE, WordOp};

/// The bits of the word that count grants. The others are zero when nobody holds or wants it.
const GRANTS: u64 = u64::MAX << 45;
const TICK: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, Debug)]
enum Stage {
    Idle,
    /// The attempt's next operation is on its way to the word.
    Sent(Acquire),
    /// The word's old value is on its way back.
    Answered(Acquire, u64),
    Holding,
}

#[derive(Clone, Debug)]
struct Origin {
    lock: Lock,
    stage: Stage,
    blocked_since: Option<Duration>,
    recent: u64,
    grants: usize,
}

/// One word, and origins that take its lock again and again.
struct Contest {
    word: u64,
    now: Duration,
    origins: Vec<Origin>,
    /// Releases and withdrawals under way. Their origins do not wait for them.
    late: Vec<u64>,
}

impl Contest {
    fn new(locks: &[Lock], word: u64) -> Self {
        let origin =
            |&lock| Origin { lock, stage: Stage::Idle, blocked_since: None, recent: 0, grants: 0 };
        let origins = locks.iter().map(origin).collect();
        Self { word, now: Duration::ZERO, origins, late: Vec::new() }
    }

    /// Moves one origin on by a stage, and checks that a writer is alone.
    fn step(&mut self, who: usize) {
        let origin = &mut self.origins[who];
        origin.stage = match origin.stage {
            Stage::Idle => {
                origin.blocked_since = None;
                Stage::Sent(Acquire::new(origin.lock, origin.recent))
            }
            Stage::Sent(attempt) => {
                let old = self.word;
                match attempt.next() {
                    WordOp::Add(amount) => self.word = old.wrapping_add(amount),
                    WordOp::CompareSwap { expected, new } if old == expected => self.word = new,
                    WordOp::CompareSwap { .. } | WordOp::Load => {}
                }
                Stage::Answered(attempt, old)
            }
            Stage::Answered(mut attempt, old) => {
                origin.recent = old;
                let waited = self.now - origin.blocked_since.unwrap_or(self.now);
                let outcome = attempt.observe(old, waited);
                if outcome == Outcome::Blocked {
                    origin.blocked_since.get_or_insert(self.now);
                }
                origin.grants += usize::from(outcome == Outcome::Granted);
                if outcome == Outcome::Granted { Stage::Holding } else { Stage::Sent(attempt) }
            }
            Stage::Holding => {
                self.late.push(origin.lock.release());
                Stage::Idle
            }
        };
        let holders = self.origins.iter().filter(|origin| matches!(origin.stage, Stage::Holding));
        let locks: Vec<_> = holders.map(|origin| origin.lock).collect();
        assert!(locks.len() < 2 || !locks.contains(&Lock::Exclusive), "held together: {locks:?}");
    }

    /// The origin's next operation fails without effect, or the origin gives up before it.
    fn fail(&mut self, who: usize) {
        if let Stage::Sent(attempt) = self.origins[who].stage {
            self.late.push(attempt.withdraw());
            self.origins[who].stage = Stage::Idle;
        }
    }

    fn land(&mut self, nth: usize) {
        if !self.late.is_empty() {
            self.word = self.word.wrapping_add(self.late.swap_remove(nth % self.late.len()));
        }
    }

    fn land_all(&mut self) {
        self.word = self.late.drain(..).fold(self.word, u64::wrapping_add);
    }

    fn holds(&self, who: usize) -> bool {
        matches!(self.origins[who].stage, Stage::Holding)
    }

    /// Gives an origin up to `steps` in no time, and says whether it then holds the lock.
    fn try_for(&mut self, who: usize, steps: usize) -> bool {
        (0..steps).any(|_| {
            if !self.holds(who) {
                self.step(who);
            }
            self.holds(who)
        })
    }

    fn release(&mut self, who: usize) {
        if self.holds(who) {
            self.step(who);
        }
        self.land_all();
    }
}

#[derive(Clone, Copy, Debug)]
enum Move {
    Step,
    Fail,
    Land,
    Wait(Duration),
}

fn moves() -> impl Strategy<Value = Vec<(Move, usize)>> {
    let wait = (0..12u64).prop_map(|ms| Move::Wait(Duration::from_millis(ms)));
    let any = prop_oneof![30 => Just(Move::Step), 1 => Just(Move::Fail), 6 => Just(Move::Land), 1 => wait];
    vec((any, 0..60usize), 0..400)
}

/// Up to five origins, after any history. The count of grants is often about to wrap.
fn contest() -> impl Strategy<Value = (Vec<Lock>, u64, Vec<(Move, usize)>)> {
    let locks = vec(prop_oneof![Just(Lock::Shared), Just(Lock::Exclusive)], 1..6);
    (locks, prop_oneof![Just(0), (1..9u64).prop_map(|n| (n << 45).wrapping_neg())], moves())
}

fn play((locks, word, moves): (Vec<Lock>, u64, Vec<(Move, usize)>)) -> Contest {
    let mut contest = Contest::new(&locks, word);
    for (what, number) in moves {
        match what {
            Move::Step => contest.step(number % locks.len()),
            Move::Fail => contest.fail(number % locks.len()),
            Move::Land => contest.land(number),
            Move::Wait(time) => contest.now += time,
        }
    }
    contest
}

proptest! {
    #[test]
    fn a_writer_is_alone_and_every_attempt_ends_without_a_trace(history in contest()) {
        let mut contest = play(history);
        let busy = |contest: &Contest, who: usize| !matches!(contest.origins[who].stage, Stage::Idle);
        for turn in 0..2000 {
            let who = turn % contest.origins.len();
            if busy(&contest, who) {
                contest.step(who);
            }
            contest.land_all();
            contest.now += TICK;
        }
        prop_assert!(!(0..contest.origins.len()).any(|who| busy(&contest, who)));
        prop_assert_eq!(contest.word & !GRANTS, 0);
    }

    /// The origins come back at once, and each runs at a speed of its own.
    #[test]
    fn nobody_starves(history in contest(), periods in vec(1..8usize, 5)) {
        let mut contest = play(history);
        contest.origins.iter_mut().for_each(|origin| origin.grants = 0);
        for turn in 0..1500usize {
            for (who, &period) in periods.iter().enumerate().take(contest.origins.len()) {
                if turn.is_multiple_of(period) {
                    contest.step(who);
                }
            }
            contest.land_all();
            contest.now += TICK / 10;
        }
        prop_assert!(contest.origins.iter().all(|origin| origin.grants > 0), "{:?}", contest.origins);
    }
}

#[test]
fn a_stopped_waiter_delays_others_only_for_their_patience() {
    for (lock, patience) in [(Lock::Shared, READER_PATIENCE), (Lock::Exclusive, WRITER_PATIENCE)] {
        let mut contest = Contest::new(&[Lock::Shared, Lock::Exclusive, lock], 0);
        assert!(contest.try_for(0, 3) && !contest.try_for(1, 20));
        contest.release(0);
        assert!(!contest.try_for(2, 20), "a newcomer lets the waiting writer go first");
        contest.now += patience;
        assert!(contest.try_for(2, 20));
    }
}

#[test]
fn a_reader_that_meets_a_writer_goes_before_the_next_writer() {
    let mut contest = Contest::new(&[Lock::Exclusive, Lock::Exclusive, Lock::Shared], 0);
    assert!(contest.try_for(0, 3) && !contest.try_for(1, 20) && !contest.try_for(2, 20));
    contest.release(0);
    assert!(!contest.try_for(1, 20) && contest.try_for(2, 3));
    contest.release(2);
    assert!(contest.try_for(1, 20));
}

/// A distant writer never sees the lock held, since its rival is done between any two messages.
#[test]
fn a_quick_rival_does_not_starve_a_distant_writer() {
    for rival in [Lock::Exclusive, Lock::Shared] {
        let mut contest = Contest::new(&[Lock::Exclusive, rival], 0);
        let won = (0..20).any(|_| {
            contest.try_for(1, 20);
            contest.release(1);
            contest.try_for(0, 1)
        });
        assert!(won, "starved by a rival that locks {rival:?}");
    }
}
