//! A generated series of calls on an array, into which timeouts, interrupts, bad indices and
//! overlaps fall at random. Whatever returns `Ok` has happened once, and anything else not at all.
//!
//! It uses the layer under C and Python, as safe Rust can neither interrupt a wait nor overlap buffers.

use std::slice;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use bytemuck::{cast_slice, cast_slice_mut};
use fastrand::Rng;
use harness::process;
use onesided::raw::{self, Array, Distribution, Element, ElementType, Op};
use onesided::{Config, Error, ErrorKind, Result, World};

use super::array::Model;
use super::collective::combine;

const TIMEOUT: Duration = Duration::from_millis(100);

/// The idle hook interrupts every wait once this has counted down to 0.
static FUSE: AtomicU32 = AtomicU32::new(u32::MAX);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    /// This rank is stopped during the call.
    Stall(usize),
    /// The idle hook lets so many of its turns pass.
    Interrupt(u32),
    BadIndex,
    /// The buffer is the start of the caller's own part.
    Overlap,
}

/// A runtime whose waits are short, beside a patient one on which the ranks agree on what happened.
pub struct Trial<'a> {
    referee: &'a World,
    subject: raw::World,
    pids: Vec<u32>,
}

impl<'a> Trial<'a> {
    pub fn new(referee: &'a World) -> Result<Self> {
        let config = Config::new().timeout(TIMEOUT).in_flight(64 << 10);
        let subject =
            raw::World::init_with(&config, referee.rank(), referee.size(), &mut |mine, all| {
                let parts = referee.allgatherv(mine).map_err(|error| error.to_string())?;
                all.copy_from_slice(&parts.concat());
                Ok(())
            })?;
        let burn = || FUSE.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
        subject.set_idle_hook(Duration::from_millis(1), Box::new(burn));
        Ok(Self { referee, subject, pids: referee.allgather(std::process::id())? })
    }

    /// Panics unless the calls of `seed`, on an array of up to `largest` elements, do as the model.
    pub fn check(&self, seed: u64, largest: usize) -> Result<()> {
        let (mut model, distribution) = Model::draw(Rng::with_seed(seed), largest);
        eprintln!("seed {seed}");
        let array = self.create(seed, &model.shape, distribution)?;
        let mut owned = vec![Vec::new(); self.referee.size()];
        for index in 0..model.cells.len() {
            owned[array.partition().locate(&[index])?.0].push(index);
        }
        let mine = &owned[self.referee.rank()];
        // SAFETY: the part has this many elements, and no call runs while the slice is in use.
        let local =
            || unsafe { slice::from_raw_parts_mut(array.window().base().cast(), mine.len()) };
        model.cells.fill_with(|| model.rng.u32(..));
        local().iter_mut().zip(mine).for_each(|(cell, &index)| *cell = model.cells[index]);
        for step in 0..6 {
            patiently(|| array.sync())?;
            let call = self.step(&array, &mut model, &owned)?;
            patiently(|| array.sync())?;
            let is_right = local().iter().copied().eq(mine.iter().map(|&index| model.cells[index]));
            assert!(is_right, "seed {seed}, step {step}: {call}");
        }
        // SAFETY: this thread alone uses the array.
        patiently(|| unsafe { array.free() })
    }

    pub fn finish(self) -> Result<()> {
        self.referee.barrier()?;
        self.subject.finalize()
    }

    /// A creation that times out leaves its group for good, so each attempt has a group of its own.
    fn create(&self, seed: u64, shape: &[usize], distribution: Distribution) -> Result<Array> {
        let everyone = Vec::from_iter(0..self.referee.size());
        for attempt in 0..100 {
            self.referee.barrier()?;
            let group = self.subject.subgroup(&everyone, seed << 8 | attempt)?;
            let array = Array::create(&group, shape, distribution, ElementType::of::<u32>());
            if self.referee.allreduce(u8::from(array.is_ok()), Op::Min)? == 1 {
                return array;
            }
        }
        panic!("no array could be made with seed {seed}");
    }

    /// Has one rank make one call, up to three times, and returns what that was.
    fn step(&self, array: &Array, model: &mut Model, owned: &[Vec<usize>]) -> Result<String> {
        let ranks = self.referee.size();
        let (caller, reads) = (model.rng.usize(..ranks), model.rng.u8(..4) == 0);
        let mishap = match model.rng.u8(..7) {
            0 => Mishap::BadIndex,
            1 | 2 => Mishap::Stall((caller + model.rng.usize(1..ranks)) % ranks),
            3 | 4 => Mishap::Interrupt(model.rng.u32(..4)),
            _ => Mishap::Overlap,
        };
        let op = [Op::Sum, Op::BitXor, Op::Replace][model.rng.usize(..3)];
        let (mut tile, part) = (model.rng.bool().then(|| model.tile()), &owned[caller]);
        tile.take_if(|tile| mishap == Mishap::Overlap && model.places(tile).len() > part.len());
        let places = match &tile {
            Some(tile) => model.places(tile),
            // The caller's own elements, one place on or in reverse.
            None if mishap == Mishap::Overlap && reads => part.iter().rev().copied().collect(),
            None if mishap == Mishap::Overlap => part.iter().skip(1).copied().collect(),
            None => model.indices(),
        };
        let (mut indices, len) = (places.clone(), places.len());
        let own = part.get(..len).filter(|_| mishap == Mishap::Overlap);
        match (mishap, &mut tile) {
            (Mishap::BadIndex, Some(tile)) => tile[0].end = model.shape[0] + 1,
            (Mishap::BadIndex, None) => indices.push(model.cells.len()),
            _ => {}
        }
        let mut buffer = Vec::from_iter(indices.iter().map(|_| model.rng.u32(..)));
        let attempts = if own.is_some() { 1 } else { 3 };
        let mut successes = [0_u8];
        if self.referee.rank() == caller {
            let base =
                if own.is_some() { array.window().base().cast() } else { buffer.as_mut_ptr() };
            // SAFETY: both places have an element for each index, and only this call uses them.
            let data: &mut [u32] = unsafe { slice::from_raw_parts_mut(base, indices.len()) };
            let mut call = || match (&tile, reads) {
                (Some(tile), true) => {
                    array.get(tile, cast_slice_mut(data))?.finish(cast_slice_mut(data))
                }
                (None, true) => {
                    array.gather(&indices, cast_slice_mut(data))?.finish(cast_slice_mut(data))
                }
                (Some(tile), _) if op == Op::Replace => array.put(tile, cast_slice(data)),
                (Some(tile), _) => array.accumulate(tile, cast_slice(data), Element::U32, op),
                (None, _) => array.scatter(&indices, cast_slice(data), Element::U32, op),
            };
            successes[0] = self.during(mishap, attempts, &mut call)?;
            let expected = places.iter().map(|&place| model.cells[place]);
            assert!(
                !reads || successes == [0] || data.iter().copied().eq(expected),
                "a wrong read"
            );
        }
        self.referee.broadcast(&mut successes, caller)?;

        let at =
            |indices: &[usize]| Vec::from_iter(indices.iter().map(|&index| model.cells[index]));
        let (written, values, op) = match (reads, own) {
            (true, own) => (own.unwrap_or(&[]), at(&places), Op::Replace),
            (false, own) => (&places[..], own.map_or(buffer, at), op),
        };
        for (&place, &value) in (0..successes[0]).flat_map(|_| written.iter().zip(&values)) {
            model.cells[place] = combine(op, model.cells[place], value);
        }
        let what = if reads { "read" } else { "write" };
        Ok(format!("{mishap:?} in a {what} of {len} by rank {caller} with {op:?}, in {tile:?}"))
    }

    /// Makes `call` up to so many times, and returns how often it succeeded.
    fn during(
        &self,
        mishap: Mishap,
        times: u8,
        call: &mut dyn FnMut() -> Result<()>,
    ) -> Result<u8> {
        match mishap {
            Mishap::Stall(rank) => process::stop(self.pids[rank]),
            Mishap::Interrupt(turns) => FUSE.store(turns, SeqCst),
            _ => {}
        }
        let mut successes = 0;
        let outcome = (0..times).try_for_each(|_| call().map(|()| successes += 1));
        FUSE.store(u32::MAX, SeqCst);
        if let Mishap::Stall(rank) = mishap {
            process::resume(self.pids[rank]);
        }
        match outcome {
            Ok(()) => assert_ne!(mishap, Mishap::BadIndex, "a bad index was taken"),
            Err(error) if is_cut_short(&error) => {}
            Err(error) if mishap == Mishap::BadIndex && error.kind() == ErrorKind::Range => {}
            Err(error) => return Err(error),
        }
        Ok(successes)
    }
}

fn is_cut_short(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Interrupted)
}

fn patiently(call: impl Fn() -> Result<()>) -> Result<()> {
    loop {
        match call() {
            Err(error) if is_cut_short(&error) => {}
            outcome => return outcome,
        }
    }
}
