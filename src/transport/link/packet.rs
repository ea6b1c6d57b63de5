//! A message under construction.

use bytemuck::{Pod, Zeroable};

use crate::data::{Lent, Span};
use crate::protocol::frame::Header;

/// Counts the messages sent to one peer, from 1.
pub(crate) type Position = u64;

/// Goes in front of a message over the network, which names no sender and promises no order.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(in crate::transport) struct Envelope {
    /// Random, and known to the job's ranks alone. A port may pass from one job to the next.
    pub job: u64,
    pub from: u32,
    pub sequence: u32,
}

const ENVELOPE: usize = size_of::<Envelope>();
const PREAMBLE: usize = ENVELOPE + size_of::<Header>();
/// The most bytes that may precede lent data on the network. UCX sends them as the header.
const LONGEST_HEADER: usize = 72;

/// Where the frames of one channel go, in either direction.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    /// The target's id of the region.
    pub region: u32,
    /// The origin's id of the channel.
    pub channel: u32,
}

impl Address {
    pub fn header(self, kind: u16) -> Header {
        Header { kind, region: self.region, channel: self.channel, ..Header::default() }
    }
}

pub(crate) struct Packet {
    /// Room for the envelope and the header, then the records.
    pub bytes: Vec<u8>,
    /// The last record's data, if it is sent from where it lies.
    pub(super) lent: Lent,
    pub(super) position: Position,
}

impl Packet {
    #[inline(always)]
    pub(super) fn new(mut bytes: Vec<u8>) -> Self {
        bytes.clear();
        bytes.extend_from_slice(&[0; PREAMBLE]);
        Self { bytes, lent: Lent::EMPTY, position: 0 }
    }

    /// The bytes of records so far, less any that are lent.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - PREAMBLE
    }

    /// Ends the packet with bytes that are not copied. The link says when it has released them.
    pub fn lend(&mut self, data: Lent) {
        self.lent = data;
    }

    #[inline]
    pub fn lent_len(&self) -> usize {
        self.lent.len()
    }

    pub(super) fn set_envelope(&mut self, envelope: Envelope) {
        self.bytes[..ENVELOPE].copy_from_slice(bytemuck::bytes_of(&envelope));
    }

    #[inline(always)]
    pub(super) fn set_header(&mut self, header: Header) {
        self.bytes[ENVELOPE..PREAMBLE].copy_from_slice(bytemuck::bytes_of(&header));
    }

    pub(super) fn end_loan(&mut self) {
        std::mem::replace(&mut self.lent, Lent::EMPTY).append_to(&mut self.bytes);
    }

    /// The two parts of a message in a stream, where its length takes the envelope's place.
    pub(super) fn with_length(&mut self) -> [Span<'_>; 2] {
        let len = (self.bytes.len() - ENVELOPE + self.lent_len()) as u64;
        let framed = &mut self.bytes[ENVELOPE - size_of_val(&len)..];
        framed[..size_of_val(&len)].copy_from_slice(&len.to_le_bytes());
        [(&*framed).into(), self.lent]
    }

    /// The envelope, and the frame up to its lent data.
    pub(super) fn split(&self) -> (&[u8], &[u8]) {
        self.bytes.split_at(ENVELOPE)
    }

    /// The two parts of a message on the network.
    pub(in crate::transport) fn header_and_payload(&self) -> (&[u8], Span<'_>) {
        debug_assert!(self.lent_len() == 0 || self.bytes.len() <= LONGEST_HEADER);
        let (envelope, frame) = self.split();
        if self.lent_len() == 0 { (envelope, frame.into()) } else { (&self.bytes, self.lent) }
    }
}
