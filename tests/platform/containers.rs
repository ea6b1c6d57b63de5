//! Ranks in namespaces of their own, and with little room in /dev/shm.

use std::process::Command;

use harness::{Hosts, Launcher, Setup, job};
use onesided::{Result, Route};

use crate::{cluster, workload};

#[test]
fn ranks_in_separate_user_namespaces_share_memory() {
    if !Hosts::possible() {
        return;
    }
    let with_processes = ["unshare", "-Ur", "--pid", "--mount-proc", "--kill-child"];
    for container in [&["unshare", "-Uc"][..], &with_processes] {
        let job = job(3).only(&[Setup::AUTO]).launcher(Launcher::Mpich).inside(container);
        let body = || {
            onesided::run(|world| {
                assert!((0..3).all(|peer| world.route_to(peer).unwrap().0 == Route::Mapped));
                let mut window = world.allocate_shared(workload::LEN)?;
                workload::exchange(world, &mut window, 7)?;
                window.free()?;
                workload::everything(world, 3)
            })
        };
        for output in job.run(body) {
            assert_eq!(output.stderr, "", "{output}");
        }
    }
}

#[test]
fn ranks_of_one_host_that_cannot_share_memory_say_so_once() {
    if !Hosts::possible() {
        return;
    }
    let own_dev_shm =
        ["unshare", "-m", "sh", "-c", r#"mount -t tmpfs shm /dev/shm && exec "$@""#, "sh"];
    let job = job(3).only(&[Setup::AUTO]).launcher(Launcher::Mpich).inside(&own_dev_shm);
    for output in job.run(|| onesided::run(|world| workload::everything(world, 1))) {
        assert!(output.stderr.contains("ranks 0 and 1 are on one host but cannot"), "{output}");
        assert_eq!(output.stderr.lines().count(), 1, "{output}");
    }
}

#[test]
fn a_job_needs_no_room_in_dev_shm() {
    let Some(job) = cluster::two_by_two() else { return };
    let body = || -> Result<()> {
        // This host's /dev/shm is its own.
        let remount = Command::new("mount").args(["-o", "remount,size=4k", "/dev/shm"]).status();
        assert!(remount.unwrap().success());
        onesided::run(|world| {
            cluster::assert_mixed_routes(world, Route::Framed)?;
            let mut window = world.allocate(4 << 20)?;
            window.with_local(|memory| memory.fill(1u64))?;
            window.free()?;
            workload::everything(world, 1)
        })
    };
    for output in job.run(body) {
        assert!(!output.stderr.contains("warning"), "{output}");
    }
}
