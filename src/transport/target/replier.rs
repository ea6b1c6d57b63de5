//! Gathers the answers to one frame into as few messages as will do.

use crate::data::{Blocks, Lent};
use crate::network::PeerId;
use crate::protocol::frame::{self, Header, OpenData};
use crate::transport::link::{Address, Limits, Link, Packet, Position};

pub(super) struct Replier<'a> {
    pub link: &'a mut Link,
    pub to: (PeerId, Address),
    packet: Option<Packet>,
    data: Option<OpenData>,
    /// The last reply that is sent straight from the region.
    pub lent_until: Position,
}

impl<'a> Replier<'a> {
    pub fn new(link: &'a mut Link, to: (PeerId, Address), lent_until: Position) -> Self {
        Self { link, to, packet: None, data: None, lent_until }
    }

    /// A message to which `len` bytes of fetched data can be appended.
    #[inline(always)]
    pub fn room(&mut self, len: usize) -> &mut Vec<u8> {
        self.make_room(len);
        let packet = self.packet.get_or_insert_with(|| self.link.packet());
        self.data.get_or_insert_with(|| OpenData::begin(&mut packet.bytes));
        &mut packet.bytes
    }

    /// Answers with a copy of the blocks. Many long ones go straight into a ring that has room.
    pub fn gather(&mut self, blocks: Blocks) {
        let Limits { short_piece, piece, .. } = self.link.limits;
        if (short_piece + 1..=piece).contains(&blocks.len()) && blocks.are_long() {
            self.send(None);
            let mut packet = self.link.packet();
            OpenData::begin(&mut packet.bytes).end(&mut packet.bytes, blocks.len());
            if self.link.try_reply_with(self.to.1.header(Header::REPLY), packet, blocks) {
                return;
            }
        }
        blocks.append_to(self.room(blocks.len()));
    }

    pub fn would_lend(&self, len: usize) -> bool {
        len >= self.link.limits.lend
    }

    /// Answers with bytes that are not copied, and are read until the link has released
    /// [`Self::lent_until`].
    pub fn lend(&mut self, data: Lent) {
        self.send(None);
        let packet = self.packet.insert(self.link.packet());
        self.data = Some(OpenData::begin(&mut packet.bytes));
        packet.lend(data);
    }

    pub fn refuse(&mut self, address: usize, skipped: usize) {
        self.end_data();
        self.make_room(0);
        let packet = self.packet.get_or_insert_with(|| self.link.packet());
        frame::write_refusal(&mut packet.bytes, address, skipped);
    }

    /// Whether some answer still reads the region.
    pub fn is_lending(&mut self) -> bool {
        if self.packet.as_ref().is_some_and(|packet| packet.lent_len() > 0) {
            self.send(None);
        }
        !self.link.has_released(self.lent_until)
    }

    /// Sends what has gathered. `applied` is the header of a frame that is now wholly applied.
    #[inline]
    pub fn send(&mut self, applied: Option<&Header>) {
        self.end_data();
        let demanded = applied.is_some_and(|request| request.flag & Header::CONFIRM != 0);
        let Some(packet) = self.packet.take().or_else(|| demanded.then(|| self.link.packet()))
        else {
            return;
        };
        let mut header = self.to.1.header(Header::REPLY);
        if let Some(request) = applied {
            (header.flag, header.ticket, header.spent) = (1, request.ticket, request.spent);
        }
        let lends = packet.lent_len() > 0;
        let position = self.link.send(header, packet);
        if lends {
            self.lent_until = position;
        }
    }

    #[inline(always)]
    fn make_room(&mut self, len: usize) {
        if self.packet.as_ref().is_some_and(|packet| {
            packet.lent_len() > 0 || packet.len() + len > self.link.limits.short_piece
        }) {
            self.send(None);
        }
    }

    fn end_data(&mut self) {
        if let (Some(data), Some(packet)) = (self.data.take(), &mut self.packet) {
            let lent = packet.lent_len();
            data.end(&mut packet.bytes, lent);
        }
    }
}
