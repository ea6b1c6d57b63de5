//! The end of an epoch, which a thread takes over when an exception leaves its block.

use std::sync::{Arc, OnceLock};
use std::thread;

use onesided::raw::{self, Close, Wait};
use onesided::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Closing {
    pub close: Close,
    outcome: Arc<OnceLock<Result<()>>>,
}

impl Closing {
    /// Makes the call on a thread of its own, which outlasts any timeout. The other ranks may need
    /// this one's part in it, wherever the program has gone meanwhile.
    pub fn start(close: Close, window: &raw::Window) -> Result<Self> {
        let closing = Self { close, outcome: Arc::default() };
        let (window, outcome) = (window.clone(), closing.outcome.clone());
        let close = move || {
            let mut closed = close.call(&window, &Wait::new());
            while closed.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout) {
                closed = close.resume(&window);
            }
            drop(window);
            outcome.set(closed)
        };
        let spawned = thread::Builder::new().name("onesided-close".into()).spawn(close);
        spawned.map(|_| closing).map_err(|error| Error::new(ErrorKind::Resource, error))
    }

    pub fn outcome(&self) -> Option<&Result<()>> {
        self.outcome.get()
    }

    pub fn wait(&self, window: &raw::Window, wait: Wait) -> Result<()> {
        let has_ended = || Ok(self.outcome().is_some());
        window.world().wait_until("closing an epoch that an exception left", wait, has_ended)
    }
}
