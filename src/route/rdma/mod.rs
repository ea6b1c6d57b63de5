//! The `rdma` route: UCP puts, gets and atomics, which need no help from the target's CPU.
//!
//! Work starts in the order of issue, and each completion starts the next step. Whatever involves
//! the target anyway goes by frames: signals, and layouts too fine to be worth a message a piece.

mod accumulator;
mod bitwise;
mod completer;
mod directory;
mod port;
mod window_lock;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use self::accumulator::Accumulator;
use self::bitwise::Bitwise;
use self::completer::{Completer, Rider};
pub(crate) use self::directory::Keys;
use self::directory::{Directory, Resolution};
use self::port::{Done, Port, Remote};
pub(crate) use self::port::{Finished, Posts};
use self::window_lock::WindowLock;
use super::framed::Frames;
use super::transfer::Transfer;
use super::{ChannelId, Network, Operation};
use crate::error::Result;
use crate::network::Network as _;
use crate::platform::{Endpoint, Net};
use crate::protocol::ledger::{Depth, Ledger};
use crate::protocol::{Action, Control, Ticket};

/// Past this many unfinished operations, the caller has to drive progress.
const UNFINISHED: usize = 8192;
/// UCX queues without bound, so no more than this is handed to it.
const POSTS: usize = 512;
/// A layout goes by frames if it has more blocks than this, of fewer bytes than that.
const FINE_LAYOUT: (usize, usize) = (8, 512);

/// How a window's accumulates stay atomic.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Atomics {
    Chained,
    /// Each is one UCP atomic, and waits for the one before.
    OrderedWords,
    UnorderedWords,
}

/// An operation with its ticket.
struct Job {
    ticket: Ticket,
    transfer: Box<Transfer>,
    requested: bool,
    /// The target's bytes, from the first to the last.
    span: std::ops::Range<usize>,
    way: Way,
}

enum Way {
    Unresolved,
    Direct(Remote),
    Frames,
}

enum Item {
    Job(Job),
    Control(Ticket, Control),
}

pub(crate) struct Rdma {
    port: Port,
    ledger: Ledger,
    queue: VecDeque<Item>,
    directory: Directory,
    lock: WindowLock,
    completer: Completer,
    accumulator: Accumulator,
    atomics: Atomics,
    words_in_flight: usize,
    bitwise: Option<Bitwise>,
    /// Puts and gets that went by frames, with their tickets there.
    delegated: VecDeque<(Ticket, Ticket)>,
    /// Signals that wait for all earlier operations to be visible.
    signals: VecDeque<(Ticket, Control)>,
    /// The last ticket that a flush waits for.
    wanted: Ticket,
    /// Whether [`Posts::active_channels`] counts this one.
    counted: bool,
}

impl Rdma {
    pub fn connect(
        id: ChannelId,
        net: &Net,
        endpoint: Rc<Endpoint>,
        keys: &Keys,
        atomics: Atomics,
    ) -> Result<Self> {
        Ok(Self {
            directory: Directory::new(net, &endpoint, keys)?,
            port: Port::new(id, keys.control(net, &endpoint)?, endpoint),
            ledger: Ledger::default(),
            queue: VecDeque::new(),
            lock: WindowLock::default(),
            completer: Completer::default(),
            accumulator: Accumulator::default(),
            atomics,
            words_in_flight: 0,
            bitwise: None,
            delegated: VecDeque::new(),
            signals: VecDeque::new(),
            wanted: 0,
            counted: false,
        })
    }

    pub fn last(&self) -> Ticket {
        self.ledger.last()
    }

    pub fn reached(&self, depth: Depth) -> Ticket {
        self.ledger.reached(depth)
    }

    pub fn is_released(&self, ticket: Ticket) -> bool {
        self.ledger.is_released(ticket)
    }

    pub fn has_room(&self) -> bool {
        self.ledger.unfinished() < UNFINISHED
    }

    pub fn has_posts(&self) -> bool {
        self.port.in_flight() > 0
    }

    pub fn is_busy(&self) -> bool {
        let waiting = self.queue.len() + self.delegated.len() + self.signals.len();
        waiting > 0
            || self.port.is_busy()
            || self.accumulator.is_busy()
            || self.completer.is_flying()
    }

    /// When the next attempt at a lock is due, if nothing is under way until then.
    pub fn pause_end(&self) -> Option<Instant> {
        if self.port.is_busy() || self.completer.is_flying() || !self.delegated.is_empty() {
            return None;
        }
        self.lock.pause_end().into_iter().chain(self.accumulator.pause_end()).min()
    }

    /// # Safety
    /// The operation's buffers stay valid until it is locally complete.
    pub unsafe fn issue(&mut self, operation: &Operation, requested: bool) -> Ticket {
        let transfer = match operation.action {
            // The network reads a put's origin itself, which may be after the job has gone.
            Action::Put => Box::new(Transfer::new(operation)),
            // SAFETY: as promised.
            _ => unsafe { Transfer::queued(operation) },
        };
        let blocks = operation.blocks();
        let fine = operation.post_size.is_none()
            && blocks > FINE_LAYOUT.0
            && operation.len() / blocks < FINE_LAYOUT.1;
        let ticket = self.ledger.open(Depth::Local);
        let span = operation.shape.span();
        let span = (operation.offset + span.start) as usize..(operation.offset + span.end) as usize;
        let way = if fine { Way::Frames } else { Way::Unresolved };
        self.queue.push_back(Item::Job(Job { ticket, transfer, requested, span, way }));
        ticket
    }

    pub fn control(&mut self, control: Control) -> Ticket {
        let depth =
            if matches!(control, Control::Signal { .. }) { Depth::Local } else { Depth::Remote };
        let ticket = self.ledger.open(depth);
        self.queue.push_back(Item::Control(ticket, control));
        ticket
    }

    /// True if a step is now due.
    pub fn hasten(&mut self, ticket: Ticket, depth: Depth) -> bool {
        let news = depth == Depth::Remote && ticket > self.wanted;
        if news {
            self.wanted = ticket;
        }
        news
    }

    pub fn complete(&mut self, finished: Finished) {
        self.port.accept(finished);
    }

    /// Stops all work, and returns the last ticket that was locally complete.
    pub fn abandon(&mut self, network: &mut Network) -> Ticket {
        self.accumulator.abandon();
        self.count(false, network);
        self.ledger.reached(Depth::Local)
    }

    pub fn step(&mut self, frames: &mut Frames, network: &mut Network) -> Result<bool> {
        let before = (self.port.posted(), self.reached(Depth::Local), self.reached(Depth::Remote));
        loop {
            while let Some(finished) = self.port.next_finished() {
                self.absorb(finished.done, finished.value);
            }
            while let Some((ticket, _)) = self.delegated.pop_front_if(|(_, framed)| {
                frames.has_reached(*framed, Depth::Remote, &network.outbox)
            }) {
                self.ledger.release(ticket, Depth::Local);
            }
            self.start_queued(frames, network)?;
            if let Some(bitwise) = &mut self.bitwise {
                bitwise.step(&mut self.port, network)?;
            }
            self.accumulator.step(
                &mut self.port,
                &mut self.ledger,
                &mut self.completer,
                frames,
                network,
            )?;
            while let Some((ticket, control)) = self
                .signals
                .pop_front_if(|(ticket, _)| self.ledger.reached(Depth::Remote) + 1 == *ticket)
            {
                frames.control(control, &mut network.outbox);
                self.ledger.release(
                    ticket,
                    if let Control::Signal { .. } = control { Depth::Local } else { Depth::Remote },
                );
            }
            if self.wanted > self.reached(Depth::Remote)
                || self.ledger.unfinished() >= UNFINISHED / 2
            {
                self.completer.want_visibility();
            }
            self.count(self.ledger.unfinished() > 0 || self.has_posts(), network);
            self.completer.step(&mut self.port, network)?;
            if !self.port.has_finished() {
                return Ok(before
                    != (
                        self.port.posted(),
                        self.reached(Depth::Local),
                        self.reached(Depth::Remote),
                    ));
            }
        }
    }

    fn count(&mut self, active: bool, network: &mut Network) {
        network.posts.active_channels += usize::from(active);
        network.posts.active_channels -= usize::from(std::mem::replace(&mut self.counted, active));
    }

    fn absorb(&mut self, done: Done, value: u64) {
        match done {
            Done::Nothing => {}
            Done::Data(ticket) => self.ledger.release(ticket, Depth::Local),
            Done::Word { ticket, result, width } => {
                // SAFETY: the result is valid until the release, and `width` is 0 if there is none.
                unsafe { crate::data::copy(result, value.to_ne_bytes().as_ptr(), width) };
                self.words_in_flight -= 1;
                self.ledger.release(ticket, Depth::Local);
            }
            Done::Bitwise => {
                if let Some(bitwise) = self.bitwise.take_if(|bitwise| bitwise.observe(value)) {
                    self.absorb(bitwise.into_done(), value);
                }
            }
            Done::WindowLock => self.lock.observe(value),
            Done::Generation { covers } => self.directory.observe(value, covers),
            Done::ChainLock => self.accumulator.observe_lock(value),
            Done::Chain(event) => self.accumulator.on(event),
            Done::Flush(flight) => {
                for rider in self.completer.land(flight) {
                    match rider {
                        Rider::Visible(ticket) => self.ledger.release(ticket, Depth::Remote),
                        Rider::Request(ticket) => self.ledger.release(ticket, Depth::Local),
                        Rider::Chain => self.accumulator.on(crate::protocol::chain::Event::Visible),
                    }
                }
            }
        }
    }

    fn start_queued(&mut self, frames: &mut Frames, network: &mut Network) -> Result<()> {
        while let Some(item) = self.queue.pop_front() {
            let unfinished = match item {
                Item::Job(job) => self.start_job(job, frames, network)?.map(Item::Job),
                Item::Control(ticket, control) => {
                    (!self.start_control(ticket, control, network)?).then_some(item)
                }
            };
            if let Some(item) = unfinished {
                self.queue.push_front(item);
                break;
            }
        }
        Ok(())
    }

    /// False if the control, and all behind it, must wait.
    fn start_control(
        &mut self,
        ticket: Ticket,
        control: Control,
        network: &mut Network,
    ) -> Result<bool> {
        if let Control::Lock(lock) = control {
            if !self.lock.acquire(lock, &mut self.port, network)? {
                return Ok(false);
            }
        } else {
            self.wanted = self.wanted.max(ticket - 1);
            let Control::Unlock(lock) = control else {
                self.signals.push_back((ticket, control));
                return Ok(true);
            };
            if self.reached(Depth::Remote) + 1 < ticket {
                return Ok(false);
            }
            self.lock.release(lock, &mut self.port, network)?;
        }
        self.ledger.release(ticket, Depth::Remote);
        Ok(true)
    }

    /// Returns the job if it, and all behind it, must wait.
    fn start_job(
        &mut self,
        mut job: Job,
        frames: &mut Frames,
        network: &mut Network,
    ) -> Result<Option<Job>> {
        if let Way::Unresolved = job.way {
            let covers = self.ledger.last();
            job.way = match self.directory.resolve(&job, covers, &mut self.port, frames, network)? {
                Resolution::Pending => return Ok(Some(job)),
                Resolution::Known(remote) => Way::Direct(remote),
                // The target alone can tell if this spans regions, or is an error.
                Resolution::Unknown => Way::Frames,
            };
        }
        let atomic = job.transfer.action.element().is_some();
        if atomic && self.atomics == Atomics::Chained {
            self.accumulator.push(job, &mut self.ledger);
            return Ok(None);
        }
        let Way::Direct(remote) = &job.way else {
            let framed = frames.enqueue(
                job.transfer,
                job.requested.then_some(job.ticket),
                &mut network.outbox,
            );
            frames.hasten(framed, Depth::Remote, &mut network.outbox);
            self.delegated.push_back((job.ticket, framed));
            return Ok(None);
        };
        if atomic {
            let limit = if self.atomics == Atomics::OrderedWords { 1 } else { POSTS };
            if self.words_in_flight >= limit || self.bitwise.is_some() {
                return Ok(Some(job));
            }
            self.words_in_flight += 1;
            if !network.outbox.worker.abilities().bitwise_atomics {
                self.bitwise = Bitwise::take(job.ticket, &mut job.transfer, remote);
            }
            if self.bitwise.is_none() {
                self.port.word(job.ticket, &mut job.transfer, remote, network)?;
            }
            return Ok(None);
        }
        for _ in 0..job.transfer.post_size {
            if self.port.in_flight() >= POSTS || job.transfer.remaining() == 0 {
                break;
            }
            self.port.block(job.ticket, &mut job.transfer, remote, &mut self.ledger, network)?;
        }
        if job.transfer.remaining() > 0 {
            return Ok(Some(job));
        }
        if job.transfer.action == Action::Put {
            self.ledger.hold(job.ticket, Depth::Remote);
            self.completer.board(Rider::Visible(job.ticket), network);
        }
        if job.requested {
            self.ledger.hold(job.ticket, Depth::Local);
            self.completer.board(Rider::Request(job.ticket), network);
        }
        self.ledger.release(job.ticket, Depth::Local);
        Ok(None)
    }
}
