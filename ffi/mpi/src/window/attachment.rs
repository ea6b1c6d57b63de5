//! The memory of a dynamic window.
//!
//! The runtime takes only disjoint regions, so an attachment that overlaps others shares their
//! pieces, and adds a piece for each gap between them.

use std::collections::BTreeMap;
use std::ops::Range;

use onesided::raw::Window;

use crate::blame::Blame;
use crate::failure::{Result, failure};
use crate::tolerance::Bend;

#[derive(Default)]
pub struct Attachments {
    /// The ends of the program's attachments by their start, the shortest last. A detach takes that
    /// one, so that no memory goes while the program may still count on it.
    ends: BTreeMap<usize, Vec<usize>>,
    /// What the runtime has, by start.
    pieces: BTreeMap<usize, Piece>,
}

struct Piece {
    end: usize,
    attachments: usize,
}

impl Attachments {
    /// The pieces that share bytes with `range`, from the last to the first.
    fn overlapping(&mut self, range: Range<usize>) -> impl Iterator<Item = (&usize, &mut Piece)> {
        let before_its_end = self.pieces.range_mut(..range.end).rev();
        before_its_end.take_while(move |(_, piece)| !range.is_empty() && piece.end > range.start)
    }

    fn gaps(&mut self, range: Range<usize>) -> Vec<Range<usize>> {
        let (mut gaps, mut end) = (Vec::new(), range.end);
        for (&start, piece) in self.overlapping(range.clone()) {
            gaps.push(piece.end..end);
            end = start;
        }
        gaps.push(range.start..end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// # Safety
    /// The memory stays valid until it is detached.
    pub unsafe fn attach(
        &mut self,
        core: &Window,
        range: Range<usize>,
        blame: &impl Blame,
    ) -> Result {
        if let Some((start, piece)) = self.overlapping(range.clone()).next() {
            let other = *start..piece.end;
            let refusal =
                failure!(RMA_ATTACH, "{range:#x?} overlaps {other:#x?}, which is attached already");
            Bend::OverlappingAttachment.excuse(refusal, blame)?;
        }
        for gap in self.gaps(range.clone()) {
            // SAFETY: the gap is a part of the caller's memory.
            unsafe { core.attach(gap.start as _, gap.len()) }?;
            self.pieces.insert(gap.start, Piece { end: gap.end, attachments: 0 });
        }
        self.overlapping(range.clone()).for_each(|(_, piece)| piece.attachments += 1);
        let ends = self.ends.entry(range.start).or_default();
        ends.insert(ends.partition_point(|&end| end >= range.end), range.end);
        Ok(())
    }

    pub fn detach(&mut self, core: &Window, start: usize, blame: &impl Blame) -> Result {
        let Some(end) = self.ends.get(&start).and_then(|ends| ends.last().copied()) else {
            let refusal = failure!(RMA_ATTACH, "no region is attached at {start:#x}");
            return Bend::DetachOfNothing.excuse(refusal, blame);
        };
        // The counts change last, so that a call that has timed out can be repeated.
        let unshared = self.overlapping(start..end).filter(|(_, piece)| piece.attachments == 1);
        for piece in Vec::from_iter(unshared.map(|(&start, _)| start)) {
            core.detach(piece as _)?;
            self.pieces.remove(&piece);
        }
        self.overlapping(start..end).for_each(|(_, piece)| piece.attachments -= 1);
        let ends = self.ends.entry(start).or_default();
        ends.pop();
        if ends.is_empty() {
            self.ends.remove(&start);
        }
        Ok(())
    }
}
