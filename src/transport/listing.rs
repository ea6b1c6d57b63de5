//! The table in which the owner of a dynamic region shows its neighbours what is attached.
//!
//! An origin marks itself as present, and then looks whether the table has changed. The owner changes
//! the table, and then looks who is present. So an access either sees a detachment, or is waited for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytemuck::{Pod, Zeroable};

use super::control::ControlBlock;
use crate::data::LentMut;
use crate::platform::{Allocation, Arena, AtomicWord, FileRange, View};

/// Any further attachments are reached by frames.
const CAPACITY: usize = 1024;

/// A control word that counts the beginnings and ends of changes, and so is odd during one.
pub(super) const CHANGES: usize = ControlBlock::LISTING;
/// One that is set once memory that neighbours can map has been listed.
pub(super) const HAS_SHAREABLE: usize = CHANGES + 1;
/// How many rows have ever been used, and then the table's place in the owner's file.
const ROWS: usize = CHANGES + 2;
const PLACE: usize = CHANGES + 3;

// Each origin has these words in the owner's control block, counted from its first.
/// Set during a short access. It also keeps the origin's threads apart.
pub(super) const BUSY: usize = 0;
/// Counts the longer accesses.
pub(super) const HOLDS: usize = 1;
/// The changes that all its present accesses know of.
pub(super) const SEEN: usize = 2;

/// An unused one has no length, and one for memory that cannot be mapped has no offset.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub(super) struct Row {
    pub address: u64,
    pub place: FileRange,
}

const WORDS_PER_ROW: usize = size_of::<Row>() / size_of::<u64>();

pub(super) struct Listing {
    arena: Arc<Arena>,
    /// Made for the first attachment.
    table: Option<Allocation>,
    rows_by_address: BTreeMap<usize, usize>,
    unused: Vec<usize>,
}

impl Listing {
    pub fn new(arena: Arc<Arena>) -> Self {
        Self { arena, table: None, rows_by_address: BTreeMap::new(), unused: Vec::new() }
    }

    /// Whether the program has any memory that neighbours can map.
    pub fn expects_shareable(&self) -> bool {
        self.arena.has_published()
    }

    /// Lists memory that is not empty, if there is room.
    pub fn insert(&mut self, memory: LentMut, control: &ControlBlock) {
        let number = self.unused.pop().unwrap_or(self.rows_by_address.len());
        if self.table.is_none() {
            self.table = self.arena.allocate(CAPACITY * size_of::<Row>()).ok();
        }
        if number < CAPACITY && self.table.is_some() {
            let (address, len) = (memory.start().addr(), memory.len());
            let place = self.arena.range_of(memory.start(), len);
            if place.is_some() {
                control.word(HAS_SHAREABLE).store(1, SeqCst);
            }
            self.rows_by_address.insert(address, number);
            let place = place.unwrap_or(FileRange::new(0, len));
            self.write(number, Row { address: address as u64, place }, control);
        }
    }

    /// Returns the change, if the memory was listed. Origins may use it until they [know](knows) of that.
    pub fn remove(&mut self, address: usize, control: &ControlBlock) -> Option<u64> {
        let number = self.rows_by_address.remove(&address)?;
        self.unused.push(number);
        Some(self.write(number, Row::zeroed(), control))
    }

    fn write(&self, number: usize, row: Row, control: &ControlBlock) -> u64 {
        let table = self.table.as_ref().expect("a row has a table");
        let [offset, len, releases] = bytemuck::cast(table.range());
        let rows = (self.rows_by_address.len() + self.unused.len()) as u64;
        control.word(CHANGES).fetch_add(1, SeqCst);
        std::sync::atomic::fence(SeqCst);
        for (index, value) in (ROWS..).zip([rows, offset, len, releases]) {
            control.word(index).store(value, Relaxed);
        }
        for (word, value) in words_of(table.view(), number).zip(bytemuck::cast::<_, [u64; 4]>(row))
        {
            word.store(value, Relaxed);
        }
        control.word(CHANGES).fetch_add(1, SeqCst) + 1
    }
}

/// Whether the origin whose words start at `first` has no access left that began before a change.
pub(crate) fn knows(control: &ControlBlock, first: usize, change: u64) -> bool {
    let word = |index| control.word(first + index).load(SeqCst);
    // A hold begins while its thread is busy, so the order matters.
    (word(BUSY) == 0 && word(HOLDS) == 0) || word(SEEN) >= change
}

/// Where the table is, once there has been a change.
pub(super) fn place(control: &ControlBlock) -> FileRange {
    bytemuck::cast([0, 1, 2].map(|index| control.word(PLACE + index).load(Relaxed)))
}

/// They count only if no change began while they were read.
pub(super) fn rows(table: &View, control: &ControlBlock) -> Vec<Row> {
    let read = |number| {
        let mut words = words_of(table, number).map(|word| word.load(Relaxed));
        bytemuck::cast([(); WORDS_PER_ROW].map(|()| words.next().unwrap_or(0)))
    };
    (0..control.word(ROWS).load(Relaxed) as usize).map(read).collect()
}

fn words_of(table: &View, number: usize) -> impl Iterator<Item = &AtomicWord> {
    let row = table.part(number * size_of::<Row>(), size_of::<Row>()).base().cast::<u64>();
    // SAFETY: the row is aligned and inside the mapping, which the view keeps.
    (0..WORDS_PER_ROW).map(move |index| unsafe { AtomicWord::from_ptr(row.add(index)) })
}
