//! Gather and scatter against loops of single operations, and `.await` against `wait`.

use std::hint::black_box;

use onesided::{Distribution, Op, Result, World};

use crate::clock::medians;
use crate::{ORIGIN, TARGET, judge, show};

const LEN: usize = 1 << 20;
const ACCESSES: usize = 1_000_000;
const TURNS: usize = 5;

/// A million random elements of a cyclic array, reached by one rank and then by both at once. The
/// loops are the best that a program can write: no operation waits, and one flush ends them all.
pub fn against_loops(world: &World) -> Result<()> {
    compare(world, "one rank", if world.rank() == ORIGIN { ACCESSES } else { 0 })?;
    compare(world, "both ranks", ACCESSES)
}

fn compare(world: &World, who: &str, accesses: usize) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(world.rank() as u64);
    let indices = Vec::from_iter((0..accesses).map(|_| rng.usize(..LEN)));
    let (ranks, ones) = (world.size(), vec![1_u64; accesses]);
    let array = world.array::<u64>(LEN, Distribution::Cyclic)?;
    let window = world.allocate::<u64>(LEN / ranks)?.into_locked()?;

    let [looped, scattered] = medians(TURNS, |which| {
        if which == 1 {
            return array.scatter(&indices, &ones, Op::Sum).and_then(|()| array.sync());
        }
        indices.iter().try_for_each(|index| window.add(1, index % ranks, index / ranks))?;
        window.flush_all().and_then(|()| world.barrier())
    })?;

    let mut results = [Vec::new(), Vec::new()];
    let [got, gathered] = medians(TURNS, |which| {
        if which == 1 {
            results[1] = array.gather(&indices)?.wait()?;
        } else {
            results[0] = vec![0; accesses];
            let mut gets = indices.iter().zip(results[0].chunks_mut(1));
            window.scope(|epoch| {
                gets.try_for_each(|(index, result)| epoch.get(result, index % ranks, index / ranks))
            })?;
        }
        world.barrier()
    })?;
    assert!(results[0] == results[1] && !results[0].contains(&0), "the two ways differ");

    if world.rank() == ORIGIN {
        let is_mapped = window.route_to(TARGET)? == onesided::Route::Mapped;
        show(format!("{who}, a million adds: loop"), looped / 1e3, "ms");
        show(format!("{who}, a million adds: scatter"), scattered / 1e3, "ms");
        judge(format!("{who}, scatter / loop"), scattered / looped, "x", 0.33);
        show(format!("{who}, a million gets: loop"), got / 1e3, "ms");
        show(format!("{who}, a million gets: gather"), gathered / 1e3, "ms");
        judge(
            format!("{who}, gather / loop"),
            gathered / got,
            "x",
            if is_mapped { 1.0 } else { 0.5 },
        );
    }
    window.unlock()?.free().and(array.free())
}

/// The window is over the heap, so that no get is done at once.
pub fn await_against_wait(world: &World) -> Result<()> {
    let window = world.expose(vec![7_u8; 4 << 20])?.into_locked()?;
    let tokio = tokio::runtime::Builder::new_current_thread().build().expect("an executor");
    for (len, gets) in [(8, 200), (64 << 10, 50), (4 << 20, 2)] {
        if world.rank() != ORIGIN {
            continue;
        }
        let mut spare = vec![0; len];
        let [waited, awaited] = medians(31, |which| {
            let mut buffer = std::mem::take(&mut spare);
            spare = tokio.block_on(async {
                for _ in 0..gets {
                    let request = window.rget(black_box(buffer), TARGET, 0)?;
                    buffer = if which == 0 { request.wait()? } else { request.await? };
                }
                Result::<_>::Ok(buffer)
            })?;
            Ok(())
        })?;
        assert!(spare.iter().all(|&byte| byte == 7));
        show(format!("get of {len} bytes: wait"), waited / f64::from(gets), "µs");
        judge(format!("get of {len} bytes: await / wait"), awaited / waited, "x", 1.5);
    }
    world.barrier()?;
    window.unlock()?.free().map(drop)
}
