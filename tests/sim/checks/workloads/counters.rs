//! All ranks update the same few words at once. Nothing may be lost, or applied twice.

use fastrand::Rng;
use onesided::{Hints, Layout, Op, Result, World};

use super::{dawdle, numbers, times};
use crate::kinds::Kind;

// The words of a target.
const TICKETS: usize = 0;
const BITS: usize = 1;
const SUMS: usize = 2;
const SPAN: usize = 24;

#[derive(Clone, Copy, PartialEq)]
enum Update {
    Ticket,
    TicketBySwap,
    Flip(u64),
    /// So many times in a row.
    Add {
        index: usize,
        amount: u64,
        times: u64,
    },
    /// To every `stride`th of the sums.
    AddToMany {
        stride: usize,
        amount: u64,
    },
}

fn updates(rng: &mut Rng, targets: usize, is_single: bool) -> Vec<(usize, Update)> {
    let count = rng.usize(2..12);
    let draw = |_| {
        let update = match rng.u8(..if is_single { 5 } else { 7 }) {
            0 | 1 => Update::Ticket,
            2 => Update::TicketBySwap,
            3 => Update::Flip(rng.u64(..)),
            4 => {
                Update::Add { index: SUMS + rng.usize(..2), amount: rng.u64(..), times: times(rng) }
            }
            _ => Update::AddToMany { stride: rng.usize(1..=2), amount: rng.u64(..) },
        };
        (rng.usize(..targets), update)
    };
    (0..count).map(draw).collect()
}

pub fn check(world: &World, kind: Kind, seed: u64) -> Result<()> {
    let common = &mut numbers(seed, &[]);
    let (targets, is_single) = (common.usize(1..=2), common.bool());
    let hints = if is_single { Hints::SINGLE_WORD_ATOMICS } else { Hints::empty() };
    let (window, site) = kind.open::<u64>(&world.with_hints(hints), SUMS + SPAN)?;
    let of = |rank| updates(&mut numbers(seed, &[rank]), targets, is_single);
    let (rng, mut tickets) = (&mut numbers(!seed, &[world.rank()]), Vec::new());
    window.lock_all(|epoch| {
        for (target, update) in of(world.rank()) {
            let at = |index| site.at(target, index);
            let mut take = |ticket| tickets.push([target as u64, ticket]);
            match update {
                Update::Ticket => take(epoch.fetch_add(1, target, at(TICKETS))?),
                Update::TicketBySwap => {
                    let swap = |old| epoch.compare_and_swap(old, old + 1, target, at(TICKETS));
                    let mut guess = 0;
                    while let Some(found) = Some(swap(guess)?).filter(|&found| found != guess) {
                        guess = found;
                    }
                    take(guess);
                }
                Update::Flip(bits) => {
                    drop(epoch.raccumulate(vec![bits], target, at(BITS), Op::BitXor)?);
                }
                Update::Add { index, amount, times } => {
                    for _ in 0..times {
                        drop(epoch.raccumulate(vec![amount], target, at(index), Op::Sum)?);
                    }
                }
                Update::AddToMany { stride, amount } => {
                    let layout = Layout::strided(SPAN / stride, 1, stride as isize)?;
                    let amounts = vec![amount; layout.len()];
                    drop(epoch.raccumulate(amounts, target, layout.at(at(SUMS)), Op::Sum)?);
                }
            }
            dawdle(rng);
        }
        Ok(())
    })?;

    let mut expected = [0_u64; SUMS + SPAN];
    let all = (0..world.size()).flat_map(of).filter(|(target, _)| *target == world.rank());
    for (_, update) in all {
        let add = |word: &mut u64, amount| *word = word.wrapping_add(amount);
        match update {
            Update::Ticket | Update::TicketBySwap => expected[TICKETS] += 1,
            Update::Flip(bits) => expected[BITS] ^= bits,
            Update::Add { index, amount, times } => {
                add(&mut expected[index], amount.wrapping_mul(times))
            }
            Update::AddToMany { stride, amount } => {
                expected[SUMS..].iter_mut().step_by(stride).for_each(|word| add(word, amount));
            }
        }
    }
    assert_eq!(site.settled(world, &window)?, expected, "an update is lost or applied twice");
    let mut given = world.allgatherv(&tickets)?.concat();
    given.retain(|[target, _]| *target == world.rank() as u64);
    given.sort_unstable();
    let given = Vec::from_iter(given.iter().map(|[_, ticket]| *ticket));
    assert_eq!(given, Vec::from_iter(0..expected[TICKETS]), "a ticket is not given once");
    site.close(window)
}
