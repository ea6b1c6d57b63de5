//! The items that have yet to leave, by lane and generation. No I/O.

use std::collections::VecDeque;
use std::mem;

use super::grid::{DIRECT, Grid};
use crate::error::{Result, ensure};

/// A letter is no longer than its share of this.
const ALL_LANES: usize = 512 << 10;
/// A rank is under [`Pressure`] once so many bytes wait that its handler has sent or passed on.
const BACKLOG: usize = 4 << 20;
/// How many generations of the handler's a dive may go down.
const DEEPEST_DIVE: u32 = 32;
const SPARE_BUFFERS: usize = 16;

/// Where an item takes several hops, it follows the rank that it is for.
pub(super) type Address = [u8; 4];

pub(super) struct Letter {
    pub generation: u32,
    pub bytes: Vec<u8>,
}

impl Letter {
    /// What it adds to the backlog. The program's own items are held back before they are sent.
    fn weight(&self) -> usize {
        if self.generation == 0 { 0 } else { self.bytes.capacity() + size_of::<Self>() }
    }
}

/// The state of a rank whose backlog is too large.
///
/// It *dives*: it handles only letters that are as deep as its deepest, and sends those first. So its
/// backlog grows by the offspring of one letter for each generation. It may also exceed its credit by
/// a letter that is deeper than all in flight. So the deepest letter of all ranks under pressure can
/// always leave and be handled, and there is no deadlock.
///
/// A dive that finds no bottom is a search of a graph. Its frontier has to be kept in any order, and
/// is best visited oldest first, so the rank then holds back only the program's own items.
#[derive(Clone, Copy)]
pub(super) struct Pressure {
    deepest: u32,
    pub dives: bool,
}

impl Pressure {
    pub fn admits(self, generation: u32) -> bool {
        generation >= if self.dives { self.deepest } else { 1 }
    }
}

#[derive(Default)]
struct Queue {
    /// By generation, and then by age. Only the last of a generation may have room.
    letters: VecDeque<Letter>,
    full: usize,
}

impl Queue {
    /// Where the letters of `generation` start.
    fn start(&self, generation: u32) -> usize {
        self.letters.partition_point(|letter| letter.generation < generation)
    }

    fn end(&self, generation: u32) -> usize {
        self.letters.partition_point(|letter| letter.generation <= generation)
    }
}

/// The spare capacity of an open letter, which takes an item in a few instructions.
#[derive(Clone, Copy)]
struct Room {
    at: *mut u8,
    end: *mut u8,
}

impl Room {
    const NONE: Self = Self { at: std::ptr::null_mut(), end: std::ptr::null_mut() };
}

// SAFETY: a room points into a buffer of the outbox that holds it.
unsafe impl Send for Room {}
// SAFETY: only a unique reference to the outbox reaches the buffer.
unsafe impl Sync for Room {}

/// Gathers items in letters.
pub struct Outbox {
    /// The letter that each lane is filling, which is of `generation`.
    open: Vec<Vec<u8>>,
    /// Lent only where all ranks are neighbours, and so are the numbers of their lanes.
    rooms: [Room; DIRECT],
    generation: u32,
    queues: Vec<Queue>,
    backlog: usize,
    /// The bytes that an item takes in a letter, and those of a full letter.
    pub(super) stride: usize,
    capacity: usize,
    spare: Vec<Vec<u8>>,
    pub(super) grid: Grid,
}

impl Outbox {
    /// For items of `size`, in letters of up to `longest` bytes or one item.
    pub(super) fn new(grid: Grid, size: usize, longest: usize) -> Self {
        let (lanes, is_direct) = (grid.neighbours.len(), grid.hops == 1);
        let stride = size + if is_direct { 0 } else { size_of::<Address>() };
        Self {
            open: vec![Vec::new(); lanes],
            rooms: [Room::NONE; DIRECT],
            generation: 0,
            queues: Vec::from_iter((0..lanes).map(|_| Queue::default())),
            backlog: 0,
            stride,
            capacity: (longest.min(ALL_LANES / lanes) / stride).max(1) * stride,
            spare: Vec::new(),
            grid,
        }
    }

    /// Adds the item that `parts` make up, which has the mailbox's size. True if a letter is full.
    #[inline(always)]
    pub fn push<const N: usize>(&mut self, rank: usize, parts: [&[u8]; N]) -> Result<bool> {
        if self.push_quickly(rank, parts) { Ok(false) } else { self.push_slowly(rank, &parts) }
    }

    /// As [`Self::push`], if the item is for a neighbour whose letter has room. False if not.
    #[inline(always)]
    pub fn push_quickly<const N: usize>(&mut self, rank: usize, parts: [&[u8]; N]) -> bool {
        let len = parts.iter().map(|part| part.len()).sum::<usize>();
        let fits = |room: &&mut Room| room.at.addr() + len <= room.end.addr();
        let Some(room) = self.rooms.get_mut(rank).filter(fits) else { return false };
        let mut at = room.at;
        for part in parts {
            // SAFETY: the room is spare capacity of an open letter, and holds all parts.
            unsafe { at.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            at = at.wrapping_add(part.len());
        }
        room.at = at;
        true
    }

    #[cold]
    #[inline(never)]
    fn push_slowly(&mut self, rank: usize, parts: &[&[u8]]) -> Result<bool> {
        let ranks = self.grid.ranks;
        ensure!(
            rank < ranks,
            Rank,
            "send: rank {rank} is not in the group, which has {ranks} ranks"
        );
        let lane = self.grid.lane_to(rank);
        self.take_room_back(lane);
        let len = self.open[lane].len();
        if len >= self.capacity {
            self.close(lane);
            self.open[lane] = self.spare.pop().unwrap_or_else(|| Vec::with_capacity(self.capacity));
        } else if len + self.stride > self.open[lane].capacity() {
            // A few items must not cost a whole letter's memory.
            self.open[lane].reserve_exact(len.max(8 * self.stride).min(self.capacity - len));
        }
        let open = &mut self.open[lane];
        if self.grid.hops > 1 {
            open.extend_from_slice(&(rank as u32).to_ne_bytes());
        }
        parts.iter().for_each(|part| open.extend_from_slice(part));
        if self.grid.hops == 1 {
            let spare = open.spare_capacity_mut().as_mut_ptr_range();
            self.rooms[lane] = Room { at: spare.start.cast(), end: spare.end.cast() };
        }
        Ok(len >= self.capacity)
    }

    /// Counts what was written to a lane's room as part of its letter.
    fn take_room_back(&mut self, lane: usize) {
        if let Some(room) = self.rooms.get_mut(lane).filter(|room| !room.at.is_null()) {
            let (open, filled) = (&mut self.open[lane], mem::replace(room, Room::NONE).at);
            // SAFETY: the letter has not changed since it lent the room, which is filled up to here.
            unsafe { open.set_len(filled.addr() - open.as_ptr().addr()) };
        }
    }

    fn close(&mut self, lane: usize) {
        let letter = Letter { generation: self.generation, bytes: mem::take(&mut self.open[lane]) };
        let queue = &mut self.queues[lane];
        queue.full += usize::from(letter.bytes.len() >= self.capacity);
        self.backlog += letter.weight();
        queue.letters.insert(queue.end(letter.generation), letter);
    }

    /// Queues the open letters, which all that follows relies on.
    pub(super) fn close_all(&mut self) {
        for lane in 0..self.open.len() {
            self.take_room_back(lane);
            if !self.open[lane].is_empty() {
                self.close(lane);
            }
        }
    }

    /// Has further items be of `generation`, and fill up its letters that have room. None is open.
    pub(super) fn open_all(&mut self, generation: u32) {
        self.generation = generation;
        for lane in 0..self.open.len() {
            let queue = &self.queues[lane];
            let has_room = |&last: &usize| {
                let letter = &queue.letters[last];
                letter.generation == generation && letter.bytes.len() < self.capacity
            };
            if let Some(last) = queue.end(generation).checked_sub(1).filter(has_room) {
                self.open[lane] = self.remove(lane, last).bytes;
            }
        }
    }

    /// The letter to send next, of generation `least` or deeper. One that has room leaves only if
    /// its generation is at most `ripe`.
    pub(super) fn take(
        &mut self,
        lane: usize,
        (mut least, ripe): (u32, Option<u32>),
        is_deepest_first: bool,
    ) -> Option<Letter> {
        let queue = &self.queues[lane];
        let is_ready = |letter: &Letter| {
            letter.bytes.len() >= self.capacity || Some(letter.generation) <= ripe
        };
        if is_deepest_first {
            least = least.max(queue.letters.iter().rfind(|letter| is_ready(letter))?.generation);
        }
        let start = queue.start(least);
        let index = start + queue.letters.range(start..).position(is_ready)?;
        Some(self.remove(lane, index))
    }

    fn remove(&mut self, lane: usize, index: usize) -> Letter {
        let queue = &mut self.queues[lane];
        let letter = queue.letters.remove(index).expect("the caller has found the letter");
        queue.full -= usize::from(letter.bytes.len() >= self.capacity);
        self.backlog -= letter.weight();
        letter
    }

    pub(super) fn pressure(&self) -> Option<Pressure> {
        if self.backlog <= BACKLOG {
            return None;
        }
        let ends = self.queues.iter().filter_map(|queue| {
            Some((queue.letters.get(queue.start(1))?.generation, queue.letters.back()?.generation))
        });
        let (oldest, deepest) = ends.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))?;
        Some(Pressure { deepest, dives: deepest - oldest <= DEEPEST_DIVE * self.grid.hops })
    }

    pub(super) fn has_full_letter(&self, lane: usize) -> bool {
        self.queues[lane].full > 0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queues.iter().all(|queue| queue.letters.is_empty())
    }

    /// Lets go of all items and buffers.
    pub(super) fn clear(&mut self) {
        self.rooms.fill(Room::NONE);
        self.open.fill(Vec::new());
        self.queues.fill_with(Queue::default);
        (self.generation, self.backlog, self.spare) = Default::default();
    }

    /// An empty buffer, which may have room for a letter.
    pub(super) fn buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_default()
    }

    pub(super) fn recycle(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() == self.capacity && self.spare.len() < SPARE_BUFFERS {
            buffer.clear();
            self.spare.push(buffer);
        }
    }
}
