//! One round of progress: receive, take the steps that completions allow, and send.

use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::failures::Failures;
use super::inquiry::Inquiries;
use super::jam::JamCheck;
use super::mailbox::Mailbox;
use super::windows::Windows;
use crate::config::Settings;
use crate::error::{Result, error};
use crate::link::{Host, Inbox, Outbox};
use crate::network::{Event, Network as _, Post, Posted};
use crate::platform::Net;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::route::{Channel, ChannelId, Network};

/// While all traffic goes through rings, UCX is driven once in this many rounds.
const IDLE_NETWORK_PERIOD: u32 = 256;
/// More than a ring or one of UCX's queues holds, so only a live sender keeps them all busy.
const EMPTYING_ROUNDS: usize = 8192;
/// The completion token of an endpoint's last flush.
const LAST_FLUSH: u64 = 1 << 62;

/// Everything that moves. One thread at a time has it, and never while it waits.
pub(crate) struct Engine {
    pub windows: Windows,
    pub network: Network,
    pub mailbox: Mailbox,
    pub failures: Failures,
    pub inquiries: Inquiries,
    /// Futures to be polled after the next round that does anything.
    pub wakers: Vec<Waker>,
    inbox: Inbox,
    worker: Rc<Net>,
    host: Arc<Host>,
    size: usize,
    news: News,
    jam: JamCheck,
    rounds: u32,
    /// Whether some rank is known to reach this one over UCX.
    networked: bool,
    /// Set once ranks may be leaving, when peers that vanish are no longer news for others.
    pub ending: bool,
    /// The endpoints whose last flush is under way.
    last_flushes: usize,
}

/// What a message handler found, to be acted on outside it.
#[derive(Default)]
struct News {
    obituaries: Vec<usize>,
    garbled: Vec<usize>,
}

// SAFETY: the reference counts and pointers inside are shared with nothing outside the engine, and
// UCX's worker may be used by any one thread at a time.
unsafe impl Send for Engine {}

impl Engine {
    /// `addresses` are those of all ranks' workers.
    pub fn new(
        host: Arc<Host>,
        worker: Net,
        addresses: Vec<Box<[u8]>>,
        settings: &Settings,
    ) -> Self {
        let (size, worker) = (addresses.len(), Rc::new(worker));
        Self {
            windows: Windows::default(),
            network: Network::new(Outbox::new(host.clone(), worker.clone(), addresses), settings),
            mailbox: Mailbox::default(),
            failures: Failures::default(),
            inquiries: Inquiries::default(),
            wakers: Vec::new(),
            inbox: Inbox::new(host.clone(), size),
            worker,
            size,
            news: News::default(),
            jam: JamCheck::new(host.rank),
            rounds: 0,
            networked: host.all_near().count() < size
                || settings.route == Some(crate::config::Route::Rdma),
            host,
            ending: false,
            last_flushes: 0,
        }
    }

    pub fn worker(&self) -> &Net {
        &self.worker
    }

    /// See [`Windows::with_channel`].
    #[inline(always)]
    pub fn with_channel<R>(
        &mut self,
        id: ChannelId,
        work: impl FnOnce(&mut Channel, &mut Network) -> Result<R>,
    ) -> Result<R> {
        self.windows.with_channel(id, &mut self.network, &self.failures, work)
    }

    /// Lets an origin's frames into a window, up to the end of its next start epoch.
    pub fn post(&mut self, window: u32, origin: usize) {
        if let Some(window) = self.windows.get(window) {
            window.exposure.post(origin, window.address_of(origin), &self.network.outbox);
        }
    }

    /// Whether there is work that only more rounds of progress can finish.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.windows.is_active() || self.network.outbox.is_sending()
    }

    /// When the engine next has work, if it is active only in pausing between attempts at locks.
    pub fn pause_end(&mut self) -> Option<Instant> {
        self.windows.pause_end().filter(|_| !self.network.outbox.is_sending())
    }

    /// True if anything happened.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let mut advanced = self.receive();
        if self.windows.is_active() {
            advanced |= self.windows.step(&mut self.network, &mut self.news.garbled);
        }
        advanced |= self.network.outbox.pump();
        if self.news.obituaries.len()
            + self.news.garbled.len()
            + self.network.outbox.unreachable.len()
            > 0
        {
            self.act_on_news();
            advanced = true;
        }
        advanced
    }

    /// The half of a round that receives nothing.
    pub fn send_gathered(&mut self) {
        self.windows.step(&mut self.network, &mut self.news.garbled);
    }

    /// A round that leaves nothing out, as one before a sleep must.
    pub fn progress_all(&mut self) -> bool {
        self.rounds = IDLE_NETWORK_PERIOD - 1;
        self.progress()
    }

    #[inline]
    fn receive(&mut self) -> bool {
        self.rounds = self.rounds.wrapping_add(1);
        let networked = self.networked || self.network.outbox.uses_network();
        let mut deliver = |from: usize, mut frame: Reader| {
            let outcome = frame.read::<Header>().and_then(|header| {
                match header.kind {
                    Header::REQUEST | Header::REPLY
                        if !self.failures.is_empty() && self.failures.of(from).is_some() => {}
                    Header::REQUEST | Header::REPLY => {
                        self.windows.receive(from, header, frame, &mut self.network)?
                    }
                    Header::MAIL => self.mailbox.receive(from, header, frame),
                    Header::OBITUARY => self.news.obituaries.push(header.source as usize),
                    Header::PING => {}
                    Header::QUESTION => self.inquiries.answer(from, &mut self.network.outbox),
                    Header::ANSWER => self.inquiries.receive(from, frame),
                    _ => return Err(Malformed),
                }
                Ok(())
            });
            self.news.garbled.extend(outcome.err().map(|_| from));
        };
        let from_rings = self.inbox.poll_rings(&mut deliver);
        if !networked && !self.rounds.is_multiple_of(IDLE_NETWORK_PERIOD) {
            return from_rings;
        }
        let mut from_network = self.inbox.poll_network(&self.worker, &mut deliver);
        while let Some(event) = self.worker.next_event() {
            self.absorb(event);
            from_network = true;
        }
        self.networked |= from_network;
        from_rings | from_network
    }

    fn absorb(&mut self, event: Event) {
        match event {
            Event::Failed { peer, cause } => self.declare_dead(peer.0 as usize, cause),
            Event::Completed { token, status } if Outbox::is_send(token) => {
                self.network.outbox.complete(token, status)
            }
            Event::Completed { token: LAST_FLUSH, .. } => self.last_flushes -= 1,
            Event::Completed { token, status } => {
                let Some(finished) = self.network.posts.finish(token) else { return };
                let ChannelId { window, target } = finished.channel;
                let Some(window) = self.windows.get(window) else { return };
                let rank = window.address_of(target as usize).rank;
                let failure = status.err();
                // A failed worker flush proves nothing either way, and an endpoint flush stands in.
                if failure.is_some() && !finished.concerns_target() {
                    return;
                }
                // A worker flush may end after its channel went idle, and must have it scheduled.
                if window.channel(target as usize).is_some() {
                    let _ = self.with_channel(finished.channel, |channel, _| {
                        channel.complete(finished);
                        Ok(())
                    });
                }
                if let Some(cause) = failure {
                    self.declare_dead(rank, cause);
                }
            }
        }
    }

    #[cold]
    fn act_on_news(&mut self) {
        for (rank, cause) in std::mem::take(&mut self.network.outbox.unreachable) {
            self.declare_dead(rank, cause);
        }
        for rank in std::mem::take(&mut self.news.garbled) {
            self.declare_dead(rank, "it sent a malformed frame");
        }
        for rank in std::mem::take(&mut self.news.obituaries) {
            if rank < self.size {
                self.declare_dead(rank, "another rank lost contact with it");
            }
        }
    }

    fn declare_dead(&mut self, rank: usize, cause: impl Display) {
        let Some(error) = self.failures.record(rank, cause) else { return };
        log::warn!("{error}");
        self.network.outbox.sever(rank);
        self.windows.fail(rank, &error, &mut self.network);
        if !self.ending {
            self.failures.spread(rank, self.host.rank, self.size, &mut self.network.outbox);
            self.jam.start(rank, &self.worker);
            self.networked |= self.worker.awaits_echo();
        }
    }

    /// Records that a neighbour's process has ended, after reading what it sent before.
    pub fn bury(&mut self, rank: usize) {
        if self.failures.of(rank).is_none() {
            for _ in 0..EMPTYING_ROUNDS {
                if !self.receive() {
                    break;
                }
            }
            self.declare_dead(rank, "its process has ended");
        }
    }

    pub fn may_be_jammed(&self) -> bool {
        self.worker.awaits_echo()
    }

    /// One look for the echoes of the [`JamCheck`].
    pub fn look_for_jam(&mut self) {
        if (0..EMPTYING_ROUNDS).any(|_| !self.receive()) {
            self.jam.count_standstill(&self.worker);
        }
    }

    /// Sends a message that means nothing, so that the transport notices if the rank is dead.
    pub fn ping(&mut self, rank: usize) {
        let outbox = &mut self.network.outbox;
        if self.host.near(rank).is_none() && outbox.is_drained(rank) {
            let packet = outbox.packet();
            outbox.send(rank, Header { kind: Header::PING, ..Header::default() }, packet);
        }
    }

    /// Pings the nearest live rank below this one, so that every rank has a watcher.
    pub fn heartbeat(&mut self) {
        let mut below = (1..self.size).map(|step| (self.host.rank + self.size - step) % self.size);
        let watched = below.find(|&rank| self.failures.of(rank).is_none());
        if let Some(rank) = watched.filter(|_| !self.ending) {
            self.ping(rank);
        }
    }

    /// Starts to flush every endpoint, which needs the peers to make progress.
    pub fn flush_endpoints(&mut self) {
        // SAFETY: the endpoints are this worker's, and a flush has no buffers.
        let flush = |endpoint| unsafe { self.worker.post(endpoint, Post::Flush, LAST_FLUSH) };
        let flushes = self.network.outbox.endpoints().map(flush);
        self.last_flushes = flushes.filter(|posted| matches!(posted, Posted::Pending)).count();
    }

    pub fn are_endpoints_flushed(&self) -> bool {
        self.last_flushes == 0
    }

    /// Every later use of a window fails.
    pub fn close(&mut self) {
        self.windows.disconnect();
        self.failures.end(error!(Epoch, "the runtime has been finalized"));
        self.network.outbox.close();
    }
}
