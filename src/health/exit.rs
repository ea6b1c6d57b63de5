//! Ending this rank alone, with a word of explanation.

use std::fmt::Display;

use crate::platform;

/// Says why `rank` ends, runs `last_words`, and ends the process without its exit handlers.
pub(crate) fn exit(rank: usize, status: i32, reason: impl Display, last_words: impl FnOnce()) -> ! {
    // One write, so that the lines of different ranks do not mix.
    let line = format!("onesided: rank {rank}: {reason}\n");
    eprint!("{line}");
    last_words();
    platform::exit(status)
}
