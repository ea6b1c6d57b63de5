//! What a runtime leaves to the one whom it serves: a rank of a job, or an agent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::awaited::Awaited;
use crate::error::Result;
use crate::health::Listed;
use crate::transport::{Engine, News};

/// No lock of the runtime's is held in any of these calls. What they queue is sent after them.
pub(crate) trait Client: Send + Sync + 'static {
    /// Acts on one piece of news. True if it may end any wait, and not only those for one peer.
    fn hear(&self, news: News, transport: &Engine) -> bool;

    /// Does the chores that go by the clock, a few times a second. True if it changed anything.
    fn watch(&self, now: Instant, transport: &Engine) -> bool;

    /// Looks into a wait that goes on. An error ends it.
    fn review(&self, wait: &mut LongWait, awaited: &Awaited, transport: &Engine) -> Result<()>;

    /// How long the wait can do without a review, unless there is news for all waits.
    fn next_review(&self, wait: &LongWait, awaited: &Awaited) -> Duration;

    /// For a timeout: whom to blame if that is a rank, and words to follow the name.
    fn explain(&self, _: &LongWait) -> (Option<usize>, String) {
        (None, String::new())
    }

    /// Whether no peer is left, or can come.
    fn is_deserted(&self) -> bool {
        false
    }
}

/// What a wait keeps from when it has failed to end at once.
pub(crate) struct LongWait {
    pub start: Instant,
    pub waited: Duration,
    pub timeout: Option<Duration>,
    pub(super) last_work: Instant,
    pub(super) review_due: Duration,
    /// When the awaited rank was last pinged, and last asked which call it is in.
    pub(super) pinged: Duration,
    pub(super) asked: Duration,
    pub(super) their_call: String,
    /// Its entry among the waits that other ranks can ask about.
    pub(super) listed: Option<Arc<Listed>>,
}

impl LongWait {
    pub(super) fn new(start: Instant, timeout: Option<Duration>) -> Self {
        let (waited, review_due, pinged, asked, their_call, listed) = Default::default();
        let last_work = start;
        Self { start, waited, timeout, last_work, review_due, pinged, asked, their_call, listed }
    }

    pub(super) fn left(&self) -> Duration {
        self.timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(self.waited))
    }
}
