//! Ranks contend for window locks, watched by an observer that no real job could have.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use onesided::machine::note;
use onesided::{Epoch, Lock, Result, World};

use super::{dawdle, numbers};
use crate::kinds::{Kind, Site};

/// Who is inside the lock of one rank.
#[derive(Default)]
pub struct Holders {
    readers: AtomicU64,
    writers: AtomicU64,
    /// How many writers have been inside.
    writes: AtomicU64,
}

/// Each writer raises both words of its target by one. Whoever comes next must see both.
pub fn check(world: &World, kind: Kind, seed: u64, holders: &[Holders]) -> Result<()> {
    let (window, site) = kind.open::<u64>(world, 2)?;
    let targets = numbers(seed, &[]).usize(1..=world.size());
    let rng = &mut numbers(seed, &[world.rank()]);
    for _ in 0..rng.usize(2..8) {
        let target = rng.usize(..targets);
        let inside = &holders[target];
        let mut raised = [0];
        match rng.u8(..5) {
            0 => window.lock(Lock::Shared, target, |epoch| read(epoch, &site, target, inside))?,
            1 => window.lock_all(|epoch| {
                (0..targets).rev().try_for_each(|rank| read(epoch, &site, rank, &holders[rank]))
            })?,
            _ => window.lock(Lock::Exclusive, target, |epoch| {
                let found = enter(epoch, &site, target, inside, Lock::Exclusive)?;
                dawdle(rng);
                raised[0] = found + 1;
                inside.writes.fetch_add(1, Relaxed);
                inside.writers.fetch_sub(1, Relaxed);
                // Only the unlock completes these.
                if rng.bool() {
                    drop(epoch.rput(raised.to_vec(), target, site.at(target, 0))?);
                } else {
                    epoch.rput(raised.to_vec(), target, site.at(target, 0))?.wait()?;
                }
                epoch.put(&raised, target, site.at(target, 1))
            })?,
        }
        dawdle(rng);
    }
    let settled = site.settled(world, &window)?;
    assert_eq!(settled, [holders[world.rank()].writes.load(Relaxed); 2], "writes are lost");
    site.close(window)
}

fn read(epoch: &Epoch<u64>, site: &Site<u64>, target: usize, inside: &Holders) -> Result<()> {
    let found = enter(epoch, site, target, inside, Lock::Shared)?;
    let again = epoch.rget(vec![0; 2], target, site.at(target, 0)).and_then(|get| get.wait());
    inside.readers.fetch_sub(1, Relaxed);
    assert_eq!(again?, [found; 2], "rank {target}'s memory changes under a shared lock");
    Ok(())
}

/// A lock may be taken late, but it is held once something has been read under it.
fn enter(
    epoch: &Epoch<u64>,
    site: &Site<u64>,
    target: usize,
    inside: &Holders,
    lock: Lock,
) -> Result<u64> {
    let found = epoch.rget(vec![0; 2], target, site.at(target, 0))?.wait()?;
    note(format_args!("holds rank {target}'s lock ({lock:?}), and reads {found:?}"));
    let [readers, writers] = [&inside.readers, &inside.writers].map(|count| count.load(Relaxed));
    assert!(
        writers == 0 && (readers == 0 || lock == Lock::Shared),
        "no mutual exclusion: rank {target}'s lock has {readers} readers and {writers} writers"
    );
    let writes = inside.writes.load(Relaxed);
    assert_eq!(found, [writes; 2], "rank {target}'s lock is granted before earlier writes show");
    if lock == Lock::Shared { &inside.readers } else { &inside.writers }.fetch_add(1, Relaxed);
    Ok(writes)
}
