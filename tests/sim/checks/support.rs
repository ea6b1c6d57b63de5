//! What the checks share.

use std::fmt::Debug;

use onesided::machine::{Cluster, Ending, Outcome};
use onesided::{Result, World};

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
