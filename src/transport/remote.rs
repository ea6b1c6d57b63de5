//! A region that this process has opened, as any thread sees it without its peer's lock.

use std::sync::atomic::{AtomicU16, Ordering::*};
use std::sync::{Arc, OnceLock};

use once_cell::race::OnceBox;

use super::attached::AttachedMemory;
use super::census::{Marks, RegionName};
use super::control::ControlBlock;
use super::descriptor::Descriptor;
use super::losses::Losses;
use super::route::lanes::{Lanes, Memory};
use super::terms::{Access, Terms};
use crate::config::Route;
use crate::data::LentMut;
use crate::error::{Error, Result};
use crate::network::PeerId;
use crate::platform::{Neighbour, QuickMutex};
use crate::protocol::Action;
use crate::protocol::ledger::Depth;

// What shuts the ways around the channel. The lower byte is the access.
const BACKLOG: u16 = 1 << 8;
const FAILED: u16 = 1 << 9;

/// Whether loads and stores on a dynamic region would overtake nothing, as bits among the obstacles.
#[derive(Clone, Copy, PartialEq)]
#[repr(u16)]
pub(super) enum Clearance {
    /// Frames may be under way.
    Blocked = 0,
    Clear = Access::DIRECT.bits() as u16,
    /// Lanes are open.
    Burst = 1 << 10,
}

pub(crate) struct RemoteRegion {
    /// With a copy of the access, so that one load tells what can be done at once.
    obstacles: AtomicU16,
    access: Access,
    route: Route,
    is_dynamic: bool,
    /// The id of its channel.
    pub(super) channel: u32,
    /// Its address in this process, or 0. The engine keeps that mapped while the region is open.
    mapping: usize,
    limit: usize,
    /// One past the limit for a get, and for any other action, which has 0 if it is refused.
    bounds: [usize; 2],
    /// Its address in its owner's process, or 0 if it is dynamic.
    address: usize,
    /// Present if the owner is on this host.
    near: Option<(ControlBlock, Arc<Neighbour>)>,
    attached: Option<Arc<AttachedMemory>>,
    peer: PeerId,
    pub(super) terms: Terms,
    failure: OnceLock<Error>,
    /// What its owner calls it.
    id: u32,
    pub marks: Marks,
    /// Made for the first burst.
    pub(super) lanes: OnceBox<Lanes>,
    /// Once its channel has been closed, what its requests and flushes have yet to hear of.
    pub remains: QuickMutex<Option<Box<Losses>>>,
}

/// What an origin has mapped of a region.
pub(super) struct Mapped {
    pub data: *mut u8,
    pub access: Access,
    pub attached: Option<Arc<AttachedMemory>>,
    pub near: Option<(ControlBlock, Arc<Neighbour>)>,
}

impl RemoteRegion {
    pub(super) fn new(
        (peer, channel): (PeerId, u32),
        descriptor: &Descriptor,
        (terms, route): (Terms, Route),
        mapped: Mapped,
    ) -> Self {
        let (data, dynamic) = (descriptor.summary.data, descriptor.is_dynamic());
        let limit = if dynamic { isize::MAX as usize } else { data.len as usize };
        let bound = limit.saturating_add(1);
        let access = mapped.access;
        let clearance = if mapped.attached.is_some() { Clearance::Clear as u16 } else { 0 };
        Self {
            obstacles: AtomicU16::new(u16::from(access.bits()) | clearance),
            access,
            route,
            is_dynamic: dynamic,
            address: data.address as usize,
            channel,
            mapping: mapped.data.expose_provenance(),
            limit,
            bounds: [bound, if descriptor.summary.read_only == 0 { bound } else { 0 }],
            near: mapped.near,
            attached: mapped.attached,
            peer,
            terms,
            failure: OnceLock::new(),
            id: descriptor.region(),
            marks: Marks::default(),
            lanes: OnceBox::new(),
            remains: QuickMutex::default(),
        }
    }

    pub fn name(&self) -> RegionName {
        RegionName { owner: self.peer.0 as usize, id: self.id }
    }

    /// Whether the route allows this at all.
    #[inline(always)]
    pub fn has(&self, access: Access) -> bool {
        self.access.contains(access)
    }

    #[inline(always)]
    pub fn has_any(&self, access: Access) -> bool {
        self.access.intersects(access)
    }

    /// Whether that can be done at once: the peer lives, and no earlier work would be overtaken.
    #[inline(always)]
    pub fn allows(&self, access: Access) -> bool {
        let wanted = u16::from(access.bits());
        self.obstacles.load(Acquire) & (wanted | BACKLOG | FAILED) == wanted
    }

    /// Whether operations on a mapped region wait in its channel.
    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        self.obstacles.load(Acquire) & BACKLOG != 0
    }

    /// Whether every operation on it was complete when its call returned.
    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        let direct = u16::from(Access::DIRECT.bits());
        self.obstacles.load(Acquire) & (direct | BACKLOG) == direct
    }

    /// The route of puts and gets, for people to read.
    pub fn route(&self) -> Route {
        if self.has(Access::LEASED) && self.mapping != 0 { Route::Mapped } else { self.route }
    }

    /// Whether its channel has been closed, and so holds no buffer.
    pub fn is_closed(&self) -> bool {
        self.remains.lock().is_some()
    }

    /// Once it is closed, the loss that no request or flush has reported.
    pub fn untold(&self) -> Option<Error> {
        self.remains.lock().as_ref()?.untold()
    }

    /// As [`Self::untold`], for a caller that reports it.
    pub fn tell_untold(&self) -> Option<Error> {
        self.untold().inspect(|_| _ = self.remains.lock().as_mut().map(|it| it.tell_all()))
    }

    /// The route of one action, for statistics.
    pub fn route_of(&self, action: Action) -> Route {
        if self.may_map_attached() {
            return Route::Mapped;
        }
        if action.element().is_none() {
            return self.route();
        }
        match self.route {
            _ if self.terms.network_atomics => Route::Rdma,
            Route::Mapped if self.has(Access::DIRECT) => Route::Mapped,
            _ => Route::Framed,
        }
    }

    /// What a finished request for the action means. Outside an epoch, no unlock or fence would
    /// ever say that a write has taken effect, so its request does.
    #[inline(always)]
    pub fn completion_of(&self, action: Action) -> Depth {
        if self.terms.among_strangers && !action.fetches() { Depth::Remote } else { Depth::Local }
    }

    /// Its first byte in this process, or null.
    #[inline(always)]
    pub fn mapping(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.mapping)
    }

    /// Where its memory ends, as far as an origin can tell.
    #[inline(always)]
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Whether the action is allowed on bytes that end at `end`. One comparison tells both.
    #[inline(always)]
    pub fn permits(&self, action: Action, end: usize) -> bool {
        end < self.bounds[usize::from(!matches!(action, Action::Get))]
    }

    /// The address that the byte at `offset` has for its owner.
    pub fn address_of(&self, offset: usize) -> usize {
        self.address.wrapping_add(offset)
    }

    pub(super) fn lanes(&self) -> &Lanes {
        // SAFETY: a region stays mapped until its channel has emptied or abandoned its lanes.
        let fixed = || Memory::Fixed(unsafe { LentMut::new(self.mapping(), self.limit) });
        let memory = || self.attached.clone().map_or_else(fixed, Memory::Attached);
        self.lanes.get_or_init(|| Box::new(Lanes::new(memory(), self.control().clone())))
    }

    #[inline(always)]
    pub(super) fn attached(&self) -> &AttachedMemory {
        self.attached.as_ref().expect("the region is dynamic, and on this host")
    }

    /// Whether it is dynamic, and no frame stands in the way of what can be mapped.
    #[inline(always)]
    pub fn may_map_attached(&self) -> bool {
        self.has(Access::ATTACHED) && self.clearance() != Clearance::Blocked
    }

    /// Only for a region that has [`Access::ATTACHED`].
    #[inline(always)]
    pub(super) fn clearance(&self) -> Clearance {
        let obstacles = self.obstacles.load(Acquire);
        let is_set = |&state: &Clearance| obstacles & state as u16 != 0;
        [Clearance::Clear, Clearance::Burst].into_iter().find(is_set).unwrap_or(Clearance::Blocked)
    }

    /// Under the peer's lock. Its release makes the earlier work visible to a thread that finds it clear.
    #[inline(always)]
    pub(super) fn set_clearance(&self, new: Clearance) {
        let old = self.clearance();
        if old != new {
            self.obstacles.fetch_xor(old as u16 ^ new as u16, SeqCst);
        }
    }

    pub(super) fn is_dynamic(&self) -> bool {
        self.is_dynamic
    }

    #[inline(always)]
    pub(super) fn owner(&self) -> &Neighbour {
        &self.near.as_ref().expect("the region is on this host").1
    }

    /// Whether the owner is on this host, so that [`Self::control`] can be used.
    #[inline(always)]
    pub fn is_on_this_host(&self) -> bool {
        self.near.is_some()
    }

    #[inline(always)]
    pub fn control(&self) -> &ControlBlock {
        &self.near.as_ref().expect("the region is on this host").0
    }

    /// Adds to a control word on this host, after everything that this thread wrote before.
    #[inline]
    pub fn signal(&self, word: usize, amount: u64) {
        let (control, owner) = self.near.as_ref().expect("the region is on this host");
        control.word(word).fetch_add(amount, SeqCst);
        owner.wake_waiters();
    }

    /// Fails if it has been given up: its owner is lost, or the engine has shut down.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Whether the owner is a neighbour whose process has ended. One that is only given up may still run.
    pub fn has_dead_owner(&self) -> bool {
        self.check().is_err() && self.near.as_ref().is_some_and(|(_, owner)| !owner.is_alive())
    }

    pub fn fail(&self, error: &Error) {
        self.failure.get_or_init(|| error.clone());
        self.obstacles.fetch_or(FAILED, SeqCst);
    }

    /// Its release makes the backlog's work visible to a thread that finds none.
    pub(super) fn set_backlog(&self, waiting: bool) {
        match waiting {
            true => self.obstacles.fetch_or(BACKLOG, SeqCst),
            false => self.obstacles.fetch_and(!BACKLOG, SeqCst),
        };
    }
}
