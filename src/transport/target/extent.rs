//! The memory that a region exposes, and the bounds check on it.

use std::ops::Range;

use bytemuck::Zeroable;

use crate::data::{Blocks, Grid, LentMut, Runs};
use crate::error::{Result, error};
use crate::memory::RangeMap;
use crate::network::Network;
use crate::platform::{Net, Registration};
use crate::protocol::Action;
use crate::protocol::frame::{Location, Malformed};
use crate::transport::control::ControlBlock;

/// What frames act on.
pub(in crate::transport) struct Exposed {
    pub extent: Extent,
    pub control: ControlBlock,
    /// Whether atomics are single words, which need no lock.
    pub lock_free: bool,
    pub read_only: bool,
    pub is_fragile: bool,
}

impl Exposed {
    /// Origins know which regions are read-only, so one that asks for more is broken.
    #[inline(always)]
    pub(super) fn permit(&self, action: Action) -> Result<(), Malformed> {
        if self.read_only && action != Action::Get { Err(Malformed) } else { Ok(()) }
    }
}

pub(in crate::transport) enum Extent {
    Fixed(LentMut),
    /// Offsets are addresses.
    Dynamic(Attachments),
}

/// Lent ranges with their lengths. They are registered if the region uses `rdma`.
#[derive(Default)]
pub(in crate::transport) struct Attachments(RangeMap<(usize, Option<Registration>)>);

impl Attachments {
    pub fn insert(&mut self, memory: LentMut, registration: Option<Registration>) -> Result<()> {
        self.0.insert(
            memory.start().expose_provenance(),
            memory.len(),
            (memory.len(), registration),
        )
    }

    pub fn remove(&mut self, address: usize) -> Result<(usize, Option<Registration>)> {
        self.0.remove(address)
    }
}

/// Lets adapters reach memory. The region drops the result before it lets go of the memory.
pub(in crate::transport) fn register(
    network: &Net,
    memory: LentMut,
    read_only: bool,
) -> Result<Registration> {
    let register = if read_only { Net::register_read_only } else { Net::register };
    // SAFETY: lent memory stays mapped until the transport has let go of it.
    unsafe { register(network, memory.start(), memory.len()) }
}

impl Extent {
    pub fn attachments(&mut self) -> Result<&mut Attachments> {
        match self {
            Self::Dynamic(attachments) => Ok(attachments),
            Self::Fixed(_) => Err(error!(WindowKind, "the memory is not dynamic")),
        }
    }

    /// The `len` bytes at `offset`, if all are exposed.
    #[inline(always)]
    pub(super) fn block(&self, offset: isize, len: usize) -> Option<LentMut> {
        let inside = self.holds(offset..offset.checked_add_unsigned(len)?);
        // SAFETY: the range lies in lent memory.
        inside.then(|| unsafe { LentMut::new(self.base().wrapping_offset(offset), len) })
    }

    /// The blocks of a grid, with their span, if all are exposed. Its gaps need not be.
    pub(super) fn blocks<'a>(&'a self, grid: &'a Grid) -> Option<(Blocks<'a>, Range<usize>)> {
        let span = grid.checked_span()?;
        let inside = self.holds(span.clone()) || {
            let mut inside = true;
            grid.for_each_block(|offset| {
                inside = inside && self.block(offset, grid.block).is_some()
            });
            inside
        };
        // SAFETY: every block lies in lent memory.
        let blocks = inside.then(|| unsafe { Blocks::new(self.base(), grid) })?;
        Some((blocks, span.start as usize..span.end as usize))
    }

    /// As [`Self::blocks`], for runs.
    pub(super) fn runs<'a>(&'a self, runs: &'a Runs<'a>) -> Option<(Blocks<'a>, Range<usize>)> {
        // The span has shown that no offset overflows.
        let span = runs.checked_span()?;
        let inside = self.holds(span.clone())
            || runs.list().iter().all(|run| {
                self.block(runs.offset + run.offset as isize, run.len as usize).is_some()
            });
        // SAFETY: every block lies in lent memory.
        let blocks = inside.then(|| unsafe { Blocks::of_runs(self.base(), runs) })?;
        Some((blocks, span.start as usize..span.end as usize))
    }

    #[inline(always)]
    fn base(&self) -> *mut u8 {
        match self {
            Self::Fixed(memory) => memory.start(),
            Self::Dynamic(_) => std::ptr::with_exposed_provenance_mut(0),
        }
    }

    #[inline(always)]
    fn holds(&self, span: Range<isize>) -> bool {
        span.start >= 0
            && match self {
                Self::Fixed(memory) => span.end as usize <= memory.len(),
                Self::Dynamic(ranges) => ranges.0.covers(span.start as usize..span.end as usize),
            }
    }

    pub(super) fn locate(&self, address: usize) -> Location {
        let mut location = Location::zeroed();
        if let Self::Dynamic(ranges) = self
            && let Some((range, (_, registration))) = ranges.0.find(address)
        {
            (location.start, location.len) = (range.start as u64, range.len() as u64);
            let packed = registration.as_ref().map_or(&[][..], AsRef::as_ref);
            if let Some(key) = location.key.get_mut(..packed.len()) {
                key.copy_from_slice(packed);
                location.key_len = key.len() as u64;
            }
        }
        location
    }
}
