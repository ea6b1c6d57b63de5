//! How much of the system's memory a rank holds.

use std::fs;
use std::os::unix::fs::MetadataExt;

use harness::{Setup, job, process};
use onesided::Result;

/// The pages of this rank's arena, in bytes.
fn committed() -> usize {
    let descriptors = process::descriptors("self");
    let (arena, _) = descriptors.iter().find(|(_, file)| file.contains("memfd:onesided")).unwrap();
    fs::metadata(format!("/proc/self/fd/{arena}")).unwrap().blocks() as usize * 512
}

#[test]
fn a_quiet_ring_costs_one_page() {
    const RANKS: usize = 8;
    job(RANKS).only(&[Setup::AUTO]).run(|| {
        onesided::run(|world| {
            let window = world.expose(vec![0u64; RANKS])?;
            window.lock_all(|epoch| {
                (0..RANKS * 100).try_for_each(|step| epoch.fetch_add(1, step % RANKS, 0).map(drop))
            })?;
            world.barrier()?;
            assert!(committed() <= 2 * RANKS * rustix::param::page_size(), "{}", committed());
            window.free().map(drop)
        })
    });
}

#[test]
fn memory_is_committed_by_touching_it_and_returned_by_freeing_it() {
    const LITTLE: usize = 1 << 20;
    job(2).only(&[Setup::AUTO]).run(|| {
        onesided::run(|world| -> Result<()> {
            let mut window = world.allocate::<u8>(256 << 20)?;
            let buffers = (0..1000).map(|_| world.memory::<u8>(100_000));
            let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
            assert!(committed() < LITTLE, "{}", committed());

            window.with_local(|memory| memory[..8 << 20].fill(1))?;
            buffers.iter_mut().for_each(|buffer| buffer.fill(1));
            assert!((108_000_000..120_000_000).contains(&committed()), "{}", committed());

            drop(buffers);
            window.free()?;
            assert!(committed() < LITTLE, "{}", committed());
            Ok(())
        })
    });
}
