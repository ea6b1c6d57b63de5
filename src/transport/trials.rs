//! Chooses between two ways of copying by the clock.
//!
//! Which is faster depends on whether two cores share a cache. Threads migrate, and a guest cannot see
//! where they run, so the slower way is tried now and then.

/// One slow turn, such as an interrupted one, raises an estimate by this factor at most.
const RISE: f32 = 1.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Way {
    Usual,
    Other,
}

pub(super) struct Trials {
    /// By way, in any unit.
    costs: [f32; 2],
    /// The other way has to win by this factor.
    handicap: f32,
    /// One turn in this many goes the slower way.
    period: u8,
    turn: u8,
}

impl Trials {
    /// The first turn goes the usual way, and the second the other.
    pub const fn new(handicap: f32, period: u8) -> Self {
        Self { costs: [f32::INFINITY; 2], handicap, period, turn: period - 1 }
    }

    /// The way of the present turn.
    pub fn way(&self) -> Way {
        let [usual, other] = self.costs;
        if (other * self.handicap < usual) == (self.turn != 0) { Way::Other } else { Way::Usual }
    }

    pub fn end_turn(&mut self, cost: f32) {
        // A coarse clock may read zero, from which no estimate would rise again.
        let estimate = &mut self.costs[self.way() as usize];
        *estimate = cost.min(*estimate * RISE).max(1e-3);
        self.turn = (self.turn + 1) % self.period;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 640 turns go the other way, when each way costs as given.
    fn others_at(trials: &mut Trials, costs: [f32; 2]) -> usize {
        let mut is_other = || {
            let way = trials.way();
            trials.end_turn(costs[way as usize]);
            way == Way::Other
        };
        (0..640).filter(|_| is_other()).count()
    }

    #[test]
    fn follows_the_faster_way_as_it_changes() {
        let mut trials = Trials::new(1.5, 64);
        assert!(others_at(&mut trials, [0.05, 0.06]) <= 10);
        assert!(others_at(&mut trials, [0.2, 0.06]) > 600);
        assert!(others_at(&mut trials, [0.05, 0.06]) < 80);
        trials.end_turn(100.0);
        assert!(others_at(&mut trials, [0.05, 0.06]) <= 10, "an outlier changes nothing");
    }
}
