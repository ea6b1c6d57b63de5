//! The progress thread, which answers other ranks and finishes work while the program computes.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::Duration;

use super::runtime::{LONGEST_SLEEP, Runtime};
use crate::config::Progress;
use crate::error::{Result, error};
use crate::platform::{self, Nap};

/// While the program drives progress, the thread looks in this often. It takes over within two.
const NAP: Duration = Duration::from_micros(440);
/// A program that prolonged a nap polls densely, so this much silence shows that it has stopped.
const GLANCE: Duration = Duration::from_micros(100);
/// After some work, more is likely, and is worth waiting for awake.
const LINGER: Duration = Duration::from_micros(30);

thread_local!(static IS_PROGRESS_THREAD: Cell<bool> = const { Cell::new(false) });

impl Runtime {
    /// Starts the thread, unless it runs or the settings forbid it.
    pub fn start_thread(self: &Arc<Self>) -> Result<()> {
        let mut handle = self.thread.handle.lock();
        if handle.is_none()
            && self.settings.progress != Progress::Manual
            && !self.thread.stopping.load(SeqCst)
        {
            let runtime = self.clone();
            let spawn = |_| platform::spawn_progress_thread(move || runtime.run_thread());
            let started = self.thread.nap.get_or_try_init(Nap::new).and_then(spawn);
            *handle =
                Some(started.map_err(|cause| {
                    error!(Resource, "cannot start the progress thread: {cause}")
                })?);
        }
        Ok(())
    }

    pub fn has_thread(&self) -> bool {
        self.thread.handle.lock().is_some()
    }

    pub fn stop_thread(&self) {
        self.thread.stopping.store(true, SeqCst);
        self.wake();
        let handles = [&self.thread.handle, &self.thread.answerer].map(|kept| kept.lock().take());
        // A waker that the thread drops may be the last owner of an agent.
        for handle in handles.into_iter().flatten().filter(|_| !IS_PROGRESS_THREAD.get()) {
            let _ = handle.join();
        }
    }

    fn run_thread(self: &Arc<Self>) {
        IS_PROGRESS_THREAD.set(!cfg!(simulated));
        let stopping = || self.thread.stopping.load(SeqCst);
        let (polled, timer) = (&self.thread.polled, self.thread.nap.wait());
        let has_futures = || self.thread.has_futures.load(Relaxed);
        let nap = || {
            let mut length = NAP;
            while timer.take(length) {
                polled.store(false, Relaxed);
                length = GLANCE;
            }
        };
        let mut last_work = platform::now();
        while !stopping() {
            self.wake_due_futures();
            if polled.swap(false, Relaxed) {
                nap();
                continue;
            }
            if self.serve() {
                last_work = platform::now();
            } else if self.issued.swap(false, Relaxed) && !has_futures() {
                // Were it to sleep, each further operation would pay for waking it.
                nap();
            } else if self.crowded || platform::now() - last_work > LINGER {
                // Nobody is left to serve or to finalize, and only this thread keeps the runtime.
                if Arc::strong_count(self) == 1 && self.inspect(|core| core.health.is_alone()) {
                    return;
                }
                self.sleep(LONGEST_SLEEP, platform::now() - last_work, stopping);
                self.watch(platform::now());
                if self.issued.swap(false, Relaxed) && !has_futures() {
                    // The program has only begun to gather operations, and may yet flush them.
                    nap();
                } else if self.serve() {
                    // The work was left to this thread, so the program's last poll is history.
                    polled.store(false, Relaxed);
                    last_work = platform::now();
                }
            }
        }
    }
}
