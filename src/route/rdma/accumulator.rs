//! Drives the accumulate chain: feeds it the queued jobs, and carries out its steps.

use std::collections::VecDeque;
use std::time::Instant;

use super::completer::{Completer, Rider};
use super::port::{Done, Port, Remote};
use super::window_lock::Backoff;
use super::{Job, Way};
use crate::data::{Element, Grid, Op};
use crate::error::Result;
use crate::memory::ControlBlock;
use crate::protocol::chain::{CHUNK, Chain, Event, STAGING, Stage, Step};
use crate::protocol::ledger::{Depth, Ledger};
use crate::protocol::lock::WordOp;
use crate::protocol::{Action, Ticket};
use crate::route::Network;
use crate::route::framed::Frames;

#[derive(Default)]
pub(super) struct Accumulator {
    chain: Chain,
    /// In the order of issue. The first `planned` are wholly in this round or earlier ones, and the
    /// first `applied` wholly reduced.
    jobs: VecDeque<Queued>,
    planned: usize,
    applied: usize,
    /// The block that the last round had no room for.
    refused: Option<(usize, usize)>,
    /// The memory of each stage of this round.
    remotes: Vec<Remote>,
    staging: Option<Box<[u8]>>,
    /// The job that the target is applying: its tickets here and in the frames.
    delegated: Option<(Ticket, Ticket)>,
    lock_due: bool,
    backoff: Backoff,
}

struct Queued {
    job: Job,
    unapplied: usize,
}

impl Accumulator {
    pub fn push(&mut self, job: Job, ledger: &mut Ledger) {
        ledger.hold(job.ticket, Depth::Remote);
        if !job.transfer.borrows() && matches!(job.way, Way::Direct(_)) {
            ledger.release(job.ticket, Depth::Local);
        }
        self.jobs.push_back(Queued { unapplied: job.transfer.remaining(), job });
    }

    pub fn is_busy(&self) -> bool {
        !self.jobs.is_empty() || !self.chain.is_idle()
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

    pub fn abandon(&mut self) {
        self.on(Event::Failed);
        // A get in flight may still write to it.
        std::mem::forget(self.staging.take());
    }

    pub fn step(
        &mut self,
        port: &mut Port,
        ledger: &mut Ledger,
        completer: &mut Completer,
        frames: &mut Frames,
        network: &mut Network,
    ) -> Result<()> {
        if let Some((ticket, _)) = self
            .delegated
            .take_if(|(_, framed)| frames.has_reached(*framed, Depth::Remote, &network.outbox))
        {
            ledger.release(ticket, Depth::Local);
            ledger.release(ticket, Depth::Remote);
            self.on(Event::Visible);
        }
        while let Some(step) = self.chain.next(!self.jobs.is_empty()) {
            match step {
                Step::Lock => self.lock_due = true,
                Step::Plan => self.plan(frames, network),
                Step::Fetch(stage) => {
                    self.copy(Action::Get, stage, Event::Fetched(stage.index), port, network)?
                }
                Step::Apply { at, len } => self.apply(at, len, ledger),
                Step::Store(stage) => {
                    self.copy(Action::Put, stage, Event::Stored, port, network)?
                }
                Step::Flush => completer.board(Rider::Chain, network),
                Step::Retire => self.retire(ledger, network),
                Step::Unlock => {
                    network.outbox.stats.chain_locks += 1;
                    let clear = WordOp::Add(1u64.wrapping_neg());
                    port.control(
                        ControlBlock::CHAIN_LOCK,
                        clear,
                        Done::Chain(Event::Unlocked),
                        network,
                    )?;
                }
            }
        }
        if self.lock_due && self.backoff.is_over() {
            self.lock_due = false;
            port.control(
                ControlBlock::CHAIN_LOCK,
                WordOp::CompareSwap { expected: 0, new: 1 },
                Done::ChainLock,
                network,
            )?;
        }
        Ok(())
    }

    fn plan(&mut self, frames: &mut Frames, network: &mut Network) {
        if let Some(Queued { job, .. }) =
            self.jobs.pop_front_if(|queued| matches!(queued.job.way, Way::Frames))
        {
            let framed = frames.enqueue(
                job.transfer,
                job.requested.then_some(job.ticket),
                &mut network.outbox,
            );
            frames.hasten(framed, Depth::Remote, &mut network.outbox);
            self.delegated = Some((job.ticket, framed));
            return self.chain.delegate();
        }
        self.staging =
            Some(network.posts.spare_staging.pop().unwrap_or_else(|| vec![0; STAGING].into()));
        while let Some(Queued { job: Job { transfer, way: Way::Direct(remote), .. }, .. }) =
            self.jobs.get_mut(self.planned)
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
            if stage == self.remotes.len() {
                self.remotes.push(remote.clone());
            }
        }
    }

    fn staged(&mut self, at: usize) -> *mut u8 {
        self.staging.as_mut().expect("a planned round has staging").as_mut_ptr().wrapping_add(at)
    }

    fn copy(
        &mut self,
        action: Action,
        stage: Stage,
        event: Event,
        port: &mut Port,
        network: &mut Network,
    ) -> Result<()> {
        let local = self.staged(stage.at);
        // SAFETY: the stage lies in the staging buffer, which is kept until the round retires.
        unsafe {
            port.copy(
                action,
                local,
                stage.len,
                &self.remotes[stage.index],
                stage.address,
                Done::Chain(event),
                network,
            )
        }
    }

    fn apply(&mut self, at: usize, len: usize, ledger: &mut Ledger) {
        let staged = self.staged(at);
        let Queued { job, unapplied } = &mut self.jobs[self.applied];
        // SAFETY: the piece is the job's next, and its stage has arrived and is not yet sent back.
        unsafe { job.transfer.apply(staged, &Grid::contiguous(0, len)) };
        *unapplied -= len;
        if *unapplied == 0 {
            self.applied += 1;
            if job.transfer.borrows() {
                ledger.release(job.ticket, Depth::Local);
            }
        }
    }

    fn retire(&mut self, ledger: &mut Ledger, network: &mut Network) {
        for queued in self.jobs.drain(..self.applied) {
            ledger.release(queued.job.ticket, Depth::Remote);
        }
        (self.planned, self.applied) = (0, 0);
        self.remotes.clear();
        network.posts.spare_staging.extend(self.staging.take());
    }
}
