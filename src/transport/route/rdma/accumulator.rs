//! Drives the accumulate chain: lock, get, reduce, put, flush and unlock, each step started by the
//! completion of the one before. `protocol::chain` decides the steps, and this carries them out.
//!
//! Three kinds of round are done in fewer trips under the same lock: a lone word by one atomic, and
//! a lone fetch or a burst of small accumulates by the target, from one frame.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::chain_lock::{ChainLock, UNLOCK};
use super::completer::{Completer, Waiter};
use super::port::Port;
use super::retries::Retries;
use super::task::{Course, Task};
use super::words::{Word, is_one_atomic};
use crate::data::{Element, Op};
use crate::platform;
use crate::protocol::chain::{CHUNK, Chain, Event, Stage, Step};
use crate::protocol::ledger::{Depth, Ledger};
use crate::protocol::lock::Queue;
use crate::protocol::{Action, Ticket};
use crate::transport::control::ControlBlock;
use crate::transport::link::Link;
use crate::transport::link::posts::{Done, RemoteAddress, Work};
use crate::transport::link::staging::Staging;
use crate::transport::route::driver::Driver;
use crate::transport::route::framed::Frames;

/// A burst is at least this many accumulates, of at most that many bytes each.
const BURST: (usize, usize) = (8, 4 << 10);
/// A lone fetch goes by frames up to this size.
const LONE: usize = 64;

#[derive(Default)]
pub(super) struct Accumulator {
    chain: Chain,
    /// In the order of issue. The first `planned` are wholly in this round or earlier ones, and the
    /// first `applied` wholly reduced.
    tasks: VecDeque<Queued>,
    planned: usize,
    applied: usize,
    /// The block that the last round had no room for.
    refused: Option<(usize, usize)>,
    /// For each stage of this round, where its offsets count from.
    bases: Vec<RemoteAddress>,
    staging: Option<Arc<Staging>>,
    /// The tasks of a round without staging, each with whether it still holds a buffer.
    unstaged: Vec<(Ticket, bool)>,
    /// The last of them in the frames, if the target applies them.
    delegated: Option<Ticket>,
    lock: ChainLock,
    lock_due: bool,
    retries: Retries,
}

struct Queued {
    task: Task,
    unapplied: usize,
}

impl Queued {
    fn is_small(&self) -> bool {
        self.unapplied <= LONE
    }

    fn suits_frames(&self) -> bool {
        self.unapplied <= BURST.1 || matches!(self.task.course, Course::Frames)
    }
}

impl Accumulator {
    pub fn push(&mut self, task: Task, ledger: &mut Ledger) {
        ledger.hold(task.ticket, Depth::Remote);
        if !task.transfer.borrows() {
            ledger.release(task.ticket, Depth::Local);
        }
        self.tasks.push_back(Queued { unapplied: task.transfer.remaining(), task });
    }

    pub fn is_busy(&self) -> bool {
        !self.tasks.is_empty() || !self.chain.is_idle()
    }

    pub fn pause_end(&self) -> Option<Instant> {
        self.retries.pause_end().filter(|_| self.lock_due)
    }

    pub fn on(&mut self, event: Event) {
        self.chain.on(event);
    }

    pub fn observe_lock(&mut self, word: u64, frames: &mut Frames, link: &mut Link) {
        let is_held = self.lock.observe(word, platform::now);
        match is_held {
            true => self.retries.finish(frames, link),
            false => self.retries.note_refusal(Queue::Chain, frames, link),
        }
        self.on(if is_held { Event::Locked } else { Event::Refused });
    }

    pub fn awaits_target(&self) -> bool {
        self.delegated.is_some()
    }

    pub fn step(
        &mut self,
        port: &mut Port,
        ledger: &mut Ledger,
        completer: &mut Completer,
        frames: &mut Frames,
        link: &mut Link,
    ) {
        let is_applied = |last: &mut _| frames.has_reached(*last, Depth::Remote, link);
        if self.delegated.take_if(is_applied).is_some() {
            self.on(Event::Visible);
        }
        while let Some(step) = self.chain.next(!self.tasks.is_empty()) {
            let staged = |stage: Stage| {
                let staging = self.staging.clone().expect("a planned round has staging");
                (
                    staging,
                    stage.at..stage.at + stage.len,
                    self.bases[stage.index].add(stage.address),
                )
            };
            match step {
                Step::Lock => self.lock_due = true,
                Step::Plan => self.plan(port, frames, link),
                Step::Fetch(stage) => {
                    let (staging, part, from) = staged(stage);
                    let fetched = Done::Chain(Event::Fetched(stage.index));
                    port.post(Work::GetStaged(staging, part, from), fetched, link)
                }
                Step::Apply { at, len } => self.reduce(at, len, ledger),
                Step::Store(stage) => {
                    let (staging, part, to) = staged(stage);
                    port.post(Work::PutStaged(staging, part, to), Done::Chain(Event::Stored), link)
                }
                Step::Flush => completer.add(Waiter::Chain, link),
                Step::Retire => self.retire(ledger, link),
                Step::Unlock => {
                    link.stats.chain_locks += 1;
                    let unlock = port.on_control_word(ControlBlock::CHAIN_LOCK, UNLOCK);
                    port.post(unlock, Done::Chain(Event::Unlocked), link)
                }
            }
        }
        if self.lock_due && self.retries.is_due(frames) {
            self.lock_due = false;
            let attempt = self.lock.attempt(self.retries.is_first_in(Queue::Chain), platform::now);
            port.post(
                port.on_control_word(ControlBlock::CHAIN_LOCK, attempt),
                Done::ChainLock,
                link,
            );
        }
    }

    fn plan(&mut self, port: &mut Port, frames: &mut Frames, link: &mut Link) {
        let (first, is_lone) = (&self.tasks[0].task, self.tasks.len() == 1);
        let (is_word, fetches) = match &first.course {
            _ if self.refused.is_some() => (false, false),
            Course::Direct(base) => {
                (is_one_atomic(first, base, link), first.transfer.action.fetches())
            }
            _ => (false, false),
        };
        if is_lone && is_word {
            let task = self.take_unstaged();
            let Course::Direct(base) = task.course.clone() else {
                unreachable!("it has an address")
            };
            return Word::new(task, &base).post(port, link);
        }
        if self.refused.is_none()
            && (self.starts_burst(0) || (is_lone && fetches && self.tasks[0].is_small()))
        {
            while self.tasks.front().is_some_and(Queued::suits_frames) {
                self.delegated = Some(self.take_unstaged().delegate(frames, link));
            }
            return;
        }
        self.fill_stages();
        self.staging = Some(link.shared.staging.lock().take(self.chain.staged_len()));
    }

    /// Whether the tasks from this one on had better go by frames.
    fn starts_burst(&self, index: usize) -> bool {
        let mut run =
            self.tasks.range(index..).take(BURST.0).take_while(|queued| queued.suits_frames());
        run.clone().count() == BURST.0
            || run.any(|queued| matches!(queued.task.course, Course::Frames))
    }

    fn take_unstaged(&mut self) -> Task {
        let Queued { task, .. } = self.tasks.pop_front().expect("a round has a task");
        self.unstaged.push((task.ticket, task.transfer.borrows()));
        self.chain.delegate();
        task
    }

    /// Admits as many blocks to the round as fit.
    fn fill_stages(&mut self) {
        while let Some(Queued {
            task: Task { transfer, course: Course::Direct(base), .. }, ..
        }) = self.tasks.get_mut(self.planned)
        {
            let Some((offset, len)) =
                self.refused.take().or_else(|| transfer.next_block(transfer.applicable(CHUNK)))
            else {
                self.planned += 1;
                if self.starts_burst(self.planned) {
                    break;
                }
                continue;
            };
            // A replace needs no old values, except for the hole in this one element.
            let reads = !matches!(transfer.action, Action::Accumulate(element, Op::Replace) if element != Element::I16Index);
            let Some(stage) = self.chain.admit(offset, len, reads, transfer.action.writes()) else {
                self.refused = Some((offset, len));
                break;
            };
            if stage == self.bases.len() {
                self.bases.push(base.clone());
            }
        }
    }

    fn reduce(&mut self, at: usize, len: usize, ledger: &mut Ledger) {
        let staging = self.staging.as_ref().expect("a planned round has staging");
        let Queued { task, unapplied } = &mut self.tasks[self.applied];
        task.transfer.apply_staged(staging.bytes[at..at + len].into());
        *unapplied -= len;
        if *unapplied == 0 {
            self.applied += 1;
            if task.transfer.borrows() {
                ledger.release(task.ticket, Depth::Local);
            }
        }
    }

    fn retire(&mut self, ledger: &mut Ledger, link: &mut Link) {
        for queued in self.tasks.drain(..self.applied) {
            ledger.release(queued.task.ticket, Depth::Remote);
        }
        (self.planned, self.applied) = (0, 0);
        self.bases.clear();
        if let Some(staging) = self.staging.take() {
            link.shared.staging.lock().keep(staging);
        }
        for (ticket, borrows) in self.unstaged.drain(..) {
            if borrows {
                ledger.release(ticket, Depth::Local);
            }
            ledger.release(ticket, Depth::Remote);
        }
    }
}
