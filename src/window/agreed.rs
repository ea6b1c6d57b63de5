//! What the ranks of a window agreed on, by which another rank's card becomes a part.

use super::offer::Card;
use super::part::{Part, first_tick};
use crate::data::LentMut;
use crate::error::Result;
use crate::ranks::peer;
use crate::transport::{Access, Terms};
use crate::wait::Runtime;

/// What all ranks of a window agreed on at its creation.
#[derive(Clone, Copy)]
pub(crate) struct Agreed {
    /// On all its ranks: the first of them in the upper half, and its count of windows in the lower.
    pub id: u64,
    /// Whether some cards are fetched on first use, from all ranks' directories.
    pub is_listed: bool,
    pub shared: bool,
    pub dynamic: bool,
    pub terms: Terms,
    /// Whether neighbours can map this rank's own part.
    pub is_shareable: bool,
    /// The first of this rank's [words](super::words::presence) in each neighbour's part.
    pub presence: usize,
}

impl Agreed {
    /// Opens the part of `rank`, whose number in the job is `in_job`. In a shared window, `segment` is
    /// its memory.
    pub(super) fn open(
        self,
        runtime: &Runtime,
        (rank, in_job, seat): (usize, usize, Option<usize>),
        card: &Card,
        segment: Option<LentMut>,
    ) -> Result<Part> {
        let (host, transport) = (&runtime.ranks.host, &runtime.transport);
        let owner = transport.rank(peer(in_job));
        let region =
            transport.open(owner, &card.descriptor()?, self.terms, (segment, self.presence))?;
        // Frames can be held back until a post, but loads and stores cannot.
        let theirs = self.terms.access_from(host.distance(in_job), self.is_shareable);
        let awaits_post = theirs.contains(Access::HELD_BACK) && segment.is_none();
        Ok(Part::new(region, (rank, seat), card.offer.unit, awaits_post, first_tick(runtime)))
    }
}
