//! Breadth-first search of a random graph, level by level.
//!
//! ```text
//! mpirun -n 4 bfs
//! ```
//!
//! The distances are one array over all ranks. At each level, every rank takes the part of the
//! frontier that it owns and offers the neighbours a distance, of which each keeps the least.

use std::collections::VecDeque;

use onesided::{Distribution, Op, Result};

const VERTICES: usize = 20_000;
const DEGREE: usize = 4;
const SOURCE: usize = 0;
const UNREACHED: u32 = u32::MAX;

fn main() -> Result<()> {
    onesided::run(|world| {
        let mut distance = world.array::<u32>(VERTICES, Distribution::Cyclic)?;
        let vertices: Vec<usize> = distance.local_indices().collect();
        distance.sync_local(|mine| mine.fill(UNREACHED))?;

        let mut discovered = vec![SOURCE];
        let mut level = 0;
        while world.allreduce(discovered.len(), Op::Sum)? > 0 {
            distance.scatter(&discovered, &vec![level; discovered.len()], Op::Min)?;
            discovered = distance.sync_local(|mine| {
                let frontier = vertices.iter().zip(mine).filter(|(_, far)| **far == level);
                frontier.flat_map(|(&vertex, _)| neighbours(vertex)).collect()
            })?;
            level += 1;
        }

        let found = distance.get(0..VERTICES)?.wait()?;
        assert!(found == serial_search(), "the distances differ from a serial search's");
        if world.rank() == 0 {
            let reached = Vec::from_iter(found.into_iter().filter(|&far| far != UNREACHED));
            let farthest = reached.iter().max().unwrap_or(&0);
            println!(
                "{} vertices lie within {farthest} steps, as in a serial search",
                reached.len()
            );
        }
        distance.free()
    })
}

/// The edges that leave `vertex`, drawn by a hash, so that no rank has to store the graph.
fn neighbours(vertex: usize) -> impl Iterator<Item = usize> {
    (vertex * DEGREE..(vertex + 1) * DEGREE).map(|edge| {
        let mixed = (edge + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) % VERTICES
    })
}

fn serial_search() -> Vec<u32> {
    let mut distance = vec![UNREACHED; VERTICES];
    distance[SOURCE] = 0;
    let mut queue = VecDeque::from([SOURCE]);
    while let Some(vertex) = queue.pop_front() {
        for next in neighbours(vertex) {
            if distance[next] == UNREACHED {
                distance[next] = distance[vertex] + 1;
                queue.push_back(next);
            }
        }
    }
    distance
}
