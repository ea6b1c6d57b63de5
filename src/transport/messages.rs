//! The client's own messages, of any size, which share the links with frames.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::link::{Outbox, Position};
use crate::network::PeerId;
use crate::protocol::frame::{Header, Reader};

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
pub(super) struct Messages {
    pub arrived: VecDeque<Message>,
    /// By sender. The parts of one message are never interleaved with another's.
    partial: FxHashMap<PeerId, Vec<u8>>,
}

impl Messages {
    pub fn receive(&mut self, (from, header, part): (PeerId, Header, Reader)) {
        let mut bytes = self.partial.remove(&from).unwrap_or_default();
        part.append_to(&mut bytes);
        if header.flag != 0 {
            self.partial.insert(from, bytes);
        } else {
            let subject = Subject { topic: header.channel, tag: header.ticket };
            self.arrived.push_back(Message { from, subject, bytes });
        }
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.partial.remove(&peer);
    }
}

pub(super) fn send(
    outbox: &mut Outbox,
    to: PeerId,
    subject: Subject,
    mut bytes: &[u8],
) -> Position {
    let header = Header {
        kind: Header::MESSAGE,
        channel: subject.topic,
        ticket: subject.tag,
        ..Header::default()
    };
    loop {
        let (part, rest) = bytes.split_at(bytes.len().min(outbox.limits(to).piece));
        let mut packet = outbox.packet();
        packet.bytes.extend_from_slice(part);
        let position =
            outbox.send(to, Header { flag: (!rest.is_empty()).into(), ..header }, packet);
        if rest.is_empty() {
            return position;
        }
        bytes = rest;
    }
}
