//! A hash table in memory that peers can read. No I/O.
//!
//! A slot is a key and its value, and is free if the key is all zeros. A key lies in the first free
//! slot from its home on. The key of zeros has a slot of its own at the end, in which a 1 stands for it.

use std::slice;

use super::Sizes;
use crate::data::Span;
use crate::error::Result;
use crate::raw::{Memory, World};

/// Nearly every slot is a cache miss, and this many of them overlap.
pub(super) const AHEAD: usize = 32;
const FEWEST_SLOTS: usize = 16;

/// The hash of a key, which is the same on every rank.
#[derive(Clone, Copy)]
pub(super) struct Hash(u64);

impl Hash {
    #[inline(always)]
    pub fn of(key: &[u8]) -> Self {
        let (words, rest) = key.as_chunks();
        let mut hash = 0x243f_6a88_85a3_08d3;
        for word in words {
            hash = mix(hash, u64::from_ne_bytes(*word));
        }
        if !rest.is_empty() {
            let mut word = [0; 8];
            word[..rest.len()].copy_from_slice(rest);
            hash = mix(hash, u64::from_ne_bytes(word));
        }
        Self(hash)
    }

    #[inline(always)]
    pub fn owner(self, ranks: usize) -> usize {
        ((u128::from(self.0) * ranks as u128) >> 64) as usize
    }

    /// One of `places`, in an order that has nothing to do with that under another seed.
    #[inline(always)]
    pub fn place(self, seed: u64, places: usize) -> usize {
        Self(mix(self.0, seed)).owner(places)
    }
}

#[inline(always)]
pub(super) fn mix(one: u64, other: u64) -> u64 {
    let product = u128::from(one ^ other) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
pub(super) fn is_zero(key: &[u8]) -> bool {
    let (words, rest) = key.as_chunks();
    words.iter().all(|word| *word == [0; 8]) && rest.iter().all(|&byte| byte == 0)
}

/// Where the keys of a table lie.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// Not counting that of the key of zeros. Without any, the table has no memory.
    pub slots: usize,
    /// Filling a table in the order of another that has the same seed would take quadratic time.
    pub seed: u64,
}

impl Plan {
    pub fn of(bytes: usize, sizes: impl Sizes, seed: u64) -> Self {
        Self { slots: (bytes / sizes.slot()).saturating_sub(1), seed }
    }

    /// Where the search for `key` starts.
    #[inline(always)]
    pub fn home(self, key: &[u8], hash: Hash) -> usize {
        if is_zero(key) { self.slots } else { hash.place(self.seed, self.slots) }
    }

    #[inline(always)]
    fn after(self, slot: usize) -> usize {
        if slot + 1 == self.slots { 0 } else { slot + 1 }
    }
}

/// Whether a slot that starts with `held` ends the search for `key`, and then whether it has that.
#[inline(always)]
pub(super) fn judge(held: &[u8], key: &[u8]) -> Option<bool> {
    let is_free = is_zero(held);
    (is_free | (held == key) | is_zero(key)).then_some(!is_free)
}

/// A table to read, which may be a neighbour's.
#[derive(Clone, Copy)]
pub(super) struct View<'a, S> {
    pub sizes: S,
    pub bytes: &'a [u8],
    pub plan: Plan,
}

impl<'a, S: Sizes> View<'a, S> {
    /// Many searches go on to the next slots, which may lie in the next line.
    #[inline(always)]
    pub fn prefetch(self, slot: usize) {
        Span::from(self.bytes).prefetch(slot * self.sizes.slot());
        Span::from(self.bytes).prefetch((slot + 3) * self.sizes.slot() - 1);
    }

    /// The slot that has `key` or is free for it, and which it is. The table has slots.
    #[inline(always)]
    fn find(self, key: &[u8], mut slot: usize) -> (usize, bool) {
        loop {
            if let Some(is_there) =
                judge(&self.bytes[slot * self.sizes.slot()..][..self.sizes.key()], key)
            {
                return (slot, is_there);
            }
            slot = self.plan.after(slot);
        }
    }

    #[inline(always)]
    pub fn get_from(self, key: &[u8], home: usize) -> Option<&'a [u8]> {
        if self.bytes.is_empty() {
            return None;
        }
        let (slot, is_there) = self.find(key, home);
        is_there.then(|| {
            &self.bytes[slot * self.sizes.slot() + self.sizes.key()..][..self.sizes.value()]
        })
    }

    #[inline(always)]
    pub fn get(self, key: &[u8]) -> Option<&'a [u8]> {
        self.get_from(key, self.home(key))
    }

    #[inline(always)]
    pub fn home(self, key: &[u8]) -> usize {
        self.plan.home(key, Hash::of(key))
    }
}

pub(super) struct Table<S> {
    memory: Option<Memory>,
    pub plan: Plan,
    pub len: usize,
    pub sizes: S,
    /// The key of zeros.
    zeros: Box<[u8]>,
}

impl<S: Sizes> Table<S> {
    pub fn new(sizes: S, seed: u64) -> Self {
        let zeros = vec![0; sizes.key()].into();
        Self { memory: None, plan: Plan { slots: 0, seed }, len: 0, sizes, zeros }
    }

    /// Its first byte, and how many it has.
    #[inline(always)]
    pub fn extent(&self) -> (*mut u8, usize) {
        self.memory.as_ref().map_or((std::ptr::dangling_mut(), 0), |it| (it.as_ptr(), it.len()))
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_, S> {
        let (base, len) = self.extent();
        // SAFETY: the memory is this table's, and peers only read it.
        let bytes = unsafe { slice::from_raw_parts(base, len) };
        View { bytes, plan: self.plan, sizes: self.sizes }
    }

    /// No peer is reading the table, as the map sees to.
    #[inline(always)]
    fn bytes_mut(&mut self) -> &mut [u8] {
        let (base, len) = self.extent();
        // SAFETY: the memory is this table's, which is borrowed uniquely.
        unsafe { slice::from_raw_parts_mut(base, len) }
    }

    /// Leaves its memory to peers that may still read it. Only dropping the table may follow.
    pub fn leak(&mut self) {
        std::mem::forget(self.memory.take());
    }

    /// Whether so many entries fit. Searches grow long in a table that is fuller than this.
    pub fn fits(&self, entries: usize) -> bool {
        3 * entries <= 2 * self.plan.slots
    }

    /// Whether it is wasteful for so many entries.
    pub fn dwarfs(&self, entries: usize) -> bool {
        self.plan.slots > 16 * entries.max(1 << 10)
    }

    /// Makes room for `more` entries, and at least doubles the table if that has to grow.
    pub fn reserve(&mut self, world: &World, more: usize) -> Result<()> {
        match self.fits(self.len + more) {
            true => Ok(()),
            false => self.resize(world, (self.len + more).max(self.plan.slots)),
        }
    }

    /// Moves to memory that `entries` fill by half. Both tables are in the same order.
    pub fn resize(&mut self, world: &World, entries: usize) -> Result<()> {
        let slots = entries.saturating_mul(2).max(FEWEST_SLOTS);
        let memory = world.allocate_memory((slots + 1).saturating_mul(self.sizes.slot()))?;
        // A table soon uses every page, and at random. Small ones would cost more than all else together.
        #[cfg(not(simulated))]
        // SAFETY: the memory is new, and so is zeros and has no other user.
        unsafe {
            crate::memory::commit_huge_pages(memory.as_ptr(), memory.len())
        };
        let mut new = Self::new(self.sizes, self.plan.seed);
        (new.memory, new.plan.slots) = (Some(memory), slots);
        new.absorb(self, |_| true, true);
        *self = new;
        Ok(())
    }

    /// The value of `key`, for which there is room, and whether that was there. A new one is zeros.
    #[inline(always)]
    pub fn entry(&mut self, key: &[u8], home: usize) -> (&mut [u8], bool) {
        let (sizes, (slot, is_there)) = (self.sizes, self.view().find(key, home));
        self.len += usize::from(!is_there);
        let slot = &mut self.bytes_mut()[slot * sizes.slot()..][..sizes.slot()];
        let (held, value) = slot.split_at_mut(sizes.key());
        held.copy_from_slice(key);
        if is_zero(key) {
            held[0] = 1;
        }
        (value, is_there)
    }

    pub fn remove(&mut self, key: &[u8]) {
        let (sizes, plan, size) = (self.sizes, self.plan, self.sizes.slot());
        let found = (self.len > 0).then(|| self.view().find(key, self.view().home(key)));
        let Some((mut hole, true)) = found else { return };
        self.len -= 1;
        let (bytes, mut slot) = (self.bytes_mut(), hole);
        // Each later key whose search would cross the hole moves into it.
        while hole < plan.slots {
            slot = plan.after(slot);
            let held = &bytes[slot * size..][..sizes.key()];
            if is_zero(held) {
                break;
            }
            let behind = |other: usize| (slot + plan.slots - other) % plan.slots;
            if behind(plan.home(held, Hash::of(held))) >= behind(hole) {
                bytes.copy_within(slot * size..(slot + 1) * size, hole * size);
                hole = slot;
            }
        }
        bytes[hole * size..][..size].fill(0);
    }

    /// Each key with its value.
    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let slots = self.view().bytes.chunks_exact(self.sizes.slot()).enumerate();
        slots.filter_map(|(slot, bytes)| {
            let (key, value) = bytes.split_at(self.sizes.key());
            (!is_zero(key))
                .then_some((if slot == self.plan.slots { &self.zeros } else { key }, value))
        })
    }

    /// Takes over the entries of `other` that are `wanted`, for which there is room. Where both have
    /// a key, `other` wins if it `is_newer`.
    pub fn absorb(&mut self, other: &Self, wanted: impl Fn(&[u8]) -> bool, is_newer: bool) {
        /// So many slots are sifted at a time, without a branch on which are free.
        const BATCH: usize = 64;
        let sizes = self.sizes;
        let put = |table: &mut Self, key: &[u8], value: &[u8], home| {
            if wanted(key) {
                let (room, is_there) = table.entry(key, home);
                if is_newer || !is_there {
                    room.copy_from_slice(value);
                }
            }
        };
        let (slots, last) = other.view().bytes.split_at(other.plan.slots * sizes.slot());
        let (mut taken, mut homes) = ([&[][..]; BATCH + 1], [0; BATCH]);
        for batch in slots.chunks(BATCH * sizes.slot()) {
            let mut count = 0;
            for slot in batch.chunks_exact(sizes.slot()) {
                taken[count] = slot;
                count += usize::from(!is_zero(&slot[..sizes.key()]));
            }
            for (slot, home) in taken[..count].iter().zip(&mut homes) {
                *home = self.view().home(&slot[..sizes.key()]);
                self.view().prefetch(*home);
            }
            for (slot, &home) in taken[..count].iter().zip(&homes) {
                put(self, &slot[..sizes.key()], &slot[sizes.key()..][..sizes.value()], home);
            }
        }
        if last.first() == Some(&1) {
            put(self, &other.zeros, &last[sizes.key()..], self.plan.slots);
        }
    }
}
