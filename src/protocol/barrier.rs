//! The dissemination barrier behind fence and free, in which one call never passes for the other.
//!
//! In each round a rank adds to one word of its partner's. The word counts the signals, and its
//! top bits tell of a free, of a refusal, or that the ranks are out of step.

/// Four flags start at this bit: a free and a refusal, in even barriers and in odd ones. A partner
/// may be one barrier ahead, and so leaves the flags of this one alone.
const FLAGS: usize = 58;
const COUNT: u64 = (1 << FLAGS) - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Meeting {
    Fence,
    Free,
    /// Stands in for either on a rank that cannot make it, so that it fails on all.
    Refusal,
}

impl Meeting {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fence => "fence",
            Self::Free => "free",
            Self::Refusal => "a refused fence or free",
        }
    }
}

/// How the ranks fell out of step. Adding the value to a partner's word passes that on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)]
pub(crate) enum Mismatch {
    FenceAndFree = 1 << 62,
    Finalize = 1 << 63,
}

/// One rank's place in a window's series of barriers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Barrier {
    passed: u64,
    /// The call that has been entered and not left, and how many of its rounds were signalled.
    call: Option<Meeting>,
    signalled: u32,
    /// Whether this rank has heard of a refusal of the call.
    is_refused: bool,
    /// For each flag, the rounds in whose partner's word it is set.
    raised: [u32; 4],
    mismatch: Option<Mismatch>,
}

impl Barrier {
    /// The call that has been entered and not left.
    #[inline]
    pub fn unfinished(&self) -> Option<Meeting> {
        self.call
    }

    /// Begins `call`, or resumes it.
    #[inline]
    pub fn enter(&mut self, call: Meeting) -> Result<(), Mismatch> {
        match self.mismatch {
            Some(mismatch) => Err(mismatch),
            None if *self.call.get_or_insert(call) == call => Ok(()),
            None => Err(Mismatch::FenceAndFree),
        }
    }

    /// What to add to the word of the partner in `round`, unless that has been done.
    #[inline]
    pub fn signal(&mut self, call: Meeting, round: u32) -> Option<u64> {
        (round == self.signalled && self.enter(call).is_ok()).then(|| {
            self.signalled += 1;
            let wanted = [call == Meeting::Free, self.is_refused || call == Meeting::Refusal];
            let mut amount = 1_u64;
            for (flag, wanted) in self.flags().into_iter().zip(wanted) {
                if wanted != (self.raised[flag] >> round & 1 == 1) {
                    self.raised[flag] ^= 1 << round;
                    let bit = 1_u64 << (FLAGS + flag);
                    amount = amount.wrapping_add(if wanted { bit } else { bit.wrapping_neg() });
                }
            }
            amount
        })
    }

    /// Takes this rank's word of the current round. `None` until the partner has signalled.
    #[inline]
    pub fn hear(&mut self, word: u64) -> Option<Result<(), Mismatch>> {
        let (count, due) = (word & COUNT, self.passed + 1);
        if count < due {
            let mut mismatches = [Mismatch::FenceAndFree, Mismatch::Finalize].into_iter();
            return mismatches.find(|&mismatch| word & mismatch as u64 != 0).map(Err);
        }
        let [is_free, is_refused] = self.flags().map(|flag| word >> (FLAGS + flag) & 1 == 1);
        self.is_refused |= is_refused || self.call == Some(Meeting::Refusal);
        let matches = self.is_refused || is_free == (self.call == Some(Meeting::Free));
        Some(if matches { Ok(()) } else { Err(Mismatch::FenceAndFree) })
    }

    /// Returns whether some rank refused the call.
    #[inline]
    pub fn leave(&mut self) -> bool {
        let next = Self { passed: self.passed + 1, raised: self.raised, ..Self::default() };
        std::mem::replace(self, next).is_refused
    }

    /// The current barrier's flags for a free and for a refusal.
    #[inline]
    fn flags(&self) -> [usize; 2] {
        let first = 2 * (self.passed % 2) as usize;
        [first, first + 1]
    }

    /// Returns the rounds whose partners must be told. One that has had this rank's free waits for
    /// nothing more, and its word may be gone.
    pub fn break_off(&mut self, mismatch: Mismatch, rounds: u32) -> std::ops::Range<u32> {
        match (self.mismatch.replace(mismatch), self.call) {
            (Some(_), _) => 0..0,
            (None, Some(Meeting::Free)) => self.signalled..rounds,
            (None, _) => 0..rounds,
        }
    }
}
