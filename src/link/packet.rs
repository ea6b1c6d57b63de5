//! A message under construction.

use bytemuck::{Pod, Zeroable};

use crate::protocol::frame::Header;

/// Goes in front of a message over UCX, which names no sender and promises no order.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Envelope {
    pub from: u32,
    pub sequence: u32,
}

const ENVELOPE: usize = size_of::<Envelope>();
const PREAMBLE: usize = ENVELOPE + size_of::<Header>();

/// Where the frames of one window go.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    /// The receiver's rank in the job.
    pub rank: usize,
    /// The receiver's id of the window.
    pub window: u32,
    /// The sender's rank in the window.
    pub source: u32,
}

impl Address {
    pub fn header(self, kind: u16) -> Header {
        Header { kind, window: self.window, source: self.source, ..Header::default() }
    }
}

pub(crate) struct Packet {
    /// Room for the envelope and the header, then the records.
    pub bytes: Vec<u8>,
    /// The last record's data, if it is sent from where it lies.
    pub(super) lent: (*const u8, usize),
}

impl Packet {
    /// The most bytes of records that may precede lent data. UCX sends them as the header.
    pub const LENDING_ROOM: usize = 64 - PREAMBLE;

    pub(super) fn new(mut bytes: Vec<u8>) -> Self {
        bytes.clear();
        bytes.extend_from_slice(&[0; PREAMBLE]);
        Self { bytes, lent: (std::ptr::null(), 0) }
    }

    /// The bytes of records so far, less any that are lent.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - PREAMBLE
    }

    /// Appends `len` bytes.
    ///
    /// # Safety
    /// The caller writes them all before the packet is used again.
    #[inline(always)]
    pub unsafe fn append(&mut self, len: usize) -> *mut u8 {
        self.bytes.reserve(len);
        let end = self.bytes.len();
        // SAFETY: the room was just reserved, and the caller fills it.
        unsafe {
            self.bytes.set_len(end + len);
            self.bytes.as_mut_ptr().add(end)
        }
    }

    /// Ends the packet with bytes that are not copied.
    ///
    /// # Safety
    /// They stay readable until the outbox has released the packet.
    pub unsafe fn lend(&mut self, data: *const u8, len: usize) {
        debug_assert!(self.len() <= Self::LENDING_ROOM);
        self.lent = (data, len);
    }

    #[inline]
    pub fn lent_len(&self) -> usize {
        self.lent.1
    }

    pub(super) fn address(&mut self, envelope: Envelope, header: Header) {
        self.bytes[..ENVELOPE].copy_from_slice(bytemuck::bytes_of(&envelope));
        self.bytes[ENVELOPE..PREAMBLE].copy_from_slice(bytemuck::bytes_of(&header));
    }

    /// The envelope, and the frame up to its lent data.
    pub(super) fn split(&self) -> (&[u8], &[u8]) {
        self.bytes.split_at(ENVELOPE)
    }
}
