//! The translations of recent short recipes.
//!
//! Libraries such as ARMCI make a type for each operation and free it at once, though few shapes
//! ever occur. An attribute on such a type would cost more than the operation.

use std::sync::Arc;

use super::flatten;
use super::form::{Datatype, known};
use super::recipe::{Arguments, Recipe};
use crate::failure::Result;
use crate::host::Handle;
use crate::host::sys::MPI_Datatype;

const SLOTS: usize = 256;
/// One look-up in this many gives its type an attribute, so that a type that lasts soon has one.
/// It is prime, to fall in step with no loop of the program's.
const PERIOD: u32 = 61;

pub struct Recent {
    slots: [Option<Box<Entry>>; SLOTS],
    look_ups: u32,
}

struct Entry {
    combiner: u32,
    part: usize,
    numbers: Arguments<isize>,
    datatype: Arc<Datatype>,
}

impl Recent {
    pub const fn new() -> Self {
        Self { slots: [const { None }; SLOTS], look_ups: 0 }
    }

    /// Also says whether the type should keep the translation in an attribute.
    pub fn translate(&mut self, handle: MPI_Datatype) -> Result<(Arc<Datatype>, bool)> {
        let recipe = Recipe::of(handle)?;
        let describe = || flatten::describe(handle, &recipe).map(Arc::new);
        let Recipe { combiner, numbers, parts } = &recipe;
        // Only a predefined handle means the same for ever.
        let part = match parts[..] {
            [part] if !numbers.spilled() && known(part).is_some_and(|of| of.is_predefined) => {
                part.bits()
            }
            _ => return Ok((describe()?, true)),
        };
        self.look_ups = (self.look_ups + 1) % PERIOD;
        let mix = |hash: usize, &number: &isize| {
            (hash ^ number as usize).wrapping_mul(0x9E37_79B9_7F4A_7C15)
        };
        let slot = &mut self.slots[numbers.iter().fold(part, mix) >> (usize::BITS - SLOTS.ilog2())];
        let entry = match slot {
            Some(entry)
                if (entry.combiner, entry.part, &entry.numbers) == (*combiner, part, numbers) =>
            {
                entry
            }
            _ => slot.insert(Box::new(Entry {
                combiner: *combiner,
                part,
                numbers: numbers.clone(),
                datatype: describe()?,
            })),
        };
        Ok((entry.datatype.clone(), self.look_ups == 0))
    }
}
