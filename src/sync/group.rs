//! A group of ranks, and the collectives that set-up needs. Each takes O(log p) rounds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::completion::is_resumable;
use crate::error::{Result, ensure, error};
use crate::link::Position;
use crate::progress::{Awaited, Mailbox, Members, Runtime, Wait};

pub(crate) struct Group {
    pub runtime: Arc<Runtime>,
    pub members: Members,
    /// This rank's place among `members`.
    pub rank: usize,
    /// Keeps this group's letters apart from those of others.
    pub context: u64,
    /// How many sends and receives of the current barrier are done, for when it is resumed.
    barrier_steps: AtomicUsize,
    /// Set when another collective stopped half-way, leaving its letters behind.
    out_of_step: AtomicBool,
}

impl Group {
    pub fn new(runtime: Arc<Runtime>, members: Members, rank: usize, context: u64) -> Self {
        Self {
            runtime,
            members,
            rank,
            context,
            barrier_steps: AtomicUsize::new(0),
            out_of_step: AtomicBool::new(false),
        }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn subgroup(&self, ranks: &[usize], tag: u64) -> Result<Self> {
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        if let Some(&rank) = sorted.last().filter(|&&rank| rank >= self.size()) {
            return Err(error!(
                Rank,
                "subgroup: rank {rank} is not in the group, which has {} ranks",
                self.size()
            ));
        }
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(error!(Rank, "subgroup: rank {} is listed twice", pair[0]));
        }
        let rank = ranks.iter().position(|&rank| rank == self.rank);
        let rank = rank.ok_or_else(|| {
            error!(Rank, "subgroup: the caller, rank {}, is not listed", self.rank)
        })?;
        let members: Arc<[usize]> = ranks.iter().map(|&rank| self.members.get(rank)).collect();
        let context =
            members.iter().fold(mix(self.context, tag), |context, &rank| mix(context, rank as u64));
        Ok(Self::new(self.runtime.clone(), Members::Listed(members), rank, context))
    }

    /// If it times out, calling it again resumes it.
    pub fn barrier(&self, wait: Wait) -> Result<()> {
        self.check_in_step("barrier", true)?;
        for (round, distance) in self.distances().enumerate() {
            let steps = self.barrier_steps.load(Relaxed);
            if steps <= 2 * round {
                self.send(self.behind(distance), &[]);
                self.barrier_steps.store(2 * round + 1, Relaxed);
            }
            if steps <= 2 * round + 1 {
                self.receive("barrier", self.ahead(distance), wait)?;
                self.barrier_steps.store(2 * round + 2, Relaxed);
            }
        }
        self.distances().try_for_each(|distance| {
            self.await_departure("barrier", self.behind(distance), wait)
        })?;
        self.barrier_steps.store(0, Relaxed);
        Ok(())
    }

    /// Along a binomial tree.
    pub fn broadcast(&self, data: &mut [u8], root: usize) -> Result<()> {
        ensure!(
            root < self.size(),
            Rank,
            "broadcast: root {root} is not in the group, which has {} ranks",
            self.size()
        );
        let place = (self.rank + self.size() - root) % self.size();
        let parent = place.checked_ilog2().map(|bit| 1 << bit);
        let letter = self.in_step("broadcast", || {
            let letter = parent
                .map(|distance| self.receive("broadcast", self.behind(distance), Wait::new()))
                .transpose()?;
            let children = || {
                self.distances()
                    .filter(|&distance| distance > place && place + distance < self.size())
            };
            children().for_each(|distance| {
                self.send(self.ahead(distance), letter.as_deref().unwrap_or(data))
            });
            children().try_for_each(|distance| {
                self.await_departure("broadcast", self.ahead(distance), Wait::new())
            })?;
            Ok(letter)
        })?;
        if let Some(letter) = letter {
            let (sent, room) = (letter.len(), data.len());
            ensure!(
                sent == room,
                Argument,
                "broadcast: the root sent {sent} bytes, but this rank gave room for {room}"
            );
            data.copy_from_slice(&letter);
        }
        Ok(())
    }

    /// By Bruck's algorithm. The parts may differ in length.
    pub fn allgather(&self, name: &str, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.in_step(name, || {
            // Those of this rank and the ones after it.
            let mut parts = vec![mine.to_vec()];
            for distance in self.distances() {
                self.send(
                    self.behind(distance),
                    &join(&parts[..distance.min(self.size() - distance)]),
                );
                parts.extend(split(&self.receive(name, self.ahead(distance), Wait::new())?));
                let expected = self.size().min(2 * distance);
                ensure!(
                    parts.len() == expected,
                    Argument,
                    "{name}: another rank is in a different collective call"
                );
            }
            self.distances().try_for_each(|distance| {
                self.await_departure(name, self.behind(distance), Wait::new())
            })?;
            parts.rotate_right(self.rank);
            Ok(parts)
        })
    }

    fn distances(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.size().next_power_of_two().ilog2()).map(|round| 1 << round)
    }

    fn ahead(&self, distance: usize) -> usize {
        self.members.get((self.rank + distance) % self.size())
    }

    fn behind(&self, distance: usize) -> usize {
        self.ahead(self.size() - distance)
    }

    fn check_in_step(&self, name: &str, resumes_barrier: bool) -> Result<()> {
        let in_step = !self.out_of_step.load(Relaxed)
            && (resumes_barrier || self.barrier_steps.load(Relaxed) == 0);
        ensure!(
            in_step,
            Epoch,
            "{name}: an earlier collective call on this group did not finish; only a barrier can be resumed"
        );
        Ok(())
    }

    fn in_step<T>(&self, name: &str, collective: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_in_step(name, false)?;
        collective().inspect_err(|error| self.out_of_step.store(is_resumable(error), Relaxed))
    }

    fn awaited<'a>(&'a self, operation: &'a str, rank: usize) -> Awaited<'a> {
        Awaited { operation, window: None, rank: Some(rank), members: &self.members, silent: false }
    }

    fn send(&self, to: usize, letter: &[u8]) {
        self.runtime.with_engine(|engine| {
            Mailbox::send(&mut engine.network.outbox, to, self.context, letter)
        });
    }

    fn receive(&self, name: &str, from: usize, wait: Wait) -> Result<Vec<u8>> {
        self.runtime.wait_on_engine(self.awaited(name, from), wait, |engine| {
            engine.mailbox.take(from, self.context)
        })
    }

    /// There may be no thread to send what is left once the call returns.
    fn await_departure(&self, name: &str, to: usize, wait: Wait) -> Result<()> {
        let mut last: Option<Position> = None;
        self.runtime.wait_on_engine(self.awaited(name, to), wait, |engine| {
            let outbox = &engine.network.outbox;
            outbox
                .has_released(to, *last.get_or_insert_with(|| outbox.last_position(to)))
                .then_some(())
        })
    }
}

/// A hash step that is the same in every build, which the standard library's hashers are not.
fn mix(state: u64, value: u64) -> u64 {
    let product =
        (state.rotate_left(29) ^ value).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

/// Puts parts of any length into one letter.
pub(crate) fn join(parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut letter = Vec::new();
    for part in parts {
        letter.extend_from_slice(&(part.as_ref().len() as u64).to_ne_bytes());
        letter.extend_from_slice(part.as_ref());
    }
    letter
}

pub(crate) fn split(mut letter: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    std::iter::from_fn(move || {
        let (len, rest) = letter.split_first_chunk()?;
        let (part, rest) = rest.split_at_checked(u64::from_ne_bytes(*len) as usize)?;
        letter = rest;
        Some(part.to_vec())
    })
}
