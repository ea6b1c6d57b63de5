//! Tagged mail of any size, which waits until the client asks for it.
//!
//! Mail is read in the order in which it was sent, per sender and tag. A letter is kept whole. A
//! stream goes from the link straight into the room that its receiver has offered.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::link::{Outbox, Position};
use crate::data::{Element, LentMut, Op};
use crate::network::PeerId;
use crate::protocol::frame::{Header, Reader};

/// The kinds of piece, which the header's flag tells apart.
const LETTER: u16 = 0;
const UNFINISHED_LETTER: u16 = 1;
const STREAM: u16 = 2;

/// So many buffers of at most this size are kept for reuse.
const SPARE_BUFFERS: usize = 8;
const SPARE_BYTES: usize = 128 << 10;
/// The sender of a stream gets a turn to receive after this many bytes.
const BURST: usize = 64 << 10;

/// Words that ride in a letter's header, so that a short letter fills one cache line.
pub(crate) type Stamp = [u32; 3];

/// Whom mail goes to or comes from, and its tag.
#[derive(Clone, Copy)]
pub(crate) struct Correspondent {
    pub peer: PeerId,
    pub tag: u64,
}

#[derive(Default)]
pub(crate) struct Mailbox {
    senders: FxHashMap<PeerId, Sender>,
    spare: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Sender {
    pieces: VecDeque<Piece>,
    rooms: Vec<Room>,
}

/// A letter, or a piece of a stream that came before its room.
struct Piece {
    tag: u64,
    kind: u16,
    stamp: Stamp,
    bytes: Vec<u8>,
}

struct Room {
    tag: u64,
    rest: LentMut,
    reduction: Option<(Element, Op)>,
}

impl Room {
    fn fill(&mut self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(self.rest.len())];
        let front = self.rest.split_off(bytes.len());
        match self.reduction {
            Some((element, op)) => front.reduce(element, op, bytes.into()),
            None => front.copy_from(bytes.into()),
        }
    }
}

impl Mailbox {
    #[inline]
    pub(super) fn receive(&mut self, (from, header, piece): (PeerId, Header, Reader)) {
        let Header { flag: kind, region, channel, spent, ticket: tag, .. } = header;
        let Sender { pieces, rooms } = self.senders.entry(from).or_default();
        let is_open = |room: &&mut Room| room.tag == tag && room.rest.len() > 0;
        if kind == STREAM
            && let Some(room) = rooms.iter_mut().find(is_open)
        {
            return piece.parts().into_iter().for_each(|part| room.fill(part));
        }
        // The pieces of one letter are never interleaved with others.
        let begun = pieces.pop_back_if(|last| last.kind == UNFINISHED_LETTER);
        let mut bytes =
            begun.map(|last| last.bytes).or_else(|| self.spare.pop()).unwrap_or_default();
        piece.append_to(&mut bytes);
        pieces.push_back(Piece { tag, kind, stamp: [region, channel, spent], bytes });
    }

    /// Appends the next letter to `body`, if one is next, and returns its stamp.
    #[inline]
    pub fn take_letter(&mut self, from: Correspondent, body: &mut Vec<u8>) -> Option<Stamp> {
        let Piece { stamp, bytes, .. } = self.take(from, LETTER)?;
        body.extend_from_slice(&bytes);
        self.recycle(bytes);
        Some(stamp)
    }

    /// Has the next stream, which is as long, copied or reduced into `room`. That is in use until it
    /// is full or withdrawn.
    pub fn offer_room(&mut self, from: Correspondent, room: LentMut, how: Option<(Element, Op)>) {
        let mut room = Room { tag: from.tag, rest: room, reduction: how };
        while room.rest.len() > 0
            && let Some(early) = self.take(from, STREAM)
        {
            room.fill(&early.bytes);
            self.recycle(early.bytes);
        }
        self.senders.entry(from.peer).or_default().rooms.push(room);
    }

    /// How many bytes the room still lacks. Once that is 0, it is withdrawn.
    pub fn missing(&mut self, from: Correspondent) -> usize {
        let mut rooms = self.senders.get(&from.peer).into_iter().flat_map(|sender| &sender.rooms);
        let missing = rooms.find(|room| room.tag == from.tag).map_or(0, |room| room.rest.len());
        if missing == 0 {
            self.withdraw_room(from);
        }
        missing
    }

    pub fn withdraw_room(&mut self, from: Correspondent) {
        if let Some(sender) = self.senders.get_mut(&from.peer) {
            sender.rooms.retain(|room| room.tag != from.tag);
        }
    }

    #[inline]
    fn take(&mut self, from: Correspondent, kind: u16) -> Option<Piece> {
        let pieces = &mut self.senders.get_mut(&from.peer)?.pieces;
        let next = pieces.iter().position(|piece| piece.tag == from.tag)?;
        if pieces[next].kind == kind { pieces.remove(next) } else { None }
    }

    #[inline]
    fn recycle(&mut self, mut bytes: Vec<u8>) {
        if self.spare.len() < SPARE_BUFFERS && bytes.capacity() <= SPARE_BYTES {
            bytes.clear();
            self.spare.push(bytes);
        }
    }
}

#[inline]
fn header(to: Correspondent, kind: u16, [region, channel, spent]: Stamp) -> Header {
    Header { kind: Header::MAIL, flag: kind, region, channel, spent, ticket: to.tag }
}

/// Returns the letter's position, unless it has left already.
#[inline]
pub(super) fn send_letter(
    outbox: &mut Outbox,
    to: Correspondent,
    stamp: Stamp,
    mut letter: &[u8],
) -> Option<Position> {
    // Every link takes a piece of a page, and asking for its limit would be much of the cost.
    if letter.len() > 4096 {
        let limit = outbox.limits(to.peer).piece;
        while let Some((piece, rest @ [_, ..])) = letter.split_at_checked(limit) {
            outbox.send_bytes(to.peer, header(to, UNFINISHED_LETTER, stamp), piece);
            letter = rest;
        }
    }
    outbox.send_bytes(to.peer, header(to, LETTER, stamp), letter)
}

/// Sends some of the front of `data`, as far as the link has room, in pieces that split no `grain`.
pub(super) fn send_stream(outbox: &mut Outbox, to: Correspondent, data: &mut &[u8], grain: usize) {
    let limit = outbox.limits(to.peer).piece / grain * grain;
    let left_for_later = data.len().saturating_sub(BURST);
    while data.len() > left_for_later {
        let (piece, rest) = data.split_at(limit.min(data.len()));
        if !outbox.try_send_bytes(to.peer, header(to, STREAM, Stamp::default()), piece) {
            break;
        }
        *data = rest;
    }
}
