//! The memory of simulated processes.
//!
//! Whatever a rank allocates comes from one range, in which only a large run uses an address twice.
//! So every word is known to be live or not, a killed rank leaks nothing, and the order of addresses
//! follows from the seed. The simulator's own allocations go to the system.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

use crate::memory::Mapping;

const CAPACITY: usize = 64 << 30;
/// Past this many bytes, blocks come in powers of two, and are used again.
const THRIFT: usize = 256 << 20;
/// There, blocks of this size have pages only while they are in use, and once they are touched.
const SPARSE: usize = 64 << 10;
const PAGE: usize = 4096;
const WORD: usize = 8;
/// Before each block lies its owner's number, which is not live and so separates blocks.
const HEADER: usize = 16;
const POISON: u8 = 0xdd;

// What is known of a word.
const LIVE: u8 = 1;
const CPU: u8 = 2;
const ADAPTER: u8 = 4;

pub struct Heap {
    /// `CAPACITY` bytes, and then one byte for each of their words.
    memory: Mapping,
    used: Cell<usize>,
    /// The last freed block of each size, whose header leads to the one before.
    free: [Cell<usize>; 64],
    /// The live bytes of each process.
    held: Vec<Cell<usize>>,
}

thread_local! {
    // Without destructors, since those of other thread-locals free memory.
    static HEAP: Cell<*const Heap> = const { Cell::new(ptr::null()) };
    static OWNER: Cell<Option<usize>> = const { Cell::new(None) };
}

impl Heap {
    pub fn new() -> Self {
        let memory = Mapping::sparse(CAPACITY + CAPACITY / WORD).expect("address space is left");
        Self { memory, used: Cell::new(0), free: [const { Cell::new(0) }; 64], held: Vec::new() }
    }

    /// Makes this the empty heap of the calling thread, for that many processes.
    ///
    /// # Safety
    /// It stays in place until the thread has ended, and nothing allocated in it is used after.
    pub unsafe fn enter(&mut self, processes: usize) {
        (self.used, self.held) = (Cell::new(0), vec![Cell::new(0); processes]);
        self.free.fill(Cell::new(0));
        HEAP.set(self);
    }

    /// Whether it has grown too large to be worth keeping for another run.
    pub fn is_large(&self) -> bool {
        self.used.get() > THRIFT
    }

    fn offset(&self, address: *const u8) -> Option<usize> {
        Some(address.addr().wrapping_sub(self.memory.base().addr())).filter(|&at| at < CAPACITY)
    }

    /// What is known of the words in which these bytes lie.
    fn states(&self, offset: usize, len: usize) -> &[Cell<u8>] {
        let (first, end) = (offset / WORD, (offset + len).min(CAPACITY).div_ceil(WORD));
        // SAFETY: the mapping has a byte for each word, and only this thread uses it.
        unsafe {
            std::slice::from_raw_parts(self.memory.base().add(CAPACITY + first).cast(), end - first)
        }
    }

    fn mark(&self, offset: usize, len: usize, state: u8) {
        let states = self.states(offset, len);
        // SAFETY: cells may be written through a shared reference.
        unsafe { states.as_ptr().cast_mut().write_bytes(state, states.len()) };
    }

    /// The owner of the block at `offset`, or what follows it once it is free.
    fn header(&self, offset: usize) -> &Cell<usize> {
        // SAFETY: each block has an aligned header inside the mapping, which only this thread uses.
        unsafe { &*self.memory.base().add(offset - HEADER).cast() }
    }

    fn free_list(&self, layout: Layout) -> &Cell<usize> {
        &self.free[layout.size().next_power_of_two().ilog2() as usize]
    }

    fn allocate(&self, layout: Layout, owner: usize) -> Option<*mut u8> {
        let (base, free) = (self.memory.base(), self.free_list(layout));
        let mut start = free.get();
        if start != 0 && layout.align() <= HEADER {
            free.set(self.header(start).get());
        } else {
            let (used, alignment) = (self.used.get(), layout.align().max(HEADER));
            start = (base.addr() + used + HEADER).next_multiple_of(alignment) - base.addr();
            let size = layout.size();
            let end = start + if start > THRIFT { size.next_power_of_two() } else { size };
            self.used.set(Some(end.next_multiple_of(WORD)).filter(|&end| end <= CAPACITY)?);
            // No earlier run has reached further than this.
            if used <= THRIFT {
                self.mark(used, end - used, 0);
            }
        }
        self.mark(start, layout.size(), LIVE);
        self.header(start).set(owner);
        self.held[owner].update(|held| held + layout.size());
        Some(base.wrapping_add(start))
    }

    /// Overwrites a block that nobody uses. The whole pages of a sparse one become zeros.
    fn fill(&self, offset: usize, len: usize, byte: u8) {
        let (base, end) = (self.memory.base(), offset + len);
        let is_sparse = offset > THRIFT && len >= SPARSE;
        let pages =
            if is_sparse { offset.next_multiple_of(PAGE)..end / PAGE * PAGE } else { end..end };
        // SAFETY: all three ranges lie in the block, and the mapping is private.
        unsafe {
            base.add(offset).write_bytes(byte, pages.start - offset);
            base.add(pages.end).write_bytes(byte, end - pages.end);
            if is_sparse {
                libc::madvise(base.add(pages.start).cast(), pages.len(), libc::MADV_DONTNEED);
            }
        }
    }

    fn deallocate(&self, offset: usize, layout: Layout) {
        self.mark(offset, layout.size(), 0);
        self.fill(offset, layout.size(), POISON);
        self.held[self.header(offset).get()].update(|held| held - layout.size());
        if offset > THRIFT {
            self.header(offset).set(self.free_list(layout).replace(offset));
        }
    }
}

fn with<R>(work: impl FnOnce(&Heap) -> Option<R>) -> Option<R> {
    // SAFETY: a heap outlives the thread that entered it.
    unsafe { HEAP.get().as_ref() }.and_then(work)
}

/// Charges what is allocated from now on to `owner`, or with `None` to the simulator.
pub fn set_owner(owner: Option<usize>) {
    OWNER.set(owner);
}

/// Runs the simulator's own work, whose allocations may outlive the run.
#[inline]
pub fn outside<R>(work: impl FnOnce() -> R) -> R {
    let owner = OWNER.take();
    let value = work();
    OWNER.set(owner);
    value
}

pub fn bytes_held(process: usize) -> usize {
    with(|heap| Some(heap.held[process].get())).unwrap_or(0)
}

/// False if any of these bytes is in no block. Stacks and statics are taken to be live.
pub fn is_live(start: *const u8, len: usize) -> bool {
    let check = |heap: &Heap| {
        let offset = heap.offset(start).filter(|_| len > 0)?;
        let all = heap.states(offset, len).iter().fold(LIVE, |all, state| all & state.get());
        Some(offset + len <= heap.used.get() && all != 0)
    };
    with(check).unwrap_or(true)
}

/// Records an atomic update by an adapter or a CPU. False once the word has seen both.
pub fn record_atomic(word: *const u8, by_adapter: bool) -> bool {
    let record = |heap: &Heap| {
        let state = &heap.states(heap.offset(word)?, 1)[0];
        state.update(|state| state | if by_adapter { ADAPTER } else { CPU });
        Some(state.get() & (CPU | ADAPTER) != CPU | ADAPTER)
    };
    with(record).unwrap_or(true)
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: a heap's blocks never overlap, and each block goes back to where its address lies.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is not empty.
        let system = || unsafe { System.alloc(layout) };
        with(|heap| Some(heap.allocate(layout, OWNER.get()?).unwrap_or_default()))
            .unwrap_or_else(system)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let zeroed = |heap: &Heap| {
            let block = heap.allocate(layout, OWNER.get()?).unwrap_or_default();
            heap.offset(block).inspect(|&offset| heap.fill(offset, layout.size(), 0));
            Some(block)
        };
        // SAFETY: the caller's layout is not empty.
        with(zeroed).unwrap_or_else(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let free = |heap: &Heap| heap.offset(block).map(|offset| heap.deallocate(offset, layout));
        // SAFETY: a block outside the heap is the system's.
        with(free).unwrap_or_else(|| unsafe { System.dealloc(block, layout) });
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller gives a live block and a valid size. The system's blocks stay there.
        unsafe {
            if with(|heap| heap.offset(block)).is_none() {
                return System.realloc(block, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

/// The standard library keys a thread's hash tables by this call. A run has a thread of its own, so
/// with fixed keys its tables list their entries in the same order every time.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, len: usize, flags: u32) -> isize {
    // SAFETY: the caller's buffer has room for `len` bytes.
    unsafe {
        if HEAP.get().is_null() {
            return libc::syscall(libc::SYS_getrandom, buffer, len, flags) as isize;
        }
        buffer.write_bytes(1, len);
    }
    len as isize
}
