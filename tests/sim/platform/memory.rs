//! Shared memory. All processes have one address space, so a range of a file is just an address.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::sealed::ForeignMemory;
use super::sync::Mutex;
use crate::error::{Result, ensure};
use crate::machine::scheduler::{self, Signal, log};
use crate::machine::{process, trace};
use crate::memory::{ArenaHeader, FileRange, LINE};

const PAGE: usize = 4096;
const LARGEST: usize = 1 << 30;
/// An arena claims so little room that the runtime makes small rings, which fill.
const CAPACITY: usize = 8 << 20;

/// Zeroed memory.
pub(crate) struct Mapping {
    view: View,
    layout: Layout,
}

impl Mapping {
    pub fn private(len: usize) -> Result<Self> {
        Self::new(len, "block")
    }

    pub(super) fn new(len: usize, kind: &'static str) -> Result<Self> {
        ensure!(len <= LARGEST, Resource, "cannot allocate {len} bytes on a simulated host");
        let len = len.max(1).next_multiple_of(LINE);
        let layout = Layout::from_size_align(len, len.next_power_of_two().min(PAGE)).unwrap();
        // SAFETY: the layout is not empty.
        let base = unsafe { alloc::alloc_zeroed(layout) };
        ensure!(!base.is_null(), Resource, "the simulator's heap is full");
        trace::name_block(base, len, scheduler::process(), kind);
        Ok(Self { view: View { address: base.expose_provenance(), len }, layout })
    }

    pub fn base(&self) -> *mut u8 {
        self.view.base()
    }

    pub(super) fn view(&self) -> &View {
        &self.view
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // Neighbours that outlive a rank keep their mappings of its arena.
        if !process::with_mine(|process| process.is_leaving) {
            // SAFETY: `new` allocated it with this layout.
            unsafe { alloc::dealloc(self.base(), self.layout) };
        }
    }
}

/// It keeps nothing alive, so that a write to what the owner has given back is found.
#[derive(Clone)]
pub(crate) struct View {
    address: usize,
    len: usize,
}

impl View {
    pub(super) fn new(address: usize, len: usize) -> Self {
        Self { address, len }
    }

    pub fn base(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.len);
        Self { address: self.address + offset, len }
    }

    fn range(&self) -> FileRange {
        FileRange::new(self.address, self.len)
    }
}

#[derive(Default)]
pub(crate) struct Arena {
    /// The lengths of the program's own blocks, by their addresses.
    published: Mutex<BTreeMap<usize, usize>>,
}

impl Arena {
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::default())
    }

    pub fn capacity(&self) -> usize {
        CAPACITY
    }

    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Allocation> {
        Ok(Allocation { arena: self.clone(), memory: Mapping::private(len)?, len })
    }

    pub fn allocate_for_good(&self, len: usize) -> Result<(FileRange, View)> {
        let view = std::mem::ManuallyDrop::new(Mapping::new(len, "ring")?).view.clone();
        process::with_mine(|process| process.reserved += view.len);
        Ok((view.range(), view))
    }

    pub fn has_published(&self) -> bool {
        !self.published.lock().is_empty()
    }

    pub fn range_of(&self, base: *const u8, len: usize) -> Option<FileRange> {
        let published = self.published.lock();
        let (start, room) = published.range(..=base.addr()).next_back()?;
        (base.addr().checked_add(len)? <= start + room).then(|| FileRange::new(base.addr(), len))
    }
}

pub(crate) struct Allocation {
    arena: Arc<Arena>,
    memory: Mapping,
    len: usize,
}

impl Allocation {
    pub fn base(&self) -> *mut u8 {
        self.memory.base()
    }

    pub fn view(&self) -> &View {
        &self.memory.view
    }

    pub fn range(&self) -> FileRange {
        self.view().range()
    }

    pub fn publish(&self) {
        self.arena.published.lock().insert(self.base().addr(), self.len);
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.arena.published.lock().remove(&self.base().addr());
    }
}

/// What neighbours see of a process. It is never freed.
struct Entrance {
    header: ArenaHeader,
    process: usize,
    is_asleep: AtomicBool,
    waiters: std::sync::atomic::AtomicU32,
    has_rung: AtomicBool,
    is_closed: AtomicBool,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Identity {
    host: u64,
    entrance: u64,
}

impl Identity {
    pub fn machine(&self) -> u64 {
        self.host
    }

    pub fn kernel(&self) -> u64 {
        self.host
    }
}

pub(crate) struct Doorbell {
    arena: Arc<Arena>,
    identity: Identity,
    owner: Neighbour,
}

impl Doorbell {
    pub fn new(arena: Arc<Arena>) -> Result<Self> {
        // SAFETY: all zeros is a header's first state, and valid for the other fields.
        let entrance = Entrance { process: scheduler::process(), ..unsafe { std::mem::zeroed() } };
        let entrance: &Entrance = Box::leak(Box::new(entrance));
        let identity = Identity {
            host: process::with_mine(|process| process.host) as u64,
            entrance: ptr::from_ref(entrance).expose_provenance() as u64,
        };
        Ok(Self { arena, identity, owner: Neighbour(entrance) })
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    pub fn owner(&self) -> Result<Neighbour> {
        Ok(Neighbour(self.owner.0))
    }

    pub fn reach(&self, other: &Identity) -> Result<Option<Neighbour>> {
        // SAFETY: an identity holds the address of an entrance, which lasts as long as the run.
        let entrance = unsafe { &*ptr::with_exposed_provenance(other.entrance as usize) };
        Ok((other.host == self.identity.host).then_some(Neighbour(entrance)))
    }

    pub fn answer_during<T>(&self, work: impl FnOnce(Result<()>) -> T) -> T {
        work(Ok(()))
    }

    pub(super) fn ring(&self) {
        self.owner.ring();
    }

    /// Whether it has rung since the last call.
    pub(super) fn answer(&self) -> bool {
        self.owner.0.has_rung.swap(false, Relaxed)
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        self.owner.0.is_closed.store(true, Relaxed);
    }
}

pub(crate) struct Neighbour(&'static Entrance);

impl Neighbour {
    pub fn header(&self) -> &ArenaHeader {
        &self.0.header
    }

    pub fn memory(&self) -> &ForeignMemory {
        ForeignMemory::of_neighbour()
    }

    pub fn map(&self, range: FileRange) -> Result<View> {
        Ok(View { address: range.offset(), len: range.len() })
    }

    pub fn map_aligned(&self, range: FileRange, _alignment: usize) -> Result<View> {
        self.map(range)
    }

    pub fn is_stopped(&self) -> bool {
        false
    }

    pub fn set_asleep(&self, asleep: bool) {
        scheduler::step();
        self.0.is_asleep.store(asleep, Relaxed);
    }

    pub fn is_asleep(&self) -> bool {
        self.0.is_asleep.load(Relaxed)
    }

    pub fn needs_waking(&self) -> bool {
        scheduler::step();
        scheduler::stir(self.0.process);
        self.0.is_asleep.swap(false, Relaxed)
    }

    pub fn wake(&self) {
        if self.needs_waking() {
            self.ring();
        }
    }

    pub fn waiters(&self) -> &std::sync::atomic::AtomicU32 {
        &self.0.waiters
    }

    pub fn wake_waiters(&self) {
        scheduler::step();
        scheduler::stir(self.0.process);
        if self.waiters().load(Relaxed) > 0 {
            self.wake();
        }
    }

    pub fn is_alive(&self) -> bool {
        scheduler::is_alive(self.0.process) && !self.0.is_closed.load(Relaxed)
    }

    fn ring(&self) {
        scheduler::step();
        log!("rings rank {}", self.0.process);
        self.0.has_rung.store(true, Relaxed);
        scheduler::notify(self.0.process, Signal::Bell);
    }
}
