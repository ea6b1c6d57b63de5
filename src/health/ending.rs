//! The ways in which a rank ends: by the waits of finalize, or alone.

use std::fmt::Display;

use crate::error::report;
use crate::platform;

/// The call after which a rank makes no other.
pub(crate) const FINALIZE: &str = "finalize";
pub(crate) const LEAVING: &str = "leaving";

/// Whether `call` is one of the waits of finalize, which ranks pass through at their own pace.
pub(crate) fn is_part_of_finalize(call: &str) -> bool {
    [FINALIZE, LEAVING].contains(&call)
}

/// Whether `call` is one of those that follow once all ranks are in finalize.
pub(crate) fn is_leaving(call: &str) -> bool {
    call == LEAVING
}

/// Says why `rank` ends, runs `last_words`, and ends the process without its exit handlers.
pub(crate) fn exit(rank: usize, status: i32, reason: impl Display, last_words: impl FnOnce()) -> ! {
    report(format_args!("rank {rank}: {reason}"));
    last_words();
    platform::exit(status)
}
