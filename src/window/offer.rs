//! What each rank tells the others at a window's creation, and what they conclude from it.

use bytemuck::{Pod, Zeroable, bytes_of};

use super::backing::{Backing, Hints, Options};
use crate::collective::read_card;
use crate::error::{Result, ensure, error};
use crate::platform::LINE;

// The kinds of window, besides 0 for one over fixed memory.
const SHARED: u32 = 1;
const DYNAMIC: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Offer {
    kind: u32,
    hints: u32,
    len: usize,
    unit: usize,
    alignment: usize,
    /// The name of the element follows the offer, and then a descriptor, if there is one yet.
    element_len: usize,
}

impl Offer {
    pub fn new(backing: &Backing, options: Options) -> Result<Self> {
        let Options { unit, hints, alignment, element } = options;
        let (kind, len) = match *backing {
            Backing::Refuse(ref error) => return Err(error.clone()),
            Backing::Allocate(len) | Backing::Borrowed { len, .. } | Backing::Addresses(len) => {
                (0, len)
            }
            Backing::Shared(len) => (SHARED, len),
            Backing::Dynamic => (DYNAMIC, 0),
        };
        ensure!(unit > 0, Argument, "the displacement unit is 0");
        ensure!(alignment.is_power_of_two(), Argument, "{alignment} is no alignment");
        ensure!(len <= isize::MAX as usize, Resource, "{len} bytes are more than any memory holds");
        Ok(Self {
            kind,
            hints: hints.bits(),
            len,
            unit,
            alignment,
            element_len: element.map_or(0, str::len),
        })
    }

    pub fn to_card(self, options: Options, descriptor: &[u8]) -> Vec<u8> {
        [bytes_of(&self), options.element.unwrap_or_default().as_bytes(), descriptor].concat()
    }
}

/// The offers of all ranks, which fit together.
pub(super) struct Offers(Vec<Offer>);

impl Offers {
    /// Leaves only the descriptors on the cards.
    pub fn read(cards: &mut [Vec<u8>]) -> Result<Self> {
        let (mut offers, mut first_named) = (Vec::new(), None);
        for (rank, card) in cards.iter_mut().enumerate() {
            let (offer, rest) = read_card::<Offer>(rank, card)?;
            let (element, descriptor) = rest.split_at(offer.element_len.min(rest.len()));
            if !element.is_empty() {
                let theirs = String::from_utf8_lossy(element);
                let (first, its) = first_named.get_or_insert_with(|| (rank, theirs.to_string()));
                ensure!(
                    *its == theirs,
                    Type,
                    "rank {first} has elements of {its}, but rank {rank} of {theirs}"
                );
            }
            *card = descriptor.to_vec();
            offers.push(offer);
        }
        let alike = offers.iter().all(|offer| offer.kind == offers[0].kind);
        ensure!(alike, WindowKind, "the ranks ask for different kinds of window");
        Ok(Self(offers))
    }

    pub fn is_shared(&self) -> bool {
        self.0[0].kind == SHARED
    }

    pub fn is_dynamic(&self) -> bool {
        self.0[0].kind == DYNAMIC
    }

    pub fn unit_of(&self, rank: usize) -> usize {
        self.0[rank].unit
    }

    /// Those that every rank gives.
    pub fn hints(&self) -> Hints {
        Hints::from_bits_truncate(self.0.iter().fold(!0, |common, offer| common & offer.hints))
    }

    /// The largest that any rank asks for.
    pub fn alignment(&self) -> usize {
        self.0.iter().map(|offer| offer.alignment).max().unwrap_or(1)
    }

    /// The offset and length of each segment of a shared window, and their total size.
    pub fn lay_out(&self) -> Result<(Vec<(usize, usize)>, usize)> {
        let padded = self.hints().contains(Hints::PADDED_SEGMENTS);
        let alignment = if padded { self.alignment().max(LINE) } else { 1 };
        let (mut segments, mut end) = (Vec::new(), 0usize);
        for offer in &self.0 {
            segments.push((end, offer.len));
            let next =
                end.checked_add(offer.len).and_then(|end| end.checked_next_multiple_of(alignment));
            end = next.ok_or_else(|| {
                error!(Resource, "the segments add up to more than any memory holds")
            })?;
        }
        Ok((segments, end))
    }
}
