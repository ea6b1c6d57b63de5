//! The memory of a dynamic window.
//!
//! The runtime takes only disjoint regions, so an attachment that overlaps others shares their
//! pieces, and adds a piece for each gap between them.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;

use onesided_c::{onesided_window_attach, onesided_window_detach};

use super::Window;
use super::table::window;
use crate::entry::entry;
use crate::failure::{Result, ensure, failure, status};
use crate::host::sys::*;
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
}

impl Window {
    fn check_dynamic(&self) -> Result {
        let is_dynamic = self.facts.flavor == MPI_WIN_FLAVOR_DYNAMIC as c_int;
        ensure!(is_dynamic, RMA_FLAVOR, "the window is not dynamic");
        Ok(())
    }

    /// # Safety
    /// The memory stays valid until it is detached.
    unsafe fn attach(&self, range: Range<usize>) -> Result {
        let mut all = self.attachments.lock();
        if let Some((start, piece)) = all.overlapping(range.clone()).next() {
            let other = *start..piece.end;
            let refusal =
                failure!(RMA_ATTACH, "{range:#x?} overlaps {other:#x?}, which is attached already");
            self.excuse(refusal, Bend::OverlappingAttachment)?;
        }
        for gap in all.gaps(range.clone()) {
            // SAFETY: the gap is a part of the caller's memory.
            status(unsafe { onesided_window_attach(self.raw(), gap.start as _, gap.len()) })?;
            all.pieces.insert(gap.start, Piece { end: gap.end, attachments: 0 });
        }
        all.overlapping(range.clone()).for_each(|(_, piece)| piece.attachments += 1);
        let ends = all.ends.entry(range.start).or_default();
        ends.insert(ends.partition_point(|&end| end >= range.end), range.end);
        Ok(())
    }

    fn detach(&self, start: usize) -> Result {
        let mut all = self.attachments.lock();
        let Some(end) = all.ends.get_mut(&start).and_then(Vec::pop) else {
            drop(all);
            let refusal = failure!(RMA_ATTACH, "no region is attached at {start:#x}");
            return self.excuse(refusal, Bend::DetachOfNothing);
        };
        if all.ends[&start].is_empty() {
            all.ends.remove(&start);
        }
        let mut unused = Vec::new();
        for (&start, piece) in all.overlapping(start..end) {
            piece.attachments -= 1;
            unused.extend((piece.attachments == 0).then_some(start));
        }
        unused.into_iter().try_for_each(|start| {
            all.pieces.remove(&start);
            status(onesided_window_detach(self.raw(), start as _))
        })
    }
}

entry! {
    #[blame(Window(win))]
    fn MPI_Win_attach(win: MPI_Win, base: *mut c_void, size: MPI_Aint) {
        let (window, start) = (window(win)?, base as usize);
        ensure!(size >= 0, SIZE, "the size {size} is negative");
        window.check_dynamic()?;
        window.attach(start..start.saturating_add(size as usize))
    }

    #[blame(Window(win))]
    fn MPI_Win_detach(win: MPI_Win, base: *const c_void) {
        let window = window(win)?;
        window.check_dynamic()?;
        window.detach(base as usize)
    }
}
