//! Another process, with all that this one keeps for it under a lock of its own.
//!
//! The lock is never held through a system call. Work under it only queues what needs one, and the
//! engine does that when the lock is let go.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::channels::Channels;
use super::link::posts::Receipt;
use super::link::{Carrier, Link, Shared};
use super::losses::LossClock;
use super::mailbox::{LAST, Mailbox};
use super::news::{Bulletin, News};
use super::region::Regions;
use super::remote::RemoteRegion;
use super::route::pace::Pace;
use super::target::Origins;
use super::terms::Distance;
use crate::config::Route;
use crate::error::{Error, error};
use crate::network::PeerId;
use crate::platform::{Neighbour, QuickMutex};
use crate::protocol::frame::{Header, Malformed, Reader};

/// What a peer may send.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// A member of the job, which is trusted with every region.
    Rank,
    /// A stranger whose regions this process uses. It sends no requests.
    Owner,
    /// A stranger that uses the regions which it has been granted. It sends no replies, so neither
    /// end can hold the other up for good.
    Guest,
}

bitflags::bitflags! {
    /// What a peer needs from rounds of progress.
    #[derive(Clone, Copy, PartialEq)]
    pub(super) struct Attention: u8 {
        const STEP = 1;
        /// Some message waits for room.
        const ROOM = 2;
        /// Some work waits for a completion or a reply.
        const EVENT = 4;
        /// Nothing is to be received from it for now.
        const PAUSED = 8;
    }
}

#[repr(align(64))]
pub(crate) struct Peer {
    pub id: PeerId,
    pub role: Role,
    pub(super) state: QuickMutex<PeerState>,
    pub(super) carrier: Arc<dyn Carrier>,
    /// Changes only under the lock.
    attention: AtomicU8,
    /// Whether rounds of progress visit it.
    pub(super) is_listed: AtomicBool,
    /// Set once nothing more may be posted to it.
    pub(super) is_cut_off: AtomicBool,
    /// So many more copies go around the frames, whatever the ring would cost. See [`Self::note_silence`].
    copies_around: AtomicU32,
    pub(super) pace: QuickMutex<Pace>,
    pub(super) is_near: bool,
    pub(super) distance: Distance,
    /// Present if it is a rank on this host.
    pub(super) process: Option<Arc<Neighbour>>,
    /// A stranger's address on the network, once it has given keys.
    pub address: OnceLock<Box<[u8]>>,
    /// Whether a stranger has answered through the network.
    pub is_reached: AtomicBool,
    /// What errors call it.
    pub name: Box<str>,
}

pub(super) struct PeerState {
    pub link: Link,
    pub channels: Channels,
    pub origins: Origins,
    pub mailbox: Mailbox,
    /// Set while the client has yet to deal with a stranger's message.
    pub awaits_client: bool,
    /// Set once its carrier has nothing more to give.
    pub has_ended: bool,
    pub failure: Option<Error>,
    /// Set when it has been cut off, until the engine has taken note.
    pub is_newly_cut_off: bool,
}

// SAFETY: the pointers inside are to lent memory, which any thread may touch.
unsafe impl Send for PeerState {}

impl Peer {
    pub(super) fn new(
        (id, role, name): (PeerId, Role, String),
        carrier: Arc<dyn Carrier>,
        (distance, process): (Distance, Option<Arc<Neighbour>>),
        (shared, clock): (&Arc<Shared>, &LossClock),
    ) -> Arc<Self> {
        let state = PeerState {
            link: Link::new(carrier.clone(), shared.clone()),
            channels: Channels::new(clock.clone()),
            origins: Origins::new(id, role == Role::Guest),
            mailbox: Mailbox::default(),
            awaits_client: false,
            has_ended: false,
            failure: None,
            is_newly_cut_off: false,
        };
        let (attention, is_listed, is_cut_off, address) = Default::default();
        Arc::new(Self {
            id,
            role,
            state: QuickMutex::new(state),
            is_near: carrier.is_memory(),
            carrier,
            attention,
            is_listed,
            is_cut_off,
            distance,
            process,
            address,
            is_reached: false.into(),
            copies_around: 0.into(),
            pace: QuickMutex::new(Pace::new()),
            name: name.into(),
        })
    }

    #[inline(always)]
    pub(super) fn attention(&self) -> Attention {
        Attention::from_bits_retain(self.attention.load(SeqCst))
    }

    /// Whether it has work that only progress can finish.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !(self.attention() - Attention::PAUSED).is_empty()
    }

    /// A neighbour that has kept a wait silent for long is probably computing. The kernel reaches its
    /// memory without disturbing it, but may be slower than a neighbour that polls. So the kernel takes
    /// over for as many copies as would waste about twice that silence, were the guess wrong.
    pub fn note_silence(&self, silence: Duration) {
        const LOSS_PER_COPY: Duration = Duration::from_nanos(500);
        const INTERRUPT: Duration = Duration::from_micros(10);
        const MOST_COPIES: u128 = 4096;
        let copies = 2 * silence.saturating_sub(INTERRUPT).as_nanos() / LOSS_PER_COPY.as_nanos();
        self.copies_around.fetch_max(copies.min(MOST_COPIES) as u32, Relaxed);
    }

    #[inline(always)]
    pub(super) fn is_away(&self) -> bool {
        self.copies_around.load(Relaxed) > 0
    }

    /// Threads that race lose a count, which does no harm.
    pub(super) fn count_copy(&self) {
        self.copies_around.store(self.copies_around.load(Relaxed).saturating_sub(1), Relaxed);
    }

    pub(super) fn is_paused(&self, state: &PeerState) -> bool {
        // A guest is read only when the answers to it have left, which bounds what it can cost.
        let is_backed_up = || state.link.is_sending() || state.origins.is_blocked();
        state.has_ended || state.awaits_client || (self.role == Role::Guest && is_backed_up())
    }

    #[inline(always)]
    pub(super) fn publish_attention(&self, state: &PeerState) {
        let PeerState { link, channels: Channels { schedule, .. }, origins, .. } = state;
        let can_step = link.has_posts() || (origins.is_blocked() && !link.has_packets());
        let mut attention = Attention::empty();
        attention.set(Attention::STEP, can_step || schedule.needs_steps());
        attention.set(Attention::ROOM, link.has_packets());
        attention.set(Attention::EVENT, link.is_sending() || schedule.awaits_events());
        attention.set(Attention::PAUSED, self.is_paused(state));
        // A thread on its way to sleep sees new work here, or else is seen to sleep.
        match self.attention() {
            former if former == attention => {}
            former if former.contains(attention) && !former.contains(Attention::PAUSED) => {
                self.attention.store(attention.bits(), Release)
            }
            _ => self.attention.store(attention.bits(), SeqCst),
        }
    }

    /// When its first pause ends, if pausing is all that it does.
    pub(super) fn pause_end(&self) -> Option<Instant> {
        let PeerState { link, channels, origins, .. } = &*self.state.lock();
        let has_other_work = link.is_sending() || link.has_posts() || origins.is_blocked();
        channels.schedule.pause_end().filter(|_| !has_other_work)
    }

    /// The one place where frames are told apart.
    #[inline(always)]
    pub(super) fn dispatch(
        &self,
        state: &mut PeerState,
        mut frame: Reader,
        (regions, bulletin): (&Regions, &Bulletin),
    ) -> Result<(), Malformed> {
        let (header, link) = (frame.read::<Header>()?, &mut state.link);
        match (header.kind, self.role) {
            (Header::REQUEST, _) if state.failure.is_some() => {}
            (Header::REQUEST, Role::Rank | Role::Guest) => {
                state.origins.receive((header, frame), regions, link)?
            }
            (Header::REPLY, Role::Rank | Role::Owner) => {
                state.channels.receive((header, frame), &self.name, link)?
            }
            (Header::MESSAGE | Header::MAIL, role)
                if role == Role::Rank || (header.kind, header.flag) == (Header::MESSAGE, LAST) =>
            {
                if let Some(message) = state.mailbox.receive(self.id, header, frame) {
                    (state.awaits_client, link.is_stirred) = (role != Role::Rank, true);
                    bulletin.news.push(News::Message(message));
                }
            }
            _ => return Err(Malformed),
        }
        Ok(())
    }

    pub(super) fn absorb(&self, state: &mut PeerState, receipt: Receipt, bulletin: &Bulletin) {
        state.link.is_stirred = true;
        match receipt {
            Receipt::Message(position, buffer) => state.link.release(position, buffer),
            Receipt::Work(finished) => state.channels.finish_post(finished, &mut state.link),
            Receipt::Failure(cause) if self.role == Role::Rank => self.lose(state, cause, bulletin),
            // A stranger's frames have a carrier of their own, which may be in good order.
            Receipt::Failure(cause) => {
                self.cut_off(state, &self.failure(cause), |region| region.route() == Route::Rdma)
            }
        }
    }

    /// Fails all work with it, and lets go of all that was held for it.
    #[cold]
    pub(super) fn lose(&self, state: &mut PeerState, cause: impl Display, bulletin: &Bulletin) {
        if state.failure.is_none() {
            let error = self.failure(cause);
            self.end(state, &error);
            state.origins.forget(&mut state.link);
            bulletin.news.push(News::Lost(self.id, error));
        }
    }

    /// The last words of a rank may still be read.
    pub(super) fn end(&self, state: &mut PeerState, error: &Error) {
        state.failure.get_or_insert_with(|| error.clone());
        state.has_ended |= self.role != Role::Rank;
        state.link.close();
        self.cut_off(state, error, |_| true);
    }

    /// Posts nothing more to it, and fails the regions that are `affected`.
    pub(super) fn cut_off(
        &self,
        state: &mut PeerState,
        error: &Error,
        affected: fn(&RemoteRegion) -> bool,
    ) {
        self.is_cut_off.store(true, SeqCst);
        (state.is_newly_cut_off, state.link.is_stirred) = (true, true);
        state.channels.fail(error, &mut state.link, affected);
    }

    /// Whether the network may still be used for it.
    pub fn has_network(&self) -> bool {
        !self.is_cut_off.load(SeqCst)
    }

    fn failure(&self, cause: impl Display) -> Error {
        match self.role {
            Role::Rank => {
                error!(PeerFailed, "{} has failed ({cause})", self.name).about(self.id.0 as usize)
            }
            _ => error!(PeerFailed, "{} has ended or failed ({cause})", self.name),
        }
    }
}
