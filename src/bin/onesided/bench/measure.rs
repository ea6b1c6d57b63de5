//! Runs one case on every rank: makes its window, times it, and checks it.

use std::time::Instant;

use bytemuck::Zeroable;
use onesided::{Batch, Epoch, Layout, Op, Place, Route, Segment, Window, World};

use super::ORIGIN;
use super::case::{Case, Mode, Operation};
use super::check::{self, Mismatch};
use super::options::{Options, WindowKind};
use super::timing::{Sample, Timing};
use crate::Result;

/// A case whose data was right. The times are the origin's.
pub struct Measurement {
    pub case: Case,
    pub route: Route,
    pub timing: Timing,
}

impl Measurement {
    /// Blocks per second, over all timed iterations.
    pub fn rate(&self) -> f64 {
        self.case.batch_size as f64 * 1e6 / self.timing.total.mean
    }

    /// Bytes per second.
    pub fn bandwidth(&self) -> f64 {
        self.rate() * self.case.size as f64
    }
}

/// The same on every rank.
pub type Outcome = Result<Measurement, Mismatch>;

pub fn run(world: &World, options: &Options, case: &Case) -> Result<Outcome> {
    let trial = Trial { world, options, case, target: world.size() - 1 };
    let len = if world.rank() == trial.target { case.target_words() } else { 1 };
    match options.window {
        WindowKind::Allocate => trial.on_fixed(world.allocate(len)?),
        WindowKind::Shared => trial.on_fixed(world.allocate_shared(len)?),
        WindowKind::Create => trial.on_fixed(world.expose(defaults(len)?)?),
        WindowKind::Dynamic => {
            let window = world.dynamic()?;
            let mine = window.attach(defaults(len)?)?;
            let theirs = world.allgather(mine)?[trial.target];
            let outcome = trial.on(&window, window.region(mine)?, |word| theirs.at(word))?;
            window.free()?;
            Ok(outcome)
        }
    }
}

/// `vec![T::default(); len]`, where a length past the machine's memory is an error.
fn defaults<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| format!("no memory for {len} values"))?;
    values.resize(len, T::default());
    Ok(values)
}

struct Trial<'a> {
    world: &'a World,
    options: &'a Options,
    case: &'a Case,
    target: usize,
}

/// How the calls of an iteration name the target's blocks.
enum Blocks {
    Each(Vec<usize>),
    Batch(Batch<u64>),
    Layout(Layout<u64>, usize),
}

impl Trial<'_> {
    fn on_fixed<B>(&self, window: Window<u64, B>) -> Result<Outcome> {
        let outcome = self.on(&window, window.local(), |word| word)?;
        window.free()?;
        Ok(outcome)
    }

    /// `memory` is this rank's, and `offset_of` gives the offset of a word of the target's.
    fn on<B>(
        &self,
        window: &Window<u64, B>,
        memory: Segment<'_, u64>,
        offset_of: impl Fn(usize) -> usize,
    ) -> Result<Outcome> {
        let Self { world, options, case, target } = *self;
        let iterations = options.iters.get();
        let is_get = case.operation == Operation::Get;
        let (mut samples, mut mismatch) = (Vec::new(), None);
        let damaged = |words: &mut [u64]| {
            options.corrupt_word.and_then(|at| words.get_mut(at)).into_iter().for_each(|w| *w ^= 1);
        };

        (0..memory.len()).try_for_each(|word| memory.store(word, check::initial(word)))?;
        world.barrier()?;
        if world.rank() == ORIGIN {
            let blocks = self.blocks(window, offset_of)?;
            let mut buffer = defaults(case.origin_words())?;
            samples = defaults(iterations)?;
            window.lock_all(|epoch| {
                for nth in 0..options.warmup_iters {
                    self.iterate(epoch, &blocks, &mut buffer, nth, &mut mismatch)?;
                }
                buffer.iter_mut().zip(0..).for_each(|(word, at)| *word = check::payload(at));
                for (nth, sample) in samples.iter_mut().enumerate() {
                    *sample = self.iterate(epoch, &blocks, &mut buffer, nth, &mut mismatch)?;
                }
                Ok(())
            })?;
            if is_get {
                damaged(&mut buffer);
                mismatch = check::origin(case, &buffer);
            }
        }
        world.barrier()?;
        if world.rank() == target {
            let mut words = memory.to_vec();
            if !is_get {
                damaged(&mut words);
            }
            mismatch = mismatch.or(check::target(case, iterations, &words));
        }

        let verdicts = world.allgather(mismatch.unwrap_or(Mismatch::zeroed()))?;
        let (route, timing) = (window.route_to(target)?, Timing::of(&samples));
        let mismatch = verdicts.into_iter().find_map(Mismatch::if_real);
        Ok(mismatch.map_or(Ok(Measurement { case: *case, route, timing }), Err))
    }

    fn blocks<B>(
        &self,
        window: &Window<u64, B>,
        offset_of: impl Fn(usize) -> usize,
    ) -> onesided::Result<Blocks> {
        let (count, len, stride) =
            (self.case.batch_size, self.case.block_words(), self.case.stride());
        let remote = || (0..count).map(|block| offset_of(block * stride)).collect::<Vec<_>>();
        Ok(match self.case.mode {
            Mode::Single => Blocks::Each(remote()),
            Mode::Layout => {
                Blocks::Layout(Layout::strided(count, len, stride as isize)?, offset_of(0))
            }
            Mode::Batched => {
                let local: Vec<_> = (0..count).map(|block| block * len).collect();
                let lengths = vec![len; count];
                let batch =
                    window.prepare(self.target, &local, &remote(), &lengths, count * len)?;
                Blocks::Batch(match self.options.post_batch_size {
                    Some(blocks) => batch.with_post_size(blocks.get()),
                    None => batch,
                })
            }
        })
    }

    /// Issues every block and flushes. `nth` iterations have used this buffer before.
    fn iterate(
        &self,
        epoch: &Epoch<'_, u64>,
        blocks: &Blocks,
        buffer: &mut [u64],
        nth: usize,
        mismatch: &mut Option<Mismatch>,
    ) -> onesided::Result<Sample> {
        epoch.scope(move |epoch| {
            let start = Instant::now();
            match blocks {
                Blocks::Each(offsets) if self.case.operation.is_atomic() => {
                    for (block, (&operand, &at)) in buffer.iter().zip(offsets).enumerate() {
                        let old = check::after_adding(block * self.case.stride(), operand, nth);
                        let found = self.atomic(epoch, at, old, operand)?;
                        *mismatch = mismatch.or(Mismatch::fetched(block, found, old));
                    }
                }
                Blocks::Each(offsets) => {
                    for (block, &at) in
                        buffer.chunks_exact_mut(self.case.block_words()).zip(offsets)
                    {
                        self.transfer(epoch, block, at.into())?;
                    }
                }
                Blocks::Layout(layout, at) => self.transfer(epoch, buffer, layout.at(*at))?,
                Blocks::Batch(batch) => match self.case.operation {
                    Operation::Put => epoch.put_batch(batch, &*buffer)?,
                    Operation::Get => epoch.get_batch(batch, buffer)?,
                    _ => epoch.accumulate_batch(batch, &*buffer, Op::Sum)?,
                },
            }
            let launched = Instant::now();
            epoch.flush(self.target)?;
            Ok(Sample { launch: launched - start, transfer: launched.elapsed() })
        })
    }

    #[inline(always)]
    fn transfer<'env>(
        &self,
        epoch: &Epoch<'env, u64>,
        words: &'env mut [u64],
        at: Place<'_, u64>,
    ) -> onesided::Result<()> {
        match self.case.operation {
            Operation::Put => epoch.put(&*words, self.target, at),
            Operation::Get => epoch.get(words, self.target, at),
            _ => epoch.accumulate(&*words, self.target, at, Op::Sum),
        }
    }

    /// Adds `operand` to a word that holds `old`, and returns what the word really held.
    #[inline(always)]
    fn atomic(
        &self,
        epoch: &Epoch<'_, u64>,
        at: usize,
        old: u64,
        operand: u64,
    ) -> onesided::Result<u64> {
        match self.case.operation {
            Operation::FetchAdd => epoch.fetch_add(operand, self.target, at),
            _ => epoch.compare_and_swap(old, old.wrapping_add(operand), self.target, at),
        }
    }
}
