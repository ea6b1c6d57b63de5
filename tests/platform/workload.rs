//! Work whose result is exact, for any number of ranks and any mix of routes.

use onesided::{Lock, Op, Result, Window, World};

/// Longer than one hold of the accumulate lock, and than one message.
const TABLE: usize = 40_000;
const TICKETS: usize = TABLE;
const SWAPPED: usize = TABLE + 1;
const GUARDED: usize = TABLE + 2;

/// The elements that [`contend`] needs on every rank.
pub const LEN: usize = TABLE + 3;

/// Runs [`contend`] and [`exchange`] on an allocated window and on one over the heap.
pub fn everything(world: &World, rounds: usize) -> Result<()> {
    fn on<B>(world: &World, mut window: Window<u64, B>, rounds: usize) -> Result<()> {
        contend(world, &window, rounds)?;
        check_totals(world, &mut window, rounds)?;
        exchange(world, &mut window, rounds as u64)?;
        window.free().map(drop)
    }
    on(world, world.allocate(LEN)?, rounds)?;
    on(world, world.expose(vec![0; LEN])?, rounds)
}

/// All ranks update the same words of the first and the last rank, in every way at once.
pub fn contend<B>(world: &World, window: &Window<u64, B>, rounds: usize) -> Result<()> {
    let ones = vec![1; TABLE];
    for _ in 0..rounds {
        for owner in [0, world.size() - 1] {
            window.lock_all(|epoch| {
                epoch.accumulate(&ones[..], owner, 0, Op::Sum)?;
                epoch.fetch_add(1, owner, 0)?;
                let mut guess = epoch.fetch_add(1, owner, TICKETS)?;
                loop {
                    match epoch.compare_and_swap(guess, guess + 1, owner, SWAPPED)? {
                        found if found == guess => return Ok(()),
                        found => guess = found,
                    }
                }
            })?;
            // Only the lock makes this increment atomic.
            window.lock(Lock::Exclusive, owner, |epoch| {
                let old = epoch.rget(vec![0], owner, GUARDED)?.wait()?;
                epoch.rput(vec![old[0] + 1], owner, GUARDED)?.wait().map(drop)
            })?;
        }
    }
    Ok(())
}

/// Checks a window after every rank has done `rounds` of [`contend`] in all.
pub fn check_totals<B>(world: &World, window: &mut Window<u64, B>, rounds: usize) -> Result<()> {
    world.barrier()?;
    let visits = [0, world.size() - 1].iter().filter(|&&owner| owner == world.rank()).count();
    let total = (visits * rounds * world.size()) as u64;
    window.with_local(|memory| {
        assert_eq!(memory[0], 2 * total, "the word under both accumulates and fetch-adds");
        assert_eq!(memory[1..].iter().position(|&word| word != total), None, "not {total}");
    })?;
    world.barrier()
}

/// Each rank fills its neighbour's memory in one fence epoch, and reads it back in the next.
pub fn exchange<B>(world: &World, window: &mut Window<u64, B>, salt: u64) -> Result<()> {
    let pattern = |rank| (0..LEN).map(|i| salt ^ (rank * LEN + i) as u64).collect::<Vec<_>>();
    let next = (world.rank() + 1) % world.size();
    let (sent, mut read) = (pattern(next), vec![0; LEN]);
    window.fence(|epoch| epoch.put(&sent[..], next, 0))?;
    assert!(window.local().to_vec() == pattern(world.rank()), "the put did not land whole");
    window.fence(|epoch| epoch.get(&mut read[..], next, 0))?;
    assert!(read == sent, "the get did not return what was put");
    Ok(())
}
