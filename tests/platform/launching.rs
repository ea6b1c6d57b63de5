//! The harness itself: a test that cannot fail would hide every other fault.

use std::panic::catch_unwind;
use std::thread;
use std::time::Duration;

use harness::{Hosts, Launcher, MATRIX, Network, Setup, job, rank};

fn panic_of(launch: fn()) -> Option<String> {
    catch_unwind(launch).err().map(|panic| *panic.downcast().unwrap())
}

#[test]
fn every_rank_runs_on_every_setup_under_both_launchers() {
    for launcher in [Launcher::OpenMpi, Launcher::Mpich] {
        let job = job(3).only(MATRIX).launcher(launcher);
        for output in job.run(|| println!("{} {}", rank(), harness::setup().name)) {
            assert_eq!(output.stdout, format!("0 {0}\n1 {0}\n2 {0}\n", output.setup.name));
        }
    }
}

#[test]
fn a_failure_shows_the_failing_rank() {
    let report = panic_of(|| _ = job(2).run(|| assert!(rank() != 1, "planted"))).unwrap();
    assert!(report.contains("---- 1.stderr ----") && report.contains("planted"), "{report}");
}

#[test]
fn a_hang_ends_at_the_limit() {
    let hang =
        || _ = job(2).limit(Duration::from_millis(300)).try_run(|| thread::sleep(Duration::MAX));
    assert!(panic_of(hang).unwrap().contains("passed its limit"));
}

#[test]
fn hosts_have_their_own_names() {
    if Hosts::possible() {
        let job = job(4).only(&[Setup::AUTO]).across_hosts(Network::Veth);
        for output in job.program("hostname", [""; 0]) {
            assert_eq!(output.assert_success().stdout, "host0\nhost0\nhost1\nhost1\n");
        }
    }
}
