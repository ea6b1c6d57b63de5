//! The writes that an owner has received since the last sync.

use super::Sizes;
use super::table::{AHEAD, Table};
use crate::data::{Element, Op, reduce_slice};
use crate::error::Result;
use crate::raw::World;

/// What a write does to the entry of its key.
#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    /// Sets the value.
    Insert,
    /// Combines the value that is there with its own, or else sets it.
    Update(Element, Op),
    /// Takes the entry out.
    Remove,
}

/// How a [`Write`] travels, behind its key and its value.
pub(super) type Code = [u8; 2];

impl Write {
    const INSERT: Code = [u8::MAX, 0];

    pub(super) fn code(self) -> Code {
        match self {
            Self::Insert => Self::INSERT,
            Self::Update(element, op) => [element as u8, op as u8],
            Self::Remove => [u8::MAX, 1],
        }
    }

    fn of(code: Code) -> Self {
        match (Element::from_code(code[0]), Op::from_code(code[1])) {
            (Some(element), Some(op)) => Self::Update(element, op),
            _ if code == Self::INSERT => Self::Insert,
            _ => Self::Remove,
        }
    }

    /// Applies `operand` to a `value` that is there.
    #[inline(always)]
    pub(super) fn combine(self, value: &mut [u8], operand: &[u8]) {
        match self {
            Self::Update(element, op) => reduce_slice(element, op, value, operand),
            _ => value.copy_from_slice(operand),
        }
    }
}

pub(super) struct Changes<S> {
    /// The values that keys will have.
    pub written: Table<S>,
    /// The keys whose old entries are void, whether they have been written since or not.
    removed: Table<(usize, usize)>,
    /// How many writes have been applied since `written` last grew, and how long it was then.
    since_growth: (usize, usize),
}

impl<S: Sizes> Changes<S> {
    pub fn new(sizes: S, seed: u64) -> Self {
        let (written, removed) = (Table::new(sizes, seed), Table::new((sizes.key(), 0), seed));
        Self { written, removed, since_growth: (0, 0) }
    }

    /// Applies `writes` on top of `old`. About so many more are `expected` soon.
    pub fn apply(
        &mut self,
        world: &World,
        old: &Table<S>,
        writes: &[u8],
        expected: usize,
    ) -> Result<()> {
        let sizes = self.written.sizes;
        let stride = sizes.slot() + size_of::<Code>();
        self.make_room(world, writes.len() / stride, expected)?;
        let (mut code, mut write) = (Write::INSERT, Write::Insert);
        let (count, mut homes) = (writes.len() / stride, [0; AHEAD]);
        for number in 0..count + AHEAD {
            let home = homes[number % AHEAD];
            if number < count {
                let (later, view) =
                    (&writes[number * stride..][..sizes.key()], self.written.view());
                homes[number % AHEAD] = view.home(later);
                view.prefetch(homes[number % AHEAD]);
                if old.len > 0 && write != Write::Insert {
                    old.view().prefetch(old.view().home(later));
                }
            }
            let Some(number) = number.checked_sub(AHEAD) else { continue };
            let item = &writes[number * stride..][..stride];
            let (key, operand) = (&item[..sizes.key()], &item[sizes.key()..sizes.slot()]);
            if item[sizes.slot()..] != code {
                code.copy_from_slice(&item[sizes.slot()..]);
                write = Write::of(code);
            }
            if write == Write::Remove {
                self.remove(world, old, key)?;
                continue;
            }
            let (value, mut is_there) = self.written.entry(key, home);
            if old.len > 0
                && !is_there
                && write != Write::Insert
                && let Some(before) = old.view().get(key)
                && !has(&self.removed, key)
            {
                value.copy_from_slice(before);
                is_there = true;
            }
            if is_there { write } else { Write::Insert }.combine(value, operand);
        }
        Ok(())
    }

    fn remove(&mut self, world: &World, old: &Table<S>, key: &[u8]) -> Result<()> {
        self.written.remove(key);
        if old.view().get(key).is_some() {
            self.removed.reserve(world, 1)?;
            self.removed.entry(key, self.removed.view().home(key));
        }
        Ok(())
    }

    /// Fresh pages cost more than the writes that fill them. So the table grows straight towards the
    /// size that the recent share of new keys predicts, though never more than 16-fold on that guess.
    fn make_room(&mut self, world: &World, writes: usize, expected: usize) -> Result<()> {
        let (len, (applied, len_before)) = (self.written.len, self.since_growth);
        let needed = len + writes;
        if !self.written.fits(needed) {
            let share = len.saturating_sub(len_before) as f64 / applied.max(1) as f64;
            let mut entries = needed + (share * expected as f64) as usize;
            // A table is full at 4/3 of its entries, and so can then take the next step.
            while entries > 16 * needed {
                entries /= 20;
            }
            self.written.resize(world, entries.max(needed).max(self.written.plan.slots))?;
            self.since_growth = (0, len);
        }
        self.since_growth.0 += writes;
        Ok(())
    }

    /// The most entries that there are once these changes are made to `old`.
    fn most(&self, old: &Table<S>) -> usize {
        old.len - self.removed.len + self.written.len
    }

    /// Whether `old` is of a good size to take these changes.
    pub fn suit(&self, old: &Table<S>) -> bool {
        old.fits(self.most(old)) && !old.dwarfs(self.most(old))
    }

    /// Makes the changes to a table that they [suit](Self::suit).
    pub fn merge_into(&self, old: &mut Table<S>) {
        self.removed.entries().for_each(|(key, _)| old.remove(key));
        old.absorb(&self.written, |_| true, true);
    }

    /// Adds what remains of `old` to [`Self::written`], which can then take its place.
    pub fn complete_from(&mut self, world: &World, old: &Table<S>) -> Result<()> {
        let most = self.most(old);
        if !self.written.fits(most) || self.written.dwarfs(most) {
            // A map that grows by small steps must not move in every sync.
            self.written.resize(world, most + most / 2)?;
        }
        self.written.absorb(old, |key| !has(&self.removed, key), false);
        Ok(())
    }
}

#[inline(always)]
fn has(keys: &Table<(usize, usize)>, key: &[u8]) -> bool {
    keys.len > 0 && keys.view().get(key).is_some()
}
