//! What a rank pays as the job grows.

use std::time::Instant;

use harness::{Setup, job, process};
use onesided::{Config, Result, World};

use crate::workload;

const SETUPS: &[Setup] = &[Setup::AUTO, Setup::AUTO_TCP, Setup::RDMA_TCP];

/// The costs to one rank, in microseconds, KiB and descriptors.
const COSTS: [&str; 5] = ["start-up µs", "window µs", "fence µs", "private KiB", "descriptors"];

/// Has rank 0 print the median over the ranks of each of the [`COSTS`].
fn measure(repeats: u32) -> Result<()> {
    let private = || process::memory_bytes("Anonymous") + process::memory_bytes("Pss_Shmem");
    let (memory, descriptors, start) = (private(), process::open_descriptors(), Instant::now());
    let world = World::init(&Config::new())?;
    let start_up = start.elapsed().as_micros() as usize;

    let time = |step: &mut dyn FnMut() -> Result<()>| -> Result<usize> {
        step()?;
        let start = Instant::now();
        (0..repeats).try_for_each(|_| step())?;
        Ok((start.elapsed() / repeats).as_micros() as usize)
    };
    let creation = time(&mut || world.allocate::<u64>(512)?.free())?;
    let mut window = world.allocate::<u64>(512)?;
    let next = (world.rank() + 1) % world.size();
    // One epoch is two fences.
    let fence = time(&mut || window.fence(|epoch| epoch.put(&[1][..], next, 0)))? / 2;

    let memory = private().saturating_sub(memory) / 1024;
    let descriptors = process::open_descriptors() - descriptors;
    for cost in [start_up, creation, fence, memory, descriptors] {
        let mut all = world.allgather(cost)?;
        all.sort_unstable();
        if world.rank() == 0 {
            println!("{}", all[all.len() / 2]);
        }
    }
    window.free()?;
    world.finalize()
}

fn costs(ranks: usize, setup: Setup, repeats: u32) -> Vec<usize> {
    let outputs = job(ranks).only(&[setup]).run(|| measure(repeats));
    outputs.iter().flat_map(|output| output.stdout.lines().map(|l| l.parse().unwrap())).collect()
}

#[test]
fn descriptors_grow_with_the_peers_in_use_and_not_with_the_job() {
    // Going from 4 to 16 ranks adds two rounds to a barrier, each with two peers. UCX holds a
    // socket for each direction.
    let allowances = [(Setup::AUTO, 0), (Setup::AUTO_TCP, 8)];
    let measured = allowances.map(|(setup, _)| [4, 16].map(|ranks| costs(ranks, setup, 2)));
    for ((setup, allowance), [few, many]) in allowances.into_iter().zip(measured) {
        if let (Some(few), Some(many)) = (few.last(), many.last()) {
            assert!(*many <= few + allowance, "{}: from {few} to {many}", setup.name);
        }
    }
}

#[test]
#[ignore = "a measurement"]
fn table_of_costs() {
    println!("| setup | ranks | {} |", COSTS.join(" | "));
    for &setup in SETUPS {
        for ranks in [4, 16, 64] {
            let costs: Vec<_> = costs(ranks, setup, 20).iter().map(usize::to_string).collect();
            println!("| {} | {ranks} | {} |", setup.name, costs.join(" | "));
        }
    }
}

#[test]
#[ignore = "takes a minute"]
fn sixty_four_ranks_get_exact_totals() {
    job(64).only(SETUPS).run(|| onesided::run(|world| workload::everything(world, 1)));
}

#[test]
#[ignore = "takes a minute"]
fn sixty_four_ranks_finish_the_examples() {
    let (job, file) = (job(64).only(SETUPS), tempfile::NamedTempFile::new().unwrap());
    let edges = (0..2000).map(|vertex| format!("{vertex} {}\n", vertex * 7 % 2000));
    std::fs::write(&file, String::from_iter(edges)).unwrap();
    for source in std::fs::read_dir("examples").unwrap().map(|entry| entry.unwrap().path()) {
        // The example of agents starts processes of its own.
        if source.extension().is_some_and(|extension| extension == "rs")
            && !source.ends_with("kv_cache.rs")
        {
            let name = source.file_stem().unwrap().to_str().unwrap();
            let arguments =
                ["components", "histogram", "ngrams"].contains(&name).then(|| file.path());
            for output in job.program(harness::example(name), arguments) {
                println!("{name}, {}: {:.1?}", output.setup.name, output.assert_success().elapsed);
            }
        }
    }
}
