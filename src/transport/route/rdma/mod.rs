//! The `rdma` route: the network's puts, gets and atomics, which need no help from the target's CPU.
//!
//! Work starts in the order of issue, and each completion starts the next step. Whatever involves
//! the target anyway goes by frames: signals, and layouts too fine to be worth a message a piece.
//! So do locks and accumulates, unless all users of the region have agreed on the network's atomics.

mod accumulator;
mod chain_lock;
mod completer;
mod control;
mod copy;
mod directory;
mod lock;
mod order;
mod port;
mod task;
mod turns;
mod words;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use self::accumulator::Accumulator;
use self::completer::{Completer, Waiter};
use self::directory::Directory;
use self::lock::RegionLock;
use self::order::{Order, Path};
use self::port::Port;
use self::task::{Task, Way};
use self::words::Words;
use super::driver::{Driver, OnRefusal};
use super::framed::Frames;
use super::posts::{Done, Finished, RemoteAddress};
use super::sender::Sender;
use crate::error::Result;
use crate::network::Network;
use crate::protocol::chain::Event;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::{Depth, Ledger};
use crate::protocol::lock::Lock;
use crate::protocol::{Action, Control, Ticket};
use crate::transport::descriptor::Descriptor;
use crate::transport::link::Address;
use crate::transport::lock_attempt::LockWaits;
use crate::transport::operation::Operation;
use crate::transport::remote::RemoteRegion;
use crate::transport::schedule::Need;
use crate::transport::terms::{Access, Atomics};

/// Past this many unfinished operations, the caller has to drive progress.
const UNFINISHED: usize = 8192;
/// A put or get up to this size is worth copying into a frame.
const SMALL: usize = 1024;
/// An accumulate up to this size is worth copying, so that a local flush need not wait for the chain.
const COPIED: usize = 8 << 10;
/// The most accumulates that wait for a step.
const GATHERED: usize = UNFINISHED / 2;

enum Item {
    Task(Task),
    Control(Ticket, Control),
}

pub(in crate::transport) struct Rdma {
    remote: Arc<RemoteRegion>,
    port: Port,
    frames: Frames,
    ledger: Ledger,
    queue: VecDeque<Item>,
    order: Order,
    directory: Directory,
    lock: RegionLock,
    completer: Completer,
    accumulator: Accumulator,
    /// Under the single-word hint, this takes the accumulator's place.
    words: Option<Words>,
    /// Work that went by frames, with its tickets there, and what their confirmation releases.
    delegated: VecDeque<(Ticket, Ticket, Depth)>,
    /// Signals that wait for all earlier operations to be visible.
    signals: VecDeque<(Ticket, Control)>,
    /// The last ticket that a flush waits for.
    wanted: Ticket,
    /// Whether a step would get further, though nothing has completed.
    can_go_on: bool,
    /// Whether it is counted among the active channels.
    counted: bool,
    /// Set once a post has failed or the work is given up. No step is taken after that.
    stopped: bool,
    abandoned: bool,
}

impl Rdma {
    pub(super) fn connect(
        to: Address,
        remote: &Arc<RemoteRegion>,
        descriptor: &Descriptor,
        sender: &mut Sender,
    ) -> Result<Self> {
        let (outbox, atomics) = (&mut sender.outbox, remote.terms.atomics);
        let endpoint = outbox.peers.endpoint(to.peer).map_err(|cause| {
            let error = outbox.peers.failure(to.peer, &cause);
            outbox.unreachable.push((to.peer, cause));
            error
        })?;
        let unpack = |address, key| -> Result<_> {
            Ok(RemoteAddress {
                address,
                key: Rc::new(outbox.peers.network.unpack(&endpoint, key)?),
            })
        };
        let (summary, (control_key, data_key)) = (descriptor.summary, descriptor.split_keys());
        let directory = match data_key {
            [] => Directory::Dynamic(Default::default()),
            key => Directory::Fixed(unpack(summary.data.address, key)?),
        };
        let control = unpack(summary.control.address, control_key)?;
        Ok(Self {
            port: Port::new(to.channel, endpoint, control),
            frames: Frames::new(to, sender),
            ledger: Ledger::default(),
            queue: VecDeque::new(),
            order: Order::default(),
            remote: remote.clone(),
            can_go_on: false,
            directory,
            lock: RegionLock::default(),
            completer: Completer::new(remote.terms.mixed),
            accumulator: Accumulator::default(),
            words: (atomics != Atomics::Locked)
                .then(|| Words::new(atomics == Atomics::OrderedWords)),
            delegated: VecDeque::new(),
            signals: VecDeque::new(),
            wanted: 0,
            counted: false,
            stopped: false,
            abandoned: false,
        })
    }

    /// Starts what it can at once, but leaves the open frame for more to join.
    fn push(&mut self, item: Item, sender: &mut Sender) {
        self.queue.push_back(item);
        self.advance_or_stop(sender);
    }

    fn advance_or_stop(&mut self, sender: &mut Sender) {
        if !self.stopped
            && let Err(cause) = self.advance(sender)
        {
            self.stopped = true;
            sender.outbox.unreachable.push((self.frames.peer(), cause));
        }
        self.note_backlog();
    }

    /// Loads and stores through a mapping must not overtake the adapter either.
    fn note_backlog(&self) {
        let unfinished = self.ledger.unfinished() > 0;
        if self.remote.has(Access::COPY) && self.remote.has_backlog() != unfinished {
            self.remote.set_backlog(unfinished);
        }
    }

    /// Acts on what has finished, and starts all that may start, until nothing more has finished.
    fn advance(&mut self, sender: &mut Sender) -> Result<()> {
        loop {
            self.can_go_on = false;
            while let Some(finished) = self.port.next_finished() {
                self.absorb(finished.done, finished.value, sender)?;
            }
            while let Some((ticket, _, depth)) = self.delegated.pop_front_if(|(_, framed, _)| {
                self.frames.has_reached(*framed, Depth::Remote, &sender.outbox)
            }) {
                self.ledger.release(ticket, depth);
            }
            let finished = self.ledger.reached(Depth::Remote);
            self.order.forget(finished);
            while let Some(item) = self.queue.pop_front() {
                let waiting = match item {
                    Item::Task(task) => self.start_task(task, sender)?.map(Item::Task),
                    Item::Control(ticket, control) => {
                        (!self.start_control(ticket, control, sender)?).then_some(item)
                    }
                };
                if let Some(item) = waiting {
                    self.queue.push_front(item);
                    break;
                }
            }
            let Self { port, ledger, completer, frames, .. } = self;
            self.accumulator.step(port, ledger, completer, frames, sender)?;
            while let Some((ticket, control)) = self
                .signals
                .pop_front_if(|(ticket, _)| ledger.reached(Depth::Remote) + 1 == *ticket)
            {
                frames.control(control, sender);
                ledger.release(ticket, depth_of(control));
            }
            if self.wanted > ledger.reached(Depth::Remote)
                || self.remote.has(Access::COPY)
                || ledger.unfinished() >= UNFINISHED / 2
            {
                completer.flushes.want();
            }
            self.count_as_active(self.ledger.unfinished() + self.port.in_flight() > 0, sender);
            self.completer.step(&mut self.port, sender)?;
            // What has just become visible may have been in the way of the queue.
            let unblocked = !self.queue.is_empty() && self.ledger.reached(Depth::Remote) > finished;
            if !self.port.has_finished() && !unblocked {
                return Ok(());
            }
        }
    }

    fn count_as_active(&mut self, active: bool, sender: &mut Sender) {
        sender.posts.active_channels += usize::from(active);
        sender.posts.active_channels -= usize::from(std::mem::replace(&mut self.counted, active));
    }

    fn absorb(&mut self, done: Done, value: u64, sender: &mut Sender) -> Result<()> {
        let release = |waiter| match waiter {
            Waiter::Visible(ticket) => self.ledger.release(ticket, Depth::Remote),
            Waiter::Request(ticket) => self.ledger.release(ticket, Depth::Local),
            Waiter::Chain => self.accumulator.on(Event::Visible),
        };
        match done {
            Done::Nothing => {}
            Done::Flush(generation) => self.completer.flushes.finish(generation).for_each(release),
            Done::Probe(generation) => self.completer.probes.finish(generation).for_each(release),
            Done::Data(ticket) => self.ledger.release(ticket, Depth::Local),
            Done::Word(ticket, mut transfer, width) => {
                if let Some(result) = &mut transfer.result {
                    result.write(value.to_ne_bytes()[..width].into());
                }
                match &mut self.words {
                    Some(words) => {
                        words.finish_one();
                        self.ledger.release(ticket, Depth::Local);
                    }
                    None => self.accumulator.on(Event::Visible),
                }
            }
            Done::Bitwise => {
                if let Some(words) = &mut self.words
                    && let Some(done) = words.observe(value, &mut self.port, sender)?
                {
                    self.absorb(done, value, sender)?;
                }
            }
            Done::RegionLock => self.lock.observe(value, &mut self.frames, sender),
            Done::Generation { covers } => self.directory.observe(value, covers),
            Done::ChainLock => self.accumulator.observe_lock(value, &mut self.frames, sender),
            Done::Chain(event) => self.accumulator.on(event),
        }
        Ok(())
    }

    /// Picks the task's path. False while it would overtake something there.
    fn put_in_order(&mut self, task: &mut Task) -> bool {
        let path = match (&task.way, task.transfer.action) {
            (_, action) if action.element().is_some() && self.remote.terms.network_atomics => {
                Path::Atomics
            }
            (Way::Frames, _) => Path::Frames,
            (_, Action::Put) => Path::Put,
            _ => Path::Get,
        };
        let Some(obstacle) = self.order.obstacle(path, &task.bounds) else {
            self.order.record(path, task.bounds.clone(), task.ticket);
            return true;
        };
        // A small put or get follows frames faster than it could wait for their confirmation.
        if matches!(path, Path::Put | Path::Get)
            && task.transfer.remaining() <= SMALL
            && self.order.obstacle(Path::Frames, &task.bounds).is_none()
        {
            task.way = Way::Frames;
            return self.put_in_order(task);
        }
        self.wanted = self.wanted.max(obstacle);
        false
    }

    /// Returns the task if it, and all behind it, must wait.
    fn start_task(&mut self, mut task: Task, sender: &mut Sender) -> Result<Option<Task>> {
        let by_chain = task.transfer.action.element().filter(|_| self.remote.terms.network_atomics);
        if let Way::Unresolved = task.way {
            let asked = (&task, self.ledger.last());
            task.way = match task.transfer.action.element() == by_chain {
                true => self.directory.resolve(asked, &mut self.port, &mut self.frames, sender)?,
                false => Way::Frames,
            };
        }
        task.in_order =
            task.in_order || (!matches!(task.way, Way::Unresolved) && self.put_in_order(&mut task));
        match (&task.way, by_chain, &mut self.words) {
            _ if !task.in_order => return Ok(Some(task)),
            (Way::Unresolved, ..) => unreachable!("a task in order has its way"),
            (_, Some(_), None) => self.accumulator.push(task, &mut self.ledger),
            (Way::Frames, ..) => {
                let ticket = task.ticket;
                self.delegated.push_back((
                    ticket,
                    task.delegate(&mut self.frames, sender),
                    Depth::Local,
                ));
            }
            (_, Some(_), Some(words)) if !words.has_room() => return Ok(Some(task)),
            (Way::Direct(base), Some(_), Some(words)) => {
                let base = base.clone();
                words.start(task, &base, &mut self.port, sender)?
            }
            (Way::Direct(base), None, _) => return self.copy(&base.clone(), task, sender),
        }
        Ok(None)
    }

    /// Changes whenever a step has done something.
    fn state(&self) -> (u64, [Ticket; 2]) {
        (self.port.posted(), [Depth::Local, Depth::Remote].map(|depth| self.ledger.reached(depth)))
    }
}

/// A flush waits for every control but a signal.
fn depth_of(control: Control) -> Depth {
    if matches!(control, Control::Signal { .. }) { Depth::Local } else { Depth::Remote }
}

impl Driver for Rdma {
    fn last(&self) -> Ticket {
        self.ledger.last()
    }

    fn has_room(&self) -> bool {
        self.ledger.unfinished() < UNFINISHED && self.frames.has_room()
    }

    fn need(&self, sender: &Sender) -> Need {
        let awaits_target = !self.delegated.is_empty() || self.accumulator.awaits_target();
        if self.stopped {
            return Need::Nothing;
        }
        if self.can_go_on
            || self.port.has_finished()
            || self.frames.can_send()
            || self.completer.is_watching()
            || (awaits_target && self.frames.awaits_link(&sender.outbox))
        {
            return Need::Step;
        }
        let in_flight = awaits_target || self.port.in_flight() > 0 || self.completer.is_busy();
        let has_work = self.queue.len() + self.signals.len() > 0 || self.accumulator.is_busy();
        match self.lock.pause_end().into_iter().chain(self.accumulator.pause_end()).min() {
            Some(end) if !in_flight => Need::Time(end),
            _ if in_flight || has_work => Need::Event,
            _ => self.frames.need(sender),
        }
    }

    fn issue(
        &mut self,
        operation: &Operation,
        requested: bool,
        sender: &mut Sender,
    ) -> Option<Ticket> {
        let ticket = self.ledger.open(Depth::Local);
        let mut task = Task::new(ticket, operation, requested);
        let may_gather = matches!(operation.action(), Action::Accumulate(..)) && !requested;
        if may_gather
            && operation.len() <= COPIED
            && self.ledger.unfinished() * COPIED <= sender.budget
        {
            task.release_origin();
        }
        // Accumulates gather until the next step. A chain that began now would hold its lock for as
        // long as the program goes on issuing.
        if may_gather && self.queue.len() < GATHERED {
            self.queue.push_back(Item::Task(task));
            self.can_go_on = true;
            self.note_backlog();
        } else {
            self.push(Item::Task(task), sender);
        }
        Some(ticket)
    }

    fn control(&mut self, control: Control, sender: &mut Sender) -> Ticket {
        let ticket = self.ledger.open(depth_of(control));
        self.push(Item::Control(ticket, control), sender);
        ticket
    }

    fn step(&mut self, sender: &mut Sender) -> bool {
        let before = self.state();
        self.advance_or_stop(sender);
        self.frames.step(sender) | (self.state() != before)
    }

    fn flush(&mut self, ticket: Ticket, depth: Depth, sender: &mut Sender) -> bool {
        if depth == Depth::Remote && ticket > self.wanted {
            self.wanted = ticket;
            self.step(sender);
        } else if self.can_go_on {
            self.step(sender);
        }
        self.ledger.reached(depth) >= ticket && self.frames.flush(self.frames.last(), depth, sender)
    }

    fn flush_request(&mut self, ticket: Ticket, _: &mut Sender) -> bool {
        self.ledger.is_released(ticket)
    }

    fn is_settled(&self, depth: Depth, sender: &Sender) -> bool {
        self.ledger.reached(depth) == self.last() && self.frames.is_settled(depth, sender)
    }

    /// A post cannot be withdrawn. It ends with its completion, or with the connection.
    fn holds_buffers(&self, peer_is_gone: bool, sender: &Sender) -> bool {
        if !self.abandoned {
            return !self.is_settled(Depth::Local, sender);
        }
        (self.port.holds_buffers() && !peer_is_gone)
            || self.frames.holds_buffers(peer_is_gone, sender)
    }

    fn receive(
        &mut self,
        header: Header,
        records: Reader,
        refused: OnRefusal,
    ) -> Result<(), Malformed> {
        self.can_go_on = true;
        self.frames.receive(header, records, refused)
    }

    fn finish_post(&mut self, finished: Finished) {
        self.port.accept(finished);
    }

    fn unfinished(&self) -> u64 {
        self.ledger.unfinished() as u64
    }

    fn lock(&self) -> Option<(Lock, bool)> {
        self.lock.claim
    }

    fn lock_waits(&self) -> LockWaits {
        self.lock.waits
    }

    fn abandon(&mut self, sender: &mut Sender) -> Ticket {
        (self.stopped, self.abandoned) = (true, true);
        self.accumulator.on(Event::Failed);
        self.count_as_active(false, sender);
        self.frames.abandon(sender);
        self.ledger.reached(Depth::Local)
    }
}
