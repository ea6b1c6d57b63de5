//! Memory that changes hands: the program's, given to a window, and a window's, lent to the program.

use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use bytemuck::Pod;

use super::closing::conclude;
use super::release::{Loans, briefly};
use super::{Array, Epoch, Owned, Region, Segment, Window, World};
use crate::Result;
use crate::error::ensure;
use crate::raw::{Assert, Backing, Close, Lock, Wait};

/// # Windows over the program's memory
impl World {
    /// A window over a `Vec<T>` or a [`Memory<T>`](super::Memory), which [`Window::free`] gives
    /// back.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let mut window = world.expose(vec![1, 2, 3])?;
    /// window.fence(|epoch| epoch.put(&[9], world.rank(), 1))?;
    /// assert_eq!(window.free()?, [1, 9, 3]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn expose<T: Pod, B: Owned<T, Buffer = B>>(&self, buffer: B) -> Result<Window<T, B>> {
        let mut buffer = ManuallyDrop::new(buffer);
        let backing = buffer.locate().map_or_else(Backing::Refuse, |whole| Backing::Borrowed {
            base: whole.base,
            len: whole.shape.size(),
        });
        // SAFETY: the window owns the buffer, and releases it only after a successful `free`.
        match unsafe { self.create::<T>(backing) } {
            Ok(raw) => Ok(Window::new(raw, ManuallyDrop::into_inner(buffer))),
            // Some peer may believe in the window, so the buffer is leaked.
            Err(cause) if cause.is_unsettled() => Err(cause),
            Err(cause) => {
                drop(ManuallyDrop::into_inner(buffer));
                Err(cause)
            }
        }
    }

    /// A window over memory that the caller goes on owning.
    ///
    /// # Safety
    ///
    /// `memory` is aligned, initialised and writable, and nothing but the window touches it, until
    /// [`Window::free`] succeeds or the process ends. An empty `memory` may be null.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// static mut CELLS: [u32; 16] = [0; 16];
    ///
    /// // SAFETY: the array lasts as long as the process, and nothing else touches it.
    /// let window: onesided::Window<u32> = unsafe { world.expose_borrowed(&raw mut CELLS) }?;
    /// # window.free() }).unwrap();
    /// ```
    pub unsafe fn expose_borrowed<T: Pod>(&self, memory: *mut [T]) -> Result<Window<T>> {
        let backing = Backing::Borrowed {
            base: memory.cast(),
            len: memory.len().saturating_mul(size_of::<T>()),
        };
        // SAFETY: `memory` stays valid, and the window's alone, until a `free` succeeds.
        unsafe { self.create::<T>(backing) }.map(|raw| Window::new(raw, ()))
    }
}

/// # Exclusive use
impl<T: Pod, B> Window<T, B> {
    /// Lends this rank's memory to `body` as a plain slice, under this rank's exclusive lock.
    ///
    /// It waits for the peers that hold a lock on this rank, which includes those in
    /// [`lock_all`](Self::lock_all), and keeps them out until `body` returns.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let mut window = world.allocate::<f64>(64)?;
    /// window.with_local(|cells| cells.fill(20.0))?;
    /// world.barrier()?;
    /// # window.free() }).unwrap();
    /// ```
    pub fn with_local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let memory = self.local().as_ptr();
        // SAFETY: the memory is this rank's part of the window, which `privately` keeps from every
        // peer and thread. The reference cannot outlive `body`.
        self.privately(|_| Ok(body(unsafe { &mut *memory })))
    }

    /// Makes MPI's assertions for every later epoch of this rank, until the next call. Each kind
    /// of epoch takes the flags that apply to it; fences know `NO_PRECEDE` and `NO_SUCCEED` anyway.
    ///
    /// # Safety
    ///
    /// The assertions are true. With [`Assert::NO_CHECK`], no rank holds or asks for a lock that
    /// conflicts with this rank's ([`with_local`](Self::with_local) takes an exclusive one), every
    /// target has posted before this rank starts, and both sides of a post assert it.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// # let mut window = world.allocate::<u64>(1)?;
    /// // SAFETY: this program takes no exclusive lock on the window.
    /// unsafe { window.assume(onesided::Assert::NO_CHECK) };
    /// window.lock_all(|epoch| epoch.fetch_add(1, 0, 0))?;
    /// # window.free() }).unwrap();
    /// ```
    pub unsafe fn assume(&mut self, assertions: Assert) {
        self.scopes.assumed = assertions;
    }

    /// Runs `body` while neither a peer nor another thread can reach this rank's memory.
    ///
    /// The unique borrow keeps out this rank's threads and segments. A peer gets in by a lock,
    /// which the exclusive one here keeps out and only `assume` can skip, or else by a fence or
    /// post of this rank's, and each of those has been seen to end.
    fn privately<R>(&mut self, body: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        self.scopes.check_unexposed(&self.raw)?;
        let rank = self.raw.world().rank();
        self.raw.lock(Lock::Exclusive, rank, Assert::empty())?;
        self.scopes.run(&self.raw, Close::Unlock(rank), &Loans::default(), || body(self))
    }
}

/// # Dynamic windows
///
/// These calls are for a window from [`World::dynamic`](super::World::dynamic), and none is
/// collective. [`Region`] has an example.
impl<T: Pod, B> Window<T, B> {
    /// Opens `buffer`, which is not empty, to the other ranks, in an epoch or outside one.
    pub fn attach(&self, mut buffer: Vec<T>) -> Result<Region<T>> {
        ensure!(!buffer.is_empty(), Attach, "attach: the buffer is empty, so it has no address");
        // SAFETY: the window keeps the buffer until it is detached, or leaks it.
        let region = unsafe { self.attach_borrowed(contents(&mut buffer)) }?;
        self.regions.lock().insert(region.address, buffer);
        Ok(region)
    }

    /// Takes back the buffer of one of this rank's regions.
    ///
    /// Like [`with_local`](Self::with_local), it waits for the peers that hold a lock on this
    /// rank, so that no operation is under way on the buffer.
    pub fn detach(&mut self, region: Region<T>) -> Result<Vec<T>> {
        self.region(region)?;
        // No peer is in an epoch on this rank, and later accesses to the address are refused.
        self.privately(|window| {
            window.raw.detach(ptr::without_provenance(region.address))?;
            window.regions.lock().remove(&region.address).ok_or_else(|| region.not_attached())
        })
    }

    /// One of this rank's regions, for loads, stores and copies.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let window = world.dynamic::<u32>()?;
    /// let mine = window.attach(vec![5, 6])?;
    /// assert_eq!(window.region(mine)?.load(1)?, 6);
    /// # window.free() }).unwrap();
    /// ```
    pub fn region(&self, region: Region<T>) -> Result<Segment<'_, T>> {
        let memory = self.regions.lock().get_mut(&region.address).map(contents);
        // SAFETY: the buffer stays attached, and unreferenced, while the window is borrowed.
        Ok(unsafe { Segment::new(memory.ok_or_else(|| region.not_attached())?) })
    }

    /// [`attach`](Self::attach) for memory that the caller goes on owning. It may adjoin other
    /// regions, and an operation may then span them; it may not overlap one.
    ///
    /// # Safety
    ///
    /// `memory` is aligned, initialised and writable, and no reference to it is used, until it is
    /// detached, the window is freed, or the process ends.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let window = world.dynamic::<u32>()?;
    /// let memory = Box::into_raw(vec![0; 16].into_boxed_slice());
    /// // SAFETY: the box is given up while attached, and no peer learns of the region.
    /// unsafe {
    ///     let region = window.attach_borrowed(memory)?;
    ///     window.detach_borrowed(region)?;
    ///     drop(Box::from_raw(memory));
    /// }
    /// # window.free() }).unwrap();
    /// ```
    pub unsafe fn attach_borrowed(&self, memory: *mut [T]) -> Result<Region<T>> {
        // SAFETY: `memory` stays valid for as long as it is attached.
        unsafe { self.raw.attach(memory.cast(), memory.len() * size_of::<T>()) }?;
        Ok(Region::new(memory.addr()))
    }

    /// Detaches a region from [`attach_borrowed`](Self::attach_borrowed) at once, in an epoch or
    /// outside one.
    ///
    /// # Safety
    ///
    /// No operation on the region is under way, from any rank.
    pub unsafe fn detach_borrowed(&self, region: Region<T>) -> Result<()> {
        let owned = self.regions.lock().contains_key(&region.address);
        ensure!(!owned, Attach, "detach_borrowed: {region:?} came from `attach`; use `detach`");
        self.raw.detach(ptr::without_provenance(region.address))
    }
}

/// The elements of `buffer`, reached without a reference, since peers may be writing to them.
fn contents<T>(buffer: &mut Vec<T>) -> *mut [T] {
    ptr::slice_from_raw_parts_mut(buffer.as_mut_ptr(), buffer.len())
}

impl<T: Pod> Epoch<'_, T> {
    /// The memory of `rank` in a [shared](super::World::allocate_shared) window, for loads, stores
    /// and copies. The epoch must reach that rank.
    pub fn segment(&self, rank: usize) -> Result<Segment<'_, T>> {
        let base = self.window.enter_segment(self.reach(rank)?)?;
        let len = self.window.extent_of(rank)?.0 / size_of::<T>();
        // SAFETY: all ranks have elements of `T`, so the segments are aligned. The epoch holds the
        // owner's lock, or the owner is in a fence or post that cannot end before this epoch does,
        // so it has no reference to its segment. Its `free` needs this rank's too.
        Ok(unsafe { Segment::new(ptr::slice_from_raw_parts_mut(base.cast(), len)) })
    }
}

impl<T: Pod + Send> Array<T> {
    /// Lends each rank its own part as a plain slice, between two [`sync`](Self::sync)s.
    /// Collective. `body` sees all earlier writes, and all later reads see what it wrote.
    ///
    /// If it fails, another rank may still hold its slice, so this rank's operations are refused
    /// until a `sync` succeeds.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let mut squares = world.array::<usize>(10, onesided::Distribution::Cyclic)?;
    /// let indices = squares.local_indices();
    /// squares.sync_local(|mine| mine.iter_mut().zip(indices).for_each(|(x, i)| *x = i * i))?;
    /// assert_eq!(squares.get(7..10)?.wait()?, [49, 64, 81]);
    /// # squares.free() }).unwrap();
    /// ```
    pub fn sync_local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.raw.close()?;
        // SAFETY: every rank has completed its operations and closed this very array, which it
        // reopens only in a later call that this rank makes too. The unique borrow keeps out this
        // rank's threads and segments, and the reference cannot outlive `body`.
        let mine = unsafe { &mut *self.local().as_ptr() };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| Ok(body(mine))));
        let wait = if outcome.is_ok() { Wait::new() } else { briefly(self.raw.window()) };
        conclude(outcome, self.raw.reopen(wait))
    }
}
