//! Messages of any size between ranks, on which the collectives run.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

/// Letters are read in the order in which they were sent, per sender and group.
#[derive(Default)]
pub(crate) struct Mailbox {
    letters: HashMap<(u64, usize), VecDeque<Vec<u8>>>,
}

impl Mailbox {
    pub fn deliver(&mut self, from: usize, group: u64, letter: Vec<u8>) {
        self.letters.entry((group, from)).or_default().push_back(letter);
    }

    pub fn take(&mut self, from: usize, group: u64) -> Option<Vec<u8>> {
        let Entry::Occupied(mut letters) = self.letters.entry((group, from)) else { return None };
        let letter = letters.get_mut().pop_front();
        if letters.get().is_empty() {
            letters.remove();
        }
        letter
    }
}
