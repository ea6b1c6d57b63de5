//! Ranks that drift apart pass data on, with nothing but the window's own calls to order them.

use onesided::{Result, Wait, World};

use super::{dawdle, numbers};
use crate::kinds::Kind;

fn stamp(round: usize, rank: usize) -> u64 {
    (1000 * (round + 1) + rank) as u64
}

/// In each round some ranks write to some others, between fences or by post and start.
pub fn halos(world: &World, kind: Kind, seed: u64) -> Result<()> {
    let (me, size, common) = (world.rank(), world.size(), &mut numbers(seed, &[]));
    let len = [1, 3, 200][common.usize(..3)];
    let (mut window, site) = kind.open::<u64>(world, size * len)?;
    let (rng, mut expected) = (&mut numbers(seed, &[me]), vec![0; size * len]);
    for round in 0..common.usize(2..7) {
        let writes = |origin, target| numbers(seed, &[round, origin, target]).bool();
        let targets = Vec::from_iter((0..size).filter(|&target| writes(me, target)));
        let origins = Vec::from_iter((0..size).filter(|&origin| writes(origin, me)));
        let data = vec![stamp(round, me); len];
        let write = |epoch: &onesided::Epoch<u64>| {
            // A dead target must not keep the others from getting what they expect.
            let outcomes = targets.iter().map(|&target| {
                dawdle(rng);
                epoch.rput(data.clone(), target, site.at(target, me * len)).map(drop)
            });
            Vec::from_iter(outcomes).into_iter().collect::<Result<()>>()
        };
        if common.bool() {
            window.fence(write)?;
        } else {
            window.post(&origins, |_| window.start(&targets, write))?;
        }
        for origin in origins {
            expected[origin * len..][..len].fill(stamp(round, origin));
        }
        dawdle(rng);
        assert_eq!(site.local(&window).to_vec(), expected, "a write is late or early");
    }
    site.close(window)
}

/// Each rank fills a slot of the next, which passes it back as free once it has read it.
pub fn notifications(world: &World, kind: Kind, seed: u64) -> Result<()> {
    let (me, size, common) = (world.rank(), world.size(), &mut numbers(seed, &[]));
    let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
    let len = [1, 5, 3000][common.usize(..3)];
    let (window, site) = kind.open::<u64>(world, len + 1)?;
    let rng = &mut numbers(seed, &[me]);
    let data = Vec::from_iter((0..common.usize(1..6)).map(|round| vec![stamp(round, me); len]));
    let mut unused = vec![[0]; data.len()];
    window.lock_all(|epoch| {
        for (round, (data, unused)) in data.iter().zip(&mut unused).enumerate() {
            window.wait_notifications(1, round as u64, Wait::new())?;
            epoch.put_notify(data, next, site.at(next, 0), 0)?;
            dawdle(rng);
            window.wait_notifications(0, round as u64 + 1, Wait::new())?;
            let found = &site.local(&window).to_vec()[..len];
            assert!(
                found == vec![stamp(round, previous); len],
                "a notification overtakes its data"
            );
            epoch.get_notify(unused, previous, site.at(previous, len), 1)?;
        }
        Ok(())
    })?;
    world.barrier()?;
    let counts = [window.notifications(0)?, window.notifications(1)?];
    assert_eq!(counts, [data.len() as u64; 2], "a notification is lost or counted twice");
    site.close(window)
}

/// Regions come and go, while other ranks still use those of the round before.
pub fn regions(world: &World, seed: u64) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    let (mut window, rng) = (world.dynamic::<u64>()?, &mut numbers(seed, &[me]));
    let mut earlier = None;
    for round in 0..numbers(seed, &[]).usize(1..5) {
        let regions = world.allgather(window.attach(vec![0; size])?)?;
        if let Some(region) = earlier.replace(regions[me]) {
            dawdle(rng);
            let expected = Vec::from_iter((0..size).map(|origin| stamp(round - 1, origin)));
            assert_eq!(window.detach(region)?, expected, "a region misses a write");
        }
        let data = [stamp(round, me)];
        window.lock_all(|epoch| {
            (0..size).try_for_each(|target| epoch.put(&data, target, regions[target].at(me)))
        })?;
    }
    window.free()
}
