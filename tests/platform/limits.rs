//! Something runs out on one rank. Every rank gets an error, and none crashes or hangs.

use std::fs::File;
use std::io;
use std::process::Command;
use std::time::Duration;

use harness::{Launcher, Output, Setup, job, rank};
use onesided::{Config, ErrorKind, World};

use crate::{cluster, workload};

/// Only for a rank on one of the harness's hosts, whose /dev/shm is its own.
fn resize_dev_shm(size: &str) {
    let options = format!("remount,size={size}");
    assert!(Command::new("mount").args(["-o", &options, "/dev/shm"]).status().unwrap().success());
}

/// Lets this process open only `more` further descriptors, until the result is dropped.
pub fn leave_descriptors(more: usize) -> Vec<File> {
    let limit = libc::rlimit { rlim_cur: 256, rlim_max: 256 };
    // SAFETY: the pointer is valid for the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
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

#[test]
fn a_full_dev_shm_fails_the_window_on_every_rank() {
    let Some(job) = cluster::two_by_two() else { return };
    job.run(|| {
        onesided::run(|world| {
            if world.rank() == 3 {
                resize_dev_shm("48m");
            }
            world.barrier()?;
            let refusal = world.allocate::<u8>(32 << 20).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Resource, "{refusal}");
            assert!(refusal.to_string().contains("/dev/shm"), "{refusal}");
            workload::everything(world, 1)
        })
    });
}

#[test]
fn traffic_goes_on_when_dev_shm_fills_up() {
    let Some(job) = cluster::two_by_two() else { return };
    job.run(|| {
        onesided::run(|world| {
            let mut window = world.expose(vec![0; workload::LEN])?;
            if world.rank() % 2 == 0 {
                resize_dev_shm("48m");
                let mut filler = File::create("/dev/shm/filler").unwrap();
                let full = io::copy(&mut io::repeat(0), &mut filler).unwrap_err();
                assert_eq!(full.kind(), io::ErrorKind::StorageFull);
            }
            world.barrier()?;
            workload::contend(world, &window, 3)?;
            workload::check_totals(world, &mut window, 3)?;
            window.free().map(drop)
        })
    });
}

#[test]
fn a_full_dev_shm_at_start_up_is_an_error_on_every_rank() {
    let Some(job) = cluster::two_by_two() else { return };
    let body = || {
        if rank() >= 2 {
            resize_dev_shm("4k");
        }
        assert!(start().is_none());
    };
    for output in job.keep_alive().try_run(body) {
        let refusals = refusals(&output);
        assert_eq!(refusals.len(), 4, "{output}");
        assert!(refusals.iter().all(|text| text.contains("/dev/shm")), "{output}");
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
fn running_out_of_descriptors_later_fails_the_window_on_every_rank() {
    job(3).only(&[Setup::AUTO]).run(|| {
        onesided::run(|world| {
            let hoard = (world.rank() == 1).then(|| leave_descriptors(0));
            let refusal = world.allocate::<u8>(4 << 20).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Resource, "{refusal}");
            assert!(refusal.to_string().contains("open files"), "{refusal}");
            drop(hoard);
            workload::everything(world, 1)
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
