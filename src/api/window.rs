//! A window, and what it offers outside an epoch.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};

use bytemuck::Pod;

use super::Segment;
use super::closing::Scopes;
use crate::platform::Mutex;
use crate::raw::{self, Wait};
use crate::{Result, Route};

/// Memory on every rank of a group, in elements of `T`, that the ranks read and write one-sidedly.
///
/// A [`World`](super::World) makes it. Operations are issued in an *epoch*, which is a closure:
/// [`lock`](Self::lock) and [`lock_all`](Self::lock_all) involve only the origin,
/// [`fence`](Self::fence) involves every rank, and [`post`](Self::post) with
/// [`start`](Self::start) involves chosen ones.
///
/// `T` is any [`Pod`] type, since a peer may write any bytes. `B` is the buffer that
/// [`free`](Self::free) gives back.
///
/// Dropping a window never waits for another rank, so its memory stays reserved until the process
/// ends. Call [`free`](Self::free).
///
/// ```
/// # onesided::run(|world| {
/// let right = (world.rank() + 1) % world.size();
/// let mut window = world.allocate::<usize>(1)?;
/// let gift = [right];
/// window.fence(|epoch| epoch.put(&gift, right, 0))?;
/// assert_eq!(window.local().load(0)?, world.rank());
/// window.free()
/// # }).unwrap();
/// ```
#[must_use = "a window's memory stays reserved unless it is freed"]
pub struct Window<T, B = ()> {
    pub(super) raw: raw::Window,
    pub(super) scopes: Scopes,
    /// The attached buffers, by address. These two are leaked on drop, since peers may reach them.
    pub(super) regions: ManuallyDrop<Mutex<BTreeMap<usize, Vec<T>>>>,
    buffer: ManuallyDrop<B>,
}

impl<T: Pod, B> Window<T, B> {
    pub(super) fn new(raw: raw::Window, buffer: B) -> Self {
        Self {
            raw,
            scopes: Scopes::default(),
            regions: ManuallyDrop::default(),
            buffer: ManuallyDrop::new(buffer),
        }
    }

    /// Frees the window, and gives back the buffer that it was [exposed](super::World::expose)
    /// over. Collective. After an error, the memory stays reserved as if the window were dropped.
    pub fn free(self) -> Result<B> {
        self.scopes.settle(&self.raw)?;
        // Success means that every rank is in this very call, with its operations complete, and
        // can open no further epoch. Any other way out leaks what peers may still write.
        // SAFETY: every epoch, segment and thread that uses the window borrows this value, and a
        // request only asks how it ended.
        unsafe { self.raw.free() }?;
        drop(ManuallyDrop::into_inner(self.regions));
        Ok(ManuallyDrop::into_inner(self.buffer))
    }

    /// Names the window in this rank's errors, watchdog reports and profile.
    pub fn set_name(&self, name: &str) {
        self.raw.set_name(name);
    }

    /// How many elements `rank` has in the window. It is 0 in a dynamic window.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        Ok(self.raw.extent_of(rank)?.0 / size_of::<T>())
    }

    /// The route that this window's operations take to `rank`.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let window = world.allocate::<u64>(1)?;
    /// println!("rank 0 is reached by {}", window.route_to(0)?);
    /// # window.free() }).unwrap();
    /// ```
    pub fn route_to(&self, rank: usize) -> Result<Route> {
        self.raw.route_to(rank)
    }

    /// This rank's memory, for loads, stores and copies. It takes no lock and waits for nothing.
    #[inline]
    pub fn local(&self) -> Segment<'_, T> {
        Segment::local(&self.raw)
    }

    /// Waits until this rank's element `index` meets `condition`, and returns the value that did.
    ///
    /// It needs no epoch. A store wakes nobody, so a wait that sleeps looks again within an eighth
    /// of the time that it has waited, and a millisecond at most; a
    /// [notification](super::Epoch::put_notify) does wake. As with [`Segment::load`], a value that
    /// is being written may be seen half done, unless it is one aligned word.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let arrivals = world.allocate::<usize>(1)?.into_locked()?;
    /// (0..world.size()).try_for_each(|rank| arrivals.add(1, rank, 0))?;
    /// arrivals.wait_until(0, onesided::Wait::new(), |count| count == world.size())?;
    /// # arrivals.unlock()?.free() }).unwrap();
    /// ```
    pub fn wait_until(
        &self,
        index: usize,
        wait: Wait,
        mut condition: impl FnMut(T) -> bool,
    ) -> Result<T> {
        let (mut value, mut met) = (self.local().load(index)?, Ok(false));
        self.raw.world().wait_until("wait_until", wait, || {
            if matches!(met, Ok(false)) {
                value = self.local().load(index)?;
                // A panic must not unwind through the runtime's sleep.
                met = panic::catch_unwind(AssertUnwindSafe(|| condition(value)));
            }
            Ok(!matches!(met, Ok(false)))
        })?;
        met.map_or_else(|panic| panic::resume_unwind(panic), |_| Ok(value))
    }

    /// How many [notifications](super::Epoch::put_notify) have reached this rank's `counter`.
    /// The count never falls, and the data of those that it includes is visible.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        self.raw.notifications(counter)
    }

    /// Waits until `counter` has [`notifications`](Self::notifications) of `at_least`, and
    /// returns the count. [`Epoch::put_notify`](super::Epoch::put_notify) has an example.
    pub fn wait_notifications(&self, counter: usize, at_least: u64, wait: Wait) -> Result<u64> {
        self.raw.wait_notifications(counter, at_least, wait)
    }
}

impl<T: Pod, B> fmt::Debug for Window<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("local", &self.local()).finish_non_exhaustive()
    }
}
