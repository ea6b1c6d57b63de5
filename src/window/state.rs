//! All that one rank keeps for a window.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use super::agreed::Agreed;
use super::epochs::Epochs;
use super::part::{Part, first_tick};
use super::parts::Parts;
use super::unflushed::Unflushed;
use crate::collective::Group;
use crate::error::{Error, Result};
use crate::health::Need;
use crate::platform::{Mutex, QuickMutex};
use crate::profile::WindowProfile;
use crate::protocol::{Control, Ticket};
use crate::ranks::Members;
use crate::transport::{Access, Channel, ControlBlock, LossClock, Region};
use crate::wait::{Awaited, Runtime, Scope};

/// A longer name is cut, in characters.
const LONGEST_NAME: usize = 128;

/// A window, for any number of threads.
///
/// Its locks are taken in this order: `epochs`, a peer's, and then either of the others.
pub struct WindowState {
    pub(crate) parts: Parts,
    /// This rank's part, as others reach it.
    pub(super) region: Arc<Region>,
    /// Counts fast flushes, so that every so many drive progress. Races only shift the count.
    ticks: AtomicU8,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) agreed: Agreed,
    /// This rank's place in the window.
    pub(super) rank: usize,
    /// Whether the settings ask for statistics, a profile or the watchdog.
    pub(crate) observed: bool,
    /// Whether no part needs a channel, unless an accumulate meets another or memory cannot be mapped.
    all_direct: bool,
    pub(super) unflushed: Unflushed,
    /// See [`Self::lock_neighbours_at_once`].
    pub(super) eager_locks: AtomicBool,
    pub(super) loss_clock: LossClock,
    pub(super) members: Members,
    pub(super) epochs: QuickMutex<Epochs>,
    pub(super) profile: Option<Arc<WindowProfile>>,
    /// By address, the changes of the listing that a detachment has stopped waiting for.
    pub(super) detaching: Mutex<BTreeMap<usize, u64>>,
    /// Empty until the program gives one.
    pub(super) name: Mutex<String>,
}

impl WindowState {
    pub(super) fn new(
        group: &Group,
        region: Arc<Region>,
        known: Vec<Part>,
        (agreed, kind): (Agreed, &'static str),
    ) -> Self {
        let all_direct = known.len() == group.size()
            && known.iter().all(|part| part.region.has_any(Access::DIRECT | Access::ATTACHED));
        let parts = Parts::new(known, group.rank);
        let profile = group.runtime.profile.as_ref().map(|profile| {
            let window =
                profile.open_window(agreed.id, kind, parts[group.rank].region.remote.clone());
            profile.locate(&window);
            window
        });
        Self {
            all_direct,
            observed: profile.is_some() || group.runtime.polls.is_some(),
            profile,
            unflushed: Unflushed::default(),
            eager_locks: AtomicBool::new(false),
            loss_clock: group.runtime.transport.loss_clock.clone(),
            epochs: QuickMutex::new(Epochs::new(group.size(), parts.run())),
            parts,
            region,
            ticks: AtomicU8::new(first_tick(&group.runtime)),
            runtime: group.runtime.clone(),
            agreed,
            rank: group.rank,
            detaching: Mutex::default(),
            name: Mutex::default(),
            members: group.members.clone(),
        }
    }

    #[inline(always)]
    pub(crate) fn own_part(&self) -> &Part {
        &self.parts[self.rank]
    }

    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.members.len()
    }

    /// This rank's control words.
    #[inline(always)]
    pub(super) fn control(&self) -> &ControlBlock {
        self.own_part().region.control()
    }

    /// Whether every operation so far was complete when its call returned.
    #[inline(always)]
    pub(super) fn is_all_direct(&self) -> bool {
        self.all_direct && self.unflushed.is_empty()
    }

    /// A wait for `rank` of this window, or for whichever rank acts first.
    pub(crate) fn awaited<'a>(&'a self, operation: &'a str, rank: Option<usize>) -> Awaited<'a> {
        let rank = rank.map(|rank| self.members.get(rank));
        Awaited { scope: Some(self), rank, members: &self.members, ..Awaited::call(operation) }
    }

    /// Lends the channel to `rank` for new work, which flushes of all ranks will then look for.
    #[inline(always)]
    pub(super) fn with_channel<R>(
        &self,
        rank: usize,
        work: impl FnOnce(&mut Channel) -> Result<R>,
    ) -> Result<R> {
        let part = &self.parts[rank];
        self.runtime.with_channel(
            &part.region,
            #[inline(always)]
            |channel| {
                self.unflushed.add(part);
                work(channel)
            },
        )
    }

    /// Queues `control` behind this rank's operations on `rank`.
    pub(super) fn send(&self, rank: usize, control: Control) -> Result<Ticket> {
        self.with_channel(rank, |channel| channel.control(control))
    }

    /// Adds to a control word of `rank`, after this rank's operations on it.
    #[inline]
    pub(super) fn signal(&self, rank: usize, word: usize, amount: u64) -> Result<()> {
        let region = &self.parts[rank].region;
        if region.is_direct() || (region.has(Access::COPY) && !region.has_backlog()) {
            region.signal(word, amount);
            return Ok(());
        }
        self.with_channel(rank, |channel| {
            channel.control(Control::Signal { word: word as u32, amount })?;
            // In a dynamic window a flush follows, whose question shares the signal's frame.
            (!self.agreed.dynamic).then(|| channel.send_now());
            Ok(())
        })
    }

    /// Lets the open frames leave at once.
    #[inline]
    pub(super) fn send_gathered(&self) {
        self.for_unflushed(|_, channel| channel.send_now());
    }

    /// Visits the channels that may have unfinished work.
    #[inline]
    pub(super) fn for_unflushed(&self, mut visit: impl FnMut(&Part, &mut Channel)) {
        for part in self.unflushed.iter().map(|rank| &self.parts[rank]) {
            self.runtime.with_used_channel(&part.region, |channel| visit(part, channel));
        }
    }

    /// The earliest death among the window's ranks.
    pub(crate) fn first_death(&self) -> Option<Error> {
        self.runtime.first_death(&self.members)
    }

    /// A program may loop on calls that never wait. Every 256th does what a wait would.
    #[inline(always)]
    pub(crate) fn tick(&self) {
        self.advance(&self.ticks);
    }

    /// As [`Self::tick`], for a call that names a target.
    #[inline(always)]
    pub(crate) fn tick_for(&self, part: &Part) {
        self.advance(&part.ticks);
    }

    #[inline(always)]
    fn advance(&self, ticks: &AtomicU8) {
        let count = ticks.load(Relaxed).wrapping_add(1);
        ticks.store(count, Relaxed);
        if count == 0 {
            self.poll_for_tick(ticks);
        }
    }

    #[inline(always)]
    pub(super) fn ticks(&self) -> u8 {
        self.ticks.load(Relaxed)
    }

    #[cold]
    fn poll_for_tick(&self, ticks: &AtomicU8) {
        self.runtime.poll();
        ticks.store(first_tick(&self.runtime), Relaxed);
    }

    /// Names the window on this rank, for errors, the watchdog and the profile.
    pub fn set_name(&self, name: &str) {
        let name: String = name.chars().take(LONGEST_NAME).collect();
        self.profile.iter().for_each(|profile| profile.set_name(name.clone()));
        *self.name.lock() = name;
    }

    /// Names the call and the window in an error that does not yet.
    #[cold]
    pub(crate) fn blame(&self, operation: &str, error: Error) -> Error {
        let context = self.awaited(operation, None).to_string();
        if error.to_string().contains(&format!("{}: ", &context[operation.len()..])) {
            error
        } else {
            error.during(context)
        }
    }
}

impl Scope for WindowState {
    fn id(&self) -> u64 {
        self.agreed.id
    }

    fn label(&self) -> Option<String> {
        // Quoting escapes what a terminal would act on.
        Some(match self.name.lock().as_str() {
            "" => format!("window {}", self.agreed.id as u32),
            name => format!("window {name:?}"),
        })
    }

    fn need(&self, awaited: &Awaited) -> Option<Need> {
        match (awaited.operation, awaited.rank) {
            ("wait", None) => {
                let due =
                    |&rank: &usize| (self.members.get(rank), self.parts[rank].region.marks.posts());
                let origins = self.epochs.lock().origins.iter().map(due).collect();
                Some(Need::Completions(self.own_part().region.name(), origins))
            }
            ("start", Some(target)) if awaited.collective => Some(Need::Post(target)),
            (_, Some(target)) if !awaited.collective => {
                let rank = self.members.iter().position(|member| member == target)?;
                Some(Need::Work(self.parts.get(rank)?.region.name()))
            }
            _ => None,
        }
    }
}
