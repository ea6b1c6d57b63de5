//! Turns operations into records, and records into frames.

use super::{Entry, Frames, UNSENT};
use crate::data::{Grid, Run, Runs, Stream};
use crate::protocol::frame::{self, Header, RECORD_OVERHEAD};
use crate::protocol::{Action, Control};
use crate::transport::link::{Alert, Link, Packet};
use crate::transport::operation::Transfer;

/// The most runs in one record. They count towards its piece.
const MOST_RUNS: usize = 512;

impl Frames {
    #[inline(never)]
    pub(super) fn encode_backlog(&mut self, link: &mut Link) {
        while let Some(mut entry) = self.backlog.pop_front() {
            if !self.encode(&mut entry, link) {
                return self.backlog.push_front(entry);
            }
        }
    }

    /// False if credit ran out first, or the link wants a turn. The entry then remembers how far it got.
    pub(super) fn encode(&mut self, entry: &mut Entry, link: &mut Link) -> bool {
        let held = match entry {
            Entry::Transfer { transfer, lent } => {
                if !self.encode_transfer(transfer, lent, link) {
                    return false;
                }
                *lent
            }
            Entry::Copy(_) => return false,
            // An origin may run ahead of a target that has not admitted it, but not without bound.
            Entry::Control(Control::AwaitAdmission) if !self.credit.is_left() => return false,
            Entry::Control(control) => {
                frame::write_control(&mut self.packet_with_room(0, link).bytes, *control);
                self.credit.spend_on_record(0);
                // Whoever signals must not leave before the signal has.
                matches!(control, Control::Signal { .. })
            }
            Entry::Locate(address) => {
                frame::write_locate(&mut self.packet_with_room(0, link).bytes, *address);
                false
            }
        };
        self.encoded += 1;
        if held {
            let position = if self.open.is_some() { UNSENT } else { link.last_position() };
            self.holds.push_back((self.encoded, position));
        }
        true
    }

    fn encode_transfer(
        &mut self,
        transfer: &mut Transfer,
        lent: &mut bool,
        link: &mut Link,
    ) -> bool {
        let action = transfer.action;
        let limit = transfer.whole(self.limits.piece_of(transfer.remaining()));
        let mut blocks = 0;
        let most_runs = MOST_RUNS.min(transfer.post_size);
        if transfer.remaining() == 0 {
            // It has been stopped. A frame still has its ticket confirmed, which a later copy awaits.
            self.packet_with_room(0, link);
        }
        while self.credit.is_left() && transfer.remaining() > 0 {
            blocks += if let Some((runs, origin)) =
                transfer.next_runs(limit - MOST_RUNS * size_of::<Run>(), most_runs)
            {
                self.encode_runs(action, &runs, (origin, lent), link)
            } else {
                let grid = transfer.next_grid(limit).expect("some bytes remain");
                self.encode_grid(action, &grid, (&mut transfer.origin, lent), link)
            };
            self.streams |= transfer.streams && action == Action::Put;
            // The last frame stays open, for a flush to ride on.
            if transfer.remaining() > 0 && (blocks >= transfer.post_size || self.is_packed(action))
            {
                blocks = 0;
                self.seal(link);
                if link.wants_a_turn() {
                    break;
                }
            }
        }
        transfer.remaining() == 0
    }

    /// Returns the number of blocks, and sets `lent` if the origin is sent from where it lies.
    #[inline(always)]
    fn encode_grid(
        &mut self,
        action: Action,
        grid: &Grid,
        (origin, lent): (&mut Stream, &mut bool),
        link: &mut Link,
    ) -> usize {
        let (len, operand_len) = (grid.bytes(), action.operand_len(grid.bytes()));
        let describe = |frame: &mut Vec<u8>| frame::write_access(frame, action, grid);
        let may_lend = grid.axes[1..].iter().all(|axis| axis.count == 1);
        *lent |= self.write_record((0, describe), (origin, operand_len), may_lend, link);
        self.credit.spend_on_record(len);
        len / grid.block
    }

    /// As [`Self::encode_grid`].
    fn encode_runs(
        &mut self,
        action: Action,
        runs: &Runs,
        (origin, lent): (&mut Stream, &mut bool),
        link: &mut Link,
    ) -> usize {
        let (listed, operand_len) = (size_of_val(runs.list()), action.operand_len(runs.bytes()));
        let describe = |frame: &mut Vec<u8>| frame::write_runs(frame, action, runs);
        let may_lend = self.limits.lends_runs;
        *lent |= self.write_record((listed, describe), (origin, operand_len), may_lend, link);
        self.credit.spend_on_record(listed + runs.bytes());
        runs.list().len()
    }

    /// Writes a record with `listed` bytes of runs, and `len` of `origin`. True if those are lent.
    #[inline(always)]
    fn write_record(
        &mut self,
        (listed, describe): (usize, impl FnOnce(&mut Vec<u8>)),
        (origin, len): (&mut Stream, usize),
        may_lend: bool,
        link: &mut Link,
    ) -> bool {
        let is_worth_lending = may_lend && len >= self.limits.lend.max(self.limits.packed);
        let data = if is_worth_lending { origin.lend(len) } else { None };
        if data.is_some() {
            self.seal(link);
        }
        let packet = self.packet_with_room(if data.is_some() { 0 } else { listed + len }, link);
        describe(&mut packet.bytes);
        match data {
            Some(data) => packet.lend(data),
            None if len > 0 => origin.append_to(&mut packet.bytes, len),
            None => {}
        }
        data.is_some()
    }

    /// The open frame, which takes another record with `len` bytes of data.
    #[inline(always)]
    pub(super) fn packet_with_room(&mut self, len: usize, link: &mut Link) -> &mut Packet {
        let crowded = |packet: &Packet| {
            packet.lent_len() > 0 || packet.len() + len > self.limits.piece + RECORD_OVERHEAD
        };
        if self.open.as_ref().is_some_and(crowded) {
            self.seal(link);
        }
        match &mut self.open {
            Some(packet) => packet,
            none => none.insert(link.packet()),
        }
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.open
            .as_ref()
            .is_some_and(|packet| packet.len() + packet.lent_len() >= self.limits.frame)
    }

    /// Whether the open frame has enough of a long transfer.
    #[inline(always)]
    fn is_packed(&self, action: Action) -> bool {
        let gathers =
            |packet: &Packet| packet.lent_len() == 0 && packet.len() < 2 * self.limits.packed;
        self.is_full() && !(action.writes() && self.open.as_ref().is_some_and(gathers))
    }

    /// Sends the open frame, if there is one.
    pub(super) fn seal(&mut self, link: &mut Link) {
        let Some(packet) = self.open.take() else { return };
        let ask = self.credit.spend_on_frame(self.needs_confirmation());
        if ask {
            self.asked = self.encoded;
        }
        let wish = |is_made, wish| if is_made { wish } else { 0 };
        let header = Header {
            flag: wish(ask, Header::CONFIRM)
                | wish(std::mem::take(&mut self.streams), Header::STREAM),
            spent: self.credit.spent(),
            ticket: self.encoded,
            ..self.to.header(Header::REQUEST)
        };
        // A signal ends an epoch, whose effects the target sees only once it asks for that signal.
        let can_wait = self.encoded == self.last_signal && !ask && self.reads.oldest().is_none();
        let whom = if can_wait { Alert::Waiters } else { Alert::Anybody };
        let position = link.send_alerting(header, packet, whom);
        for hold in self.holds.iter_mut().rev().take_while(|hold| hold.1 == UNSENT) {
            hold.1 = position;
        }
        while self.holds.front().is_some_and(|hold| self.has_left(hold.1, link)) {
            self.holds.pop_front();
        }
    }
}
