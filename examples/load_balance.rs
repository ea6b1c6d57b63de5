//! Uneven tasks shared out by a counter, with each result sent while the next is computed.
//!
//! ```text
//! mpirun -n 4 load_balance
//! ```
//!
//! A task is a range of numbers, and its result a histogram of the lengths of their Collatz
//! sequences. Rank 0 holds the counter and the total, and computes like every other rank: nobody
//! waits for it to answer.

use std::ops::Range;

use onesided::{Op, Request, Result};

const TASKS: u64 = 100;
const BINS: usize = 400;

/// Later tasks have more numbers.
fn numbers(task: u64) -> Range<u64> {
    1 + 5 * task.pow(2)..1 + 5 * (task + 1).pow(2)
}

fn histogram(numbers: Range<u64>) -> Vec<u64> {
    let next = |&n: &u64| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
    let mut bins = vec![0; BINS];
    for start in numbers {
        bins[std::iter::successors(Some(start), next).count().min(BINS - 1)] += 1;
    }
    bins
}

fn main() -> Result<()> {
    onesided::run(|world| {
        let on_root = |len| if world.rank() == 0 { len } else { 0 };
        let counter = world.allocate::<u64>(on_root(1))?;
        let total = world.allocate::<u64>(on_root(BINS))?;

        let done = counter.lock_all(|counter| {
            total.lock_all(|total| {
                let mut sending = None;
                let mut done = 0_u64;
                while let task @ ..TASKS = counter.fetch_add(1, 0, 0)? {
                    let bins = histogram(numbers(task));
                    // The previous result had all of this task's time to leave.
                    let previous = sending.replace(total.raccumulate(bins, 0, 0, Op::Sum)?);
                    previous.map(Request::wait).transpose()?;
                    done += 1;
                }
                Ok(done)
            })
        })?;

        // A rank gets here once its results have landed, so the total is complete after this.
        let done = world.allgather(done)?;
        if world.rank() == 0 {
            assert_eq!(total.local().to_vec(), histogram(1..numbers(TASKS).start));
            println!("{TASKS} tasks give the right total; per rank: {done:?}");
        }
        counter.free()?;
        total.free()
    })
}
