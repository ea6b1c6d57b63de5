//! The memory that a rank exposes in a window, and the bounds check on it.

use std::ops::Range;

use bytemuck::Zeroable;

use crate::data::Grid;
use crate::memory::RangeMap;
use crate::platform::Registration;
use crate::protocol::frame::Location;

pub(crate) enum Extent {
    /// Offsets count from `base`.
    Fixed { base: *mut u8, len: usize },
    /// Offsets are addresses. Regions are registered if the window uses `rdma`.
    Dynamic(RangeMap<Option<Registration>>),
}

impl Extent {
    #[inline(always)]
    pub(super) fn base(&self) -> *mut u8 {
        match self {
            Self::Fixed { base, .. } => *base,
            Self::Dynamic(_) => std::ptr::with_exposed_provenance_mut(0),
        }
    }

    #[inline(always)]
    pub(super) fn holds_block(&self, offset: isize, len: usize) -> bool {
        offset.checked_add_unsigned(len).is_some_and(|end| self.holds(offset..end))
    }

    pub(super) fn holds_grid(&self, grid: &Grid) -> bool {
        let Some(span) = grid.checked_span() else { return false };
        // The gaps of a grid need not be attached.
        self.holds(span) || {
            let mut inside = true;
            grid.for_each_block(|offset| inside = inside && self.holds_block(offset, grid.block));
            inside
        }
    }

    #[inline(always)]
    fn holds(&self, span: Range<isize>) -> bool {
        span.start >= 0
            && match self {
                Self::Fixed { len, .. } => span.end as usize <= *len,
                Self::Dynamic(regions) => regions.covers(span.start as usize..span.end as usize),
            }
    }

    pub(super) fn locate(&self, address: usize) -> Location {
        let mut location = Location::zeroed();
        if let Self::Dynamic(regions) = self
            && let Some((range, Some(registration))) = regions.find(address)
            && let Some(key) = location.key.get_mut(..registration.as_ref().len())
        {
            key.copy_from_slice(registration.as_ref());
            (location.start, location.len, location.key_len) =
                (range.start as u64, range.len() as u64, key.len() as u64);
        }
        location
    }
}
