//! What each channel is waiting for, so that a round of progress visits only those that are ready.

use std::collections::BTreeSet;
use std::time::Instant;

use crate::platform;

/// What has to happen before a channel can go on.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Need {
    /// It has no work.
    #[default]
    Nothing,
    Step,
    /// A completion or a reply.
    Event,
    /// The end of a pause between attempts at a lock, unless a reply cuts that short.
    Time(Instant),
}

#[derive(Default)]
pub(super) struct Schedule {
    /// Each channel that needs a step, once. It may name some that no longer do.
    pub ready: Vec<u32>,
    awaiting_events: usize,
    pauses: BTreeSet<(Instant, u32)>,
}

impl Schedule {
    /// Files a channel under its `new` need.
    #[inline(always)]
    pub fn file(&mut self, id: u32, filed: &mut Need, new: Need) {
        if *filed != new {
            self.refile(id, std::mem::replace(filed, new), new);
        }
    }

    fn refile(&mut self, id: u32, old: Need, new: Need) {
        match old {
            Need::Event => self.awaiting_events -= 1,
            Need::Time(end) => _ = self.pauses.remove(&(end, id)),
            Need::Nothing | Need::Step => {}
        }
        match new {
            Need::Step => self.ready.push(id),
            Need::Event => self.awaiting_events += 1,
            Need::Time(end) => _ = self.pauses.insert((end, id)),
            Need::Nothing => {}
        }
    }

    /// Whether some channel is ready, or will be by the clock.
    #[inline]
    pub fn needs_steps(&self) -> bool {
        self.ready.len() + self.pauses.len() > 0
    }

    #[inline]
    pub fn awaits_events(&self) -> bool {
        self.awaiting_events > 0
    }

    /// When the first pause ends, if pausing is all that channels do.
    pub fn pause_end(&self) -> Option<Instant> {
        let only_pauses = self.ready.is_empty() && self.awaiting_events == 0;
        self.pauses.first().map(|&(end, _)| end).filter(|_| only_pauses)
    }

    /// A channel whose pause is over.
    #[inline]
    pub fn pop_rested(&mut self) -> Option<u32> {
        self.pauses.first().filter(|(end, _)| *end <= platform::now())?;
        self.pauses.pop_first().map(|(_, id)| id)
    }
}
