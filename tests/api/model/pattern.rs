//! Layouts that never overlap themselves, with their offsets worked out apart from the runtime.

use std::ops::Range;

use onesided::{Layout, Result};
use proptest::collection::vec;
use proptest::prelude::*;

#[derive(Clone, Debug)]
pub enum Pattern {
    Contiguous(usize),
    /// Copies of a pattern, with `gap` elements between their spans.
    Repeated {
        inner: Box<Self>,
        count: usize,
        gap: usize,
        backwards: bool,
    },
    /// Per dimension: the elements before the box, in it, and after it.
    Subarray(Vec<[usize; 3]>),
    /// Blocks as the gap before each and its length, listed from `first` on and around.
    Indexed {
        blocks: Vec<(usize, usize)>,
        first: usize,
    },
    /// One pattern, then another that lies below it.
    Joined(Box<Self>, Box<Self>),
}

pub fn patterns() -> impl Strategy<Value = Pattern> {
    let repeated = |inner: BoxedStrategy<Pattern>, counts: Range<usize>| {
        (inner.prop_map(Box::new), counts, 0..3_usize, any::<bool>()).prop_map(
            |(inner, count, gap, backwards)| Pattern::Repeated { inner, count, gap, backwards },
        )
    };
    let contiguous = |lengths: Range<usize>| lengths.prop_map(Pattern::Contiguous).boxed();
    let flat = prop_oneof![
        contiguous(0..9),
        vec([0..2_usize, 1..3, 0..2], 1..5).prop_map(Pattern::Subarray),
        (vec((0..4_usize, 0..4_usize), 1..6), 0..5_usize)
            .prop_map(|(blocks, first)| Pattern::Indexed { blocks, first }),
    ];
    let nested = flat.prop_recursive(4, 8, 2, move |inner| {
        let boxed = || inner.clone().prop_map(Box::new);
        let joined = (boxed(), boxed()).prop_map(|(high, low)| Pattern::Joined(high, low));
        prop_oneof![repeated(inner.clone(), 0..4), joined]
    });
    // The long ones cross the sizes at which transfers are split.
    prop_oneof![
        200 => nested,
        60 => contiguous(1..2),
        15 => contiguous(9..1000),
        8 => contiguous(2000..10_000),
        1 => contiguous(30_000..70_000),
        1 => repeated(contiguous(2000..12_000), 2..5),
        1 => repeated(contiguous(1..4), 3000..12_000),
    ]
}

impl Pattern {
    /// One of a few patterns of exactly `len` elements.
    pub fn of_len(len: usize, choice: u8) -> Self {
        let spaced = |gap, backwards| Self::Repeated {
            inner: Box::new(Self::Contiguous(1)),
            count: len,
            gap,
            backwards,
        };
        match choice {
            0 => spaced(1, false),
            1 => spaced(0, true),
            2 => Self::Indexed { blocks: vec![(1, len / 3), (2, len - len / 3)], first: 1 },
            _ => Self::Contiguous(len),
        }
    }

    pub fn build<T>(&self) -> Result<Built<T>> {
        let (layout, offsets) = match self {
            &Self::Contiguous(len) => (Layout::contiguous(len)?, Vec::from_iter(0..len as isize)),
            Self::Repeated { inner, count, gap, backwards } => {
                let inner = inner.build()?;
                let stride = (inner.span.len() + gap) as isize * if *backwards { -1 } else { 1 };
                let copies = (0..*count as isize).flat_map(|copy| inner.shifted(copy * stride));
                (inner.layout.repeat(*count, stride)?, copies.collect())
            }
            Self::Subarray(dimensions) => {
                let column =
                    |of: fn(&[usize; 3]) -> usize| Vec::from_iter(dimensions.iter().map(of));
                let sizes = column(|parts| parts.iter().sum());
                let layout = Layout::subarray(&sizes, &column(|d| d[1]), &column(|d| d[0]))?;
                let offsets = dimensions.iter().fold(vec![0], |outer, &[before, len, after]| {
                    let row = |at: isize| at * (before + len + after) as isize + before as isize;
                    outer.into_iter().flat_map(|at| row(at)..row(at) + len as isize).collect()
                });
                (layout, offsets)
            }
            Self::Indexed { blocks, first } => {
                let mut end = -3;
                let mut placed = Vec::from_iter(blocks.iter().map(|&(gap, len)| {
                    end += (gap + len) as isize;
                    (end - len as isize, len)
                }));
                placed.rotate_left(first % blocks.len());
                let offsets = placed.iter().flat_map(|&(at, len)| at..at + len as isize).collect();
                (Layout::indexed(placed)?, offsets)
            }
            Self::Joined(high, low) => {
                let (high, low) = (high.build()?, low.build()?);
                let shift = high.span.start - low.span.end;
                let layout = Layout::composite([(0, &high.layout), (shift, &low.layout)])?;
                (layout, high.shifted(0).chain(low.shifted(shift)).collect())
            }
        };
        let lowest = offsets.iter().fold(0, |lowest, &offset| offset.min(lowest));
        let end = offsets.iter().fold(0, |end, &offset| (offset + 1).max(end));
        Ok(Built { layout, offsets, span: lowest..end })
    }
}

pub struct Built<T> {
    pub layout: Layout<T>,
    offsets: Vec<isize>,
    /// It always includes offset 0 or ends there.
    pub span: Range<isize>,
}

impl<T> Built<T> {
    fn shifted(&self, by: isize) -> impl Iterator<Item = isize> {
        self.offsets.iter().map(move |offset| offset + by)
    }

    /// Where to place the layout, and the indices that it then covers, for it to start at `start`.
    pub fn starting_at(&self, start: usize) -> (usize, Vec<usize>) {
        let at = start as isize - self.span.start;
        (at as usize, self.shifted(at).map(|index| index as usize).collect())
    }
}
