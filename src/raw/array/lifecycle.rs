//! An array's creation, its syncs and its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::flight::{Fetch, Leftovers};
use super::partition::{Distribution, Partition};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::raw::{Assert, Backing, Element, ElementType, Op, Options, Wait, Window, World};

/// Elements of one size, dealt to the ranks of a group.
pub struct Array {
    pub(super) window: Window,
    pub(super) partition: Partition,
    pub(super) element_size: usize,
    /// The same on all ranks, and unlike that of the group's other arrays.
    name: String,
    /// Set while another rank may have its part to itself.
    closed: AtomicBool,
    /// Set while a [`Self::reopen`] that timed out has yet to be resumed.
    reopening: AtomicBool,
    /// Set once a write has gone ahead of an owner that did not keep up, until the next flush.
    pub(super) overdrawn: AtomicBool,
    pub(super) leftovers: Arc<Leftovers>,
}

impl Array {
    /// Collectively creates an array of zeros, on every rank or on none.
    pub fn create(
        world: &World,
        shape: &[usize],
        distribution: Distribution,
        element: ElementType,
    ) -> Result<Self> {
        let allocate = |len: Result<usize>, options: Options| {
            let backing = len.map_or_else(Backing::Refuse, Backing::Allocate);
            // SAFETY: the runtime owns the memory.
            unsafe { Window::create(world, backing, options) }
        };
        Self::create_in(world, shape, distribution, element, allocate)
    }

    /// As [`Self::create`], in the window that `make` creates over so many bytes, or refuses.
    pub fn create_in(
        world: &World,
        shape: &[usize],
        distribution: Distribution,
        element: ElementType,
        make: impl FnOnce(Result<usize>, Options) -> Result<Window>,
    ) -> Result<Self> {
        let partition = Partition::new(shape, distribution, world.size());
        let mine = |partition: &Partition| {
            let owned = partition.owned_by(world.rank()).into_iter();
            let len: usize = owned.map(|(range, step)| range.step_by(step).len()).product();
            len.saturating_mul(element.size)
        };
        let bytes = partition.as_ref().map(mine).map_err(Clone::clone);
        // Ranks that differ in any of this would look for an element in different places.
        let description = format!("{element} in a {distribution:?} array of shape {shape:?}");
        let options =
            Options { unit: element.size, element: Some(&description), ..Options::default() };
        let window = make(bytes, options)?;
        window.lock_all(Assert::NO_CHECK)?;
        let names = world.allgather(&window.base().addr().to_ne_bytes(), ElementType::UNTYPED)?;
        Ok(Self {
            name: format!("array {:02x?}", names[0]),
            window,
            partition: partition?,
            element_size: element.size,
            closed: AtomicBool::new(false),
            reopening: AtomicBool::new(false),
            overdrawn: AtomicBool::new(false),
            leftovers: Arc::default(),
        })
    }

    /// Who owns what.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// The window that holds this rank's part. It is not for epochs or operations.
    pub fn window(&self) -> &Window {
        &self.window
    }

    /// Waits until this rank's operations are complete, and visible at their owners.
    pub fn flush(&self) -> Result<()> {
        self.window.flush(None)?;
        self.overdrawn.store(false, Relaxed);
        self.leftovers.wait_down_to(0, Wait::new())
    }

    /// Collectively waits until every rank's operations are complete.
    pub fn sync(&self) -> Result<()> {
        self.settle()?;
        self.meet("sync", Wait::new())?;
        // Every rank is in this call, so none has its part to itself.
        self.closed.store(false, Relaxed);
        Ok(())
    }

    /// Collectively syncs, and keeps this rank's operations out until [`Self::reopen`]. Once it has
    /// succeeded, nothing but this rank's own loads and stores reaches its part.
    ///
    /// That holds only if no other thread is using the array.
    pub fn close(&self) -> Result<()> {
        self.settle()?;
        // The others may get through although this rank fails, unless all hear of a mismatch.
        let was_closed = self.closed.swap(true, Relaxed);
        self.meet("sync_local", Wait::new()).inspect_err(|error| {
            self.closed.store(was_closed || error.kind() != ErrorKind::Argument, Relaxed);
        })
    }

    /// Collectively ends what [`Self::close`] began.
    pub fn reopen(&self, wait: Wait) -> Result<()> {
        let met = self.meet("the end of sync_local", wait);
        self.reopening.store(met.as_ref().is_err_and(Error::is_resumable), Relaxed);
        met.map(|()| self.closed.store(false, Relaxed))
    }

    /// Collectively frees the array. It takes no further call, unless the ranks were in different
    /// ones or this one timed out.
    ///
    /// # Safety
    /// As for [`Window::free`]. Once it has succeeded, the array takes no call but another `free`.
    pub unsafe fn free(&self) -> Result<()> {
        if self.window.open_epochs().lock_all {
            self.settle()?;
            self.meet("free", Wait::new())?;
            self.closed.store(true, Relaxed);
            self.window.unlock_all()?;
        }
        // SAFETY: the same promise.
        unsafe { self.window.free() }
    }

    /// Finishes what this rank has begun, before it meets the others.
    fn settle(&self) -> Result<()> {
        if self.reopening.load(Relaxed) {
            self.reopen(Wait::new())?;
        }
        self.flush()
    }

    /// A barrier that only the same call on the same array matches.
    fn meet(&self, call: &str, wait: Wait) -> Result<()> {
        self.window.world().group.barrier(&format!("{call} on {}", self.name), wait)?;
        self.window.sync()
    }

    pub(super) fn fetch(&self) -> Result<Fetch> {
        // Reads that the program drops must not pile up.
        self.leftovers.make_room(Wait::new())?;
        Ok(Fetch::new(self.element_size, self.leftovers.clone()))
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<()> {
        ensure!(
            !self.closed.load(Relaxed),
            Epoch,
            "a sync_local has not ended on every rank; the array is closed until a sync succeeds"
        );
        Ok(())
    }

    pub(super) fn check_reduction(&self, element: Element, op: Op) -> Result<()> {
        let size = self.element_size;
        ensure!(element.size() == size, Type, "the elements have {size} bytes, unlike {element:?}");
        ensure!(element.supports(op), Op, "{op:?} is not defined on {element:?}");
        Ok(())
    }

    #[cold]
    pub(super) fn blame(&self, call: &str, error: Error) -> Error {
        error.during(format_args!("{call} on {}", self.name))
    }
}
