//! Values under small ids that travel in messages, and so may be used after their removal.

use crate::error::{Result, ensure};

/// An id is a slot below this bit, and above it a count that tells the slot's users apart.
const SLOT_BITS: u32 = 22;
const SLOTS: u32 = 1 << SLOT_BITS;

pub(super) struct Table<T> {
    /// Each with the id of its latest user.
    slots: Vec<(u32, Option<T>)>,
    vacant: Vec<u32>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Table<T> {
    pub fn insert_with(&mut self, make: impl FnOnce(u32) -> T) -> Result<&mut T> {
        let id = match self.vacant.pop() {
            Some(former) => former.wrapping_add(SLOTS),
            None => {
                let id = self.slots.len() as u32;
                ensure!(id < SLOTS, Resource, "no more than {SLOTS} regions can be open at once");
                self.slots.push((id, None));
                id
            }
        };
        let slot = &mut self.slots[(id % SLOTS) as usize];
        slot.0 = id;
        Ok(slot.1.insert(make(id)))
    }

    #[inline(always)]
    pub fn get(&mut self, id: u32) -> Option<&mut T> {
        self.slot(id)?.as_mut()
    }

    pub fn remove(&mut self, id: u32) -> Option<T> {
        let value = self.slot(id)?.take()?;
        self.vacant.push(id);
        Some(value)
    }

    pub fn values(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().filter_map(|(_, value)| value.as_mut())
    }

    #[inline(always)]
    fn slot(&mut self, id: u32) -> Option<&mut Option<T>> {
        let (current, value) = self.slots.get_mut((id % SLOTS) as usize)?;
        (*current == id).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_id_does_not_reach_the_next_user_of_its_slot() {
        let mut table = Table::default();
        let old = *table.insert_with(|id| id).unwrap();
        assert_eq!(table.remove(old), Some(old));
        let new = *table.insert_with(|id| id).unwrap();
        assert_eq!((table.slots.len(), table.remove(old)), (1, None));
        assert_eq!(table.get(new).copied(), Some(new));
    }
}
