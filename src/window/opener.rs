//! Turns another rank's card into a part of the window.

use super::offer::Card;
use super::part::Part;
use crate::data::LentMut;
use crate::error::Result;
use crate::ranks::{Host, peer};
use crate::transport::{Access, Engine, Terms};

#[derive(Clone, Copy)]
pub(super) struct Opener {
    pub terms: Terms,
    /// Whether neighbours can map this rank's own part.
    pub is_shareable: bool,
}

/// A rank of the window.
pub(super) struct Member {
    pub rank: usize,
    pub in_job: usize,
    pub seat: Option<usize>,
    /// Its memory, in a shared window.
    pub segment: Option<LentMut>,
}

impl Opener {
    pub fn open(
        self,
        member: Member,
        card: &Card,
        host: &Host,
        transport: &Engine,
    ) -> Result<Part> {
        let Member { rank, in_job, seat, segment } = member;
        let region = transport.open(
            transport.rank(peer(in_job)),
            &card.descriptor()?,
            self.terms,
            segment,
        )?;
        // Frames can be held back until a post, but loads and stores cannot.
        let theirs = self.terms.access_from(host.distance(in_job), self.is_shareable);
        let awaits_post = theirs.contains(Access::HELD_BACK) && segment.is_none();
        Ok(Part::new(region, (rank, seat), card.offer.unit, awaits_post))
    }
}
