//! A hash table of counters that is spread over all ranks, and takes no exclusive lock.
//!
//! ```text
//! mpirun -n 4 hash_table
//! ```
//!
//! A key claims a slot by compare-and-swap, probing onwards until it finds its own or a free one.
//! Neighbouring ranks insert many of the same keys at the same time, so they race for slots.

use onesided::{Epoch, Hints, Op, Result};

const SLOTS_PER_RANK: usize = 256;
const KEYS_PER_RANK: u64 = 128;
/// The key of a free slot. Allocated windows start zeroed.
const FREE: u64 = 0;

/// The table, for the length of an epoch. Each slot is a key and then its count.
struct Table<'a, 'env> {
    epoch: &'a Epoch<'env, u64>,
    slots: usize,
}

impl Table<'_, '_> {
    /// Adds `amount` to the count of `key`, which is not `FREE`. False if the table is full.
    fn add(&self, key: u64, amount: u64) -> Result<bool> {
        for (rank, at) in self.probe(key) {
            if [FREE, key].contains(&self.epoch.compare_and_swap(FREE, key, rank, at)?) {
                self.epoch.fetch_add(amount, rank, at + 1)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn get(&self, key: u64) -> Result<Option<u64>> {
        let read = |rank, at| self.epoch.fetch_and_op(0, rank, at, Op::NoOp);
        for (rank, at) in self.probe(key) {
            match read(rank, at)? {
                FREE => break,
                found if found == key => return read(rank, at + 1).map(Some),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The rank and offset of every slot, starting from the home of `key`.
    fn probe(&self, key: u64) -> impl Iterator<Item = (usize, usize)> {
        let home = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % self.slots;
        let slots = (home..self.slots).chain(0..home);
        slots.map(|slot| (slot / SLOTS_PER_RANK, slot % SLOTS_PER_RANK * 2))
    }
}

fn main() -> Result<()> {
    onesided::run(|world| {
        // Every access is an atomic on one word, so the runtime needs no lock of its own.
        let window = world.with_hints(Hints::SINGLE_WORD_ATOMICS).allocate(2 * SLOTS_PER_RANK)?;
        let keys_of = |rank: usize| {
            let first = 1 + (rank % world.size()) as u64 * KEYS_PER_RANK;
            first..first + KEYS_PER_RANK
        };
        let all_keys = KEYS_PER_RANK * world.size() as u64;

        window.lock_all(|epoch| {
            let table = Table { epoch, slots: SLOTS_PER_RANK * world.size() };
            for (mine, next) in keys_of(world.rank()).zip(keys_of(world.rank() + 1)) {
                assert!(table.add(mine, mine)? && table.add(next, 1)?, "the table is full");
            }
            world.barrier()?;

            for key in keys_of(world.rank() + 2) {
                assert_eq!(table.get(key)?, Some(key + 1), "the count of key {key}");
            }
            assert_eq!(table.get(all_keys + 1)?, None);
            Ok(())
        })?;

        window.free()?;
        if world.rank() == 0 {
            println!("{all_keys} keys hold the right counts");
        }
        Ok(())
    })
}
