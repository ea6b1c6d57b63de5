//! A connection to one peer that is not trusted: a TCP socket, or a Unix socket and two rings.
//!
//! It shares nothing with any other, so a peer that stalls, dies or sends rubbish harms only its own.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{Ordering::SeqCst, fence};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::limits::Limits;
use super::packet::Packet;
use super::ring;
use crate::memory::{Uninherited, receive_file, send_file};
use crate::platform::{AtomicWord, LINE, View};
use crate::protocol::frame::Malformed;

const STREAM: Limits =
    Limits { frame: 16 << 10, lend: 2 << 10, piece: 256 << 10, eager: true, streams: true };
const RINGS: Limits = Limits { streams: true, ..Limits::RING };
const RING_SIZE: usize = 256 << 10;
/// The first page of the shared memory holds a flag for each end, set while that sleeps.
const FLAGS: usize = 4096;

/// In a stream, each frame follows its length.
const PREFIX: usize = size_of::<u64>();
/// A piece, and the heads and runs that may come with it.
const LONGEST_FRAME: usize = STREAM.piece + (16 << 10);
/// A stream is read up to here, and then only to the end of a frame, so that none has to be moved.
const LAP: usize = 256 << 10;
/// Half of the parts that one call takes.
const PACKETS_PER_CALL: usize = 512;

// Beside rings, the socket carries single bytes.
const WAKE_UP: u8 = 0;
const FILE: u8 = 1;

/// A socket that never blocks. Its user tells it of the edges that `epoll` reports.
pub(crate) struct Socket {
    open: Uninherited<OwnedFd>,
    readable: Cell<bool>,
    writable: Cell<bool>,
    /// Set once the far end has gone, though what it sent may yet be read.
    ending: Cell<bool>,
}

impl Socket {
    pub fn new(open: Uninherited<OwnedFd>) -> Self {
        Self { open, readable: true.into(), writable: true.into(), ending: false.into() }
    }

    pub fn note_edge(&self, readable: bool, ending: bool) {
        self.ending.update(|before| before || ending);
        self.readable.update(|before| before || readable || ending);
        self.writable.set(true);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.open.as_fd()
    }
}

pub(crate) struct Line {
    pub socket: Socket,
    /// Set once all that the far end sent through the socket has been read.
    ended: Cell<bool>,
    way: Way,
}

enum Way {
    Stream { input: RefCell<Input>, sent: Cell<usize> },
    Rings(Box<Rings>),
}

/// The bytes from `start` to `end` have been read but not taken.
struct Input {
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
}

struct Rings {
    writer: RefCell<ring::Writer>,
    reader: RefCell<ring::Reader>,
    memory: View,
    /// Which end this is: 0 or 1.
    side: usize,
    /// In the order of their arrival, with `None` for one that found no descriptor.
    files: RefCell<VecDeque<Option<OwnedFd>>>,
}

impl Rings {
    fn asleep(&self, side: usize) -> &AtomicWord {
        // SAFETY: the word is aligned, and lies in the first page, which `self` keeps mapped.
        unsafe { AtomicWord::from_ptr(self.memory.base().add(side * LINE).cast()) }
    }
}

impl Line {
    /// The zeroed memory that both ends of a pair of rings map.
    pub const SHARED_SIZE: usize = FLAGS + 2 * RING_SIZE;

    pub fn over_stream(socket: Socket) -> Self {
        let buffer = vec![0; LAP + PREFIX + LONGEST_FRAME].into();
        let input = Input { buffer, start: 0, end: 0 }.into();
        Self { socket, ended: false.into(), way: Way::Stream { input, sent: 0.into() } }
    }

    /// Only the end that called may be sent files.
    pub fn over_rings(socket: Socket, memory: View, has_called: bool) -> Self {
        let side = usize::from(has_called);
        let ring = |side| memory.part(FLAGS + side * RING_SIZE, RING_SIZE);
        let writer = ring::Writer::new(ring(side), RING_SIZE).into();
        let reader = ring::Reader::new(ring(1 - side), RING_SIZE).into();
        let rings = Rings { writer, reader, memory, side, files: RefCell::default() };
        Self { socket, ended: false.into(), way: Way::Rings(Box::new(rings)) }
    }

    /// Whether the far end is on this host, and can change a frame while it is being read.
    pub fn is_shared(&self) -> bool {
        matches!(self.way, Way::Rings(_))
    }

    pub(in crate::transport) fn limits(&self) -> Limits {
        if self.is_shared() { RINGS } else { STREAM }
    }

    /// No record may cover more than this.
    pub fn piece(&self) -> usize {
        self.limits().piece
    }

    /// Whether nothing more will come, once [`Self::receive`] finds nothing.
    pub fn has_ended(&self) -> bool {
        self.ended.get()
    }

    /// Returns how many of the packets have left. Those to a peer that has gone are dropped.
    pub(super) fn send(&self, packets: &mut VecDeque<Packet>) -> usize {
        match &self.way {
            _ if self.socket.ending.get() => packets.len(),
            Way::Stream { sent, .. } => self.send_to_stream(packets, sent),
            Way::Rings(rings) => {
                let mut writer = rings.writer.borrow_mut();
                let write = |packet: &&Packet| writer.write(packet.split().1, packet.lent);
                let written = packets.iter().take_while(write).count();
                fence(SeqCst);
                let asleep = rings.asleep(1 - rings.side);
                if written > 0 && asleep.load(SeqCst) != 0 && asleep.swap(0, SeqCst) != 0 {
                    // A socket that is full has woken its reader already.
                    let _ = send(&self.socket, &[WAKE_UP], SendFlags::NOSIGNAL);
                }
                written
            }
        }
    }

    /// `sent` is how much of the first packet left earlier.
    fn send_to_stream(&self, packets: &mut VecDeque<Packet>, sent: &Cell<usize>) -> usize {
        let (mut whole, mut parts) = (0, Vec::new());
        while whole < packets.len() && self.socket.writable.get() {
            parts.clear();
            let mut skip = sent.get();
            for mut part in
                packets.range_mut(whole..).take(PACKETS_PER_CALL).flat_map(Packet::with_length)
            {
                skip -= part.split_off(skip.min(part.len())).len();
                parts.push(libc::iovec { iov_base: part.start().cast(), iov_len: part.len() });
            }
            let mut left = match send_parts(self.socket.as_fd(), &mut parts) {
                Ok(left) => left,
                Err(Errno::INTR) => continue,
                Err(Errno::AGAIN) => 0,
                Err(_) => {
                    // The reader then finds the end of the stream, whatever went wrong here.
                    let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
                    self.socket.note_edge(true, true);
                    return packets.len();
                }
            };
            for packet in parts.chunks(2).map(|pair| pair[0].iov_len + pair[1].iov_len) {
                if left < packet {
                    sent.update(|sent| sent + left);
                    self.socket.writable.set(false);
                    break;
                }
                (whole, left) = (whole + 1, left - packet);
                sent.set(0);
            }
        }
        whole
    }

    /// Sends a file ahead of the next frame. False if it cannot go.
    pub fn send_file(&self, file: BorrowedFd) -> bool {
        self.is_shared()
            && send_file(self.socket.as_fd(), &[FILE], file, SendFlags::DONTWAIT).is_ok()
    }

    /// The file that was sent ahead of the frame which is being read.
    pub fn take_file(&self) -> Option<OwnedFd> {
        let Way::Rings(rings) = &self.way else { return None };
        self.socket.readable.set(true);
        while rings.files.borrow().is_empty() && self.read_beside(rings) {}
        rings.files.borrow_mut().pop_front().flatten()
    }

    /// Has the next frame make the socket readable, as one in a stream does anyway.
    pub fn arm(&self) {
        if let Way::Rings(rings) = &self.way {
            rings.asleep(rings.side).store(1, SeqCst);
        }
    }

    /// Hands the next frame, if there is one, to `take`. True if anything was read.
    #[inline]
    pub fn receive(&self, take: impl FnOnce(&[u8])) -> Result<bool, Malformed> {
        match &self.way {
            Way::Stream { input, .. } => self.receive_from_stream(&mut input.borrow_mut(), take),
            Way::Rings(rings) => {
                Ok(rings.reader.borrow_mut().try_read(take)? || self.read_beside(rings))
            }
        }
    }

    /// Reads from the socket beside rings. True if there was something.
    #[inline]
    fn read_beside(&self, rings: &Rings) -> bool {
        if !self.socket.readable.get() || self.ended.get() {
            return false;
        }
        // A read stops at the byte that comes with a file.
        match receive_file(self.socket.as_fd(), &mut [0; 64]) {
            Err(Errno::AGAIN) => self.socket.readable.set(false),
            Ok((1.., None)) => {}
            Ok((1.., _)) | Err(Errno::MFILE) if rings.side == 0 => {}
            Ok((1.., file)) => rings.files.borrow_mut().push_back(file),
            Err(Errno::MFILE) => rings.files.borrow_mut().push_back(None),
            Ok((0, _)) | Err(_) => self.ended.set(true),
        }
        self.socket.readable.get()
    }

    #[inline]
    fn receive_from_stream(
        &self,
        input: &mut Input,
        take: impl FnOnce(&[u8]),
    ) -> Result<bool, Malformed> {
        let mut frame_end = input.frame_end()?;
        if frame_end > input.end {
            if !self.read_stream(input, frame_end) {
                return Ok(false);
            }
            frame_end = input.frame_end()?;
        }
        if frame_end <= input.end {
            take(&input.buffer[input.start + PREFIX..frame_end]);
            input.start = frame_end;
            if input.start == input.end {
                (input.start, input.end) = (0, 0);
            }
        }
        Ok(true)
    }

    fn read_stream(&self, input: &mut Input, frame_end: usize) -> bool {
        if !self.socket.readable.get() || self.ended.get() {
            return false;
        }
        let room = &mut input.buffer[input.end..frame_end.max(LAP)];
        match recv(&self.socket, &mut *room, RecvFlags::empty()) {
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => {
                self.socket.readable.set(false);
                return false;
            }
            Ok((0, _)) | Err(_) => self.ended.set(true),
            Ok((len, _)) => {
                // After a short read, more bytes make a new edge. The end may have made its own.
                self.socket.readable.set(len == room.len() || self.socket.ending.get());
                input.end += len;
            }
        }
        true
    }
}

impl Input {
    /// Where the first frame ends, or its prefix if that is not whole.
    #[inline]
    fn frame_end(&self) -> Result<usize, Malformed> {
        match self.buffer[self.start..self.end].first_chunk().copied().map(u64::from_le_bytes) {
            None => Ok(self.start + PREFIX),
            Some(len) if len <= LONGEST_FRAME as u64 => Ok(self.start + PREFIX + len as usize),
            Some(_) => Err(Malformed),
        }
    }
}

/// Others may be writing to the parts, so no slice may point to them.
fn send_parts(socket: BorrowedFd, parts: &mut [libc::iovec]) -> Result<usize, Errno> {
    // SAFETY: a zeroed header is an empty one, and the parts come from spans, which are readable.
    let sent = unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), parts.len() as _);
        libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL)
    };
    usize::try_from(sent)
        .map_err(|_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
}
