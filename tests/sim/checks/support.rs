//! What the checks share.

use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;
use onesided::machine::{Cluster, Ending, Outcome};
use onesided::{ErrorKind, Result, Wait, World};

/// Runs a program that can keep nothing past the run, since it borrows and returns plain data.
pub fn run<P: Copy + Sync, R: Copy + Send>(
    cluster: &Cluster,
    seed: u64,
    parameter: P,
    program: fn(&World, P) -> Result<R>,
) -> Outcome<R> {
    // SAFETY: no program here stores anything in a static, or behind a pointer in its parameter.
    unsafe { cluster.run(seed, false, |world| program(world, parameter)) }
}

/// What each rank has returned. It panics unless all have.
#[track_caller]
pub fn values<R: Debug>(outcome: Outcome<R>) -> Vec<R> {
    assert_eq!(outcome.violation, None);
    let value = |ending| match ending {
        Ending::Returned(value) => value,
        other => panic!("a rank ended as {other:?}"),
    };
    outcome.endings.into_iter().map(value).collect()
}

/// Repeats a call that times out, which is always right.
pub fn impatiently(rng: &mut Rng, mut call: impl FnMut(Wait) -> Result<()>) -> Result<()> {
    for microseconds in [1, 30, 2000].into_iter().skip(rng.usize(..6)) {
        match call(Wait::new().timeout(Duration::from_micros(microseconds))) {
            Err(error) if error.kind() == ErrorKind::Timeout => {}
            outcome => return outcome,
        }
    }
    call(Wait::new())
}
