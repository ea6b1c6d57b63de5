//! Where the target's answers go.

use std::collections::VecDeque;

use crate::data::copy;
use crate::error::{Result, error};
use crate::protocol::Ticket;
use crate::protocol::frame::{Malformed, Reader, Reply};
use crate::route::Losses;
use crate::route::transfer::Stream;

/// A result buffer, which stays valid until its read is complete.
pub(super) enum Sink {
    Block(*mut u8),
    Stream(Box<Stream>),
}

struct Read {
    ticket: Ticket,
    request: Option<Ticket>,
    sink: Sink,
    missing: usize,
}

#[derive(Default)]
pub(crate) struct Reads {
    pending: VecDeque<Read>,
    pub losses: Losses,
}

impl Reads {
    #[inline(always)]
    pub(super) fn expect(
        &mut self,
        ticket: Ticket,
        request: Option<Ticket>,
        sink: Sink,
        len: usize,
    ) {
        self.pending.extend(std::iter::once(Read { ticket, request, sink, missing: len }));
    }

    pub(super) fn oldest(&self) -> Option<Ticket> {
        self.pending.front().map(|read| read.ticket)
    }

    pub(super) fn receive(&mut self, mut records: Reader, from: usize) -> Result<(), Malformed> {
        while !records.is_empty() {
            match records.reply()? {
                Reply::Data(data) => self.fill(Some(data.as_ptr()), data.len())?,
                Reply::Refusal { address, skipped } => {
                    self.note_refusal(address, skipped > 0, from);
                    self.fill(None, skipped)?;
                }
            }
        }
        Ok(())
    }

    /// Copies the next `len` bytes from `data` to the oldest reads, or else skips them.
    #[inline(always)]
    fn fill(&mut self, mut data: Option<*const u8>, mut len: usize) -> Result<(), Malformed> {
        while len > 0 {
            let read = self.pending.front_mut().ok_or(Malformed)?;
            let part = read.missing.min(len);
            // SAFETY: the sink has room for its missing bytes, and `data` holds `len`.
            unsafe {
                match (&mut read.sink, data) {
                    (Sink::Block(into), Some(data)) => copy(*into, data, part),
                    (Sink::Stream(stream), Some(data)) => stream.write(data, part),
                    (Sink::Stream(stream), None) => stream.skip(part),
                    (Sink::Block(_), None) => {}
                }
            }
            (len, data) = (len - part, data.map(|data| data.wrapping_add(part)));
            read.missing -= part;
            match &mut read.sink {
                _ if read.missing == 0 => drop(self.pending.pop_front()),
                Sink::Block(into) => *into = into.wrapping_add(part),
                Sink::Stream(_) => {}
            }
        }
        Ok(())
    }

    #[cold]
    fn note_refusal(&mut self, address: usize, of_read: bool, from: usize) {
        let error = error!(
            Range,
            "rank {from} refused an access at {address:#x}: it has not attached all of that memory"
        );
        let request = self.pending.front().filter(|_| of_read).and_then(|read| read.request);
        self.losses.record(error, request);
    }

    pub(super) fn abandon(&mut self) {
        self.pending.clear();
    }
}
