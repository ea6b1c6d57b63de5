//! A generated program on a map. Every rank draws every rank's writes, makes its own, and applies
//! them all to a `HashMap`.

use std::collections::HashMap;
use std::hash::Hash;

use bytemuck::Pod;
use fastrand::Rng;
use onesided::{Map, Op, Result, World};

use super::collective::combine;

type Model<K> = HashMap<K, u32, rustc_hash::FxBuildHasher>;

/// Panics unless the program of `seed`, on up to about `largest` keys, does as the model.
pub fn check(world: &World, seed: u64, largest: usize) -> Result<()> {
    match seed % 3 {
        0 => check_with(world, seed, largest, |number| number << 32),
        1 => check_with(world, seed, largest, |number| number as u32),
        _ => check_with(world, seed, largest, |number| [0, 0, 0, 0, number as u16]),
    }
}

fn check_with<K: Pod + Eq + Hash>(
    world: &World,
    seed: u64,
    largest: usize,
    key: fn(u64) -> K,
) -> Result<()> {
    let (ranks, rng) = (world.size() as u64, &mut Rng::with_seed(seed));
    let (mut map, mut model) = (world.map::<K, u32>()?, Model::default());
    for round in 0..5 {
        let (range, is_skewed) = (1 + (rng.u64(..largest as u64) >> rng.u8(..6)), rng.bool());
        let draw = |rng: &mut Rng| {
            let number =
                |rng: &mut Rng| rng.u64(..range) >> if is_skewed { rng.u8(..12) } else { 0 };
            Vec::from_iter((0..rng.u64(..=2 * range / ranks + 1)).map(|_| number(rng)))
        };
        // Either all ranks add to the same keys, or each does anything to keys of its own.
        let (before, is_shared) = (model.clone(), rng.u8(..3) == 0);
        for writer in (0..ranks).flat_map(|writer| [writer; 3]) {
            let own =
                |number| key(if is_shared { number } else { number / ranks * ranks + writer });
            let keys = Vec::from_iter(draw(rng).into_iter().map(own));
            let values = Vec::from_iter(keys.iter().map(|_| rng.u32(..)));
            let ops = [Some(Op::Sum), Some(Op::Max), Some(Op::BitXor), Some(Op::Replace), None];
            let op = ops[if is_shared { 0 } else { rng.usize(..ops.len()) }];
            for (&key, &value) in keys.iter().zip(&values) {
                match (op, model.remove(&key)) {
                    (None, _) => None,
                    (Some(op), old) => {
                        model.insert(key, old.map_or(value, |old| combine(op, old, value)))
                    }
                };
            }
            match op {
                _ if writer != world.rank() as u64 => {}
                None => map.remove(&keys)?,
                Some(Op::Replace) => map.insert(&keys, &values)?,
                Some(op) => map.update(&keys, &values, op)?,
            }
        }
        let wanted = Vec::from_iter(draw(rng).into_iter().chain([0, range + ranks]).map(key));
        assert!(agrees(world, &map, &before, &wanted)?, "round {round} of seed {seed}, unsynced");
        map.sync()?;
        assert!(agrees(world, &map, &model, &wanted)?, "round {round} of seed {seed}");
    }
    map.free()
}

fn agrees<K: Pod + Eq + Hash>(
    world: &World,
    map: &Map<K, u32>,
    model: &Model<K>,
    wanted: &[K],
) -> Result<bool> {
    let mine = model.iter().filter(|(key, _)| map.owner(key) == world.rank());
    let mine = Model::from_iter(mine.map(|(&key, &value)| (key, value)));
    Ok(map.get(wanted)?.into_iter().eq(wanted.iter().map(|key| model.get(key).copied()))
        && (map.len(), map.local().count()) == (model.len(), mine.len())
        && Model::from_iter(map.local()) == mine)
}
