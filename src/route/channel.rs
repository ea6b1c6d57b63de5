//! All the work in flight from this rank to one target in one window.

use std::rc::Rc;
use std::time::Instant;

use super::framed::Frames;
use super::mapped::Backlog;
use super::rdma::{Posts, Rdma};
use super::{Atomics, Block, Keys, Losses, Operation, Transfer};
use crate::config::{Completion, Settings};
use crate::error::{Error, Result};
use crate::link::{Address, Outbox};
use crate::platform::Endpoint;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::Depth;
use crate::protocol::{Control, Ticket};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ChannelId {
    /// This rank's id of the window.
    pub window: u32,
    /// The target's rank in the window.
    pub target: u32,
}

/// What all channels share.
pub(crate) struct Network {
    pub outbox: Outbox,
    pub posts: Posts,
    pub(super) completion: Completion,
    budget: usize,
}

impl Network {
    pub fn new(outbox: Outbox, settings: &Settings) -> Self {
        Self {
            outbox,
            posts: Posts::default(),
            completion: settings.completion,
            budget: settings.in_flight,
        }
    }
}

pub(crate) struct Channel {
    frames: Frames,
    /// In a window that uses `rdma`. It then issues the tickets, and leaves some work to `frames`.
    rdma: Option<Box<Rdma>>,
    /// For a mapped peer. It then takes all work, and `frames` none.
    backlog: Option<Box<Backlog>>,
    /// Why no more work is taken, and the last ticket that was locally complete by then.
    failure: Option<(Error, Ticket)>,
}

impl Channel {
    pub fn framed(to: Address, network: &Network) -> Self {
        Self {
            frames: Frames::new(to, network.outbox.limits(to.rank), network.budget),
            rdma: None,
            backlog: None,
            failure: None,
        }
    }

    pub fn rdma(
        id: ChannelId,
        to: Address,
        endpoint: Rc<Endpoint>,
        keys: &Keys,
        atomics: Atomics,
        network: &Network,
    ) -> Result<Self> {
        let rdma = Rdma::connect(id, &network.outbox.worker, endpoint, keys, atomics)?;
        Ok(Self { rdma: Some(Box::new(rdma)), ..Self::framed(to, network) })
    }

    pub fn mapped(to: Address, backlog: Backlog, network: &Network) -> Self {
        Self { backlog: Some(Box::new(backlog)), ..Self::framed(to, network) }
    }

    /// Queues what is left of an operation on a mapped peer.
    pub fn defer(&mut self, transfer: Box<Transfer>) -> Result<Ticket> {
        self.check()?;
        Ok(self.backlog.as_mut().expect("the peer is mapped").push_transfer(transfer))
    }

    pub fn losses(&mut self) -> &mut Losses {
        &mut self.frames.reads.losses
    }

    pub fn last(&self) -> Ticket {
        if let Some(backlog) = &self.backlog {
            return backlog.last();
        }
        self.rdma.as_ref().map_or(self.frames.last(), |rdma| rdma.last())
    }

    /// False while the caller should drive progress rather than issue more.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.failure.is_some()
            || (self.backlog.as_ref().is_none_or(|backlog| backlog.has_room())
                && self.frames.has_room()
                && self.rdma.as_ref().is_none_or(|rdma| rdma.has_room()))
    }

    /// Whether [`Self::step`] has work.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.failure.is_none()
            && (self.frames.is_busy()
                || self.has_backlog()
                || self.rdma.as_ref().is_some_and(|rdma| rdma.is_busy()))
    }

    #[inline]
    fn has_backlog(&self) -> bool {
        self.backlog.as_ref().is_some_and(|backlog| backlog.applied() < backlog.last())
    }

    /// When [`Self::step`] next has work, if it is only pausing between attempts at a lock.
    pub fn pause_end(&self) -> Option<Instant> {
        self.rdma.as_ref().filter(|_| !self.frames.is_busy())?.pause_end()
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(error, _)| Err(error.clone()))
    }

    /// Returns the ticket, unless the operation is locally complete already.
    ///
    /// # Safety
    /// The operation's buffers stay valid until it is locally complete.
    #[inline(always)]
    pub unsafe fn issue(
        &mut self,
        operation: &Operation,
        requested: bool,
        network: &mut Network,
    ) -> Result<Option<Ticket>> {
        self.check()?;
        // SAFETY: as promised.
        unsafe {
            let Some(rdma) = &mut self.rdma else {
                return Ok(self.frames.issue(operation, requested, &mut network.outbox));
            };
            let ticket = rdma.issue(operation, requested);
            self.step(network);
            Ok(Some(ticket))
        }
    }

    /// See [`Frames::gather`]. For a window that does not use `rdma`.
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    pub unsafe fn gather(&mut self, block: &Block, network: &mut Network) -> bool {
        // SAFETY: as promised.
        self.failure.is_none() && unsafe { self.frames.gather(block, None, &mut network.outbox) }
    }

    pub fn control(&mut self, control: Control, network: &mut Network) -> Result<Ticket> {
        self.check()?;
        if let Some(backlog) = &mut self.backlog {
            return Ok(backlog.push_control(control));
        }
        let Some(rdma) = &mut self.rdma else {
            return Ok(self.frames.control(control, &mut network.outbox));
        };
        let ticket = rdma.control(control);
        self.step(network);
        Ok(ticket)
    }

    /// Takes every step that needs no wait. True if it took any.
    pub fn step(&mut self, network: &mut Network) -> bool {
        if self.failure.is_some() {
            return false;
        }
        if let Some(backlog) = &mut self.backlog {
            return backlog.step();
        }
        let outcome =
            self.rdma.as_mut().map_or(Ok(false), |rdma| rdma.step(&mut self.frames, network));
        match outcome {
            Ok(advanced) => self.frames.step(&mut network.outbox) | advanced,
            Err(cause) => {
                network.outbox.unreachable.push((self.frames.rank(), cause));
                true
            }
        }
    }

    /// Does what it takes for the operations up to `ticket` to reach `depth`, and says if they have.
    #[inline]
    pub fn pursue(&mut self, ticket: Ticket, depth: Depth, network: &mut Network) -> bool {
        if self.failure.is_some() {
            return !self.holds_buffers(network);
        }
        if let Some(backlog) = &mut self.backlog {
            backlog.step();
            return backlog.applied() >= ticket;
        }
        let mut framed = ticket;
        if let Some(rdma) = &mut self.rdma {
            if rdma.hasten(ticket, depth) {
                self.step(network);
            }
            if self.rdma.as_ref().is_some_and(|rdma| rdma.reached(depth) < ticket) {
                return false;
            }
            framed = self.frames.last();
        }
        self.frames.hasten(framed, depth, &mut network.outbox);
        self.frames.has_reached(framed, depth, &network.outbox)
    }

    /// As [`Self::pursue`], for one request. `Some` once its buffers are released.
    pub fn pursue_request(&mut self, ticket: Ticket, network: &mut Network) -> Option<Result<()>> {
        let released = match &self.rdma {
            Some(rdma) if self.failure.is_none() => rdma.is_released(ticket),
            _ => self.pursue(ticket, Depth::Local, network),
        };
        released.then(|| match &self.failure {
            Some((error, sound_until)) if ticket > *sound_until => Err(error.clone()),
            _ => self.frames.reads.losses.tell_request(ticket),
        })
    }

    /// The outcome of the operations that a flush has waited for.
    pub fn verdict(&mut self) -> Result<()> {
        let told = self.losses().tell();
        self.check().and(told)
    }

    /// Whether a flush to `depth` would have nothing to wait for.
    pub fn is_settled(&self, depth: Depth, network: &Network) -> bool {
        !self.has_backlog()
            && self.frames.has_reached(self.frames.last(), depth, &network.outbox)
            && self.rdma.as_ref().is_none_or(|rdma| rdma.reached(depth) == rdma.last())
    }

    /// Whether a buffer of the program's may still be read or written.
    pub fn holds_buffers(&self, network: &Network) -> bool {
        let rdma_holds = |rdma: &Rdma| match self.failure {
            Some(_) => rdma.has_posts() && !network.outbox.is_severed(self.frames.rank()),
            None => rdma.reached(Depth::Local) < rdma.last(),
        };
        self.has_backlog()
            || self.frames.released(&network.outbox) < self.frames.last()
            || self.rdma.as_deref().is_some_and(rdma_holds)
    }

    pub fn receive(&mut self, header: Header, records: Reader) -> Result<(), Malformed> {
        if self.failure.is_some() { Ok(()) } else { self.frames.receive(header, records) }
    }

    /// Records that UCX finished a post of this channel's.
    pub fn complete(&mut self, finished: super::rdma::Finished) {
        if let Some(rdma) = &mut self.rdma {
            rdma.complete(finished);
        }
    }

    /// Gives up all unfinished work. Every later call fails with `error`.
    pub fn fail(&mut self, error: Error, network: &mut Network) {
        if self.failure.is_some() {
            return;
        }
        if !self.is_settled(Depth::Remote, network) {
            self.losses().record(error.clone(), None);
        }
        let sound_until = match (&mut self.rdma, &mut self.backlog) {
            (Some(rdma), _) => rdma.abandon(network),
            (_, Some(backlog)) => backlog.abandon(),
            _ => self.frames.released(&network.outbox),
        };
        self.frames.abandon(&network.outbox);
        self.failure = Some((error, sound_until));
    }
}
