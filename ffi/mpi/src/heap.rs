//! The heap that neighbours can map, and its entries for `../heap/malloc.c`.

use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use onesided::raw::Heap;

/// `None` if the process can have no shared memory.
pub fn get() -> Option<&'static Heap> {
    static HEAP: OnceLock<Option<Heap>> = OnceLock::new();
    /// A child that was forked while its parent made the heap would wait for that for ever.
    static MAKER: AtomicU32 = AtomicU32::new(0);
    if HEAP.get().is_none() {
        let me = std::process::id();
        if MAKER.compare_exchange(0, me, SeqCst, SeqCst).is_err_and(|maker| maker != me) {
            return None;
        }
    }
    HEAP.get_or_init(|| Heap::new().ok()).as_ref()
}

/// The heap and the length of a block, unless the address starts none.
///
/// # Safety
/// The heap holds the address, and no other thread frees a block there.
pub unsafe fn find(block: NonNull<u8>) -> Option<(&'static Heap, usize)> {
    // SAFETY: there is no other heap.
    get().and_then(|heap| Some((heap, unsafe { heap.len_of(block) }?)))
}

/// As [`find`], but it ends the process where the C library would.
unsafe fn expect(block: NonNull<u8>) -> (&'static Heap, usize) {
    // SAFETY: the caller's promise is the same.
    unsafe { find(block) }.unwrap_or_else(|| {
        eprintln!("onesided: {block:p} was freed twice, was never allocated, or has been overrun");
        std::process::abort()
    })
}

#[unsafe(no_mangle)]
extern "C" fn onesided_heap_start() {
    Heap::watch_forks();
}

#[unsafe(no_mangle)]
extern "C" fn onesided_heap_holds(block: *const u8) -> bool {
    Heap::holds(block)
}

#[unsafe(no_mangle)]
extern "C" fn onesided_heap_allocate(
    size: usize,
    alignment: usize,
    zeroed: bool,
) -> Option<NonNull<u8>> {
    get()?.allocate(size, alignment, zeroed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onesided_heap_resize(block: NonNull<u8>, size: usize) -> Option<NonNull<u8>> {
    // SAFETY: the program passes a block of its own, as to `realloc`.
    unsafe { expect(block).0.resize(block, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onesided_heap_size(block: NonNull<u8>) -> usize {
    // SAFETY: the program passes a block of its own.
    unsafe { expect(block) }.1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onesided_heap_free(block: NonNull<u8>) {
    // SAFETY: the program gives the block up, as to `free`.
    unsafe { expect(block).0.free(block) }
}
