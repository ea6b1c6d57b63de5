//! A job is closed to the ranks of any other.

use std::mem::ManuallyDrop;
use std::thread;
use std::time::Duration;

use harness::{Setup, job};
use onesided::{Config, Result, World};

#[test]
fn a_message_of_another_job_that_reaches_a_ranks_port_is_ignored() {
    job(2).only(&[Setup::AUTO_TCP]).run(|| {
        onesided::run(|outer| {
            let (rank, mut exchanged) = (outer.rank(), Vec::new());
            let job = World::init_with(&Config::new(), rank, 2, |mine, all| {
                all.copy_from_slice(&outer.allgatherv(mine)?.concat());
                exchanged.push(all.to_vec());
                Ok(())
            })?;
            // The last exchange has the addresses. Rank 0 gets those of the first job, as if it had
            // slept while that took over its partner's port.
            let (pair, mut left) = (outer.subgroup(&[0, 1], 1)?, exchanged.len());
            let stale = thread::spawn(move || {
                let config = Config::new().timeout(Duration::from_millis(300));
                let world = World::init_with(&config, rank, 2, |mine, all| {
                    all.copy_from_slice(&pair.allgatherv(mine)?.concat());
                    left -= 1;
                    if left == 0 && rank == 0 {
                        all[mine.len()..].copy_from_slice(&exchanged.pop().unwrap()[mine.len()..]);
                    }
                    Ok(())
                })?;
                ManuallyDrop::new(world).allgather(666_u64)
            });
            // Its partner gets no message, and so never finishes its start-up.
            if rank == 0 {
                stale.join().unwrap().expect_err("the ranks of the first job answered");
            }
            outer.barrier()?;
            assert_eq!(job.allgather(rank as u64)?, [0, 1]);
            job.finalize()?;
            Result::<()>::Ok(())
        })
    });
}
