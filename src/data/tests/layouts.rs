use proptest::collection::vec;
use proptest::prelude::*;

use crate::ErrorKind;
use crate::data::{Axis, Cursor, Grid, Layout, Shape};

/// A layout beside its naive expansion: the offset of every byte, and MPI's bounds.
#[derive(Clone, Debug)]
struct Model {
    layout: Layout,
    offsets: Vec<isize>,
    bounds: Option<(isize, isize)>,
}

impl Model {
    fn bytes(len: usize) -> Self {
        let (layout, end) = (Layout::bytes(len).unwrap(), len as isize);
        Self { layout, offsets: (0..end).collect(), bounds: (len > 0).then_some((0, end)) }
    }

    fn extent(&self) -> isize {
        self.bounds.map_or(0, |(lower, upper)| upper - lower)
    }

    /// Expands `count` repetitions of each part from its offset on.
    fn of<'a>(layout: Layout, parts: impl Iterator<Item = (isize, usize, &'a Self)>) -> Self {
        let mut whole = Self { layout, offsets: Vec::new(), bounds: None };
        for (offset, count, part) in parts {
            for at in (0..count as isize).map(|index| offset + index * part.extent()) {
                whole.offsets.extend(part.offsets.iter().map(|offset| at + offset));
                if let Some((lower, upper)) = part.bounds {
                    let (low, high) = whole.bounds.unwrap_or((at + lower, at + upper));
                    whole.bounds = Some((low.min(at + lower), high.max(at + upper)));
                }
            }
        }
        whole
    }

    fn strided(&self, count: usize, block_count: usize, stride: isize) -> Self {
        let layout = Layout::strided(count, block_count, stride, &self.layout).unwrap();
        Self::of(layout, (0..count as isize).map(|index| (index * stride, block_count, self)))
    }

    fn indexed(&self, blocks: &[(isize, usize)]) -> Self {
        let layout = Layout::indexed(blocks.iter().copied(), &self.layout).unwrap();
        Self::of(layout, blocks.iter().map(|&(offset, count)| (offset, count, self)))
    }

    fn composite(parts: &[(isize, usize, Self)]) -> Self {
        let layouts = parts.iter().map(|(at, count, part)| (*at, *count, part.layout.clone()));
        let layout = Layout::composite(layouts).unwrap();
        Self::of(layout, parts.iter().map(|(at, count, part)| (*at, *count, part)))
    }

    /// Each dimension is given as the elements before, in and after the box.
    fn subarray(&self, dimensions: &[[usize; 3]]) -> Self {
        let sizes: Vec<usize> = dimensions.iter().map(|parts| parts.iter().sum()).collect();
        let column = |nth: usize| dimensions.iter().map(|parts| parts[nth]).collect::<Vec<_>>();
        let layout = Layout::subarray(&sizes, &column(1), &column(0), &self.layout).unwrap();
        let mut cells = vec![0];
        for (size, &[start, count, _]) in sizes.iter().zip(dimensions) {
            let row = |cell: usize| cell * size + start..cell * size + start + count;
            cells = cells.into_iter().flat_map(row).collect();
        }
        let whole = sizes.iter().product::<usize>() as isize * self.extent();
        let cells = cells.iter().map(|&cell| (cell as isize * self.extent(), 1, self));
        Self { bounds: Some((0, whole)), ..Self::of(layout, cells) }
    }

    fn resized(self, lower: isize, extent: isize) -> Self {
        let layout = self.layout.resized(lower, extent).unwrap();
        Self { layout, bounds: Some((lower, lower + extent)), ..self }
    }
}

/// Mostly multiples of 4 from a small range, so that blocks often touch and steps often repeat.
fn offset() -> impl Strategy<Value = isize> {
    prop_oneof![4 => (-4..10isize).prop_map(|words| 4 * words), 1 => -99..99isize]
}

fn count() -> impl Strategy<Value = usize> {
    prop_oneof![1 => Just(0), 6 => Just(1), 8 => 2..5usize]
}

fn model() -> impl Strategy<Value = Model> {
    let len = prop_oneof![4 => Just(4), 2 => Just(8), 1 => 0..20usize];
    len.prop_map(Model::bytes).prop_recursive(4, 64, 2, |inner| {
        let dimension = (0..2usize, count(), 0..2usize).prop_map(<[usize; 3]>::from);
        prop_oneof![
            (inner.clone(), count(), count(), offset())
                .prop_map(|(of, n, m, s)| of.strided(n, m, s)),
            (inner.clone(), vec((offset(), count()), 0..30)).prop_map(|(of, at)| of.indexed(&at)),
            vec((offset(), count(), inner.clone()), 0..4)
                .prop_map(|parts| Model::composite(&parts)),
            (inner.clone(), vec(dimension, 0..6)).prop_map(|(of, box_)| of.subarray(&box_)),
            (inner, offset(), offset()).prop_map(|(of, lower, extent)| of.resized(lower, extent)),
        ]
        .prop_filter("small enough to expand", |model| model.offsets.len() < 2000)
    })
}

fn expand(grid: &Grid) -> Vec<isize> {
    let mut offsets = Vec::new();
    grid.for_each_block(|at| offsets.extend(at..at + grid.block as isize));
    offsets
}

fn span(offsets: &[isize]) -> std::ops::Range<isize> {
    offsets.iter().min().map_or(0..0, |&low| low..offsets.iter().max().unwrap() + 1)
}

/// Takes up to `max` bytes by the method numbered `how`, and checks them against what comes next.
fn take(cursor: &mut Cursor, how: u8, max: usize, next: &[isize]) -> usize {
    let len = max.min(next.len());
    let block = |(at, len): (isize, usize)| (at..at + len as isize).collect::<Vec<_>>();
    let taken = match how {
        0 => block(cursor.next_block(max).unwrap()),
        1 => cursor.take_contiguous(len).map_or(Vec::new(), |at| block((at, len))),
        2 => {
            cursor.skip(len);
            return len;
        }
        4 => {
            let Some(runs) = cursor.next_runs(max, 7) else { return 0 };
            let each =
                runs.list().iter().map(|run| (runs.offset + run.offset as isize, run.len as usize));
            let offsets: Vec<_> = each.flat_map(block).collect();
            assert!(runs.list().len() <= 7 && runs.bytes() == offsets.len());
            assert_eq!(runs.checked_span(), Some(span(&offsets)));
            offsets
        }
        _ => {
            let grid = cursor.next_grid(max).unwrap();
            let (offsets, used) = (expand(&grid), grid.axes.partition_point(|axis| axis.count > 1));
            assert!(grid.axes[used..].iter().all(|&axis| axis == Axis::UNIT));
            assert_eq!((grid.bytes(), grid.checked_bytes()), (offsets.len(), Some(offsets.len())));
            assert_eq!(grid.checked_span(), Some(span(&offsets)));
            offsets
        }
    };
    assert!(taken.len() <= max && (how == 1 || !taken.is_empty()));
    assert_eq!(taken, next[..taken.len()]);
    taken.len()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn a_cursor_walks_the_expansion(
        model in model(),
        count in count(),
        cut in prop_oneof![Just(usize::MAX), 0..300usize],
        steps in vec((0..6u8, prop_oneof![1..40usize, Just(usize::MAX)]), 0..12),
    ) {
        let layout = &model.layout;
        prop_assert_eq!(layout.size(), model.offsets.len());
        prop_assert_eq!(layout.extent(), model.extent());
        prop_assert_eq!(layout.span(), span(&model.offsets));

        let mut offsets = model.strided(1, count, 0).offsets;
        let shape = Shape::repeat(layout, count).unwrap();
        prop_assert_eq!(shape.span(), span(&offsets));
        if let Some(first) = layout.as_contiguous() {
            prop_assert!(offsets.iter().zip(first..).all(|(&offset, dense)| offset == dense));
        }

        offsets.truncate(cut);
        let (shape, exact) = (shape.truncated(cut), span(&offsets));
        let runs: Vec<_> = offsets.chunk_by(|a, b| a + 1 == *b).map(<[isize]>::len).collect();
        prop_assert!(shape.span().start <= exact.start && exact.end <= shape.span().end);
        prop_assert!(shape.size() == offsets.len() && shape.blocks() >= runs.len());
        prop_assert!(!shape.is_plain() || offsets.iter().copied().eq(0..offsets.len() as isize));
        for element in [4, 8, 12].into_iter().filter(|&size| shape.holds_whole(size)) {
            let mut cursor = shape.cursor();
            while let Some(grid) = cursor.next_grid(5 * element) {
                prop_assert_eq!(grid.block % element, 0);
            }
        }

        let (mut cursor, mut done) = (shape.cursor(), 0);
        for (how, max) in steps.into_iter().chain([(3, 64)]).cycle() {
            prop_assert_eq!(cursor.remaining(), offsets.len() - done);
            if done == offsets.len() {
                break;
            }
            done += take(&mut cursor, how, max, &offsets[done..]);
        }
        prop_assert_eq!((cursor.next_grid(1), cursor.next_block(1)), (None, None));
        prop_assert_eq!(cursor.take_contiguous(1), None);
    }

    #[test]
    fn pack_and_unpack_follow_the_expansion(model in model(), count in count(), split in 0..999usize) {
        let offsets = model.strided(1, count, 0).offsets;
        let span = span(&offsets);
        prop_assume!(span.len() < 100_000);
        let shape = Shape::repeat(&model.layout, count).unwrap();
        let (first, rest) = (split % (shape.size() + 1), shape.size() - split % (shape.size() + 1));
        let index = |offset: &isize| (offset - span.start) as usize;
        let mut spread: Vec<u8> = (0..span.len()).map(|at| (at % 251) as u8).collect();
        let mut packed = vec![0; shape.size()];
        let (base, dense) = (spread.as_mut_ptr().wrapping_offset(-span.start), packed.as_mut_ptr());

        let mut cursor = shape.cursor();
        // SAFETY: `spread` covers the span, and `packed` the size.
        unsafe {
            cursor.pack(base, dense, first);
            cursor.pack(base, dense.add(first), rest);
        }
        prop_assert!(offsets.iter().map(|offset| &spread[index(offset)]).eq(&packed));

        let mut expected = spread.clone();
        let fresh: Vec<u8> = (0..shape.size()).map(|at| (at % 241) as u8).collect();
        offsets.iter().zip(&fresh).for_each(|(offset, &byte)| expected[index(offset)] = byte);
        let mut cursor = shape.cursor();
        // SAFETY: as above, and `fresh` is as long as `packed`.
        unsafe {
            cursor.unpack(base, fresh.as_ptr(), first);
            cursor.unpack(base, fresh.as_ptr().add(first), rest);
        }
        prop_assert_eq!(spread, expected);
    }

    #[test]
    fn extreme_numbers_give_an_error_or_an_exact_layout(
        numbers in proptest::array::uniform6(extreme()),
    ) {
        let [len, count, stride, offset, extent, repeats] = numbers;
        let built = Layout::bytes(len as usize)
            .and_then(|block| Layout::strided(count as usize, 1, stride, &block))
            .and_then(|rows| Layout::indexed([(offset, 1)], &rows)?.resized(0, extent));
        let Ok(layout) = built else { return Ok(()) };
        let Ok(shape) = Shape::repeat(&layout, repeats as usize) else { return Ok(()) };
        let [len, count, repeats] = [len, count, repeats].map(|n| n as usize as i128);
        prop_assert_eq!(shape.size() as i128, len * count * repeats);
        if shape.size() > 0 {
            let mut cursor = shape.cursor();
            cursor.skip(shape.size() - 1);
            let last = offset as i128 + (count - 1) * stride as i128 + (repeats - 1) * extent as i128;
            let (at, _) = cursor.next_block(1).unwrap();
            prop_assert_eq!(at as i128, last + len - 1);
            prop_assert!(shape.span().contains(&at));
        }
    }

    #[test]
    fn a_checked_grid_never_wraps(numbers in proptest::array::uniform6(extreme())) {
        let axis = |nth: usize| Axis { count: numbers[nth] as usize, stride: numbers[nth + 1] };
        let grid = Grid { offset: numbers[0], block: numbers[1] as usize, axes: [axis(2), axis(4), Axis::UNIT] };
        if let Some(span) = grid.checked_span().filter(|span| !span.is_empty()) {
            let reach = grid.axes.map(|axis| (axis.count as i128 - 1) * axis.stride as i128);
            let low = grid.offset as i128 + reach.iter().map(|&far| far.min(0)).sum::<i128>();
            let high = grid.offset as i128 + reach.iter().map(|&far| far.max(0)).sum::<i128>();
            prop_assert_eq!((span.start as i128, span.end as i128), (low, high + grid.block as i128));
        }
    }
}

fn extreme() -> impl Strategy<Value = isize> {
    prop_oneof![
        6 => 0..4isize,
        1 => -4..0isize,
        2 => (any::<isize>(), 0..40u32).prop_map(|(bits, shift)| bits >> shift),
        1 => prop_oneof![Just(isize::MIN), Just(isize::MAX)],
    ]
}

#[test]
fn a_regular_layout_is_one_grid_however_it_was_built() {
    let double = Layout::bytes(8).unwrap();
    let whole = |layout: &Layout, count| {
        let mut cursor = Shape::repeat(layout, count).unwrap().cursor();
        cursor.next_grid(usize::MAX).filter(|_| cursor.remaining() == 0)
    };
    let axes = [Axis { count: 100_000, stride: 16 }, Axis::UNIT, Axis::UNIT];
    let row = Some(Grid { offset: 0, block: 8, axes });
    assert_eq!(whole(&Layout::strided(100_000, 1, 16, &double).unwrap(), 1), row);
    assert_eq!(
        whole(&Layout::indexed((0..100_000).map(|n| (16 * n, 1)), &double).unwrap(), 1),
        row
    );
    assert_eq!(whole(&double.resized(0, 16).unwrap(), 100_000), row);

    let huge = Layout::subarray(&[1 << 14; 4], &[1 << 13; 4], &[1; 4], &double).unwrap();
    assert_eq!(whole(&huge, 1).map(|grid| grid.bytes()), Some(8 << 52));
    let dense = Layout::subarray(&[9, 5], &[3, 5], &[0, 0], &double).unwrap();
    assert!(Shape::repeat(&dense, 1).unwrap().is_plain());
    assert!(size_of::<Cursor>() <= 96);
}

#[test]
fn only_many_short_irregular_blocks_are_walked_as_runs() {
    let has_runs = |blocks: isize, unit| {
        let at = (0..blocks).map(|n| (n * n * 4 * unit as isize, 1 + n as usize % 3));
        let layout = Layout::indexed(at, &Layout::bytes(unit).unwrap()).unwrap();
        Shape::repeat(&layout, 2).unwrap().cursor().next_runs(usize::MAX, usize::MAX).is_some()
    };
    assert_eq!([has_runs(100, 8), has_runs(3, 8), has_runs(100, 8192)], [true, false, false]);
}

#[test]
fn a_block_that_splits_an_element_is_noticed() {
    let halves = Layout::strided(2, 4, 8, &Layout::bytes(1).unwrap()).unwrap();
    let shape = Shape::repeat(&halves, 3).unwrap();
    assert!(shape.holds_whole(4) && !shape.holds_whole(8) && !shape.holds_whole(12));
    assert!(Shape::repeat(&Layout::bytes(1).unwrap(), 24).unwrap().holds_whole(12));
}

#[test]
fn bad_layouts_name_their_fault() {
    let byte = Layout::bytes(1).unwrap();
    let nest = |inner: Layout, _| {
        let twice = Layout::composite([(0, 1, inner.clone()), (-3, 1, inner)])?;
        twice.resized(0, 1)
    };
    let wrap = |inner, _| Layout::composite([(0, 1, inner), (-5, 1, Layout::bytes(0)?)]);
    assert!((0..1000).try_fold(byte.clone(), wrap).is_ok(), "levels that merge do not count");
    let widen = |inner: Layout, level: isize| {
        let bytes = (0..9).map(|n| (3 * n * n + level, n as usize + 1, byte.clone()));
        Layout::composite(bytes.chain([(0, 1, inner)]))
    };
    for (result, cause) in [
        (Layout::bytes(usize::MAX), "overflow"),
        (Layout::strided(3, 1, isize::MAX / 2 + 1, &byte), "overflow"),
        ((0..70).try_fold(byte.clone(), nest), "overflow"),
        ((0..70).try_fold(byte.clone(), widen), "nest more than 64 deep"),
        (Layout::subarray(&[4, 4], &[2, 3], &[0, 2], &byte), "in dimension 1"),
        (Layout::subarray(&[4, 4], &[2], &[0, 2], &byte), "1 subsizes"),
    ] {
        let error = result.expect_err(cause);
        assert!(error.kind() == ErrorKind::Layout && error.to_string().contains(cause), "{error}");
    }
}

proptest! {
    #[test]
    fn a_list_is_the_same_as_an_indexed_layout(blocks in vec((0..12usize, 0..3usize), 0..30)) {
        let signed = blocks.iter().map(|&(offset, len)| (offset as isize, len));
        let indexed = Layout::indexed(signed, &Layout::bytes(1).unwrap()).unwrap();
        let (offsets, lengths): (Vec<_>, Vec<_>) = blocks.into_iter().unzip();
        let listed = Layout::listed((&offsets, 1), (&lengths, 1), 13).unwrap().unwrap();
        prop_assert_eq!(format!("{listed:?}"), format!("{indexed:?}"));
    }
}
