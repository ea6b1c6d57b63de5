//! Something runs out on one rank. Every rank gets an error, and none crashes or hangs.

use std::fs::File;
use std::time::Duration;

use harness::{Launcher, Output, Setup, job, rank};
use onesided::{Config, ErrorKind, Result, World};

use crate::workload;

/// Lets this process open only `more` further descriptors, until the result is dropped.
pub fn leave_descriptors(more: usize) -> Vec<File> {
    set_limit(libc::RLIMIT_NOFILE, 256);
    let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    hoard.truncate(hoard.len() - more);
    hoard
}

/// Starts up, and prints how that went for [`refusals`].
fn start() -> Option<World> {
    World::init(&Config::new()).inspect_err(|error| println!("refused: {error}")).ok()
}

fn refusals(output: &Output) -> Vec<&str> {
    output.stdout.lines().filter_map(|line| line.strip_prefix("refused: ")).collect()
}

fn set_limit(resource: libc::__rlimit_resource_t, most: usize) {
    let limit = libc::rlimit { rlim_cur: most as _, rlim_max: most as _ };
    // SAFETY: the pointer is valid for the call.
    assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
}

/// Checks that a window in which only rank 1 has `bytes` is refused on all, and harms nothing.
fn assert_refused(world: &World, bytes: usize, words: &str) -> Result<()> {
    let refusal = world.allocate::<u8>(if world.rank() == 1 { bytes } else { 8 }).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Resource, "{refusal}");
    assert!(refusal.to_string().contains(words), "{refusal}");
    workload::everything(world, 1)
}

#[test]
fn memory_that_one_rank_is_refused_fails_the_window_on_every_rank() {
    job(3).only(&[Setup::AUTO, Setup::AUTO_TCP]).run(|| {
        onesided::run(|world| {
            assert_refused(world, 1 << 45, "bytes")?;
            // Where memory is mapped, it is a neighbour that finds no room for it.
            let short = if harness::setup() == Setup::AUTO { 2 } else { 1 };
            if world.rank() == short {
                let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
                let pages: usize = statm.split(' ').next().unwrap().parse().unwrap();
                set_limit(libc::RLIMIT_AS, pages * rustix::param::page_size() + (512 << 20));
            }
            assert_refused(world, 1 << 30, "cannot map")
        })
    });
}

#[test]
fn a_file_size_limit_bounds_the_memory_in_use_and_raises_no_signal() {
    job(3).only(&[Setup::AUTO]).run(|| {
        set_limit(libc::RLIMIT_FSIZE, 12 << 20);
        onesided::run(|world| {
            (1..100).try_for_each(|step| world.allocate::<u8>(step * 100_000)?.free())?;
            assert_refused(world, 12 << 20, "ulimit -f")
        })
    });
}

#[test]
fn a_rank_with_little_shared_memory_answers_the_long_gets_of_one_with_much() {
    job(2).only(&[Setup::AUTO]).env("ONESIDED_ROUTE", "framed").run(|| {
        if rank() == 1 {
            set_limit(libc::RLIMIT_FSIZE, 4 << 20);
        }
        onesided::run(|world| {
            let numbered = Vec::from_iter(0..1_u64 << 18);
            let (window, peer) = (world.expose(numbered.clone())?, 1 - rank());
            let read = window.lock_all(|epoch| epoch.rget(vec![0; 1 << 18], peer, 0)?.wait())?;
            assert!(read == numbered);
            window.free().map(drop)
        })
    });
}

#[test]
fn traffic_goes_on_when_shared_memory_is_used_up() {
    job(4).only(&[Setup::AUTO]).run(|| {
        set_limit(libc::RLIMIT_FSIZE, 4 << 20);
        onesided::run(|world| {
            let mut window = world.expose(vec![0; workload::LEN])?;
            let hoard: Vec<_> = std::iter::from_fn(|| world.memory::<u8>(4096).ok()).collect();
            assert!((1..1024).contains(&hoard.len()));
            workload::contend(world, &window, 3)?;
            workload::check_totals(world, &mut window, 3)?;
            window.free().map(drop)
        })
    });
}

#[test]
fn a_file_size_limit_that_leaves_no_room_to_start_is_an_error_on_every_rank() {
    // One is too small for the arena, and the other for its rings.
    for bytes in [2048, 65536] {
        let body = || {
            // SAFETY: ignoring a signal is always sound. Hydra sends this one when a rank leaves.
            unsafe { libc::signal(libc::SIGUSR1, libc::SIG_IGN) };
            if rank() == 1 {
                set_limit(libc::RLIMIT_FSIZE, bytes);
            }
            assert!(start().is_none());
        };
        let job = job(3).only(&[Setup::AUTO]).launcher(Launcher::Mpich).keep_alive();
        for output in job.try_run(body) {
            let named = refusals(&output).iter().filter(|text| text.contains("ulimit -f")).count();
            assert_eq!(named, 3, "{output}");
        }
    }
}

#[test]
fn too_few_descriptors_at_start_up_are_an_error_on_every_rank() {
    let job = job(3)
        .only(&[Setup::AUTO])
        .launcher(Launcher::Mpich)
        .limit(Duration::from_secs(30))
        .keep_alive();
    let mut refused = 0;
    for spare in (1..48).step_by(3) {
        let body = || {
            // SAFETY: ignoring a signal is always sound. Hydra sends this one when a rank leaves.
            unsafe { libc::signal(libc::SIGUSR1, libc::SIG_IGN) };
            let _hoard = (rank() == 1).then(|| leave_descriptors(spare));
            start().map_or(Ok(()), World::finalize)
        };
        for output in job.try_run(body) {
            let count = refusals(&output).len();
            assert!(count == 3 || count == 0 && output.status.success(), "{spare} spare: {output}");
            refused += count / 3;
        }
    }
    assert!((1..16).contains(&refused), "{refused} of 16 were refused: no limit was crossed");
}

#[test]
fn a_window_on_one_host_needs_no_descriptor() {
    job(3).only(&[Setup::AUTO]).run(|| {
        onesided::run(|world| {
            let _hoard = leave_descriptors(0);
            let mut window = world.allocate(workload::LEN)?;
            workload::exchange(world, &mut window, 7)?;
            window.free()
        })
    });
}

#[test]
fn running_out_of_descriptors_for_a_connection_ends_the_job_with_a_message() {
    for short_rank in [0, 3] {
        let body = || {
            onesided::run(|world| {
                let window = world.allocate::<u64>(1)?;
                let _hoard = (world.rank() == short_rank).then(|| leave_descriptors(0));
                // At 8 ranks, no collective has connected these two yet.
                world.barrier()?;
                if world.rank() == 0 {
                    window.lock_all(|epoch| epoch.fetch_add(1, 3, 0))?;
                }
                window.free()
            })
        };
        for output in job(8).only(&[Setup::AUTO_TCP]).limit(Duration::from_secs(30)).try_run(body) {
            assert!(!output.status.success(), "{output}");
            assert!(output.to_string().contains("open files"), "{output}");
        }
    }
}
