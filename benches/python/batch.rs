//! The Rust rows of `batch.py`, which describes the work and reads the output.

use std::time::Instant;

const GETS: usize = 10_000;
const TABLE: usize = 1 << 16;
const STEP: usize = 40_503;
const ROUNDS: usize = 300;

fn main() -> onesided::Result<()> {
    onesided::run(|world| {
        let mut window = world.allocate::<u64>(TABLE)?;
        window.with_local(|table| table.iter_mut().zip(0..).for_each(|(word, i)| *word = i))?;
        world.barrier()?;
        if world.rank() == 0 {
            let local: Vec<usize> = (0..GETS).collect();
            let remote: Vec<usize> = local.iter().map(|i| i * STEP % TABLE).collect();
            let lengths = vec![1; GETS];
            let prepare = || window.prepare(1, &local, &remote, &lengths, GETS);
            let prepared = prepare()?;
            for (name, is_prepared) in [("Rust", false), ("Rust, prepared", true)] {
                let (mut result, mut seconds) = (vec![0; GETS], Vec::new());
                result = window.lock_all(|epoch| {
                    for _ in 0..ROUNDS {
                        let start = Instant::now();
                        let batch = if is_prepared { &prepared } else { &prepare()? };
                        result = epoch.rget_batch(batch, result)?.wait()?;
                        seconds.push(start.elapsed().as_secs_f64());
                    }
                    Ok(result)
                })?;
                assert!(result.iter().zip(&remote).all(|(&got, &at)| got == at as u64));
                seconds.sort_by(f64::total_cmp);
                println!("{name}\t{}", seconds[ROUNDS / 2]);
            }
        }
        world.barrier()?;
        window.free()
    })
}
