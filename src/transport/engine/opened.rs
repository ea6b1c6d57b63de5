//! The regions of peers: opening one, the one path by which operations are issued, and its end.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use crate::config::Route;
use crate::data::LentMut;
use crate::error::{Error, Result, ensure, error};
use crate::platform::{self, Neighbour, SealedFile, View};
use crate::protocol::ledger::Depth;
use crate::protocol::{Action, Ticket};
use crate::transport::attached::AttachedMemory;
use crate::transport::channel::{Channel, Issued};
use crate::transport::control::ControlBlock;
use crate::transport::descriptor::{Area, Descriptor};
use crate::transport::news::News;
use crate::transport::operation::{Operation, PlainOperation};
use crate::transport::peer::Peer;
use crate::transport::remote::{Clearance, Mapped, RemoteRegion};
use crate::transport::route::{Bypass, bypass, dynamic, mapped};
use crate::transport::terms::{Access, Distance, Terms};

/// What operations are aimed at: a window's part, or a region that was opened by its handle.
#[derive(Clone)]
pub(crate) struct OpenRegion {
    pub remote: Arc<RemoteRegion>,
    pub peer: Arc<Peer>,
}

impl Deref for OpenRegion {
    type Target = RemoteRegion;

    #[inline(always)]
    fn deref(&self) -> &RemoteRegion {
        &self.remote
    }
}

impl OpenRegion {
    /// Whether even a short read had better go around the frames, since the owner has lately been away.
    #[inline(always)]
    pub fn prefers_read_around(&self, action: Action) -> bool {
        action == Action::Get
            && self.peer.is_away()
            && self.allows(Access::KERNEL_COPY)
            && self.owner().memory().may_be_open()
    }
}

impl Engine {
    /// Opens a rank's region. `known` is its memory, if the client has that mapped already. If it is
    /// dynamic, this origin has a line of its control words to itself, from `first_word` on.
    pub fn open(
        &self,
        peer: &Arc<Peer>,
        descriptor: &Descriptor,
        terms: Terms,
        (known, first_word): (Option<LentMut>, usize),
    ) -> Result<OpenRegion> {
        let (summary, distance) = (descriptor.summary, peer.distance);
        let route = terms.route(distance, descriptor.is_shareable()).0;
        let mut access = terms.access_from(distance, descriptor.is_shareable());
        let mut data = known.map_or(std::ptr::null_mut(), LentMut::start);
        let (mut near, mut mapping) = (None, None);
        if let Some(owner) = &peer.process {
            let control = if distance == Distance::Itself {
                data = std::ptr::with_exposed_provenance_mut(summary.data.address as usize);
                self.region(summary.region).ok_or_else(freed)?.control.clone()
            } else {
                if access.contains(Access::COPY) && known.is_none() && summary.data.len > 0 {
                    data = mapping.insert(map(owner, summary.data)?).base();
                }
                ControlBlock::new(map(owner, summary.control)?, summary.control.len as usize)?
            };
            near = Some((control, owner.clone()));
        }
        let bypass = terms.allows_kernel_copy(distance, route).then_some(Bypass::Neighbour);
        access.set(Access::KERNEL_COPY, bypass.is_some());
        let attached = near.as_ref().filter(|_| access.contains(Access::ATTACHED)).map(|near| {
            Arc::new(AttachedMemory::new(near.clone(), first_word, distance == Distance::Itself))
        });
        let mapped = Mapped { data, access, attached, near };
        self.insert(peer, (descriptor, terms, route), mapped, (bypass, mapping))
    }

    /// Opens a stranger's region, on the route that its owner has chosen.
    pub fn open_granted(
        &self,
        peer: &Arc<Peer>,
        descriptor: &Descriptor,
        route: Route,
        bypass: Option<Bypass>,
    ) -> Result<OpenRegion> {
        let data = match &bypass {
            Some(Bypass::File(file, _)) => file.part(SealedFile::PREFIX, descriptor.len()).base(),
            _ => std::ptr::null_mut(),
        };
        let access = if bypass.is_some() { Access::LEASED } else { Access::empty() };
        let (terms, mapped) = (
            Terms::among_strangers(Some(route)),
            Mapped { data, access, attached: None, near: None },
        );
        self.insert(peer, (descriptor, terms, route), mapped, (bypass, None))
    }

    fn insert(
        &self,
        peer: &Arc<Peer>,
        (descriptor, terms, route): (&Descriptor, Terms, Route),
        mapped: Mapped,
        kept: (Option<Bypass>, Option<View>),
    ) -> Result<OpenRegion> {
        let mut state = peer.state.lock();
        state.failure.clone().map_or(Ok(()), Err)?;
        let is_reached = route != Route::Rdma || peer.has_network();
        ensure!(is_reached, PeerFailed, "the network does not reach {}", peer.name);
        let make = |id| RemoteRegion::new((peer.id, id), descriptor, (terms, route), mapped);
        Ok(OpenRegion {
            remote: state.channels.insert(descriptor, kept, make)?,
            peer: peer.clone(),
        })
    }

    /// Starts an operation by the cheapest way that keeps it in order. `before_queueing` runs under
    /// the peer's lock, if the operation needs its channel.
    #[inline(always)]
    pub fn issue(
        &self,
        target: &OpenRegion,
        operation: &mut Operation,
        requested: bool,
        before_queueing: impl Fn(),
    ) -> Result<Issued> {
        let action = operation.action();
        if operation.len() == 0
            || !(action.writes() || action.fetches())
            || mapped::apply(operation)
            || (target.has(Access::ATTACHED) && self.apply_attached(target, operation))
        {
            return Ok(Issued::Done);
        }
        let suits = bypass::suits(operation, &target.peer.pace, &self.process);
        if (suits || (target.prefers_read_around(action) && bypass::suits_an_absence(operation)))
            && let Some(issued) = self.bypass_frames(target, operation, !suits, &before_queueing)?
        {
            return Ok(issued);
        }
        self.with_channel(target, |channel| {
            before_queueing();
            channel.issue(operation, requested)
        })
    }

    /// The way of most small operations in a burst: into a lane or a frame that progress knows of
    /// already. For a frame, `is_allowed` runs under the peer's lock. False if the operation has to be issued in full.
    #[inline(always)]
    pub fn top_up(
        target: &OpenRegion,
        operation: &PlainOperation,
        is_allowed: impl FnOnce() -> bool,
    ) -> bool {
        if let Some(lanes) = target.lanes.get().filter(|_| !target.has(Access::GATHER)) {
            return operation.add_to(lanes);
        }
        let state = target.peer.state.try_lock();
        state.is_some_and(|mut state| is_allowed() && state.channels.top_up(target, operation))
    }

    #[inline(never)]
    fn apply_attached(&self, target: &OpenRegion, operation: &mut Operation) -> bool {
        if target.clearance() == Clearance::Burst {
            self.with_used_channel(target, |channel| channel.send_now());
        }
        dynamic::apply(operation)
    }

    #[inline(never)]
    fn bypass_frames(
        &self,
        target: &OpenRegion,
        operation: &Operation,
        only_alone: bool,
        before_queueing: &dyn Fn(),
    ) -> Result<Option<Issued>> {
        if bypass::is_long(operation) {
            let issued = self.with_channel(target, |channel| channel.issue_copy(operation))?;
            self.is_copying.store(true, Relaxed);
            return Ok(Some(issued));
        }
        only_alone.then(|| target.peer.count_copy());
        let way = self.with_channel(target, |channel| {
            before_queueing();
            Ok(channel.clear_way(operation, only_alone))
        })?;
        // SAFETY: the way is clear.
        let is_copied =
            way.is_some_and(|way| unsafe { way.copy(operation, || mapped::copy(operation)) });
        if target.check().is_err() {
            // The region's end may have been waiting for this copy.
            self.with_peer(&target.peer, |state| state.link.is_stirred = true);
        }
        Ok(is_copied.then_some(Issued::Done))
    }

    /// Lends the channel to an open region, which is made on first use.
    #[inline(always)]
    pub fn with_channel<R>(
        &self,
        target: &OpenRegion,
        work: impl FnOnce(&mut Channel) -> Result<R>,
    ) -> Result<R> {
        self.lend(target, true, work).unwrap_or_else(|| target.check().and_then(|()| Err(freed())))
    }

    /// As [`Self::with_channel`], but makes none.
    #[inline(always)]
    pub fn with_used_channel<R>(
        &self,
        target: &OpenRegion,
        work: impl FnOnce(&mut Channel) -> R,
    ) -> Option<R> {
        self.lend(target, false, work)
    }

    #[inline(always)]
    fn lend<R>(
        &self,
        target: &OpenRegion,
        made: bool,
        work: impl FnOnce(&mut Channel) -> R,
    ) -> Option<R> {
        self.with_peer(
            &target.peer,
            #[inline(always)]
            |state| Some(work(&mut state.channels.get(target, made, &mut state.link)?)),
        )
    }

    /// Does what it takes for a request to end, and is `Some` once it has.
    #[inline]
    pub fn outcome(&self, target: &OpenRegion, ticket: Ticket, depth: Depth) -> Option<Result<()>> {
        let of_channel =
            self.with_used_channel(target, |channel| channel.flush_request(ticket, depth));
        of_channel.unwrap_or_else(|| {
            let mut remains = target.remains.lock();
            Some(remains.as_mut().map_or(Ok(()), |losses| losses.tell_request(ticket, depth)))
        })
    }

    /// Closes a region whose work has ended.
    pub fn close(&self, target: &OpenRegion) {
        let _unmapped_here = self.with_peer(&target.peer, |state| {
            state.channels.close(target, &mut state.link, &self.bulletin)
        });
    }

    /// Has later operations fail with `error`, and closes the region once the earlier ones have ended.
    pub fn retire(&self, target: &OpenRegion, error: &Error) {
        target.fail(error);
        if self.with_used_channel(target, |channel| channel.retire()).is_none() {
            self.close(target);
            self.bulletin.news.push(News::Retired(target.name().id));
        }
    }

    /// As [`Self::retire`], but fails the earlier ones too. Only an adapter may then still have buffers.
    pub fn cancel(&self, target: &OpenRegion, error: &Error) {
        target.fail(error);
        let holds = |channel: &mut Channel| {
            channel.fail(error);
            channel.holds_buffers()
        };
        if self.with_used_channel(target, holds) == Some(true) {
            self.end_loans(&target.peer);
        }
        self.retire(target, error);
    }

    /// Afterwards, no message that waits for a stranger's line reads a region or a buffer.
    pub fn end_loans(&self, peer: &Arc<Peer>) {
        while !self.with_peer(peer, |state| state.link.end_loans()) {
            platform::yield_now();
        }
    }
}

fn map(owner: &Neighbour, area: Area) -> Result<View> {
    let view = owner.map(area.in_file)?;
    ensure!(view.len() as u64 >= area.len, Protocol, "a region is longer than its memory");
    Ok(view)
}

fn freed() -> Error {
    error!(Epoch, "the memory has been freed")
}
