//! The carrier between two agents of one host: a pair of rings, and a Unix socket beside them.
//!
//! It shares nothing with any other, so a peer that stalls, dies or sends rubbish harms only its own.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::*, fence};

use rustix::io::Errno;

use super::carrier::{Alert, Carrier, Deliver, Ending, Limits};
use super::ring;
use crate::data::{Blocks, Span};
use crate::network::Edge;
use crate::platform::{AtomicWord, LINE, PassedFile, QuickMutex, SealedFile, Socket, View};
use crate::protocol::frame::{Header, RECORD_OVERHEAD, Reader};

const RING_SIZE: usize = 1 << 20;
/// The first page of the shared memory holds a word for each end, which says what should wake it.
const FLAGS: usize = 4096;
const MESSAGE: u64 = 1;
const MESSAGE_OR_ROOM: u64 = 2;

// The socket carries single bytes.
const WAKE_UP: u8 = 0;
const FILE: u8 = 1;

/// A frame's header, and the head of its first record.
const FRONT: usize = size_of::<Header>() + 16;

pub(crate) struct RingLine {
    pub socket: Socket,
    writer: QuickMutex<ring::Writer>,
    reader: ring::Reader,
    memory: View,
    /// The end that called may be sent files, and trusts the other not to change a frame.
    has_called: bool,
    is_readable: AtomicBool,
    /// Set once the far end has gone, and once all that it sent through the socket has been read.
    is_ending: AtomicBool,
    has_ended: AtomicBool,
    /// In the order of their arrival, with `None` for one that found no descriptor.
    files: QuickMutex<VecDeque<Option<PassedFile>>>,
    /// Takes a frame out of its sender's reach.
    copy: QuickMutex<Vec<u8>>,
}

impl RingLine {
    /// The zeroed memory that both ends map.
    pub const SHARED_SIZE: usize = FLAGS + 2 * RING_SIZE;

    pub fn new(socket: Socket, memory: View, has_called: bool) -> Self {
        let ring = |is_callers| memory.part(FLAGS + usize::from(is_callers) * RING_SIZE, RING_SIZE);
        let writer = QuickMutex::new(ring::Writer::new(ring(has_called), RING_SIZE));
        let reader = ring::Reader::new(ring(!has_called), RING_SIZE);
        let (is_readable, is_ending, has_ended, files, copy) = Default::default();
        Self {
            socket,
            writer,
            reader,
            memory,
            has_called,
            is_readable,
            is_ending,
            has_ended,
            files,
            copy,
        }
    }

    /// Sends a file ahead of the next frame. False if it cannot go.
    pub fn send_file(&self, file: &SealedFile) -> bool {
        self.socket.send_file(&[FILE], file)
    }

    /// The file that was sent ahead of the latest frame.
    pub fn take_file(&self) -> Option<PassedFile> {
        let mut files = self.files.lock();
        self.read_socket(&mut files);
        files.pop_front().flatten()
    }

    /// True if there may have been anything to read.
    #[inline]
    fn drain_socket(&self) -> bool {
        let is_readable = self.is_readable.load(Relaxed);
        let files = is_readable.then(|| self.files.try_lock()).flatten();
        files.into_iter().for_each(|mut files| self.read_socket(&mut files));
        is_readable
    }

    /// Reads up to the next file, or a few wake-ups.
    #[cold]
    fn read_socket(&self, files: &mut VecDeque<Option<PassedFile>>) {
        self.is_readable.store(false, SeqCst);
        let file = match self.socket.receive(&mut [0; 4096]) {
            Err(Errno::AGAIN) => return,
            Ok((1.., file)) => file.map(Some),
            Err(Errno::MFILE) => Some(None),
            Ok((0, _)) | Err(_) => return self.has_ended.store(true, SeqCst),
        };
        files.extend(file.filter(|_| self.has_called));
        self.is_readable.store(true, SeqCst);
    }

    fn wish_of(&self, has_called: bool) -> &AtomicWord {
        // SAFETY: the word is aligned, and lies in the first page, which `self` keeps mapped.
        unsafe { AtomicWord::from_ptr(self.memory.base().add(LINE * has_called as usize).cast()) }
    }

    /// Wakes the far end if it has asked for at least this much.
    fn wake_for(&self, wish: u64) {
        fence(SeqCst);
        let theirs = self.wish_of(!self.has_called);
        if theirs.load(SeqCst) >= wish && theirs.swap(0, SeqCst) != 0 {
            // A socket that is full has woken its reader already.
            let _ = self.socket.send(&[WAKE_UP]);
        }
    }
}

impl Carrier for RingLine {
    fn limits(&self) -> Limits {
        Limits::of_ring(RING_SIZE)
    }

    fn is_memory(&self) -> bool {
        true
    }

    fn write(&self, front: &[u8], back: Span) -> bool {
        // A message to a peer that has gone is dropped, so that none waits for room for ever.
        self.writer.lock().write(front, back) || self.is_ending.load(Relaxed)
    }

    fn write_blocks(&self, front: &[u8], back: Blocks) -> bool {
        self.writer.lock().write_blocks(front, back)
    }

    fn alert(&self, _: Alert) {
        self.wake_for(MESSAGE);
    }

    fn receive(&self, deliver: Deliver) -> Result<bool, Ending> {
        let has_ended = self.has_ended.load(Acquire);
        let read = self.reader.read(|frame| match self.has_called {
            true => deliver(Reader::new(frame, &[])),
            false => deliver(secure(frame, &mut self.copy.lock())),
        });
        if read.map_err(|_| "it sent a malformed frame")? {
            self.wake_for(MESSAGE_OR_ROOM);
        } else if has_ended && self.reader.is_empty() {
            return Err("its connection was lost");
        } else {
            return Ok(self.drain_socket());
        }
        Ok(true)
    }

    fn arm(&self, is_waiting: bool) {
        // A socket that has filled up with wake-ups would take no more.
        self.drain_socket();
        let wish = if is_waiting { MESSAGE_OR_ROOM } else { MESSAGE };
        self.wish_of(self.has_called).store(wish, SeqCst);
        fence(SeqCst);
    }

    fn note_edge(&self, edge: Edge) {
        self.is_readable.fetch_or(edge.readable || edge.ending, SeqCst);
        self.is_ending.fetch_or(edge.ending, SeqCst);
    }

    fn close(&self) {
        self.socket.shut_down();
    }
}

/// A frame in shared memory could change between its check and its use. So all of it is copied, but
/// for the data of a frame that is one large write.
fn secure<'a>(frame: &'a [u8], copy: &'a mut Vec<u8>) -> Reader<'a> {
    const HEADER: usize = size_of::<Header>();
    copy.clear();
    copy.extend_from_slice(&frame[..frame.len().min(FRONT)]);
    if let Some(described) =
        copy.get(HEADER..).and_then(|it| Reader::new(it, &[]).description_len())
        && let Some((front, data)) = frame.split_at_checked(HEADER + described)
        && data.len() > RECORD_OVERHEAD
    {
        copy.extend_from_slice(&front[FRONT..]);
        let mut probe = Reader::new(&copy[HEADER..], data);
        if probe.record().is_ok() && probe.unread() == 0 {
            return Reader::new(copy, data);
        }
    }
    copy.extend_from_slice(&frame[copy.len()..]);
    Reader::new(copy, &[])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Axis, Grid, Run, Runs};
    use crate::protocol::{Action, frame};

    /// How many bytes of the frame are still read from where it lies.
    fn left_in_place(frame: &[u8]) -> usize {
        let mut copy = Vec::new();
        let reader = secure(frame, &mut copy);
        assert_eq!(reader.to_vec(), frame);
        let [front, back] = reader.parts();
        assert!(!frame.as_ptr_range().contains(&front.as_ptr()));
        back.len()
    }

    #[test]
    fn only_the_data_of_a_lone_write_stays_where_its_sender_can_change_it() {
        let rows = [Axis { count: 4, stride: 2000 }, Axis::UNIT, Axis::UNIT];
        let runs = [Run { offset: 5000, len: 1000 }, Run { offset: 0, len: 3000 }];
        let mut frames = [(); 3].map(|()| vec![0; size_of::<Header>()]);
        frame::write_access(&mut frames[0], Action::Put, &Grid::contiguous(0, 4000));
        frame::write_access(
            &mut frames[1],
            Action::Put,
            &Grid { offset: 0, block: 1000, axes: rows },
        );
        frame::write_runs(&mut frames[2], Action::Put, &Runs::new(0, &runs));
        for mut frame in frames {
            frame.extend([7; 4000]);
            assert_eq!(left_in_place(&frame), 4000);
            (0..frame.len()).for_each(|len| assert_eq!(left_in_place(&frame[..len]), 0));
            frame::write_access(&mut frame, Action::Get, &Grid::contiguous(0, 8));
            assert_eq!(left_in_place(&frame), 0);
        }
    }
}
