//! The carrier between two ranks of one host: a ring in each one's arena, for the other to read.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::sync::{Arc, OnceLock};

use super::carrier::{Alert, Carrier, Deliver, Ending, Limits};
use super::ring;
use crate::data::Span;
use crate::network::PeerId;
use crate::platform::{FileRange, Neighbour, QuickMutex, View};
use crate::protocol::frame::Reader;

pub(in crate::transport) struct NeighbourRings {
    process: Arc<Neighbour>,
    me: PeerId,
    ring_size: usize,
    /// With its place, until the reader has been told of that.
    writer: QuickMutex<(ring::Writer, Option<FileRange>)>,
    reader: OnceLock<ring::Reader>,
}

impl NeighbourRings {
    /// The ring is untouched memory that is never freed, since that would erase a last message.
    pub fn new(process: Arc<Neighbour>, me: PeerId, (place, ring): (FileRange, View)) -> Self {
        let ring_size = place.len();
        let writer = QuickMutex::new((ring::Writer::new(ring, ring_size), Some(place)));
        Self { process, me, ring_size, writer, reader: OnceLock::new() }
    }

    /// Takes up the ring that the neighbour has announced. False if that has to be tried again, for
    /// want of address space.
    pub fn adopt(&self, place: FileRange) -> bool {
        let Ok(memory) = self.process.map(place) else { return !self.process.is_alive() };
        self.reader.get_or_init(|| ring::Reader::new(memory, place.len()));
        true
    }
}

impl Carrier for NeighbourRings {
    fn limits(&self) -> Limits {
        Limits::of_ring(self.ring_size)
    }

    fn is_memory(&self) -> bool {
        true
    }

    fn write(&self, front: &[u8], back: Span) -> bool {
        let (ring, unannounced) = &mut *self.writer.lock();
        // The reader may have too many new rings to take note of this one yet.
        unannounced
            .take_if(|place| self.process.header().announce_ring(self.me.0 as usize, *place));
        unannounced.is_none() && ring.write(front, back)
    }

    fn alert(&self, whom: Alert) {
        fence(SeqCst);
        match whom {
            Alert::Waiters => self.process.wake_waiters(),
            Alert::Anybody => self.process.wake(),
        }
    }

    fn receive(&self, deliver: Deliver) -> Result<bool, Ending> {
        let Some(ring) = self.reader.get() else { return Ok(false) };
        ring.read(|frame| deliver(Reader::new(frame, &[]))).map_err(|_| "its ring was overwritten")
    }

    fn needs_polling(&self) -> bool {
        self.reader.get().is_some()
    }
}
