//! The accumulate chain: lock, get, reduce, put, flush, unlock, each started by a completion.
//!
//! Work goes in rounds. A round admits queued pieces in order, and stages each target range once,
//! so a thousand updates of one word cost one get and one put. Stages are disjoint, which lets
//! them travel in any order, while pieces are applied strictly in the order of admission.

use std::collections::BTreeMap;

/// The most that a round stages.
pub(crate) const STAGING: usize = 1 << 20;
/// The largest piece, small enough that the gets and puts of a round overlap.
pub(crate) const CHUNK: usize = 128 << 10;
const STAGES_PER_ROUND: usize = 512;
const PIECES_PER_ROUND: usize = 4096;
/// Other origins get a turn after this many rounds, or after a round of a chunk or more.
const ROUNDS_PER_HOLD: u32 = 4;

/// A target range, and where its copy lies in the staging buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stage {
    pub index: usize,
    pub address: usize,
    pub len: usize,
    pub at: usize,
}

/// What the driver must do next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    /// Try the lock once, and report [`Event::Locked`] or [`Event::Refused`].
    Lock,
    /// Call [`Chain::admit`] for queued pieces until it refuses, or else [`Chain::delegate`].
    Plan,
    /// Get the stage, and report [`Event::Fetched`].
    Fetch(Stage),
    /// Reduce the next admitted piece into the staging buffer.
    Apply { at: usize, len: usize },
    /// Put the stage back, and report [`Event::Stored`].
    Store(Stage),
    /// Flush the endpoint, and report [`Event::Visible`].
    Flush,
    /// The round's pieces are visible at the target.
    Retire,
    /// Clear the lock, and report [`Event::Unlocked`].
    Unlock,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
    Locked,
    Refused,
    Fetched(usize),
    Stored,
    Visible,
    Unlocked,
    /// An operation failed. The chain takes no further step.
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Idle,
    Locking,
    Holding,
    Working,
    /// Waiting for the round to become visible.
    Settling,
    Settled,
    /// Waiting for the unlock to land, so that the next attempt does not shut others out.
    Yielding,
    Failed,
}

struct Staged {
    stage: Stage,
    needs_fetch: bool,
    ready: bool,
    written: bool,
    last_piece: usize,
}

#[derive(Default)]
struct Round {
    stages: Vec<Staged>,
    by_address: BTreeMap<usize, usize>,
    /// The stage, the place in the staging buffer and the length.
    pieces: Vec<(usize, usize, usize)>,
    bytes: usize,
    requested: usize,
    applied: usize,
    due_store: Option<Stage>,
    storing: usize,
}

#[derive(Default)]
pub(crate) struct Chain {
    phase: Phase,
    round: Round,
    rounds_held: u32,
    unlocking: usize,
}

impl Chain {
    /// `queued` says whether any piece awaits admission.
    pub fn next(&mut self, queued: bool) -> Option<Step> {
        let (phase, step) = match self.phase {
            Phase::Yielding if self.unlocking == 0 && queued => (Phase::Locking, Step::Lock),
            Phase::Idle if queued => (Phase::Locking, Step::Lock),
            Phase::Holding if queued && self.rounds_held < ROUNDS_PER_HOLD => {
                (Phase::Working, Step::Plan)
            }
            Phase::Holding => {
                self.rounds_held = 0;
                self.unlocking += 1;
                (if queued { Phase::Yielding } else { Phase::Idle }, Step::Unlock)
            }
            Phase::Working => match self.round.next() {
                Some(step) => return Some(step),
                None if self.round.applied < self.round.pieces.len() => return None,
                None if self.round.stages.iter().any(|staged| staged.written) => {
                    (Phase::Settling, Step::Flush)
                }
                None => (Phase::Holding, self.retire()),
            },
            Phase::Settled if self.round.storing == 0 => (Phase::Holding, self.retire()),
            _ => return None,
        };
        self.phase = phase;
        Some(step)
    }

    fn retire(&mut self) -> Step {
        self.rounds_held += if self.round.bytes >= CHUNK { ROUNDS_PER_HOLD } else { 1 };
        self.round = Round::default();
        Step::Retire
    }

    pub fn on(&mut self, event: Event) {
        match event {
            _ if self.phase == Phase::Failed => {}
            Event::Locked => self.phase = Phase::Holding,
            Event::Refused => self.phase = Phase::Idle,
            Event::Fetched(stage) => self.round.stages[stage].ready = true,
            Event::Stored => self.round.storing -= 1,
            Event::Visible => self.phase = Phase::Settled,
            Event::Unlocked => self.unlocking -= 1,
            Event::Failed => self.phase = Phase::Failed,
        }
    }

    /// Adds a piece of at most [`CHUNK`] bytes to the round, and returns the index of its stage.
    /// `None` if it must wait for the next round, which never happens to a round's first piece.
    pub fn admit(
        &mut self,
        address: usize,
        len: usize,
        reads: bool,
        writes: bool,
    ) -> Option<usize> {
        let round = &mut self.round;
        if round.pieces.len() == PIECES_PER_ROUND {
            return None;
        }
        let below_end = round.by_address.range(..address + len).next_back();
        let overlapping = below_end
            .map(|(_, &index)| round.stages[index].stage)
            .filter(|s| address < s.address + s.len);
        let stage = match overlapping {
            Some(stage)
                if stage.address <= address && address + len <= stage.address + stage.len =>
            {
                stage
            }
            Some(_) => return None,
            None if round.stages.len() == STAGES_PER_ROUND || round.bytes + len > STAGING => {
                return None;
            }
            None => {
                let stage = Stage { index: round.stages.len(), address, len, at: round.bytes };
                round.stages.push(Staged {
                    stage,
                    needs_fetch: reads,
                    ready: !reads,
                    written: false,
                    last_piece: 0,
                });
                round.by_address.insert(address, stage.index);
                round.bytes += len;
                stage
            }
        };
        let staged = &mut round.stages[stage.index];
        // A stage goes back whole, which must not overwrite bytes that were only read: a plain
        // put may be changing them.
        if writes && !staged.written && len < stage.len {
            return None;
        }
        staged.written |= writes;
        staged.last_piece = round.pieces.len();
        round.pieces.push((stage.index, stage.at + (address - stage.address), len));
        Some(stage.index)
    }

    /// The bytes of staging that this round needs.
    pub fn staged_len(&self) -> usize {
        self.round.bytes
    }

    /// Spends the round on work that needs no staging, until [`Event::Visible`].
    pub fn delegate(&mut self) {
        self.phase = Phase::Settling;
    }

    /// Whether the lock is neither held nor wanted.
    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Idle && self.unlocking == 0
    }
}

impl Round {
    fn next(&mut self) -> Option<Step> {
        while let Some(staged) = self.stages.get(self.requested) {
            self.requested += 1;
            if staged.needs_fetch {
                return Some(Step::Fetch(staged.stage));
            }
        }
        if let Some(stage) = self.due_store.take() {
            self.storing += 1;
            return Some(Step::Store(stage));
        }
        let &(stage, at, len) = self.pieces.get(self.applied)?;
        let staged = &self.stages[stage];
        if !staged.ready {
            return None;
        }
        self.due_store =
            (staged.written && staged.last_piece == self.applied).then_some(staged.stage);
        self.applied += 1;
        Some(Step::Apply { at, len })
    }
}
