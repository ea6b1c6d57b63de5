//! The data that a case moves, and what must be where when it is done.

use std::fmt::{self, Display};

use bytemuck::{Pod, Zeroable};

use super::case::{Case, Operation};

/// What `word` of the target holds at first. No two words are alike, so a misplaced one shows.
pub fn initial(word: usize) -> u64 {
    (2 * word as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// What `word` of the origin's buffer holds in the timed iterations. It is 0 during the warm-up,
/// which therefore cannot stand in for them.
pub fn payload(word: usize) -> u64 {
    !initial(word)
}

/// What `word` of the target holds once `operand` has been added to it `times` times.
pub fn after_adding(word: usize, operand: u64, times: usize) -> u64 {
    initial(word).wrapping_add(operand.wrapping_mul(times as u64))
}

/// A word with the wrong value. It is plain data, so that every rank can learn of it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Mismatch {
    found: u64,
    expected: u64,
    word: u64,
    /// Whether it is in the target's memory, or else among the values that the origin fetched.
    at_target: u64,
}

impl Mismatch {
    pub fn fetched(word: usize, found: u64, expected: u64) -> Option<Self> {
        Self { found, expected, word: word as u64, at_target: 0 }.if_real()
    }

    /// The zeroed value is no mismatch.
    pub fn if_real(self) -> Option<Self> {
        (self.found != self.expected).then_some(self)
    }
}

impl Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { found, expected, word, at_target } = self;
        let place = if *at_target == 0 { "fetched by the origin" } else { "of the target" };
        write!(f, "word {word} {place} is {found:#018x}, not {expected:#018x}")
    }
}

/// Checks the origin's buffer after a get.
pub fn origin(case: &Case, buffer: &[u64]) -> Option<Mismatch> {
    let (block_words, stride) = (case.block_words(), case.stride());
    buffer.iter().enumerate().find_map(|(word, &found)| {
        Mismatch::fetched(word, found, initial(word / block_words * stride + word % block_words))
    })
}

/// Checks all of the target's memory, gaps included, after `iterations` timed iterations.
pub fn target(case: &Case, iterations: usize, memory: &[u64]) -> Option<Mismatch> {
    memory.iter().enumerate().find_map(|(word, &found)| {
        let (block, within) = (word / case.stride(), word % case.stride());
        let sent = payload(block * case.block_words() + within);
        let expected = match case.operation {
            _ if block == case.batch_size || within >= case.block_words() => initial(word),
            Operation::Get => initial(word),
            Operation::Put => sent,
            _ => after_adding(word, sent, iterations),
        };
        Mismatch { found, expected, word: word as u64, at_target: 1 }.if_real()
    })
}

#[test]
fn data_that_lies_in_another_pattern_fails() {
    use super::case::{Mode::Batched, Pattern};

    let case =
        |operation, pattern| Case { operation, mode: Batched, pattern, size: 8, batch_size: 2 };
    let dense = [payload(0), payload(1), initial(2), initial(3), initial(4)];
    let spread = [payload(0), initial(1), payload(1), initial(3), initial(4)];
    let put = case(Operation::Put, Pattern::Strided);
    assert!(target(&put, 1, &spread).is_none() && target(&put, 1, &dense).is_some());
    let put = case(Operation::Put, Pattern::Contiguous);
    assert!(target(&put, 1, &dense[..3]).is_none() && target(&put, 1, &spread[..3]).is_some());
    let get = case(Operation::Get, Pattern::Strided);
    assert!(origin(&get, &[initial(0), initial(2)]).is_none());
    assert!(origin(&get, &[initial(0), initial(1)]).is_some());
}
