//! Windows added to a program that already uses MPI through rsmpi.
//!
//! ```text
//! mpirun -n 4 onesided-rsmpi-example
//! ```
//!
//! The runtime starts over the program's own communicator. Then every other rank draws tickets
//! from rank 0, while rank 0 sits in an MPI barrier and knows nothing of it.

use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives};
use onesided::{Config, Result, World};

const DRAWS: u64 = 100;

fn main() -> Result<()> {
    // The runtime's progress thread never calls MPI.
    let (universe, _) =
        mpi::initialize_with_threading(mpi::Threading::Funneled).expect("MPI starts once");
    let comm = universe.world();
    let (rank, size) = (comm.rank() as usize, comm.size() as usize);

    let world = World::init_with(&Config::new(), rank, size, |mine, all| {
        comm.all_gather_into(mine, all);
        Ok(())
    })?;

    let counter = world.allocate::<u64>(if rank == 0 { 1 } else { 0 })?;
    let draws = if rank == 0 { 0 } else { DRAWS };
    let mine: u64 = counter.lock_all(|epoch| (0..draws).map(|_| epoch.fetch_add(1, 0, 0)).sum())?;
    comm.barrier();

    // Each ticket went to exactly one rank.
    let (tickets, mut sum) = (DRAWS * (size as u64 - 1), 0_u64);
    comm.all_reduce_into(&mine, &mut sum, SystemOperation::sum());
    assert_eq!(sum, (0..tickets).sum());
    if rank == 0 {
        assert_eq!(counter.local().load(0)?, tickets);
        println!("{tickets} tickets were each drawn once");
    }

    counter.free()?;
    world.finalize()
}
