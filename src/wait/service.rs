//! The runtime's threads, which answer peers and finish work while the program computes.

use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::Duration;

use super::client::Client;
use super::runtime::{Runtime, WATCH_PERIOD};
use crate::config::Progress;
use crate::error::{Error, Result, error};
use crate::platform::{self, Nap};

/// While the program drives progress, the thread looks in this often. It takes over within two.
const NAP: Duration = Duration::from_micros(440);
/// A program that prolonged a nap polls densely, so this much silence shows that it has stopped.
const GLANCE: Duration = Duration::from_micros(100);
/// After some work, more is likely, and is worth waiting for awake.
const LINGER: Duration = Duration::from_micros(30);
/// How often a rank without a progress thread looks for questions, if any may come.
const ANSWER_PERIOD: Duration = Duration::from_millis(20);
const ROUNDS_PER_LOOK: usize = 256;

impl<C: Client + ?Sized> Runtime<C> {
    /// Starts the progress thread, unless it runs or the settings forbid it.
    pub fn start_thread(self: &Arc<Self>) -> Result<()> {
        let mut handle = self.thread.handle.lock();
        if handle.is_none() && self.may_start_threads() {
            let runtime = self.clone();
            let spawn = |_| platform::spawn_progress_thread(move || runtime.run_thread());
            *handle =
                Some(self.thread.nap.get_or_try_init(Nap::new).and_then(spawn).map_err(failed)?);
        }
        Ok(())
    }

    /// Until the progress thread is needed, this one notices deaths and answers questions. It asks
    /// for no wake-ups, which would slow the neighbours' signals.
    pub fn start_watching(self: &Arc<Self>) -> Result<()> {
        if !self.may_start_threads() {
            return Ok(());
        }
        let is_asked = self.settings.watchdog.or(self.settings.timeout).is_some();
        let (period, runtime) =
            (if is_asked { ANSWER_PERIOD } else { WATCH_PERIOD }, Arc::downgrade(self));
        let is_needed = |this: &Arc<Self>| this.may_start_threads() && !this.has_thread();
        let stop = self.thread.stop.clone();
        let watch = move || {
            while let Some(runtime) = runtime.upgrade().filter(is_needed) {
                (0..ROUNDS_PER_LOOK).all(|_| runtime.serve());
                runtime.watch(platform::now());
                runtime.free_buffers();
                drop(runtime);
                stop.sleep(period);
            }
        };
        *self.thread.watcher.lock() = Some(platform::spawn_progress_thread(watch).map_err(failed)?);
        Ok(())
    }

    fn may_start_threads(&self) -> bool {
        self.settings.progress != Progress::Manual && !self.thread.stop.is_set()
    }

    pub fn has_thread(&self) -> bool {
        self.thread.handle.lock().is_some()
    }

    pub fn stop_thread(&self) {
        self.thread.stop.set();
        self.call_thread();
        let handles = [&self.thread.handle, &self.thread.watcher, &self.thread.saver];
        let handles = handles.map(|kept| kept.lock().take());
        // A waker that the thread drops may be the last owner of an agent.
        if self.thread.id.get() != Some(&platform::thread_id()) {
            handles.into_iter().flatten().for_each(|handle| drop(handle.join()));
        }
        self.wake_futures();
    }

    /// Has every future look for itself. The caller holds no lock.
    pub fn wake_futures(&self) {
        self.ring_alarms(None);
        self.release_waiters();
    }

    fn run_thread(self: &Arc<Self>) {
        self.thread.id.get_or_init(platform::thread_id);
        let (polled, timer) = (&self.thread.polled, self.thread.nap.wait());
        let is_needed = || self.thread.stop.is_set() || self.needs_thread();
        let is_gathering = || self.issued.swap(false, Relaxed) && !self.alarms.is_any_set();
        let nap = || {
            let mut length = NAP;
            while !is_needed() && timer.take(length) {
                polled.store(false, Relaxed);
                self.free_buffers();
                length = GLANCE;
            }
        };
        let mut last_work = platform::now();
        while !self.thread.stop.is_set() {
            self.release_waiters();
            if polled.swap(false, Relaxed) && !is_needed() {
                nap();
            } else if self.serve() {
                last_work = platform::now();
                self.watch(last_work);
            } else if is_gathering() {
                // Were it to sleep, each further operation would pay for waking it.
                nap();
            } else if self.crowded || platform::now() - last_work > LINGER {
                // Nobody is left to serve or to finalize, and only this thread keeps the runtime.
                if Arc::strong_count(self) == 1 && self.client.is_deserted() {
                    return;
                }
                self.sleep(platform::now() - last_work, || match self.alarms.first() {
                    _ if self.thread.stop.is_set() => Duration::ZERO,
                    _ if self.transport.bulletin.is_filled() => Duration::ZERO,
                    Some(due) => due.saturating_duration_since(platform::now()),
                    None => Duration::MAX,
                });
                self.watch(platform::now());
                if is_gathering() {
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

fn failed(cause: std::io::Error) -> Error {
    error!(Resource, "cannot start the progress thread: {cause}")
}
