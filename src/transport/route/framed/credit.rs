//! Bounds what an origin has sent and its target has not applied.

/// What a frame costs besides its records: both ends may have to keep a buffer for it.
const FRAME_COST: usize = 2 << 10;
/// What a record costs besides its data: the origin may have to remember it.
const RECORD_COST: usize = 32;

/// Running totals of bytes, which wrap.
pub(super) struct Credit {
    budget: u32,
    spent: u32,
    billed: u32,
    repaid: u32,
}

impl Credit {
    pub fn new(budget: usize) -> Self {
        Self { budget: budget.min(1 << 30) as u32, spent: 0, billed: 0, repaid: 0 }
    }

    #[inline(always)]
    pub fn is_left(&self) -> bool {
        self.spent.wrapping_sub(self.repaid) < self.budget
    }

    pub fn spent(&self) -> u32 {
        self.spent
    }

    #[inline(always)]
    pub fn spend_on_record(&mut self, len: usize) {
        self.spent = self.spent.wrapping_add((RECORD_COST + len) as u32);
    }

    /// Returns whether the frame asks for a reply. Asking early keeps a long transfer flowing.
    pub fn spend_on_frame(&mut self, asks_anyway: bool) -> bool {
        self.spent = self.spent.wrapping_add(FRAME_COST as u32);
        let asks = asks_anyway || self.spent.wrapping_sub(self.billed) >= self.budget / 4;
        if asks {
            self.billed = self.spent;
        }
        asks
    }

    /// `spent` is the total that a reply has echoed.
    pub fn repay(&mut self, spent: u32) {
        self.repaid = spent;
    }
}
