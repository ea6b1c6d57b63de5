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
mod retries;
mod task;
mod words;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::accumulator::Accumulator;
use self::completer::{Completer, Waiter};
use self::directory::Directory;
use self::lock::RegionLock;
use self::order::{Order, Path};
use self::port::Port;
use self::task::{Course, Task};
use self::words::Words;
use super::driver::{Driver, OnRefusal};
use super::framed::Frames;
use crate::protocol::chain::Event;
use crate::protocol::frame::{Header, Malformed, Reader};
use crate::protocol::ledger::{Depth, Ledger};
use crate::protocol::lock::Lock;
use crate::protocol::{Action, Control, Ticket};
use crate::transport::descriptor::Descriptor;
use crate::transport::link::Address;
use crate::transport::link::Link;
use crate::transport::link::posts::{Done, Finished, Key, RemoteAddress};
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
    abandoned: bool,
}

impl Rdma {
    pub(super) fn new(
        to: Address,
        remote: &Arc<RemoteRegion>,
        descriptor: &Descriptor,
        link: &Link,
    ) -> Self {
        let (summary, (control_key, data_key)) = (descriptor.summary, descriptor.split_keys());
        let directory = match data_key {
            [] => Directory::Dynamic(Default::default()),
            key => Directory::Fixed(RemoteAddress {
                address: summary.data.address,
                key: Key::new(key),
            }),
        };
        let control =
            RemoteAddress { address: summary.control.address, key: Key::new(control_key) };
        let atomics = remote.terms.atomics;
        Self {
            port: Port::new(to.channel, control),
            frames: Frames::new(to, link),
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
            abandoned: false,
        }
    }

    /// Starts what it can at once, but leaves the open frame for more to join.
    fn push(&mut self, item: Item, link: &mut Link) {
        self.queue.push_back(item);
        self.advance(link);
    }

    /// Loads and stores through a mapping must not overtake the adapter either.
    fn note_backlog(&self) {
        let unfinished = self.ledger.unfinished() > 0;
        if self.remote.has(Access::COPY) && self.remote.has_backlog() != unfinished {
            self.remote.set_backlog(unfinished);
        }
    }

    /// Acts on what has finished, and starts all that may start.
    fn advance(&mut self, link: &mut Link) {
        loop {
            self.can_go_on = false;
            while let Some(finished) = self.port.next_finished() {
                self.absorb(finished.done, finished.value, link);
            }
            while let Some((ticket, _, depth)) = self.delegated.pop_front_if(|(_, framed, _)| {
                self.frames.has_reached(*framed, Depth::Remote, link)
            }) {
                self.ledger.release(ticket, depth);
            }
            let finished = self.ledger.reached(Depth::Remote);
            self.order.forget(finished);
            while let Some(item) = self.queue.pop_front() {
                let waiting = match item {
                    Item::Task(task) => self.start_task(task, link).map(Item::Task),
                    Item::Control(ticket, control) => {
                        (!self.start_control(ticket, control, link)).then_some(item)
                    }
                };
                if let Some(item) = waiting {
                    self.queue.push_front(item);
                    break;
                }
            }
            let Self { port, ledger, completer, frames, .. } = self;
            self.accumulator.step(port, ledger, completer, frames, link);
            while let Some((ticket, control)) = self
                .signals
                .pop_front_if(|(ticket, _)| ledger.reached(Depth::Remote) + 1 == *ticket)
            {
                frames.control(control, link);
                ledger.release(ticket, depth_of(control));
            }
            if self.wanted > ledger.reached(Depth::Remote)
                || self.remote.has(Access::COPY)
                || ledger.unfinished() >= UNFINISHED / 2
            {
                completer.flushes.want();
            }
            self.count_as_active(self.ledger.unfinished() + self.port.in_flight() > 0, link);
            self.completer.step(&mut self.port, link);
            // What has just become visible may have been in the way of the queue.
            let unblocked = !self.queue.is_empty() && self.ledger.reached(Depth::Remote) > finished;
            if !unblocked {
                return self.note_backlog();
            }
        }
    }

    fn count_as_active(&mut self, active: bool, link: &mut Link) {
        if std::mem::replace(&mut self.counted, active) != active {
            link.shared.active_channels.fetch_add(if active { 1 } else { usize::MAX }, Relaxed);
        }
    }

    fn absorb(&mut self, done: Done, value: u64, link: &mut Link) {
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
                    && let Some(done) = words.observe(value, &mut self.port, link)
                {
                    self.absorb(done, value, link);
                }
            }
            Done::RegionLock => self.lock.observe(value, &mut self.frames, link),
            Done::Generation { covers } => self.directory.observe(value, covers),
            Done::ChainLock => self.accumulator.observe_lock(value, &mut self.frames, link),
            Done::Chain(event) => self.accumulator.on(event),
        }
    }

    /// Picks the task's path. False while it would overtake something there.
    fn put_in_order(&mut self, task: &mut Task) -> bool {
        let path = match (&task.course, task.transfer.action) {
            (_, action) if action.element().is_some() && self.remote.terms.network_atomics => {
                Path::Atomics
            }
            (Course::Frames, _) => Path::Frames,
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
            task.course = Course::Frames;
            return self.put_in_order(task);
        }
        self.wanted = self.wanted.max(obstacle);
        false
    }

    /// Returns the task if it, and all behind it, must wait.
    fn start_task(&mut self, mut task: Task, link: &mut Link) -> Option<Task> {
        let by_chain = task.transfer.action.element().filter(|_| self.remote.terms.network_atomics);
        if let Course::Unresolved = task.course {
            let asked = (&task, self.ledger.last());
            task.course = match task.transfer.action.element() == by_chain {
                true => self.directory.resolve(asked, &mut self.port, &mut self.frames, link),
                false => Course::Frames,
            };
        }
        task.in_order = task.in_order
            || (!matches!(task.course, Course::Unresolved) && self.put_in_order(&mut task));
        match (&task.course, by_chain, &mut self.words) {
            _ if !task.in_order => return Some(task),
            (Course::Unresolved, ..) => unreachable!("a task in order has its way"),
            (_, Some(_), None) => self.accumulator.push(task, &mut self.ledger),
            (Course::Frames, ..) => {
                let ticket = task.ticket;
                self.delegated.push_back((
                    ticket,
                    task.delegate(&mut self.frames, link),
                    Depth::Local,
                ));
            }
            (_, Some(_), Some(words)) if !words.has_room() => return Some(task),
            (Course::Direct(base), Some(_), Some(words)) => {
                let base = base.clone();
                words.start(task, &base, &mut self.port, link)
            }
            (Course::Direct(base), None, _) => return self.copy(&base.clone(), task, link),
        }
        None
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

    #[inline(never)]
    fn need(&self, link: &Link) -> Need {
        let awaits_target = !self.delegated.is_empty() || self.accumulator.awaits_target();
        if self.can_go_on
            || self.port.has_finished()
            || self.frames.can_send()
            || self.completer.is_watching()
            || (awaits_target && self.frames.awaits_link(link))
        {
            return Need::Step;
        }
        let in_flight = awaits_target || self.port.in_flight() > 0 || self.completer.is_busy();
        let has_work = self.queue.len() + self.signals.len() > 0 || self.accumulator.is_busy();
        match self.lock.pause_end().into_iter().chain(self.accumulator.pause_end()).min() {
            Some(end) if !in_flight => Need::Time(end),
            _ if in_flight || has_work => Need::Event,
            _ => self.frames.need(link),
        }
    }

    fn issue(&mut self, operation: &Operation, requested: bool, link: &mut Link) -> Option<Ticket> {
        let ticket = self.ledger.open(Depth::Local);
        let mut task = Task::new(ticket, operation, requested);
        let may_gather = matches!(operation.action(), Action::Accumulate(..)) && !requested;
        if may_gather
            && operation.len() <= COPIED
            && self.ledger.unfinished() * COPIED <= link.shared.budget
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
            self.push(Item::Task(task), link);
        }
        Some(ticket)
    }

    fn control(&mut self, control: Control, link: &mut Link) -> Ticket {
        let ticket = self.ledger.open(depth_of(control));
        self.push(Item::Control(ticket, control), link);
        ticket
    }

    fn step(&mut self, link: &mut Link) -> bool {
        let before = self.state();
        self.advance(link);
        self.frames.step(link) | (self.state() != before)
    }

    fn resume(&mut self, link: &mut Link) {
        if self.port.has_finished() {
            self.advance(link);
        }
        self.frames.resume(link);
    }

    #[inline(never)]
    fn flush(&mut self, ticket: Ticket, depth: Depth, link: &mut Link) -> bool {
        if depth == Depth::Remote && ticket > self.wanted {
            self.wanted = ticket;
            self.step(link);
        } else if self.can_go_on {
            self.step(link);
        }
        self.ledger.reached(depth) >= ticket && self.frames.flush(self.frames.last(), depth, link)
    }

    #[inline(never)]
    fn has_reached(&self, ticket: Ticket, depth: Depth, link: &Link) -> bool {
        self.ledger.reached(depth) >= ticket && self.frames.is_settled(depth, link)
    }

    fn is_released_early(&self, ticket: Ticket) -> Option<bool> {
        Some(self.ledger.is_released(ticket))
    }

    /// A post cannot be withdrawn. It ends with its completion, or with the connection.
    fn holds_buffers(&self, link: &Link) -> bool {
        if !self.abandoned {
            return !self.is_settled(Depth::Local, link);
        }
        self.port.holds_buffers() || self.frames.holds_buffers(link)
    }

    #[inline(never)]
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

    fn abandon(&mut self, link: &mut Link) -> [Ticket; 2] {
        self.abandoned = true;
        self.accumulator.on(Event::Failed);
        self.count_as_active(false, link);
        self.frames.abandon(link);
        [Depth::Local, Depth::Remote].map(|depth| self.ledger.reached(depth))
    }
}
