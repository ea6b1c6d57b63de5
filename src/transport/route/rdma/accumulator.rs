//! Drives the accumulate chain: lock, get, reduce, put, flush and unlock, each step started by the
//! completion of the one before. `protocol::chain` decides the steps, and this carries them out.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use super::completer::{Completer, Waiter};
use super::lock::Backoff;
use super::port::Port;
use super::task::{Task, Way};
use crate::data::{Element, Op};
use crate::error::Result;
use crate::protocol::chain::{CHUNK, Chain, Event, STAGING, Stage, Step};
use crate::protocol::ledger::{Depth, Ledger};
use crate::protocol::lock::WordOp;
use crate::protocol::{Action, Ticket};
use crate::transport::control::ControlBlock;
use crate::transport::route::framed::Frames;
use crate::transport::route::posts::{Done, RemoteAddress, Staging, Work};
use crate::transport::route::sender::Sender;

const LOCK: WordOp = WordOp::CompareSwap { expected: 0, new: 1 };
const UNLOCK: WordOp = WordOp::Add(1u64.wrapping_neg());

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
    staging: Option<Staging>,
    /// The task that the target is applying: its tickets here and in the frames.
    delegated: Option<(Ticket, Ticket)>,
    lock_due: bool,
    backoff: Backoff,
}

struct Queued {
    task: Task,
    unapplied: usize,
}

impl Accumulator {
    pub fn push(&mut self, task: Task, ledger: &mut Ledger) {
        ledger.hold(task.ticket, Depth::Remote);
        if !task.transfer.borrows() && matches!(task.way, Way::Direct(_)) {
            ledger.release(task.ticket, Depth::Local);
        }
        self.tasks.push_back(Queued { unapplied: task.transfer.remaining(), task });
    }

    pub fn is_busy(&self) -> bool {
        !self.tasks.is_empty() || !self.chain.is_idle()
    }

    pub fn pause_end(&self) -> Option<Instant> {
        self.backoff.end().filter(|_| self.lock_due)
    }

    pub fn on(&mut self, event: Event) {
        self.chain.on(event);
    }

    pub fn observe_lock(&mut self, word: u64) {
        if word == 0 {
            self.backoff = Backoff::default();
        } else {
            self.backoff.note_refusal();
        }
        self.on(if word == 0 { Event::Locked } else { Event::Refused });
    }

    pub fn step(
        &mut self,
        port: &mut Port,
        ledger: &mut Ledger,
        completer: &mut Completer,
        frames: &mut Frames,
        sender: &mut Sender,
    ) -> Result<()> {
        if let Some((ticket, _)) = self
            .delegated
            .take_if(|(_, framed)| frames.has_reached(*framed, Depth::Remote, &sender.outbox))
        {
            ledger.release(ticket, Depth::Local);
            ledger.release(ticket, Depth::Remote);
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
                Step::Plan => self.plan(frames, sender),
                Step::Fetch(stage) => {
                    let (staging, part, from) = staged(stage);
                    let fetched = Done::Chain(Event::Fetched(stage.index));
                    port.post(Work::GetStaged(staging, part, from), fetched, sender)?
                }
                Step::Apply { at, len } => self.reduce(at, len, ledger),
                Step::Store(stage) => {
                    let (staging, part, to) = staged(stage);
                    port.post(
                        Work::PutStaged(staging, part, to),
                        Done::Chain(Event::Stored),
                        sender,
                    )?
                }
                Step::Flush => completer.add(Waiter::Chain, sender),
                Step::Retire => self.retire(ledger, sender),
                Step::Unlock => {
                    sender.outbox.stats.chain_locks += 1;
                    let unlock = port.on_control_word(ControlBlock::CHAIN_LOCK, UNLOCK);
                    port.post(unlock, Done::Chain(Event::Unlocked), sender)?
                }
            }
        }
        if self.lock_due && self.backoff.is_over() {
            self.lock_due = false;
            port.post(
                port.on_control_word(ControlBlock::CHAIN_LOCK, LOCK),
                Done::ChainLock,
                sender,
            )?;
        }
        Ok(())
    }

    /// Fills a round with as many blocks as fit, or has the target apply one task under the lock.
    fn plan(&mut self, frames: &mut Frames, sender: &mut Sender) {
        if let Some(first) = self.tasks.pop_front_if(|first| matches!(first.task.way, Way::Frames))
        {
            self.delegated = Some(first.task.delegate(frames, sender));
            return self.chain.delegate();
        }
        let spare = sender.posts.spare_staging.pop();
        self.staging = Some(spare.unwrap_or_else(|| Rc::new(bytemuck::zeroed_vec(STAGING))));
        while let Some(Queued { task: Task { transfer, way: Way::Direct(base), .. }, .. }) =
            self.tasks.get_mut(self.planned)
        {
            let Some((offset, len)) =
                self.refused.take().or_else(|| transfer.next_block(transfer.applicable(CHUNK)))
            else {
                self.planned += 1;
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
        task.transfer.apply_staged(staging[at..at + len].into());
        *unapplied -= len;
        if *unapplied == 0 {
            self.applied += 1;
            if task.transfer.borrows() {
                ledger.release(task.ticket, Depth::Local);
            }
        }
    }

    fn retire(&mut self, ledger: &mut Ledger, sender: &mut Sender) {
        for queued in self.tasks.drain(..self.applied) {
            ledger.release(queued.task.ticket, Depth::Remote);
        }
        (self.planned, self.applied) = (0, 0);
        self.bases.clear();
        sender.posts.spare_staging.extend(self.staging.take());
    }
}
