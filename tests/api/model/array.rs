//! A generated program on an array. Every rank draws every rank's steps, makes its own, and
//! applies them all to a plain `Vec`.

use std::ops::Range;

use fastrand::Rng;
use onesided::{Array, Distribution, Op, Result, World};

use super::collective::combine;

/// In a round, all ranks write by one operation, so the order between them does not matter.
const COMMUTING: [Op; 4] = [Op::Sum, Op::Max, Op::BitXor, Op::Product];

/// Panics unless the program of `seed`, on an array of up to `largest` elements, does as the model.
pub fn check(world: &World, seed: u64, largest: usize) -> Result<()> {
    let (mut model, distribution) = Model::draw(Rng::with_seed(seed), largest);
    let mut array = world.array::<u32>(&model.shape[..], distribution)?;

    for round in 0..6 {
        let op = COMMUTING[model.rng.usize(..COMMUTING.len())];
        match model.rng.u8(..6) {
            0 => model.rewrite_locally(&mut array)?,
            // A lone writer may use what does not commute.
            1 => {
                let writer = model.rng.usize(..world.size());
                model.write((writer == world.rank()).then_some(&array), Op::Replace)?;
            }
            2 => {
                let writer = model.rng.usize(..world.size());
                model.fetch((writer == world.rank()).then_some(&array), op)?;
            }
            _ => (0..world.size()).try_for_each(|writer| {
                (0..2).try_for_each(|_| model.write((writer == world.rank()).then_some(&array), op))
            })?,
        }
        array.sync()?;
        let (tile, indices) = (model.tile(), model.indices());
        let reads = [array.get(&tile[..])?, array.gather(&indices)?];
        for (read, places) in reads.into_iter().zip([model.places(&tile), indices]) {
            let expected = places.into_iter().map(|place| model.cells[place]);
            assert!(read.wait()?.into_iter().eq(expected), "round {round} of seed {seed}");
        }
        let mine = array.local_indices().map(|index| model.cells[index]);
        assert!(array.local().to_vec().into_iter().eq(mine), "round {round} of seed {seed}");
        array.sync()?;
    }
    array.free()
}

pub struct Model {
    pub shape: Vec<usize>,
    pub cells: Vec<u32>,
    pub rng: Rng,
}

impl Model {
    /// An array of zeros, of up to `largest` elements.
    pub fn draw(mut rng: Rng, largest: usize) -> (Self, Distribution) {
        let axes = rng.usize(1..=3);
        let longest = (largest as f64).powf(1.0 / axes as f64) as usize;
        let shape = Vec::from_iter((0..axes).map(|_| rng.usize(1..=longest)));
        let distribution = if rng.bool() { Distribution::Block } else { Distribution::Cyclic };
        (Self { cells: vec![0; shape.iter().product()], shape, rng }, distribution)
    }

    /// One rank's write, which `array` is given for on that rank.
    fn write(&mut self, array: Option<&Array<u32>>, op: Op) -> Result<()> {
        let tile = self.rng.bool().then(|| self.tile());
        let places = tile.as_ref().map(|tile| self.places(tile)).unwrap_or_else(|| self.indices());
        let values = Vec::from_iter(places.iter().map(|_| self.rng.u32(..)));
        for (&place, &value) in places.iter().zip(&values) {
            self.cells[place] = combine(op, self.cells[place], value);
        }
        let by_put = self.rng.bool() && op == Op::Replace;
        match (array, tile) {
            (None, _) => Ok(()),
            (Some(array), Some(tile)) if by_put => array.put(&tile[..], &values),
            (Some(array), Some(tile)) => array.accumulate(&tile[..], &values, op),
            (Some(array), None) if by_put => array.scatter_replace(&places, &values),
            (Some(array), None) => array.scatter(&places, &values, op),
        }
    }

    /// One rank's atomics, which overlap in time and must see each other in order.
    fn fetch(&mut self, array: Option<&Array<u32>>, op: Op) -> Result<()> {
        let places = self.indices();
        let values = Vec::from_iter(places.iter().map(|_| self.rng.u32(..)));
        let (mut old, mut expected) = (Vec::new(), Vec::new());
        for (&place, &value) in places.iter().zip(&values) {
            old.push(self.cells[place]);
            self.cells[place] = combine(op, self.cells[place], value);
        }
        for (&place, &value) in places.iter().zip(&values) {
            let (held, matches) = (self.cells[place], self.rng.bool());
            old.push(held);
            expected.push(if matches { held } else { !held });
            self.cells[place] = if matches { value } else { held };
        }
        let Some(array) = array else { return Ok(()) };
        let fetched = array.fetch_and_op(&places, &values, op)?;
        let swapped = array.compare_and_swap(&places, &expected, &values)?;
        assert!([fetched.wait()?, swapped.wait()?].concat() == old, "an atomic fetched wrongly");
        Ok(())
    }

    fn rewrite_locally(&mut self, array: &mut Array<u32>) -> Result<()> {
        let rewrite = |(index, cell): (usize, &mut u32)| *cell = cell.rotate_left(3) ^ index as u32;
        self.cells.iter_mut().enumerate().for_each(rewrite);
        let indices = array.local_indices();
        array.sync_local(|mine| indices.zip(mine).for_each(rewrite))
    }

    pub fn tile(&mut self) -> Vec<Range<usize>> {
        let range = |&len: &usize| {
            let (one, other) = (self.rng.usize(..=len), self.rng.usize(..=len));
            if self.rng.u8(..3) == 0 { 0..len } else { one.min(other)..one.max(other) }
        };
        self.shape.iter().map(range).collect()
    }

    /// Some of them repeat.
    pub fn indices(&mut self) -> Vec<usize> {
        let len = self.cells.len();
        (0..self.rng.usize(..=len)).map(|_| self.rng.usize(..len)).collect()
    }

    /// The row-major indices of a tile's elements.
    pub fn places(&self, tile: &[Range<usize>]) -> Vec<usize> {
        tile.iter().zip(&self.shape).fold(vec![0], |outer, (range, len)| {
            outer.iter().flat_map(|outer| range.clone().map(move |at| outer * len + at)).collect()
        })
    }
}
