//! Keeps the program's floating-point traps from going off inside UCX.
//!
//! UCX divides by zero and computes with infinities as it ranks transports and protocols. It does
//! that lazily, in any call, so every call is made under a [`Masked`].

/// This thread's traps are off until it is dropped. Where none is on, it costs one register read.
pub(crate) struct Masked(Option<u32>);

impl Masked {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        let before = control::read();
        let has_traps = control::without_traps(before) != before;
        if has_traps {
            control::write(control::without_traps(before));
        }
        Self(has_traps.then_some(before))
    }
}

impl Drop for Masked {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.into_iter().for_each(control::write);
    }
}

/// MXCSR itself, since the C library does not see traps that a program has set only there.
#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub const fn without_traps(control: u32) -> u32 {
        control | 0x1f80
    }

    #[inline(always)]
    pub fn read() -> u32 {
        let mut control = 0;
        // SAFETY: the instruction writes these four bytes.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut control, options(nostack, preserves_flags)) };
        control
    }

    #[cold]
    pub fn write(control: u32) {
        // SAFETY: the value is the thread's own, with or without its traps.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &control, options(nostack)) };
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod control {
    #[link(name = "m")]
    unsafe extern "C" {
        #[link_name = "fegetexcept"]
        pub safe fn read() -> u32;
        safe fn fedisableexcept(traps: u32) -> u32;
        safe fn feenableexcept(traps: u32) -> u32;
    }

    pub const fn without_traps(_: u32) -> u32 {
        0
    }

    #[cold]
    pub fn write(traps: u32) {
        fedisableexcept(read());
        feenableexcept(traps);
    }
}
