//! Where attached memory lies.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use crate::Error;
use crate::error::error;

/// Where attached memory lies in its owner. It is plain data: send it to the ranks that need it.
///
/// ```
/// # onesided::run(|world| {
/// let mut window = world.dynamic::<u32>()?;
/// let mine = window.attach(vec![0; 4])?;
/// let regions = world.allgather(mine)?;
/// let right = (world.rank() + 1) % world.size();
/// window.fence(|epoch| epoch.put(&[7], right, regions[right].at(2)))?;
/// assert_eq!(window.detach(mine)?, [0, 0, 7, 0]);
/// # window.free() }).unwrap();
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[zeroable(bound = "")]
#[repr(transparent)]
pub struct Region<T> {
    pub(super) address: usize,
    elements: PhantomData<fn(T) -> T>,
}

impl<T> Region<T> {
    /// The offset that names element `index` in an operation on the region's owner.
    ///
    /// Only the owner knows what is attached, so a bad offset is reported when the operation
    /// completes: by its request if it fetches, or else once, by the next flush or end of a scope
    /// that finds the refusal.
    #[inline]
    pub fn at(self, index: usize) -> usize {
        self.address.saturating_add(index.saturating_mul(size_of::<T>()))
    }

    pub(super) fn new(address: usize) -> Self {
        Self { address, elements: PhantomData }
    }

    pub(super) fn not_attached(self) -> Error {
        error!(Attach, "this rank has no buffer from `attach` at {:#x}", self.address)
    }
}

impl<T> fmt::Debug for Region<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({:#x})", self.address)
    }
}
