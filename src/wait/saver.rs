//! The thread that saves the profile while the program runs. A process that is killed has no last
//! words, and its signal handlers are its own.

use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::runtime::Runtime;
use crate::error::{Result, error};
use crate::platform;

/// The pauses double from the first to the longest, so that an early end leaves figures too.
const FIRST_PAUSE: Duration = Duration::from_millis(125);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A slow file system is left alone for this many times as long as it took.
const RESTRAINT: u32 = 10;

impl<C: Client + ?Sized> Runtime<C> {
    /// Starts the thread, if there is a profile. It drives no progress.
    pub fn start_saving(self: &Arc<Self>) -> Result<()> {
        if self.settings.profile.is_none() {
            return Ok(());
        }
        let (runtime, stop) = (Arc::downgrade(self), self.thread.stop.clone());
        let save = move || {
            let (mut pause, mut taken) = (FIRST_PAUSE, Duration::ZERO);
            loop {
                stop.sleep(pause.max(taken * RESTRAINT));
                let Some(runtime) = runtime.upgrade().filter(|_| !stop.is_set()) else { return };
                let began = platform::now();
                runtime.profile.iter().for_each(|profile| profile.save(&runtime.transport));
                (pause, taken) = (LONGEST_PAUSE.min(2 * pause), platform::now() - began);
            }
        };
        let thread = platform::spawn_progress_thread(save)
            .map_err(|cause| error!(Resource, "cannot start the profile's thread: {cause}"))?;
        *self.thread.saver.lock() = Some(thread);
        Ok(())
    }
}
