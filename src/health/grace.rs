//! The one timer that runs after a failure.

use std::time::{Duration, Instant};

use crate::platform;

/// How long a caller goes on hoping, when what it waits for may or may not depend on a rank that
/// has failed, as a lock does on its holder. Waits, polls and scopes all give up by this.
#[derive(Clone, Copy, Default)]
pub(crate) struct Grace {
    since: Option<Instant>,
}

impl Grace {
    const PERIOD: Duration = Duration::from_secs(1);

    pub fn since(start: Instant) -> Self {
        Self { since: Some(start) }
    }

    /// The period begins with the first call, if it has not yet.
    pub fn is_over(&mut self) -> bool {
        let now = platform::now();
        now - *self.since.get_or_insert(now) >= Self::PERIOD
    }
}
