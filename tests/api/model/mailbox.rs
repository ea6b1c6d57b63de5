//! A generated program on a mailbox. What a handler sends depends only on the item, so every rank
//! can work out what it must get.

use fastrand::Rng;
use onesided::{Result, World};

/// The number that its offspring are drawn from, how many generations of them there may be, its
/// sender and its place among what that has sent, and ballast that makes letters fill sooner.
type Item = [u64; 16];

/// Panics unless each item of the program of `seed`, which has about `largest`, is handled once.
pub fn check(world: &World, seed: u64, largest: usize) -> Result<()> {
    let (me, ranks, rng) = (world.rank(), world.size(), &mut Rng::with_seed(seed));
    let mut mailbox = world.mailbox::<Item>()?;
    for round in 0..3 {
        let (depth, fan_out) = [(0, 0), (1, 3), (4, 3), (40, 2)][rng.usize(..4)];
        let (crowded, is_streamed) = (rng.bool().then(|| rng.usize(..ranks)), rng.bool());
        let owner = |item: &Item| {
            crowded.filter(|_| item[0] & 3 > 0).unwrap_or((item[0] >> 8) as usize % ranks)
        };
        let offspring = |item: Item| {
            let mut rng = Rng::with_seed(item[0]);
            let count = if item[1] > 0 { rng.usize(..=fan_out) } else { 0 };
            (0..count).map(move |_| new_item([rng.u64(..), item[1] - 1, u64::MAX, 0]))
        };
        let most = largest / ranks / (1 + depth as usize) + 1;
        let sources = Vec::from_iter((0..ranks as u64).map(|sender| {
            let count = if rng.u8(..4) == 0 { 0 } else { rng.u64(..=most as u64) };
            Vec::from_iter((0..count).map(|place| new_item([rng.u64(..), depth, sender, place])))
        }));

        let (mut pending, mut expected) = (sources.concat(), Vec::new());
        while let Some(item) = pending.pop() {
            expected.extend((owner(&item) == me).then_some(item));
            pending.extend(offspring(item));
        }
        let (early, late) =
            sources[me].split_at(sources[me].len() / if is_streamed { 8 } else { 1 });
        let (mut handled, mut latest) = (Vec::new(), vec![None; ranks]);
        early.iter().try_for_each(|item| mailbox.send(owner(item), *item))?;
        mailbox.exchange(
            |out| late.iter().try_for_each(|item| out.send(owner(item), *item)),
            |item, out| {
                if let Some(latest) = latest.get_mut(item[2] as usize) {
                    assert!(latest.replace(item[3]) < Some(item[3]), "items overtake each other");
                }
                handled.push(item);
                offspring(item).try_for_each(|child| out.send(owner(&child), child))
            },
        )?;
        handled.sort_unstable();
        expected.sort_unstable();
        assert!(handled == expected, "round {round} of seed {seed} loses or repeats an item");
    }
    Ok(())
}

fn new_item(words: [u64; 4]) -> Item {
    std::array::from_fn(|at| words[at % 4])
}
