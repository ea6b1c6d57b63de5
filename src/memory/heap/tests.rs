//! The heap against a model of its blocks.

use proptest::prelude::*;

use super::*;
use crate::memory::tests::{committed, fill, holds};

/// Mostly small, and up to past the largest that shares a segment.
fn length() -> impl Strategy<Value = usize> {
    prop_oneof![8 => 0..20_000usize, 4 => 0..1usize << 20, 1 => 0..40usize << 20]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(10))]

    /// A block is marked at both ends, so that large ones stay cheap.
    #[test]
    fn blocks_keep_their_contents_and_can_be_mapped(
        steps in prop::collection::vec((0..4u8, length(), 0..23u32, any::<usize>()), 1..200),
    ) {
        let heap = Heap::new().unwrap();
        let ends = |block: NonNull<u8>, len: usize| {
            [0, len - len.min(5000)].map(|at| (block.as_ptr().wrapping_add(at), len.min(5000)))
        };
        let mut live: Vec<(NonNull<u8>, usize, u8)> = Vec::new();
        for (mark, (kind, len, shift, pick)) in (1..).zip(steps) {
            let old = (kind >= 2 && !live.is_empty()).then(|| live.swap_remove(pick % live.len()));
            // SAFETY: each block in the list is the heap's, and leaves the list before it is freed.
            let block = unsafe {
                match old {
                    Some((block, ..)) if kind == 2 => {
                        heap.free(block);
                        continue;
                    }
                    Some((block, old_len, mark)) => {
                        let block = heap.resize(block, len).unwrap();
                        let kept = &ends(block, old_len)[..1 + usize::from(len >= old_len)];
                        prop_assert!(kept.iter().all(|&(at, part)| holds(at, part.min(len), mark)));
                        block
                    }
                    None => {
                        let block = heap.allocate(len, 1 << shift, kind == 0).unwrap();
                        prop_assert_eq!(block.addr().get() % LINE.max(1 << shift), 0);
                        let is_zero = ends(block, len).iter().all(|&(at, len)| holds(at, len, 0));
                        prop_assert!(kind != 0 || is_zero);
                        block
                    }
                }
            };
            prop_assert!(heap.segments.arena.range_of(block.as_ptr(), len).is_some());
            ends(block, len).into_iter().for_each(|(at, len)| fill(at, len, mark));
            live.push((block, len, mark));
            for &(block, len, mark) in &live {
                // SAFETY: the block is live.
                prop_assert_eq!(unsafe { heap.len_of(block) }, Some(len));
                prop_assert!(ends(block, len).iter().all(|&(at, len)| holds(at, len, mark)));
            }
        }
    }
}

#[test]
fn a_buffer_keeps_its_pages_for_the_next_step_and_many_do_not() {
    let heap = Heap::new().unwrap();
    let cycle = |len: usize, count: usize| {
        let blocks = Vec::from_iter((0..count).map(|_| heap.allocate(len, 1, false).unwrap()));
        let before = committed(&heap.segments.arena);
        blocks.iter().for_each(|block| fill(block.as_ptr(), len, 1));
        let faulted = committed(&heap.segments.arena) - before;
        // SAFETY: these are the heap's blocks, which the test has done with.
        blocks.into_iter().for_each(|block| unsafe { heap.free(block) });
        faulted
    };
    assert!(cycle(20_000, 1500) > 0 && committed(&heap.segments.arena) < 12 << 20);
    assert!(cycle(20 << 20, 1) > 0);
    assert_eq!(cycle(20 << 20, 1), 0);
}
