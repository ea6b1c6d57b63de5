//! A peer that has shown a secret, and the regions that it has open.

use std::os::fd::AsFd;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::exports::Exports;
use super::greeting::Refusal;
use super::handle::Key;
use super::message::{Means, Message, Wishes};
use super::screen::{Rules, next_slice};
use crate::memory::own_process_at;
use crate::network::PeerId;
use crate::protocol::frame::{Header, Malformed, RECORD_OVERHEAD, Reader};
use crate::transport::{Engine, Line};

const MOST_GRANTS: usize = 1 << 16;
/// How many frames or slices one peer gets in before the others have a turn.
const BURST: usize = 8;
/// The bytes that a slice covers: what is worth a system call, or a part of a ring.
const STREAM_SLICE: usize = 256 << 10;
const RING_SLICE: usize = 32 << 10;
/// A frame's header, and the head of one plain record.
const FRONT: usize = size_of::<Header>() + 16;

pub(super) struct Visitor {
    pub line: Rc<Line>,
    desk: Desk,
    /// The records of a frame that are left for later slices, from `held_from` on.
    held: Vec<u8>,
    held_from: usize,
    held_header: Header,
    /// Takes a frame out of its sender's reach.
    copy: Vec<u8>,
}

struct Desk {
    peer: PeerId,
    grants: FxHashMap<u32, Grant>,
}

struct Grant {
    export: u64,
    /// The transport's id of the region.
    region: u32,
    rules: Rules,
    has_keys: bool,
    /// The header of the last frame that was wholly applied.
    applied: Header,
}

impl Visitor {
    pub fn new(peer: PeerId, line: Rc<Line>) -> Self {
        let (grants, held, held_from, held_header, copy) = Default::default();
        Self { line, desk: Desk { peer, grants }, held, held_from, held_header, copy }
    }

    /// Applies some of what the peer has sent, unless replies wait for it. True if there was any.
    #[inline]
    pub fn serve(
        &mut self,
        exports: &mut Exports,
        transport: &mut Engine,
    ) -> Result<bool, Malformed> {
        for turn in 0..BURST {
            if !(transport.has_sent(self.desk.peer, None) && self.step(exports, transport)?) {
                return Ok(turn > 0);
            }
            transport.pump();
        }
        Ok(true)
    }

    #[inline]
    fn step(&mut self, exports: &mut Exports, transport: &mut Engine) -> Result<bool, Malformed> {
        let Self { line, desk, held, held_from, held_header, copy } = self;
        if *held_from < held.len() {
            let records = Reader::new(&held[*held_from..], &[]);
            *held_from += desk.apply(*held_header, records, transport)?;
            return Ok(true);
        }
        let mut outcome = Ok(());
        let received = line.receive(|frame| {
            let mut frame =
                if line.is_shared() { secure(frame, copy) } else { Reader::new(frame, &[]) };
            outcome = frame.read::<Header>().and_then(|header| match header.kind {
                Header::REQUEST => {
                    let applied = desk.apply(header, frame, transport)?;
                    (*held_from, *held_header) = (0, header);
                    held.clear();
                    held.extend_from_slice(frame.parts()[0].get(applied..).unwrap_or_default());
                    Ok(())
                }
                Header::MESSAGE => {
                    desk.hear(Message::read(header, &frame.to_vec())?, line, exports, transport)
                }
                _ => Err(Malformed),
            });
        })?;
        outcome.map(|()| received)
    }

    /// Tells the peer of a revocation. One with keys is served until it has given them up.
    pub fn revoke(&mut self, export: u64, transport: &mut Engine) {
        let Desk { peer, grants } = &mut self.desk;
        grants.retain(|&number, grant| {
            if grant.export == export {
                Message::Revoked.send(number, *peer, transport);
            }
            grant.export != export || grant.has_keys
        });
    }

    pub fn leave(self, exports: &mut Exports) {
        let keyed = self.desk.grants.values().filter(|grant| grant.has_keys);
        keyed.for_each(|grant| exports.return_keys(grant.export, true));
    }
}

/// A frame in shared memory could change between its check and its use. So all of it is copied, but
/// for the data of a frame that is one large write.
fn secure<'a>(frame: &'a [u8], copy: &'a mut Vec<u8>) -> Reader<'a> {
    let (front, back) = frame.split_at(frame.len().min(FRONT));
    copy.clear();
    copy.extend_from_slice(front);
    let mut probe = Reader::new(copy, back);
    let is_one_write = back.len() > RECORD_OVERHEAD
        && probe.read::<Header>().is_ok()
        && probe.record().is_ok()
        && probe.unread() == 0;
    if is_one_write {
        return Reader::new(copy, back);
    }
    copy.extend_from_slice(back);
    Reader::new(copy, &[])
}

impl Desk {
    /// Applies the next slice, and returns its length. Frames for a grant that has ended are dropped.
    fn apply(
        &mut self,
        header: Header,
        records: Reader,
        transport: &mut Engine,
    ) -> Result<usize, Malformed> {
        let Some(grant) = self.grants.get_mut(&header.region) else { return Ok(records.unread()) };
        let len = next_slice(records, grant.rules)?;
        let (region, channel) = (grant.region, header.channel);
        let frame = if len == records.unread() {
            // Confirming every frame lets the origin know what was done before a revocation.
            grant.applied = header;
            (self.peer, Header { region, flag: 1, ..header }, records)
        } else {
            let slice = Reader::new(records.parts()[0].get(..len).ok_or(Malformed)?, &[]);
            (self.peer, Header { region, channel, flag: 0, ..grant.applied }, slice)
        };
        transport.take_request(frame).map(|()| len)
    }

    #[cold]
    fn hear(
        &mut self,
        (number, message): (u32, Message),
        line: &Line,
        exports: &mut Exports,
        transport: &mut Engine,
    ) -> Result<(), Malformed> {
        match message {
            Message::Open(..) if self.grants.contains_key(&number) => return Err(Malformed),
            Message::Open(key, wishes) => {
                if let Err(refusal) = self.open((number, key, wishes), line, exports, transport) {
                    Message::Refused(refusal).send(number, self.peer, transport);
                }
            }
            Message::Close => {
                if let Some(grant) = self.grants.remove(&number).filter(|grant| grant.has_keys) {
                    exports.return_keys(grant.export, false);
                }
            }
            _ => return Err(Malformed),
        }
        Ok(())
    }

    fn open(
        &mut self,
        (number, key, wishes): (u32, Key, Wishes),
        line: &Line,
        exports: &mut Exports,
        transport: &mut Engine,
    ) -> Result<(), Refusal> {
        let listed = exports.unlock(key)?;
        if self.grants.len() >= MOST_GRANTS {
            return Err(Refusal::Full);
        }
        let export = &listed.export;
        let (len, writable, region) =
            (export.len as u64, export.writable, export.descriptor.region());
        let (descriptor, address) =
            (export.descriptor.to_bytes(), transport.network().address().to_vec());
        let fits = descriptor.len() + address.len() + RECORD_OVERHEAD <= line.piece();
        let means = match &export.file {
            Some(file) if wishes.mapped && line.send_file(file.as_fd()) => Means::File,
            _ if wishes.rdma && export.is_registered && fits => Means::Keys(&descriptor, &address),
            _ if wishes.mapped
                && line.is_shared()
                && own_process_at(line.socket.as_fd()).is_some() =>
            {
                export.loan_terms().map_or(Means::Frames, Means::Loan)
            }
            _ => Means::Frames,
        };
        let has_keys = matches!(means, Means::Keys(..));
        listed.was_mapped |= means == Means::File;
        if has_keys {
            listed.lend_keys();
        }
        let slice = if line.is_shared() { RING_SLICE } else { STREAM_SLICE };
        let rules = Rules { writable, piece: line.piece(), slice };
        let grant =
            Grant { export: key.number, region, rules, has_keys, applied: Header::default() };
        self.grants.insert(number, grant);
        Message::Granted { len, writable, means }.send(number, self.peer, transport);
        Ok(())
    }
}
