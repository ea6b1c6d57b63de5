//! What one peer sends the client, besides frames: mail of any size, under tags.
//!
//! A message is handed to the client as soon as it is whole. Other mail waits until the client asks
//! for its tag, and is read in the order in which it was sent. A letter is kept whole. A stream goes
//! from the link straight into the room that its receiver has offered.

use std::collections::VecDeque;
use std::mem;

use super::link::{Link, Position};
use crate::data::{Element, LentMut, Op};
use crate::network::PeerId;
use crate::protocol::frame::{Header, Reader};

/// The kinds of piece, which the header's flag tells apart.
pub(super) const LAST: u16 = 0;
const UNFINISHED: u16 = 1;
const STREAM: u16 = 2;

/// So many buffers of at most this size are kept for reuse.
const SPARE_BUFFERS: usize = 4;
const SPARE_BYTES: usize = 72 << 10;
/// From this size on, a letter changes hands with its buffer, if the taker's own is empty.
const SHORTEST_HANDED_OVER: usize = 4 << 10;
/// The sender of a stream gets a turn to receive after this many bytes.
const BURST: usize = 256 << 10;

/// Words that ride in a letter's header, so that a short letter fills one cache line.
pub(crate) type Stamp = [u32; 3];

/// What a message is about. Both numbers are the client's to choose.
#[derive(Clone, Copy)]
pub(crate) struct Subject {
    pub topic: u32,
    pub tag: u64,
}

pub(crate) struct Message {
    pub from: PeerId,
    pub subject: Subject,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Mailbox {
    pieces: VecDeque<Piece>,
    rooms: Vec<Room>,
    /// The front of a letter or message, whose pieces are never interleaved with others.
    begun: Vec<u8>,
    spare: Vec<Vec<u8>>,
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
    len: usize,
    rest: LentMut,
    reduction: Option<(Element, Op)>,
}

impl Room {
    fn fill(&mut self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(self.rest.len())];
        let front = self.rest.split_off(bytes.len());
        match self.reduction {
            Some((element, op)) => front.reduce(element, op, bytes.into()),
            None => front.fill_once(bytes.into(), self.len),
        }
    }
}

impl Mailbox {
    /// Returns the message that this piece ends, if it does.
    #[inline(always)]
    pub fn receive(&mut self, from: PeerId, header: Header, piece: Reader) -> Option<Message> {
        let Header { flag: kind, region, channel, spent, ticket: tag, .. } = header;
        let is_open = |room: &&mut Room| room.tag == tag && room.rest.len() > 0;
        if kind == STREAM
            && let Some(room) = self.rooms.iter_mut().find(is_open)
        {
            piece.parts().into_iter().for_each(|part| room.fill(part));
            return None;
        }
        if self.begun.capacity() == 0 {
            self.begun = self.spare.pop().unwrap_or_default();
        }
        piece.append_to(&mut self.begun);
        let bytes = (kind != UNFINISHED).then(|| mem::take(&mut self.begun))?;
        if header.kind == Header::MESSAGE {
            return Some(Message { from, subject: Subject { topic: channel, tag }, bytes });
        }
        self.pieces.push_back(Piece { tag, kind, stamp: [region, channel, spent], bytes });
        None
    }

    #[inline(always)]
    fn take(&mut self, tag: u64, kind: u16, read: impl FnOnce(&mut Vec<u8>)) -> Option<Stamp> {
        let next = self.pieces.iter().position(|piece| piece.tag == tag);
        let next = next.filter(|&next| self.pieces[next].kind == kind)?;
        let piece = if next == 0 { self.pieces.pop_front() } else { self.pieces.remove(next) };
        let Piece { stamp, mut bytes, .. } = piece?;
        read(&mut bytes);
        if self.spare.len() < SPARE_BUFFERS && (1..=SPARE_BYTES).contains(&bytes.capacity()) {
            bytes.clear();
            self.spare.push(bytes);
        }
        Some(stamp)
    }
}

/// The mail to and from one peer under one tag, on loan from the engine.
pub(crate) struct Mail<'a> {
    pub(super) tag: u64,
    pub(super) mailbox: &'a mut Mailbox,
    pub(super) link: &'a mut Link,
}

impl Mail<'_> {
    /// Returns the letter's position, unless it has left already.
    #[inline]
    pub fn send_letter(&mut self, stamp: Stamp, letter: &[u8]) -> Option<Position> {
        send_whole(self.link, self.header(LAST, stamp), letter)
    }

    /// Takes as much off the front of `data` as can go now, in pieces that split no `grain`.
    pub fn send_stream(&mut self, data: &mut &[u8], grain: usize) {
        let limit = self.link.limits.piece_of(data.len()) / grain * grain;
        let left_for_later = data.len().saturating_sub(BURST);
        while data.len() > left_for_later {
            let (piece, rest) = data.split_at(limit.min(data.len()));
            if !self.link.try_send_bytes(self.header(STREAM, Stamp::default()), piece) {
                break;
            }
            *data = rest;
        }
    }

    /// Appends the next letter to `body`, if one is next, and returns its stamp.
    #[inline]
    pub fn take_letter(&mut self, body: &mut Vec<u8>) -> Option<Stamp> {
        self.mailbox.take(self.tag, LAST, |letter| {
            match body.is_empty() && letter.len() >= SHORTEST_HANDED_OVER {
                true => mem::swap(body, letter),
                false => body.extend_from_slice(letter),
            }
        })
    }

    /// Has the next stream, which is as long, copied or reduced into `room`. That is in use until it
    /// is full or withdrawn.
    pub fn offer_room(&mut self, room: LentMut, reduction: Option<(Element, Op)>) {
        let mut room = Room { tag: self.tag, len: room.len(), rest: room, reduction };
        while room.rest.len() > 0
            && self.mailbox.take(self.tag, STREAM, |early| room.fill(early)).is_some()
        {}
        self.mailbox.rooms.push(room);
    }

    /// How many bytes the room still lacks. Once that is 0, it is withdrawn.
    pub fn missing(&mut self) -> usize {
        let room = self.mailbox.rooms.iter().find(|room| room.tag == self.tag);
        let missing = room.map_or(0, |room| room.rest.len());
        if missing == 0 {
            self.withdraw_room();
        }
        missing
    }

    pub fn withdraw_room(&mut self) {
        self.mailbox.rooms.retain(|room| room.tag != self.tag);
    }

    #[inline]
    fn header(&self, kind: u16, [region, channel, spent]: Stamp) -> Header {
        Header { kind: Header::MAIL, flag: kind, region, channel, spent, ticket: self.tag }
    }
}

pub(super) fn send_message(link: &mut Link, Subject { topic, tag }: Subject, bytes: &[u8]) {
    let header = Header { kind: Header::MESSAGE, channel: topic, ticket: tag, ..Header::default() };
    send_whole(link, header, bytes);
}

/// Returns the position of the last piece, unless that has left already.
#[inline]
fn send_whole(link: &mut Link, header: Header, mut bytes: &[u8]) -> Option<Position> {
    while let Some((piece, rest @ [_, ..])) = bytes.split_at_checked(link.limits.short_piece) {
        link.send_bytes(Header { flag: UNFINISHED, ..header }, piece);
        bytes = rest;
    }
    link.send_bytes(header, bytes)
}
