//! Messages of any size between ranks, on which the collectives run.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use crate::link::{Outbox, Position};
use crate::protocol::frame::{Header, Reader};

/// Letters are read in the order in which they were sent, per sender and group.
#[derive(Default)]
pub(crate) struct Mailbox {
    letters: HashMap<(u64, usize), VecDeque<Vec<u8>>>,
    /// By sender. The parts of one letter are never interleaved with another's.
    partial: HashMap<usize, Vec<u8>>,
}

impl Mailbox {
    pub fn send(outbox: &mut Outbox, to: usize, group: u64, mut letter: &[u8]) -> Position {
        loop {
            let (part, rest) = letter.split_at(letter.len().min(outbox.limits(to).piece));
            let mut packet = outbox.packet();
            packet.bytes.extend_from_slice(part);
            let header = Header {
                kind: Header::MAIL,
                flag: (!rest.is_empty()).into(),
                ticket: group,
                ..Header::default()
            };
            let position = outbox.send(to, header, packet);
            if rest.is_empty() {
                return position;
            }
            letter = rest;
        }
    }

    pub(super) fn receive(&mut self, from: usize, header: Header, part: Reader) {
        let mut letter = self.partial.remove(&from).unwrap_or_default();
        letter.append(&mut part.to_vec());
        if header.flag != 0 {
            self.partial.insert(from, letter);
        } else {
            self.letters.entry((header.ticket, from)).or_default().push_back(letter);
        }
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
