//! The ranks known to be dead.

use std::fmt::Display;

use crate::error::{Error, error};
use crate::link::Outbox;
use crate::protocol::frame::Header;

#[derive(Default)]
pub(crate) struct Failures {
    /// In the order in which they were noticed, each with the error that names it.
    dead: Vec<(usize, Error)>,
    /// Once the runtime has ended, every rank is out of reach.
    ended: Option<Error>,
}

impl Failures {
    pub fn is_empty(&self) -> bool {
        self.dead.is_empty() && self.ended.is_none()
    }

    pub fn of(&self, rank: usize) -> Option<&Error> {
        self.first(|dead| dead == rank)
    }

    /// The earliest death among some ranks, which is the likeliest cause of the later ones.
    pub fn first(&self, among: impl Fn(usize) -> bool) -> Option<&Error> {
        self.dead
            .iter()
            .find(|(rank, _)| among(*rank))
            .map(|(_, error)| error)
            .or(self.ended.as_ref())
    }

    pub(super) fn end(&mut self, error: Error) {
        self.ended = Some(error);
    }

    /// Returns the error that names the rank, if its death is news.
    pub(super) fn record(&mut self, rank: usize, cause: impl Display) -> Option<Error> {
        if self.of(rank).is_some() {
            return None;
        }
        let error = death_of(rank, cause);
        self.dead.push((rank, error.clone()));
        Some(error)
    }

    /// Tells the ranks at distances 1, 2, 4 and so on, which pass it on, so all know in log p hops.
    pub(super) fn spread(&self, dead: usize, me: usize, size: usize, outbox: &mut Outbox) {
        for distance in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < size)
        {
            let mut successors = (me + distance..me + size).map(|rank| rank % size);
            if let Some(listener) = successors.find(|&rank| self.of(rank).is_none()) {
                let packet = outbox.packet();
                outbox.send(
                    listener,
                    Header { kind: Header::OBITUARY, source: dead as u32, ..Header::default() },
                    packet,
                );
            }
        }
    }
}

pub(super) fn death_of(rank: usize, cause: impl Display) -> Error {
    error!(PeerFailed, "rank {rank} has failed ({cause})").about(rank)
}
