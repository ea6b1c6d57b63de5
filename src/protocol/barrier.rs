//! The dissemination barrier behind fence and free, in which one call never passes for the other.
//!
//! In each round a rank adds to one word of its partner's. The word counts the signals, and its
//! top bits tell how they end: with a free, or with the news that the ranks are out of step.

/// Marks the last signal, which is that of a free.
const FREE: u64 = 1 << 61;
const COUNT: u64 = FREE - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Meeting {
    Fence,
    Free,
}

impl Meeting {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fence => "fence",
            Self::Free => "free",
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
    mismatch: Option<Mismatch>,
}

impl Barrier {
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
            if call == Meeting::Free { 1 + FREE } else { 1 }
        })
    }

    /// Takes this rank's word of the current round. `None` until the partner has signalled.
    #[inline]
    pub fn hear(&self, word: u64) -> Option<Result<(), Mismatch>> {
        let (count, due) = (word & COUNT, self.passed + 1);
        if count < due {
            let mut mismatches = [Mismatch::FenceAndFree, Mismatch::Finalize].into_iter();
            return mismatches.find(|&mismatch| word & mismatch as u64 != 0).map(Err);
        }
        // The partner may be one barrier ahead, and then the mark belongs to that one.
        let theirs = if word & FREE != 0 && count == due { Meeting::Free } else { Meeting::Fence };
        Some(if self.call == Some(theirs) { Ok(()) } else { Err(Mismatch::FenceAndFree) })
    }

    #[inline]
    pub fn leave(&mut self) {
        *self = Self { passed: self.passed + 1, ..Self::default() };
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
