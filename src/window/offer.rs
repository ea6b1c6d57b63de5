//! What each rank tells the others at a window's creation, and what they conclude from it.

use std::hash::Hasher;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::backing::{Backing, Hints, Options};
use crate::collective::read_card;
use crate::error::{Result, ensure, error};
use crate::platform::LINE;
use crate::transport::Descriptor;

// The kinds of window.
const FIXED: u16 = 1;
const SHARED: u16 = 2;
const DYNAMIC: u16 = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Offer {
    kind: u16,
    /// Non-zero unless only frames can reach the memory.
    registrable: u16,
    hints: u32,
    len: usize,
    pub unit: usize,
    alignment: usize,
    element_len: usize,
    /// What the window is called if this rank is its first.
    pub id: u64,
}

/// An offer, the name of its element, and a descriptor unless a shared window has none yet.
pub(super) struct Card {
    pub offer: Offer,
    element: String,
    descriptor: Vec<u8>,
}

impl Card {
    pub fn new(backing: &Backing, options: Options, id: u64) -> Result<Self> {
        let Options { unit, hints, alignment, element, .. } = options;
        let (kind, len) = match *backing {
            Backing::Refuse(ref error) => return Err(error.clone()),
            Backing::Allocate(len) | Backing::Borrowed { len, .. } | Backing::Addresses(len) => {
                (FIXED, len)
            }
            Backing::Shared(len) => (SHARED, len),
            Backing::Dynamic => (DYNAMIC, 0),
        };
        ensure!(unit > 0, Argument, "the displacement unit is 0");
        ensure!(alignment.is_power_of_two(), Argument, "{alignment} is no alignment");
        ensure!(len <= isize::MAX as usize, Resource, "{len} bytes are more than any memory holds");
        let (element, registrable) =
            (element.unwrap_or_default(), !matches!(backing, Backing::Addresses(_)));
        let (registrable, hints, element_len) = (registrable.into(), hints.bits(), element.len());
        let offer = Offer { kind, registrable, hints, len, unit, alignment, element_len, id };
        Ok(Self { offer, element: element.into(), descriptor: Vec::new() })
    }

    pub fn with_descriptor(self, descriptor: Vec<u8>) -> Self {
        Self { descriptor, ..self }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [bytes_of(&self.offer), self.element.as_bytes(), &self.descriptor].concat()
    }

    pub fn read(rank: usize, bytes: &[u8]) -> Result<Self> {
        let (offer, rest) = read_card::<Offer>(rank, bytes)?;
        let (element, descriptor) = rest.split_at(offer.element_len.min(rest.len()));
        Ok(Self {
            offer,
            element: String::from_utf8_lossy(element).into(),
            descriptor: descriptor.into(),
        })
    }

    pub fn descriptor(&self) -> Result<Descriptor> {
        Descriptor::from_bytes(&self.descriptor)
    }

    pub fn common(&self) -> Common {
        let mut hasher = rustc_hash::FxHasher::default();
        hasher.write(self.element.as_bytes());
        let element =
            if self.element.is_empty() { [!0; 2] } else { [hasher.finish(), !hasher.finish()] };
        let Offer { kind, registrable, hints, .. } = self.offer;
        Common { kind, registrable, hints, element }
    }
}

/// What cards have in common: the bitwise and of this for each. A rank that has failed gives zeros.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Common {
    kind: u16,
    registrable: u16,
    hints: u32,
    /// A hash of the name and its complement, so that a bit on which two differ is lost from both.
    element: [u64; 2],
}

impl Common {
    /// Fails unless the cards of all ranks fit together.
    pub fn of(cards: &[Card]) -> Result<Self> {
        let mut named =
            cards.iter().map(|card| &card.element).enumerate().filter(|(_, name)| !name.is_empty());
        if let Some((first, its)) = named.next()
            && let Some((other, theirs)) = named.find(|(_, theirs)| *theirs != its)
        {
            return Err(error!(
                Type,
                "rank {first} has elements of {its}, but rank {other} of {theirs}"
            ));
        }
        let words = cards.iter().map(|card| bytemuck::cast::<_, [u64; 3]>(card.common()));
        let common: Self =
            bytemuck::cast(words.fold([!0; 3], |all, one| [0, 1, 2].map(|at| all[at] & one[at])));
        ensure!(common.kind != 0, WindowKind, "the ranks ask for different kinds of window");
        Ok(common)
    }

    /// Whether all ranks have a card, and those fit together.
    pub fn fits(self) -> bool {
        self.kind != 0 && self.element[0] | self.element[1] == !0
    }

    pub fn is_shared(self) -> bool {
        self.kind == SHARED
    }

    pub fn is_dynamic(self) -> bool {
        self.kind == DYNAMIC
    }

    pub fn needs_frames(self) -> bool {
        self.registrable == 0
    }

    pub fn hints(self) -> Hints {
        Hints::from_bits_truncate(self.hints)
    }
}

/// How the segments of a shared window lie in its one block.
pub(super) struct Segments {
    /// By rank, the offset and the length.
    pub ranges: Vec<(usize, usize)>,
    pub total: usize,
    /// The largest that any rank asks for.
    pub alignment: usize,
}

impl Segments {
    pub fn lay_out(cards: &[Card], hints: Hints) -> Result<Self> {
        let alignment = cards.iter().map(|card| card.offer.alignment).max().unwrap_or(1);
        let step = if hints.contains(Hints::PADDED_SEGMENTS) { alignment.max(LINE) } else { 1 };
        let (mut ranges, mut total) = (Vec::new(), 0usize);
        for Card { offer, .. } in cards {
            ranges.push((total, offer.len));
            let next =
                total.checked_add(offer.len).and_then(|end| end.checked_next_multiple_of(step));
            total = next.ok_or_else(|| {
                error!(Resource, "the segments add up to more than any memory holds")
            })?;
        }
        Ok(Self { ranges, total, alignment })
    }
}
