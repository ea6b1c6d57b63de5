//! What becomes of buffers whose operations were not seen to finish.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::platform;
use crate::raw::{self, Wait};
use crate::{Error, ErrorKind, Result};

/// How long operations to healthy ranks get to finish once a scope has failed.
const GRACE: Duration = Duration::from_secs(1);

/// The wait of a panic or a drop, whose way out a stalled peer must not hold.
pub(super) fn briefly(window: &raw::Window) -> Wait {
    Wait::new().timeout(window.world().settings().timeout.map_or(GRACE, |limit| limit.min(GRACE)))
}

/// Whether a scope has lent the runtime any borrowed buffer.
#[derive(Default)]
pub(super) struct Loans(AtomicBool);

impl Loans {
    #[inline(always)]
    pub fn note(&self) {
        // Threads that share an epoch would fight over a line that each stores to.
        if !self.any() {
            self.0.store(true, Relaxed);
        }
    }

    #[inline(always)]
    pub fn any(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Whether a wait reports that a target refused an access. It says so only once it is over.
pub(super) fn is_refusal(error: &Error) -> bool {
    error.kind() == ErrorKind::Range
}

/// Runs the wait that ends a scope. Returns only if the runtime has let go of the scope's borrowed
/// buffers, since the caller is then free to reuse them.
#[inline]
pub(super) fn await_release(
    window: &raw::Window,
    loans: &Loans,
    wait: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let wait = || wait().inspect_err(|cause| require_release(window, loans, cause));
    // A wait runs the program's logger, which may panic.
    panic::catch_unwind(AssertUnwindSafe(wait)).unwrap_or_else(|_| {
        window.world().abort(1, "a panic cut short the wait for a scope's buffers")
    })
}

#[cold]
fn require_release(window: &raw::Window, loans: &Loans, cause: &Error) {
    let start = platform::now();
    while loans.any() && !is_refusal(cause) && window.holds_buffers() {
        if platform::now() - start > GRACE {
            let message = format!("a scope cannot end while its buffers are in flight: {cause}");
            window.world().abort(1, &message);
        }
        if !window.world().progress() {
            platform::sleep(Duration::from_millis(1));
        }
    }
}
