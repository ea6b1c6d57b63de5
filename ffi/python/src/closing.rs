//! The end of an epoch, which a thread takes over when an exception leaves its block.

use std::sync::{Arc, OnceLock};
use std::thread;

use onesided::raw::{self, Assert, Wait};
use onesided::{Error, ErrorKind, Result};

/// The call that ends an epoch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Close {
    Unlock(usize),
    UnlockAll,
    Fence,
    Complete,
    Wait,
}

impl Close {
    pub fn call(self, window: &raw::Window) -> Result<()> {
        match self {
            Self::Unlock(rank) => window.unlock(rank),
            Self::UnlockAll => window.unlock_all(),
            Self::Fence => window.fence(Assert::NO_SUCCEED),
            Self::Complete => window.complete(),
            Self::Wait => window.wait(),
        }
    }

    /// Whether it lets go of locks. It does that first, and other epochs may open from then on.
    pub fn is_passive(self) -> bool {
        matches!(self, Self::Unlock(_) | Self::UnlockAll)
    }

    /// Makes the call on a thread of its own, which outlasts any timeout. The other ranks may need
    /// this one's part in it, wherever the program has gone meanwhile.
    pub fn start(self, window: &raw::Window) -> Result<Closing> {
        let closing = Closing { close: self, outcome: Arc::default() };
        let (window, outcome) = (window.clone(), closing.outcome.clone());
        let close = move || {
            let mut closed = self.call(&window);
            while closed.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout) {
                // A second unlock could end a later epoch.
                closed =
                    if self.is_passive() { window.finish_closes() } else { self.call(&window) };
            }
            drop(window);
            outcome.set(closed)
        };
        let spawned = thread::Builder::new().name("onesided-close".into()).spawn(close);
        spawned.map(|_| closing).map_err(|error| Error::new(ErrorKind::Resource, error))
    }
}

#[derive(Clone)]
pub(crate) struct Closing {
    pub close: Close,
    outcome: Arc<OnceLock<Result<()>>>,
}

impl Closing {
    pub fn outcome(&self) -> Option<&Result<()>> {
        self.outcome.get()
    }

    pub fn wait(&self, window: &raw::Window, wait: Wait) -> Result<()> {
        let has_ended = || Ok(self.outcome().is_some());
        window.world().wait_until("closing an epoch that an exception left", wait, has_ended)
    }
}
