//! The irregular kernels on onesided: `irregular KERNEL ITEMS`, with so many items on each rank.
//!
//! It prints the best time for an item in nanoseconds, the bytes that the kernel added to a rank's
//! peak memory, and a checksum. `buckets.c` does the same work on the same numbers.

use std::fs;
use std::time::Instant;

use onesided::{Distribution, Map, Op, Result, World};

/// The elements that each rank has, as in the kernels of the bale suite.
const BINS: usize = 1000;
const TABLE: usize = 100_000;
const DEGREE: usize = 16;
/// Calls that return their answers are made for so many items at a time.
const SLICE: usize = 1 << 16;
const REPEATS: usize = 3;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [kernel, items] = &arguments[..] else { panic!("usage: irregular KERNEL ITEMS") };
    let items: usize = items.parse().expect("ITEMS is a number");
    onesided::run(|world| {
        let numbers = (world.rank() * items..).take(items).map(scramble);
        let bench = Bench { world, items };
        match kernel.split_once('-').unwrap_or((kernel, "")) {
            ("histogram", way) => bench.histogram(numbers, way == "array"),
            ("gather", way) => bench.gather(numbers, way == "array"),
            ("insert", "") => bench.insert(&Vec::from_iter(numbers)),
            ("lookup", "") => bench.lookup(&Vec::from_iter(numbers)),
            ("search", way) => bench.search(numbers, way == "unordered"),
            _ => panic!("there is no kernel {kernel}"),
        }
    })
}

fn scramble(number: usize) -> u64 {
    let mut bits = (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

fn peak_memory() -> usize {
    let status = fs::read_to_string("/proc/self/status").expect("Linux has it");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    1024 * peak.and_then(|peak| peak.trim().parse::<usize>().ok()).expect("it has a peak")
}

fn checksum(values: impl IntoIterator<Item = u64>) -> u64 {
    let term = |(place, value): (u64, u64)| value.wrapping_mul(place);
    (1..).zip(values).map(term).fold(0, u64::wrapping_add)
}

struct Bench<'a> {
    world: &'a World,
    items: usize,
}

impl Bench<'_> {
    /// Times `kernel`. Afterwards `check` gives this rank's checksum, and resets the `state`.
    fn measure<S>(
        &self,
        mut state: S,
        mut kernel: impl FnMut(&mut S) -> Result<()>,
        mut check: impl FnMut(&mut S) -> Result<u64>,
    ) -> Result<()> {
        fs::write("/proc/self/clear_refs", "5").expect("Linux resets the peak");
        let (world, before, mut best, mut sum) = (self.world, peak_memory(), f64::MAX, 0);
        for _ in 0..REPEATS {
            world.barrier()?;
            let start = Instant::now();
            kernel(&mut state)?;
            best = best.min(world.allreduce(start.elapsed().as_secs_f64(), Op::Max)?);
            sum = world.allreduce(check(&mut state)?, Op::Sum)?;
        }
        if let Some(bytes) = world.reduce(peak_memory() - before, Op::Max, 0)? {
            println!("{} {bytes} {sum}", best * 1e9 / self.items as f64);
        }
        Ok(())
    }

    fn indices(&self, numbers: impl Iterator<Item = u64>, each: usize) -> Vec<usize> {
        numbers.map(|number| number as usize % (each * self.world.size())).collect()
    }

    fn histogram(&self, numbers: impl Iterator<Item = u64>, by_array: bool) -> Result<()> {
        let (world, indices) = (self.world, self.indices(numbers, BINS));
        if by_array {
            let (counts, ones) =
                (world.array(BINS * world.size(), Distribution::Block)?, vec![1; SLICE]);
            return self.measure(
                counts,
                |counts| {
                    let add = |some: &[usize]| counts.scatter(some, &ones[..some.len()], Op::Sum);
                    indices.chunks(SLICE).try_for_each(add).and_then(|()| counts.sync())
                },
                |counts| counts.sync_local(|mine| checksum(mine.iter_mut().map(std::mem::take))),
            );
        }
        let mut mailbox = world.mailbox::<u32>()?;
        self.measure(
            vec![0; BINS],
            |counts| {
                mailbox.exchange(
                    |out| indices.iter().try_for_each(|it| out.send(it / BINS, (it % BINS) as u32)),
                    |bin, _| {
                        counts[bin as usize] += 1;
                        Ok(())
                    },
                )
            },
            |counts| Ok(checksum(counts.iter_mut().map(std::mem::take))),
        )
    }

    fn gather(&self, numbers: impl Iterator<Item = u64>, by_array: bool) -> Result<()> {
        let (world, indices) = (self.world, self.indices(numbers, TABLE));
        let (me, found) = (world.rank(), vec![1; self.items]);
        let table = Vec::from_iter((me * TABLE..).take(TABLE).map(scramble));
        let check = |found: &mut Vec<u64>| Ok(checksum(found.iter_mut().map(std::mem::take)));
        if by_array {
            let mut array = world.array(TABLE * world.size(), Distribution::Block)?;
            array.sync_local(|mine| mine.copy_from_slice(&table))?;
            let gather = |found: &mut Vec<u64>| {
                indices.chunks(SLICE).zip(found.chunks_mut(SLICE)).try_for_each(|(some, found)| {
                    array.gather(some)?.wait().map(|values| found.copy_from_slice(&values))
                })
            };
            return self.measure(found, gather, check);
        }
        // A question is a position, an offset and its sender. An answer is a position and a value.
        const ANSWER: u32 = 1 << 31;
        let mut mailbox = world.mailbox::<[u32; 3]>()?;
        let gather = |found: &mut Vec<u64>| {
            let mut questions = (0..).zip(&indices);
            mailbox.exchange(
                |out| {
                    questions.try_for_each(|(at, it)| {
                        out.send(it / TABLE, [at, (it % TABLE) as u32, me as u32])
                    })
                },
                |[at, low, high], out| {
                    if at & ANSWER == 0 {
                        let value = table[low as usize];
                        return out.send(
                            high as usize,
                            [at | ANSWER, value as u32, (value >> 32) as u32],
                        );
                    }
                    found[(at ^ ANSWER) as usize] = u64::from(high) << 32 | u64::from(low);
                    Ok(())
                },
            )
        };
        self.measure(found, gather, check)
    }

    fn filled(&self, keys: &[u64]) -> Result<Map<u64, u64>> {
        let mut map = self.world.map()?;
        map.insert(keys, keys).and_then(|()| map.sync()).map(|()| map)
    }

    fn insert(&self, keys: &[u64]) -> Result<()> {
        self.measure(
            None,
            |kept| self.filled(keys).map(|map| *kept = Some(map)),
            |kept| {
                let map = kept.take().expect("the kernel has run");
                let sum = map.local().map(|(_, value)| value).fold(0, u64::wrapping_add);
                map.free().map(|()| sum)
            },
        )
    }

    fn lookup(&self, keys: &[u64]) -> Result<()> {
        let map = self.filled(keys)?;
        // A neighbour's pages count as this rank's memory once they are read, so that comes first.
        keys.chunks(SLICE / 64).try_for_each(|some| map.get(some).map(drop))?;
        self.measure(
            vec![1; self.items],
            |found| {
                for (some, found) in keys.chunks(SLICE).zip(found.chunks_mut(SLICE)) {
                    found.iter_mut().zip(map.get(some)?).for_each(|(to, it)| *to = it.unwrap_or(0));
                }
                Ok(())
            },
            |found| Ok(checksum(found.iter_mut().map(std::mem::take))),
        )?;
        map.free()
    }

    /// An item is an edge. The search takes a drain for each level, or if `is_unordered` one for all.
    fn search(&self, numbers: impl Iterator<Item = u64>, is_unordered: bool) -> Result<()> {
        let (world, vertices) = (self.world, (self.items / DEGREE) as u32);
        let edges = Vec::from_iter(
            self.indices(numbers, vertices as usize).into_iter().map(|to| to as u32),
        );
        let leaving = |vertex: u32| {
            let edges = edges[vertex as usize * DEGREE..][..DEGREE].iter();
            edges.map(move |to| ((to / vertices) as usize, to % vertices))
        };
        let depths = vec![u32::MAX; vertices as usize];
        let check = |depths: &mut Vec<u32>| {
            Ok(checksum(depths.iter_mut().map(|it| std::mem::replace(it, u32::MAX).into())))
        };
        if is_unordered {
            let mut mailbox = world.mailbox::<[u32; 2]>()?;
            let search = |depths: &mut Vec<u32>| {
                mailbox.send(0, [0, 0])?;
                mailbox.drain(|[vertex, depth], out| {
                    if depth >= depths[vertex as usize] {
                        return Ok(());
                    }
                    depths[vertex as usize] = depth;
                    leaving(vertex).try_for_each(|(rank, to)| out.send(rank, [to, depth + 1]))
                })
            };
            return self.measure(depths, search, check);
        }
        let mut mailbox = world.mailbox::<u32>()?;
        let search = |depths: &mut Vec<u32>| {
            let (mut frontier, mut next, mut depth) = (Vec::new(), Vec::new(), 0);
            if world.rank() == 0 {
                (frontier, depths[0]) = (vec![0], 0);
            }
            while world.allreduce(frontier.len(), Op::Sum)? > 0 {
                depth += 1;
                mailbox.exchange(
                    |out| {
                        for vertex in frontier.drain(..) {
                            leaving(vertex).try_for_each(|(rank, to)| out.send(rank, to))?;
                        }
                        Ok(())
                    },
                    |vertex, _| {
                        if depths[vertex as usize] == u32::MAX {
                            depths[vertex as usize] = depth;
                            next.push(vertex);
                        }
                        Ok(())
                    },
                )?;
                std::mem::swap(&mut frontier, &mut next);
            }
            Ok(())
        };
        self.measure(depths, search, check)
    }
}
