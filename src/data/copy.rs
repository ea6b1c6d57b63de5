//! Copies bytes.
//!
//! From 2 KiB on, glibc turns to `rep movsb`, which on some CPUs is ten times slower when the two
//! buffers start a few bytes apart within their pages, as `malloc`'s and a window's do. So long
//! copies have loops of their own, unless the CPU is known to do better.

use super::isa::Isa;

/// From here on, a copy is a loop of ours.
const LONG: usize = 2 << 10;

/// `memmove`, without a call for up to 16 bytes.
///
/// # Safety
/// Both pointers are valid for `bytes`; for none, they may be anything.
#[inline(always)]
pub(crate) unsafe fn copy(to: *mut u8, from: *const u8, bytes: usize) {
    /// Covers between one and two `T` by a move at each end.
    #[inline(always)]
    unsafe fn ends<T>(to: *mut u8, from: *const u8, bytes: usize) {
        let last = bytes - size_of::<T>();
        // SAFETY: both moves lie within `bytes`.
        unsafe {
            let (head, tail) = (load::<T>(from), load::<T>(from.add(last)));
            store(to, head);
            store(to.add(last), tail);
        }
    }

    // SAFETY: each arm touches exactly `bytes` of both buffers.
    unsafe {
        // A word is stored once, so that a peer that polls and resets it sees one write.
        if bytes == 8 {
            std::ptr::copy(from, to, 8);
        } else if bytes >= LONG {
            copy_long(to, from, bytes);
        } else if bytes > 16 {
            std::ptr::copy(from, to, bytes);
        } else if bytes == 4 {
            std::ptr::copy(from, to, 4);
        } else if bytes > 8 {
            ends::<Bytes<8>>(to, from, bytes);
        } else if bytes > 4 {
            ends::<Bytes<4>>(to, from, bytes);
        } else if bytes > 2 {
            ends::<Bytes<2>>(to, from, bytes);
        } else if bytes == 2 {
            std::ptr::copy(from, to, 2);
        } else if bytes == 1 {
            std::ptr::copy(from, to, 1);
        }
    }
}

#[inline(never)]
unsafe fn copy_long(to: *mut u8, from: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    if x86::suits_the_library(bytes) {
        // SAFETY: both pointers are valid for `bytes`.
        return unsafe { std::ptr::copy(from, to, bytes) };
    }
    // SAFETY: both pointers are valid for `bytes`, and the CPU has its widest instructions.
    unsafe { Isa::widest().copy(to, from, bytes) }
}

impl Isa {
    /// [`copy`], for at least [`LONG`] bytes. The CPU has these instructions.
    #[inline(always)]
    pub(super) unsafe fn copy(self, to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: both pointers are valid for `bytes`, and the loops get none that overlap.
        unsafe {
            match self {
                _ if to.addr().abs_diff(from.addr()) < bytes => std::ptr::copy(from, to, bytes),
                Self::Baseline => std::ptr::copy(from, to, bytes),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => x86::avx2(to, from, bytes),
                #[cfg(target_arch = "x86_64")]
                Self::Avx512 => x86::avx512(to, from, bytes),
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::sync::LazyLock;

    use crate::data::outgrows_the_cache;

    const LINE: usize = 64;
    const PAGE: usize = 4 << 10;
    /// What one turn of a loop copies.
    const STEP: usize = 4 * LINE;
    /// Past this, the two buffers do not fit the first cache, and prefetching pays.
    const PAST_FIRST_CACHE: usize = 20 << 10;
    const AHEAD: usize = 1 << 10;

    /// The family of an AMD CPU.
    static AMD_FAMILY: LazyLock<Option<u32>> = LazyLock::new(|| {
        // SAFETY: every x86-64 CPU has these two leaves.
        #[allow(unused_unsafe, reason = "the oldest supported Rust asks for it")]
        let (vendor, signature) = unsafe { (__cpuid(0).ebx, __cpuid(1).eax) };
        let family = ((signature >> 8) & 0xf) + ((signature >> 20) & 0xff);
        (vendor.to_le_bytes() == *b"Auth").then_some(family)
    });

    /// Intel's CPUs prefetch within a page, so a stream from memory walks several at once. On AMD's
    /// that is three times slower.
    fn pages_at_once() -> usize {
        if AMD_FAMILY.is_some() { 1 } else { 4 }
    }

    /// Whether the C library has no cliff at this length, and beats our loops.
    #[inline(always)]
    pub(super) fn suits_the_library(bytes: usize) -> bool {
        const ZEN_5: u32 = 0x1a;
        let shortest = match *AMD_FAMILY {
            // Here `rep movsb` beats a loop by a third on lines that another core has read.
            Some(ZEN_5..) => 0,
            // On AMD's CPUs, glibc leaves `rep movsb` at the size of the second cache.
            Some(_) => 1 << 20,
            None => usize::MAX,
        };
        bytes >= shortest && !outgrows_the_cache(bytes)
    }

    /// Defines the copy in the vectors of one instruction set. Its buffers do not overlap.
    macro_rules! copies {
        ($($name:ident: $features:literal, $vector:ty, $load:ident, $store:ident, $stream:ident;)*) => {$(
            #[target_feature(enable = $features)]
            pub(super) unsafe fn $name(to: *mut u8, from: *const u8, bytes: usize) {
                const WIDTH: usize = size_of::<$vector>();
                macro_rules! step {
                    ($at:expr, $write:ident) => {{
                        let (to, from) = (to.add($at), from.add($at));
                        let mut vectors = [$load(from.cast()); STEP / WIDTH];
                        for nth in 1..STEP / WIDTH {
                            vectors[nth] = $load(from.add(nth * WIDTH).cast());
                        }
                        for nth in 0..STEP / WIDTH {
                            $write(to.add(nth * WIDTH).cast(), vectors[nth]);
                        }
                    }};
                }
                // The loops store whole lines, and leave the ragged ends to overlapping moves.
                let mut at = to.align_offset(LINE);
                // SAFETY: every step lies within `bytes`, which are many more than one, and
                // streams only to aligned lines. A prefetch may name any address.
                unsafe {
                    if at > 0 {
                        std::ptr::copy_nonoverlapping(from, to, LINE);
                    }
                    if outgrows_the_cache(bytes) {
                        let pages = pages_at_once();
                        while at + pages * PAGE <= bytes {
                            for within in (at..at + PAGE).step_by(STEP) {
                                for page in 0..pages {
                                    let at = within + page * PAGE;
                                    prefetch::<_MM_HINT_T1>(from, at + pages * PAGE);
                                    step!(at, $stream);
                                }
                            }
                            at += pages * PAGE;
                        }
                        _mm_sfence();
                    } else if bytes > PAST_FIRST_CACHE {
                        while at + AHEAD + STEP <= bytes {
                            prefetch::<_MM_HINT_T0>(to, at + AHEAD);
                            step!(at, $store);
                            at += STEP;
                        }
                    }
                    while at + STEP <= bytes {
                        step!(at, $store);
                        at += STEP;
                    }
                    while at + LINE < bytes {
                        std::ptr::copy_nonoverlapping(from.add(at), to.add(at), LINE);
                        at += LINE;
                    }
                    if at < bytes {
                        std::ptr::copy_nonoverlapping(from.add(bytes - LINE), to.add(bytes - LINE), LINE);
                    }
                }
            }
        )*};
    }

    copies! {
        avx2: "avx2", __m256i, _mm256_loadu_si256, _mm256_store_si256, _mm256_stream_si256;
        avx512: "avx512f", __m512i, _mm512_loadu_si512, _mm512_store_si512, _mm512_stream_si512;
    }

    /// Prefetches the lines of one step.
    #[inline(always)]
    fn prefetch<const HINT: i32>(base: *const u8, at: usize) {
        for line in 0..STEP / LINE {
            // SAFETY: a prefetch accesses no memory.
            unsafe { _mm_prefetch::<HINT>(base.wrapping_add(at + line * LINE).cast()) };
        }
    }
}

/// Untyped memory, which may include a struct's padding.
type Bytes<const N: usize> = std::mem::MaybeUninit<[u8; N]>;

#[inline(always)]
pub(super) unsafe fn load<T>(from: *const u8) -> T {
    // SAFETY: the caller's pointer is valid for a `T`.
    unsafe { from.cast::<T>().read_unaligned() }
}

#[inline(always)]
pub(super) unsafe fn store<T>(to: *mut u8, value: T) {
    // SAFETY: the caller's pointer is valid for a `T`.
    unsafe { to.cast::<T>().write_unaligned(value) }
}
