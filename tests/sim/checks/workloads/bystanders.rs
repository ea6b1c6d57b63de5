//! An accumulate writes only its own elements. One rank reads a whole block atomically and adds to
//! its first word, while the others put to one word after another beside that. No put may be undone.

use onesided::{Op, Result, World};

use super::{dawdle, numbers};
use crate::kinds::Kind;

const WORDS_PER_RANK: usize = 6;

pub fn check(world: &World, kind: Kind, seed: u64) -> Result<()> {
    let (me, size, rng) = (world.rank(), world.size(), &mut numbers(seed, &[world.rank()]));
    let mut expected = vec![0; 1 + size * WORDS_PER_RANK];
    let (window, site) = kind.open::<u64>(world, expected.len())?;
    let words_of = |rank: usize| (1 + rank * WORDS_PER_RANK..).take(WORDS_PER_RANK);
    for round in 1..=3 {
        let adder = round as usize % size;
        window.lock_all(|epoch| {
            dawdle(rng);
            if me == adder {
                let block = || expected.clone();
                drop(epoch.rget_accumulate(block(), block(), 0, site.at(0, 0), Op::NoOp)?);
                return epoch.raccumulate(vec![1], 0, site.at(0, 0), Op::Sum).map(drop);
            }
            words_of(me).try_for_each(|word| {
                drop(epoch.rput(vec![round], 0, site.at(0, word))?);
                epoch.flush(0)
            })
        })?;
        let put = (0..size).filter(|&rank| rank != adder).flat_map(words_of);
        put.chain([0]).for_each(|word| expected[word] = round);
        let found = site.settled(world, &window)?;
        assert!(me != 0 || found == expected, "an accumulate undoes a put beside it: {found:?}");
    }
    site.close(window)
}
