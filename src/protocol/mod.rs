//! The protocols, as state machines and codecs without I/O.

pub(crate) mod barrier;
pub(crate) mod chain;
pub(crate) mod flush;
pub(crate) mod frame;
pub(crate) mod ledger;
pub(crate) mod list;
pub(crate) mod lock;
#[cfg(test)]
pub(crate) mod tests;

use crate::data::{Element, Op};

/// Ranks whose versions differ refuse each other at start-up.
pub(crate) const WIRE_VERSION: u32 = 7;

/// Numbers the operations from one origin to one region, from 1.
pub(crate) type Ticket = u64;

/// What an operation does to the target's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Overwrites it.
    Put,
    /// Reads it.
    Get,
    /// Reduces into it, atomically per element.
    Accumulate(Element, Op),
    /// An accumulate that returns the old values.
    Fetch(Element, Op),
    /// The operand is the new value, followed by the expected one.
    CompareSwap(Element),
}

impl Action {
    /// The bytes of operand that go with `len` bytes of the target.
    #[inline(always)]
    pub(crate) fn operand_len(self, len: usize) -> usize {
        match self {
            Self::Get | Self::Accumulate(_, Op::NoOp) | Self::Fetch(_, Op::NoOp) => 0,
            Self::CompareSwap(_) => 2 * len,
            _ => len,
        }
    }

    #[inline(always)]
    pub(crate) fn writes(self) -> bool {
        self.operand_len(1) != 0
    }

    #[inline(always)]
    pub(crate) fn fetches(self) -> bool {
        !matches!(self, Self::Put | Self::Accumulate(..))
    }

    /// `Some` for the actions that are atomic per element.
    #[inline(always)]
    pub(crate) fn element(self) -> Option<Element> {
        match self {
            Self::Put | Self::Get => None,
            Self::Accumulate(element, _) | Self::Fetch(element, _) | Self::CompareSwap(element) => {
                Some(element)
            }
        }
    }

    /// The size of the pieces that must not be split.
    #[inline(always)]
    pub(crate) fn grain(self) -> usize {
        match self.element() {
            Some(element) => element.size(),
            None => 1,
        }
    }

    /// Whether the reduction is defined on the element.
    #[inline(always)]
    pub(crate) fn is_defined(self) -> bool {
        match self {
            Self::Put | Self::Get => true,
            Self::Accumulate(element, op) | Self::Fetch(element, op) => element.supports(op),
            Self::CompareSwap(element) => element.is_integer() || element == Element::Bool,
        }
    }

    /// Whether `len` bytes hold whole elements.
    #[inline(always)]
    pub(crate) fn fits(self, len: usize) -> bool {
        let grain = self.grain();
        // Bytes and single elements are the common cases, and need no division.
        len == grain
            || self.element().is_none()
            || (!matches!(self, Self::CompareSwap(_)) && len.is_multiple_of(grain))
    }

    /// Whether CPUs and network adapters do this in one instruction.
    pub(crate) fn is_single_word(self, address: usize, len: usize) -> bool {
        let native = match self {
            Self::Accumulate(_, op) | Self::Fetch(_, op) => {
                matches!(op, Op::Sum | Op::BitAnd | Op::BitOr | Op::BitXor | Op::Replace | Op::NoOp)
            }
            _ => true,
        };
        let one_integer =
            self.element().is_some_and(|element| element.is_integer() && element.size() == len);
        native && one_integer && matches!(len, 4 | 8) && address.is_multiple_of(len)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Get => "get",
            Self::Accumulate(..) => "accumulate",
            Self::Fetch(..) => "get_accumulate",
            Self::CompareSwap(_) => "compare_and_swap",
        }
    }
}

/// Synchronisation that takes its turn among an origin's operations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Control {
    Lock(lock::Lock),
    Unlock(lock::Lock),
    /// Asks to be told when the origins before this one have left the queue.
    JoinQueue(lock::Queue),
    LeaveQueue(lock::Queue),
    /// Holds back what follows until the target has admitted this origin.
    AwaitAdmission,
    /// Adds one to a notification counter. Unlike a signal, a flush waits for it.
    Notify(u32),
    /// Adds to one of the target's control words.
    Signal {
        word: u32,
        amount: u64,
    },
}
