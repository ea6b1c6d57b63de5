//! Locks and shared words, at each use of which another thread may get in.

use std::ptr;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::lock_api::{self, GuardSend};

use crate::machine::operation::check_atomic;
use crate::machine::scheduler::{self, Signal, log};
use crate::machine::trace::Address;
use crate::machine::{heap, process};

pub(crate) type Mutex<T> = lock_api::Mutex<RawMutex, T>;
pub(crate) type QuickMutex<T> = Mutex<T>;
pub(crate) type QuickGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

pub(crate) struct RawMutex {
    is_locked: AtomicBool,
    is_wanted: AtomicBool,
}

impl RawMutex {
    fn signal(&self) -> Signal {
        Signal::Lock(ptr::from_ref(self).addr())
    }
}

// SAFETY: only the thread that sets the flag goes on.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self =
        Self { is_locked: AtomicBool::new(false), is_wanted: AtomicBool::new(false) };
    type GuardMarker = GuardSend;

    fn lock(&self) {
        while !self.try_lock() {
            self.is_wanted.store(true, Relaxed);
            scheduler::wait(self.signal(), None);
        }
    }

    fn try_lock(&self) -> bool {
        scheduler::step();
        let is_free = !self.is_locked.load(Relaxed);
        if is_free {
            self.is_locked.store(true, Relaxed);
            scheduler::count_locks(1);
        }
        is_free
    }

    unsafe fn unlock(&self) {
        self.is_locked.store(false, Relaxed);
        scheduler::count_locks(-1);
        if self.is_wanted.load(Relaxed) {
            self.is_wanted.store(false, Relaxed);
            scheduler::notify(scheduler::process(), self.signal());
            // A waiter that spins gets in before this thread can lock again.
            scheduler::step();
        }
    }
}

pub(crate) mod blocking {
    use std::convert::Infallible;
    use std::time::Duration;

    use super::QuickGuard as Guard;
    use crate::machine::scheduler::{self, Signal, Time};

    #[derive(Default)]
    pub(crate) struct Mutex<T>(super::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn lock(&self) -> Result<Guard<'_, T>, Infallible> {
            Ok(self.0.lock())
        }
    }

    /// Counts its notifications.
    #[derive(Default)]
    pub(crate) struct Condvar(super::AtomicU64);

    impl Condvar {
        fn signal(&self) -> Signal {
            Signal::Condition(std::ptr::from_ref(self).addr())
        }

        pub fn notify_all(&self) {
            self.0.fetch_add(1, super::Relaxed);
            scheduler::notify(scheduler::process(), self.signal());
        }

        pub fn wait_timeout<'a, T>(
            &self,
            mut guard: Guard<'a, T>,
            limit: Duration,
        ) -> Result<(Guard<'a, T>, ()), Infallible> {
            let seen = self.0.load(super::Relaxed);
            Guard::unlocked(&mut guard, || {
                if self.0.load(super::Relaxed) == seen {
                    scheduler::wait(self.signal(), Some(limit.as_nanos() as Time));
                }
            });
            Ok((guard, ()))
        }
    }
}

/// A word of shared memory. Only one thread runs at a time, so every ordering is the strongest.
#[repr(transparent)]
pub(crate) struct AtomicWord(AtomicU64);

macro_rules! updates {
    ($($name:ident: $new:expr;)*) => {$(
        #[allow(dead_code, reason = "the runtime may use any")]
        pub fn $name(&self, operand: u64, _: Ordering) -> u64 {
            self.update(|old| $new(old, operand))
        }
    )*};
}

impl AtomicWord {
    /// # Safety
    /// As [`AtomicU64::from_ptr`].
    pub unsafe fn from_ptr<'a>(word: *mut u64) -> &'a Self {
        // SAFETY: the caller's word is aligned and live, and this type is transparent.
        unsafe { &*word.cast() }
    }

    pub fn load(&self, _: Ordering) -> u64 {
        scheduler::step();
        let value = self.0.load(Relaxed);
        // The word may change before the caller has acted on it.
        scheduler::long_step(process::with_mine(|process| process.lag));
        value
    }

    pub fn store(&self, value: u64, _: Ordering) {
        self.update(|_| value);
    }

    updates! {
        swap: |_, new| new;
        fetch_add: u64::wrapping_add;
        fetch_sub: u64::wrapping_sub;
        fetch_and: |old, bits| old & bits;
        fetch_or: |old, bits| old | bits;
        fetch_xor: |old, bits| old ^ bits;
    }

    pub fn compare_exchange(
        &self,
        expected: u64,
        new: u64,
        _: Ordering,
        _: Ordering,
    ) -> Result<u64, u64> {
        let old = self.update(|old| if old == expected { new } else { old });
        if old == expected { Ok(old) } else { Err(old) }
    }

    fn update(&self, change: impl FnOnce(u64) -> u64) -> u64 {
        scheduler::step();
        let (old, address) = (self.0.load(Relaxed), self.0.as_ptr().cast_const().cast());
        if !heap::is_live(address, 8) {
            scheduler::fail(format_args!("a CPU writes to {}, which is freed", Address(address)));
        }
        check_atomic(address, false);
        let new = change(old);
        if new != old {
            // A dynamic window lists real addresses, which differ between two runs of a seed.
            let show = |word: u64| match word >> 46 {
                1..4 => "an address".into(),
                _ => format!("{word:#x}"),
            };
            log!("makes {} of {} at {}", show(new), show(old), Address(address));
            scheduler::note_work(0);
            self.0.store(new, Relaxed);
        }
        old
    }
}
