//! An operation as the caller gives it, and its checks.

use crate::data::{Buffer, Element, Op, Shape};
use crate::error::{Result, ensure, error};
use crate::protocol::Action;
use crate::window::Part;

/// The part of a rank's memory that an operation covers.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// The rank in the window.
    pub rank: usize,
    /// Where the shape starts, in that rank's units. In a dynamic window, an address.
    pub displacement: usize,
    /// The bytes that take part.
    pub shape: Shape<'a>,
}

/// The memory of one rank, or an agent's region.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    /// Where it ends, as far as an origin can tell.
    pub limit: usize,
    /// The bytes that a displacement counts.
    pub unit: usize,
    /// `None` for an agent's.
    pub rank: Option<usize>,
    /// Whether a displacement is an address.
    pub is_dynamic: bool,
    /// Its first byte, if the program can have a pointer to it.
    pub here: Option<*mut u8>,
}

/// An operation as the caller gave it.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub(super) action: Action,
    pub(super) origin: Buffer<'a>,
    pub(super) result: Buffer<'a>,
    pub(super) target: Target<'a>,
    /// Set if the origin is the runtime's own copy, which overlaps nothing.
    pub(super) has_own_origin: bool,
}

impl<'a> Call<'a> {
    /// Copies `origin` to the target.
    #[inline(always)]
    pub fn put(origin: Buffer<'a>, target: Target<'a>) -> Self {
        Self::new(Action::Put, origin, Buffer::NONE, target)
    }

    /// Copies the target to `result`.
    #[inline(always)]
    pub fn get(result: Buffer<'a>, target: Target<'a>) -> Self {
        Self::new(Action::Get, Buffer::NONE, result, target)
    }

    /// Reduces `origin` into the target, atomically per element.
    #[inline(always)]
    pub fn accumulate(origin: Buffer<'a>, target: Target<'a>, element: Element, op: Op) -> Self {
        Self::new(Action::Accumulate(element, op), origin, Buffer::NONE, target)
    }

    /// As [`Self::accumulate`], and copies the old values to `result`.
    #[inline(always)]
    pub fn get_accumulate(
        origin: Buffer<'a>,
        result: Buffer<'a>,
        target: Target<'a>,
        element: Element,
        op: Op,
    ) -> Self {
        Self::new(Action::Fetch(element, op), origin, result, target)
    }

    /// A buffer for which the action has no use is left out.
    #[inline(always)]
    pub fn new(action: Action, origin: Buffer<'a>, result: Buffer<'a>, target: Target<'a>) -> Self {
        let origin = if action.writes() { origin } else { Buffer::NONE };
        let result = if action.fetches() { result } else { Buffer::NONE };
        Self { action, origin, result, target, has_own_origin: false }
    }

    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.target.shape.is_plain() && self.origin.shape.is_plain() && self.result.shape.is_plain()
    }

    #[inline(always)]
    pub(super) fn has_matching_sizes(&self) -> bool {
        let len = self.target.shape.size();
        self.origin.shape.size() == self.action.operand_len(len)
            && (!self.action.fetches() || self.result.shape.size() == len)
    }

    /// Returns where the target's shape starts in `extent`.
    #[inline(always)]
    pub(super) fn check(&self, Extent { limit, unit, rank, .. }: Extent) -> Result<isize> {
        let Call { action, origin, result, target: Target { displacement, shape, .. }, .. } = *self;
        let len = shape.size();
        if !self.has_matching_sizes() {
            let sides = [("origin", origin, action.writes()), ("result", result, action.fetches())];
            let (side, buffer, _) = sides
                .into_iter()
                .find(|(_, buffer, used)| *used && buffer.shape.size() != len)
                .unwrap_or(sides[0]);
            let size = buffer.shape.size();
            return Err(error!(Layout, "the {side} has {size} bytes, but the target {len}"));
        }
        if let Some(element) = action.element() {
            match action {
                Action::Accumulate(_, op) | Action::Fetch(_, op) => {
                    ensure!(action.is_defined(), Op, "{op:?} is not defined on {element:?}")
                }
                _ => ensure!(
                    action.is_defined(),
                    Type,
                    "it needs an integer or a bool, not {element:?}"
                ),
            }
            let whole = action.fits(len) && (shape.is_plain() || shape.holds_whole(element.size()));
            ensure!(whole, Type, "the target's {len} bytes are not whole elements of {element:?}");
        }

        let span = shape.span();
        let offset = displacement.checked_mul(unit).and_then(|offset| isize::try_from(offset).ok());
        let range = offset.and_then(|offset| {
            Some((offset, offset.checked_add(span.start)?, offset.checked_add(span.end)?))
        });
        let Some((offset, start, end)) = range else {
            return Err(error!(
                Range,
                "displacement {displacement} overflows in units of {unit} bytes"
            ));
        };
        ensure!(
            len == 0 || (start >= 0 && end as usize <= limit),
            Range,
            "bytes {start}..{end} are outside the {limit} that {} exposes",
            rank.map_or("the owner".into(), |rank| format!("rank {rank}"))
        );
        Ok(offset)
    }

    /// Whether the single-word hint allows the call, whose target's shape starts at `offset`.
    #[inline]
    pub(super) fn keeps_to_single_words(&self, part: &Part, offset: isize) -> bool {
        let (action, shape) = (self.action, self.target.shape);
        let address = part.region.address_of(offset as usize);
        action.element().is_none()
            || shape.size() == 0
            || (shape.is_plain() && action.is_single_word(address, shape.size()))
    }
}
