//! Where the target's answers go.

use std::collections::VecDeque;

use crate::data::{LentMut, StreamMut, fence_streams};
use crate::protocol::Ticket;
use crate::protocol::frame::{Location, Malformed, Reader, Reply};
use crate::protocol::lock::Queue;

pub(super) enum Destination {
    Block(LentMut),
    Stream(Box<StreamMut>),
    PastTheCache(Box<StreamMut>),
    /// Kept here until it is taken.
    Location,
    /// Its request has been stopped.
    Nowhere,
}

struct Read {
    ticket: Ticket,
    request: Option<Ticket>,
    into: Destination,
    missing: usize,
}

#[derive(Default)]
pub(super) struct Reads {
    pending: VecDeque<Read>,
    location: Vec<u8>,
    /// By queue, whether the target has called this origin.
    pub turns: [bool; Queue::ALL.len()],
}

impl Reads {
    #[inline(always)]
    pub fn expect(
        &mut self,
        ticket: Ticket,
        request: Option<Ticket>,
        into: Destination,
        len: usize,
    ) {
        self.pending.extend(std::iter::once(Read { ticket, request, into, missing: len }));
    }

    #[inline(always)]
    pub fn has_spare_room(&self) -> bool {
        self.pending.len() < self.pending.capacity()
    }

    pub fn put_latest_first(&mut self) {
        self.pending.rotate_right(1);
    }

    /// Drops what is still to come for a read, of which so many bytes will never be asked for.
    pub fn discard(&mut self, ticket: Ticket, unasked: usize) {
        let Ok(place) = self.pending.binary_search_by_key(&ticket, |read| read.ticket) else {
            return;
        };
        let read = &mut self.pending[place];
        (read.into, read.missing) = (Destination::Nowhere, read.missing.saturating_sub(unasked));
        if read.missing == 0 {
            self.pending.remove(place);
        }
    }

    pub fn oldest(&self) -> Option<Ticket> {
        self.pending.front().map(|read| read.ticket)
    }

    pub fn take_location(&mut self) -> Option<Location> {
        let location = bytemuck::try_pod_read_unaligned(&self.location).ok()?;
        self.location.clear();
        Some(location)
    }

    /// `refused` gets the address of each refusal, and its request if it was of a read.
    pub fn receive(
        &mut self,
        mut records: Reader,
        mut refused: impl FnMut(usize, Option<Ticket>),
    ) -> Result<(), Malformed> {
        while !records.is_empty() {
            match records.reply()? {
                Reply::Data(data) => self.fill(Some(data), data.len())?,
                Reply::Turn(queue) => self.turns[queue as usize] = true,
                Reply::Refusal { address, skipped } => {
                    let read = self.pending.front().filter(|_| skipped > 0);
                    refused(address, read.and_then(|read| read.request));
                    self.fill(None, skipped)?;
                }
            }
        }
        Ok(())
    }

    /// Copies the `len` bytes of `data` to the oldest reads, or else skips as many.
    #[inline(always)]
    fn fill(&mut self, mut data: Option<&[u8]>, mut len: usize) -> Result<(), Malformed> {
        while len > 0 {
            let read = self.pending.front_mut().ok_or(Malformed)?;
            let part = read.missing.min(len);
            match (&mut read.into, data.as_mut().and_then(|data| data.split_off(..part))) {
                (Destination::Block(rest), Some(bytes)) => {
                    rest.split_off(part).copy_from(bytes.into())
                }
                (Destination::Block(rest), None) => _ = rest.split_off(part),
                (Destination::Stream(stream), Some(bytes)) => stream.write(bytes.into()),
                (Destination::PastTheCache(stream), Some(bytes)) => {
                    // SAFETY: the fence follows.
                    unsafe { stream.stream_unfenced(bytes.into()) };
                    fence_streams();
                }
                (Destination::Stream(stream) | Destination::PastTheCache(stream), None) => {
                    stream.skip(part)
                }
                (Destination::Nowhere, _) => {}
                (Destination::Location, bytes) => self.location.extend(bytes.ok_or(Malformed)?),
            }
            (len, read.missing) = (len - part, read.missing - part);
            if read.missing == 0 {
                self.pending.pop_front();
            }
        }
        Ok(())
    }
}
