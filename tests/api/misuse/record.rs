//! What a rank saw of a program, and what must hold between the ranks' records.

use bytemuck::{Pod, Zeroable};

use super::program::{Call, RANKS};

/// Each write of a program has a cell to itself, so that its fate can be read off afterwards.
pub const CELLS_PER_ORIGIN: usize = 64;
/// The cell after those, which is only read.
pub const CONSTANT: usize = RANKS * CELLS_PER_ORIGIN;

/// The calls that cannot succeed on one rank unless every rank makes them.
const COLLECTIVES: [Call; 10] = [
    Call::Allreduce(1),
    Call::Alltoall(1),
    Call::Sync,
    Call::SyncLocal,
    Call::Barrier,
    Call::Allgather,
    Call::Create(false),
    Call::Create(true),
    Call::Fence(0),
    Call::Free,
];

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Count {
    pub made: u64,
    pub succeeded: u64,
}

/// A set of one origin's cells, as bits.
type Cells = u64;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    collectives: [Count; COLLECTIVES.len()],
    /// By origin.
    posts: [Count; RANKS],
    /// By target: the writes of locks and fences that returned `Ok`.
    pub done: [Cells; RANKS],
    /// By target: the writes of all starts, and of those that returned `Ok`.
    pub started: [Cells; RANKS],
    pub completed: [Cells; RANKS],
}

impl Record {
    pub fn count(&mut self, call: Call, succeeded: bool) {
        let alike = if let Call::Fence(_) = call { Call::Fence(0) } else { call };
        let count = match (call, COLLECTIVES.iter().position(|&other| other == alike)) {
            (Call::Post(origin), _) => &mut self.posts[origin],
            (_, Some(index)) => &mut self.collectives[index],
            _ => return,
        };
        count.made += 1;
        count.succeeded += u64::from(succeeded);
    }
}

/// Fails if a collective call of `me` was satisfied by some other call.
pub fn check_collectives(records: &[Record], me: usize) -> Result<(), String> {
    for (rank, record) in records.iter().enumerate() {
        for (index, call) in COLLECTIVES.iter().enumerate() {
            let succeeded = records[me].collectives[index].succeeded;
            let made = record.collectives[index].made;
            if succeeded > made {
                return Err(format!("{succeeded} of {call:?} succeeded; rank {rank} made {made}"));
            }
        }
    }
    Ok(())
}

/// Fails if `memory`, that of `me`, lacks a write that was reported done, or has one too many.
pub fn check_writes(records: &[Record], me: usize, memory: &[u64]) -> Result<(), String> {
    for (origin, record) in records.iter().enumerate() {
        let cells = &memory[origin * CELLS_PER_ORIGIN..][..CELLS_PER_ORIGIN];
        if cells.iter().any(|&cell| cell > 1) {
            return Err(format!("a write of rank {origin} was applied twice"));
        }
        let landed: Cells = cells.iter().enumerate().map(|(bit, cell)| cell << bit).sum();
        let posts = records[me].posts[origin];
        let admitted = u64::from((landed & record.started[me]).count_ones());
        if admitted > posts.made {
            return Err(format!("{} posts let in {admitted} starts of rank {origin}", posts.made));
        }
        let all_posted = posts.succeeded >= record.started[me].count_ones().into();
        let due = record.done[me] | if all_posted { record.completed[me] } else { 0 };
        if due & !landed != 0 {
            return Err(format!("a write of rank {origin} returned Ok, and is not here"));
        }
    }
    Ok(())
}
