//! Notifications, and polling for the counters that other ranks add to.

use std::sync::atomic::Ordering::Acquire;

use super::state::WindowState;
use crate::error::{Result, ensure};
use crate::health::Grace;
use crate::profile::CallKind;
use crate::protocol::Control;
use crate::transport::{Access, ControlBlock};
use crate::wait::Wait;

impl WindowState {
    /// How many notifications this rank's `counter` has had. Their data is there.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        let word = self.counter_word(counter)?;
        self.poll_word("notifications", word).map_err(|error| self.blame("notifications", error))
    }

    /// Reads a counter for a program that polls it. Like a wait, a series of polls fails once the
    /// counter has stood still for a while with a rank of the window dead.
    pub(super) fn poll_word(&self, call: &'static str, word: usize) -> Result<u64> {
        self.runtime.poll();
        let count = self.control().word(word).load(Acquire);
        if self.observed {
            self.note_look(call, count);
        }
        let Some(death) = self.first_death() else { return Ok(count) };
        let mut epochs = self.epochs.lock();
        let (seen, grace) = epochs.standstills.entry(word).or_default();
        if std::mem::replace(seen, count) != count {
            *grace = Grace::default();
        }
        if grace.is_over() { Err(death) } else { Ok(count) }
    }

    /// Waits until [`Self::notifications`] is at least `count`, and returns it.
    pub fn wait_notifications(&self, counter: usize, count: u64, wait: Wait) -> Result<u64> {
        let _span = self.span(CallKind::WaitNotifications, None);
        let (word, control) = (self.counter_word(counter)?, self.control());
        let arrived = || Some(control.word(word).load(Acquire)).filter(|&arrived| arrived >= count);
        self.runtime.wait(self.awaited("wait for notifications", None), wait, arrived)
    }

    /// Adds one to a counter of `rank`, after this rank's puts to it.
    pub(crate) fn notify(&self, rank: usize, word: usize) -> Result<()> {
        let region = &self.parts[rank].region;
        if region.has(Access::COPY) && !region.has_backlog() {
            region.signal(word, 1);
            return Ok(());
        }
        self.send(rank, Control::Notify((word - ControlBlock::NOTIFY) as u32)).map(drop)
    }

    pub(crate) fn counter_word(&self, counter: usize) -> Result<usize> {
        check_counter(counter, "window")?;
        self.check_not_freed()?;
        Ok(ControlBlock::NOTIFY + counter)
    }
}

/// Fails unless the `owner`, a window or a region, has this notification counter.
pub(crate) fn check_counter(counter: usize, owner: &str) -> Result<usize> {
    let all = ControlBlock::NOTIFY_COUNTERS;
    ensure!(
        counter < all,
        Argument,
        "there is no notification counter {counter}: a {owner} has {all}"
    );
    Ok(counter)
}
