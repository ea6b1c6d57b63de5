//! The geometry of arrays, against counting by hand.

use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::*;

use super::partition::{Distribution, Partition};

/// The coordinates in a box of strided ranges, in row-major order.
fn points(sides: &[(Range<usize>, usize)]) -> Vec<Vec<usize>> {
    sides.iter().fold(vec![Vec::new()], |points, (range, step)| {
        let along = |point: &Vec<usize>| {
            Vec::from_iter(range.clone().step_by(*step).map(|at| [&point[..], &[at]].concat()))
        };
        points.iter().flat_map(along).collect()
    })
}

fn unit_steps(tile: &[Range<usize>]) -> Vec<(Range<usize>, usize)> {
    tile.iter().map(|range| (range.clone(), 1)).collect()
}

fn distributions() -> impl Strategy<Value = Distribution> {
    prop::sample::select(&[Distribution::Block, Distribution::Cyclic][..])
}

proptest! {
    #[test]
    fn every_element_has_one_place(
        shape in prop::collection::vec(0..8_usize, 1..4),
        distribution in distributions(),
        ranks in 1..13_usize,
    ) {
        let partition = Partition::new(&shape, distribution, ranks).unwrap();
        let mut places = BTreeMap::new();
        for rank in 0..ranks {
            for (offset, point) in points(&partition.owned_by(rank)).into_iter().enumerate() {
                prop_assert_eq!(partition.locate(&point).unwrap(), (rank, offset));
                prop_assert!(places.insert(point, (rank, offset)).is_none());
            }
        }
        prop_assert_eq!(places.len(), partition.len());
        for (flat, place) in places.into_values().enumerate() {
            prop_assert_eq!(partition.locate(&[flat]).unwrap(), place);
        }
    }

    #[test]
    fn the_pieces_of_a_tile_cover_it_once(
        sides in prop::collection::vec((0..4_usize, 0..7_usize, 0..3_usize), 1..4),
        distribution in distributions(),
        ranks in 1..13_usize,
        limit in 1..40_usize,
    ) {
        let shape = Vec::from_iter(sides.iter().map(|(before, len, after)| before + len + after));
        let tile = Vec::from_iter(sides.iter().map(|&(before, len, _)| before..before + len));
        let partition = Partition::new(&shape, distribution, ranks).unwrap();
        let mut places = vec![None; partition.measure(&tile).unwrap()];
        for piece in partition.shares(&tile).into_iter().flat_map(|share| share.split(limit)) {
            prop_assert!(piece.len() <= limit);
            let (start, layout) = piece.at_owner(1).unwrap();
            let mut cursor = crate::data::Shape::repeat(&layout, 1).unwrap().cursor();
            piece.for_each_run(1, |run| {
                for position in run {
                    let offset = start + cursor.next_block(1).unwrap().0 as usize;
                    assert!(places[position].replace((piece.rank, offset)).is_none());
                }
            });
        }
        let expected = points(&unit_steps(&tile)).into_iter().map(|at| partition.locate(&at).ok());
        prop_assert_eq!(places, Vec::from_iter(expected));
    }

    #[test]
    fn indices_of_any_size_find_their_owner(len in 1..1_usize << 34, part in 0.0..1.0, ranks in 1..5000_usize) {
        let (index, block) = ((len as f64 * part) as usize, len.div_ceil(ranks));
        let locate = |how| Partition::new(&[len], how, ranks).unwrap().locate(&[index]).unwrap();
        prop_assert_eq!(locate(Distribution::Block), (index / block, index % block));
        prop_assert_eq!(locate(Distribution::Cyclic), (index % ranks, index / ranks));
    }
}

#[test]
fn tiles_are_as_square_as_the_ranks_allow() {
    let tile_of_rank_0 = |shape: &[usize], ranks| {
        let owned = Partition::new(shape, Distribution::Block, ranks).unwrap().owned_by(0);
        Vec::from_iter(owned.into_iter().map(|(range, _)| range.len()))
    };
    assert_eq!(tile_of_rank_0(&[120, 120], 2), [60, 120]);
    assert_eq!(tile_of_rank_0(&[120, 120], 12), [40, 30]);
    assert_eq!(tile_of_rank_0(&[80_000, 64], 8), [10_000, 64]);
}
