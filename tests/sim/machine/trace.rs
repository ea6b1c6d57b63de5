//! The record of a run, for people to read.

use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Display};

use super::heap;

const LONGEST: usize = 200_000;

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
    static LINES: RefCell<VecDeque<String>> = RefCell::default();
    /// By their first address.
    static BLOCKS: RefCell<BTreeMap<usize, Block>> = RefCell::default();
}

/// Memory that is shared or registered.
#[derive(Clone, Copy)]
struct Block {
    len: usize,
    owner: usize,
    kind: &'static str,
    number: usize,
}

pub fn turn_on() {
    IS_ON.set(true);
}

#[inline]
pub fn is_on() -> bool {
    IS_ON.get()
}

pub fn record(nanoseconds: u64, who: impl Display, what: fmt::Arguments) {
    heap::outside(|| {
        let line = format!("{:12.3} µs  {who}: {what}", nanoseconds as f64 / 1e3);
        LINES.with_borrow_mut(|lines| {
            if lines.len() == LONGEST {
                lines.pop_front();
            }
            lines.push_back(line);
        });
    });
}

pub fn take() -> Vec<String> {
    LINES.take().into()
}

/// Gives a block a name, unless it lies in one that has a name.
pub fn name_block(base: *const u8, len: usize, owner: usize, kind: &'static str) {
    if Address(base).block().is_none() {
        let block = Block { len, owner, kind, number: BLOCKS.with_borrow(BTreeMap::len) };
        heap::outside(|| BLOCKS.with_borrow_mut(|blocks| blocks.insert(base.addr(), block)));
    }
}

/// Prints an address in a way that is the same in every process.
pub struct Address(pub *const u8);

impl Address {
    fn block(&self) -> Option<(usize, Block)> {
        BLOCKS.with_borrow(|blocks| {
            let (base, &block) = blocks.range(..=self.0.addr()).next_back()?;
            Some((self.0.addr() - base, block)).filter(|(offset, _)| *offset < block.len)
        })
    }
}

impl Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.block() {
            Some((offset, Block { owner, kind, number, .. })) => {
                write!(formatter, "byte {offset} of rank {owner}'s {kind} {number}")
            }
            None => write!(formatter, "private memory"),
        }
    }
}

/// The calling thread's place in the runtime and its program, innermost first.
pub fn call_stack() -> String {
    let frames = Backtrace::force_capture().to_string();
    let places = frames.lines().filter_map(|line| line.trim().strip_prefix("at "));
    let ours = places.filter_map(|place| {
        let is_foreign = ["/rustc/", "/registry/", "/machine/"].iter().any(|s| place.contains(s));
        let (line, _column) = place.rsplit_once(':').filter(|_| !is_foreign)?;
        let start = line.rmatch_indices('/').nth(1).map_or(0, |(slash, _)| slash + 1);
        line.contains(".rs").then(|| &line[start..])
    });
    let mut ours = Vec::from_iter(ours);
    ours.dedup();
    ours.join(" < ")
}
