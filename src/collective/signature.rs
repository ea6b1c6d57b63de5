//! What the ranks of a collective call must agree on.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::data::{Element, ElementType, Op};
use crate::transport::Stamp;

#[derive(Clone, Copy)]
pub(super) struct Signature<'a> {
    pub name: &'a str,
    /// In elements for a reduction, and otherwise in bytes.
    pub count: Option<usize>,
    pub root: Option<usize>,
    pub content: Content<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    Moved(ElementType<'a>),
    Reduced(Element, Op),
}

/// A signature as it travels. The ranks spell theirs out only once they know that they differ.
#[repr(C, packed(4))]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(super) struct Digest {
    call: u64,
    element: u32,
}

/// No hash is either of these, since all are odd.
const ANY: u64 = 0;
const MIXED: u64 = 2;

impl<'a> Signature<'a> {
    /// A call that has no arguments to agree on.
    #[inline]
    pub fn named(name: &'a str) -> Self {
        Self::moving(name, ElementType::UNTYPED)
    }

    #[inline]
    pub fn moving(name: &'a str, of: ElementType<'a>) -> Self {
        Self { name, count: None, root: None, content: Content::Moved(of) }
    }

    #[inline(always)]
    pub fn digest(&self) -> Digest {
        let (op, element) = match self.content {
            Content::Moved(ElementType { name: "", .. }) => (0, ANY),
            Content::Moved(of) => (0, of.words().fold(of.size as u64, mix_text) | 1),
            Content::Reduced(element, op) => (op as u64, (element as u64) << 1 | 1),
        };
        let numbers = [self.count, self.root].map(|number| number.unwrap_or(usize::MAX) as u64);
        let call = numbers.into_iter().fold(mix_text(op, self.name), mix) | 1;
        Digest { call, element: element as u32 }
    }
}

impl fmt::Display for Signature<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.name)?;
        match (self.content, self.count) {
            (Content::Reduced(element, op), count) => {
                write!(f, " of {} {element:?} by {op:?}", count.unwrap_or(0))?
            }
            (Content::Moved(of), count) => {
                count.map_or(Ok(()), |count| write!(f, " of {count} bytes"))?;
                if !of.name.is_empty() {
                    write!(f, " of {of}")?;
                }
            }
        }
        self.root.map_or(Ok(()), |root| write!(f, " rooted at rank {root}"))
    }
}

impl Digest {
    /// In place of a digest: the letter says why its sender has left the group for good.
    pub const FAREWELL: Stamp = [0; 3];

    /// What is known of two sets of ranks together.
    #[inline]
    pub fn merge(self, other: Self) -> Self {
        let merge = |one, other| match (one, other) {
            (ANY, only) | (only, ANY) => only,
            _ if one == other => one,
            _ => MIXED,
        };
        let element = merge(self.element.into(), other.element.into()) as u32;
        Self { call: merge(self.call, other.call), element }
    }

    #[inline]
    pub fn has_mixed_calls(self) -> bool {
        self.call == MIXED
    }

    #[inline]
    pub fn is_mixed(self) -> bool {
        self.call == MIXED || u64::from(self.element) == MIXED
    }
}

/// A hash step that is the same in every build, which the standard library's hashers are not.
#[inline]
pub(super) fn mix(state: u64, value: u64) -> u64 {
    let product =
        (state.rotate_left(29) ^ value).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

#[inline(always)]
fn mix_text(state: u64, text: &str) -> u64 {
    let (words, rest) = text.as_bytes().as_chunks();
    let last = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    mix(words.iter().copied().map(u64::from_be_bytes).fold(state, mix), last)
}
