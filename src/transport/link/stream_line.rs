//! The carrier between two agents that share no memory: a TCP connection.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

use rustix::io::Errno;

use super::carrier::{Batch, Carrier, Deliver, Ending, Limits};
use super::packet::Packet;
use crate::network::Edge;
use crate::platform::{QuickMutex, Socket};
use crate::protocol::frame::Reader;

const LIMITS: Limits = Limits {
    frame: 16 << 10,
    lend: 2 << 10,
    packed: 64 << 10,
    piece: 256 << 10,
    short_piece: 256 << 10,
    eager: true,
    lends_runs: true,
};
/// Each frame follows its length.
const PREFIX: usize = size_of::<u64>();
/// A piece, and the heads and runs that may come with it.
const LONGEST_FRAME: usize = LIMITS.piece + (16 << 10);
/// The stream is read up to here, and then only to the end of a frame, so that none has to be moved.
const LAP: usize = 256 << 10;
/// Half of the parts that one call takes.
const PACKETS_PER_CALL: usize = 512;
/// How many frames or reads one peer gets in before the others have a turn.
const BURST: usize = 32;

pub(crate) struct StreamLine {
    pub socket: Socket,
    input: QuickMutex<Input>,
    /// How much of the first packet has left.
    sent: AtomicUsize,
    /// Each is cleared before a call that may find it untrue, so that no edge is missed.
    is_readable: AtomicBool,
    is_writable: AtomicBool,
    /// Set once the far end has gone, though what it sent may yet be read.
    is_ending: AtomicBool,
}

/// The bytes from `start` to `end` have been read but not taken.
struct Input {
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
}

impl StreamLine {
    pub fn new(socket: Socket) -> Self {
        let buffer = vec![0; LAP + PREFIX + LONGEST_FRAME].into();
        let input = QuickMutex::new(Input { buffer, start: 0, end: 0 });
        let (sent, is_readable, is_ending) = Default::default();
        Self { socket, input, sent, is_readable, is_writable: true.into(), is_ending }
    }

    /// Takes a frame, or reads towards one. False if neither can be done now.
    fn advance(&self, input: &mut Input, deliver: Deliver) -> Result<bool, Ending> {
        let frame_end = input.frame_end()?;
        if frame_end <= input.end {
            let is_taken =
                deliver(Reader::new(&input.buffer[input.start + PREFIX..frame_end], &[]));
            if is_taken {
                (input.start, input.end) =
                    if frame_end == input.end { (0, 0) } else { (frame_end, input.end) };
            }
            return Ok(is_taken);
        }
        if !(self.is_readable.load(Relaxed) && self.is_readable.swap(false, SeqCst)) {
            return Ok(false);
        }
        let room = &mut input.buffer[input.end..frame_end.max(LAP)];
        match self.socket.receive(room) {
            Err(Errno::AGAIN) => Ok(false),
            Ok((0, _)) | Err(_) => Err("its connection was lost"),
            Ok((len, _)) => {
                // After a short read, more bytes make a new edge. The end may have made its own.
                self.is_readable.fetch_or(len == room.len() || self.is_ending.load(SeqCst), SeqCst);
                input.end += len;
                Ok(true)
            }
        }
    }
}

impl Input {
    /// Where the first frame ends, or its prefix if that is not whole.
    #[inline]
    fn frame_end(&self) -> Result<usize, Ending> {
        match self.buffer[self.start..self.end].first_chunk().copied().map(u64::from_le_bytes) {
            None => Ok(self.start + PREFIX),
            Some(len) if len <= LONGEST_FRAME as u64 => Ok(self.start + PREFIX + len as usize),
            Some(_) => Err("it sent a malformed frame"),
        }
    }
}

impl Carrier for StreamLine {
    fn limits(&self) -> Limits {
        LIMITS
    }

    fn send(&self, batch: &mut Batch) {
        let mut parts = Vec::new();
        while !batch.packets.is_empty() && self.is_writable.swap(false, SeqCst) {
            parts.clear();
            let mut skip = self.sent.load(Relaxed);
            let packets = batch.packets.iter_mut().take(PACKETS_PER_CALL);
            for mut part in packets.flat_map(Packet::with_length) {
                skip -= part.split_off(skip.min(part.len())).len();
                parts.push(libc::iovec { iov_base: part.start().cast(), iov_len: part.len() });
            }
            // SAFETY: the parts come from spans, which are readable.
            let mut left = match unsafe { self.socket.send_parts(&parts) } {
                Ok(left) => left,
                Err(Errno::AGAIN) => return,
                Err(_) => {
                    // The packets are dropped, and the reader finds the end of the stream.
                    self.socket.shut_down();
                    self.note_edge(Edge { readable: true, ending: true });
                    return batch.sent(batch.packets.len());
                }
            };
            for packet in parts.chunks(2).map(|pair| pair[0].iov_len + pair[1].iov_len) {
                if left < packet {
                    self.sent.fetch_add(left, Relaxed);
                    return;
                }
                left -= packet;
                self.sent.store(0, Relaxed);
                batch.sent(1);
            }
            self.is_writable.store(true, SeqCst);
        }
    }

    fn receive(&self, deliver: Deliver) -> Result<bool, Ending> {
        let Some(mut input) = self.input.try_lock() else { return Ok(true) };
        for turn in 0..BURST {
            if !self.advance(&mut input, deliver)? {
                return Ok(turn > 0);
            }
        }
        Ok(true)
    }

    fn note_edge(&self, edge: Edge) {
        self.is_ending.fetch_or(edge.ending, SeqCst);
        self.is_readable.fetch_or(edge.readable || edge.ending, SeqCst);
        self.is_writable.store(true, SeqCst);
    }

    fn close(&self) {
        self.socket.shut_down();
    }
}
