//! Whom a rank sends letters to, and which way an item takes.
//!
//! Ranks are numbers of a few digits, and neighbours differ in one. Each hop puts a digit right.

/// Up to this many ranks, a number has one digit, and all ranks are neighbours.
pub(super) const DIRECT: usize = 64;
/// Past that, a digit has at most so many bits.
const DIGIT_BITS: u32 = 5;

pub(super) struct Grid {
    pub me: usize,
    pub ranks: usize,
    /// The most that an item takes.
    pub hops: u32,
    bits: u32,
    /// The rank at the end of each lane, in order. This one is among them.
    pub neighbours: Vec<usize>,
    /// The lane that gives a digit a value, by `digit << bits | value`.
    lanes: Vec<usize>,
}

impl Grid {
    pub fn new(me: usize, ranks: usize) -> Self {
        let width = ranks.next_power_of_two().ilog2().max(1);
        let hops = if ranks <= DIRECT { 1 } else { width.div_ceil(DIGIT_BITS) };
        let bits = width.div_ceil(hops);
        let with = |digit, value: usize| me & !mask(bits, digit) | value << (digit * bits);
        let all = (0..hops).flat_map(|digit| (0..1 << bits).map(move |value| with(digit, value)));
        let mut neighbours = Vec::from_iter(all.clone().filter(|&rank| rank < ranks));
        neighbours.sort_unstable();
        neighbours.dedup();
        let lanes = all.map(|rank| neighbours.partition_point(|&other| other < rank)).collect();
        Self { me, ranks, hops, bits, neighbours, lanes }
    }

    /// The first step towards `rank`. The order of the digits keeps every step inside the group,
    /// whose last row may be short.
    #[inline]
    pub fn lane_to(&self, rank: usize) -> usize {
        let bit = match rank ^ self.me {
            0 => 0,
            differing if rank < self.me => differing.ilog2(),
            differing => differing.trailing_zeros(),
        };
        let digit = bit / self.bits;
        let value = (rank & mask(self.bits, digit)) >> (digit * self.bits);
        self.lanes[(digit as usize) << self.bits | value]
    }

    /// The lane to this rank's parent in a tree of lanes, whose root is rank 0.
    pub fn parent(&self) -> Option<usize> {
        self.parent_of(self.me).map(|rank| self.lane_to(rank))
    }

    /// The lanes to its children.
    pub fn children(&self) -> Vec<usize> {
        let is_child = |&lane: &usize| self.parent_of(self.neighbours[lane]) == Some(self.me);
        (0..self.neighbours.len()).filter(is_child).collect()
    }

    fn parent_of(&self, rank: usize) -> Option<usize> {
        (rank > 0).then(|| rank & !mask(self.bits, rank.trailing_zeros() / self.bits))
    }
}

fn mask(bits: u32, digit: u32) -> usize {
    ((1 << bits) - 1) << (digit * bits)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Grid;

    proptest! {
        #[test]
        fn an_item_arrives_within_the_hops(
            ranks in prop_oneof![1..200_usize, 1..100_000_usize],
            ends: [prop::sample::Index; 2],
        ) {
            let [mut at, to] = ends.map(|end| end.index(ranks));
            for _ in 0..Grid::new(at, ranks).hops {
                let grid = Grid::new(at, ranks);
                let next = grid.neighbours[grid.lane_to(to)];
                prop_assert!(Grid::new(next, ranks).neighbours.contains(&at));
                at = next;
            }
            prop_assert_eq!(at, to);
        }
    }

    #[test]
    fn the_tree_has_every_rank_once() {
        for ranks in [1, 2, 64, 65, 1025] {
            let mut reached = vec![0];
            for place in 0..ranks {
                let grid = Grid::new(reached[place], ranks);
                for child in grid.children().into_iter().map(|lane| grid.neighbours[lane]) {
                    let below = Grid::new(child, ranks);
                    assert_eq!(below.neighbours[below.parent().unwrap()], grid.me);
                    reached.push(child);
                }
            }
            reached.sort_unstable();
            assert!(reached.into_iter().eq(0..ranks));
        }
    }
}
