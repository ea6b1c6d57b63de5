//! One rank leaves while the others wait for it. The job must end, and not look like a success.

use std::process;
use std::sync::Mutex;
use std::time::Duration;

use harness::{Launcher, Output, Setup, job};
use onesided::{Config, Result, World};

fn with_rank_1_leaving(leave: fn(&World) -> Result<()>) -> Vec<Output> {
    let job = job(3).only(&[Setup::AUTO, Setup::RDMA_TCP]).limit(Duration::from_secs(20));
    let body = || {
        onesided::run(|world| {
            let mut window = world.allocate::<u64>(1)?;
            window.fence(|epoch| epoch.put(&[1][..], 0, 0))?;
            if world.rank() == 1 { leave(world) } else { window.fence(|_| Ok(())) }
        })
    };
    let launchers = [Launcher::OpenMpi, Launcher::Mpich];
    let outputs: Vec<_> =
        launchers.iter().flat_map(|&with| job.clone().launcher(with).try_run(body)).collect();
    for output in &outputs {
        assert!(!output.status.success(), "{output}");
    }
    outputs
}

#[test]
fn a_panic_ends_the_job() {
    for output in with_rank_1_leaving(|_| panic!("planted")) {
        assert!(output.stderr.contains("planted"), "{output}");
        assert!(output.stderr.contains("rank 1: panicked"), "{output}");
    }
}

#[test]
fn an_early_exit_with_status_zero_fails_the_job() {
    for output in with_rank_1_leaving(|_| process::exit(0)) {
        assert!(output.stderr.contains("exit"), "{output}");
    }
}

#[test]
fn finalizing_in_an_exit_handler_is_no_early_exit() {
    static WORLD: Mutex<Option<World>> = Mutex::new(None);
    extern "C" fn finalize() {
        WORLD.lock().unwrap().take().unwrap().finalize().unwrap();
    }
    job(2).only(&[Setup::AUTO]).launcher(Launcher::Mpich).run(|| {
        // SAFETY: the handler lives as long as the process.
        unsafe { libc::atexit(finalize) };
        World::init(&Config::new()).map(|world| *WORLD.lock().unwrap() = Some(world))
    });
}

#[test]
fn a_returned_error_ends_the_job() {
    for output in with_rank_1_leaving(|world| world.route_to(99).map(drop)) {
        assert!(output.stderr.contains("rank 99"), "{output}");
    }
}

#[test]
fn abort_passes_its_status_and_message_on() {
    for output in with_rank_1_leaving(|world| world.abort(42, "out of patience")) {
        assert_eq!(output.status.code(), Some(42), "{output}");
        assert!(output.stderr.contains("out of patience"), "{output}");
    }
}
