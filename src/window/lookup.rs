//! Finds a rank's part, and fetches its card if this is the first contact.

use super::offer::Card;
use super::part::Part;
use super::state::WindowState;
use crate::error::{Result, ensure, error};
use crate::ranks::Topic;
use crate::wait::{Core, Wait};

impl WindowState {
    /// It may wait, so the caller holds no lock.
    #[inline(always)]
    pub(crate) fn part(&self, rank: usize) -> Result<&Part> {
        self.parts.get(rank).map_or_else(|| self.fetch(rank), Ok)
    }

    /// Whether the two exchanged cards at the creation. If not, they are strangers.
    #[inline]
    pub(super) fn is_acquainted_with(&self, rank: usize) -> bool {
        self.parts.get(rank).is_some_and(|part| part.seat.is_some())
    }

    /// Fetches those of `ranks` that are in the window.
    #[inline]
    pub(crate) fn fetch_all(&self, ranks: &[usize]) -> Result<()> {
        if !self.agreed.is_listed {
            return Ok(());
        }
        let is_missing = |&rank: &usize| rank < self.size() && self.parts.get(rank).is_none();
        let missing = || ranks.iter().copied().filter(is_missing);
        // All answer at once, while they are awaited one by one.
        self.runtime.with_core(|core| {
            missing().try_for_each(|rank| self.try_fetch(rank, core).map(drop))
        })?;
        missing().try_for_each(|rank| self.fetch(rank).map(drop))
    }

    #[cold]
    fn fetch(&self, rank: usize) -> Result<&Part> {
        let size = self.size();
        ensure!(rank < size, Rank, "rank {rank} is not in the window, which has {size} ranks");
        let awaited = self.awaited("first contact", Some(rank));
        self.runtime.wait(awaited, Wait::new(), || {
            self.runtime.with_core(|core| self.try_fetch(rank, core)).transpose()
        })?
    }

    /// Queues a message for the directory of `rank`.
    pub(super) fn send_about(&self, topic: Topic, rank: usize, bytes: &[u8]) {
        topic.send(&self.runtime.transport, self.members.get(rank), self.agreed.id, bytes);
    }

    /// Asks for the card unless that has been done, and opens the part once it is there.
    fn try_fetch(&self, rank: usize, core: &mut Core) -> Result<Option<&Part>> {
        if let Some(part) = self.parts.get(rank) {
            return Ok(Some(part));
        }
        let (in_job, listing) = (self.members.get(rank), core.directory.get(self.agreed.id));
        let listing = listing.ok_or_else(|| error!(Epoch, "the window has been freed"))?;
        let card = match listing.cards.insert(in_job, None) {
            Some(Some(card)) => card,
            Some(None) => return Ok(None),
            None => {
                self.send_about(Topic::CardWanted, rank, &[]);
                return Ok(None);
            }
        };
        listing.cards.remove(&in_job);
        ensure!(!card.is_empty(), Protocol, "rank {in_job} does not have this window");
        let card = Card::read(rank, &card)?;
        let part = self.agreed.open(&self.runtime, (rank, in_job, None), &card, None)?;
        Ok(Some(self.parts.insert(part)))
    }
}
