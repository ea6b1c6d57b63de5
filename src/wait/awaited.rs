//! How to wait, and for what.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::config::WaitMode;
use crate::health::Need;
use crate::ranks::Members;
use crate::transport::Peer;

/// How to wait in one call. What is not set comes from the settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wait {
    pub(super) mode: Option<WaitMode>,
    pub(super) timeout: Option<Duration>,
}

impl Wait {
    /// Never times out, whatever the settings say.
    pub(crate) const UNLIMITED: Self = Self::new().timeout(Duration::MAX);

    /// As the settings say.
    pub const fn new() -> Self {
        Self { mode: None, timeout: None }
    }

    /// Whether to spin, to sleep, or to do one after the other.
    #[must_use]
    pub const fn mode(self, mode: WaitMode) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// Fails the wait after this long. That cancels nothing.
    #[must_use]
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

/// The window or group that a wait is in.
pub(crate) trait Scope {
    /// The same on all its ranks.
    fn id(&self) -> u64;

    /// What people call it.
    fn label(&self) -> Option<String> {
        None
    }

    /// What would end the wait, if there is more to say than its rank. No lock is held.
    fn need(&self, _: &Awaited) -> Option<Need> {
        None
    }
}

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) struct Awaited<'a> {
    pub operation: &'a str,
    pub scope: Option<&'a dyn Scope>,
    /// The rank in the job that must act next, if that is known.
    pub rank: Option<usize>,
    /// The peer that must act next, which a thread can drive while another drives the rest.
    pub peer: Option<&'a Arc<Peer>>,
    pub members: &'a Members,
    /// Whether the awaited change rings no bell, so that sleeps must be short.
    pub silent: bool,
    /// Whether `rank` has to make a matching call.
    pub collective: bool,
    /// Whom a timeout names if no rank is known.
    pub others: &'a str,
}

impl<'a> Awaited<'a> {
    /// A wait in `operation`, for no rank in particular.
    #[inline(always)]
    pub fn call(operation: &'a str) -> Self {
        let (members, others) = (Members::NONE, "other ranks");
        Self {
            operation,
            scope: None,
            rank: None,
            peer: None,
            members,
            silent: false,
            collective: false,
            others,
        }
    }
}

impl fmt::Display for Awaited<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.operation)?;
        let label = self.scope.and_then(Scope::label);
        label.map_or(Ok(()), |label| write!(formatter, " on {label}"))
    }
}
